"""The difference model (8) on a state of past outputs and controls.

Only the next outputs need learning, since the rest of the next state is the old one, shifted. So
an ordinary model, the core, predicts those. To a planner, the whole is an f(x, u) like any other.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import autograd.numpy as np
from numpy.typing import ArrayLike

from ocrl.dynamics import MAX_SAMPLES, Array, Function, Model, Scale, deviation, nonzero
from ocrl.extensions.functions import arguments
from ocrl.extensions.functions.batching import batched
from ocrl.extensions.history.state import History, Rows
from ocrl.extensions.storage import storable


class Orders(NamedTuple):
    """What a core sees: y_k, so many rates, and so many controls from u_(k - delay) backwards."""

    rates: int = 0
    delay: int = 0
    controls: int = 1

    @property
    def past(self) -> int:
        """How many earlier rows it needs."""
        return max(self.rates, self.delay + self.controls - 1)

    def describe(self, dt: float) -> str:
        delay = f", delay {self.delay * dt:.3g} s" if self.delay else ""
        return f"history {self.rates + 1}{delay}"

    def history(self, p: int, m: int, dt: float) -> History:
        """The shortest state that has all this."""
        return History(p, m, self.rates, self.delay + self.controls - 1, dt)

    def inputs(self, history: History) -> Array:
        """Where these stand in (x, u)."""
        n, m = history.n, history.m
        newest_first = np.append(np.arange(n, n + m), np.arange(history.first_control, n))
        controls = newest_first[m * self.delay : m * (self.delay + self.controls)]
        return np.append(np.arange(history.p * (1 + self.rates)), controls)


@storable
@dataclass(frozen=True, eq=False, kw_only=True)
class HistoryModel:
    """A learned f(x, u) -> next state. `state` makes x from what was measured."""

    core: Any  # a `Model` of any form
    history: History
    inputs: Array  # of the core, as places in (x, u): its own state, and then its controls
    seen: Array  # rows (x, u) that it was fitted to
    names: Array  # of the states, then the controls
    # Only a model of recordings has these.
    observer: float = 1.0  # the gain with which `observed` corrects a velocity
    noise: Array = field(default_factory=lambda: np.empty(0))  # the deviation of each sensor
    good: bool = True  # whether it is good enough to plan on
    verdict: str = ""

    blend = np.empty(0)  # as in `Model`: no part of this state is set apart by (17)
    __call__: ClassVar[Function] = Model.__call__
    __repr__: ClassVar[Function] = Model.__repr__
    save: ClassVar[Function] = Model.save

    def __getattr__(self, name: str) -> Any:
        if name not in ("dt", "angles", "weights"):
            raise AttributeError(f"the model has no {name}")
        return getattr(self.core, name)

    @property
    def n(self) -> int:
        return self.history.n

    @property
    def positions(self) -> int:
        """How many outputs are positions, if the other half are their velocities; otherwise 0."""
        return 0 if self.history.rates else len(self.core.blend)

    @property
    def settling(self) -> int:
        """The steps after which `observed` has forgotten its first guess."""
        return round(4 / self.observer)

    @cached_property
    def spread(self) -> Array:
        """Of each state in the data, to measure its errors by. That of an angle is 1 at most."""
        spread = nonzero(deviation(self.seen))[: self.n]
        spread[self.angles] = np.minimum(spread[self.angles], 1.0)
        return spread

    @cached_property
    def outputs(self) -> Scale:
        """As in `Model`: of the change in one step."""
        x, u = np.hsplit(self.seen, [self.n])
        change = self(x, u) - x
        return Scale(change.mean(axis=0), deviation(change))

    def step(self, weights: Array, x: Array, u: Array, core: Function | None = None) -> Array:
        """Training hands in the core as a function core(weights, state, controls)."""
        z = np.concatenate([x, u], axis=-1)[..., self.inputs]
        own = z[..., : self.core.n], z[..., self.core.n :]
        after = core(weights, *own) if core else self.core(*own)
        return self.history.push(x, u, after[..., : self.history.p])

    @cached_property
    def on_rows(self) -> Function:
        """The model, recorded once for many calls."""
        return batched(self, *np.split(self.seen[0], [self.n]))

    def state(self, y: ArrayLike, u: Any) -> Array:
        """The state x_k, from the outputs y_0 to y_k and the controls u_0 to u_(k-1), dt apart.

        It starts with y_k. Before its first row, the plant is taken to have been at rest. For
        positions and velocities, the rows may hold the positions alone.
        """
        p, m = self.history.p, self.history.m
        outputs = arguments.rows("y", y, None)
        if not len(outputs) or outputs.shape[1] not in (p, self.positions):
            raise ValueError(f"y must have rows of {p} outputs, but has shape {np.shape(y)}")
        if len(u) != len(outputs) - 1:
            raise ValueError(f"y must have one row more than u, not {len(outputs)} and {len(u)}")
        recent = self.settling + self.history.past
        outputs = outputs[-recent - 1 :].copy()
        if len(u):
            controls = np.pad(arguments.rows("u", u[-recent:], None, m), [(0, 1), (0, 0)])
        else:
            controls = self.holding_control(np.pad(outputs[0], (0, p - outputs.shape[1])))[None]
        angles = self.angles[self.angles < outputs.shape[1]]
        outputs[::-1, angles] = np.unwrap(outputs[::-1, angles], axis=0)
        age = np.arange(len(outputs))
        return self.states(Rows(outputs, controls, age, age[::-1]), age[-1:])[0]

    def states(self, data: Rows, rows: Array) -> Array:
        """The state at each of these rows, from that row and earlier ones."""
        if data.y.shape[1] == self.history.p:
            return data.states(self.history, rows)
        return self.observed(data, rows)

    def observed(self, data: Rows, rows: Array) -> Array:
        """The same from positions alone, by a reduced-order observer (Luenberger 1971).

        The model predicts each step, and what it gets wrong in a position corrects the velocity.
        """
        p = self.positions
        first = rows - np.minimum(self.settling, data.age[rows])
        velocity = (data.y[np.minimum(first + 1, rows)] - data.y[first]) / self.dt
        q_and_controls = data.states(History(p, self.history.m, 0, self.history.controls, 1), first)
        x = np.hstack([q_and_controls[:, :p], velocity, q_and_controls[:, p:]])
        for i in range(self.settling):
            going = first + i < rows
            k = first[going] + i
            after = self.on_rows(x[going], data.u[k])
            miss = data.y[k + 1] - after[:, :p]
            after[:, p : 2 * p] += self.observer * miss / self.dt
            after[:, :p] = data.y[k + 1]
            x[going] = after
        return x

    def holding_control(self, y: Array, bounds: Any = (-np.inf, np.inf)) -> Array:
        """The steady control within the bounds that comes nearest to keeping the outputs at y."""
        from scipy.optimize import least_squares  # slow to import

        learned = slice(self.positions, self.history.p)
        controls = self.seen[:, self.n :]

        def drift(u: Array) -> Array:
            x = self.history.rest(y, u)
            return ((self(x, u) - x) / nonzero(self.outputs.spread))[learned]

        some = controls[:: len(controls) // 30 + 1].clip(*bounds)  # a network has local minima
        start = min(some, key=lambda u: np.sum(drift(u) ** 2))
        size = nonzero(deviation(controls))
        low, high = bounds
        bounds = low, np.nextafter(high, np.inf)  # SciPy refuses a control that cannot move
        return least_squares(drift, start, bounds=bounds, x_scale=size, gtol=1e-14).x


def around(core: Any, orders: Orders, history: History, data: Rows) -> HistoryModel:
    """The model with this core, which has the `orders` and was fitted to the data."""
    rows = data.starts(1, orders.past, MAX_SAMPLES)
    seen = np.hstack([data.states(history, rows), data.u[rows]])
    names = history.names([f"y{i}" for i in range(history.p)], [f"u{i}" for i in range(history.m)])
    inputs = orders.inputs(history)
    return HistoryModel(core=core, history=history, inputs=inputs, seen=seen, names=np.array(names))
