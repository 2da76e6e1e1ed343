"""Small problems with known answers, shared by the tests."""

import json
from dataclasses import dataclass, replace

import autograd.numpy as anp
import numpy as np
from hypothesis import strategies as st
from scipy.linalg import solve_discrete_are
from scipy.optimize import lsq_linear

import ocrl
from ocrl.commands import machines


@dataclass
class Linear:
    """x' = A x + B u, with the cost z' C z over z = (x, u) and the final cost x' C_N x."""

    A: np.ndarray
    B: np.ndarray
    C: np.ndarray
    C_N: np.ndarray
    x0: np.ndarray

    def f(self, x, u):
        return self.A @ x + self.B @ u

    def task(self, steps=12, **more):
        def cost(x, u):
            z = anp.concatenate([x, u])
            return z @ self.C @ z

        return ocrl.Task(
            x0=self.x0, goal=0, dt=0.1, steps=steps, controls=self.B.shape[1],
            cost=cost, final_cost=lambda x: x @ self.C_N @ x, **more,
        )  # fmt: skip

    def gain(self, P):
        n = len(self.A)
        return -np.linalg.solve(
            self.C[n:, n:] + self.B.T @ P @ self.B, self.C[n:, :n] + self.B.T @ P @ self.A
        )

    def riccati(self, steps):
        """The finite-horizon gains, and the optimal cost."""
        P, gains = self.C_N, []
        for _ in range(steps):
            gains.insert(0, K := self.gain(P))
            z, closed = np.vstack([np.eye(len(P)), K]), self.A + self.B @ K
            P = z.T @ self.C @ z + closed.T @ P @ closed
        return np.array(gains), self.x0 @ P @ self.x0

    def lqr(self):
        n, C = len(self.A), self.C
        return self.gain(solve_discrete_are(self.A, self.B, C[:n, :n], C[n:, n:], s=C[:n, n:]))

    def bounded_least_squares(self, steps, low, high):
        m = self.B.shape[1]
        rows, offsets, G, x = [], [], np.zeros((len(self.A), steps * m)), self.x0
        root = np.linalg.cholesky(self.C).T
        for pick in np.eye(steps * m).reshape(steps, m, -1):
            rows.append(root @ np.vstack([G, pick]))
            offsets.append(root @ np.append(x, np.zeros(m)))
            G, x = self.A @ G + self.B @ pick, self.A @ x
        root = np.linalg.cholesky(self.C_N).T
        M, b = np.vstack([*rows, root @ G]), -np.concatenate([*offsets, root @ x])
        bounds = [np.tile(np.broadcast_to(side, m), steps) for side in (low, high)]
        best = lsq_linear(M, b, bounds, method="bvls", tol=1e-14)
        return best.x.reshape(steps, m), 2 * best.cost


def random_linear(seed, n, m):
    """With B random, it is controllable almost surely. Some are unstable."""
    rng = np.random.default_rng(seed)
    A, root = rng.normal(size=(n, n)), rng.normal(size=(n + m, n + m))
    A *= rng.uniform(0.6, 1.15) / np.abs(np.linalg.eigvals(A)).max()
    C = root @ root.T + 0.5 * np.eye(n + m)
    return Linear(A, rng.normal(size=(n, m)), C, np.eye(n), rng.normal(size=n))


linear_systems = st.builds(
    random_linear, st.integers(0, 10**6), st.integers(1, 5), st.integers(1, 3)
)


def pendulum(**changes):
    f, task = machines.builtin("pendulum")
    return f, replace(task, **changes)


def simulate(f, plan, x, steps, sense=lambda x: x):
    states = [np.array(x, dtype=float)]
    for k in range(steps):
        states.append(f(states[-1], plan(k, sense(states[-1]))))
    return np.array(states)


def command(*words, out):
    code = ocrl.main([*map(str, words), "--out", str(out)])
    return code, json.loads((out / "summary.json").read_text()) if code < 2 else None
