"""How the learner spends steps on the plant, where the paper has white noise and whole episodes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator

from ocrl.extensions.shooting import shoot
from ocrl.support import Array
from ocrl.support.data import deviation, nonzero
from ocrl.support.episodes import Episode, Plant, enough_samples, reach
from ocrl.support.problem import Costs

RUNAWAY = 30  # times the cost of the start: far beyond anything that the task needs
SETTLE = False
WEIGHT, CAP, LENGTH, AFTER = 0.3, 1.0, 0.4, 0.06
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
    wanted = enough_samples(plant.task)
    while (missing := wanted - sum(len(e.u) for e in data)) > 0:
        steps = min(max(missing, wanted // 4), plant.task.steps)
        yield _try(plant, pushes(plant.costs, steps, rng), careful)


def _try(plant: Plant, u: Array, careful: bool = True) -> Episode:
    costs = plant.costs
    limit = RUNAWAY * costs.excess(plant.task.x0) if careful else 0

    def stop(k: int, x: list[Array]) -> str | None:
        return "ran away" if 0 < limit < costs.excess(x[-1]) else None

    return plant.run(lambda k, x: u[k], len(u), stop)


def seek_novelty(plant: Plant, model: Any, rng: Generator) -> Episode:
    """Try the controls that, by the model, lead furthest from all the states in the data."""
    task = plant.task

    def embed(x: Array) -> Array:
        others = np.delete(x, task.angles, axis=-1) / np.delete(spread, task.angles)
        angles = x[..., task.angles]
        return np.concatenate([WEIGHT * others, np.sin(angles), np.cos(angles)], axis=-1)

    seen = model.seen[:: len(model.seen) // 400 + 1, : len(task.x0)]
    spread = nonzero(deviation(seen))
    known = embed(seen)

    def familiarity(x: Array, u: Array) -> Array:
        new = embed(x[:, :: x.shape[1] // 20 + 1])
        squared = np.sum(new**2, axis=2) + np.min(np.sum(known**2, 1) - 2 * new @ known.T, axis=2)
        return -np.sqrt(squared.clip(0, CAP**2)).sum(axis=1)

    steps = max(round(LENGTH * task.steps), 2)
    return _try(plant, shoot(model, plant.costs, steps, familiarity, rng))


def follow_while_near(plant: Plant, plan: Any, model: Any, rng: Generator) -> Episode:
    """Follow the plan until the plant has left it. A few pushes then show what went wrong."""
    spread = nonzero(deviation(model.seen))[: plan.x.shape[1]]
    limit = ASTRAY * np.maximum(np.ptp(plan.x, axis=0), 3 * spread)
    more, left = pushes(plant.costs, round(AFTER * len(plan.u)) + 1, rng), None

    allowed = plant.task.allowed(plan.x)
    arrival = np.flatnonzero(np.append(True, np.any(plant.task.away(plan.x) > allowed, axis=1)))[-1]

    def control(k: int, x: Array) -> Array:
        return plan(k, x) if left is None else more[k - left]

    def stop(k: int, x: list[Array]) -> str | None:
        nonlocal left
        if left is None and k < len(plan.u) and np.any(np.abs(x[-1] - plan.x[k]) > limit):
            left = k
        window = max(len(plan.u) // 10, 1)
        if (
            SETTLE
            and left is None
            and arrival + window <= k < len(plan.u)
            and np.any(
                np.abs(np.mean(x[-window:] - plan.x[k + 1 - window : k + 1], axis=0)) > allowed
            )
        ):
            left = k
        over = left is not None and k >= min(left + len(more) - 1, len(plan.u))
        return "left the plan" if over else None

    return replace(plant.run(control, stop=stop), plan=plan)
