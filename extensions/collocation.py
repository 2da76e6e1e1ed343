"""The second planner: solve (4) for all states and controls at once, with bounds on both.

The unknowns are the rows z_k = (x_k, u_k). They need not obey the dynamics until the end, when the
defects d_k = f(x_k, u_k) - x_(k+1) have gone to zero. Each iteration takes a Newton step on

    J  +  sum_k [lam_k' d_k + d_k' W d_k / 2]  -  tau sum log(distance to each bound),

with multipliers lam, a stiff weight W and a barrier tau that shrinks to nothing.
`transcription.py` computes the step; this file decides how far to take it, and when to stop.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ocrl.extensions.transcription import Newton, Point, Transcription
from ocrl.ilqr import Plan, hand_over
from ocrl.support import Array
from ocrl.support.problem import Problem

GAUSS_NEWTON = 8  # iterations before second derivatives are worth their set-up


def collocation(problem: Problem, x: Any, u: Array, iterations: int, tolerance: float) -> Plan:
    """Plan from the controls u and the states x; without those, from a line to the goal."""
    tr, N, brake = Transcription(problem, u), len(u), Brake()
    point = tr.start(np.linspace(problem.task.x0, problem.task.goal, N + 1) if x is None else x, u)
    tau = 0.2 * tr.scale / N if len(tr.bound) else 0.0
    lam, y, recent, trust = np.zeros_like(point.defects), tau / point.slack, [point], 1.0
    for j in range(iterations):
        W = min(100 * 1.3**j, 1e4) * tr.weights  # soft at first, so that a poor guess can bend
        newton = Newton(tr, point, lam, W, brake.damping)
        if j >= GAUSS_NEWTON:
            if j % 2 == 0:  # it costs three Jacobians, and changes slowly
                curvature = problem.f.curvature(point.z[:-1], lam)
            newton.bend(curvature, min(max(2 * trust, 0.05), 1))
        step, y, lam_new, reach, promise = newton.step(y, tau)
        price = np.sqrt((lam_new**2 / tr.weights).sum()) if brake.damping > 0.1 else None
        point, alpha = _line_search(newton, step, recent, tau, price)
        recent = [*recent[-4:], point] if alpha > 1e-3 else [point]
        lam, trust = lam + alpha * reach * (lam_new - lam), newton.trust
        scaled = step * np.sqrt(np.abs(np.diag(newton.C[0])))
        brake.update(point.cost + (lam * point.defects).sum(), scaled, alpha)
        if late := j >= max(iterations - 15, 30):  # spend the last steps on the defects
            brake.damping = max(2 * brake.damping, 4)

        enough = tolerance * max(abs(point.cost), 1e-3 * tr.scale)
        if max(promise, 1e4 * point.violation**2, tau * N / 10) < enough and not late:
            return hand_over(problem, *tr.split(point.z), j + 1, None)
        if brake.damping > 1e9:
            return hand_over(problem, *tr.split(point.z), j + 1, "no step makes progress")
        if promise < tau * N and alpha * reach > 0.3:
            tau = max(min(tau / 5, promise / N), enough / N / 10)
        elif reach < 0.3:  # jammed against the bounds: push back off them
            tau = max(tau, min(promise / N, 2 * tau))
    trouble = f"stopped at the limit of {iterations} iterations"
    return hand_over(problem, *tr.split(point.z), iterations, trouble)


@dataclass
class Brake:
    """Shortens the steps when they go back and forth for no gain, as across a ReLU's kinks."""

    damping: float = 0.0
    best: float = np.inf
    idle: int = 0
    last: Any = 0.0

    def update(self, value: float, step: Array, alpha: float) -> None:
        """`value` estimates the cost without defects; `alpha` is the share of `step` taken."""
        step = step / (np.linalg.norm(step) or 1.0)
        straight, self.last = np.sum(step * self.last), step
        if value < self.best - 1e-3 * abs(value):
            self.best, self.idle = value, 0
            if straight > 0.4:
                self.damping = self.damping / 2 if self.damping > 1e-2 else 0.0
        elif straight < 0.2:
            self.idle += 1
        if self.idle >= 4 or alpha < (0.3 if self.damping > 0.1 else 1e-3):
            self.damping, self.best, self.idle = max(3 * self.damping, 0.5), value, 0


def _line_search(
    newton: Newton, step: Array, recent: list[Point], tau: float, price: float | None
) -> tuple[Point, float]:
    """Halve the step until it is acceptable.

    Usually that is lenient (a filter): beat each recent point in either cost or violation. With
    the brake on it is strict: lower the cost plus `price` times the violation.
    """
    tr, at = newton.tr, newton.at

    def acceptable(new: Point) -> bool:
        if price is not None:
            return new.merit(tau, price) < at.merit(tau, price)
        sane = new.merit(tau, 0) < np.inf and new.violation < max(
            2 * at.violation, 100 * tr.scale**0.5
        )
        return sane and all(
            new.merit(tau, 0) < old.merit(tau, -1e-5)
            or new.violation < (1 - 1e-3 * alpha) * old.violation
            for old in recent
        )

    for alpha in 0.5 ** np.arange(11):
        new = tr.evaluate(at.z + alpha * step)
        if acceptable(new) or acceptable(new := newton.correct(new, alpha * step)):
            return new, alpha
    return (new if np.isfinite(new.merit(tau, 1)) else at), alpha
