"""The experiments of Pritzkoleit et al., section 6: learn a built-in task and score the result.

Scoring uses the true model and extra trials, which the learner never sees.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import autograd.numpy as anp
import numpy as np

from ocrl.commands import machines
from ocrl.dynamics import Model
from ocrl.extensions import logs
from ocrl.extensions.collocation import collocation
from ocrl.extensions.fitting import Recipe, fit_model
from ocrl.extensions.mbrl import PLANNERS, Run, data, mbrl
from ocrl.support import Array, Function
from ocrl.support.batching import batched
from ocrl.support.controller import Plan
from ocrl.support.episodes import Episode, run_episode
from ocrl.support.task import Costs, Task, generic_point

HOLD = 5.0  # seconds for which the final controller must keep the goal


@dataclass(frozen=True, eq=False)
class Demo:
    name: str
    task: Task
    optimum: Plan  # planned on the true model
    run: Run  # without episodes if the model was known
    trial: Episode | None  # the final controller on the plant, with the hold; true states
    summary: dict[str, Any]
    sentence: str


def demonstrate(
    name: str,
    seed: int = 0,
    *,
    dt: float | None = None,
    noise: float = 0.0,
    prior: bool = False,
    known_model: bool = False,
    say: Callable[[str], None] = lambda line: None,
    **settings: Any,
) -> Demo:
    """Learn the task `name`, or plan it on the true model. `settings` go to `mbrl`."""
    f, task = machines.builtin(name, dt, machines.DRY_FRICTION if prior else 0.0)
    plant, rng = batched(f, *generic_point(task)), np.random.default_rng([seed, 1])
    optimum = (PLANNERS[settings.get("planner", "collocation")] if known_model else collocation)(
        f, task
    )
    say(f"True model: cost {optimum.cost:.5f}, {optimum.iterations} iterations, {optimum.reason}")
    if known_model:
        run = Run(optimum, None, [], optimum.converged, optimum.reason)
    else:
        if prior:
            settings["prior"], settings["prior_params"] = machines.rough_prior(name, task.dt, rng)
        if name == "sidestep":
            settings["explore"] = machines.smooth_moves(task, rng)
        say("episode  seconds        cost  x optimum  samples kept  outcome")
        numbers = count(1)
        run = mbrl(plant, task, seed, noise=noise, **settings,
                   on_episode=lambda e: say(_line(next(numbers), e, optimum.cost)))  # fmt: skip
        if run.model is not None:
            run = replace(
                run, model=replace(run.model, names=np.array(machines.column_names(name)))
            )
    trial, summary = _score(
        plant, task, run, optimum, lambda x: x + noise * rng.normal(size=len(x))
    )
    summary = {"task": name, "seed": seed, "dt": task.dt, "noise": noise, **summary}
    return Demo(name, task, optimum, run, trial, summary, _sentence(summary))


def _line(number: int, e: Episode, optimum: float) -> str:
    kept = f"{e.kept.sum()} of {len(e.kept)}"
    costs = f"{e.cost:11.3f} {e.cost / optimum:10.3f}"
    return f"{number:7d} {e.seconds:8.2f} {costs} {kept:>13}  {e.outcome}"


def _score(
    plant: Function, task: Task, run: Run, optimum: Plan, sense: Function
) -> tuple[Episode | None, dict[str, Any]]:
    """Try the final controller once more, with the hold, and count the interaction."""
    costs, N, plan = Costs(task), task.steps, run.controller
    trial, cost, reached, held = None, None, False, False
    if plan is not None:
        trial = run_episode(plant, costs, lambda k, x: plan(k, sense(x)), N + round(HOLD / task.dt))
        if len(trial.u) >= N:
            cost, reached = (
                costs.total(trial.x[: N + 1], trial.u[:N]),
                costs.at_goal(trial.x[: N + 1]),
            )
        held = reached and trial.success
    clock = np.cumsum([e.seconds for e in run.episodes]).round(9).tolist()
    successes = [(t, e.cost) for t, e in zip(clock, run.episodes, strict=True) if e.success]
    return trial, {
        "success": held and run.success and run.reason != "interrupted",
        "reached_goal": reached,
        "held_goal": held,
        "reason": run.reason,
        "cost": cost,
        "true_model_cost": optimum.cost,
        "interaction_s": clock[-1] if clock else 0.0,
        "first_success_s": next((t for t, _ in successes), None),
        "within_3_percent_s": next((t for t, J in successes if 1.03 * optimum.cost >= J), None),
        "episodes": [
            {"seconds": e.seconds, "cost": e.cost, "steps": len(e.u), "kept": int(e.kept.sum())}
            | {"success": e.success, "outcome": e.outcome}
            for e in run.episodes
        ],
    }


def _sentence(s: dict[str, Any]) -> str:
    if s["reason"] == "interrupted":
        return "Interrupted: the episodes so far and the best controller, if any, are saved."
    if not s["success"]:
        what = "does not hold" if s["reached_goal"] else "does not reach"
        trial = "" if s["held_goal"] else f"the final controller {what} the goal on the plant; "
        return f"The task was not achieved: {trial}{s['reason']}."
    when = f" after {s['first_success_s']:.1f} s of interaction" if s["episodes"] else ""
    return (
        f"Reached the goal{when} and held it for {HOLD:g} s, at a cost of {s['cost']:.3f}"
        f" (true model: {s['true_model_cost']:.3f})."
    )


def model_errors(demo: Demo, seed: int) -> list[tuple[int, Array, Array | None]]:
    """Fig. 3: errors (N, p) of the accelerations along the optimal trajectory, for some models.

    Each comes with the number of episodes that it had learned from. The first, which knows least,
    also comes with the standard deviation of an ensemble that is fitted to the same episodes.
    """
    episodes, x, u = demo.run.episodes, demo.optimum.x, demo.optimum.u
    models = {i: e.model for i, e in enumerate(episodes) if e.model}
    if demo.run.model and episodes[-1].calls_for_a_refit:
        models[len(episodes)] = demo.run.model
    shown = [list(models)[round(i)] for i in np.linspace(0, len(models) - 1, min(len(models), 5))]

    def accelerations(f: Function) -> Array:
        return batched(f, x[0], u[0])(x[:-1], u)[..., x.shape[1] // 2 :] / demo.task.dt

    def disagreement(like: Model, known: int) -> Array:
        recipe = Recipe(members=3, shortcut=like.links.size > 0, activation=like.activation)
        rng = np.random.default_rng(seed)
        ensemble = fit_model(
            data(episodes[:known]),
            like.dt,
            like.angles.tolist(),
            recipe,
            rng,
            like.prior,
            like.prior_params,
        )
        return accelerations(lambda x, u: anp.array(ensemble.members(x, u))).std(axis=1, ddof=1)

    truth = x[1:, x.shape[1] // 2 :] / demo.task.dt
    return [
        (
            i,
            accelerations(model) - truth,
            disagreement(model, i) if i == shown[0] else None,
        )
        for i, model in models.items()
        if i in shown
    ]


def write_episodes(path: Path, demo: Demo) -> None:
    """One recording, with a second's gap between episodes so that `fit` keeps them apart."""
    names, dt, start, rows = machines.column_names(demo.name), demo.task.dt, 0.0, []
    for e in data(demo.run.episodes):
        time = start + dt * np.arange(len(e.x))
        rows.append(np.column_stack([time.round(9), e.x, np.vstack([e.u, e.u[-1]])]))
        start = time[-1] + max(1.0, 5 * dt)
    p = len(names) // 2
    time, q, v, u = np.hsplit(np.vstack(rows), [1, 1 + p, 1 + 2 * p])
    recording = logs.Recording(time[:, 0], q, u, v)
    logs.write_recording(
        path, recording, positions=names[:p], velocities=names[p:-1], controls=names[-1:]
    )
