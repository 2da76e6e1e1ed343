"""A step of `ocrl.mpc` against warm-started peers, under the same disturbances.

python benchmarks/replanning.py
"""

import time
from dataclasses import replace
from functools import partial

import courses
import numpy as np
from peers import casadi_mpc, casadi_ode, fatrop_mpc, on_symbols

import ocrl
from ocrl.commands import machines

STEPS, REPEATS = 120, 7


def cart_pole(moved=None):
    """`moved` is an array to edit in place, by which the setpoint is shifted."""
    f, task = machines.builtin("cartpole", 0.05)
    q, r, w = np.array([2, 5, 0.1, 0.1]), 0.1, np.array([20, 50, 5, 5])
    goal = np.zeros(4) if moved is None else moved[:4]
    task = replace(
        task, x0=[0.3, 0.5, 0, 0],
        cost=lambda x, u: q @ (x - goal) ** 2 + r * u[0] ** 2,
        final_cost=lambda x: w @ (x - goal) ** 2,
    )  # fmt: skip
    return f, task, lambda x, u: casadi_ode("cartpole", x, u), (q, r, w)


def quadrotor(moved=None):
    """Here it shifts the post."""
    f, task = courses.post()
    costs = np.full(6, 0.1), 0.1, np.full(6, 100), task.constraints
    if moved is not None:
        task = replace(
            task, constraints=lambda x, u: 0.7**2 - (x[0] - (2 + moved[0])) ** 2 - (x[1] - 0.9) ** 2
        )
    return f, task, on_symbols(courses.quadrotor, courses), costs


def closed_loop(f, control, task, moved=None):
    """The cost, and the milliseconds of each step after the first. Velocities get kicks."""
    p, x, cost, times = len(task.x0) // 2, task.x0, 0.0, []
    kicks = np.pad(np.random.default_rng(0).normal(0, 0.02, (STEPS, p)), [(0, 0), (p, 0)])
    for k, kick in enumerate(kicks):
        if moved is not None:
            moved[0] = 0.1 * np.sin(0.05 * k)
        start = time.process_time()
        u = control(k, x)
        times.append(time.process_time() - start)
        cost += task.cost(x, u)
        x = f(x, u) + kick
    assert not getattr(control, "failures", 0)
    return cost + task.final_cost(x), 1e3 * np.array(times[1:])


def run(machine, horizon, peer=None, moving=False):
    moved = np.zeros(4) if moving else None
    f, task, ode, costs = machine(moved)
    task = replace(task, steps=horizon)
    return closed_loop(f, peer(ode, task, *costs) if peer else ocrl.mpc(f, task), task, moved)


def compare(machine, horizon, columns):
    """Each column's cost and mean time. A step counts with the least time of its repeats."""
    runs = [[run(machine, horizon, **how) for how in columns] for _ in range(REPEATS)]
    times = np.array([[ms for _, ms in repeat] for repeat in runs])
    return [cost for cost, _ in runs[0]], times.min(axis=0).mean(axis=1)


COLUMNS = {
    "Ours": {},
    "fatrop": {"peer": fatrop_mpc},
    "IPOPT": {"peer": casadi_mpc},
    "Real-time iteration": {"peer": partial(casadi_mpc, real_time=True)},
    "Ours, moving": {"moving": True},
}

if __name__ == "__main__":
    ratios = "fatrop's time over ours | Our time, moving over still"
    print(f"| Plant | Horizon | {' | '.join(COLUMNS)} | {ratios} |")
    print("|---" * (len(COLUMNS) + 4) + "|")
    for machine in (cart_pole, quadrotor):
        for horizon in (20, 50, 200):
            costs, ms = compare(machine, horizon, COLUMNS.values())
            cells = [f"{t:.2f} ({J / costs[2] - 1:+.2%})" for J, t in zip(costs, ms, strict=True)]
            cells[-1:] = f"{ms[-1]:.2f}", f"{ms[1] / ms[0]:.2f}", f"{ms[-1] / ms[0]:.2f}"
            print(f"| {machine.__name__} | {horizon} |", " | ".join(cells), "|", flush=True)
