"""Move a policy's ridges, where it jumps, to where both sides cost the same.

Lutter and Peters (10) holds on either side wherever a ridge lies, so it cannot place one.
"""

from dataclasses import replace

import numpy as np

from ocrl.dynamics import Array, Function
from ocrl.extensions.functions.least_squares import RecordedTrainer
from ocrl.extensions.policies.objective import Objective
from ocrl.extensions.policies.policy import FullPolicy
from ocrl.extensions.policies.self_check import rollout_costs

REACH = 0.04  # how far a ridge can move in one round, in half-widths of the box
ROUNDS, STEPS = 4, 12  # of policy improvement, and of each one's fit
SURVEYED, NEAR, FAR = 18_000, 1500, 2000  # samples: in all, at ridges, and to hold the rest still
RIDGE = 10  # a jump of so many times the median is no smooth slope
WORTH = 3e-4  # of J: the fit costs accuracy elsewhere, so it must gain this much
CLEARLY = 3e-3  # of the spread of J: a smaller gain from another velocity is the rollouts' error


def sharpen(objective: Objective, smooth: FullPolicy, J: Function, uniform: Function) -> FullPolicy:
    """Policy improvement near the ridges. It is kept if the cost J(policy, starts) falls."""

    def error(weights: Array, x: Array, v: Array) -> Array:
        return (smooth.velocity(weights, x) - v) / smooth.speed

    trainer = RecordedTrainer(error, smooth.weights, smooth.low, smooth.speed)
    half = (smooth.high - smooth.low)[: objective.n] / 2
    steps = np.eye(objective.n, len(smooth.low)) * REACH * half[:, None]
    dt = 1.5 * REACH / np.mean(smooth.speed / half)  # the time to get clear of a ridge
    best = policy = smooth
    for done in range(ROUNDS):
        x = uniform(smooth.low, smooth.high, (SURVEYED, len(smooth.low)))
        options = np.array([policy.rows(x + step) for step in (0.0, *steps, *-steps)])
        jump = (options / policy.speed).var(axis=0).sum(axis=1)
        if jump.max() <= RIDGE * np.median(jump) or (done == 2 and best is smooth):
            break
        near = np.argsort(-jump)[:NEAR]
        far = np.setdiff1d(np.arange(SURVEYED), near)[:FAR]
        if not done:  # judge from starts of which two in three lie at the ridges
            starts = x[np.append(near[:1000], far[:500])]
            least = (1 - WORTH) * J(smooth, starts)
        better = look_ahead(objective, policy, x[near], options[:, near], dt)
        data = x[np.append(near, far)], np.vstack([better, smooth.rows(x[far])])
        policy = replace(policy, weights=trainer.train(policy.weights, data, STEPS, tolerance=1e-4))
        if (cost := J(policy, starts)) < least:
            best, least = policy, cost
    return best


def look_ahead(objective: Objective, policy: FullPolicy, x: Array, v: Array, dt: float) -> Array:
    """Which of the velocities v (options, N, n) is best to hold for dt, and then follow the policy?

    Returns (N, n): for each row of x the first option, unless another is clearly cheaper.
    """
    options, N, n = v.shape
    x, v = np.tile(x, (options, 1)), v.reshape(-1, n)
    move, kept = np.pad(v * dt, [(0, 0), (0, x.shape[1] - n)]), np.exp(-objective.discount * dt)
    now = objective.rows(x + move / 2, v) * (1 - kept) / objective.discount
    J = (now + kept * rollout_costs(objective, policy.rows, x + move, 1e-4)).reshape(options, N)
    J[0] -= CLEARLY * J[0].std()
    return v.reshape(options, N, n)[J.argmin(axis=0), np.arange(N)]
