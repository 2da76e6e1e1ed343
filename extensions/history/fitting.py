"""Fit a model with a history: first a linear one, which chooses the orders, and then the network.

A linear core, fitted to predict one step, is the ARX model of system identification. With noisy
outputs one step is mostly noise, so the other fits here predict many steps.
"""

from collections.abc import Sequence
from dataclasses import replace

import autograd.numpy as anp
import numpy as np
from numpy.random import Generator

from ocrl import dynamics
from ocrl.dynamics import MAX_SAMPLES, Array, Function, Model, Samples, Stretch, nonzero
from ocrl.extensions.functions.batching import batched
from ocrl.extensions.functions.least_squares import RecordedTrainer
from ocrl.extensions.history.model import HistoryModel, Orders, around
from ocrl.extensions.history.state import MAX_HISTORY, History, Rows
from ocrl.extensions.learning import training
from ocrl.extensions.learning.options import Options

RUNS = 700  # that a loss over many steps predicts
WORK = 300  # weights times entries of the state; a smaller model can afford more runs
STEPS = 15  # of the trainer
STIFF = 100.0  # a decay under which a network adds only what noisy data insist on


def untrained(
    data: Rows, orders: Orders, history: History, angles: Sequence[int], own: int = 1
) -> tuple[HistoryModel, Samples]:
    """A model, and its core's samples. The core's `own` state is y (1), or y and a rate (2)."""
    model, n = around(None, orders, history, data), own * history.p
    x, u = np.hsplit(model.seen, [history.n])
    x_next = history.push(x, u, data.y[data.starts(1, orders.past, MAX_SAMPLES) + 1])
    inputs = model.seen[:, model.inputs]
    samples = Samples(inputs[:, :n], inputs[:, n:], x_next[:, :n])
    blend = np.ones(n - history.p)  # (17), in which the new rate moves y
    core = dynamics.untrained(samples, history.dt, angles, blend, np.random.default_rng(0))
    return replace(model, core=core), samples


def linear(data: Rows, orders: Orders, dt: float, angles: Sequence[int] = ()) -> HistoryModel:
    """By least squares. Its core is a network (10) without a hidden layer."""
    history = orders.history(data.y.shape[1], data.u.shape[1], dt)
    model, (y, others, y_next) = untrained(data, orders, history, angles)
    inputs = np.column_stack([model.core.features(y, others), np.ones(len(y))])
    W = np.linalg.lstsq(inputs, model.core.outputs.standardize(y_next - y), rcond=1e-8)[0].T
    weights, sizes = dynamics.pack([(W[:, :-1], W[:, -1])])
    return replace(model, core=replace(model.core, weights=weights, sizes=sizes))


def unexplained(data: Rows, orders: Orders, delays: int, angles: Sequence[int] = ()) -> Array:
    """What least squares leaves of the next outputs, for each delay from 0 to `delays`."""
    p, m = data.y.shape[1], data.u.shape[1]
    longest = orders._replace(delay=0, controls=delays + orders.controls)
    model, (y, others, y_next) = untrained(data, longest, longest.history(p, m, 1.0), angles)
    features, change = model.core.features(y, others), model.core.outputs.standardize(y_next - y)
    first = p * (1 + orders.rates) - len(angles)  # of the controls, among the features
    controls = np.arange(first, first + m * longest.controls)
    R = np.linalg.qr(np.column_stack([features, np.ones(len(y)), change]), mode="r")  # fewer rows
    left = []
    for delay in range(delays + 1):
        unused = np.delete(controls, slice(m * delay, m * (delay + orders.controls)))
        inputs = np.delete(R[:, :-p], unused, axis=1)
        miss = R[:, -p:] - inputs @ np.linalg.lstsq(inputs, R[:, -p:], rcond=1e-8)[0]
        left.append(np.linalg.norm(miss))
    return np.array(left)


def best_delay(
    data: Rows, orders: Orders, usual: int, angles: Sequence[int] = (), most: int = MAX_HISTORY
) -> Orders:
    """The orders with the delay that fits best, as far as a state and the data have room for it.

    It looks beyond a `usual` delay only while longer is better: periodic controls fit many delays.
    """
    p, m = data.y.shape[1], data.u.shape[1]
    room = min((MAX_HISTORY - orders.history(p, m, 1.0).n) // m, data.age.max() // 4)
    room = max(min(room, most), 0)
    left = unexplained(data, orders, min(usual, room), angles)
    if usual < room and left.argmin() == usual:
        return best_delay(data, orders, 2 * usual + 1, angles, most)
    return orders._replace(delay=int(left.argmin()))


def predictions(model: HistoryModel, data: Rows, rows: Array, steps: int) -> Array:
    """The outputs (rows, steps, p) that follow each row, from the past and the controls alone."""
    f = model.on_rows if type(model.core) is not Model else model
    outputs = []
    with np.errstate(all="ignore"):
        x = model.states(data, rows)
        for k in range(steps):
            x = f(x, data.u[rows + k])
            outputs.append(x[:, : data.y.shape[1]])
    return np.nan_to_num(np.stack(outputs, axis=1), nan=1e100).clip(-1e100, 1e100)


def estimate(
    data: Rows,
    orders: Orders,
    history: History,
    angles: Sequence[int],
    steps: int,
    options: Options,
) -> HistoryModel:
    """A core that is only the first estimate: linear, with rigid-body terms if there are angles."""
    model, samples = untrained(data, orders, history, angles, own=2 if orders.rates else 1)
    sizes = model.core.sizes.copy()
    sizes[1:-1] = options.units
    plain = replace(model.core, sizes=sizes, activation=options.activation)
    core = training.first_estimate(plain, samples, options)
    model = replace(model, core=core)
    weights = _trained(model, core.estimate, data, steps, training.variance(core), options.robust)
    silent = 0 * dynamics.initial_weights(core.sizes.tolist(), np.random.default_rng(0))
    return replace(model, core=replace(core, weights=np.append(weights, silent)))


def with_network(
    model: HistoryModel, data: Rows, steps: int, options: Options, rng: Generator
) -> HistoryModel:
    """Train a network together with an `estimate`. It starts at the size of what that leaves."""
    core, history = model.core, model.history
    rows = data.starts(steps, history.past, RUNS)
    miss = predictions(model, data, rows, steps)[:, -1] - data.y[rows + steps]
    left = np.sqrt(np.mean(miss**2, axis=0) / steps)  # in one step, if it adds up like noise
    if len(core.blend):
        left /= history.dt * steps / 2  # an error in a rate has moved the outputs since
    network = dynamics.initial_weights(core.sizes.tolist(), rng)
    core = replace(
        core, remainder=left, weights=np.append(core.weights[: len(core.guess)], network)
    )
    variance = training.variance(core, np.full(len(network), 1 / options.decay))
    weights = _trained(replace(model, core=core), core.step, data, steps, variance, options.robust)
    return replace(model, core=replace(core, weights=weights))


def _trained(
    model: HistoryModel, core: Function, data: Rows, steps: int, variance: Function, robust: bool
) -> Array:
    """Minimise (13) after one step, a third of the steps and all of them.

    Each error counts as a share of its size before the training, or the last would drown the rest.
    """
    history, weights = model.history, model.core.weights
    ends = sorted({0, (steps - 1) // 3, steps - 1})
    rows = data.starts(steps, history.past, RUNS * max(WORK // (len(weights) * history.n), 1))
    x, u, y = data.windows(history, rows, steps)
    runs = x, u, y[:, ends].reshape(len(y), -1)
    example = weights, *(rows[0] for rows in runs)

    def misses(weights: Array, x: Array, u: Array, y: Array) -> Array:
        outputs = []
        for k in range(steps):
            x = model.step(weights, x, u[k], core)
            outputs += [x[: history.p]] if k in ends else []
        return anp.concatenate(outputs) - y

    with np.errstate(all="ignore"):
        size = nonzero(np.sqrt(np.mean(batched(misses, *example)(weights, *runs) ** 2, axis=0)))

    def errors(*arguments: Array) -> Array:
        r = misses(*arguments) / size
        return r / (1 + r**2 / 4) ** 0.25 if robust else r

    return RecordedTrainer(errors, *example).fit(weights, runs, STEPS, variance)


def delayed(data: Sequence[Stretch], orders: Orders) -> list[Stretch]:
    """The data of a core without rates: each step has the controls that act in it."""
    late = []
    for x, u, kept in ((s.x, s.u, s.kept) for s in data if len(s.u) > orders.past):
        first, lags = orders.past, range(orders.delay, orders.delay + orders.controls)
        acting = np.hstack([u[first - lag : len(u) - lag] for lag in lags])
        late.append(Stretch(x[first:], acting, kept[first:]))
    return late
