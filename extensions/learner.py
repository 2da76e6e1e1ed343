"""The steps of Algorithm 3 with our additions. `ocrl.learn` is handed them as callables."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import autograd.numpy as anp
import numpy as np

from ocrl.extensions import caution, exploration
from ocrl.extensions.collocation import collocation
from ocrl.extensions.horizons import FIRST_GUESS, ROUGHLY, SHORT, extended, followed, shortened
from ocrl.extensions.planning import shaken, steadied_ilqr, with_restarts
from ocrl.extensions.training import fit_model
from ocrl.ilqr import Plan
from ocrl.support import Array, Function
from ocrl.support.arguments import vector
from ocrl.support.data import Stretch, deviation, nonzero
from ocrl.support.episodes import Episode, Plant
from ocrl.support.functions import Checked, warn_if_slow
from ocrl.support.problem import (
    Costs,
    Problem,
    generic_point,
    refuse_an_ode,
    usual_size,
    with_walls,
)
from ocrl.support.settings import Settings

# Iterations and tolerances. A learned model deserves no finer plan.
BY_COLLOCATION, BY_ILQR = (80, 1e-4), (25, 1e-3)
HORIZONS = (SHORT, 0.7, 1.0)  # shares of the task's own, tried until one is long enough
TRIES = 3  # for a fresh plan after a success, when its failure would end learning in a poor minimum
WALL = 0.2  # of the way to each of `x_bounds`: leaves iLQR's plan room for the model's error
WIDTH = 0.05  # of the data's deviation: a few samples wide, and straight for a smooth plant
ANCHORS = 10  # samples at the goal; one alone would count as an outlier


class Smoothed(Problem):
    """Takes the slopes of (19) over a width, since a ReLU's own jump from step to step."""

    def linearize(self, x: Array, u: Array, k: int = 0) -> Array:
        widths = WIDTH * nonzero(deviation(self.f.user.seen))  # type: ignore[attr-defined]
        z, steps = np.hstack([x, u])[:, None], np.diag(widths)
        slopes = (self.f.values(z + steps) - self.f.values(z - steps)) / (2 * widths[:, None])
        return np.ascontiguousarray(slopes.transpose(0, 2, 1))


@dataclass(frozen=True)
class Learner:
    plant: Plant
    settings: Settings
    rng: np.random.Generator
    prior: Function | None = None
    guess: Any = ()
    patience = 3  # episodes that may bring no gain

    def explore(self, data: list[Episode]) -> Iterator[Episode]:
        return exploration.push(self.plant, data, self.rng, self.settings.end_early)

    def fit(self, data: list[Episode]) -> Any:
        task, settings, last = self.plant.task, self.settings, data[-1]
        if last.model and last.success and not last.kept.any():  # nothing is new
            return last.model
        stretches: list[Any] = [*data]
        network_alone = task.goal is not None and not (settings.shortcut or self.prior)
        if settings.anchor and network_alone and not any(e.plan and e.near_the_goal for e in data):
            x, u = np.tile(task.goal, (ANCHORS + 1, 1)), np.tile(task.u_rest, (ANCHORS, 1))
            stretches.append(Stretch(x, u, np.ones(ANCHORS, dtype=bool)))  # (5)
        return fit_model(
            stretches, task.dt, task.angles, settings, self.rng, self.prior, self.guess
        )

    def plan(self, model: Any, last: Plan | None, data: list[Episode]) -> Plan:
        """Solve (7) from the last plan and afresh, since either may be stuck in a local minimum."""
        costs, settings, task = self.plant.costs, self.settings, self.plant.task
        guesses = [last, None] if last and settings.afresh else [last]
        if settings.distrust:
            task = caution.wary(task, model, settings.distrust * costs.excess(task.x0))
        if settings.planner == "ilqr":
            tries = TRIES if any(e.success for e in data) else 1
            kind = Smoothed if settings.smooth else Problem
            plan = self._by_ilqr(kind(model, with_walls(task, costs, WALL)), guesses, tries)
        else:
            task = caution.with_reserve(task, data) if settings.reserve else task
            task = caution.with_margin(task, costs, data) if costs.g else task
            plan = self._by_collocation(Problem(model, task), guesses)
        return replace(
            plan,
            cost=costs.total(plan.x, plan.u),
            u_bounds=np.array(costs.task.u_bounds),
            K=plan.K if settings.feedback else np.zeros_like(plan.K),
            K_hold=plan.K_hold if settings.hold else np.zeros_like(plan.K_hold),
        )

    def _by_collocation(self, problem: Problem, guesses: list[Plan | None]) -> Plan:
        def attempt(problem: Problem, x: Array | None, u: Array) -> Plan:
            return followed(problem, collocation(problem, x, u, *BY_COLLOCATION), 1.0)

        plans = [with_restarts(attempt, problem, guess, BY_COLLOCATION[0]) for guess in guesses]
        return min(plans, key=lambda p: (not self.plant.task.inside(p.x), not p.converged, p.cost))

    def _by_ilqr(self, problem: Problem, guesses: list[Plan | None], tries: int) -> Plan:
        """Refine the best guess that gets to the goal. If none does, try the fresh one as it is."""
        plans = [guess or self._afresh(problem, tries) for guess in guesses]
        tried = [followed(problem, plan) for plan in plans]
        best = min(tried, key=lambda plan: (not plan.converged, plan.cost))
        if not best.converged and guesses[-1] is None and plans[-1].converged:
            return plans[-1]  # it gets there, but the model does not yet know how to stay
        return steadied_ilqr(problem, best.x, best.u, *BY_ILQR)

    def _afresh(self, problem: Problem, tries: int) -> Plan:
        """A plan over the shortest horizon that gets to the goal."""
        task = problem.task
        u = shaken(problem, np.tile(task.u_rest, (task.steps, 1)), self.rng)
        for share in HORIZONS if self.settings.short_first else [1.0]:
            short = shortened(problem, share)
            plan = steadied_ilqr(short, None, u[: short.task.steps], *FIRST_GUESS)
            u[: len(plan.u)] = plan.u
            if arrives := task.at_goal(plan.x, ROUGHLY):
                break
        if not arrives and tries > 1:
            return self._afresh(problem, tries - 1)
        return replace(extended(plan, task.steps), converged=arrives)

    def apply(self, plan: Plan, model: Any, data: list[Episode]) -> Episode:
        if not self.settings.end_early:
            return self.plant.follow(plan)
        steps = round(exploration.PROBE * len(plan.u)) if self.settings.probe else 0
        probe = exploration.pushes(self.plant.costs, steps, self.rng)
        return exploration.follow_while_near(self.plant, plan, model, probe)


def checked_prior(costs: Costs, prior: Function | None, params: Any) -> tuple[Function, Array]:
    """The user's prior(x, u, p), and the first guess of p."""
    if prior is None or params is None:
        raise ValueError("give prior(x, u, p) and prior_params, the first guess of p, together")
    guess, (x, u) = vector("prior_params", params), generic_point(costs.task)
    scale = np.append(usual_size(costs.task), np.where(guess, np.abs(guess), 1.0))
    checked = Checked("prior(x, u, p)", prior, len(x), (x, u, guess), scale)
    refuse_an_ode(prior, x, checked.first)
    costs.task.check_step(prior)
    warn_if_slow([checked])
    if checked.slow:
        return lambda x, u, p: checked.fun(anp.concatenate([x, u, p])), guess
    return prior, guess
