"""The usual size of each unknown, constraint and cost, so that no unit or origin matters."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from ocrl.dynamics import Array, nonzero
from ocrl.extensions.planning.transcription import Transcription
from ocrl.ilqr import convex, excess_cost

AHEAD = 10  # a state is weighed by what it costs over 1 / AHEAD of the horizon
REACH = 3  # and by how far it can be moved within 1 / REACH of it
HEAVY = 30  # times the running costs: the most that a final cost counts


@dataclass(frozen=True)
class Scales:
    cost: float  # how much J can change
    size: Array  # (n + m,): how far each entry of z must move, at every step, to cost that
    metric: Array  # (n + m,): what its square then costs in one step
    floor: Array  # (n + m,): a curvature for a duration, and each control that the cost gives none
    extent: Array  # (constraints,): how far each residual moves
    weights: Array  # (constraints,): what its square costs at a stiffness of 1
    shortfall: float  # how many times too far away h asks the plan to end
    flat: Array  # the extent of each entry of g that is 0 wherever it holds, as max(0, g); else 0


def scaling(tr: Transcription, z: Array) -> Scales:
    """Like section 3.8 of Wächter and Biegler, it goes by the slopes at the first guess z."""
    problem, N, n = tr.problem, tr.N, tr.n
    c, C = tr.expand(z)
    excess, share = 0.0, 1.0
    if problem.goal is not None:
        # A final cost far above the others acts as a constraint, and says little about J.
        excess = excess_cost(problem, problem.x0)
        start, goal = (problem.cost(x, problem.u_rest, N - 1) for x in (problem.x0, problem.goal))
        running = float(abs(start - goal) or abs(start))
        share = min(1, HEAVY * running / excess) if running and excess else 1
        excess *= share
    C = (convex(C[:-1]).sum(axis=0) + share * convex(C[-1:])[0]) / N
    R = C.diagonal()[n:]
    reach, shortfall, A, H = how_far(
        tr, z, R, excess or abs(problem.cost.values(z[:-1]).mean()) / 10
    )

    # A move by that reach costs the whole scale, besides what the cost itself charges for it.
    cost = float(N * excess or np.abs(c).sum(axis=0) @ reach + N * R @ reach[n:] ** 2 / 2 or 1)
    moving = cost / N / reach**2
    ahead = gramian(A, C[:n, :n], max(N / AHEAD, n)) * AHEAD / N
    metric = np.append(ahead + 1.5 * moving[:n], R + moving[n:])
    size = np.sqrt(cost / N / metric)
    floor = np.append(3 * tr.free[0, :n] * metric[:n], (R == 0) * moving[n:] / 5)

    # A defect adds up over N steps. An entry of g is broken at few of them, and is softer.
    spread, flat = sample_g(tr, z, size) if problem.g else (np.empty(0), np.empty(0))
    extent = np.hstack([size[:n], nonzero(np.abs(H) @ size[:n]), np.abs(tr.normals) @ size, spread])
    weights = cost * N / extent**2
    weights[tr.g] *= 6 / N**2
    return Scales(cost, size, metric, floor, extent, weights, shortfall, spread * flat)


def how_far(tr: Transcription, z: Array, R: Array, stage: float) -> tuple[Any, ...]:
    """How far each entry of z can move, the shortfall, and the slopes A of f and H of h.

    R: the cost's curvature in each control. stage: what a step costs; 0 if that is unknown.
    """
    n, width = tr.n, tr.high - tr.low

    # A control moves to its bounds, or until it costs what a step does, or until its effect bends.
    push = np.where(R > 0, np.sqrt(2 * (stage or 1) / R), np.inf)
    push = np.where(stage or np.isinf(width[n:]), np.minimum(push, width[n:] / 2), width[n:] / 2)
    for i in np.flatnonzero(push == np.inf).tolist():
        push[i] = bend(tr, z[0], n + i) or 1

    # A state moves as far as those pushes and its own drift take it, or as far as h asks.
    pushed = z + np.random.default_rng(0).uniform(-1, 1, z.shape) * np.append(np.zeros(n), push)
    pushed = np.where((tr.low < pushed) & (pushed < tr.high), pushed, z)[:-1]
    defined = np.isfinite(tr.f.values(pushed)).all(axis=1, keepdims=True)
    _, F = tr.f.jacobians(np.where(defined, pushed, z[:-1]))
    A, steps = F[0, :, :n], max(tr.N / REACH, n)
    by_pushes, by_drift = (
        np.sqrt(steps * gramian(A.T, (B @ B.mT).mean(axis=0), steps))
        for B in (F[:, :, n:] * push, (tr.f.values(z[:-1]) - z[:-1, :n])[:, :, None])
    )
    reach = np.ptp(z[:, :n], axis=0) + (z * tr.free)[0, :n]  # a duration moves by its own size
    shortfall, H = 0.0, np.empty((0, n))
    if tr.problem.h:
        (h,), (H,) = tr.problem.h.jacobians(z[-1:, :n])
        reach = np.maximum(reach, np.abs(np.linalg.lstsq(H, h)[0]))
        if np.isinf(width[n:]).all():  # then h also tells how hard the controls must push
            needed = np.abs(h) / (REACH * np.abs(H) @ by_pushes)
            harder = needed[np.isfinite(needed)].max(initial=0) or 1
            harder = max(harder, 1) if stage or not R.all() else harder
            push, by_pushes = harder * push, harder * by_pushes
        short = np.abs(h) / (np.abs(H) @ np.hypot(by_pushes, by_drift))
        shortfall = min(short[(short > 0) & (short < np.inf)], default=0.0)
    reach = np.maximum(reach, np.hypot(by_pushes, by_drift))
    reach = np.minimum(np.append(np.where(reach > 0, reach, width[:n] / 2), push), width)
    return nonzero(np.where(reach < np.inf, reach, 0)), shortfall, A, H


def bend(tr: Transcription, z: Array, i: int) -> float:
    """How far entry i of z moves until its slope in f has changed by half, as an angle's does."""
    moves = np.geomspace(1e-6, 1e6, 50) * (1 if tr.high[i] == np.inf else -1)
    with suppress(FloatingPointError):
        B = tr.f.jacobians(z + np.outer(moves, np.arange(len(z)) == i), 0)[1][:, :, i]
        bent = np.abs(B - B[0]).max(axis=1) > np.abs(B[0]).max() / 2
        if bent.any() and B[0].any():
            return 2 * abs(moves[bent.argmax()])
    return abs(z[i])


def sample_g(tr: Transcription, z: Array, size: Array) -> tuple[Array, Array]:
    """How much each entry of g varies around z, and whether it is flat."""
    rng = np.random.default_rng(0)

    def sample(radius: float) -> Array:
        near = (z + radius * size * rng.uniform(-1, 1, z.shape)).clip(tr.low, tr.high)
        return np.nan_to_num(tr.problem.g.values(near), nan=-1, posinf=-1)

    g = sample(1)
    if not (flat := g.min(axis=0) == 0).any():
        return nonzero(g.std(axis=0)), flat
    largest = np.max([sample(radius).max(axis=0) for radius in np.geomspace(1, 10, 20)], axis=0)
    return nonzero(np.where(flat, largest, g.std(axis=0))), flat


def gramian(A: Array, Q: Array, steps: float) -> Array:
    """The diagonal of Q + AᵀQA + ..., over so many steps or until an unstable mode takes over."""
    growth = np.abs(np.linalg.eigvals(A)).max()
    for _ in range(int(np.log2(steps))):  # each pass doubles the steps
        Q = Q + A.T @ Q @ A
        A = A @ A
        if (growth := growth**2) > 10:
            break
    return np.abs(Q.diagonal())
