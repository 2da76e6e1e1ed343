"""The one stored format: a NumPy .npz archive of plain arrays, with its kind and a version."""

import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

VERSION = 1


def save(path: str | Path, kind: str, arrays: dict[str, Any]) -> None:
    """Write beside the target and then rename, so that a failure leaves an older file whole."""
    draft = Path(f"{path}.part")
    with draft.open("wb") as file:
        np.savez(file, allow_pickle=False, kind=kind, version=VERSION, **arrays)
    draft.replace(path)


def load(path: str | Path, kind: str, names: Iterable[str] = ()) -> dict[str, Any]:
    """Read the arrays back; numbers and text come back as such. Never unpickles."""
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            arrays = {name: a.item() if a.ndim == 0 else a for name, a in archive.items()}
        found, version = arrays.pop("kind"), arrays.pop("version")
    except (zipfile.BadZipFile, ValueError, KeyError, AttributeError) as error:
        raise ValueError(f"{path} is not a {kind} that ocrl saved, or it is damaged") from error
    if found != kind:
        raise ValueError(f"{path} holds a {found}, not a {kind}")
    if version > VERSION:
        raise ValueError(f"{path} has format version {version}; this ocrl reads up to {VERSION}")
    if missing := set(names) - set(arrays):
        raise ValueError(f"{path} is damaged: it lacks {sorted(missing)}")
    return arrays
