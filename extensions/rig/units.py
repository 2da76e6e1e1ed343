"""Bring a column to SI units and radians, by the unit that its name or the user states."""

import math
import re

# For each SI unit, the spellings of other units and their size in it.
TIME = {
    "s|secs?|seconds?": 1.0,
    "ms|msecs?|milli(?:s|secs?|seconds?)": 1e-3,
    "[uµμ]s|[uµμ]secs?|micro(?:s|secs?|seconds?)": 1e-6,
    "ns|nsecs?|nano(?:s|secs?|seconds?)": 1e-9,
    "min|minutes?": 60.0,
    "h|hours?": 3600.0,
}
DEGREE, TURN = math.pi / 180, 2 * math.pi
OPENING = r"(?<=[\[(])"  # for a unit only in brackets: x_cm may be a centre of mass
UNITS = {
    "rad": {
        "rad|radians?": 1.0,
        "mrad": 1e-3,
        r"(?:deg|degs|degrees?|°)(?![ _]?(?:[cfk]|celsius)(?![a-z]))": DEGREE,  # no temperature
        OPENING + "(?:revs?|turns?)": TURN,
    },
    "rad/s": {"dps": DEGREE, "rpm": TURN / 60},
    "m": {"mm": 1e-3, OPENING + "cm(?![23²³^])": 1e-2, OPENING + r"m(?=[\])/])": 1.0},
}
CAMEL = "(?<=[a-z])(?=[A-Z°])"  # a word may start or end inside camelCase
PER = f"(?:(?: ?/ ?|[ _]?per[ _]?|_(?=s)|p)({'|'.join(TIME)}))?"
WORD = f"(?:(?<![A-Za-zµμ/])|{CAMEL})(?i:(?:{{}}){PER})(?:(?![A-Za-z²³^])|{CAMEL})"


def find(name: str, role: str) -> tuple[str, float] | None:
    """The name as it reads once its column is in SI units, and the factor; None without a unit."""
    for si, spellings in ({"s": TIME} if role == "time" else UNITS).items():
        for spelling, factor in spellings.items():
            if unit := re.search(WORD.format(spelling), name):
                if unit[1]:
                    factor /= next(s for t, s in TIME.items() if re.fullmatch(t, unit[1], re.I))
                rate = (unit[1] or role == "velocities") and "/" not in si
                label = name[: unit.start()] + si + ("/s" if rate else "") + name[unit.end() :]
                return name if factor == 1 else label, factor
    return None


def stated(name: str, unit: str | float, role: str) -> tuple[str, float]:
    """Like `find`, for a unit that the user gives: by its name, or by its size in SI units."""
    try:
        label, factor = find(f"[{unit}]", role) or ("[SI]", float(unit))
    except ValueError:
        fix = "give one like s, ms, rad, deg, deg/s, rpm or mm, or a factor to SI units, such as 1"
        raise ValueError(f"unknown unit {unit!r} for {name!r}; {fix}") from None
    if (label, factor) == ("[SI]", 1):
        return name, factor
    if (old := find(name, role)) or name.endswith("]"):  # an overruled unit must not stay
        name = stem(old[0] if old else name)
    return f"{name} {label}", factor


def stem(name: str) -> str:
    """A name without a unit in brackets at its end. The 0 of x[0] is no unit."""
    return re.sub(r"(?<=\S)\s*[\[(](?!\d+[\])])[^\[(]*[\])]\s*$", "", name)
