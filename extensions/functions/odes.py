"""A user's differential equation as a step, and the checks that tell the one from the other."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ocrl import dynamics
from ocrl.dynamics import Array, Function
from ocrl.extensions.functions.arguments import as_vector, positive
from ocrl.extensions.functions.checked import takes_step


def rk4(ode: Function, dt: float) -> Sampled:
    """Turn ode(x, u) -> dx/dt into f(x, u) -> the state dt seconds later, with u held: (1)."""
    return (TimedSampled if takes_step(ode, 2) else Sampled)(ode, positive("dt", dt))


@dataclass(eq=False)
class Sampled:
    """The root's `rk4`, for an ode of one state that may return a list."""

    ode: Function
    dt: float

    def __call__(self, x: ArrayLike, u: ArrayLike) -> Array:
        return self.step(x, u, self.dt)

    def step(self, x: ArrayLike, u: ArrayLike, dt: float, *k: int) -> Array:
        def slope(x: Array, u: Array) -> Array:
            dx = as_vector(self.ode(as_vector(x), as_vector(u), *k))  # it gets copies
            if dx.shape != x.shape:
                raise ValueError(f"ode(x, u) returns shape {dx.shape}, but x has shape {x.shape}")
            return dx

        return dynamics.rk4(slope, dt)(as_vector(x), u)


class TimedSampled(Sampled):
    """The same for an ode(x, u, k)."""

    def __call__(self, x: ArrayLike, u: ArrayLike, k: int) -> Array:  # type: ignore[override]
        return self.step(x, u, self.dt, k)


def require_step(f: Function, dt: float) -> None:
    """Refuse dynamics, a model or a plan that were made for another sample time."""
    if not np.isclose(own := getattr(f, "dt", dt), dt):
        raise ValueError(f"this was made for steps of {own} s, but task.dt is {dt} s")


def refuse_an_ode(f: Function, x: Array, result: Array) -> None:
    """dx/dt gives itself away by repeating the velocities where the positions should be."""
    n = x.shape[-1]
    if hasattr(f, "dt") or n % 2:
        return
    for positions, velocities in (np.s_[: n // 2], np.s_[n // 2 :]), (np.s_[::2], np.s_[1::2]):
        if x[..., velocities].any() and np.array_equal(result[..., positions], x[..., velocities]):
            raise ValueError(
                "f(x, u) returns the velocities in place of the positions, so it looks like dx/dt."
                " It must return the next state: pass ocrl.rk4(f, dt). If it does step the state,"
                " mark it with f.dt = dt"
            )
