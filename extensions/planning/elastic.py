"""Limits that give way at a price: the elastic mode of Gill, Murray and Saunders (2005).

A constraint's residual c becomes c - p + n, with an excess p > 0 and, for an equality, a shortfall
n > 0. Each costs rho times itself, and has a barrier as a slack does: (30) of Wächter and Biegler.
Such a penalty is exact (Kerrigan and Maciejowski 2000). If the limits can be kept with multipliers
below rho, they are. Otherwise, the larger rho is, the less they are broken.

An array v (2, N + 1, constraints) holds p and n. Where there is none, its entry is a constant.
"""

from dataclasses import dataclass

import numpy as np

from ocrl.dynamics import Array


@dataclass(frozen=True)
class Penalty:
    sign: Array  # like v: 1 for each p, -1 for each n, and 0 where there is none
    rho: Array  # (constraints,)

    def excess(self, v: Array) -> Array:
        """p - n."""
        return np.sum(self.sign * v, axis=0)

    def cost(self, v: Array | float) -> float:
        return float(np.sum(self.sign**2 * self.rho * v))

    def dual(self, lam: Array) -> Array:
        """The multiplier of v > 0."""
        return self.rho - self.sign * lam

    def give(self, v: Array, lam: Array) -> Array:
        """How far the excess moves with the constraint's multiplier."""
        return np.sum(self.sign**2 * v / self.dual(lam), axis=0)

    def step(self, v: Array, lam: Array, new_lam: Array, mu: float) -> Array:
        """Newton's step in v, on v dual = mu."""
        return self.sign**2 * (mu - v * self.dual(new_lam)) / self.dual(lam)

    def within(self, new_lam: Array, lam: Array, kept: float) -> Array:
        """The new multipliers, cut short so that each dual keeps a share of itself."""
        beyond = np.maximum(kept * self.dual(lam) - self.dual(new_lam), 0)
        return new_lam - np.sum(self.sign * beyond, axis=0)
