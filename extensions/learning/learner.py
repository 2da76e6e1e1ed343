"""`ocrl.mbrl`: the root's learner on a user's plant, with other models and another planner."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import autograd.numpy as anp
import numpy as np

from ocrl import Episode, Learner, Run
from ocrl.dynamics import Array, Function, Model
from ocrl.extensions.functions.arguments import check_size, not_negative, vector, whole
from ocrl.extensions.functions.checked import Checked, warn_if_slow
from ocrl.extensions.functions.odes import refuse_an_ode, require_step
from ocrl.extensions.functions.problem import (
    CheckedProblem,
    checked_dynamics,
    generic_point,
    usual_size,
)
from ocrl.extensions.functions.task import Task
from ocrl.extensions.learning import caution
from ocrl.extensions.learning.options import Options
from ocrl.extensions.learning.plants import CheckedPlant, checked_plant
from ocrl.extensions.learning.training import fit_model
from ocrl.extensions.planning.collocation import collocation
from ocrl.ilqr import Plan, best_of, expand, followed, total_cost

ITERATIONS, TOLERANCE = 80, 1e-4  # of collocation: a learned model deserves no finer plan


def mbrl(
    plant: Function,
    task: Task,
    seed: int = 0,
    *,
    paper: bool = False,
    prior: Function | None = None,
    prior_params: Any = None,
    noise: Any = 0.0,
    explore: Any = None,
    history: int = 0,
    on_episode: Callable[[Episode], None] = lambda episode: None,
    **settings: Any,
) -> Run:
    """Learn to do `task` on plant(x, u) -> next state, which is only ever stepped.

    Ctrl-C returns what there is so far. So does an exception, and warns with its traceback.

    paper: run Algorithm 3 as printed, without our departures and additions.
    prior(x, u, p) -> next state: rough physics. Its constants p are fitted, from `prior_params`.
    noise: simulate sensors that add Gaussian noise of this deviation; the learner is not told.
    explore: controls (T, m) for the first episode, in place of random ones.
    history: learn from so many measurements and past controls, for a plant with a delay or a
        hidden state. The task's x is then what the plant returns, which need not be its state.
    on_episode: called with each episode as it ends.
    settings: the fields of `ocrl.Settings`, and those that options.py adds.
    """
    # Find whatever would stop learning before the plant has moved.
    rng, sensors = np.random.default_rng(whole("seed", seed, 0)).spawn(2)
    options = Options.read(settings, paper, prior is not None)
    check_size(len(task.x0), task.controls)
    task.require_a_start_inside()
    deviation = not_negative("noise", noise, len(task.x0))
    if options.planner == "ilqr" and (task.constraints or task.final_equality):
        raise ValueError('iLQR keeps no constraints or final_equality: use planner="collocation"')
    if task.tolerance is None and np.array_equal(task.x0, task.goal):
        raise ValueError("x0 is the goal, so give the task a tolerance: how near counts as there")
    box = checked_plant(plant, task, lambda x: x + sensors.normal(0, deviation))
    warn_if_slow(box.problem.functions, depth=3)
    expand(box.problem, np.array([task.x0, task.target]), task.u_rest[None])
    prior, guess = checked_prior(task, prior, prior_params)
    if explore is not None:
        explore = np.array([vector("a row of explore", row, task.controls) for row in explore])
    if length := whole("history", history, 0):
        from ocrl.extensions.history.learner import learn_with_history  # it builds on this file

        if prior or options.members > 1:
            raise ValueError("history goes with neither a prior nor an ensemble")
        return learn_with_history(box, task, length, options, rng, explore, on_episode)
    return ExtendedLearner(box, options, rng, prior, guess, explore).run(on_episode)


@dataclass(frozen=True)
class ExtendedLearner(Learner):
    """Each step is the root's own, unless an option asks for an addition."""

    plant: CheckedPlant
    settings: Options
    prior: Function | None = None
    guess: Any = ()  # of the prior's constants
    script: Array | None = None  # the controls of the first episode

    def explore(self, data: list[Episode]) -> Iterator[Episode]:
        if (u := self.script) is not None:
            yield self.plant.run(lambda k, x: u[k], len(u))
        if not data or len(data[0].u) < self.first_samples:
            yield from super().explore(data)

    def fit(self, data: list[Episode]) -> Any:
        problem, options, last = self.plant.problem, self.settings, data[-1]
        alone = options.fits_the_network_alone and not (options.has_an_estimate or self.prior)
        if alone and options.members == 1:
            return super().fit(data)
        if last.model and last.success and not last.kept.any():  # nothing is new
            return last.model
        stretches = data if options.shortcut or self.prior else self.anchored(data, options.horizon)
        dt, angles = problem.dt, problem.angles
        return fit_model(stretches, dt, angles, options, self.rng, self.prior, self.guess)

    def plan(self, model: Function, last: Plan | None, data: list[Episode]) -> Plan:
        options, true = self.settings, self.plant.problem
        problem = caution.wary(true, model, options.distrust) if options.distrust else true
        if options.planner == "collocation":
            plan = self._by_collocation(checked_dynamics(model, problem), problem, last, data)
        else:  # only the root's own model takes rows under autograd; the others are recorded
            f = model if type(model) is Model else checked_dynamics(model, problem)
            plant = replace(self.plant, problem=problem)
            plan = Learner.plan(replace(self, plant=plant), f, last, data)
        return replace(
            plan,
            cost=total_cost(true, plan.x, plan.u),
            u_bounds=np.array(true.u_bounds),
            K=plan.K if options.feedback else np.zeros_like(plan.K),
            K_hold=plan.K_hold if options.hold else np.zeros_like(plan.K_hold),
        )

    def _by_collocation(
        self, f: Checked, problem: CheckedProblem, last: Plan | None, data: list[Episode]
    ) -> Plan:
        """From the last plan and afresh, since either may be stuck in a local minimum."""
        inside = problem.inside
        problem = caution.with_reserve(problem, data) if self.settings.reserve else problem
        problem = caution.with_margin(problem, data) if problem.g else problem

        guesses: list[tuple[Any, Any]] = [(last.x, last.u.clip(*problem.u_bounds))] if last else []
        guesses += [(None, None)] if self.settings.afresh or not last else []
        plans = [collocation(f, problem, x, u, ITERATIONS, TOLERANCE) for x, u in guesses]
        plans = [followed(f, problem, plan, 1.0) for plan in plans]
        return best_of([plan for plan in plans if inside(plan.x)] or plans)


def checked_prior(task: Task, prior: Function | None, params: Any) -> tuple[Function | None, Array]:
    """The user's prior(x, u, p), and the first guess of p."""
    if prior is None and params is None:
        return None, np.empty(0)
    if prior is None or params is None:
        raise ValueError("give prior(x, u, p) and prior_params, the first guess of p, together")
    guess, (x, u) = vector("prior_params", params), generic_point(task)
    scale = np.append(usual_size(task), np.where(guess, np.abs(guess), 1.0))
    checked = Checked("prior(x, u, p)", prior, len(x), (x, u, guess), scale)
    refuse_an_ode(prior, x, checked.first)
    require_step(prior, task.dt)
    warn_if_slow([checked])
    if checked.slow:
        return lambda x, u, p: checked.fun(anp.concatenate([x, u, p])), guess
    return prior, guess
