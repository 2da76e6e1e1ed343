"""Both papers together: learn a model by Algorithm 3, then a policy for every start on it.

The final trials only score: nothing is learned from them, and they do not count as interaction.
"""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import autograd.numpy as anp
import numpy as np

import ocrl
from ocrl import WORTHWHILE, Episode
from ocrl.commands import demos, machines
from ocrl.commands.results import Result
from ocrl.dynamics import Array, Function
from ocrl.extensions import Say
from ocrl.extensions.functions.batching import batched
from ocrl.extensions.functions.problem import generic_point
from ocrl.extensions.learning.options import Options
from ocrl.extensions.learning.training import fit_model
from ocrl.extensions.policies.systems import System, rollouts
from ocrl.extensions.policies.training import deep_oc

DISCOUNT = 0.5
SECONDS = 10.0  # of a trial: the discount leaves under 1% for the time after it
STARTS, COMPARED = 200, 6  # of the policy's trials, and how many the slower controllers get too
ROUNDS, CHECKS = 3, 3  # policies at most, and the episodes on the plant that check each one's model
SHOVE = 2.0  # rad/s, halfway through a trial: more than the pendulum's motor can catch
ENOUGH = 0.95  # of the starts must end at the goal


class Setup(NamedTuple):
    cost: Function  # r(x, u), per second
    box: Array  # the upper corner of the states to train for; the lower one is its negative
    starts: Array  # likewise, of the states to try
    wall: Function = lambda x: 0.0  # a steep cost that stands for the limits on the state

    def with_wall(self, x: Array, u: Array) -> Array:
        """What the policy is trained on. It is scored by `cost` alone."""
        return self.cost(x, u) + self.wall(x)


def end_of_the_track(x: Array) -> Array:
    """Charges for where full braking would stop the cart, so that the policy turns in time.

    It begins where the starts end. The rest of the track is a margin for the policy's errors.
    """
    position, velocity, braking = x[0], x[2], 10.0
    stop = position + velocity * anp.abs(velocity) / (2 * braking)
    return 1000 * anp.maximum(anp.abs(stop) - 0.8, 0) ** 2


SETUPS = {
    "pendulum": Setup(
        lambda x, u: 2 * (1 - anp.cos(x[0])) + 0.1 * x[1] ** 2 + 0.05 * u[0] ** 2,
        np.array([np.pi, 9]),
        np.array([np.pi, 5]),
    ),
    "cartpole": Setup(
        lambda x, u: 2 * x[0] ** 2 + 25 * (1 - anp.cos(x[1])) + 0.01 * x[2:] @ x[2:] + 0.1 * u @ u,
        np.array([0.8, np.pi, 1, 3]),
        np.array([0.8, np.pi, 1, 3]),
        end_of_the_track,
    ),
}


@cache
def system_of(name: str) -> System:
    """The true plant, for scoring."""
    (f, task), setup = machines.builtin(name), SETUPS[name]
    return System(setup.cost, f, -setup.box, setup.box, DISCOUNT, task.u_bounds, task.angles)


class Trial(NamedTuple):
    paths: Array  # (T + 1, S, n)
    so_far: Array  # (T + 1, S): J up to each of those states
    arrived: Array  # (S,): it ends at the goal, and has kept within the task's x_bounds all the way


def trial(name: str, control: Function, starts: Array, shove: float = 0.0) -> Trial:
    """control(k, rows) on the plant, from each of S starts."""
    system, task = system_of(name), machines.builtin(name)[1]
    steps, kick = system.steps(SECONDS), shove * np.eye(len(task.x0))[-1]

    def step(k: int, x: Array, u: Array) -> tuple[Array, Array]:
        after, r = system.step(x, u)
        return after + kick * (k == steps // 2), r

    _, x, J = zip(*rollouts(step, control, starts, steps, task.dt, DISCOUNT), strict=True)
    paths, arrived = np.array([starts, *x]), np.all(task.away(x[-1]) <= task.tolerance, axis=1)
    return Trial(paths, np.array([0 * J[0], *J]), arrived & within_bounds(name, paths))


def within_bounds(name: str, paths: Array) -> Array:
    task = machines.builtin(name)[1]
    return np.array([task.inside(path) for path in paths.swapaxes(0, 1)])


def learn(name: str, seed: int, folder: Path, say: Say) -> tuple[Any, Any, Any, list[Episode]]:
    """The single plan, the model, the policy, and every episode that the plant ran for them."""
    (f, task), setup = machines.builtin(name), SETUPS[name]
    cost, box, starts = setup.with_wall, setup.box, setup.starts
    plant, rng = batched(f, *generic_point(task)), np.random.default_rng([seed, 1])
    run = ocrl.mbrl(plant, task, seed, on_episode=lambda e: say(f"{e.seconds:.1f} s: {e.outcome}"))
    demos.write(name, run.episodes if run.interrupted else [], run.model, None, folder)
    if run.interrupted:
        raise run.episodes[-1].fault or KeyboardInterrupt
    model, data = run.model, [*run.episodes]
    limits = {"u_bounds": task.u_bounds, "angles": task.angles}
    for left in reversed(range(ROUNDS)):
        policy = deep_oc(cost, -box, box, DISCOUNT, seed, dynamics=model, say=say, **limits)
        x0 = rng.uniform(-starts, starts, (CHECKS, len(starts)))
        real, foreseen = (
            [ocrl.simulate(g, policy, task, x0=x) for x in x0] for g in (plant, model)
        )
        data += real
        error = sum(abs(a.cost / b.cost - 1) for a, b in zip(real, foreseen, strict=True)) / CHECKS
        say(f"{CHECKS} episodes under the policy: the model foresaw their cost to {error:.2%}")
        if error < WORTHWHILE or not left:
            break
        model = fit_model(data, task.dt, task.angles, Options(), rng)
    return run.controller, model, policy, data


def everywhere(name: str, seed: int, folder: Path, say: Say) -> Result:
    say(f"everywhere, {name}, seed {seed}: a model by Algorithm 3, then a policy on that model")
    plan, model, policy, data = learn(name, seed, folder, say)
    policy.save(folder / "policy.npz")
    demos.write(name, [], model, None, folder)
    task, high = machines.builtin(name)[1], SETUPS[name].starts
    starts = np.random.default_rng([seed, 2]).uniform(-high, high, (STARTS, len(high)))
    paths, (*_, costs), arrived = trial(name, lambda k, x: policy(x), starts)
    mpc = ocrl.mpc(model, replace(task, steps=task.steps // 2))
    controls = {"policy": lambda k, x: policy(x), "single plan": plan, "MPC": mpc}
    compared, shown = {}, {}
    for label, control in controls.items():
        cases = [(x0, 0.0) for x0 in starts[:COMPARED]] + [(task.x0, SHOVE)]
        with warnings.catch_warnings(action="ignore"):  # MPC's failures show in its score
            runs = [
                trial(name, lambda k, x, c=control: c(k, x[0]), x0[None], shove)
                for x0, shove in cases
            ]
        shown[label] = Trial(*map(np.hstack, zip(*runs, strict=True)))
        J, up = shown[label].so_far[-1], shown[label].arrived
        count, mean, recovers = int(up[:-1].sum()), J[:-1].mean(), bool(up[-1])
        compared[label] = {"at_goal": count, "cost": mean, "recovers": recovers}
        after = "recovers from a shove" if recovers else "is lost after a shove"
        say(f"{label}: {count} of {COMPARED} starts end at the goal, mean cost {mean:.4g}; {after}")
    seconds = sum(e.seconds for e in data)
    summary = {"success": bool(arrived.mean() >= ENOUGH), "machine": name, "seed": seed}
    summary |= {"interaction_s": seconds, "starts": STARTS, "at_goal": int(arrived.sum())}
    summary |= {"out_of_bounds": int(np.sum(~within_bounds(name, paths)))}
    summary |= {"cost": costs.mean(), "gap": policy.gap, "compared": compared}
    sentence = (
        f"After {seconds:.1f} s of interaction, the policy reached the goal from {arrived.sum()} of"
        f" {STARTS} starts, at a mean cost of {costs.mean():.4g}."
    )
    if np.isfinite(task.x_bounds).any():
        sentence += f" It left the track from {summary['out_of_bounds']} of them."

    def figures() -> Iterator[tuple[str, Any]]:
        from ocrl.commands import everywhere_plots as plots  # Matplotlib is slow to import

        yield "phase_plane", plots.phase_plane(name, system_of(name), policy, paths)
        yield "comparison", plots.comparison(system_of(name), shown)
        yield "fan", plots.fan(machines.drawing(name), paths, task)

    return Result(summary, sentence, figures)
