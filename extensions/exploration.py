"""How the learner spends steps on the plant, where the paper has white noise and whole episodes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.random import Generator

from ocrl.support import Array
from ocrl.support.data import deviation, nonzero
from ocrl.support.episodes import Episode, Plant, enough_samples, reach
from ocrl.support.problem import Costs

RUNAWAY = 30  # times the cost of the start: far beyond anything that the task needs
ASTRAY = 0.25  # of a state's range: past this, the plan's gains mean nothing


def pushes(costs: Costs, steps: int, rng: Generator) -> Array:
    """Random controls (steps, m). A push of +a, -a, -a, +a moves a mass, and brings it to rest."""
    task = costs.task
    shares = np.empty((steps, task.controls))
    for column in shares.T:
        values: list[float] = []
        while len(values) < steps:
            a = rng.choice([-1, 1]) * rng.uniform(0.4, 1) * 0.7
            values += list(np.repeat([a, -a, -a, a], 1 + int(task.steps * rng.uniform(0.01, 0.08))))
        column[:] = values[:steps]
    return task.u_rest + reach(costs) * (shares + rng.normal(0, 0.1, shares.shape))


def push(plant: Plant, data: list[Episode], rng: Generator, careful: bool) -> Iterator[Episode]:
    """Episodes of random pushes, until the data have enough samples for a first model."""
    costs, task = plant.costs, plant.task
    wanted = enough_samples(task)
    limit = RUNAWAY * costs.excess(task.x0) if careful else 0

    def stop(k: int, x: list[Array]) -> str | None:
        return "ran away" if 0 < limit < costs.excess(x[-1]) else None

    while (missing := wanted - sum(len(e.u) for e in data)) > 0:
        u = pushes(costs, min(max(missing, wanted // 4), task.steps), rng)
        yield plant.run(lambda k, x, u=u: u[k], len(u), stop)


def follow_while_near(plant: Plant, plan: Any, model: Any) -> Episode:
    """End the episode once the plant has left the plan, since later samples say little about it."""
    spread = nonzero(deviation(model.seen))[: plan.x.shape[1]]
    limit = ASTRAY * np.maximum(np.ptp(plan.x, axis=0), 3 * spread)

    def stop(k: int, x: list[Array]) -> str | None:
        far = k < len(plan.u) and np.any(np.abs(x[-1] - plan.x[k]) > limit)
        return "left the plan" if far else None

    return plant.follow(plan, stop)
