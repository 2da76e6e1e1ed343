"""Optimal control and model-based reinforcement learning, to read beside two papers.

This file has Algorithm 3 of Pritzkoleit et al. and the public names. Run it for the command line:

    python ocrl.py cartpole

The model is in dynamics.py, the planner in ilqr.py, and Lutter and Peters' method in deep_oc.py.
"""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

__path__ = [str(Path(__file__).parent)]  # so this file is the package: ocrl.ilqr is ilqr.py
if sys.argv and Path(sys.argv[0]).stem == "ocrl":  # a command's small matrices need no threads
    os.environ.setdefault("OMP_NUM_THREADS", "1")
if __name__ == "__main__":
    from ocrl import main as run_command  # by its name, or everything would be loaded twice

    sys.exit(run_command())

import numpy as np

from ocrl import dynamics
from ocrl.dynamics import Model, rk4, surprising
from ocrl.extensions.identify import fit
from ocrl.extensions.learner import Learner, checked_prior
from ocrl.extensions.logs import read_recording
from ocrl.extensions.model_files import load_model
from ocrl.extensions.mpc import mpc
from ocrl.extensions.planning import collocation, ilqr
from ocrl.extensions.policies import deep_oc, load_policy
from ocrl.extensions.recordings import Recording
from ocrl.ilqr import Plan, first_rollout, load_controller
from ocrl.ilqr import ilqr as algorithm_2
from ocrl.support import Function
from ocrl.support.arguments import whole
from ocrl.support.data import find_blend, samples
from ocrl.support.episodes import Episode, Plant, checked_plant, reach, simulate
from ocrl.support.problem import Problem, with_walls
from ocrl.support.runs import Run, confirming, until_converged
from ocrl.support.settings import Settings
from ocrl.support.task import Task

__all__ = [
    "Recording",
    "Task",
    "animate",
    "collocation",
    "deep_oc",
    "fit",
    "ilqr",
    "load_controller",
    "load_model",
    "load_policy",
    "main",
    "mbrl",
    "mpc",
    "plot",
    "read_recording",
    "rk4",
    "simulate",
]


def learn(
    explore: Function, fit: Function, plan: Function, apply: Function, epsilon: float
) -> Iterator[Episode]:
    """Algorithm 3. Yields each episode; the caller decides when it has converged."""
    data: list[Episode] = []
    for episode in explore(data):  # initialize D by random sampling
        data.append(episode)
        yield episode
    law = None
    while True:
        model = fit(data)  # 1) train on (13)
        law = plan(model, law, data)  # 2) solve (7), from the last law
        episode = apply(law, model, data)  # 3) apply (18) to the plant
        kept = surprising(model, episode.x, episode.u, epsilon)  # 4) add what (15) keeps to D
        data.append(replace(episode, kept=kept, model=model))
        yield data[-1]


@dataclass(frozen=True)
class AsPrinted:
    """The steps of Algorithm 3 as the paper has them. `extensions.learner` has ours."""

    plant: Plant
    settings: Settings
    rng: np.random.Generator
    patience = 10  # episodes without a gain: under Euler's rule (17), their cost scatters
    wall = 0.45  # of the way to a state's bound is costly: those plans also need room to err

    def explore(self, data: list[Episode]) -> Iterator[Episode]:
        """Section 6.1: five episodes of controls from a uniform distribution."""
        task, far = self.plant.task, reach(self.plant.costs)
        low, high = np.clip([task.u_rest - far, task.u_rest + far], *task.u_bounds)
        for _ in range(5):
            yield self.plant.run(lambda k, x: self.rng.uniform(low, high))

    def fit(self, data: list[Episode]) -> Model:
        task, rows = self.plant.task, samples(data, self.rng)
        blend = find_blend(data, task.dt, self.settings)  # (16), (17)
        model = dynamics.untrained(rows, task.dt, task.angles, blend, self.settings, self.rng)
        if (last := data[-1].model) and np.array_equal(last.sizes, model.sizes):
            model = replace(model, weights=last.weights)  # training carries on
        return dynamics.fit(model, rows, self.settings.decay)

    def plan(self, model: Model, last: Plan | None, data: list[Episode]) -> Plan:
        """Algorithm 2 starts from rest, or from the last plan if that does better on the model."""
        task, costs = self.plant.task, self.plant.costs
        problem = Problem(model, with_walls(task, costs, self.wall))  # (7)
        guesses: list[Any] = [(None, np.tile(task.u_rest, (task.steps, 1)))]
        guesses += [(last.x, last.u)] if last else []
        x, u = min(guesses, key=lambda guess: problem.costs.total(*first_rollout(problem, *guess)))
        return algorithm_2(problem, x, u, iterations=80, tolerance=1e-5)

    def apply(self, law: Plan, model: Model, data: list[Episode]) -> Episode:
        return self.plant.follow(law)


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
    on_episode: Callable[[Episode], None] = lambda episode: None,
    **settings: Any,
) -> Run:
    """Learn to do `task` on plant(x, u) -> next state, which is only ever stepped.

    Ctrl-C, or an exception from the plant or `on_episode`, returns what there is so far.

    paper: run Algorithm 3 as printed, without our additions.
    prior(x, u, p) -> next state: rough physics. Its constants p are fitted, from `prior_params`.
    noise: simulate sensors that add Gaussian noise of this deviation; the learner is not told.
    explore: controls (T, m) for the first episode, in place of random ones.
    on_episode: called with each episode as it ends.
    settings: the fields of `support.settings.Settings`.
    """
    rng, sensors = np.random.default_rng(whole("seed", seed, 0)).spawn(2)
    options, box = Settings.read(settings, paper), checked_plant(plant, task, noise, sensors)
    if options.planner == "ilqr" and (task.constraints or task.final_equality):
        raise ValueError('iLQR keeps no constraints or final_equality: use planner="collocation"')
    printed = AsPrinted(box, options, rng)
    if prior is not None or prior_params is not None:
        steps: Any = Learner(box, options, rng, *checked_prior(box.costs, prior, prior_params))
    else:
        steps = printed if options.as_printed else Learner(box, options, rng)
    at_random = printed.explore if options.white_noise else steps.explore
    first = at_random if explore is None else box.scripted(explore, then=at_random)
    apply = confirming(box, steps.apply, options.max_episodes, steps.patience)
    episodes = learn(first, steps.fit, steps.plan, apply, options.epsilon)
    with np.errstate(all="ignore"):  # a poor model may overflow
        return until_converged(episodes, options.max_episodes, on_episode)


def plot(result: Any, labels: Sequence[str] = ()) -> Any:
    """A Matplotlib figure of a plan, an episode, a run or a policy.

    labels: the names of the states, and then of the controls.
    """
    from ocrl import plots  # Matplotlib is slow to import

    return plots.plot(result, labels)


def animate(episode: Any, draw: Function) -> Any:
    """Animate an episode, a plan or a run in Matplotlib. draw(x) gives points (P, 2) to join."""
    from ocrl import plots

    return plots.animate(episode, draw)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Returns 0 if the task was achieved, 1 if not, 2 for bad input."""
    from ocrl.commands import cli

    return cli.main(argv)
