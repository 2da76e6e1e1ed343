"""Read what a user passed, or say which argument is wrong and why."""

from collections.abc import Sequence
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.numpy.numpy_boxes import ArrayBox
from autograd.tracer import getval

from ocrl.dynamics import Array

MAX_LEARNED = 30  # states and controls; a training step grows with the cube of the weights


def vector(name: str, value: Any, size: int | None = None, finite: bool = True) -> Array:
    """Return `value` as a new float vector; a scalar stands for all `size` entries."""
    try:
        array = np.array(value, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers, not {value!r}") from error
    if array.ndim == 0:
        array = np.full(size or 1, array)
    if array.ndim != 1 or array.size == 0 or array.size != (size or array.size):
        raise ValueError(f"{name} has shape {array.shape}, but must have shape ({size or 'n'},)")
    if np.any(~np.isfinite(array) if finite else np.isnan(array)):
        raise ValueError(f"{name} must be finite, but is {array}")
    return array


def rows(name: str, value: Any, count: int | None, width: int | None = None) -> Array:
    """Return `value` as a finite float table of `count` rows; a vector stands for one column."""
    try:
        array = np.asarray(value, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from None
    table = array[:, None] if array.ndim == 1 else array
    if table.ndim != 2 or table.shape != (count or len(table), width or table.shape[1] or 1):
        wanted = f"({count or 'rows'}, {width or 'columns'})"
        raise ValueError(f"{name} has shape {array.shape}, but must have shape {wanted}")
    if not np.isfinite(table).all():
        raise ValueError(f"{name}[{np.argwhere(~np.isfinite(table))[0, 0]}] must be finite")
    return table


def whole(name: str, value: Any, least: int) -> int:
    number = isinstance(value, int | float | np.integer | np.floating) and np.isfinite(float(value))
    if not (number and abs(value - round(value)) < 1e-9 and round(value) >= least):
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return round(value)


def positive(name: str, value: Any) -> float:
    (number,) = vector(name, value, 1)
    if number <= 0:
        raise ValueError(f"{name} must be positive, not {value!r}")
    return float(number)


def not_negative(name: str, value: Any, size: int) -> Array:
    if np.any((array := vector(name, value, size)) < 0):
        raise ValueError(f"{name} must not be negative, but is {value!r}")
    return array


def indices(name: str, value: Any, size: int) -> tuple[int, ...]:
    entries = np.ravel(() if value is None else value)
    if entries.dtype == bool or not all(i in range(size) for i in entries):
        raise ValueError(f"{name} must list entries from 0 to {size - 1}, not {value!r}")
    return tuple(sorted({int(i) for i in entries}))


def pair_of_bounds(name: str, bounds: Any, size: int) -> tuple[Array, Array]:
    bounds = (None, None) if bounds is None else bounds
    if not isinstance(bounds, list | tuple | np.ndarray) or len(bounds) != 2:
        raise ValueError(f"{name} must be a pair (low, high), not {bounds!r}")
    low, high = (
        vector(name, np.where(np.equal(side, None), none, side), size, finite=False)
        for side, none in zip(bounds, (-np.inf, np.inf), strict=True)
    )
    if np.any(low > high):
        raise ValueError(f"{name} must be (low, high), but {low} exceeds {high}")
    return low, high


def time_range(name: str, value: Any) -> tuple[float, float]:
    (low,), (high,) = pair_of_bounds(name, value, 1)
    if high <= 0 or -np.inf < low < 0:
        raise ValueError(f"{name} must be (low, high) in seconds, not {value!r}")
    return max(low, 0.0), high


def one_of(name: str, value: Any, choices: Sequence[str]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}, not {value!r}")


def stated_controls(u_bounds: Any, u_goal: Any = None) -> int | None:
    """m, if one of these has an entry for each control."""
    hints = u_goal, *(u_bounds if np.iterable(u_bounds) else ())
    return max((np.size(hint) for hint in hints if np.ndim(hint)), default=None)


def check_size(n: int, m: int) -> None:
    if n + m > MAX_LEARNED:
        raise ValueError(
            f"{n} states and {m} controls are past the limit of {MAX_LEARNED} to learn"
        )


def as_vector(value: Any) -> Array:
    """A list, a number or an array as a vector of its own, which autograd can still follow."""
    if type(value) is np.ndarray and value.dtype == float:
        return value.flatten()
    if type(value) is ArrayBox:
        return value if np.ndim(getval(value)) == 1 else anp.ravel(value)
    if type(value) in (list, tuple) and ArrayBox in map(type, value):
        return anp.hstack(value) if any(np.ndim(getval(a)) for a in value) else anp.array(value)
    try:
        return np.array(value, dtype=float).ravel()
    except ValueError:  # numbers beside arrays of one entry, as in [rate, u]
        return np.hstack(value).astype(float)
