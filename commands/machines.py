"""The transitions that the commands ask of the simulated machines.

The constants are those of Pritzkoleit et al.'s published code (TUD-RST/pygent, branch ifac).
"""

from typing import Any

import autograd.numpy as np
from numpy.random import Generator

from ocrl import POLE, swing_up
from ocrl.dynamics import Array, Function, G, cart_pole
from ocrl.extensions.functions.arguments import positive
from ocrl.extensions.functions.odes import Sampled, rk4
from ocrl.extensions.functions.task import Task
from ocrl.extensions.learning.poles import CartPrior, cart_with_poles

MOVES, SPAN = 3, 0.4  # of `smooth_moves`: as fast and as far as the side-step itself
TRACK = 1.5  # the cart stays within this many metres of the centre
DRY_FRICTION = 0.02  # N m in each joint; the plant has it when a prior is used, the prior does not

# One row a pole: mass m, moment of inertia J, centre of mass a, length l, joint friction d.
POLES = {
    1: [[POLE["m"], POLE["J"], POLE["a"], 0.5, POLE["d"]]],
    2: [[0.876, 0.013, 0.215, 0.323, 0.215], [0.938, 0.024, 0.269, 0.419, 0.002]],
    3: [
        [0.8512, 0.01980194, 0.20001517, 0.32, 0.00715294],
        [0.8973, 0.02105375, 0.26890449, 0.419, 1.9497e-6],
        [0.5519, 0.01818537, 0.21666087, 0.485, 0.00164642],
    ],
}

CARTS = {"cartpole": POLES[1], "sidestep": POLES[3], "double": POLES[2], "triple": POLES[3]}

# name: dt, duration, input limit, weights of the state and of the input. `cartpole` is in ocrl.py.
TASKS: dict[str, tuple[float, float, float, list[float], float]] = {
    "pendulum": (0.05, 6.0, 3.5, [1, 0.1], 0.05),
    "sidestep": (0.01, 3.5, 20, [15, 10, 10, 10, 0, 0, 0, 0], 0.1),
    "double": (0.01, 3.0, 15, [2, 3, 2, 0.02, 0.03, 0.03], 0.01),
    "triple": (0.01, 3.5, 20, [2, 1, 1, 1, 0.02, 0.02, 0.02, 0.02], 0.02),
}


def pendulum(x: Array, u: Array) -> list[Array]:
    """dx/dt of a pendulum with a motor too weak to lift it directly."""
    angle, rate = x
    return [rate, u[0] + G * np.sin(angle) - 0.02 * rate]


def builtin(name: str, dt: float | None = None, friction: float = 0.0) -> tuple[Sampled, Task]:
    """The plant f(x, u) and the task of a command; another `dt` keeps the task's duration."""
    if name == "cartpole":
        _, problem = swing_up() if dt is None else swing_up(positive("dt", dt))
        ode = cart_with_poles(POLES[1], friction) if friction else cart_pole(**POLE)
        return rk4(ode, problem.dt), Task(**vars(problem))
    own_dt, duration, limit, q, r = TASKS[name]
    dt = own_dt if dt is None else dt
    if name == "pendulum":
        ode = pendulum
        hanging, goal, w = [np.pi, 0], [0.0, 0.0], [5, 0.5]
        extras: dict[str, Any] = {"angles": [0]}
    else:
        n = len(CARTS[name])
        ode = cart_with_poles(POLES[n], friction)
        hanging = [0] + [np.pi] * n + [0] * (n + 1)
        goal = [0.8, *hanging[1:]] if name == "sidestep" else [0] * (2 * n + 2)
        w = [100.0] * (n + 1) + [10.0] * (n + 1)
        track = np.array([TRACK] + [np.inf] * (2 * n + 1))
        extras = {"x_bounds": (-track, track), "angles": range(1, n + 1)}
    target, Q, W = np.array(goal), np.array(q), np.array(w)
    return rk4(ode, dt), Task(
        x0=hanging,
        goal=goal,
        dt=dt,
        steps=round(duration / positive("dt", dt)),
        cost=lambda x, u: dt * (Q @ (x - target) ** 2 + r * u[0] ** 2),
        final_cost=lambda x: W @ (x - target) ** 2,
        u_bounds=(-limit, limit),
        tolerance=np.repeat([0.15, 0.5], len(goal) // 2),
        **extras,
    )


def rough_prior(name: str, dt: float, rng: Generator) -> tuple[Function, Array]:
    """The cart's equations without dry friction, and their constants, each up to 20% off."""
    true = np.ravel(CARTS[name])
    return CartPrior(dt), true * rng.uniform(0.8, 1.2, len(true))


def smooth_moves(task: Task, rng: Generator) -> Array:
    """Section 6.2: accelerations (N, 1) for twice-differentiable moves between random positions."""
    u, position = [], 0.0
    for steps in np.diff(np.round(np.linspace(0, task.steps, MOVES + 1))).astype(int):
        target = rng.uniform(-SPAN, SPAN)
        phase = 2 * np.pi * (np.arange(steps) + 0.5) / steps
        u += list(2 * np.pi * (target - position) / (steps * task.dt) ** 2 * np.sin(phase))
        position = target
    return np.array(u)[:, None]


def column_names(name: str) -> list[str]:
    """Of the positions, the velocities and the control, for recordings."""
    poles = range(1, len(CARTS.get(name, [])) + 1)
    positions = ["s", *(f"theta{i}" for i in poles)] if poles else ["theta"]
    return [*positions, *(f"d{q}" for q in positions), "u"]


def labels(name: str) -> list[str]:
    """The same as in (37), with units: q_0 is the cart, and q_1 and so on are the poles' angles."""
    poles = range(1, len(CARTS.get(name, [])) + 1)
    positions = [(0, "m"), *((i, "rad") for i in poles)] if poles else [(1, "rad")]
    rates = [rf"$\dot{{q}}_{i}$ ({unit}/s)" for i, unit in positions]
    control = f"$u$ ({positions[0][1]}/s²)"
    return [*(f"$q_{i}$ ({unit})" for i, unit in positions), *rates, control]


def drawing(name: str) -> Function:
    """draw(x) -> the points of the pivot and of each pole's end."""
    cart = name in CARTS
    lengths = np.array([pole[3] for pole in CARTS[name]] if cart else [1.0])

    def draw(x: Array) -> Array:
        s, angles = (x[0], x[1 : 1 + len(lengths)]) if cart else (0.0, x[:1])
        poles = np.column_stack([-lengths * np.sin(angles), lengths * np.cos(angles)])
        return np.cumsum(np.vstack([[s, 0.0], poles]), axis=0)

    return draw
