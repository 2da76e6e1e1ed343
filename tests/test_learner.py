"""Each addition to Algorithm 3 does what it is there for."""

from dataclasses import replace

import autograd.numpy as anp
import numpy as np
import pytest
from problems import pendulum

import ocrl
from ocrl.commands import machines
from ocrl.extensions import learner as learning
from ocrl.extensions.exploration import pushes
from ocrl.extensions.learner import Learner, Smoothed
from ocrl.extensions.training import fit_model
from ocrl.support import least_squares
from ocrl.support.episodes import Plant
from ocrl.support.problem import Costs, Problem
from ocrl.support.runs import confirming
from ocrl.support.settings import Settings

NETWORK = {"shortcut": False, "planner": "ilqr"}


def learner(name="cartpole", **settings):
    f, task = machines.builtin(name)
    return Learner(Plant(f, Costs(task)), Settings(**settings), np.random.default_rng(0))


def explored(steps, episodes=1):
    controls = [pushes(steps.plant.costs, 100, steps.rng) for _ in range(episodes)]
    return [steps.plant.run(lambda k, x, u=u: u[k], 100) for u in controls]


@pytest.fixture(scope="module")
def true():
    """The cart-pole in the place of a model, and the optimal plan on it."""
    f, task = machines.builtin("cartpole")
    plan = ocrl.collocation(f, task)
    f.seen = np.hstack([plan.x[:-1], plan.u])
    return f, plan


def test_the_first_model_knows_that_the_goal_is_an_equilibrium_and_extrapolates_the_cart():
    steps = learner(**NETWORK)
    model = steps.fit(explored(steps))
    assert np.abs(model(np.zeros(4), [0])).max() < 2e-3
    assert model([1, 1, 3, 5], [10])[2] == pytest.approx(3.2, abs=1e-3)


def test_a_fresh_plan_swings_up_early_even_after_a_poor_one(true):
    f, best = true
    late = ocrl.ilqr(f, machines.builtin("cartpole")[1], np.zeros(250), iterations=10)
    assert learner(**NETWORK).plan(f, late, []).cost < 1.02 * best.cost < 0.3 * late.cost


def test_after_a_success_a_fresh_plan_that_fails_is_tried_again(true, monkeypatch):
    f, best = true
    steps, shakes = learner(**NETWORK), [np.zeros((250, 1))]
    late = ocrl.ilqr(f, steps.plant.task, np.zeros(250), iterations=40)
    with monkeypatch.context() as patch:

        def shaken(problem, u, rng):  # the first try gets no iteration
            patch.setattr(learning, "FIRST_GUESS", (0 if shakes else 25, 3e-3))
            return shakes.pop() if shakes else u

        patch.setattr(learning, "shaken", shaken)
        plan = steps.plan(f, late, [replace(steps.plant.follow(late), success=True)])
    assert plan.cost < 1.02 * best.cost


def test_ilqr_is_walled_off_from_the_end_of_the_track(true):
    f, task = machines.builtin("cartpole")
    short = replace(task, x_bounds=([-1, None, None, None], [1, None, None, None]))
    steps = replace(learner(**NETWORK), plant=Plant(f, Costs(short)))
    assert short.inside(steps.plan(true[0], None, []).x) and not short.inside(true[1].x)


def test_smoothed_slopes_do_not_jump_at_a_kink():
    def f(x, u):
        return x + anp.maximum(u, 0.0)

    f.seen = np.array([[-1.0, -1], [1, 1]])
    task = ocrl.Task(x0=1, dt=1, steps=2, cost=lambda x, u: x @ x + u @ u)
    rows = np.ones((2, 1)), np.array([[-1e-3], [1e-3]])
    assert np.ptp(Smoothed(f, task).linearize(*rows)[:, 0, 1]) < 0.05
    assert np.ptp(Problem(f, task).linearize(*rows)[:, 0, 1]) == 1


def test_an_episode_ends_a_few_pushes_after_the_plant_has_left_the_plan(true):
    f, plan = true
    weak = replace(plan, u=0.5 * plan.u, K=0 * plan.K)
    probed, bare = (learner(probe=probe).apply(weak, f, []) for probe in (True, False))
    assert probed.ending == bare.ending == "left the plan"
    assert len(probed.u) - len(bare.u) == 15 and len(bare.u) < 50
    assert not np.allclose(probed.u[-15:], weak.u[len(bare.u) :][:15])


def test_after_failures_a_plan_leaves_the_feedback_a_reserve(true):
    f, plan = true
    steps = learner()
    failed = replace(steps.plant.follow(plan), success=False)
    assert np.abs(steps.plan(f, plan, [failed] * 3).u).max() == pytest.approx(8.8, abs=0.01)


def test_two_failures_do_not_end_learning_while_the_model_promises_more(true):
    f, plan = true
    plant = learner().plant
    poor = replace(plant.follow(plan), cost=70.0)
    data = [poor, replace(poor, success=False), replace(poor, success=False)]
    step_3 = confirming(plant, lambda *args: "tried the new plan", limit=40, patience=3)
    assert step_3(plan, f, data) == "tried the new plan"
    assert step_3(plan, f, [poor] * 3).held


def test_a_plan_keeps_further_from_a_constraint_than_the_plant_strayed(true):
    f, task = machines.builtin("cartpole")
    task = replace(task, constraints=lambda x, u: x[2] - 3)
    steps, plan = replace(learner(), plant=Plant(f, Costs(task))), ocrl.collocation(f, task)
    strayed = replace(steps.plant.follow(plan), x=plan.x + np.array([0, 0, 0.1, 0]))
    assert 2.8 < steps.plan(true[0], plan, [strayed]).x[:, 2].max() < 2.85


def test_random_pushes_stop_when_the_plant_runs_away():
    f, task = pendulum(x0=[0.05, 0], angles=())
    steps = Learner(Plant(f, Costs(task)), Settings(), np.random.default_rng(0))
    episode = next(steps.explore([]))
    assert episode.ending == "ran away" and np.abs(episode.x[:, 0]).max() < 0.5


def test_the_network_makes_up_no_slope_for_what_a_prior_ignores():
    f, task = machines.builtin("cartpole", friction=0.05)
    rng = np.random.default_rng(0)
    plant = Plant(f, Costs(task), lambda x: x + rng.normal(0, 1e-3, 4))
    data = explored(replace(learner(), plant=plant), 2)
    prior = machines.rough_prior("cartpole", task.dt, rng)
    model = fit_model(data, task.dt, [1], Settings(), rng, *prior)
    slope = (model([1, 3, 0, 1], [0]) - model([0, 3, 0, 1], [0]))[3]
    assert abs(slope) < 3e-4


def test_a_fit_past_its_budget_of_work_is_still_good(monkeypatch):
    steps = learner("pendulum", shortcut=False, anchor=False)
    (episode,) = explored(steps)
    monkeypatch.setattr(least_squares, "STEP_WORK", 8e6)
    model = steps.fit([episode])
    assert np.allclose(list(map(model, episode.x, episode.u)), episode.x[1:], atol=0.01)
