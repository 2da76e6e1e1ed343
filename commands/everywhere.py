"""Both papers together: learn a model by Algorithm 3, then a policy for every start on it."""

from functools import cache
from typing import NamedTuple

import autograd.numpy as anp
import numpy as np

from ocrl.commands import machines
from ocrl.extensions.systems import System
from ocrl.support import Array, Function

DISCOUNT = 0.5
SECONDS = 10.0  # of a trial: the discount leaves under 1% for the time after it


class Setup(NamedTuple):
    cost: Function  # r(x, u), per second
    box: Array  # the upper corner of the states to train for; the lower one is its negative
    starts: Array  # likewise, of the states to try


SETUPS = {
    "pendulum": Setup(
        lambda x, u: 2 * (1 - anp.cos(x[0])) + 0.1 * x[1] ** 2 + 0.05 * u[0] ** 2,
        np.array([np.pi, 9]),
        np.array([np.pi, 5]),
    ),
    "cartpole": Setup(
        lambda x, u: 2 * x[0] ** 2 + 25 * (1 - anp.cos(x[1])) + 0.01 * x[2:] @ x[2:] + 0.1 * u @ u,
        np.array([0.8, np.pi, 1, 3]),
        np.array([0.8, np.pi, 1, 3]),
    ),
}


@cache
def system_of(name: str) -> System:
    """The true plant, for scoring."""
    (f, task), (cost, box, _) = machines.builtin(name), SETUPS[name]
    return System(cost, f, -box, box, DISCOUNT, task.u_bounds, task.angles)


def trial(name: str, control: Function, starts: Array) -> tuple[Array, Array, Array]:
    """control(k, rows) on the plant: the paths (T + 1, S, n), their J, and which end at the goal."""
    system, task, x, J = system_of(name), machines.builtin(name)[1], [starts], 0.0
    for k in range(system.steps(SECONDS)):
        after, r = system.step(x[-1], control(k, x[-1]))
        J += np.exp(-DISCOUNT * k * task.dt) * r * task.dt
        x.append(after)
    return np.array(x), J, np.all(task.away(x[-1]) <= task.tolerance, axis=1)
