"""A state that is made of the last few outputs and controls, and recorded rows of such states.

The outputs y are what a plant's sensors measure. If they are not its whole state, or if its
controls act late, then its recent past tells the rest (Ljung 1999, sections 4.2 and 5.4):

    x_k = (y_k,  r_k, r_(k-1), ...,  u_(k-1), u_(k-2), ...),   with  r_k = (y_k - y_(k-1)) / dt.

The rates r hold the same information as the earlier outputs, but are 0 at rest and never wrap.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import autograd.numpy as np

from ocrl.dynamics import Array, Stretch
from ocrl.extensions.storage import storable

MAX_HISTORY = 64  # entries of such a state; a planner's time grows with their cube
MOST_PASSES = 3  # of `Rows.denoised`; more would blur a nonlinear motion


@storable
@dataclass(frozen=True)
class History:
    """What a state holds: p outputs, so many of their `rates`, and so many past `controls`."""

    p: int
    m: int
    rates: int
    controls: int
    dt: float

    @property
    def first_control(self) -> int:
        return self.p * (1 + self.rates)

    @property
    def n(self) -> int:
        return self.first_control + self.m * self.controls

    @property
    def past(self) -> int:
        """How many earlier rows it takes."""
        return max(self.rates, self.controls)

    def push(self, x: Array, u: Array, y: Array) -> Array:
        """The state after x, once u has been applied and y has been measured."""
        p, split = self.p, self.first_control
        parts = [y]
        if self.rates:
            parts += [(y - x[..., :p]) / self.dt, x[..., p : split - p]]
        if self.controls:
            parts += [u, x[..., split : self.n - self.m]]
        return np.concatenate(parts, axis=-1)

    def rest(self, y: Array, u: Array) -> Array:
        """The state of a plant that has long stayed at y under u."""
        return np.concatenate([y, np.zeros(self.p * self.rates), *[u] * self.controls])

    def names(self, outputs: Sequence[str], controls: Sequence[str]) -> list[str]:
        rates = [f"rate of {y} at k-{i}" for i in range(self.rates) for y in outputs]
        past = [f"{u} at k-{i + 1}" for i in range(self.controls) for u in controls]
        return [*outputs, *rates, *past, *controls]


class Windows(NamedTuple):
    """Short runs: their first states (S, n), controls (S, steps, m) and outputs (S, steps, p)."""

    x: Array
    u: Array
    y: Array


@dataclass(frozen=True, eq=False)
class Rows:
    """Stretches of outputs y (T, p) and controls u (T, m), one after the other."""

    y: Array
    u: Array
    age: Array  # (T,): how many rows of the same stretch come before
    left: Array  # (T,): how many steps may follow

    @classmethod
    def of(cls, data: Sequence[Any]) -> Self:
        """From stretches or episodes, whose x are the outputs."""
        age = np.concatenate([np.arange(len(s.x)) for s in data])
        left = np.concatenate([np.arange(len(s.x))[::-1] for s in data])
        u = np.vstack([np.pad(s.u, [(0, 1), (0, 0)]) for s in data])
        return cls(np.vstack([s.x for s in data]), u, age, left)

    def only(self, chosen: Array) -> Self:
        """Allow only the `chosen` steps to be predicted. Any row may still serve as their past."""
        rows = np.arange(len(chosen))
        ends = np.flatnonzero(~chosen | (self.left == 0))
        return replace(self, left=ends[np.searchsorted(ends, rows)] - rows)

    def denoised(self) -> Self:
        """Average y and u alike over neighbouring rows, while noise hides the acceleration.

        Noise in a rate is fed back into the controls, and a fit would take it for their effect.
        """
        data = self
        for _ in range(MOST_PASSES):
            rows = data.starts(2, 2, len(data.y))
            near = data.y[rows + np.arange(-2, 3)[:, None]]
            second, fourth = (np.sum(np.diff(near, n, axis=0)[1 - n // 4] ** 2, 0) for n in (2, 4))
            if not np.any(fourth > second):
                break
            y, u = (np.roll(a, 1, 0) / 4 + a / 2 + np.roll(a, -1, 0) / 4 for a in (data.y, data.u))
            data = replace(data, y=y, u=u, age=data.age - 1, left=data.left - 1)
        return data

    def starts(self, steps: int, past: int, most: int) -> Array:
        """Rows with so many steps ahead and behind; of more than `most`, always the same draw."""
        rows = np.flatnonzero((self.left >= steps) & (self.age >= past))
        if len(rows) > most:
            rows = np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
        return rows

    def states(self, history: History, rows: Array) -> Array:
        """The state at each of these rows. A stretch is taken to have begun at rest."""
        back = rows[:, None] - np.minimum(np.arange(history.past + 1), self.age[rows, None])
        y = self.y[back[:, : history.rates + 1]]
        rates = (y[:, :-1] - y[:, 1:]) / history.dt
        parts = y[:, :1], rates, self.u[back[:, 1 : history.controls + 1]]
        return np.hstack([part.reshape(len(rows), part.shape[1] * part.shape[2]) for part in parts])

    def windows(self, history: History, rows: Array, steps: int) -> Windows:
        ahead = rows[:, None] + np.arange(steps)
        return Windows(self.states(history, rows), self.u[ahead], self.y[ahead + 1])

    def stretches(self, steps: int = 1) -> list[Stretch]:
        """Undo `of`. A step is kept if so many steps from there may be predicted."""
        firsts = np.flatnonzero(self.age == 0)[1:]
        parts = (np.split(a, firsts) for a in (self.y, self.u, self.left >= steps))
        return [Stretch(y, u[:-1], kept[:-1]) for y, u, kept in zip(*parts, strict=True)]
