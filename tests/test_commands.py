"""The command line, end to end, and the loop through files that a lab goes round."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ocrl
from ocrl.commands import ablation, machines
from ocrl.extensions import mbrl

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


def command(*words, out):
    code = ocrl.main([*map(str, words), "--out", str(out)])
    return code, json.loads((out / "summary.json").read_text()) if code < 2 else None


def test_cartpole_from_the_shell(tmp_path):
    done = subprocess.run(
        [sys.executable, ROOT / "ocrl.py", "cartpole"], cwd=tmp_path, capture_output=True, text=True
    )
    out = tmp_path / "results" / "cartpole"
    summary = json.loads((out / "summary.json").read_text())
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines()[-1].startswith("Reached the goal")
    assert (
        summary["cost"] == pytest.approx(61.21266, rel=0.01) and summary["first_success_s"] < 16.7
    )
    for name in ("learning_curve.png", "model_error.png", "transition.png", "episodes.gif"):
        assert (out / name).stat().st_size > 10_000
    model, plan = ocrl.load_model(out / "model.npz"), ocrl.load_controller(out / "controller.npz")
    assert np.allclose(model(plan.x[9], plan.u[9]), plan.x[10], atol=0.01)
    columns = ["--positions", "s", "theta1", "--velocities", "ds", "dtheta1", "--controls", "u"]
    code, fitted = command(
        "fit", out / "episodes.csv", *columns, "--angles", "theta1", out=tmp_path
    )
    assert code == 0 and max(fitted["rms_error"]["model"][3]) < 0.005


def test_help_loads_nothing_slow():
    script = "import sys, ocrl; ocrl._parser().format_help(); sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == 0


@pytest.mark.parametrize(
    "words",
    [
        "cartpole --noise 1e-3 --seed 3 --activation tanh",
        "cartpole --prior --dt 0.04",
        "pendulum --known-model --planner ilqr",
        "triple --known-model",
        "sidestep --dt 0.02",
        "double",
    ],
)
def test_tasks_are_achieved(words, tmp_path):
    code, summary = command(*words.split(), "--no-plots", out=tmp_path)
    assert code == 0 and summary["held_goal"]
    assert summary["cost"] < 1.05 * summary["true_model_cost"]
    if "--prior" in words:
        assert ocrl.load_model(tmp_path / "model.npz")([0, 0, 0, 0], [0]) == pytest.approx(
            0, abs=0.01
        )


def test_a_known_model_is_drawn_without_learning_figures(tmp_path):
    assert command("pendulum", "--known-model", out=tmp_path)[0] == 0
    written = {path.name for path in tmp_path.iterdir()}
    assert written == {"controller.npz", "episodes.gif", "summary.json", "transition.png"}


def test_a_failure_exits_non_zero_and_says_why(tmp_path, capsys):
    code, summary = command("cartpole", "--known-model", "--dt", "2.5", out=tmp_path)
    assert code == 1 and not summary["success"]
    assert "not achieved" in capsys.readouterr().out.splitlines()[-1]


@pytest.mark.parametrize(
    ("dt", "words"), [("0", "dt must be positive"), ("1e-9", "past the limit")]
)
def test_bad_options(dt, words, tmp_path, capsys):
    assert command("cartpole", "--dt", dt, out=tmp_path)[0] == 2
    assert words in capsys.readouterr().err


def test_ctrl_c_saves_the_episodes_and_the_controller(tmp_path, monkeypatch):
    def interrupt(episodes, plan):
        if len(episodes) > 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(mbrl, "_converged", interrupt)
    code, summary = command("pendulum", out=tmp_path)
    recording = ocrl.read_recording(tmp_path / "episodes.csv", positions=["theta"], controls=["u"])
    assert code == 1 and summary["reason"] == "interrupted"
    assert len(recording.time) == sum(e["steps"] + 1 for e in summary["episodes"])
    assert ocrl.load_controller(tmp_path / "controller.npz").u.shape == (120, 1)


def test_compare(tmp_path, monkeypatch):
    variants = {
        name: ablation.VARIANTS[name] for name in ("everything on", "no DARE hand-over (36)")
    }
    monkeypatch.setattr(ablation, "VARIANTS", variants)
    assert command("compare", "--seeds", 1, out=tmp_path)[0] == 0
    assert re.search(r"on \| 1 of 1.*\n.*\(36\) \| 0 of 1", (tmp_path / "compare.md").read_text())
    assert (tmp_path / "compare.png").exists()


def test_a_policy_command(tmp_path):
    assert command("lqr", out=tmp_path)[0] == 0
    assert (tmp_path / "policy.npz").exists() and list(tmp_path.glob("*.png"))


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
