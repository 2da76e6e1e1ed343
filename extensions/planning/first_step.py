"""The one step of a plan that MPC applies. The rest may be rough, but this must keep the limits."""

import numpy as np

from ocrl.dynamics import Array
from ocrl.extensions.functions.problem import KEPT
from ocrl.extensions.planning.iterate import Iterate
from ocrl.extensions.planning.recovery import broken_limit, clearly_broken
from ocrl.extensions.planning.transcription import Transcription

ROUGH = 1e-3  # of the size of z: how far the later steps may lie beyond a constraint
SATURATED = 1e-4  # of a control's size: it is so near to a bound only if it pushes against it


def is_usable(at: Iterate) -> bool:
    """Whether a rough plan keeps the limits well enough, or no finer one could keep them either."""
    if broken_limit(at):  # the constraints on u_0 alone must hold all the same
        return clearly_broken(at) and values_of_g(at)[0].max(initial=0) <= KEPT
    return keeps_the_limits(at.tr, first_rows(at)) and is_nearly_within_g(at)


def values_of_g(at: Iterate) -> Array:
    """(N + 1, p), less any excess that the plan pays for."""
    return at.point.residual[:, at.tr.g] - at.point.slack[:, len(at.tr.limits) :]


def is_nearly_within_g(at: Iterate) -> bool:
    """By the slopes of g as it is now. The solver's scales may be those of an obstacle far away."""
    g = values_of_g(at)
    if g.max(initial=0) <= KEPT:
        return True
    slopes = at.tr.problem.g.jacobians(at.point.z)[1]
    return bool(np.all(g <= KEPT + ROUGH * np.abs(slopes) @ at.scales.size))


def first_rows(at: Iterate) -> Array:
    """z_0 and z_1, with the state that u_0 really leads to, and not the one that was planned."""
    z, n = at.point.z[:2].copy(), at.tr.n
    z[1, :n] += at.point.residual[0, :n]
    return z


def keeps_the_limits(tr: Transcription, z: Array) -> bool:
    """Whether u_0 and x_1 do, in these first rows."""
    if g := tr.problem.g:  # an entry that does not bind u_0 binds x_1
        now, later = g.values(z)
        if np.where(tr.g_applies[0], now, later).max(initial=0) > KEPT:
            return False
    return tr.problem.inside(z[1, : tr.n])


def first_control(at: Iterate) -> Array:
    """u_0, with each saturated entry put on its bound, if that is as safe.

    The barrier keeps it a hair inside, but a limit that can only just be kept needs all of it.
    """
    tr, n, (low, high) = at.tr, at.tr.n, at.tr.problem.u_bounds
    u, near = at.point.z[0, n:].clip(low, high), SATURATED * at.scales.size[n:]
    if np.all((low + near < u) & (u < high - near)):
        return u
    z = at.point.z[:2].copy()
    z[0, n:] = np.where(u < low + near, low, np.where(u > high - near, high, u))
    z[1, :n] = tr.f.values(z[0]) + tr.offset.d
    defined = np.isfinite(tr.problem.cost.values(z[0]))  # log(u) is not, on its bound
    return z[0, n:] if defined and keeps_the_limits(tr, z) else u
