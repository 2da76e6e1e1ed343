"""Problem (4) as a nonlinear program, whose unknowns are all the rows z_k = (x_k, u_k).

Each z_k has a row of constraints. The equalities come first: the defects f(x_k, u_k) - x_(k+1),
and h(x_N). The inequalities c <= 0 follow: the bounds, and g(x_k, u_k). A slack s > 0 turns each of
those into c + s = 0. An entry that does not apply at some step is a constant there.
"""

from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from ocrl.dynamics import Array
from ocrl.extensions.functions.checked import Checked
from ocrl.extensions.functions.problem import CheckedProblem
from ocrl.extensions.planning.elastic import Penalty


@dataclass(frozen=True)
class Point:
    """A trajectory that need not obey the dynamics yet."""

    z: Array  # (N + 1, n + m)
    slack: Array  # (N + 1, inequalities)
    residual: Array  # (N + 1, constraints): what must go to zero
    cost: float
    barrier: float  # -sum log(slack)
    v: Any  # by how much it breaks the limits, if they are elastic
    F: Array | None  # as `linearize` gives it, if it is known already


@dataclass(frozen=True)
class Offset:
    """A constant disturbance, as `disturbances.py` estimates it."""

    d: Array  # (n,): what it adds to each next state
    shift: Array  # (n + m,): the change of z that cancels it, from which the cost is measured


class Transcription:
    """`unknown` says how many of the last entries of x_0 are free, as a duration is."""

    def __init__(
        self, f: Checked, problem: CheckedProblem, unknown: int = 0, offset: Offset | None = None
    ) -> None:
        self.f = f
        self.problem = problem
        N, n = self.N, self.n = problem.steps, len(problem.x0)
        self.low, self.high = np.hstack([problem.x_bounds, problem.u_bounds])
        self.offset = offset or Offset(np.zeros(n), np.zeros(len(self.low)))
        self.free = np.tile(self.low < self.high, (N + 1, 1))
        self.free[0, : n - unknown] = self.free[N, n:] = False

        limits = np.concatenate([-self.low, self.high])
        finite = np.isfinite(limits)
        unit = np.eye(len(self.low))
        self.normals = np.vstack([-unit, unit])[finite]  # the bounds are normals @ z <= limits
        self.limits = limits[finite]
        self.h = slice(n, n + (problem.h.size if problem.h else 0))
        self.bounds = slice(self.h.stop, self.h.stop + len(self.limits))
        self.g = slice(self.bounds.stop, None)
        self.inequalities = slice(self.h.stop, None)
        # Each function, its arguments in z, and its place among the constraints:
        parts: list[Any] = [
            (f, np.s_[:-1], np.s_[:-1, :n]),
            (problem.h, np.s_[-1:, :n], np.s_[-1:, self.h]),
            (problem.g, np.s_[:], np.s_[:, self.g]),
        ]
        self.parts = [part for part in parts if part[0]]
        self.g_applies = problem.applies()
        self.applies = np.hstack([self.free @ self.normals.T != 0, self.g_applies])
        self.shape = N + 1, self.h.stop + self.applies.shape[1]  # of the constraints
        self.can_give = np.ones(self.shape)  # a bound is never soft
        self.can_give[:, self.bounds], self.can_give[:, self.g] = 0, self.g_applies
        self.upper = np.triu(np.ones_like(unit))
        self.projected = np.arange(self.applies.shape[1]) < len(self.limits)  # no step crosses them
        self.penalty: Penalty | None = None

    def elastic(self, rho: Array) -> Transcription:
        """The same program, in which each limit may be broken that involves the state."""
        tr, n = copy(self), self.n
        tr.low = np.append(np.full(n, -np.inf), self.low[n:])
        tr.high = np.append(np.full(n, np.inf), self.high[n:])
        tr.projected = self.projected.copy()
        tr.projected[: len(self.limits)] = self.normals[:, n:].any(axis=1)
        sign = np.zeros((2, *self.shape))
        sign[:, -1, self.h] = [[1], [-1]]
        sign[0, :, self.inequalities] = self.applies & ~tr.projected
        if self.problem.g:
            sign[0, :, self.g] *= ~self.problem.of_the_control()
        tr.penalty = Penalty(sign, rho)
        return tr

    def join(self, x: Array, u: Array) -> Array:
        return np.hstack([x, np.vstack([u, u[-1:]])])

    def split(self, z: Array) -> tuple[Array, Array]:
        return z[:, : self.n], z[:-1, self.n :]

    def evaluate(
        self, z: Array, slack: Array, relaxation: Array, v: Any, linearize: bool = False
    ) -> Point:
        """A slack is raised to the margin that its constraint leaves. That only helps.

        linearize: find F too, which takes less time together than apart.
        """
        problem, n = self.problem, self.n
        c, F = self._constraints(z, linearize)
        c[:-1, :n] += self.offset.d - z[1:, :n]
        c[:, self.bounds] = z @ self.normals.T - self.limits
        if problem.g:
            c[:, self.g] -= relaxation
        y = z - self.offset.shift
        cost = problem.cost.values(y[:-1]).sum() + problem.final_cost.values(y[-1, :n])[0]  # (3)
        if self.penalty:
            c -= self.penalty.excess(v)
            cost += self.penalty.cost(v)
        margin = np.where(self.applies, -c[:, self.inequalities], 1.0)
        slack = np.maximum(slack, margin)
        c[:, self.inequalities] = slack - margin
        barrier = -np.log(slack).sum() - (np.log(v).sum() if self.penalty else 0)
        return Point(z, slack, c, float(cost), float(barrier), v, F)

    def linearize(self, z: Array) -> Array:
        """F: the derivative of each row of constraints by its own row of z."""
        return self._constraints(z, linearize=True)[1]

    def _constraints(self, z: Array, linearize: bool) -> tuple[Array, Any]:
        """The values of f, h and g in their places among the constraints, and F or None."""
        c = np.zeros(self.shape)
        if not linearize:
            for fun, rows, place in self.parts:
                c[place] = fun.values(z[rows])
            return c, None
        F = np.zeros((*self.shape, z.shape[1]))
        for fun, rows, place in self.parts:
            c[place], F[place][..., : len(fun.z)] = fun.jacobians(z[rows])  # (19)
        F[:, self.bounds] = self.normals
        F[:, self.g] *= self.g_applies[:, :, None]
        return c, F

    def expand(self, z: Array) -> tuple[Array, Array]:
        """(21): the cost's gradient and Hessian, a block for each row of z."""
        n, z = self.n, z - self.offset.shift
        c, C = np.zeros(z.shape), np.zeros((*z.shape, z.shape[1]))
        c[:-1], C[:-1] = self.problem.cost.hessians(z[:-1])
        c[-1:, :n], C[-1:, :n, :n] = self.problem.final_cost.hessians(z[-1:, :n])
        return c, C

    def curvature(self, z: Array, lam: Array) -> Array:
        """The Hessian of lam' constraints, a block for each row of z."""
        problem, n = self.problem, self.n
        H = np.zeros((*z.shape, z.shape[1]))
        H[:-1] = self.f.curvature(z[:-1], lam[:-1, :n])
        if problem.h:
            H[-1, :n, :n] = problem.h.curvature(z[-1:, :n], lam[-1:, self.h])[0]
        if problem.g:
            H += problem.g.curvature(z, lam[:, self.g] * self.g_applies)
        return H
