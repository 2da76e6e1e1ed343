"""From one plan of MPC to the next: a warm start, and the one or two steps that it mostly needs.

This is the real-time iteration of Diehl, Bock and Schlöder (2005), but its result is checked.
"""

import numpy as np

from ocrl.dynamics import Array
from ocrl.extensions.planning.interior_point import (
    BIAS,
    filter_line_search,
    newton_step,
    released,
)
from ocrl.extensions.planning.iterate import WARM, Iterate
from ocrl.extensions.planning.newton import RIDGE, Newton
from ocrl.extensions.planning.transcription import Point, Transcription
from ocrl.ilqr import magnitude

QUICK = 2  # steps that do without the constraints' curvature


def shift(rows: Array, steps: int) -> Array:
    """Drop the first rows, and repeat the last in their place."""
    return rows.take(np.arange(steps, steps + len(rows)), axis=0, mode="clip")


def warm_start(tr: Transcription, z: Array, last: Iterate, steps: int, tolerance: float) -> Iterate:
    """At z, with the slacks and multipliers of the last solution, moved on by so many steps."""
    N, slack, lam, v = tr.N, last.point.slack.copy(), last.lam.copy(), 0.0
    lam[:N, : tr.n] = shift(lam[:N, : tr.n], steps)
    for rows in (slack[:N], lam[:N, tr.inequalities]):
        np.copyto(rows, shift(rows, steps), where=tr.applies[:N])
    if tr.penalty:
        v = last.point.v.copy()
        np.copyto(v[0, :N], shift(v[0, :N], steps), where=tr.penalty.sign[0, :N] > 0)
    point = tr.evaluate(z, slack, last.relaxation, v, linearize=True)
    # It would jam against the limits if the barrier were far lower than it needs to be.
    gap = min(tolerance, BIAS) * magnitude(point.cost, last.scales.cost) / last.scales.cost
    return Iterate(tr, last.scales, point, lam, gap / 2, WARM, warm=True)


def quick_steps(at: Iterate, history: list[float], iterations: int, tolerance: float) -> bool:
    """Take Gauss-Newton steps, and say whether less than `tolerance` of the cost is then left."""
    scales = at.scales
    while len(history) < min(QUICK, iterations):
        before = at.point
        flat = bool(scales.floor.any())  # Gauss-Newton needs a cost that has curvature
        newton, step = newton_step(at, exact=flat)
        alpha = filter_line_search(at, newton, step)
        history.append(at.point.cost)
        if alpha < 1 or newton.delta > RIDGE:  # it was cut short or damped
            return False
        J = magnitude(max(abs(before.cost), abs(at.point.cost)), scales.cost)
        left = unforeseen(at, before, newton) + released(at, step) * scales.cost
        feasible = np.abs(at.point.residual / scales.extent).max() < roughness(tolerance)
        if left < tolerance * J and feasible:
            return True
    return False


def roughness(tolerance: float) -> float:
    """The residuals that a plan may keep, in their extents. Its first step is checked apart."""
    return min(10 * tolerance, 0.01)


def unforeseen(at: Iterate, before: Point, newton: Newton) -> float:
    """By how much cost a whole step missed where its model said that it would lead.

    That is about what is left to gain. It has two parts: the Lagrangian is not quadratic, and each
    slack times its multiplier is not yet mu.
    """
    point, dz = at.point, at.point.z - before.z
    foreseen = np.vdot(newton.c + np.einsum("kij,kj->ki", newton.H, dz) / 2, dz)
    missed = point.cost - before.cost - foreseen + np.vdot(at.lam, point.residual)
    off_centre = np.abs(point.slack * at.lam[:, at.tr.inequalities] - at.mu).sum()
    if penalty := at.tr.penalty:
        missed -= penalty.cost(point.v - before.v)
        off_centre += np.abs(penalty.sign * (point.v * penalty.dual(at.lam) - at.mu)).sum()
    return float(abs(missed) + off_centre)
