"""Recordings as text files, in the forms that rigs and spreadsheets write: see docs/files.md."""

import csv
import math
import re
from _csv import Reader
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import chain, islice, pairwise
from pathlib import Path

import numpy as np

from ocrl.dynamics import Array
from ocrl.extensions.functions.arguments import positive
from ocrl.extensions.rig import units as si
from ocrl.extensions.rig.recordings import SIGNALS, Recording

MAX_BYTES, MAX_LINES = 1_000_000_000, 5_000_000
COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/?[AV]\b|#+[,;\t])")  # not #N/A, #REF! or ###
VALUE = re.compile(r"(?i)\s*[-+\u2212]?(nan|inf|[.,]?\d[-+\d.,:/etz]*( \d+:.*)?)\s*$")  # or a date
STAMP = re.compile(r"\d[-/:T]|\.\d+\.")  # a date or a clock time, in any style
DECIMAL_COMMA = re.compile(r"(?!\s*\D?[1-9]\d{0,2},\d{3}\s*$).*,")  # 1,234 may be a thousand
# Between spaces, a cell is a quotation, a date with its time, or a word with its unit in brackets.
SPACED = re.compile(r'".*?"|\d+[-/.]\d+[-/.]\d+ +\d+:\S+|[^\W\d]\S* +[\[(].*?[\])]|[^\s#]\S*')
type Rows = Iterator[tuple[int, list[str]]]  # each row's line number and chosen cells


def read_recording(
    path: str | Path,
    *,
    controls: Sequence[str | int] = (),
    positions: Sequence[str | int] = (),
    velocities: Sequence[str | int] = (),
    states: Sequence[str | int] = (),
    outputs: Sequence[str | int] = (),
    time: str | int = "time",
    dt: float | None = None,
    units: Mapping[str, str | float] | None = None,
    say: Callable[[str], None] = lambda line: None,
) -> Recording:
    """Read columns, chosen by name or by number from 1, and convert them to SI units and radians.

    dt: the seconds from row to row, in a file that has no time column.
    units: for columns whose unit the file does not state, such as {"angle": "deg"}.
    """
    groups = dict(zip(SIGNALS, (positions, states, outputs, velocities, controls), strict=True))
    names = [str(name) for name in chain([time], *groups.values())]
    roles = np.array(["time", *(role for role, group in groups.items() for _ in group)])
    try:
        with open(path, encoding="utf-8-sig", newline="") as file:
            if Path(path).stat().st_size > MAX_BYTES or sum(1 for _ in file) > MAX_LINES:
                raise ValueError(f"over {MAX_BYTES:,} bytes or {MAX_LINES:,} lines; split the file")
            file.seek(0)
            top = list(islice(file, 1000))  # The header is among these lines.
            start, separator, header = _find_header(top, names)
            columns = _choose(header, names, dt)
            labels = [header[i].strip().lstrip("#' ") or f"column {i + 1}" for i in columns]
            _check_distinct(labels)
            rows = _rows(chain(top[start:], file), start, separator, len(header), columns)
            table, labels, stamped = _table(rows, labels, timed=len(columns) == len(names))
        if len(columns) < len(names):
            labels, step = ["time [s]", *labels], positive("with no time column, dt", dt or 0)
            table = np.column_stack([step * np.arange(len(table)), table])
            say(f"{path} has no time column: its rows are taken to be {step:g} s apart")
        units = dict(units or {}) | ({names[0]: "s"} if stamped else {})
        given = {find_column(names if str(k) in names else labels, k): units[k] for k in units}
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
    if len({_key(name) for name in names} - {""}) < len(names):
        raise ValueError(f"each column needs a name of its own, but the names are {list(names)}")


def _split(lines: Iterable[str], separator: str, strict: bool = False) -> Reader:
    if separator == " ":
        lines, separator = ("\t".join(SPACED.findall(line)) for line in lines), "\t"
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _is_data(cells: list[str]) -> bool:
    """Whether a value follows another, or the first cell. 'Run 7 of 9' is a title."""
    values = [VALUE.match(cell) for cell in cells if cell.strip()]
    return any(value and (before or values[0]) for before, value in pairwise(values))


def _find_header(lines: list[str], names: list[str]) -> tuple[int, str, list[str]]:
    """The number of lines above the data, their separator, and the header, blank if it has none."""
    wanted, ranks = {_key(name) for name in names if name and not name.isdecimal()}, []
    rows = [(n, s, next(_split([line], s))) for n, line in enumerate(lines, 1) for s in ";\t, "]
    data = ((n, s, row) for n, s, row in rows if _is_data(row) and not COMMENT.match(lines[n - 1]))
    first, spacer, row = next(data, (0, "", []))
    values = list(filter(VALUE.match, row))
    for i, (number, separator, cells) in enumerate(rows):
        if re.match(r"# ocrl recording format (?!1\b)", line := lines[number - 1].strip()):
            raise ValueError(f"{line!r} is not format 1; it needs a newer ocrl")
        hits = len(wanted & {_key(name) for cell in cells for name in (cell, si.stem(cell))})
        fits = number < first and separator == spacer and len(cells) in (len(row), len(values))
        words = sum(_key(cell)[:1].isalpha() for cell in cells)
        if (hits and separator in ";\t," + spacer) or (fits and words > len(cells) / 2):
            plain = line[0] != "#"  # No data lie above the first plain line or the last comment.
            ranks.append((hits, plain, separator != " ", -i if plain else i, i))
    if ranks:
        return rows[max(ranks)[-1]]
    if row and any(values == [str(k + i) for i in range(len(values))] for k in (0, 1)):
        if "0" in names:
            return first, spacer, row
        raise ValueError(f"line {first} may be data or names; put a header above it or instead")
    if wanted or not row:
        raise ValueError("no header found; choose all columns by number, counted from 1 (--time 1)")
    return first - 1, spacer, [""] * len(row)


def find_column(header: Sequence[str], name: str) -> int:
    """The place of a name, which may leave out a unit in brackets."""
    for keys in map(_key, header), (_key(si.stem(cell)) for cell in header):
        places = [i for i, key in enumerate(keys) if key and key == _key(str(name))]
        if len(places) > 1:
            raise ValueError(f"more than one column is called {name!r}; rename the others")
        if places:
            return places[0]
    hint = "; name it with --time, or give --time '' and --dt if there is none" * (name == "time")
    raise ValueError(f"no column {name!r} among {[c.strip() for c in header if c.strip()]}{hint}")


def _choose(header: list[str], names: list[str], dt: float | None) -> list[int]:
    """The columns' places. If one of the numbers is a name in the header, all count as names."""
    others = {_key(cell) for cell in header} - {_key(name) for name in names[1:]}
    clock = any(re.search(r"^t$|time|stamp", key) or si.find(key, "time") for key in others)
    if not names[0] or (names[0] == "time" and dt is not None and not clock):
        names = names[1:]  # Not beside a clock: a forgotten --time must not put the rows dt apart.
    named = any(_key(cell).isdecimal() and _key(cell) in names for cell in header)
    numbers = {name: int(name) - 1 for name in names if name.isdecimal() and not named}
    if not all(0 <= i < len(header) for i in numbers.values()):
        raise ValueError(f"columns count from 1 to {len(header)}, but {[*numbers]} were chosen")
    return [numbers[name] if name in numbers else find_column(header, name) for name in names]


def _rows(lines: Iterable[str], start: int, separator: str, width: int, columns: list[int]) -> Rows:
    """The rows after line `start` that are not empty or a comment."""
    reader = _split(("" if COMMENT.match(line) else line for line in lines), separator, strict=True)
    line = start
    try:
        for cells in reader:
            line = start + reader.line_num
            if "".join(cells[width:]).strip() or (separator == " " and 0 < len(cells) < width):
                fix = "name every column, quote names with spaces, and use ';' with decimal commas"
                raise ValueError(f"line {line} has {len(cells)} cells for {width} columns; {fix}")
            if any(map(str.strip, cells)):
                yield line, [cells[i] if i < len(cells) else "" for i in columns]
    except csv.Error as error:
        raise ValueError(f"line {line + 1}: {error}; check its quotation marks") from None


def _table(rows: Rows, labels: list[str], timed: bool) -> tuple[Array, list[str], bool]:
    """The numbers, NaN where empty; the labels with a row of units; and whether time is stamped."""
    values, origin = array("d"), ""  # Row by row, so that the text is never all held.
    point = comma = decimal = 0  # the first lines with each mark, and with a sure decimal comma
    for count, (line, cells) in enumerate(rows):
        if count == 0 and any(cells) and not any(map(VALUE.match, cells)):
            units = (cell.strip(" [()]") for cell in cells)
            labels = [f"{a} [{unit}]" if unit else a for a, unit in zip(labels, units, strict=True)]
            continue
        numbers = [_number(cell) for cell in cells]
        origin = origin or (cells[0] if timed and not values and STAMP.search(cells[0]) else "")
        if origin and re.search(r"\d", cells[0]):
            numbers[0], cells[0] = _seconds(cells[0], origin, line), ""
        if not all(map(math.isfinite, numbers)):
            if timed and not "".join(cells[1:]).strip():  # a row of other signals
                continue
            for i, cell in enumerate(cells):
                if not math.isfinite(numbers[i]) and (cell.strip() or i == 0 or not timed):
                    fault = f"{cell!r} is not a finite number; correct it or delete the row"
                    raise ValueError(f"line {line}, column {labels[i]!r}: {fault}")
        point = point or line * ("." in "".join(cells))
        comma = comma or line * ("," in "".join(cells))
        decimal = decimal or (comma and line * any(map(DECIMAL_COMMA.match, cells)))
        if timed and values and numbers[0] < values[-len(labels)]:
            raise ValueError(f"line {line}: time runs backwards; keep one run in a file, in order")
        values.extend(numbers)
    if comma and (point or not decimal):
        doubt = f"line {point} has a '.'" if point else "it may mark decimals or thousands"
        raise ValueError(f"line {comma} has a ',' in a number, but {doubt}; write 1.234 or 1234")
    return np.frombuffer(values).reshape(-1, len(labels)), labels, bool(origin)


def _number(cell: str) -> float:
    """The value of a cell, or NaN. An underscore is refused because float reads 1_0 as 10."""
    try:
        return math.nan if "_" in cell else float(cell.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return math.nan


def _seconds(stamp: str, origin: str, line: int) -> float:
    """The time from one stamp to another. Nanoseconds, which datetime drops, are counted apart."""
    texts = [re.sub(r"^(?=\d\d:\d\d:)", "2000-01-01T", text.strip()) for text in (stamp, origin)]
    rest = [float("0.000000" + "".join(re.findall(r"[.,]\d{6}(\d+)", text))) for text in texts]
    try:
        now, then = map(datetime.fromisoformat, texts)
        return (now - then).total_seconds() + (rest[0] - rest[1])
    except ValueError, TypeError:  # A TypeError means that only one of them has a time zone.
        fix = "write every time as YYYY-MM-DD hh:mm:ss.sss, and give all or none a time zone"
        raise ValueError(f"line {line}: {stamp!r} is ambiguous or not ISO 8601; {fix}") from None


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
            columns.append(np.append(np.nan, values)[np.searchsorted(t, grid + reach)])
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
