"""The experiments of Pritzkoleit et al., section 6: learn a built-in task and score the result.

Scoring uses the true model and one more trial, which the learner never sees.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

import ocrl
from ocrl import PAPER, Episode, Learner, Plant, Run, Settings
from ocrl.commands import machines
from ocrl.dynamics import Function, Model
from ocrl.extensions import Say
from ocrl.extensions.functions.arguments import as_vector
from ocrl.extensions.functions.batching import batched
from ocrl.extensions.functions.odes import Sampled
from ocrl.extensions.functions.problem import checked_dynamics, generic_point
from ocrl.extensions.functions.task import Task
from ocrl.extensions.learning.options import ROOT, Options
from ocrl.extensions.learning.plants import checked_plant
from ocrl.extensions.planning import planners
from ocrl.extensions.rig import logs
from ocrl.ilqr import Plan, ilqr, shortened

PAPERS_TIMES = [(50, "the paper's first swing-up"), (72, "its convergence")]
PAPERS_LEARNER = ("cartpole", "pendulum", "sidestep")  # these run its model and planner by default
ITERATES = 0, 1, 2, 4, 8, 16  # of iLQR, to draw before its last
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
    folder: Path | None = None,
    **settings: Any,
) -> Demo:
    """Learn the task `name`, or plan it on the true model. `settings` go to `mbrl`.

    What was learned is written to the `folder` before it is scored, so that Ctrl-C cannot lose it.
    """
    hardest = name == "triple"  # by default it has rough physics to start from, and noise
    prior = not known_model and (hardest and not paper if prior is None else prior)
    noise = (1e-3 if prior and hardest else 0.0) if noise is None else noise
    if name in PAPERS_LEARNER and not (prior or known_model or settings.get("shortcut")):
        settings = {"shortcut": False, "planner": "ilqr"} | settings
    options = Options.read(settings, paper, prior)
    f, task = machines.builtin(name, dt, machines.DRY_FRICTION if prior else 0.0)
    say(f"{name}, seed {seed}: {_method(options, prior, known_model)}")
    step, rng = batched(f, *generic_point(task)), np.random.default_rng([seed, 1])
    optimum = getattr(planners, options.planner if known_model else "collocation")(f, task)
    say(f"True model: cost {optimum.cost:.5f}, {optimum.iterations} iterations, {optimum.reason}")
    numbers = count(1)

    def report(episode: Episode) -> None:
        if (number := next(numbers)) == 1:
            say("episode  seconds        cost  x optimum  samples kept  outcome")
        say(_line(number, episode, optimum.cost))

    if known_model:
        run = Run(optimum, None, [], optimum.converged, optimum.reason)
    elif name == "cartpole" and options.match(ROOT) and not prior:
        own = {field: getattr(options, field) for field in vars(Settings())}
        run = ocrl.cartpole(seed, noise=noise, dt=task.dt, on_episode=report, **own)
    else:
        if prior:
            settings["prior"], settings["prior_params"] = machines.rough_prior(name, task.dt, rng)
        if name == "sidestep":
            settings["explore"] = machines.smooth_moves(task, rng)
        run = ocrl.mbrl(step, task, seed, paper=paper, noise=noise, on_episode=report, **settings)
    if folder:
        write(name, run.episodes, run.model, run.controller, folder)
    plant = checked_plant(step, task)
    trial = run.controller and _trial(plant, run.controller, lambda x: rng.normal(x, noise))
    summary = {"task": name, "seed": seed, "dt": task.dt, "noise": noise}
    summary |= _score(task, run, trial, optimum.cost)
    if paper and not (known_model or run.interrupted):
        summary |= _against_eulers_rule(f, plant, run, say)
    return Demo(name, task, optimum, run, trial, summary, _sentence(summary, run))


def _against_eulers_rule(f: Sampled, plant: Plant, run: Run, say: Say) -> dict[str, Any]:
    """The paper's own yardstick: its planner on the true equations, with Euler's rule (17)."""
    euler = checked_dynamics(lambda x, u: x + f.dt * as_vector(f.ode(x, u)), plant.problem)
    planner = Learner(plant, Settings(**PAPER), np.random.default_rng(0))
    with np.errstate(all="ignore"):
        episode = _trial(plant, planner.plan(euler, None, []), lambda x: x)
    say(f"On the true equations with Euler's rule, the same planner costs {episode.cost:.3f}")
    cost = episode.cost if episode.success else None
    return {
        "euler_model_cost": cost,
        "within_3_percent_of_euler_s": cost and _first(run, 1.03 * cost),
    }


def _method(options: Options, prior: bool, known_model: bool) -> str:
    planner = "iLQR" if options.planner == "ilqr" else options.planner
    if known_model:
        return f"planning on the true model with {planner}"
    network = f"a {'ReLU' if options.activation == 'relu' else options.activation} network"
    if options.match(ROOT | PAPER) and not prior:
        return f"learning by Algorithm 3 as printed: {network}, (15), iLQR and the DARE"
    if prior or options.shortcut:
        first = "rough physics" if prior else "rigid-body terms"
        return f"learning with {first} beside {network}, and planning with {planner}"
    return f"learning with the paper's model, {network} and (15), and planning with {planner}"


def _line(number: int, e: Episode, optimum: float) -> str:
    kept = f"{e.kept.sum()} of {len(e.kept)}"
    costs = f"{e.cost:11.3f} {e.cost / optimum:10.3f}"
    return f"{number:7d} {e.seconds:8.2f} {costs} {kept:>13}  {e.outcome}"


def _trial(plant: Plant, plan: Plan, sense: Function) -> Episode:
    steps = plant.problem.steps + round(HOLD / plan.dt)
    episode = plant.run(lambda k, x: plan(k, sense(x)), steps)
    if episode.fault:
        raise episode.fault
    return replace(episode, plan=plan)


def _first(run: Run, cost: float) -> float | None:
    """The seconds of interaction until a success that cost no more than this."""
    clock = np.cumsum([e.seconds for e in run.episodes]).round(9).tolist()
    timed = zip(clock, run.episodes, strict=True)
    return next((t for t, e in timed if e.success and e.cost <= cost), None)


def _score(task: Task, run: Run, trial: Episode | None, optimum: float) -> dict[str, Any]:
    whole = trial is not None and len(trial.u) >= task.steps
    reached = bool(trial and whole and task.at_goal(trial.x[: task.steps + 1]))
    held = bool(trial and reached and trial.success)
    return {
        "success": held and run.success and not run.interrupted,
        "reached_goal": reached,
        "held_goal": held,
        "reason": run.reason,
        "cost": trial.cost if trial and whole else None,
        "true_model_cost": optimum,
        "interaction_s": round(sum(e.seconds for e in run.episodes), 9),
        "first_success_s": _first(run, np.inf),
        "within_3_percent_s": _first(run, 1.03 * optimum),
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


def write(
    name: str, episodes: Sequence[Episode], model: Model | None, plan: Plan | None, folder: Path
) -> None:
    """The episodes become one recording, with gaps in time so that `fit` keeps them apart."""
    names, start, rows = machines.column_names(name), 0.0, []
    if plan:
        plan.save(folder / "controller.npz")
    if model:
        replace(model, names=np.array(names)).save(folder / "model.npz")
    for e in episodes:
        if len(e.u):
            time = start + e.task.dt * np.arange(len(e.x))
            rows.append(np.column_stack([time.round(9), e.x, np.vstack([e.u, e.u[-1]])]))
            start = time[-1] + max(1.0, 5 * e.task.dt)
    if rows:
        logs.write_recording(folder / "episodes.csv", ["time", *names], np.vstack(rows))


def iterates(dt: float) -> list[Plan]:
    """iLQR from rest, stopped ever later, on the short horizon that `true_plan` begins with."""
    f, problem = ocrl.swing_up(dt)
    short = shortened(problem, 0.4)
    rest = np.zeros((short.steps, 1))
    last = ilqr(f, short, None, rest, 100, Settings.accuracy)
    limits = [i for i in ITERATES if i < last.iterations]
    return [*(ilqr(f, short, None, rest, i, Settings.accuracy) for i in limits), last]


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
    if demo.name == "cartpole":
        figure = plots.iterates(iterates(demo.task.dt), 1, f"{labels[1]}: 0 is upright")
        figure.suptitle("iLQR finds the swing-up, on the true model and a short horizon")
        yield "iterates", figure
    yield "episodes", plots.animate(demo.run if episodes else shown, machines.drawing(demo.name))
