"""How the learner spends steps on the plant, where the paper has white noise and whole episodes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator

from ocrl.support import Array
from ocrl.support.data import deviation, nonzero
from ocrl.support.episodes import Episode, Plant, enough_samples, reach
from ocrl.support.problem import Costs

STRENGTH = 0.28, 0.7  # of a push, as a share of the control's reach
LENGTH = 0.01, 0.08  # of each quarter of a push, as a share of the horizon
JITTER = 0.1  # white noise on top, so that the controls do not mirror the state
RUNAWAY = 30  # times the cost of the start: far beyond anything that the task needs
PROBE = 0.06  # of the horizon: long enough for a push to show, short enough to stay there
ASTRAY = 0.25  # of a state's range: past this, the plan's gains mean nothing


def pushes(costs: Costs, steps: int, rng: Generator) -> Array:
    """Random controls (steps, m). A push of +a, -a, -a, +a moves a mass, and brings it to rest."""
    task = costs.task
    shares = np.empty((steps, task.controls))
    for column in shares.T:
        values: list[float] = []
        while len(values) < steps:
            a = rng.choice([-1, 1]) * rng.uniform(*STRENGTH)
            values += list(np.repeat([a, -a, -a, a], 1 + int(task.steps * rng.uniform(*LENGTH))))
        column[:] = values[:steps]
    return task.u_rest + reach(costs) * (shares + rng.normal(0, JITTER, shares.shape))


def push(plant: Plant, data: list[Episode], rng: Generator, careful: bool) -> Iterator[Episode]:
    """Episodes of random pushes, until the data have enough samples for a first model."""
    costs, task, wanted = plant.costs, plant.task, enough_samples(plant.task)
    limit = RUNAWAY * costs.excess(task.x0) if careful else 0

    def stop(k: int, x: list[Array]) -> str | None:
        return "ran away" if 0 < limit < costs.excess(x[-1]) else None

    while (missing := wanted - sum(len(e.u) for e in data)) > 0:
        u = pushes(costs, min(max(missing, wanted // 4), task.steps), rng)
        yield plant.run(lambda k, x, u=u: u[k], len(u), stop)


def follow_while_near(plant: Plant, plan: Any, model: Any, probe: Array) -> Episode:
    """Follow the plan until the plant has left it, then apply the controls `probe`, and stop."""
    spread = nonzero(deviation(model.seen))[: plan.x.shape[1]]
    limit, left = ASTRAY * np.maximum(np.ptp(plan.x, axis=0), 3 * spread), None

    def control(k: int, x: Array) -> Array:
        return plan(k, x) if left is None else probe[k - left]

    def stop(k: int, x: list[Array]) -> str | None:
        nonlocal left
        if left is None and k < len(plan.u) and np.any(np.abs(x[-1] - plan.x[k]) > limit):
            left = k
        over = left is not None and k == min(left + len(probe), len(plan.u))
        return "left the plan" if over else None

    return replace(plant.run(control, stop=stop), plan=plan)
