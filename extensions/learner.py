"""The steps of Algorithm 3 with our additions. `ocrl.learn` is handed them as callables."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import autograd.numpy as anp
import numpy as np

from ocrl.extensions import caution, exploration
from ocrl.extensions.collocation import collocation
from ocrl.extensions.horizons import HORIZONS, ROUGHLY, extended, followed, shortened
from ocrl.extensions.planning import steadied_ilqr, with_restarts
from ocrl.extensions.shooting import shoot
from ocrl.extensions.training import fit_model
from ocrl.ilqr import Plan
from ocrl.support import Array, Function
from ocrl.support.arguments import vector
from ocrl.support.episodes import Episode, Plant
from ocrl.support.functions import Checked, warn_if_slow
from ocrl.support.problem import Costs, Problem, generic_point, refuse_an_ode, usual_size
from ocrl.support.settings import Settings

PLANNERS: dict[str, Function] = {"collocation": collocation, "ilqr": steadied_ilqr}
SMOOTH, SHOOT, DEBUG, HOPE, SHORT = True, True, False, 3, 0.4
ITERATIONS, TOLERANCE, FINE = 25, 3e-3, 1e-3  # a learned model deserves no finer plan


@dataclass(frozen=True)
class Learner:
    plant: Plant
    settings: Settings
    rng: np.random.Generator
    prior: Function | None = None
    guess: Any = ()

    def explore(self, data: list[Episode]) -> Iterator[Episode]:
        return exploration.push(self.plant, data, self.rng, self.settings.end_early)

    def fit(self, data: list[Episode]) -> Any:
        task, last = self.plant.task, data[-1]
        if last.model and last.success and not last.kept.any():  # nothing is new
            return last.model
        return fit_model(
            data, task.dt, task.angles, self.settings, self.rng, self.prior, self.guess
        )

    def plan(self, model: Any, last: Plan | None, data: list[Episode]) -> Plan:
        """Solve (7) from the last plan and afresh, since either may be stuck in a local minimum."""
        costs, settings = self.plant.costs, self.settings
        task = caution.with_reserve(costs.task, data) if settings.reserve else costs.task
        if settings.distrust:
            task = caution.wary(task, model, settings.distrust * costs.excess(task.x0))
        if settings.planner == "ilqr":
            task = caution.with_walls(task, costs)
        problem = Problem(model, task, costs if task.cost is costs.task.cost else None)
        if settings.planner == "ilqr":
            if SMOOTH:
                problem.linearize = Problem(
                    replace(model, activation="soft"), task, costs
                ).linearize
            plans = self._by_ilqr(problem, model, last)
        else:
            plans = self._by_collocation(problem, last)
        if DEBUG:
            print([(p.iterations, round(p.cost, 1), p.converged) for p in plans])
        plan = min(plans, key=lambda p: (not costs.task.inside(p.x), not p.converged, p.cost))
        plan = replace(plan, cost=costs.total(plan.x, plan.u))
        return replace(
            plan,
            u_bounds=np.array(costs.task.u_bounds),
            K=plan.K if settings.feedback else np.zeros_like(plan.K),
            K_hold=plan.K_hold if settings.hold else np.zeros_like(plan.K_hold),
        )

    def _by_collocation(self, problem: Problem, last: Plan | None) -> list[Plan]:
        def attempt(problem: Problem, x: Array | None, u: Array) -> Plan:
            return followed(problem, collocation(problem, x, u, 80, 1e-4))

        guesses = [last, None] if last and self.settings.afresh else [last]
        return [with_restarts(attempt, problem, guess, 80) for guess in guesses]

    def _by_ilqr(self, problem: Problem, model: Any, last: Plan | None) -> list[Plan]:
        guesses = [last] if last else []
        if self.settings.afresh or not last:
            guesses.append(self._soonest(problem, model))
        tried = [followed(problem, guess) for guess in guesses]
        if DEBUG:
            print("guesses", [(round(p.cost, 1), p.converged) for p in tried])
        if arrive := [plan for plan in tried if plan.converged]:
            best = min(arrive, key=lambda plan: plan.cost)
            return [followed(problem, steadied_ilqr(problem, best.x, best.u, ITERATIONS, FINE))]
        return guesses[-1:]

    def _soonest(self, problem: Problem, model: Any) -> Plan:
        u = None
        for share in HORIZONS:
            short = shortened(problem, share)
            steps = short.task.steps
            if u is None and SHOOT:

                def score(x: Array, u: Array, short: Problem = short) -> Array:
                    return np.array(list(map(short.costs.total, x, u)))

                u = shoot(model, self.plant.costs, steps, score, self.rng)
            u = np.vstack([*([] if u is None else [u]), np.tile(short.task.u_rest, (steps, 1))])[
                :steps
            ]
            plan = steadied_ilqr(short, None, u, ITERATIONS, TOLERANCE)
            u = plan.u
            if DEBUG:
                print("short", steps, plan.iterations, round(plan.cost, 1), plan.x[-1].round(2))
            if arrives := problem.task.at_goal(plan.x, ROUGHLY):
                break
        return replace(extended(plan, problem.task.steps), converged=arrives)

    def apply(self, plan: Plan, model: Any, data: list[Episode]) -> Episode:
        hopeless = not plan.converged
        if self.settings.curious and hopeless and data[-1].kept.any():
            return exploration.seek_novelty(self.plant, model, self.rng)
        if self.settings.end_early:
            return exploration.follow_while_near(self.plant, plan, model, self.rng)
        return self.plant.follow(plan)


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
