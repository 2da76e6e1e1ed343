"""A step of `ocrl.mpc` against warm-started IPOPT and fatrop, under the same disturbances.

python benchmarks/replanning.py
"""

import time
from dataclasses import replace

import courses
import numpy as np
from peers import casadi_mpc, casadi_ode, fatrop_mpc, on_symbols

import ocrl
from ocrl.commands import machines

STEPS = 120


def cart_pole():
    f, task = machines.builtin("cartpole", 0.05)
    q, r, w = np.array([2, 5, 0.1, 0.1]), 0.1, np.array([20, 50, 5, 5])
    task = replace(
        task, x0=[0.3, 0.5, 0, 0],
        cost=lambda x, u: q @ x**2 + r * u[0] ** 2, final_cost=lambda x: w @ x**2,
    )  # fmt: skip
    return f, task, lambda x, u: casadi_ode("cartpole", x, u), (q, r, w)


def quadrotor():
    f, task = courses.post()
    costs = np.full(6, 0.1), 0.1, np.full(6, 100), task.constraints
    return f, task, on_symbols(courses.quadrotor, courses), costs


def closed_loop(f, control, task):
    """The cost, and the mean milliseconds of a step after the first. Velocities get kicks."""
    p, times = len(task.x0) // 2, []
    kicks = np.pad(np.random.default_rng(0).normal(0, 0.02, (STEPS, p)), [(0, 0), (p, 0)])

    def timed(k, x):
        start = time.process_time()
        u = control(k, x)
        times.append(time.process_time() - start)
        return u

    episode = ocrl.simulate(lambda x, u, k: f(x, u) + kicks[k], timed, task, steps=STEPS)
    return episode.cost, 1e3 * np.mean(times[1:])


def best_of_three(f, task, controller, *arguments, **options):
    controls = [controller(*arguments, **options) for _ in range(3)]
    runs = [closed_loop(f, control, task) for control in controls]
    assert not getattr(controls[0], "failures", 0)
    return np.min(runs, axis=0)


if __name__ == "__main__":
    print("| Plant | Horizon | Ours, 0.2 | Ours, 1e-4 | IPOPT, 1e-4 | fatrop, 1e-4 |")
    print("|---" * 6 + "|")
    for machine in (cart_pole, quadrotor):
        for horizon in (20, 50):
            f, task, ode, costs = machine()
            task = replace(task, steps=horizon)
            runs = [best_of_three(f, task, ocrl.mpc, f, task, tolerance=t) for t in (0.2, 1e-4)]
            runs += [
                best_of_three(f, task, peer, ode, task, *costs) for peer in (casadi_mpc, fatrop_mpc)
            ]
            cells = [f"{ms:.2f} ({cost / runs[2][0] - 1:+.2%})" for cost, ms in runs]
            print(f"| {machine.__name__} | {horizon} |", " | ".join(cells), "|", flush=True)
