"""MPC sees every change, always has an answer, and can remove an offset."""

import copy
import math
import sys
import time
from dataclasses import dataclass, replace
from functools import partial
from types import ModuleType

import autograd.numpy as anp
import closed_loops
import numpy as np
import pytest
from problems import pendulum
from scipy.linalg import solve_discrete_are

import ocrl
from ocrl.commands import machines
from ocrl.extensions.functions import schedule
from ocrl.extensions.planning import interior_point

pytestmark = pytest.mark.filterwarnings("ignore:MPC found no")

MASS = ocrl.rk4(lambda x, u: [x[1], u[0]], 0.1)
PUCK = ocrl.rk4(lambda x, u: anp.concatenate([x[2:], u]), 0.1)


def to(setpoint, **more):
    """The mass is to go to a setpoint, which may be a function."""
    at = setpoint if callable(setpoint) else lambda: setpoint
    usual = {"x0": [0, 0], "dt": 0.1, "steps": 20, "u_bounds": (-2, 2)}
    return ocrl.Task(**usual | {"cost": lambda x, u: (x[0] - at()) ** 2 + 0.01 * u @ u} | more)


def loop(plant, control, x0, steps, before=lambda k: None, first=0):
    """Unlike `simulate`, it goes on outside x_bounds."""
    xs, us = [np.array(x0, dtype=float)], []
    for k in range(first, first + steps):
        before(k)
        us.append(control(k, xs[-1]))
        xs.append(plant(xs[-1], us[-1]))
    return np.array(xs), np.array(us)


@pytest.fixture
def counted(monkeypatch):
    """A list for each function that gets its name at each call."""

    def count(module, name):
        calls, fun = [], getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, **k: calls.append(name) or fun(*a, **k))
        return calls

    return count


# ---- Changes


@pytest.mark.parametrize("aside", [0.05, 0.0])
@pytest.mark.parametrize("when", [0, 5])
@pytest.mark.parametrize("hard", [False, True])
def test_an_obstacle_that_is_moved_into_the_path(aside, when, hard):
    centre = np.array([50.0, 50.0])

    def depth(x):
        return 0.25 - anp.sum((x[:2] - centre) ** 2)

    def cost(x, u):
        hinge = 0 if hard else 1e4 * anp.maximum(depth(x), 0) ** 2
        return (x[0] - 4) ** 2 + x[1] ** 2 + 0.1 * u @ u + hinge

    task = ocrl.Task(
        x0=[0] * 4, dt=0.1, steps=25, u_bounds=([-2, -2], 2), cost=cost,
        constraints=(lambda x, u: depth(x)) if hard else None,
    )  # fmt: skip
    control = ocrl.mpc(PUCK, task)
    x, _ = loop(PUCK, control, task.x0, 5)
    centre[:] = 2, aside
    costs = []
    for each in (control, ocrl.mpc(PUCK, task)):
        each(when, x[when])
        assert max(map(depth, each.plan.x)) < 0.02
        xs, us = loop(PUCK, each, x[when], 45, first=when)
        costs.append(sum(map(cost, xs, us, strict=False)))
        assert max(map(depth, xs)) < (1e-6 if hard else 0.02) and xs[-1, 0] > 3.9
    assert costs[0] == pytest.approx(costs[1], rel=0.02) and not control.failures


@pytest.mark.parametrize("hard", [False, True])
def test_an_obstacle_that_comes_into_sight_exactly_ahead(hard):
    def depth(x):
        return 1 - (x[0] - 6) ** 2 - x[1] ** 2

    def cost(x, u):
        hinge = 0 if hard else 1e3 * anp.maximum(depth(x), 0) ** 2
        return (x[2] - 1) ** 2 + x[1] ** 2 + 0.1 * u @ u + hinge

    constraints = (lambda x, u: depth(x)) if hard else None
    task = ocrl.Task(x0=[0] * 4, dt=0.1, steps=25, controls=2, cost=cost, constraints=constraints)
    task = replace(task, cost=lambda x, u: cost(x, u) + 20 * (x[2] - 1) ** 2)
    assert loop(PUCK, ocrl.mpc(PUCK, task), task.x0, 90)[0][-1, 0] > 8


def test_tables_that_are_edited_in_place():
    limit, reference = np.full(100, np.inf), np.full(100, 2.0)
    task = to(
        0, cost=lambda x, u, k: (x[0] - reference[k]) ** 2 + 0.01 * u @ u,
        constraints=lambda x, u, k: x[0] - limit[k],
    )  # fmt: skip
    control = ocrl.mpc(MASS, task)
    x, _ = loop(MASS, control, task.x0, 20)
    limit[38:] = 1
    x, _ = loop(MASS, control, x[-1], 25, first=20)
    assert x[18:, 0].max() == pytest.approx(1, abs=1e-3) and not control.failures
    reference[50:] = 0
    assert control(45, x[-1]) == pytest.approx(ocrl.mpc(MASS, task)(45, x[-1]), abs=0.02)
    assert control.plan.x[-1, 0] < 0.1


SETPOINT = 0.0


@dataclass
class Operator:
    setpoint: float = 0.0
    bias = 0.0

    @property
    def wanted(self):
        return self.setpoint + self.bias

    def read(self):
        return self.wanted


def places(monkeypatch):
    """Pairs of functions: one reads a setpoint of 0, and the other moves it to 1."""
    array, book, pending, active, one, other = (
        np.zeros(1),
        {"a": 0},
        [1],
        [],
        Operator(),
        Operator(),
    )
    module, large, number = ModuleType("settings"), np.zeros(10**6), 0.0
    module.setpoint = 0.0

    def rebind():
        nonlocal number
        number = 1.0

    def imported():
        import colorsys

        return colorsys.ONE_THIRD - 1 / 3

    change = monkeypatch.setattr
    yield lambda: number, rebind
    yield lambda: array[0], lambda: array.fill(1)
    yield lambda: large[-1], lambda: large.fill(1)
    yield partial(book.get, "a"), lambda: book.update(a=1)
    yield lambda: sum(active) + 0 * len(pending), lambda: active.append(pending.pop())
    yield lambda: SETPOINT, lambda: change(sys.modules[__name__], "SETPOINT", 1.0)
    yield one.read, lambda: change(one, "setpoint", 1.0)
    yield other.read, lambda: change(Operator, "bias", 1.0)
    yield lambda: module.setpoint, lambda: change(module, "setpoint", 1.0)
    yield imported, lambda: change("colorsys.ONE_THIRD", 4 / 3)
    yield lambda: float(time.time() < 0), lambda: change(time, "time", lambda: -1.0)


def test_a_setpoint_is_seen_wherever_it_is_kept(monkeypatch):
    for read, move in places(monkeypatch):
        control = ocrl.mpc(MASS, to(read))
        assert abs(control(0, [0, 0])) < 1e-3 and abs(control(1, [0, 0])) < 1e-3
        move()
        assert control(2, [0, 0]) == pytest.approx(2, abs=0.02), read


def test_dynamics_a_final_cost_and_an_end_that_change():
    gain, end, weight = [1.0], [0.0, 0.0], [0.0]
    f = ocrl.rk4(lambda x, u: [x[1], gain[0] * u[0]], 0.1)
    task = to(
        0, u_bounds=None, final_cost=lambda x: weight[0] * (x[1] - 1) ** 2,
        final_equality=lambda x: (x - end)[:1],
    )  # fmt: skip
    control = ocrl.mpc(f, task)
    control(0, [1, 0])
    for k, changed in enumerate([gain, end, weight], 1):
        changed[0] += 1
        control(k, [1, 0])
        fresh = ocrl.collocation(f, replace(task, x0=[1, 0]))
        assert control.plan.u == pytest.approx(fresh.u, abs=0.01)


def test_constraints_that_come_and_go():
    walls = []
    task = to(2, constraints=lambda x, u: [x[0] - wall for wall in walls])
    control = ocrl.mpc(MASS, task)
    events = {3: lambda: walls.extend([1.5, 1.0, 3.0]), 40: walls.clear}
    x, _ = loop(MASS, control, task.x0, 80, lambda k: events.get(k, list)())
    assert x[:41, 0].max() == pytest.approx(1, abs=1e-3) and x[-1, 0] == pytest.approx(2, abs=0.01)
    assert not control.failures


def test_a_limit_on_the_state_that_becomes_one_on_the_control_and_back():
    weights = np.array([1.0, 0])
    control = ocrl.mpc(MASS, to(2, constraints=lambda x, u: weights @ anp.array([x[0], u[0]]) - 1))
    loop(MASS, control, [0, 0], 2)
    weights[:] = 0, 1
    x, u = loop(MASS, control, [0, 0], 3, first=2)
    weights[:] = 1, 0
    x, _ = loop(MASS, control, x[-1], 40, first=5)
    assert u.max() == pytest.approx(1, abs=1e-3) and x[:, 0].max() == pytest.approx(1, abs=1e-3)
    assert control.failures == 0


def test_a_plan_comes_off_a_limit_that_no_longer_holds_it():
    setpoint = [1.2]
    task = to(0, cost=lambda x, u: (x[0] - setpoint[0]) ** 2 + u @ u, **WALLS[1])
    control = ocrl.mpc(MASS, task)
    x = loop(MASS, control, [0.9, 0], 15)[0][-1]
    setpoint[0] = 0.9
    assert control(15, x) == pytest.approx(ocrl.mpc(MASS, task)(0, x), abs=0.005)


def test_a_setpoint_that_drifts_keeps_the_warm_start(counted):
    f, task = pendulum(steps=60)
    setpoint, steps, work = np.zeros(2), counted(interior_point, "inertia_correction"), []
    moving = replace(task, cost=lambda x, u: task.cost(x - setpoint, u))
    for drift in (0, 1e-9):
        steps.clear()
        control = ocrl.mpc(f, moving)
        x, _ = loop(f, control, task.x0, 120, lambda k, d=drift: setpoint.fill(k * d))
        assert task.at_goal(x) and not control.failures
        work.append(len(steps))
    assert work[1] <= work[0] + 5 and work[0] < 1.6 * 120


def test_what_has_not_changed_is_not_recorded_again(counted):
    table = np.sin(0.1 * np.arange(100))
    control = ocrl.mpc(MASS, to(0, cost=lambda x, u, k: (x[0] - table[k]) ** 2 + 0.01 * u @ u))
    recordings = counted(schedule, "record")
    loop(MASS, control, [0, 0], 31)
    assert len(recordings) == 30  # the one step that each call adds to the horizon


def test_a_dataclass_that_has_not_changed_is_not_recorded_again(counted):
    control = ocrl.mpc(MASS, to(Operator().read))
    recordings = counted(schedule, "record")
    loop(MASS, control, [0, 0], 3)
    assert not recordings


def test_a_table_that_was_too_short_can_be_extended():
    table = [1.0] * 22
    control = ocrl.mpc(MASS, to(0, cost=lambda x, u, k: (x[0] - table[k]) ** 2 + 0.01 * u @ u))
    loop(MASS, control, [0, 0], 3)
    with pytest.raises(ValueError, match="a row in each table"):
        control(3, [0, 0])
    table[:] = [-1.0] * 30
    assert control(3, [0, 0]) == pytest.approx(-2, abs=0.02)


@pytest.mark.parametrize("sin", [math.sin, anp.sin])
@pytest.mark.filterwarnings("ignore:Using finite differences")
def test_a_deep_copy_is_a_controller_of_its_own(sin):
    task = to(0, steps=8, cost=lambda x, u, k: sin(x[0] - 0.02 * k) ** 2 + 0.01 * u @ u)
    control = ocrl.mpc(MASS, task)
    x, _ = loop(MASS, control, task.x0, 3)
    twin = copy.deepcopy(control)
    runs = [loop(MASS, each, x[-1], 12, first=3)[1] for each in (twin, control)]
    assert runs[0] == pytest.approx(runs[1], abs=1e-9)


# ---- Limits that cannot be kept

WALLS = [{"x_bounds": (None, [1, None])}, {"constraints": lambda x, u: x[0] - 1}]


@pytest.mark.parametrize("wall", WALLS)
def test_a_push_past_a_limit(wall):
    control = ocrl.mpc(MASS, to(1.2, **wall))
    with pytest.warns(UserWarning, match="the best plan breaks") as caught:
        x, u = loop(lambda x, u: MASS(x, u + 0.1), control, [0, 0], 100)
    assert 1 < x[:, 0].max() < 1.03 and x[-1, 0] == pytest.approx(1, abs=0.002)
    assert np.abs(u).max() <= 2 and len(caught) == 1 and 0 < control.failures < 20


@pytest.mark.parametrize("wall", WALLS)
def test_sensor_noise_at_a_limit(wall):
    control, rng = ocrl.mpc(MASS, to(1.2, **wall)), np.random.default_rng(0)
    x, _ = loop(MASS, lambda k, x: control(k, x + rng.normal(0, 0.01, 2)), [0, 0], 100)
    assert x[30:, 0].min() > 0.9 and x[:, 0].max() < 1.03


@pytest.mark.parametrize("wall", WALLS)
@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_a_start_beyond_a_limit_comes_back_as_fast_as_it_can(wall, unit):
    task = to(3, x0=[2, 1], **wall)
    task = replace(task, cost=lambda x, u, cost=task.cost: unit * cost(x, u))
    control = ocrl.mpc(MASS, task)
    episode = ocrl.simulate(MASS, control, task, steps=16)
    assert episode.u[:-1] == pytest.approx(-2, abs=1e-3) and not episode.success
    x, _ = loop(MASS, control, episode.x[-1], 50, first=16)
    assert x[1:, 0].max() < 1 + 1e-6 and x[-1, 0] > 0.99 and control.failures == 16
    assert control.plan.converged


def test_a_hard_shove_at_a_limit_is_solved_to_the_end(counted):
    control = ocrl.mpc(MASS, to(1.2, x_bounds=(None, [1, None])))
    x = loop(MASS, control, [0, 0], 20)[0][-1] + np.array([0, 2])
    iterations = counted(interior_point, "filter_line_search")
    control(20, x)
    assert control.plan.x[:, 0].max() == pytest.approx(2, abs=1e-3) and len(iterations) < 150


def test_a_limit_is_kept_however_much_that_costs():
    task = to(0, cost=lambda x, u: (x[0] - 1.2) ** 2 + 100 * u @ u, u_bounds=None, **WALLS[0])
    control = ocrl.mpc(MASS, task)
    loop(MASS, control, [0, 0], 2)
    assert control(2, [1.01, 0.5]) == pytest.approx(-12, abs=0.01) and not control.failures


def test_a_long_way_back_within_a_limit_keeps_its_warm_start(counted):
    control = ocrl.mpc(MASS, to(0, **WALLS[0]))
    x = loop(MASS, control, [5, 0], 1)[0][-1]
    fresh_starts = counted(sys.modules[type(control).__module__], "elastic_start")
    loop(MASS, control, x, 10, first=1)
    assert control.failures == 11 and len(fresh_starts) <= 2


def test_a_constraint_on_the_control_alone_never_gives_way():
    task = ocrl.Task(
        x0=[1, 1, 1, 0.5], dt=0.1, steps=25, controls=2, cost=lambda x, u: x @ x + 0.1 * u @ u,
        constraints=lambda x, u: [u @ u - 4, x[0] + x[1] - 0.5],
    )  # fmt: skip
    x, u = loop(PUCK, ocrl.mpc(PUCK, task), task.x0, 40)
    assert np.sum(u**2, axis=1).max() <= 4 + 1e-6 and x[-1, :2].sum() < 0.5
    assert u[0] == pytest.approx(-np.sqrt(2), abs=0.01)


@pytest.mark.parametrize(
    "limit",
    [lambda x, u: anp.where(x[0] > 5, u[0] - 0.5, -1.0), lambda x, u: anp.maximum(u[0] - 3, 0)],
)
def test_a_constraint_that_does_not_depend_on_the_control_near_the_start(limit):
    f = ocrl.rk4(lambda x, u: [x[1], u[0] - x[1]], 0.1)
    task = to(0, cost=lambda x, u: 10 * (x[1] - 1.5) ** 2 + 0.01 * u @ u, u_bounds=None)
    x, u = loop(f, ocrl.mpc(f, replace(task, constraints=limit)), [0, 0], 50)
    assert x[-1, 0] > 5.5 and max(map(limit, x, u, strict=False)) < 1e-6


def test_the_planners_and_the_learner_still_refuse_such_a_start():
    for method in (ocrl.ilqr, ocrl.collocation, ocrl.mbrl):
        with pytest.raises(ValueError, match="outside x_bounds"):
            method(MASS, to(0, x0=[2, 0], **WALLS[0]))


def test_an_end_that_is_out_of_reach_at_first():
    task = to(0, steps=10, x0=[-3, 0], final_equality=lambda x: x)
    control = ocrl.mpc(MASS, task)
    control(0, task.x0)
    assert "breaks final_equality" in control.plan.reason
    x, _ = loop(MASS, control, task.x0, 70)
    assert np.abs(x[-1]).max() < 1e-3 and control.plan.converged


def test_a_measured_level_below_the_floor_of_its_tank():
    tank = lambda x, u: x + 0.1 * (u - anp.sqrt(x))  # noqa: E731
    control = ocrl.mpc(tank, to(1, x0=0.5, x_bounds=(0, None), u_bounds=(0, 2)))
    control(0, 0.5)
    assert control(1, -0.01) == pytest.approx(2, abs=0.02)


def test_a_limit_that_can_only_just_be_kept():
    A, B = np.array([[1.0, 1], [0, 1]]), np.array([[0.0], [1]])
    P = solve_discrete_are(A, B, np.eye(2), 0.01)
    task = ocrl.Task(
        x0=[0, 4], dt=1, steps=6, u_bounds=(-1, 1), x_bounds=(-10, 10),
        cost=lambda x, u: x @ x + 0.01 * u @ u, final_cost=lambda x: x @ P @ x,
    )  # fmt: skip
    control = ocrl.mpc(f := lambda x, u: A @ x + B @ u, task)
    episode = ocrl.simulate(f, control, task, steps=20)
    assert episode.success and episode.cost == pytest.approx(546.185, abs=0.01)  # by IPOPT
    assert episode.x.max() == pytest.approx(10, abs=1e-6) and not control.failures


def test_a_feasible_problem_gets_the_hard_plan_when_the_warm_start_fails():
    task = to(30, **WALLS[1])
    control = ocrl.mpc(MASS, task, iterations=1, tolerance=1e-6)
    control(0, [0, 0])
    control(1, x := [0.5, 1.3])
    hard = ocrl.collocation(MASS, replace(task, x0=x))
    assert control.plan.x == pytest.approx(hard.x, abs=2e-3) and not control.failures


@pytest.mark.parametrize("seed", range(6))
def test_the_default_costs_what_exact_mpc_does(seed):
    assert closed_loops.excess(seed) < 0.01


# ---- Offsets


def test_a_constant_load():
    ends = {}
    for offset_free in (False, True):
        control = ocrl.mpc(MASS, to(1), offset_free=offset_free)
        ends[offset_free] = loop(lambda x, u: MASS(x, u - 1), control, [0, 0], 100)[0][-1, 0]
    assert ends[False] < 0.9 and ends[True] == pytest.approx(1, abs=1e-4)
    assert control(0, [1, 0]) == pytest.approx(0, abs=1e-3)  # a new run forgets the load


def test_a_load_when_each_control_is_held_for_two_steps():
    control, x = ocrl.mpc(MASS, to(1), offset_free=True), np.zeros(2)
    for k in range(0, 120, 2):
        u = control(k, x) - 1
        x = MASS(MASS(x, u), u)
    assert x[0] == pytest.approx(1, abs=1e-4)


def test_a_load_that_only_the_heater_can_cancel_and_not_the_cooler():
    f = ocrl.rk4(lambda x, u: u[0] + u[1] - x, 0.1)
    task = to(0, x0=[0], u_bounds=([0, -2], [2, 0]), cost=lambda x, u: x @ x + 0.1 * u @ u)
    x, _ = loop(lambda x, u: f(x, u) - 0.05, ocrl.mpc(f, task, offset_free=True), [0], 60)
    assert abs(x[-1, 0]) < 1e-3


def test_a_wind_that_no_control_cancels_directly():
    f, task = machines.builtin("cartpole", 0.05)
    task, wind = replace(task, steps=30, x0=[0] * 4), np.array([0, 0, 0, 0.05])
    x, _ = loop(lambda x, u: f(x, u) + wind, ocrl.mpc(f, task, offset_free=True), task.x0, 200)
    assert abs(x[-1, 0]) < 2e-3 and abs(x[-1, 1]) > 0.05  # the pole leans into it


def test_no_offset_on_a_learned_model_of_a_plant_that_has_changed():
    def plant(load):
        return ocrl.rk4(lambda x, u: [x[1], u[0] - (1 + load) * anp.sin(x[0]) - load], 0.1)

    task = to(1, goal=[1, 0], steps=30, u_bounds=(-3, 3), u_goal=np.sin(1))
    task = replace(task, cost=lambda x, u: (x[0] - 1) ** 2 + 0.1 * (u[0] - np.sin(1)) ** 2)
    model = ocrl.mbrl(plant(0), task, shortcut=False, planner="ilqr", max_episodes=3).model
    rng, ends = np.random.default_rng(0), []
    for offset_free in (False, True):
        control = ocrl.mpc(model, task, offset_free=offset_free)
        noisy = lambda k, x, c=control: c(k, x + rng.normal(0, 1e-3, 2))  # noqa: E731
        ends.append(loop(plant(0.3), noisy, [0, 0], 120)[0][-30:, 0].mean())
    assert abs(ends[0] - 1) > 0.05 and ends[1] == pytest.approx(1, abs=2e-3)
