"""The one stored format: a NumPy .npz archive of plain arrays, with its kind and a version."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from ocrl.dynamics import Function, Model, Scale

VERSIONS = {"model": 3, "controller": 4, "policy": 2}
CLASSES: dict[str, type] = {"Model": Model, "Scale": Scale}  # the only ones that a file may name


def save(path: str | Path, kind: str, arrays: dict[str, Any]) -> None:
    """Write beside the target and then rename, so that a failure leaves an older file whole."""
    draft = Path(f"{path}.part")
    try:
        with draft.open("wb") as file:
            np.savez(file, allow_pickle=False, kind=kind, version=VERSIONS[kind], **arrays)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def load(path: str | Path, kind: str, names: Iterable[str] = ()) -> dict[str, Any]:
    """Read the arrays back; numbers and text come back as such. Never unpickles."""
    with open(path, "rb") as file, reading(path, kind):
        with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            arrays = {name: a.item() if a.ndim == 0 else a for name, a in archive.items()}
        found, version = str(arrays.pop("kind")), int(arrays.pop("version"))
    if found != kind:
        raise ValueError(f"{path} holds a {found}, not a {kind}")
    if version > VERSIONS[kind]:
        raise ValueError(f"{path} has format version {version}; it needs a newer ocrl")
    if missing := set(names) - set(arrays):
        raise ValueError(f"{path} is damaged: it lacks {sorted(missing)}")
    return arrays


@contextmanager
def reading(path: str | Path, kind: str) -> Iterator[None]:
    """Damage can raise nearly anything, from the archive's layers or from the arrays' use."""
    try:
        yield
    except Exception as error:
        raise ValueError(f"{path} is not a {kind} that ocrl saved, or it is damaged") from error


def save_model(path: str | Path, model: Function) -> None:
    save(path, "model", flatten(model))


def storable[Class: type](cls: Class) -> Class:
    """Let a dataclass be stored as part of a file."""
    CLASSES[cls.__name__] = cls
    return cls


def flatten(value: Any, name: str = "") -> dict[str, Any]:
    """Arrays named like `.inputs.mean`. A user's function is code, so only its place is noted."""
    parts: dict[Any, Any]
    if isinstance(value, list):
        kind, parts = "list", dict(enumerate(value))
    elif type(value) in CLASSES.values():
        kind, parts = type(value).__name__, {f.name: getattr(value, f.name) for f in fields(value)}
    elif value is None or callable(value):
        kind, parts = "none" if value is None else "function", {}
    else:
        return {name: value}
    arrays: dict[str, Any] = {f"{name}:class": kind}
    for part, content in parts.items():
        arrays |= flatten(content, f"{name}.{part}")
    return arrays


def rebuild(arrays: dict[str, Any], function: Function | None = None, name: str = "") -> Any:
    """Undo `flatten`, with `function` in the place of a user's."""
    match arrays.get(f"{name}:class"):
        case None:
            return arrays[name]
        case "none":
            return None
        case "function":
            return function
        case "list":
            count = next(i for i in range(len(arrays)) if f"{name}.{i}:class" not in arrays)
            return [rebuild(arrays, function, f"{name}.{i}") for i in range(count)]
        case kind:
            parts = [f.name for f in fields(CLASSES[kind])]
            return CLASSES[kind](**{p: rebuild(arrays, function, f"{name}.{p}") for p in parts})
