"""Whether a plan does what its task asks, on the user's own functions and not on a recording."""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from ocrl.ilqr import Plan, is_stable, rollout
from ocrl.support import Array
from ocrl.support.problem import KEPT, RESTING, Problem, pace
from ocrl.support.task import wrap

COARSE = 0.1  # of a trajectory's largest step: the most that halving RK4's step may change it


def on_the_real_thing(problem: Problem, plan: Plan) -> Plan | None:
    """The plan with the states and the cost that following it gives; None if a recording lied."""
    costs, N = problem.costs, len(plan.u)
    own: Any = SimpleNamespace(
        task=problem.task, step=lambda x, u, k: problem.f.own(np.concatenate([x, u]), k)
    )
    try:
        x, u = rollout(own, plan.x, plan.u, plan.K)
        z = np.hstack([x[:-1], u])
        stages = np.array([costs.stage.own(z[k], k) for k in range(N)])
        final = costs.final.own(x[N])
    except (ArithmeticError, ValueError):  # how `math` says NaN
        return replace(plan, cost=np.inf)
    if not np.isfinite(J := stages.sum() + final[0] + 0 * x.sum()):
        return replace(plan, cost=np.inf)
    honest = [
        problem.f.confirm(z, x[1:]),
        costs.stage.confirm(z, stages),
        costs.final.confirm(x[N:], final[None]),
    ]
    return replace(plan, x=x, u=u, cost=float(J)) if all(honest) else None


def judge(problem: Problem, plan: Plan) -> Plan:
    """Complete `converged` and `reason`."""
    task = problem.task
    faults = [] if plan.converged else [plan.reason]
    notes: list[str] = []
    if not np.isfinite(plan.cost):
        faults.append("its rollout blows up")
    if not task.inside(plan.x):
        faults.append("it leaves x_bounds")
    if broken := problem.costs.broken(plan.x, plan.u):
        faults.append(broken)
    if problem.costs.h and not (h := np.abs(problem.costs.h.own(plan.x[-1]))).max() <= KEPT:
        faults.append(f"final_equality {h.argmax()} fails at step {task.steps}, by {h.max():.3g}")
    if task.goal is not None:
        _judge_the_end(problem, plan, faults, notes)
    refuse_a_coarse_step(problem, plan.x, plan.u)
    return replace(plan, converged=not faults, reason="; ".join((faults or ["converged"]) + notes))


def _judge_the_end(problem: Problem, plan: Plan, faults: list[str], notes: list[str]) -> None:
    task, (A, B, *_) = problem.task, problem.about_the_goal(plan.u_goal)
    holds = is_stable(A + B @ plan.K_hold)
    miss = np.array2string(wrap(plan.x[-1] - task.goal, task.angles), precision=3)
    if not task.inside(task.goal):
        faults.append("the goal lies outside x_bounds")
    elif problem.costs.broken(np.array([task.goal] * 2), plan.u_goal[None], task.steps):
        faults.append("the goal itself breaks a constraint")
    elif np.abs(problem.drift(task.u_rest, pace(plan.x))).max() > RESTING:
        better = "" if np.allclose(plan.u_goal, task.u_rest) else f", but with {plan.u_goal}"
        faults.append(f"the goal is no equilibrium with u_goal = {task.u_rest}{better}")
    elif not task.at_goal(plan.x):
        if problem.costs.of_resting(plan.x[-1]) < problem.costs.of_resting(task.goal):
            faults.append(f"the cost and the goal disagree: ending {miss} from it costs less")
        elif holds and _hold_arrives(problem, plan):
            notes.append(f"it ends {miss} from the goal, and the holding law does the rest")
        else:
            faults.append(f"it does not reach the goal, but ends {miss} from it")
    if not holds:
        notes.append("the DARE finds no gain that can hold the goal in every state")


def _hold_arrives(problem: Problem, plan: Plan) -> bool:
    """Whether (36) leads from the plan's end to the goal without meeting a limit."""
    task, g, x = problem.task, problem.costs.g, plan.x[-1]
    allowed = task.allowed(plan.x)
    for _ in range(10 * max(task.steps, 200)):
        u = plan(task.steps, x)
        if np.any((u == plan.u_bounds) & (u != plan.u_goal)):
            return False
        z = np.append(x, u)
        x = problem.f.own(z, task.steps - 1)
        if not task.inside(x) or (g and g.own(z, task.steps).max() > KEPT):
            return False
        allowed = np.maximum(allowed, task.allowed(x[None]))
        if np.all(task.away(x) <= allowed):
            return True
    return False


def refuse_a_coarse_step(problem: Problem, x: Array, u: Array) -> None:
    """`rk4` is no stand-in for an ODE that is faster than its step."""
    if (finer := getattr(problem.f.user, "finer", None)) is None:
        return
    scale = pace(x)
    fastest = np.abs(np.diff(x, axis=0)).argmax(axis=0)
    for k in {0, *fastest.tolist()}:
        z: Array = np.append(x[k], u[k])
        error = np.abs(finer(x[k], u[k], problem.f.steps[k]) - problem.f.own(z, k))
        if np.any(error > COARSE * scale):
            raise ValueError(
                f"dt = {problem.task.dt:g} s is too long for this ODE: at step {k}, two half steps"
                f" of RK4 end {error} from a whole one. Shorten dt, or take several steps in f"
            )
