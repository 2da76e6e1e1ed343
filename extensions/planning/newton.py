"""The Newton step of the interior-point method, by one banded Cholesky factorisation.

With the Hessian H of the Lagrangian, and the constraints' Jacobian A and multipliers lam, it solves

    H dz + Aᵀ (lam + dlam) = -gradient,      A dz + ds + residual = dlam / W,      y s = mu,

the last to first order; y are the multipliers of the inequalities. A finite stiffness W lets the
constraints give a little, and lets us eliminate all but dz. Each row of z meets only its
neighbours, so the matrix H + AᵀWA that remains is banded, however many constraints there are.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from ocrl.dynamics import Array
from ocrl.extensions.planning.elastic import Penalty
from ocrl.extensions.planning.transcription import Point, Transcription

RIDGE = 1e-9  # the least damping, for a control that nothing depends on


@dataclass(frozen=True)
class Step:
    z: Array
    slack: Array
    lam: Array  # the multipliers after it
    gain: float  # what the step promises: 0 where the slopes of cost and constraints balance
    price: float  # of the residuals, at those multipliers
    v: Array | float = 0.0


class Newton:
    """The model around a point: the constraints' slopes F, the cost's gradient c, the Hessian H."""

    def __init__(
        self,
        tr: Transcription,
        point: Point,
        F: Array,
        c: Array,
        H: Array,
        lam: Array,
        W: Array,
        penalty: Penalty | None = None,
    ) -> None:
        self.tr, self.point, self.F, self.c, self.H, self.lam = tr, point, F, c, H, lam
        (rows, size), n, y = point.z.shape, tr.n, np.s_[:, tr.inequalities]
        self.give = tr.can_give / W
        give = self.give.copy()
        give[y] += point.slack / lam[y]
        self.penalty = penalty
        self.W = 1 / (give + penalty.give(point.v, lam) if penalty else give)
        AW = F.mT * self.W[:, None]
        blocks = H + AW @ F
        blocks[1:, :n, :n] += np.diag(W[:n])
        # LAPACK stores each column from its diagonal down: the blocks' rows, skewed by one.
        band = np.zeros((rows, size * (size + n + 1)))
        skewed = band[:, : size * (size + n)].reshape(rows, size, size + n)
        np.multiply(blocks, tr.upper, out=skewed[:, :, :size])
        np.negative(AW[:, :, :n], out=skewed[:, :, size:])
        self.band = band.reshape(rows * size, -1).T

    def factor(self, delta: float, metric: Array) -> bool:
        """Whether the matrix is positive definite with delta times the metric on its diagonal."""
        self.delta, self.added = delta, delta * metric
        band = self.band.copy("F")
        band[0] += np.where(self.tr.free, self.added, 1e200).ravel()
        self.L, failed = lapack.dpbtrf(band, lower=1, overwrite_ab=1)
        return not failed

    def solve(self, b: Array) -> Array:
        return lapack.dpbtrs(self.L, b.ravel(), lower=1)[0].reshape(b.shape) * self.tr.free

    def step(self, mu: float) -> Step:
        n, slack, y = self.tr.n, self.point.slack, np.s_[:, self.tr.inequalities]
        target = self.point.residual.copy()
        target[y] += mu / self.lam[y] - slack
        if penalty := self.penalty:
            target -= penalty.excess(penalty.step(self.point.v, self.lam, self.lam, mu))
        lam = self.lam + self.W * target
        slope = self.c + np.einsum("ki,kij->kj", lam, self.F)
        slope[1:, :n] -= lam[:-1, :n]
        dz = self.solve(-slope)
        change = np.einsum("kij,kj->ki", self.F, dz)
        change[:-1, :n] -= dz[1:, :n]
        lam += self.W * change
        ds = (mu - slack * lam[y]) / self.lam[y]
        curved = np.vdot(dz, np.einsum("kij,kj->ki", self.H, dz) + self.added * dz)
        gain = (abs(curved) + np.vdot(ds * self.lam[y] / slack, ds)) / 2
        price = abs(float(np.vdot(lam, self.point.residual)))
        if not penalty:
            return Step(dz, ds, lam, float(gain), price)
        dv = penalty.step(self.point.v, self.lam, lam, mu)
        gain += np.vdot(dv * penalty.dual(self.lam) / self.point.v, dv) / 2
        return Step(dz, ds, lam, float(gain), price, dv)
