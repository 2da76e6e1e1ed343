"""A results folder holds one whole run. It is written aside, and then swapped in."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# A summary lists its run's files. One that lacks the list is known by a key, and may have these.
UNLISTED = {
    "true_model_cost": "episodes.csv model.npz controller.npz episodes.gif transition.png"
    " learning_curve.png model_error.png",
    "rms_error": "model.npz prediction.png",
    "outside_data_s": "controller.csv controller.npz plan.png",
    "variants": "compare.md compare.png",
}


@dataclass(frozen=True)
class Result:
    """What a command found. It has written its data; the figures are drawn only if wanted."""

    summary: dict[str, Any]  # with its "success"
    sentence: str
    figures: Callable[[], Iterator[tuple[str, Any]]] | None  # names, and figures or animations
    inputs: Sequence[Path] = ()  # files that it read, which must outlast it


def draw(result: Result, draft: Path, suffix: str) -> None:
    from matplotlib import rc_context  # slow to import, and not needed with --no-plots
    from matplotlib.figure import Figure

    from ocrl import plots

    with rc_context(plots.STYLE):
        for name, picture in result.figures() if result.figures else ():
            path = draft / f"{name}.{suffix if isinstance(picture, Figure) else 'gif'}"
            try:
                plots.save(picture, path)
            except BaseException:
                path.unlink(missing_ok=True)
                raise


def publish(result: Result, draft: Path, out: Path) -> None:
    """Replace the last run in `out` by the files in `draft`, or on failure leave it as it was."""
    new, old = sorted(path.name for path in draft.iterdir()), _files_of_last_run(out)
    for path in result.inputs:
        if any(_same(path, out / name) for name in [*new, "summary.json"]):
            raise ValueError(f"the results would overwrite {path}; choose another --out")
    builds_on_it = any(_same(path, out / name) for path in result.inputs for name in old)
    listed = sorted({*new, *old}) if builds_on_it else new
    # A plan that blew up has an infinite cost, which JSON cannot hold.
    summary = json.loads(json.dumps(result.summary), parse_constant=lambda _: None)
    (draft / "summary.json").write_text(json.dumps(summary | {"files": listed}, indent=1) + "\n")
    (aside := draft / "old").mkdir()
    leaving = ["summary.json", *{*new, *old}.difference(listed).union(new)]
    moves = [(out / name, aside / name) for name in leaving if (out / name).is_file()]
    moves += [(draft / name, out / name) for name in [*new, "summary.json"]]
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


def _files_of_last_run(out: Path) -> list[str]:
    try:
        summary = dict(json.loads((out / "summary.json").read_bytes()))
        unlisted = " ".join(names for key, names in UNLISTED.items() if key in summary)
        names = summary.get("files", unlisted.split()) if "success" in summary else []
        return [path.name for path in out.iterdir() if path.name in names]
    except (OSError, ValueError, TypeError):  # there is none, or it is not ours
        return []
