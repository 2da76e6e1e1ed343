"""What users hand us. Each gets the right result, or an error that names the cause."""

from dataclasses import replace

import autograd.numpy as anp
import numpy as np
import pytest
from problems import Linear, pendulum, random_linear, simulate
from systems import SYSTEMS

import ocrl
from ocrl.ilqr import dare, wrap

both = pytest.mark.parametrize("planner", [ocrl.ilqr, ocrl.collocation])
A, B = np.array([[1, 0.1], [0, 1]]), np.array([[0.005], [0.1]])
MASS = Linear(A, B, np.eye(3), np.eye(2), np.array([1.0, 0.0]))


def linear(A, B, x0, steps=30, C=None, **more):
    A, B = np.array(A, dtype=float), np.array(B, dtype=float)
    system = Linear(A, B, np.eye(sum(B.shape)) if C is None else C, np.eye(len(A)), np.array(x0))
    return system, system.task(steps, **more)


@both
def test_integers_lists_and_scalars(planner):
    task = ocrl.Task(
        x0=(1, 0), goal=[0, 0], dt=0.1, steps=30, u_bounds=[-1, 1], u_goal=0,
        cost=lambda x, u: x @ x + 1 * u**2, final_cost=lambda x: x @ x,
    )  # fmt: skip
    plan = planner(
        lambda x, u: [x[0] + 0.1 * x[1] + 0.005 * u[0], x[1] + 0.1 * u[0]], task, [0] * 30
    )
    assert plan.cost == pytest.approx(MASS.bounded_least_squares(30, -1, 1)[1])
    assert plan(0, [1, 0]) == pytest.approx(plan.u[0])


def test_functions_of_the_wrong_shape():
    with pytest.raises(ValueError, match=r"dynamics.*\(3,\).*\(2,\)"):
        ocrl.ilqr(lambda x, u: anp.append(x, u), MASS.task())
    with pytest.raises(ValueError, match=r"cost\(x, u\).*\(2,\).*one number"):
        ocrl.ilqr(MASS.f, replace(MASS.task(), cost=lambda x, u: x**2))


@both
@pytest.mark.parametrize("steps", [2, 3, 20])
@pytest.mark.parametrize(
    "cost",
    [
        lambda x, u: anp.sum(x**2) + anp.sum(u**2),
        lambda x, u: x @ np.eye(2) @ x + u.T @ u,
        lambda x, u: anp.dot(x, x) + anp.mean(u**2),
        lambda x, u: x[0] ** 2 + x[1] ** 2 + u[0] ** 2,
    ],
)
def test_costs_that_reduce_over_everything(planner, steps, cost):
    plan = planner(MASS.f, replace(MASS.task(steps), cost=cost))
    assert plan.cost == pytest.approx(MASS.riccati(steps)[1])


@both
@pytest.mark.parametrize("bounds", [(-1e-4, 1e-4), (0, None), ([-1, 0.1], [0.2, 0.3])])
def test_a_guess_on_the_bounds(planner, bounds):
    system = random_linear(4, 3, 2)
    task = system.task(u_bounds=bounds)
    plan = planner(system.f, task, np.tile(task.u_bounds[0], (12, 1)))
    assert plan.cost == pytest.approx(system.bounded_least_squares(12, *task.u_bounds)[1], rel=1e-6)
    assert np.allclose(simulate(system.f, plan, task.x0, 12), plan.x)


@both
def test_a_control_that_is_fixed_or_has_no_effect(planner):
    system, task = linear(A, np.hstack([B, 0 * B]), [1, 0], C=np.diag([1.0, 1, 1, 0]))
    for bounds in (None, ([-9, 0], [9, 0])):
        plan = planner(system.f, replace(task, u_bounds=bounds))
        assert plan.cost == pytest.approx(MASS.riccati(30)[1], rel=1e-6)
        assert plan.converged and np.allclose(plan.K_hold[0], MASS.lqr(), atol=1e-4)


@both
@pytest.mark.parametrize("growth", [1.02, 2.0])
def test_an_unstable_plant_over_2000_steps(planner, growth):
    system, task = linear([[growth, 0.1], [0, growth]], B, [1, 0], 2000)
    plan = planner(system.f, task, np.zeros(2000))
    assert plan.converged and plan.cost == pytest.approx(system.riccati(2000)[1], rel=1e-6)


@both
def test_one_step_no_iterations_and_a_short_guess(planner):
    assert planner(MASS.f, MASS.task(1)).cost == pytest.approx(MASS.riccati(1)[1])
    plan = planner(MASS.f, MASS.task(), iterations=0)
    assert not plan.converged and "limit of iterations" in plan.reason and np.isfinite(plan.cost)
    with pytest.raises(ValueError, match=r"\(11, 1\).*\(12, 1\)"):
        planner(MASS.f, MASS.task(), np.zeros((11, 1)))


@both
@pytest.mark.parametrize("start", [np.pi, -np.pi, 3 * np.pi, 3.1416])
def test_the_same_pose_by_another_angle(planner, start):
    f, task = pendulum(x0=[start, 0])
    plan = planner(f, task)
    x = simulate(f, plan, [start, 0], 200, sense=lambda x: wrap(x, [0]))
    assert plan.cost == pytest.approx(30.697, rel=1e-3)
    assert np.abs(wrap(x[-1], [0])).max() < 1e-3


@both
def test_a_goal_out_of_reach_or_no_equilibrium(planner):
    plan = planner(*pendulum(u_bounds=(-0.3, 0.3), steps=40))
    assert not plan.converged and "does not reach the goal" in plan.reason
    cost = lambda x, u: 100 * (x[0] - 1) ** 2 + u[0] ** 2  # noqa: E731
    plan = planner(*pendulum(goal=[1, 0], cost=cost, u_bounds=None, steps=40))
    assert not plan.converged and "no equilibrium" in plan.reason


@pytest.mark.parametrize(
    ("A", "B", "C"),
    [
        ([[1.1, 1], [0, 0]], [[0], [1]], np.eye(3)),
        ([[1, 1e-3], [1e-2, 1]], [[5e-7], [1e-3]], 1e-3 * np.eye(3)),
        (A, B, np.eye(3) + np.triu(np.full((3, 3), 1e-15))),
        (A, B, np.diag([1.0, 0, 1])),
        (A, B, np.diag([0, 1.0, 1])),
    ],
)
def test_awkward_dares(A, B, C):
    A, B = np.array(A, dtype=float), np.array(B, dtype=float)
    P, K = dare(A, B, C)
    assert np.allclose(
        P, C[:2, :2] + K.T @ C[2:, 2:] @ K + (A + B @ K).T @ P @ (A + B @ K), atol=1e-6
    )
    assert np.abs(np.linalg.eigvals(A + B @ K)).max() < 1 + 1e-9 * (C[0, 0] == 0)


@both
def test_a_goal_that_cannot_be_held(planner):
    system, task = linear([[1.1]], [[0]], [1])
    plan = planner(system.f, task)
    assert not plan.converged and "hold the goal" in plan.reason


@both
def test_a_goal_that_needs_a_holding_control(planner):
    f, task = SYSTEMS["quadrotor"]
    assert np.allclose(simulate(f, planner(f, task), task.x0, 700)[-1], task.goal, atol=1e-4)


def scaled_pendulum():
    """The angle is in units of 1,000 rad and the rate in 0.001 rad/s; a third state never moves."""
    f, task = pendulum(u_bounds=(-12, 12), steps=50)
    unit = np.array([1e3, 1e-3])
    scaled = replace(
        task, x0=[np.pi / 1e3, 0, 7], goal=[0, 0, 7], angles=(), x_bounds=None, tolerance=None,
        cost=lambda x, u: task.cost(x[:2] * unit, u),
        final_cost=lambda x: task.final_cost(x[:2] * unit),
    )  # fmt: skip
    return lambda x, u: anp.append(f(x[:2] * unit, u) / unit, x[2]), scaled, ocrl.ilqr(f, task).cost


@both
def test_planning_with_wild_scales_and_a_constant_state(planner):
    f, task, best = scaled_pendulum()
    plan = planner(f, task)
    assert plan.converged and plan.cost == pytest.approx(best, rel=1e-5)
    assert abs(simulate(f, plan, task.x0, 150)[-1, 0]) < 1e-6


def test_learning_with_wild_scales_a_constant_state_and_no_mechanical_structure():
    f, task, best = scaled_pendulum()
    run = ocrl.mbrl(f, task)
    assert run.success and run.model.blend.size == 0
    assert min(e.cost for e in run.episodes) == pytest.approx(best, rel=0.03)


def test_a_plant_that_changes_its_arguments():
    def plant(x, u):
        x[:] = MASS.f(x, u)
        u *= 0
        return x

    run, clean = (ocrl.mbrl(f, MASS.task(60)) for f in (plant, MASS.f))
    assert run.success and np.array_equal(run.controller.u, clean.controller.u)


@pytest.mark.parametrize(("bad", "words"), [([np.nan, 0], "nan"), ([0, 0, 0], r"shape \(3,\)")])
def test_a_plant_that_returns_nonsense(bad, words):
    with pytest.raises(ValueError, match=f"plant returned.*{words}"):
        ocrl.mbrl(lambda x, u: bad, MASS.task())
    calls = iter(range(10**6))
    run = ocrl.mbrl(lambda x, u: bad if next(calls) == 10 else MASS.f(x, u), MASS.task(60))
    first = run.episodes[0]
    assert "plant returned" in first.ending and first.seconds == pytest.approx(1.1)
    assert np.allclose(first.x[1:], first.x[:-1] @ A.T + first.u @ B.T) and run.success


def test_ctrl_c_keeps_the_episodes_and_the_best_controller():
    f, task = pendulum()
    done = []

    def plant(x, u):
        if len(done) == 2:
            raise KeyboardInterrupt
        return f(x, u)

    run = ocrl.mbrl(plant, task, on_episode=done.append)
    assert run.reason == "interrupted" and run.episodes[:2] == done[:2]
    assert np.array_equal(run.controller.u, done[1].plan.u)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"steps": 10**9}, "limit: 100000 steps"),
        ({"x0": np.zeros(5000), "goal": 0}, "100 states"),
        ({"steps": 2.5}, "steps must be a whole number"),
        ({"dt": -1}, "dt must be positive"),
        ({"x0": [np.nan, 0]}, "x0 must be finite"),
        ({"goal": [0, 0, 0]}, r"goal has shape \(3,\).*\(2,\)"),
        ({"u_bounds": (1, -1)}, "u_bounds must be"),
        ({"u_bounds": 3}, "u_bounds must be a pair"),
        ({"angles": [2]}, "angles must list"),
    ],
)
def test_bad_tasks(changes, words):
    with pytest.raises(ValueError, match=words):
        replace(MASS.task(), **changes)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"planner": "mpc"}, "planner must be"),
        ({"activation": "gelu"}, "activation must be"),
        ({"prior": MASS.f}, "prior_params"),
        ({"prior": lambda x, u, p: p, "prior_params": [1]}, r"prior\(x, u, p\)"),
        ({"episodes": 3}, "no setting.*max_episodes"),
        ({"noise": -1}, "noise"),
        ({"epsilon": np.nan}, "epsilon"),
        ({"mechanical": True, "units": 500}, "limit of 64"),
    ],
)
def test_bad_options_are_refused_before_the_plant_moves(options, words):
    with pytest.raises(ValueError, match=words):
        ocrl.mbrl(lambda x, u: pytest.fail("stepped"), MASS.task(), **options)


def test_too_many_states_to_learn():
    system, task = linear(np.eye(40), np.ones((40, 1)), np.ones(40))
    with pytest.raises(ValueError, match="limit of 30"):
        ocrl.mbrl(system.f, task)


@both
def test_no_verdict_is_too_kind(planner):
    system, task = linear(np.eye(2), [[0.1], [0]], [5, 1])
    assert "does not reach" in planner(system.f, task).reason
    assert (
        "does not reach"
        in planner(
            MASS.f, replace(MASS.task(), cost=lambda x, u: u @ u, final_cost=lambda x: 0 * x[0])
        ).reason
    )
    assert "outside x_bounds" in planner(MASS.f, MASS.task(60, x_bounds=([0.01, -9], 9))).reason
    hurried = replace(MASS.task(5, x_bounds=([-20, -1], [20, 1])), x0=[10, 0])
    assert not planner(MASS.f, hurried).converged
    assert "holding law does the rest" in planner(MASS.f, MASS.task(5)).reason


@both
def test_a_cost_on_the_final_position_alone_still_holds_the_goal(planner):
    task = replace(
        MASS.task(20), cost=lambda x, u: 0.01 * u @ u, final_cost=lambda x: 99 * x[0] ** 2
    )
    assert np.abs(simulate(MASS.f, planner(MASS.f, task), task.x0, 300)[-1]).max() < 1e-6


@both
def test_a_forgotten_holding_control_leaves_no_offset(planner):
    def f(x, u):
        return MASS.f(x, u - 1)

    plan = planner(f, MASS.task(60))
    assert not plan.converged and "no equilibrium with u_goal = [0.], but with [1.]" in plan.reason
    assert np.abs(simulate(f, plan, MASS.x0, 400)[-1]).max() < 1e-6


@both
def test_an_obstacle_on_the_line_of_symmetry(planner):
    def cost(x, u):
        return 0.1 * x @ x + u @ u + 30 * anp.exp(-((x[0] - 1) ** 2 + x[1] ** 2) / 0.1)

    system, task = linear(np.eye(2), 0.1 * np.eye(2), [2, 0], 60)
    plan = planner(system.f, replace(task, cost=cost, final_cost=lambda x: 500 * x @ x))
    assert plan.converged and np.abs(plan.x[:, 1]).max() > 0.4


def test_a_plant_that_raises_stops_learning_and_loses_nothing():
    calls = iter(range(40))
    with pytest.warns(UserWarning, match="Traceback"):
        run = ocrl.mbrl(lambda x, u: [next(calls), MASS.f(x, u)][1], MASS.task(60))
    assert "StopIteration" in run.reason and sum(len(e.u) for e in run.episodes) == 40
    with pytest.raises(ValueError, match="IndexError"):
        ocrl.mbrl(lambda x, u: x + u[1], MASS.task())
