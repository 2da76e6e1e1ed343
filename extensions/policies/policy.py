"""The policy that `ocrl.deep_oc` returns: the root's, with extra inputs, angles and bounds.

Its input x = (q, z) joins the n coordinates q and the extra inputs z, which stay constant.
"""

from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import autograd.numpy as anp
import numpy as np
from numpy.typing import ArrayLike

from ocrl.deep_oc import Policy, acceleration
from ocrl.dynamics import Array, Function
from ocrl.extensions import storage
from ocrl.extensions.functions.arguments import vector
from ocrl.extensions.functions.batching import batched

ALWAYS_STORED = ["weights", "sizes", "low", "high", "speed", "gap"]


@dataclass(frozen=True, eq=False, repr=False)
class FullPolicy(Policy):
    """Call it as `policy(q)`, or `policy(q, z)` with extra inputs, for one point or rows."""

    gap: float = np.nan  # the self-check: 0.01 is 1% costlier than direct optimisation
    angles: Array = field(default_factory=lambda: np.empty(0, int))  # enter as sine and cosine
    u_bounds: Array | None = None  # (2, m): low and high. With them, it has no extra inputs
    dt: float = 0.0  # for how long each control is to be held; 0 if it is the paper's velocity

    @classmethod
    def of(cls, policy: Policy) -> Self:
        return cls(**{f.name: getattr(policy, f.name) for f in fields(policy)})

    def __call__(self, q: ArrayLike, z: ArrayLike = ()) -> Array:
        return self._at(self.rows, q, z)

    def acceleration(self, q: ArrayLike, z: ArrayLike = ()) -> Array:
        """The paper's feedback law: u, the second derivative of q in (2)."""
        if self.dt:
            raise ValueError("(2) is for dq/dt = v. With dynamics, policy(x) is the feedback law")
        return self._at(self._accelerations, q, z)

    @property
    def n(self) -> int:
        """How many of the inputs are not extra."""
        return len(self.speed if self.u_bounds is None else self.low)

    def inputs(self, q: Array) -> Array:
        if not len(self.angles):
            return super().inputs(q)
        others = super().inputs(q)[..., np.delete(np.arange(len(self.low)), self.angles)]
        angle = q[..., self.angles]
        return anp.concatenate([others, anp.sin(angle), anp.cos(angle)], axis=-1)

    def velocity(self, weights: Array, q: Array) -> Array:
        v = super().velocity(weights, q)
        if self.u_bounds is None:
            return v
        return anp.minimum(anp.maximum(v, self.u_bounds[0]), self.u_bounds[1])

    @cached_property
    def rows(self) -> Function:
        """pi at points x, unchecked and recorded: for loops that call it thousands of times."""
        return batched(partial(self.velocity, self.weights), self.low)

    @cached_property
    def _accelerations(self) -> Function:
        def at(x: Array) -> Array:
            q, z = x[: self.n], x[self.n :]
            return acceleration(lambda q: self.velocity(self.weights, anp.concatenate([q, z])), q)

        return batched(at, self.low)

    def _at(self, rows: Function, q: Any, z: Any) -> Array:
        n = self.n
        q, z = _points("q", q, n), _points("z, the extra input,", z, len(self.low) - n)
        if q.ndim == z.ndim == 2 and len(q) != len(z):
            raise ValueError(f"q has {len(q)} rows, but z has {len(z)}")
        x = np.empty((*(q.shape[:-1] or z.shape[:-1]), len(self.low)))
        x[..., :n], x[..., n:] = q, z
        return np.array(rows(x))

    def __repr__(self) -> str:
        if self.u_bounds is None:
            sizes = f"coordinates={self.n}, extra_inputs={len(self.low) - self.n}"
        else:
            sizes = f"states={self.n}, controls={len(self.speed)}"
        step = f", dt={self.dt:g}" if self.dt else ""
        return f"Policy({sizes}{step}, gap={self.gap:.2g})"

    def save(self, path: str | Path) -> None:
        """Write the policy for `load_policy`."""
        names = ALWAYS_STORED if self.u_bounds is None else [f.name for f in fields(self)]
        storage.save(path, "policy", {name: getattr(self, name) for name in names})


def load_policy(path: str | Path) -> FullPolicy:
    """Read what `policy.save` or a command wrote."""
    arrays = storage.load(path, "policy", ALWAYS_STORED)
    with storage.reading(path, "policy"):
        policy = FullPolicy(**arrays)
        policy.rows(policy.low)  # the arrays must fit together
    return policy


def _points(name: str, value: Any, size: int) -> Array:
    array = np.atleast_1d(value)
    if array.ndim > 2 or array.shape[-1] != size:
        raise ValueError(f"{name} has shape {array.shape}, but needs ({size},) or (rows, {size})")
    return vector(name, array.ravel()).reshape(array.shape) if array.size else array
