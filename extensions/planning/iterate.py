"""Where the interior-point method stands: a point, its multipliers, the barrier and the filter.

Numbers of sections and equations are those of Wächter and Biegler (2006).
"""

from dataclasses import dataclass, field

import numpy as np

from ocrl.dynamics import Array
from ocrl.extensions.planning.newton import Step
from ocrl.extensions.planning.scaling import Scales
from ocrl.extensions.planning.transcription import Point, Transcription

SOFTER, SOFT, FIRM, STIFF, RIGID = 0.1, 1, 12, 1e3, 1e6  # the soft start lasts until FIRM
WARM = 1e5  # the stiffness at which a solve takes over from another
BARRIER = 0.3  # the gap at first
INSIDE = 0.02  # of its size: how far a first guess is moved inside each limit
LARGEST = 5  # the violation that a step may lead to
RELAXED = 30  # times the gap: how far a flat constraint may be broken, in its extent


@dataclass
class Iterate:
    tr: Transcription
    scales: Scales
    point: Point
    lam: Array  # the multipliers
    gap: float  # mu times the number of slacks: what the barrier may cost, in the cost's scale
    stiffness: float  # W, in `scales.weights`
    largest: float = LARGEST
    warm: bool = False  # whether it comes from the solution of a problem like this one
    delta: float = 0.0  # the last inertia correction
    damping: float = 0.0
    direction: Array | float = 0.0  # of the last step
    curvature: tuple[Array, Array, Array, int] | None = None  # with its z, its lam and its age
    filter: list[tuple[float, float, float]] = field(default_factory=list)  # theta, J, barrier

    @property
    def mu(self) -> float:
        return self.gap * self.scales.cost / max(self.point.slack.size, 1)

    @property
    def kept(self) -> float:
        """The fraction of each slack that a step must leave: 1 - tau of (8)."""
        return min(0.2, self.gap**0.5)

    @property
    def relaxation(self) -> Array:
        """max(0, g) has a slope only where it is broken, so it may be while the barrier lasts."""
        return RELAXED * self.gap * self.scales.flat

    def violation(self, residual: Array) -> float:
        """Their theta."""
        return float(np.vdot(residual * self.scales.weights, residual) / self.scales.cost) ** 0.5

    def objective(self, point: Point) -> float:
        """Their phi: the cost with the barrier."""
        return (point.cost + self.mu * point.barrier) / self.scales.cost

    def passes_filter(self, point: Point) -> bool:
        """Whether no earlier point was better in both violation and objective."""
        theta, mu = self.violation(point.residual), self.mu
        phi = point.cost + mu * point.barrier
        return abs(phi) < np.inf and all(theta < t or phi < J + mu * b for t, J, b in self.filter)

    def add_to_filter(self) -> None:
        point = self.point
        self.filter.append((self.violation(point.residual), point.cost, point.barrier))  # (22)

    def moved(self, step: Step, alpha: float) -> Point:
        """The point after a share of the step, projected so that each slack keeps its fraction."""
        tr, z, kept = self.tr, self.point.z, self.kept
        low, high = (kept * z + (1 - kept) * bound for bound in (tr.low, tr.high))
        z = np.where(tr.free, np.minimum(np.maximum(z + alpha * step.z, low), high), z)
        slack = np.where(tr.projected, 0, self.point.slack + alpha * step.slack)  # or from z
        slack = np.maximum(slack, kept * self.point.slack)
        v = np.maximum(self.point.v + alpha * step.v, kept * self.point.v) if tr.penalty else 0.0
        return tr.evaluate(z, slack, self.relaxation, v)


def cold_start(tr: Transcription, scales: Scales, z: Array) -> Iterate:
    """Section 3.6: strictly inside the limits, with multipliers that balance the barrier."""
    margin = np.minimum(INSIDE * scales.size, (tr.high - tr.low) / 20)
    z = np.where(tr.free, z.clip(tr.low + margin, tr.high - margin), z)
    slack = INSIDE * scales.extent[tr.inequalities] * (tr.applies & ~tr.projected)
    relaxation = RELAXED * BARRIER * scales.flat
    v: Array | float = 0.0
    if penalty := tr.penalty:  # v takes up what the guess breaks
        v = np.ones(penalty.sign.shape) * BARRIER * scales.cost / max(slack.size, 1) / penalty.rho
        v += np.maximum(penalty.sign * tr.evaluate(z, slack, relaxation, v).residual, 0)
    point = tr.evaluate(z, slack, relaxation, v)
    stiffness = SOFTER if tr.problem.goal is None else SOFT  # no line leads the way without a goal
    at = Iterate(tr, scales, point, np.zeros(tr.shape), BARRIER, stiffness)
    at.lam[:, tr.inequalities] = at.mu / point.slack
    return at


def wave(tr: Transcription, scales: Scales) -> Array:
    """Small, slow moves of the controls (N + 1, m), out of step with each other."""
    size = scales.size[tr.n :] / 10
    turns, phase = np.random.default_rng(0).uniform([0.5, 0], [1.5, 1], (len(size), 2)).T
    return size * np.sin(2 * np.pi * np.linspace(phase, phase + turns, tr.N + 1))
