"""Judge a policy by what it costs, against trajectories that are optimised one start at a time.

Both sides are values of Lutter and Peters (1) with (6): J = integral of exp(-lambda t) r(q, v) dt
over all t >= 0. Neither uses the Euler-Lagrange equation, so they can tell when its loss misleads.

A point x = (q, z) joins the n coordinates q and the extra inputs z, which stay constant.
"""

import numpy as np
from numpy.random import Generator

from ocrl.dynamics import Array, Function
from ocrl.extensions.policies.objective import Objective
from ocrl.extensions.policies.paths import PLACES, Paths, best_paths

RUINOUS = 1e100  # J of a policy that runs away: finite, so that means and JSON can hold it
STARTS = 32  # of the self-check
DETAIL = 0.02  # of the box's half-width: the network may overlook a hill that is narrower


# ---- What a policy costs


def rollout_costs(
    objective: Objective, policy: Function, starts: Array, tol: float = 1e-7
) -> Array:
    """J of following policy(x) from each row of `starts`, by (2), to a relative tolerance."""
    from scipy.integrate import RK45  # slow to import, and not needed to use a saved policy

    n, half, lam = objective.n, objective.half, objective.discount
    x, rate = starts.copy(), objective.rates.min()
    unit = np.ptp(objective.rows(x, np.outer(np.arange(len(x)) % 2, rate * half))) / (lam + rate)
    offset = objective.rows(x, policy(x)).min()  # keeps a constant in r out of the tolerance

    def flow(t: float, y: Array) -> Array:
        x[:, :n] = starts[:, :n] + half * y.reshape(-1, n + 1)[:, :n]
        v = policy(x)
        saved = np.exp(-lam * t) * (objective.rows(x, v) - offset)
        return np.column_stack([v / half, saved / (unit or 1.0)]).ravel()

    with np.errstate(all="ignore"):
        solver = RK45(flow, 0, np.zeros(len(x) * (n + 1)), 16 / lam, rtol=tol, atol=tol)
        for _ in range(5000):
            solver.step()
            speed = np.abs(solver.f.reshape(-1, n + 1)[:, :n]).max() * np.exp(-lam * solver.t)
            if solver.status != "running" or not 10 * tol * rate < speed < 1e6 * (lam + rate):
                break  # at rest, or running away
        tail = flow(solver.t, solver.y) / lam  # as if the cost stayed as it is
    J = (solver.y + tail)[n :: n + 1] * (unit or 1.0) + offset / lam
    return np.where(np.abs(J) < RUINOUS, J, RUINOUS)


# ---- What the best trajectory costs


def survey(objective: Objective, rng: Generator) -> list[Paths]:
    """The best paths from all over the box, and from round its goal if that has fine detail."""
    n, low, high = objective.n, objective.low, objective.high
    places = rng.uniform(low, high, (STARTS * PLACES, len(low)))
    starts = places[:STARTS].copy()
    # Paths tend to leave the box at its corners. With extra inputs a corner pairs the most extreme
    # start with the most extreme input: too rare a case to decide where the network is trained.
    if len(low) == n:
        starts[::2] = np.where(starts[::2] < (low + high) / 2, low, high)
    starts[1] = places[objective.resting(places).argmin()]  # or all may lie on a plateau
    paths = best_paths(objective, starts, rng)
    if not np.all(np.abs(paths.q - starts[:, None, :n]) < 1e6 * objective.half):
        raise ValueError("J has no minimum: the cost keeps falling as q runs away from the box")
    near = np.tile(starts[1], (PLACES, 1))
    near[:, :n] = paths.q[1, -1] + DETAIL * objective.half * rng.uniform(-1, 1, (PLACES, n))
    H = objective.derivatives(near[:, :n], np.zeros((PLACES, n)), near[:, n:])[1]
    laplacians = np.einsum("kii->ki", H).reshape(-1, 2, n) @ objective.half**2  # in q, and in v
    squared_rates = laplacians[:, 0] / (laplacians[:, 1] + 1e-150)
    # Detail is a hill, or a valley that is worth crossing, but far slower than the rest of the box.
    valley = objective.discount**2 < squared_rates.mean() < DETAIL * objective.rates.min() ** 2
    detailed = valley or squared_rates.min() < 0
    return [paths, best_paths(objective, near[:STARTS], rng)] if detailed else [paths]


def self_check(
    objective: Objective, best: list[Paths], policy: Function, noise: float = 0
) -> float:
    """By what share the policy's mean J exceeds the `best` of a survey, in its worst region.

    Rollouts have no noise. Against `noise`, caution may cost what a kick off the best path would.
    """
    n, discount, gaps = objective.n, objective.discount, []
    kicks = noise / np.sqrt(discount) * np.eye(n, len(objective.low))
    for paths in best:
        x = np.repeat(paths.starts[:, None], len(paths.t), axis=1)
        x[..., :n] = paths.q
        kicked = np.array([objective.resting(x + kick) for kick in (*kicks, *-kicks)])
        resting = objective.resting(x)
        caution = np.abs(kicked - resting).max(axis=(0, 2)) / discount
        excess = rollout_costs(objective, policy, paths.starts) - paths.costs - caution
        # Counted from the floor, a constant in r does not matter. Where the best paths cost no more
        # than that, the measure is a small part of what a short wait would cost.
        wait = (resting[:, 0].mean() - discount * paths.floor) / (discount + objective.rates.max())
        gaps.append(excess_share(excess, paths.costs, paths.floor, 1e-3 * wait))
    return max(gaps)


def excess_share(excess: Array, best: Array, floor: float, least: float = 0.0) -> float:
    """The mean `excess`, as a share of what the `best` cost above the floor, or of `least`."""
    scale = max(best.mean() - floor, least, 1e-9 * abs(floor), 1e-12)
    return float(np.maximum(excess, 0).mean() / scale)  # a lucky start hides no bad one
