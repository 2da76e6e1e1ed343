"""A user's cost for Lutter and Peters (1), checked and measured on its box.

A point x = (q, z) joins the n coordinates q and the extra inputs z, which stay constant.
"""

import numpy as np

from ocrl.dynamics import Array, Function
from ocrl.extensions.functions.arguments import as_vector
from ocrl.extensions.functions.batching import batched
from ocrl.extensions.functions.checked import hessian, recorded


class Objective:
    """A user's cost(q, v) or cost(q, v, z), checked on the box from `low` to `high` of points x.

    cost(q, v, z): r for one point.  rows(x, v): r for rows of them.
    rates (n,): roughly how fast each coordinate is worth moving, in half-widths of the box per
        second. Times are measured by it, so that the units of q and of the cost do not matter.
    """

    def __init__(self, cost: Function, low: Array, high: Array, n: int, discount: float) -> None:
        self.low, self.high, self.n, self.discount = low, high, n, discount
        self.half = (high - low)[:n] / 2
        rng = np.random.default_rng(0)
        x = rng.uniform(low, high, (512, len(low)))
        q, z, v = x[0, :n], x[0, n:], discount * self.half * rng.uniform(0.2, 0.4, n)
        name, example = ("cost(q, v, z)", (q, v, z)) if len(z) else ("cost(q, v)", (q, v))
        recorded(name, cost, 1, example, why="(10) needs exact second derivatives")

        def r(q: Array, v: Array, z: Array) -> Array:
            return as_vector(cost(*(q, v, z)[: len(example)]))[0]

        self.cost, self.rows = r, batched(lambda x, v: r(x[:n], v, x[n:]), x[0], v)
        self._derivatives = hessian(lambda y, z: r(y[:n], y[n:], z), np.append(q, v), z)
        with np.errstate(all="ignore"):
            self._require_convex(name, x, discount * self.half * rng.normal(size=(len(x), n)))
            self.rates = self._balance(x)
            self._require_convex(name, x, self.rates * self.half * rng.uniform(-1, 1, (len(x), n)))

    def derivatives(self, q: Array, v: Array, z: Array) -> tuple[Array, Array]:
        """The gradients (N, 2n) and Hessians (N, 2n, 2n) of r over (q, v), at N rows."""
        return self._derivatives(np.hstack([q, v]), z)

    def resting(self, x: Array) -> Array:
        """r(q, 0) at points x (..., n + extra inputs); infinite where it is undefined."""
        with np.errstate(all="ignore"):
            r = self.rows(x.reshape(-1, len(self.low)), np.zeros(self.n))
        return np.where(np.isnan(r), np.inf, r).reshape(x.shape[:-1])

    def _require_convex(self, name: str, x: Array, v: Array) -> None:
        """Legendre's condition. Without it, chattering between velocities beats any policy."""
        n = self.n
        _, H = self.derivatives(x[:, :n], v, x[:, n:])
        finite = np.isfinite(self.rows(x, v) + H.sum(axis=(1, 2)))
        if not finite.all():
            i = finite.argmin()
            raise ValueError(f"{name} or a derivative is not finite at {x[i]}, v = {v[i]}")
        least = least_curvature(H[:, n:, n:])
        if least.min() < 0 or np.median(least) < 1e-9:
            i = least.argmin()
            raise ValueError(
                f"{name} must be strictly convex in v, but is not at {x[i]}, v = {v[i]}."
                " It is a cost, not a reward: add a term such as v @ v"
            )

    def _balance(self, x: Array) -> Array:
        """The rates at which the cost of moving equals the spread of the cost of resting."""
        resting = self.resting(x)
        candidates, rates = self.discount * 1.5 ** np.arange(-5, 40), []
        for step in np.diag(self.half):
            v = candidates[:, None] * step
            moving = np.array([self.rows(x, u) + self.rows(x, -u) for u in v]) / 2 - resting
            rates.append(candidates[np.sum(moving.mean(axis=1)[:-1] < resting.std())])
        return np.array(rates)


def least_curvature(H: Array) -> Array:
    """Of each Hessian, scaled so that no unit matters. Rounding does not make it negative."""
    size = np.sqrt(np.abs(np.einsum("kii->ki", H))) + 1e-150
    least = np.linalg.eigvalsh(H / size[:, None] / size[..., None])[:, 0]
    return np.where(least < -1e-6, least, np.maximum(least, 0))
