"""Compare what a function returned with the right values, and put a difference into words."""

import re
import textwrap
import traceback
from typing import Any

import numpy as np

MEANINGS = {  # of Python's and NumPy's errors, in these exercises
    "matmul|not aligned": "The sizes in a product do not fit: is a transpose missing?",
    "broadcast": "Two arrays differ in shape: * and / act entry by entry, so use @ and solve.",
    "IndexError": "An index does not fit: N steps have N controls and gains, and N + 1 states.",
    "AxisError": "That axis does not exist for a single sample: use axis=-1.",
    "concatenat|same number of dim": "The arrays that you join do not fit: check their shapes.",
    "inhomogeneous|scalar index": "Join vectors with np.concatenate([a, b]).",
    "has no attribute 'dot'": "Autograd cannot follow a.dot(b): write a @ b.",
    "VJP of": "Autograd has no derivative for that function: index, slice and concatenate instead.",
    "ArrayBox|with a sequence": "Autograd cannot follow this: use autograd.numpy, and do not assign"
    " into an array.",
    "scalar": "A vector stands where one number is needed; for a vector's slope, use jacobian.",
    "truth value": "`if`, `min` and `max` take one number: use np.clip or np.where on arrays.",
    "UnboundLocal": "A name is used before it has a value: does every branch set it?",
    "NameError": "That name is not defined: is an import missing, or does its helper come later?",
    "AttributeError": "That attribute does not exist: the text lists the ones that you need.",
    "argument": "A function got too many arguments, or too few.",
    "unpack": "The number of names on the left differs from the number of values.",
    "must be square": "Only a square matrix has an inverse: solve with one, or use lstsq.",
    "Singular": "That matrix has no inverse.",
    "RecursionError": "The function calls itself without end.",
}


class Wrong(AssertionError):
    """A verdict for the student. `got` is the wrong value, by which a typical mistake is known."""

    def __init__(self, message: str, name: str = "", got: np.ndarray | None = None) -> None:
        super().__init__(message)
        self.name = name
        self.got = got


Symptom = tuple[str, float, float]  # which value is wrong; its size, and a checksum


def symptom(wrong: Wrong | None) -> Symptom:
    if wrong is None or wrong.got is None:
        return "fails" if wrong else "passes", 0, 0
    values = np.where(np.abs(wrong.got) < 1e100, wrong.got, 7).ravel()  # any number for nan
    checksum = values @ np.sin(1 + np.arange(len(values)))
    return f"{wrong.name} {wrong.got.shape}", float(np.linalg.norm(values)), float(checksum)


def alike(a: Symptom, b: Symptom) -> bool:
    return a[0] == b[0] and np.allclose(a[1:], b[1:], rtol=0, atol=1e-6 * b[1])


def require(condition: Any, message: str) -> None:
    if not condition:
        raise Wrong(message)


def close(got: np.ndarray, right: np.ndarray, tolerance: float = 1e-5) -> bool:
    size = np.abs(right[np.isfinite(right)]).max(initial=1e-3)
    return got.shape == right.shape and np.allclose(got, right, 0, tolerance * size, equal_nan=True)


def expect(result: Any, tolerance: float = 1e-5, **right: Any) -> None:
    """Raise `Wrong` unless `result` is the one right value, or all of them in their order."""
    require(result is not None, "It returns nothing. Is the `return` missing?")
    values = [result]
    if len(right) > 1:
        several = isinstance(result, tuple | list | np.ndarray) and np.iterable(result)
        names = ", ".join(right)
        require(several and len(result) == len(right), f"It must return these values: {names}.")
        values = list(result)
    got = {name: numbers(name, value) for name, value in zip(right, values, strict=True)}
    wanted = {name: np.array(value, dtype=float) for name, value in right.items()}
    for name, value in got.items():
        if not close(value, wanted[name], tolerance):
            swapped = any(close(value, other, tolerance) for other in wanted.values())
            require(not swapped, f"The order is wrong: return {', then '.join(right)}.")
            raise Wrong(difference(name, value, wanted[name]), name, value)


def numbers(name: str, value: Any) -> np.ndarray:
    try:
        return np.array(value, dtype=float)
    except TypeError, ValueError:
        raise Wrong(f"{name} must be one array of numbers, with rows of equal shape.") from None


def difference(name: str, got: np.ndarray, right: np.ndarray) -> str:
    """What can be said of a wrong value without knowing the exercise."""
    if got.shape != right.shape:
        advice = ""
        if got.shape == right.shape[::-1]:
            advice = " Is it transposed?"
        elif got.ndim == right.ndim and got.shape[1:] == right.shape[1:]:
            advice = " Check the range of the loop, and the first and the last row."
        elif got.ndim == 1 and got.size == right.size:
            advice = " It is flat: does np.append or np.concatenate lack its axis?"
        elif got.ndim > right.ndim:
            advice = " Did * take the place of @, or is a sum missing?"
        return f"{name} has the shape {got.shape}, but needs {right.shape}.{advice}"
    if not np.isfinite(got).all():
        return f"{name} is not finite: look for a division by zero, or an overflow."
    if close(-got, right):
        return f"{name} has the wrong sign."
    if got.ndim > 1 and close(got.mT, right):
        return f"{name} is transposed."
    if got.ndim and close(got[::-1], right):
        return f"{name} is in reverse order."
    if got.ndim > 1 and len(got) > 2 and (got[1:] == got[-1]).all():
        return f"The rows of {name} repeat: did you store one array, and change it in place?"
    if close(got, right, 0.01):
        return f"{name} is close, but not exact: does a loop stop early, or is a step too coarse?"
    ratio = np.vdot(got, right) / np.vdot(right, right)
    if got.size > 1 and ratio and close(got, ratio * right):
        return f"{name} is {ratio:.4g} times the right value."
    return f"{name} has wrong values, by a mistake that the grader does not know, or by several."


def explained(error: BaseException, file: str) -> str:
    """An exception, with the line of the student's `file` that raised it."""
    said = textwrap.shorten(f"{type(error).__name__}: {error}", 160, placeholder=" ...")
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename == file and frame.line]
    where = f" in {own[-1].name}, at `{own[-1].line}`" if own else ""
    meaning = next((text for sign, text in MEANINGS.items() if re.search(sign, said)), "")
    return f"It raised an error{where} ({said}). {meaning}".strip()
