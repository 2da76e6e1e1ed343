"""A user's plant as the root's black box, to learn on or to try a controller on."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from ocrl import Episode, Plant
from ocrl.dynamics import Array, Function
from ocrl.extensions.functions.arguments import as_vector, vector
from ocrl.extensions.functions.checked import takes_step
from ocrl.extensions.functions.durations import at_the_step
from ocrl.extensions.functions.odes import Sampled, refuse_an_ode, require_step
from ocrl.extensions.functions.problem import CheckedProblem, checked_problem
from ocrl.extensions.functions.task import Task
from ocrl.ilqr import NEAR, Plan


@dataclass(frozen=True)
class CheckedPlant(Plant):
    """Its f is the user's own, which may keep a state, change its arguments or return a list."""

    problem: CheckedProblem

    def run(
        self, control: Function, steps: int | None = None, stop: Function = lambda k, x: None
    ) -> Episode:
        timed, states = takes_step(self.f, 2), [self.problem.x0]

        def f(x: Array, u: Array, k: int) -> Array:
            x_next = as_vector(self.f(x.copy(), u.copy(), *([k] if timed else [])))
            if x_next.shape == x.shape:
                states.append(x_next)
            return x_next

        episode = Plant.run(replace(self, f=f), control, steps, stop)
        refuse_an_ode(self.f, np.array(states)[:-1], np.array(states)[1:])
        return episode

    def broken(self, x: Array, u: Array) -> str | None:
        """No controller is exact on a real plant, so h must only come near 0, as a goal must."""
        return "; ".join(self.problem.broken_limits(x, u, share=NEAR)) or None


def checked_plant(f: Function, task: Task, sense: Function = lambda x: x) -> CheckedPlant:
    require_step(f, task.dt)
    return CheckedPlant(f, checked_problem(task), sense)


def simulate(
    plant: Function,
    control: Function,
    task: Task,
    *,
    x0: ArrayLike | None = None,
    steps: int | None = None,
) -> Episode:
    """Step plant(x, u) under a plan, an MPC, any control(k, x), or a policy(x).

    It starts at `task.x0` and takes `task.steps` steps, unless told otherwise. The episode's cost
    and success are those of the task, over the steps taken.
    """
    start = task.x0 if x0 is None else vector("x0", x0, len(task.x0))
    task = replace(task, x0=start, steps=task.steps if steps is None else steps)
    if not callable(control):
        raise ValueError("control must be a plan or a function; for controls u, lambda k, x: u[k]")
    if task.duration:
        if not (isinstance(plant, Sampled) and isinstance(control, Plan)):
            raise ValueError(
                "a task with a duration takes a plan and a plant from ocrl.rk4. For others, give"
                " the task dt=plan.dt and duration=None"
            )
        plant, task = at_the_step(plant, task, control.dt)
    require_step(control, task.dt)
    law = (lambda k, x: control(x)) if takes_step(control, 0) else control
    episode = checked_plant(plant, task).run(
        lambda k, x: vector("the control", law(k, x.copy()), task.controls)
    )
    if episode.fault:
        raise episode.fault
    return replace(episode, plan=control)
