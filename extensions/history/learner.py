"""`mbrl(history=...)`: Algorithm 3 on a plant that shows only its outputs, or acts late.

The plant is dressed up as one whose state is its recent past. So only step 1, the fit, is new.
"""

from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.random import Generator

from ocrl import Episode, Plant, Run
from ocrl.dynamics import Array, Function, Stretch
from ocrl.extensions.functions.problem import CheckedProblem, checked_problem
from ocrl.extensions.functions.task import Task
from ocrl.extensions.history import fitting
from ocrl.extensions.history.choosing import FAR_BETTER, Best, Contest
from ocrl.extensions.history.feedback import output_feedback
from ocrl.extensions.history.fitting import STIFF
from ocrl.extensions.history.model import Orders, around
from ocrl.extensions.history.state import MAX_HISTORY, History, Rows
from ocrl.extensions.history.tasks import lifted
from ocrl.extensions.learning.learner import ExtendedLearner
from ocrl.extensions.learning.options import Options
from ocrl.extensions.learning.plants import CheckedPlant
from ocrl.extensions.learning.training import fit_model
from ocrl.ilqr import Plan

AHEAD = 10  # steps that the loss predicts, and that models are compared over


def learn_with_history(
    plant: CheckedPlant,
    task: Task,
    length: int,
    options: Options,
    rng: Generator,
    script: Array | None,
    on_episode: Function,
) -> Run:
    """The caller sees episodes of outputs, and controllers that take outputs."""
    history = History(len(task.x0), task.controls, length - 1, length, task.dt)
    if history.n > MAX_HISTORY:
        raise ValueError(f"history={length} needs {history.n} states; the limit is {MAX_HISTORY}")
    problem = OnOutputs(**vars(checked_problem(lifted(task, history))), outputs=history.p)
    dressed = HistoryPlant(plant.run, problem, history=history)
    controller = cache(lambda plan: plan and output_feedback(plan, history))

    @cache
    def shown(e: Episode) -> Episode:
        return replace(e, x=e.x[:, : history.p], task=plant.problem, plan=controller(e.plan))

    run = HistoryLearner(dressed, options, rng, script=script).run(lambda e: on_episode(shown(e)))
    return replace(run, controller=controller(run.controller), episodes=[*map(shown, run.episodes)])


@dataclass(frozen=True, kw_only=True, eq=False)
class OnOutputs(CheckedProblem):
    """Only the outputs need be at the goal."""

    outputs: int

    def allowed(self, x: Array) -> Array:
        return np.where(np.arange(len(self.x0)) < self.outputs, super().allowed(x), np.inf)


@dataclass(frozen=True, kw_only=True)
class HistoryPlant(Plant):
    """Its f runs a whole episode on the real plant, whose states are only the outputs."""

    history: History

    def starting(self, x0: Array) -> HistoryPlant:
        """No one saw the controls before the start, so each plan has its own guess of them."""
        return replace(self, problem=replace(self.problem, x0=x0))

    def hold(self, plan: Plan) -> Episode:
        return Plant.hold(self.starting(plan.x[0]), plan)

    def run(
        self, control: Function, steps: int | None = None, stop: Function = lambda k, x: None
    ) -> Episode:
        states: list[Array] = []
        controls: list[Array] = []

        def remember(y: Array) -> None:
            if len(states) == len(controls):
                first = np.append(y, self.problem.x0[len(y) :])
                states.append(self.history.push(states[-1], controls[-1], y) if states else first)

        def law(k: int, y: Array) -> Array:
            remember(y)
            controls.append(np.clip(control(k, states[-1]), *self.problem.u_bounds))
            return controls[-1]

        def stopped(k: int, ys: list[Array]) -> str | None:
            remember(ys[-1])
            return stop(k, states)

        episode = self.f(law, steps, stopped)
        remember(episode.x[-1])
        return replace(episode, x=np.array(states[: len(episode.x)]), task=self.problem)


@dataclass(frozen=True)
class HistoryLearner(ExtendedLearner):
    plant: Any  # a `HistoryPlant`

    @property
    def first_samples(self) -> int:
        """As many as without a history, and the rows that it takes to have one."""
        history, N = self.plant.history, self.plant.problem.steps
        return history.past + max(round(0.4 * N), 10 * (history.p + history.m))

    def plan(self, model: Any, last: Plan | None, data: list[Episode]) -> Plan:
        problem, history = self.plant.problem, self.plant.history
        y = problem.x0[: history.p]
        plant = self.plant.starting(history.rest(y, model.holding_control(y, problem.u_bounds)))
        return ExtendedLearner.plan(replace(self, plant=plant), model, last, data)

    def apply(self, plan: Plan, model: Any, data: list[Episode]) -> Episode:
        plant = self.plant.starting(plan.x[0])
        return ExtendedLearner.apply(replace(self, plant=plant), plan, model, data)

    def too_far(self, plan: Plan, model: Any) -> Array:
        """Only the outputs count: rates are noisy, and the controls are the feedback's to move."""
        outputs = np.arange(model.n) < model.history.p
        return np.where(outputs, super().too_far(plan, model), np.inf)

    def fit(self, data: list[Episode]) -> Any:
        history, options, angles = self.plant.history, self.settings, self.plant.problem.angles
        if (last := data[-1]).model and last.success and not last.kept.any():  # nothing is new
            return last.model
        known = data if options.shortcut else self.anchored(data, history.past + AHEAD)
        stretches = [Stretch(s.x[:, : history.p], s.u, s.kept) for s in known]
        rows = Rows.of(stretches)
        if (longest := max(len(e.u) for e in data)) < history.past + 2:
            raise ValueError(f"no episode outlasts {longest} steps: too few for so long a history")
        steps = int(np.clip((longest - history.past) // 8, 1, AHEAD))
        orders = self.orders(Contest(rows, steps, history.past, history.p))
        if not orders.rates:
            late = fitting.delayed(stretches, orders)
            core = fit_model(late, history.dt, angles, options, self.rng)
            return around(core, orders, history, rows)
        rows = rows.denoised() if orders.rates == 1 else rows  # further rates are a filter too
        model = fitting.estimate(rows, orders, history, angles, steps, options)
        if not options.network:
            return model
        if options.shortcut and angles:  # the rigid-body terms leave it little but noise
            options = replace(options, decay=STIFF * options.decay)
        return fitting.with_network(model, rows, steps, options, self.rng)

    def orders(self, contest: Contest) -> Orders:
        """The least of the history that the plant needs, as linear models tell."""
        history, angles = self.plant.history, self.plant.problem.angles
        best, most = Best(contest, lambda line: None), history.rates
        chosen = Orders(most, 0, history.controls + 1)
        for rates, controls in sorted({(0, 1), (0, 2), (min(most, 1), 2), (most, most + 1)}):
            orders, longest = Orders(rates, 0, controls), history.controls + 1 - controls
            orders = fitting.best_delay(contest.data, orders, longest, angles, most=longest)
            recipe = partial(fitting.linear, orders=orders, dt=history.dt, angles=angles)
            if best.folds and best.challenge("", recipe, FAR_BETTER):
                chosen = orders
        return chosen
