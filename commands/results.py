"""A results folder holds one whole run. It is written aside, and then swapped in.

`summary.json` lists the files of the run, each with its checksum. Only those are ever replaced.
"""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

SUMMARY = "summary.json"
FORMATS = ("png", "pdf", "svg")
MACHINE = "controller.npz model.npz episodes.csv episodes.gif transition learning_curve model_error"
WRITES = {  # what each command may write; a name without a suffix is a figure
    "cartpole": f"{MACHINE} iterates",
    "lqr": "policy.npz lqr",
    "navigate": "policy.npz flow noise",
    "obstacle": "policy.npz obstacle",
    "arm": "policy.npz arm arm.gif",
    "everywhere": "policy.npz model.npz phase_plane comparison fan.gif",
    "fit": "model.npz prediction",
    "plan": "controller.csv controller.npz plan",
    "compare": "compare.md compare",
}


@dataclass(frozen=True)
class Result:
    """What a command found. It has written its data; the figures are drawn only if wanted."""

    summary: dict[str, Any]  # with its "success"
    sentence: str
    figures: Callable[[], Iterator[tuple[str, Any]]] | None  # names, and figures or animations
    inputs: Sequence[Path] = ()  # files that it read, which must outlast it
    finished: bool = True  # False after Ctrl-C or an error


def outputs(command: str, formats: Sequence[str]) -> list[str]:
    """The files that a command may write, with its figures in these formats, or without any."""
    names = WRITES.get(command, MACHINE).split()
    files = [name for name in names if "." in name and (formats or not name.endswith(".gif"))]
    return files + [f"{name}.{suffix}" for name in names if "." not in name for suffix in formats]


def foreign(out: Path, names: Sequence[str]) -> list[Path]:
    """The files in `out` that writing `names` would replace, although the last run lacks them."""
    ours = _last_run(out)
    return [out / name for name in (*names, SUMMARY) if (out / name).exists() and name not in ours]


def publish(result: Result, draft: Path, out: Path) -> Path:
    """Move the files in `draft` to `out`, and return where they went.

    They go to a new folder inside it if they would replace a file that is not ours, or if they are
    of a run that did not finish and would replace another run.
    """
    new = sorted(path.name for path in draft.iterdir())
    for path in result.inputs:
        if any(_same(path, out / name) for name in [*new, SUMMARY]):
            raise ValueError(f"the results would overwrite {path}; choose another --out")
    if foreign(out, new) or (_last_run(out) and not result.finished):
        stem = "run" if result.finished else "unfinished"
        out = next(path for i in count(1) if not (path := out / f"{stem}-{i}").exists())
        out.mkdir()
    old = _last_run(out)
    builds_on_it = any(_same(path, out / name) for path in result.inputs for name in old)
    kept = old - {*new, SUMMARY} if builds_on_it else set()
    files = {name: out / name for name in kept} | {name: draft / name for name in new}
    # A plan that blew up has an infinite cost, which JSON cannot hold.
    summary = json.loads(json.dumps(result.summary), parse_constant=lambda _: None)
    summary["files"] = sorted(files)
    summary["sha256"] = {name: _checksum(files[name]) for name in sorted(files)}
    (draft / SUMMARY).write_text(json.dumps(summary, indent=1) + "\n")
    aside = draft / "old"
    aside.mkdir()
    leaving = [(out / name, aside / name) for name in old - kept]
    _move_all(leaving + [(draft / name, out / name) for name in [*new, SUMMARY]])
    shutil.rmtree(aside)
    return out


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    """Move each source to its target or, on failure, none of them."""
    try:
        for source, target in moves:
            source.replace(target)
    except BaseException:
        for source, target in reversed(moves):
            if not source.exists() and target.exists():
                target.replace(source)
        raise


def _same(path: Path, other: Path) -> bool:
    return other.exists() and path.samefile(other)


def _checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _last_run(out: Path) -> set[str]:
    """The files in `out` that are as the last run wrote them, with its summary."""
    try:
        summary = dict(json.loads((out / SUMMARY).read_bytes()))
        listed = set(summary["files"])
        checksums = dict(summary.get("sha256", {}))
    except OSError, ValueError, TypeError, KeyError:  # there is none, or it is not ours
        return set()
    written = {name for command in WRITES for name in outputs(command, FORMATS)}
    if "success" not in summary or not listed <= written:
        return set()

    def unchanged(path: Path) -> bool:
        if path.name in checksums:
            return checksums[path.name] == _checksum(path)
        return path.stat().st_mtime <= (out / SUMMARY).stat().st_mtime  # 0.2.0 kept no checksums

    return {SUMMARY} | {name for name in listed if (out / name).is_file() and unchanged(out / name)}
