"""Find where the dynamics clip a control.

Beyond that point the control has no slope to follow, which stalls any planner. A bound does not.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from ocrl.dynamics import Array
from ocrl.extensions.functions.checked import Checked
from ocrl.extensions.functions.problem import CheckedProblem

FAR = 1e3  # times a control's usual size


def saturated(f: Checked, problem: CheckedProblem) -> CheckedProblem:
    """The problem, with the limits at which f clips its controls in a generic state as bounds."""
    limits = _limits(f, problem, f.z[None], np.zeros(1, dtype=int))
    if np.array_equal(limits, problem.u_bounds):
        return problem
    return replace(problem, u_bounds=(limits[0], limits[1]))


def widened(
    f: Checked, problem: CheckedProblem, narrowed: CheckedProblem, x: Array, u: Array
) -> CheckedProblem | None:
    """Wider bounds, if f's limits vary and a control acts beyond them somewhere on (x, u)."""
    if narrowed.u_bounds is problem.u_bounds:
        return None
    found = _limits(f, problem, np.hstack([x[:-1], u]), np.arange(len(u)))
    wider = (found - narrowed.u_bounds) * [[-1], [1]] > 1e-6 * f.scale[x.shape[1] :]
    low, high = np.where(wider, found, narrowed.u_bounds)
    return replace(narrowed, u_bounds=(low, high)) if wider.any() else None


def _limits(f: Checked, problem: CheckedProblem, z: Array, steps: Array) -> Array:
    """`u_bounds` (2, m), narrowed to where each control acts in at least one of the rows z."""
    n, rest, bounds = len(problem.x0), problem.u_rest, np.array(problem.u_bounds)
    ends = (rest + np.outer([-FAR, FAR], f.scale[n:])).clip(*bounds)

    def at(fun: Checked, i: int, value: float) -> Array:
        return fun.values(np.where(np.arange(z.shape[1]) == n + i, value, z), steps)

    for side, i in np.ndindex(bounds.shape):
        inside, far = ends[1 - side, i], ends[side, i]
        outside = far + (inside - far) / 1000
        with suppress(Exception):  # a function may refuse so large a control
            clipped = at(f, i, far)
            if np.any(at(f, i, outside) != clipped) or np.all(at(f, i, inside) == clipped):
                continue
            for _ in range(50):
                middle = (inside + outside) / 2
                acts = np.any(at(f, i, middle) != clipped)
                inside, outside = (middle, outside) if acts else (inside, middle)
            clearance = max(1e-5 * abs(inside - rest[i]), 1e-8 * f.scale[n + i])  # from the kink
            beyond = outside + (far - outside) / FAR**2
            if np.all(at(problem.cost, i, beyond) >= at(problem.cost, i, outside)):  # no gain there
                bounds[side, i] = inside - np.sign(far - inside) * clearance
    return bounds
