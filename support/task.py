"""What a problem is, and when its goal is reached.

Pritzkoleit et al. (3)-(4): choose u_0 .. u_(N-1) to minimise

    J = sum_k c(x_k, u_k) + c_N(x_N)   with   x_(k+1) = f(x_k, u_k),  x and u within bounds.

Throughout, n is the number of states, m of controls, N of steps, and z = (x, u).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ocrl.support import Array, Function
from ocrl.support.arguments import indices, pair_of_bounds, positive, vector, whole
from ocrl.support.functions import takes_step

MAX_STEPS = 100_000
MAX_SIZE = 100  # n + m
MAX_ENTRIES = 20_000_000  # N (n + m)^2, which memory and time per iteration follow


NEAR = 0.05  # the default tolerance, as a share of the furthest that a state was from the goal


class Assumed(int):
    """A number of controls that the user did not state."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Task:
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
    """

    x0: Any
    goal: Any = None
    dt: float
    steps: int
    cost: Function
    final_cost: Function | None = None
    constraints: Function | None = None
    final_equality: Function | None = None
    u_bounds: Any = None
    x_bounds: Any = None
    angles: Any = ()
    controls: Any = None
    u_goal: Any = None
    tolerance: Any = None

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
        x0 = _nearest(x0, goal, angles, x_high - x_low)
        if np.any((x0 < x_low) | (x0 > x_high)):
            raise ValueError(f"x0 = {x0} lies outside x_bounds, {x_low} to {x_high}")
        tidy = {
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
        for name, value in tidy.items():
            object.__setattr__(self, name, value)

    def _count_controls(self) -> int:
        if isinstance(self.controls, Assumed):
            return self.controls
        if self.controls is not None:
            return whole("controls", self.controls, 1)
        bounds = self.u_bounds if np.iterable(self.u_bounds) else ()
        sizes = [np.size(hint) for hint in (self.u_goal, *bounds) if np.ndim(hint)]
        return max(sizes, default=Assumed(1))

    @cached_property
    def u_rest(self) -> Array:
        """`u_goal` within the bounds."""
        return self.u_goal.clip(*self.u_bounds)

    @property
    def target(self) -> Array:
        """The goal or, for want of one, the start: where a first guess leads."""
        return self.x0 if self.goal is None else self.goal

    def nearest(self, x: Array) -> Array:
        return _nearest(x, self.goal, self.angles, self.x_bounds[1] - self.x_bounds[0])

    def away(self, x: Array) -> Array:
        """How far each entry of a state, or of rows of them, is from the goal; 0 without one."""
        return np.zeros_like(x) if self.goal is None else np.abs(wrap(x - self.goal, self.angles))

    def allowed(self, x: Array) -> Array:
        """How near each entry must be to count as at the goal, in a run through the rows x."""
        return NEAR * self.away(x).max(axis=0) + 1e-7 if self.tolerance is None else self.tolerance

    def at_goal(self, x: Array, slack: float = 1.0) -> bool:
        """Whether the trajectory x ends at the goal, within `slack` times the tolerance."""
        return bool(np.all(self.away(x[-1]) <= slack * self.allowed(x)))

    def check_step(self, f: Function) -> None:
        """Refuse dynamics, a model or a plan that were made for another sample time."""
        if not np.isclose(dt := getattr(f, "dt", self.dt), self.dt):
            raise ValueError(f"this was made for steps of {dt} s, but task.dt is {self.dt} s")

    def inside(self, x: Array) -> bool:
        """Whether the state, or every row of states, is finite and within `x_bounds`."""
        return bool(np.all(np.isfinite(x) & (x >= self.x_bounds[0]) & (x <= self.x_bounds[1])))


def _nearest(x: Array, goal: Any, angles: Any, room: Array) -> Array:
    """The same pose, with each angle that has no bounds within half a turn of the goal."""
    x = x.copy()
    for i in angles if goal is not None else ():
        if abs(x[i] - goal[i]) > np.pi + 1e-3 and np.isinf(room[i]):
            x[i] -= 2 * np.pi * np.round((x[i] - goal[i]) / (2 * np.pi) * (1 - 1e-9))
    return x


def wrap(difference: Array, angles: Any) -> Array:
    """Bring the angles in a difference of states, or in rows of them, within half a turn."""
    difference = np.array(difference, dtype=float)
    for i in angles:
        difference[..., i] = (difference[..., i] + np.pi) % (2 * np.pi) - np.pi
    return difference


def with_cost(task: Task, extra: Function) -> Task:
    """The task, with extra(x, u) added to the cost of each step."""
    if takes_step(task.cost, 2):
        return replace(task, cost=lambda x, u, k: task.cost(x, u, k) + extra(x, u))
    return replace(task, cost=lambda x, u: task.cost(x, u) + extra(x, u))
