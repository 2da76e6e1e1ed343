"""Grade a lesson or an assignment: one script or notebook, or a folder of them into a CSV file.

This runs the students' code with your rights, so use an account or a machine that may come to harm.
"""

import argparse
import csv
import multiprocessing
import os
import re
import secrets
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import fmean
from threading import Event
from typing import NamedTuple

os.environ.setdefault("OMP_NUM_THREADS", "1")  # before NumPy loads
os.environ["MPLBACKEND"] = "Agg"

import reading

try:
    import pytest
    from grading.judging import Exercise, exercises
except ModuleNotFoundError as error:
    sys.exit(f"The grader needs {error.name}. In the clone of ocrl, run: pip install '.[course]'")

INTERRUPTED = Event()


class Mark(NamedTuple):
    exercise: Exercise
    fault: str | None

    @property
    def points(self) -> int:
        return 0 if self.fault else self.exercise.points


def exercises_of(source: reading.Source) -> list[Exercise]:
    """Those of the latest sheet that the file holds, since it may hold earlier work as well."""
    sheets: dict[str, list[Exercise]] = {}
    for exercise in exercises().values():
        sheets.setdefault(exercise.sheet, []).append(exercise)
    shares = {t: fmean(e.name in source.names for e in sheet) for t, sheet in sheets.items()}
    titled = [title for title in sheets if f"# {title}:" in source.text]
    held = titled or [title for title in sheets if shares[title] >= min(0.5, max(shares.values()))]
    if not (titled or any(shares.values())):
        raise ValueError("it has neither the title nor a function of any lesson or assignment")
    return sheets[max(held, key=lambda title: (title.startswith("Assignment"), title))]


def run_test(arguments: list[str], folder: str, pipe: Connection) -> None:
    """In a process of its own: run one test in silence, and send what it found wrong."""

    class Reporter:
        def pytest_runtest_makereport(self, call: pytest.CallInfo) -> None:
            if call.excinfo or call.when == "call":
                pipe.send(call.excinfo and (str(call.excinfo.value) or call.excinfo.typename))

    os.chdir(folder)
    for stream in 1, 2:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    pytest.main([*arguments, "--capture=no"], plugins=[Reporter()])


def fault_of(exercise: Exercise, options: list[str], seconds: float) -> str | None:
    test = f"{exercise.check.__code__.co_filename}::test_{exercise.name}"
    answer, pipe = multiprocessing.Pipe(duplex=False)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, answer:
        process = multiprocessing.Process(target=run_test, args=([test, *options], folder, pipe))
        with pipe:
            process.start()
        try:
            if answer.poll(seconds):
                return answer.recv()
            return f"It did not finish in {seconds:g} s. Is there a loop that never ends?"
        except EOFError, BrokenPipeError:
            return "It made Python quit or crash."
        finally:
            process.kill()
            process.join()
            if INTERRUPTED.is_set():
                raise KeyboardInterrupt


def grade(path: Path, seed: int, seconds: float) -> list[Mark]:
    """Once a function has failed, ours replaces it, so that it costs only its own points."""
    source = reading.Source(path)
    marks: list[Mark] = []
    for exercise in exercises_of(source):
        failed = {mark.exercise.name for mark in marks if mark.fault}
        options = [f"--submission={source.path}", f"--seed={seed}"]
        fault = fault_of(exercise, [*options, f"--ours={' '.join(failed)}"], seconds)
        # It may rely on a quirk of the student's own function, such as the order of its results.
        if fault and any(s.reads & failed for s in source.needed_for(exercise.name, set())):
            fault = fault_of(exercise, options, seconds) and fault
        marks.append(Mark(exercise, fault))
    return marks


def totals(marks: list[Mark]) -> tuple[int, int]:
    return sum(mark.points for mark in marks), sum(mark.exercise.points for mark in marks)


def grade_file(path: Path, seed: int, seconds: float) -> None:
    marks = grade(path, seed, seconds)
    print(f"{marks[0].exercise.sheet}, on problems from seed {seed}")
    for mark in marks:
        score = f"{mark.points}/{mark.exercise.points}"
        print(f"{mark.exercise.name:>20}  {score}  {mark.fault or 'Right.'}")
    if any(mark.fault and mark.exercise.name not in reading.solutions() for mark in marks):
        print("Our solution is not here to stand in, so a wrong function fails its callers too.")
    print("{} of {} points".format(*totals(marks)))


def grade_folder(folder: Path, out: Path, seed: int, seconds: float) -> None:
    """A row for each script and notebook, also in the folders within."""
    found = [p.relative_to(folder) for p in sorted(folder.rglob("*")) if p.is_file()]
    found = [p for p in found if not any(part.startswith((".", "__")) for part in p.parts[:-1])]
    files = [p for p in found if p.suffix.lower() in reading.SUFFIXES and p.name[0] != "."]
    if not files:
        raise ValueError("it holds no .py or .ipynb file")
    if out.exists():
        raise ValueError(f"{out} exists already. Move it away, or name another file with --out")
    out.parent.mkdir(parents=True, exist_ok=True)
    for file in sorted(set(found) - set(files)):
        print(f"{file}: skipped, since it is no script or notebook")

    def row(file: Path) -> dict[str, str | int]:
        cells: dict[str, str | int] = {"file": as_text(file.as_posix()), "seed": seed}
        try:
            marks = grade(folder / file, seed, seconds)
        except (OSError, ValueError) as error:
            print(f"{file}: not graded, since {error}")
            return cells | {"feedback": as_text(f"Not graded, since {error}.")}
        points, possible = totals(marks)
        print(f"{file}, {marks[0].exercise.sheet}: {points} of {possible} points")
        feedback = " | ".join(f"{m.exercise.name}: {m.fault}" for m in marks if m.fault)
        cells |= {"sheet": marks[0].exercise.sheet, "points": points, "out of": possible}
        return cells | {m.exercise.name: m.points for m in marks} | {"feedback": as_text(feedback)}

    with ThreadPoolExecutor(os.process_cpu_count()) as pool:
        try:
            rows = list(pool.map(row, files))
        except KeyboardInterrupt:
            INTERRUPTED.set()
            for process in multiprocessing.active_children():
                process.kill()
            raise
    functions = [name for name in exercises() if any(name in cells for cells in rows)]
    columns = ["file", "sheet", "points", "out of", *functions, "seed", "feedback"]
    with open(out, "x", encoding="utf-8-sig", errors="replace", newline="") as table:
        writer = csv.DictWriter(table, columns, quoting=csv.QUOTE_NONNUMERIC)
        writer.writeheader()
        writer.writerows(rows)
    count = sum("points" in cells for cells in rows)
    print(f"Graded {count} of {len(rows)} files on problems from seed {seed}, into {out}.")


def as_text(cell: str) -> str:
    """An apostrophe stops a spreadsheet from reading a formula, also where ; separates cells."""
    return re.sub(r'(^|[;\t\r\n])(?=[\s"]*[=+@-])', r"\1'", cell)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="a .py or .ipynb file, or a folder of them")
    parser.add_argument("--seed", type=int, help="of the problems (default: a new one each time)")
    parser.add_argument("--seconds", type=float, default=20, help="for each function (default: 20)")
    parser.add_argument("--out", type=Path, help="a folder's CSV (default: grades.csv in it)")
    args = parser.parse_args()
    seed = secrets.randbelow(10**6) if args.seed is None else args.seed
    if seed < 0 or not 0 < args.seconds <= 3600:
        parser.error("--seed must be at least 0, and --seconds above 0 and at most 3600")
    if args.out and not args.path.is_dir():
        parser.error("--out is for a folder of files")
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    tests = {exercise.check.__module__ for exercise in exercises().values()}
    multiprocessing.set_forkserver_preload(["__main__", "matplotlib.pyplot", *tests])
    try:
        if args.path.is_dir():
            grade_folder(args.path, args.out or args.path / "grades.csv", seed, args.seconds)
        else:
            grade_file(args.path, seed, args.seconds)
    except KeyboardInterrupt:
        sys.exit("Interrupted, so no grades were written.")
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot grade {args.path}: {getattr(error, 'strerror', None) or error}.")


if __name__ == "__main__":
    main()
