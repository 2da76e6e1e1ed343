"""The experiments that Lutter and Peters announce in section 1.4, and two that lead up to them.

Each of `lqr`, `navigate`, `obstacle` and `arm` trains a policy, measures it, and returns a `Demo`.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import autograd.numpy as anp
import numpy as np
from scipy.linalg import solve_continuous_are

from ocrl.deep_oc import Policy, deep_oc, residual
from ocrl.extensions.planning import ilqr
from ocrl.extensions.policy_check import Objective, PathOptimiser, best_paths, rollout_costs
from ocrl.support import Array, Function
from ocrl.support.arguments import vector
from ocrl.support.batching import batched
from ocrl.support.problem import Problem
from ocrl.support.task import Task

DISCOUNT = 0.5  # lambda, per second
DT, STEPS = 0.05, 160  # of the simulations
PLANE = np.full(2, -2.0), np.full(2, 2.0)
GOALS = np.array([[-1.0, 0.0], [1.0, 0.0]])
START = np.array([0.05, 1.5])  # just right of the ridge between the goals
JOINTS = np.array([-1.8, 0.5]), np.array([0.3, 2.5])
TARGETS = np.array([0.9, -0.5]), np.array([1.7, 0.5])
RUNS_AWAY = "The policy runs away from the goal: training ended in a wrong minimum of (11)."

Say = Callable[[str], None]


@dataclass(frozen=True, eq=False)
class Demo:
    """What an experiment found."""

    policy: Policy
    achieved: bool
    sentence: str
    summary: dict[str, Any]  # plain numbers and text
    data: dict[str, Any] = field(repr=False)  # the arrays that the figures show


# ---- The tasks


def navigate_cost(q: Array, v: Array) -> Array:
    """Two equally good goals at (-1, 0) and (1, 0), where the cost is 0."""
    s = 1 + q @ q
    return s / 2 - 2 * q[0] ** 2 / s + v @ v


def obstacle_cost(q: Array, v: Array) -> Array:
    """A goal at (1, 0), and a hill at (-0.5, 0) to pass on either side."""
    hill = 10 * anp.exp(-anp.sum((q - np.array([-0.5, 0.0])) ** 2) / 0.18)
    return anp.sum((q - GOALS[1]) ** 2) + hill + v @ v


def links(q: Array) -> Array:
    """The elbow and the hand (2, 2) of an arm with two unit links and joint angles q."""
    elbow = anp.array([anp.cos(q[0]), anp.sin(q[0])])
    return anp.array([elbow, elbow + anp.array([anp.cos(q[0] + q[1]), anp.sin(q[0] + q[1])])])


def arm_cost(q: Array, v: Array, target: Array) -> Array:
    return anp.sum((links(q)[1] - target) ** 2) + 0.5 * v @ v


# ---- The experiments


def lqr(seed: int, paper: bool, say: Say) -> Demo:
    """A quadratic cost, for which the optimal policy is known, and so are the wrong roots."""
    say("lqr: training on a quadratic cost in 3 dimensions")
    Q, R = np.array([[2, 0.8, 0], [0.8, 1, -0.3], [0, -0.3, 0.5]]), np.diag([1, 0.5, 2])
    policy, K, error = learn_lqr(Q, R, DISCOUNT, seed, paper, say)
    learned = (policy(-np.eye(3) / 2) - policy(np.eye(3) / 2)).T

    def cost(q: Array, v: Array) -> Array:
        return q @ q + v @ v

    say("lqr: (11) as printed, on q^2 + v^2 in one dimension, from 12 seeds")
    q, gains = np.linspace(-1, 1, 41)[:, None], np.linspace(-2, 1.5, 351)
    plain = [deep_oc(cost, -1, 1, DISCOUNT, seed + i, paper=True) for i in range(12)]
    right = [bool(p.gap < 0.01) for p in plain]
    linear = batched(lambda k, q: residual(cost, lambda q: -k * q, q, DISCOUNT), q[0], q[0])
    data = {
        "K": K,
        "learned": learned,
        "gains": gains,
        "loss": np.array([np.mean(linear(k, q) ** 2) for k in gains[:, None]]),
        "roots": np.sort(np.roots([1, DISCOUNT, -1])),
        "q": q[:, 0],
        "plain": [p(q)[:, 0] for p in plain],
        "right": right,
    }
    sentence = (
        f"The policy's relative error against the Riccati solution is {error:.0e}. In one"
        f" dimension, (11) as printed found the optimum from {sum(right)} of {len(right)} seeds."
    )
    summary = {"policy_error": error, "gain": learned.tolist(), "riccati_gain": K.tolist()}
    return Demo(policy, error < 0.003, sentence, summary | {"as_printed_optimal": right}, data)


def navigate(seed: int, paper: bool, say: Say, noise: float = 0.5) -> Demo:
    """Section 1.4: two goals, and noise that can change which of them is better."""
    if vector("noise", noise, 1) < 0:
        raise ValueError(f"noise must be at least 0, not {noise!r}")
    say(f"navigate: training for two goals under noise {noise:g}")
    policy = deep_oc(navigate_cost, *PLANE, DISCOUNT, seed, 0 if paper else noise, paper, say=say)
    objective = Objective(navigate_cost, *PLANE, 2, DISCOUNT)
    kicks = noise * np.sqrt(DT) * np.random.default_rng(seed).normal(size=(STEPS, 300, 2))
    kicks = kicks if noise else kicks[:, :1]
    say(f"navigate: simulating three controllers on the same {kicks.shape[1]} draws of noise")
    others, gain = baselines(objective, kicks)
    controllers = {"policy": lambda k, q: policy(q), **others}
    runs, costs, seconds = {}, {}, {}
    say(f"{'controller':<12}{'mean cost':>10}{'ms a step':>11}")
    for name, law in controllers.items():
        runs[name] = simulate(objective, law, START, kicks)
        costs[name] = float(runs[name].costs.mean())
        seconds[name] = simulate(objective, law, START, kicks[:, :1]).seconds
        say(f"{name:<12}{costs[name]:>10.4g}{1e3 * seconds[name]:>11.3f}")
    by_ilqr = replan_with_ilqr(objective, START, kicks[:, :1])
    say(f"replanning with warm-started iLQR takes {1e3 * by_ilqr.seconds:.1f} ms a step")
    faster = min(seconds["replanning"], by_ilqr.seconds) / seconds["policy"]
    more = {name: cost / costs["policy"] - 1 for name, cost in costs.items()}
    sentence = (
        f"Under noise {noise:g} the policy costs {costs['policy']:.3f}. Against that, one plan with"
        f" its best tracker costs {more['tracker']:+.1%}, and replanning {more['replanning']:+.1%}"
        f" at {faster:.0f} times the time a step."
    )
    sentence = sentence if more["tracker"] > -0.99 else RUNS_AWAY
    summary = {"noise": float(noise), "cost": costs, "tracker_gain": gain}
    summary["seconds_per_step"] = seconds | {"replanning_with_ilqr": by_ilqr.seconds}
    data = _flow(objective, policy, 0) | {"goals": GOALS, "runs": runs}
    return Demo(policy, min(more.values()) > -0.01, sentence, summary, data)


def obstacle(seed: int, paper: bool, say: Say) -> Demo:
    """One goal behind a hill: the policy jumps where the way round changes sides."""
    say("obstacle: training for a goal behind a hill")
    policy = deep_oc(obstacle_cost, *PLANE, DISCOUNT, seed, paper=paper, say=say)
    objective, starts = Objective(obstacle_cost, *PLANE, 2, DISCOUNT), grid(10)
    say(f"obstacle: optimising a trajectory from each of {len(starts)} starts")
    best = best_paths(objective, starts, np.random.default_rng(seed), guesses=6, terms=24)
    mean, worst = gaps(rollout_costs(objective, policy.rows, starts), best.costs)
    shown = [0, 3, 4, 5, 6, 9, 21, 28]
    followed = simulate(objective, lambda k, q: policy(q), starts[shown], np.zeros((STEPS, 8, 2)))
    data = _flow(objective, policy, 1) | {"goals": GOALS[1:], "followed": followed.q}
    sentence = (
        f"From {len(starts)} starts the policy costs {mean:+.3%} against trajectories optimised"
        f" one by one, and {worst:+.2%} at worst."
    )
    sentence = sentence if mean < 100 else RUNS_AWAY
    summary = {"mean_gap": mean, "worst_gap": worst}
    achieved = mean < 0.003 and worst < 0.02
    return Demo(policy, achieved, sentence, summary, data | {"best": best.q[shown]})


def arm(seed: int, paper: bool, say: Say) -> Demo:
    """The robotic task: the target is an input of the policy, and moves during execution."""
    say("arm: training for every pose and every target")
    policy = deep_oc(arm_cost, *JOINTS, DISCOUNT, seed, paper=paper, extra=TARGETS, say=say)
    say("arm: following a moving target, with the policy and by replanning with iLQR")
    runs = {"policy": follow_target(policy), "replanning": follow_target(None)}
    costs = {name: float(run.costs[0]) for name, run in runs.items()}
    seconds = {name: run.seconds for name, run in runs.items()}
    more = costs["policy"] / costs["replanning"] - 1
    sentence = (
        f"The policy costs {policy.gap:+.4%} against direct optimisation for a fixed target, and"
        f" {more:+.2%} against replanning for a moving one, which takes"
        f" {seconds['replanning'] / seconds['policy']:.0f} times as long a step."
    )
    sentence = sentence if policy.gap < 100 else RUNS_AWAY
    summary = {"mean_gap": _finite(policy.gap), "cost": costs, "seconds_per_step": seconds}
    poses = {name: batched(links, START)(run.q[:, 0]) for name, run in runs.items()}
    misses = {name: np.linalg.norm(p[:, 1] - moving_target(), axis=1) for name, p in poses.items()}
    data = {"t": DT * np.arange(STEPS), "target": moving_target(), "poses": poses, "misses": misses}
    return Demo(policy, policy.gap < 0.0005 and more < 0.005, sentence, summary, data)


# ---- Measurements


def learn_lqr(
    Q: Array, R: Array, discount: float, seed: int, paper: bool, say: Say
) -> tuple[Policy, Array, float]:
    """A policy for q'Qq + v'Rv, the optimal gain K of v = -Kq, and the policy's relative error."""
    one, identity = np.ones(len(Q)), np.eye(len(Q))
    policy = deep_oc(
        lambda q, v: q @ Q @ q + v @ R @ v, -one, one, discount, seed, paper=paper, say=say
    )
    K = np.linalg.solve(R, solve_continuous_are(-discount / 2 * identity, identity, Q, R))
    q = np.random.default_rng(seed).uniform(-1, 1, (1000, len(Q)))
    return policy, K, float(np.linalg.norm(policy(q) + q @ K.T) / np.linalg.norm(q @ K.T))


def grid(count: int, edge: float = 1.9) -> Array:
    """count^2 points that cover the plane, with y running fastest."""
    axis = np.linspace(-edge, edge, count)
    return np.stack(np.meshgrid(axis, axis, indexing="ij"), axis=-1).reshape(-1, 2)


def gaps(costs: Array, best: Array) -> tuple[float, float]:
    """The mean gap, and the worst over the starts that are not already at a goal."""
    return _finite(costs.mean() / best.mean() - 1), _finite(np.max((costs / best)[best > 0.1]) - 1)


def _finite(gap: float) -> float:
    """A policy that runs away has an infinite gap, which JSON cannot hold."""
    return float(min(gap, 1e9))


def _flow(objective: Objective, policy: Policy, across: int) -> dict[str, Any]:
    """The cost and the velocity on a grid, and the ridge: where paths part along one axis."""
    q = grid(200, 2.0)
    cost, v = objective.rows(q, np.zeros(2)).reshape(200, 200), policy(q).reshape(200, 200, 2)
    q = q.reshape(200, 200, 2)
    along, side = np.moveaxis(q, across, 0), np.moveaxis(v[..., across], across, 0)
    ridge = ((along[:-1] + along[1:]) / 2)[(side[:-1] < 0) & (side[1:] >= 0)]
    return {"q": q, "cost": cost, "v": v, "ridge": ridge}


@dataclass(frozen=True, eq=False)
class Run:
    """A controller on S draws of noise."""

    q: Array  # (steps, S, n)
    costs: Array  # (S,): J up to the end of the simulation
    seconds: float  # of CPU time that the controller takes a step


def simulate(objective: Objective, law: Function, start: Array, kicks: Array, z: Any = None) -> Run:
    """dq = v dt + kicks (steps, S, n), with v = law(k, q) for rows q, and extra inputs z[k]."""
    q, costs, seconds = np.empty(kicks.shape), np.zeros(kicks.shape[1]), 0.0
    now = start + 0 * kicks[0]
    for k, kick in enumerate(kicks):
        before = time.process_time()
        v = law(k, now)
        seconds += time.process_time() - before
        x = now if z is None else np.hstack([now, np.tile(z[k], (len(now), 1))])
        costs += DT * np.exp(-DISCOUNT * k * DT) * objective.rows(x, v)
        q[k], now = now, now + DT * v + kick
    return Run(q, costs, seconds / len(kicks))


def moving_target() -> Array:
    """(STEPS, 2): a circle at 1 rad/s."""
    t = DT * np.arange(STEPS)
    return np.array([1.3, 0.0]) + 0.35 * np.column_stack([np.cos(t), np.sin(t)])


def follow_target(policy: Policy | None) -> Run:
    """The arm under a policy, or under replanning. Both see only where the target is now."""
    low, high = np.hstack([JOINTS, TARGETS])
    objective, z = Objective(arm_cost, low, high, 2, DISCOUNT), moving_target()
    start, still = np.array([-1.5, 2.2]), np.zeros((STEPS, 1, 2))
    if policy is None:
        return replan_with_ilqr(objective, start, still, z)
    return simulate(objective, lambda k, q: policy(q, z[k]), start, still, z)


# ---- The planning baselines


def baselines(objective: Objective, kicks: Array) -> tuple[dict[str, Function], float]:
    """The laws that track one plan and that replan, for `navigate`, and the tracker's gain.

    The gain is the best one for these very kicks. Replanning weighs both goals at every step, and
    uses the optimiser that takes all draws at once: iLQR needs seconds for each draw.
    """
    plan = ilqr(*planning_problem(objective, START, np.empty(0)))
    t, path = plan.x[:, -1], plan.x[:, :-1]
    planned = np.column_stack([np.interp(DT * np.arange(STEPS + 1), t, q) for q in path.T])
    optimiser = PathOptimiser(objective, terms=6)

    def tracker(gain: float) -> Function:
        return lambda k, q: (planned[k + 1] - planned[k]) / DT - gain * (q - planned[k])

    def replan(k: int, q: Array) -> Array:
        return optimiser.best_of(q, optimiser.guess(GOALS - q[:, None]))[0].v[:, 0]

    gains = np.arange(41) / 20
    costs = [simulate(objective, tracker(gain), START, kicks).costs.mean() for gain in gains]
    gain = float(gains[np.argmin(costs)])
    return {"tracker": tracker(gain), "replanning": replan}, gain


def planning_problem(objective: Objective, q: Array, z: Array) -> tuple[Function, Task]:
    """(1) for a planner: the state is (q, t), and 32 steps that lengthen with t cover 17 s."""

    def f(x: Array, v: Array) -> Array:
        return x + (0.01 + 0.2 * x[-1]) * anp.concatenate([v, np.ones(1)])

    def cost(x: Array, v: Array) -> Array:
        step = f(x, v) - x
        middle = x + step / 2
        return step[-1] * anp.exp(-DISCOUNT * middle[-1]) * objective.cost(middle[:-1], v, z)

    x0 = np.append(q, 0)
    return f, Task(
        x0=x0, goal=x0, dt=DT, steps=32, controls=len(q), cost=cost, final_cost=lambda x: 0 * x[0]
    )


def replan_with_ilqr(objective: Objective, start: Array, kicks: Array, z: Any = None) -> Run:
    """Replan from the last plan at every step of one draw.

    The time leaves out checking and recording the functions, which need be done only once.
    """
    guess, inputs = None, np.empty((len(kicks), 0)) if z is None else z

    def law(k: int, q: Array) -> Array:
        nonlocal guess
        guess = ilqr(*planning_problem(objective, q[0], inputs[k]), guess).u
        return guess[:1]

    def set_up(k: int, q: Array) -> Array:
        Problem(*planning_problem(objective, q[0], inputs[k]))
        return 0 * q

    run = simulate(objective, law, start, kicks, z)
    overhead = simulate(objective, set_up, start, kicks[:20], z).seconds
    return Run(run.q, run.costs, run.seconds - overhead)
