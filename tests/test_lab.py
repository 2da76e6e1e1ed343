"""The loop through files that a lab goes round: record, fit, plan, run."""

import re
from pathlib import Path

import numpy as np
import pytest
from problems import command

import ocrl
from ocrl.commands import machines

ROOT = Path(__file__).parent.parent
LOGS = ROOT.parent / "shared" / "logs"
needs_logs = pytest.mark.skipif(
    not LOGS.is_dir(), reason="the recordings in ../shared/logs are absent"
)
COLUMNS = [
    "--positions",
    "angle",
    "--velocities",
    "rate",
    "--controls",
    "torque",
    "--angles",
    "angle",
]


def record(path, control, seconds, rng):
    """The rig: the simulated pendulum, with noisy sensors and a wrapping encoder."""
    f, task = machines.builtin("pendulum")
    x, rows = task.x0, []
    for time in task.dt * np.arange(round(seconds / task.dt)):
        seen = x + rng.normal(0, 1e-3, 2)
        seen[0] = (seen[0] + np.pi) % (2 * np.pi) - np.pi
        u = np.atleast_1d(control(time, seen))
        rows.append([time, *seen, *u])
        x = f(x, u)
    np.savetxt(path, rows, delimiter=",", header="time,angle,rate,torque", comments="")
    return np.array(rows)


def test_the_loop_through_files_swings_up(tmp_path):
    rig = {}  # the rig's program is the one in the manual
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/files.md").read_text(), re.S)[1], rig)
    rng, files = np.random.default_rng(0), [tmp_path / "0.csv"]
    pushes = rng.uniform(-3, 3, 20)
    record(files[0], lambda time, x: pushes[int(time / 0.3)], 6, rng)
    for turn in range(1, 6):
        command("fit", *files, *COLUMNS, "--no-plots", out=tmp_path / "fit")
        goal = ["--start", np.pi, "--goal", 0, "--duration", 6, "--u-max", 3.5]
        _, summary = command("plan", tmp_path / "fit/model.npz", *goal, out=tmp_path / "plan")
        assert summary["outside_data_s"] or turn > 1
        files.append(tmp_path / f"{turn}.csv")
        rows = record(files[-1], rig["load_controller"](tmp_path / "plan/controller.csv"), 9, rng)
        assert np.abs(rows[:, 3]).max() <= 3.5
        if np.all(np.abs(rows[-40:, 1:3]) < [0.15, 0.5]):
            return
    pytest.fail("no swing-up in five rounds")


@pytest.mark.parametrize(("gain", "offset", "noise"), [(0, 0, 0), (0, 0, 1e-4), (0.5, 2, 0)])
def test_fit_says_when_a_controls_effect_is_unknown(gain, offset, noise, tmp_path, capsys):
    rng = np.random.default_rng(0)
    record(tmp_path / "idle.csv", lambda t, x: offset + gain * x[1] + noise * rng.normal(), 6, rng)
    assert command("fit", tmp_path / "idle.csv", *COLUMNS, out=tmp_path)[0] == 1
    assert "not good enough to plan on" in capsys.readouterr().out


def test_fit_from_arrays_without_velocities_at_two_rates():
    rng, recordings = np.random.default_rng(0), []
    for dt in (0.01, 0.02):
        f, task = machines.builtin("pendulum", dt)
        u, x = np.repeat(rng.uniform(-3, 3, 20), round(0.4 / dt)), [task.x0]
        for u_k in u[:-1]:
            x.append(f(x[-1], u_k))
        recordings.append(ocrl.Recording(dt * np.arange(len(u)), np.array(x)[:, 0], u))
    fit = ocrl.fit(recordings, angles=[0])
    assert fit.good and fit.model.dt == 0.02
    assert np.allclose(fit.model([2.5, 1], [1]), f([2.5, 1], [1]), atol=5e-3)


def test_fit_never_overwrites_its_input(tmp_path, capsys):
    record(path := tmp_path / "summary.json", lambda time, x: 1.0, 6, np.random.default_rng(0))
    before = path.read_bytes()
    assert command("fit", path, *COLUMNS, out=tmp_path)[0] == 2
    assert "overwrite" in capsys.readouterr().err and path.read_bytes() == before


@needs_logs
def test_the_real_pendulum(tmp_path):
    columns = "--positions position --velocities velocity --controls torque --angles position"
    files = [LOGS / f"pendulum_{name}.csv" for name in ("energy_shaping", "sac", "ilqr")]
    code, summary = command("fit", *files[:2], *columns.split(), "--test", files[2], out=tmp_path)
    errors = {
        name: rows[summary["ahead_s"].index(0.2)][0] for name, rows in summary["rms_error"].items()
    }
    assert code == 0 and errors["model"] < 0.08
    assert errors["linear"] == pytest.approx(0.21, abs=0.01)
