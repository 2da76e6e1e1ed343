"""The second planner: solve (4) for all states and controls at once, within all constraints.

The unknowns are the rows z_k = (x_k, u_k). They need not obey the dynamics until the end, when the
defects d_k = f(x_k, u_k) - x_(k+1) have gone to zero. Each iteration takes a Newton step on

    J  +  sum_k [lam_k' d_k + d_k' W d_k / 2]  -  tau sum log(distance to each bound),

with multipliers lam, a stiff weight W and a barrier tau that shrinks to nothing.
`transcription.py` computes the step; this file decides how far to take it, and when to stop.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ocrl.dynamics import Array
from ocrl.extensions.functions.checked import Checked
from ocrl.extensions.functions.problem import CheckedProblem
from ocrl.extensions.planning.transcription import Newton, Point, Transcription
from ocrl.ilqr import STEP_SIZES, Plan, hand_over, magnitude, tracking_gains

GAUSS_NEWTON = 8  # iterations before the multipliers are good enough for second derivatives
SOFT, STIFF, RIGID = 100, 1e4, 1e9  # W in the states' weights: soft at first, so a guess can bend
HARDENING = 1.3  # W rises by this an iteration, up to STIFF; beyond that only if it must
BARRIER = 0.2  # tau at first, as a share of a step's cost
BIAS = 1e-2  # the largest share of the cost that the barrier may add
JAMMED = 0.3  # a step that the bounds cut to less than this share
GAIN = 1e-3  # a smaller share of the cost is no progress


@dataclass
class Iterate:
    """Where the iteration stands. MPC carries it from one solve to the next."""

    point: Point
    lam: Array
    y: Array  # the multipliers of the bounds
    tau: float
    stiffness: float
    history: list[float] = field(default_factory=list)


def collocation(
    f: Checked,
    problem: CheckedProblem,
    x: Array | None,
    u: Array,
    iterations: int,
    tolerance: float,
) -> Plan:
    """Plan from the controls u and the states x; without those, from a line to the goal."""
    line = np.linspace(problem.x0, problem.target, len(u) + 1)
    x = line if x is None else np.vstack([problem.x0, x[1:]])
    tr = Transcription(f, problem, x, u)
    at = cold_start(tr, x, u)
    trouble = solve(tr, at, iterations, tolerance)
    return as_plan(tr, at, trouble)


def cold_start(tr: Transcription, x: Array, u: Array) -> Iterate:
    point = tr.start(x, u)
    tau = BARRIER * tr.scale / len(u) if len(tr.bound) else 0.0
    stiffness = SOFT / 10 if tr.problem.goal is None else SOFT  # no line leads the way then
    return Iterate(point, np.zeros_like(point.defects), tau / point.room, tau, stiffness)


def as_plan(tr: Transcription, at: Iterate, trouble: str | None) -> Plan:
    problem, (x, u) = tr.problem, tr.split(at.point.z)
    plan = hand_over(tr.f, problem, x.copy(), u.copy(), at.history, trouble)
    if problem.h and problem.goal is None:  # then only h says where the gains should steer
        _, (H,) = problem.h.jacobians(x[-1:])
        W = SOFT * tr.weights[tr.n + tr.p :]
        P = tr.expand(x, u)[3] + H.T @ (W[:, None] * H)
        plan = replace(plan, K=tracking_gains(tr.f, problem, x, u, P))
    return plan


def solve(tr: Transcription, at: Iterate, iterations: int, tolerance: float) -> str | None:
    """Improve `at` in place. Returns None on convergence, or else what stopped it."""
    N, brake, recent, trust = len(at.lam) - 1, Brake(), [at.point], 1.0
    for j in range(iterations):
        before, newton = at.point, None  # frees the last one's memory
        newton = Newton(tr, at.point, at.lam, at.stiffness * tr.weights, brake.damping)
        if j >= GAUSS_NEWTON:  # without the Hessian of lam' f, it is the step that iLQR takes
            if j % 2 == 0:  # it changes slowly
                curvature = tr.curvature(at.point.z, at.lam)
            newton.curvature, newton.trust = curvature, min(max(2 * trust, 0.05), 1)
        step, at.y, lam, reach, expected = newton.step(at.y, at.tau)
        price = np.sqrt((lam**2 / tr.weights).sum()) if brake.is_on else None
        at.point, alpha = _line_search(tr, at, step, recent, price)
        at.lam, trust = at.lam + alpha * reach * (lam - at.lam), newton.trust
        point, scaled = at.point, step[:, : tr.n + tr.m] * newton.metric
        at.history.append(point.cost)
        recent = [*recent[-4:], point] if alpha > 1e-3 else [point]
        brake.update(point.cost + (at.lam * point.defects).sum(), scaled, alpha)
        if late := j >= max(iterations - 15, 30):  # spend the last steps on the defects
            brake.damping = max(2 * brake.damping, 4)

        size = max(magnitude(point.cost, tr.scale), GAIN * tr.scale)
        least = min(tolerance, BIAS) * size / N / 10  # of tau
        change = max(expected, abs(point.cost - before.cost) / 10)  # `expected` may be wrong
        done = max(change, STIFF * point.violation**2) < tolerance * size and at.tau < 100 * least
        exact = tr.shape[1] == tr.n or np.abs(point.defects).max() < tolerance / 10
        if done and exact and not late:  # with constraints, a defect must be too small to break one
            return None
        if brake.damping > RIGID or at.stiffness > RIGID:
            return "no step makes progress"
        if expected < at.tau * N and alpha * reach > JAMMED:
            at.tau = max(min(at.tau / 5, expected / N), least)
        elif reach < JAMMED:  # push back off the bounds
            at.tau = max(at.tau, min(expected / N, 2 * at.tau))
        if at.stiffness < STIFF:
            at.stiffness = min(HARDENING * at.stiffness, STIFF)
        elif alpha * reach > 0.9 and 0.9 < point.violation / (before.violation or np.inf) < 1:
            at.stiffness *= 5  # whole steps hardly reduce the defects: W is too soft for lam
    return "stopped at the limit of iterations"


@dataclass
class Brake:
    """Shortens the steps when they go back and forth for no gain, as across a ReLU's kinks."""

    damping: float = 0.0
    best: float = np.inf
    idle: int = 0
    last: Any = 0.0

    @property
    def is_on(self) -> bool:
        return self.damping > 0.1

    def update(self, value: float, step: Array, alpha: float) -> None:
        """`value` estimates the cost without defects; `alpha` is the share of `step` taken."""
        step = step / (np.linalg.norm(step) or 1.0)
        straight, self.last = np.sum(step * self.last), step
        if value < self.best - GAIN * abs(value):
            self.best, self.idle = value, 0
            if straight > 0.4:
                self.damping = self.damping / 2 if self.damping > 1e-2 else 0.0
        elif straight < 0.2:
            self.idle += 1
        if self.idle >= 4 or alpha < (JAMMED if self.is_on else 1e-3):
            self.damping, self.best, self.idle = max(3 * self.damping, 0.5), value, 0


def _line_search(
    tr: Transcription, state: Iterate, step: Array, recent: list[Point], price: float | None
) -> tuple[Point, float]:
    """Halve the step until it is acceptable.

    Usually that is lenient (a filter): beat each recent point in either cost or violation. With
    the brake on it is strict: lower the cost plus `price` times the violation. Constraints
    can make both refuse every step, so with them it is enough to lower the objective itself.
    """
    at, tau, W = state.point, state.tau, state.stiffness * tr.weights

    def objective(point: Point) -> float:
        return point.merit(tau, 0) + np.sum((state.lam + W * point.defects / 2) * point.defects)

    def acceptable(new: Point) -> bool:
        if tr.shape[1] > tr.n and objective(new) < objective(at):
            return True
        if price is not None:
            return new.merit(tau, price) < at.merit(tau, price)
        limit = max(2 * at.violation, 100 * tr.scale**0.5)
        sane = new.merit(tau, 0) < np.inf and new.violation < limit
        return sane and all(
            new.merit(tau, 0) < old.merit(tau, -1e-5)
            or new.violation < (1 - 1e-3 * alpha) * old.violation
            for old in recent
        )

    for alpha in STEP_SIZES:
        new = tr.evaluate(at.z + alpha * step)
        if acceptable(new):
            return new, alpha
    return (new if np.isfinite(new.merit(tau, 1)) else at), alpha
