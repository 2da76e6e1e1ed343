"""Deep Optimal Control (Lutter and Peters): a feedback law from the Euler-Lagrange equation.

Find the velocities v = pi(q) that minimise, from every start q in a box S,

    J = integral of exp(-lambda t) r(q, v) dt  over all t >= 0,              (1), (6)

by training a network pi until (10) holds at uniform samples of q: that is (11). The paper's r~ is
called r or `cost` here, and lambda is `discount`. The method as printed is

    policy = random_policy(low, high, speed, rng)
    for policy, loss in train(partial(residual, cost), policy, [(discount,)] * 30, rng.uniform):
        print(loss)

(11) also has minima that are not optimal. extensions/policies.py wraps it with the remedies.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import autograd.numpy as anp
import numpy as np
from autograd import grad
from autograd.differential_operators import make_jvp_reversemode as make_jvp
from numpy.random import Generator

from ocrl.dynamics import network
from ocrl.support import Array, Function
from ocrl.support.batching import batched
from ocrl.support.layers import initial_weights, unpack
from ocrl.support.least_squares import LeastSquares

WIDTH = 12  # units in each of three layers: few enough for Levenberg-Marquardt
SAMPLES = 1000  # N of (11): a few for each weight
STEPS = 5  # on one draw of samples: with more, (10) comes to hold at these alone
SOLVED = 1e-9  # a loss below which further steps change no cost


def acceleration(policy: Function, q: Array) -> Array:
    """The paper's feedback law u (n,) at one q (n,): how the velocity from `policy` changes."""
    return make_jvp(policy)(q)(policy(q))  # (2)


def momentum(cost: Function, policy: Function, q: Array) -> Array:
    """p = dr/dv at one q (n,), with the velocity from `policy`."""
    return grad(cost, 1)(q, policy(q))


def residual(cost: Function, policy: Function, q: Array, discount: float) -> Array:
    """The left side (n,) of (10) at one q (n,), with the velocity from `policy`."""
    v = policy(q)  # (1)
    dr_dq, p = grad(cost, 0)(q, v), grad(cost, 1)(q, v)  # p is the momentum at this v
    dp_dt = make_jvp(partial(momentum, cost, policy))(q)(v)  # both middle terms of (10), by (2)
    return dr_dq - dp_dt + discount * p  # (10)


@dataclass(frozen=True, eq=False)
class Policy:
    """pi(q; theta): a network, plus a linear law that carries on past the box."""

    weights: Array = field(repr=False)  # theta: the layers, then the linear law
    sizes: Array  # of the layers, from the inputs to the n velocities
    low: Array  # the box S of its inputs
    high: Array
    speed: Array  # (n,): the size of each velocity

    def inputs(self, q: Array) -> Array:
        """What the network sees: the box, scaled to run from -1 to 1."""
        return (2 * q - (self.high + self.low)) / (self.high - self.low)

    def velocity(self, weights: Array, q: Array) -> Array:
        """pi at one point, for any weights."""
        q = self.inputs(q)
        gain = anp.reshape(weights[-self.sizes[-1] * len(q) :], (-1, len(q)))
        layers = unpack(weights, self.sizes.tolist())
        return self.speed * (gain @ q + network(layers, q, "tanh"))

    @cached_property
    def rows(self) -> Function:
        """pi at one point or at rows of them, for the policy's own weights."""
        return batched(partial(self.velocity, self.weights), self.low)


def random_policy(
    low: Array, high: Array, speed: Array, rng: Generator, width: int = WIDTH, size: float = 1.0
) -> Policy:
    """An untrained policy, whose velocities are about `size` times `speed`."""
    sizes = [len(low), width, width, width, len(speed)]
    gain = rng.normal(0, size, len(speed) * len(low))
    weights = np.append(initial_weights(sizes, rng, size), gain)
    return Policy(weights, np.array(sizes), low, high, speed)


def train(
    equation: Function, policy: Policy, stages: Sequence[tuple], uniform: Function, N: int = SAMPLES
) -> Iterator[tuple[Policy, float]]:
    """Minimise (11), and yield the policy and its loss after each stage.

    equation(pi, q, *stage): the left side of (10). In the paper every stage is (discount,).
    uniform(low, high, shape): draws the N samples, afresh for each stage.
    """

    def error(weights: Array, q: Array, *stage: Array) -> Array:
        return equation(partial(policy.velocity, weights), q, *stage)

    weights = policy.weights
    trainer = LeastSquares(error, weights, policy.low, *map(np.array, stages[0]))
    for stage in stages:
        q = uniform(policy.low, policy.high, (N, len(policy.low)))
        data = q, *(np.repeat([value], N, axis=0) for value in stage)
        weights = trainer.train(weights, data, STEPS, enough=SOLVED)  # (11)
        yield replace(policy, weights=weights), trainer.loss(weights, data)
