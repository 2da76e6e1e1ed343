"""The quadratic programme in one step of control-limited iLQR (Tassa et al. 2014)."""

import numpy as np
from scipy.linalg import lapack

from ocrl.support import Array


def box_qp(H: Array, g: Array, low: Array, high: Array, k: Array) -> tuple[Array, Array]:
    """Minimise k'Hk/2 + g'k within a box, from k. Also returns which entries are off the bounds."""
    k = np.minimum(np.maximum(k, low), high)
    free = (low < k) & (k < high)
    for _ in range(20 * len(k)):
        if free.any():  # go to the minimum over the free entries, or to the first bound on the way
            step = np.zeros_like(k)
            step[free] = -solve(H[free][:, free], (g + H.dot(k))[free])
            bound = np.where(step > 0, high, low)
            room = np.divide(bound - k, step, out=np.full_like(k, np.inf), where=step != 0)
            i = room.argmin()
            k = k + min(room[i], 1) * step
            if room[i] < 1:
                k[i], free[i] = bound[i], False
                continue
        slope = g + H.dot(k)
        pulled_inside = ~free & np.where(slope > 0, k > low, k < high) & (slope != 0)
        if not pulled_inside.any():
            break
        free[np.argmax(np.abs(slope) * pulled_inside)] = True
    return k, free


def solve(H: Array, b: Array) -> Array:
    """H^-1 b for a symmetric H >= 0. It is singular where the cost is linear in a control."""
    _, solution, failed = lapack.dposv(H, b)
    if failed:  # then a slope, however small, leads all the way to a bound
        return lapack.dposv(H + np.diag(1e-10 * np.abs(H.diagonal()) + 1e-30), b)[1]
    return solution
