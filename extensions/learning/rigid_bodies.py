"""The shortcut: a first estimate in the form of any linkage's equations of motion.

A rigid body obeys M(q) d2q/dt2 = forces, and its forces are sums of a few kinds of term. So solve

    M(angles) change = W terms

for the change of the velocities, and fit W and M. This knows only which states are angles.
"""

from dataclasses import dataclass
from itertools import combinations

import autograd.numpy as np

from ocrl.dynamics import Array, nonzero
from ocrl.extensions.learning.priors import FrictionAware
from ocrl.extensions.storage import storable

MAX_CONSTANTS = 2000  # a training step grows with their cube; past this the estimate is linear


@storable
@dataclass(frozen=True, eq=False)
class RigidBodies:
    """A prior(x, u, p), with p the entries of W and then those of M. Without turns it is linear."""

    form: FrictionAware  # lends its features, its scales and (17); its network is not used
    size: Array  # (n + m,): the root mean square of each state and control
    links: Array  # (outputs, outputs): turns the joints' rates into the links' own
    turns: Array  # (rows, n): the links' angles, and the differences between them
    pushed: bool = True  # whether a control's effect depends on the angles, beyond M
    midpoint: bool = True  # fast links need that rule, unless the plant itself follows Euler's

    def __call__(self, x: Array, u: Array, p: Array) -> Array:
        step = self.form.difference(x, self.change(x, u, p))
        if self.midpoint and len(self.form.blend) and len(self.turns):
            step = self.form.difference(x, self.change(x + step / 2, u, p))
        return x + step

    def change(self, x: Array, u: Array, p: Array) -> Array:
        terms, outputs = self.terms(x, u), len(self.links)
        count = outputs * len(terms)
        change = np.reshape(p[:count], (outputs, -1)) @ terms
        if len(p) > count:
            coupling = np.reshape(p[count:], (outputs**2, -1)) @ np.cos(self.turns @ x)
            identity = np.eye(outputs)
            mass = identity + (1 - identity) * np.reshape(coupling, (outputs, outputs))
            change = np.linalg.solve(mass, change)
        scale = self.form.outputs
        return scale.mean + np.linalg.inv(self.links) * scale.spread @ change

    def terms(self, x: Array, u: Array) -> Array:
        """The network's inputs, and each sine and cosine times each of these factors: 1 (gravity),
        a squared rate (centrifugal), a control. Without (17), other states replace the rates.
        """
        terms = [np.ones(1), self.form.features(x, u)]
        if len(self.turns):
            n, p, angles = len(x), len(self.form.blend), self.form.angles
            if p:
                states = (self.links @ x[p:] / self.size[p:n])[angles] ** 2
            else:
                states = (x / self.size[:n])[np.delete(np.arange(n), angles)]
            pushes = [u / self.size[n:]] if self.pushed else []
            factors = np.concatenate([np.ones(1), states, *pushes])
            waves = np.concatenate([np.sin(self.turns @ x), np.cos(self.turns @ x)])
            terms.append(np.ravel(waves[:, None] * factors))
        return np.concatenate(terms)

    def count(self) -> int:
        """How many constants it has."""
        outputs, n = len(self.links), self.turns.shape[1]
        masses = outputs * len(self.turns) if len(self.form.blend) > 1 else 0
        return outputs * (len(self.terms(self.size[:n], self.size[n:])) + masses)


def forms(model: FrictionAware, angles: Array) -> list[RigidBodies]:
    """The estimates that suit a model: a chain's angles may be absolute, or relative."""
    outputs, p = len(model.outputs.mean), len(model.blend)
    size, n = nonzero(np.sqrt(np.mean(model.seen**2, axis=0))), outputs + p
    absolute, relative = np.eye(outputs), np.eye(outputs)
    linear = [RigidBodies(model, size, absolute, np.empty((0, n)))]
    if not len(angles) or (p and angles.max() >= p):
        return linear
    relative[np.ix_(angles, angles)] = np.tri(len(angles))
    found = []
    for links in [absolute, relative] if p and len(angles) > 1 else [absolute]:
        own = np.pad(links, [(0, 0), (0, p)])[angles]
        turns = np.array([*own, *(a - b for a, b in combinations(own, 2))])
        found.append(RigidBodies(model, size, links, turns, midpoint=0.5 in model.blend))
    return found if found[0].count() <= MAX_CONSTANTS else linear
