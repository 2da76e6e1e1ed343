"""Lutter and Peters (1) with dynamics: a user's problem, checked, and what controls cost on it.

    J = sum_k exp(-lambda k dt) r(x_k, u_k) dt   with   x_(k+1) = f(x_k, u_k),  u within bounds.

There are n states and m controls, and z = (x, u).
"""

from collections import deque
from collections.abc import Iterator
from typing import Any

import autograd.numpy as anp
import numpy as np

from ocrl.dynamics import Array, Function
from ocrl.extensions.functions.arguments import (
    as_vector,
    indices,
    pair_of_bounds,
    positive,
    stated_controls,
)
from ocrl.extensions.functions.batching import batched
from ocrl.extensions.functions.checked import Checked, recorded, takes_step, uses_each_control
from ocrl.extensions.policies.objective import least_curvature

MAX_CONTROLS = 6
PROBES = 512  # points at which the functions are checked and measured
CURVED = 0.5  # of the control's effect: if a line misses more, its slope is no guide
DISCOUNTED, MOVED = 3, 15  # a horizon ends after so many times 1 / discount, or 1 / rate
GROWING = 12  # times 1 / discount: the longest horizon, for a cost that grows nearly as fast
MOST_STEPS = 50_000  # of that horizon, however small the discount


def rollouts(
    step: Function, law: Function, x: Array, steps: int, dt: float, discount: float
) -> Iterator[tuple[Array, Array, Array]]:
    """Follow u = law(k, x) from all rows of x at once, where step(k, x, u) gives x' and r.

    After each step, yields its controls, the new states, and the cost J so far.
    """
    J = np.zeros(len(x))
    for k in range(steps):
        u = law(k, x)
        x, r = step(k, x, u)
        J = J + np.exp(-discount * k * dt) * r * dt
        yield u, x, J


class System:
    """cost(x, u) per second and dynamics f(x, u), on the box of starts from `low` to `high`.

    curvature (m,): the cost's mean second derivative in each control.
    reach (m,): the size of each control: up to its bounds, or to where it costs what a state does.
    rate: roughly how fast the state moves, in half-widths of the box per second.
    ahead: the steps in which it moves that far.
    horizon: the steps in which a task is over. It is a first guess: a slow mode takes more.
    longest, fading: the steps in which the discount ends any task, and its factor in each.
    """

    def __init__(
        self,
        cost: Function,
        f: Any,
        low: Array,
        high: Array,
        discount: float,
        u_bounds: Any,
        angles: Any,
    ) -> None:
        if not callable(f) or not hasattr(f, "dt"):
            raise ValueError(
                "dynamics must be f(x, u) -> next state, with its sample time as f.dt: pass"
                " ocrl.rk4(ode, dt) or a learned model, or set f.dt = dt"
            )
        self.f, self.dt, self.discount = f, positive("dynamics.dt", f.dt), discount
        self.low, self.high, self.half = low, high, (high - low) / 2
        self.angles = np.array(indices("angles", angles, len(low)), dtype=int)
        rng = np.random.default_rng(0)
        x = rng.uniform(low, high, (PROBES, len(low)))
        m = _count_controls(f, x[0], u_bounds)
        self.bounds = np.array(pair_of_bounds("u_bounds", u_bounds, m))
        if np.any(self.bounds[0] == self.bounds[1]):
            raise ValueError(f"u_bounds must leave each control some room, but are {u_bounds!r}")
        self.rest = np.zeros(m).clip(*self.bounds)
        u = rng.uniform(*np.clip([self.rest - 0.1, self.rest + 0.1], *self.bounds))
        _recorded("the dynamics f(x, u)", f, len(low), x[0], u)
        checked = _recorded("cost(x, u)", cost, 1, x[0], u)
        self.cost = lambda x, u: as_vector(cost(self.wrapped(x), u))[0]
        self.step = batched(lambda x, u: (as_vector(f(x, u)), self.cost(x, u)), x[0], u)
        self.curvature, self.reach = self._measure_controls(checked, x, u)
        self.rate = self._rate(x, rng)
        self.ahead = self.steps(1 / (self.rate + discount))
        check_discount = max(discount, GROWING / (MOST_STEPS * self.dt))
        self.horizon = self.steps(min(DISCOUNTED / check_discount, MOVED / self.rate))
        self.longest = self.steps(GROWING / check_discount)
        self.fading = np.exp(-check_discount * self.dt)

    @property
    def stride(self) -> int:
        """The steps by which a stage of training lets V look further."""
        return max(self.ahead, self.horizon // (MOVED + DISCOUNTED))

    def steps(self, seconds: float) -> int:
        return int(np.ceil(seconds / self.dt))

    def bounded(self, policy: Function, x: Array) -> Array:
        return policy(x).clip(*self.bounds)

    def wrapped(self, x: Array) -> Array:
        """The same pose, with each angle within half a turn of the box's centre."""
        per_radian = np.isin(np.arange(len(self.low)), self.angles) / (2 * np.pi)
        turns = anp.floor((x - (self.low + self.high) / 2) * per_radian + 0.5)
        return x - 2 * np.pi * turns

    def rollouts(self, policy: Function, x: Array, steps: int, discount: float) -> Iterator[Any]:
        def step(k: int, x: Array, u: Array) -> tuple[Array, Array]:
            return self.step(x, u)

        return rollouts(step, lambda k, x: policy(x), x, steps, self.dt, discount)

    def follow(
        self, policy: Function, x: Array, steps: int, discount: float
    ) -> tuple[Array, Array]:
        """From each row of x: the state after so many steps under policy(x), and their cost."""
        _, x, J = deque(self.rollouts(policy, x, steps, discount), maxlen=1).pop()
        return x, J

    def _measure_controls(self, cost: Checked, x: Array, u: Array) -> tuple[Array, Array]:
        z = np.hstack([x, np.tile(u, (len(x), 1))])
        R = cost.hessians(z)[1][:, x.shape[1] :, x.shape[1] :]
        curvature = np.einsum("kii->i", R) / len(x)
        room = (self.bounds[1] - self.bounds[0]) / 2
        if least_curvature(R).min() < 0 or np.any((curvature <= 0) & np.isinf(room)):
            raise ValueError(
                "cost(x, u) must be convex in u, and strictly so where u has no bounds."
                " It is a cost, not a reward: add a term such as u @ u"
            )
        spread = cost.values(z).std() or 1.0
        return curvature, np.minimum(np.sqrt(2 * spread / np.maximum(curvature, 0)), room)

    def _rate(self, x: Array, rng: np.random.Generator) -> float:
        """Also refuses dynamics on which a search by the control's slope would be lost."""
        low, high = np.clip([self.rest - self.reach, self.rest + self.reach], *self.bounds)
        u = rng.uniform(low, high, (8 * len(low), len(low)))
        moved = np.array([self.step(x, each)[0] - x for each in u]) / self.half
        if not np.isfinite(moved).all():
            i, j, _ = np.argwhere(~np.isfinite(moved))[0]
            raise ValueError(f"the dynamics f(x, u) are not finite at {x[j]}, u = {u[i]}")
        u, effect = u - u.mean(axis=0), (moved - moved.mean(axis=0)).reshape(len(u), -1)
        if np.abs(effect).max() <= 1e-12 * np.abs(moved).max():
            raise ValueError("the dynamics f(x, u) do not depend on u")
        missed = np.linalg.norm(effect - u @ np.linalg.lstsq(u, effect)[0]) / np.linalg.norm(effect)
        if missed > CURVED:
            raise ValueError(
                f"the dynamics f(x, u) are far from affine in u: between {low} and {high}, a line"
                f" misses {missed:.0%} of its effect. Narrow u_bounds, or let u be the force itself"
            )
        rates = np.sqrt(np.mean(moved**2, axis=(0, 1))) / self.dt
        # In this mean a velocity's range cancels: it slows one rate and speeds another.
        return float(np.exp(np.log(rates[rates > 1e-6 * rates.max()]).mean()))


def _recorded(name: str, fun: Function, size: int, x: Array, u: Array) -> Checked:
    if takes_step(fun, 2):
        raise ValueError(f"{name} must not take the step k: a policy is the same at all times")
    return recorded(name, fun, size, (x, u), why="training takes millions of steps in batches")


def _count_controls(f: Function, x: Array, u_bounds: Any) -> int:
    """As many as `u_bounds` has entries, or else the most of which f uses every one."""
    counts = range(1, MAX_CONTROLS + 1)
    used = (m for m in counts if uses_each_control(f, x, np.full(m, 0.1), len(x)))
    m = stated_controls(u_bounds) or max(used, default=1)
    if m > MAX_CONTROLS:
        raise ValueError(f"{m} controls are past the limit of {MAX_CONTROLS}")
    return m
