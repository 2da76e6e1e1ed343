"""The experiments that Lutter and Peters announce in section 1.4, and two that lead up to them.

Each of `lqr`, `navigate`, `obstacle` and `arm` trains a policy, measures it, and returns a `Demo`.
"""

import time
from dataclasses import dataclass, field
from typing import Any

import autograd.numpy as anp
import numpy as np
from scipy.linalg import solve_continuous_are

from ocrl.dynamics import Array, Function
from ocrl.extensions import Say
from ocrl.extensions.functions.batching import batched
from ocrl.extensions.policies.objective import Objective
from ocrl.extensions.policies.paths import PathOptimiser, best_paths
from ocrl.extensions.policies.policy import FullPolicy
from ocrl.extensions.policies.self_check import rollout_costs
from ocrl.extensions.policies.systems import rollouts
from ocrl.extensions.policies.training import deep_oc

DISCOUNT = 0.5  # lambda, per second
DT, STEPS = 0.05, 160  # of the simulations
TIMES = DT * np.arange(STEPS)
DRAWS = 100  # of noise: they settle a difference between controllers to about 1%
PLANE = np.full(2, -2.0), np.full(2, 2.0)
GOALS = np.array([[-1.0, 0.0], [1.0, 0.0]])
START = np.array([0.05, 1.5])  # just right of the ridge between the goals
JOINTS = np.array([-1.8, 0.5]), np.array([0.3, 2.5])
POSE = np.array([-1.5, 2.2])  # the arm's start
TARGETS = np.array([0.9, -0.5]), np.array([1.7, 0.5])
CIRCLE = [1.3, 0.0] + 0.35 * np.column_stack([np.cos(TIMES), np.sin(TIMES)])  # the moving target


@dataclass(frozen=True, eq=False)
class Demo:
    """What an experiment found."""

    policy: FullPolicy
    achieved: bool
    finding: str
    summary: dict[str, Any]  # plain numbers and text
    data: dict[str, Any] = field(repr=False)  # the arrays that the figures show

    @property
    def sentence(self) -> str:
        runs_away = "The policy runs away from the goal: training ended in a wrong minimum of (11)."
        return runs_away if self.policy.gap > 100 else self.finding


# ---- The tasks


def bowl_cost(q: Array, v: Array) -> Array:
    return q @ q + v @ v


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
    say("lqr: (11) as printed, on q^2 + v^2 in one dimension, from 12 seeds")
    plain = [deep_oc(bowl_cost, -1, 1, DISCOUNT, seed + i, paper=True) for i in range(12)]
    right, data = [p.gap < 0.01 for p in plain], {"K": K, "learned": learned, "plain": plain}
    sentence = (
        f"The policy's relative error against the Riccati solution is {error:.0e}. In one"
        f" dimension, (11) as printed found the optimum from {sum(right)} of {len(right)} seeds."
    )
    summary = {"policy_error": error, "gain": learned.tolist(), "riccati_gain": K.tolist()}
    q = np.eye(3) / 2  # under v = -Kq, the feedback law (2) is u = K K q
    miss = np.linalg.norm(policy.acceleration(q) - q @ (K @ K).T) / np.linalg.norm(q @ (K @ K).T)
    summary["acceleration_error"] = float(miss)
    return Demo(policy, error < 0.003, sentence, summary | {"as_printed_optimal": right}, data)


def navigate(seed: int, paper: bool, say: Say, noise: float = 0.5) -> Demo:
    """Section 1.4: two goals, and noise that can change which of them is better."""
    say(f"navigate: training for two goals under noise {noise:g}")
    policy = deep_oc(navigate_cost, *PLANE, DISCOUNT, seed, 0 if paper else noise, paper, say=say)
    objective = Objective(navigate_cost, *PLANE, 2, DISCOUNT)
    say(f"navigate: simulating three controllers on the same {DRAWS} draws of noise")
    kicks = noise * np.sqrt(DT) * np.random.default_rng(seed).normal(size=(STEPS, DRAWS, 2))
    track, gain = tracker(objective, kicks)
    laws = {"policy": follower(policy), "tracker": track, "replanning": replanner(objective, GOALS)}
    runs = {name: simulate(objective, law, START, kicks) for name, law in laws.items()}
    costs = {name: float(run.costs.mean()) for name, run in runs.items()}
    seconds = {name: simulate(objective, laws[name], START, kicks[:, :1]).seconds for name in laws}
    more = {name: cost / costs["policy"] - 1 for name, cost in costs.items()}
    sentence = (
        f"Under noise {noise:g} the policy costs {costs['policy']:.3f}. Against that, one plan with"
        f" its best tracker costs {more['tracker']:+.1%}, and replanning {more['replanning']:+.1%}"
        f" at {seconds['replanning'] / seconds['policy']:.0f} times the time a step."
    )
    summary = {"noise": noise, "cost": costs, "tracker_gain": gain, "seconds_per_step": seconds}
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
    followed = simulate(objective, follower(policy), starts[shown], np.zeros((STEPS, 8, 2)))
    data = _flow(objective, policy, 1) | {"goals": GOALS[1:], "followed": followed.q}
    sentence = (
        f"From {len(starts)} starts the policy costs {mean:+.3%} against trajectories optimised"
        f" one by one, and {worst:+.2%} at worst."
    )
    summary = {"mean_gap": mean, "worst_gap": worst}
    achieved = mean < 0.003 and worst < 0.02
    return Demo(policy, achieved, sentence, summary, data | {"best": best.q[shown]})


def arm(seed: int, paper: bool, say: Say) -> Demo:
    """The robotic task: the target is an input of the policy, and moves during execution."""
    say("arm: training for every pose and every target")
    policy = deep_oc(arm_cost, *JOINTS, DISCOUNT, seed, paper=paper, extra=TARGETS, say=say)
    say("arm: following a moving target, with the policy and by replanning")
    low, high = np.hstack([JOINTS, TARGETS])
    objective = Objective(arm_cost, low, high, 2, DISCOUNT)
    laws = {"policy": follower(policy), "replanning": replanner(objective, POSE[None])}
    runs = {name: follow_target(objective, law) for name, law in laws.items()}
    costs = {name: float(run.costs[0]) for name, run in runs.items()}
    seconds = {name: run.seconds for name, run in runs.items()}
    more = costs["policy"] / costs["replanning"] - 1
    sentence = (
        f"The policy costs {policy.gap:+.4%} against direct optimisation for a fixed target, and"
        f" {more:+.2%} against replanning for a moving one, which takes"
        f" {seconds['replanning'] / seconds['policy']:.0f} times as long a step."
    )
    summary = {"mean_gap": policy.gap, "cost": costs, "seconds_per_step": seconds}
    poses = {name: batched(links, START)(run.q[:, 0]) for name, run in runs.items()}
    misses = {name: np.linalg.norm(p[:, 1] - CIRCLE, axis=1) for name, p in poses.items()}
    data = {"t": TIMES, "target": CIRCLE, "poses": poses, "misses": misses}
    return Demo(policy, policy.gap < 0.0005 and more < 0.005, sentence, summary, data)


# ---- Measurements


def learn_lqr(
    Q: Array, R: Array, discount: float, seed: int, paper: bool, say: Say
) -> tuple[FullPolicy, Array, float]:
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
    return float(costs.mean() / best.mean() - 1), float(np.max((costs / best)[best > 0.1]) - 1)


def _flow(objective: Objective, policy: FullPolicy, across: int) -> dict[str, Any]:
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
    seconds: float  # that the controller takes a step: the median


def simulate(objective: Objective, law: Function, start: Array, kicks: Array, z: Any = ()) -> Run:
    """dq = v dt + kicks (steps, S, n), with v = law(k, x) for rows x = (q, z[k])."""
    seconds = []

    def inputs(k: int, q: Array) -> Array:
        return np.hstack([q, np.tile(z[k], (len(q), 1))]) if len(z) else q

    def timed_law(k: int, q: Array) -> Array:
        x = inputs(k, q)
        before = time.perf_counter()  # the process clock can be too coarse for one step
        v = law(k, x)
        seconds.append(time.perf_counter() - before)
        return v

    def step(k: int, q: Array, v: Array) -> tuple[Array, Array]:
        return q + DT * v + kicks[k], objective.rows(inputs(k, q), v)

    first = np.broadcast_to(start, kicks[0].shape)
    _, q, J = zip(*rollouts(step, timed_law, first, len(kicks), DT, DISCOUNT), strict=True)
    return Run(np.array([first, *q[:-1]]), J[-1], float(np.median(seconds)))


def follow_target(objective: Objective, law: Function) -> Run:
    """The arm under a law that sees only where the target is now."""
    return simulate(objective, law, POSE, np.zeros((STEPS, 1, 2)), CIRCLE)


# ---- The controllers


def follower(policy: FullPolicy) -> Function:
    return lambda k, x: policy.rows(x)


def replanner(objective: Objective, ends: Array) -> Function:
    """The law that optimises a path afresh at every step, from a guess towards each of `ends`."""
    optimiser = PathOptimiser(objective, terms=6)
    return lambda k, x: optimiser.best_of(x, optimiser.guess(ends - x[:, None, :2]))[0].v[:, 0]


def tracker(objective: Objective, kicks: Array) -> tuple[Function, float]:
    """The law that tracks the best path from START, and its gain: the best for these very kicks."""
    best = best_paths(objective, START[None], np.random.default_rng(0))
    path = np.column_stack([np.interp(DT * np.arange(STEPS + 1), best.t, q) for q in best.q[0].T])

    def law(gain: float) -> Function:
        return lambda k, q: (path[k + 1] - path[k]) / DT - gain * (q - path[k])

    gain = min(
        np.arange(41) / 20, key=lambda g: simulate(objective, law(g), START, kicks).costs.sum()
    )
    return law(gain), float(gain)
