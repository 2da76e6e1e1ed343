"""What control courses set: no goal, tables, constraints, exact ends, MPC, and pictures."""

from dataclasses import replace

import autograd.numpy as anp
import courses
import matplotlib.pyplot as plt
import numpy as np
import pytest
from problems import Linear, pendulum
from systems import SYSTEMS

import ocrl

both = pytest.mark.parametrize("planner", [ocrl.ilqr, ocrl.collocation])
A, B = np.array([[1, 0.1], [0, 1]]), np.array([[0.005], [0.1]])
MASS = Linear(A, B, np.diag([1, 1, 0.01]), 100 * np.eye(2), np.array([5.0, 0.0]))
SLOW = {"constraints": lambda x, u: [-x[1] - 1.5, u[0] ** 2 - 9]}


@pytest.mark.parametrize("problem", courses.COURSES)
def test_the_course_problems(problem):
    f, task = problem()
    plan = ocrl.collocation(f, task)
    assert plan.converged and plan.cost == pytest.approx(courses.COURSES[problem], rel=1e-5)
    assert len(plan.history) == plan.iterations and plan.history[-1] == pytest.approx(plan.cost)
    episode = ocrl.simulate(f, plan, task)
    assert not episode.ending and np.allclose(episode.x, plan.x)
    if task.constraints:
        assert -1e-4 < max(map(task.constraints, plan.x, plan.u, strict=False)) <= 1e-6
    if task.final_equality:
        assert np.abs(task.final_equality(plan.x[-1])).max() <= 1e-6
        assert ocrl.simulate(f, plan, task, x0=[0.02, 0.02, 0, 0]).success


@both
def test_without_a_goal_there_is_no_control_past_the_horizon(planner, tmp_path):
    f, task = courses.table()
    planner(f, task).save(tmp_path / "plan.npz")
    plan = ocrl.load_controller(tmp_path / "plan.npz")
    assert plan.converged and plan.goal is None and plan.cost == pytest.approx(2371.036)
    with pytest.raises(ValueError, match="100 steps and no goal"):
        plan(100, task.x0)


@pytest.mark.parametrize(
    "target",
    [
        lambda k: np.sin(0.3 * np.arange(21))[k],
        lambda k: [0, 1][k > 9],
        lambda k: np.interp(k, [0, 20], [0, 2]) * np.ones(1),
    ],
)
def test_the_step_in_any_form_is_recorded_and_equals_a_table_of_states(target):
    task = ocrl.Task(
        x0=[0, 0], dt=0.1, steps=20, cost=lambda x, u, k: (x[0] - target(k)) ** 2 + 0.01 * u @ u
    )
    effects = np.array([[0.01 * max(k - j - 0.5, 0) for j in range(20)] for k in range(20)])
    wanted = np.append([target(k) for k in range(20)], np.zeros(20))
    u = np.linalg.lstsq(np.vstack([effects, 0.1 * np.eye(20)]), wanted)[0]
    assert np.allclose(ocrl.collocation(MASS.f, task).u[:, 0], u, atol=1e-3)


def test_a_waypoint_that_branches_on_the_step():
    def cost(x, u, k):
        return u @ u + 1e4 * (x[0] - 2) ** 2 if k == 10 else u @ u

    with pytest.warns(UserWarning, match="other operations at step 10"):
        plan = ocrl.ilqr(MASS.f, ocrl.Task(x0=[0, 0], dt=0.1, steps=20, cost=cost))
    assert plan.converged and plan.x[10, 0] == pytest.approx(2, abs=0.02)


def test_without_a_goal_a_guess_at_rest_can_bend_far_enough():
    f, task = courses.circle()
    assert ocrl.collocation(f, task, np.zeros((49, 2))).cost == pytest.approx(23.5993, rel=1e-4)


def test_a_table_that_is_too_short():
    f, task = courses.table()
    with pytest.raises(ValueError, match=r"cost.*k = 119.*a row"):
        ocrl.collocation(f, replace(task, steps=120))


def test_a_constraint_on_the_state_binds_the_last_one_too():
    task = ocrl.Task(
        x0=[0, 0], dt=0.1, steps=10, cost=lambda x, u: 0.01 * u @ u,
        final_cost=lambda x: (x[0] - 5) ** 2, constraints=lambda x, u: x[0] - 1,
    )  # fmt: skip
    assert ocrl.collocation(MASS.f, task).x[-1, 0] == pytest.approx(1, abs=1e-4)


def test_an_exact_end_where_no_cost_gives_the_states_a_scale():
    task = ocrl.Task(
        x0=[0, 0],
        dt=0.1,
        steps=20,
        cost=lambda x, u: 1e5 * u @ u,
        final_equality=lambda x: x - [1, 0],
    )
    plan = ocrl.collocation(MASS.f, task, np.zeros(20))
    assert plan.converged and plan.cost == pytest.approx(1.5e6, rel=0.01)


def test_what_cannot_be_kept_is_named():
    plan = ocrl.collocation(MASS.f, MASS.task(constraints=lambda x, u: [x[0] - 9, u[0] ** 2 + 1]))
    assert not plan.converged and "constraint 1 fails at step" in plan.reason
    plan = ocrl.collocation(MASS.f, MASS.task(u_bounds=(-1, 1), final_equality=lambda x: x))
    assert not plan.converged and "final_equality 0 fails at step 12" in plan.reason
    plan = ocrl.ilqr(MASS.f, MASS.task(60, **SLOW))
    assert (
        not plan.converged and "constraint 1 fails" in plan.reason and "collocation" in plan.reason
    )
    with pytest.raises(ValueError, match="collocation"):
        ocrl.mbrl(MASS.f, MASS.task(60, **SLOW), planner="ilqr")


def test_a_stalled_collocation_is_rescued():
    def f(x, u):  # Gymnasium's Pendulum-v1
        rate = anp.clip(x[1] + 0.05 * (15 * anp.sin(x[0]) + 3 * u[0]), -8, 8)
        return anp.array([x[0] + 0.05 * rate, rate])

    task = replace(
        pendulum(u_bounds=(-2, 2), steps=100, tolerance=None)[1],
        cost=lambda x, u: x[0] ** 2 + 0.1 * x[1] ** 2 + 0.001 * u @ u,
        final_cost=lambda x: 100 * x[0] ** 2 + 10 * x[1] ** 2,
    )
    starts = np.random.default_rng(0).uniform([-np.pi, -1], [np.pi, 1], (4, 2))
    for x0 in [*starts, [0.5627669, 0.16432578]]:
        assert ocrl.collocation(f, replace(task, x0=x0)).converged


def test_learning_keeps_the_constraints_on_the_plant():
    f = ocrl.rk4(lambda x, u: anp.array([x[1], u[0] - 0.5 * x[1] ** 3]), 0.1)
    task = MASS.task(60, u_bounds=(-5, 5), **SLOW)
    run = ocrl.mbrl(f, task, units=3, max_episodes=8)  # too few to be exact
    episode = ocrl.simulate(f, run.controller, task)
    assert run.success and episode.success and -1.5 <= episode.x[:, 1].min() < -1.3


def test_learning_without_a_goal():
    task = ocrl.Task(
        x0=[0, 0], dt=0.1, steps=60, u_bounds=(-3, 3),
        cost=lambda x, u, k: (x[0] - np.sin(0.1 * k)) ** 2 + 0.01 * u @ u,
    )  # fmt: skip
    f = ocrl.rk4(lambda x, u: anp.array([x[1], u[0] - anp.sin(x[0])]), 0.1)
    run, best = ocrl.mbrl(f, task), ocrl.collocation(f, task).cost
    assert run.success and ocrl.simulate(f, run.controller, task).cost < 1.03 * best


def test_mpc_is_the_lqr_where_nothing_binds_and_can_start_again():
    control = ocrl.mpc(MASS.f, MASS.task(40))
    for x0 in ([5, 0], [-1, 2]):
        episode = ocrl.simulate(MASS.f, control, MASS.task(30), x0=x0)
        assert np.allclose(episode.u, episode.x[:-1] @ MASS.lqr().T, rtol=0.01, atol=0.02)


def test_mpc_keeps_a_constraint_under_a_disturbance():
    f, task = courses.post()
    control = ocrl.mpc(f, replace(task, steps=25))
    wind = np.array([0, 0, 0, 0, -0.01, 0])
    episode = ocrl.simulate(lambda x, u: f(x, u) + wind, control, task, steps=90)
    assert not episode.ending and not control.failures and episode.x[-1, 0] > 3.8
    assert max(map(task.constraints, episode.x, episode.u, strict=False)) > -0.01


def test_mpc_follows_a_target_that_changes_past_its_first_horizon():
    task = ocrl.Task(
        x0=[0, 0], dt=0.1, steps=15, cost=lambda x, u, k: (x[0] - (k > 30)) ** 2 + 0.01 * u @ u,
        final_cost=lambda x, k: (x[0] - (k > 30)) ** 2,
    )  # fmt: skip
    x = ocrl.simulate(MASS.f, ocrl.mpc(MASS.f, task), task, steps=60).x[:, 0]
    assert abs(x[14]) < 1e-6 and x[30] > 0.3 and x[-1] == pytest.approx(1, abs=0.01)


def test_mpc_starts_from_its_last_plan_moved_on_by_the_steps_taken(monkeypatch):
    control = ocrl.mpc(MASS.f, MASS.task(20))
    control(0, MASS.x0)
    last = control.plan
    monkeypatch.setattr("ocrl.extensions.planning.mpc.quick_steps", lambda *args: True)
    assert control(2, last.x[2]) == pytest.approx(last.u[2])
    assert np.allclose(control.plan.x[:-2], last.x[2:])


def test_mpc_swings_up_on_wrapped_angles():
    f, task = pendulum()
    control = ocrl.mpc(f, task)
    episode = ocrl.simulate(f, lambda k, x: control(k, [np.angle(np.exp(1j * x[0])), x[1]]), task)
    assert episode.success and episode.cost == pytest.approx(30.697, rel=0.01)


def test_simulate_takes_a_policy_and_lets_errors_through():
    episode = ocrl.simulate(MASS.f, lambda x: MASS.lqr() @ x, MASS.task(200))
    assert episode.success and episode.cost == pytest.approx(MASS.riccati(200)[1])
    with pytest.raises(ZeroDivisionError):
        ocrl.simulate(MASS.f, lambda k, x: 1 / 0, MASS.task())


def test_pictures_of_any_result(tmp_path):
    task = MASS.task(30)
    run = ocrl.mbrl(MASS.f, task)
    episode = ocrl.simulate(MASS.f, run.controller, task, steps=40)
    axes = ocrl.plot(episode, ["$\\cost", "v", "u$"]).axes
    assert np.array_equal(axes[0].lines[0].get_ydata(), episode.x[:, 0]) and len(axes) == 3
    axes[0].figure.savefig(tmp_path / "names_stay_text.png")
    assert np.array_equal(
        ocrl.plot(run.controller).axes[2].lines[0].get_ydata(), run.controller.u[:, 0]
    )
    assert list(ocrl.plot(run).axes[0].lines[0].get_ydata()) == [e.cost for e in run.episodes]
    policy = ocrl.deep_oc(lambda q, v: q @ q + v @ v, -1, 1)
    assert ocrl.plot(policy).axes[0].lines[0].get_ydata()[0] == pytest.approx(0.81, abs=0.03)
    ocrl.animate(episode, lambda x: [[x[0], 0], [x[0], 1]]).save(
        tmp_path / "a.gif", "pillow", dpi=20
    )
    assert (tmp_path / "a.gif").stat().st_size > 2000
    with pytest.raises(ValueError, match=r"\(P, 2\)"):
        ocrl.animate(episode, lambda x: [1, 2, 3])
    plt.close("all")


@both
def test_the_holding_law_may_not_break_a_constraint(planner):
    forbidden = planner(MASS.f, MASS.task(40, constraints=lambda x, u: 0.5 - x[0]))
    assert not forbidden.converged and "goal itself" in forbidden.reason
    gap = MASS.task(3, constraints=lambda x, u: 0.2 - (x[0] - 1) ** 2)
    assert not planner(MASS.f, replace(gap, final_cost=None)).converged


@both
def test_a_cost_that_is_linear_in_the_control(planner):
    task = ocrl.Task(
        x0=[0, 0], dt=0.1, steps=20, u_bounds=(0, 1),
        cost=lambda x, u: 0.1 * u[0], final_cost=lambda x: -x[0],
    )  # fmt: skip
    assert planner(MASS.f, task).cost == pytest.approx(-0.5, abs=1e-4)


@both
def test_a_constant_in_the_cost_changes_nothing(planner):
    f, task = pendulum()
    offset = planner(f, replace(task, cost=lambda x, u: task.cost(x, u) + 1e5))
    assert offset.cost - 120e5 == pytest.approx(30.697, abs=0.01)


def test_a_parked_car_without_a_goal_gets_going():
    f, task = SYSTEMS["car"]
    task = replace(task, goal=None, steps=40, cost=lambda x, u: 0.01 * u @ u)
    assert max(planner(f, task).cost for planner in (ocrl.ilqr, ocrl.collocation)) < 10  # of 80
    assert abs(ocrl.simulate(f, ocrl.mpc(f, task), task, steps=80).x[-1, 1]) < 1


@pytest.mark.parametrize("steps", [50, 60, 80])
def test_an_obstacle_exactly_on_the_line(steps):
    f, task = courses.post()
    task = replace(
        task, steps=steps, constraints=lambda x, u: 0.5 - (x[0] - 2) ** 2 - (x[1] - 1) ** 2
    )
    assert ocrl.collocation(f, task).converged


def test_constraints_in_tables_of_n_rows_with_steps_that_have_no_limit():
    limit = np.where(np.arange(10) > 4, 1.0, np.inf)
    task = ocrl.Task(
        x0=[0, 0], dt=0.1, steps=10, cost=lambda x, u: 0.01 * u @ u,
        final_cost=lambda x: (x[0] - 5) ** 2, constraints=lambda x, u, k: x[0] - limit[k],
    )  # fmt: skip
    assert ocrl.collocation(MASS.f, task).x[-1, 0] == pytest.approx(1, abs=1e-4)
    with pytest.raises(ValueError, match="at most 0"):
        ocrl.collocation(MASS.f, replace(task, constraints=lambda x, u: x[0] >= 2))


def test_mpc_sees_a_constraint_come_on_and_a_setpoint_move():
    target = np.zeros(1)
    task = ocrl.Task(
        x0=[0, 0], dt=0.1, steps=15, cost=lambda x, u: (x[0] - target[0]) ** 2 + 0.01 * u @ u,
        constraints=lambda x, u, k: (k > 20) * u[0] ** 2 - 1,
    )  # fmt: skip
    control = ocrl.mpc(MASS.f, task)

    def operator(k, x):
        target[0] = -2 * (k > 25)
        return control(k, x)

    episode = ocrl.simulate(MASS.f, operator, task, steps=80)
    assert episode.success and episode.x[-1, 0] == pytest.approx(-2, abs=0.05)
    assert episode.u.min() < -0.9 and not control.failures


def test_mpc_meets_a_step_that_cannot_be_recorded_like_the_others():
    task = ocrl.Task(
        x0=[1, 1], dt=0.1, steps=8, cost=lambda x, u, k: x[0 if k < 12 else 1] ** 2 + 0.01 * u @ u
    )
    assert ocrl.simulate(MASS.f, ocrl.mpc(MASS.f, task), task, steps=20).x[-1, 1] == pytest.approx(
        0, abs=0.02
    )


def test_a_third_parameter_that_is_not_the_step():
    with pytest.raises(ValueError, match=r"\(x, u, dt\) would get the step"):
        ocrl.ilqr(lambda x, u, dt: x + dt * u, MASS.task())
