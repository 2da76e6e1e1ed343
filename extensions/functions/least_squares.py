"""The root's trainer, for errors that are written for one sample, and so are recorded."""

import numpy as np

from ocrl.dynamics import Array, Function, Trainer
from ocrl.extensions.functions.batching import batched, with_jacobian


class RecordedTrainer(Trainer):
    """Minimises the mean of |errors(weights, *sample)|^2, for samples like the `example`."""

    def __init__(self, errors: Function, weights: Array, *example: Array) -> None:
        self.errors = batched(errors, weights, *example)
        self.with_jacobian = with_jacobian(errors, weights, *example)
        super().__init__(
            loss=lambda weights, *rows: np.sum(self.errors(weights, *rows) ** 2) / len(rows[0]),
            jacobian=lambda weights, *rows: self.with_jacobian(weights, *rows)[1],
            outputs=len(errors(weights, *example)),
        )

    def linearize(self, weights: Array, *rows: Array) -> tuple[Array, Array]:
        """One replay gives the errors with J, and so their gradient."""
        errors, J = self.with_jacobian(weights, *rows)
        return J.T.reshape(len(weights), -1) @ errors.T.ravel(), J
