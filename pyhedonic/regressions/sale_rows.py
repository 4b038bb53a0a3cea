"""The sales as rows of one weighted regression, for the pre-fit of a model whose moments do not suffice.

Each round of scoring is Gaussian. Its rows are the sales, and then the same sales again for the log of their
errors' scale.
"""

from functools import reduce

import numpy as np
from scipy import sparse

from pyhedonic.algebra.collapsed import Block
from pyhedonic.algebra.fields import Independent
from pyhedonic.algebra.sale_level import SaleLevel
from pyhedonic.arrays import Array, blocks
from pyhedonic.limits import require_within
from pyhedonic.priors import Priors
from pyhedonic.regressions.area_equations import AreaEquations, Tails
from pyhedonic.threads import in_threads


class SaleRows:
    def __init__(self, regression: AreaEquations) -> None:
        design, moments, self.regression = regression.design, regression.moments, regression
        order, J, K, G = design.order, len(design.areas), design.X.dense.width, design.noise.dense.width
        terms = [Block(sparse.csr_array((J, size)), Independent(size)) for size in regression.sparse_scales.values()]
        padded = np.c_[np.zeros((J, G)), regression.area_columns]
        self._collapsed = collapsed = SaleLevel(
            moments, padded, [*terms, *regression.blocks], regression.effects.filtered
        )
        require_within("sales times terms passed to Stan", len(order) * len(collapsed.pilot))
        self._X = collapsed.outside[design.area[order], :-1]
        for rows in blocks(len(order), K):
            self._X[rows, :K] = design.X.dense[order[rows]] - moments.x_mean
        self._y, self._noise_span = design.y[order], slice(K, K + G)
        self._G = design.noise.dense[order] - regression.noise_moments.x_mean
        own, noise = design.X.sparse_part(order), design.noise.sparse_part(order)
        by_area = collapsed.A[design.area[order]][:, own.shape[1] + noise.shape[1] :]
        self._A = sparse.hstack([own, sparse.csr_array(noise.shape), by_area], format="csr")
        self._A_noise = sparse.hstack(
            [sparse.csr_array(own.shape), noise, sparse.csr_array(by_area.shape)], format="csr"
        )
        self._noise_information = self._A_noise.T @ self._A_noise
        collapsed.prepare(sparse.csr_array(abs(self._A.T) @ abs(self._A) + abs(self._A_noise.T) @ abs(self._A_noise)))
        self.log_spread, self.offset = np.zeros((2, len(order)))
        self.tails: Tails | None = None

    def _sums(self, y: Array, weights: Array) -> tuple[Array, Array, sparse.csr_array]:
        root, residual = np.sqrt(weights), y - self._X @ self._collapsed.pilot

        def sums(rows: slice) -> tuple[Array, Array, sparse.csr_array]:
            B, A = np.c_[self._X[rows], residual[rows]], sparse.csr_array(self._A[rows] * root[rows, None])
            B *= root[rows, None]
            return B.T @ B, A.T @ B, sparse.csr_array(A.T @ A)

        pieces = blocks(len(y), 1, int(np.clip(len(y) // 2 + 1, 4000, 32_000)))
        return reduce(lambda a, b: (a[0] + b[0], a[1] + b[1], a[2] + b[2]), in_threads(sums, pieces))

    def _collapse(
        self, y: Array, weights: Array, noise: Array, noise_weight: float, count: float, gap: float
    ) -> SaleLevel:
        """`y` and `noise` are the working responses of the two sets of rows. `gap` is added to their sum of squares."""
        self._working, (total, cross, information) = (y, weights), self._sums(y, weights)
        own, B = np.r_[self._noise_span, -1], np.c_[self._G, noise]
        total[np.ix_(own, own)] += noise_weight * B.T @ B
        cross[:, own] += noise_weight * (self._A_noise.T @ B)
        total[-1, -1] += gap
        information = sparse.csr_array(information + noise_weight * self._noise_information)
        return self._collapsed.weighted(count, total, cross, information)

    def products(self, columns: Array) -> tuple[Array, Array, Array]:
        """The last round's weighted products of further columns: with `total`'s, with the effects', and their own."""
        y, weights = self._working
        weighted = weights[:, None] * columns
        dense = np.vstack([self._X.T @ weighted, (y - self._X @ self._collapsed.pilot) @ weighted])
        return dense, self._A.T @ weighted, columns.T @ weighted

    def start(self) -> SaleLevel:
        zeros = np.zeros(len(self._y))
        return self._collapse(self._y, zeros + 1, zeros, 2 * self.regression.residual_sd**2, len(zeros), 0)

    def scored(self, coef: Array, effects: Array, sigma: float, priors: Priors) -> SaleLevel:
        """The next round, from the unknowns' means in the first column and some draws of them in the others."""
        fitted, noise = self._X @ coef + self._A @ effects, self._G @ coef[self._noise_span] + self._A_noise @ effects
        centre, noise = noise[:, 0].mean(), noise - noise.mean(axis=0)
        # A first step of scoring can overshoot by far where errors are wild.
        self.log_spread = self.log_spread + (noise[:, 0] - self.log_spread).clip(-1, 1)
        self.log_spread -= self.log_spread.mean()
        spread = np.exp(self.log_spread)
        deviations = (fitted[:, 1:] - fitted[:, :1]) / spread[:, None]
        scores = self.regression.scores((self._y - self.offset - fitted[:, 0]) / spread, deviations, priors, self.tails)
        step, count = (scores.spread - scores.spread.mean()) / scores.information, float(len(spread))
        # Working residuals say nothing of sigma, so the sum of squares is made what the errors' own scale implies.
        gap, self.tails = 0.0, scores.tails
        if scores.tails and not self.regression.is_thin:
            sigma = np.exp(scores.tails[0][0])
            gap = count * sigma**2 - scores.weights @ (scores.residuals**2 + np.mean(deviations**2, axis=1))
        if gap < 0:  # a larger count has the same slope in sigma, and cannot reward a sigma of zero
            gap, count = 0.0, count - gap / sigma**2
        noise_weight = scores.information * sigma**2
        gap -= noise_weight * step @ step
        count += scores.information * np.mean(np.sum((noise[:, 1:] - noise[:, :1]) ** 2, axis=0))
        y, weights = fitted[:, 0] + spread * scores.residuals, scores.weights / spread**2
        return self._collapse(y, weights, self.log_spread + centre + step, noise_weight, count, gap)
