"""Deep Optimal Control on ten seeds, with default settings. Prints Markdown tables.

python benchmarks/policies.py [part ...] [--seeds N]     # planar noise arm lqr dimension printed
"""

import argparse
import sys
import time
from typing import Any

import autograd.numpy as anp
import numpy as np

from ocrl.commands import policy_demos as demos
from ocrl.commands.policy_demos import DISCOUNT, PLANE, START
from ocrl.dynamics import Array, Function
from ocrl.extensions.policies.objective import Objective
from ocrl.extensions.policies.paths import best_paths
from ocrl.extensions.policies.self_check import rollout_costs
from ocrl.extensions.policies.training import MAX_COORDINATES, deep_oc

SEEDS = range(10)
MISSED = "Seeds that miss a target"
WELLS, DEPTHS = np.array([[1.1, 0.6], [-1.0, 0.9], [-0.2, -1.2]]), np.array([2.0, 1.6, 1.3])
CAMPS = np.array([[1.4, -0.2], [0.1, 1.3], [-1.3, 0.4], [-0.7, -1.2], [0.5, -1.0]])
BASINS = np.array([[1.3, 1.0], [-1.2, 1.1], [-0.9, -0.8], [0.8, -1.3]])


def three_wells(q: Array, v: Array) -> Array:
    """Gaussian wells of unequal depth, with curved ridges between them."""
    wells = DEPTHS * anp.exp(-anp.sum((q - WELLS) ** 2, axis=1) / 0.7)
    return 2 - anp.sum(wells) + 0.1 * q @ q + v @ v


def five_goals(q: Array, v: Array) -> Array:
    """Unequal goals and unequal prices of motion."""
    distances = anp.sum((q - CAMPS) ** 2, axis=1) + np.array([0.05, 0.3, 0.15, 0.2, 0.4])
    return anp.sum(distances**-2) ** -0.5 + 0.4 * v[0] ** 2 + 0.8 * v[1] ** 2


def four_basins(q: Array, v: Array) -> Array:
    """Unequal goals with long tails. No default was chosen by looking at this one."""
    basins = np.array([1.0, 1.4, 0.9, 1.2]) / (1 + 2.5 * anp.sum((q - BASINS) ** 2, axis=1))
    return 1.8 - anp.sum(basins) + 0.6 * v @ v


def row(*cells: Any) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def table(*names: str) -> None:
    print()
    row(*names)
    row(*["---"] * len(names))


def span(values: Any, form: str) -> str:
    """The range, or one figure if both of its ends print alike."""
    low, high = f"{min(values):{form}}", f"{max(values):{form}}"
    return low if low == high else f"{low} to {high}"


def who_missed(met: Any) -> str:
    """Names the seeds whose entry in `met` is false, of which there is at least one."""
    seeds = [str(seed) for seed, ok in enumerate(met) if not ok]
    if len(seeds) == 1:
        return f"seed {seeds[0]}"
    if len(seeds) == len(met):
        return "all ten" if len(met) == 10 else f"all {len(met)}"
    return f"seeds {', '.join(seeds[:-1])} and {seeds[-1]}"


def missed(met: Any) -> str:
    if all(met):
        return "none"
    return f"only {who_missed(met)}" if any(met) else who_missed(met)


def peak_memory() -> str:
    try:
        import resource
    except ImportError:  # Windows has no such module
        return "not measured"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return f"{peak / (2**20 if sys.platform == 'darwin' else 2**10):.0f} MB"


def timed(fun: Function, *args: Any, **keywords: Any) -> tuple[Any, float]:
    before = time.process_time()
    return fun(*args, **keywords), time.process_time() - before


def reference(objective: Objective, starts: Array) -> Array:
    """Eighteen descents from each start, with finer paths than the self-check uses."""
    return best_paths(objective, starts, np.random.default_rng(0), guesses=8, terms=28).costs


def random_lqr(n: int, seed: int, paper: bool) -> float:
    """The policy's error for random Q and R, with a discount from 0.05 to 2 by the seed."""
    A, B = np.random.default_rng([n, seed]).normal(size=(2, n, n))
    Q, R = (M @ M.T / n + 0.1 * np.eye(n) for M in (A, B))
    discount = np.geomspace(0.05, 2, 10)[seed % 10]
    return demos.learn_lqr(Q, R, discount, seed, paper, lambda line: None)[2]


def lqr() -> None:
    table("n", "Largest policy error (target 3e-03)", "CPU s", MISSED)
    for n in range(1, 7):
        errors, seconds = np.transpose([timed(random_lqr, n, seed, False) for seed in SEEDS])
        row(n, f"{errors.max():.0e}", span(seconds, ".1f"), missed(errors < 0.003))


def planar() -> None:
    asked = "Targets for the mean and worst gap"
    table("Task", "Best mean cost", "Mean gap", "Worst gap", asked, "CPU s", MISSED)
    starts, error = demos.grid(20), 0.0
    for name, cost, targets in [
        ("navigate", demos.navigate_cost, (1e-4, 1e-3)),
        ("obstacle", demos.obstacle_cost, (3e-3, 2e-2)),
        ("three_wells", three_wells, (1e-3, 1e-2)),
        ("five_goals", five_goals, (1e-3, 1e-2)),
        ("four_basins", four_basins, (1e-3, 1e-2)),
    ]:
        objective = Objective(cost, *PLANE, 2, DISCOUNT)
        best = reference(objective, starts)
        policies, seconds = zip(*(timed(deep_oc, cost, *PLANE, seed=s) for s in SEEDS), strict=True)
        J = np.array([rollout_costs(objective, p.rows, starts, 1e-8) for p in policies])
        finer = rollout_costs(objective, policies[0].rows, starts, 1e-10)
        error = max(error, np.abs(J[0] / finer - 1)[best > 0.1].max())
        gaps = np.array([demos.gaps(costs, best) for costs in J])
        row(
            f"`{name}`",
            f"{best.mean():.5f}",
            span(gaps[:, 0], ".4%"),
            span(gaps[:, 1], ".3%"),
            "{:.2%}, {:.1%}".format(*targets),
            span(seconds, ".1f"),
            missed((gaps < targets).all(axis=1)),
        )
    print(
        "\nIntegrating the rollouts with a tolerance 100 times finer changes no cost"
        f" by more than {error:.0e} of it."
    )


def noise() -> None:
    objective = Objective(demos.navigate_cost, *PLANE, 2, DISCOUNT)
    kicks = 0.5 * np.sqrt(demos.DT) * np.random.default_rng(0).normal(size=(demos.STEPS, 1000, 2))

    def measure(law: Function) -> tuple[Array, float]:
        alone = demos.simulate(objective, law, START, kicks[:, :1])
        return demos.simulate(objective, law, START, kicks).costs, 1e3 * alone.seconds

    policies = [deep_oc(demos.navigate_cost, *PLANE, seed=seed, noise=0.5) for seed in SEEDS]
    J, ms = zip(*(measure(demos.follower(p)) for p in policies), strict=True)
    dearest = max(J, key=np.mean)
    table("Controller", "Mean cost", "Cost over the policy of the worst seed", "Time per step (ms)")
    means = span(np.mean(J, axis=1), ".4f")
    row("Policy", means if " to " in means else f"{means} on every seed", "", span(ms, ".3f"))
    track, gain = demos.tracker(objective, kicks)
    laws = {f"Tracker, gain {gain}": track, "Replanning": demos.replanner(objective, demos.GOALS)}
    for name, law in laws.items():
        costs, each = measure(law)
        more = (costs - dearest) / dearest.mean()
        spread = more.std() / np.sqrt(len(more))
        row(name, f"{costs.mean():.4f}", f"{more.mean():+.1%} ± {spread:.1%}", f"{each:.3f}")


def arm() -> None:
    low, high = np.hstack([demos.JOINTS, demos.TARGETS])
    objective = Objective(demos.arm_cost, low, high, 2, DISCOUNT)
    starts = np.random.default_rng(0).uniform(low, high, (200, 4))
    best, results = reference(objective, starts), []
    replanning = demos.follow_target(objective, demos.replanner(objective, demos.POSE[None]))
    for seed in SEEDS:
        policy, s = timed(deep_oc, demos.arm_cost, *demos.JOINTS, seed=seed, extra=demos.TARGETS)
        gap = demos.gaps(rollout_costs(objective, policy.rows, starts, 1e-8), best)[0]
        following = demos.follow_target(objective, demos.follower(policy))
        results.append((gap, following.costs[0] / replanning.costs[0] - 1, s))
    gaps, moving, seconds = np.transpose(results)
    heading = "Cost of following, over replanning's (target ±0.5%)"
    table("Mean gap (target 0.05%)", heading, "CPU s", MISSED)
    met = (gaps < 5e-4) & (np.abs(moving) < 5e-3)
    row(span(gaps, ".4%"), span(moving, "+.2%"), span(seconds, ".1f"), missed(met))


def printed() -> None:
    table("With `paper=True`", "Seeds that find the optimal policy")
    for n in (1, 2, 3):
        found = sum(random_lqr(n, seed, True) < 0.01 for seed in SEEDS)
        row(f"`lqr`, n = {n}", f"{found} of {len(SEEDS)}")


def dimension() -> None:
    def chain(q: Array, v: Array) -> Array:
        return anp.sum(anp.sqrt(1 + (q - 0.5 * anp.roll(q, 1)) ** 2)) + v @ v

    table("n", "CPU s", "Gap in the self-check")
    for n in (1, 2, 4, 6, MAX_COORDINATES):
        policy, seconds = timed(deep_oc, chain, -np.ones(n), np.ones(n))
        row(n, f"{seconds:.1f}", f"{policy.gap:.4%}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (planar, noise, arm, lqr, dimension, printed)}
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--seeds", type=int, default=len(SEEDS))
    arguments = parser.parse_args()
    SEEDS = range(arguments.seeds)
    for name in arguments.parts:
        parts[name]()
    print(f"\nPeak memory: {peak_memory()}")
