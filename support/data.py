"""The data set D: unbroken runs of a plant, and the samples that a fit draws from them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ocrl.support import Array
from ocrl.support.settings import Settings

MAX_SIZE = 30  # states and controls; a training step grows with the cube of the weights
MAX_SAMPLES = 4000  # a fit draws this many from larger data


class Stretch(NamedTuple):
    """States (T + 1, n), controls (T, m), and which steps belong to D. An episode is one too."""

    x: Array
    u: Array
    kept: Array


class Samples(NamedTuple):
    """A row for each sample."""

    x: Array
    u: Array  # the controls of all its steps, one after another
    x_next: Array


def check_size(n: int, m: int) -> None:
    if n + m > MAX_SIZE:
        raise ValueError(f"{n} states and {m} controls are past the limit of {MAX_SIZE} to learn")


def samples(
    data: Sequence[Any], rng: np.random.Generator, steps: int = 1, most: int = MAX_SAMPLES
) -> Samples:
    """Up to `most` triples: a kept state, the next `steps` controls, the state they led to."""
    x = np.concatenate([s.x for s in data])
    u = np.concatenate([np.pad(s.u, [(0, 1), (0, 0)]) for s in data])
    fits = [np.append(s.kept, False) & (np.arange(len(s.x)) + steps < len(s.x)) for s in data]
    starts = np.flatnonzero(np.concatenate(fits))
    if len(starts) > most:
        starts = np.sort(rng.choice(starts, most, replace=False))
    return Samples(x[starts], np.hstack([u[starts + k] for k in range(steps)]), x[starts + steps])


def deviation(rows: Array) -> Array:
    """Of each column; exactly 0 for one that is constant but for rounding."""
    spread = rows.std(axis=0)
    return np.where(spread > 1e-10 * np.abs(rows).max(axis=0), spread, 0.0)


def nonzero(spread: Array) -> Array:
    return np.where(spread > 0, spread, 1.0)


def find_blend(data: Sequence[Any], dt: float, settings: Settings) -> Array:
    """`Model.blend`: an entry for each position, if the state is (q, dq/dt) as in (16).

    q' = q + dt (v + blend (v' - v)). Real motion has 1/2; simulators that use Euler's rule have 0
    or 1, which is taken where it fits far better.
    """
    p, odd = divmod(data[0].x.shape[1], 2)
    if settings.mechanical and odd:
        raise ValueError(f"mechanical=True needs positions and velocities, not {2 * p + 1} states")
    if odd or settings.mechanical is False:
        return np.empty(0)
    dq, dv = np.hsplit(np.vstack([np.diff(s.x, axis=0) for s in data]), 2)
    v = np.vstack([s.x[:-1, p:] for s in data])
    shares, handicap = np.array([0.5, 0.0, 1.0]), [[1], [3], [3]]
    misses = np.array([dq - dt * (v + share * dv) for share in shares])
    best = np.argmin(np.linalg.norm(misses, axis=1) * handicap, axis=0)
    miss = misses[best, :, np.arange(p)].T
    # Over many steps a wrong structure adds up, while the noise of measurement cancels.
    span = max(len(dq) // 10, 1)
    total, moved = (
        np.linalg.norm(np.cumsum(a, axis=0)[span:] - np.cumsum(a, axis=0)[:-span], axis=0)
        for a in (miss, dq)
    )
    noise = np.minimum(1.5 * np.linalg.norm(miss, axis=0), 0.3 * moved)
    if not (settings.mechanical or np.all(total <= 0.02 * moved + noise)):
        return np.empty(0)
    return np.zeros(p) if settings.euler else shares[best]
