"""Ways to change a task before planning it on a model that is not quite right."""

from dataclasses import replace
from typing import Any

import autograd.numpy as anp
import numpy as np

from ocrl.support import Array
from ocrl.support.data import nonzero
from ocrl.support.episodes import Episode
from ocrl.support.functions import as_vector
from ocrl.support.problem import Costs
from ocrl.support.task import Task, with_cost

FINE = 1e-3  # of a constraint's usual value: the least margin
RISE, FALL, MOST = 0.04, 0.06, 0.16  # of the reserve, as shares of the way to each bound


def with_reserve(task: Task, episodes: list[Episode]) -> Task:
    """Leave the feedback room inside the bounds: more after a failure, less after a success."""
    share = 0.0
    for e in episodes:
        if e.plan is not None and e.success:  # but keep as much as the feedback did use
            used = np.std(e.u[: task.steps] - e.plan.u, axis=0) / (
                np.ptp(task.u_bounds, axis=0) / 2 + 1e-300
            )
            share = min(max(share - FALL, 1.5 * used.max()), MOST)
        elif e.plan is not None:
            share = min(share + RISE, MOST)
    near = np.sort([task.x0, task.target], axis=0)
    low, high = (1 - share - 0.02) * np.array(task.x_bounds) + (share + 0.02) * near  # 2% always
    x_bounds = np.minimum(low, task.x0), np.maximum(high, task.x0)  # against rounding
    u_bounds = (1 - share) * np.array(task.u_bounds) + share * task.u_rest
    return replace(task, x_bounds=x_bounds, u_bounds=u_bounds)


def with_margin(task: Task, costs: Costs, episodes: list[Episode]) -> Task:
    """Tighten each constraint by more than the plant last exceeded its plan in it."""
    margin = np.zeros(costs.g.size)
    for e in [e for e in episodes if e.plan is not None and len(e.u) >= task.steps][-1:]:
        actual, planned = (
            costs.g.values(np.hstack([run.x[: task.steps], run.u[: task.steps]]))
            for run in (e, e.plan)
        )
        margin = 1.5 * np.abs(actual - planned).max(axis=0)
    margin = margin + FINE * np.abs(costs.g.first)
    g = costs.g.user
    if costs.g.timed:
        return replace(task, constraints=lambda x, u, k: as_vector(g(x, u, k)) + margin)
    return replace(task, constraints=lambda x, u: as_vector(g(x, u)) + margin)


def wary(task: Task, ensemble: Any, weight: float) -> Task:
    """A cost for going where the members of an ensemble disagree."""

    def disagreement(x: Array, u: Array) -> Array:
        ends = anp.array([member(x, u) for member in ensemble.members])
        ends = ends[:, len(ensemble.blend) :] / nonzero(ensemble.outputs.spread)
        return weight * anp.mean((ends - anp.mean(ends, axis=0)) ** 2)

    return with_cost(task, disagreement)
