"""The trainer of both papers' networks, and the rule by which every solver here is damped.

With a few hundred weights, Levenberg-Marquardt reaches in tens of steps an accuracy that gradient
descent needs many thousands for.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.linalg import lapack

from ocrl.support import Array, Function
from ocrl.support.batching import batched, with_jacobian

CHUNK = 250_000  # entries of the Jacobian held at a time: bounds memory, and fits the cache
STEPS, GAIN = 80, 2e-3  # a fit ends after so many steps, or once they gain less than this share
SINGLE = 1e-6  # damping above this share of the largest curvature drowns rounding in float32
STEP_WORK, FIT_WORK = (
    2.5e10,
    3.5e11,
)  # multiplications: the largest models take seconds, not minutes
ACCURATE = 1e-4  # a standardized error that needs no more training


def adapt(damping: Any, improved: Any) -> Any:
    """Levenberg's rule: damp less after a step that improved, and more after one that did not."""
    return np.maximum(damping * np.where(improved, 1 / 4, 5), 1e-12)


class LeastSquares:
    """Minimises the mean over samples of |residual(weights, *sample)|^2, plus weight decay.

    `residual` is written for one sample, like `example`. Data are arrays with one row a sample.
    """

    def __init__(self, residual: Function, weights: Array, *example: Array) -> None:
        self.residuals = batched(residual, weights, *example)
        self._linearize = with_jacobian(residual, weights, *example)
        self.outputs = len(residual(weights, *example))
        self._rows = max(CHUNK // (len(weights) * self.outputs), 200)
        self.damping, self.largest = 1e-3, np.inf

    def loss(self, weights: Array, data: Sequence[Array]) -> float:
        return float(np.sum(self.residuals(weights, *data) ** 2) / len(data[0]))

    def work(self, weights: Array, data: Sequence[Array]) -> float:
        """The multiplications in J'J."""
        return len(weights) ** 2 * len(data[0]) * self.outputs

    def normal_equations(self, weights: Array, data: Sequence[Array]) -> tuple[Array, Array]:
        """J'J and J'r, as means over the samples. Of very many, J'J takes only a part."""
        H, g = np.zeros((len(weights), len(weights))), np.zeros(len(weights))
        rough = self.damping > SINGLE * self.largest  # single precision is twice as fast
        stride = int(self.work(weights, data) // STEP_WORK) + 1
        for start in range(0, len(data[0]), self._rows):
            r, J = self._linearize(weights, *(d[start : start + self._rows] for d in data))
            g += J.T.reshape(len(weights), -1) @ r.T.ravel()
            J = J[::stride].T.astype(np.float32 if rough else float, order="C", copy=False)
            J = J.reshape(len(weights), -1)
            H += stride * (J @ J.T)
        self.largest = H.diagonal().max() / len(data[0])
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
                    new = weights - _solve(H + diagonal, g + factor * weights)
                    loss = self.loss(new, data)
                    after = loss + np.sum(factor * new**2)
                    if after < before:
                        break
                    self.damping = adapt(self.damping, improved=False)
                else:
                    self.damping = 1e-3
                    break
                weights, self.damping = new, adapt(self.damping, improved=True)
                slow = slow + 1 if after > (1 - tolerance) * before else 0
                if slow == 3:
                    break
        return weights


def _solve(H: Array, g: Array) -> Array:
    """H^-1 g, or no step if rounding has left H indefinite.

    NumPy factorises, since SciPy has a pool of threads of its own that would fight with NumPy's.
    """
    try:
        return lapack.dpotrs(np.linalg.cholesky(H.T, upper=True), g)[0]
    except np.linalg.LinAlgError:
        return np.zeros_like(g)


def minimise(
    error: Function, weights: Array, data: Sequence[Array], variance: Function, unit: float = 1.0
) -> Array:
    """Fit a model's weights to rows of data, given its standardized error(weights, *sample).

    The weights decay as under a Bayesian prior with variance(weights) that takes the remaining
    error for the noise. So clean data are fitted closely, noisy data are not, and neither needs a
    setting. The error is counted in multiples of `unit`.
    """
    example = [rows[0] for rows in data]
    count = len(data[0]) * len(error(weights, *example))
    enough = (ACCURATE / unit) ** 2

    def decay(weights: Array, loss: float) -> Array:
        return (loss + enough) / count / variance(weights)

    trainer = LeastSquares(lambda *args: error(*args) / unit, weights, *example)
    steps = min(STEPS, int(FIT_WORK / min(trainer.work(weights, data), STEP_WORK)))
    return trainer.train(weights, data, steps, decay, GAIN, enough)
