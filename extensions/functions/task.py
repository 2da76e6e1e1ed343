"""A user's task: the root's problem, stated loosely and for one state at a time, and checked."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ocrl.dynamics import Array, Function
from ocrl.extensions.functions.arguments import (
    indices,
    pair_of_bounds,
    positive,
    stated_controls,
    time_range,
    vector,
    whole,
)
from ocrl.ilqr import Problem

MAX_STEPS = 100_000
MAX_SIZE = 100  # n + m
MAX_ENTRIES = 20_000_000  # N (n + m)^2, which memory and time per iteration follow


class Assumed(int):
    """A number of controls that the user did not state."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Task(Problem):
    """What to do from `x0` on, in `steps` samples of `dt` seconds.

    goal: the equilibrium to end in and hold, if there is one.
    cost(x, u), final_cost(x): c_k and c_N of (3), summed as they are. Like the dynamics, they get
        the step k if they have one more parameter.
    u_bounds, x_bounds: (low, high), each a scalar or one value per entry; None or inf for none.
    constraints(x, u) <= 0 at every step, and final_equality(x_N) = 0, entry by entry.
    angles: the entries of x, in radians, for which a whole turn gives the same pose.
    controls: m, where neither `u_bounds` nor `u_goal` tells; otherwise 1.
    u_goal: the control that holds the goal, u_e of (5); 0 by default.
    tolerance: how near to the goal each entry must end. By default, within 5% of the furthest
        that it was from it, which suits any units.
    duration: (low, high) in seconds, to let `collocation` choose the time that the steps take.
        Its step h is then `plan.dt`, and each c_k counts h / dt times.
    """

    x0: Any
    goal: Any = None
    dt: float
    steps: int
    cost: Function
    final_cost: Any = None
    constraints: Function | None = None
    final_equality: Function | None = None
    u_bounds: Any = None
    x_bounds: Any = None
    angles: Any = ()
    controls: Any = None
    u_goal: Any = None
    tolerance: Any = None
    duration: Any = None

    def __post_init__(self) -> None:
        for name in ("cost", "final_cost", "constraints", "final_equality"):
            fun = getattr(self, name)
            if not callable(fun) and (fun is not None or name == "cost"):
                raise ValueError(f"{name} must be a function, not {fun!r}")
        x0 = vector("x0", self.x0)
        n, m = len(x0), self._count_controls()
        steps = whole("steps", self.steps, 1)
        if steps > MAX_STEPS or n + m > MAX_SIZE or steps * (n + m) ** 2 > MAX_ENTRIES:
            raise ValueError(
                f"{steps} steps with {n} states and {m} controls are past the limit: {MAX_STEPS}"
                f" steps, {MAX_SIZE} states and controls, steps * (n + m)^2 <= {MAX_ENTRIES}"
            )
        goal = None if self.goal is None else vector("goal", self.goal, n)
        angles = indices("angles", self.angles, n)
        x_low, x_high = pair_of_bounds("x_bounds", self.x_bounds, n)
        x0 = nearest_pose(x0, goal, angles, (x_low, x_high))
        tidy: dict[str, Any] = {
            "x0": x0,
            "goal": goal,
            "dt": positive("dt", self.dt),
            "steps": steps,
            "u_bounds": pair_of_bounds("u_bounds", self.u_bounds, m),
            "x_bounds": (x_low, x_high),
            "angles": angles,
            "controls": m,
            "u_goal": vector("u_goal", 0 if self.u_goal is None else self.u_goal, m),
        }
        if self.tolerance is not None:
            tidy["tolerance"] = vector("tolerance", self.tolerance, n, finite=False)
        if self.duration is not None:
            tidy["duration"] = time_range("duration", self.duration)
        for name, value in tidy.items():
            object.__setattr__(self, name, value)

    def require_a_start_inside(self) -> None:
        """Only MPC can steer back from outside the bounds."""
        low, high = self.x_bounds
        if np.any((self.x0 < low) | (self.x0 > high)):
            raise ValueError(f"x0 = {self.x0} lies outside x_bounds, {low} to {high}")

    def _count_controls(self) -> int:
        if self.controls is None:
            return stated_controls(self.u_bounds, self.u_goal) or Assumed(1)
        assumed = isinstance(self.controls, Assumed)
        return self.controls if assumed else whole("controls", self.controls, 1)


def nearest_pose(x: Array, goal: Array | None, angles: Sequence[int], x_bounds: Any) -> Array:
    """The same pose, with each angle that has no bounds within half a turn of the goal."""
    x, (low, high) = x.copy(), x_bounds
    if goal is None:
        return x
    for i in angles:
        if abs(x[i] - goal[i]) > np.pi + 1e-3 and np.isinf(high[i] - low[i]):
            x[i] -= 2 * np.pi * np.round((x[i] - goal[i]) / (2 * np.pi) * (1 - 1e-9))
    return x
