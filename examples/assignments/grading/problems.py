"""Random problems for the checks, and answers to them that owe nothing to our solutions."""

from itertools import pairwise
from types import SimpleNamespace
from typing import Any, NamedTuple

import autograd.numpy as np
from course import Function, Model, Problem
from numpy.random import default_rng

from ocrl import dynamics
from ocrl.dynamics import Array, Layers
from ocrl.ilqr import backward_pass


class Case(NamedTuple):
    """What Hypothesis chooses: the number of a problem, and its states, controls and steps."""

    number: int
    n: int
    m: int
    N: int


TYPICAL = [Case(number, n=3, m=2, N=5) for number in range(3)]  # no sizes are equal, or 1


class Draw:
    """The random parts of one problem."""

    def __init__(self, seed: int, case: Case) -> None:
        self.rng = default_rng([seed, *case])
        _, self.n, self.m, self.N = case
        self.is_first = case == TYPICAL[0]  # for a slow check, which one problem settles

    def normal(self, *shape: int) -> Array:
        return self.rng.normal(size=shape)

    def positive(self, *shape: int) -> Any:
        return self.rng.uniform(0.5, 2, shape or None)

    def definite(self, size: int) -> Array:
        M = self.normal(size, size)
        return M @ M.T / size + 0.5 * np.eye(size)

    def system(self, radius: float) -> Array:
        """A matrix (n, n) whose largest eigenvalue has this size."""
        A = self.normal(self.n, self.n)
        return radius * A / max(np.abs(np.linalg.eigvals(A)).max(), np.linalg.norm(A, 2) / 2)

    def bounds(self) -> tuple[Array, Array]:
        """Unequal, and tight enough to be met."""
        return -0.5 * self.positive(self.m), 0.3 * self.positive(self.m)

    def layers(self, *sizes: int) -> Layers:
        return [(self.normal(b, a) / np.sqrt(a), self.normal(b) / 2) for a, b in pairwise(sizes)]

    def angles(self) -> list[int]:
        """Some of n positions, in rising order: two if there are three or more."""
        count = 2 if self.n > 2 else self.rng.integers(1, self.n + 1)
        return sorted(self.rng.choice(self.n, count, replace=False).tolist())

    def model(self) -> Model:
        """Of n positions and their n velocities."""
        angles = self.angles()
        d = 2 * self.n + self.m + len(angles)
        scales = self.normal(d), self.positive(d), self.normal(self.n), self.positive(self.n)
        return Model(self.layers(d, 6, 5, self.n), *scales, angles, self.positive() / 10)


class Smooth:
    """A nonlinear problem whose derivatives are known. With z = (x, u):

    f = F z + sin(W z) / 5,    c = z.C z / 2 + g.z + sum(z^4) / 12,    and c_N likewise, plus 50.
    """

    def __init__(self, draw: Draw) -> None:
        n, m = draw.n, draw.m
        self.F = np.hstack([draw.system(0.8), draw.normal(n, m)])
        self.W = draw.normal(n, n + m) / 2
        self.step = draw.definite(n + m), draw.normal(n + m)
        self.end = draw.definite(n), draw.normal(n)

        def f(x: Array, u: Array) -> Array:
            z = np.concatenate([x, u], axis=-1)
            return z @ self.F.T + np.sin(z @ self.W.T) / 5

        def quartic(z: Array, C: Array, g: Array) -> Array:
            return np.sum(z @ C * z / 2 + g * z + z**4 / 12, axis=-1)

        self.problem = Problem(
            f,
            lambda x, u: quartic(np.concatenate([x, u], axis=-1), *self.step),
            lambda x: quartic(x, *self.end) + 50,
            draw.normal(n),
            *draw.bounds(),
        )
        self.u = draw.rng.uniform(self.problem.low, self.problem.high, (draw.N, m))
        self.x, _ = simulate(f, lambda i, x: self.u[i], self.problem.x0, draw.N)

    def linearized(self, x: Array, u: Array) -> tuple[Array, Array]:
        """A and B along a trajectory."""
        F = self.F + np.cos(np.hstack([x[:-1], u]) @ self.W.T)[:, :, None] * self.W / 5
        return F[..., : x.shape[1]], F[..., x.shape[1] :]

    def expanded(self, x: Array, u: Array) -> tuple[Array, ...]:
        """c, C, c_N and C_N along a trajectory."""

        def derivatives(z: Array, C: Array, g: Array) -> tuple[Array, Array]:
            return z @ C + g + z**3 / 3, C + z[..., None] ** 2 * np.eye(len(g))

        return *derivatives(np.hstack([x[:-1], u]), *self.step), *derivatives(x[-1], *self.end)


def simulate(f: Function, law: Function, x0: Array, steps: int) -> tuple[Array, Array]:
    x, u = [x0], []
    for i in range(steps):
        u.append(law(i, x[i]))
        x.append(f(x[i], u[i]))
    return np.array(x), np.array(u)


def all_at_once(
    A: Array, B: Array, c: Array, C: Array, c_N: Array, C_N: Array
) -> tuple[Array, Array, Array]:
    """k, K and P of the first step, with no recursion: J is one quadratic in x_0 and every u."""
    N, n, m = B.shape
    unknowns = np.eye(n + N * m)
    x, H, g = unknowns[:n], 0, 0  # x holds a state as a linear function of the unknowns
    for i in range(N):
        z = np.vstack([x, unknowns[n + i * m :][:m]])
        H, g = H + z.T @ C[i] @ z, g + c[i] @ z
        x = np.hstack([A[i], B[i]]) @ z
    H, g = H + x.T @ C_N @ x, g + c_N @ x
    k, K = -np.linalg.solve(H[n:, n:], g[n:]), -np.linalg.solve(H[n:, n:], H[n:, :n])
    return k[:m], K[:m], H[:n, :n] + H[:n, n:] @ K


def within_bounds(A: Array, B: Array, *rest: Array) -> tuple[Array, Array]:
    """k and K from the library, for A, B, c, C, c_N, C_N, u, low and high."""
    c, C, c_N, C_N, u, low, high = rest
    task: Any = SimpleNamespace(u_bounds=(low, high))
    return backward_pass(np.concatenate([A, B], axis=2), c, C, c_N, C_N, u, task)[:2]


def next_state(model: Model, x: Array, u: Array) -> Array:
    """By the library's own model."""
    weights, sizes = dynamics.pack(model.layers)
    return dynamics.Model(
        dt=model.dt,
        angles=np.array(model.angles, dtype=int),
        blend=np.full(len(model.change_mean), 0.5),
        inputs=dynamics.Scale(model.input_mean, model.input_std),
        outputs=dynamics.Scale(model.change_mean, model.change_std),
        sizes=sizes,
        activation="relu",
        weights=weights,
        seen=np.empty(0),
        names=np.empty(0),
    ).step(weights, x, u)


def surprises(draw: Draw, rows: int, epsilon: float) -> tuple[Array, Array]:
    """Errors (rows, 2 n) of all sizes around the threshold of (15), and which ones exceed it."""
    powers = np.linspace(-2.1, 1.9, rows)
    squares = epsilon * np.exp([powers[-1], *draw.rng.permutation(powers[:-2]), powers[-2]])
    errors = draw.normal(rows, 2 * draw.n)
    return errors * np.sqrt(squares / np.sum(errors**2, axis=1))[:, None], squares > epsilon


def damped_steps(errors: Function, jacobian: Function, theta: Array, steps: int) -> Array:
    """Levenberg-Marquardt, with each step from the least-squares problem that defines it."""
    mu = 1.0
    for _ in range(steps):
        e, J = errors(theta), jacobian(theta)
        stacked = np.vstack([J, np.sqrt(mu) * np.eye(len(theta))])
        new = theta - np.linalg.lstsq(stacked, np.append(e, 0 * theta))[0]
        better = np.linalg.norm(errors(new)) < np.linalg.norm(e)
        theta, mu = (new, max(mu / 4, 1e-9)) if better else (theta, 5 * mu)
    return theta


class Field:
    """A cost r(q, v) and a policy whose Euler-Lagrange residual is known, for a point or rows:

    r = q.Q q / 2 + v.S q + (1 + q.q) v.v / 2,    v = M q + tanh(W q).
    """

    def __init__(self, draw: Draw) -> None:
        self.Q = draw.definite(draw.n)
        self.S, self.M, self.W = draw.normal(3, draw.n, draw.n) / 2

    def cost(self, q: Array, v: Array) -> Array:
        inertia = 1 + np.sum(q**2, axis=-1)
        return np.sum((q @ self.Q / 2 + v @ self.S) * q, -1) + inertia * np.sum(v**2, -1) / 2

    def policy(self, q: Array) -> Array:
        return q @ self.M.T + np.tanh(q @ self.W.T)

    def momentum(self, q: Array, v: Array) -> Array:
        return q @ self.S.T + (1 + np.sum(q**2, -1, keepdims=True)) * v

    def acceleration(self, q: Array, v: Array) -> Array:
        return v @ self.M.T + v @ self.W.T / np.cosh(q @ self.W.T) ** 2

    def residual(self, q: Array, v: Array, acceleration: Array, discount: float) -> Array:
        qq, qv, vv = (np.sum(a, -1, keepdims=True) for a in (q * q, q * v, v * v))
        dr_dq = q @ self.Q + v @ self.S + vv * q
        dp_dt = v @ self.S.T + 2 * qv * v + (1 + qq) * acceleration
        return dr_dq - dp_dt + discount * self.momentum(q, v)
