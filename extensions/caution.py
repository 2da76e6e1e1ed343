"""Ways to change a task before planning it on a model that is not quite right."""

from dataclasses import replace
from typing import Any

import autograd.numpy as anp
import numpy as np

from ocrl.support import Array, Function
from ocrl.support.data import nonzero
from ocrl.support.episodes import Episode
from ocrl.support.functions import takes_step
from ocrl.support.problem import Costs
from ocrl.support.task import Task

WALL = 0.15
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
    near = np.sort([task.x0, task.goal], axis=0)
    low, high = (1 - share - 0.02) * np.array(task.x_bounds) + (share + 0.02) * near  # 2% always
    x_bounds = np.minimum(low, task.x0), np.maximum(high, task.x0)  # against rounding
    u_bounds = (1 - share) * np.array(task.u_bounds) + share * task.u_rest
    return replace(task, x_bounds=x_bounds, u_bounds=u_bounds)


def with_walls(task: Task, costs: Costs) -> Task:
    """iLQR knows no `x_bounds`, so the last fifth of the way to each bound gets a steep cost."""
    near = np.sort([task.x0, task.goal], axis=0)
    room = np.nan_to_num(WALL * (task.x_bounds - near), posinf=0, neginf=0)
    walls, steepness = np.where(room, task.x_bounds - room, 0), 1 / np.where(room, room, np.inf)
    weight = 3 * costs.excess(task.x0)

    def steep(x: Array, u: Array) -> Array:
        return weight * anp.sum(anp.maximum((x - walls) * steepness, 0.0) ** 2)

    return with_cost(task, steep) if room.any() else task


def wary(task: Task, ensemble: Any, weight: float) -> Task:
    """A cost for going where the members of an ensemble disagree."""

    def disagreement(x: Array, u: Array) -> Array:
        ends = anp.array([member(x, u) for member in ensemble.members])
        ends = ends[:, len(ensemble.blend) :] / nonzero(ensemble.outputs.spread)
        return weight * anp.mean((ends - anp.mean(ends, axis=0)) ** 2)

    return with_cost(task, disagreement)


def with_cost(task: Task, extra: Function) -> Task:
    if takes_step(task.cost, 2):
        return replace(task, cost=lambda x, u, k: task.cost(x, u, k) + extra(x, u))
    return replace(task, cost=lambda x, u: task.cost(x, u) + extra(x, u))
