"""Model predictive control: at every step, plan again from the measured state."""

import warnings
from typing import Any

import numpy as np

from ocrl.extensions.collocation import STIFF, Iterate, as_plan, cold_start, solve
from ocrl.extensions.transcription import Transcription
from ocrl.ilqr import Plan
from ocrl.support import Array, Function
from ocrl.support.arguments import positive, vector, whole
from ocrl.support.functions import warn_if_slow
from ocrl.support.problem import KEPT, Problem
from ocrl.support.task import Task, wrap

FIRST = 300  # iterations for a plan from scratch


class MPC:
    """Call it as `control(k, x)` for the control at step k in the measured state x.

    failures: how many solves have failed. Each fell back on the feedback of the last good plan.
    """

    def __init__(self, problem: Problem, iterations: int, tolerance: float) -> None:
        task = problem.task
        self.problem, self.limits, self.failures = problem, (iterations, tolerance), 0
        self.rest = np.tile(task.u_rest, (task.steps, 1))
        self.tr = Transcription(problem, np.tile(task.x0, (task.steps + 1, 1)), self.rest)
        self.k = -1
        self.good: tuple[int, Iterate] | None = None  # the last good solve, and its step

    def __call__(self, k: int, x: Any) -> Array:
        task = self.problem.task
        k, x = whole("k", k, 0), vector("x", x, len(task.x0))
        if not self.k <= k < self.k + task.steps or k == 0:  # a new run
            self.good = None
        self.k = k
        with np.errstate(all="ignore"):
            self.problem.start_at(k)
            at, trouble = self._solve(k, x)
            if trouble is None:
                self.good = k, at
                return self.tr.split(at.point.z)[1][0].clip(*task.u_bounds)
            self.failures += 1
            if self.failures == 1:
                warnings.warn(
                    f"MPC found no plan at step {k} ({trouble}), and falls back on the last plan's"
                    " feedback. `failures` counts such steps.",
                    stacklevel=2,
                )
            since, at = self.good or (k, at)
            return self._plan(since, at)(min(k - since, task.steps - 1), x)

    @property
    def plan(self) -> Plan | None:
        """The last good plan, from the step at which it was made."""
        return self._plan(*self.good) if self.good else None

    def _plan(self, k: int, at: Iterate) -> Plan:
        self.problem.start_at(k)
        return as_plan(self.tr, at, None)

    def _solve(self, k: int, x: Array) -> tuple[Iterate, str | None]:
        task, (iterations, tolerance) = self.problem.task, self.limits
        if self.good and k - self.good[0] < task.steps:
            at = self._shifted(self.good[1], k - self.good[0], x)
            for tighter in (tolerance, KEPT):  # the rough plan will do, if its first step is safe
                trouble = solve(self.tr, at, iterations, tighter)
                if trouble or self._safe(at):
                    return at, trouble
            return at, "the next state would break a constraint"
        x = task.nearest(x)
        line = np.linspace(x, x if task.goal is None else task.goal, task.steps + 1)
        at = cold_start(self.tr, line, self.rest)
        return at, solve(self.tr, at, max(FIRST, iterations), min(tolerance, KEPT))

    def _shifted(self, last: Iterate, steps: int, x: Array) -> Iterate:
        """The last solution, moved on by so many steps, with its end held."""
        tr, N = self.tr, self.problem.task.steps
        y = np.zeros((N + 1, 2, tr.shape[2]))
        where = tr.entry // tr.shape[2], tr.side, tr.entry % tr.shape[2]
        y[where] = last.y
        z, lam = last.point.z.copy(), last.lam.copy()
        for rows in (z[:, : tr.n], z[:N, tr.n :], lam[:N], y[:N]):  # the last row has no control
            rows[:] = shift(rows, steps)
        z[0, : tr.n] += wrap(x - z[0, : tr.n], self.problem.task.angles)
        point = tr.evaluate(z)
        y = y[where]
        return Iterate(point, lam, np.where(y > 0, y, last.tau / point.room), last.tau, STIFF)

    def _safe(self, at: Iterate) -> bool:
        """Whether the first control, and the state that it really leads to, keep the limits."""
        problem, tr = self.problem, self.tr
        z = at.point.z[:2, : tr.n + tr.m].copy()
        z[1, : tr.n] += at.point.defects[0, : tr.n]
        binding = np.array(
            [~problem.costs.of_the_state, problem.costs.of_the_state]
        )  # now, and a step later
        if problem.costs.g and np.any(problem.costs.constraints(z)[binding] > KEPT):
            return False
        return problem.task.inside(z[1, : tr.n])


def shift(rows: Array, steps: int = 1) -> Array:
    """Drop the first rows, and repeat the last in their place."""
    return rows[np.minimum(np.arange(steps, steps + len(rows)), len(rows) - 1)]


def mpc(f: Function, task: Task, *, iterations: int = 30, tolerance: float = 0.2) -> MPC:
    """A controller that plans `task.steps` ahead on f at every step, by collocation.

    Each solve starts from the last one, and stops after a step that gained less than `tolerance` of
    the cost: what Newton's method leaves is far smaller. After `iterations` it has failed.
    """
    limits = whole("iterations", iterations, 1), positive("tolerance", tolerance)
    with np.errstate(all="ignore"):
        problem = Problem(f, task)
        warn_if_slow(problem.functions, depth=3)
        return MPC(problem, *limits)
