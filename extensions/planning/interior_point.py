"""The interior-point method of Wächter and Biegler (2006), which IPOPT uses, after a soft start.

It takes Newton steps on the barrier problem

    minimise  J(z) - mu sum log(slack)   such that every residual is 0,

while mu shrinks to nothing. Numbers of sections and equations are those of their paper. The
constraints start soft, under Gauss-Newton steps, so that a poor guess can bend
into a swing-up. A step is projected onto the bounds instead of being cut short by them (Gill and
Zhang 2024). And a step that is refused damps the next ones, which settles on a ReLU's kinks.
`restoration.py` has two more departures.
"""

import numpy as np

from ocrl.dynamics import Array
from ocrl.extensions.functions.problem import KEPT
from ocrl.extensions.planning.iterate import FIRM, RELAXED, RIGID, Iterate, cold_start
from ocrl.extensions.planning.newton import RIDGE, Newton, Step
from ocrl.extensions.planning.restoration import (
    multipliers_diverge,
    off_the_saddle,
    restoration,
    simulated,
)
from ocrl.extensions.planning.transcription import Point
from ocrl.ilqr import convex, magnitude

BIAS = 1e-2  # the largest gap at the end, however rough the tolerance
DAMPING = 0.01  # the most after the first step that is cut short
STALE = 0.5  # curvature is used again until its age times the change of z or lam reaches this


def solve(
    at: Iterate, history: list[float], iterations: int, tolerance: float, feasibility: float
) -> tuple[Iterate, str | None]:
    """The last iterate, and what kept it from a local minimum. Each cost goes into `history`.

    At a minimum, a step promises less than `tolerance` of the cost, so does the barrier, each
    residual is under `feasibility` of its extent, and no direction curves downhill.
    """
    scales, halts, restarted = at.scales, 0, False
    while len(history) < iterations:
        before, firm = at.point, at.stiffness >= FIRM
        newton, step = newton_step(at, exact=firm)
        alpha = filter_line_search(at, newton, step)
        history.append(at.point.cost)

        error = (step.gain + step.price) / scales.cost + (released(at, step) if at.warm else 0)
        enough = tolerance * magnitude(before.cost, scales.cost) / scales.cost
        stationary = firm and error < enough
        feasible = np.abs(at.point.residual / scales.extent).max() < feasibility
        halted = not alpha and not (stationary if at.tr.penalty else feasible)
        stuck = firm and (halted or multipliers_diverge(at, before, step))
        downhill = off_the_saddle(at, newton) if stationary or stuck else None

        if stationary and downhill is not None:
            at = cold_start(at.tr, scales, downhill)
        elif stationary and feasible and at.gap < 2 * last_gap(at, enough):
            # Damping alone can halt the steps. On a kink it must, but little may be left to gain.
            undamped = newton.step(at.mu) if at.damping or at.delta else step
            allowed = enough / tolerance**0.5 if halts or alpha < 1 else enough
            if undamped.gain / scales.cost < allowed:
                return at, None
            if (halts := halts + 1) > 2:
                return at, "the cost has stopped falling (a kink?)"
            at.damping = 0.0
        elif not stuck:
            damping_update(at, step, alpha)
            hardening(at, before, newton, step, alpha)
            barrier_update(at, error, last_gap(at, enough))
        elif at.warm:  # MPC has a quicker way on than restoration
            return at, "it is stuck"
        elif not restoration(at, history, iterations, stalled=0.9999 if restarted else 0.99):
            if len(history) == iterations:
                break
            if restarted:
                return at, "it finds no trajectory nearby that keeps the dynamics and all limits"
            at, restarted = simulated(at, downhill), True
    return at, "stopped at the limit of iterations"


def newton_step(at: Iterate, exact: bool) -> tuple[Newton, Step]:
    """With the exact Hessian of the Lagrangian, or with the cost's alone (Gauss-Newton)."""
    tr, point, lam, y = at.tr, at.point, at.lam, np.s_[:, at.tr.inequalities]
    F = tr.linearize(point.z) if point.F is None else point.F
    c, H = tr.expand(point.z)
    if exact:
        H += curvature(at)
    elif at.stiffness < FIRM:
        H = positive(H, at.scales.floor)
    for _ in range(2):
        newton = Newton(tr, point, F, c, H, lam, at.stiffness * at.scales.weights, tr.penalty)
        inertia_correction(at, newton)
        step = newton.step(at.mu)
        if np.all(point.slack + 0.3 * step.slack > 0):
            break
        # The step would go far beyond some limits. With their new multipliers, the next one won't.
        lam = lam.copy()
        lam[y] = np.where(point.slack + step.slack < 0, step.lam[y], lam[y])
        lam = tr.penalty.within(lam, at.lam, at.kept) if tr.penalty else lam
    return newton, step


def released(at: Iterate, step: Step) -> float:
    """The gain, in the cost's scale, from leaving the limits whose multipliers turn negative.

    A warm start can lie so tightly against such a limit that the step itself promises nothing.
    """
    pull = np.minimum(step.lam[:, at.tr.inequalities], 0) * at.scales.extent[at.tr.inequalities]
    return float(np.vdot(pull, pull)) * at.tr.N / 2 / at.scales.cost**2


def curvature(at: Iterate) -> Array:
    """The Hessian of lam' constraints. It is costly and changes slowly, so it is used again."""
    weights = 1 / at.scales.weights
    if at.curvature:
        z, lam, H, age = at.curvature
        moved = np.abs((at.point.z - z) / at.scales.size).max()
        shifted = np.vdot((at.lam - lam) * weights, at.lam - lam) / np.vdot(lam * weights, lam)
        if moved * age < STALE and shifted**0.5 * age < STALE:
            at.curvature = z, lam, H, age + 1
            return H
    H = at.tr.curvature(at.point.z, at.lam)
    at.curvature = at.point.z, at.lam, H, 1
    return H


def positive(C: Array, floor: Array) -> Array:
    """The cost's Hessians, made convex and with some curvature in every control."""
    H = np.concatenate([convex(C[:-1]), convex(C[-1:])])
    diagonal = np.einsum("kii->ki", H)
    np.maximum(diagonal, floor, out=diagonal)
    return H


def inertia_correction(at: Iterate, newton: Newton) -> None:
    """Section 3.1: add to the Hessian's diagonal until the step leads to a minimum."""
    delta = 0.0
    while not newton.factor(delta + at.damping + RIDGE, at.scales.metric) and delta < 1e30:
        if delta:
            delta *= 5 if at.delta else 30
        else:  # start from the last correction, if there was one
            delta = at.delta / 3 or 1e-5
    at.delta = delta or at.delta


def filter_line_search(at: Iterate, newton: Newton, step: Step) -> float:
    """Section 2.3: halve the step until it lowers the violation or the objective, and take it.

    Returns the share taken, or 0 if none would do.
    """
    point, y = at.point, np.s_[:, at.tr.inequalities]
    theta, phi = at.violation(point.residual), at.objective(point)
    phi += 1e-14 * abs(phi)  # rounding
    shrinking = -step.slack / point.slack
    slope = np.vdot(newton.c, step.z) + at.mu * shrinking.sum()
    if penalty := at.tr.penalty:
        slope += penalty.cost(step.v) - at.mu * np.sum(step.v / point.v)
    slope /= at.scales.cost
    unprojected = (1 - at.kept) / shrinking.max(initial=1 - at.kept)  # (15)
    largest = min(at.largest, RELAXED * at.gap) if at.scales.flat.any() else at.largest
    alpha = 1.0
    while alpha > 1e-4 * min(largest, 1):
        new = at.moved(step, alpha)
        new_theta, new_phi = at.violation(new.residual), at.objective(new)
        cost_only = theta < 1e-4 and slope < 0 and alpha * (-slope) ** 2.3 > theta**1.1  # (19)
        if cost_only:
            better = new_phi <= phi + 1e-4 * alpha * slope  # (20)
        else:
            better = new_theta < (1 - 1e-5 * alpha) * theta or new_phi < phi - 1e-5 * theta  # (18)
        if better and new_theta < max(theta, largest) and at.passes_filter(new):
            if not cost_only:
                at.add_to_filter()
            lam = at.lam + alpha * (step.lam - at.lam)
            lam[y] = np.maximum(lam[y], at.kept * at.lam[y])
            at.point, at.lam = new, penalty.within(lam, at.lam, at.kept) if penalty else lam
            return alpha
        alpha = max(alpha / 2, unprojected) if alpha > unprojected else alpha / 2
    return 0.0


def damping_update(at: Iterate, step: Step, alpha: float) -> None:
    """Levenberg's rule: damp more after a step that was cut short, or that turned back."""
    direction = step.z * np.sqrt(at.scales.metric)
    length = np.linalg.norm(direction) or 1
    if alpha < 1 or np.sum(direction * at.direction) < -length / 2:
        halving = 2 * step.gain / length**2  # the damping that would have halved it
        at.damping = max(2.5 * at.damping, min(DAMPING, halving))
    else:
        at.damping /= 5
    at.direction = direction / length


def hardening(at: Iterate, before: Point, newton: Newton, step: Step, alpha: float) -> None:
    """Stiffen the constraints: slowly, unless their linear model foresaw where the step led."""
    foreseen = (step.lam - newton.lam) * newton.give
    usual = max(at.violation(before.residual), at.violation(at.point.residual))
    linear = alpha == 1 and at.violation(at.point.residual - foreseen) < usual / 10
    factor = 10 if linear else 1.5 if at.stiffness < FIRM else 2.5
    at.stiffness = min(factor * at.stiffness, RIGID)


def barrier_update(at: Iterate, error: float, last: float) -> None:
    """(7): once the barrier problem is roughly solved, shrink mu, and ever faster."""
    if error < 2.5 * at.gap:
        least = last if at.gap > 2 * last else last / 100  # an end that lies on a bound needs less
        at.gap = max(min(at.gap / 5, max(at.gap**1.5, error / 10)), least)
        if at.scales.flat.any():  # then this changes the constraints
            at.point = at.tr.evaluate(at.point.z, at.point.slack, at.relaxation, at.point.v)
            at.filter = []


def last_gap(at: Iterate, enough: float) -> float:
    """Small enough for the cost, and for a flat constraint's relaxation to pass as kept."""
    return min(enough, BIAS, max(KEPT / 2 / at.scales.flat.max(initial=1e-9), 1e-8) / RELAXED)
