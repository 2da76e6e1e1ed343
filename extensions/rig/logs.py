"""Recordings as CSV files, in the forms that rigs and spreadsheets write: see docs/files.md.

Input that could mean two things is refused with a ValueError, never guessed at.
"""

import csv
import math
import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path

import numpy as np

from ocrl.dynamics import Array
from ocrl.extensions.functions.arguments import positive
from ocrl.extensions.rig import units as si
from ocrl.extensions.rig.recordings import SIGNALS, Recording

MAX_BYTES, MAX_LINES = 1_000_000_000, 5_000_000
HEADER_LINES = 1000  # the header is among this many first lines


def read_recording(
    path: str | Path,
    *,
    controls: Sequence[str] = (),
    positions: Sequence[str] = (),
    velocities: Sequence[str] = (),
    states: Sequence[str] = (),
    outputs: Sequence[str] = (),
    time: str = "time",
    dt: float | None = None,
    units: Mapping[str, str | float] | None = None,
    say: Callable[[str], None] = lambda line: None,
) -> Recording:
    """Read the named columns of a CSV file, and convert them to SI units and radians.

    dt: the seconds from row to row, in a file that has no time column.
    units: for columns whose unit the file does not state, such as {"angle": "deg"}.
    """
    groups = dict(zip(SIGNALS, (positions, states, outputs, velocities, controls), strict=True))
    names = [time, *chain(*groups.values())] if time else [*chain(*groups.values())]
    roles = np.array(["time", *(role for role, group in groups.items() for _ in group)])
    try:
        _check_distinct(names)
        _check_size(path)
        with open(path, encoding="utf-8-sig", newline="") as file:
            top = list(islice(file, HEADER_LINES))
            start, separator, header = _find_header(top, names)
            timed = bool(time) and (dt is None or _has_time(header, names))
            columns = [find_column(header, name) for name in names if timed or name != time]
            rows = _rows(chain(top[start:], file), start, separator, len(header))
            labels, rows = _labels(header, columns, rows)
            table = _table(rows, dict(zip(labels, columns, strict=True)), timed)
        if not timed:
            labels, step = ["time [s]", *labels], positive("with no time column, dt", dt or 0)
            table = np.column_stack([step * np.arange(len(table)), table])
            say(f"{path} has no time column: its rows are taken to be {step:g} s apart")
        given = {find_column(labels, name): unit for name, unit in (units or {}).items()}
        certain = []
        for i, (label, role) in enumerate(zip(labels, roles, strict=True)):
            if unit := si.stated(label, given[i], role) if i in given else si.find(label, role):
                labels[i], factor = unit
                table[:, i] *= factor
                certain.append(labels[i])
                if factor != 1:
                    say(f"{path}: {label!r} is multiplied by {factor:.6g} to give {labels[i]!r}")
        table = _aligned(table, labels, roles == "controls")
    except UnicodeDecodeError:
        raise ValueError(f"{path}: not UTF-8 text; save it as 'CSV UTF-8'") from None
    except OSError as error:
        raise ValueError(f"{path}: cannot be read ({error.strerror}); check the path") from None
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from None
    signals = {role: table[:, roles == role] for role in SIGNALS if role in roles}
    return Recording(table[:, 0].copy(), name=str(path), columns=labels, certain=certain, **signals)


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


def _find_header(lines: list[str], names: Sequence[str]) -> tuple[int, str, list[str]]:
    """The number, separator and cells of the line that holds most of the names."""
    wanted, candidates = {_key(name) for name in names}, []
    for number, line in enumerate(lines, 1):
        if re.match(r"# ocrl recording format (?!1\b)", line):
            raise ValueError(f"{line.strip()!r} is not format 1; it needs a newer ocrl")
        for separator in ",;\t":
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            keys = {_key(name) for cell in cells for name in (cell, si.stem(cell))}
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


def find_column(header: Sequence[str], name: str) -> int:
    """The place of a name, which may leave out a unit in brackets."""
    for keys in map(_key, header), (_key(si.stem(cell)) for cell in header):
        places = [i for i, key in enumerate(keys) if key == _key(name)]
        if len(places) > 1:
            raise ValueError(f"more than one column is called {name!r}; rename the others")
        if places:
            return places[0]
    hint = (
        "; name it with --time, or give --time '' and --dt if there is none"
        if name == "time"
        else ""
    )
    raise ValueError(f"no column {name!r} among {[c.strip() for c in header if c.strip()]}{hint}")


def _has_time(header: list[str], names: list[str]) -> bool:
    """Whether a column may hold the time. A forgotten --time must not put the rows dt apart."""
    others = {_key(cell) for cell in header} - {_key(name) for name in names[1:]}
    clock = re.compile(r"^t$|time|stamp").search
    return names[0] != "time" or any(clock(key) or si.find(key, "time") for key in others)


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


def _labels(
    header: list[str], columns: list[int], rows: Iterator[tuple[int, list[str]]]
) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    """The columns' names, with the units of a first row without numbers; and the other rows."""
    labels = [header[i].strip().lstrip("#' ") for i in columns]
    first = list(islice(rows, 1))
    below = [row[i].strip(" [()]") for _, row in first for i in columns]
    if not any(below) or not all(math.isnan(_number(cell)) for cell in below):
        return labels, chain(first, rows)
    return [f"{a} [{unit}]" if unit else a for a, unit in zip(labels, below, strict=True)], rows


def _table(rows: Iterable[tuple[int, list[str]]], columns: dict[str, int], timed: bool) -> Array:
    """The chosen columns as numbers, NaN where empty. Row by row, so the text is never all held."""
    values, previous = array("d"), -math.inf
    point = comma = 0  # the first line with each mark
    decimal = False  # whether some comma cannot be a thousands separator
    for line, row in rows:
        cells = [row[i] for i in columns.values()]
        numbers = [_number(cell) for cell in cells]
        if not all(map(math.isfinite, numbers)):
            if timed and not "".join(cells[1:]).strip():  # a row of other signals
                continue
            for i, (name, cell) in enumerate(zip(columns, cells, strict=True)):
                if not math.isfinite(numbers[i]) and (cell.strip() or i == 0 or not timed):
                    raise ValueError(
                        f"line {line}, column {name!r}: {cell!r} is not a finite number; "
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
        if timed and numbers[0] < previous:
            raise ValueError(
                f"line {line}: time runs backwards ({previous}, then {numbers[0]}); "
                "keep one run in each file, in order of time"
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


def _aligned(table: Array, labels: list[str], is_control: Array) -> Array:
    """One full row for each time of the slowest state. The last value at a time stamp counts.

    Other states give their nearest sample, and controls the value in force in the coming step.
    """
    time, known = table[:, 0], ~np.isnan(table)
    if known.all():
        return table[np.diff(time, append=np.inf) > 0]
    if not (counts := known.sum(axis=0)).all():
        raise ValueError(f"column {labels[counts.argmin()]!r} is empty")
    grid = np.unique(time[known[:, np.where(is_control, np.inf, counts).argmin()]])
    reach = np.median(np.diff(grid)) / 2 if len(grid) > 1 else 0.0
    columns = [grid]
    for i in range(1, len(labels)):
        t, values = time[known[:, i]], table[known[:, i], i]
        if is_control[i]:
            k = np.searchsorted(t, grid + reach) - 1
            columns.append(np.where(k >= 0, values[k], np.nan))
        else:
            k = np.searchsorted(t, t[np.searchsorted((t[1:] + t[:-1]) / 2, grid)], "right") - 1
            columns.append(np.where(np.abs(t[k] - grid) <= reach, values[k], np.nan))
    table = np.column_stack(columns)
    return table[~np.isnan(table).any(axis=1)]


def write_recording(path: str | Path, header: list[str], table: Array) -> None:
    """Write a file that `read_recording`, given the same names, reads back exactly."""
    write_table(path, ["ocrl recording format 1"], header, table)


def write_table(path: str | Path, comments: list[str], header: list[str], table: Array) -> None:
    """Write comments, a header in which names stay text, and rows of numbers."""
    _check_distinct(header)
    for name in header:  # where ';' separates cells, a spreadsheet would start a formula there
        if not name.isprintable() or re.search(r';[ "]*[=+@-]', name):
            raise ValueError(f"rename column {name!r}: it has a control character or a formula")
    with open(path, "w", encoding="utf-8", newline="") as file:
        file.writelines(f"# {comment}".rstrip() + "\n" for comment in comments)
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow("'" + name if re.match(" *[=+@-]", name) else name for name in header)
        writer.writerows(row.tolist() for row in table)
