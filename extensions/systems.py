"""Lutter and Peters (1) with dynamics: a user's problem, checked, and what controls cost on it.

    J = sum_k exp(-lambda k dt) r(x_k, u_k) dt   with   x_(k+1) = f(x_k, u_k),  u within bounds.

There are n states and m controls, and z = (x, u).
"""

from dataclasses import replace
from typing import Any

import autograd.numpy as anp
import numpy as np

from ocrl.extensions.planning import steadied_ilqr
from ocrl.extensions.policy_check import RUINOUS, excess_share
from ocrl.ilqr import Plan
from ocrl.support import Array, Function
from ocrl.support.arguments import indices, pair_of_bounds, positive
from ocrl.support.batching import batched
from ocrl.support.functions import HOW_TO_WRITE, Checked, as_vector, takes_step
from ocrl.support.problem import Problem
from ocrl.support.task import Task

MAX_CONTROLS = 6
PROBES = 512  # points at which the functions are checked and measured
CURVED = 0.5  # of the control's effect: if a line misses more, its slope is no guide
RUNAWAY = 100  # half-widths of the box: a plan that gets further is no measure of the task
DISCOUNTED, MOVED = 3, 15  # a horizon ends after so many times 1 / discount, or 1 / rate
PLANS, LIMITS = 8, (25, 1e-3)  # starts of the self-check, and iLQR's iterations and tolerance
LATE = 8  # horizons after which even a slow instability shows
TRUSTED = 2 / 3  # of a plan: the rest is short-sighted, since its horizon is about to end


class System:
    """cost(x, u) per second and dynamics f(x, u), on the box of starts from `low` to `high`.

    curvature (m,): the cost's mean second derivative in each control.
    reach (m,): the size of each control: up to its bounds, or to where it costs what a state does.
    rate: roughly how fast the state moves, in half-widths of the box per second.
    ahead, horizon: the steps in which it moves that far, and in which a task is over.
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
        self.horizon = self.steps(min(DISCOUNTED / discount, MOVED / self.rate))

    def steps(self, seconds: float) -> int:
        return int(np.ceil(seconds / self.dt))

    def bounded(self, policy: Function, x: Array) -> Array:
        return policy(x).clip(*self.bounds)

    def wrapped(self, x: Array) -> Array:
        """The same pose, with each angle within half a turn of the box's centre."""
        per_radian = np.isin(np.arange(len(self.low)), self.angles) / (2 * np.pi)
        turns = anp.floor((x - (self.low + self.high) / 2) * per_radian + 0.5)
        return x - 2 * np.pi * turns

    def follow(
        self, policy: Function, x: Array, steps: int, discount: float
    ) -> tuple[Array, Array]:
        """From each row of x: the state after so many steps under policy(x), and their cost."""
        J = np.zeros(len(x))
        for k in range(steps):
            x, r = self.step(x, policy(x))
            J += np.exp(-discount * k * self.dt) * r * self.dt
        return x, J

    def _measure_controls(self, cost: Checked, x: Array, u: Array) -> tuple[Array, Array]:
        z = np.hstack([x, np.tile(u, (len(x), 1))])
        R = cost.hessians(z)[1][:, x.shape[1] :, x.shape[1] :]
        curvature = np.einsum("kii->i", R) / len(x)
        room = (self.bounds[1] - self.bounds[0]) / 2
        concave = np.linalg.eigvalsh(R).min() < -1e-9 * np.abs(R).max()
        if concave or np.any((curvature <= 0) & np.isinf(room)):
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


class Planned:
    """The self-check's other side: iLQR's plans for J, from a few starts all over the box.

    box (2, n): the corners of one that holds the starts' box and these plans.
    reach (m,): the system's, or what these plans need if that is more.
    """

    def __init__(self, system: System, starts: Array) -> None:
        def cost(x: Array, u: Array, k: int) -> Array:
            return np.exp(-system.discount * system.dt * k) * system.dt * system.cost(x, u)

        N, m = system.horizon, len(system.rest)
        task = Task(
            x0=starts[0], dt=system.dt, steps=N, cost=cost, u_bounds=system.bounds, controls=m
        )
        self.system, self.starts, self.problem = system, starts, Problem(system.f, task)
        self.trusted = round(TRUSTED * N)
        self.plans = [self._plan(x0, None, np.tile(system.rest, (N, 1))) for x0 in starts]
        x = system.wrapped(np.vstack([plan.x[: self.trusted] for plan in self.plans]))
        x = np.vstack([x, system.low, system.high])
        x = x.clip(system.low - RUNAWAY * system.half, system.high + RUNAWAY * system.half)
        self.box = np.array([x.min(axis=0), x.max(axis=0)])
        needed = np.abs([plan.u - system.rest for plan in self.plans]).max(axis=(0, 1))
        self.reach = needed.clip(system.reach, (system.bounds[1] - system.bounds[0]) / 2)

    def gap(self, policy: Function) -> float:
        """By what share the policy's mean J exceeds that of planning first and following it then.

        From each start, the plan made in advance competes with one that refines the policy's path.
        """
        system, x, u = self.system, [self.starts], []
        for _ in range(system.horizon):
            u.append(policy(x[-1]))
            x.append(system.step(x[-1], u[-1])[0])
        paths = [*zip(np.stack(x, axis=1), np.stack(u, axis=1), strict=True)]
        if self._runs_away(policy):
            return RUINOUS
        refined = [self._plan(x[0], x, u) for x, u in paths]
        paths += [(plan.x, plan.u) for plan in self.plans + refined]
        H, (states, controls) = self.trusted, map(np.array, zip(*paths, strict=True))
        r = system.step(states[:, :H], controls[:, :H])[1]
        weights = system.dt * np.exp(-system.discount * system.dt * np.arange(2 * H))
        later = system.follow(policy, states[:, H], H, system.discount)[1] * weights[H] / system.dt
        own, *others = (r @ weights[:H] + later).reshape(3, -1)
        best, floor = np.min(others, axis=0), r.min() * weights.sum()
        return excess_share(own - best, best, floor)

    def _runs_away(self, policy: Function) -> bool:
        """Whether J is infinite: however late, one horizon adds more to it than all before."""
        system, x, parts = self.system, self.starts, []
        for k in range(0, LATE * system.horizon, system.horizon):
            x, J = system.follow(policy, x, system.horizon, system.discount)
            parts.append(np.exp(-system.discount * system.dt * k) * np.abs(J).sum())
        return not parts[-1] <= sum(parts[:-1]) < RUINOUS

    def _plan(self, x0: Array, x: Array | None, u: Array) -> Plan:
        self.problem.task = replace(self.problem.task, x0=x0)
        return steadied_ilqr(self.problem, x, u, *LIMITS)


def _recorded(name: str, fun: Function, size: int, x: Array, u: Array) -> Checked:
    if takes_step(fun, 2):
        raise ValueError(f"{name} must not take the step k: a policy is the same at all times")
    checked = Checked(name, fun, size, (x, u))
    if checked.slow:
        raise ValueError(
            f"training takes millions of steps in batches, but autograd cannot follow {name}:"
            f" {checked.slow}. So {HOW_TO_WRITE}"
        )
    return checked


def _count_controls(f: Function, x: Array, u_bounds: Any) -> int:
    """As many as `u_bounds` has entries, or else the most of which f uses every one."""
    sizes = [np.size(side) for side in u_bounds if np.ndim(side)] if np.iterable(u_bounds) else []
    if max(sizes, default=0) > MAX_CONTROLS:
        raise ValueError(f"{max(sizes)} controls are past the limit of {MAX_CONTROLS}")

    def uses(m: int) -> bool:
        try:
            here, *others = (as_vector(f(x.copy(), u)) for u in 0.1 * np.eye(m + 1, m, -1))
        except Exception:  # it does not take that many
            return False
        return here.shape == x.shape and all(np.any(other != here) for other in others)

    return max(sizes or filter(uses, range(1, MAX_CONTROLS + 1)), default=1)
