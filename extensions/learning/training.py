"""Our additions to the fit (13): a first estimate, a loss over several steps, and ensembles.

The estimate is fitted alone. The network then joins it, scaled to what is left, so that it cannot
drown a good estimate away from the data.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator

from ocrl import dynamics
from ocrl.dynamics import (
    ACCURATE,
    MAX_SAMPLES,
    Array,
    Function,
    Model,
    Samples,
    deviation,
    initial_weights,
    nonzero,
    samples,
)
from ocrl.extensions.functions.batching import batched
from ocrl.extensions.functions.least_squares import RecordedTrainer
from ocrl.extensions.learning import rigid_bodies
from ocrl.extensions.learning.ensembles import Ensemble
from ocrl.extensions.learning.options import Options
from ocrl.extensions.learning.priors import Corrected, FrictionAware, joint_slips

STEPS = 80  # of the trainer, at most
ROUGH = 0.3  # a user's constants are expected to be off by this share
SMALL = 0.03  # the size expected of a weight that the plant has no use for
CLEARLY_BETTER = 0.7  # the share of the error below which a form with more constants is taken


def fit_model(
    data: Sequence[Any],
    dt: float,
    angles: Sequence[int],
    options: Options,
    rng: Generator,
    prior: Function | None = None,
    guess: Any = (),
) -> Any:
    """Step 1 of Algorithm 3, on stretches or episodes. Returns a model or an ensemble."""
    steps = samples(data, rng)
    model = options.untrained(steps, [*data], dt, angles, rng)
    runs = steps
    if options.horizon > 1:
        runs = samples(data, rng, options.horizon, MAX_SAMPLES // options.horizon)
    if prior is not None or options.has_an_estimate:
        model = first_estimate(model, steps, options, prior, guess)
        if options.horizon > 1:
            model = _fit_estimate(model, runs, options)
    if options.members == 1:
        return _fit_network(model, runs, options, rng)
    draws = rng.integers(len(runs.x), size=(options.members, len(runs.x)))
    return Ensemble([_fit_network(model, _rows(runs, draw), options, rng) for draw in draws])


def first_estimate(
    plain: Model, data: Samples, options: Options, prior: Function | None = None, guess: Any = ()
) -> Corrected:
    """The user's prior, or else the best form of the rigid-body terms, with its constants."""
    angles = plain.angles if options.shortcut else plain.angles[:0]
    slips = joint_slips(data.x, len(plain.blend), angles)
    sizes = plain.sizes + np.array([len(slips), 0, 0, 0])
    form = FrictionAware(**vars(replace(plain, sizes=sizes, weights=np.empty(0))), slips=slips)

    def start(prior: Function, guess: Array) -> Corrected:
        parts = vars(replace(form, weights=np.zeros(len(guess))))
        return Corrected(**parts, prior=prior, guess=guess, remainder=form.outputs.spread)

    if prior is not None:
        return _fit_estimate(start(prior, np.array(guess, dtype=float)), data, options)
    few = _rows(data, slice(None, None, len(data.x) // 400 + 1))  # enough to tell forms apart

    def tried(bodies: rigid_bodies.RigidBodies) -> tuple[float, Any]:
        bodies = replace(bodies, form=replace(form, seen=form.seen[:0]))  # or it is stored twice
        model = _fit_estimate(start(bodies, np.zeros(bodies.count())), few, options)
        return float(np.linalg.norm(_errors_of_estimate(model, few))), model

    error, best = min(map(tried, rigid_bodies.forms(form, angles)), key=lambda t: t[0])
    if len(best.prior.turns):
        # Under feedback the controls mirror the angles: their products fit well but predict badly.
        simpler_error, simpler = tried(replace(best.prior, pushed=False))
        best = best if error < CLEARLY_BETTER * simpler_error else simpler
    return _fit_estimate(best, data, options)


def _fit_estimate(model: Corrected, data: Samples, options: Options) -> Corrected:
    error = _error(model, model.estimate, data, options.robust)
    return replace(model, weights=minimise(error, model.weights, data, variance(model)))


def _fit_network(model: Model, data: Samples, options: Options, rng: Generator) -> Model:
    """Train a fresh network, together with the constants of the estimate if there is one."""
    weights = initial_weights(model.sizes.tolist(), rng)
    if not isinstance(model, Corrected):
        if options.fits_the_network_alone:
            start = replace(model, weights=weights)
            return dynamics.fit(start, data, options.decay, options.networks, options.linear, rng)
        error = _error(model, model.step, data, options.robust)
        return replace(model, weights=minimise(error, weights, data, lambda w: 1 / options.decay))
    if not options.network:
        return replace(model, weights=np.append(model.weights, 0 * weights))
    left = np.maximum(np.sqrt(np.mean(_errors_of_estimate(model, data) ** 2, axis=0)), ACCURATE)
    left = left if options.standardize else np.ones(len(left))
    model = replace(model, remainder=model.outputs.spread * left[-model.sizes[-1] :])
    sizes = np.ones(len(weights))  # how large each weight is expected to be
    sizes[: model.sizes[0] * model.sizes[1]] = np.tile(_relevance(model), model.sizes[1])
    error = _error(model, model.step, data, options.robust)
    expected = variance(model, sizes**2 / options.decay)
    weights = np.append(model.weights, sizes * weights)
    return replace(model, weights=minimise(error, weights, data, expected, left.max()))


def minimise(
    error: Function, weights: Array, data: Samples, variance: Function, unit: float = 1.0
) -> Array:
    """The root's `Trainer.fit`, for an error(weights, *sample) counted in multiples of `unit`."""
    trainer = RecordedTrainer(lambda *args: error(*args) / unit, weights, *_rows(data, 0))
    return trainer.fit(weights, data, STEPS, variance, ACCURATE / unit)


def _error(model: Model, step: Function, data: Samples, robust: bool = False) -> Function:
    """(13) over a sample's steps. After more than one, the positions count too."""
    m = len(model.names) - data.x.shape[1]
    scale = nonzero(
        model.outputs.spread if data.u.shape[1] == m else deviation(data.x_next - data.x)
    )

    def error(weights: Array, x: Array, u: Array, x_next: Array) -> Array:
        for k in range(0, len(u), m):
            x = step(weights, x, u[k : k + m])
        r = (x_next - x)[-len(scale) :] / scale
        return r / (1 + 4 * r**2) ** 0.25 if robust else r

    return error


def _errors_of_estimate(model: Corrected, data: Samples) -> Array:
    error = batched(_error(model, model.estimate, data), model.weights, *_rows(data, 0))
    return error(model.weights, *data)


def variance(model: Corrected, of_network: Any = ()) -> Function:
    """Of each weight. The rigid-body terms' is heavy-tailed, which leaves the few that matter."""
    count = len(model.guess)
    if isinstance(model.prior, rigid_bodies.RigidBodies):
        return lambda weights: np.append(weights[:count] ** 2 + SMALL**2, of_network)
    return lambda weights: np.append(np.full(count, ROUGH**2), of_network)


def _relevance(model: Corrected) -> Array:
    """Less weight for each input that a prior ignores, such as a cart's place on its track.

    A slope that the network makes up there is small, but enough to upset a delicate balance.
    """
    p, n = len(model.blend), model.n
    moved = model.seen[-1] + np.vstack([0 * model.seen[0], np.diag(nonzero(deviation(model.seen)))])
    changes = np.array([(model.estimate(model.weights, z[:n], z[n:]) - z[:n])[p:] for z in moved])
    ignored = np.all(np.abs(changes[1:] - changes[0]) <= 1e-9 * model.outputs.spread, axis=1)
    relevance = np.where(np.delete(ignored, model.angles), SMALL, 1.0)
    return np.pad(relevance, (0, model.sizes[0] - len(relevance)), constant_values=1.0)


def _rows(data: Samples, index: Any) -> Samples:
    return Samples(*(rows[index] for rows in data))
