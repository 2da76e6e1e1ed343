"""The plant, and the model that is learned of it: Pritzkoleit et al., sections 3 and 6.1.

The model predicts the change of the state in one step, by a ReLU network on standardized data:

    x' = x + f_d(x, u)                                                      (8), (9)

Its weights minimise the squared error (13) over the samples (x, u, x') that (15) has kept.

There are n states and m controls. A function takes one sample, x (n,) and u (m,), or rows of
samples, x (rows, n) and u (rows, m). It returns one result for each row.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import autograd.numpy as np
from autograd import elementwise_grad, grad
from numpy.random import Generator, default_rng
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import block_diag, lapack

Array = NDArray[Any]
Function = Callable[..., Any]
Layers = list[tuple[Array, Array]]  # the matrix W and the bias b of each layer

G = 9.81
ACTIVATIONS: dict[str, Function] = {"relu": lambda a: a * (a > 0), "tanh": np.tanh}
MAX_SAMPLES = 4000  # a fit draws this many from larger data
ACCURATE = 1e-4  # a standardized error that needs no more training


# ---- The plant


def rk4(ode: Function, dt: float) -> Function:
    """Turn ode(x, u) -> dx/dt into f(x, u) -> the state dt seconds later, with u held: (1)."""

    def f(x: Array, u: Array, k: int = 0) -> Array:  # planners also pass the step k
        k1 = ode(x, u)
        k2 = ode(x + dt / 2 * k1, u)
        k3 = ode(x + dt / 2 * k2, u)
        k4 = ode(x + dt * k3, u)
        return x + dt / 6 * (k1 + 2.0 * (k2 + k3) + k4)

    return f


def cart_pole(m: float, J: float, a: float, d: float) -> Function:
    """dx/dt of a pole on a cart whose acceleration is the control. The angle 0 is upright.

    m: the pole's mass; J: its moment of inertia; a: how far out its centre is; d: its damping.
    """

    def ode(x: Array, u: Array) -> Array:
        _, angle, _, rate = x.T  # (37): the cart's place, the angle, and their velocities
        (push,) = u.T
        torque = a * m * (G * np.sin(angle) + push * np.cos(angle)) - d * rate
        angular_acceleration = torque / (J + a**2 * m)
        return np.concatenate([x.T[2:], u.T, angular_acceleration[None]]).T  # (38)

    return ode


# ---- The data set D


class Stretch(NamedTuple):
    """States (T + 1, n), controls (T, m), and which steps belong to D. An episode is one too."""

    x: Array
    u: Array
    kept: Array


class Samples(NamedTuple):
    """A row for each sample."""

    x: Array
    u: Array
    x_next: Array


def samples(
    data: Sequence[Any], rng: Generator, steps: int = 1, most: int = MAX_SAMPLES
) -> Samples:
    """The kept samples of some stretches. One that spans several `steps` has all their controls."""
    x = np.concatenate([s.x for s in data])
    u = np.concatenate([np.pad(s.u, [(0, 1), (0, 0)]) for s in data])
    usable = [np.append(s.kept, False) & (np.arange(len(s.x)) + steps < len(s.x)) for s in data]
    starts = np.flatnonzero(np.concatenate(usable))
    if len(starts) > most:
        starts = np.sort(rng.choice(starts, most, replace=False))
    return Samples(x[starts], np.hstack([u[starts + k] for k in range(steps)]), x[starts + steps])


def deviation(rows: Array) -> Array:
    """The standard deviation of each column; 0 for one that is constant but for rounding."""
    spread = rows.std(axis=0)
    return np.where(spread > 1e-10 * np.abs(rows).max(axis=0), spread, 0.0)


def nonzero(spread: Array) -> Array:
    """Something to divide by."""
    return np.where(spread > 0, spread, 1.0)


def find_blend(data: Sequence[Any], dt: float, mechanical: bool | None, euler: bool) -> Array:
    """`Model.blend`: a number for each position, or none if the state is not (q, v) as in (16).

    A step moves the positions by dt (v + blend dv). Euler's rule (17) has a blend of 0, an error
    that no data can mend. We depart from it: real motion has 1/2, and some simulators have 1.
    """
    p, odd = divmod(data[0].x.shape[1], 2)
    if mechanical and odd:
        raise ValueError(f"mechanical=True needs positions and velocities, not {2 * p + 1} states")
    if odd or mechanical is False:
        return np.empty(0)
    dq, dv = np.hsplit(np.vstack([np.diff(s.x, axis=0) for s in data]), 2)
    v = np.vstack([s.x[:-1, p:] for s in data])

    def miss(blend: Array | float) -> Array:
        return dq - dt * (v + blend * dv)

    half, old, new = (np.linalg.norm(miss(blend), axis=0) for blend in (0.5, 0.0, 1.0))
    blend = np.select([3 * old < half, 3 * new < half], [0.0, 1.0], 0.5)  # only if far better
    if mechanical or _negligible(miss(blend), dq):
        return np.zeros(p) if euler else blend
    return np.empty(0)


def _negligible(miss: Array, motion: Array) -> bool:
    """Whether the `miss` of each step is under 2% of its `motion`, or no more than noise.

    Added up over many steps, the miss of a wrong structure grows, while that of noise cancels.
    """
    span = max(len(motion) // 10, 1)

    def added_up(rows: Array) -> Array:
        total = np.cumsum(rows, axis=0)
        return np.linalg.norm(total[span:] - total[:-span], axis=0)

    noise = np.minimum(1.5 * np.linalg.norm(miss, axis=0), 0.3 * added_up(motion))
    return bool(np.all(added_up(miss) <= 0.02 * added_up(motion) + noise))


# ---- The network


def times(W: Array, h: Array) -> Array:
    """W h, for each row h. In deep_oc.py, each row may have a matrix of its own."""
    return (W @ h.T).T if W.ndim == 2 else np.einsum("rij,rj->ri", W, h)


def network(layers: Layers, h: Array, activation: str) -> Array:
    """(10), for the inputs h."""
    for W, b in layers[:-1]:
        h = ACTIVATIONS[activation](times(W, h) + b)  # (10a), (10b)
    W, b = layers[-1]
    return times(W, h) + b  # (10c)


def network_jacobian(layers: Layers, h: Array, activation: str) -> Array:
    """The slope of each output in each weight (rows, outputs, weights), by backpropagation.

    Autograd would sum these over the rows. If you change the form of `network`, change this too.
    """
    inputs = [h.T]  # of each layer, with a column for each sample
    slopes = [1.0]
    for W, b in layers[:-1]:
        a = W @ inputs[-1] + b[:, None]
        inputs.append(ACTIVATIONS[activation](a))
        slopes.append(elementwise_grad(ACTIVATIONS[activation])(a)[:, None])
    outputs = len(layers[-1][1])
    delta = np.eye(outputs)[:, :, None] * np.ones(len(h))  # (a layer's units, outputs, rows)
    blocks: list[Array] = []
    for (W, _), h_in, slope in zip(layers[::-1], inputs[::-1], slopes[::-1], strict=True):
        by_W = (delta[:, None] * h_in[:, None]).reshape(W.size, outputs, -1)
        blocks = [by_W, delta, *blocks]
        delta = slope * (W.T @ delta.reshape(len(W), -1)).reshape(len(h_in), outputs, -1)
    return np.concatenate(blocks).T


def initial_weights(sizes: Sequence[int], rng: Generator, output: float = 0.1) -> Array:
    """Random weights for layers of these sizes, inputs first. The output starts small."""
    parts = []
    for i, (inputs, outputs) in enumerate(pairwise(sizes)):
        scale = output if i == len(sizes) - 2 else 1.0
        parts.append(rng.normal(0, scale / np.sqrt(inputs), outputs * inputs))
        parts.append(rng.normal(0, 0.3 * scale, outputs))
    return np.concatenate(parts)


def unpack(weights: Array, sizes: Array) -> Layers:
    """Cut the flat vector theta into layers. Rows of such vectors give rows of layers."""
    layers, start = [], 0
    for inputs, outputs in pairwise(sizes.tolist()):
        middle = start + outputs * inputs
        W = weights[..., start:middle].reshape((*weights.shape[:-1], outputs, inputs))
        layers.append((W, weights[..., middle : middle + outputs]))
        start = middle + outputs
    return layers


def pack(layers: Layers) -> tuple[Array, Array]:
    """Undo `unpack`: the flat vector, and the sizes."""
    sizes = [layers[0][0].shape[1], *(len(b) for _, b in layers)]
    return np.concatenate([np.append(W, b) for W, b in layers]), np.array(sizes)


# ---- The model


def as_array(a: ArrayLike) -> Array:
    """Convert a list or a number. Autograd's `array` is slow, so an array passes as it is."""
    return a if isinstance(a, np.ndarray) and a.ndim else np.array(a, ndmin=1)


def pseudo_state(x: Array, u: Array, angles: Array) -> Array:
    """Section 3.3: the other states and the controls, then the angles' sines and cosines."""
    others = [i for i in range(x.shape[-1]) if i not in angles.tolist()]
    angle = x[..., angles]
    return np.concatenate([x[..., others], u, np.sin(angle), np.cos(angle)], axis=-1)


@dataclass(frozen=True, eq=False)
class Scale:
    """The mean and the standard deviation of each entry over the data: section 3.1."""

    mean: Array
    spread: Array  # 0 for an entry that is constant

    def standardize(self, a: Array) -> Array:
        return (a - self.mean) / (self.spread + (self.spread == 0))  # (12)

    def restore(self, a: Array) -> Array:
        return self.spread * a + self.mean  # (14)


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

    @property
    def n(self) -> int:
        return len(self.blend) + len(self.outputs.mean)

    def __call__(self, x: ArrayLike, u: ArrayLike, k: int = 0) -> Array:
        state, control = as_array(x), as_array(u)
        rows = state.shape[:-1]
        wanted = (*rows, self.n), (*rows, len(self.names) - self.n)
        if (given := (state.shape, control.shape)) != wanted:
            raise ValueError(f"the model takes x and u of shapes {wanted}, not {given}")
        return self.step(self.weights, state, control)

    def step(self, weights: Array, x: Array, u: Array) -> Array:
        change = self.outputs.restore(self.f_hat(weights, x, u))  # (14)
        return x + self.difference(x, change)  # (8)

    def f_hat(self, weights: Array, x: Array, u: Array) -> Array:
        """The standardized change, as the network (10) predicts it."""
        return network(unpack(weights, self.sizes), self.features(x, u), self.activation)

    def features(self, x: Array, u: Array) -> Array:
        return self.inputs.standardize(pseudo_state(x, u, self.angles))  # (12)

    def difference(self, x: Array, change: Array) -> Array:
        """f_d of (8), from the part of it that the network gives."""
        if not len(self.blend):
            return change
        velocities = x[..., len(self.blend) :] + self.blend * change
        return np.concatenate([self.dt * velocities, change], axis=-1)  # (17)

    def __repr__(self) -> str:
        return f"<Model of {', '.join(self.names)}: dt {self.dt:g} s, {self.weights.size} weights>"

    def save(self, path: str | Path) -> None:
        """Write the model for `ocrl.load_model`."""
        from ocrl.extensions import storage

        storage.save_model(path, self)


def untrained(
    data: Samples,
    dt: float,
    angles: Sequence[int],
    blend: Array,
    rng: Generator,
    units: int = 16,
    activation: str = "relu",
    standardize: bool = True,
) -> Model:
    """A model with random weights, and the means and deviations of the data: section 3.1."""
    x, u, x_next = data
    turns = np.array(angles, dtype=int)
    o = pseudo_state(x, u, turns)
    change = (x_next - x)[:, len(blend) :]

    def scale(rows: Array, columns: int) -> Scale:
        """Of the first columns. The sines stay as they are: near rest, their deviation is tiny."""
        scaled = (np.arange(rows.shape[1]) < columns) & standardize
        return Scale(
            np.where(scaled, rows.mean(axis=0), 0.0), np.where(scaled, deviation(rows), 1.0)
        )

    sizes = [o.shape[1], units, units, change.shape[1]]  # another depth needs networks=1
    names = [f"x{i}" for i in range(x.shape[1])] + [f"u{i}" for i in range(u.shape[1])]
    return Model(
        dt=dt,
        angles=turns,
        blend=blend,
        inputs=scale(o, sizes[0] - 2 * len(turns)),
        outputs=scale(change, sizes[-1]),
        sizes=np.array(sizes),
        activation=activation,
        weights=initial_weights(sizes, rng),
        seen=np.hstack([x, u]),
        names=np.array(names),
    )


def surprising(model: Model, x: Array, u: Array, epsilon: float) -> Array:
    """(15): which steps of x (T + 1, n), u (T, m) the model gets wrong, and so should be kept.

    The error is standardized, so that one epsilon suits any units.
    """
    error = (x[1:] - model(x[:-1], u))[:, len(model.blend) :] / nonzero(model.outputs.spread)
    return ~(np.sum(error**2, axis=1) < epsilon)  # (15); NaN is a surprise too


# ---- Its fit


def loss(layers: Layers, inputs: Array, changes: Array, activation: str) -> Array:
    """(13), over rows of standardized data. You can also hand this to autograd's own `adam`."""
    errors = changes - network(layers, inputs, activation)
    return np.sum(errors * errors) / len(inputs)


def fit(
    model: Model,
    data: Sequence[Array],
    decay: float = 1.0,
    networks: int = 1,
    linear: bool = True,
    rng: Generator | None = None,
) -> Model:
    """Step 1 of Algorithm 3: minimise (13) over the rows x, u, x'.

    The paper has one network; it is trained from `model.weights`. Departure: with more
    `networks`, each output is the mean of so many new ones. On the data they agree, and away from
    them each errs in its own way, so the mean errs less. Side by side, they are one network (10).
    """
    x, u, x_next = data
    inputs = model.features(x, u)
    changes = model.outputs.standardize((x_next - x)[:, len(model.blend) :])
    if networks == 1:
        layers = unpack(model.weights, model.sizes)
        layers = train(layers, inputs, changes, model.activation, decay, steps=30)
    else:
        rng = default_rng(rng)
        columns = np.hsplit(changes, changes.shape[1])
        groups = [small_networks(model, inputs, y, decay, networks, linear, rng) for y in columns]
        layers = side_by_side(groups)
    weights, sizes = pack(layers)
    return replace(model, weights=weights, sizes=sizes)


def train(
    layers: Layers, inputs: Array, changes: Array, activation: str, decay: float, steps: int
) -> Layers:
    """Lower the `loss` of one network."""
    weights, sizes = pack(layers)
    trainer = Trainer(
        loss=lambda weights, h, y: loss(unpack(weights, sizes), h, y, activation),
        jacobian=lambda weights, h, y: network_jacobian(unpack(weights, sizes), h, activation),
        outputs=sizes[-1],
    )
    return unpack(trainer.fit(weights, (inputs, changes), steps, lambda weights: 1 / decay), sizes)


def small_networks(
    model: Model, inputs: Array, y: Array, decay: float, count: int, linear: bool, rng: Generator
) -> list[Layers]:
    """Networks for one output y (rows, 1), each from random weights of its own.

    Departure: an output bends along few of the inputs; no pole cares where its cart stands. So each
    network gets the inputs scaled by how much the slopes of those before it vary (after
    Radhakrishnan et al. 2022). The first one only scouts for that, and is left out.
    """
    sizes = np.append(model.sizes[:-1], 1)
    networks, slopes, relevance = [], np.zeros(inputs.shape), np.ones(sizes[0])
    for _ in range(1 + count):
        layers = unpack(initial_weights(sizes, rng), sizes)
        if linear and model.activation == "relu" and sizes[1] > 1:
            start_as_a_line(layers, inputs * relevance, y)
        (W, b), *later = train(layers, inputs * relevance, y, model.activation, decay, steps=15)
        networks.append([(W * relevance, b), *later])
        slopes += elementwise_grad(network, 1)(networks[-1], inputs, model.activation)
        bending = slopes.std(axis=0)
        relevance = 0.1 + bending / nonzero(bending.max())  # no input is ever ruled out
        relevance /= np.sqrt(np.mean(relevance**2))
    return networks[1:]


def start_as_a_line(layers: Layers, inputs: Array, y: Array) -> None:
    """Departure: two units of each layer start as the best line a, by ReLU(a) - ReLU(-a) = a.

    Near rest a machine is almost linear, and a line carries on beyond the data.
    """
    h = np.column_stack([inputs, np.ones(len(y))])
    left = np.std(y - h @ np.linalg.lstsq(h, y)[0]) + ACCURATE / 10
    line = np.linalg.solve(h.T @ h + left**2 * np.eye(h.shape[1]), h.T @ y)[:, 0]  # with decay
    (W0, b0), (W1, b1), (W2, b2) = layers
    W0[:2] = line[:-1], -line[:-1]
    b0[:2] = line[-1], -line[-1]
    W1[:2] = W1[:, :2] = b1[:2] = 0
    W1[:2, :2] = np.eye(2)
    W2 *= left  # the other units start as small as what the line leaves them
    W2[0, :2] = 1, -1
    b2[:] = 0


def side_by_side(groups: list[list[Layers]]) -> Layers:
    """One network whose output j is the mean of the networks in group j."""
    first, middle, _ = zip(*(layers for group in groups for layers in group), strict=True)
    last = [[layers[-1] for layers in group] for group in groups]
    means = [np.hstack([W for W, _ in group]) / len(group) for group in last]
    return [
        (np.vstack([W for W, _ in first]), np.hstack([b for _, b in first])),
        (block_diag(*[W for W, _ in middle]), np.hstack([b for _, b in middle])),
        (block_diag(*means), np.array([np.mean([b for _, b in group]) for group in last])),
    ]


# ---- The optimiser


def adapt(damping: Any, improved: Any) -> Any:
    """Levenberg's rule: damp less after a step that improved, and more after one that did not."""
    return np.maximum(damping * np.where(improved, 1 / 4, 5), 1e-12)


@dataclass
class Trainer:
    """The method of Levenberg and Marquardt, for a loss that is a mean of squared errors.

    With a few hundred weights, it gets in tens of steps to where Adam needs many thousands. A step
    solves (H + damping) step = -g, with g half the gradient and H = JᵀJ the curvature.

    loss(weights, *rows): the mean over the rows of the sum of their squared errors.
    jacobian(weights, *rows): J (rows, outputs, weights), the slopes of those errors.
    """

    loss: Function
    jacobian: Function
    outputs: int  # errors in each row
    damping: float = 1e-3
    largest: float = np.inf  # entry of the last H

    CHUNK = 250_000  # entries of J held at a time: bounds the memory, and fits the cache
    WORK = 2.5e10  # multiplications for H, about a second's worth; beyond that it skips rows
    SECONDS = 14  # of such work in one fit, so the largest models get fewer steps

    def linearize(self, weights: Array, *rows: Array) -> tuple[Array, Array]:
        """g, summed over some rows, and their J."""
        return len(rows[0]) / 2 * grad(self.loss)(weights, *rows), self.jacobian(weights, *rows)

    def normal_equations(self, weights: Array, data: Sequence[Array]) -> tuple[Array, Array]:
        """H and g, as means over all the rows."""
        count, size = len(data[0]), len(weights)
        chunk = max(self.CHUNK // (size * self.outputs), 200)
        stride = int(size**2 * count * self.outputs // self.WORK) + 1
        # Single precision is twice as fast, and will do while the damping drowns its rounding.
        precision = np.float32 if self.damping > 1e-6 * self.largest else float
        H, g = np.zeros((size, size)), np.zeros(size)
        for start in range(0, count, chunk):
            slope, J = self.linearize(weights, *(rows[start : start + chunk] for rows in data))
            J = J[::stride].T.astype(precision, order="C", copy=False).reshape(size, -1)
            H += stride * (J @ J.T)
            g += slope
        self.largest = H.diagonal().max() / count
        return H / count, g / count

    def train(
        self,
        weights: Array,
        data: Sequence[Array],
        steps: int,
        decay: Function = lambda weights, loss: 0.0,
        tolerance: float = 1e-3,
        enough: float = 0.0,
    ) -> Array:
        """Take up to `steps` steps, until the loss is below `enough` or hardly falls any more.

        decay(weights, loss): what the next step charges for the square of each weight.
        """
        now, slow = self.loss(weights, *data), 0
        for _ in range(steps):
            if now < enough or slow == 3:
                break
            charge = decay(weights, now) * np.ones(len(weights))
            before = now + charge @ weights**2
            H, g = self.normal_equations(weights, data)
            for _ in range(12):
                new = weights - _solve(H + np.diag(charge + self.damping), g + charge * weights)
                with np.errstate(all="ignore"):
                    now = self.loss(new, *data)
                after = now + charge @ new**2
                self.damping = adapt(self.damping, improved=after < before)
                if after < before:
                    break
            else:  # however short, no step improves
                self.damping = 1e-3
                break
            weights = new
            slow = slow + 1 if after > (1 - tolerance) * before else 0
        return weights

    def fit(
        self,
        weights: Array,
        data: Sequence[Array],
        steps: int,
        variance: Function,
        accurate: float = ACCURATE,
    ) -> Array:
        """Train a model, with a weight decay that (13) lacks.

        It is that of a Bayesian prior with this variance(weights), if the remaining error is noise.
        So clean data are fitted closely, noisy data are not, and neither needs a setting.
        """

        def decay(weights: Array, loss: float) -> Array:
            return (loss + accurate**2) / (len(data[0]) * self.outputs) / variance(weights)

        work = min(len(weights) ** 2 * len(data[0]) * self.outputs, self.WORK)
        steps = min(steps, int(self.SECONDS * self.WORK / work))
        return self.train(weights, data, steps, decay, tolerance=2e-3, enough=accurate**2)


def _solve(H: Array, g: Array) -> Array:
    """H^-1 g, or no step if rounding has left H indefinite.

    NumPy factorises, since SciPy has a pool of threads of its own that would fight with NumPy's.
    """
    try:
        return lapack.dpotrs(np.linalg.cholesky(H.T, upper=True), g)[0]
    except np.linalg.LinAlgError:
        return np.zeros_like(g)
