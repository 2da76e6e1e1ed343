"""Each departure from Algorithm 3, and each addition to it, does what it is there for."""

from dataclasses import replace

import numpy as np
import pytest
from problems import pendulum

import ocrl
from ocrl import Learner, Plant, Settings, dynamics, pushes
from ocrl.commands import machines
from ocrl.extensions.learning.learner import ExtendedLearner
from ocrl.extensions.learning.options import Options
from ocrl.extensions.learning.plants import checked_plant
from ocrl.extensions.learning.training import fit_model
from ocrl.ilqr import from_scratch


def root_learner(problem=None, **settings):
    f, usual = ocrl.swing_up()
    return Learner(Plant(f, problem or usual), Settings(**settings), np.random.default_rng(0))


def learner(f, task, **options):
    return ExtendedLearner(checked_plant(f, task), Options(**options), np.random.default_rng(0))


def explored(steps, episodes=1):
    controls = [pushes(steps.plant.problem, 100, steps.rng) for _ in range(episodes)]
    return [steps.plant.run(lambda k, x, u=u: u[k], 100) for u in controls]


@pytest.fixture(scope="module")
def true():
    """The cart-pole in the place of a model, and the optimal plan on it."""
    f, plan = ocrl.swing_up()[0], ocrl.collocation(*machines.builtin("cartpole"))
    f.seen, f.n = np.hstack([plan.x[:-1], plan.u]), 4
    return f, plan


# ---- The model


def test_the_first_model_knows_that_the_goal_is_an_equilibrium_and_extrapolates_the_cart():
    steps = root_learner()
    model = steps.fit(explored(steps))
    assert np.abs(model(np.zeros(4), [0])).max() < 2e-3
    assert model([1, 1, 3, 5], [10])[2] == pytest.approx(3.2, abs=1e-3)


def test_the_goal_is_a_sample_only_until_the_plant_has_been_there(true):
    steps = root_learner(networks=1, units=2)
    data = explored(steps)
    assert len(steps.fit(data).seen) == 101
    assert len(steps.fit([*data, steps.plant.follow(true[1])]).seen) == 350


@pytest.mark.parametrize("more", [{}, {"horizon": 3}, {"members": 2}])
def test_the_other_fits_without_an_estimate_of_physics_get_the_goal_too(more):
    steps = learner(*pendulum(), shortcut=False, units=2, **more)
    assert not steps.fit(explored(steps)).seen[-1].any()


def test_the_mean_of_networks_is_one_network_with_two_hidden_layers():
    rng, sizes = np.random.default_rng(0), np.array([3, 4, 4, 1])
    groups = [
        [dynamics.unpack(dynamics.initial_weights(sizes, rng), sizes) for _ in range(3)]
        for _ in range(2)
    ]
    h, joined = rng.normal(size=(9, 3)), dynamics.side_by_side(groups)
    means = [np.mean([dynamics.network(each, h, "relu") for each in g], axis=0) for g in groups]
    assert len(joined) == 3 and np.allclose(dynamics.network(joined, h, "relu"), np.hstack(means))


def test_an_input_that_does_not_matter_gets_almost_no_slope():
    rng = np.random.default_rng(0)
    x, u = rng.normal(size=(100, 5)), rng.normal(size=(100, 1))
    rows = x, u, x + np.tanh(x[:, :1]) * u
    model = dynamics.fit(dynamics.untrained(rows, 1, [], np.empty(0), rng, 10), rows, 1, 5, rng=rng)
    elsewhere = np.hstack([x[:, :1], rng.normal(size=(100, 4))])
    assert np.std((model(elsewhere, u) - elsewhere) - (model(x, u) - x)) < 0.025


def test_each_fit_starts_from_new_weights():
    steps = root_learner(networks=1, units=8)
    (episode,) = explored(steps)
    first = steps.fit([episode])
    second = steps.fit([replace(episode, model=first)])
    assert abs(np.corrcoef(first.weights, second.weights)[0, 1]) < 0.5


def test_a_fit_past_its_budget_of_work_is_still_good(monkeypatch):
    steps = learner(*pendulum(), shortcut=False, anchor=False)
    (episode,) = explored(steps)
    monkeypatch.setattr(dynamics.Trainer, "WORK", 8e6)
    model = steps.fit([episode])
    assert np.allclose(
        list(map(model, episode.x, episode.u, strict=False)), episode.x[1:], atol=0.01
    )


def test_the_network_makes_up_no_slope_for_what_a_prior_ignores():
    f, task = machines.builtin("cartpole", friction=0.05)
    rng = np.random.default_rng(0)
    plant = checked_plant(f, task, lambda x: x + rng.normal(0, 1e-3, 4))
    data = explored(replace(learner(f, task), plant=plant), 2)
    prior = machines.rough_prior("cartpole", task.dt, rng)
    model = fit_model(data, task.dt, [1], Options(), rng, *prior)
    slope = (model([1, 3, 0, 1], [0]) - model([0, 3, 0, 1], [0]))[3]
    assert abs(slope) < 3e-4


# ---- The plan


@pytest.fixture(scope="module")
def late():
    """A plan that gets to the goal, but far too late."""
    return ocrl.ilqr(*machines.builtin("cartpole"), np.zeros(250), iterations=10)


def test_a_fresh_plan_swings_up_early_even_after_a_poor_one(true, late):
    f, best = true
    assert root_learner().plan(f, late, []).cost < 1.02 * best.cost < 0.3 * late.cost


def test_the_last_plan_is_refined_if_it_is_better_than_the_fresh_one(true, late, monkeypatch):
    f, best = true
    monkeypatch.setattr(Learner, "afresh", lambda *args: late)
    assert root_learner(iterations=1).plan(f, best, []).cost < 1.02 * best.cost


@pytest.mark.parametrize("order", [1, -1])
def test_of_collocations_plans_the_best_is_taken(true, late, order, monkeypatch):
    plans = [replace(late, converged=True), true[1]][::order]
    monkeypatch.setattr("ocrl.extensions.learning.learner.collocation", lambda *_: plans.pop())
    f, task = machines.builtin("cartpole")
    assert learner(f, task).plan(f, late, []).cost == pytest.approx(true[1].cost)


def test_after_a_success_a_fresh_plan_that_fails_is_tried_again(true, late, monkeypatch):
    f, best = true
    failures, steps = [replace(late, converged=False)], root_learner(iterations=5)
    monkeypatch.setattr(
        ocrl, "from_scratch", lambda *args: failures.pop() if failures else from_scratch(*args)
    )
    plan = steps.plan(f, late, [replace(steps.plant.follow(late), success=True)])
    assert plan.cost < 1.02 * best.cost


def test_ilqr_is_walled_off_from_the_end_of_the_track(true):
    track = np.array([1, np.inf, np.inf, np.inf])
    short = replace(ocrl.swing_up()[1], x_bounds=(-track, track))
    assert short.inside(root_learner(short).plan(true[0], None, []).x)
    assert not short.inside(true[1].x)


def test_after_failures_a_plan_leaves_the_feedback_a_reserve(true):
    (f, task), plan = machines.builtin("cartpole"), true[1]
    steps = learner(f, task)
    failed = replace(steps.plant.follow(plan), success=False)
    assert np.abs(steps.plan(f, plan, [failed] * 3).u).max() == pytest.approx(8.8, abs=0.01)


def test_a_plan_keeps_further_from_a_constraint_than_the_plant_strayed():
    f, task = machines.builtin("cartpole")
    task = replace(task, constraints=lambda x, u: x[2] - 3)
    steps, plan = learner(f, task), ocrl.collocation(f, task)
    strayed = replace(steps.plant.follow(plan), x=plan.x + np.array([0, 0, 0.1, 0]))
    assert 2.8 < steps.plan(f, plan, [strayed]).x[:, 2].max() < 2.85


# ---- The episodes


def test_an_episode_ends_a_few_pushes_after_the_plant_has_left_the_plan(true):
    f, plan = true
    weak = replace(plan, u=0.5 * plan.u, K=0 * plan.K)
    probed, bare = (root_learner(probe=probe).apply(weak, f, []) for probe in (True, False))
    assert probed.ending == bare.ending == "left the plan"
    assert len(probed.u) - len(bare.u) == 15 and len(bare.u) < 50
    assert not np.allclose(probed.u[-15:], weak.u[len(bare.u) :][:15])


def test_a_hopeless_plan_is_left_early_while_there_is_something_to_learn(true):
    f, plan = true
    steps = root_learner()
    hanging = replace(plan, x=0 * plan.x + plan.x[0], u=0 * plan.u, K=0 * plan.K)
    (taught,) = explored(steps)
    assert len(steps.apply(hanging, f, [taught]).u) == 65
    assert len(steps.apply(hanging, f, [replace(taught, kept=~taught.kept)]).u) == 250


def test_two_failures_do_not_end_learning_while_the_model_promises_more(true):
    steps, plan = root_learner(), true[1]
    poor = replace(steps.plant.follow(replace(plan)), cost=70.0)
    failed = replace(poor, success=False)
    assert steps.final_plan(plan, [poor, failed, failed]) is None
    assert steps.final_plan(plan, [poor] * 3) is poor.plan


def test_random_pushes_stop_when_the_plant_runs_away():
    episode = next(learner(*pendulum(x0=[0.05, 0], angles=())).explore([]))
    assert episode.ending == "ran away" and np.abs(episode.x[:, 0]).max() < 0.5
