"""What a problem is, and the checks and derivatives of a user's functions.

Pritzkoleit et al. (3)-(4): choose u_0 .. u_(N-1) to minimise

    J = sum_k c(x_k, u_k) + c_N(x_N)   with   x_(k+1) = f(x_k, u_k),  x and u within bounds.

Throughout, n is the number of states, m of controls, N of steps, and z = (x, u).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ocrl.support import Array, Function
from ocrl.support.arguments import indices, pair_of_bounds, positive, vector, whole
from ocrl.support.batching import batched
from ocrl.support.functions import checked, hessian

MAX_STEPS = 100_000
MAX_SIZE = 100  # n + m
MAX_ENTRIES = 20_000_000  # N (n + m)^2, which memory and time per iteration follow


@dataclass(frozen=True, kw_only=True, eq=False)
class Task:
    """A transition from `x0` to the equilibrium `goal` in `steps` samples of `dt` seconds.

    cost(x, u), final_cost(x): c_k and c_N of (3), summed as they are.
    u_bounds, x_bounds: (low, high), each a scalar or one value per entry; None or inf for none.
    angles: the entries of x, in radians, for which a whole turn gives the same pose.
    controls: m, where neither `u_bounds` nor `u_goal` tells; otherwise 1.
    u_goal: the control that holds the goal, u_e of (5); 0 by default.
    tolerance: how near to the goal each entry must end. By default, within 5% of the furthest
        that it was from it, which suits any units.
    """

    x0: Any
    goal: Any
    dt: float
    steps: int
    cost: Function
    final_cost: Function
    u_bounds: Any = None
    x_bounds: Any = None
    angles: Any = ()
    controls: Any = None
    u_goal: Any = None
    tolerance: Any = None

    def __post_init__(self) -> None:
        x0 = vector("x0", self.x0)
        n, m = len(x0), self._count_controls()
        steps = whole("steps", self.steps, 1)
        if steps > MAX_STEPS or n + m > MAX_SIZE or steps * (n + m) ** 2 > MAX_ENTRIES:
            raise ValueError(
                f"{steps} steps with {n} states and {m} controls are past the limit: {MAX_STEPS}"
                f" steps, {MAX_SIZE} states and controls, steps * (n + m)^2 <= {MAX_ENTRIES}"
            )
        goal, angles = vector("goal", self.goal, n), indices("angles", self.angles, n)
        x_low, x_high = pair_of_bounds("x_bounds", self.x_bounds, n)
        for i in angles:  # the same pose, within half a turn of the goal
            if abs(x0[i] - goal[i]) > np.pi + 1e-3 and np.isinf(x_high[i] - x_low[i]):
                x0[i] -= 2 * np.pi * np.round((x0[i] - goal[i]) / (2 * np.pi) * (1 - 1e-9))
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
        if self.controls is not None:
            return whole("controls", self.controls, 1)
        bounds = self.u_bounds if np.iterable(self.u_bounds) else ()
        return max(np.size(hint) for hint in (self.u_goal, *bounds))

    def check_step(self, f: Function) -> None:
        """Refuse dynamics from `rk4` or `load_model` that were made for another sample time."""
        if not np.isclose(dt := getattr(f, "dt", self.dt), self.dt):
            raise ValueError(f"the dynamics step by {dt} s, but task.dt is {self.dt} s")

    def inside(self, x: Array) -> bool:
        """Whether the state, or every row of states, is finite and within `x_bounds`."""
        return bool(np.all(np.isfinite(x) & (x >= self.x_bounds[0]) & (x <= self.x_bounds[1])))


def wrap(difference: Array, angles: Any) -> Array:
    """Bring the angles in a difference of states, or in rows of them, within half a turn."""
    difference = np.array(difference, dtype=float)
    for i in angles:
        difference[..., i] = (difference[..., i] + np.pi) % (2 * np.pi) - np.pi
    return difference


def generic_point(task: Task) -> tuple[Array, Array]:
    """A state and a control of the task's own scale, with no zeros or symmetry to hide a fault."""
    rng = np.random.default_rng(0)
    x = task.x0 + rng.uniform(0.2, 0.4, len(task.x0)) * (task.goal - task.x0)
    u = np.clip(task.u_goal, *task.u_bounds)
    x, u = (a + rng.uniform(0.01, 0.03, len(a)) * np.where(a, a, 1.0) for a in (x, u))
    return x, u


def _require_finite(name: str, z: Array, *arrays: Array) -> None:
    for array in arrays:
        if not np.isfinite(array).all():
            k = np.argwhere(~np.isfinite(array))[0, 0]
            raise FloatingPointError(
                f"{name} or its derivative is not finite at {z[k]}. Look for a square root, norm or"
                " division at 0, also in the unused branch of np.where: write u @ u, not norm(u)**2"
            )


class Costs:
    """A task's costs along whole trajectories x (N + 1, n), u (N, m), and their derivatives."""

    def __init__(self, task: Task) -> None:
        x, u = generic_point(task)
        n = len(x)
        stage, _ = checked("cost(x, u)", task.cost, 1, x, u)
        final, _ = checked("final_cost(x)", task.final_cost, 1, x)
        self.task = task
        self.stage = batched(lambda x, u: stage(x, u)[0], x, u)
        self.final = batched(lambda x: final(x)[0], x)
        self._stage = hessian(lambda z: stage(z[:n], z[n:])[0], np.append(x, u))
        self._final = hessian(lambda x: final(x)[0], x)

    def total(self, x: Array, u: Array) -> float:
        """J of (3); infinite for a trajectory that has blown up."""
        J = float(self.stage(x[:-1], u).sum() + self.final(x[-1]))
        return J if np.isfinite(J) and np.isfinite(x).all() else np.inf

    def excess(self, x: Array) -> float:
        """What a step in the state x costs beyond one at the goal, c_N's share included."""
        task = self.task
        ends = [self.stage(a, task.u_goal) + self.final(a) / task.steps for a in (x, task.goal)]
        return float(abs(ends[0] - ends[1]))

    def expand(self, x: Array, u: Array) -> tuple[Array, Array, Array, Array]:
        """(21): the gradients c (N, n + m) and Hessians C of each stage, then those of c_N."""
        z = np.hstack([x[:-1], u])
        (c, C), (c_N, C_N) = self._stage(z), self._final(x[-1:])
        _require_finite("cost(x, u)", z, c, C)
        _require_finite("final_cost(x)", x[-1:], c_N, C_N)
        return c, _convex(C), c_N[0], _convex(C_N)[0]

    def is_convex(self, x: Array, u: Array) -> bool:
        """Whether `expand` had no negative curvature to drop along this trajectory."""
        C = self._stage(np.hstack([x[:-1], u]))[1]
        return bool(np.allclose(C, _convex(C), atol=1e-6 * np.abs(C).max()))

    def at_goal(self, x: Array) -> bool:
        """Whether the trajectory x ends at the goal, by the task's `tolerance`."""
        task = self.task
        error = wrap(x - task.goal, task.angles)
        miss = np.abs(error[-1])
        if task.tolerance is not None:
            return bool(np.all(miss <= task.tolerance))
        # A fourth difference cancels smooth motion, and its median is 5.6 deviations of the noise.
        jitter = np.median(np.abs(np.diff(error[-20:], 4, axis=0)), axis=0) if len(x) > 20 else 0
        furthest = np.abs(error).max(axis=0)
        near = miss <= np.clip(0.6 * jitter, 0.05 * furthest, 0.5 * furthest) + 1e-7
        # An entry that hardly moved has no scale of its own, but the cost may give it one.
        costs = np.array([self.excess(task.goal + alone) for alone in np.diag(error[-1])])
        return bool(np.all(near | ((costs > 0) & (costs <= 1e-4 * self.excess(x[0])))))


def _convex(C: Array) -> Array:
    """Drop negative curvature from each Hessian, so that every step leads downhill."""
    distinct = C[:1] if np.all(C[0] == C) else C  # a quadratic cost has one Hessian
    if np.all(2 * np.einsum("kii->ki", distinct) >= np.abs(distinct).sum(axis=2)):
        return C  # diagonally dominant, as most are
    size = np.sqrt(np.abs(np.einsum("kii->ki", distinct)))
    size = np.where(size > 0, size, 1.0)
    scale = size[:, :, None] * size[:, None, :]  # so that the units do not matter
    values, vectors = np.linalg.eigh(distinct / scale)
    negative = (vectors * np.minimum(values, 0)[:, None]) @ vectors.transpose(0, 2, 1)
    return np.broadcast_to(distinct - negative * scale, C.shape)


class Problem:
    """(4): a task together with its dynamics `f`, checked and ready for a planner."""

    def __init__(self, f: Function, task: Task) -> None:
        x, u = generic_point(task)
        task.check_step(f)
        self._f, self._linearize = checked("the dynamics f(x, u)", f, len(x), x, u)
        self.task, self.costs, self.step = task, Costs(task), batched(self._f, x, u)

    def linearize(self, x: Array, u: Array) -> tuple[Array, Array]:
        """(19): the successors (N, n) of rows x, u, and F = [A B] (N, n, n + m) at each."""
        z = np.hstack([x, u])
        successors, F = self._linearize(z)
        _require_finite("the dynamics f(x, u)", z, successors, F)
        return successors, np.ascontiguousarray(F)

    def curvature(self, z: Array, weights: Array) -> Array:
        """The Hessians (N, n + m, n + m) of weights_k' f at the rows of z; 0 where undefined."""
        return np.nan_to_num(self._curvature(z, weights)[1], posinf=0, neginf=0)

    @cached_property
    def _curvature(self) -> Function:
        x, u = generic_point(self.task)
        n = len(x)
        return hessian(lambda z, w: w @ self._f(z[:n], z[n:]), np.append(x, u), x)


def random_controls(costs: Costs, steps: int, rng: np.random.Generator, held: bool = True) -> Array:
    """Controls (steps, m) to explore with: uniform as in the paper, or held pushes.

    A push of +a, -a, -a, +a moves a mass far enough to learn from, and then back to rest.
    """
    task = costs.task
    centre = task.u_goal.clip(*task.u_bounds)
    # Without a bound, go as far as a control that costs what the start does.
    _, (C,), _, _ = costs.expand(np.array([task.x0] * 2), generic_point(task)[1][None])
    start = costs.excess(task.x0)
    R = np.diag(C)[len(task.x0) :]
    reach = np.sqrt(np.divide(2 * start, R, out=np.full(len(R), np.inf), where=R * start > 0))
    reach = np.minimum(reach, np.abs(np.array(task.u_bounds) - centre).max(axis=0))
    reach = np.where(np.isfinite(reach), reach, 1.0)
    if not held:
        low, high = np.clip([centre - reach, centre + reach], *task.u_bounds)
        return rng.uniform(low, high, (steps, len(R)))
    pushes = np.empty((steps, len(R)))
    for column in pushes.T:
        values: list[float] = []
        while len(values) < steps:
            a = rng.choice([-1, 1]) * rng.uniform(0.4, 1) * 0.7
            values += list(np.repeat([a, -a, -a, a], 1 + int(task.steps * rng.uniform(0.01, 0.08))))
        column[:] = values[:steps]
    return centre + reach * (pushes + rng.normal(0, 0.1, pushes.shape))
