"""What `ocrl.ilqr` and `ocrl.collocation` wrap around a planner: guesses, restarts, a verdict."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ocrl import shaken
from ocrl.dynamics import Array, Function
from ocrl.extensions.functions.arguments import positive, whole
from ocrl.extensions.functions.checked import Checked, warn_if_slow
from ocrl.extensions.functions.problem import CheckedProblem, checked_dynamics, checked_problem
from ocrl.extensions.functions.task import Task
from ocrl.extensions.planning import collocation as interior_point
from ocrl.extensions.planning.verdict import judge, on_the_real_thing
from ocrl.ilqr import Plan, Problem, best_of, convex, cost_scale, followed, from_scratch
from ocrl.ilqr import ilqr as root_ilqr

algorithm_2 = partial(root_ilqr, at_once=1)  # a user's function costs more for each row
RESCUE = 100, 1e-3  # iterations and tolerance of the iLQR that makes the last guess


def ilqr(
    f: Function, task: Task, guess: Any = None, *, iterations: int = 500, tolerance: float = 1e-7
) -> Plan:
    """Plan `task` on the dynamics f(x, u) -> next state, by Algorithm 2 of Pritzkoleit et al.

    guess: controls (N, m), a pair (states, controls) or an earlier plan; `u_goal` by default.
    tolerance: stop when a step promises less than this share of the cost.
    iLQR keeps `u_bounds`. It reports a plan that breaks the task's other limits.
    """
    planner = short_first if guess is None else algorithm_2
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
        dynamics = checked_dynamics(f, task)
        problem = checked_problem(task)
        functions = [dynamics, *problem.functions]
        slow = [fun for fun in functions if fun.slow]
        warn_if_slow(slow)

        def attempt(x: Array | None, u: Array, planner: Function = planner) -> Plan:
            real = None
            while real is None:  # a recording that proves wrong gives way to finite differences
                real = on_the_real_thing(
                    dynamics, problem, planner(dynamics, problem, x, u, *limits)
                )
            return judge(dynamics, problem, real)

        plan = with_restarts(attempt, problem, guess, limits[0], rescue=dynamics)
        if (bounds := saturation(dynamics, problem, plan)) is not None:
            problem = replace(problem, u_bounds=(bounds[0], bounds[1]))
            plan = best_of([attempt(plan.x, plan.u.clip(*bounds)), plan])
        warn_if_slow(fun for fun in functions if fun not in slow)
    return plan


def with_restarts(
    attempt: Function,
    problem: CheckedProblem,
    guess: Any,
    iterations: int,
    rescue: Checked | None = None,
) -> Plan:
    """Plan from the guess by attempt(x, u). The default one is shaken if it may have met a saddle.

    Symmetry makes those: a parked car gains nothing by steering or by driving alone, and a path
    through the middle of an obstacle is pushed to neither side.

    rescue: the dynamics, if iLQR is to make a last guess on them.
    """
    rng = np.random.default_rng(0)
    plans = [plan := attempt(*read_guess(problem, guess))]
    moved = np.ptp(plan.u, axis=0).max() > 1e-9 * np.abs(plan.u).max() + 1e-12
    if guess is not None or not iterations or (plan.converged and moved and _convex(problem, plan)):
        return plan
    if plan.iterations < iterations or problem.g:  # otherwise it is only slow
        plans.append(attempt(np.tile(problem.x0, (len(plan.x), 1)), shaken(problem, rng)))
    if rescue and not best_of(plans).converged:  # a rollout has no defects to stall on
        plan = algorithm_2(rescue, problem, None, shaken(problem, rng), *RESCUE)
        plans.append(attempt(plan.x, plan.u))
        if not plans[-1].converged:  # then iLQR's own plan may keep the limits all the same
            plans.append(attempt(plan.x, plan.u, algorithm_2))
    return best_of(plans)


def _convex(problem: CheckedProblem, plan: Plan) -> bool:
    """Whether the costs have no negative curvature along the plan."""
    _, C = problem.cost.hessians(np.hstack([plan.x[:-1], plan.u]))
    _, C_N = problem.final_cost.hessians(plan.x[-1:])
    return all(np.allclose(H, convex(H), atol=1e-6 * np.abs(H).max()) for H in (C, C_N))


def saturation(f: Checked, problem: Problem, plan: Plan) -> Array | None:
    """Bounds on the controls, if the plan goes where the dynamics clip them.

    There a control has no slope to follow, which stalls any planner. A bound does not.
    """
    bounds, rest = np.array(problem.u_bounds), problem.u_rest
    for side, steps in enumerate([plan.u.argmin(axis=0), plan.u.argmax(axis=0)]):
        for i, k in enumerate(steps.tolist()):

            def acts(value: float, i: int = i, k: int = k) -> bool:
                u = np.where(np.arange(len(rest)) == i, value, plan.u[k])
                return bool(np.any(f.own(np.append(plan.x[k], u), k) != plan.x[k + 1]))

            inside, outside = rest[i], plan.u[k, i]
            further = np.clip(outside + 0.01 * (outside - inside), *bounds[:, i])
            further = further if further != outside else outside - 0.01 * (outside - inside)
            if (outside > inside) == side and not acts(further) and acts(inside):
                for _ in range(40):
                    middle = (inside + outside) / 2
                    inside, outside = (middle, outside) if acts(middle) else (inside, middle)
                bounds[side, i] = inside - 1e-5 * (inside - rest[i])  # clear of the kink
    return None if np.array_equal(bounds, problem.u_bounds) else bounds


def read_guess(task: Problem, guess: Any) -> tuple[Array | None, Array]:
    """The states (N + 1, n), if the guess has any, and the controls (N, m) within their bounds."""
    N, n, m = task.steps, len(task.x0), len(task.u_goal)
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
    f: Checked,
    problem: CheckedProblem,
    x: Array | None,
    u: Array,
    iterations: int,
    tolerance: float,
) -> Plan:
    """Algorithm 2. If it is slow to get going, a plan over a short horizon may start it better."""
    best = start = algorithm_2(f, problem, x, u, min(iterations, 2), tolerance)
    if start.converged or iterations <= 2:
        return start
    crawls = start.cost > cost_scale(problem) / 2  # little better than staying at the start
    if crawls and problem.goal is not None:
        short = from_scratch(f, problem, u, horizons=[0.4], at_once=1)
        whole_way = followed(f, problem, short)
        if short.converged and whole_way.converged and whole_way.cost < start.cost:
            best = whole_way
    plan = algorithm_2(f, problem, best.x, best.u, iterations - start.iterations, tolerance)
    history = np.append(start.history, plan.history)
    return replace(plan, history=history, iterations=len(history))
