from functools import partial

import autograd.numpy as np
from scipy.linalg import solve_discrete_are

from grading.judging import graded
from grading.problems import Smooth, all_at_once, simulate
from grading.results import Wrong, expect

part = partial(graded, "Assignment 1")
RICCATI = "ilqr.riccati_step ilqr.dare answers.riccati_step"


def blocks(C, n):
    """Q, R and S."""
    return C[:n, :n], C[n:, n:], C[:n, n:]


def gain_and_cost(A, B, C, P_N):
    N, n, m = B.shape
    return all_at_once(A, B, np.zeros((N, n + m)), [C] * N, np.zeros(n), P_N)[1:]


@part(2, "ilqr.linearize ilqr.jacobians")
def test_linearize(yours, draw):
    smooth = Smooth(draw)
    A, B = smooth.linearized(smooth.x, smooth.u)
    expect(yours(smooth.problem.f, smooth.x[0], smooth.u[0]), A=A[0], B=B[0])


@part(3, "extensions.functions.equilibria scipy.optimize", examples=6)
def test_holding_control(yours, draw):
    n, m = draw.n, min(draw.m, draw.n)
    A, x_e, u_e = draw.normal(n, n), draw.normal(n), draw.normal(m)
    B = np.linalg.qr(draw.normal(n, m))[0] * draw.positive(m) / 10

    def f(x, u):
        return x + A @ np.sin(x - x_e) + B @ (u + u**3 - u_e - u_e**3)

    expect(yours(f, x_e, u_e + 3 * np.sign(u_e)), u_e=u_e)


@part(4, RICCATI)
def test_bellman_step(yours, draw):
    n, m = draw.n, draw.m
    A, B, C, P_next = draw.normal(n, n), draw.normal(n, m), draw.definite(n + m), draw.definite(n)
    K, P = gain_and_cost(A[None], B[None], C, P_next)
    expect(yours(A, B, *blocks(C, n), P_next), K=K, P=P)


@part(4, "ilqr.backward_pass")
def test_finite_horizon(yours, draw):
    n, m, N = draw.n, draw.m, draw.N
    A, B = draw.normal(N, n, n) / 2, draw.normal(N, n, m)
    C, P_N = draw.definite(n + m), draw.definite(n)
    K, P = zip(*(gain_and_cost(A[k:], B[k:], C, P_N) for k in range(N)), strict=True)
    expect(yours(A, B, *blocks(C, n), P_N), K=K, P_0=P[0])


@part(4, "ilqr.dare scipy.linalg._solvers.solve_discrete_are", examples=10)
def test_dare(yours, draw):
    n, m = draw.n, draw.m
    C = draw.definite(n + m)
    plants = [(draw.system(1.05), draw.normal(n, m), 1)]
    if draw.is_first:
        plants.append((0.998 * np.eye(n), draw.normal(n, m) / 1000, 1e-6))  # slow, and cheap
    for A, B, unit in plants:
        Q, R, S = blocks(C, n)
        P = solve_discrete_are(A, B, Q, R, s=S)
        K, _ = gain_and_cost(A[None], B[None], C, P)
        expect(yours(A, B, *blocks(unit * C, n)), K=K, P=unit * P)
    if draw.is_first:  # here P falls from Q, where elsewhere it rises
        A, B, Q, R, S = np.reshape([0.1, 0.5, 1, 1, 0.9], (5, 1, 1))
        P = solve_discrete_are(A, B, Q, R, s=S)
        expect(yours(A, B, Q, R, S), K=-(S + A * P * B) / (R + B * P * B), P=P)
    for growth in [1.5, 1] if draw.is_first else []:
        try:
            yours(growth * np.eye(n), np.zeros((n, m)), *blocks(C, n))
        except Wrong as wrong:
            if not isinstance(wrong.__cause__, ValueError):
                raise
        else:
            raise Wrong(f"For A = {growth} I and B = 0, P never settles: raise a ValueError.")


@part(3, "ilqr.rollout Plant.run")
def test_regulate(yours, draw):
    f, _, _, x0, low, high = Smooth(draw).problem
    K, x_e, u_e = draw.normal(draw.m, draw.n) / 3, draw.normal(draw.n), draw.normal(draw.m) / 5
    x, u = simulate(f, lambda i, x: np.clip(K @ (x - x_e) + u_e, low, high), x0, draw.N)
    expect(yours(f, K, x_e, u_e, x0, draw.N, low, high), x=x, u=u)
