"""A user's task and dynamics in the root's form, with the constraints that the paper lacks.

A row of z joins the state and the control of one step.
"""

from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.tracer import getval

from ocrl.dynamics import Array, Function
from ocrl.extensions.functions import equilibria
from ocrl.extensions.functions.arguments import as_vector
from ocrl.extensions.functions.checked import Checked, CheckedCost, takes_step, uses_each_control
from ocrl.extensions.functions.odes import refuse_an_ode, require_step
from ocrl.extensions.functions.task import Assumed, Task
from ocrl.ilqr import Problem

KEPT = 1e-6  # a constraint may be broken by this much


@dataclass(frozen=True, kw_only=True, eq=False)
class CheckedProblem(Problem):
    """The root's problem, whose costs are a user's, with g(x, u) <= 0 and h(x_N) = 0."""

    cost: CheckedCost
    final_cost: CheckedCost
    g: Any  # a `Checked` function, or None
    h: Any
    probes: Array  # rows z, at which to find out what each entry of g depends on

    @property
    def functions(self) -> list[Checked]:
        return [fun for fun in (self.cost, self.final_cost, self.g, self.h) if fun]

    def holding_control(self, f: Function, x: Array) -> Array:
        return equilibria.holding_control(f, self, x)

    def of_the_state(self, k: int) -> Array:
        """Which entries of g do not depend on the control, at step k."""
        n, z = len(self.x0), self.probes
        other_u = np.hstack([z[:, :n], np.roll(z[:, n:], 1, axis=0)])
        one, other = self.g.values(np.vstack([z, other_u]), k).reshape(2, len(z), -1)
        return ((one == other) | np.isnan(one + other)).all(axis=0)

    def of_the_control(self) -> Array:
        """(N + 1, p): which entries of g depend on the control alone, at each step."""
        n, (z, other) = len(self.x0), self.probes[:2]
        rows = z, np.append(other[:n], z[n:]), np.append(z[:n], other[n:])
        one, other_x, other_u = (self.g.values(np.tile(row, (self.steps + 1, 1))) for row in rows)
        return (one == other_x) & (one != other_u)

    def applies(self) -> Array:
        """(N + 1, p): g binds u_0 to u_(N-1); an entry on the state alone binds x_1 to x_N."""
        applies = np.ones((self.steps + 1, self.g.size if self.g else 0), dtype=bool)
        if self.g:
            applies[0] = ~self.of_the_state(0)
            applies[-1] = self.of_the_state(self.steps) if self.g.timed else ~applies[0]
        return applies

    def broken_constraint(self, x: Array, u: Array, first: int = 0) -> str | None:
        """Which entry of g a trajectory from step `first` breaks most, and where."""
        if not self.g:
            return None
        z = np.hstack([x, np.vstack([u, u[-1:]])])
        g = np.array([self.g.own(row, min(k, self.steps)) for k, row in enumerate(z, first)])
        g[-1] = np.where(self.of_the_state(self.steps), g[-1], 0.0)
        k, i = divmod(int(g.argmax()), g.shape[1])
        if g[k, i] <= KEPT or g[k, i] <= _rounding(self.g, z, k, min(first + k, self.steps))[i]:
            return None
        return f"constraint {i} fails at step {first + k}, by {g[k, i]:.3g}"

    def broken_limits(self, x: Array, u: Array, share: float = 0.0) -> list[str]:
        """What a trajectory breaks. h may keep this `share` of its largest value along it."""
        faults = [None if self.inside(x) else "it leaves x_bounds", self.broken_constraint(x, u)]
        if self.h:
            N = self.steps
            h = np.abs([self.h.own(state) for state in x[0 if share else N : N + 1]])
            excess = h[-1] - share * h.max(axis=0)
            i = excess.argmax()
            if not (excess[i] <= KEPT or excess[i] <= _rounding(self.h, x[: N + 1], N, 0)[i]):
                faults.append(f"final_equality {i} fails at step {N}, by {h[-1, i]:.3g}")
        return [fault for fault in faults if fault]


def _rounding(fun: Checked, z: Array, row: int, k: int) -> Array:
    """What a ten-millionth of the motion does to a constraint. In large units that is much."""
    if not np.isfinite(z).all():
        return np.zeros(fun.size)
    return 1e-7 * np.abs(fun.jacobians(z[row][None], k)[1][0]) @ np.ptp(z, axis=0)


def checked_problem(task: Task) -> CheckedProblem:
    if task.duration:
        raise ValueError("only ocrl.collocation can choose a duration; give this task a fixed one")
    x, N = generic_point(task)[0], task.steps
    at_the_end = (x,), usual_size(task)[: len(x)], range(N, N + 1)
    final_cost = task.final_cost or (lambda x: 0 * x[0])
    h = task.final_equality
    z = np.concatenate(generic_point(task))
    added: dict[str, Any] = {
        "probes": z + usual_size(task) * np.random.default_rng(0).normal(size=(16, len(z))),
        "cost": checked_cost(task, task.cost),
        "g": checked_constraints(task, task.constraints) if task.constraints else None,
        "h": Checked("final_equality(x)", h, None, *at_the_end) if h else None,
        "final_cost": CheckedCost("final_cost(x)", final_cost, 1, *at_the_end),
    }
    return CheckedProblem(**{f.name: getattr(task, f.name) for f in fields(Problem)} | added)


def checked_cost(task: Problem, cost: Function) -> CheckedCost:
    example = generic_point(task)
    return CheckedCost("cost(x, u)", cost, 1, example, usual_size(task), range(task.steps))


def checked_dynamics(f: Function, task: Problem) -> Checked:
    require_step(f, task.dt)
    (x, u), name = generic_point(task), "the dynamics f(x, u)"
    checked = Checked(name, f, len(x), (x, u), usual_size(task), range(task.steps))
    refuse_an_ode(f, x, checked.first)
    if isinstance(task, Task) and isinstance(task.controls, Assumed):
        _refuse_other_counts_of_controls(f, task.cost, x, u)
    if isinstance(task, Task):
        _refuse_a_staircase(checked, task)
    return checked


def _refuse_a_staircase(f: Checked, task: Task) -> None:
    """A planner follows slopes, so it would never move a control that is rounded."""
    n, shares = len(task.x0), np.geomspace(1e-6, 30, 10) * (-1) ** np.arange(10)
    u = (task.u_rest + np.outer(shares, f.scale[n:])).clip(*task.u_bounds)
    z = np.hstack([np.tile(f.z[:n], (len(u), 1)), u])
    with suppress(ArithmeticError, LookupError):  # it need not be defined that far out
        for i in np.flatnonzero(~f.jacobians(z, 0)[1][:, :, n:].any(axis=(0, 1))):
            alone = np.where(np.arange(z.shape[1]) == n + i, z, f.z)
            if np.ptp(f.values(alone, 0), axis=0).any():
                raise ValueError(
                    f"control {i} acts on {f.name}, but has no slope there, as after round, floor"
                    " or sign. Plan without that, and round the controls when you apply them"
                )


def _refuse_other_counts_of_controls(f: Function, cost: Function, x: Array, u: Array) -> None:
    """NumPy broadcasts one control to where several were meant."""
    cost_sees_u = uses_each_control(cost, x, u, 1)
    for m in range(2, len(x) + 1):
        several = np.repeat(u, m)
        if uses_each_control(f, x, several, len(x)) and (
            not cost_sees_u or uses_each_control(cost, x, several, 1)
        ):
            raise ValueError(
                f"the dynamics and the cost work with 1 control and with {m}: say which is"
                f" meant, with controls=1 or controls={m} in the task"
            )


def checked_constraints(task: Problem, g: Function) -> Checked:
    """g for the steps 0 to N. If it looks k up in a table of N rows, x_N gets the last of them."""
    (x, u), N, timed = generic_point(task), task.steps, takes_step(g, 2)

    def at(last: int) -> Checked:
        def values(x: Array, u: Array, k: int) -> Array:
            result = g(x, u, last if k == N else k) if timed else g(x, u)
            if isinstance(result, list | tuple) and not result:  # as when no obstacle is left
                return -np.ones(1)
            first = result[0] if isinstance(result, list | tuple) else result
            if np.asarray(getval(first)).dtype == bool:
                raise TypeError(
                    "give numbers that must be at most 0, such as 2 - x[0] for x[0] >= 2"
                )
            result = as_vector(result)
            return anp.where(result == -np.inf, -1.0, result)  # no limit at this step

        fun = values if timed else lambda x, u: values(x, u, 0)
        return Checked("constraints(x, u)", fun, None, (x, u), usual_size(task), range(N + 1))

    try:
        return at(N)
    except ValueError:
        return at(N - 1)


def generic_point(task: Problem) -> tuple[Array, Array]:
    """A state and a control of the task's own scale, with no zeros or symmetry to hide a fault."""
    rng = np.random.default_rng(0)
    x = task.x0 + rng.uniform(0.2, 0.4, len(task.x0)) * (task.target - task.x0)
    z, (low, high) = np.append(x, task.u_rest), np.hstack([task.x_bounds, task.u_bounds])
    nudge = rng.uniform(0.01, 0.03, len(z)) * np.where(z, z, 1.0)
    z = np.where((low < z + nudge) & (z + nudge < high), z + nudge, z - nudge)  # keep to the bounds
    return z[: len(x)], z[len(x) :]


def usual_size(task: Problem) -> Array:
    """Of each entry of z, as far as the task tells; otherwise 1."""
    bounds = np.nan_to_num(np.abs(task.u_bounds), posinf=0).min(axis=0)
    size = np.abs([np.append(task.x0, task.u_rest), np.append(task.target, bounds)]).max(axis=0)
    return np.where(size > 0, size, 1.0)
