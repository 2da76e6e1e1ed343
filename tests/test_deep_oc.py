"""Deep Optimal Control against answers known from elsewhere: Riccati, differences and a grid."""

import json
import time
from dataclasses import replace
from pathlib import Path

import autograd.numpy as anp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from scipy.linalg import solve_continuous_are

from ocrl import deep_oc, load_policy, main
from ocrl.commands import policy_demos as demos
from ocrl.deep_oc import learn_policy, residual
from ocrl.extensions import storage
from ocrl.extensions.policies import training as policies
from ocrl.extensions.policies.continuation import cheapest, lattice, viscous_residual
from ocrl.extensions.policies.objective import Objective
from ocrl.extensions.policies.paths import best_paths
from ocrl.extensions.policies.self_check import rollout_costs, self_check

seeds, discounts = st.integers(0, 10_000), st.floats(0.05, 2)
quadratics = pytest.mark.parametrize(
    ("n", "discount", "seed"), [(1, 2, 0), (2, 1, 7), (3, 0.05, 5)]
)


def quadratic(n, discount, seed):
    """A random cost with a cross term, the gain of its optimal v = -Kq, and P of its value q'Pq."""
    A = np.random.default_rng(seed).normal(size=(2 * n, 2 * n))
    C = A @ A.T / (2 * n) + 0.1 * np.eye(2 * n)
    Q, S, R = C[:n, :n], C[:n, n:], C[n:, n:]
    P = solve_continuous_are(-discount / 2 * np.eye(n), np.eye(n), Q, R, s=S)
    return lambda q, v: q @ Q @ q + 2 * q @ S @ v + v @ R @ v, np.linalg.solve(R, P + S.T), P


def bowl(q, v):
    return q @ q + v @ v


def bowl_gain(discount):
    return (np.sqrt(discount**2 + 4) - discount) / 2


def error(found, right):
    return np.linalg.norm(found - right) / np.linalg.norm(right)


@pytest.fixture(scope="module")
def reach():
    """A policy with an extra input, a target that may lie outside the box."""
    return deep_oc(lambda q, v, z: bowl(q - z[0], v), [-1, -1], 1, extra=(0, 3))


# ---- The residual


@given(st.integers(1, 6), discounts, seeds)
def test_residual_vanishes_at_the_riccati_policy_and_not_near_it(n, discount, seed):
    cost, K, _ = quadratic(n, discount, seed)
    q = np.random.default_rng(seed).uniform(0.5, 1, n)
    assert np.abs(residual(cost, lambda q: -K @ q, q, discount)).max() < 1e-9
    assert np.abs(viscous_residual(cost, lambda q: -K @ q, q, discount, np.ones(n))).max() < 1e-6
    assert np.abs(residual(cost, lambda q: -K @ q - 0.1 * q, q, discount)).max() > 1e-4


def test_residual_is_the_euler_lagrange_equation_along_a_trajectory():
    def cost(q, v):
        return anp.cosh(v[0] - q[1]) + (2 + anp.sin(q[0])) * v[1] ** 2 + q[0] * v[0] * v[1]

    def policy(q):
        return anp.array([anp.sin(q[1]) - q[0], q[0] * q[1] + 0.3])

    def slope(t, q, by_v):  # of the Lagrangian (6), by central differences alone
        y, steps = np.append(q, policy(q)), 1e-5 * np.eye(4)[2 * by_v :][:2]
        change = [cost(*np.split(y + s, 2)) - cost(*np.split(y - s, 2)) for s in steps]
        return np.exp(-0.7 * t) * np.array(change) / 2e-5

    path = solve_ivp(lambda t, q: policy(q), (0, 2), [0.4, -0.8], dense_output=True, rtol=1e-10).sol
    for t in (0.3, 1.0, 1.7):
        change = slope(t + 1e-3, path(t + 1e-3), True) - slope(t - 1e-3, path(t - 1e-3), True)
        equation_3 = slope(t, path(t), False) - change / 2e-3
        equation_10 = np.exp(-0.7 * t) * residual(cost, policy, path(t), 0.7)
        assert error(equation_10, equation_3) < 1e-3


def test_noise_adds_the_laplacian_of_the_momentum():
    q, nu = np.array([0.3, -0.5]), np.array([0.1, 0.2])
    at = bowl, lambda q: q**3, q, 0.5
    assert viscous_residual(*at, nu) - residual(*at) == pytest.approx(-nu * 12 * q, rel=1e-5)


# ---- Training


@quadratics
def test_training_recovers_the_riccati_policy(n, discount, seed):
    cost, K, _ = quadratic(n, discount, seed)
    policy = deep_oc(cost, [-1] * n, [1] * n, discount, seed)
    q = np.random.default_rng(0).uniform(-1, 1, (100, n))
    assert error(policy(q), -q @ K.T) < 0.003
    assert abs(policy.gap) < 1e-4


def test_units_offsets_and_a_goal_outside_the_box_do_not_matter():
    unit, goal = np.array([1e3, 1e-2]), np.array([9e3, 0.0])
    low, high = np.array([4e3, -0.01]), np.array([6e3, 0.03])
    policy = deep_oc(lambda q, v: 1e-6 * (bowl((q - goal) / unit, v / unit / 30) - 50), low, high)
    q = np.random.default_rng(0).uniform(low, high, (100, 2))
    assert error(policy(q) / unit, -30 * bowl_gain(0.5 / 30) * (q - goal) / unit) < 0.003


def test_as_printed_falls_into_the_wrong_root_and_the_self_check_says_so():
    policy = deep_oc(bowl, -1, 1, seed=1, paper=True)
    assert policy(1) == pytest.approx(bowl_gain(0.5) + 0.5, rel=1e-3)
    assert policy.gap > 100


def test_paper_is_the_root_file_alone():
    policy = learn_policy(lambda q, v: anp.sum(q**2 + v**2, axis=-1), -1, 1, seed=1)
    assert deep_oc(bowl, -1, 1, seed=1, paper=True).weights == pytest.approx(policy.weights)


def test_as_printed_it_takes_extra_inputs():
    policy = deep_oc(lambda q, v, z: bowl(q - z, v), -1, 1, seed=0, paper=True, extra=(0, 1))
    gain = policy(0, 1).item()
    assert min(abs(gain - bowl_gain(0.5)), abs(gain + bowl_gain(0.5) + 0.5)) < 0.01


def tilted_wells(q, v):
    return (q[0] ** 2 - 1) ** 2 + 0.1 * q[0] + v @ v


def three_wells(q, v):
    centres, depths = np.array([[1.1, 0.6], [-1, 0.9], [-0.2, -1.2]]), np.array([2, 1.6, 1.3])
    return 0.1 * q @ q - depths @ anp.exp(-anp.sum((q - centres) ** 2, axis=1) / 0.7) + 2 + v @ v


def test_the_policy_jumps_where_the_unequal_goals_cost_the_same(monkeypatch):
    monkeypatch.setattr(policies, "EFFORTS", policies.EFFORTS[:1])
    objective, starts = Objective(three_wells, *demos.PLANE, 2, 0.5), demos.grid(20)
    costs = rollout_costs(objective, deep_oc(three_wells, *demos.PLANE, seed=1).rows, starts)
    best = best_paths(objective, starts, np.random.default_rng(0), terms=10)
    assert demos.gaps(costs, best.costs)[1] < 0.015  # several times that without `sharpen`


def test_a_well_outside_the_box_is_found(monkeypatch):
    monkeypatch.setattr(policies, "EFFORTS", ((8, 400),))

    def cost(q, v):
        return 0.1 * q @ q + 5 * (1 - anp.exp(-((q[0] - 2) ** 2 + q[1] ** 2) / 0.1)) + v @ v

    objective, policy = Objective(cost, -np.ones(2), np.ones(2), 2, 0.5), deep_oc(cost, [-1, -1], 1)
    assert rollout_costs(objective, policy.rows, np.array([[1.0, 0.0]])) < 4.5


def test_a_poor_first_try_is_followed_by_a_second(monkeypatch):
    monkeypatch.setattr(policies, "EFFORTS", ((1, 100), (8, 300)))
    policy = deep_oc(lambda q, v: q[0] ** 4 + v @ v, -1, 1)
    assert policy.sizes[1] == 8 and policy.gap < 1e-3


def test_the_cheapest_stage_is_kept_and_training_stops_soon_after():
    stages = iter([5, 3, 4, 2, 6, 7, 8, 9])
    assert cheapest(stages, float) == 2 and list(stages) == [9]


def test_samples_leave_no_hole():
    x = lattice(np.random.default_rng(0), np.zeros(2), np.ones(2), (1000, 2))
    assert np.histogram2d(*x.T, bins=16)[0].min() > 0  # independent draws leave 5 cells empty


def test_a_policy_for_noise_matches_the_solution_on_a_grid():
    # For r = c(q) + v^2, policy iteration on lambda V = r + v V' + nu V'' with v = -V' / 2.
    q, h = np.linspace(-3, 3, 601, retstep=True)
    up, down = np.eye(601, k=1), np.eye(601, k=-1)
    up[-1, -2] = down[0, 1] = 1
    D, DD, v = (up - down) / (2 * h), (up + down - 2 * np.eye(601)) / h**2, -q
    for _ in range(15):
        A = 0.5 * np.eye(601) - v[:, None] * D - 0.8**2 / 2 * DD
        v = -D @ np.linalg.solve(A, (q**2 - 1) ** 2 + 0.1 * q + v**2) / 2
    policy, inside = deep_oc(tilted_wells, -1, 1, noise=0.8), np.abs(q) < 1
    assert error(policy(q[inside, None])[:, 0], v[inside]) < 0.01


def test_the_same_seed_gives_the_same_policy():
    a, b, c = (deep_oc(bowl, -1, 1, seed=seed).weights for seed in (3, 3, 4))
    assert np.array_equal(a, b) and not np.array_equal(a, c)


# ---- The self-check


@quadratics
def test_both_sides_of_the_self_check_give_the_riccati_value(n, discount, seed):
    (cost, K, P), rng = quadratic(n, discount, seed), np.random.default_rng(seed)
    objective, q = Objective(cost, -np.ones(n), np.ones(n), n, discount), rng.uniform(-1, 1, (4, n))
    value, best = np.sum(q @ P * q, axis=1), best_paths(objective, q, rng)
    assert error(best.costs, value) < 1e-5
    assert error(rollout_costs(objective, lambda q: -q @ K.T, q), value) < 1e-5
    assert self_check(objective, [best], lambda q: -q @ K.T - 0.5 * q) > 1e-3


def test_a_start_that_beats_the_search_hides_no_bad_one():
    objective = Objective(bowl, -np.ones(1), np.ones(1), 1, 0.5)
    best = best_paths(objective, np.array([[-1.0], [1.0]]), np.random.default_rng(0))
    uneven = replace(best, costs=best.costs * [1.5, 0.5])
    gap = self_check(objective, [uneven], lambda q: -bowl_gain(0.5) * q)
    assert gap == pytest.approx(0.25, abs=0.01)


def test_direct_optimisation_gives_the_reference_values_of_navigate():
    objective, rng = Objective(demos.navigate_cost, *demos.PLANE, 2, 0.5), np.random.default_rng(0)
    quarter = demos.grid(20)[(demos.grid(20) > 0).all(axis=1)]  # the rest are mirror images
    costs = best_paths(objective, np.vstack([quarter, [0, 0]]), rng).costs
    assert costs[:-1].mean() == pytest.approx(1.1171, abs=1e-4)  # from another optimiser
    assert costs[-1] == pytest.approx(0.6293, abs=1e-4)


def test_direct_optimisation_finds_a_far_well_from_every_start():
    def cost(q, v):
        return 1 - anp.exp(-anp.sum((q - np.array([4, -3])) ** 2) / 0.2) + 0.01 * v @ v

    objective, rng = Objective(cost, -np.ones(2), np.ones(2), 2, 0.5), np.random.default_rng(0)
    assert best_paths(objective, demos.grid(4, 1.0), rng).costs.max() < 1.5  # staying costs 2


def test_starts_share_their_routes():
    goals = np.array([[1.4, -0.2], [0.1, 1.3], [-1.3, 0.4], [-0.7, -1.2], [0.5, -1.0]])

    def cost(q, v):  # more goals than one start tries
        distances = anp.sum((q - goals) ** 2, axis=1) + np.array([0.05, 0.3, 0.15, 0.2, 0.4])
        return anp.sum(distances**-2) ** -0.5 + 0.5 * v @ v

    objective, starts = Objective(cost, *demos.PLANE, 2, 0.5), demos.grid(10)
    few, many = (best_paths(objective, starts, np.random.default_rng(0), g, 8) for g in (4, 10))
    assert few.costs == pytest.approx(many.costs, rel=1e-4)


def test_the_survey_sees_how_far_paths_from_the_corners_leave_the_box():
    def cost(q, v):  # the optimal paths are circles
        return anp.sum((v - 5 * anp.array([-q[1], q[0]])) ** 2)

    objective = Objective(cost, -np.ones(2), np.ones(2), 2, 5.0)
    paths = policies.survey(objective, np.random.default_rng(0))[0]
    assert np.abs(paths.q).max() == pytest.approx(np.sqrt(2), rel=0.02)


def narrow_well(q, v):
    return 1 - anp.exp(-q @ q) + v @ v


def test_a_failed_self_check_is_an_error(monkeypatch):
    monkeypatch.setattr(policies, "EFFORTS", ((4, 100),))
    with pytest.raises(ValueError, match=r"self-check failed.*shrink"):
        deep_oc(narrow_well, -100, 100)


@pytest.mark.parametrize("cost", [narrow_well, demos.navigate_cost])
def test_the_gap_on_a_large_box_is_that_of_the_starts_near_the_goal(cost):
    # Right from afar, but not from where it matters: it rests, or heads between the goals.
    objective = Objective(cost, np.full(2, -100.0), np.full(2, 100.0), 2, 0.5)
    gain = 0 if cost is narrow_well else (np.sqrt(0.5**2 + 2) - 0.5) / 2
    best = policies.survey(objective, np.random.default_rng(0))
    assert 0.1 < self_check(objective, best, lambda q: -gain * q) < 1


def test_the_gap_on_a_large_box_sees_a_flat_valley_round_the_goal():
    objective = Objective(lambda q, v: q[0] ** 4 + v @ v, *np.array([[-100.0], [100]]), 1, 0.5)
    best = policies.survey(objective, np.random.default_rng(0))

    def lazy(q):  # right from afar, but it rests 1 from the goal
        return -np.sign(q) * np.maximum(q**2 - 1, 0)

    assert self_check(objective, best[:1], lazy) < 0.01 < 0.1 < self_check(objective, best, lazy)


def test_caution_against_noise_is_no_failure():
    assert deep_oc(tilted_wells, -1.5, 1.5, noise=3).gap > 1


def test_an_optimum_that_costs_nothing_is_no_failure():
    assert deep_oc(lambda q, v: (v[0] - 1) ** 2, -1, 1)(0.5) == pytest.approx(1, rel=0.01)


# ---- Using a policy


def test_a_policy_takes_points_rows_lists_and_extra_inputs(reach):
    k = bowl_gain(0.5)
    assert reach([1, 0], 3) == pytest.approx([2 * k, 3 * k], rel=3e-3)
    assert reach([[1, 0], [0, 1]], [3])[0] == pytest.approx(reach((1.0, 0.0), [3.0]))
    assert reach([1, 0], [[2], [3]])[1] == pytest.approx(reach([1, 0], 3))
    assert reach(np.empty((0, 2)), 1).shape == (0, 2)


def test_the_acceleration_is_how_the_velocity_changes_along_the_path(reach):
    q, h = np.array([[0.5, -0.2], [-0.7, 0.9]]), 1e-5
    change = (reach(q + h * reach(q, 2), 2) - reach(q - h * reach(q, 2), 2)) / (2 * h)
    assert reach.acceleration(q, 2) == pytest.approx(change, rel=1e-6)
    assert reach.acceleration(q[0], 2) == pytest.approx(change[0], rel=1e-6)


def test_saving_and_loading(reach, tmp_path):
    reach.save(tmp_path / "policy.npz")
    loaded = load_policy(tmp_path / "policy.npz")
    assert np.array_equal(loaded([0.2, 0.1], 1), reach([0.2, 0.1], 1)) and loaded.gap == reach.gap
    storage.save(tmp_path / "other.npz", "controller", {})
    with pytest.raises(ValueError, match="not a policy"):
        load_policy(tmp_path / "other.npz")


def test_a_format_1_policy_loads_whole_and_prints_as_one_line():
    path = Path(__file__).parent / "format1" / "policy.npz"
    policy = load_policy(path)
    with np.load(path) as stored:
        for name in set(stored) - {"kind", "version"}:
            assert np.array_equal(getattr(policy, name), stored[name])
    assert policy([0.3, -1.2]) == pytest.approx(
        [0.072091753356, 0.665488087454], rel=1e-9
    )  # as version 0.1 gave
    assert "\n" not in repr(policy) and "gap" in repr(policy)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2, 3], 1), r"q has shape \(3,\)"),
        (([1, 2],), "extra input"),
        (([1, np.nan], 1), "finite"),
        ((["up", "down"], 1), "numbers"),
        ((np.zeros((3, 2)), np.zeros((2, 1))), "3 rows"),
    ],
)
def test_a_policy_refuses_bad_points(reach, arguments, message):
    with pytest.raises(ValueError, match=message):
        reach(*arguments)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"discount": 0}, "discount must be positive"),
        ({"discount": -1}, "discount must be positive"),
        ({"noise": -1}, "noise"),
        ({"noise": 1, "paper": True}, "paper=True"),
        ({"seed": 0.5}, "seed"),
        ({"high": [1, -1]}, "below high"),
        ({"high": [1, 1, 1]}, "shape"),
        ({"high": np.inf}, "finite"),
        ({"low": [-1] * 50}, "past the limit"),
        ({"extra": 3}, "pair"),
        ({"extra": (0, 1)}, r"cost\(q, v, z\) fails"),
        ({"cost": lambda q, v: -bowl(q, v)}, "convex in v"),
        ({"cost": lambda q, v: q @ q}, "convex in v"),
        ({"cost": lambda q, v: q @ q + v[0] ** 2}, "convex in v"),
        ({"cost": lambda q, v: q @ q + (v @ v - 1) ** 2}, "convex in v"),
        ({"cost": lambda q, v: v @ v - 5 * q @ q}, "no minimum"),
        ({"cost": lambda q, v: q**2 + v**2}, "one number"),
        ({"cost": lambda q, v: anp.log(q[0]) + v @ v}, "not finite"),
        ({"cost": lambda q, v: v @ v + (q[0] if q[0] > 0 else 0)}, "np.where"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        deep_oc(**{"cost": bowl, "low": [-1, -1], "high": 1} | changes)


# ---- The experiments


def test_the_planning_baselines_are_near_optimal_without_noise():
    objective = Objective(demos.navigate_cost, *demos.PLANE, 2, 0.5)
    still = np.zeros((demos.STEPS, 1, 2))
    best = best_paths(objective, demos.START[None], np.random.default_rng(0))
    for law in demos.tracker(objective, still)[0], demos.replanner(objective, demos.GOALS):
        run = demos.simulate(objective, law, demos.START, still)
        assert run.costs == pytest.approx(best.costs, rel=0.05)  # steps of 0.05 s add about 3%
        assert run.q[-1, 0] == pytest.approx([1, 0], abs=0.05)


def command(name, out, *options):
    assert main([name, "--out", str(out), *options]) == 0
    assert load_policy(out / "policy.npz").gap < 0.01
    return json.loads((out / "summary.json").read_text())


def test_the_obstacle_command(tmp_path, monkeypatch):
    monkeypatch.setattr(policies, "EFFORTS", policies.EFFORTS[:1])
    assert -1e-5 < command("obstacle", tmp_path, "--seed", "1")["mean_gap"] < 0.003
    assert (tmp_path / "obstacle.png").read_bytes().startswith(b"\x89PNG")


@pytest.fixture
def coarse_clock(monkeypatch):
    """A process clock that never gets to tick: the worst case of one that ticks every 15.6 ms."""
    monkeypatch.setattr(time, "process_time", lambda: 0.0156)


def test_the_navigate_command(tmp_path, capsys, monkeypatch, coarse_clock):
    monkeypatch.setattr(demos, "DRAWS", 40)
    cost = command("navigate", tmp_path)["cost"]
    assert cost["policy"] == pytest.approx(2.21, rel=0.1)  # a grid solution's, on other draws
    assert cost["policy"] < cost["replanning"] < cost["tracker"]
    assert {path.name for path in tmp_path.glob("*.png")} == {"flow.png", "noise.png"}
    assert len(capsys.readouterr().out.splitlines()) < 10


def test_the_arm_command(tmp_path, coarse_clock):
    cost = command("arm", tmp_path)["cost"]
    assert cost["policy"] == pytest.approx(cost["replanning"], rel=0.005)
    assert (tmp_path / "arm.png").exists() and (tmp_path / "arm.gif").exists()
