"""A network's weights as one flat vector, which is what the least-squares trainer moves."""

from collections.abc import Sequence
from itertools import pairwise

import autograd.numpy as np
from numpy.random import Generator

from ocrl.support import Array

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
