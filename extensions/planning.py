"""What `ocrl.ilqr` and `ocrl.collocation` wrap around a planner: guesses, restarts, a verdict."""

from dataclasses import replace
from typing import Any

import numpy as np

from ocrl.extensions import collocation as interior_point
from ocrl.extensions.exploration import pushes
from ocrl.extensions.horizons import FIRST_GUESS, ROUGHLY, SHORT, extended, followed, shortened
from ocrl.extensions.verdict import judge, on_the_real_thing
from ocrl.ilqr import Plan, first_rollout
from ocrl.ilqr import ilqr as algorithm_2
from ocrl.support import Array, Function
from ocrl.support.arguments import positive, whole
from ocrl.support.functions import warn_if_slow
from ocrl.support.problem import Problem
from ocrl.support.task import Task

SHAKE = 0.3  # a restart moves the guess this share of the way to random pushes
RESCUE = 100, 1e-3  # iterations and tolerance of the iLQR that makes the last guess
RUNAWAY = 100  # times the cost of staying at the start


def ilqr(
    f: Function, task: Task, guess: Any = None, *, iterations: int = 500, tolerance: float = 1e-7
) -> Plan:
    """Plan `task` on the dynamics f(x, u) -> next state, by Algorithm 2 of Pritzkoleit et al.

    guess: controls (N, m), a pair (states, controls) or an earlier plan; `u_goal` by default.
    tolerance: stop when a step promises less than this share of the cost.
    iLQR keeps `u_bounds`. It reports a plan that breaks the task's other limits.
    """
    planner = short_first if guess is None else steadied_ilqr
    plan = _plan(planner, f, task, guess, iterations, tolerance)
    limited = task.constraints or task.final_equality or not task.inside(plan.x)
    if limited and not plan.converged:
        return replace(plan, reason=f"{plan.reason}; iLQR keeps only u_bounds: use collocation")
    return plan


def collocation(
    f: Function, task: Task, guess: Any = None, *, iterations: int = 300, tolerance: float = 1e-7
) -> Plan:
    """Plan `task` on the dynamics f(x, u) -> next state, within all its bounds and constraints.

    guess: a pair (states, controls) or an earlier plan. States default to a straight line from
        the start to the goal, controls to `u_goal`; controls (N, m) may also be given alone.
        States that end short of the goal are bent to end there.
    tolerance: stop when a step promises less than this share of the cost.
    """
    x, u = read_guess(task, guess)
    if x is not None and not isinstance(guess, Plan) and not task.at_goal(x):
        guess = x + np.linspace(0, task.goal - x[-1], len(x)), u
    return _plan(interior_point.collocation, f, task, guess, iterations, tolerance)


def _plan(
    planner: Function, f: Function, task: Task, guess: Any, iterations: int, tolerance: float
) -> Plan:
    limits = whole("iterations", iterations, 0), positive("tolerance", tolerance)
    with np.errstate(all="ignore"):
        problem = Problem(f, task)
        slow = [fun for fun in problem.functions if fun.slow]
        warn_if_slow(slow)

        def attempt(problem: Problem, x: Any, u: Array, planner: Function = planner) -> Plan:
            real = None
            while real is None:  # a recording that proves wrong gives way to finite differences
                real = on_the_real_thing(problem, planner(problem, x, u, *limits))
            return judge(problem, real)

        plan = with_restarts(attempt, problem, guess, limits[0], rescue=True)
        if (bounds := saturation(problem, plan)) is not None:
            problem.task = replace(task, u_bounds=bounds)
            plan = min(attempt(problem, plan.x, plan.u.clip(*bounds)), plan, key=_rank)
        warn_if_slow(fun for fun in problem.functions if fun not in slow)
    return plan


def with_restarts(
    attempt: Function, problem: Problem, guess: Any, iterations: int, rescue: bool = False
) -> Plan:
    """Plan from the guess. The default guess is shaken if it may have met a saddle.

    Symmetry makes those: a parked car gains nothing by steering or by driving alone, and a path
    through the middle of an obstacle is pushed to neither side.
    """
    task, rng = problem.task, np.random.default_rng(0)
    x, u = read_guess(task, guess)
    plans = [plan := attempt(problem, x, u)]
    moved = np.ptp(plan.u, axis=0).max() > 1e-9 * np.abs(plan.u).max() + 1e-12
    sound = plan.converged and moved and problem.costs.is_convex(plan.x, plan.u)
    if guess is not None or sound or not iterations:
        return plan
    if plan.iterations < iterations or problem.costs.g:  # otherwise it is only slow
        still = np.tile(task.x0, (len(u) + 1, 1))
        plans.append(attempt(problem, still, shaken(problem, u, rng)))
    if rescue and not any(plan.converged for plan in plans):  # a rollout has no defects to stall on
        plan = steadied_ilqr(problem, None, shaken(problem, u, rng), *RESCUE)
        plans.append(attempt(problem, plan.x, plan.u))
        if not plans[-1].converged:  # then iLQR's own plan may keep the limits all the same
            plans.append(attempt(problem, plan.x, plan.u, steadied_ilqr))
    return min(plans, key=_rank)


def shaken(problem: Problem, u: Array, rng: np.random.Generator) -> Array:
    return u + SHAKE * (pushes(problem.costs, len(u), rng).clip(*problem.task.u_bounds) - u)


def _rank(plan: Plan) -> tuple[bool, float]:
    return not plan.converged, plan.cost


def saturation(problem: Problem, plan: Plan) -> Array | None:
    """Bounds on the controls, if the plan goes where the dynamics clip them.

    There a control has no slope to follow, which stalls any planner. A bound does not.
    """
    bounds, rest = np.array(problem.task.u_bounds), problem.task.u_rest
    for side, steps in enumerate([plan.u.argmin(axis=0), plan.u.argmax(axis=0)]):
        for i, k in enumerate(steps.tolist()):

            def acts(value: float, i: int = i, k: int = k) -> bool:
                u = np.where(np.arange(len(rest)) == i, value, plan.u[k])
                return bool(np.any(problem.f.own(np.append(plan.x[k], u), k) != plan.x[k + 1]))

            inside, outside = rest[i], plan.u[k, i]
            further = np.clip(outside + 0.01 * (outside - inside), *bounds[:, i])
            further = further if further != outside else outside - 0.01 * (outside - inside)
            if (outside > inside) == side and not acts(further) and acts(inside):
                for _ in range(40):
                    middle = (inside + outside) / 2
                    inside, outside = (middle, outside) if acts(middle) else (inside, middle)
                bounds[side, i] = inside - 1e-5 * (inside - rest[i])  # clear of the kink
    return None if np.array_equal(bounds, problem.task.u_bounds) else bounds


def read_guess(task: Task, guess: Any) -> tuple[Array | None, Array]:
    """The states (N + 1, n), if the guess has any, and the controls (N, m) within their bounds."""
    N, n, m = task.steps, len(task.x0), task.controls
    x, u = None, np.tile(task.u_goal, (N, 1)) if guess is None else guess
    if isinstance(guess, Plan):
        x, u = guess.x, guess.u
    elif isinstance(guess, tuple) and len(guess) == 2 and np.ndim(guess[0]) == 2:
        x, u = np.array(guess[0], dtype=float), guess[1]
    u = np.array(u, dtype=float)
    u = np.full((N, m), u) if u.ndim == 0 else u[:, None] if u.ndim == m == 1 else u
    for name, given, shape in (("controls", u, (N, m)), ("states", x, (N + 1, n))):
        if given is not None and given.shape != shape:
            raise ValueError(f"the guess has {name} of shape {given.shape}; the task needs {shape}")
        if given is not None and not np.isfinite(given).all():
            raise ValueError(f"the guess has {name} that are not finite")
    return x, u.clip(*task.u_bounds)


def short_first(
    problem: Problem, x: Array | None, u: Array, iterations: int, tolerance: float
) -> Plan:
    """Algorithm 2. If it is slow to get going, a plan over a short horizon may start it better."""
    best = start = steadied_ilqr(problem, x, u, min(iterations, 2), tolerance)
    if start.converged or iterations <= 2:
        return start
    crawls = start.cost > problem.costs.scale / 2  # little better than staying at the start
    if crawls and (short := shortened(problem, SHORT)) is not problem:
        plan = steadied_ilqr(short, None, u[: short.task.steps], *FIRST_GUESS)
        if problem.task.at_goal(plan.x, ROUGHLY):
            plan = followed(problem, extended(plan, len(u)))
            best = plan if plan.converged and plan.cost < start.cost else start
    plan = algorithm_2(problem, best.x, best.u, iterations - start.iterations, tolerance)
    history = np.append(start.history, plan.history)
    return replace(plan, history=history, iterations=len(history))


def steadied_ilqr(problem: Problem, x: Array | None, u: Array, *limits: Any) -> Plan:
    """Algorithm 2. Where the controls alone let the plant run away, it starts with feedback."""
    task, costs = problem.task, problem.costs
    still, there = (np.tile(a, (len(u) + 1, 1)) for a in (task.x0, task.target))
    tried = [(costs.total(*first_rollout(problem, x, u)), x)]
    if not tried[0][0] <= RUNAWAY * max(abs(costs.total(still, u)), costs.scale):
        tried += [(costs.total(*first_rollout(problem, x, u)), x) for x in (still, there)]
    cost, x = min(tried, key=lambda pair: pair[0])
    if cost == np.inf:
        problem.linearize(still[:1], u[:1]), costs.expand(still, u)  # these name the function
        raise FloatingPointError(
            "the dynamics f(x, u) or the cost are not finite along the first guess, even with"
            " feedback. f must return the next state: for dx/dt, pass ocrl.rk4(ode, dt)"
        )
    return algorithm_2(problem, x, u, *limits)
