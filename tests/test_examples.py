"""Every example runs and shows what it says, and the lessons' checks name what is wrong."""

import re
import runpy
import sys
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from assignments import course
from autograd import grad, jacobian
from grading.judging import exercises

EXAMPLES = Path(__file__).parents[1] / "examples"
LESSONS = sorted(path.stem for path in EXAMPLES.glob("[0-9]_*.py"))


@pytest.fixture(autouse=True)
def as_a_new_process():
    course.stand_ins.clear()


def verdict(name, answer):
    """None for a right answer."""
    return exercises()[name].judge(answer, __file__, seed=0)


# ---- The examples: each function below judges the variables that its script leaves behind


def shows_lqr(g):
    A, B, K, P, Q, R = (g[name] for name in "ABKPQR")
    np.testing.assert_allclose(P, Q + K.T @ R @ K + (A + B @ K).T @ P @ (A + B @ K))
    np.testing.assert_allclose(g["gains"][0], K, rtol=1e-3)
    np.testing.assert_allclose(g["plan"].K - K, 0, atol=1e-6)
    short, *_, long = (line.get_ydata() for line in g["right"].lines)
    assert short.max() > 1 and abs(long[-1]) < 0.01


def shows_ilqr(g):
    assert g["plan"].converged
    assert np.abs(g["runs"]["feedback"][0][g["task"].steps :]).max() < 0.05
    assert abs(g["runs"]["open loop"][0][g["task"].steps, 0]) > 1


def shows_fit_a_model(g):
    plain, structured, mean = g["errors"].values()
    near = np.abs(g["angles"] - np.pi) < 0.5
    assert max(error[near].max() for error in g["errors"].values()) < 0.3
    assert plain.max() > 3 * structured.max() > 9 * mean.max()
    np.testing.assert_allclose(g["forecast"], g["test"].x, atol=0.02)


def shows_learning_loop(g):
    run = g["run"]
    planned = [e for e in run.episodes if e.plan is not None]
    assert run.success and not planned[0].success
    assert min(e.cost for e in planned if e.success) < 1.1 * g["known"].cost
    assert not all(e.kept.all() for e in planned)
    assert min(abs(e.x[-1, 0]) for e in planned) < 0.05


def shows_euler_lagrange(g):
    roots = g["false_gain"], g["best_gain"]
    assert max(map(g["loss"], roots)) < 1e-20 < 1 < g["loss"](0.0)
    gains = np.array([-2 * policy([0.5]).item() for policy in g["printed"]])
    assert all(np.abs(gains - root).min() < 0.01 for root in roots)
    assert -2 * g["policy"]([0.5]).item() == pytest.approx(g["best_gain"], rel=1e-3)


def shows_two_goals(g):
    (tracked, q_tracked), (learned, q_learned) = g["runs"].values()
    np.testing.assert_allclose(g["plan"].x[-1, :2], [1, 0], atol=0.05)
    assert learned < 0.97 * tracked
    assert np.abs(g["without"] + g["term"]).max() < 0.05 * np.abs(g["without"]).max()
    assert np.mean(q_tracked[-1, :, 0] < 0) < 0.1 and 0.3 < np.mean(q_learned[-1, :, 0] < 0) < 0.7


def shows_plan_or_mpc(g):
    tracked, replanned = g["runs"].values()
    assert g["plan"].converged and "constraint 0 fails" in tracked.outcome
    assert replanned.success and not g["mpc"].failures
    np.testing.assert_allclose(g["guess"][1][:10], g["replanned"].u[:10], atol=0.01)


def shows_own_system(g):
    plan, run = g["plan"], g["run"]
    assert plan.converged and plan.u.shape[1] == 2 and run.success
    np.testing.assert_allclose(g["tanks"](g["goal"], g["u_goal"]), 0, atol=1e-12)
    assert min(e.cost for e in run.episodes if e.success) == pytest.approx(plan.cost, rel=0.02)


def shows_gymnasium_plant(g):
    assert g["run"].success and np.abs(g["x"]).max() < 0.02
    assert sum(len(e.u) for e in g["run"].episodes) <= 600
    assert np.all(np.abs(g["ends"]) < [0.15, 0.5])
    episode, env = g["run"].episodes[-1], g["gymnasium"].make("Pendulum-v1")
    env.reset(seed=1)
    env.unwrapped.state = np.array([np.pi, 0.0])
    for x, u in zip(episode.x[1:], episode.u, strict=True):  # the record is one unbroken run
        env.step(u.astype(np.float32))
        np.testing.assert_allclose(env.unwrapped.state, x, atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*non-interactive")
@pytest.mark.parametrize("name", sorted({p.stem for p in EXAMPLES.glob("*.py")} - {"answers"}))
def test_example(name, tmp_path, monkeypatch, capsys):
    if name == "gymnasium_plant":
        pytest.importorskip("gymnasium")
    monkeypatch.chdir(tmp_path)
    try:
        variables = runpy.run_path(str(EXAMPLES / f"{name}.py"))
    finally:
        plt.close("all")
    globals()["shows_" + name.lstrip("0123456789_")](variables)
    if name in LESSONS:
        assert capsys.readouterr().out.count("Not written yet") == 1
        assert plt.imread(f"{name}.png").std() > 0.05
        figure = variables["fig"]
        assert figure.legends or all(ax.get_legend() for ax in figure.axes)
        assert "Our code stands in for" in figure.get_suptitle()
        assert figure.axes[0].get_ylabel() and figure.axes[-1].get_xlabel()
        assert all(ax.lines for ax in figure.axes)


def test_without_gymnasium_the_example_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    with pytest.raises(SystemExit, match="pip install gymnasium"):
        runpy.run_path(str(EXAMPLES / "gymnasium_plant.py"))


@pytest.mark.filterwarnings("ignore:.*non-interactive")
def test_the_students_answer_draws_the_lessons_figure(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    lesson = (EXAMPLES / "1_lqr.py").read_text(encoding="utf-8")
    script = tmp_path / "mine.py"
    wrong = "return np.full((B.shape[1], len(A)), 7.0), P"
    script.write_text(lesson.replace("raise NotImplementedError", wrong), encoding="utf-8")
    variables = runpy.run_path(str(script))
    plt.close("all")
    assert set(variables["left"].lines[0].get_ydata()) == {7}
    assert not variables["fig"].get_suptitle()
    assert "riccati_step: K has wrong values" in capsys.readouterr().out


# ---- The self-checks: answers as a student would write them, right unless a keyword spoils them


def riccati_step(A, B, Q, R, P, sign=-1, r=1, q=1, gain=1, flip=False, K_T=False):
    A = A.T if flip else A
    Q_xx, Q_ux, Q_uu = q * Q + A.T @ P @ A, B.T @ P @ A, r * R + B.T @ P @ B
    K = sign * np.linalg.solve(Q_uu, Q_ux)
    return K.T if K_T else K, Q_xx + gain * (K.T @ (Q_ux + Q_uu @ K) + Q_ux.T @ K)


def control(plan, k, x, sign=1, forward=1, clip=True, late=0, ahead=0, hold=1):
    if k < len(plan.u) + late:
        u = sign * plan.K[k] @ (x - plan.x[k + ahead]) + forward * plan.u[k]
    else:
        u = plan.K_hold @ (x - plan.goal) + hold * plan.u_goal
    return np.clip(u, *plan.u_bounds) if clip else u


def difference(x, dv, dt, share=0.5, state=0):
    return state * x + np.concatenate([dt * (x[len(dv) :] + share * dv), dv])


def surprising(model, x, u, epsilon, scale=True, power=1, total=np.sum, keep=np.greater):
    errors = np.array([x[k + 1] - model(x[k], u[k]) for k in range(len(u))])[:, x.shape[1] // 2 :]
    errors = errors / model.outputs.spread if scale else errors
    return keep(total(errors**2, axis=1) ** power, epsilon)


def residual(cost, policy, q, discount, sign=-1, lam=1, flip=False, frozen=False):
    v = policy(q)
    dp_dq = jacobian(lambda q: grad(cost, 1)(q, v if frozen else policy(q)))(q)
    dp_dt = (dp_dq.T if flip else dp_dq) @ v
    return grad(cost, 0)(q, v) + sign * dp_dt + lam * discount * grad(cost, 1)(q, v)


def noise_term(momentum, q, sigma, factor=-0.5, power=2, coordinates=None):
    second = jacobian(jacobian(momentum))(q)
    return factor * sigma**power * sum(second[:, i, i] for i in range(coordinates or len(q)))


def shifted(x, u, measured, first=True, roll=False, swap=False):
    x, u = (np.roll(a, -1, axis=0) if roll else np.vstack([a[1:], a[-1]]) for a in (x, u))
    x[0] = measured if first else x[0]
    return (u, x) if swap else (x, u)


ANSWERS = [riccati_step, control, difference, surprising, residual, noise_term, shifted]
MISTAKES = [
    (shifted, {"first": False}, "measured state"),
    (shifted, {"roll": True}, "np.roll"),
    (shifted, {"swap": True}, "order is wrong"),
    (noise_term, {"factor": -5}, "10 times the right value"),
    (riccati_step, {"sign": 1}, "K lacks the minus"),
    (riccati_step, {"gain": -1}, "yours raises P"),
    (riccati_step, {"r": 0}, "includes R"),
    (riccati_step, {"q": 0}, "includes Q"),
    (riccati_step, {"gain": 0}, "Q_xx alone"),
    (riccati_step, {"flip": True}, "A is transposed"),
    (riccati_step, {"K_T": True}, "needs (2, 3). Is it transposed?"),
    (riccati_step, {"q": 7}, "P has wrong values"),
    (control, {"sign": -1}, "feedback of (18) is +K"),
    (control, {"sign": 0}, "open loop"),
    (control, {"forward": 0}, "adds the planned control"),
    (control, {"ahead": 1}, "of the same step"),
    (control, {"hold": 0}, "adds u_goal"),
    (control, {"clip": False}, "clip u"),
    (control, {"late": 1}, "An index does not fit"),
    (difference, {"share": 0}, "Euler's rule"),
    (difference, {"share": 1}, "the new velocity"),
    (difference, {"state": 1}, "not the next state"),
    (surprising, {"keep": np.less}, "wrong way round"),
    (surprising, {"scale": False}, "divide the error"),
    (surprising, {"power": 0.5}, "the squared norm"),
    (surprising, {"total": np.mean}, "their mean"),
    (residual, {"lam": 0}, "the discount adds"),
    (residual, {"lam": -1}, "lambda p is added"),
    (residual, {"sign": 0}, "subtract dp/dt"),
    (residual, {"sign": 1}, "dp/dt is subtracted"),
    (residual, {"flip": True}, "A transpose"),
    (residual, {"frozen": True}, "through the policy"),
    (noise_term, {"factor": 0.5}, "wrong sign"),
    (noise_term, {"factor": -1}, "lack the half"),
    (noise_term, {"power": 1}, "lack the square"),
    (noise_term, {"coordinates": 1}, "one coordinate only"),
]


@pytest.mark.parametrize("answer", ANSWERS)
def test_a_check_passes_the_right_answer(answer):
    assert verdict(answer.__name__, answer) is None


def test_checks_pass_other_ways_to_the_right_answer():
    def by_differences(p, q, sigma, h=1e-3):
        return (
            -(sigma**2) / 2 * sum(p(q + e) - 2 * p(q) + p(q - e) for e in h * np.eye(len(q))) / h**2
        )

    def in_place(plan, k, x):
        u = control(plan, k, x)
        x -= plan.goal
        plan.u[:] = 0
        return list(u)

    assert verdict("noise_term", by_differences) is verdict("control", in_place) is None


def test_a_call_to_the_librarys_own_answer_does_not_pass():
    assert "It calls ilqr.Plan.__call__" in verdict("control", lambda plan, k, x: plan(k, x))


@pytest.mark.parametrize(("answer", "mistake", "diagnosis"), MISTAKES)
def test_a_check_names_the_mistake(answer, mistake, diagnosis):
    assert diagnosis in verdict(answer.__name__, partial(answer, **mistake))


@pytest.mark.parametrize("answer", ANSWERS)
def test_a_check_explains_a_function_without_a_usable_result(answer):
    check = partial(verdict, answer.__name__)
    assert check(lambda *args: None).startswith("It returns nothing")
    assert "1 / 0)` (ZeroDivisionError" in check(lambda *args: 1 / 0)
    assert re.search("has the shape|must return these", check(lambda *args: 0))
    assert "must be one array of numbers" in check(lambda *args: [[1], "two"])


@pytest.mark.parametrize(
    ("name", "attempt", "diagnosis"),
    [
        ("riccati_step", lambda A, B, Q, R, P: B @ P @ A, "is a transpose missing"),
        ("riccati_step", lambda A, B, Q, R, P: B.T @ P @ A / R, "use @ and solve"),
        ("control", lambda plan, k, x: plan.K[k] * x, "take the place of @"),
        ("control", lambda plan, k, x: max(plan.u[k], 0), "np.clip"),
        ("difference", lambda x, dv, dt: np.concatenate(dv, dv), "np.concatenate([a, b])"),
        ("residual", lambda cost, policy, q, discount: grad(policy)(q), "use jacobian"),
    ],
)
def test_a_check_puts_an_error_into_words(name, attempt, diagnosis):
    assert diagnosis in verdict(name, attempt)
