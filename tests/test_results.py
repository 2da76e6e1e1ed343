"""A results folder holds one whole run, old or new, and files that are not ours stay."""

import json
import os
import time
from pathlib import Path

import pytest
from problems import command

import ocrl
from ocrl import dynamics, plots
from ocrl.commands import demos

QUICK = "pendulum", "--known-model"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def as_0_2_0_wrote_it(out):
    summary = json.loads((out / "summary.json").read_text())
    del summary["sha256"]
    (out / "summary.json").write_text(json.dumps(summary))


def interrupt(*args, **keywords):
    raise KeyboardInterrupt


@pytest.fixture
def out(tmp_path):
    """A run with a model and episodes, beside files of the user's."""
    command("cartpole", "--shortcut", "--planner", "collocation", "--no-plots", out=tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "plan.png").write_text("mine too")
    return tmp_path


@pytest.mark.parametrize("checksums", [True, False])
def test_a_second_run_removes_only_our_stale_files(out, checksums):
    summary = json.loads((out / "summary.json").read_text())
    assert summary["files"] == ["controller.npz", "episodes.csv", "model.npz"]
    if not checksums:
        as_0_2_0_wrote_it(out)
    assert command(*QUICK, "--no-plots", out=out)[0] == 0
    assert set(contents(out)) == {"controller.npz", "summary.json", "notes.txt", "plan.png"}


@pytest.mark.parametrize("name", ["model.npz", "summary.json", "episodes.csv", "transition.png"])
@pytest.mark.parametrize("mine", ["mine", "[1]", '{"success": true, "files": ["notes.txt"]}'])
def test_a_file_that_we_did_not_write_is_refused_before_the_run(tmp_path, name, mine, capsys):
    (tmp_path / name).write_text(mine)
    assert command("cartpole", out=tmp_path)[0] == 2
    printed = capsys.readouterr()
    assert name in printed.err and not printed.out and contents(tmp_path) == {name: mine.encode()}


@pytest.mark.parametrize("checksums", [True, False])
def test_a_file_of_ours_that_was_replaced_is_no_longer_ours(out, checksums, capsys):
    if not checksums:
        as_0_2_0_wrote_it(out)
    (out / "episodes.csv").write_text("mine")
    os.utime(out / "episodes.csv", (time.time() + 9,) * 2)
    model = (out / "model.npz").rename(out / "mine.npz")
    stay_hanging = model, "--start", 0, 3.1416, "--goal", 0.1, 3.1416, "--duration", 3, "--u-max", 5
    assert command(*QUICK, out=out)[0] == 2 and "episodes.csv" in capsys.readouterr().err
    assert command("plan", *stay_hanging, "--no-plots", out=out)[0] == 0
    assert (out / "episodes.csv").read_text() == "mine"


def test_a_file_that_appears_during_the_run_stays_and_so_does_the_run(tmp_path, monkeypatch):
    def write(*args, write=demos.write):
        (tmp_path / "controller.npz").write_text("mine")
        write(*args)

    monkeypatch.setattr(demos, "write", write)
    assert ocrl.main([*QUICK, "--no-plots", "--out", str(tmp_path)]) == 0
    assert contents(tmp_path) == {"controller.npz": b"mine"}
    assert ocrl.load_controller(tmp_path / "run-1" / "controller.npz").converged


@pytest.mark.filterwarnings("ignore:Learning stopped early")
def test_unfinished_runs_are_kept_beside_the_finished_one(out, monkeypatch, capsys):
    before = contents(out)
    for i, error in enumerate([KeyboardInterrupt, MemoryError], 1):

        def fail(*args, error=error):
            raise error

        monkeypatch.setattr(dynamics, "untrained", fail)
        assert command("cartpole", out=out)[0] == 1 and contents(out) == before
        assert set(contents(out / f"unfinished-{i}")) == {"episodes.csv", "summary.json"}
        assert f"unfinished-{i}" in capsys.readouterr().out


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
    assert ocrl.load_controller(*out.glob("draft-*/controller.npz")).converged


def test_ctrl_c_in_the_scoring_trial_is_no_verdict_and_loses_nothing(out, monkeypatch):
    before = contents(out)
    monkeypatch.setattr(ocrl.Plan, "__call__", interrupt)
    assert command(*QUICK, out=out)[0] == 130 and contents(out) == before
    assert (out / "unfinished-1" / "controller.npz").exists()


def test_ctrl_c_during_the_figures_keeps_the_results(tmp_path, monkeypatch):
    monkeypatch.setattr(plots, "animation", interrupt)
    code, summary = command(*QUICK, "--format", "svg", out=tmp_path)
    assert code == 0 and summary["files"] == ["controller.npz", "transition.svg"]
    assert "<svg" in (tmp_path / "transition.svg").read_text()
