"""A machine's recorded signals, and how they become evenly spaced states and controls.

Differencing noisy positions puts the same noise into a model's inputs and its targets, and the fit
invents damping. So a model of the whole state is trained through one low-pass filter, over states
and controls alike: it removes the noise, and leaves any linear relation between them as it was.
"""

from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from ocrl.dynamics import Array, Stretch, nonzero, samples
from ocrl.extensions.functions.arguments import rows
from ocrl.extensions.rig.units import DEGREE, TURN

GAP = 2.5  # a step this many times the median one is a gap; one lost sample is not
MOST_STEP = {"positions": 0.45, "states": 100, "outputs": 100}  # s; longer is likelier to be ms
MOST_SPEED = 150.0  # rad/s; too fast for a pendulum, but an ordinary speed in degrees
WRAPPED = 1.1 * TURN  # the most that a wrapped angle spans, with room for noise
FINEST = 20  # samples in a step that the filter uses; its time grows with their square
KINDS = ("positions", "states", "outputs")  # what was measured; a recording has one of them
SIGNALS = (*KINDS, "velocities", "controls")


@dataclass(frozen=True)
class Recording:
    """One run of a machine, in SI units and radians. A single column may be a 1-D array or list."""

    time: Any  # (T,)
    positions: Any = None  # (T, p)
    controls: Any = None  # (T, m); row k is held from time[k] to time[k + 1]
    velocities: Any = None  # (T, p)
    name: str = "recording"
    _: KW_ONLY
    states: Any = None  # (T, n), in place of positions and velocities
    outputs: Any = None  # (T, p), likewise: what was measured, if that is not the whole state
    columns: Sequence[str] = ()  # the names of the time and then of the SIGNALS
    certain: Collection[str] = ()  # the columns whose unit is not to be doubted

    def __post_init__(self) -> None:
        if self.controls is None or np.shape(self.controls)[1:] == (0,):
            raise ValueError(f"{self.name}: a control is needed; name its column with --controls")
        if sum(kind in self.signals for kind in KINDS) != 1:
            raise ValueError(f"{self.name}: give either positions or states or outputs")
        object.__setattr__(self, "time", rows(f"{self.name}: time", self.time, None, 1)[:, 0])
        if (T := len(self.time)) < 2:
            raise ValueError(f"{self.name} needs at least 2 rows of data, but has {T}")
        if (back := np.flatnonzero(np.diff(self.time) <= 0)).size:
            raise ValueError(f"{self.name}: time must increase, but time[{back[0] + 1}] does not")
        for field, values in self.signals.items():
            object.__setattr__(self, field, rows(f"{self.name}: {field}", values, T))
        if self.velocities is not None and self.velocities.shape != np.shape(self.positions):
            raise ValueError(f"{self.name}: give one velocity for each position, or none")
        names = [f"{field}[{i}]" for field, a in self.signals.items() for i in range(a.shape[1])]
        object.__setattr__(self, "columns", self.columns or ["time", *names])

    @property
    def signals(self) -> dict[str, Any]:
        return {field: a for field in SIGNALS if (a := getattr(self, field)) is not None}

    @property
    def kind(self) -> str:
        return next(kind for kind in KINDS if kind in self.signals)

    @property
    def measured(self) -> Array:
        return getattr(self, self.kind)

    @property
    def sensors(self) -> Array:
        """`measured`, and any velocities beside it."""
        return (
            self.measured
            if self.velocities is None
            else np.hstack([self.measured, self.velocities])
        )

    @property
    def step(self) -> float:
        return float(np.quantile(np.diff(self.time), 0.5, method="lower"))


def stretches(r: Recording, angles: Sequence[int]) -> list[Recording]:
    """Unwrap the columns listed in `angles`, split at gaps in time, and check the units."""
    if r.step > MOST_STEP[r.kind] and r.columns[0] not in r.certain:
        raise _which_unit(r, 0, f"steps by {r.step:g}, which may not be seconds", "ms", "s")
    signals: dict[str, Any] = r.signals | {r.kind: (q := r.measured.copy())}
    for i in angles:
        q[:, i] = np.unwrap(q[:, i]) if np.ptp(q[:, i]) < WRAPPED else q[:, i]
    edges = [0, *(np.flatnonzero(np.diff(r.time) > GAP * r.step) + 1), len(q)]
    pieces = [
        replace(r, time=r.time[a:b], **{field: s[a:b] for field, s in signals.items()})
        for a, b in pairwise(edges)
        if b - a > 1
    ]
    dt = max(own_time(pieces) / 8, r.step)  # quick enough to follow a turn
    if data := smoothed(pieces, dt, 4 * dt):
        x, u, x_next = samples(data, np.random.default_rng(0))
        for i in angles:
            if r.columns[1 + i] not in r.certain and _in_degrees(r, i, x, u, x_next - x, dt):
                span = f"runs from {q[:, i].min():.4g} to {q[:, i].max():.4g}"
                raise _which_unit(r, 1 + i, f"{span}, probably in degrees", "deg", "rad")
        if r.velocities is not None:
            _check_velocities(r, np.hsplit(x_next - x, 2)[0], np.hsplit(x_next + x, 2)[1] * dt / 2)
    return pieces


def _which_unit(r: Recording, column: int, doubt: str, *units: str) -> ValueError:
    options = " or ".join(f'--units "{r.columns[column]}={unit}"' for unit in units)
    return ValueError(f"{r.name}: {r.columns[column]!r} {doubt}; say which with {options}")


def _in_degrees(r: Recording, i: int, x: Array, u: Array, change: Array, dt: float) -> bool:
    """Whether angle i rests at a round number, is too fast, or has forces of period 360."""
    angle = r.measured[:, i]
    if np.ptp(angle) < WRAPPED:
        rest = abs(np.median(angle))
        return any(abs(rest - round_number) < WRAPPED / 2 for round_number in (90, 180, 360))
    effect = change[:, i if r.kind == "states" else i + r.measured.shape[1]]

    def unexplained(q: Array) -> Any:
        causes = np.column_stack([np.delete(x, i, 1), u, np.sin(q), np.cos(q), np.ones(len(q))])
        return np.linalg.norm(effect - causes @ np.linalg.lstsq(causes, effect)[0])

    better = unexplained(DEGREE * x[:, i]) < 0.9 * unexplained(x[:, i]) - 1e-6 * np.ptp(x[:, i])
    return better or np.abs(change[:, i]).max() > MOST_SPEED * dt


def _check_velocities(r: Recording, dq: Array, v_dt: Array) -> None:
    """Refuse a velocity that has the shape of its position's slope, but not its size."""
    for i, (a, b) in enumerate(zip(dq.T, v_dt.T, strict=True), 1):
        if abs(a @ b) > 0.9 * np.linalg.norm(a) * np.linalg.norm(b) and not (
            0.5 < (ratio := a @ b / (a @ a)) < 2
        ):
            raise ValueError(
                f"{r.name}: {r.columns[i + dq.shape[1]]!r} is {ratio:.3g} times the slope of"
                f" {r.columns[i]!r}; give their units and the time's with --units COLUMN=UNIT"
            )


def own_time(pieces: Sequence[Recording], angles: Sequence[int] = ()) -> float:
    """The seconds after which the machine's next move no longer resembles its last.

    That is a sixth of the period of a swing. Successive moves have a correlation of 1 in smooth
    motion and of -1/2 in noise; this finds where a column first loses a third of the peak.
    """
    spans = np.array([p.time[-1] - p.time[0] for p in pieces])
    ends, q = np.cumsum(spans + 1), np.vstack([p.measured for p in pieces])
    time = np.concatenate([p.time - p.time[-1] + end for p, end in zip(pieces, ends, strict=True)])
    starts = time[:: len(time) // 5000 + 1]
    left = ends[np.searchsorted(ends, starts)] - starts
    step = min(max(p.step for p in pieces), spans.max() / 8)
    lags = step * np.unique(np.geomspace(1, spans.max() / 8 / step, 60).round())  # or noise wobbles

    def likeness(lag: float) -> Array:
        points = _at(starts[left >= 2 * lag] + lag * np.arange(3)[:, None], time, q)
        a, b = (move - move.mean(axis=0) for move in np.diff(points, axis=0))
        return np.mean(a * b, axis=0) / nonzero(a.std(axis=0) * b.std(axis=0)) + 0.5

    values = np.array([likeness(lag) for lag in lags])
    was_alike = np.maximum.accumulate(values) >= 3 / 4 * values.max()  # so no wobble counts
    lost = np.any(was_alike & (values < 2 / 3 * values.max()), axis=1)
    seconds = float(min(lags[lost], default=lags[-1]))
    if whirling := [i for i in angles if np.ptp(q[:, i]) > 2 * TURN]:
        # An angle that goes round looks steady, but its forces follow its sine, which swings twice.
        sines = [Recording(p.time, np.sin(p.measured[:, whirling]), p.controls) for p in pieces]
        return float(np.clip(2 * own_time(sines), seconds / 8, seconds))
    return seconds


def same_turn(r: Recording, first: Recording, angles: Sequence[int]) -> Recording:
    """Shift the angles by whole turns, to start near those of the `first` recording."""
    measured = r.measured.copy()
    measured[:, angles] -= TURN * np.round((measured[0] - first.measured[0]) / TURN)[list(angles)]
    shifted: dict[str, Any] = {r.kind: measured}
    return replace(r, **shifted)


def resample(pieces: Sequence[Recording], dt: float) -> list[Stretch]:
    """What was measured every dt, and the mean control in between."""
    data = []
    for piece in pieces:
        if steps := int((piece.time[-1] - piece.time[0]) / dt + 1e-3):
            data.append(Stretch(*_on_a_grid(piece, dt, steps), np.ones(steps, dtype=bool)))
    return data


def smoothed(
    pieces: Sequence[Recording], dt: float, width: float, kept: Sequence[Array] = ()
) -> list[Stretch]:
    """Whole states every dt, through a Hann window `width` s wide. It looks ahead, too.

    kept: for each stretch of `resample`, the steps to train on; by default, all.
    """
    data = []
    pieces = [piece for piece in pieces if piece.time[-1] - piece.time[0] >= 0.999 * dt]
    for piece, steps in zip(pieces, kept or [s.kept for s in resample(pieces, dt)], strict=True):
        fine = int(np.clip(round(dt / piece.step), 1, FINEST))
        half = max(round(width / 2 / dt * fine) - 1, 0)
        edge = -(-half // fine)  # steps at each end that the window does not fit around
        if len(steps) - 2 * edge < 3:
            continue
        x, u = _on_a_grid(piece, dt / fine, len(steps) * fine)
        if piece.kind != "states" and piece.velocities is None:
            x = np.hstack([x, np.gradient(x, dt / fine, axis=0, edge_order=2)])
        window = np.hanning(2 * half + 3)[1:-1]
        x, u = (
            np.apply_along_axis(np.convolve, 0, a, window / window.sum(), "same") for a in (x, u)
        )
        x, u = x[::fine], u.reshape(len(steps), fine, -1).mean(axis=1)
        data.append(Stretch(*(a[edge : len(a) - edge].copy() for a in (x, u, steps))))
    return data


def _on_a_grid(piece: Recording, dt: float, steps: int) -> tuple[Array, Array]:
    time, grid = piece.time - piece.time[0], dt * np.arange(steps + 1)
    impulse = np.pad(
        np.cumsum(piece.controls[:-1] * np.diff(time)[:, None], axis=0), [(1, 0), (0, 0)]
    )
    return _at(grid, time, piece.sensors), np.diff(_at(grid, time, impulse), axis=0) / dt


def _at(grid: Array, time: Array, table: Array) -> Array:
    return np.stack([np.interp(grid, time, column) for column in table.T], axis=-1)
