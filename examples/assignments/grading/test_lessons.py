from dataclasses import replace

import autograd.numpy as np

from grading.judging import graded
from grading.problems import Field, all_at_once
from grading.results import expect
from ocrl import dynamics
from ocrl.ilqr import Plan


@graded("Lesson 1", 1, "ilqr.riccati_step 1_lqr.bellman_step")
def test_riccati_step(yours, draw):
    n, m = draw.n, draw.m
    A, B = draw.normal(n, n), draw.normal(n, m)
    Q, R, P = draw.definite(n), draw.definite(m), draw.definite(n)
    C = np.pad(Q, (0, m)) + np.pad(R, (n, 0))
    _, K, P_now = all_at_once(A[None], B[None], np.zeros((1, n + m)), C[None], np.zeros(n), P)
    expect(yours(A, B, Q, R, P), K=K, P=P_now)


@graded("Lesson 2", 1, "ilqr.Plan.__call__")
def test_control(yours, draw):
    n, m, N = draw.n, draw.m, draw.N
    x, u, K = draw.normal(N + 2, n), draw.normal(N + 1, m), draw.normal(N + 1, m, n)
    law = x[:-1], u[:-1], K[:-1], K[-1], x[-1], u[-1], 100 * np.array(draw.bounds())
    rest = np.empty(0, dtype=int), 1.0, 0.0, True, "converged", 1
    plan = Plan(*law, *rest)
    for distance in 1, 1000:
        for k in 0, N - 1, N, 3 * N + 1:
            state = distance * draw.normal(n)
            right = plan(k, state)
            expect(yours(replace(plan, u=plan.u.copy()), k, state), u=right)


@graded("Lesson 3", 1, "dynamics.Model.difference")
def test_difference(yours, draw):
    """Under a constant acceleration a, a position moves by v t + a t^2 / 2."""
    q, v, a = draw.normal(3, draw.n)
    dt = draw.positive() / 5
    expect(yours(np.append(q, v), a * dt, dt), change=np.append(v * dt + a * dt**2 / 2, a * dt))


@graded("Lesson 4", 1, "dynamics.surprising", examples=6)
def test_surprising(yours, draw):
    p, epsilon, u = draw.n, draw.positive() / 10, draw.normal(60, draw.m)
    rows = dynamics.Samples(draw.normal(60, 2 * p), u, draw.normal(60, 2 * p))
    model = dynamics.untrained(rows, 0.1, [], np.full(p, 0.5), draw.rng)
    model = replace(model, outputs=dynamics.Scale(np.zeros(p), draw.positive(p) / 5))
    squares, x = epsilon * np.exp(draw.normal(60)), [draw.normal(2 * p)]
    for u_k, square in zip(u, squares, strict=True):
        error = draw.normal(p)
        error *= model.outputs.spread * np.sqrt(square) / np.linalg.norm(error)
        x.append(model(x[-1], u_k) + np.append(draw.normal(p) / 20, error))
    expect(yours(model, np.array(x), u, epsilon), kept=squares > epsilon)


@graded("Lesson 5", 1, "deep_oc.residual", examples=10)
def test_residual(yours, draw):
    field, q, discount = Field(draw), draw.normal(draw.n), draw.positive() / 3
    v = field.policy(q)
    right = field.residual(q, v, field.acceleration(q, v), discount)
    expect(yours(field.cost, field.policy, q, discount), residual=right)


@graded("Lesson 6", 1, "extensions.policies.continuation", examples=10)
def test_noise_term(yours, draw):
    """The Laplacian of sin(w.q) is -w.w sin(w.q)."""
    W, q, sigma = draw.normal(draw.n, draw.n), draw.normal(draw.n), draw.positive() / 3
    right = sigma**2 / 2 * np.sum(W**2, axis=1) * np.sin(W @ q)
    expect(yours(lambda q: np.sin(W @ q), q, sigma), tolerance=1e-3, term=right)


@graded("Lesson 7", 1, "extensions.planning.warm_start")
def test_shifted(yours, draw):
    N = draw.N
    x, u, measured = draw.normal(N + 1, draw.n), draw.normal(N, draw.m), draw.normal(draw.n)
    later = np.minimum(np.arange(N + 1) + 1, N)
    guess = np.vstack([measured, x[later[1:]]]), u[np.minimum(later[:-1], N - 1)]
    expect(yours(x, u, measured), x=guess[0], u=guess[1])
