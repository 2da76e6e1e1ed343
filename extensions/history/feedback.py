"""A plan as a controller that needs only what is measured. docs/files.md has it for a rig."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ocrl.dynamics import Array
from ocrl.extensions import storage
from ocrl.extensions.functions.arguments import vector, whole
from ocrl.extensions.history.state import History
from ocrl.ilqr import Plan, wrap


class Step(NamedTuple):
    k: int
    x: Array
    u: Array
    integral: Array


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class OutputFeedback(Plan):
    """Call it as `control(k, y)` with the measured outputs, once for each step and in order.

    It remembers the last step, and so builds up the state x of its plan. It also takes that state
    itself or, if the outputs are positions and their velocities, the positions alone.
    """

    layout: History
    K_integral: Array  # (m, p): what an error of the outputs adds to the control, step by step
    integral_from: int = 0  # the first step at which it does
    velocity_filter: float = 0.0  # the share of each new rate in a velocity; 0 if there is none
    steps: list[Step] = field(default_factory=list, init=False)  # the last two

    def __call__(self, k: int, x: ArrayLike) -> Array:
        k = whole("k", k, 0)
        earlier = [step for step in self.steps if step.k < k][-1:]  # none in a new run
        last = earlier[0] if earlier else None
        state = self._state(k, vector("x", x), last)
        integral = last.integral if last else np.zeros(self.layout.m)
        wanted = self.unbounded(k, state) + integral
        u = wanted.clip(*self.u_bounds)
        if k >= self.integral_from:
            step = self.K_integral @ wrap(state - self.planned(k), self.angles)[: self.layout.p]
            integral = integral + step * (step * (wanted - u) <= 0)  # no further past a bound
        self.steps[:] = *earlier, Step(k, state, u, integral)
        return u.copy()

    @cached_property
    def unbounded(self) -> Plan:
        """The laws (18) and (36) alone."""
        return replace(Plan(**_parts(self)), u_bounds=np.array([-np.inf, np.inf]))

    def planned(self, k: int) -> Array:
        return self.x[k] if k < len(self.u) or self.goal is None else self.goal

    def _state(self, k: int, y: Array, last: Step | None) -> Array:
        p, size = self.layout.p, len(y)
        if size == self.layout.n:
            return y
        if size != p and not (self.velocity_filter and 2 * size == p):
            raise ValueError(f"the controller takes {p} measured outputs, but got {y}")
        if last is None:  # the past is taken to be as planned
            return np.append(y, self.planned(k)[size:])
        angles, seconds = self.angles[self.angles < size], (k - last.k) * self.dt
        y = last.x[:size] + wrap(y - last.x[:size], angles)
        if size < p:  # only the deviation from the plan is filtered, so the plan itself has no lag
            now, before = self.planned(k)[size:p], self.planned(last.k)[size:p]
            rate = (y - last.x[:size]) / seconds - (now + before) / 2
            deviation = last.x[size:p] - before
            y = np.append(y, now + deviation + self.velocity_filter * (rate - deviation))
        return replace(self.layout, dt=seconds).push(last.x, last.u, y)

    def save(self, path: str | Path) -> None:
        """Write the controller for `ocrl.load_controller`."""
        values = {f.name: getattr(self, f.name) for f in fields(self) if f.init}
        layout = storage.flatten(values.pop("layout"), "layout")
        storage.save(
            path, "controller", {k: v for k, v in values.items() if v is not None} | layout
        )


def _parts(plan: Plan) -> dict[str, Any]:
    return {f.name: getattr(plan, f.name) for f in fields(Plan)}


def output_feedback(plan: Plan, layout: History) -> OutputFeedback:
    return OutputFeedback(**_parts(plan), layout=layout, K_integral=np.zeros((layout.m, layout.p)))


def load_controller(path: str | Path) -> Plan:
    """Read what `Plan.save` or a command wrote."""
    arrays: dict[str, Any] = {"goal": None} | storage.load(path, "controller")
    with storage.reading(path, "controller"):
        own = {name: a for name, a in arrays.items() if not name.startswith("layout")}
        if len(own) == len(arrays):
            plan = Plan(**own)
        else:
            plan = OutputFeedback(**own, layout=storage.rebuild(arrays, name="layout"))
        replace(plan)(len(plan.u) - 1, plan.x[-1])  # the arrays must fit together
    return plan
