"""Everything that a function can read besides its arguments, to tell that none of it has changed.

MPC would otherwise record each function again at every call, and once for each step if it takes k.
"""

import dis
import gc
from functools import cache, partial
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

MOST, LARGEST = 5000, 4e6  # objects, and bytes of one array: beyond these, recording is quicker
# These keep no state of their own. The `READERS` among Python's functions can reach anywhere.
LIBRARIES = ("autograd.", "builtins.", "math.", "numpy.", "scipy.", "ocrl.extensions.")
READERS = {"eval", "exec", "globals", "input", "open", "__import__"}
ADDED = {"__annotate_func__", "__replace__", "__repr__"}  # to a class or a dataclass, by Python
VALUES = (int, float, str, bytes, np.number, np.bool_, range, type(None), type(...))
HOLDERS = (list, tuple, slice, MethodType, SimpleNamespace, partial, property, staticmethod)


class Opaque(Exception):
    """An object may hide a state, as a clock, a file or a generator does."""


def snapshot(fun: Any) -> list[Any] | None:
    """A list that stays equal while nothing within reach of `fun` changes; None if unsure."""
    found: list[Any] = []
    places: dict[int, int] = {}
    queue = [fun]
    try:
        for thing in queue:
            if isinstance(thing, VALUES):
                found.append(thing)
            elif id(thing) in places:
                found.append([places[id(thing)]])
            else:
                places[id(thing)] = len(found)
                label, parts = _opened(thing)
                found.append((label, len(parts)))
                queue += parts
                if len(queue) > MOST:
                    return None
    except Opaque:
        return None
    return found


def _opened(thing: Any) -> tuple[Any, list[Any]]:
    """What the thing itself is, and the things that it holds."""
    kind = type(thing)
    if kind is FunctionType:
        parts = gc.get_referents(*thing.__closure__ or ())
        parts += filter(None, (thing.__defaults__, thing.__kwdefaults__, vars(thing)))
        if not _from_a_library(thing.__globals__.get("__name__", "")):
            parts += map(thing.__globals__.get, _global_names(thing.__code__))
        return thing.__code__, parts
    if kind is np.ndarray and thing.dtype != object and thing.nbytes <= LARGEST:
        return (thing.shape, thing.dtype, thing.tobytes()), []
    if kind is ModuleType and _from_a_library(thing.__name__):
        return thing.__name__, []
    if kind is dict:
        return kind, [*thing, *thing.values()]
    if isinstance(thing, type):
        fixed = _from_a_library(thing.__module__) or thing.__module__ == "ocrl.dynamics"
        return id(thing), [] if fixed else [*thing.__bases__, *_members(thing)]
    if isinstance(thing, HOLDERS) or (
        kind.__new__ is object.__new__ and hasattr(thing, "__dict__")
    ):
        return kind, gc.get_referents(thing)
    if kind is BuiltinFunctionType:
        return thing.__name__, [thing.__self__]  # its module, or the object whose method it is
    if kind in (np.ufunc, type(np.sum)):
        return id(thing), []
    raise Opaque


def _from_a_library(module: str) -> bool:
    return f"{module}.".startswith(LIBRARIES)


def _members(kind: type) -> list[Any]:
    """The attributes and methods of a class, without those that Python adds to describe it."""
    return [
        member
        for name, member in vars(kind).items()
        if not name.startswith("__") or (type(member) is FunctionType and name not in ADDED)
    ]


@cache
def _global_names(code: CodeType) -> list[str]:
    """The global variables that the code reads, its inner functions included."""
    names = []
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            names.append(step.argval)
        elif step.opname == "IMPORT_NAME":
            names.append("__import__")
        elif isinstance(step.argval, CodeType):
            names += _global_names(step.argval)
    if READERS.intersection(names):
        raise Opaque
    return list(dict.fromkeys(names))
