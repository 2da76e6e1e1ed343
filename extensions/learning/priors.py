"""A first estimate of the next state, and the paper's network on what that leaves.

An estimate is a prior(x, u, p) -> next state, whose constants p are fitted with the network. It
is the user's rough physics, or else the rigid-body terms of `rigid_bodies.py`.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import autograd.numpy as np

from ocrl.dynamics import Array, Function, Model, nonzero
from ocrl.extensions.functions.arguments import as_vector
from ocrl.extensions.functions.batching import batched
from ocrl.extensions.storage import storable

SLIP = 0.1  # dry friction has reached its size at this share of a joint's usual rate


@storable
@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class FrictionAware(Model):
    """A model that also sees the soft sign of each joint's rate, which dry friction follows."""

    slips: Array  # (rows, n): picks and scales those rates

    def features(self, x: Array, u: Array) -> Array:
        features = super().features(x, u)
        return np.concatenate([features, np.tanh(self.slips @ x)]) if len(self.slips) else features


@storable
@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Corrected(FrictionAware):
    """The weights are the relative changes of the prior's constants, then the network's own."""

    prior: Function
    guess: Array  # of the constants
    remainder: Array  # the size of what the prior leaves for the network

    @property
    def fitted_params(self) -> Array:
        """The prior's constants p, as the data corrected them."""
        return self.params(self.weights)

    def params(self, weights: Array) -> Array:
        return self.guess + weights[: len(self.guess)] * np.where(self.guess, self.guess, 1.0)

    def estimate(self, weights: Array, x: Array, u: Array) -> Array:
        return as_vector(self.prior(x, u, self.params(weights)))

    def step(self, weights: Array, x: Array, u: Array) -> Array:
        if x.ndim > 1:  # a prior is written for one state, so rows take a recording
            return batched(partial(self.step, weights), *np.split(self.seen[0], [self.n]))(x, u)
        correction = self.remainder * self.f_hat(weights[len(self.guess) :], x, u)
        return self.estimate(weights, x, u) + self.difference(np.zeros(len(x)), correction)


def joint_slips(x: Array, p: int, angles: Any) -> Array:
    """`FrictionAware.slips` for rows x: each joint's rate, alone and against the joint before."""
    rates = np.eye(x.shape[1])[[p + i for i in angles if i < p]]
    rows = np.vstack([rates, np.diff(rates, axis=0)])
    return rows / (SLIP * nonzero(np.sqrt(np.mean((x @ rows.T) ** 2, axis=0))))[:, None]
