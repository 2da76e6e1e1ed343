"""Deep Optimal Control (Lutter and Peters): a feedback law from the Euler-Lagrange equation.

Find the velocities v = pi(q) that minimise, from every start q in a box S,

    J = integral of exp(-lambda t) r(q, v) dt  over all t >= 0,              (1), (6)

by training a network pi until (10) holds at uniform samples of q: that is (11). The paper's r~ is
called r or `cost` here. (11) alone has wrong minima, so training starts short-sighted and with
transition noise, and lets rollouts settle where the policy jumps: see docs/deep-optimal-control.md.
"""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd import grad
from autograd.differential_operators import make_jvp_reversemode as make_jvp
from numpy.random import Generator

from ocrl.dynamics import network
from ocrl.extensions.policy_check import Objective, Paths, look_ahead, rollout_costs, survey
from ocrl.support import Array, Function, storage
from ocrl.support.arguments import positive, vector, whole
from ocrl.support.batching import batched
from ocrl.support.layers import initial_weights, unpack
from ocrl.support.least_squares import LeastSquares

MAX_COORDINATES = 10
MAX_INPUTS = 16  # coordinates and extra inputs
EFFORTS = ((12, 1000), (16, 1500))  # units a layer and samples a stage: a first try, and a second
GOOD_GAP = 2e-4  # no second try below this
BLURS = 0.1 * 0.8 ** np.arange(30)  # the width of a ridge at each stage, in half-widths of the box
REACH = 0.04  # how far a ridge can move in one round of `_sharpen`, likewise


def residual(
    cost: Function, policy: Function, q: Array, discount: Any, nu: Any = None, h: Any = 1e-3
) -> Array:
    """The left side of (10) at one q (n,), with the velocity from `policy`: one term of (11).

    nu (n,): sigma^2 / 2 of transition noise on each coordinate; h: the step of its differences.
    """
    dr_dq, dr_dv = grad(cost, 0), grad(cost, 1)

    def momentum(q: Array) -> Array:
        return dr_dv(q, policy(q))

    v = policy(q)  # (1)
    p = dr_dv(q, v)
    dp_dt = make_jvp(momentum)(q)(v)  # both middle terms of (10): the chain rule, with (2)
    error = dr_dq(q, v) - dp_dt + discount * p  # (10)
    if nu is not None:  # noise adds -nu times the Laplacian of p
        for i, step in enumerate(np.eye(len(q)) * h):
            error = error - nu[i] * (momentum(q + step) - 2 * p + momentum(q - step)) / step[i] ** 2
    return error


@dataclass(frozen=True, eq=False)
class Policy:
    """Call it as `policy(q)`, or `policy(q, z)` with extra inputs, for one point or rows."""

    weights: Array
    sizes: Array  # of the layers, from the inputs x = (q, z) to the n velocities
    low: Array  # the box of x that it was trained on
    high: Array
    speed: Array  # (n,): the size of each velocity
    gap: float = np.nan  # the self-check: 0.01 is 1% costlier than direct optimisation

    @property
    def half(self) -> Array:
        """The half-widths of the box of q."""
        return (self.high - self.low)[: len(self.speed)] / 2

    def velocity(self, weights: Array, x: Array) -> Array:
        """pi(x; theta) at one point: a network, and a linear law that carries on past the box."""
        x = (2 * x - (self.high + self.low)) / (self.high - self.low)
        gain = anp.reshape(weights[-self.sizes[-1] * len(x) :], (-1, len(x)))
        layers = unpack(weights, self.sizes.tolist())
        return self.speed * (gain @ x + network(layers, x, "tanh"))

    @cached_property
    def rows(self) -> Function:
        """pi for joined inputs x, unchecked."""
        return batched(lambda x: self.velocity(self.weights, x), self.low)

    def __call__(self, q: Any, z: Any = ()) -> Array:
        n = len(self.speed)
        q, z = _points("q", q, n), _points("z, the extra input,", z, len(self.low) - n)
        if q.ndim == z.ndim == 2 and len(q) != len(z):
            raise ValueError(f"q has {len(q)} rows, but z has {len(z)}")
        x = np.empty((*(q.shape[:-1] or z.shape[:-1]), len(self.low)))
        x[..., :n], x[..., n:] = q, z
        return np.array(self.rows(x)) if x.size else x[:, :n]

    def save(self, path: str | Path) -> None:
        """Write the policy for `load_policy`."""
        storage.save(path, "policy", {f.name: getattr(self, f.name) for f in fields(self)})


def load_policy(path: str | Path) -> Policy:
    """Read what `Policy.save` or a command wrote."""
    return Policy(**storage.load(path, "policy", [f.name for f in fields(Policy)]))


def deep_oc(
    cost: Function,
    low: Any,
    high: Any,
    discount: float = 0.5,
    seed: int = 0,
    noise: float = 0.0,
    paper: bool = False,
    *,
    extra: Any = None,
    say: Callable[[str], None] = lambda line: None,
) -> Policy:
    """Learn the optimal policy for cost(q, v) from every start q between `low` and `high`.

    discount: lambda of (6), per second.
    noise: sigma of the transition noise dq = v dt + sigma dW to train for.
    paper: train on (11) as printed, from random weights. The result is often not optimal.
    extra: (low, high) of extra inputs z, such as a target: cost(q, v, z) gives policy(q, z).
    say: gets a line of progress for each stage.
    """
    low, high, n = _read_box(low, high, extra)
    (noise,), rng = vector("noise", noise, 1), np.random.default_rng(whole("seed", seed, 0))
    if noise < 0 or (noise and paper):
        raise ValueError(f"noise must be at least 0, and 0 with paper=True, but is {noise}")
    objective = Objective(cost, low, high, n, positive("discount", discount))
    paths = survey(objective, rng)
    tries: list[Policy] = []
    for width, samples in EFFORTS:
        policy = _untrained(objective, paths, width, noise, paper, rng)
        stages = _train(objective, policy, samples, noise, paper, rng, say)
        # Noise that blurs less than the network can resolve is as good as none.
        noisy = np.any(noise**2 / 2 > BLURS[12] * policy.half * policy.speed)
        if paper or noisy:  # rollouts without noise are no judge of these
            *_, policy = islice(stages, None if paper else 15)
        else:
            policy = _select(objective, stages, paths.floor, rng)
        gap = paths.gap(rollout_costs(objective, policy.rows, paths.starts))
        say(f"self-check: {100 * gap:.3g}% costlier than trajectories optimised one by one")
        tries.append(replace(policy, gap=gap))
        if gap < GOOD_GAP or paper or noisy:
            break
    return min(tries, key=lambda policy: policy.gap)


def _untrained(
    objective: Objective, paths: Paths, width: int, noise: float, paper: bool, rng: Generator
) -> Policy:
    """A policy that stands almost still, with the box and the units that optimal paths need."""
    n, low, high = objective.n, objective.low.copy(), objective.high.copy()
    rates = np.sqrt(np.mean(paths.v[:, 0] ** 2, axis=0)) / objective.half
    rates = np.maximum(rates, 0.01 * rates.max() + 1e-6 * objective.discount)
    if not paper:  # (10) must hold wherever the policy leads, also outside S
        margin = 0.03 * objective.half + 1.5 * noise / np.sqrt(rates + objective.discount)
        low[:n] = np.minimum(low[:n], paths.q.min(axis=(0, 1))) - margin
        high[:n] = np.maximum(high[:n], paths.q.max(axis=(0, 1))) + margin
    sizes, output = [len(low), width, width, width, n], 1.0 if paper else 0.01
    gain = rng.normal(0, output, n * len(low))
    weights = np.append(initial_weights(sizes, rng, output), gain)
    return Policy(weights, np.array(sizes), low, high, rates * objective.half)


def _train(
    objective: Objective,
    policy: Policy,
    samples: int,
    noise: float,
    paper: bool,
    rng: Generator,
    say: Callable[[str], None],
) -> Iterator[Policy]:
    """Minimise (11) in stages, and yield the policy after each one that has the true discount."""
    n, half, weights = objective.n, policy.half, policy.weights
    x = _uniform(policy.low, policy.high, samples, rng)
    # Each entry of (10) is measured in its own typical size, so that no unit matters.
    v = policy.speed * rng.choice([-1, 1], (samples, n))
    p = objective.derivatives(x[:, :n], v, x[:, n:])[0][:, n:]
    unit = np.sqrt(np.mean(p**2, axis=0)) * (objective.discount + policy.speed / half)

    def error(weights: Array, x: Array, discount: Array, nu: Array) -> Array:
        def pi(q: Array) -> Array:
            return policy.velocity(weights, anp.concatenate([q, x[n:]]))

        def r(q: Array, v: Array) -> Array:
            return objective.cost(q, v, x[n:])

        return residual(r, pi, x[:n], discount, None if paper else nu, 1e-3 * half) / unit

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Output seems independent")
        trainer = LeastSquares(error, weights, x[0], np.array(1.0), half)
    for discount, blur in _schedule(objective, paper):
        nu = np.maximum(blur * half * policy.speed, noise**2 / 2)
        x = _uniform(policy.low, policy.high, samples, rng)
        data = x, np.full(samples, discount), np.tile(nu, (samples, 1))
        final = discount == objective.discount
        weights = trainer.train(weights, data, steps=5, enough=1e-9 if final else 1e-5)  # (11)
        loss = trainer.loss(weights, data)
        say(f"discount {discount:<8.3g} noise {np.sqrt(2 * nu.max()):<8.3g} loss {loss:.1e}")
        if final:
            yield replace(policy, weights=weights)


def _schedule(objective: Objective, paper: bool) -> list[tuple[float, float]]:
    """The discount and the blur of each stage. First the one falls, then the other."""
    discount = objective.discount
    if paper:
        return [(discount, 0.0)] * len(BLURS)
    # So short-sighted that standing still is nearly optimal, and every wrong root is far away.
    discounts = np.geomspace(discount + 5 * objective.rates.max(), discount, 10)
    return [(d, BLURS[0]) for d in discounts] + [(discount, blur) for blur in BLURS[1:]]


def _select(objective: Objective, stages: Iterator[Policy], floor: float, rng: Generator) -> Policy:
    """Let rollouts choose among the stages, since a lower loss need not be a better policy."""
    starts = _uniform(objective.low, objective.high, 500, rng)

    def J(policy: Policy) -> float:
        return rollout_costs(objective, policy.rows, starts, 1e-5).mean() - floor

    best, idle = next(stages), 0
    least = J(best)
    for policy in stages:
        new = J(policy)
        idle = 0 if new < least - 2e-5 * abs(new) else idle + 1
        if new < least:
            best, least = policy, new
        if idle == 3:  # the ridges are as thin as the network can make them
            break
    starts = np.vstack([starts, _by_jump(best, rng)[0][:1000]])  # J now stresses the ridges
    least = J(best) * (1 - 3e-4)  # sharpening costs accuracy elsewhere, so it must gain clearly
    for done, policy in enumerate(_sharpen(objective, smooth := best, rng)):
        if (new := J(policy)) < least:
            best, least = policy, new
        if done and best is smooth:  # two rounds without a gain
            break
    return best


def _sharpen(objective: Objective, policy: Policy, rng: Generator) -> Iterator[Policy]:
    """Move the ridges, where the policy jumps, to where both sides cost the same.

    (10) holds on either side wherever a ridge lies, so it cannot place one. Each sample near a
    ridge takes the best of its neighbours' velocities; those elsewhere keep their own.
    """
    first = policy
    dt = 1.5 * REACH / np.mean(policy.speed / policy.half)  # the time to get clear of a ridge

    def error(weights: Array, x: Array, v: Array) -> Array:
        return (first.velocity(weights, x) - v) / first.speed

    trainer = LeastSquares(error, policy.weights, policy.low, policy.speed)
    for _ in range(4):
        x, options, jump = _by_jump(policy, rng)
        if jump[0] <= 10 * np.median(jump):  # no ridge
            return
        near, far = np.arange(1500), rng.choice(np.arange(1500, len(x)), 2000, replace=False)
        better = look_ahead(objective, policy.rows, x[near], options[:, near], dt)
        data = x[np.append(near, far)], np.vstack([better, first.rows(x[far])])
        policy = replace(policy, weights=trainer.train(policy.weights, data, 12, tolerance=1e-4))
        yield policy


def _by_jump(policy: Policy, rng: Generator) -> tuple[Array, Array, Array]:
    """N samples, the velocities (2n + 1, N, n) at and around them, and their spread, falling."""
    x = _uniform(policy.low, policy.high, 18_000, rng)
    steps = np.eye(len(policy.half), len(policy.low)) * REACH * policy.half[:, None]
    v = np.array([policy.rows(x + step) for step in (0.0, *steps, *-steps)])
    jump = (v / policy.speed).var(axis=0).sum(axis=1)
    order = np.argsort(-jump)
    return x[order], v[:, order], jump[order]


def _uniform(low: Array, high: Array, count: int, rng: Generator) -> Array:
    """Uniform samples without clumps or holes, in which a ridge could hide: a shifted lattice."""
    root = 2.0
    for _ in range(30):  # generalises the golden ratio
        root = (1 + root) ** (1 / (len(low) + 1))
    steps = np.outer(np.arange(count), root ** -np.arange(1.0, len(low) + 1))
    return low + (high - low) * ((rng.random(len(low)) + steps) % 1)


def _read_box(low: Any, high: Any, extra: Any) -> tuple[Array, Array, int]:
    """The corners of the box of x = (q, z), and n. A scalar stands for all entries of a corner."""
    if extra is not None and not (hasattr(extra, "__len__") and len(extra) == 2):
        raise ValueError(f"extra must be a pair (low, high), not {extra!r}")
    boxes = []
    for name, pair in [("", (low, high))] + ([] if extra is None else [("extra's ", extra)]):
        size = max(len(vector(f"{name}low", pair[0])), len(vector(f"{name}high", pair[1])))
        a, b = vector(f"{name}low", pair[0], size), vector(f"{name}high", pair[1], size)
        if np.any(a >= b):
            raise ValueError(f"{name}low must be below high in every entry, but they are {a}, {b}")
        boxes.append([a, b])
    (low, high), n = np.hstack(boxes), len(boxes[0][0])
    if n > MAX_COORDINATES or len(low) > MAX_INPUTS:
        raise ValueError(
            f"{n} coordinates and {len(low) - n} extra inputs are past the limit:"
            f" {MAX_COORDINATES} coordinates, and {MAX_INPUTS} inputs in all"
        )
    return low, high, n


def _points(name: str, value: Any, size: int) -> Array:
    try:
        array = np.array(value, dtype=float, ndmin=1)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers, not {value!r}") from error
    if array.ndim > 2 or array.shape[-1] != size:
        raise ValueError(f"{name} has shape {array.shape}, but needs ({size},) or (rows, {size})")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, but is {array}")
    return array
