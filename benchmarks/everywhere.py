"""Deep Optimal Control with dynamics, through the public calls with defaults. Prints a table.

python benchmarks/everywhere.py [part ...] [--seeds N]   # linear pendulum black_box step cartpole
"""

import argparse
import resource
import sys
import time
from dataclasses import replace
from itertools import product
from typing import Any

import autograd.numpy as anp
import numpy as np
from policies import row, span, table, timed
from scipy import sparse
from scipy.linalg import solve_discrete_are

import ocrl
from ocrl.commands import machines
from ocrl.commands.everywhere import DISCOUNT, SETUPS, system_of, trial
from ocrl.dynamics import Array, Function

SEEDS = range(10)
NODES, COARSE, FINE, SWEEPS = 301, 15, 71, 300  # of the grid: a side, controls twice, iterations


def report(task: str, target: str, measured: str, seconds: Any, met: Any) -> None:
    missed = ", ".join(str(seed) for seed, ok in zip(SEEDS, met, strict=True) if not ok)
    row(task, target, measured, span(seconds, ".1f"), missed or "none")


def random_lqr(n: int, m: int, seed: int, dt: float = 0.05) -> tuple[Function, Function, Array]:
    """A random cost and linear plant, often unstable, and the gain of their optimal u = -Kx."""
    rng = np.random.default_rng([n, m, seed])
    A, B = np.eye(n) + dt * rng.normal(size=(n, n)), dt * rng.normal(size=(n, m))
    Q, R = (
        M @ M.T / len(M) + 0.1 * np.eye(len(M)) for M in (rng.normal(size=(k, k)) for k in (n, m))
    )
    root = np.exp(-DISCOUNT * dt / 2)
    P = solve_discrete_are(root * A, root * B, dt * Q, dt * R)
    K = np.linalg.solve(dt * R / root**2 + B.T @ P @ B, B.T @ P @ A)

    def f(x: Array, u: Array) -> Array:
        return A @ x + B @ u

    f.dt = dt
    return lambda x, u: x @ Q @ x + u @ R @ u, f, K


def lqr_error(n: int, m: int, seed: int) -> float:
    cost, f, K = random_lqr(n, m, seed)
    x = np.random.default_rng(0).uniform(-1, 1, (1000, n))
    try:
        policy = ocrl.deep_oc(cost, -np.ones(n), np.ones(n), seed=seed, dynamics=f)
    except ValueError:
        return np.inf
    return np.linalg.norm(policy(x) + x @ K.T) / np.linalg.norm(x @ K.T)


def linear() -> None:
    for n, m in [(2, 1), (3, 2), (4, 1)]:
        errors, seconds = np.transpose([timed(lqr_error, n, m, seed) for seed in SEEDS])
        name = f"Linear plants, n = {n}, m = {m}"
        report(name, "policy error < 1%", span(errors, ".3%"), seconds, errors < 0.01)


def learned(name: str, seed: int) -> Any:
    (f, task), (cost, high, _) = machines.builtin(name), SETUPS[name]
    limits = {"u_bounds": task.u_bounds, "angles": task.angles}
    return ocrl.deep_oc(cost, -high, high, seed=seed, dynamics=f, **limits)


def grid_policy(name: str) -> Function:
    """Value iteration with bilinear interpolation, and the control that is greedy for its V."""
    system, corners = system_of(name), np.array([*product([0, 1], repeat=2)])

    def options(x: Array, count: int) -> tuple[Array, Function]:
        u = np.linspace(*system.bounds, count)
        after, r = system.step(np.tile(x, (count, 1)), np.repeat(u, len(x), axis=0))
        at = (system.wrapped(after) - system.low) / (2 * system.half) * (NODES - 1)
        share, cell = np.modf(at.clip(0, NODES - 1 - 1e-9)[:, None])
        weights = np.where(corners, share, 1 - share).prod(axis=2).ravel()
        nodes = ((cell.astype(int) + corners) @ [NODES, 1]).ravel()
        P = sparse.csr_array((weights, nodes, 4 * np.arange(len(r) + 1)), (len(r), NODES**2))
        gamma = np.exp(-DISCOUNT * system.dt)
        return u, lambda V: (r * system.dt + gamma * (P @ V)).reshape(count, -1)

    nodes = np.array([*product(*np.linspace(system.low, system.high, NODES).T)])
    Q, V = options(nodes, COARSE)[1], np.zeros(len(nodes))
    for _ in range(SWEEPS):
        V = Q(V).min(axis=0)

    def policy(x: Array) -> Array:
        u, Q = options(x, FINE)
        return u[Q(V).argmin(axis=0)]

    return policy


def against(name: str, starts: Array, best: float) -> tuple[Array, Array, Array]:
    """For each seed: the share of the starts that end at the goal, the gap, and the CPU time."""
    results = []
    for seed in SEEDS:
        policy, seconds = timed(learned, name, seed)
        _, costs, arrived = trial(name, lambda k, x, policy=policy: policy(x), starts)
        results.append((arrived.mean(), costs.mean() / best - 1, seconds))
    return tuple(np.transpose(results))


def starts_of(name: str, count: int) -> Array:
    high = SETUPS[name].starts
    return np.random.default_rng(0).uniform(-high, high, (count, len(high)))


def pendulum() -> None:
    starts, grid = starts_of("pendulum", 1000), grid_policy("pendulum")
    best = trial("pendulum", lambda k, x: grid(x), starts)[1].mean()
    up, gaps, seconds = against("pendulum", starts, best)
    measured = f"{span(up, '.1%')} upright; {span(gaps, '+.2%')} on the grid's {best:.4f}"
    met = (up == 1) & (gaps < 0.01) & (seconds <= 10)
    report("Pendulum, true dynamics", "all upright; within 1%; 10 s", measured, seconds, met)


def cartpole() -> None:
    (f, task), cost, starts = (
        machines.builtin("cartpole"),
        SETUPS["cartpole"].cost,
        starts_of("cartpole", 40),
    )

    def discounted(x: Array, u: Array, k: int) -> Array:
        return np.exp(-DISCOUNT * task.dt * k) * task.dt * cost(x, u)

    def planned(x0: Array) -> float:
        """The best of iLQR's plan, and of collocation's to the upright pose on either side."""
        free = {"x_bounds": None, "final_cost": None, "angles": (), "cost": discounted}
        own = replace(task, x0=x0, steps=300, **free)
        sides = [replace(own, goal=[0, turns * 2 * np.pi, 0, 0]) for turns in (0, np.sign(x0[1]))]
        plans = [ocrl.collocation(f, side, tolerance=1e-4) for side in sides]
        return min(p.cost for p in [ocrl.ilqr(f, own, tolerance=1e-4), *plans])

    best = np.mean([planned(x0) for x0 in starts])
    gaps, up, seconds = [], [], []
    for seed in SEEDS:
        policy, s = timed(learned, "cartpole", seed)
        gaps.append(trial("cartpole", lambda k, x, p=policy: p(x), starts)[1].mean() / best - 1)
        up.append(
            trial("cartpole", lambda k, x, p=policy: p(x), starts_of("cartpole", 1000))[2].mean()
        )
        seconds.append(s)
    measured = f"{span(up, '.1%')} at the goal; {span(gaps, '+.1%')} on planning's {best:.3f}"
    met = (np.array(up) >= 0.95) & (np.array(gaps) < 0.1) & (np.array(seconds) <= 90)
    report("Cart-pole, true dynamics", "95% at the goal; within 10%; 90 s", measured, seconds, met)


def from_gymnasium(env: Any, seed: int) -> tuple[Any, int]:
    """As in examples/gymnasium_plant.py: the policy, and how many steps the plant took for it."""
    steps = []

    def cost(x: Array, u: Array) -> Array:
        return x[0] ** 2 + 0.1 * x[1] ** 2 + 0.001 * anp.sum(u**2)

    def reset(episode: Any = None) -> None:
        env.reset(seed=0)
        env.unwrapped.state = np.array([np.pi, 0.0])

    def plant(x: Array, u: Array) -> Array:
        steps.append(u)
        return state(env.step(u.astype(np.float32))[0])

    limits = {"u_bounds": (-2, 2), "angles": [0]}
    ends = {
        "x0": [np.pi, 0],
        "goal": [0, 0],
        "final_cost": lambda x: 100 * x[0] ** 2 + 10 * x[1] ** 2,
    }
    reset()
    task = ocrl.Task(dt=0.05, steps=100, cost=cost, **ends, **limits)
    model = ocrl.mbrl(plant, task, seed, on_episode=reset, max_episodes=5).model
    policy = ocrl.deep_oc(cost, [-np.pi, -1], [np.pi, 1], 0.1, seed, dynamics=model, **limits)
    return policy, len(steps)


def state(observation: Array) -> Array:
    cos, sin, rate = observation.astype(float)
    return np.array([np.arctan2(sin, cos), rate])


def black_box() -> None:
    import gymnasium

    env, results = gymnasium.make("Pendulum-v1"), []
    for seed in SEEDS:
        (policy, steps), seconds = timed(from_gymnasium, env, seed)
        cost, upright = 0.0, 0
        for reset in range(100):
            observation, _ = env.reset(seed=reset)
            for _ in range(200):
                observation, reward, *_ = env.step(policy(state(observation)))
                cost -= reward / 100
            upright += np.all(np.abs(state(observation)) < [0.15, 0.5])
        results.append((steps, upright, cost, seconds))
    steps, up, cost, seconds = np.transpose(results)
    measured = f"{span(steps, '.0f')} steps; {span(up, '.0f')} upright; cost {span(cost, '.1f')}"
    met = (steps <= 600) & (up == 100) & (cost <= 136.9) & (seconds <= 30)
    report(
        "Pendulum-v1, a black box", "600 steps; 100 upright; 136.9; 30 s", measured, seconds, met
    )


def step() -> None:
    """The median over a swing-up, against MPC that looks only 20 steps ahead."""

    def median(control: Function) -> float:
        x, seconds = task.x0, []
        for k in range(task.steps):
            before = time.perf_counter()
            u = control(k, x)
            seconds.append(time.perf_counter() - before)
            x = f(x, u)
        return 1e3 * np.median(seconds)

    (f, task), policy = machines.builtin("pendulum"), learned("pendulum", 0)
    ours, mpc = median(lambda k, x: policy(x)), median(ocrl.mpc(f, replace(task, steps=20)))
    measured = f"{ours:.3f} ms against {mpc:.2f} ms: {mpc / ours:.0f} times less"
    row("Time per step, pendulum, seed 0", "10 times less than MPC", measured, "", "")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (linear, pendulum, black_box, step, cartpole)}
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--seeds", type=int, default=len(SEEDS))
    arguments = parser.parse_args()
    SEEDS = range(arguments.seeds)
    table("Task", "Target", "Measured", "CPU s", "Seeds that miss")
    for name in arguments.parts:
        parts[name]()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"\nPeak memory: {peak / (2**20 if sys.platform == 'darwin' else 2**10):.0f} MB")
