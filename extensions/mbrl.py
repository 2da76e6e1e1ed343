"""Pritzkoleit et al., Algorithm 3: try, fit, plan, again.

The plant is a black box. It is only ever stepped, one state at a time, and every step is counted.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from ocrl.dynamics import Model
from ocrl.extensions import caution
from ocrl.extensions.collocation import collocation
from ocrl.extensions.fitting import EPSILON, Recipe, Stretch, check_size, fit_model, surprising
from ocrl.ilqr import ilqr
from ocrl.support import Array, Function
from ocrl.support.arguments import not_negative, vector, whole
from ocrl.support.controller import Plan
from ocrl.support.episodes import Episode, run_episode
from ocrl.support.functions import checked
from ocrl.support.task import Costs, Task, generic_point, random_controls

PLANNERS: dict[str, Function] = {"collocation": collocation, "ilqr": ilqr}


@dataclass(frozen=True, kw_only=True)
class Settings(Recipe):
    """The keywords of `mbrl`, together with those of `fitting.Recipe`."""

    planner: str = "collocation"  # or "ilqr"
    max_episodes: int = 40
    epsilon: float = EPSILON  # of (15); 0 keeps every sample
    white_noise: bool = False  # start with the paper's five episodes of uniform random controls
    end_early: bool = True  # end an episode once the plant has left the plan
    afresh: bool = True  # plan from scratch too, not only from the last plan
    reserve: bool = True  # plan a little inside the bounds
    feedback: bool = True  # the gains of (18)
    hold: bool = True  # the hand-over to (36)
    distrust: float = 0.0  # the cost of the ensemble's disagreement, as a share of the start's

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.planner not in PLANNERS:
            raise ValueError(f"planner must be one of {list(PLANNERS)}, not {self.planner!r}")
        if self.distrust and self.members < 2:
            raise ValueError("distrust needs an ensemble: set members to 2 or more")
        whole("max_episodes", self.max_episodes, 1)
        not_negative("epsilon", self.epsilon, 1)
        not_negative("distrust", self.distrust, 1)


PAPER: dict[str, Any] = {  # the settings that follow the paper's own protocol
    "white_noise": True,
    "euler": True,
    "shortcut": False,
    "end_early": False,
    "horizon": 1,
    "reserve": False,
    "planner": "ilqr",
}


@dataclass(frozen=True, eq=False)
class Run:
    """What `mbrl` learned. `controller` and `model` are None if it stopped before it had one."""

    controller: Plan | None  # the best plan that was tried on the plant
    model: Model | None  # the last one fitted
    episodes: list[Episode]
    success: bool  # whether the controller took the plant to the goal
    reason: str  # why learning stopped


def mbrl(
    plant: Function,
    task: Task,
    seed: int = 0,
    *,
    prior: Function | None = None,
    prior_params: Any = None,
    noise: Any = 0.0,
    explore: Any = None,
    on_episode: Callable[[Episode], None] = lambda episode: None,
    **settings: Any,
) -> Run:
    """Learn to do `task` on plant(x, u) -> next state.

    Ctrl-C, or an exception from the plant, stops learning and returns what there is so far.

    prior(x, u, p) -> next state: rough physics. Its constants p are fitted, from `prior_params`.
    noise: simulate sensors that add Gaussian noise of this deviation; the learner is not told.
    explore: controls (T, m) for the first episode, in place of random ones.
    on_episode: called with each episode as it ends.
    settings: the fields of `Settings`.
    """
    if unknown := set(settings) - set(known := [f.name for f in fields(Settings)]):
        raise ValueError(f"mbrl has no setting {sorted(unknown)}; it has {known}")
    rng, sensor = np.random.default_rng(whole("seed", seed, 0)).spawn(2)
    costs, options, n = Costs(task), Settings(**settings), len(task.x0)
    _check_task(plant, costs)
    p, noise = _check_prior(task, prior, prior_params), not_negative("noise", noise, n)
    episodes: list[Episode] = []
    model, plan, reason = None, None, f"stopped at the limit of {options.max_episodes} episodes"

    def attempt(control: Function, steps: int, stop: Function) -> None:
        """Steps 3 and 4: run an episode, and add what was new in it to the data."""
        episode = run_episode(
            plant, costs, control, steps, stop, lambda x: x + noise * sensor.normal(size=n)
        )
        if model is not None and len(episode.u):
            kept = surprising(model, episode.x, episode.u, options.epsilon)  # (15)
            episode = replace(episode, kept=kept, plan=plan, model=model)
        episodes.append(episode)
        on_episode(episode)
        if episode.ending and episode.ending.startswith("interrupted"):
            raise KeyboardInterrupt(episode.ending)

    try:
        for u in _first_controls(costs, options, explore, episodes, rng):  # initialize D
            attempt(lambda k, x, u=u: u[k], len(u), _ran_away(costs, options))
        while data(episodes) and len(episodes) < options.max_episodes:
            if model is None or episodes[-1].calls_for_a_refit:  # step 1
                model = fit_model(data(episodes), task.dt, task.angles, options, rng, prior, p)
            plan = _plan(model, costs, plan, episodes, options)  # step 2
            if verdict := _converged(episodes, plan):
                reason = verdict
                break
            attempt(plan, task.steps, _left_the_plan(plan, model, options))  # steps 3 and 4
    except (KeyboardInterrupt, FloatingPointError) as error:
        reason = str(error) or "interrupted"
    if not data(episodes) and reason != "interrupted":
        raise ValueError(f"no step could be learned from: {episodes[-1].ending}")
    return _result(episodes, model, reason)


def _result(episodes: list[Episode], model: Model | None, reason: str) -> Run:
    best = best_episode(episodes)
    if best is None or best.plan is None:
        return Run(None, model, episodes, False, reason)
    verdict = "reached the goal on the plant"
    verdict = verdict if best.success else f"missed the goal (on the model: {best.plan.reason})"
    controller = replace(best.plan, converged=best.success, reason=verdict)
    return Run(controller, model, episodes, best.success, reason)


def data(episodes: list[Episode]) -> list[Stretch]:
    """The data set D."""
    return [Stretch(e.x, e.u, e.kept) for e in episodes if len(e.u)]


def best_episode(episodes: list[Episode]) -> Episode | None:
    """Of those with a plan: a success before any other, then the cheapest."""
    planned = [e for e in episodes if e.plan is not None]
    return min(planned, key=lambda e: (not e.success, e.cost), default=None)


def _converged(episodes: list[Episode], plan: Plan) -> str | None:
    """Why another episode is not worth its time, if so."""
    best = best_episode(episodes)
    if best is None:
        return None
    if best.success and plan.cost > best.cost - 0.01 * abs(best.cost):
        return "converged: the new model promises no better plan"
    good = best.cost + 0.01 * abs(best.cost)
    since = next(i for i, e in enumerate(episodes) if e is best or (e.success and e.cost < good))
    if best.success and len(episodes) - since > 2:
        return "converged: two more episodes were no better"
    if sum(e.plan is not None and not e.ending and not e.kept.any() for e in episodes[-3:]) == 3:
        return "stuck: the model predicts the plant, but its best plan misses the goal"
    return None


def _plan(
    model: Model, costs: Costs, last: Plan | None, episodes: list[Episode], options: Settings
) -> Plan:
    """Step 2: solve (7) from the last plan and afresh, since either may be stuck in a valley."""
    task = caution.wary(model, costs, options.distrust) if options.distrust else costs.task
    task = caution.with_reserve(task, episodes) if options.reserve else task
    task = caution.with_walls(task, costs) if options.planner == "ilqr" else task
    guesses = [last] if last is None or not options.afresh else [last, None]
    planner = PLANNERS[options.planner]
    plans = [planner(model, task, g, iterations=80, tolerance=1e-4) for g in guesses]
    plan = min(plans, key=lambda p: (not costs.task.inside(p.x), not costs.at_goal(p.x), p.cost))
    gains = {"K": plan.K * options.feedback, "K_hold": plan.K_hold * options.hold}
    limits = np.array(costs.task.u_bounds)
    return replace(plan, cost=costs.total(plan.x, plan.u), u_bounds=limits, **gains)


def _first_controls(
    costs: Costs, options: Settings, explore: Any, episodes: list[Episode], rng: np.random.Generator
) -> Iterator[Array]:
    """Controls for the episodes before the first model, until they have given enough samples.

    The caller runs each and appends to `episodes`, so one that ends early is made up for.
    """
    task = costs.task
    if explore is not None:
        yield np.array([vector("a row of explore", u, task.controls) for u in explore])
    if options.white_noise:
        while len(episodes) < min(5, options.max_episodes):
            yield random_controls(costs, task.steps, rng, held=False)
    wanted = max(round(0.4 * task.steps), 10 * (len(task.x0) + task.controls))
    while (missing := wanted - sum(len(e.u) for e in episodes)) > 0:
        if len(episodes) >= options.max_episodes or (len(episodes) >= 5 and missing == wanted):
            break
        yield random_controls(costs, min(max(missing, wanted // 4), task.steps), rng, held=True)


def _ran_away(costs: Costs, options: Settings) -> Function:
    """Random controls can drive an unstable plant far beyond anything that the task needs."""
    limit = 30 * costs.excess(costs.task.x0) if options.end_early else 0
    return lambda k, x: "ran away" if 0 < limit < costs.excess(x) else None


def _left_the_plan(plan: Plan, model: Model, options: Settings) -> Function:
    """Past this point the gains mean nothing, and the samples say little about the plan."""
    limit = 0.25 * np.maximum(np.ptp(plan.x, axis=0), 3 * model.spread[: len(plan.goal)])

    def stop(k: int, x: Array) -> str | None:
        far = options.end_early and k < len(plan.u) and np.any(np.abs(x - plan.x[k]) > limit)
        return "left the plan" if far else None

    return stop


def _check_task(plant: Function, costs: Costs) -> None:
    """Find what would stop learning before the plant has moved."""
    task = costs.task
    check_size(len(task.x0), task.controls)
    task.check_step(plant)
    costs.expand(np.array([task.x0, task.goal, task.goal]), np.array([task.u_goal] * 2))
    if task.tolerance is None and np.array_equal(task.x0, task.goal):
        raise ValueError("x0 is the goal, so give the task a tolerance: how near counts as there")


def _check_prior(task: Task, prior: Function | None, params: Any) -> Array:
    if (prior is None) != (params is None):
        raise ValueError("give prior(x, u, p) and prior_params, the first guess of p, together")
    if prior is None:
        return np.empty(0)
    params = vector("prior_params", params)
    checked("prior(x, u, p)", prior, len(task.x0), *generic_point(task), params)
    return params
