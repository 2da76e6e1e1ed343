"""One episode on the plant: Pritzkoleit et al., section 2."""

from dataclasses import dataclass

import numpy as np

from ocrl.dynamics import Model
from ocrl.support import Array, Function
from ocrl.support.controller import Plan
from ocrl.support.task import Costs, wrap


@dataclass(frozen=True, eq=False)
class Episode:
    """What the learner saw, with angles unwrapped."""

    x: Array  # (T + 1, n): the measured states
    u: Array  # (T, m)
    seconds: float  # of interaction, a step that gave no usable state included
    cost: float  # J of (3); one that was cut short is charged as if it had stayed where it ended
    success: bool  # it ran its full length and ended at the goal
    ending: str | None  # why it was cut short
    kept: Array  # (T,): which steps (15) added to the data
    plan: Plan | None = None  # what was tried; None for random controls
    model: Model | None = None  # what that plan was made on

    def __repr__(self) -> str:
        return f"<Episode of {self.seconds:.4g} s, cost {self.cost:.6g}: {self.outcome}>"

    @property
    def calls_for_a_refit(self) -> bool:
        """Only a success that added nothing to the data leaves the model as it is."""
        return bool(self.kept.any()) or not self.success

    @property
    def outcome(self) -> str:
        if self.plan is None:
            return f"explored, {self.ending}" if self.ending else "explored"
        return "reached the goal" if self.success else self.ending or "missed the goal"


def run_episode(
    plant: Function,
    costs: Costs,
    control: Function,
    steps: int,
    stop: Function = lambda k, x: None,
    sense: Function = lambda x: x,
) -> Episode:
    """Step the plant from x0 under control(k, x), until `steps` or until stop(k, x) says why."""
    task, taken, ending = costs.task, 0, None
    state, xs, us = task.x0, [sense(task.x0)], []
    try:
        while taken < steps and not ending:
            u = np.clip(control(taken, xs[-1]), *task.u_bounds)
            taken += 1
            state = np.array(plant(state.copy(), u.copy()), dtype=float, ndmin=1)
            if state.shape != task.x0.shape:
                ending = f"the plant returned shape {state.shape}, not {task.x0.shape}"
            elif not np.isfinite(state).all():
                ending = f"the plant returned {state} after x = {xs[-1]}, u = {u}"
            else:
                x = xs[-1] + wrap(sense(state) - xs[-1], task.angles)
                xs.append(x)
                us.append(u)
                ending = stop(taken, x) if task.inside(x) else "left x_bounds"
    except KeyboardInterrupt:
        ending = "interrupted"
    except Exception as error:  # a rig's fault must not cost the samples so far
        ending = f"interrupted by {error!r} at x = {xs[-1]}"
    x, u = np.array(xs[: len(us) + 1]), np.reshape(us, (-1, task.controls))
    missing = max(task.steps - len(u), 0)
    cost = costs.total(
        np.vstack([x, np.tile(x[-1], (missing, 1))]),
        np.vstack([u, np.tile(task.u_goal, (missing, 1))]),
    )
    success = len(u) >= task.steps and not ending and costs.at_goal(x)
    return Episode(x, u, taken * task.dt, cost, success, ending, np.ones(len(u), dtype=bool))
