"""Five systems as a new user would write them, planned and learned with the defaults alone.

python benchmarks/systems.py [name ...]

The first learner is the default one; the second is the paper's model and planner.
"""

import sys
import time
from statistics import median

import autograd.numpy as np

import ocrl


def quadratic(ode, x0, goal, dt, steps, q, r, u_goal, **more):
    goal, u_goal, Q, R = np.array(goal), np.array(u_goal), np.diag(q), np.diag(r)
    task = ocrl.Task(
        x0=x0,
        goal=goal,
        dt=dt,
        steps=steps,
        cost=lambda x, u: dt * ((x - goal) @ Q @ (x - goal) + (u - u_goal) @ R @ (u - u_goal)),
        final_cost=lambda x: 20 * (x - goal) @ Q @ (x - goal),
        u_goal=u_goal,
        **more,
    )
    return ocrl.rk4(ode, dt), task


def acrobot(x, u):
    """Two rods of 1 m and 1 kg, driven at the elbow. Angles are from hanging and relative."""
    q1, q2, w1, w2 = x
    c, s = np.cos(q2), np.sin(q2)
    M = np.array([[5 / 3 + c, 1 / 3 + c / 2], [1 / 3 + c / 2, 1 / 3]])
    gravity = 9.81 * np.array([1.5 * np.sin(q1) + 0.5 * np.sin(q1 + q2), 0.5 * np.sin(q1 + q2)])
    coriolis = 0.5 * s * np.array([-2 * w1 * w2 - w2**2, w1**2])
    torque = np.array([0.0, u[0]]) - gravity - coriolis - 0.1 * x[2:]
    return np.concatenate([x[2:], np.linalg.solve(M, torque)])


def quadrotor(x, u):
    _, _, tilt, vx, vy, spin = x
    lift = np.sum(u) / 0.5
    ax, ay = -lift * np.sin(tilt), lift * np.cos(tilt) - 9.81
    return np.array([vx, vy, spin, ax, ay, 0.2 * (u[1] - u[0]) / 0.01])


def car(x, u):
    """Position, heading and speed; the controls are acceleration and steering angle."""
    _, _, heading, speed = x
    turn = speed * np.tan(u[1]) / 2.0
    return np.array([speed * np.cos(heading), speed * np.sin(heading), turn, u[0]])


def reactor(x, u):
    """An exothermic stirred tank: mol/l and kelvin, in minutes. The goal is its unstable point."""
    concentration, temperature = x
    rate = 7.2e10 * np.exp(-8750 / temperature) * concentration
    heating = 350 - temperature + 209.2 * rate + 2.092 * (u[0] - temperature)
    return np.array([1 - concentration - rate, heating])


def force_cartpole(x, u):
    _, th, ds, dth = x
    s, c = np.sin(th), np.cos(th)
    dds = (u[0] - 0.1 * ds + 0.5 * s * (9.81 * c - 0.6 * dth**2)) / (0.5 + 0.5 * s**2)
    return np.array([ds, dth, dds, (9.81 * s + dds * c) / 0.6])


# fmt: off
SYSTEMS = {
    "acrobot": quadratic(
        acrobot, [0, 0, 0, 0], [np.pi, 0, 0, 0], 0.02, 200, [1, 1, 0.1, 0.1], [0.05], [0],
        u_bounds=(-15, 15), angles=[0, 1]),
    "quadrotor": quadratic(
        quadrotor, [0] * 6, [2, 1, 0, 0, 0, 0], 0.02, 150, [1, 1, 1, 0.1, 0.1, 0.1], [0.1, 0.1],
        [2.4525, 2.4525], u_bounds=(0, 5), angles=[2]),
    "car": quadratic(
        car, [0, 2, 0, 0], [0, 0, 0, 0], 0.1, 100, [0.1, 1, 1, 0.1], [0.1, 0.1], [0, 0],
        u_bounds=([-2, -0.6], [2, 0.6]), angles=[2]),
    "reactor": quadratic(
        reactor, [0.8773, 324.48], [0.5, 350], 0.02, 150, [100, 0.02], [0.002], [300],
        u_bounds=(280, 320), x_bounds=([0, 280], [1, 380])),
    "force_cartpole": quadratic(
        force_cartpole, [0, np.pi, 0, 0], [0] * 4, 0.02, 200, [1, 2, 0.1, 0.1], [0.02], [0],
        u_bounds=(-10, 10), angles=[1]),
}
# fmt: on


def planned(planner, f, task):
    start = time.process_time()
    plan = planner(f, task)
    cpu = time.process_time() - start
    return f"{plan.cost:.2f}{'' if plan.converged else ' (failed)'}, {cpu:.2f} s"


def learned(f, task, seeds=range(100, 110), **settings):
    start = time.process_time()
    runs = [ocrl.mbrl(f, task, seed, **settings) for seed in seeds]
    cpu = (time.process_time() - start) / len(seeds)
    good = [run.episodes for run in runs if run.success]
    if not good:
        return f"0 of {len(seeds)} | | | {cpu:.0f} s"
    until = [episodes[: 1 + [e.success for e in episodes].index(True)] for episodes in good]
    first = median(map(len, until))
    seconds = median(sum(e.seconds for e in episodes) for episodes in until)
    cost = median(episodes[-1].cost for episodes in good)
    return f"{len(good)} of {len(seeds)} | {first:g} | {seconds:.1f} | {cost:.2f}, {cpu:.0f} s"


if __name__ == "__main__":
    rest = "seeds that succeed | First success in episode | Interaction until then (s) | Cost, CPU"
    print(f"| System | `ilqr` | `collocation` | Default: {rest} | Paper's: {rest} |")
    print("|---" * 11 + "|")
    for name in sys.argv[1:] or SYSTEMS:
        f, task = SYSTEMS[name]
        cells = [planned(ocrl.ilqr, f, task), planned(ocrl.collocation, f, task), learned(f, task)]
        cells.append(learned(f, task, shortcut=False, planner="ilqr"))
        print(f"| {name} |", " | ".join(cells), "|", flush=True)
