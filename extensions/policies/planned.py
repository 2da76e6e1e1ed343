"""The self-check with dynamics: what a policy costs in the long run, against iLQR's plans."""

from dataclasses import replace

import numpy as np

from ocrl.dynamics import Array, Function
from ocrl.extensions.functions.problem import checked_dynamics, checked_problem
from ocrl.extensions.functions.task import Task
from ocrl.extensions.policies.self_check import RUINOUS, excess_share
from ocrl.extensions.policies.systems import DISCOUNTED, System
from ocrl.ilqr import Plan, ilqr

FURTHEST = 100  # half-widths of the box: a plan that gets further is no measure of the task
LIMITS = 25, 1e-3  # iLQR's iterations and tolerance
TRUSTED = 2 / 3  # of a plan: the rest is short-sighted, since its horizon is about to end
LATE = 2  # times the longest horizon: by then the discount has ended any cost that is finite
STILL = 1e-4  # half-widths of the box in the longest horizon: a state that moves less is at rest
PLAIN = 1e4  # times more cost in each horizon: training needs no longer one to see this runaway
OVER = 3e-3  # of J: a task is over when so little of its cost is still to come


class LongRun:
    """A policy's rollouts from the rows of x, for as long as the discount leaves anything of r.

    costs (horizons, rows): what each horizon costs, discounted to its own beginning.
    weights (horizons,): the discount by then.  J (rows,): their weighted sum.
    """

    def __init__(self, system: System, policy: Function, x: Array) -> None:
        N = system.horizon
        costs: list[Array] = []
        count = 4 * int(np.ceil(LATE * system.longest / N / 4))  # of horizons, in four quarters
        while len(costs) < count:
            before = x
            x, J = system.follow(policy, x, N, system.discount)
            at_rest = np.all(np.abs(x - before) < STILL * system.half * N / system.longest)
            costs += [J] * (count - len(costs) if at_rest else 1)
        self.weights = system.fading ** (N * np.arange(count))
        self.costs = np.array(costs)
        self.J = self.weights @ self.costs

    def runs_away(self) -> bool:
        """Whether J is infinite: however late, the cost grows faster than the discount falls."""
        parts = self.weights * np.abs(self.costs).mean(axis=1)
        *_, earlier, last = parts.reshape(4, -1).sum(axis=1)  # its third and fourth quarter
        return not last <= earlier < RUINOUS

    def keeps_growing(self) -> bool:
        """Whether the cost still rises at the end, by more than it differs between the starts."""
        middle, last = self.costs[[len(self.costs) // 2, -1]].mean(axis=1)
        return last - middle > np.ptp(self.costs[0])

    def horizons(self) -> int:
        """How many of them training must see: until the task is over, or a runaway shows."""
        if self.runs_away():
            first, second = np.abs(self.costs[:2]).mean(axis=1)
            return len(self.costs) if second < PLAIN * first else 1
        steady = self.costs[0 if self.keeps_growing() else -1]  # of each start, as under a load
        parts = self.weights * np.abs(self.costs - steady).mean(axis=1)
        to_come = np.cumsum(parts[::-1])[::-1]
        # A task that never ends counts as over once both its cost and the discount have faded.
        faded = np.exp(-DISCOUNTED)
        share = np.where(self.weights <= faded, faded, OVER)
        return int(np.sum(to_come > share * to_come[0]))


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
        self.system, self.starts = system, starts
        self.f, self.problem = checked_dynamics(system.f, task), checked_problem(task)
        self.trusted = round(TRUSTED * N)
        self.plans = [self._plan(x0, None, np.tile(system.rest, (N, 1))) for x0 in starts]
        x = system.wrapped(np.vstack([plan.x[: self.trusted] for plan in self.plans]))
        x = np.vstack([x, system.low, system.high])
        x = x.clip(system.low - FURTHEST * system.half, system.high + FURTHEST * system.half)
        self.box = np.array([x.min(axis=0), x.max(axis=0)])
        needed = np.abs([plan.u - system.rest for plan in self.plans]).max(axis=(0, 1))
        self.reach = needed.clip(system.reach, (system.bounds[1] - system.bounds[0]) / 2)

    def gap(self, policy: Function) -> float:
        """By what share the policy's mean J exceeds that of planning first and following it then.

        From each start, the plan made in advance competes with one that refines the policy's path.
        """
        system = self.system
        u, x, _ = zip(*system.rollouts(policy, self.starts, system.horizon, 0.0), strict=True)
        paths = [*zip(np.stack([self.starts, *x], axis=1), np.stack(u, axis=1), strict=True)]
        if LongRun(system, policy, self.starts).runs_away():
            return RUINOUS
        refined = [self._plan(x[0], x, u) for x, u in paths]
        paths += [(plan.x, plan.u) for plan in self.plans + refined]
        H, (states, controls) = self.trusted, map(np.array, zip(*paths, strict=True))
        r = system.step(states[:, :H], controls[:, :H])[1]
        weights = system.fading ** np.arange(H + LATE * system.longest)
        later = LongRun(system, policy, states[:, H]).J
        own, *others = (system.dt * r @ weights[:H] + weights[H] * later).reshape(3, -1)
        best = np.min(others, axis=0)
        floor = system.dt * r.min() * weights.sum()
        return excess_share(own - best, best, floor)

    def _plan(self, x0: Array, x: Array | None, u: Array) -> Plan:
        return ilqr(self.f, replace(self.problem, x0=x0), x, u, *LIMITS, at_once=1)
