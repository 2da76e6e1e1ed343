"""Optimal control and model-based reinforcement learning, to read beside two papers.

This file has Algorithm 3 of Pritzkoleit et al., their experiment, and the public names:

    python ocrl.py cartpole        or, in Python,        run = ocrl.cartpole(seed=0)

The model is in dynamics.py, the planner in ilqr.py, and Lutter and Peters' method in deep_oc.py.
"""

import os
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import Any

__path__ = [str(Path(__file__).parent)]  # so this file is the package: ocrl.ilqr is ilqr.py
if sys.argv and Path(sys.argv[0]).stem == "ocrl":  # a command's small matrices need no threads
    os.environ.setdefault("OMP_NUM_THREADS", "1")
HAS_FOLDERS = Path(__file__).with_name("extensions").is_dir()  # the five files work alone too
if __name__ == "__main__":
    if not HAS_FOLDERS:
        sys.exit("The command line needs the folders. Without them, call ocrl.cartpole(seed=0).")
    from ocrl.commands.cli import main  # by the package's name, or all would be loaded twice

    sys.exit(main())

import autograd.numpy as np
from numpy.random import Generator, default_rng

from ocrl import dynamics
from ocrl.dynamics import Array, Function, Model, Samples, Stretch, deviation, nonzero, surprising
from ocrl.ilqr import (
    HEAVY_END,
    Plan,
    Problem,
    best_of,
    excess_cost,
    expand,
    followed,
    from_scratch,
    total_cost,
    with_walls,
    wrap,
)
from ocrl.ilqr import ilqr as algorithm_2

LOST = 10  # times the tolerance: too far from the goal for (36) to bring the plant there
LEAST_HOLD = 100  # steps; a slow instability needs time to show
FEWEST, MOST = 3, 20  # holds in a row, on a plant that does not repeat itself: one may be luck
ALIKE = 1e-3  # of the tolerance: runs that differ by less repeat each other
WORTHWHILE = 0.01  # the share of the cost that another episode must promise to save


# ---- Section 2: episodes


@dataclass(frozen=True, eq=False)
class Episode:
    """What was seen on the plant, with angles unwrapped."""

    x: Array  # (T + 1, n): the measured states
    u: Array  # (T, m)
    seconds: float  # of interaction, a step that gave no usable state included
    cost: float  # J of (3); one that was cut short is charged as if it had stayed where it ended
    success: bool  # it was not cut short, and ended at the goal
    ending: str | None  # why it was cut short
    kept: Array  # (T,): which steps (15) added to the data
    task: Problem = field(repr=False)
    fault: BaseException | None = None  # Ctrl-C, or what the plant raised
    held: bool | None = None  # whether it stayed at the goal; None if that was not tried
    plan: Any = None  # what was tried; None for exploration
    model: Any = None  # the learner's model at the time

    def __repr__(self) -> str:
        return f"<Episode of {self.seconds:.4g} s, cost {self.cost:.6g}: {self.outcome}>"

    @property
    def near_the_goal(self) -> bool:
        return not self.ending and self.task.at_goal(self.x, LOST)

    @property
    def outcome(self) -> str:
        if self.plan is None:
            return f"explored, {self.ending}" if self.ending else "explored"
        if self.success and self.task.goal is None:
            return "ran to its end"
        if self.success:
            return "reached the goal and held it" if self.held else "reached the goal"
        return self.ending or "missed the goal"


@dataclass(frozen=True)
class Plant:
    """The machine, as a black box f(x, u, k) -> next state. Every step of it is counted."""

    f: Function
    problem: Problem
    sense: Function = lambda x: x  # what its sensors report

    def broken(self, x: Array, u: Array) -> str | None:
        """Which further limit a trajectory breaks. The paper's problem has none."""
        return None

    def run(
        self, control: Function, steps: int | None = None, stop: Function = lambda k, x: None
    ) -> Episode:
        """Step from x0 under control(k, x): N or `steps` times, or until stop(k, xs) says why."""
        problem, state = self.problem, self.problem.x0
        xs, us = [self.sense(state)], []
        k, ending, fault = 0, None, None
        try:
            while k < (steps or problem.steps) and not ending:
                u = np.clip(control(k, xs[-1]), *problem.u_bounds)
                k += 1
                state = self.f(state, u, k - 1)  # (1)
                if state.shape != problem.x0.shape:
                    ending = f"the plant returned shape {state.shape}, not {problem.x0.shape}"
                elif not np.isfinite(state).all():
                    ending = f"the plant returned {state} after x = {xs[-1]}, u = {u}"
                else:
                    xs.append(xs[-1] + wrap(self.sense(state) - xs[-1], problem.angles))
                    us.append(u)
                    left = not problem.inside(xs[-1]) and problem.inside(xs[-2])
                    ending = "left x_bounds" if left else stop(k, xs)
        except (KeyboardInterrupt, Exception) as error:  # it must not cost the samples so far
            ending, fault = describe(error), error
        x, u = np.array(xs[: len(us) + 1]), np.reshape(us, (-1, len(problem.u_goal)))
        N, missing = problem.steps, max(problem.steps - len(u), 0)
        stayed = np.vstack([x[: N + 1], np.tile(x[-1], (missing, 1))])
        rested = np.vstack([u[:N], np.tile(problem.u_rest, (missing, 1))])
        cost = float(total_cost(problem, stayed, rested))
        ending = ending or (None if missing else self.broken(x, u))
        success = not (missing or ending) and problem.at_goal(x)
        kept = np.ones(len(u), dtype=bool)
        return Episode(x, u, k * problem.dt, cost, success, ending, kept, problem, fault)

    def follow(self, plan: Plan) -> Episode:
        return replace(self.run(plan), plan=plan)

    def hold(self, plan: Plan) -> Episode:
        """Follow the plan, and then see whether (36) keeps the goal for N steps in a row."""
        problem, N = self.problem, self.problem.steps
        if problem.goal is None:  # nothing to hold, but it must work a second time
            episode = self.follow(plan)
            return replace(episode, held=episode.success)
        wanted, streak, allowed = max(N, LEAST_HOLD), 0, np.inf

        def stop(k: int, xs: list[Array]) -> str | None:
            nonlocal streak, allowed
            allowed = problem.allowed(np.array(xs)) if k == N else allowed
            away = problem.away(xs[-1])
            streak = streak + 1 if k > N and np.all(away <= allowed) else 0
            lost = np.any(away > LOST * allowed) or k - streak > N + 2 * wanted
            return "held" if streak == wanted else "did not hold the goal" if lost else None

        episode = self.run(plan, N + 3 * wanted + 1, stop)
        ending = self.broken(episode.x, episode.u) if streak == wanted else episode.ending
        return replace(episode, plan=plan, success=not ending, held=not ending, ending=ending)


def describe(error: BaseException) -> str:
    return "interrupted" if isinstance(error, KeyboardInterrupt) else f"interrupted by {error!r}"


def amplitude(problem: Problem) -> Array:
    """How far to move each control at random: to its bound, or until it costs what x0 does."""
    n, start = len(problem.x0), excess_cost(problem, problem.x0)
    _, (C,), *_ = expand(problem, np.array([problem.x0] * 2), problem.u_rest[None])
    R = np.diag(C)[n:]
    far = np.where(R * start > 0, np.sqrt(2 * start / nonzero(R)), np.inf)
    far = np.minimum(far, np.abs(np.array(problem.u_bounds) - problem.u_rest).max(axis=0))
    return np.where(np.isfinite(far), far, 1.0)


def pushes(problem: Problem, steps: int, rng: Generator) -> Array:
    """Random controls (steps, m). A push of +a, -a, -a, +a moves a mass, and brings it to rest."""
    shares = np.empty((steps, len(problem.u_goal)))
    for column in shares.T:
        values: list[float] = []
        while len(values) < steps:
            a = rng.choice([-1, 1]) * rng.uniform(0.28, 0.7)
            quarter = 1 + int(problem.steps * rng.uniform(0.01, 0.08))
            values += list(np.repeat([a, -a, -a, a], quarter))
        column[:] = values[:steps]
    jitter = rng.normal(0, 0.1, shares.shape)  # so that the controls do not mirror the state
    return problem.u_rest + amplitude(problem) * (shares + jitter)


def shaken(problem: Problem, rng: Generator) -> Array:
    """A first guess (N, m) near rest. Rest itself is often a saddle: a parked car cannot steer."""
    u = pushes(problem, problem.steps, rng).clip(*problem.u_bounds)
    return problem.u_rest + 0.3 * (u - problem.u_rest)


# ---- Section 5: Algorithm 3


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


@dataclass(frozen=True, kw_only=True)
class Settings:
    # The paper's ingredients, and what it leaves open
    activation: str = "relu"  # or "tanh"
    units: int = 10  # in each of the two hidden layers of one network
    decay: float = 1.0  # of the weights, relative to the error that remains
    standardize: bool = True  # (12)-(14)
    epsilon: float = 1e-5  # of (15): 0.3% of a typical change. 0 keeps every sample
    mechanical: bool | None = None  # (17); by default, if the data show positions and velocities
    trig: bool = True  # angles enter as sine and cosine
    iterations: int = 25  # of iLQR, at most
    accuracy: float = 5e-4  # epsilon_J of Algorithm 2, as a share of the cost
    afresh: bool = True  # iLQR starts from scratch too, not only from the last plan
    short_first: bool = True  # and then over a short horizon first
    max_episodes: int = 40
    # Our departures. Each stands where it acts, with its reason, and `PAPER` turns them all off.
    networks: int = 5  # each output is the mean of so many: `dynamics.fit`
    linear: bool = True  # several ReLU networks start as a line: `dynamics.start_as_a_line`
    euler: bool = False  # move the positions as (17) is printed: `dynamics.find_blend`
    white_noise: bool = False  # explore as section 6.1 does: `Learner.explore`
    anchor: bool = True  # give the fit (5) as a sample: `Learner.anchored`
    end_early: bool = True  # end an episode that has left its plan: `Learner.apply`
    probe: bool = True  # push at random before such an early end

    def __post_init__(self) -> None:
        if self.activation not in dynamics.ACTIVATIONS:
            raise ValueError(f"activation must be 'relu' or 'tanh', not {self.activation!r}")
        for name in ("units", "networks", "decay", "iterations", "accuracy", "max_episodes"):
            if not 0 < getattr(self, name) < np.inf:
                raise ValueError(f"{name} must be positive, not {getattr(self, name)!r}")

    def untrained(self, rows: Samples, data: list, dt: float, angles: Any, rng: Generator) -> Model:
        """A model in the form that these settings ask for, of the samples `rows` from `data`."""
        blend = dynamics.find_blend(data, dt, self.mechanical, self.euler)  # (16), (17)
        form = self.units, self.activation, self.standardize
        return dynamics.untrained(rows, dt, angles if self.trig else (), blend, rng, *form)


PAPER: dict[str, Any] = {
    "units": 16,
    "iterations": 500,  # as in the authors' code
    "accuracy": 1e-4,
    "networks": 1,
    "linear": False,
    "euler": True,
    "white_noise": True,
    "anchor": False,
    "end_early": False,
    "probe": False,
}


@dataclass(frozen=True)
class Learner:
    """The steps of Algorithm 3."""

    plant: Plant
    settings: Settings
    rng: Generator

    def run(self, on_episode: Function = lambda episode: None) -> Run:
        def fit(data: list[Episode]) -> Model:  # a plan that has held is only tried again
            return data[-1].model if data[-1].held else self.fit(data)

        def plan(model: Model, last: Plan | None, data: list[Episode]) -> Plan:
            return data[-1].plan if data[-1].held else self.plan(model, last, data)

        episodes = learn(self.explore, fit, plan, self.apply, self.settings.epsilon)
        with np.errstate(all="ignore"):  # a poor model may overflow
            return until_converged(episodes, self.settings.max_episodes, on_episode)

    @property
    def first_samples(self) -> int:
        """Enough for a first model."""
        problem = self.plant.problem
        return max(round(0.4 * problem.steps), 10 * (len(problem.x0) + len(problem.u_goal)))

    def explore(self, data: list[Episode]) -> Iterator[Episode]:
        """Section 6.1 has five episodes of controls from a uniform distribution."""
        problem = self.plant.problem
        if self.settings.white_noise:
            far = amplitude(problem)
            low, high = np.clip([problem.u_rest - far, problem.u_rest + far], *problem.u_bounds)
            for _ in range(5):
                yield self.plant.run(lambda k, x: self.rng.uniform(low, high))
            return
        # Departure: white noise hardly moves a mass. A few held pushes teach a first model more.
        limit = 30 * excess_cost(problem, problem.x0) if self.settings.end_early else 0

        def stop(k: int, xs: list[Array]) -> str | None:
            return "ran away" if 0 < limit < excess_cost(problem, xs[-1]) else None

        while (missing := self.first_samples - sum(len(e.u) for e in data)) > 0:
            steps = min(max(missing, self.first_samples // 4), problem.steps)
            u = pushes(problem, steps, self.rng)
            yield self.plant.run(lambda k, x, u=u: u[k], steps, stop)

    def anchored(self, data: list[Episode], steps: int = 1) -> list[Episode | Stretch]:
        """Departure: (5) joins the data as a sample, until the plant has been at the goal.

        The paper assumes (5) but does not tell its model, which then cannot hold the goal.
        """
        problem = self.plant.problem
        visited = any(e.plan and e.near_the_goal for e in data)
        if visited or problem.goal is None or not self.settings.anchor:
            return [*data]
        x, u = np.tile(problem.goal, (steps + 1, 1)), np.tile(problem.u_rest, (steps, 1))
        return [*data, Stretch(x, u, kept=np.ones(steps, dtype=bool))]

    def fit(self, data: list[Episode]) -> Model:
        """From new weights each time, so that the plans cannot keep using the same error."""
        problem, settings = self.plant.problem, self.settings
        rows = dynamics.samples(self.anchored(data), self.rng)
        model = settings.untrained(rows, data, problem.dt, problem.angles, self.rng)
        networks, linear = settings.networks, settings.linear
        return dynamics.fit(model, rows, settings.decay, networks, linear, self.rng)

    def plan(self, model: Function, last: Plan | None, data: list[Episode]) -> Plan:
        """iLQR finds a local minimum of (7), so it starts from the better of two guesses."""
        settings = self.settings
        # Under Euler's rule the plant strays further from the plan, so that needs thicker walls.
        problem = with_walls(self.plant.problem, 0.55 if settings.euler else 0.2)
        guesses = [last] if last else []
        fresh = self.afresh(model, problem, data) if settings.afresh or not last else None
        guesses += [fresh] if fresh else []
        best = best_of(followed(model, problem, guess) for guess in guesses)
        if fresh and fresh.converged and not best.converged:
            plan = fresh  # it gets to the goal, but the model does not yet know how to stay there
        else:
            plan = algorithm_2(model, problem, None, best.u, settings.iterations, settings.accuracy)
        return replace(plan, cost=total_cost(self.plant.problem, plan.x, plan.u))

    def afresh(self, model: Function, problem: Problem, data: list[Episode]) -> Plan:
        """A new guess. After a success it gets three tries, or a poor minimum might stay."""
        horizons = [0.4, 0.7, 1.0] if self.settings.short_first else [1.0]
        if data and aims_short(data[-1]):  # a local minimum, which a heavier end may leave
            horizons = [HEAVY_END]
        tolerance = 20 * self.settings.accuracy  # a first guess may be rough
        for _ in range(3 if any(e.success for e in data) else 1):
            plan = from_scratch(model, problem, shaken(problem, self.rng), horizons, tolerance)
            if plan.converged:
                break
        return plan

    def apply(self, plan: Plan, model: Model, data: list[Episode]) -> Episode:
        """Follow the plan. Once learning has no more to gain, try the best one with a hold."""
        has_held = bool(data and data[-1].held)
        if final := plan if has_held else self.final_plan(plan, data):
            return self.plant.hold(final)
        if not self.settings.end_early:
            return self.plant.follow(plan)
        # Departure: every step counts, and far from the plan its gains mean nothing. So the episode
        # ends there, after a few random pushes that show the control's effect in that place. A plan
        # that is lost even on the model is left early too, as long as there is something to learn.
        problem, N = self.plant.problem, len(plan.u)
        probe = pushes(problem, round(0.06 * N) if self.settings.probe else 0, self.rng)
        too_far = self.too_far(plan, model)
        hopeless = not problem.at_goal(plan.x, LOST) and data[-1].kept.any()
        left = None  # the step at which the plant left the plan

        def control(k: int, x: Array) -> Array:
            return plan(k, x) if left is None else probe[k - left]

        def stop(k: int, xs: list[Array]) -> str | None:
            nonlocal left
            astray = np.any(np.abs(xs[-1] - plan.x[k]) > too_far) or (hopeless and k >= N / 5)
            if left is None and k < N and astray:
                left = k
            return "left the plan" if left is not None and k == min(left + len(probe), N) else None

        return replace(self.plant.run(control, stop=stop), plan=plan)

    def too_far(self, plan: Plan, model: Model) -> Array:
        """How far each state must be from the plan to have left it."""
        spread = nonzero(deviation(model.seen))[: model.n]
        return np.maximum(np.ptp(plan.x, axis=0), 3 * spread) / 4

    def final_plan(self, new: Plan, data: list[Episode]) -> Plan | None:
        """The plan to end on, if learning has "converged", which the paper leaves open.

        It has once the `new` plan promises little beyond the best episode, or once the last
        episodes have not kept such promises.
        """
        last_chance = spent(data) > self.settings.max_episodes - 2
        holds = [i for i, e in enumerate(data) if e.held is not None]
        recent = data[holds[-1] + 1 :] if holds else data  # a hold that failed starts it anew
        best = best_episode(recent)
        if best is None or not best.near_the_goal:
            return new if last_chance else None
        margin = WORTHWHILE * abs(best.cost)
        if not best.success:  # if the cheapest plan ends short, (36) may still do the rest
            ends_short = abs(new.cost - best.cost) < margin and not best.task.at_goal(new.x)
            return new if ends_short or last_chance else None
        as_good = [e.success and e.cost <= best.cost + margin for e in recent]
        since = recent[as_good.index(True) :]
        without_gain = sum(1 if e.success else 1 / 4 for e in since)  # a failure still teaches
        if self.settings.euler:  # then the costs scatter, and a plan's own says little
            promising = without_gain < 10
        else:
            promising = new.cost <= best.cost - margin and without_gain < 3
        return None if promising and not last_chance else best.plan


@dataclass(frozen=True, eq=False)
class Run:
    """What was learned. `controller` and `model` are None if it stopped before it had one."""

    controller: Any  # the best plan that was tried on the plant
    model: Any  # the last one fitted
    episodes: list[Episode]
    success: bool  # whether the controller was seen to reach the goal and hold it, not by luck
    reason: str  # why learning stopped
    interrupted: bool = False  # by Ctrl-C or an exception

    def __repr__(self) -> str:
        seconds = sum(e.seconds for e in self.episodes)
        return f"<Run of {len(self.episodes)} episodes, {seconds:.4g} s: {self.reason}>"


def best_episode(episodes: Sequence[Episode]) -> Episode | None:
    """Of those with a plan: one that held, then one that reached the goal, then the cheapest."""
    dropped = [e.plan for e in episodes if e.held is False and not e.fault]

    def rank(e: Episode) -> tuple[bool, bool, bool, float]:
        good = e.success and e.plan not in dropped
        return not (good and e.held), not good, not len(e.u), e.cost

    return min((e for e in episodes if e.plan), key=rank, default=None)


def spent(episodes: Sequence[Episode]) -> float:
    """How many episodes count against the limit. A short exploration is a part of one."""
    return sum(1 if e.plan else min(max(len(e.u), 1) / e.task.steps, 1) for e in episodes)


def aims_short(episode: Episode) -> bool:
    """Whether a plan missed the goal although the model foresaw every step."""
    return bool(episode.plan) and not (episode.success or episode.ending or episode.kept.any())


def is_proven(episodes: Sequence[Episode]) -> bool:
    """Whether the last plan has held often enough in a row: the more, the more its runs scatter."""
    last = episodes[-1]
    if not last.held:
        return False
    runs = [e.x[: last.task.steps] for e in episodes if e.plan is last.plan]
    # If there is only one run, noise shows as jitter at the goal.
    differences = np.ptp(runs, axis=0) if len(runs) > 1 else np.diff(last.x[-20:], 3, axis=0)
    scatter = np.max(np.abs(differences) / last.task.allowed(last.x), initial=0)
    wanted = 1 if scatter < ALIKE else round(np.clip(MOST * scatter, FEWEST, MOST))
    return all(e.held for e in episodes[-wanted:])


def record(plan: Plan, episodes: Sequence[Episode]) -> str:
    """How a plan fared on the plant."""
    runs = [e for e in episodes if e.plan is plan]
    holds = [e.held for e in runs if e.held is not None]
    if len(holds) < 2:
        return runs[-1].outcome
    worked = next(e for e in runs if e.held)
    return f"{worked.outcome} {sum(holds)} of {len(holds)} times"


def reason_to_stop(episodes: list[Episode], limit: int) -> str | None:
    last, at_the_limit = episodes[-1], f"stopped at the limit of {limit} episodes"
    used_up = spent(episodes) > limit - 1
    if is_proven(episodes):
        why = at_the_limit if used_up else "converged: no better plan is in sight"
        return f"{why}, and the best one {record(last.plan, episodes)}"
    if last.held:  # holds in a row may go past the limit, until one fails or they are enough
        return None
    holds = [e.held for e in episodes if e.held is not None]
    if any(holds):
        at_the_limit += f": {sum(holds)} of {len(holds)} holds worked, but too few in a row"
    if all(map(aims_short, episodes[-3:])):
        return "stuck: the model predicts the plant, but its best plan misses the goal"
    never_steps = len(episodes) > 3 and not any(len(e.u) for e in episodes)
    return at_the_limit if used_up or never_steps else None


def until_converged(episodes: Iterator[Episode], limit: int, on_episode: Function) -> Run:
    """Collect episodes until a plan is proven. Whatever stops this, they are not lost."""
    seen: list[Episode] = []
    reason, error = None, None
    try:
        while not reason:
            seen.append(next(episodes))
            on_episode(seen[-1])
            if seen[-1].fault:
                raise seen[-1].fault
            reason = reason_to_stop(seen, limit)
    except (KeyboardInterrupt, Exception) as raised:
        if not seen:
            raise
        reason, error = describe(raised), raised
    if not any(len(e.u) for e in seen) and not isinstance(error, KeyboardInterrupt):
        raise ValueError(f"no step could be learned from: {seen[-1].ending}") from error
    if isinstance(error, Exception):
        trace = "".join(traceback.format_exception(error))
        warnings.warn(f"Learning stopped early, and returns the run so far.\n{trace}", stacklevel=4)
    best, success, controller = best_episode(seen), is_proven(seen), None
    if best:
        verdict = f"on the plant: {record(best.plan, seen)}"
        controller = replace(best.plan, converged=success, reason=verdict)
    return Run(controller, seen[-1].model, seen, success, reason, bool(error))


# ---- Section 6.1: the experiment


POLE = {"m": 0.3583, "J": 0.0379999, "a": 0.43, "d": 0.006588}  # as in the authors' code


def swing_up(dt: float = 0.02) -> tuple[Function, Problem]:
    """The cart-pole's true dynamics, and its task: from hanging to upright in 5 s."""
    q, r, w = np.array([2, 5, 0.01, 0.01]), np.array([0.1]), np.full(4, 2.0)
    track = np.array([1.5, np.inf, np.inf, np.inf])

    def cost(x: Array, u: Array, k: int = 0) -> Array:
        return (x * x) @ (dt * q) + (u * u) @ (dt * r)  # (2); 0 at the goal, as (6) asks

    return dynamics.rk4(dynamics.cart_pole(**POLE), dt), Problem(
        x0=np.array([0, np.pi, 0, 0]),
        goal=np.zeros(4),
        u_goal=np.zeros(1),
        dt=dt,
        steps=round(5 / dt),
        cost=cost,
        final_cost=lambda x: (x * x) @ w,
        u_bounds=(np.array([-10.0]), np.array([10.0])),
        x_bounds=(-track, track),
        angles=(1,),
        tolerance=np.array([0.15, 0.15, 0.5, 0.5]),
    )


def cartpole(
    seed: int = 0,
    *,
    paper: bool = False,
    noise: float = 0.0,
    dt: float = 0.02,
    on_episode: Callable[[Episode], None] = lambda episode: None,
    **settings: Any,
) -> Run:
    """Learn the swing-up by Algorithm 3. `settings` are the fields of `Settings`.

    paper: turn our departures off.  noise: the deviation of Gaussian noise on the measured states.
    """
    if not (0 < dt <= 5 and noise >= 0):
        raise ValueError(f"dt must be in (0, 5] and noise at least 0, but they are {dt}, {noise}")
    rng, sensors = default_rng(seed).spawn(2)
    plant = Plant(*swing_up(dt), sense=lambda x: x + sensors.normal(0, noise, len(x)))
    return Learner(plant, Settings(**(PAPER if paper else {}) | settings), rng).run(on_episode)


def true_plan(dt: float = 0.02) -> Plan:
    """The swing-up that iLQR finds on the true dynamics, for Figs. 2 and 3 to compare with."""
    f, problem = swing_up(dt)
    guess = from_scratch(f, problem, np.zeros((problem.steps, 1)), horizons=[0.4])
    return algorithm_2(f, problem, guess.x, guess.u, iterations=500, tolerance=1e-7)


# ---- The public names. Those of the folders are loaded when they are first used.

HOMES = {
    "plots": "plot animate",
    "commands.cli": "main",
    "extensions.history.feedback": "load_controller",
    "extensions.functions.task": "Task",
    "extensions.functions.odes": "rk4",
    "extensions.planning.planners": "ilqr collocation",
    "extensions.planning.mpc": "mpc",
    "extensions.learning.plants": "simulate",
    "extensions.learning.learner": "mbrl",
    "extensions.learning.model_files": "load_model",
    "extensions.policies.policy": "load_policy",
    "extensions.policies.training": "deep_oc",
    "extensions.rig.recordings": "Recording",
    "extensions.rig.logs": "read_recording",
    "extensions.rig.identify": "fit",
}
PRESENT = HOMES if HAS_FOLDERS else ["plots"]
PUBLIC = {name: home for home in PRESENT for name in HOMES[home].split()}
__all__ = ["cartpole", *PUBLIC]

import_module("ocrl.deep_oc")
if HAS_FOLDERS and __name__ == "ocrl":  # then these two name functions, not modules
    del globals()["ilqr"], globals()["deep_oc"]


def __getattr__(name: str) -> Any:
    if name == "plots":
        return import_module("ocrl.plots")
    if name not in PUBLIC:
        raise AttributeError(f"module 'ocrl' has no attribute {name!r}")
    return getattr(import_module(f"ocrl.{PUBLIC[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *PUBLIC})
