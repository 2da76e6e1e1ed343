"""Whether a plan does what its task asks, on the user's own functions and not on a recording."""

from dataclasses import replace

import numpy as np

from ocrl import Plant
from ocrl.dynamics import Array
from ocrl.extensions.functions.checked import Checked
from ocrl.extensions.functions.equilibria import RESTING, drift, largest_steps
from ocrl.extensions.functions.odes import Sampled
from ocrl.extensions.functions.problem import CheckedProblem
from ocrl.ilqr import Plan, at_the_goal, is_stable, resting_cost, rollout, wrap

COARSE = 0.1  # of a trajectory's largest step: the most that halving RK4's step may change it


def on_the_real_thing(f: Checked, problem: CheckedProblem, plan: Plan) -> Plan | None:
    """The plan with the states and the cost that following it gives; None if a recording lied."""

    def own(x: Array, u: Array, k: int) -> Array:
        return f.own(np.concatenate([x, u]), k)

    try:
        x, u = rollout(own, problem, plan.x, plan.u, plan.K)
        z = np.hstack([x[:-1], u])
        stages = np.array([problem.cost.own(row, k) for k, row in enumerate(z)])
        final = problem.final_cost.own(x[-1])
    except ArithmeticError, ValueError:  # how `math` says NaN
        return replace(plan, cost=np.inf)
    if not np.isfinite(J := stages.sum() + final[0] + 0 * x.sum()):
        return replace(plan, cost=np.inf)
    honest = [
        f.confirm(z, x[1:]),
        problem.cost.confirm(z, stages),
        problem.final_cost.confirm(x[-1:], final[None]),
    ]
    return replace(plan, x=x, u=u, cost=float(J)) if all(honest) else None


def judge(f: Checked, problem: CheckedProblem, plan: Plan) -> Plan:
    """Complete `converged` and `reason`."""
    faults = [] if plan.converged else [plan.reason]
    notes: list[str] = []
    if not np.isfinite(plan.cost):
        faults.append("its rollout blows up")
    faults += problem.broken_limits(plan.x, plan.u)
    if problem.goal is not None:
        _judge_the_end(f, problem, plan, faults, notes)
    refuse_a_coarse_step(f, plan.x, plan.u)
    return replace(plan, converged=not faults, reason="; ".join((faults or ["converged"]) + notes))


def _judge_the_end(
    f: Checked, problem: CheckedProblem, plan: Plan, faults: list[str], notes: list[str]
) -> None:
    goal, u_rest = problem.goal, problem.u_rest
    A, B = at_the_goal(f, problem, plan.u_goal)
    holds = is_stable(A + B @ plan.K_hold)
    miss = np.array2string(wrap(plan.x[-1] - goal, problem.angles), precision=3, threshold=12)
    if not problem.inside(goal):
        faults.append("the goal lies outside x_bounds")
    elif problem.broken_constraint(np.array([goal, goal]), plan.u_goal[None], problem.steps):
        faults.append("the goal itself breaks a constraint")
    elif np.abs(drift(f, problem, u_rest) / largest_steps(plan.x)).max() > RESTING:
        better = "" if np.allclose(plan.u_goal, u_rest) else f", but with {plan.u_goal}"
        faults.append(f"the goal is no equilibrium with u_goal = {u_rest}{better}")
    elif not problem.at_goal(plan.x):
        if resting_cost(problem, plan.x[-1]) < resting_cost(problem, goal):
            faults.append(f"the cost and the goal disagree: ending {miss} from it costs less")
        elif holds and _hold_arrives(f, problem, plan):
            notes.append(f"it ends {miss} from the goal, and the holding law does the rest")
        else:
            faults.append(f"it does not reach the goal, but ends {miss} from it")
    if not holds:
        notes.append("the DARE finds no gain that can hold the goal in every state")


def _hold_arrives(f: Checked, problem: CheckedProblem, plan: Plan) -> bool:
    """Whether (36) leads from the plan's end to the goal without meeting a limit."""
    N, allowed = problem.steps, problem.allowed(plan.x)

    def stop(k: int, xs: list[Array]) -> str | None:
        nonlocal allowed
        allowed = np.maximum(allowed, problem.allowed(xs[-1][None]))
        return "arrived" if np.all(problem.away(xs[-1]) <= allowed) else None

    plant = Plant(lambda x, u, k: f.own(np.append(x, u), N - 1), replace(problem, x0=plan.x[-1]))
    after = plant.run(lambda k, x: plan(N, x), 10 * max(N, 200), stop)
    if after.fault:
        raise after.fault
    saturated = np.any((after.u[:, None] == plan.u_bounds) & (after.u != plan.u_goal)[:, None])
    kept = not (saturated or problem.broken_constraint(after.x, after.u, N))
    return after.ending == "arrived" and kept


def refuse_a_coarse_step(f: Checked, x: Array, u: Array) -> None:
    """`rk4` is no stand-in for an ODE that is faster than its step."""
    if not isinstance(sampled := f.user, Sampled):
        return
    fastest = np.abs(np.diff(x, axis=0)).argmax(axis=0)
    for k in {0, *fastest.tolist()}:
        when = [f.steps[k]] if f.timed else []
        finer = x[k]
        for _ in range(2):
            finer = sampled.step(finer, u[k], sampled.dt / 2, *when)
        error = np.abs(finer - x[k + 1])
        if np.any(error > COARSE * largest_steps(x)):
            raise ValueError(
                f"dt = {sampled.dt:g} s is too long for this ODE: at step {k}, two half steps"
                f" of RK4 end {error} from a whole one. Shorten dt, or take several steps in f"
            )
