"""Both planners against CasADi and Crocoddyl, in one process and from the same guesses.

python benchmarks/planners.py [speed] [textbook] [held_out] [minima] [starts] [scaling]

Times are CPU seconds, the best of up to three runs.
"""

import contextlib
import sys
import tempfile
import time
import tracemalloc
from dataclasses import replace

import autograd.numpy as anp
import numpy as np
from held_out import HELD_OUT
from textbook import TEXTBOOK

import ocrl
from ocrl.commands import machines
from ocrl.extensions.functions.problem import checked_dynamics, checked_problem
from ocrl.extensions.learning.poles import cart_with_poles
from ocrl.extensions.planning import collocation
from ocrl.extensions.planning.transcription import Transcription

NAMES = ["cartpole", "pendulum", "sidestep", "double", "triple"]


def timed(function, *args, **options):
    times = []
    while len(times) < 3 and sum(times) < 2:
        start = time.process_time()
        result = function(*args, **options)
        times.append(time.process_time() - start)
    return result, min(times)


def guess(task, kind, rng=None):
    x, u = np.linspace(task.x0, task.goal, task.steps + 1), np.zeros((task.steps, 1))
    if kind == "random":
        return x + rng.normal(size=x.shape), rng.uniform(*task.u_bounds, u.shape)
    return x, u


def speed():
    from peers import casadi_plan, crocoddyl_plan

    f, task = machines.builtin("cartpole")
    plan, ours = timed(ocrl.ilqr, f, task)
    cost, theirs = min((crocoddyl_plan(task) for _ in range(3)), key=lambda result: result[1])
    print(f"iLQR {plan.cost:.5f} in {ours:.2f} s; Crocoddyl {cost:.5f} in {theirs:.2f} s\n")
    print(
        "| Task | Our cost | CasADi's cost | Our total (s) | CasADi's total (s)"
        " | CasADi's time over ours | CasADi's solve alone (s) | The same, compiled (s) |"
    )
    print("|---" * 8 + "|")
    ratios = []
    for name in NAMES:
        f, task = machines.builtin(name)
        first = guess(task, "line")
        plan, whole = timed(ocrl.collocation, f, task, first)
        solvers = ["ipopt", "fatrop"]
        runs = [casadi_plan(name, task, first, solver) for solver in solvers]
        faster = solvers[np.argmin([sum(r[1:]) for r in runs])]
        runs += [casadi_plan(name, task, first, faster) for _ in range(2)]
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            compiled = casadi_plan(name, task, first, faster, jit=True)[2]
        cost, total = min(r[0] for r in runs), min(r[1] + r[2] for r in runs)
        ratios += [total / whole] if name != "pendulum" else []
        print(
            f"| `{name}` | {plan.cost:.4f}{'' if plan.converged else ' (failed)'}"
            f" | {cost:.4f} | {whole:.3f} | {total:.3f} | {total / whole:.1f}"
            f" | {min(r[2] for r in runs):.3f} | {compiled:.3f} |",
            flush=True,
        )
    print(f"\nGeometric mean of the cart tasks: {np.exp(np.mean(np.log(ratios))):.1f}\n")


def outcome(*problem):
    """The cost, or infinity for a failure, and the iterations."""
    try:
        plan = ocrl.collocation(*problem)
    except ValueError:  # it ends where the steps are too long for RK4
        return np.inf, ""
    return plan.cost if plan.converged else np.inf, plan.iterations


def against_casadi(problems):
    """Costs without a guess; times from rest, for those that both solve from there."""
    from peers import casadi_solve, resting

    print(
        "| Problem | Reference cost | Our cost | Iterations | CPU (ms) | IPOPT's cost"
        " | CasADi's time over ours |"
    )
    print("|---" * 7 + "|")
    ratios, solved = [], np.zeros(2, dtype=int)
    for problem, reference in problems.items():
        f, task = problem()
        good, first = reference + 1e-3 * abs(reference), resting(task)
        (cost, iterations), seconds = timed(outcome, f, task)
        (same, _), ours = timed(outcome, f, task, first)
        finite = np.isfinite(task.cost(task.x0, first[1][0]))  # or fatrop never returns
        solvers = ["ipopt", "fatrop"] if finite else ["ipopt"]
        runs = [casadi_solve(problem, first, solver) for solver in solvers * 3]
        theirs = [set_up + solve for J, set_up, solve in runs if good > J]
        ratio = min(theirs) / ours if theirs and same < good else None
        ratios += [ratio] if ratio else []
        solved += [cost < good, runs[0][0] < good]
        print(
            f"| `{problem.__name__}` | {reference}"
            f" | {f'{cost:.7g}'.replace('inf', 'fails')} | {iterations}"
            f" | {1e3 * seconds:.0f} | {f'{runs[0][0]:.7g}'.replace('inf', 'fails')}"
            f" | {f'{ratio:.1f}' if ratio else ''} |",
            flush=True,
        )
    mean = np.exp(np.mean(np.log(ratios)))
    print(f"\nSolved: {solved[0]}, and by IPOPT {solved[1]}. Geometric mean: {mean:.2f}\n")


def textbook():
    against_casadi(TEXTBOOK)


def held_out():
    against_casadi(HELD_OUT)


def minima():
    from peers import casadi_plan

    f, task = machines.builtin("cartpole")
    solvers = {
        "collocation": lambda first: ocrl.collocation(f, task, first).cost,
        "iLQR, from the controls": lambda first: ocrl.ilqr(f, task, first[1]).cost,
        "IPOPT": lambda first: casadi_plan("cartpole", task, first, "ipopt")[0],
    }
    print("| Solver | Guesses that lead to the best minimum | Median CPU (s) |\n|---|---|---|")
    for name, solve in solvers.items():
        hits, times = 0, []
        for seed in range(100, 120):
            start = time.process_time()
            hits += solve(guess(task, "random", np.random.default_rng(seed))) < 61.22
            times.append(time.process_time() - start)
        print(f"| {name} | {hits} of {len(times)} | {np.median(times):.2f} |", flush=True)


def starts():
    def f(x, u):  # Gymnasium's Pendulum-v1
        rate = anp.clip(x[1] + 0.05 * (15 * anp.sin(x[0]) + 3 * u[0]), -8, 8)
        return anp.array([x[0] + 0.05 * rate, rate])

    plans = [
        ocrl.collocation(f, ocrl.Task(
            x0=x0, goal=0, dt=0.05, steps=100, u_bounds=(-2, 2), angles=[0],
            cost=lambda x, u: x[0] ** 2 + 0.1 * x[1] ** 2 + 0.001 * u @ u,
            final_cost=lambda x: 100 * x[0] ** 2 + 10 * x[1] ** 2,
        ))
        for x0 in np.random.default_rng(100).uniform([-np.pi, -1], [np.pi, 1], (30, 2))
    ]  # fmt: skip
    print(f"Pendulum-v1: converged from {sum(plan.converged for plan in plans)} of 30 starts")


def per_iteration(f, task, first):
    """The time and the peak memory of up to twelve iterations, without the hand-over."""
    tr = Transcription(checked_dynamics(f, task), checked_problem(task))

    def iterate():
        return len(collocation.optimise(tr, *first, 12, 1e-12)[1])

    count, seconds = timed(iterate)
    tracemalloc.start()
    iterate()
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
            f = ocrl.rk4(cart_with_poles(machines.POLES[3][1:2] * n), dt)
            cells.append(per_iteration(f, task, guess(task, "line")))
        print(f"| {n} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    np.seterr(all="ignore")
    for part in sys.argv[1:] or ["speed", "textbook", "held_out", "minima", "starts", "scaling"]:
        globals()[part]()
