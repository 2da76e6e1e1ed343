"""What the figures show, and how often a notebook shows them."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient
from problems import command

import ocrl
from ocrl import plots
from ocrl.commands import (
    demos,
    everywhere,
    everywhere_plots,
    machines,
    policy_demos,
    policy_plots,
    results,
)
from ocrl.ilqr import ilqr, shortened

ROOT = Path(__file__).parent.parent


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def iterates():
    return demos.iterates(0.05)


@pytest.fixture(scope="module")
def episode(iterates):
    """Of 5 s."""
    return ocrl.Plant(*ocrl.swing_up(0.05)).follow(iterates[0])


def test_figures_have_the_papers_symbols_and_files_keep_their_names():
    cart = ["$q_0$ (m)", "$q_1$ (rad)", r"$\dot{q}_0$ (m/s)", r"$\dot{q}_1$ (rad/s)", "$u$ (m/s²)"]
    assert machines.labels("cartpole") == cart
    assert machines.labels("pendulum") == [cart[1], cart[3], "$u$ (rad/s²)"]
    assert machines.labels("triple")[3] == "$q_3$ (rad)"
    assert machines.column_names("cartpole") == ["s", "theta1", "ds", "dtheta1", "u"]


@pytest.mark.parametrize(
    ("errors", "shown", "named"),
    [
        ((3e-8, 0.3), ["pole"], ["cart"]),
        ((0.3, 3e-8), ["cart"], ["pole"]),
        ((0.03, 0.3), ["cart", "pole"], []),
        ((3e-8, 3e-8), ["cart", "pole"], ["cart", "pole"]),
    ],
)
def test_an_acceleration_that_is_exact_is_named_not_drawn(errors, shown, named, iterates, episode):
    f, shares = ocrl.swing_up(0.05)[0], np.array([0, 0, *errors])
    learned = replace(episode, model=lambda x, u: f(x, u) + shares * (f(x, u) - x))
    figure = plots.model_error([episode, learned], iterates[-1], ["cart", "pole"])
    assert [ax.get_ylabel() for ax in figure.axes[::2]] == [f"error of {name}" for name in shown]
    assert [name for name in ("cart", "pole") if name in figure.get_suptitle()] == named
    percent = [100 * errors[name == "pole"] for name in shown]
    drawn = [ax.lines[0].get_ydata()[0] for ax in figure.axes[1::2]]
    assert drawn == pytest.approx(percent, rel=1e-3)


@pytest.mark.parametrize(("count", "marked"), [(4, []), (12, [50]), (20, [50, 72])])
def test_the_learning_curve_fills_its_axis_and_tells_the_papers_times(count, marked, episode):
    (ax,) = plots.learning_curve([episode] * count, None, demos.PAPERS_TIMES).axes
    assert 5 * count < ax.get_xlim()[1] < 1.1 * 5 * count
    assert "50 s" in ax.get_title() and "72 s" in ax.get_title()
    assert [line.get_xdata()[0] for line in ax.lines[1:]] == marked


def test_the_iterates_are_those_of_one_run_of_ilqr(iterates):
    f, problem = ocrl.swing_up(0.05)
    whole = ilqr(f, shortened(problem, 0.4), None, np.zeros((40, 1)), 100, ocrl.Settings.accuracy)
    along, costs = plots.iterates(iterates, 1, "angle").axes
    counts = [plan.iterations for plan in iterates]
    assert counts[:5] == [0, 1, 2, 4, 8] and counts[-1] == whole.iterations
    on_the_way = [whole.history[i - 1] for i in counts[1:]]
    assert [plan.cost for plan in iterates[1:]] == pytest.approx(on_the_way, rel=1e-12)
    assert list(costs.lines[-1].get_ydata()) == [iterates[0].cost, *whole.history]
    lines = along.lines[: len(iterates)]
    for line, plan in zip(lines, iterates, strict=True):
        assert np.array_equal(line.get_ydata(), plan.x[:, 1])
    assert iterates[0].x[:, 1] == pytest.approx(np.pi) and abs(iterates[-1].x[-1, 1]) < 0.15
    assert np.all(np.diff([sum(line.get_color()) for line in lines]) < 0)  # ever darker


def test_cartpole_writes_the_iterates_and_knows_them_as_its_own(tmp_path):
    code, summary = command("cartpole", "--known-model", "--dt", 0.05, out=tmp_path)
    assert code == 0 and "iterates.png" in summary["files"]
    assert not results.foreign(tmp_path, summary["files"])
    assert "iterates.png" not in results.outputs("pendulum", ["png"])


def test_the_comparison_shows_the_cost_from_the_shove_on():
    system, upright = everywhere.system_of("pendulum"), np.zeros((2, 2))
    gains = {"firm": [30, 8], "soft": [15, 3], "idle": [0, 0]}
    laws = {name: lambda x, K=K: -x @ np.transpose([K]) for name, K in gains.items()}
    shown = {
        name: everywhere.trial("pendulum", lambda k, x, law=law: law(x), upright, shove=0.3)
        for name, law in laws.items()
    }
    figure = everywhere_plots.comparison(system, shown)
    assert "q_1" in figure.get_supylabel()
    for line, (name, law) in zip(figure.axes[4].lines, laws.items(), strict=True):
        _, (J,) = system.follow(law, np.array([[0, 0.3]]), 99, system.discount)
        one_step = np.exp(-system.discount * system.dt)  # the shove takes effect after it
        assert line.get_ydata()[[0, -1]] == pytest.approx([0, one_step * J])
        assert ("fails" if name == "idle" else "recovers") in line.get_label()


def test_the_noise_figure_shows_one_draw_and_the_cost_of_all():
    walks = np.random.default_rng(0).normal(size=(policy_demos.STEPS, 20, 2)).cumsum(axis=0)
    paths = {"policy": walks, "tracker": np.abs(walks), "replanning": 2 * walks}
    costs = {"policy": 2.0, "tracker": 2.2, "replanning": 1.9}
    summary = {"noise": 0.5, "cost": costs, "seconds_per_step": costs}
    runs = {name: SimpleNamespace(q=q) for name, q in paths.items()}
    side, paid = policy_plots._noise(SimpleNamespace(summary=summary, data={"runs": runs})).axes
    policy, tracker, replanning = (line.get_ydata() for line in side.lines)
    assert np.array_equal(tracker, np.abs(policy)) and np.array_equal(replanning, 2 * policy)
    assert policy[40] < 0 and "q_0" in side.get_ylabel()
    assert "\n0% of runs" in side.lines[1].get_label()
    assert [bar.get_height() for bar in paid.patches] == pytest.approx([0, 10, -5])
    costs |= {"tracker": 2.00001, "replanning": 2.00002}
    tie = policy_plots._noise(SimpleNamespace(summary=summary, data={"runs": runs})).axes[1]
    assert tie.get_ylim()[1] >= 1


SETUP = """
import matplotlib.pyplot as plt
import ocrl
from IPython.display import HTML
plt.rcParams["font.size"] = 7
task = ocrl.Task(x0=1, dt=1, steps=2, cost=lambda x, u: x @ x + u @ u)
plan = ocrl.ilqr(lambda x, u: x + u, task)
draw = lambda x: [[0, 0], [x[0], 1]]
"""
CELLS = [
    (SETUP, []),
    ("ocrl.plot(plan)", ["still"]),
    ("plt.plot([1, 2]);", ["still"]),
    ("figure = ocrl.plot(plan)", ["still"]),
    ("figure", ["still"]),
    ("ocrl.plot(plan)\nn = 1", ["still"]),
    ("plt.plot([1, 2])\nocrl.plot(plan)", ["still", "still"]),
    ("ocrl.plot(plan).savefig('plan.png')\nplt.show()", ["still"]),
    ("ocrl.animate(plan, draw)", ["movie"]),
    ("movie = ocrl.animate(plan, draw)", ["movie"]),
    ("movie.save('plan.gif', 'pillow', dpi=20)", []),
    ("ocrl.animate(plan, draw)\nn = 1", ["movie"]),
    ("HTML(ocrl.animate(plan, draw).to_jshtml())", ["movie"]),
    ("plt.plot([1, 2]);", ["still"]),
    ("assert plt.rcParams['font.size'] == 7 and plt.rcParams['axes.spines.top']", []),
]


def test_a_notebook_shows_each_picture_once(tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(c) for c, _ in CELLS])
    NotebookClient(notebook, timeout=60).execute(cwd=tmp_path)
    kinds = {"image/png": "still", "text/html": "movie"}
    for cell, (source, expected) in zip(notebook.cells, CELLS, strict=True):
        formats = [name for output in cell.outputs for name in output.get("data", ())]
        assert [kinds[name] for name in formats if name in kinds] == expected, source
        assert len(cell.outputs) == len(expected), source


def test_a_script_keeps_its_figures_open_for_show(iterates):
    figure, movie = ocrl.plot(iterates[0]), ocrl.animate(iterates[0], lambda x: [[0, 0], x[:2]])
    figure._repr_html_()  # as a notebook does whose figures have windows of their own
    assert plt.get_fignums() == [figure.number, movie.figure.number]
    movie.to_jshtml()
    assert plt.fignum_exists(movie.figure.number)


def test_the_benchmarks_load_without_the_resource_module():
    """As on Windows. Other tests import them."""
    script = "import sys; sys.modules['resource'] = None; import everywhere, policies"
    script += "; print(policies.peak_memory())"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT / "benchmarks", capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("not measured\n", "")
