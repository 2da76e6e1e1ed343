"""The linear algebra of `collocation.py`: problem (4) in the unknowns z, and its Newton step.

A row z_k holds x_k, u_k, and a slack s_k <= 0 for each constraint. A row of defects holds
f(x_k, u_k) - x_(k+1), then g(x_k, u_k) - s_k, then h(x_N); all of them must go to zero. Each z_k
meets only its neighbours, so the Hessian is banded and a step is one Cholesky solve.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from ocrl.dynamics import Array, nonzero
from ocrl.extensions.functions.checked import Checked
from ocrl.extensions.functions.problem import CheckedProblem
from ocrl.ilqr import convex, cost_scale, total_cost

CLEARANCE = 1e-5  # of a state's size: further from its bounds than the last defects move it
CAUTION = 0.7  # where second derivatives make the model non-convex, their share shrinks by this
AHEAD = 10  # a state is weighed by what it costs over this part of the horizon


@dataclass(frozen=True)
class Point:
    """A trajectory that need not obey the dynamics, and how good it is."""

    z: Array  # (N + 1, n + m + p); x_0 is fixed and u_N unused
    cost: float
    defects: Array  # (N + 1, n + p + q)
    violation: float  # the size of the defects
    room: Array  # the distance to each bound
    barrier: float

    def merit(self, tau: float, price: float) -> float:
        return self.cost + tau * self.barrier + price * self.violation


class Transcription:
    """The problem in terms of z: its weights, and its bounds as one flat list."""

    def __init__(self, f: Checked, problem: CheckedProblem, x: Array, u: Array) -> None:
        self.f = f
        self.problem = problem
        self.scale = cost_scale(problem)
        self.applies = problem.applies()
        N = problem.steps
        n, m, p = self.n, self.m, self.p = x.shape[1], u.shape[1], self.applies.shape[1]
        self.shape = N + 1, n + p + (problem.h.size if problem.h else 0), n + m + p  # of F

        low, high = np.hstack([problem.x_bounds, problem.u_bounds, np.outer([1, 0], np.ones(p))])
        low[n + m :] = -np.inf
        way = np.concatenate(
            [problem.target - problem.x0, u[0], problem.g.first if problem.g else []]
        )
        size = nonzero(np.nan_to_num(np.abs([low, high, way]), posinf=0).max(axis=0))
        inset = np.where(np.arange(n + m + p) < n, CLEARANCE, -1e-12) * size
        inset = np.minimum(inset, (high - low) / 4 - 1e-12 * size)
        self.low, self.high = low + inset, high - inset
        self.margin = np.minimum(0.05 * (self.high - self.low), 0.1 * size)
        self.free = np.hstack([np.ones((N + 1, n + m), dtype=bool), self.applies])
        self.free[0, :n] = self.free[N, n : n + m] = False
        bounds = np.tile([self.low, self.high], N + 1)
        self.side, self.entry = np.nonzero(np.isfinite(bounds) & self.free.ravel())
        self.bound, self.sign = bounds[self.side, self.entry], 1.0 - 2 * self.side

        self.upper = np.tri(n + m + p).T
        self.weights = self._state_weights(u)
        if self.shape[1] > n:  # a constraint weighs as much as the change of z that would meet it
            R = np.einsum("kii->i", self.expand(x, u)[1])[n:] / AHEAD
            G = self.linearize(np.pad(self.join(x, u), [(0, 0), (0, p)]))[:, n:, : n + m]
            ease = (G**2 / np.append(self.weights, nonzero(R))).sum(axis=2).max(axis=0)
            self.weights = np.append(self.weights, 1 / nonzero(ease))

    def join(self, x: Array, u: Array) -> Array:
        return np.hstack([x, np.vstack([u, u[-1:]])])

    def split(self, z: Array) -> tuple[Array, Array]:
        return z[:, : self.n], z[:-1, self.n : self.n + self.m]

    def start(self, x: Array, u: Array) -> Point:
        """The guess, moved strictly inside the bounds."""
        z = self.join(x, u)
        z = np.hstack([z, self.problem.g.values(z)]) if self.p else z
        z = z.clip(self.low + self.margin, self.high - self.margin)
        z[0, : self.n] = x[0]
        return self.evaluate(z)

    def evaluate(self, z: Array) -> Point:
        problem, n, p, (x, u) = self.problem, self.n, self.p, self.split(z)
        defects = np.zeros(self.shape[:2])
        defects[:-1, :n] = self.f.values(z[:-1, : n + self.m]) - x[1:]
        if problem.g:
            g = problem.g.values(z[:, :-p])
            defects[:, n : n + p] = np.where(self.applies, g - z[:, -p:], 0.0)
        if problem.h:
            defects[-1, n + p :] = problem.h.values(x[-1])
        violation = np.sqrt((defects**2 @ self.weights).sum())
        room = self.inward(z) - self.sign * self.bound
        return Point(z, total_cost(problem, x, u), defects, violation, room, -np.log(room).sum())

    def linearize(self, z: Array) -> Array:
        """F: the derivative of each row of defects by its own row of z."""
        problem, n, p, nm = self.problem, self.n, self.p, self.n + self.m
        F = np.zeros(self.shape)
        F[:-1, :n, :nm] = self.f.jacobians(z[:-1, :nm])[1]
        if problem.g:
            F[:, n : n + p, :nm] = problem.g.jacobians(z[:, :nm])[1]
            F[:, n : n + p, nm:] = -np.eye(p)
            F[:, n : n + p] *= self.applies[:, :, None]
        if problem.h:
            F[-1, n + p :, :n] = problem.h.jacobians(z[-1:, :n])[1][0]
        return F

    def expand(self, x: Array, u: Array) -> tuple[Array, Array, Array, Array]:
        """The costs' gradients and Hessians, as in (21), straight from their recordings."""
        c, C = self.problem.cost.hessians(np.hstack([x[:-1], u]))
        c_N, C_N = self.problem.final_cost.hessians(x[-1:])
        return c, convex(C), c_N[0], convex(C_N)[0]

    def curvature(self, z: Array, lam: Array) -> Array:
        """The Hessian of lam' defects, a block for each row of z."""
        problem, n, p, nm = self.problem, self.n, self.p, self.n + self.m
        H = np.zeros((len(z), nm + p, nm + p))
        H[:-1, :nm, :nm] = self.f.curvature(z[:-1, :nm], lam[:-1, :n])
        if problem.g:
            H[:, :nm, :nm] += problem.g.curvature(z[:, :nm], lam[:, n : n + p])
        if problem.h:
            H[-1, :n, :n] += problem.h.curvature(z[-1:, :n], lam[-1:, n + p :])[0]
        return H

    def inward(self, step: Array) -> Array:
        """How far a step leads away from each bound."""
        return self.sign * step.ravel()[self.entry]

    def spread(self, per_bound: Array) -> Array:
        """Add one number per bound onto the entries of z."""
        return np.bincount(self.entry, per_bound, self.free.size).reshape(self.free.shape)

    def _state_weights(self, u: Array) -> Array:
        """What an error in each state costs over the next part of the horizon, in any units."""
        problem, N, n = self.problem, len(u), self.n
        A = self.f.jacobians(np.append(problem.x0, u[0])[None])[1][0, :, :n]
        _, C, _, C_N = self.expand(np.linspace(problem.x0, problem.target, N + 1), u)
        G = C[:, :n, :n].mean(axis=0) + C_N / N
        for _ in range(int(np.log2(max(N / AHEAD, n)))):  # each pass doubles the steps in G
            G, A = G + A.T @ G @ A, A @ A
            if np.abs(np.linalg.eigvals(A)).max() > 10:
                break
        weights = np.diag(G) * N / AHEAD
        return np.where(weights > 0, weights, min(weights[weights > 0], default=1.0))


class Newton:
    """The quadratic model of collocation's objective around one point."""

    def __init__(self, tr: Transcription, at: Point, lam: Array, W: Array, damping: float) -> None:
        n, nm = tr.n, tr.n + tr.m
        self.tr, self.at, self.W, self.lam = tr, at, W, lam + W * at.defects
        self.F = tr.linearize(at.z)
        c, C, c_N, C_N = tr.expand(*tr.split(at.z))
        self.gradient = self.pull_back(self.lam)
        self.gradient[:-1, :nm] += c
        self.gradient[-1, :n] += c_N
        self.H = self.F.transpose(0, 2, 1) @ (W[:, None] * self.F)  # the diagonal blocks
        self.H[:-1, :nm, :nm] += C * (1 + damping) if damping else C
        self.H[-1, :n, :n] += C_N
        self.H[1:, :n, :n] += np.diag(W[:n])
        self.metric = np.sqrt(np.abs(C[0].diagonal()))  # of a step, whatever the units
        self.curvature, self.trust = np.zeros(1), 0.0  # that of the defects, and the share in use

    def push_forward(self, step: Array) -> Array:
        """The change of the defects that a step makes, to first order."""
        change = np.einsum("kij,kj->ki", self.F, step)
        change[:-1, : self.tr.n] -= step[1:, : self.tr.n]
        return change

    def pull_back(self, lam: Array) -> Array:
        """The gradient of lam' defects."""
        gradient = np.einsum("ki,kij->kj", lam, self.F)
        gradient[1:, : self.tr.n] -= lam[:-1, : self.tr.n]
        return gradient

    def factor(self, diagonal: Array) -> None:
        """Cholesky, with less and less trust in the curvature until it is positive definite."""
        (rows, size), n = diagonal.shape, self.tr.n
        diagonal, ridge, failed_before = np.where(self.tr.free, diagonal, 1e200), 1e-14, False
        while ridge < 10:
            # LAPACK stores each column from its diagonal down: the blocks' rows, skewed by one.
            self.L = band = np.zeros((rows, size * (size + n + 1)))
            blocks = band[:, : size * (size + n)].reshape(rows, size, size + n)
            H = self.H + self.trust * self.curvature if self.trust else self.H
            np.multiply(H, self.tr.upper, out=blocks[:, :, :size])
            np.multiply(self.F[:, :n].transpose(0, 2, 1), -self.W[:n], out=blocks[:, :, size:])
            band = band.reshape(rows * size, -1).T
            band[0] += diagonal.ravel()
            band[0] += ridge * nonzero(band[0])  # for a control that nothing depends on
            self.L, failed = lapack.dpbtrf(band, lower=1, overwrite_ab=1)
            if not failed and not failed_before:  # twice in a row: the first may be near singular
                return
            ridge *= 10 if failed and not self.trust else 1
            failed_before, self.trust = failed, CAUTION * self.trust if self.trust > 0.01 else 0.0

    def solve(self, gradient: Array) -> Array:
        step = lapack.dpbtrs(self.L, gradient.ravel(), lower=1)[0].reshape(gradient.shape)
        return np.where(self.tr.free, -step, 0.0)

    def step(self, y: Array, tau: float) -> tuple[Array, Array, Array, float, float]:
        """Minimise the model plus the barrier by one primal-dual step, or two if a bound is near.

        y holds the multipliers of the bounds. Returns the step, the new y and lam, the share of
        the way that the bounds let it go, and the change of cost that was expected of it.
        """
        tr, step, short, slope = self.tr, np.zeros_like(self.at.z), 1.0, self.gradient
        for second in (False, True):
            room = self.at.room + tr.inward(step)
            stiffness = tr.spread(y / room)
            self.factor(stiffness)
            gradient = slope - tr.spread(tr.sign * tau / room)
            more = self.solve(gradient)
            change = self.push_forward(step + more)
            if not second:
                expected = abs((gradient * more).sum() + (change**2 @ self.W).sum()) / 2
            dy = (tau - y * tr.inward(more)) / room - y
            alpha = _until_zero(room, tr.inward(more))
            step, y, short = step + alpha * more, y + _until_zero(y, dy) * dy, short * (1 - alpha)
            if short < 0.3:
                break
            slope = slope - alpha * (gradient + stiffness * more)  # the model's, after that step
        return step, y, self.lam + self.W * change, 1 - short, expected


def _until_zero(positive: Array, change: Array) -> float:
    """The longest share of a change, up to all of it, that keeps 1% of every entry."""
    return float(0.99 / np.max(-change / positive, initial=0.99))
