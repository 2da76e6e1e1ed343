"""The experiments of Pritzkoleit et al., section 6: learn a built-in task and score the result.

Scoring uses the true model and one more trial, which the learner never sees.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

import ocrl
from ocrl.commands import machines
from ocrl.extensions import logs
from ocrl.ilqr import Plan
from ocrl.support import Function, Say
from ocrl.support.batching import batched
from ocrl.support.episodes import Episode, Plant
from ocrl.support.problem import Costs, generic_point
from ocrl.support.runs import Run
from ocrl.support.settings import Settings
from ocrl.support.task import Task

PAPERS_TIMES = [(50, "the paper: first swing-up"), (72, "the paper: as the true model")]
PAPERS_LEARNER = ("cartpole", "pendulum", "sidestep")  # these run its model and planner by default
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
    noise: float | None = None,
    prior: bool | None = None,
    paper: bool = False,
    known_model: bool = False,
    say: Say = lambda line: None,
    **settings: Any,
) -> Demo:
    """Learn the task `name`, or plan it on the true model. `settings` go to `mbrl`."""
    hardest = name == "triple"  # by default it has rough physics to start from, and noise
    prior = not known_model and (hardest and not paper if prior is None else prior)
    noise = (1e-3 if prior and hardest else 0.0) if noise is None else noise
    if name in PAPERS_LEARNER and not (prior or known_model or settings.get("shortcut")):
        settings = {"shortcut": False, "planner": "ilqr"} | settings
    options = Settings.read(settings, paper)
    f, task = machines.builtin(name, dt, machines.DRY_FRICTION if prior else 0.0)
    say(f"{name}, seed {seed}: {_method(options, prior, known_model)}")
    plant, rng = batched(f, *generic_point(task)), np.random.default_rng([seed, 1])
    optimum = getattr(ocrl, options.planner if known_model else "collocation")(f, task)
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

        def report(episode: Episode) -> None:
            say(_line(next(numbers), episode, optimum.cost))

        run = ocrl.mbrl(plant, task, seed, paper=paper, noise=noise, on_episode=report, **settings)
    trial = _trial(plant, task, run.controller, lambda x: x + noise * rng.normal(size=len(x)))
    summary = {"task": name, "seed": seed, "dt": task.dt, "noise": noise}
    summary |= _score(task, run, trial, optimum.cost)
    return Demo(name, task, optimum, run, trial, summary, _sentence(summary, run))


def _method(options: Settings, prior: bool, known_model: bool) -> str:
    planner = "iLQR" if options.planner == "ilqr" else options.planner
    if known_model:
        return f"planning on the true model with {planner}"
    network = f"a {'ReLU' if options.activation == 'relu' else options.activation} network"
    if options.as_printed and not prior:
        return f"learning by Algorithm 3 as printed: {network}, (15), iLQR and the DARE"
    if prior or options.shortcut:
        first = "rough physics" if prior else "rigid-body terms"
        return f"learning with {first} beside {network}, and planning with {planner}"
    return f"learning with the paper's model, {network} and (15), and planning with {planner}"


def _line(number: int, e: Episode, optimum: float) -> str:
    kept = f"{e.kept.sum()} of {len(e.kept)}"
    costs = f"{e.cost:11.3f} {e.cost / optimum:10.3f}"
    return f"{number:7d} {e.seconds:8.2f} {costs} {kept:>13}  {e.outcome}"


def _trial(plant: Function, task: Task, plan: Plan | None, sense: Function) -> Episode | None:
    if plan is None:
        return None
    steps = task.steps + round(HOLD / task.dt)
    return replace(Plant(plant, Costs(task)).run(lambda k, x: plan(k, sense(x)), steps), plan=plan)


def _score(task: Task, run: Run, trial: Episode | None, optimum: float) -> dict[str, Any]:
    whole = trial is not None and len(trial.u) >= task.steps
    reached = bool(trial and whole and task.at_goal(trial.x[: task.steps + 1]))
    held = bool(trial and reached and trial.success)
    clock = np.cumsum([e.seconds for e in run.episodes]).round(9).tolist()
    successes = [(t, e.cost) for t, e in zip(clock, run.episodes, strict=True) if e.success]
    return {
        "success": held and run.success and not run.interrupted,
        "reached_goal": reached,
        "held_goal": held,
        "reason": run.reason,
        "cost": trial.cost if trial and whole else None,
        "true_model_cost": optimum,
        "interaction_s": clock[-1] if clock else 0.0,
        "first_success_s": next((t for t, _ in successes), None),
        "within_3_percent_s": next((t for t, J in successes if 1.03 * optimum >= J), None),
        "episodes": [
            {"seconds": e.seconds, "cost": e.cost, "steps": len(e.u), "kept": int(e.kept.sum())}
            | {"planned": e.plan is not None, "success": e.success, "outcome": e.outcome}
            for e in run.episodes
        ],
    }


def _sentence(s: dict[str, Any], run: Run) -> str:
    if run.interrupted:
        return f"Learning was {run.reason}: the episodes and any controller so far are saved."
    if not s["success"]:
        what = "does not hold" if s["reached_goal"] else "does not reach"
        trial = "" if s["held_goal"] else f"the final controller {what} the goal on the plant; "
        return f"The task was not achieved: {trial}{s['reason']}."
    when = f" after {s['first_success_s']:.1f} s of interaction" if s["episodes"] else ""
    return (
        f"Reached the goal{when} and held it for {HOLD:g} s, at a cost of {s['cost']:.3f}"
        f" (true model: {s['true_model_cost']:.3f})."
    )


def write(demo: Demo, folder: Path) -> None:
    """The episodes become one recording, with gaps in time so that `fit` keeps them apart."""
    names, dt, start, rows = machines.column_names(demo.name), demo.task.dt, 0.0, []
    if demo.run.controller:
        demo.run.controller.save(folder / "controller.npz")
    if demo.run.model:
        replace(demo.run.model, names=np.array(names)).save(folder / "model.npz")
    for e in demo.run.episodes:
        if len(e.u):
            time = start + dt * np.arange(len(e.x))
            rows.append(np.column_stack([time.round(9), e.x, np.vstack([e.u, e.u[-1]])]))
            start = time[-1] + max(1.0, 5 * dt)
    if rows:
        logs.write_recording(folder / "episodes.csv", ["time", *names], np.vstack(rows))


def figures(demo: Demo) -> Iterator[tuple[str, Any]]:
    from ocrl import plots  # slow to import, and not needed with --no-plots

    assert demo.trial is not None
    episodes, N, labels = demo.run.episodes, demo.task.steps, machines.labels(demo.name)
    shown = replace(demo.trial, x=demo.trial.x[: N + N // 3 + 1], u=demo.trial.u[: N + N // 3])
    figure = plots.transition(demo.run.controller, shown, labels)
    figure.suptitle(f"{demo.name}: the final controller")
    yield "transition", figure
    if episodes:
        marks = PAPERS_TIMES if demo.name == "cartpole" else ()
        yield "learning_curve", plots.learning_curve(episodes, demo.optimum.cost, marks)
        rates = labels[len(labels) // 2 : -1]
        accelerations = [rate.replace("dot", "ddot").replace("/s", "/s²") for rate in rates]
        yield "model_error", plots.model_error(episodes, demo.optimum, accelerations)
    yield "episodes", plots.animate(demo.run if episodes else shown, machines.drawing(demo.name))
