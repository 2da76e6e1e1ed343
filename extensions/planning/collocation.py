"""The second planner: solve (4) for all states and controls at once, within all constraints.

`transcription.py` states the problem, `scaling.py` sizes it up, and `interior_point.py` solves it
by the steps of `newton.py`. This file makes the first guess, and a plan of the result.
"""

from dataclasses import replace

import numpy as np

from ocrl.dynamics import Array
from ocrl.extensions.functions.checked import Checked
from ocrl.extensions.functions.problem import CheckedProblem, usual_size
from ocrl.extensions.planning.interior_point import positive, solve
from ocrl.extensions.planning.iterate import Iterate, cold_start, wave
from ocrl.extensions.planning.scaling import scaling
from ocrl.extensions.planning.transcription import Transcription
from ocrl.ilqr import Plan, backward_pass, hand_over


def collocation(
    f: Checked,
    problem: CheckedProblem,
    x: Array | None,
    u: Array | None,
    iterations: int,
    tolerance: float,
) -> Plan:
    """Plan from the states x and the controls u, as far as they are given."""
    return as_plan(f, problem, *optimise(Transcription(f, problem), x, u, iterations, tolerance))


def optimise(
    tr: Transcription, x: Array | None, u: Array | None, iterations: int, tolerance: float
) -> tuple[Iterate, list[float], str | None]:
    feasibility = 10 * tolerance  # a plan's feedback makes up for small defects
    if tr.problem.h or tr.problem.g or np.isfinite(np.array(tr.problem.x_bounds)).any():
        feasibility = min(tolerance / 100, 1e-9 if tr.problem.h else 1)  # unless they break a limit
    feasibility = max(feasibility, 10 * tr.f.precision)
    history: list[float] = []
    at, trouble = solve(first_iterate(tr, x, u), history, iterations, tolerance, feasibility)
    return at, history, trouble


def first_iterate(tr: Transcription, x: Array | None, u: Array | None) -> Iterate:
    """The states default to a line to the goal, and the controls to rest.

    Rest is often a local minimum: a parked car gains nothing by steering or by driving alone. So
    controls that never change get a slow wave, and leave a bound on which they sit.
    """
    problem, n, (low, high) = tr.problem, tr.n, tr.problem.u_bounds
    x = np.linspace(problem.x0, problem.target, tr.N + 1) if x is None else x
    u = np.tile(problem.u_rest, (tr.N, 1)) if u is None else u
    steady = (u == u[0]).all()
    half = np.where(high - low < np.inf, (high - low) / 2, usual_size(problem)[n:])
    inward = half if steady else half / 1000  # a cost such as log(u) is infinite on its bound
    z = tr.join(np.vstack([problem.x0, x[1:]]), u + inward * (u <= low) - inward * (u >= high))
    scales = scaling(tr, z)
    for _ in range(30 * tr.free[0, n - 1]):  # a free duration doubles until the end is in reach
        if scales.shortfall < 1 or 2 * z[0, n - 1] > tr.high[n - 1]:
            break
        z[:, n - 1] *= 2
        scales = scaling(tr, z)
    if steady:
        z[:, n:] += wave(tr, scales)
    return cold_start(tr, scales, z)


def as_plan(
    f: Checked, problem: CheckedProblem, at: Iterate, history: list[float], trouble: str | None
) -> Plan:
    """The problem may lack the iterate's last state, if that was its duration."""
    tr, z, n = at.tr, at.point.z, len(problem.x0)
    x, u = z[:, :n].copy(), z[:-1, tr.n :].copy()
    F, (c, C) = tr.linearize(z), tr.expand(z)

    def gains(P: Array | None) -> Array:
        """As `tracking_gains`, but h counts as a final cost, and each control has some cost."""
        H = positive(C, at.scales.floor)
        V = H[-1] + F[-1, tr.h].T @ (at.scales.weights[tr.h, None] * F[-1, tr.h])
        V[:n, :n] = V[:n, :n] if P is None else P
        v_x, V_xx = np.zeros(tr.n), V[: tr.n, : tr.n]
        _, K, _ = backward_pass(F[:-1, : tr.n], 0 * c, H, v_x, V_xx, u, problem)
        return K[:, :, :n]

    plan = hand_over(f, problem, x, u, history, trouble, gains)
    first = c[0] + (at.lam * tr.can_give)[0] @ F[0]  # the Lagrangian's slope at x_0
    return replace(plan, costates=np.vstack([first[:n], at.lam[:-1, :n]]))
