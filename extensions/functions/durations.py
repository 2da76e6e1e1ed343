"""A task whose duration is free, restated as tasks whose duration is not."""

from dataclasses import replace
from functools import wraps
from typing import Any

import autograd.numpy as anp
import numpy as np

from ocrl.dynamics import Array, Function
from ocrl.extensions.functions.arguments import as_vector
from ocrl.extensions.functions.odes import Sampled, require_step, rk4
from ocrl.extensions.functions.task import Task


def stretchable(f: Sampled, task: Task, h: float) -> tuple[Sampled, Task]:
    """With one more state, h / dt, that stays constant and by which time runs faster."""
    require_step(f, task.dt)
    low, high = np.array(task.duration) / (task.steps * task.dt)
    stretch = np.clip(h / task.dt, low, high)

    @wraps(f.ode)  # so that it takes the step k if the user's does
    def ode(x: Array, *rest: Any) -> Array:
        return anp.concatenate([x[-1] * as_vector(f.ode(x[:-1], *rest)), np.zeros(1)])

    @wraps(task.cost)
    def cost(x: Array, *rest: Any) -> Array:
        return x[-1] * as_vector(task.cost(x[:-1], *rest))

    def unchanged(fun: Function | None) -> Function | None:
        return fun and wraps(fun)(lambda x, *rest: fun(x[:-1], *rest))

    return rk4(ode, task.dt), replace(
        task,
        x0=np.append(task.x0, stretch),
        goal=None if task.goal is None else np.append(task.goal, stretch),
        x_bounds=np.column_stack([task.x_bounds, [low, high]]),
        cost=cost,
        final_cost=unchanged(task.final_cost),
        constraints=unchanged(task.constraints),
        final_equality=unchanged(task.final_equality),
        tolerance=None,
        duration=None,
    )


def at_the_step(f: Sampled, task: Task, h: float) -> tuple[Sampled, Task]:
    """With steps of h seconds, each of whose costs counts h / dt times."""

    @wraps(task.cost)
    def cost(*arguments: Any) -> Array:
        return h / task.dt * as_vector(task.cost(*arguments))

    return rk4(f.ode, h), replace(task, dt=h, cost=cost, duration=None)
