"""Episodes on the plant (Pritzkoleit et al., section 2)."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ocrl.support import Array, Function
from ocrl.support.arguments import not_negative, vector
from ocrl.support.data import check_size
from ocrl.support.functions import as_vector, takes_step, warn_if_slow
from ocrl.support.problem import KEPT, Costs, generic_point, refuse_an_ode
from ocrl.support.task import NEAR, Task, wrap

LOST = 10  # times the tolerance: too far from the goal for (36) to bring the plant there
LEAST_HOLD = 100  # steps; a slow instability needs time to show
FIRST = 0.4  # of the horizon: the random steps before a first model


@dataclass(frozen=True, eq=False)
class Episode:
    """What was seen on the plant, with angles unwrapped."""

    x: Array  # (T + 1, n): the measured states
    u: Array  # (T, m)
    seconds: float  # of interaction, a step that gave no usable state included
    cost: float  # J of (3); one that was cut short is charged as if it had stayed where it ended
    success: bool  # it was not cut short, and ended at the goal
    ending: str | None  # why it was cut short
    kept: Array  # (T,): which steps (15) added to the data
    task: Task = field(repr=False)
    fault: BaseException | None = None  # Ctrl-C, or what the plant raised
    held: bool | None = None  # whether it stayed at the goal; None if that was not tried
    plan: Any = None  # what was tried; None for exploration
    model: Any = None  # the learner's model at the time

    def __repr__(self) -> str:
        return f"<Episode of {self.seconds:.4g} s, cost {self.cost:.6g}: {self.outcome}>"

    @property
    def near_the_goal(self) -> bool:
        return not self.ending and self.task.at_goal(self.x, LOST)

    @property
    def outcome(self) -> str:
        if self.plan is None:
            return f"explored, {self.ending}" if self.ending else "explored"
        if self.success and self.task.goal is None:
            return "ran to its end"
        if self.success:
            return "reached the goal and held it" if self.held else "reached the goal"
        return self.ending or "missed the goal"


class Plant:
    """A black box step(x, u) -> next state. It is only ever stepped, and every step is counted.

    sense(x) is what its sensors report.
    """

    def __init__(self, step: Function, costs: Costs, sense: Function = lambda x: x) -> None:
        costs.task.check_step(step)
        self.step, self.costs, self.task, self.sense = step, costs, costs.task, sense
        self.timed = takes_step(step, 2)

    def run(
        self, control: Function, steps: int | None = None, stop: Function = lambda k, x: None
    ) -> Episode:
        """Step from x0 under control(k, x): N or `steps` times, or until stop(k, xs) says why."""
        task, taken, ending, fault = self.task, 0, None, None
        states, xs, us = [task.x0], [self.sense(task.x0)], []
        try:
            while taken < (steps or task.steps) and not ending:
                u = np.clip(control(taken, xs[-1]), *task.u_bounds)
                when, taken = [taken] if self.timed else [], taken + 1
                state = as_vector(self.step(states[-1].copy(), u.copy(), *when))
                if state.shape != task.x0.shape:
                    ending = f"the plant returned shape {state.shape}, not {task.x0.shape}"
                elif not np.isfinite(state).all():
                    ending = f"the plant returned {state} after x = {xs[-1]}, u = {u}"
                else:
                    xs.append(xs[-1] + wrap(self.sense(state) - xs[-1], task.angles))
                    us.append(u)
                    states.append(state)
                    ending = stop(taken, xs) if task.inside(xs[-1]) else "left x_bounds"
        except (KeyboardInterrupt, Exception) as error:  # it must not cost the samples so far
            ending, fault = describe(error), error
        refuse_an_ode(self.step, np.array(states)[:-1], np.array(states)[1:])
        x, u = np.array(xs[: len(us) + 1]), np.reshape(us, (-1, task.controls))
        N, missing = task.steps, max(task.steps - len(u), 0)
        cost = self.costs.total(
            np.vstack([x[: N + 1], np.tile(x[-1], (missing, 1))]),
            np.vstack([u[:N], np.tile(task.u_rest, (missing, 1))]),
        )
        ending = ending or (None if missing else self._broken(x[: N + 1], u[:N]))
        success = not (missing or ending) and task.at_goal(x)
        kept = np.ones(len(u), dtype=bool)
        return Episode(x, u, taken * task.dt, cost, success, ending, kept, task, fault)

    def _broken(self, x: Array, u: Array) -> str | None:
        """No controller is exact on a real plant, so h must only come near 0, as a goal must."""
        if self.costs.h:
            h = np.abs([self.costs.h.own(state) for state in x[: self.task.steps + 1]])
            if np.any(missed := h[-1] > NEAR * h.max(axis=0) + KEPT):
                return f"final_equality {missed.argmax()} fails, by {h[-1, missed.argmax()]:.3g}"
        return self.costs.broken(x, u)

    def scripted(self, controls: Any, then: Function) -> Function:
        """An exploration with the given controls (T, m), and more at random if they are few."""
        u = np.array([vector("a row of explore", row, self.task.controls) for row in controls])

        def explore(data: list[Episode]) -> Iterator[Episode]:
            yield self.run(lambda k, x: u[k], len(u))
            if len(data[0].u) < enough_samples(self.task):
                yield from then(data)

        return explore

    def follow(self, plan: Any, stop: Function = lambda k, x: None) -> Episode:
        return replace(self.run(plan, stop=stop), plan=plan)

    def hold(self, plan: Any) -> Episode:
        """Follow the plan, and then see whether (36) keeps the goal for N steps in a row."""
        task, N = self.task, self.task.steps
        if task.goal is None:  # nothing to hold, but it must work a second time
            episode = self.follow(plan)
            return replace(episode, held=episode.success)
        wanted, streak, allowed = max(N, LEAST_HOLD), 0, np.full(len(task.x0), np.inf)

        def stop(k: int, x: list[Array]) -> str | None:
            nonlocal streak, allowed
            allowed = task.allowed(np.array(x)) if k == N else allowed
            away = task.away(x[-1])
            streak = streak + 1 if k > N and np.all(away <= allowed) else 0
            lost = np.any(away > LOST * allowed) or k - streak > N + 2 * wanted
            return "held" if streak == wanted else "did not hold the goal" if lost else None

        episode = self.run(plan, N + 3 * wanted + 1, stop)
        ending = episode.ending
        if streak == wanted:
            ending = self._broken(episode.x, episode.u)
        return replace(episode, plan=plan, success=not ending, held=not ending, ending=ending)


def checked_plant(step: Function, task: Task, noise: Any, rng: np.random.Generator) -> Plant:
    """Find what would stop learning before the plant has moved."""
    n, costs = len(task.x0), Costs(task)
    check_size(n, task.controls)
    warn_if_slow(costs.functions)
    costs.expand(np.array([task.x0, task.target]), task.u_rest[None])
    if task.tolerance is None and np.array_equal(task.x0, task.goal):
        raise ValueError("x0 is the goal, so give the task a tolerance: how near counts as there")
    deviation = not_negative("noise", noise, n)
    return Plant(step, costs, lambda x: x + deviation * rng.normal(size=n))


def enough_samples(task: Task) -> int:
    """For a first model."""
    return max(round(FIRST * task.steps), 10 * (len(task.x0) + task.controls))


def simulate(
    plant: Function, control: Any, task: Task, *, x0: Any = None, steps: int | None = None
) -> Episode:
    """Step plant(x, u) under a plan, an MPC, any control(k, x), or a policy(x).

    It starts at `task.x0` and takes `task.steps` steps, unless told otherwise. The episode's cost
    and success are those of the task, over the steps taken.
    """
    start = task.x0 if x0 is None else vector("x0", x0, len(task.x0))
    task = replace(task, x0=start, steps=task.steps if steps is None else steps)
    if not callable(control):
        raise ValueError("control must be a plan or a function; for controls u, lambda k, x: u[k]")
    task.check_step(control)
    law = (lambda k, x: control(x)) if takes_step(control, 0) else control
    episode = Plant(plant, Costs(task)).run(
        lambda k, x: vector("the control", law(k, x.copy()), task.controls)
    )
    if episode.fault:
        raise episode.fault
    return replace(episode, plan=control)


def describe(error: BaseException) -> str:
    return "interrupted" if isinstance(error, KeyboardInterrupt) else f"interrupted by {error!r}"


def reach(costs: Costs) -> Array:
    """How far to move each control at random: to its bound, or until it costs what x0 does."""
    task, (x, u) = costs.task, generic_point(costs.task)
    R = np.diag(costs.expand(np.array([task.x0, x]), u[None])[1][0])[len(x) :]
    start = costs.excess(task.x0)
    far = np.sqrt(np.divide(2 * start, R, out=np.full(len(R), np.inf), where=R * start > 0))
    far = np.minimum(far, np.abs(np.array(task.u_bounds) - task.u_rest).max(axis=0))
    return np.where(np.isfinite(far), far, 1.0)
