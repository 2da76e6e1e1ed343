"""Ways to change a problem before planning it on a model that is not quite right."""

from dataclasses import replace
from typing import Any

import autograd.numpy as anp
import numpy as np

from ocrl import Episode
from ocrl.dynamics import Array, Function, nonzero
from ocrl.extensions.functions.arguments import as_vector
from ocrl.extensions.functions.checked import Checked
from ocrl.extensions.functions.problem import CheckedProblem, checked_constraints, checked_cost
from ocrl.ilqr import Problem, excess_cost

FINE = 1e-3  # of a constraint's usual value: the least margin
RISE, FALL, MOST = 0.04, 0.06, 0.16  # of the reserve, as shares of the way to each bound
ALWAYS = 0.02  # a further share, for the states


def with_reserve[AnyProblem: Problem](problem: AnyProblem, episodes: list[Episode]) -> AnyProblem:
    """Leave the feedback a part of each bound: more after a failure, less after a success."""
    share, limit = 0.0, np.ptp(problem.u_bounds, axis=0) / 2 + 1e-300
    for e in episodes:
        if e.plan and e.success:  # but keep as much as the feedback did use
            used = np.std(e.u[: problem.steps] - e.plan.u, axis=0) / limit
            share = min(max(share - FALL, 1.5 * used.max()), MOST)
        elif e.plan:
            share = min(share + RISE, MOST)
    near = np.sort([problem.x0, problem.target], axis=0)
    low, high = (1 - share - ALWAYS) * np.array(problem.x_bounds) + (share + ALWAYS) * near
    x_bounds = np.minimum(low, problem.x0), np.maximum(high, problem.x0)  # against rounding
    low, high = (1 - share) * np.array(problem.u_bounds) + share * problem.u_rest
    return replace(problem, x_bounds=x_bounds, u_bounds=(low, high))


def with_margin(problem: CheckedProblem, episodes: list[Episode]) -> CheckedProblem:
    """Tighten each constraint by more than the plant last exceeded its plan in it."""
    g, N = problem.g, problem.steps
    margin = FINE * np.abs(g.first)
    if whole := [e for e in episodes if e.plan and len(e.u) >= N]:
        actual, planned = (
            g.values(np.hstack([run.x[:N], run.u[:N]])) for run in (whole[-1], whole[-1].plan)
        )
        margin = margin + 1.5 * np.abs(actual - planned).max(axis=0)
    return replace(problem, g=checked_constraints(problem, _plus(g, lambda x, u: margin)))


def wary(problem: CheckedProblem, ensemble: Any, distrust: float) -> CheckedProblem:
    """A cost for going where the members of an ensemble disagree."""
    weight = distrust * excess_cost(problem, problem.x0)

    def disagreement(x: Array, u: Array) -> Array:
        ends = anp.array([member(x, u) for member in ensemble.members])
        ends = ends[:, len(ensemble.blend) :] / nonzero(ensemble.outputs.spread)
        return weight * anp.mean((ends - anp.mean(ends, axis=0)) ** 2)

    return replace(problem, cost=checked_cost(problem, _plus(problem.cost, disagreement)))


def _plus(fun: Checked, extra: Function) -> Function:
    """The user's function, with extra(x, u) added."""
    if fun.timed:
        return lambda x, u, k: as_vector(fun.user(x, u, k)) + extra(x, u)
    return lambda x, u: as_vector(fun.user(x, u)) + extra(x, u)
