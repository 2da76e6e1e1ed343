"""A task on the outputs, as one on the state with a history that a planner works on."""

from dataclasses import replace
from typing import Any

import numpy as np

from ocrl.dynamics import Array, Function
from ocrl.extensions.functions.checked import takes_step
from ocrl.extensions.functions.task import Task
from ocrl.extensions.history.model import HistoryModel
from ocrl.extensions.history.state import History


def is_on_outputs(f: Any, task: Task) -> bool:
    """Whether f has a history, and the task does not."""
    return isinstance(f, HistoryModel) and len(task.x0) == f.history.p < f.n


def on_the_state(model: HistoryModel, task: Task) -> Task:
    """Before its start, the plant has rested under the control that the model needs for that."""
    x0 = model.history.rest(task.x0, model.holding_control(task.x0, task.u_bounds))
    return replace(lifted(task, model.history), x0=x0)


def lifted(task: Task, history: History) -> Task:
    """The plant starts at rest. The past has neither a cost nor bounds."""
    p, past = history.p, (0, history.n - history.p)

    def on_outputs(fun: Function | None, others: int) -> Any:
        """The same function of a longer x. It has so many `others`, and perhaps the step k."""
        if fun is None:
            return None
        timed: Function
        untimed: Function
        if others == 1:
            timed, untimed = (lambda x, k: fun(x[:p], k)), (lambda x: fun(x[:p]))
        else:
            timed, untimed = (lambda x, u, k: fun(x[:p], u, k)), (lambda x, u: fun(x[:p], u))
        return timed if takes_step(fun, others) else untimed

    def padded(a: Array, value: float) -> Array:
        return np.pad(a, past, constant_values=value)

    low, high = task.x_bounds
    return replace(
        task,
        x0=history.rest(task.x0, task.u_rest),
        goal=None if task.goal is None else history.rest(task.goal, task.u_rest),
        cost=on_outputs(task.cost, 2),
        final_cost=on_outputs(task.final_cost, 1),
        constraints=on_outputs(task.constraints, 2),
        final_equality=on_outputs(task.final_equality, 1),
        x_bounds=(padded(low, -np.inf), padded(high, np.inf)),
        tolerance=None if task.tolerance is None else padded(task.tolerance, np.inf),
    )
