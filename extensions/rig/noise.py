"""How noisy a machine's sensors are, and how wide a filter that calls for."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ocrl.dynamics import Array, nonzero
from ocrl.extensions.rig.recordings import Recording, smoothed

WIDTHS = (0, 0.25, 0.5, 1, 2)  # in the machine's own time
QUIET = 0.07  # of a step's change of the state: the noise that a fit can bear


def sensor_noise(pieces: Sequence[Recording]) -> Array:
    """The deviation of each measured column's noise. Fourth differences leave little else."""
    differences = np.vstack([np.diff(piece.sensors, 4, axis=0) for piece in pieces])
    steady = np.concatenate([~np.diff(piece.controls, 4, axis=0).any(axis=1) for piece in pieces])
    if steady.mean() > 1 / 3:  # in a test with steps, leave out the kinks that those make
        differences = differences[steady]
    return np.sqrt(np.mean(differences**2, axis=0) / 70)  # 1 + 16 + 36 + 16 + 1


def filter_width(pieces: Sequence[Recording], dt: float, seconds: float) -> float:
    """The narrowest that leaves little of the noise, as a recording of such noise alone shows."""
    longest = max(pieces, key=lambda piece: len(piece.time))
    draws = np.random.default_rng(0).normal(0, sensor_noise(pieces), longest.sensors.shape)
    fields = [name for name in longest.signals if name != "controls"]
    signals: dict[str, Any] = dict(zip(fields, np.hsplit(draws, len(fields)), strict=True))
    noise = replace(longest, **signals)

    def change(pieces: Sequence[Recording], width: float) -> Array:
        return np.vstack([np.diff(s.x, axis=0) for s in smoothed(pieces, dt, width)]).std(axis=0)

    for width in seconds * np.array(WIDTHS):
        if np.all(change([noise], width) <= QUIET * nonzero(change(pieces, width))):
            break
    return float(width)
