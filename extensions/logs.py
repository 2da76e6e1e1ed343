"""Recordings in, controllers out: the CSV files that go between ocrl and a rig.

Units are seconds and radians. Input that could mean two things is refused with a ValueError,
never guessed at. The formats are described in docs/files.md.
"""

import csv
import math
import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ocrl.ilqr import Plan
from ocrl.support import Array
from ocrl.support.arguments import indices

MAX_BYTES, MAX_LINES = 1_000_000_000, 5_000_000
HEADER_LINES = 1000  # the header is among this many first lines
GAP = 2.5  # a step this many times the median one is a gap; one lost sample is not
MAX_STEP = 0.45  # s; time in milliseconds has longer steps at any rate up to 2 kHz
MAX_SPEED = 150.0  # rad/s; too fast for a pendulum, but an ordinary speed in degrees
TURN = 2 * math.pi

TO_SECONDS = "convert time to seconds (divide ms by 1e3, microseconds by 1e6, ns by 1e9)"
TO_RADIANS = "convert to rad and rad/s (multiply degrees by pi/180, rpm by pi/30)"
TIME_UNITS = r"[mnuμ]s(ecs?)?|(milli|micro|nano)(s|secs?|seconds?)"
ANGLE_UNITS = r"(deg(s|rees?)?|°)(?! ?[cf]\b)|dps|rpm"  # but not a temperature
MISMATCHES = {  # velocity / (d position / dt), and what explains it
    1e3: f"time looks like milliseconds (or the velocity like mm/s); {TO_SECONDS}",
    1e-3: "the position looks like millimetres; divide it by 1000",
    360 / TURN: f"the velocity looks like degrees per second; {TO_RADIANS}",
    TURN / 360: f"the position looks like degrees; {TO_RADIANS}",
    60 / TURN: f"the velocity looks like rpm; {TO_RADIANS}",
    60 / 360: f"the position looks like degrees and the velocity like rpm; {TO_RADIANS}",
}


@dataclass(frozen=True)
class Recording:
    """One run of a machine. Lists are accepted, and 1-D arrays for a single column."""

    time: Array  # (T,) seconds
    positions: Array  # (T, p)
    controls: Array  # (T, m); row k is held from time[k] to time[k + 1]
    velocities: Array | None = None  # (T, p)
    name: str = "recording"

    def __post_init__(self) -> None:
        time = _numbers(f"{self.name}: time", self.time, ("T",))
        if len(time) < 2:
            raise ValueError(f"{self.name} needs at least 2 rows of data, but has {len(time)}")
        if (back := np.flatnonzero(np.diff(time) <= 0)).size:
            raise ValueError(f"{self.name}: time must increase, but time[{back[0] + 1}] does not")
        positions = _numbers(f"{self.name}: positions", self.positions, (len(time), "p"))
        object.__setattr__(self, "time", time)
        object.__setattr__(self, "positions", positions)
        for field, shape in ("controls", (len(time), "m")), ("velocities", positions.shape):
            if (values := getattr(self, field)) is not None or field == "controls":
                object.__setattr__(self, field, _numbers(f"{self.name}: {field}", values, shape))


def _numbers(what: str, values: ArrayLike, shape: tuple[int | str, ...]) -> Array:
    """`values` as a finite array of that shape, in which a letter stands for any length."""
    try:
        a = np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{what} must be an array of numbers: {error}") from None
    if a.ndim == 1 and len(shape) == 2:
        a = a[:, None]
    if a.ndim != len(shape) or any(
        isinstance(want, int) and want != got for want, got in zip(shape, a.shape, strict=True)
    ):
        raise ValueError(f"{what} has shape {np.shape(values)}, but must have shape {shape}")
    if not np.isfinite(a).all():
        raise ValueError(f"{what}[{np.argwhere(~np.isfinite(a))[0, 0]}] must be finite")
    return a


# Reading


def read_recording(
    path: str | Path,
    *,
    positions: Sequence[str],
    controls: Sequence[str],
    velocities: Sequence[str] = (),
    time: str = "time",
) -> Recording:
    """Read the named columns of a CSV file. `stretches` checks the units of their values."""
    names = [time, *positions, *velocities, *controls]
    try:
        if not positions or len(velocities) not in (0, len(positions)):
            raise ValueError("name at least one position, and one velocity for each or none")
        _check_distinct(names)
        _check_size(path)
        with open(path, encoding="utf-8-sig", newline="") as file:
            top = list(islice(file, HEADER_LINES))
            start, separator, header = _find_header(top, names)
            columns = _find_columns(header, names)
            _check_named_units(time, [*positions, *velocities])
            rows = _rows(chain(top[start:], file), start, separator, len(header))
            table = _table(rows, dict(zip(names, columns, strict=True)))
    except UnicodeDecodeError:
        raise ValueError(f"{path}: not UTF-8 text; save it as 'CSV UTF-8'") from None
    except OSError as error:
        raise ValueError(f"{path}: cannot be read ({error.strerror}); check the path") from None
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from None
    t, q, v, u = np.split(table, np.cumsum([1, len(positions), len(velocities)]), axis=1)
    return Recording(t[:, 0], q, u, v if velocities else None, str(path))


def _key(name: str) -> str:
    """A name without case, stray spaces, NumPy's leading # or a spreadsheet's text mark."""
    return " ".join(name.casefold().split()).lstrip("#' ")


def _check_distinct(names: Sequence[str]) -> None:
    keys = {_key(name) for name in names}
    if "" in keys or len(keys) < len(names):
        raise ValueError(f"each column needs a name of its own, but the names are {list(names)}")


def _check_size(path: str | Path) -> None:
    with open(path, "rb") as file:
        blocks = iter(lambda: file.read(1 << 20), b"")
        if Path(path).stat().st_size > MAX_BYTES or sum(b.count(b"\n") for b in blocks) > MAX_LINES:
            raise ValueError(f"over {MAX_BYTES:,} bytes or {MAX_LINES:,} lines; split the file")


def _check_named_units(time: str, states: Sequence[str]) -> None:
    for names, units, fix in ([time], TIME_UNITS, TO_SECONDS), (states, ANGLE_UNITS, TO_RADIANS):
        for name in names:
            words = re.sub(r"[_\d]|(?<=[a-z])(?=[A-Z][a-z]|RPM|°)", " ", name).casefold()
            if unit := re.search(rf"(?<!\w)({units})(?!\w)", words):
                raise ValueError(f"column {name!r} is in {unit[0]}; {fix} and rename it")


def _find_header(lines: list[str], names: Sequence[str]) -> tuple[int, str, list[str]]:
    """The number, separator and cells of the line that holds most of the names."""
    wanted, candidates = {_key(name) for name in names}, []
    for number, line in enumerate(lines, 1):
        if re.match(r"# ocrl recording format (?!1\b)", line):
            raise ValueError(f"{line.strip()!r} is not format 1; it needs a newer ocrl")
        for separator in ",;\t":
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            keys = {_key(cell) for cell in cells}
            comment = line.lstrip().startswith("#")
            words = sum(key[:1].isalpha() for key in keys)
            # Among equals, the first plain line or the last comment: no data lie above either.
            order = number if comment else -number
            rank = len(wanted & keys), not comment, 0 if wanted <= keys else words, order
            if words or wanted & keys:
                candidates.append((rank, (number, separator, cells)))
    if not candidates:
        raise ValueError(f"no header found; put a line naming {list(names)} above the data")
    return max(candidates)[1]


def _find_columns(header: list[str], names: Sequence[str]) -> list[int]:
    keys = [_key(cell) for cell in header]
    for name in names:
        if _key(name) not in keys:
            known = [cell.strip() for cell in header if cell.strip()]
            raise ValueError(f"no column {name!r}; choose among {known}")
        if keys.count(_key(name)) > 1:
            raise ValueError(f"more than one column is called {name!r}; rename the others")
    return [keys.index(_key(name)) for name in names]


def _rows(
    lines: Iterable[str], start: int, separator: str, width: int
) -> Iterator[tuple[int, list[str]]]:
    """The line number and cells of each row after line `start` that is not empty or a comment."""
    comment = re.compile(r"#(?![A-Z/0]+[!?]|N/?[AV]\b|#+[,;\t])").match  # not #N/A, #REF! or ###
    data = ("" if comment(line) else line for line in lines)
    reader = csv.reader(data, delimiter=separator, skipinitialspace=True, strict=True)
    line = start
    try:
        for cells in reader:
            line = start + reader.line_num
            if len(cells) > width and "".join(cells[width:]).strip():
                raise ValueError(
                    f"line {line} has {len(cells)} cells but the header has {width}; "
                    "name every column, and use ';' between numbers with decimal commas"
                )
            if any(map(str.strip, cells)):
                yield line, cells + [""] * (width - len(cells))
    except csv.Error as error:
        raise ValueError(f"line {line + 1}: {error}; check its quotation marks") from None


def _table(rows: Iterable[tuple[int, list[str]]], columns: dict[str, int]) -> Array:
    """The chosen columns, time first, as numbers. Row by row, so the text is never all held."""
    values, previous = array("d"), -math.inf
    point = comma = 0  # the first line with each mark
    decimal = False  # whether some comma cannot be a thousands separator
    for line, row in rows:
        cells = [row[i] for i in columns.values()]
        numbers = [_number(cell) for cell in cells]
        if not all(map(math.isfinite, numbers)):
            i = int(np.argmin(np.isfinite(numbers)))
            raise ValueError(
                f"line {line}, column {list(columns)[i]!r}: {cells[i]!r} is not a finite number; "
                "correct it or delete the row"
            )
        text = "".join(cells)
        point = point or line * ("." in text)
        if not decimal and "," in text:
            comma = comma or line
            decimal = any(
                "," in c and not re.fullmatch(r"\s*\D?[1-9]\d{0,2},\d{3}\s*", c) for c in cells
            )
        if point and comma:
            raise ValueError(
                f"line {point} has a '.' in a number and line {comma} a ','; "
                "use one decimal mark and no thousands separators"
            )
        if numbers[0] <= previous:
            raise ValueError(
                f"line {line}: time does not increase ({previous}, then {numbers[0]}); "
                "keep one run in each file, in order, with no repeated time stamp"
            )
        previous = numbers[0]
        values.extend(numbers)
    if comma and not decimal:
        raise ValueError(f"line {comma}: ',' may mark decimals or thousands; write 1.234 or 1234")
    return np.frombuffer(values).reshape(-1, len(columns))


def _number(cell: str) -> float:
    """The value of a cell, or NaN. An underscore is refused because float reads 1_0 as 10."""
    try:
        return math.nan if "_" in cell else float(cell.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return math.nan


# Units, wrapped angles and gaps


def stretches(recording: Recording, angles: Sequence[int]) -> list[Recording]:
    """Check the units, unwrap the positions listed in `angles`, and split at gaps in time."""
    t, q, v = recording.time, recording.positions.copy(), recording.velocities
    angles = indices("angles", angles, q.shape[1])
    dt = np.diff(t)
    usual = np.quantile(dt, 0.5, method="lower")
    if usual > MAX_STEP:
        raise ValueError(
            f"{recording.name}: samples are {usual:g} apart, too long to be seconds on a machine "
            f"(at most {MAX_STEP}); {TO_SECONDS}"
        )
    gap = dt > GAP * usual
    for i in range(q.shape[1]):
        where, dq = f"{recording.name}, position {i}", np.diff(q[:, i])
        if v is not None:
            smooth = ~gap & (np.abs(dq) <= np.ptp(q[:, i]) / 2)  # not a wrap, in whatever unit
            _check_velocity(where, dq[smooth], (dt * (v[1:, i] + v[:-1, i]) / 2)[smooth])
        if i in angles:
            if sign := _sign_of_degrees(q[:, i], dt, gap):
                raise ValueError(f"{where}: the angle {sign}, which suggests degrees; {TO_RADIANS}")
            if _within_a_turn(q[:, i]):
                q[:, i] = np.unwrap(q[:, i])
    edges = [0, *(np.flatnonzero(gap) + 1), len(t)]
    pieces = [slice(a, b) for a, b in pairwise(edges) if b - a > 1]
    u, name = recording.controls, recording.name
    return [Recording(t[s], q[s], u[s], None if v is None else v[s], name) for s in pieces]


def _check_velocity(where: str, dq: Array, v_dt: Array) -> None:
    """Refuse steps dq and v dt that have the same shape but differ by a unit's factor."""
    for window in (1, 8, 64):  # summing steps lifts slow motion above the noise
        count = len(dq) // window
        a, b = (steps[: count * window].reshape(count, window).sum(axis=1) for steps in (dq, v_dt))
        if count >= 8 and a @ b > 0.95 * np.linalg.norm(a) * np.linalg.norm(b):
            ratio = np.linalg.norm(b) / np.linalg.norm(a)
            for factor, cause in MISMATCHES.items():
                if 0.8 < ratio / factor < 1.25:
                    raise ValueError(f"{where}: velocity is {ratio:.3g} times its slope: {cause}")


def _within_a_turn(angle: Array) -> bool:
    return bool(np.ptp(angle) < 1.1 * TURN)  # with room for noise on a wrapped angle


def _sign_of_degrees(angle: Array, dt: Array, gap: Array) -> str:
    """What the angle does that a pendulum measured in radians does not; empty if nothing."""
    middle = np.median(angle)
    if np.ptp(angle) < 20 and any(abs(abs(middle) - rest) < 0.5 for rest in (90, 180, 360)):
        return f"stays near {middle:.0f}"
    if _within_a_turn(angle):
        return ""
    dq, dt = np.diff(angle)[~gap], dt[~gap]
    q, t = np.cumsum(dq), np.cumsum(dt)
    lag = math.ceil(0.05 / np.median(dt))  # over 50 ms, noise does not pass for speed
    speed = np.max(np.abs(q[lag:] - q[:-lag]) / (t[lag:] - t[:-lag]), initial=0)
    if np.max(np.abs(np.diff(dq)), initial=0) > math.pi:
        return f"spans {np.ptp(angle):.4g} and jumps by {np.abs(dq).max():.4g} in one step"
    if speed > MAX_SPEED:
        return f"moves by {speed:.4g} per second"
    # A pendulum may spin or tumble, but does not swing evenly to and fro through several turns.
    offset = q - np.median(q)
    far = np.abs(offset) > TURN
    swings = np.diff(t[far][1:][np.diff(np.sign(offset[far])) != 0])  # their durations
    if len(swings) >= 3 and swings.mean() < 2 and swings.std() < 0.2 * swings.mean():
        return f"swings quickly between {angle.min():.4g} and {angle.max():.4g}"
    return ""


# Writing


def write_recording(path: str | Path, header: list[str], table: Array) -> None:
    """Write a file that `read_recording`, given the same names, reads back exactly."""
    _write(path, ["ocrl recording format 1"], header, table)


def write_controller(path: str | Path, plan: Plan, names: Sequence[str]) -> None:
    """One row for each step of the plan, and a last one that holds the goal from then on."""
    (N, m, n), (low, high) = plan.K.shape, plan.u_bounds
    states, controls = names[:n], names[n:]
    x, u = np.vstack([plan.x[:N], plan.goal]), np.vstack([plan.u, plan.u_goal])
    K = np.vstack([plan.K, plan.K_hold[None]])
    comments = [  # no names and no commas here, so each comment stays one cell of text
        "ocrl controller format 1",
        "law: u = clip(u* + K wrap(x - x*)) between u_low and u_high",
        "rows: each applies from its time (s) to the next; the last holds the goal from then on",
        "wrap: maps the differences in the angles (state indices from 0) to -pi..pi",
        f"dt: {float(plan.dt)}",
        "angles: " + " ".join(str(int(i)) for i in plan.angles),
        "u_low: " + " ".join(map(str, low.tolist())),
        "u_high: " + " ".join(map(str, high.tolist())),
    ]
    header = ["time", *(f"x*[{s}]" for s in states), *(f"u*[{c}]" for c in controls)]
    header += [f"K[{c}][{s}]" for c in controls for s in states]
    time = np.round(plan.dt * np.arange(N + 1), 12)
    _write(path, comments, header, np.column_stack([time, x, u, K.reshape(N + 1, m * n)]))


def _write(path: str | Path, comments: list[str], header: list[str], table: Array) -> None:
    _check_distinct(header)
    for name in header:  # where ';' separates cells, a spreadsheet would start a formula there
        if not name.isprintable() or re.search(r';[ "]*[=+@-]', name):
            raise ValueError(f"rename column {name!r}: it has a control character or a formula")
    with open(path, "w", encoding="utf-8", newline="") as file:
        file.writelines(f"# {comment}".rstrip() + "\n" for comment in comments)
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow("'" + name if re.match(" *[=+@-]", name) else name for name in header)
        writer.writerows(row.tolist() for row in table)
