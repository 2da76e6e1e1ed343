"""Model predictive control: at every step, plan again from the measured state.

Each plan starts from the last one, so a single Newton step is mostly enough. Where that fails, as
when a push has made the limits impossible to keep, `recovery.py` takes over.
"""

import warnings
from collections import deque
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ocrl.dynamics import Array, Function
from ocrl.extensions.functions.arguments import positive, vector, whole
from ocrl.extensions.functions.checked import warn_if_slow
from ocrl.extensions.functions.problem import (
    KEPT,
    CheckedProblem,
    checked_dynamics,
    checked_problem,
)
from ocrl.extensions.functions.saturation import saturated, widened
from ocrl.extensions.functions.task import Task, nearest_pose
from ocrl.extensions.history.tasks import is_on_outputs, on_the_state
from ocrl.extensions.planning.collocation import as_plan, optimise
from ocrl.extensions.planning.disturbances import estimated
from ocrl.extensions.planning.first_step import first_control, is_usable
from ocrl.extensions.planning.interior_point import solve
from ocrl.extensions.planning.iterate import Iterate
from ocrl.extensions.planning.recovery import broken_limit, elastic_start, least_broken
from ocrl.extensions.planning.transcription import Transcription
from ocrl.extensions.planning.verdict import refuse_a_coarse_step
from ocrl.extensions.planning.warm_start import quick_steps, roughness, shift, warm_start
from ocrl.ilqr import Plan, wrap

COLD = 300  # iterations for a plan that has no warm start
TRIAL = 30  # iterations to find out whether the limits can be broken less

Solved = tuple[Iterate, str | None]  # and what kept the solver from a minimum


class MPC:
    """Call it as `control(k, x)` for the control at step k in the measured state x.

    failures: at how many steps it found no optimal plan within all limits.
    """

    def __init__(
        self, f: Function, task: Task, iterations: int, tolerance: float, offset_free: bool
    ) -> None:
        self.task, self.offset_free = task, offset_free
        self.iterations, self.tolerance = iterations, tolerance
        self.f, self.problem = checked_dynamics(f, task), checked_problem(task)
        self.functions = [self.f, *self.problem.functions]
        for fun in self.functions:
            fun.watch()
        self.tr = Transcription(self.f, self.problem)
        self.failures, self.k = 0, 0
        self.last: Iterate | None = None  # the solution at step k
        self.trouble: str | None = None  # what is wrong with it

    def __call__(self, k: int, x: Any) -> Array:
        task = self.task
        k, x = whole("k", k, 0), vector("x", x, len(task.x0))
        with np.errstate(all="ignore"):
            self._update(k, x)
            try:
                at, trouble = self._solve(k, x)
            except FloatingPointError:  # beyond its bounds, a state may have no meaning
                if task.inside(x):
                    raise
                at, trouble = self._solve(k, x.clip(*task.x_bounds))
            u = first_control(at)
        self.k, self.last = k, at
        self.trouble = "; ".join(filter(None, [broken_limit(at), trouble])) or None
        self.failures += bool(self.trouble)
        if self.trouble and self.failures == 1:
            warnings.warn(
                f"MPC found no optimal plan within all limits at step {k}: {self.trouble}. It"
                " follows that plan for one step. `failures` counts such steps.",
                stacklevel=2,
            )
        return u

    @property
    def plan(self) -> Plan | None:
        """The plan whose first control was returned last."""
        return as_plan(self.f, self.tr.problem, self.last, [], self.trouble) if self.last else None

    def _update(self, k: int, x: Array) -> None:
        """Take the user's functions as they are now, and estimate the disturbance."""
        last, self.last = self.last, None  # an error in a function ends the run
        sizes = [fun.size for fun in self.functions]
        for fun in self.functions:
            fun.update(k)
        if sizes != [fun.size for fun in self.functions]:  # a constraint has come or gone
            self._transcribe(self.tr.problem)
        if not (last and k and 0 <= k - self.k <= self.task.steps):  # a new run
            self.tr = Transcription(self.f, self.problem)
            return
        self.last = last
        if self.offset_free and k > self.k:
            self.tr.offset = estimated(last, x, k - self.k)

    def _transcribe(self, problem: CheckedProblem) -> None:
        self.tr = Transcription(self.f, problem, offset=self.tr.offset)

    def _solve(self, k: int, x: Array) -> Solved:
        at, trouble = self._warm(self.last, k - self.k, x) if self.last else self._cold(x)
        while wider := widened(self.f, self.problem, self.tr.problem, *self.tr.split(at.point.z)):
            at, trouble = self._recover(wider, at.point.z)
        if self._overlooked(at.point.z[0]):
            at, trouble = self._recover(saturated(self.f, self.problem), at.point.z)
        if at.tr.penalty:
            return least_broken(at, trouble, partial(self._refined, limit=TRIAL))
        return at, trouble

    def _overlooked(self, z: Array) -> bool:
        """Whether z_0 breaks an entry of g that was taken not to depend on u, but does here."""
        problem = self.problem
        if not (problem.g and np.any(problem.g.values(z)[~self.tr.g_applies[0]] > KEPT)):
            return False
        probed = replace(problem, probes=np.vstack([z, problem.probes]))
        if np.array_equal(probed.applies(), self.tr.g_applies):
            return False
        self.problem = probed
        return True

    def _cold(self, x: Array) -> Solved:
        task = self.task
        x = nearest_pose(x, task.goal, task.angles, task.x_bounds)
        self._transcribe(replace(saturated(self.f, self.problem), x0=x))
        limits = max(COLD, self.iterations), min(self.tolerance, KEPT)
        at, _, trouble = optimise(self.tr, None, None, *limits)
        if trouble:
            return self._recover(self.tr.problem, at.point.z)
        refuse_a_coarse_step(self.f, *self.tr.split(at.point.z))
        return at, None

    def _warm(self, last: Iterate, steps: int, x: Array) -> Solved:
        n, z = self.tr.n, last.point.z.copy()
        z[:, :n], z[:-1, n:] = shift(z[:, :n], steps), shift(z[:-1, n:], steps)
        z[0, :n] += wrap(x - z[0, :n], self.task.angles)
        if last.tr.shape == self.tr.shape:
            penalty = last.tr.penalty  # elastic limits stay so until they are kept
            tr = self.tr.elastic(penalty.rho) if penalty and self.trouble else self.tr
            at = warm_start(tr, z, last, steps, self.tolerance)
            history: list[float] = []
            if quick_steps(at, history, self.iterations, self.tolerance) and is_usable(at):
                return at, None
            at, trouble = self._refined(at, self.iterations - len(history))
            if not trouble:
                return at, None
        return self._recover(saturated(self.f, self.problem), z)

    def _recover(self, problem: CheckedProblem, z: Array) -> Solved:
        self._transcribe(replace(problem, x0=z[0, : self.tr.n]))
        return self._refined(elastic_start(self.tr, z), max(COLD, self.iterations))

    def _refined(self, at: Iterate, limit: int) -> Solved:
        """A rough plan will do, if its first step is safe."""
        history: list[float] = []
        for tolerance in (self.tolerance, self.tolerance / 100, KEPT / 100):
            at, trouble = solve(at, history, limit, tolerance, roughness(tolerance))
            if trouble or is_usable(at):
                return at, trouble
        return at, None if broken_limit(at) else "its first step would break a limit"


class OutputMPC(MPC):
    """For a model with a history, and a task on its outputs. It is called as `control(k, y)`."""

    def __init__(self, f: Any, task: Task, *settings: Any) -> None:
        super().__init__(f, on_the_state(f, task), *settings)
        self.model = f
        self.y: deque[Array] = deque(maxlen=f.history.past)
        self.u: deque[Array] = deque(maxlen=f.history.past)

    def __call__(self, k: int, x: Any) -> Array:
        if k <= self.k:  # a new run
            self.y.clear()
            self.u.clear()
        y = vector("y", x, self.model.history.p)
        u = super().__call__(k, self.model.state([*self.y, y], [*self.u]))
        self.y.append(y)
        self.u.append(u)
        return u


def mpc(
    f: Function,
    task: Task,
    *,
    iterations: int = 30,
    tolerance: float = 1e-3,
    offset_free: bool = False,
) -> MPC:
    """A controller that plans `task.steps` ahead on f at every step, by collocation.

    iterations: the most from the last plan, before it sets the solver up afresh.
    tolerance: a solve ends once less than this share of the cost is left to gain.
    offset_free: estimate a constant disturbance from what f did not foresee, and cancel it.
    """
    limits = whole("iterations", iterations, 1), positive("tolerance", tolerance)
    with np.errstate(all="ignore"):
        control = (OutputMPC if is_on_outputs(f, task) else MPC)(f, task, *limits, offset_free)
    warn_if_slow(control.functions, depth=3)
    return control
