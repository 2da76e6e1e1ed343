import statistics
from functools import partial

import autograd.numpy as np
from autograd import grad, jacobian
from autograd.misc import flatten
from autograd.misc.optimizers import adam

from grading.judging import graded
from grading.problems import damped_steps, next_state, surprises
from grading.results import Wrong, expect
from ocrl import dynamics

part = partial(graded, "Assignment 3")


def on_rows_and_one(yours, right, name, *rows):
    """yours(*rows) must be right, also for one sample, and in autograd's slope."""
    expect(yours(*rows), **{name: right(*rows)})
    try:
        first = [a[0] for a in rows]
        expect(yours(*first), **{name: right(*first)})
    except Wrong as wrong:
        raise Wrong(f"It is right for rows, but not for a single sample. {wrong}") from wrong
    followed(yours, right, rows)


def followed(yours, right, arguments):
    def slope(function):
        return flatten(grad(lambda a: np.sum(np.sin(function(*a))))(list(arguments)))[0]

    try:
        expect(slope(yours), slope=slope(right))
    except Wrong as wrong:
        raise Wrong(f"Its values are right, but autograd cannot follow it. {wrong}") from wrong


def regression(draw):
    """Layers, inputs and changes. There are N + 1 samples, m + 1 inputs and n outputs."""
    layers = draw.layers(draw.m + 1, *[5, 4, 6][: draw.rng.integers(1, 4)], draw.n)
    return layers, draw.normal(draw.N + 1, draw.m + 1), draw.normal(draw.N + 1, draw.n)


@part(2, "dynamics.pseudo_state")
def test_pseudo_state(yours, draw):
    angles = draw.angles()
    on_rows_and_one(
        lambda x, u: yours(x, u, angles),
        lambda x, u: dynamics.pseudo_state(x, u, np.array(angles, dtype=int)),
        "o",
        draw.normal(draw.N, 2 * draw.n),
        draw.normal(draw.N, draw.m),
    )


@part(2, "dynamics.Scale dynamics.deviation")
def test_standardize(yours, draw):
    rows = 3 + draw.normal(draw.N + 2, draw.n + 1) * np.geomspace(1e-4, 5, draw.n + 1)
    for constant in False, True:
        rows = np.column_stack([rows, np.full(len(rows), 0.1)]) if constant else rows
        mean = np.array([statistics.fmean(column) for column in rows.T])
        std = np.array([statistics.pstdev(column.tolist()) or 1 for column in rows.T])
        expect(yours(rows), standardized=(rows - mean) / std, mean=mean, deviation=std)


@part(2, "dynamics.network")
def test_network(yours, draw):
    layers, inputs, _ = regression(draw)
    right = partial(dynamics.network, activation="relu")
    on_rows_and_one(partial(yours, layers), partial(right, layers), "output", inputs)
    followed(yours, right, (layers, inputs))


@part(3, "dynamics.Model answers.difference", examples=10)
def test_predict(yours, draw):
    model = draw.model()
    rows = draw.normal(draw.N, 2 * draw.n), draw.normal(draw.N, draw.m)
    on_rows_and_one(partial(yours, model), partial(next_state, model), "x_next", *rows)


@part(1, "dynamics.loss")
def test_loss(yours, draw):
    arguments = regression(draw)
    right = partial(dynamics.loss, activation="relu")
    expect(yours(*arguments), L=right(*arguments))
    followed(lambda w: yours(w, *arguments[1:]), lambda w: right(w, *arguments[1:]), arguments[:1])


@part(2, "dynamics.train dynamics.Trainer", examples=5)
def test_train_adam(yours, draw):
    layers, inputs, changes = regression(draw)
    steps, size = 4 + draw.N, draw.positive() / 30
    slope = grad(dynamics.loss)
    right = adam(
        lambda w, i: slope(w, inputs, changes, "relu"), layers, step_size=size, num_iters=steps
    )
    result = yours(layers, inputs, changes, steps, size)
    expect(np.concatenate([np.append(W, b) for W, b in result]), layers=flatten(right)[0])


@part(4, "dynamics.Trainer scipy.optimize", examples=10)
def test_levenberg_marquardt(yours, draw):
    w = draw.n + 1
    W, y = draw.normal(w + draw.N, w), draw.normal(w + draw.N)
    wavy = (  # where whole steps often fail
        lambda theta: 5 * (np.sin(2 * W @ theta) + W @ theta / 3 - y),
        lambda theta: 5 * (2 * np.cos(2 * W @ theta)[:, None] + 1 / 3) * W,
    )
    flat = (
        lambda theta: 1e-5 * (W @ theta - y),
        lambda theta: 1e-5 * W,
    )  # where mu falls to its floor
    for functions, steps in (wavy, 1), (wavy, 10), (flat, 18):
        arguments = *functions, draw.normal(w), steps
        expect(yours(*arguments), theta=damped_steps(*arguments))


@part(3, "dynamics.network_jacobian", examples=10)
def test_weight_jacobian(yours, draw):
    layers, inputs, _ = regression(draw)
    theta, unflatten = flatten(layers)
    right = jacobian(lambda theta: dynamics.network(unflatten(theta), inputs, "relu"))(theta)
    expect(yours(layers, inputs), Jacobian=right)


@part(1, "dynamics.surprising answers.surprising", examples=10)
def test_worth_keeping(yours, draw):
    model, epsilon = draw.model(), draw.positive() / 10
    x, u = draw.normal(60, 2 * draw.n), draw.normal(60, draw.m)
    errors, kept = surprises(draw, 60, epsilon)
    expect(yours(model, x, u, next_state(model, x, u) + errors, epsilon), kept=kept)
