from functools import partial

import autograd.numpy as np
from autograd import jacobian
from scipy.linalg import solve_continuous_are

from grading.judging import graded
from grading.problems import Field, damped_steps, simulate
from grading.results import expect, require
from grading.test_3_model import followed

part = partial(graded, "Assignment 5")
RESIDUAL = "deep_oc.residual answers.residual"


def points(draw):
    """A field, and rows of q with the policy's v and acceleration there."""
    field, q = Field(draw), draw.normal(draw.N, draw.n)
    return field, q, field.policy(q), field.acceleration(q, field.policy(q))


def scaled(field, weights):
    """A policy with weights of its own in each row, as in training."""

    def policy(q):
        require(q.shape == weights.shape, "Call the policy with all the rows of q at once.")
        return weights * field.policy(q)

    return policy


@part(2, f"deep_oc.momentum {RESIDUAL}", examples=10)
def test_momentum(yours, draw):
    field, q, v, _ = points(draw)
    expect(yours(field.cost, field.policy, q), p=field.momentum(q, v))
    followed(
        lambda w, q: yours(field.cost, scaled(field, w), q),
        lambda w, q: field.momentum(q, w * field.policy(q)),
        (draw.normal(*q.shape), q),
    )


@part(3, "deep_oc.acceleration", examples=10)
def test_rate_along(yours, draw):
    field, q, v, _ = points(draw)
    for outputs in draw.n, draw.n + 1:
        W = draw.normal(draw.n, outputs)

        def g(q, W=W):
            return np.sin(q @ W)

        expect(yours(g, field.policy, q), **{"dg/dt": np.cos(q @ W) * (v @ W)})
    followed(
        lambda w: yours(g, scaled(field, w), q),
        lambda w: np.cos(q @ W) * ((w * v) @ W),
        [draw.normal(*q.shape)],
    )


@part(4, RESIDUAL, examples=6)
def test_euler_lagrange(yours, draw):
    field, q, v, acceleration = points(draw)
    discount = draw.positive() / 3
    right = field.residual(q, v, acceleration, discount)
    expect(yours(field.cost, field.policy, q, discount), residual=right)
    followed(
        lambda w: yours(field.cost, scaled(field, w), q, discount),
        lambda w: field.residual(q, w * v, w * field.acceleration(q, w * v), discount),
        [draw.normal(*q.shape)],
    )


@part(3)
def test_zero_gains(yours, draw):
    a, b, discount = draw.positive(3).tolist()
    best = solve_continuous_are([[-discount / 2]], [[1]], [[a]], [[b]]).item() / b
    expect(yours(a, b, discount), **{"the optimal k": best, "the false k": -a / b / best})


@part(3, "extensions.policies")
def test_follow(yours, draw):
    field, starts = Field(draw), draw.normal(draw.m, draw.n)
    discount, dt = draw.positive(), draw.positive() / 10
    q, v = simulate(lambda q, v: q + dt * v, lambda i, q: field.policy(q), starts, draw.N)
    J = dt * np.exp(-discount * dt) ** np.arange(draw.N) @ field.cost(q[:-1], v)
    expect(yours(field.cost, field.policy, starts, discount, dt, draw.N), paths=q, J=J)


@part(5, "deep_oc.train deep_oc.least_squares extensions.policies", examples=2)
def test_train_policy(yours, draw):
    field, n, steps = Field(draw), draw.n, 2
    samples, discounts = draw.normal(3, 4, n), [3.0, 1.5, draw.positive() / 3]
    theta = first = draw.normal(n)
    for q, discount in zip(samples, discounts, strict=True):

        def errors(w, q=q, discount=discount):
            v = w * field.policy(q)
            return np.ravel(field.residual(q, v, w * field.acceleration(q, v), discount))

        theta = damped_steps(errors, jacobian(errors), theta, steps)
    drawn = []

    def sample():
        require(len(drawn) < 3, "It draws too often: a stage keeps its samples for all its steps.")
        drawn.append(samples[len(drawn)].copy())
        return drawn[-1]

    result = yours(field.cost, lambda w, q: w * field.policy(q), first, sample, discounts, steps)
    require(len(drawn) == 3, "Each discount needs a stage, and each stage new samples.")
    expect(result, theta=theta)
