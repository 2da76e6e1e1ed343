"""Direct optimisation of Lutter and Peters (1), from many starts at once."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial import legendre
from numpy.random import Generator

from ocrl.dynamics import Array, adapt
from ocrl.extensions.policies.objective import Objective

REACHES, PLACES = (9, 3, 1), 256  # goals are sought in boxes of these sizes, at so many places each


@dataclass(frozen=True, eq=False)
class Paths:
    """The best trajectory found from each of S starts, at T times."""

    starts: Array  # (S, n + extra inputs)
    t: Array  # (T,)
    q: Array  # (S, T, n)
    v: Array  # (S, T, n)
    costs: Array  # (S,): J
    floor: float  # J if r were always at its lowest value on these paths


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
