"""The closed-loop cost of `ocrl.mpc` with its defaults, over that of MPC that solves exactly.

python benchmarks/closed_loops.py [the first of 30 seeds]

Each seed draws a plant, its weights, limits and horizon, a target that moves at every step and
jumps now and then, and kicks. Both controllers meet the same kicks, and neither foresees a move.
"""

import sys
import time
import warnings

import autograd.numpy as anp
import courses
import numpy as np

import ocrl
from ocrl.commands import machines

STEPS = 80


def linear(rng):
    """A chain of integrators with random couplings."""
    p, m = rng.integers(1, 3), 2
    A, B = 0.5 * rng.normal(size=(p, 2 * p)), rng.normal(size=(p, m)) + 2 * np.eye(p, m)
    return lambda x, u: anp.concatenate([x[p:], A @ x + B @ u]), p, np.zeros(m), 2.0, None


def pendulum(rng):
    return lambda x, u: [x[1], u[0] + 2 * anp.sin(x[0]) - 0.1 * x[1]], 1, np.zeros(1), 4.0, None


def van_der_pol(rng):
    mu = rng.uniform(0.5, 2)
    return lambda x, u: [x[1], mu * (1 - x[0] ** 2) * x[1] - x[0] + u[0]], 1, np.zeros(1), 3.0, None


def cart_pole(rng):
    return machines.builtin("cartpole")[0].ode, 2, np.zeros(1), 10.0, None


def puck(rng):
    """A mass with drag in the plane, and a post."""
    post = rng.uniform(0.4, 0.8, 2) * rng.choice([-1, 1], 2)
    ode = lambda x, u: anp.concatenate([x[2:], u - 0.3 * x[2:] * anp.sqrt(x[2:] @ x[2:] + 0.01)])  # noqa: E731
    return ode, 2, np.zeros(2), 3.0, post


def quadrotor(rng):
    post = rng.uniform(0.4, 0.8, 2) * rng.choice([-1, 1], 2)
    return courses.quadrotor, 3, np.full(2, courses.G / 2), 3.0, post


PLANTS = [linear, pendulum, van_der_pol, cart_pole, puck, quadrotor]


def problem(seed):
    """The dynamics, the task, its `target` to edit in place, the target's path, and the kicks."""
    rng, plant = np.random.default_rng(seed), PLANTS[seed % len(PLANTS)]
    ode, p, rest, limit, post = plant(rng)
    dt = 0.1 if plant in (linear, pendulum, van_der_pol, puck) else 0.05
    q = np.append(rng.uniform(1, 10, p), rng.uniform(0.05, 1, p))
    r, end = 10 ** rng.uniform(-2, -0.5), rng.uniform(3, 20)
    moving = 2 if post is not None else 1
    target, path = np.zeros(2 * p), np.zeros((STEPS, 2 * p))
    jumps = np.repeat(rng.uniform(-1, 1, (4, moving)), STEPS // 4, axis=0)
    path[:, :moving] = jumps + 0.3 * np.sin(np.outer(range(STEPS), rng.uniform(0.02, 0.2, moving)))
    kicks = np.zeros((STEPS, 2 * p))
    kicks[:, p:] = rng.normal(0, 0.02, (STEPS, p)) * np.where(rng.random((STEPS, 1)) < 0.05, 10, 1)
    speed = np.full(2 * p, np.inf)
    speed[p] = rng.uniform(0.8, 2)
    task = ocrl.Task(
        x0=np.zeros(2 * p), dt=dt, steps=int(rng.integers(15, 40)), u_goal=rest,
        u_bounds=(rest - limit, rest + limit), x_bounds=(-speed, speed),
        cost=lambda x, u: q @ (x - target) ** 2 + r * anp.sum((u - rest) ** 2),
        final_cost=lambda x: end * q @ (x - target) ** 2,
        constraints=None if post is None else lambda x, u: 0.09 - anp.sum((x[:2] - post) ** 2),
    )  # fmt: skip
    return ocrl.rk4(ode, dt), task, target, path, kicks


def closed_loop(seed, **options):
    """The cost, the steps at which a limit could not be kept, and the milliseconds of a step."""
    f, task, target, path, kicks = problem(seed)
    control, x, cost, seconds = ocrl.mpc(f, task, **options), task.x0, 0.0, []
    for k in range(STEPS):
        target[:] = path[k]
        start = time.process_time()
        with warnings.catch_warnings(action="ignore"):
            u = control(k, x)
        seconds.append(time.process_time() - start)
        cost += task.cost(x, u)
        x = f(x, u) + kicks[k]
    return cost, control.failures, 1e3 * np.mean(seconds[1:])


def excess(seed):
    return closed_loop(seed)[0] / closed_loop(seed, tolerance=1e-8, iterations=300)[0] - 1


if __name__ == "__main__":
    first = int(sys.argv[1]) if sys.argv[1:] else 0
    shares = np.array([excess(seed) for seed in range(first, first + 30)])
    print(f"Mean {shares.mean():+.2%}, from {shares.min():+.2%} to {shares.max():+.2%}")
