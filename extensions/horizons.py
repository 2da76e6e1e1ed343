"""Plan over a short horizon first, and then stay at the goal.

From rest, iLQR finds a swing-up at the very end of the horizon, and then moves it forward by a few
steps an iteration. A short horizon puts it in the right place at once, and its steps are cheaper.
"""

from copy import copy
from dataclasses import replace

import autograd.numpy as anp
import numpy as np

from ocrl.ilqr import Plan, rollout
from ocrl.support import Array
from ocrl.support.problem import Costs, Problem

SHORT = 0.4  # of the horizon: a task usually leaves more time than its motion needs
FIRST_GUESS = 25, 3e-3  # iterations and tolerance
ROUGHLY = 3  # times the tolerance: near enough to the goal for a first guess


def shortened(problem: Problem, share: float) -> Problem:
    """The problem over its first steps. The rest are charged as if the plant stayed put."""
    task, costs = problem.task, problem.costs
    steps = max(round(share * task.steps), 1)
    if steps == task.steps or task.goal is None or costs.stage.timed or costs.final.timed:
        return problem

    def final_cost(x: Array) -> Array:
        staying = costs.stage.fun(anp.concatenate([x, task.u_rest]))
        return costs.final.fun(x) + (task.steps - steps) * staying

    short = copy(problem)
    short.task = replace(
        task, steps=steps, final_cost=final_cost, constraints=None, final_equality=None
    )
    short.costs = Costs(short.task)
    return short


def extended(plan: Plan, steps: int) -> Plan:
    """The same controller as a plan of more steps, which it spends at the goal."""
    if not (more := steps - len(plan.u)):
        return plan
    return replace(
        plan,
        x=np.vstack([plan.x, np.tile(plan.goal, (more, 1))]),
        u=np.vstack([plan.u, np.tile(plan.u_goal, (more, 1))]),
        K=np.vstack([plan.K, np.tile(plan.K_hold, (more, 1, 1))]),
    )


def followed(problem: Problem, plan: Plan, slack: float = ROUGHLY) -> Plan:
    """The plan as it turns out on this problem's dynamics; `converged` if it gets to the goal."""
    x, u = rollout(problem, plan.x, plan.u, plan.K)
    cost = problem.costs.total(x, u)
    if not np.isfinite(cost):
        return replace(plan, cost=cost, converged=False)
    return replace(plan, x=x, u=u, cost=cost, converged=problem.task.at_goal(x, slack))
