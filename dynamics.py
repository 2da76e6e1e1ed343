"""The plant, and the model that is learned of it: Pritzkoleit et al., sections 3 and 6.1.

The model predicts the change of the state in one step, by a ReLU network on standardized data:

    x' = x + f_d(x, u)                                                      (8), (9)

Its weights minimise the squared error (13) over the samples (x, u, x') that (15) has kept.
Functions are written for one sample, with n states and m controls.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import autograd.numpy as np
from numpy.random import Generator

from ocrl.support import Array, Function, storage
from ocrl.support.arguments import positive
from ocrl.support.batching import batched
from ocrl.support.data import Samples, deviation
from ocrl.support.functions import as_vector, takes_step
from ocrl.support.layers import Layers, initial_weights, unpack
from ocrl.support.least_squares import minimise
from ocrl.support.settings import Settings

G = 9.81
ACTIVATIONS: dict[str, Function] = {"relu": lambda a: np.maximum(a, 0.0), "tanh": np.tanh}


# ---- The plant


def rk4(ode: Function, dt: float) -> Function:
    """Turn ode(x, u) -> dx/dt into f(x, u) -> the state dt seconds later, with u held: (1)."""
    dt = positive("dt", dt)

    timed = takes_step(ode, 2)

    def step(x: Array, u: Array, k: int, h: float) -> Array:
        def slope(x: Array) -> Array:
            return as_vector(ode(x, as_vector(u), k) if timed else ode(x, as_vector(u)))

        k1 = slope(as_vector(x))
        if k1.shape != x.shape:
            raise ValueError(f"ode(x, u) returns shape {k1.shape}, but x has shape {x.shape}")
        k2 = slope(x + h / 2 * k1)
        k3 = slope(x + h / 2 * k2)
        k4 = slope(x + h * k3)
        return x + h / 6 * (k1 + 2.0 * (k2 + k3) + k4)

    def at_step(x: Any, u: Any, k: int) -> Array:
        return step(as_vector(x), u, k, dt)

    f: Any = at_step if timed else lambda x, u: at_step(x, u, 0)
    f.dt = dt
    f.finer = lambda x, u, k: step(step(x, u, k, dt / 2), u, k, dt / 2)  # to check dt with
    return f


def cart_pole(m: float, J: float, a: float, d: float) -> Function:
    """dx/dt of a pole on a cart whose acceleration is the control. The angle 0 is upright.

    m: the pole's mass; J: its moment of inertia; a: how far out its centre is; d: its damping.
    """

    def ode(x: Array, u: Array) -> list[Array]:
        _, angle, speed, rate = x  # (37)
        torque = a * m * (G * np.sin(angle) + u[0] * np.cos(angle)) - d * rate
        return [speed, rate, u[0], torque / (J + a**2 * m)]  # (38)

    return ode


# ---- The model


def network(layers: Layers, h: Array, activation: str) -> Array:
    """(10), for one input vector h."""
    for W, b in layers[:-1]:
        h = ACTIVATIONS[activation](W @ h + b)  # (10a), (10b)
    W, b = layers[-1]
    return W @ h + b  # (10c)


def pseudo_state(x: Array, u: Array, angles: Array) -> Array:
    """Section 3.3: the other states and the controls, then the angles' sines and cosines."""
    others = np.delete(np.arange(len(x)), angles)
    return np.concatenate([x[others], u, np.sin(x[angles]), np.cos(x[angles])])


@storage.storable
@dataclass(frozen=True, eq=False)
class Scale:
    """The mean and the standard deviation of each entry over the data: section 3.1."""

    mean: Array
    spread: Array  # 0 for an entry that is constant

    def standardize(self, a: Array) -> Array:
        return (a - self.mean) / np.where(self.spread > 0, self.spread, 1.0)  # (12)

    def restore(self, a: Array) -> Array:
        return self.spread * a + self.mean  # (14)


@storage.storable
@dataclass(frozen=True, eq=False, kw_only=True)
class Model:
    """A learned f(x, u) -> next state.

    The network gives the change of the whole state (8) or, in a mechanical system with p positions
    and their p velocities, that of the velocities alone (17).
    """

    dt: float
    angles: Array  # the states that enter as sine and cosine
    blend: Array  # (p,): the share of the new velocity that moves each position; 0 in (17)
    inputs: Scale  # of the pseudo-state
    outputs: Scale  # of the change
    sizes: Array  # of the network's layers
    activation: str
    weights: Array  # theta
    seen: Array  # the rows (x, u) that it was fitted to
    names: Array  # of the states, then the controls

    def __call__(self, x: Any, u: Any) -> Array:
        x, u = as_vector(x), as_vector(u)
        n = len(self.blend) + len(self.outputs.mean)
        if (x.shape, u.shape) != (shapes := ((n,), (len(self.names) - n,))):
            raise ValueError(f"the model takes x and u of shapes {shapes}, not {x.shape, u.shape}")
        return self.step(self.weights, x, u)

    def step(self, weights: Array, x: Array, u: Array) -> Array:
        change = self.outputs.restore(self.f_hat(weights, x, u))  # (14)
        return x + self.difference(x, change)  # (8)

    def f_hat(self, weights: Array, x: Array, u: Array) -> Array:
        """The standardized change, as the network (10) predicts it."""
        return network(unpack(weights, self.sizes.tolist()), self.features(x, u), self.activation)

    def features(self, x: Array, u: Array) -> Array:
        return self.inputs.standardize(pseudo_state(x, u, self.angles))  # (12)

    def difference(self, x: Array, change: Array) -> Array:
        """f_d of (8), from the part of it that the network gives."""
        if not len(self.blend):
            return change
        velocities = x[len(self.blend) :] + self.blend * change
        return np.concatenate([self.dt * velocities, change])  # (17)

    def __repr__(self) -> str:
        return f"<Model of {', '.join(self.names)}: dt {self.dt:g} s, {self.weights.size} weights>"

    def save(self, path: str | Path) -> None:
        """Write the model for `ocrl.load_model`."""
        storage.save(path, "model", storage.flatten(self))


# ---- Its fit


def untrained(
    data: Samples, dt: float, angles: Any, blend: Array, settings: Settings, rng: Generator
) -> Model:
    """A model with random weights, and the means and deviations of the data: section 3.1."""
    x, u, x_next = data
    angles = np.array(angles if settings.trig else (), dtype=int)

    def scale(rows: Array, unchanged: int = 0) -> Scale:
        """The last columns stay `unchanged`: a sine is of size one, whatever the data cover."""
        scaled = (np.arange(rows.shape[1]) < rows.shape[1] - unchanged) & settings.standardize
        mean, spread = rows.mean(axis=0), deviation(rows)
        return Scale(np.where(scaled, mean, 0.0), np.where(scaled, spread, 1.0))

    o = batched(lambda x, u: pseudo_state(x, u, angles), x[0], u[0])(x, u)
    change = (x_next - x)[:, len(blend) :]
    sizes = [o.shape[1], settings.units, settings.units, change.shape[1]]
    names = [f"x{i}" for i in range(x.shape[1])] + [f"u{i}" for i in range(u.shape[1])]
    return Model(
        dt=dt,
        angles=angles,
        blend=blend,
        inputs=scale(o, unchanged=2 * len(angles)),
        outputs=scale(change),
        sizes=np.array(sizes),
        activation=settings.activation,
        weights=initial_weights(sizes, rng, output=0.1),
        seen=np.hstack([x, u]),
        names=np.array(names),
    )


def fit(model: Model, data: Sequence[Array], decay: float = 1.0) -> Model:
    """Step 1 of Algorithm 3: minimise (13) over the rows x, u, x', from the model's weights.

    The weights decay as if each were drawn with the variance 1 / decay.
    """

    def error(weights: Array, x: Array, u: Array, x_next: Array) -> Array:
        change = (x_next - x)[len(model.blend) :]
        return model.outputs.standardize(change) - model.f_hat(weights, x, u)  # (13)

    return replace(model, weights=minimise(error, model.weights, data, lambda w: 1 / decay))


def surprising(model: Model, x: Array, u: Array, epsilon: float) -> Array:
    """(15): which steps of x (T + 1, n), u (T, m) the model gets wrong, and so should be kept.

    The error is standardized, so that one epsilon suits any units.
    """
    predicted = batched(model, x[0], np.ones(u.shape[1]))(x[:-1], u)
    happened, expected = (
        model.outputs.standardize((x_next - x[:-1])[:, len(model.blend) :])
        for x_next in (x[1:], predicted)
    )
    return ~(np.sum((happened - expected) ** 2, axis=1) < epsilon)  # (15); NaN is a surprise too
