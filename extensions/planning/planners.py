"""What `ocrl.ilqr` and `ocrl.collocation` wrap around a planner: checks, a guess and a verdict."""

from dataclasses import replace
from typing import Any

import numpy as np

from ocrl.dynamics import Array, Function
from ocrl.extensions.functions.arguments import positive, whole
from ocrl.extensions.functions.checked import Checked, warn_if_slow
from ocrl.extensions.functions.durations import at_the_step, stretchable
from ocrl.extensions.functions.odes import Sampled
from ocrl.extensions.functions.problem import CheckedProblem, checked_dynamics, checked_problem
from ocrl.extensions.functions.saturation import saturated, widened
from ocrl.extensions.functions.task import Task
from ocrl.extensions.history.feedback import output_feedback
from ocrl.extensions.history.tasks import is_on_outputs, on_the_state
from ocrl.extensions.planning import collocation as all_at_once
from ocrl.extensions.planning import shooting
from ocrl.extensions.planning.transcription import Transcription
from ocrl.extensions.planning.verdict import judge, on_the_real_thing
from ocrl.ilqr import Plan, Problem


def ilqr(
    f: Function, task: Task, guess: Any = None, *, iterations: int = 500, tolerance: float = 1e-7
) -> Plan:
    """Plan `task` on the dynamics f(x, u) -> next state, by Algorithm 2 of Pritzkoleit et al.

    guess: controls (N, m), a pair (states, controls) or an earlier plan; `u_goal` by default.
    tolerance: stop when a step promises less than this share of the cost.
    iLQR keeps `u_bounds`. It reports a plan that breaks the task's other limits.
    """
    if is_on_outputs(f, task):
        return _on_outputs(ilqr, f, task, guess, iterations=iterations, tolerance=tolerance)
    limits = whole("iterations", iterations, 0), positive("tolerance", tolerance)
    task.require_a_start_inside()
    plan = _plan(shooting.ilqr, f, task, *read_guess(task, guess), *limits)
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
    if is_on_outputs(f, task):
        return _on_outputs(collocation, f, task, guess, iterations=iterations, tolerance=tolerance)
    limits = whole("iterations", iterations, 0), positive("tolerance", tolerance)
    task.require_a_start_inside()
    x, u = read_guess(task, guess)
    if x is not None and not isinstance(guess, Plan) and not task.at_goal(x):
        x = x + np.linspace(0, task.goal - x[-1], len(x))
    if task.duration is None:
        return _plan(all_at_once.collocation, f, task, x, u, *limits)

    if not isinstance(f, Sampled):
        raise ValueError("a task with a duration needs f = ocrl.rk4(ode, dt), to change its step")
    f_free, free = stretchable(f, task, guess.dt if isinstance(guess, Plan) else task.dt)
    x = None if x is None else np.column_stack([x, np.full(len(x), free.x0[-1])])
    with np.errstate(all="ignore"):
        try:
            tr = Transcription(checked_dynamics(f_free, free), checked_problem(free), unknown=1)
        except ValueError:  # the same error about the user's own states is clearer
            checked_problem(replace(task, duration=None))
            checked_dynamics(f, task)
            raise
        result = all_at_once.optimise(tr, x, u, *limits)

    def planner(f: Checked, problem: CheckedProblem, *_: Any) -> Plan:
        return all_at_once.as_plan(f, problem, *result)

    return _plan(
        planner, *at_the_step(f, task, task.dt * result[0].point.z[0, len(task.x0)]), x, u, *limits
    )


def _on_outputs(planner: Function, f: Any, task: Task, guess: Any, **limits: Any) -> Plan:
    """Plan on the state with its history. The plan then takes the outputs, like the task."""
    return output_feedback(planner(f, on_the_state(f, task), guess, **limits), f.history)


def _plan(
    planner: Function,
    f: Function,
    task: Task,
    x: Array | None,
    u: Array | None,
    iterations: int,
    tolerance: float,
) -> Plan:
    with np.errstate(all="ignore"):
        dynamics = checked_dynamics(f, task)
        problem = checked_problem(task)
        functions = [dynamics, *problem.functions]
        slow = [fun for fun in functions if fun.slow]
        warn_if_slow(slow)
        narrowed, real, history = saturated(dynamics, problem), None, np.empty(0)
        while real is None:
            guess = x, None if u is None else u.clip(*narrowed.u_bounds)
            plan = planner(dynamics, narrowed, *guess, iterations - len(history), tolerance)
            history = np.append(history, plan.history)
            if wider := widened(dynamics, problem, narrowed, plan.x, plan.u):
                narrowed = wider
            else:  # a recording that proves wrong gives way to finite differences
                real = on_the_real_thing(dynamics, narrowed, plan)
        warn_if_slow(fun for fun in functions if fun not in slow)
        return judge(dynamics, narrowed, replace(real, history=history, iterations=len(history)))


def read_guess(task: Problem, guess: Any) -> tuple[Array | None, Array | None]:
    """The states (N + 1, n) and the controls (N, m), as far as the guess has them."""
    if guess is None:
        return None, None
    N, n, m = task.steps, len(task.x0), len(task.u_goal)
    x, u = None, guess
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
    return x, u
