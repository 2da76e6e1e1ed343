"""Ways to change a task before planning it on a model that is not quite right."""

from dataclasses import replace

import autograd.numpy as anp
import numpy as np

from ocrl.dynamics import Model
from ocrl.support import Array
from ocrl.support.episodes import Episode
from ocrl.support.task import Costs, Task

RISE, FALL, MOST = 0.04, 0.06, 0.16  # of the reserve, as shares of the way to each bound


def with_reserve(task: Task, episodes: list[Episode]) -> Task:
    """Leave the feedback room inside the bounds: more after a failure, less after a success."""
    share = 0.0
    for e in episodes:
        if e.plan is not None and e.success:  # but keep as much as the feedback did use
            used = np.std(e.u - e.plan.u, axis=0) / (np.ptp(task.u_bounds, axis=0) / 2 + 1e-300)
            share = min(max(share - FALL, 1.5 * used.max()), MOST)
        elif e.plan is not None:
            share = min(share + RISE, MOST)
    near = np.sort([task.x0, task.goal], axis=0)
    low, high = (1 - share - 0.02) * np.array(task.x_bounds) + (share + 0.02) * near  # 2% always
    x_bounds = np.minimum(low, task.x0), np.maximum(high, task.x0)  # against rounding
    u_bounds = (1 - share) * np.array(task.u_bounds) + share * task.u_goal.clip(*task.u_bounds)
    return replace(task, x_bounds=x_bounds, u_bounds=u_bounds)


def with_walls(task: Task, costs: Costs) -> Task:
    """iLQR knows no `x_bounds`, so the last fifth of the way to each bound gets a steep cost."""
    near = np.sort([task.x0, task.goal], axis=0)
    room = np.nan_to_num(0.2 * (task.x_bounds - near), posinf=0, neginf=0)
    walls, steepness = np.where(room, task.x_bounds - room, 0), 1 / np.where(room, room, np.inf)
    weight = 3 * costs.excess(task.x0)

    def cost(x: Array, u: Array) -> Array:
        return task.cost(x, u) + weight * anp.sum(anp.maximum((x - walls) * steepness, 0.0) ** 2)

    return replace(task, cost=cost) if room.any() else task


def wary(model: Model, costs: Costs, distrust: float) -> Task:
    """The task, with a cost for going where the members of the ensemble disagree."""
    task = costs.task
    weight = distrust * costs.excess(task.x0)

    def cost(x: Array, u: Array) -> Array:
        changes = anp.array(model.members(x, u))[:, len(model.blend) :] / model.change_spread
        return task.cost(x, u) + weight * anp.mean((changes - anp.mean(changes, axis=0)) ** 2)

    return replace(task, cost=cost)
