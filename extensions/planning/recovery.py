"""A plan from a state in which the limits may not be kept, or where a warm start has failed.

The limits become elastic, as in `elastic.py`. Their price rises for as long as that makes the plan
break them less (Byrd, Nocedal and Waltz 2008). A high one at once would drown the cost.
"""

from dataclasses import replace

import numpy as np

from ocrl.dynamics import Array, Function
from ocrl.extensions.functions.problem import KEPT
from ocrl.extensions.planning.iterate import STIFF, WARM, Iterate, cold_start
from ocrl.extensions.planning.scaling import scaling
from ocrl.extensions.planning.transcription import Transcription

PRICE = 10  # times what the whole cost can change: for breaking a limit by its extent at one step
RISE, RISES = 10, 6  # of the price: each time, and how many times at most
LESS = 0.999  # a higher price must leave less than this share of the violation


def elastic_start(tr: Transcription, z: Array) -> Iterate:
    """At the guess z, sized up anew: the state or the cost may be far from what they were."""
    scales = scaling(tr, z)
    change = max(scales.cost, np.sum(np.abs(tr.expand(z)[0]) * scales.size))
    at = cold_start(tr.elastic(PRICE * change / scales.extent), scales, z)
    return replace(at, stiffness=STIFF)


def least_broken(at: Iterate, trouble: str | None, solve: Function) -> tuple[Iterate, str | None]:
    """From a solution, the one whose price is high enough. solve(at) is as `interior_point`'s."""
    for _ in range(RISES):
        penalty, violation = at.tr.penalty, np.sum(violations(at) / at.scales.extent)
        if not (penalty and violation):
            break
        tr = at.tr.elastic(RISE * penalty.rho)
        point = tr.evaluate(at.point.z, at.point.slack, at.relaxation, at.point.v)
        start = Iterate(tr, at.scales, point, RISE * at.lam, RISE * at.gap, WARM)
        dearer, its_trouble = solve(start)
        if not np.sum(violations(dearer) / at.scales.extent) < LESS * violation:
            break
        at, trouble = dearer, its_trouble
    return at, trouble


def violations(at: Iterate) -> Array:
    """(N + 1, constraints): by how much the plan breaks each elastic limit."""
    if not at.tr.penalty:
        return np.zeros(at.tr.shape)
    by = np.abs(at.tr.penalty.excess(at.point.v))
    by[:, at.tr.inequalities] -= at.point.slack
    return np.where(by > KEPT, by, 0)


def clearly_broken(at: Iterate) -> bool:
    """Whether a limit is broken by far more than the barrier alone leaves of an excess."""
    penalty = at.tr.penalty
    return bool(penalty and np.any(violations(at) * penalty.rho > 100 * at.mu))


def broken_limit(at: Iterate) -> str | None:
    """Which limit the plan breaks most, if it breaks any."""
    tr = at.tr
    if not (tr.penalty and (by := violations(at)).any()):
        return None
    ahead, i = divmod(int(by.argmax()), by.shape[1])
    name = "final_equality" if i < tr.h.stop else "x_bounds" if i < tr.g.start else "a constraint"
    return f"the best plan breaks {name} by {by[ahead, i]:.3g}, {ahead} steps ahead"
