"""The command line, end to end, and the loop through files that a lab goes round."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from problems import command

import ocrl
from ocrl.commands import ablation
from ocrl.commands.demos import demonstrate
from ocrl.dynamics import Model
from ocrl.extensions.learning.learner import ExtendedLearner as Learner

ROOT = Path(__file__).parent.parent


def test_help_loads_no_plotting():
    script = "import sys, ocrl.commands.cli; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == 0


@pytest.mark.parametrize(
    "words",
    [
        "cartpole --shortcut --noise 1e-3 --seed 3 --activation tanh",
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


def test_cartpole_fails_with_the_networks_output_zeroed(monkeypatch):
    monkeypatch.setattr(Model, "f_hat", lambda self, weights, x, u: 0 * x[..., :2])
    assert not any(e.success for e in demonstrate("cartpole", max_episodes=7).run.episodes)


def test_a_known_model_is_drawn_without_learning_figures(tmp_path):
    assert command("pendulum", "--known-model", out=tmp_path)[0] == 0
    written = {path.name for path in tmp_path.iterdir()}
    assert written == {"controller.npz", "episodes.gif", "summary.json", "transition.png"}


def test_a_failure_exits_non_zero_and_says_why(tmp_path, capsys):
    code, summary = command(
        "triple", "--known-model", "--planner", "ilqr", "--dt", "0.05", out=tmp_path
    )
    assert code == 1 and not summary["success"]
    assert "not achieved" in capsys.readouterr().out.splitlines()[-1]


@pytest.mark.parametrize(
    ("dt", "words"), [("0", "dt must be positive"), ("1e-9", "past the limit")]
)
def test_bad_options(dt, words, tmp_path, capsys):
    assert command("cartpole", "--dt", dt, out=tmp_path)[0] == 2
    assert words in capsys.readouterr().err


def test_ctrl_c_saves_the_episodes_and_the_controller(tmp_path, monkeypatch):
    def interrupt(self, model, last, data):
        if last:
            raise KeyboardInterrupt
        return plan(self, model, last, data)

    plan = Learner.plan
    monkeypatch.setattr(Learner, "plan", interrupt)
    code, summary = command("pendulum", "--shortcut", out=tmp_path)
    recording = ocrl.read_recording(tmp_path / "episodes.csv", positions=["theta"], controls=["u"])
    assert code == 1 and summary["reason"] == "interrupted"
    assert len(recording.time) == sum(e["steps"] + 1 for e in summary["episodes"])
    assert ocrl.load_controller(tmp_path / "controller.npz").u.shape == (120, 1)


def test_compare(tmp_path, monkeypatch):
    variants = {name: ablation.VARIANTS[name] for name in ("everything on", "no network")}
    monkeypatch.setattr(ablation, "VARIANTS", variants)
    assert command("compare", "--seeds", 1, out=tmp_path)[0] == 0
    assert re.search(r"on \| 1 of 1.*\n.*network \| 0 of 1", (tmp_path / "compare.md").read_text())
    assert (tmp_path / "compare.png").exists()


def test_as_printed_is_also_scored_against_eulers_rule_on_the_true_equations():
    summary = demonstrate("cartpole", paper=True, max_episodes=1).summary
    assert 1.02 < summary["euler_model_cost"] / summary["true_model_cost"] < 1.05
