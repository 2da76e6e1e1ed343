"""The steps of Algorithm 3 with our additions. `ocrl.learn` is handed them as callables."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import autograd.numpy as anp
import numpy as np

from ocrl.extensions import caution, exploration
from ocrl.extensions.collocation import collocation
from ocrl.extensions.planning import steadied_ilqr, with_restarts
from ocrl.extensions.training import fit_model
from ocrl.ilqr import Plan, rollout
from ocrl.support import Array, Function
from ocrl.support.arguments import vector
from ocrl.support.episodes import Episode, Plant
from ocrl.support.functions import Checked, warn_if_slow
from ocrl.support.problem import Costs, Problem, generic_point, refuse_an_ode, usual_size
from ocrl.support.settings import Settings

PLANNERS: dict[str, Function] = {"collocation": collocation, "ilqr": steadied_ilqr}
ITERATIONS, TOLERANCE = 80, 1e-4  # a learned model deserves no finer plan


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

        def attempt(problem: Problem, x: Array | None, u: Array) -> Plan:
            plan = PLANNERS[settings.planner](problem, x, u, ITERATIONS, TOLERANCE)
            x, u = rollout(problem, plan.x, plan.u, plan.K)
            if np.isfinite(cost := costs.total(x, u)):
                arrives = costs.task.inside(x) and costs.task.at_goal(x)
                return replace(plan, x=x, u=u, cost=cost, converged=arrives)
            return replace(plan, cost=cost, converged=False)

        guesses = [last, None] if last and settings.afresh else [last]
        plans = [with_restarts(attempt, problem, guess, ITERATIONS) for guess in guesses]
        plan = min(plans, key=lambda p: (not costs.task.inside(p.x), not p.converged, p.cost))
        return replace(
            plan,
            u_bounds=np.array(costs.task.u_bounds),
            K=plan.K if settings.feedback else np.zeros_like(plan.K),
            K_hold=plan.K_hold if settings.hold else np.zeros_like(plan.K_hold),
        )

    def apply(self, plan: Plan, model: Any, data: list[Episode]) -> Episode:
        if self.settings.end_early:
            return exploration.follow_while_near(self.plant, plan, model)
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
    if checked.timed:
        raise ValueError("the prior takes (x, u, p): a learned model does not depend on the step")
    warn_if_slow([checked])
    if checked.slow:
        return lambda x, u, p: checked.fun(anp.concatenate([x, u, p])), guess
    return prior, guess
