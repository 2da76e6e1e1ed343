"""Deep Optimal Control (Lutter and Peters): a feedback law from the Euler-Lagrange equation.

Find the velocities v = pi(q) that minimise, from every start q in a box S,

    J = integral of exp(-lambda t) r(q, v) dt  over all t >= 0,              (1), (6)

by training a network pi until (10) holds at uniform samples of q: that is (11). The paper's r~ is
called r or `cost` here, and lambda is `discount`. A function takes one point q (n,), or rows of
them. The method as printed is

    policy = learn_policy(lambda q, v: np.sum(q**2 + v**2, axis=-1), [-1], [1], discount=0.5)
    policy([0.3])

(11) also has minima that are not optimal. `ocrl.deep_oc` wraps this file in the remedies.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import autograd.numpy as np
from autograd import elementwise_grad, make_vjp
from autograd.differential_operators import make_jvp_reversemode as make_jvp
from numpy.random import Generator, default_rng
from numpy.typing import ArrayLike

from ocrl.dynamics import Array, Function, Trainer, initial_weights, network, times, unpack

WIDTH = 12  # units in each of three layers: few enough for Levenberg-Marquardt
SAMPLES = 1000  # N of (11): a few for each weight
STAGES = 30  # draws of samples: enough to settle on a root
STEPS = 5  # on one draw: with more, (10) comes to hold at these samples alone
SOLVED = 1e-9  # a loss below which further steps change no cost


def acceleration(policy: Function, q: Array) -> Array:
    """The paper's feedback law u: how the velocity from `policy` changes along its path."""
    return make_jvp(policy)(q)(policy(q))  # (2)


def momentum(cost: Function, policy: Function, q: Array) -> Array:
    """p = dr/dv, with the velocity from `policy`."""
    return elementwise_grad(cost, 1)(q, policy(q))


def residual(cost: Function, policy: Function, q: Array, discount: float) -> Array:
    """The left side of (10), with the velocity from `policy`. It has the shape of q."""
    v = policy(q)  # (1)
    dr_dq = elementwise_grad(cost, 0)(q, v)
    p = elementwise_grad(cost, 1)(q, v)  # the momentum at this v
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

    def __call__(self, q: ArrayLike) -> Array:
        return self.velocity(self.weights, np.array(q, ndmin=1))

    def inputs(self, q: Array) -> Array:
        """What the network sees: the box, scaled to run from -1 to 1."""
        return (2 * q - (self.high + self.low)) / (self.high - self.low)

    def outputs(self, weights: Array, q: Array) -> Array:
        """For any weights: one vector of them, or a row of its own for each row of q."""
        h, n = self.inputs(q), len(self.speed)
        gain = weights[..., -n * h.shape[-1] :].reshape((*weights.shape[:-1], n, -1))
        return times(gain, h) + network(unpack(weights, self.sizes), h, "tanh")

    def velocity(self, weights: Array, q: Array) -> Array:
        return self.speed * self.outputs(weights, q)  # pi of (1)


def random_policy(
    low: Array, high: Array, speed: Array, rng: Generator, width: int = WIDTH, size: float = 1.0
) -> Policy:
    """An untrained policy, whose velocities are about `size` times `speed`."""
    sizes = [len(low), width, width, width, len(speed)]
    gain = rng.normal(0, size, len(speed) * len(low))
    weights = np.append(initial_weights(sizes, rng, size), gain)
    return Policy(weights, np.array(sizes), low, high, speed)


def least_squares(errors: Function, weights: Array, *example: Array) -> Trainer:
    """A trainer for the mean square of errors(weights, *rows), given one `example` of a row."""

    def loss(weights: Array, *rows: Array) -> Array:
        return np.sum(errors(weights, *rows) ** 2) / len(rows[0])  # (11)

    def jacobian(weights: Array, *rows: Array) -> Array:
        """Autograd adds up the slopes of rows that share weights, so each row gets a copy."""
        vjp, e = make_vjp(errors)(np.tile(weights, (len(rows[0]), 1)), *rows)
        return np.stack([vjp(np.broadcast_to(unit, e.shape)) for unit in np.eye(e.shape[1])], 1)

    return Trainer(loss, jacobian, outputs=len(errors(weights, *example)))


def train(
    equation: Function,
    policy: Policy,
    stages: Sequence[tuple],
    uniform: Function,
    N: int = SAMPLES,
    trainer_of: Callable[..., Trainer] = least_squares,
) -> Iterator[tuple[Policy, float]]:
    """Minimise (11), and yield the policy and its loss after each stage.

    equation(pi, q, *stage): the left side of (10). In the paper every stage is (discount,).
    uniform(low, high, shape): draws the N samples, afresh for each stage.
    """

    def errors(weights: Array, q: Array, *stage: Array) -> Array:
        return equation(partial(policy.velocity, weights), q, *stage)

    weights = policy.weights
    trainer = trainer_of(errors, weights, policy.low, *map(np.atleast_1d, stages[0]))
    for stage in stages:
        q = uniform(policy.low, policy.high, (N, len(policy.low)))
        data = q, *(np.tile(value, (N, 1)) for value in stage)
        weights = trainer.train(weights, data, STEPS, enough=SOLVED)
        yield replace(policy, weights=weights), trainer.loss(weights, *data)


def learn_policy(
    cost: Function, low: ArrayLike, high: ArrayLike, discount: float = 0.5, seed: int = 0
) -> Policy:
    """The paper's method: train on (11) from random weights, for a cost(q, v) of rows."""
    rng, (a, b) = default_rng(seed), np.array([low, high], dtype=float).reshape(2, -1)
    start = random_policy(a, b, (b - a) / 2, rng)
    *_, (policy, _) = train(partial(residual, cost), start, [(discount,)] * STAGES, rng.uniform)
    return policy
