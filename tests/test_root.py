"""The five root files are a whole program, and the commands run the code that the guides cite."""

import inspect
import json
import pkgutil
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import ocrl

ROOT = Path(__file__).parent.parent
FILES = ["ocrl.py", "dynamics.py", "ilqr.py", "deep_oc.py", "plots.py"]
ALONE = """
import json
import autograd.numpy as np
import deep_oc, ocrl, plots

from ocrl import *
run, optimum = ocrl.cartpole(0), ocrl.true_plan()
plots.learning_curve(run.episodes, optimum.cost).savefig("2.png")
plots.model_error(run.episodes, optimum, ["cart", "pole"]).savefig("3.png")
policy = deep_oc.learn_policy(lambda q, v: np.sum(q**2 + v**2, axis=-1), [-1], [1], seed=0)
costs = [episode.cost for episode in run.episodes]
print(json.dumps([ocrl.__file__, run.success, costs, optimum.cost, policy([[0.5], [1]]).tolist()]))
"""
TRACED = """
import json, runpy, sys
called = set()
sys.settrace(lambda frame, *_: called.add(frame.f_code))
try:
    sys.argv.pop(0)
    runpy.run_path(sys.argv[0], run_name="__main__")
except SystemExit as exit:
    assert not exit.code
print(json.dumps([(code.co_filename, code.co_qualname) for code in [*called]]))
"""


def python(script, *words, cwd):
    """What the script prints last. -E keeps the project off its path."""
    line = [sys.executable, "-E", "-c", script, *map(str, words)]
    done = subprocess.run(line, cwd=cwd, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()[:-1], json.loads(done.stdout.splitlines()[-1])


def traced(*words, out):
    """What a command prints, and every function that it calls, as a file and a name."""
    lines, called = python(TRACED, ROOT / "ocrl.py", *words, "--out", out, cwd=ROOT)
    return lines, {(Path(file).resolve(), name) for file, name in called}


def cited(guide):
    """The functions in the last column of a guide's table of equations."""
    rows = re.findall(r"^\| (?:\(|Algorithm).*\|(.*)\|$", (ROOT / "docs" / guide).read_text(), re.M)
    found = set()
    for name in re.findall(r"`(\w+\.[\w.]+)(?<!\.py)`", " ".join(rows)):
        thing = pkgutil.resolve_name("ocrl." + name.removeprefix("ocrl."))
        found.add((Path(inspect.getfile(thing)).resolve(), thing.__qualname__))
    return found


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    out = tmp_path_factory.mktemp("cartpole")
    return out, *traced("cartpole", out=out)


def test_cartpole_from_the_shell_and_from_the_five_files_alone(command, tmp_path):
    out, lines, called = command
    summary = json.loads((out / "summary.json").read_text())
    assert "ReLU network" in lines[0] and lines[-1].startswith("Reached the goal")
    assert summary["cost"] == pytest.approx(61.21266, rel=0.03) and summary["first_success_s"] < 20
    for name in ("learning_curve.png", "model_error.png", "transition.png", "episodes.gif"):
        assert (out / name).stat().st_size > 10_000
    model, plan = ocrl.load_model(out / "model.npz"), ocrl.load_controller(out / "controller.npz")
    assert type(model) is ocrl.Model and len(model.sizes) == 4
    assert model(plan.x[9], plan.u[9]) == pytest.approx(plan.x[10], abs=0.01)
    assert len(functions := cited("model-based-rl.md")) > 25 and functions <= called

    columns = ["--positions", "s", "theta1", "--velocities", "ds", "dtheta1", "--controls", "u"]
    words = ["fit", str(out / "episodes.csv"), *columns, "--angles", "theta1", "--no-plots"]
    assert ocrl.main([*words, "--out", str(tmp_path / "fit")]) == 0
    fitted = json.loads((tmp_path / "fit" / "summary.json").read_text())
    assert max(fitted["rms_error"]["model"][3]) < 0.005

    (alone := tmp_path / "alone").mkdir()
    for name in FILES:
        shutil.copy(ROOT / name, alone)
    _, (file, success, costs, optimum, velocities) = python(ALONE, cwd=alone)
    assert Path(file).parent.samefile(alone) and success
    assert costs == [episode["cost"] for episode in summary["episodes"]]
    assert optimum == pytest.approx(61.21266)
    assert all((alone / name).stat().st_size > 10_000 for name in ("2.png", "3.png"))
    gain = 0.7807764  # the root of 1 - k / 2 - k^2
    assert [v for (v,) in velocities] == pytest.approx([-gain / 2, -gain], rel=1e-3)


def test_the_policy_command_runs_what_its_guide_cites(tmp_path):
    _, called = traced("lqr", out=tmp_path)
    assert (tmp_path / "policy.npz").exists() and (tmp_path / "lqr.png").exists()
    assert json.loads((tmp_path / "summary.json").read_text())["acceleration_error"] < 0.01
    assert len(functions := cited("deep-optimal-control.md")) > 4 and functions <= called


@pytest.mark.parametrize("settings", [{"paper": True}, {"shortcut": False, "planner": "ilqr"}])
def test_mbrl_learns_a_users_plant_with_the_roots_functions(settings):
    task = ocrl.Task(x0=[1, 0], goal=0, dt=0.1, steps=20, cost=lambda x, u: x @ x + u @ u)
    task, called = replace(task, u_bounds=(-0.5, 0.5)), set()
    mbrl = ocrl.mbrl  # its first use imports modules, which the trace would count as calls
    sys.settrace(lambda frame, *_: called.add(frame.f_code))
    try:
        mbrl(ocrl.rk4(lambda x, u: [x[1], u[0]], 0.1), task, max_episodes=7, **settings)
    finally:
        sys.settrace(None)
    called = {(Path(code.co_filename).resolve(), code.co_qualname) for code in called}
    left_out = {name for _, name in cited("model-based-rl.md") - called}
    assert left_out == {"cart_pole", "swing_up", "Problem.holding_control"}  # it is overridden
    assert not {file.stem for file, _ in called} & {"training", "priors", "collocation"}


def test_importing_loads_no_folder_and_using_leaves_autograd_as_it_was():
    script = """
import json, sys
from autograd.numpy.numpy_boxes import ArrayBox
def classes():
    return [sorted(vars(ArrayBox)), len(ArrayBox.type_mappings)]
before = classes()
import ocrl, ocrl.plots, ocrl.deep_oc
folders = [name for name in sys.modules if name.startswith(("ocrl.ext", "ocrl.com"))]
task = ocrl.Task(x0=1, dt=1, steps=2, cost=lambda x, u: x @ x + u @ u)
assert ocrl.ilqr(lambda x, u: x + u, task).converged and callable(ocrl.deep_oc)
print(json.dumps([folders, classes() == before]))
"""
    assert python(script, cwd=ROOT)[1] == [[], True]


@pytest.mark.parametrize("bad", [{"activation": "gelu"}, {"units": 0}, {"dt": 0}, {"noise": -1}])
def test_cartpole_names_a_bad_argument(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        ocrl.cartpole(**bad)


def test_the_worker_processes_of_a_command_can_load_its_script():
    script = "import runpy; print(len(runpy.run_path('ocrl.py', run_name='__mp_main__')))"
    assert python(script, cwd=ROOT)[1] > 0


def test_every_public_name_resolves():
    assert all(callable(getattr(ocrl, name)) for name in ocrl.__all__)
    assert set(ocrl.__all__) <= set(dir(ocrl)) and not hasattr(ocrl, "nothing")
