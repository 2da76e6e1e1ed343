"""Finite differences, for functions that autograd cannot follow.

Such a function becomes one autograd primitive with two derivatives. So it can be part of a model,
and the planners treat it like any other: only slower, since it is called row by row.
"""

import autograd.numpy as anp
import numpy as np
from autograd.extend import defvjp, primitive

from ocrl.dynamics import Array, Function


def opaque(fun: Function, size: int, scale: Array, precision: float) -> Function:
    """Wrap fun(z, *fixed) -> (size,). `scale` is z's usual size, `precision` the result's eps."""

    def value(z: Array, *fixed: Array) -> Array:
        try:
            return fun(z, *fixed)
        except ArithmeticError, ValueError:  # `math` raises these where NumPy returns NaN
            return np.full(size, np.nan)

    def neighbours(z: Array, fixed: tuple[Array, ...], steps: Array) -> tuple[Array, Array]:
        ahead, behind = (np.array([value(p, *fixed) for p in z + s]).T for s in (steps, -steps))
        return ahead, behind

    def first(z: Array, *fixed: Array) -> Array:
        h = precision ** (1 / 3) * np.maximum(np.abs(z), scale)
        ahead, behind = neighbours(z, fixed, np.diag(h))
        slope = (ahead - behind) / (2 * h)
        if not np.isfinite(slope).all():  # at the edge of its domain, use the side that is inside
            here = value(z, *fixed)[:, None]
            one_sided = np.where(np.isfinite(ahead), ahead - here, here - behind) / h
            slope = np.where(np.isfinite(slope), slope, one_sided)
        return slope

    rows, columns = np.triu_indices(len(scale), 1)

    def second(z: Array, *fixed: Array) -> Array:
        h = precision ** (1 / 4) * np.maximum(np.abs(z), scale)
        here, d = value(z, *fixed)[:, None], len(z)
        rounding = 16 * precision * np.abs(here)
        for _ in range(2):  # beside a large value, a small bend shows only over a longer step
            hidden = np.abs(sum(neighbours(z, fixed, np.diag(h))) - 2 * here) < 100 * rounding
            if not hidden.all(axis=0).any():
                break
            h = np.where(hidden.all(axis=0), 30 * h, h)
        steps = np.diag(h)
        ahead, behind = neighbours(z, fixed, np.vstack([steps, steps[rows] + steps[columns]]))
        bends = ahead + behind - 2 * here
        H = np.empty((size, d, d))
        H[:, range(d), range(d)] = bends[:, :d]
        H[:, rows, columns] = (bends[:, d:] - bends[:, rows] - bends[:, columns]) / 2
        H[:, columns, rows] = H[:, rows, columns]
        return np.where(np.abs(H) > rounding[..., None], H, 0.0) / np.outer(h, h)

    f, jacobian, hessian = primitive(value), primitive(first), primitive(second)
    defvjp(f, lambda _, *args: lambda g: g @ jacobian(*args))
    defvjp(jacobian, lambda _, *args: lambda g: anp.ravel(g) @ _flat(hessian(*args)))
    return f


def _flat(H: Array) -> Array:
    return anp.reshape(H, (-1, H.shape[-1]))
