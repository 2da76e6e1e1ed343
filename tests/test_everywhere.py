"""Deep Optimal Control with dynamics, against the discounted LQR and a solution on a grid."""

import json
from dataclasses import replace
from functools import partial

import autograd.numpy as anp
import numpy as np
import pytest
from everywhere import fast_and_slow, lqr_error, slow_error, starts_of
from hypothesis import example, given, settings
from hypothesis import strategies as st

import ocrl
from ocrl.commands import everywhere, machines
from ocrl.extensions.policies import training as policies
from ocrl.extensions.policies.bellman import policy_iteration
from ocrl.extensions.policies.continuation import falling
from ocrl.extensions.policies.planned import LongRun, Planned
from ocrl.extensions.policies.systems import System


def bowl(x, u):
    return x @ x + u @ u


def stepping(f, dt=0.05):
    f.dt = dt
    return f


@pytest.fixture
def small(monkeypatch):
    """A small network is enough where the answer is nearly linear."""
    monkeypatch.setattr(policies, "ITERATIONS", ((4, 200, 5),))
    monkeypatch.setattr(policies, "PLANS", 3)


def test_random_linear_plants_get_the_discounted_lqr(small):
    @settings(max_examples=5)
    @given(st.integers(1, 3), st.integers(1, 2), st.integers(0, 10_000))
    @example(4, 1, 0)  # unstable, and its optimal paths leave the box twelvefold
    def check(n, m, seed):
        assert lqr_error(n, m, seed) < 0.01

    check()


def test_time_scales_up_to_a_hundredfold_apart_get_the_discounted_lqr(small):
    @settings(max_examples=2)
    @given(st.floats(0.5, 2), st.integers(0, 10_000))
    @example(0.12, 0)  # 8 s against 0.08 s
    def check(slow, seed):
        assert slow_error(slow, seed) < 0.01

    check()


def test_an_integrator_agrees_with_the_papers_form(small):
    def cost(q, v):
        return anp.cosh(q[0] - 0.3) + v @ v - 7

    q, f = np.linspace(-1, 1, 21)[:, None], ocrl.rk4(lambda q, v: v, 0.02)
    paper, ours = ocrl.deep_oc(cost, -1, 1), ocrl.deep_oc(cost, -1, 1, dynamics=f)
    assert ours(q) == pytest.approx(paper(q), abs=0.015)


def test_bounds_alone_bound_the_velocity(small):
    policy = ocrl.deep_oc(bowl, -1, 1, u_bounds=(-0.3, 0.5))
    k = (np.sqrt(4.25) - 0.5) / 2  # the free gain holds wherever it keeps the bounds
    q = np.linspace(-1, 1, 21)[:, None]
    assert policy(q) == pytest.approx(np.clip(-k * q, -0.3, 0.5), abs=0.01)
    assert policy(1) == -0.3 and policy.acceleration(1) == 0
    assert policy.acceleration(-0.3) == pytest.approx(-0.3 * k**2, rel=0.15)


def test_the_self_check_sees_a_pendulum_that_stays_down():
    planned = Planned(everywhere.system_of("pendulum"), starts_of("pendulum", 3))
    assert planned.gap(lambda x: 0 * x[:, :1]) > 0.3


def test_the_self_check_sees_an_instability_that_is_too_slow_for_its_plans():
    f, one = ocrl.rk4(lambda x, u: 0.4 * x + 0.01 * u, 0.1), np.ones(1)
    planned = Planned(System(bowl, f, -one, one, 0.5, None, ()), one[None])
    assert planned.gap(lambda x: 0 * x) > 1 and planned.gap(lambda x: -30 * x) < 1e6


def test_the_self_check_sees_a_runaway_that_is_a_hundred_times_slower_than_the_rest():
    (cost, f, K), one = fast_and_slow(0.12), np.ones(3)
    planned = Planned(System(cost, f, -one, one, 0.08, None, ()), one[None])
    assert planned.gap(lambda x: -x @ K.T) < 0.01 and planned.gap(lambda x: -x @ K.T * [1, 0]) > 1


def test_a_failed_self_check_is_an_error(monkeypatch):
    monkeypatch.setattr(policies, "ITERATIONS", ((2, 20, 0),))
    monkeypatch.setattr(policies, "PLANS", 3)
    (f, _), (cost, box, *_) = machines.builtin("pendulum"), everywhere.SETUPS["pendulum"]
    with pytest.raises(ValueError, match="self-check failed"):
        ocrl.deep_oc(cost, -box, box, dynamics=f, u_bounds=(-3.5, 3.5), angles=[0])


@pytest.mark.parametrize("rate", [1, 0.15])
def test_starts_that_no_control_can_hold_are_named(small, rate):
    f = ocrl.rk4(lambda x, u: [rate * (x[0] + u[0]), 20 * u[1]], 0.1)
    with pytest.raises(ValueError, match="Shrink the box"):
        ocrl.deep_oc(bowl, [-1, -1], 1, 0.2, dynamics=f, u_bounds=([-0.9, -1], [0.9, 1]))


def test_a_constant_load_needs_no_longer_horizon():
    f, one = ocrl.rk4(lambda x, u: [u[0] + x[1], 0 * x[1]], 0.1), np.ones(2)
    starts = np.random.default_rng(0).uniform(-1, 1, (5, 2))
    system = System(bowl, f, -one, one, 0.001, None, ())
    assert LongRun(system, lambda x: -x.sum(axis=1, keepdims=True), starts).horizons() == 1


def long_run(ode, discount):
    """Without control."""
    f, one = ocrl.rk4(lambda x, u: ode(x) + u, 0.05), np.ones(2)
    system = System(bowl, f, -one, one, discount, None, ())
    return system, LongRun(system, lambda x: 0 * x, np.array([[1.0, 0], [0.2, 0.5]]))


def test_a_plain_runaway_needs_no_longer_horizon():
    _, run = long_run(lambda x: 2 * x, 0.2)
    assert run.runs_away() and run.horizons() == 1


def test_a_task_that_never_ends_is_followed_until_the_discount_has_faded():
    system, run = long_run(lambda x: anp.array([5 * x[1], -20 * x[0]]), 0.1)
    assert run.horizons() * system.horizon * system.dt == pytest.approx(3 / 0.1, rel=0.25)


@pytest.mark.parametrize("bound", [None, (-1, 1)])
def test_long_rollouts_do_not_overflow_on_a_plant_that_is_unstable(bound):
    f, one = ocrl.rk4(lambda x, u: 5 * x + 4 * u, 0.05), np.ones(1)
    system, rng = System(bowl, f, -one, one, 0.05, bound, ()), np.random.default_rng(0)
    system.horizon = system.longest
    with np.errstate(all="ignore"):
        discounts = falling(0.05, system.rate) + [0.05] * 20
        *_, policy = policy_iteration(system, np.array([-one, one]), discounts, 4, 100, rng)
    assert np.isfinite(policy.weights).all() and (bound or f(one, policy(one)) < 1)


def test_a_state_that_is_left_to_grow_is_a_warning(small):
    f = ocrl.rk4(lambda x, u: 0.12 * x + 0.01 * u, 0.5)
    with pytest.warns(UserWarning, match="Lower the discount"):
        ocrl.deep_oc(bowl, -1, 1, dynamics=f)


def test_the_cost_sees_angles_within_half_a_turn():
    f, box = machines.builtin("pendulum")[0], np.array([np.pi, 1])
    system = System(bowl, f, -box, box, 0.5, None, [0])
    assert system.step(np.array([0.5 + 4 * np.pi, 7]), np.zeros(1))[1] == pytest.approx(49.25)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dynamics": lambda x, u: x + u}, "f.dt"),
        ({"dynamics": stepping(lambda x, u: x + u**2)}, "far from affine"),
        ({"dynamics": stepping(lambda x, u: 0.9 * x + 0 * u)}, "do not depend on u"),
        ({"dynamics": stepping(lambda x, u, k: x + u)}, "step k"),
        ({"dynamics": stepping(lambda x, u: anp.sqrt(x) + u)}, "not finite"),
        ({"dynamics": stepping(lambda x, u: x + (u if u[0] > 0 else 2 * u))}, "np.where"),
        ({"dynamics": stepping(lambda x, u: x[:1] + u[0])}, "shape"),
        ({"cost": lambda x, u: -bowl(x, u)}, "convex in u"),
        ({"cost": lambda x, u: x @ x}, "convex in u"),
        ({"u_bounds": (1, -1)}, "u_bounds"),
        ({"u_bounds": (1, 1)}, "room"),
        ({"u_bounds": (-np.ones(9), 1)}, "past the limit"),
        ({"angles": [2]}, "angles"),
        ({"paper": True}, "do not go with"),
    ],
)
def test_what_the_method_cannot_handle_is_named(changes, message):
    usual = {"cost": bowl, "low": [-1, -1], "high": 1, "dynamics": stepping(lambda x, u: x + u)}
    with pytest.raises(ValueError, match=message):
        ocrl.deep_oc(**usual | changes)


def test_a_wrong_model_is_refitted_where_the_policy_goes(monkeypatch, tmp_path):
    f, task = machines.builtin("pendulum")
    weak = ocrl.rk4(lambda x, u: machines.pendulum(x, 0.5 * u), task.dt)
    run = ocrl.Run(None, weak, [], True, "")
    monkeypatch.setattr(everywhere.demos, "write", lambda *args: None)
    monkeypatch.setattr(ocrl, "mbrl", lambda *args, **options: run)
    monkeypatch.setattr(everywhere, "deep_oc", lambda *args, **options: lambda x: np.sin(3 * x[:1]))
    _, model, _, data = everywhere.learn("pendulum", 0, tmp_path, lambda line: None)
    assert len(data) >= 2 * everywhere.CHECKS
    assert model([3, 1], [1]) == pytest.approx(f([3, 1], [1]), abs=0.005)


def test_a_cart_that_has_been_off_its_track_does_not_count():
    f, task = machines.builtin("cartpole")
    hold = ocrl.ilqr(f, replace(task, x0=np.zeros(4)))
    starts = np.array([[1.0, 0, 0, 0], [1.45, 0, 1, 0]])
    paths, _, up = everywhere.trial(
        "cartpole", lambda k, x: np.array([*map(partial(hold, 0), x)]), starts
    )
    assert np.abs(paths[-1]).max() < 0.01 and up.tolist() == [True, False]


def test_the_cart_is_trained_to_brake_before_the_end_of_its_track(monkeypatch, tmp_path):
    def train(cost, *args, **options):
        there, back = (cost(np.array([0.7, 0, v, 0]), np.zeros(1)) for v in (4, -4))
        assert there > 100 * back
        return lambda x: np.zeros(1)

    run = ocrl.Run(None, machines.builtin("cartpole")[0], [], True, "")
    monkeypatch.setattr(everywhere.demos, "write", lambda *args: None)
    monkeypatch.setattr(ocrl, "mbrl", lambda *args, **options: run)
    monkeypatch.setattr(everywhere, "deep_oc", train)
    *_, data = everywhere.learn("cartpole", 0, tmp_path, lambda line: None)
    assert "left x_bounds" in [episode.ending for episode in data]


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    out = tmp_path_factory.mktemp("everywhere")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(everywhere, "COMPARED", 1)
        assert ocrl.main(["everywhere", "--out", str(out)]) == 0
    return out


def test_the_command_swings_up_from_everywhere_at_the_cost_of_the_grid(out):
    summary, policy = (
        json.loads((out / "summary.json").read_text()),
        ocrl.load_policy(out / "policy.npz"),
    )
    assert summary["at_goal"] == summary["starts"] and summary["compared"]["policy"]["recovers"]
    assert {"phase_plane.png", "comparison.png", "fan.gif"} < set(summary["files"])
    trial = everywhere.trial("pendulum", lambda k, x: policy(x), starts_of("pendulum", 1000))
    assert trial.so_far[-1].mean() < 1.01 * 3.7022  # from benchmarks/everywhere.py


def test_a_loaded_policy_is_whole(out):
    policy, (f, task) = ocrl.load_policy(out / "policy.npz"), machines.builtin("pendulum")
    x = starts_of("pendulum", 50)
    assert policy(x)[3] == pytest.approx(policy(list(x[3] + [2 * np.pi, 0])))
    assert np.abs(policy(x)).max() == 3.5 and policy(x[:0]).shape == (0, 1)
    assert ocrl.simulate(f, policy, task, steps=90).success  # it does not dawdle while hanging
    assert ocrl.plot(policy).axes
    assert repr(policy).startswith("Policy(states=2, controls=1, dt=0.05, gap=")
    with pytest.raises(ValueError, match="feedback law"):
        policy.acceleration(x)
