"""Every "converged" and "success" is true of the user's own machine."""

from collections import deque
from dataclasses import replace

import autograd.numpy as anp
import numpy as np
import pytest
import reliability
from problems import Linear, pendulum, simulate

import ocrl

both = pytest.mark.parametrize("planner", [ocrl.ilqr, ocrl.collocation])
A, B = np.array([[1, 0.1], [0, 1]]), np.array([[0.005], [0.1]])
MASS = Linear(A, B, np.diag([1, 1, 0.01]), 100 * np.eye(2), np.array([5.0, 0.0]))


def ode(x, u):
    return anp.array([x[1], u[0] + 9.81 * anp.sin(x[0])])


@pytest.mark.parametrize("solve", [ocrl.ilqr, ocrl.collocation, ocrl.mbrl])
def test_an_ode_in_place_of_a_step(solve):
    with pytest.raises(ValueError, match=r"ocrl\.rk4.*f\.dt = dt"):
        solve(ode, pendulum()[1])


def test_a_marked_map_may_look_like_an_ode():
    def f(x, u):
        return anp.array([x[1], 0.5 * x[0] + u[0]])

    f.dt = 0.1
    assert ocrl.ilqr(f, MASS.task()).converged


@both
def test_a_step_too_long_for_the_ode(planner):
    def lagging(x, u):
        return anp.array([x[1], x[2], (u[0] - x[2]) / 0.025])

    task = Linear(np.eye(3), np.ones((3, 1)), np.eye(4), np.eye(3), np.eye(3)[0]).task(60)
    with pytest.raises(ValueError, match=r"dt = 0\.1 s is too long"):
        planner(ocrl.rk4(lagging, 0.1), task)
    assert planner(ocrl.rk4(lagging, 0.02), replace(task, dt=0.02, steps=300)).converged


@both
def test_more_than_one_number_of_controls_fits(planner):
    f = ocrl.rk4(lambda x, u: anp.concatenate([x[2:], u - np.array([1, 2]) * x[:2]]), 0.1)
    parts = {"x0": [1, -1, 0, 0], "goal": 0, "dt": 0.1, "steps": 60, "u_bounds": (-5, 5)}
    parts |= {"cost": lambda x, u: x @ x + u @ u, "final_cost": lambda x: x @ x}
    with pytest.raises(ValueError, match="controls=1 or controls=2"):
        planner(f, replace(ocrl.Task(**parts), steps=50))
    one, two = (planner(f, ocrl.Task(**parts, controls=m)) for m in (1, 2))
    assert two.converged and two.cost < one.cost


@pytest.mark.parametrize("solve", [ocrl.ilqr, ocrl.collocation, ocrl.mbrl])
def test_a_state_that_cannot_move_is_not_at_the_goal(solve):
    system = Linear(np.eye(2), np.array([[0.1], [0]]), np.eye(3), np.eye(2), np.array([100, 0.9]))
    result = solve(system.f, system.task(80), **{"max_episodes": 6} if solve is ocrl.mbrl else {})
    assert not (result.success if solve is ocrl.mbrl else result.converged)


@both
def test_the_cost_and_the_goal_disagree(planner):
    plan = planner(MASS.f, replace(MASS.task(60), x0=[0.5, 0], goal=[1, 0]))
    assert not plan.converged and "disagree" in plan.reason


@both
def test_a_final_cost_alone(planner):
    plan = planner(*pendulum(cost=lambda x, u: 0.0, u_bounds=None, steps=30), np.zeros(30))
    assert plan.converged and plan.cost < 1e-9


@both
def test_the_verdict_does_not_change_with_the_steps(planner):
    for steps in (100, 8000):
        dt = 3 / steps
        task = replace(
            MASS.task(), dt=dt, steps=steps, final_cost=lambda x: x @ x,
            cost=lambda x, u, dt=dt: dt * (x @ x + u @ u),
        )  # fmt: skip
        plan = planner(lambda x, u, dt=dt: x + dt * anp.array([x[1], u[0]]), task)
        assert plan.converged and "holding law does the rest" in plan.reason


class Delayed:
    """A pendulum whose motor acts some steps late."""

    def __init__(self, delay):
        self.delay, self.f = delay, ocrl.rk4(ode, 0.05)
        self.reset()

    def reset(self, episode=None):
        self.queue = deque([np.zeros(1)] * self.delay)

    def __call__(self, x, u):
        self.queue.append(u)
        return self.f(x, self.queue.popleft())


@pytest.mark.parametrize(("delay", "seed"), [(0, 0), (1, 0), (2, 1)])
def test_success_means_that_the_plant_holds_the_goal(delay, seed):
    plant = Delayed(delay)
    task = replace(
        pendulum(u_bounds=(-12, 12), steps=40, tolerance=None)[1],
        cost=lambda x, u: x @ x + 0.1 * u @ u, final_cost=lambda x: 100 * x @ x,
    )  # fmt: skip
    run = ocrl.mbrl(plant, task, seed, on_episode=plant.reset, max_episodes=8)
    x = simulate(plant, run.controller, task.x0, 400)
    assert (
        run.success == run.controller.converged == bool(np.all(np.abs(x[200:]) <= task.allowed(x)))
    )
    assert run.success or delay


def holds(run):
    return "".join({True: "H", False: "x", None: ""}[e.held] for e in run.episodes)


def test_under_process_noise_success_needs_many_holds_in_a_row():
    plant, task = reliability.noisy_pendulum(3, deviation=1.0)
    run = ocrl.mbrl(plant, task, 3)
    assert run.success and run.reason.endswith("20 of 20 times") and "Hx" in holds(run)
    assert all(e.model is run.model for e in run.episodes[-20:])  # nothing is fitted between them
    assert reliability.works(plant, run.controller, task) >= 18


@pytest.mark.parametrize("max_episodes", [2, 6])  # with two, no plan runs before its first hold
@pytest.mark.parametrize(("noise", "wanted"), [(0, "H"), (1e-3, "HHH")])
def test_a_plant_pays_for_as_many_holds_as_it_scatters(noise, wanted, max_episodes):
    run = ocrl.mbrl(MASS.f, MASS.task(80), noise=noise, max_episodes=max_episodes)
    assert run.success and holds(run) == wanted


def test_a_controller_that_works_only_now_and_then_is_no_success():
    episodes, rng = [], np.random.default_rng(0)

    def plant(x, u, k):
        jolt = 100 if k == 100 and len(episodes) % 3 == 0 else 0
        return MASS.f(x, u + rng.normal(0, 0.1) + jolt)

    run = ocrl.mbrl(plant, MASS.task(80), on_episode=episodes.append, max_episodes=7)
    count = f"{holds(run).count('H')} of {len(holds(run))} holds worked"
    assert "H" in holds(run) and count in run.reason
    assert not run.success and not run.controller.converged


def test_a_goal_that_is_reached_but_not_held_is_no_success():
    run = ocrl.mbrl(*pendulum(u_bounds=(-12, 12), steps=60), hold=False, max_episodes=6)
    assert any(e.success for e in run.episodes) and not run.success
    assert any(e.held is False and len(e.u) > 60 for e in run.episodes)


def test_short_explorations_do_not_use_up_the_episodes():
    f = ocrl.rk4(lambda x, u: anp.array([x[1], 100 * anp.sin(x[0]) + 60 * u[0]]), 0.05)
    task = replace(MASS.task(100, u_bounds=(-1, 1)), x0=[0.01, 0], dt=0.05)
    run = ocrl.mbrl(f, task, max_episodes=6)
    assert run.success and np.abs(simulate(f, run.controller, task.x0, 500)[-1]).max() < 1e-3


def test_an_exception_in_on_episode_loses_nothing():
    def on_episode(episode):
        if episode.plan:
            raise OSError("disk full")

    with pytest.warns(UserWarning, match=r"(?s)Traceback.*in on_episode.*disk full"):
        run = ocrl.mbrl(MASS.f, MASS.task(60), on_episode=on_episode)
    assert "disk full" in run.reason and run.controller and len(run.episodes) == 2
