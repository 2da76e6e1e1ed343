"""Fit a `dynamics.Model` to data: Pritzkoleit et al. (11)-(15).

Two stages. The first estimate (a prior's constants, or the shortcut) is fitted alone. The network
then joins it, scaled to what is left, so that it cannot drown a good estimate away from the data.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from ocrl.dynamics import ACTIVATIONS, Model
from ocrl.support import Array, Function
from ocrl.support.arguments import positive, whole
from ocrl.support.batching import batched
from ocrl.support.layers import initial_weights
from ocrl.support.least_squares import LeastSquares

MAX_SIZE = 30  # states and controls; a training step grows with the cube of the weights
MAX_SHORTCUT = 2000  # weights; past this the shortcut does without its products
MAX_STEPS = 4000  # a fit draws this many steps from larger data
NOISY_HORIZON = 4  # steps; the change grows with them, and the noise of measurement does not
ACCURATE = 1e-4  # a standardized error that needs no more training
EPSILON = 1e-5  # of (15), on the standardized error: 0.3% of a typical change


class Stretch(NamedTuple):
    """An unbroken run: states (T + 1, n), controls (T, m), and which steps belong to the data D."""

    x: Array
    u: Array
    kept: Array


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How to build and train the model."""

    activation: str = "relu"  # or "tanh"
    units: int = 16  # in each of the two hidden layers
    members: int = 1  # networks in the ensemble
    standardize: bool = True  # (12)-(14)
    mechanical: bool | None = None  # (17); by default, if the data show positions and velocities
    trig: bool = True  # angles enter as sine and cosine
    euler: bool = False  # move the positions with the old velocity, as (17) is printed
    shortcut: bool = True  # `Model.shortcut` as the first estimate
    horizon: int | None = None  # steps that the loss predicts; by default 1, (13), unless noisy
    robust: bool = False  # let large errors count linearly, for machines that were bumped
    decay: float = 1.0  # of the network's weights, relative to the error that remains

    def __post_init__(self) -> None:
        if self.activation not in ACTIVATIONS:
            raise ValueError(f"activation must be 'relu' or 'tanh', not {self.activation!r}")
        if whole("units", self.units, 1) > 64:
            raise ValueError(f"units = {self.units} is past the limit of 64 in a layer")
        whole("members", self.members, 1)
        whole("horizon", 1 if self.horizon is None else self.horizon, 1)
        positive("decay", self.decay)


def check_size(n: int, m: int) -> None:
    if n + m > MAX_SIZE:
        raise ValueError(f"{n} states and {m} controls are past the limit of {MAX_SIZE} to learn")


def fit_model(
    data: Sequence[Stretch],
    dt: float,
    angles: Sequence[int],
    recipe: Recipe,
    rng: np.random.Generator,
    prior: Function | None = None,
    prior_params: Any = (),
) -> Model:
    """Step 1 of Algorithm 3."""
    blank = _standardized(data, dt, angles if recipe.trig else (), recipe)
    blank = replace(blank, prior=prior, prior_params=np.array(prior_params, dtype=float))
    batch = windows(data, 1, MAX_STEPS, rng)
    seen = np.hstack([batch[0], batch[1][:, 0]])
    if recipe.shortcut and prior is None:
        model = _best_shortcut(blank, batch, recipe)
    else:
        model = _train_estimate(blank, batch, recipe)
    horizon = recipe.horizon or (NOISY_HORIZON if _looks_noisy(model, data) else 1)
    if horizon > 1:
        batch = windows(data, horizon, MAX_STEPS // horizon, rng)
        model = _train_estimate(model, batch, recipe)
    return replace(_train_networks(model, batch, recipe, rng), seen=seen)


def surprising(model: Model, x: Array, u: Array, epsilon: float = EPSILON) -> Array:
    """(15): which steps of x (T + 1, n), u (T, m) the model gets wrong.

    The error is standardized, so that one epsilon suits any units.
    """
    return ~(np.sum(_step_errors(model, x, u) ** 2, axis=1) < epsilon)


def _step_errors(model: Model, x: Array, u: Array) -> Array:
    error = x[1:] - batched(model, x[0], u[0])(x[:-1], u)
    return error[:, len(model.blend) :] / _nonzero(model.change_spread)


def windows(
    data: Sequence[Stretch], horizon: int, most: int, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """Up to `most` triples: a kept state, the next `horizon` controls, the state they led to."""
    x = np.concatenate([s.x for s in data])
    u = np.concatenate([np.vstack([s.u, s.u[-1:]]) for s in data])
    fits = [np.append(s.kept, False) & (np.arange(len(s.x)) + horizon < len(s.x)) for s in data]
    starts = np.flatnonzero(np.concatenate(fits))
    if len(starts) > most:
        starts = np.sort(rng.choice(starts, most, replace=False))
    return x[starts], u[starts[:, None] + np.arange(horizon)], x[starts + horizon]


# ---- The model's form


def _standardized(
    data: Sequence[Stretch], dt: float, angles: Sequence[int], recipe: Recipe
) -> Model:
    """(12): a model without weights, with the means and deviations of the data."""
    z = np.vstack([np.hstack([s.x[:-1], s.u])[s.kept] for s in data])
    n = data[0].x.shape[1]
    blend = _mechanical_structure(data, dt, recipe)
    change = np.vstack([np.diff(s.x, axis=0)[s.kept] for s in data])[:, len(blend) :]
    moments = [(a.mean(axis=0), _deviation(a)) for a in (z, change)]
    if not recipe.standardize:
        moments = [(0 * mean, np.ones(len(mean))) for mean, _ in moments]
    (mean, spread), (change_mean, change_spread) = moments
    slips = (
        _slips(z[:, :n], len(blend), angles)
        if recipe.shortcut and len(angles)
        else np.empty((0, n))
    )
    return Model(
        dt=dt,
        angles=np.array(angles, dtype=int),
        blend=blend,
        mean=mean,
        spread=_nonzero(spread),
        change_mean=change_mean,
        change_spread=change_spread,
        network_spread=change_spread,
        slips=slips,
        sizes=np.array(
            [len(mean) + len(angles) + len(slips), recipe.units, recipe.units, n - len(blend)]
        ),
        activation=recipe.activation,
        links=np.empty((0, 0)),
        turns=np.empty((0, n)),
        pushed=True,
        weights=np.empty((1, 0)),
        prior_params=np.empty(0),
        seen=z[:0],
        names=np.array([f"x{i}" for i in range(n)] + [f"u{i}" for i in range(len(mean) - n)]),
    )


def _slips(x: Array, p: int, angles: Sequence[int]) -> Array:
    """Each joint's rate, alone and against the joint before it, in tenths of its usual size."""
    rates = np.eye(x.shape[1])[[p + i for i in angles if i < p]]
    rows = np.vstack([rates, np.diff(rates, axis=0)])
    return 10 * rows / _nonzero(np.sqrt(np.mean((x @ rows.T) ** 2, axis=0)))[:, None]


def _deviation(a: Array) -> Array:
    """Of each column; exactly 0 for one that is constant but for rounding."""
    deviation = a.std(axis=0)
    return np.where(deviation > 1e-10 * np.abs(a).max(axis=0), deviation, 0.0)


def _nonzero(spread: Array) -> Array:
    return np.where(spread > 0, spread, 1.0)


def _mechanical_structure(data: Sequence[Stretch], dt: float, recipe: Recipe) -> Array:
    """`Model.blend` if the state is (q, dq/dt) as in (16), else nothing.

    q' = q + dt (v + blend (v' - v)). Real motion has 1/2; simulators that use Euler's rule have 0
    or 1, which is taken where it fits far better.
    """
    p, odd = divmod(data[0].x.shape[1], 2)
    if recipe.mechanical and odd:
        raise ValueError(f"mechanical=True needs positions and velocities, not {2 * p + 1} states")
    if odd or recipe.mechanical is False:
        return np.empty(0)
    steps = [np.diff(s.x, axis=0) for s in data]
    dq, dv = np.hsplit(np.vstack(steps), 2)
    v = np.vstack([s.x[:-1, p:] for s in data])
    misses = np.array([dq - dt * (v + share * dv) for share in (0.5, 0.0, 1.0)])
    best = np.argmin(np.linalg.norm(misses, axis=1) * [[1], [3], [3]], axis=0)  # 1/2 is favoured
    miss = misses[best, :, np.arange(p)].T
    # Over many steps a wrong structure adds up, while the noise of measurement cancels.
    span = max(len(dq) // 10, 1)
    total, moved = (
        np.linalg.norm(np.cumsum(a, axis=0)[span:] - np.cumsum(a, axis=0)[:-span], axis=0)
        for a in (miss, dq)
    )
    noise = np.minimum(1.5 * np.linalg.norm(miss, axis=0), 0.3 * moved)
    if not (recipe.mechanical or np.all(total <= 0.02 * moved + noise)):
        return np.empty(0)
    return np.zeros(p) if recipe.euler else np.array([0.5, 0.0, 1.0])[best]


def _best_shortcut(blank: Model, batch: Sequence[Array], recipe: Recipe) -> Model:
    """Fit the shortcut in each form that the state allows, and keep the best."""
    n, p, outputs = blank.turns.shape[1], len(blank.blend), len(blank.change_spread)
    forms = []
    if len(blank.angles) and (not p or blank.angles.max() < p):
        absolute, relative = np.eye(outputs), np.eye(outputs)  # how a chain's angles are measured
        relative[np.ix_(blank.angles, blank.angles)] = np.tri(len(blank.angles))
        for links in [absolute, relative] if p and len(blank.angles) > 1 else [absolute]:
            own = np.pad(links, [(0, 0), (0, n - outputs)])[blank.angles]
            turns = np.array([*own, *(a - b for a, b in combinations(own, 2))])
            forms.append(replace(blank, links=links, turns=turns))
    if not forms or forms[0].first_weights() > MAX_SHORTCUT:
        return _train_estimate(replace(blank, links=np.eye(outputs)), batch, recipe)

    def error(model: Model) -> float:
        return float(np.linalg.norm(_errors(model, batch)))

    few = [a[:: len(a) // 400 + 1] for a in batch]  # enough to tell the forms apart
    pushed = min((_train_estimate(form, few, recipe) for form in forms), key=error)
    # Under feedback the controls mirror the angles, and their products fit well but predict badly.
    geared = _train_estimate(replace(pushed, pushed=False, weights=blank.weights), few, recipe)
    return _train_estimate(pushed if error(pushed) < 0.7 * error(geared) else geared, batch, recipe)


def _looks_noisy(model: Model, data: Sequence[Stretch]) -> bool:
    """A wrong measurement spoils two steps in a row, in opposite directions."""
    errors = [_step_errors(model, s.x, s.u) for s in data if len(s.u) > 2 * NOISY_HORIZON]
    echo, power = sum(np.sum(e[1:] * e[:-1]) for e in errors), sum(np.sum(e**2) for e in errors)
    return bool(echo < -0.15 * power and power > 1e-8 * sum(e.size for e in errors))


# ---- Training


def _train_estimate(model: Model, batch: Sequence[Array], recipe: Recipe) -> Model:
    """Fit the first estimate alone, from its weights so far."""
    if not model.first_weights():
        return model
    w = model.weights[0] if model.weights.size else np.zeros(model.first_weights())
    trainer, decay = _objective(model, w, batch, recipe, np.ones(1), np.empty(0))
    return replace(model, weights=trainer.train(w, batch, 30, decay, 1e-2, ACCURATE**2)[None])


def _train_networks(
    model: Model, batch: Sequence[Array], recipe: Recipe, rng: np.random.Generator
) -> Model:
    """Fit each member's network together with its copy of the first estimate."""
    left = np.ones(len(model.change_spread) if batch[1].shape[1] == 1 else batch[0].shape[1])
    if recipe.standardize and model.weights.size:
        left = np.maximum(np.sqrt(np.mean(_errors(model, batch) ** 2, axis=0)), ACCURATE)
    model = replace(model, network_spread=model.change_spread * left[-len(model.change_spread) :])
    networks = [initial_weights(model.sizes.tolist(), rng, 0.1) for _ in range(recipe.members)]
    sizes = np.ones(len(networks[0]))  # how large each weight is expected to be
    sizes[: model.sizes[0] * model.sizes[1]] = np.tile(_relevance(model, batch), model.sizes[1])
    starts = [np.append(model.weights, sizes * network) for network in networks]
    trainer, decay = _objective(model, starts[0], batch, recipe, left, sizes)
    weights = []
    for w in starts:
        size = len(batch[0])  # each member of an ensemble sees its own draw from the data
        draw = rng.integers(size, size=size) if recipe.members > 1 else np.arange(size)
        enough = (ACCURATE / left.max()) ** 2
        weights.append(trainer.train(w, [a[draw] for a in batch], 40, decay, 1e-2, enough))
    return replace(model, weights=np.array(weights))


def _relevance(model: Model, batch: Sequence[Array]) -> Array:
    """Less weight for each input that a prior ignores, such as a cart's place on its track.

    A slope that the network makes up there is small, but enough to upset a delicate balance.
    """
    relevance = np.ones(model.sizes[0])
    if model.prior is not None:
        x, u, n, p = batch[0][-1], batch[1][-1, 0], batch[0].shape[1], len(model.blend)
        moved = np.append(x, u) + np.vstack([0 * model.spread, np.diag(model.spread)])
        changes = np.array([(model(z[:n], z[n:]) - z[:n])[p:] for z in moved])
        ignored = np.all(np.abs(changes[1:] - changes[0]) <= 1e-9 * model.change_spread, axis=1)
        plain = np.delete(ignored, model.angles)
        relevance[: len(plain)] = np.where(plain, 0.03, 1.0)
    return relevance


def _residual(model: Model, batch: Sequence[Array]) -> Function:
    """(13) for one window: its outputs or, after several steps, the whole state."""
    x, u, end = batch
    scale = _nonzero(model.change_spread if u.shape[1] == 1 else _deviation(end - x))

    def residual(w: Array, x: Array, controls: Array, end: Array) -> Array:
        for u in controls:
            x = model.step(w, x, u)
        return (end - x)[-len(scale) :] / scale

    return residual


def _errors(model: Model, batch: Sequence[Array]) -> Array:
    w = model.weights[0]
    return batched(_residual(model, batch), w, *(a[0] for a in batch))(w, *batch)


def _objective(
    model: Model, w: Array, batch: Sequence[Array], recipe: Recipe, unit: Array, sizes: Array
) -> tuple[LeastSquares, Function]:
    """The loss, with errors counted in `unit`, and the decay of the weights.

    The decay is a Bayesian prior that takes the remaining error for the noise, so clean data are
    fitted closely and noisy data are not. The shortcut's prior is heavy-tailed, which leaves the
    few terms that the plant really has.
    """
    standardized, k = _residual(model, batch), model.first_weights()
    count = len(batch[0]) * len(standardized(w, *(a[0] for a in batch)))

    def residual(*args: Array) -> Array:
        r = standardized(*args)
        return (r / (1 + 4 * r**2) ** 0.25 if recipe.robust else r) / unit

    def decay(w: Array, loss: float) -> Array:
        first = np.full(k, 0.3**2) if model.prior else w[:k] ** 2 + 0.03**2
        variance = np.append(first, sizes**2 / recipe.decay)
        return (loss + (ACCURATE / unit.max()) ** 2) / count / variance

    return LeastSquares(residual, w, *(a[0] for a in batch)), decay
