"""A results folder holds one whole run, old or new, and files that are not ours stay."""

import json
from pathlib import Path

import pytest
from problems import command

from ocrl import plots
from ocrl.commands import demos

QUICK = "pendulum", "--known-model"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def interrupt(*args, **keywords):
    raise KeyboardInterrupt


@pytest.fixture
def out(tmp_path):
    """A run with a model and episodes, beside files of the user's."""
    command("cartpole", "--shortcut", "--planner", "collocation", "--no-plots", out=tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "plan.png").write_text("mine too")
    return tmp_path


@pytest.mark.parametrize("listed", [True, False])
def test_a_second_run_removes_only_our_stale_files(out, listed):
    summary = json.loads((out / "summary.json").read_text())
    assert summary["files"] == ["controller.npz", "episodes.csv", "model.npz"]
    if not listed:
        del summary["files"]
        (out / "summary.json").write_text(json.dumps(summary))
    assert command(*QUICK, "--no-plots", out=out)[0] == 0
    assert set(contents(out)) == {"controller.npz", "summary.json", "notes.txt", "plan.png"}


def test_a_run_that_reads_the_last_one_keeps_it(out):
    move = ["--start", 0, 3.1416, "--goal", "-1e-1", 3.1416, "--duration", 3, "--u-max", 5]
    assert command("plan", out / "model.npz", *move, "--no-plots", out=out)[0] == 0
    assert {"model.npz", "episodes.csv", "controller.csv"} <= set(contents(out))


def test_an_early_ctrl_c_leaves_the_last_run(out, monkeypatch):
    before = contents(out)
    monkeypatch.setattr(demos, "write", interrupt)
    assert command(*QUICK, out=out)[0] == 130 and contents(out) == before


@pytest.mark.parametrize("failing", [2, 6])
def test_a_failed_swap_leaves_the_last_run(out, monkeypatch, failing):
    before, calls, replace = contents(out), iter(range(99)), Path.replace

    def flaky(source, target):
        if next(calls) == failing:
            raise PermissionError("open in a spreadsheet")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", flaky)
    assert command(*QUICK, "--no-plots", out=out)[0] == 2 and contents(out) == before


def test_ctrl_c_during_the_figures_keeps_the_results(tmp_path, monkeypatch):
    monkeypatch.setattr(plots, "animation", interrupt)
    code, summary = command(*QUICK, "--format", "svg", out=tmp_path)
    assert code == 0 and summary["files"] == ["controller.npz", "transition.svg"]
    assert "<svg" in (tmp_path / "transition.svg").read_text()
