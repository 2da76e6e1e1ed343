"""Whether a plan does what its task asks. A planner's convergence alone does not say so."""

from dataclasses import replace

import numpy as np

from ocrl.support import Array
from ocrl.support.controller import Plan
from ocrl.support.task import Problem, wrap

HOLD_STEPS = 2000  # how long the law (36) may take to finish what the plan began


def judge(problem: Problem, plan: Plan, holds: bool) -> Plan:
    """Complete `converged` and `reason`. `holds`: whether the DARE's gain is stabilising."""
    task, costs = problem.task, problem.costs
    given = task.u_goal.clip(*task.u_bounds)
    faults, notes = [] if plan.converged else [plan.reason], []
    if not np.isfinite(plan.cost):
        faults.append("its rollout blows up")
    if not task.inside(plan.x):
        faults.append("it leaves x_bounds")
    miss = np.array2string(wrap(plan.x[-1] - task.goal, task.angles), precision=3)
    if not task.inside(task.goal):
        faults.append("the goal lies outside x_bounds")
    elif np.abs(_drift(problem, plan.x, given)).max() > 0.02:
        better = "" if np.allclose(plan.u_goal, given) else f", but with {plan.u_goal}"
        faults.append(f"the goal is no equilibrium with u_goal = {given}{better}")
    elif not costs.at_goal(plan.x):
        if holds and _hold_arrives(problem, plan):
            notes.append(f"it ends {miss} from the goal, and the holding law does the rest")
        else:
            faults.append(f"it does not reach the goal, but ends {miss} from it")
    if not holds:
        notes.append("the DARE finds no gain that can hold the goal in every state")
    return replace(plan, converged=not faults, reason="; ".join((faults or ["converged"]) + notes))


def holding_control(problem: Problem, x: Array) -> Array:
    """u_e of (5): the task's `u_goal`, or a control that holds the goal far better."""
    task = problem.task
    given = u = task.u_goal.clip(*task.u_bounds)
    if (wrong := np.linalg.norm(_drift(problem, x, given))) < 1e-6:
        return given
    for _ in range(5):  # Newton's method
        B = problem.linearize(task.goal[None], u[None])[1][0, :, len(task.goal) :]
        step = np.linalg.lstsq(B / _pace(x)[:, None], _drift(problem, x, u))[0]
        u = (u - step).clip(*task.u_bounds)
        if not (left := np.linalg.norm(_drift(problem, x, u))) < wrong:
            return given
    return u if left < 0.02 * wrong else given


def _pace(x: Array) -> Array:
    """Each state's largest step along a trajectory, as a scale that suits any units."""
    return np.abs(np.diff(x, axis=0)).max(axis=0) + 1e-7 * np.abs(x[0]) + 1e-10


def _drift(problem: Problem, x: Array, u: Array) -> Array:
    """How far the goal moves in a step under u, as a share of the pace of the trajectory x."""
    goal = problem.task.goal
    return wrap(problem.step(goal, u) - goal, problem.task.angles) / _pace(x)


def _hold_arrives(problem: Problem, plan: Plan) -> bool:
    """Whether (36) leads from the plan's end to the goal without meeting a bound."""
    task, path = problem.task, list(plan.x)
    for k in range(1, HOLD_STEPS):
        if not task.inside(path[-1]):
            return False
        u = plan(task.steps, path[-1])
        if np.any((u == plan.u_bounds) & (u != plan.u_goal)):
            return False
        path.append(problem.step(path[-1], u))
        if k % 25 == 0 and problem.costs.at_goal(np.array(path)):
            return True
    return False
