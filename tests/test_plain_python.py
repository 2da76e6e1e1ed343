"""Any plain Python function plans, and the plan is true of that very function."""

import math
import warnings
from dataclasses import replace

import autograd.numpy as anp
import numpy as np
import pytest
from autograd.extend import defvjp, primitive
from problems import Linear, pendulum, simulate
from scipy.integrate import solve_ivp

import ocrl
from ocrl.commands import machines

pytestmark = pytest.mark.filterwarnings("ignore:Using finite differences")
both = pytest.mark.parametrize("planner", [ocrl.ilqr, ocrl.collocation])
A, B = np.array([[1, 0.1], [0, 1]]), np.array([[0.005], [0.1]])
MASS = Linear(A, B, np.diag([1, 1, 0.01]), 100 * np.eye(2), np.array([5.0, 0.0]))
BUFFER = np.zeros(2)


def assigns(x, u):
    dx = np.zeros(2)
    dx[0], dx[1] = x[1], u[0] - math.sin(x[0])
    return dx


def reuses_a_buffer_and_spoils_its_arguments(x, u):
    u *= 2
    BUFFER[:] = x[1], u[0] / 2 - np.sin(x[0])
    x[:] = 0
    return BUFFER


def swallows_errors(x, u):
    try:
        pull = math.sin(x[0])
    except TypeError:
        pull = 0.0
    return [x[1], u[0] - pull]


wrong_slope = primitive(math.sin)
defvjp(wrong_slope, lambda sine, x: lambda g: -20 * g)
GRID = np.linspace(-3, 3, 60_001)
SINE = np.sin(GRID)
ODES = [
    assigns,
    reuses_a_buffer_and_spoils_its_arguments,
    swallows_errors,
    lambda x, u: [x[1], u[0] - wrong_slope(x[0])],
    lambda x, u: np.array([x[1], u[0] - np.sin(x[0])]),
    lambda x, u: [x[1], u - anp.sin(x[0])],
    lambda x, u: np.array([[0, 1], [0, 0]]).dot(x) + np.append(0, u - math.sin(x[0])),
    lambda x, u: np.concatenate([np.split(x, 2)[1], u - np.sin(np.split(x, 2)[0])]),
    lambda x, u: np.array([[x[1]], [float(u[0]) - np.interp(x[0], GRID, SINE)]]),
    lambda x, u: (x[1], max(u[0], -50) - (anp.sin(x[0]) if x[0] < 9 else 0)),
    lambda x, u: np.float32([x[1], u[0] - math.sin(x[0])]),
]
SWING = replace(MASS.task(15), x0=[1.0, 0])
SMOOTH = ocrl.rk4(lambda x, u: anp.array([x[1], u[0] - anp.sin(x[0])]), 0.1)


@both
@pytest.mark.parametrize("ode", ODES)
def test_an_ode_in_any_style(planner, ode):
    f = ocrl.rk4(ode, 0.1)
    plan = planner(f, SWING)
    assert plan.converged and plan.cost == pytest.approx(planner(SMOOTH, SWING).cost, rel=1e-5)
    assert np.allclose(simulate(f, plan, SWING.x0, 15), plan.x, rtol=0, atol=1e-12)


@both
@pytest.mark.parametrize("dtype", [float, np.float32])
def test_a_simulators_step(planner, dtype):
    def f(x, u):
        return solve_ivp(lambda t, y: assigns(y, u), (0, 0.1), x).y[:, -1].astype(dtype)

    plan = planner(f, SWING)
    assert plan.converged and plan.cost == pytest.approx(planner(SMOOTH, SWING).cost, rel=1e-4)


def test_cartpole_in_plain_numpy_and_one_notice():
    ((m, J, a, _, d),) = machines.POLES[1]

    def ode(x, u):
        torque = m * a * (9.81 * math.sin(x[1]) + u[0] * math.cos(x[1])) - d * x[3]
        return np.array([x[2], x[3], u[0], torque / (J + m * a * a)])

    with pytest.warns(UserWarning, match="finite differences.*autograd.numpy") as notices:
        plan = ocrl.collocation(ocrl.rk4(ode, 0.02), machines.builtin("cartpole")[1])
    assert plan.converged and plan.cost == pytest.approx(61.2127, abs=0.006)
    assert [notice.filename for notice in notices] == [__file__]


def saturates(x, u):
    if u > 1:
        u = np.array([1.0])
    if u < -1:
        u = np.array([-1.0])
    return A @ x + B @ u


@both
@pytest.mark.parametrize("f", [saturates, lambda x, u: A @ x + B[:, 0] * max(min(u, 1), -1)])
def test_no_branch_goes_unnoticed(planner, f):
    task = MASS.task(60)
    plan = planner(f, task, iterations=60)
    assert plan.converged
    x = simulate(f, lambda k, x: plan.u[k], task.x0, 60)
    assert np.allclose(x, plan.x) and plan.cost == pytest.approx(513.89, rel=1e-4)
    assert plan.cost == pytest.approx(
        sum(map(task.cost, x, plan.u, strict=False)) + task.final_cost(x[-1])
    )


@both
def test_a_recording_that_is_wrong_only_elsewhere_is_dropped(planner):
    def f(x, u):
        try:
            slope = 3.0 * (float(x[0]) < 2)
        except TypeError:
            slope = 0.0
        return MASS.f(x, u - slope * (2 - x[0]) ** 2 / 20)

    task = replace(MASS.task(40), u_goal=0.6)
    plan = planner(f, task)
    assert np.allclose(simulate(f, lambda k, x: plan.u[k], task.x0, 40), plan.x)
    assert plan.cost == pytest.approx(planner(lambda x, u: f(np.asarray(x, float), u), task).cost)


@both
@pytest.mark.parametrize(
    "effort",
    [
        lambda u: anp.linalg.norm(u) ** 2,
        lambda u: anp.where(u[0] > 99, anp.sqrt(u[0]), u[0] ** 2),
        lambda u: math.hypot(*u) ** 2,
    ],
)
def test_a_cost_whose_derivative_autograd_gets_as_nan(planner, effort):
    plan = planner(MASS.f, replace(MASS.task(), cost=lambda x, u: x @ x + 0.01 * effort(u)))
    assert plan.cost == pytest.approx(MASS.riccati(12)[1], rel=1e-6)


@both
def test_a_function_that_is_not_finite_is_named(planner):
    with pytest.raises(FloatingPointError, match=r"cost\(x, u\) is not finite at \["):
        planner(MASS.f, replace(MASS.task(), cost=lambda x, u: x @ x - anp.log(u[0])), [0] * 12)


@both
@pytest.mark.parametrize("gust", [lambda n: n == 30, lambda n: n > 45, lambda n: n % 60 == 20])
@pytest.mark.parametrize("convert", [lambda x: x, lambda x: np.asarray(x, float)])
def test_a_function_that_counts_its_calls_is_pointed_to_k(planner, gust, convert):
    calls = []

    def f(x, u):
        calls.append(None)
        return MASS.f(convert(x), u + 3 * gust(len(calls)))

    with pytest.raises(ValueError, match=r"dynamics.*count its calls.*argument k"):
        planner(f, MASS.task(60))


@both
def test_the_step_k_brings_a_gust(planner):
    def f(x, u, k):
        return MASS.f(x, u + 3 * (k == 5))

    plan = planner(f, MASS.task(30))
    assert np.allclose(plan.x[6], MASS.f(plan.x[5], plan.u[5] + 3)) and plan.converged
    assert plan.u[5] < plan.u[4] - 0.5


def test_a_prior_and_a_cost_in_plain_python():
    def prior(x, u, p):
        return ocrl.rk4(lambda x, u: [x[1], p[0] * u[0] + p[1] * math.sin(x[0])], 0.05)(x, u)

    f, task = pendulum(u_bounds=(-12, 12), steps=30)
    task = replace(task, final_cost=lambda x: 50 * math.pow(x[0], 2) + 5 * x[1] ** 2)
    with warnings.catch_warnings(record=True, action="always") as notices:
        run = ocrl.mbrl(f, task, prior=prior, prior_params=[1.2, 8], units=4)
    assert run.success and np.allclose(run.model.fitted_params, [1, 9.81], rtol=0.05)
    assert sorted("prior(x" in str(notice.message) for notice in notices) == [False, True]


def test_differences_of_a_large_cost():
    task = replace(MASS.task(50), x0=[1e5, 0], cost=lambda x, u: math.fsum(x**2) + 0.01 * u[0] ** 2)
    plan = ocrl.collocation(MASS.f, task)
    assert plan.cost == pytest.approx(MASS.riccati(50)[1] * (1e5 / 5) ** 2, rel=1e-4)


def test_a_function_that_is_defined_only_within_the_bounds():
    task = MASS.task(20, u_bounds=(-2, 0))
    task = replace(task, goal=None, cost=lambda x, u: x[0] ** 2 + 0.1 * math.sqrt(-u[0]) ** 4)
    assert ocrl.ilqr(MASS.f, task).converged


def test_an_annotation_may_name_a_type_that_was_never_imported():
    def cost(x: NDArray, u: NDArray):  # noqa: F821
        return x @ x + u @ u

    task = ocrl.Task(x0=[1, 0], goal=0, dt=0.1, steps=20, cost=cost)
    assert ocrl.collocation(lambda x, u: A @ x + B @ u, task).converged
