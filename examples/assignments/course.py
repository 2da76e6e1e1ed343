"""What the lessons and the assignments import. Keep this file in the folder of the handouts."""

import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

HERE = Path(__file__).resolve().parent
if str(HERE) not in sys.path:  # as in a lesson, which is one folder up
    sys.path.append(str(HERE))

import reading

Function = Callable[..., Any]
GRADING = False  # the grader sets it, so that a mistake in one assignment costs nothing in the next
stand_ins: set[str] = set()  # the functions of ours that run in the place of the student's


class Problem(NamedTuple):
    """The problem (4) of Pritzkoleit et al. Its functions take one sample, or rows of samples."""

    f: Function  # (x, u) -> the next state
    cost: Function  # (x, u) -> the cost of a step
    final_cost: Function  # x -> the cost at the end
    x0: np.ndarray  # (n,)
    low: np.ndarray  # (m,): the bounds on the control
    high: np.ndarray


class Data(NamedTuple):
    """The data set D, with a row for each sample."""

    x: np.ndarray
    u: np.ndarray
    x_next: np.ndarray


class Model(NamedTuple):
    """A network, and what is needed to predict the next state with it."""

    layers: list[tuple[np.ndarray, np.ndarray]]  # W and b of each layer
    input_mean: np.ndarray  # of the pseudo-state
    input_std: np.ndarray
    change_mean: np.ndarray  # of the velocities' change in a step
    change_std: np.ndarray
    angles: list[int]  # the indices of the states that are angles
    dt: float


def exercise(function: Function) -> Function:
    """Check the function below, and say how it did. Until it is written, ours stands in."""
    name = function.__name__
    stand_ins.discard(name)
    if reading.is_unwritten(function):
        print(f"{name}: Not written yet. Replace `raise NotImplementedError` with your code.")
        return _or_ours(function)
    try:
        judging = importlib.import_module("grading.judging")
    except ModuleNotFoundError as error:
        print(f"{name}: Not checked, for want of {error.name}. Run: pip install '.[course]'")
    else:
        print(judging.self_check(function))
    return function


class Assignment:
    """The functions of an earlier assignment: those in your file of this name, or else ours.

    Of NAME.py and NAME.ipynb, beside the file that asks, it takes the one that was saved last.
    """

    def __init__(self, number: int, name: str | None = None) -> None:
        path = reading.solution(number)
        if name and not (GRADING and path.exists()):
            folder = Path(sys._getframe(1).f_globals.get("__file__", "notebook")).parent
            stem = name.removesuffix(".py").removesuffix(".ipynb")
            files = [folder / f"{stem}{suffix}" for suffix in reading.SUFFIXES]
            if not any(file.exists() for file in files):
                raise FileNotFoundError(f"assignment {number} is not in {files[0]} or {files[1]}")
            path = max(filter(Path.exists, files), key=lambda file: file.stat().st_mtime)
        elif path.exists():
            stand_ins.add(f"assignment {number}")
        else:
            raise FileNotFoundError(f"ask your instructor for the solution of assignment {number}")
        print(f"Assignment {number} comes from {path}.")
        self._source = reading.Source(path)

    def __getattr__(self, name: str) -> Any:
        source = object.__getattribute__(self, "_source")
        names = source.run(name)
        if name not in names:
            raise AttributeError(f"{source.path} has no `{name}`") from source.broken.get(name)
        names |= {key: _or_ours(names[key]) for key in source.functions if key in names}
        setattr(self, name, names[name])
        return names[name]


def _or_ours(function: Function) -> Function:
    if not reading.is_unwritten(function):
        return function
    if ours := reading.ours(function.__name__):
        stand_ins.add(function.__name__)
    return ours or (lambda *args, **kwargs: sys.exit(f"First write `{function.__name__}`."))


def save(figure: Any, name: str) -> None:
    """Write the figure to NAME.png. If any code of ours stood in, the figure says so."""
    if stand_ins:
        names = ", ".join(sorted(stand_ins))
        figure.suptitle(f"Our code stands in for: {names}", color="C3", size="small", wrap=True)
    figure.savefig(f"{name}.png")
    print(f"The figure is in {name}.png.")
