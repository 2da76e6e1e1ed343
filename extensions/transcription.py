"""The linear algebra of `collocation.py`: problem (4) in the unknowns z, and its Newton step.

Each z_k = (x_k, u_k) meets only its neighbours, so the Hessian is banded and a step is one
Cholesky solve, with no loop over k.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from ocrl.support import Array
from ocrl.support.problem import Problem


@dataclass(frozen=True)
class Point:
    """A trajectory that need not obey the dynamics, and how good it is."""

    z: Array  # (N + 1, n + m); x_0 is fixed and u_N unused
    cost: float
    defects: Array  # (N, n)
    violation: float  # the size of the defects
    slack: Array  # the distance to each bound
    barrier: float

    def merit(self, tau: float, price: float) -> float:
        return self.cost + tau * self.barrier + price * self.violation


class Transcription:
    """The problem in terms of z: its weights, and its bounds as one flat list."""

    def __init__(self, problem: Problem, u: Array) -> None:
        task = problem.task
        self.problem, self.n, self.m = problem, len(task.x0), task.controls
        still = np.tile(task.x0, (task.steps + 1, 1))
        self.weights = _state_weights(problem, still, u)
        self.scale = problem.costs.scale

        low, high = np.hstack([task.x_bounds, task.u_bounds])
        size = np.nan_to_num(np.abs([low, high, np.append(task.goal - task.x0, u[0])]), posinf=0)
        size = np.where(size.any(axis=0), size.max(axis=0), 1.0)
        # States keep clear of their bounds by more than the last defects can move them.
        inset = np.append(np.full(self.n, 1e-5), np.full(self.m, -1e-12)) * size
        inset = np.minimum(inset, (high - low) / 4 - 1e-12 * size)
        self.low, self.high = low + inset, high - inset
        self.margin = np.minimum(0.05 * (self.high - self.low), 0.1 * size)
        bounds = np.tile([self.low, self.high], task.steps + 1)
        bounds[:, : self.n] = bounds[:, -self.m :] = np.inf
        side, self.entry = np.nonzero(np.isfinite(bounds))
        self.bound, self.sign = bounds[side, self.entry], 1.0 - 2 * side

    def start(self, x: Array, u: Array) -> Point:
        """The guess, moved strictly inside the bounds."""
        z = np.hstack([x, np.vstack([u, u[-1:]])])
        z = z.clip(self.low + self.margin, self.high - self.margin)
        z[0, : self.n] = self.problem.task.x0
        return self.evaluate(z)

    def evaluate(self, z: Array) -> Point:
        x, u = self.split(z)
        defects = self.problem.step(x[:-1], u) - x[1:]
        violation = np.sqrt((defects**2 @ self.weights).sum())
        slack = self.inward(z) - self.sign * self.bound
        cost = self.problem.costs.total(x, u)
        return Point(z, cost, defects, violation, slack, -np.log(slack).sum())

    def split(self, z: Array) -> tuple[Array, Array]:
        return z[:, : self.n], z[:-1, self.n :]

    def inward(self, step: Array) -> Array:
        """How far a step leads away from each bound."""
        return self.sign * step.ravel()[self.entry]

    def spread(self, per_bound: Array, like: Array) -> Array:
        """Add one number per bound onto the entries of z."""
        return np.bincount(self.entry, per_bound, like.size).reshape(like.shape)


def _state_weights(problem: Problem, x: Array, u: Array) -> Array:
    """What an error in each state costs over the next tenth of the horizon: a unit-free scale."""
    N, n = len(u), x.shape[1]
    A = problem.linearize(x[:1], u[:1])[0, :, :n]
    _, C, _, C_N = problem.costs.expand(np.linspace(x[0], problem.task.goal, N + 1), u)
    G = C[:, :n, :n].mean(axis=0) + C_N / N
    for _ in range(int(np.log2(max(N / 10, n)))):  # each pass doubles the steps that G covers
        G, A = G + A.T @ G @ A, A @ A
        if np.abs(np.linalg.eigvals(A)).max() > 10:
            break
    weights = np.diag(G) * N / 10
    return np.where(weights > 0, weights, min(weights[weights > 0], default=1.0))


class Newton:
    """The quadratic model of collocation's objective around one point."""

    def __init__(self, tr: Transcription, at: Point, lam: Array, W: Array, damping: float) -> None:
        x, u = tr.split(at.z)
        self.tr, self.at, self.W, self.lam = tr, at, W, lam + W * at.defects
        self.F = tr.problem.linearize(x[:-1], u)
        c, C, c_N, self.C_N = tr.problem.costs.expand(x, u)
        self.C, WF = C * (1 + damping), W[:, None] * self.F
        self.gradient = self.pull_back(self.lam)
        self.gradient[:-1] += c
        self.gradient[-1, : tr.n] += c_N
        self.band = _band(self.C + self.F.transpose(0, 2, 1) @ WF, -WF, self.C_N)
        self.band[:, : tr.n, 0] += W
        self.curvature, self.curvature_band, self.trust = 0 * self.C, 0 * self.band, 0.0

    def bend(self, curvature: Array, trust: float) -> None:
        """Add the Hessian of lam' f; without it this is the Gauss-Newton step that iLQR takes.

        Far from an optimum it makes the model non-convex, so only the share `trust` is used.
        """
        self.curvature, self.trust = curvature, trust
        self.curvature_band = _band(curvature, 0 * self.F, 0 * self.C_N)

    def push_forward(self, step: Array) -> Array:
        """The change of the defects that a step makes, to first order."""
        return np.einsum("kij,kj->ki", self.F, step[:-1]) - step[1:, : self.tr.n]

    def pull_back(self, lam: Array) -> Array:
        """The gradient of sum_k lam_k' d_k."""
        gradient = np.zeros_like(self.at.z)
        gradient[:-1] = np.einsum("ki,kij->kj", lam, self.F)
        gradient[1:, : self.tr.n] -= lam
        return gradient

    def factor(self, diagonal: Array) -> None:
        """Cholesky, with less and less trust until the matrix is positive definite."""
        band, free = self.band.copy(), slice(self.tr.n, -self.tr.m)
        band[:, :, 0] += diagonal
        band, bend = (b.reshape(-1, b.shape[2])[free].T for b in (band, self.curvature_band))
        ridge, failed_before = 1e-14, False
        while ridge < 10:
            self.L, failed = lapack.dpbtrf(band + self.trust * bend, lower=1, overwrite_ab=1)
            if not failed and not failed_before:  # twice in a row: the first may be near singular
                return
            if failed and not self.trust:  # rounding, or a control that nothing depends on
                band[0] += ridge * np.where(band[0] > 0, band[0], 1.0)
                ridge *= 10
            failed_before, self.trust = failed, 0.7 * self.trust * (self.trust > 0.01)

    def solve(self, gradient: Array) -> Array:
        step, free = np.zeros(gradient.size), slice(self.tr.n, -self.tr.m)
        step[free] = -lapack.dpbtrs(self.L, gradient.ravel()[free], lower=1)[0]
        return step.reshape(gradient.shape)

    def step(self, y: Array, tau: float) -> tuple[Array, Array, Array, float, float]:
        """Minimise the model plus the barrier by one primal-dual step, or two if a bound is near.

        y holds the multipliers of the bounds. Returns the step, the new y and lam, the share of
        the way that the bounds let it go, and the change of cost that was at stake.
        """
        tr, step, short = self.tr, np.zeros_like(self.at.z), 1.0
        for second in (False, True):
            slack = self.at.slack + tr.inward(step)
            self.factor(tr.spread(y / slack, step))
            gradient = self.gradient - tr.spread(tr.sign * tau / slack, step)
            if second:
                hessian = self.C + self.trust * self.curvature
                gradient += self.pull_back(self.W * self.push_forward(step))
                gradient[:-1] += np.einsum("kij,kj->ki", hessian, step[:-1])
                gradient[-1, : tr.n] += self.C_N @ step[-1, : tr.n]
            more = self.solve(gradient)
            change = self.push_forward(step + more)
            if not second:
                promise = abs((gradient * more).sum() + (change**2 @ self.W).sum()) / 2
            dy = (tau - y * tr.inward(more)) / slack - y
            alpha = _until_zero(slack, tr.inward(more))
            step, y, short = step + alpha * more, y + _until_zero(y, dy) * dy, short * (1 - alpha)
            if short < 0.3:
                break
        return step, y, self.lam + self.W * change, 1 - short, promise

    def correct(self, point: Point, step: Array) -> Point:
        """The dynamics bend away from a straight step: bend the point that it led to with them."""
        bent = point.defects - self.at.defects - self.push_forward(step)
        back = self.solve(self.pull_back(self.W * bent))
        return self.tr.evaluate(point.z + _until_zero(point.slack, self.tr.inward(back)) * back)


def _until_zero(positive: Array, change: Array) -> float:
    """The longest share of a change, up to all of it, that keeps 1% of every entry."""
    return float(0.99 / np.max(-change / positive, initial=0.99))


def _band(diagonal: Array, below: Array, last: Array) -> Array:
    """LAPACK's band storage, [k, j, d] for the entry d below the diagonal in column j of z_k."""
    N, n, size = below.shape
    columns = np.zeros((N + 1, size, 2 * size + n))
    columns[:-1, :, :size], columns[-1, :n, :n] = diagonal, last
    columns[:-1, :, size : size + n] = below.transpose(0, 2, 1)
    k, j, d = columns.strides
    return np.lib.stride_tricks.as_strided(columns, (N + 1, size, size + n), (k, j + d, d)).copy()
