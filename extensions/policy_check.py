"""Judge a policy by what it costs, against trajectories that are optimised one start at a time.

Both sides are values of Lutter and Peters (1) with (6): J = integral of exp(-lambda t) r(q, v) dt
over all t >= 0. Neither uses the Euler-Lagrange equation, so they can tell when its loss misleads.

A point x = (q, z) joins the n coordinates q and the extra inputs z, which stay constant.
"""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial import legendre
from numpy.random import Generator

from ocrl.support import Array, Function
from ocrl.support.batching import batched
from ocrl.support.functions import HOW_TO_WRITE, Checked, as_vector, hessian
from ocrl.support.least_squares import adapt

RUINOUS = 1e100  # J of a policy that runs away: finite, so that means and JSON can hold it
STARTS = 32  # of the self-check
REACHES, PLACES = (9, 3, 1), 256  # goals are sought in boxes of these sizes, at so many places each
DETAIL = 0.02  # of the box's half-width: the network may overlook a hill that is narrower


class Objective:
    """A user's cost(q, v) or cost(q, v, z), checked on the box from `low` to `high` of points x.

    cost(q, v, z): r for one point.  rows(x, v): r for rows of them.
    rates (n,): roughly how fast each coordinate is worth moving, in half-widths of the box per
        second. Times are measured by it, so that the units of q and of the cost do not matter.
    """

    def __init__(self, cost: Function, low: Array, high: Array, n: int, discount: float) -> None:
        self.low, self.high, self.n, self.discount = low, high, n, discount
        self.half = (high - low)[:n] / 2
        rng = np.random.default_rng(0)
        x = rng.uniform(low, high, (512, len(low)))
        q, z, v = x[0, :n], x[0, n:], discount * self.half * rng.uniform(0.2, 0.4, n)
        name, example = ("cost(q, v, z)", (q, v, z)) if len(z) else ("cost(q, v)", (q, v))
        checked = Checked(name, cost, 1, example)
        if checked.slow:
            raise ValueError(
                f"(10) needs exact second derivatives, but autograd cannot follow {name}:"
                f" {checked.slow}. So {HOW_TO_WRITE}"
            )

        def r(q: Array, v: Array, z: Array) -> Array:
            return as_vector(cost(*(q, v, z)[: len(example)]))[0]

        self.cost, self.rows = r, batched(lambda x, v: r(x[:n], v, x[n:]), x[0], v)
        self._derivatives = hessian(lambda y, z: r(y[:n], y[n:], z), np.append(q, v), z)
        with np.errstate(all="ignore"):
            self._require_convex(name, x, discount * self.half * rng.normal(size=(len(x), n)))
            self.rates = self._balance(x)
            self._require_convex(name, x, self.rates * self.half * rng.uniform(-1, 1, (len(x), n)))

    def derivatives(self, q: Array, v: Array, z: Array) -> tuple[Array, Array]:
        """The gradients (N, 2n) and Hessians (N, 2n, 2n) of r over (q, v), at N rows."""
        return self._derivatives(np.hstack([q, v]), z)

    def resting(self, x: Array) -> Array:
        """r(q, 0) at points x (..., n + extra inputs); infinite where it is undefined."""
        with np.errstate(all="ignore"):
            r = self.rows(x.reshape(-1, len(self.low)), np.zeros(self.n))
        return np.where(np.isnan(r), np.inf, r).reshape(x.shape[:-1])

    def _require_convex(self, name: str, x: Array, v: Array) -> None:
        """Legendre's condition. Without it, chattering between velocities beats any policy."""
        n = self.n
        _, H = self.derivatives(x[:, :n], v, x[:, n:])
        finite = np.isfinite(self.rows(x, v) + H.sum(axis=(1, 2)))
        if not finite.all():
            i = finite.argmin()
            raise ValueError(f"{name} or a derivative is not finite at {x[i]}, v = {v[i]}")
        size = np.sqrt(np.abs(np.einsum("kii->ki", H)[:, n:])) + 1e-150
        least = np.linalg.eigvalsh(H[:, n:, n:] / size[:, None] / size[..., None])[:, 0]
        if least.min() < -1e-6 or np.median(least) < 1e-9:
            i = least.argmin()
            raise ValueError(
                f"{name} must be strictly convex in v, but is not at {x[i]}, v = {v[i]}."
                " It is a cost, not a reward: add a term such as v @ v"
            )

    def _balance(self, x: Array) -> Array:
        """The rates at which the cost of moving equals the spread of the cost of resting."""
        resting = self.resting(x)
        candidates, rates = self.discount * 1.5 ** np.arange(-5, 40), []
        for step in np.diag(self.half):
            v = candidates[:, None] * step
            moving = np.array([self.rows(x, u) + self.rows(x, -u) for u in v]) / 2 - resting
            rates.append(candidates[np.sum(moving.mean(axis=1)[:-1] < resting.std())])
        return np.array(rates)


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


@dataclass(frozen=True, eq=False)
class Paths:
    """The best trajectory found from each of S starts, at T times."""

    starts: Array  # (S, n + extra inputs)
    t: Array  # (T,)
    q: Array  # (S, T, n)
    v: Array  # (S, T, n)
    costs: Array  # (S,): J
    floor: float  # J if r were always at its lowest value on these paths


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


def best_paths(
    objective: Objective, starts: Array, rng: Generator, guesses: int = 4, terms: int = 20
) -> Paths:
    """Direct optimisation of (1) from each row of `starts`, in two rounds.

    First a path stays, heads for the cheapest place within each of `REACHES`, or for one of
    `guesses` - 2 random places. Then it tries the routes of the `guesses` nearest starts.
    """
    n, low, high, each = objective.n, objective.low, objective.high, np.arange(len(starts))
    optimiser, centre = PathOptimiser(objective, terms), (low + high)[:n] / 2
    places, ends = np.repeat(starts[:, None], PLACES, axis=1), [starts]
    for reach in np.outer(REACHES, objective.half):
        places[..., :n] = rng.uniform(centre - reach, centre + reach, (len(starts), PLACES, n))
        ends.append(places[each, objective.resting(places).argmin(axis=1)])
    ends += [places[:, i] for i in range(2, guesses)]
    way = (np.stack(ends, axis=1) - starts[:, None])[..., :n]
    _, c = optimiser.best_of(starts, optimiser.guess(way))
    apart = starts - starts[:, None]
    near = np.argsort(((apart / (high - low)) ** 2).sum(axis=2), axis=1)[:, :guesses]
    return optimiser.best_of(starts, c[near] + optimiser.guess(apart[each[:, None], near, :n]))[0]


class PathOptimiser:
    """Optimises many paths at once, each q(t) = q_0 + sum of c_k times K <= `terms` polynomials.

    The planners take one start at a time and a finite horizon; a check needs hundreds, for ever.
    """

    def __init__(self, objective: Objective, terms: int) -> None:
        rate = objective.discount + np.exp(np.log(objective.rates).mean())
        tau = 2 / rate * (rate / objective.discount) ** 0.3  # between moving and discounting
        self.objective = objective
        self.t, self.weights, self.basis = _basis(tau, objective.discount, terms)
        self.pairs = np.einsum("t,tak,tbl->tabkl", self.weights, self.basis, self.basis)
        root, settle = np.sqrt(self.weights)[:, None], 1 - np.exp(-rate * self.t[:, None])
        self.settle = np.linalg.lstsq(root * self.basis[:, 0], root * settle, 1e-3)[0]

    def guess(self, way: Array) -> Array:
        """The coefficients (..., K, n) of paths that move by `way` (..., n) and settle."""
        return self.settle * way[..., None, :]

    def best_of(self, starts: Array, c: Array) -> tuple[Paths, Array]:
        """From G guesses c (S, G, K, n) for each start: the best paths, and their coefficients."""
        (S, G, K, n), discount = c.shape, self.objective.discount
        x, c = np.repeat(starts, G, axis=0), c.reshape(-1, K, n).copy()
        size = max(500_000 // (K * n) ** 2, 1)  # paths at a time: bounds the memory
        with np.errstate(all="ignore"):
            J = [self._descend(x[i : i + size], c[i : i + size]) for i in range(0, len(x), size)]
            c = c[G * np.arange(S) + np.concatenate(J).reshape(S, G).argmin(axis=1)]
            costs, r, (q, v, _) = self._evaluate(starts, c)
        early = discount * self.t < 5  # later on, a path hardly affects J and is arbitrary
        q, v = (a.reshape(S, -1, n)[:, early] for a in (q, v))
        return Paths(starts, self.t[early], q, v, costs, r[:, early].min() / discount), c

    def _evaluate(self, x: Array, c: Array) -> tuple[Array, Array, tuple[Array, Array, Array]]:
        """J (S,), r (S, T), and q, v and z as S T rows."""
        n, T = self.objective.n, len(self.t)
        q = (x[:, None, :n] + self.basis[:, 0] @ c).reshape(-1, n)
        v, z = (self.basis[:, 1] @ c).reshape(-1, n), np.repeat(x[:, n:], T, axis=0)
        r = self.objective.rows(np.hstack([q, z]), v).reshape(-1, T)
        return np.nan_to_num(r @ self.weights, nan=np.inf), r, (q, v, z)

    def _descend(self, x: Array, c: Array) -> Array:
        """Improve c (S, K, n) in place by damped Newton steps, and return J (S,)."""
        (S, K, n), T = c.shape, len(self.t)
        weighted = (self.weights[:, None, None] * self.basis).reshape(-1, K).T
        costs, damping, busy = np.empty(S), np.full(S, 0.1), np.arange(S)
        for _ in range(60):
            J, r, points = self._evaluate(x[busy], c[busy])
            g, H = (np.nan_to_num(d) for d in self.objective.derivatives(*points))
            g = (weighted @ g.reshape(-1, 2 * T, n)).reshape(-1, K * n, 1)
            H = np.tensordot(H.reshape(-1, T, 2, n, 2, n), self.pairs, ([1, 2, 4], [0, 1, 2]))
            H = H.transpose(0, 3, 1, 4, 2).reshape(-1, K * n, K * n)
            size = np.abs(np.einsum("sii->si", H)).reshape(-1, K, n).mean(axis=1) + 1e-100
            H = H + np.eye(K * n) * np.tile(damping[busy, None] * size, K)[:, None]
            step = -np.linalg.solve(H, g)
            new = c[busy] + step.reshape(-1, K, n)
            costs[busy] = np.minimum(self._evaluate(x[busy], new)[0], J)
            better = costs[busy] < J
            c[busy[better]] = new[better]
            promise = np.abs((g * step).sum(axis=(1, 2))) * (1 + damping[busy])
            damping[busy] = adapt(damping[busy], better)
            unfinished = promise > 1e-8 * (J - r.min(axis=1) / self.objective.discount)
            busy = busy[unfinished & (damping[busy] < 1e6)]
            if not len(busy):
                break
        return costs


def _basis(tau: float, discount: float, terms: int) -> tuple[Array, Array, Array]:
    """Times (T,), their weights in J, and each polynomial's value and rate there (T, 2, terms).

    t = tau (1 + s) / (1 - s) maps all of time to -1 < s < 1, where Gauss quadrature applies.
    """
    s, weights = legendre.leggauss(4 * terms)
    t, dt_ds = tau * (1 + s) / (1 - s), 2 * tau / (1 - s) ** 2
    weights = weights * dt_ds * np.exp(-discount * t)  # (6)
    weights /= discount * weights.sum()  # exact for a constant
    polynomials = np.eye(terms + 1)[:, 1:]
    value = legendre.legval(s, polynomials).T - legendre.legval(-1, polynomials)
    rate = legendre.legval(s, legendre.legder(polynomials)).T / dt_ds[:, None]
    # Made orthonormal, so that one damping factor suits them all.
    sizes, mix = np.linalg.eigh(weights * value.T @ value + tau**2 * weights * rate.T @ rate)
    usable, matters = sizes > 1e-10 * sizes[-1], discount * t < 25
    basis = np.stack([value, rate], axis=1) @ (mix[:, usable] / np.sqrt(sizes[usable] / tau))
    return t[matters], weights[matters], basis[matters]
