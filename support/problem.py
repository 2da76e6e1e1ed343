"""Pritzkoleit et al. (3) and (4) as a planner needs them: along trajectories, with derivatives.

A trajectory is x (N + 1, n) and u (N, m). A row of z joins the state and the control of one step.
"""

from functools import cached_property
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.tracer import getval

from ocrl.support import Array, Function
from ocrl.support.functions import Checked, as_vector, takes_step
from ocrl.support.task import Assumed, Task, with_cost, wrap

STEEP = 3  # in `with_walls`, a bound costs so many times what the start does
KEPT = 1e-6  # a constraint may be broken by this much
RESTING = 0.02  # an equilibrium moves by less than this share of a trajectory's largest step


def generic_point(task: Task) -> tuple[Array, Array]:
    """A state and a control of the task's own scale, with no zeros or symmetry to hide a fault."""
    rng = np.random.default_rng(0)
    x = task.x0 + rng.uniform(0.2, 0.4, len(task.x0)) * (task.target - task.x0)
    z, (low, high) = np.append(x, task.u_rest), np.hstack([task.x_bounds, task.u_bounds])
    nudge = rng.uniform(0.01, 0.03, len(z)) * np.where(z, z, 1.0)
    z = np.where((low < z + nudge) & (z + nudge < high), z + nudge, z - nudge)  # keep to the bounds
    return z[: len(x)], z[len(x) :]


def usual_size(task: Task) -> Array:
    """Of each entry of z, as far as the task tells; otherwise 1."""
    bounds = np.nan_to_num(np.abs(task.u_bounds), posinf=0).min(axis=0)
    size = np.abs([np.append(task.x0, task.u_rest), np.append(task.target, bounds)]).max(axis=0)
    return np.where(size > 0, size, 1.0)


def of_a_step(name: str, fun: Function, size: int | None, task: Task) -> Checked:
    return Checked(name, fun, size, generic_point(task), usual_size(task), range(task.steps))


def of_the_end(name: str, fun: Function, size: int | None, task: Task) -> Checked:
    x, N = generic_point(task)[0], task.steps
    return Checked(name, fun, size, (x,), usual_size(task)[: len(x)], range(N, N + 1))


def _checked_constraints(task: Task, g: Function) -> Checked:
    """g for the steps 0 to N. If it looks k up in a table of N rows, x_N gets the last of them."""
    (x, u), N, timed = generic_point(task), task.steps, takes_step(g, 2)

    def at(last: int) -> Checked:
        def values(x: Array, u: Array, k: int) -> Array:
            result = g(x, u, last if k == N else k) if timed else g(x, u)
            if (
                np.asarray(getval(result[0] if isinstance(result, list | tuple) else result)).dtype
                == bool
            ):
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


class Costs:
    """A task's costs c_k and c_N, and its constraints g and h."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.stage = of_a_step("cost(x, u)", task.cost, 1, task)
        g, h = task.constraints, task.final_equality
        self.g: Any = g and _checked_constraints(task, g)
        self.h: Any = h and of_the_end("final_equality(x)", h, None, task)
        self.final = of_the_end("final_cost(x)", task.final_cost or (lambda x: 0 * x[0]), 1, task)

    @property
    def functions(self) -> list[Checked]:
        return [fun for fun in (self.stage, self.final, self.g, self.h) if fun]

    def of_the_state(self, k: int) -> Array:
        """Which entries of g do not depend on the control, at step k."""
        z = self.g.z + self.g.scale * np.random.default_rng(0).normal(size=(16, len(self.g.z)))
        other = np.hstack([z[:, : len(self.task.x0)], z[::-1, len(self.task.x0) :]])
        one, two = self.g.all_at(z, k), self.g.all_at(other, k)
        return np.all((one == two) | np.isnan(one + two), axis=0)

    def applies(self) -> Array:
        """(N + 1, p): g binds u_0 to u_(N-1); an entry on the state alone binds x_1 to x_N."""
        applies = np.ones((self.task.steps + 1, self.g.size if self.g else 0), dtype=bool)
        if self.g:
            applies[0], applies[-1] = ~self.of_the_state(0), self.of_the_state(self.task.steps)
        return applies

    def broken(self, x: Array, u: Array, first: int = 0) -> str | None:
        """Which constraint a trajectory from step `first` breaks most, and where."""
        if not self.g:
            return None
        z, N = np.hstack([x, np.vstack([u, u[-1:]])]), self.task.steps
        g = np.array([self.g.own(row, min(k, N)) for k, row in enumerate(z, first)])
        g[-1] = np.where(self.of_the_state(N), g[-1], 0.0)
        k, i = np.unravel_index(g.argmax(), g.shape)
        where = f"constraint {i} fails at step {first + k}"
        return None if g[k, i] <= KEPT else f"{where}, by {g[k, i]:.3g}"

    def total(self, x: Array, u: Array) -> float:
        """J of (3); infinite for a trajectory that has blown up."""
        J = self.stage.values(np.hstack([x[:-1], u])).sum() + self.final.values(x[-1])[0]
        return float(J) if np.isfinite(J) and np.isfinite(x).all() else np.inf

    def expand(self, x: Array, u: Array) -> tuple[Array, Array, Array, Array]:
        """(21): the gradients c (N, n + m) and Hessians C of each stage, then those of c_N."""
        c, C = self.stage.hessians(np.hstack([x[:-1], u]))
        c_N, C_N = self.final.hessians(x[-1:])
        return c, _convex(C), c_N[0], _convex(C_N)[0]

    def is_convex(self, x: Array, u: Array) -> bool:
        """Whether `expand` had no negative curvature to drop along this trajectory."""
        both = self.stage.hessians(np.hstack([x[:-1], u]))[1], self.final.hessians(x[-1:])[1]
        return all(np.allclose(C, _convex(C), atol=1e-6 * np.abs(C).max()) for C in both)

    def of_resting(self, x: Array) -> float:
        """What one step at rest in the state x costs, with its share of c_N."""
        N, z = self.task.steps, np.append(x, self.task.u_rest)
        return float(self.stage.values(z, N - 1)[0] + self.final.values(x)[0] / N)

    def excess(self, x: Array) -> float:
        """What resting in x costs a step, beyond resting at the goal."""
        goal = self.task.goal
        return abs(self.of_resting(x) - (0 if goal is None else self.of_resting(goal)))

    @cached_property
    def scale(self) -> float:
        """The size of J: what staying at the start would cost."""
        return self.task.steps * self.excess(self.task.x0) or 1.0

    def size(self, J: float) -> float:
        """What a tolerance on J is a share of: |J|, unless it is nearly 0 or mostly a constant."""
        return max(min(abs(J), self.scale), 1e-6 * abs(J), 1e-7 * self.scale)


def _convex(C: Array) -> Array:
    """Drop negative curvature from each Hessian, so that every step leads downhill."""
    distinct = C[:1] if (C[0] == C).all() else C  # a quadratic cost has one Hessian
    if (2 * distinct.diagonal(0, 1, 2) >= np.abs(distinct).sum(axis=2)).all():
        return C  # diagonally dominant, as most are
    size = np.sqrt(np.abs(np.einsum("kii->ki", distinct)))
    size = np.where(size > 0, size, 1.0)
    scale = size[:, :, None] * size[:, None, :]  # so that the units do not matter
    values, vectors = np.linalg.eigh(distinct / scale)
    negative = (vectors * np.minimum(values, 0)[:, None]) @ vectors.transpose(0, 2, 1)
    return np.broadcast_to(distinct - negative * scale, C.shape)


def with_walls(task: Task, costs: Costs, share: float) -> Task:
    """iLQR knows no `x_bounds`, so the last `share` of the way to each bound gets a steep cost."""
    near = np.sort([task.x0, task.target], axis=0)
    room = np.nan_to_num(share * (task.x_bounds - near), posinf=0, neginf=0)
    walls, steepness = np.where(room, task.x_bounds - room, 0), 1 / np.where(room, room, np.inf)
    weight = STEEP * costs.excess(task.x0)

    def steep(x: Array, u: Array) -> Array:
        return weight * anp.sum(anp.maximum((x - walls) * steepness, 0.0) ** 2)

    return with_cost(task, steep) if room.any() else task


class Problem:
    """(4): a task together with its dynamics `f`, checked and ready for a planner."""

    def __init__(self, f: Function, task: Task, costs: Costs | None = None) -> None:
        task.check_step(f)
        self.f = of_a_step("the dynamics f(x, u)", f, len(task.x0), task)
        self.task, self.costs = task, costs or Costs(task)
        refuse_an_ode(f, generic_point(task)[0], self.f.first)
        if isinstance(task.controls, Assumed):
            self._refuse_other_counts_of_controls()

    @property
    def functions(self) -> list[Checked]:
        return [self.f, *self.costs.functions]

    def start_at(self, k: int) -> None:
        """Let the horizon begin at step k."""
        for fun in self.functions:
            fun.start_at(k)

    def step(self, x: Array, u: Array, k: int = 0) -> Array:
        """(1) at step k, or for rows of x and u from there on."""
        return self.f.values(np.concatenate([x, u], axis=-1), k)

    def linearize(self, x: Array, u: Array, k: int = 0) -> Array:
        """(19): F = [A B] (N, n, n + m) at the rows of x and u."""
        return np.ascontiguousarray(self.f.jacobians(np.hstack([x, u]), k))

    def about_the_goal(self, u_e: Array) -> tuple[Array, Array, Array, Array]:
        """A, B and the Hessians of c_k and c_N there, as they are at the end of the horizon."""
        goal, N = self.task.goal[None], self.task.steps
        A, B = np.hsplit(self.linearize(goal, u_e[None], N - 1)[0], [goal.size])
        C = self.costs.stage.hessians(np.hstack([goal, u_e[None]]), N - 1)[1]
        return A, B, _convex(C)[0], _convex(self.costs.final.hessians(goal)[1])[0]

    def drift(self, u: Array, scale: Array) -> Array:
        """How far the goal moves in one step under u, in units of `scale`: 0 in (5)."""
        task = self.task
        return wrap(self.step(task.goal, u, task.steps - 1) - task.goal, task.angles) / scale

    def least_drift(self, scale: Array) -> Array:
        """The control that comes nearest to (5), by Newton's method from `u_goal`."""
        task, u = self.task, self.task.u_rest
        for _ in range(5):
            B = self.linearize(task.goal[None], u[None], task.steps - 1)[0, :, len(scale) :]
            drift = self.drift(u, scale)
            new = (u - np.linalg.lstsq(B / scale[:, None], drift)[0]).clip(*task.u_bounds)
            if not np.linalg.norm(self.drift(new, scale)) < np.linalg.norm(drift):
                break
            u = new
        return u

    def holding_control(self, x: Array) -> Array:
        """u_e of (5) after the trajectory x: `u_goal`, unless another control holds far better."""
        given, scale = self.task.u_rest, pace(x)
        wrong = np.linalg.norm(self.drift(given, scale))
        if not wrong > 1e-6:
            return given
        best = self.least_drift(scale)
        return best if np.linalg.norm(self.drift(best, scale)) < RESTING * wrong else given

    def _refuse_other_counts_of_controls(self) -> None:
        """NumPy broadcasts one control to where several were meant."""
        x, u = generic_point(self.task)
        cost_sees_u = self._uses_each_control(self.costs.stage, x, u)
        for m in range(2, len(x) + 1):
            if self._uses_each_control(self.f, x, np.repeat(u, m)) and (
                not cost_sees_u or self._uses_each_control(self.costs.stage, x, np.repeat(u, m))
            ):
                raise ValueError(
                    f"the dynamics and the cost work with 1 control and with {m}: say which is"
                    f" meant, with controls=1 or controls={m} in the task"
                )

    @staticmethod
    def _uses_each_control(fun: Checked, x: Array, u: Array) -> bool:
        def value(u: Array) -> Array:
            return as_vector(fun.user(x.copy(), u.copy(), *([0] if fun.timed else [])))

        try:
            here = value(u)
            changes = (np.any(value(u + step) != here) for step in np.diag(u)[::-1])
            return len(here) == fun.size and all(changes)
        except Exception:  # it does not take that many
            return False


def pace(x: Array) -> Array:
    """Each state's largest step along a trajectory, as a scale that suits any units."""
    return np.abs(np.diff(x, axis=0)).max(axis=0) + 1e-7 * np.abs(x[0]) + 1e-10


def refuse_an_ode(f: Function, x: Array, result: Array) -> None:
    """dx/dt gives itself away by repeating the velocities where the positions should be."""
    n = x.shape[-1]
    if hasattr(f, "dt") or n % 2:
        return
    for positions, velocities in (np.s_[: n // 2], np.s_[n // 2 :]), (np.s_[::2], np.s_[1::2]):
        if x[..., velocities].any() and np.array_equal(result[..., positions], x[..., velocities]):
            raise ValueError(
                "f(x, u) returns the velocities in place of the positions, so it looks like dx/dt."
                " It must return the next state: pass ocrl.rk4(f, dt). If it does step the state,"
                " mark it with f.dt = dt"
            )
