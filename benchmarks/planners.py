"""Both planners against CasADi and Crocoddyl, in one process and from the same guesses.

python benchmarks/planners.py [speed] [minima] [scaling]

Times are CPU seconds, the best of up to three runs.
"""

import sys
import time
import tracemalloc
from dataclasses import replace
from unittest import mock

import numpy as np

import ocrl
from ocrl import dynamics
from ocrl.commands import machines
from ocrl.extensions import collocation
from ocrl.ilqr import read_guess
from ocrl.support.task import Problem

NAMES = ["cartpole", "pendulum", "sidestep", "double", "triple"]


def timed(function, *args, **options):
    times = []
    while len(times) < 3 and sum(times) < 2:
        start = time.process_time()
        result = function(*args, **options)
        times.append(time.process_time() - start)
    return result, min(times)


def guess(task, kind, rng=None):
    x, u = np.linspace(task.x0, task.goal, task.steps + 1), read_guess(task, None)[1]
    if kind == "random":
        return x + rng.normal(size=x.shape), rng.uniform(*task.u_bounds, u.shape)
    return (x if kind == "line" else np.tile(task.x0, (len(x), 1))), u


def speed():
    from peers import casadi_plan, crocoddyl_plan

    f, task = machines.builtin("cartpole")
    plan, ours = timed(ocrl.ilqr, f, task)
    cost, theirs = min((crocoddyl_plan(task) for _ in range(3)), key=lambda result: result[1])
    print(f"iLQR {plan.cost:.5f} in {ours:.2f} s; Crocoddyl {cost:.5f} in {theirs:.2f} s\n")
    print(
        "| Task | Guess | Cost | CasADi's | Whole (s) | CasADi's | Ratio"
        " | Solve (s) | CasADi's | Ratio |"
    )
    print("|---" * 10 + "|")
    for kind in ("line", "rest"):
        for name in NAMES:
            f, task = machines.builtin(name)
            first = guess(task, kind)
            plan, whole = timed(ocrl.collocation, f, task, first)
            problem = Problem(f, task)
            with np.errstate(all="ignore"):
                collocation._iterate(problem, *first, 10, 1e-7)  # records the second derivatives
                _, solve = timed(collocation._iterate, problem, *first, 300, 1e-7)
            runs = [casadi_plan(name, task, first, solver) for solver in ("ipopt", "fatrop")]
            if sum(runs[0][1:]) < 1:
                runs += [casadi_plan(name, task, first, s) for s in ("ipopt", "fatrop") * 2]
            cost, total = min(r[0] for r in runs), min(r[1] + r[2] for r in runs)
            least = min(r[2] for r in runs)
            print(
                f"| `{name}` | {kind} | {plan.cost:.4f}{'' if plan.converged else ' (failed)'}"
                f" | {cost:.4f} | {whole:.3f} | {total:.3f} | {total / whole:.1f}"
                f" | {solve:.3f} | {least:.3f} | {least / solve:.1f} |",
                flush=True,
            )


def minima():
    from peers import casadi_plan

    f, task = machines.builtin("cartpole")
    solvers = {
        "collocation": lambda first: ocrl.collocation(f, task, first).cost,
        "iLQR, from the controls": lambda first: ocrl.ilqr(f, task, first[1]).cost,
        "IPOPT": lambda first: casadi_plan("cartpole", task, first, "ipopt")[0],
    }
    print("| Solver | Best minimum, of 20 | Median CPU (s) |\n|---|---|---|")
    for name, solve in solvers.items():
        hits, times = 0, []
        for seed in range(100, 120):
            start = time.process_time()
            hits += solve(guess(task, "random", np.random.default_rng(seed))) < 61.22
            times.append(time.process_time() - start)
        print(f"| {name} | {hits} | {np.median(times):.2f} |", flush=True)


def per_iteration(problem, first):
    """The time and the peak memory of up to twelve iterations, without the hand-over."""
    with mock.patch("collocation.hand_over", lambda problem, x, u, iterations, trouble: iterations):
        collocation._iterate(problem, *first, 12, 0)  # records the derivatives
        count, seconds = timed(collocation._iterate, problem, *first, 12, 0)
        tracemalloc.start()
        collocation._iterate(problem, *first, 12, 0)
    megabytes = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return f"{1e3 * seconds / count:.1f} ms, {megabytes:.0f} MB"


def scaling():
    print("| Poles | N = 250 | N = 1,000 | N = 2,500 |\n|---|---|---|---|")
    for n in range(1, 6):
        cells = []
        for N in (250, 1000, 2500):
            hanging = np.repeat([0, np.pi, 0], [1, n, n + 1])
            goal, dt = hanging + np.eye(2 * n + 2)[0], 2.5 / N
            task = replace(
                machines.builtin("sidestep")[1], x0=hanging, goal=goal, dt=dt, steps=N, angles=(),
                cost=lambda x, u, goal=goal: (x - goal) @ (x - goal) + u @ u, tolerance=None,
                final_cost=lambda x, goal=goal: (x - goal) @ (x - goal), x_bounds=None,
            )  # fmt: skip
            problem = Problem(
                ocrl.rk4(dynamics.cart_with_poles(machines.POLES[3][1:2] * n), dt), task
            )
            cells.append(per_iteration(problem, guess(task, "line")))
        print(f"| {n} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["speed", "minima", "scaling"]:
        globals()[part]()
