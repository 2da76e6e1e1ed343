"""Deep Optimal Control with dynamics, through the public calls with defaults. Prints a table.

python benchmarks/everywhere.py [part ...] [--seeds N]

The parts are linear, slow_mode, pendulum, black_box, step and cartpole.
"""

import argparse
import time
from dataclasses import replace
from itertools import product
from typing import Any

import autograd.numpy as anp
import numpy as np
from policies import MISSED, missed, peak_memory, row, span, table, timed, who_missed
from scipy import sparse
from scipy.linalg import expm, solve_discrete_are

import ocrl
from ocrl.commands import machines
from ocrl.commands.everywhere import DISCOUNT, SETUPS, system_of, trial
from ocrl.dynamics import Array, Function

SEEDS, RESETS = range(10), 2000
NODES, COARSE, FINE, SWEEPS = 301, 15, 71, 300  # of the grid: a side, controls twice, iterations


def report(task: str, target: str, measured: str, seconds: Any, misses: str) -> None:
    row(task, target, measured, span(seconds, ".1f"), misses)


def missed_which(met: dict[str, Array]) -> str:
    """Which seeds miss which of several targets. `met` has, for each target, a truth a seed."""
    unmet = {target: ok for target, ok in met.items() if not ok.all()}
    if len(unmet) == 1:
        [(target, ok)] = unmet.items()
        return f"{who_missed(ok)}, but only {target}"
    clauses = [
        f"{who_missed(ok)} {'misses' if np.sum(~ok) == 1 else 'miss'} {target}"
        for target, ok in unmet.items()
    ]
    return ", and ".join(clauses) or "none"


def share_of(shares: Array, form: str) -> str:
    return "all" if np.all(shares == 1) else span(shares, form)


def random_lqr(n: int, m: int, seed: int, dt: float = 0.05) -> tuple[Function, Function, Array]:
    """A random cost and linear plant, often unstable, and the gain of their optimal u = -Kx."""
    rng = np.random.default_rng([n, m, seed])
    A, B = np.eye(n) + dt * rng.normal(size=(n, n)), dt * rng.normal(size=(n, m))
    Q, R = (
        M @ M.T / len(M) + 0.1 * np.eye(len(M)) for M in (rng.normal(size=(k, k)) for k in (n, m))
    )
    return lqr(A, B, Q, R, DISCOUNT, dt)


def fast_and_slow(slow: float, dt: float = 0.05) -> tuple[Function, Function, Array]:
    """A mass with a time scale of 0.08 s, beside a state that grows at the rate `slow`.

    That state is cheap and hard to move, but it outgrows the discount unless it is controlled.
    """
    A, B = np.diag([1, 0], 1) + np.diag([0, 0, slow]), np.array([[0, 0], [5, 0], [0, slow / 1.5]])
    step = expm(dt * np.block([[A, B], [np.zeros((2, 5))]]))[:3]
    return lqr(step[:, :3], step[:, 3:], np.diag([100, 1, 0.01]), 0.1 * np.eye(2), slow / 1.5, dt)


def lqr(
    A: Array, B: Array, Q: Array, R: Array, discount: float, dt: float
) -> tuple[Function, Function, Array]:
    root = np.exp(-discount * dt / 2)
    P = solve_discrete_are(root * A, root * B, dt * Q, dt * R)
    K = np.linalg.solve(dt * R / root**2 + B.T @ P @ B, B.T @ P @ A)

    def f(x: Array, u: Array) -> Array:
        return A @ x + B @ u

    f.dt = dt
    return lambda x, u: x @ Q @ x + u @ R @ u, f, K


def lqr_error(n: int, m: int, seed: int) -> float:
    return policy_error(*random_lqr(n, m, seed), DISCOUNT, seed)


def slow_error(slow: float, seed: int) -> float:
    return policy_error(*fast_and_slow(slow), slow / 1.5, seed, worst=True)


def policy_error(
    cost: Function, f: Function, K: Array, discount: float, seed: int, worst: bool = False
) -> float:
    """The distance from u = -Kx as a share of it: of all controls together, or of the worst."""
    x, axis = np.random.default_rng(0).uniform(-1, 1, (1000, K.shape[1])), 0 if worst else None
    try:
        policy = ocrl.deep_oc(cost, -1 + 0 * x[0], 1, discount, seed, dynamics=f)
    except ValueError:
        return np.inf
    error, size = (np.linalg.norm(u, axis=axis) for u in (policy(x) + x @ K.T, x @ K.T))
    return np.max(error / size)


def linear() -> None:
    for n, m in [(2, 1), (3, 2), (4, 1)]:
        errors, seconds = np.transpose([timed(lqr_error, n, m, seed) for seed in SEEDS])
        name = f"Linear plants, n = {n}, m = {m}"
        report(name, "policy error < 1%", span(errors, ".3%"), seconds, missed(errors < 0.01))


def slow_mode() -> None:
    errors, seconds = np.transpose([timed(slow_error, 0.15, seed) for seed in SEEDS])
    name, target = "A slow, unstable state beside fast ones", "each control's error < 1%"
    report(name, target, span(errors, ".3%"), seconds, missed(errors < 0.01))


def learned(name: str, seed: int) -> Any:
    (f, task), setup = machines.builtin(name), SETUPS[name]
    limits = {"u_bounds": task.u_bounds, "angles": task.angles}
    return ocrl.deep_oc(setup.with_wall, -setup.box, setup.box, seed=seed, dynamics=f, **limits)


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
        _, (*_, costs), arrived = trial(name, lambda k, x, policy=policy: policy(x), starts)
        results.append((arrived.mean(), costs.mean() / best - 1, seconds))
    return tuple(np.transpose(results))


def starts_of(name: str, count: int) -> Array:
    high = SETUPS[name].starts
    return np.random.default_rng(0).uniform(-high, high, (count, len(high)))


def pendulum() -> None:
    starts, grid = starts_of("pendulum", 1000), grid_policy("pendulum")
    best = trial("pendulum", lambda k, x: grid(x), starts).so_far[-1].mean()
    up, gaps, seconds = against("pendulum", starts, best)
    measured = f"{share_of(up, '.1%')} of {len(starts):,} upright;"
    measured += f" cost {span(gaps, '.2%')} above the grid solution's {best:.4f}"
    met = {"the CPU time": seconds <= 10, "the goal": up == 1, "the cost": gaps < 0.01}
    target = "all starts end upright; cost within 1% of the grid solution's; at most 10 s of CPU"
    report("Pendulum, true dynamics", target, measured, seconds, missed_which(met))


def cartpole() -> None:
    (f, task), cost, starts = (
        machines.builtin("cartpole"),
        SETUPS["cartpole"].cost,
        starts_of("cartpole", 40),
    )

    def discounted(x: Array, u: Array, k: int) -> Array:
        return np.exp(-DISCOUNT * task.dt * k) * task.dt * cost(x, u)

    def planned(x0: Array) -> float:
        """The best of three plans within the track: with a free end, and upright on either side."""
        own = replace(task, x0=x0, steps=300, final_cost=None, angles=(), cost=discounted)
        sides = [replace(own, goal=[0, turns * 2 * np.pi, 0, 0]) for turns in (0, np.sign(x0[1]))]
        plans = [ocrl.collocation(f, t, tolerance=1e-4) for t in [*sides, replace(own, goal=None)]]
        return min(plan.cost for plan in plans if task.inside(plan.x))

    best, results = np.mean([planned(x0) for x0 in starts]), []
    for seed in SEEDS:
        policy, seconds = timed(learned, "cartpole", seed)
        paths, _, up = trial("cartpole", lambda k, x, p=policy: p(x), starts_of("cartpole", 5000))
        gap = trial("cartpole", lambda k, x, p=policy: p(x), starts).so_far[-1].mean() / best - 1
        results.append((up.mean(), np.abs(paths[..., 0]).max(), gap, seconds))
    up, furthest, gaps, seconds = np.transpose(results)
    measured = f"{share_of(up, '.2%')} of 5,000 at the goal;"
    measured += f" {span(furthest, '.2f')} m from the middle at most;"
    measured += f" cost {span(gaps, '.1%')} above planning's {best:.3f}"
    met = {
        "the CPU time": seconds <= 90,
        "the goal": up >= 0.95,
        "the track limit": furthest <= machines.TRACK,
        "the cost": gaps < 0.1,
    }
    target = "95% of starts end at the goal; all stay within 1.5 m;"
    target += " cost within 10% of planning's; at most 90 s of CPU"
    report("Cart-pole, true dynamics", target, measured, seconds, missed_which(met))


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
    envs = gymnasium.make_vec("Pendulum-v1", RESETS, vectorization_mode="sync")
    for seed in SEEDS:
        (policy, steps), seconds = timed(from_gymnasium, env, seed)
        observations, costs = envs.reset(seed=0)[0], np.zeros(RESETS)  # the seeds are 0, 1, 2, ...
        for _ in range(200):
            observations, rewards, *_ = envs.step(policy(state(observations.T).T))
            costs -= rewards
        upright = np.all(np.abs(state(observations.T).T) < [0.15, 0.5], axis=1).mean()
        results.append((steps, upright, costs[:100].mean(), costs.mean(), seconds))
    steps, up, cost, overall, seconds = np.transpose(results)
    measured = f"{span(steps, '.0f')} steps; {share_of(up, '.1%')} upright;"
    measured += f" cost {span(cost, '.1f')}, and {span(overall, '.1f')} on {RESETS:,} resets"
    met = {
        "the CPU time": seconds <= 30,
        "the limit on steps": steps <= 500,
        "the goal": up == 1,
        "the cost": cost <= 136.9,
    }
    target = "at most 500 steps on the plant; all upright; cost at most 136.9; at most 30 s of CPU"
    report("Pendulum-v1, a black box", target, measured, seconds, missed_which(met))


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
    measured = f"{ours:.3f} ms against {mpc:.2f} ms: {mpc / ours:.0f} times as fast"
    row("Time per step, pendulum, seed 0", "10 times as fast as MPC", measured, "", "")


if __name__ == "__main__":
    parts = {
        part.__name__: part for part in (linear, slow_mode, pendulum, black_box, step, cartpole)
    }
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--seeds", type=int, default=len(SEEDS))
    arguments = parser.parse_args()
    SEEDS = range(arguments.seeds)
    table("Task", "Targets", "Measured", "CPU s", MISSED)
    for name in arguments.parts:
        parts[name]()
    print(f"\nPeak memory: {peak_memory()}")
