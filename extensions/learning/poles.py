"""A cart with any number of poles, as a plant and as rough physics. One pole gives (38).

The state is (s, theta_1..theta_n, ds, dtheta_1..dtheta_n) in m, rad and seconds. Angles are
absolute: 0 is upright and pi is hanging. The input is the cart's acceleration.
"""

from dataclasses import dataclass
from typing import Any

import autograd.numpy as np

from ocrl.dynamics import Array, Function, G
from ocrl.extensions.functions.odes import rk4
from ocrl.extensions.storage import storable


def cart_with_poles(poles: Any, dry_friction: float = 0.0) -> Function:
    """Return dx/dt of a cart with any number of poles.

    `poles` has a row each: mass m, moment of inertia J, centre of mass a, length, friction d.

    sum_j c_ij [cos(th_i - th_j) ddth_j + sin(th_i - th_j) dth_j^2]
        = h_i (g sin th_i + u cos th_i) - tau_i + tau_(i+1)
    """
    m, J, a, length, d = zip(*poles, strict=True)
    n = len(m)
    beyond = [sum(m[i + 1 :]) for i in range(n)]
    h = [m[i] * a[i] + length[i] * beyond[i] for i in range(n)]
    own = [J[i] + m[i] * a[i] ** 2 + length[i] ** 2 * beyond[i] for i in range(n)]

    def ode(x: Array, u: Array) -> list[Array]:
        th, dth = [x[1 + i] for i in range(n)], [x[n + 2 + i] for i in range(n)]
        push = u[0]
        mass = [[own[i]] * n for i in range(n)]
        torque = [h[i] * (G * np.sin(th[i]) + push * np.cos(th[i])) for i in range(n)]
        for j in range(n):
            slip = dth[j] - dth[j - 1] if j else dth[0]
            tau = d[j] * slip + dry_friction * np.tanh(2 * slip) if dry_friction else d[j] * slip
            torque[j] = torque[j] - tau
            if j:
                torque[j - 1] = torque[j - 1] + tau
            for i in range(j):
                c, between = length[i] * h[j], th[i] - th[j]
                mass[i][j] = mass[j][i] = c * np.cos(between)
                centrifugal = c * np.sin(between)
                torque[i] = torque[i] - centrifugal * dth[j] ** 2
                torque[j] = torque[j] + centrifugal * dth[i] ** 2
        return [x[n + 1], *dth, push, *_solve(mass, torque)]

    return ode


def _solve(A: list[list[Any]], b: list[Any]) -> list[Any]:
    """Gaussian elimination on a symmetric A: for a few poles it is faster than calling LAPACK."""
    n = len(b)
    for i in range(n):
        for j in range(i + 1, n):
            factor = A[i][j] / A[i][i]
            A[j][j:] = [A[j][k] - factor * A[i][k] for k in range(j, n)]
            b[j] = b[j] - factor * b[i]
    for i in reversed(range(n)):
        for j in range(i + 1, n):
            b[i] = b[i] - A[i][j] * b[j]
        b[i] = b[i] / A[i][i]
    return b


@storable
@dataclass(frozen=True)
class CartPrior:
    """The cart's equations as a prior(x, u, p), with p the rows of `poles` one after another."""

    dt: float

    def __call__(self, x: Array, u: Array, p: Array) -> Array:
        poles = [[p[i + j] for j in range(5)] for i in range(0, len(p), 5)]
        return rk4(cart_with_poles(poles), self.dt)(x, u)
