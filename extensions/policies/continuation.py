"""Lead training on Lutter and Peters (11) to the optimal policy, through easier problems.

A high discount keeps it from the roots of (10) that run away. Viscosity, the effect of transition
noise, smooths the jumps of the optimal policy. First the one falls, then the other.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from ocrl.deep_oc import momentum, residual
from ocrl.dynamics import Array, Function
from ocrl.extensions.policies.policy import FullPolicy

SHORT_SIGHT = 5  # times the fastest rate: at such a discount, standing still is nearly optimal
DISCOUNTS = 10  # stages in which it falls: each must start nearest to the right root
VISCOSITIES = 0.1 * 0.8 ** np.arange(30)  # each is a ridge's width, in half-widths of the box
PATIENCE, GAIN = 3, 2e-5  # so many stages without this gain: the network's ridges get no thinner


def viscous_residual(
    cost: Function, policy: Function, q: Array, discount: float, nu: Array, h: Any = 1e-3
) -> Array:
    """(10) under transition noise, which adds -nu times the Laplacian of the momentum.

    nu (n,): sigma^2 / 2 for each coordinate. h: the step of the central differences.
    """
    p = partial(momentum, cost, policy)
    error, here = residual(cost, policy, q, discount), p(q)
    for i, step in enumerate(np.eye(len(q)) * h):
        error = error - nu[i] * (p(q + step) - 2 * here + p(q - step)) / step[i] ** 2
    return error


def falling(discount: float, rate: float) -> list[float]:
    """The discounts of the first stages, for a problem that moves at this rate."""
    return np.geomspace(discount + SHORT_SIGHT * rate, discount, DISCOUNTS).tolist()


def schedule(discount: float, rate: float, unit: Array, nu: float) -> list[tuple[float, Array]]:
    """The discount and the viscosity of each stage: a multiple of `unit`, but at least `nu`."""
    discounts = falling(discount, rate)
    first, *later = np.maximum(np.outer(VISCOSITIES, unit), nu)
    return [(high, first) for high in discounts] + [(discount, lower) for lower in later]


def cheapest(policies: Iterator[FullPolicy], J: Function) -> FullPolicy:
    """Let the cost J(policy) choose among the stages: a lower loss need not be a better policy."""
    best, idle = next(policies), 0
    least = J(best)
    for policy in policies:
        cost = J(policy)
        idle = 0 if cost < least - GAIN * abs(cost) else idle + 1
        if cost < least:
            best, least = policy, cost
        if idle == PATIENCE:
            break
    return best


def lattice(rng: Generator, low: Array, high: Array, shape: tuple[int, int]) -> Array:
    """Like `rng.uniform`, but with no hole for a ridge to hide in: a randomly shifted lattice."""
    count, n = shape
    golden = np.abs(np.roots([1, *np.zeros(n - 1), -1, -1])).max()  # the ratio, in n dimensions
    steps = np.outer(np.arange(count), golden ** -np.arange(1.0, n + 1))
    return low + (high - low) * ((rng.random(n) + steps) % 1)
