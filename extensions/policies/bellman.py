"""Deep Optimal Control for any dynamics: a network inside Bellman's equation.

Lutter and Peters (10) is the condition of optimality for dx/dt = u. At the sample time of any
f it is, with gamma = exp(-lambda dt),

    V(x) = min over u of Q(x, u),   Q(x, u) = r(x, u) dt + gamma V(f(x, u)).

Policy iteration solves it, with one network for the policy and one for V. Each stage finds Q by
short rollouts on f that end in V, fits V to it, and fits the policy to a Newton step on it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations

import autograd.numpy as anp
import numpy as np
from numpy.random import Generator

from ocrl.deep_oc import Policy, random_policy
from ocrl.dynamics import Array, Function
from ocrl.extensions.functions.batching import batched
from ocrl.extensions.functions.least_squares import RecordedTrainer
from ocrl.extensions.policies.continuation import lattice
from ocrl.extensions.policies.policy import FullPolicy
from ocrl.extensions.policies.self_check import RUINOUS
from ocrl.extensions.policies.systems import System

PROBE = 0.5  # of a control's reach: slopes over this width see past a kink, and a ridge nearby
OVERSHOOT = 0.6  # of the reach: so far past its bound, a control stays there despite fitting errors
FRESH = 0.4  # the share of the samples that start anew at each stage; the rest follow the policy
FAR = 3  # half-widths of the box of the plans: a sample that gets further has run away
RESTING = 0.1  # the share of fresh samples at rest: enough to count beside all the others
SLOWEST, CANDIDATES = 200, 200_000  # at rest are the states that move least, of so many
LIFT = 0.004  # of V's upper quartile: errors count relative to V plus this, so most near the goal
SURVEYED = 4  # samples for each one that is fitted: a rollout costs less than a row of the fit
STEPS, DAMPING = 2, 1e-5  # of a stage's fit: a short step, so that it keeps what others taught it
LONGER = 1.3  # each stage's rollouts are this many times as long as the last, if a mode is slow
SETTLED = 3e-4  # of the controls' size: a Newton step that needs no further stage


def policy_iteration(
    system: System, box: Array, discounts: Sequence[float], width: int, N: int, rng: Generator
) -> Iterator[FullPolicy]:
    """Yield the policy after each stage, which has its discount and fits N samples."""
    n, m, reach, (low, high) = len(system.low), len(system.reach), system.reach, system.bounds
    pi = _untrained(system, box, reach, width, 0.01, rng)
    terms = _untrained(
        system, box, np.ones(n + 1), width, 0.1, rng
    )  # V is the sum of their squares

    def value(weights: Array, x: Array) -> Array:
        """A sum of squares has a floor, and the linear law makes it exact for an LQR."""
        return anp.sum(terms.outputs(weights, x) ** 2, keepdims=True)

    def value_error(weights: Array, x: Array, target: Array) -> Array:
        return anp.sqrt(value(weights, x) / target) - 1

    def policy_error(weights: Array, x: Array, least: Array, most: Array, L: Array) -> Array:
        u = pi.velocity(weights, x)
        return L @ ((anp.minimum(u - least, 0) + anp.maximum(u - most, 0)) / reach)

    fit_V = _fitter(value_error, N, rng, terms.weights, pi.low, np.ones(1))
    fit_pi = _fitter(policy_error, N, rng, pi.weights, pi.low, reach, reach, np.eye(m))
    values = batched(value, terms.weights, pi.low)
    controls = batched(pi.velocity, pi.weights, pi.low)

    def V(x: Array) -> Array:
        return unit * values(terms.weights, x)[:, 0]

    draw = _sampler(system, box, rng)
    x, unit = draw(SURVEYED * N), 0.0  # V starts as 0
    stride = system.ahead
    for discount in discounts:
        if discount == discounts[-1]:  # a long rollout needs a policy that holds the fast modes
            stride = min(int(np.ceil(LONGER * stride)), system.stride)
        policy = partial(system.bounded, partial(controls, pi.weights))
        u = policy(x)
        ends, target = look_ahead(system, policy, V, x, stride + 1, discount)
        if unit and not target.max() < RUINOUS:  # some paths run away, and no fit can follow them
            return
        Q = try_controls(system, policy, V, x, u, discount)
        target = target - target.min()  # a constant in V changes no control
        target += LIFT * (np.quantile(target, 0.75) or 1.0)
        unit = target.mean()
        terms = replace(terms, weights=fit_V(terms.weights, x, target[:, None] / unit))
        better, L = newton_step(system, u, Q / target)
        least = np.where(better < low, -np.inf, better)  # further past a bound is as good
        most = np.where(better > high, np.inf, better)
        pi = replace(pi, weights=fit_pi(pi.weights, x, least, most, L))
        yield pi
        change = (better.clip(low, high) - u).std(axis=0)
        if discount == discounts[-1] and np.all(change < SETTLED * u.std(axis=0)):
            return
        x = system.wrapped(ends)
        anew = (rng.random(len(x)) < FRESH) | np.any(np.abs(Policy.inputs(pi, x)) > FAR, axis=1)
        x[anew] = draw(anew.sum())


def look_ahead(
    system: System, policy: Function, V: Function, x: Array, steps: int, discount: float
) -> tuple[Array, Array]:
    """From each row of x: the state after so many steps, and their cost with V for the rest."""
    ends, J = system.follow(policy, x, steps, discount)
    return ends, J + np.exp(-discount * system.dt * steps) * V(ends)


def try_controls(
    system: System, policy: Function, V: Function, x: Array, u: Array, discount: float
) -> Array:
    """Q (options, N) at N rows x: one step with a control near u, and then more under the policy.

    The options are a centre, each control raised, each lowered, and each pair raised. The centre
    is u, or as near to it as the bounds let the others be.
    """
    h, (low, high), gamma = PROBE * system.reach, system.bounds, np.exp(-discount * system.dt)
    moves = [0 * h, *np.diag(h), *-np.diag(h), *map(sum, combinations(np.diag(h), 2))]
    centre = u.clip(low + h, high - h)
    options = centre + np.array(moves)[:, None]
    after, r = system.step(np.tile(x, (len(moves), 1)), np.vstack(options))
    _, later = look_ahead(system, policy, V, after, system.ahead, discount)
    if not (finite := np.isfinite(later)).all():
        start = x[finite.argmin() % len(x)]
        raise ValueError(f"the dynamics or the cost are not finite on a path from {start}")
    r = r + np.ravel(moves @ (system.curvature * (u - centre)).T)  # r's slope at u, not beside it
    return (r * system.dt + gamma * later).reshape(-1, len(x))


def newton_step(system: System, u: Array, Q: Array) -> tuple[Array, Array]:
    """Better controls (N, m), from Q at the options of `try_controls`. One at a bound overshoots.

    Also L (N, m, m): missing them by e, in units of the reach, costs in proportion to |L e|^2.
    """
    (N, m), reach = u.shape, system.reach
    here, up, down, pairs = Q[0], *np.split(Q[1:], [m, 2 * m])
    slope, H = (up - down).T / (2 * PROBE), np.zeros((N, m, m))
    H[:, range(m), range(m)] = (up + down - 2 * here).T
    for (i, j), both in zip(combinations(range(m), 2), pairs, strict=True):
        H[:, i, j] = H[:, j, i] = both - up[i] - up[j] + here
    curvature, axes = np.linalg.eigh(H / PROBE**2)
    # Damped by the slope, a step leads downhill and no further than the reach.
    curvature = np.abs(curvature) + np.linalg.norm(slope, axis=1, keepdims=True) + 1e-12
    L = (axes * np.sqrt(curvature)[:, None]).mT
    H, (least, most), step = L.mT @ L, (system.bounds[:, None] - u) / reach, np.zeros_like(u)
    unbounded = np.zeros_like(u)
    for i in [*range(m)] * m**2:  # coordinate descent keeps the bounds, on all rows at once
        change = (slope[:, i] + np.sum(H[:, i] * step, axis=1)) / H[:, i, i]
        unbounded[:, i] = step[:, i] - change
        step[:, i] = unbounded[:, i].clip(least[:, i], most[:, i])
    better = u + reach * unbounded.clip(least - OVERSHOOT, most + OVERSHOOT)
    return better, L / np.sqrt(curvature.mean())


def _sampler(system: System, box: Array, rng: Generator) -> Function:
    """draw(count) gives states: some at rest, and the others among the starts or all over `box`.

    Machines start at rest, often on a ridge, where a policy that is right on average would dawdle.
    """
    n = len(system.low)
    x = lattice(rng, system.low, system.high, (CANDIDATES, n))
    moved = np.linalg.norm((system.step(x, system.rest)[0] - x) / system.half, axis=1)
    resting = x[np.argsort(moved)[:SLOWEST]]

    def draw(count: int) -> Array:
        each = int(count * (1 - RESTING) / 2)
        spread = [lattice(rng, a, b, (each, n)) for a, b in (box, (system.low, system.high))]
        return np.vstack([*spread, rng.choice(resting, count - 2 * each)])

    return draw


def _fitter(error: Function, N: int, rng: Generator, weights: Array, *example: Array) -> Function:
    """fit(weights, *data) lowers the mean square of error(weights, *sample), on about N samples.

    Those with large errors are drawn more often and count for less, so ridges get their share.
    """
    trainer = RecordedTrainer(lambda w, c, *row: c * error(w, *row), weights, np.ones(1), *example)

    def fit(weights: Array, *data: Array) -> Array:
        size = np.linalg.norm(trainer.errors(weights, np.ones(1), *data), axis=1)
        size += size.mean() or 1.0
        chance = np.minimum(N * size / size.sum(), 1)
        drawn = rng.random(len(size)) < chance
        counts = np.sqrt(drawn.mean() / chance)[:, None]
        trainer.damping = max(trainer.damping, DAMPING)
        return trainer.train(weights, [rows[drawn] for rows in (counts, *data)], STEPS)

    return fit


def _untrained(
    system: System, box: Array, scale: Array, width: int, size: float, rng: Generator
) -> FullPolicy:
    corner = np.ones(len(system.low) + len(system.angles))  # an angle makes two inputs
    plain = random_policy(-corner, corner, scale, rng, width, size)
    return FullPolicy(plain.weights, plain.sizes, box[0], box[1], scale, angles=system.angles)
