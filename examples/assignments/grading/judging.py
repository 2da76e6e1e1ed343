"""Try a function on random problems, and name its mistake.

A mistake is named by its symptoms: the wrong values that it gives on three fixed problems.
handouts.py finds those by making each typical mistake in our solution, and writes symptoms.json.
"""

import inspect
import json
import secrets
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

import hypothesis
import numpy as np
import pytest
import reading
from course import Function
from hypothesis import strategies as st

from grading.problems import TYPICAL, Case, Draw
from grading.results import Symptom, Wrong, alike, explained, require, symptom

HERE = Path(__file__).resolve().parent
CASES = st.builds(Case, st.integers(0), st.integers(1, 4), st.integers(1, 3), st.integers(1, 6))
SYMPTOMS = HERE / "symptoms.json"
MONITOR = 4  # a free slot of sys.monitoring

hypothesis.configuration.set_hypothesis_home_dir(HERE / ".hypothesis")


class Submission(NamedTuple):
    source: reading.Source
    given: dict[str, Function]  # ours, in the place of functions that have failed
    seed: int


@dataclass(frozen=True)
class Exercise:
    sheet: str  # the lesson or the assignment
    name: str
    points: int
    check: Function  # (yours, draw) raises Wrong
    barred: list[str]  # functions, or whole modules, that do the same job
    examples: int

    def judge(self, function: Function, file: str, seed: int) -> str | None:
        """What is wrong with a function from this file, if anything is."""
        if reading.is_unwritten(function):
            return "Not written yet."
        failures: list[Wrong] = []

        def passes(case: Case) -> None:
            if wrong := self.attempt(function, file, seed, case):
                failures.append(wrong)
                raise wrong

        test = hypothesis.given(CASES)(passes)
        for case in TYPICAL:
            test = hypothesis.example(case)(test)
        settings = hypothesis.settings(
            max_examples=self.examples,
            phases=[hypothesis.Phase.explicit, hypothesis.Phase.generate],
            report_multiple_bugs=False,
            suppress_health_check=list(hypothesis.HealthCheck),
            database=None,
            deadline=None,
            derandomize=False,
        )
        try:
            hypothesis.seed(seed)(settings(test))()
        except Wrong, hypothesis.errors.Flaky:
            return self.diagnosis(function, file, failures[0])
        return None

    def attempt(self, function: Function, file: str, seed: int, case: Case) -> Wrong | None:
        def yours(*args: Any) -> Any:
            copies = copied(args)
            try:
                with self.watching(file):
                    result = function(*copies)
            except Wrong:
                raise
            except (Exception, SystemExit) as error:
                raise Wrong(explained(error, file)) from error
            require(
                self.sheet.startswith("Lesson") or unchanged(copies, args),
                "It changes an argument in place, as += and a[i] = b do. Work on a copy.",
            )
            return result

        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                self.check(yours, Draw(seed, case))
        except Wrong as wrong:
            return wrong
        except Exception as error:
            return Wrong(f"Its result does not have the form that the docstring gives ({error}).")
        return None

    @contextmanager
    def watching(self, file: str) -> Iterator[None]:
        """Refuse a call to a function for the same job, under whatever name it was imported."""
        solution = reading.solutions().get(self.name)
        called = []

        def on_call(code: CodeType, offset: int) -> Any:
            module = sys._getframe(1).f_globals.get("__name__")
            name = f"{module}.{code.co_qualname}".removeprefix("ocrl.")
            barred = any(f"{name}.".startswith(f"{other}.") for other in self.barred)
            if name.startswith("grading.") and "." not in code.co_qualname:
                barred |= sys._getframe(2).f_code.co_filename == file  # the tests' own answers
            if solution and code.co_name == self.name and code.co_filename != file:
                barred |= Path(code.co_filename).resolve() == solution.path
            if barred and code.co_filename != file:
                called.append(name)
            return sys.monitoring.DISABLE  # once is enough for each function

        sys.monitoring.use_tool_id(MONITOR, "grader")
        sys.monitoring.register_callback(MONITOR, sys.monitoring.events.PY_START, on_call)
        sys.monitoring.set_events(MONITOR, sys.monitoring.events.PY_START)
        sys.monitoring.restart_events()
        try:
            yield
        finally:
            sys.monitoring.free_tool_id(MONITOR)
            if called:
                raise Wrong(f"It calls {called[0]}, which does the same job. Write it yourself.")

    def symptoms(self, function: Function, file: str) -> list[Symptom]:
        return [symptom(self.attempt(function, file, 0, case)) for case in TYPICAL]

    def diagnosis(self, function: Function, file: str, wrong: Wrong) -> str:
        if wrong.got is None:  # it says all that there is to say
            return str(wrong)
        seen = self.symptoms(function, file)
        known = json.loads(SYMPTOMS.read_text(encoding="utf-8")).get(self.name, [])
        named = [mistake for mistake, *signs in known if all(map(alike, seen, signs, strict=True))]
        if named:
            return " Or: ".join(dict.fromkeys(named))
        if outside := numbers_from_outside(function):
            return f"{wrong} Should `{outside[0]}` really come from outside the function?"
        return str(wrong)


REGISTERED: dict[str, Exercise] = {}


def graded(sheet: str, points: int, barred: str = "", examples: int = 20) -> Function:
    """Turn test_NAME(yours, draw), a check of the function NAME on one problem, into a test."""

    def as_test(check: Function) -> Function:
        name = check.__name__.removeprefix("test_")
        exercise = REGISTERED[name] = Exercise(sheet, name, points, check, barred.split(), examples)

        def test(submission: Submission) -> None:
            source, given, seed = submission
            function = source.run(name, given).get(name)
            if callable(function):
                fault = exercise.judge(function, str(source.path), seed)
            elif error := source.broken.get(name):
                said = getattr(error, "msg", error)
                fault = f"It cannot be defined ({type(error).__name__}: {said})."
            else:
                fault = f"The file defines no function `{name}`."
            if fault and "NameError" in fault and source.unread:
                fault += f" The file has a syntax error: {source.unread[0]}."
            if fault:
                pytest.fail(fault, pytrace=False)

        return test

    return as_test


@cache
def exercises() -> dict[str, Exercise]:
    for path in sorted(HERE.glob("test_*.py")):
        import_module(f"grading.{path.stem}")
    return REGISTERED


def self_check(function: Function) -> str:
    """For `@exercise`, on new problems each time."""
    if not (exercise := exercises().get(function.__name__)):
        return f"{function.__name__}: No exercise has this name, so it is not checked."
    fault = exercise.judge(function, function.__code__.co_filename, secrets.randbelow(10**6))
    return f"{exercise.name}: {fault or 'Right.'}"


def numbers_from_outside(function: Function) -> list[str]:
    """The global numbers and arrays that it reads, such as the `dt` of an experiment."""
    if not inspect.isfunction(function):
        return []
    read = inspect.getclosurevars(function).globals
    numbers = [name for name, value in read.items() if isinstance(value, float | int | np.ndarray)]
    return [name for name in numbers if not name.isupper()]  # a CONSTANT is meant to be global


def copied(value: Any) -> Any:
    """With new arrays. What autograd is following stays as it is."""
    if isinstance(value, tuple | list):
        return getattr(type(value), "_make", type(value))(map(copied, value))
    return value.copy() if isinstance(value, np.ndarray) else value


def unchanged(copy: Any, original: Any) -> bool:
    if isinstance(original, tuple | list):
        return len(copy) == len(original) and all(map(unchanged, copy, original, strict=True))
    return np.array_equal(copy, original) if isinstance(original, np.ndarray) else copy is original
