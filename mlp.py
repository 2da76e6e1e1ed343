"""A small neural network and its least-squares trainer, shared by both papers.

Weights are one flat vector. With a few hundred of them, Levenberg-Marquardt reaches in tens of
steps an accuracy that gradient descent needs many thousands for.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise

import autograd.numpy as np
from numpy.random import Generator

from batching import Array, Function, batched, with_jacobian

ACTIVATIONS: dict[str, Function] = {"relu": lambda a: np.maximum(a, 0.0), "tanh": np.tanh}
CHUNK = 250_000  # entries of the Jacobian held at a time: bounds memory, and fits the cache

Layers = list[tuple[Array, Array]]


def initial_weights(sizes: Sequence[int], rng: Generator, output: float = 0.01) -> Array:
    """Random weights for layers of these sizes, inputs first. The output starts near zero."""
    parts = []
    for i, (inputs, outputs) in enumerate(pairwise(sizes)):
        scale = output if i == len(sizes) - 2 else 1.0
        parts += [rng.normal(0, scale / np.sqrt(inputs), outputs * inputs)]
        parts += [rng.normal(0, 0.3 * scale, outputs)]
    return np.concatenate(parts)


def unpack(weights: Array, sizes: Sequence[int]) -> Layers:
    """The matrix W and the bias b of each layer."""
    layers, start = [], 0
    for inputs, outputs in pairwise(sizes):
        middle, end = start + outputs * inputs, start + outputs * (inputs + 1)
        layers.append((np.reshape(weights[start:middle], (outputs, inputs)), weights[middle:end]))
        start = end
    return layers


def network(layers: Layers, h: Array, activation: str) -> Array:
    """Pritzkoleit et al. (10), for one input vector h."""
    for W, b in layers[:-1]:
        h = ACTIVATIONS[activation](W @ h + b)  # (10a), (10b)
    W, b = layers[-1]
    return W @ h + b  # (10c)


class LeastSquares:
    """Minimises the mean over samples of |residual(weights, *sample)|^2, plus weight decay.

    `residual` is written for one sample, like `example`. Data are arrays with one row a sample.
    """

    def __init__(self, residual: Function, weights: Array, *example: Array) -> None:
        self.residuals = batched(residual, weights, *example)
        self._linearize = with_jacobian(residual, weights, *example)
        self._rows = max(CHUNK // (len(weights) * len(residual(weights, *example))), 200)
        self.damping = 1e-3

    def loss(self, weights: Array, data: Sequence[Array]) -> float:
        return float(np.sum(self.residuals(weights, *data) ** 2) / len(data[0]))

    def normal_equations(self, weights: Array, data: Sequence[Array]) -> tuple[Array, Array]:
        """J'J and J'r, as means over the samples."""
        H, g = np.zeros((len(weights), len(weights))), np.zeros(len(weights))
        for start in range(0, len(data[0]), self._rows):
            r, J = self._linearize(weights, *(d[start : start + self._rows] for d in data))
            J = J.T.reshape(len(weights), -1)
            H += J @ J.T
            g += J @ r.T.ravel()
        return H / len(data[0]), g / len(data[0])

    def train(
        self,
        weights: Array,
        data: Sequence[Array],
        steps: int,
        decay: Callable[[Array, float], Array | float] = lambda weights, loss: 0.0,
        tolerance: float = 1e-3,
        enough: float = 0.0,
    ) -> Array:
        """Take up to `steps` steps, and stop once three in a row gain less than `tolerance`.

        decay(weights, loss) gives the factor of each weight's square in the next step's objective.
        A loss below `enough` needs no further step.
        """
        with np.errstate(all="ignore"):
            loss, slow = self.loss(weights, data), 0
            for _ in range(steps):
                if loss < enough:
                    break
                factor = decay(weights, loss)
                before = loss + np.sum(factor * weights**2)
                H, g = self.normal_equations(weights, data)
                for _ in range(12):
                    diagonal = np.diag(np.ones(len(g)) * (factor + self.damping))
                    new = weights - np.linalg.solve(H + diagonal, g + factor * weights)
                    loss = self.loss(new, data)
                    after = loss + np.sum(factor * new**2)
                    if after < before:
                        break
                    self.damping *= 5
                else:
                    self.damping = 1e-3
                    break
                weights, self.damping = new, max(self.damping / 4, 1e-12)
                slow = slow + 1 if after > (1 - tolerance) * before else 0
                if slow == 3:
                    break
        return weights
