"""`ocrl.deep_oc`: training on Lutter and Peters (11), wrapped in the remedies and a self-check.

A policy's input x = (q, z) joins the n coordinates q and the extra inputs z, which stay constant.
"""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import autograd.numpy as anp
import numpy as np
from numpy.random import Generator

from ocrl.deep_oc import (
    SAMPLES,
    STAGES,
    WIDTH,
    random_policy,
    residual,
    train,
)
from ocrl.dynamics import Array, Function
from ocrl.extensions import Say
from ocrl.extensions.functions.arguments import not_negative, positive, vector, whole
from ocrl.extensions.functions.batching import on_rows
from ocrl.extensions.functions.least_squares import RecordedTrainer
from ocrl.extensions.policies.bellman import policy_iteration
from ocrl.extensions.policies.continuation import (
    DISCOUNTS,
    cheapest,
    falling,
    lattice,
    schedule,
    viscous_residual,
)
from ocrl.extensions.policies.objective import Objective
from ocrl.extensions.policies.paths import Paths
from ocrl.extensions.policies.planned import LongRun, Planned
from ocrl.extensions.policies.policy import FullPolicy
from ocrl.extensions.policies.ridges import sharpen
from ocrl.extensions.policies.self_check import RUINOUS, rollout_costs, self_check, survey
from ocrl.extensions.policies.systems import System

MAX_COORDINATES = 10
MAX_INPUTS = 16  # coordinates and extra inputs
EFFORTS = ((WIDTH, SAMPLES), (16, 1500))  # of a first try, and of a second
GOOD_GAP = 2e-4  # no second try below this
FAILED_GAP = 0.1  # an error above this: the policy heads for a wrong goal, or for none
JUDGES = 500  # starts whose rollouts choose a stage: enough for some to lie near each ridge
MARGIN, SPREAD = 0.03, 1.5  # samples reach past the paths: in half-widths, and deviations of noise
NOISY = DISCOUNTS + 13  # noise that binds by this stage is wider than the network's finest ridge
ITERATIONS = ((16, 1500, 4), (20, 2000, 10))  # with dynamics: width, samples, and passes of V
SPARE = 2  # times what a task was seen to take: the horizon for training on it again
PLANS = 8  # starts from which the self-check plans
INSTANT = 0.01  # of the time to cross the box: a velocity that is held so long is as if continuous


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
    dynamics: Function | None = None,
    u_bounds: Any = None,
    angles: Any = (),
    say: Say = lambda line: None,
) -> FullPolicy:
    """Learn the optimal policy for cost(q, v) from every start q between `low` and `high`.

    discount: lambda of (6), per second.
    noise: sigma of the transition noise dq = v dt + sigma dW to train for.
    paper: train on (11) as printed, from random weights. The result is often not optimal.
    extra: (low, high) of extra inputs z, such as a target: cost(q, v, z) gives policy(q, z).
    dynamics: f(x, u) -> the state f.dt later, from `rk4` or learned. Then cost(x, u) is per second,
        and policy(x) gives the control to hold for f.dt.
    u_bounds: (low, high) of the controls; without dynamics, of the velocity, as U in (1).
    angles: the entries of the state, in radians, for which a whole turn gives the same pose.
    say: gets a few lines of progress.

    Raises a ValueError if the policy fails its self-check, unless `paper` is set.
    """
    (noise,), rng = not_negative("noise", noise, 1), np.random.default_rng(whole("seed", seed, 0))
    if noise and paper:
        raise ValueError(f"noise must be 0 with paper=True, but is {noise}")
    (low, high, n), discount = _read_box(low, high, extra), positive("discount", discount)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Output seems independent")  # a cost that is linear in q
        if dynamics is not None or u_bounds is not None or np.size(angles):
            if noise or paper or extra is not None:
                raise ValueError(
                    "noise, paper and extra do not go with dynamics, u_bounds or angles"
                )
            with np.errstate(all="ignore"):
                f = dynamics
                if f is None:
                    f = _integrator(Objective(cost, low, high, n, discount))
                system = System(cost, f, low, high, discount, u_bounds, angles)
                return _with_dynamics(system, 0.0 if dynamics is None else system.dt, rng, say)
        objective = Objective(cost, low, high, n, discount)
        if paper:
            return _checked(
                objective, _as_printed(objective, rng, say), survey(objective, rng), say
            )
        best, tries = survey(objective, rng), []
        for width, samples in EFFORTS:
            policy = _at_rest(objective, best[0], width, noise, rng)
            policy, noisy = _with_remedies(
                objective, best[0].floor, policy, samples, noise, rng, say
            )
            tries.append(_checked(objective, policy, best, say))
            if tries[-1].gap < GOOD_GAP or noisy:
                break
    policy = min(tries, key=lambda policy: policy.gap)
    if policy.gap > FAILED_GAP and self_check(objective, best, policy.rows, noise) > FAILED_GAP:
        raise ValueError(
            f"the self-check failed: the policy is {100 * policy.gap:.3g}% costlier than direct"
            " optimisation. The cost may have detail too fine for so large a box: shrink the box,"
            " widen the cost's wells and hills, or try another seed"
        )
    return policy


def _with_dynamics(system: System, dt: float, rng: Generator, say: Say) -> FullPolicy:
    judges = lattice(rng, system.low, system.high, (JUDGES, len(system.low)))
    planned = Planned(system, judges[:PLANS])
    for effort in ITERATIONS:
        while True:
            system.reach = planned.reach
            best = _iterated(system, planned.box, judges, effort, rng, say)
            policy = partial(system.bounded, best.rows)
            run = LongRun(system, policy, judges)
            if run.horizons() <= 1 or system.horizon == system.longest:
                break
            system.horizon = min(SPARE * run.horizons() * system.horizon, system.longest)
            say(f"self-check: the task needs a horizon of {system.horizon * system.dt:.3g} s")
            planned = Planned(system, judges[:PLANS])
        gap = RUINOUS if run.runs_away() else planned.gap(policy)
        verdict = f"is {100 * gap:.3g}% costlier than iLQR" if gap < RUINOUS else "runs away"
        say(f"self-check: the policy {verdict}")
        if gap <= FAILED_GAP:
            if run.keeps_growing():
                warnings.warn(
                    "Under this policy a state keeps growing, so slowly that the discount hides its"
                    " cost. Lower the discount to hold it.",
                    stacklevel=3,
                )
            return replace(best, gap=gap, u_bounds=system.bounds, dt=dt)
    raise ValueError(
        f"the self-check failed: the policy {verdict}. Shrink the box to states from which the task"
        " can be done, or try another seed"
    )


def _iterated(
    system: System,
    box: Array,
    judges: Array,
    effort: tuple[int, int, int],
    rng: Generator,
    say: Say,
) -> FullPolicy:
    """The policy from one run of policy iteration, in which V looks several horizons ahead."""

    def J(network: FullPolicy) -> float:
        policy = partial(system.bounded, network.rows)
        cost = system.follow(policy, judges, system.horizon, system.discount)[1].mean()
        return np.nan_to_num(cost, nan=np.inf)

    width, samples, passes = effort
    stages = DISCOUNTS + passes * system.horizon // system.stride  # each sees a stride further
    say(f"training: up to {stages} stages of policy iteration, with {width} units a layer")
    discounts = falling(system.discount, system.rate) + [system.discount] * (stages - DISCOUNTS)
    networks = [*policy_iteration(system, box, discounts, width, samples, rng)]
    # Unless training has settled, the last stage need not be the best.
    return min(networks[-stages // 4 :] if len(networks) == stages else networks[-1:], key=J)


def _integrator(objective: Objective) -> Function:
    """The paper's dynamics dq/dt = v, in short steps."""
    f: Any = lambda q, v: q + f.dt * v  # noqa: E731
    f.dt = INSTANT / max(objective.rates.max(), objective.discount)
    return f


def _checked(objective: Objective, policy: FullPolicy, best: list[Paths], say: Say) -> FullPolicy:
    gap = self_check(objective, best, policy.rows)
    say(f"self-check: {100 * gap:.3g}% costlier than trajectories optimised one by one")
    return replace(policy, gap=gap)


def _at_fixed_z(
    cost: Function, n: int, left: Function, pi: Function, x: Array, *stage: Any
) -> Array:
    """The side left(cost, policy, q, *stage) of an equation in q, at x = (q, z)."""
    q, z = x[..., :n], x[..., n:]
    return left(lambda q, v: cost(q, v, z), lambda q: pi(anp.concatenate([q, z], -1)), q, *stage)


def _as_printed(objective: Objective, rng: Generator, say: Say) -> FullPolicy:
    """The root's training, on the user's cost as a function of rows."""
    n, low, high = objective.n, objective.low, objective.high
    cost = on_rows(objective.cost, low[:n], objective.half, low[n:])
    equation = partial(_at_fixed_z, cost, n, residual)
    start = random_policy(low, high, objective.half, rng)
    *_, (policy, loss) = train(equation, start, [(objective.discount,)] * STAGES, rng.uniform)
    say(f"the loss (11) is {loss:.1e}")
    return FullPolicy.of(policy)


def _at_rest(
    objective: Objective, paths: Paths, width: int, noise: float, rng: Generator
) -> FullPolicy:
    """A policy that stands almost still, with the box and the speeds that optimal paths need."""
    n, half, low, high = objective.n, objective.half, objective.low.copy(), objective.high.copy()
    rates = np.sqrt(np.mean(paths.v[:, 0] ** 2, axis=0)) / half
    rates = np.maximum(rates, 0.01 * rates.max() + 1e-6 * objective.discount)  # none may be 0
    # (10) must hold wherever the policy or the noise leads, also outside S.
    margin = MARGIN * half + SPREAD * noise / np.sqrt(rates + objective.discount)
    low[:n] = np.minimum(low[:n], paths.q.min(axis=(0, 1))) - margin
    high[:n] = np.maximum(high[:n], paths.q.max(axis=(0, 1))) + margin
    return FullPolicy.of(random_policy(low, high, rates * half, rng, width, size=0.01))


def _with_remedies(
    objective: Objective,
    floor: float,
    policy: FullPolicy,
    samples: int,
    noise: float,
    rng: Generator,
    say: Say,
) -> tuple[FullPolicy, bool]:
    """The trained policy, and whether the noise has shaped it."""
    uniform = partial(lattice, rng)
    n, discount = objective.n, objective.discount
    half = (policy.high - policy.low)[:n] / 2
    x = uniform(policy.low, policy.high, (JUDGES, len(policy.low)))
    # Each entry of (10) is measured in its own typical size, so that no unit matters.
    v = policy.speed * rng.choice([-1, 1], (len(x), n))
    p = objective.derivatives(x[:, :n], v, x[:, n:])[0][:, n:]
    unit = np.sqrt(np.mean(p**2, axis=0)) * (discount + policy.speed / half)

    def equation(*arguments: Any) -> Array:
        return _at_fixed_z(objective.cost, n, viscous_residual, *arguments, 1e-3 * half) / unit

    def J(policy: FullPolicy, starts: Array = x) -> float:
        return rollout_costs(objective, policy.rows, starts, 1e-5).mean() - floor

    stages = schedule(discount, objective.rates.max(), half * policy.speed, noise**2 / 2)
    say(f"training: the discount falls from {stages[0][0]:.3g}, and then the viscosity")
    trained = train(equation, policy, stages, uniform, samples, RecordedTrainer)
    policies = (FullPolicy.of(policy) for policy, _ in trained)

    def advance(count: int) -> None:
        for _ in range(count):
            next(policies)

    _, viscosity = stages[NOISY - 1]
    if np.any(viscosity == noise**2 / 2):  # then rollouts without noise are no judge
        advance(NOISY)
        return next(policies), True
    advance(DISCOUNTS - 1)  # the next is the first with the true discount
    return sharpen(objective, cheapest(policies, J), J, uniform), False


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
