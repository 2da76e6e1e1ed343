"""Search for controls by trying hundreds of sequences on a model at once.

This is the cross-entropy method: draw sequences, keep the best, and draw again around those. It
needs no slope, so it finds motions that no small step from rest leads to.
"""

import numpy as np
from numpy.random import Generator

from ocrl.support import Array, Function
from ocrl.support.batching import batched
from ocrl.support.episodes import reach
from ocrl.support.problem import Costs, generic_point

ROUNDS, DRAWS, ELITE = 4, 300, 20
KNOTS = 26  # over the task's whole horizon; the controls are straight lines between them
SPREAD = 0.6


def shoot(model: Function, costs: Costs, steps: int, score: Function, rng: Generator) -> Array:
    """The controls (steps, m) that keep `x_bounds` and have the least score.

    score(x, u) takes a batch of trajectories, x (DRAWS, steps + 1, n) and u (DRAWS, steps, m).
    """
    task, step = costs.task, batched(model, *generic_point(costs.task))
    knots = np.linspace(0, steps - 1, min(2 + (KNOTS - 2) * steps // task.steps, steps))
    lines = np.array([np.interp(np.arange(steps), knots, unit) for unit in np.eye(len(knots))]).T
    mean, spread = np.tile(task.u_rest, (len(knots), 1)), SPREAD * reach(costs)
    elite = mean[None]
    for _ in range(ROUNDS):
        draws = np.vstack([elite, rng.normal(mean, spread, (DRAWS, *mean.shape))])
        u = (lines @ draws).clip(*task.u_bounds)
        states = [np.tile(task.x0, (len(u), 1))]
        for k in range(steps):
            states.append(step(states[-1], u[:, k]))
        x = np.stack(states, axis=1)
        outside = np.sum(~((x >= task.x_bounds[0]) & (x <= task.x_bounds[1])), axis=(1, 2))
        order = np.lexsort([score(x, u), outside])
        elite = draws[order[:ELITE]]
        mean, spread = elite.mean(axis=0), elite.std(axis=0)
    return u[order[0]]
