"""Offset-free MPC, after Muske and Badgwell (2002): estimate a constant disturbance, and cancel it.

The plant is taken to be f(x, u) + d. It takes two things to end without an offset: the plans must
foresee d, and the cost must not charge for the steady effort that cancels it.
"""

import numpy as np

from ocrl.dynamics import Array
from ocrl.extensions.planning.first_step import first_rows
from ocrl.extensions.planning.iterate import STIFF, Iterate
from ocrl.extensions.planning.transcription import Offset
from ocrl.ilqr import convex, wrap

MEMORY = 0.2  # of the horizon: the estimate averages over so long, which smooths sensor noise


def estimated(last: Iterate, x: Array, steps: int) -> Offset:
    """The offset, now that the first control of `last`, held for so many steps, has led to x."""
    tr, n = last.tr, last.tr.n
    first, second = first_rows(last)
    foreseen = second[:n]  # f(x, u) + d
    for _ in range(steps - 1):
        foreseen = tr.f.values(np.append(foreseen, first[n:])) + tr.offset.d
    d = tr.offset.d + wrap(x - foreseen, tr.problem.angles) / (steps + MEMORY * tr.N)
    return Offset(d, steady_shift(last, d))


def steady_shift(last: Iterate, d: Array) -> Array:
    """The change of (x, u) that cancels d, at the least cost in x. A change in u is free.

    With a goal, this is a Newton step towards the equilibrium of f + d that is nearest to it.
    """
    tr, problem, n = last.tr, last.tr.problem, last.tr.n
    z, before = last.point.z[0], tr.offset.shift
    if problem.goal is not None:
        z = np.append(problem.goal, problem.u_rest) + before
    (after,), (F,) = tr.f.jacobians(z[None], 0)
    M = F - np.eye(*F.shape)  # how the drift of one step changes with z
    drift = d if problem.goal is None else d + wrap(after - z[:n], problem.angles) - M @ before
    # Between changes that cost the same, prefer the controls that are far from their bounds.
    room = np.minimum(last.point.z[0] - tr.low, tr.high - last.point.z[0]) / last.scales.size
    H = np.diag(1e-6 * last.scales.metric / np.append(np.ones(n), room[n:].clip(1e-3, 1)))
    H[:n, :n] += convex(problem.cost.hessians(z[None], 0)[1])[0, :n, :n]
    MW = M.T * STIFF * last.scales.weights[:n]  # finite, for a drift that nothing can cancel
    return -np.linalg.solve(H + MW @ M, MW @ drift)
