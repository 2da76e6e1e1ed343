"""A user's functions, checked, and their derivatives."""

import warnings
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd import grad

from ocrl.support import Array, Function
from ocrl.support.batching import with_jacobian

HOW_TO_WRITE = (
    "Write it for one state with `import autograd.numpy as np`: build results with"
    " np.array([...]), not numpy.array or by assigning into zeros; use A @ x, not A.dot(x);"
    " np.sin, not math.sin; np.where, not if; np.array(x), not x.copy() or np.asarray(x); and u[0]"
    " for a single control. For several controls, give the task controls=m."
)


def as_vector(value: Any) -> Array:
    """A list, tuple or number as an array that autograd can still follow."""
    if isinstance(value, list | tuple):
        return anp.array(value) * 1.0
    return value if getattr(value, "ndim", 0) else anp.array([value]) * 1.0


def checked(name: str, fun: Function, size: int, *example: Array) -> tuple[Function, Function]:
    """Check a user's function at a generic point, and return it in two forms.

    The first gives a vector of `size` entries, however the user returned them. The second takes
    rows of z, all arguments joined, and gives the values and their Jacobians.
    """
    ends = np.cumsum([len(a) for a in example]).tolist()

    def tidy(*args: Array) -> Array:
        value = as_vector(fun(*args))
        return value if value.shape == (size,) else anp.reshape(value, (size,))

    def joined(z: Array) -> Array:
        return tidy(*(z[a:b] for a, b in zip([0, *ends], ends, strict=False)))

    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Output seems independent")
        try:
            value = np.array(fun(*(a.copy() for a in example)), dtype=float)
        except Exception as error:
            shapes = " and ".join(str(a.shape) for a in example)
            raise ValueError(f"{name} fails on shapes {shapes}: {error}. {HOW_TO_WRITE}") from error
        if value.size != size or (size > 1 and value.ndim != 1):
            wanted = f"shape ({size},)" if size > 1 else "one number"
            raise ValueError(f"{name} returns shape {value.shape}, but must return {wanted}")
        try:
            linearize = with_jacobian(joined, np.concatenate(example))
            _compare_with_differences(joined, linearize, np.concatenate(example))
        except Exception as error:
            cause = error.__cause__ or error
            raise ValueError(f"autograd cannot follow {name}: {cause}. {HOW_TO_WRITE}") from error
    return tidy, linearize


def _compare_with_differences(fun: Function, linearize: Function, z: Array) -> None:
    """Two points must both disagree: one may sit on a kink by chance."""
    points = z * np.array([[1.013], [0.979]])
    steps = 1e-5 * z * np.random.default_rng(0).uniform(0.5, 1.5, points.shape)
    values, jacobians = linearize(points)
    wrong = 0
    for point, step, value, jacobian in zip(points, steps, values, jacobians, strict=True):
        error = np.abs((fun(point + step) - fun(point - step)) / 2 - jacobian @ step)
        allowed = 1e-3 * np.abs(jacobian) @ np.abs(step) + 1e-11 * np.abs(value) + 1e-15
        wrong += bool(np.any(error > allowed))
    if wrong == 2:
        raise ValueError(f"its derivative disagrees with finite differences near {z}")


def hessian(fun: Function, *example: Array) -> Function:
    """Return a function of rows that gives the gradients and Hessians in the first argument."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Output seems independent")  # a linear function
        return with_jacobian(grad(fun), *example)
