"""The likelihood of an area model with its blocks of effects integrated out.

One routine serves the pre-fit, REML, stepwise selection and the marginal DIC.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import linalg, sparse

from pyhedonic.algebra.fields import Field, Independent
from pyhedonic.algebra.moments import Moments
from pyhedonic.algebra.pencil import Factor, Pencil
from pyhedonic.arrays import Array


@dataclass(frozen=True)
class Conditional:
    """The Gaussian posterior of the coefficients at given variances, and -2 log p(y) there."""

    mean: Array
    precision: Array
    deviance: float
    root: Array  # of the precision, lower triangular

    @cached_property
    def variances(self) -> Array:
        return np.sum(linalg.lapack.dtrtri(self.root, lower=True)[0] ** 2, axis=0)


@dataclass(frozen=True)
class Reduction:
    """-2 log p(y) = count log(2 pi sigma^2) + log_det + c' gram c / sigma^2, for c = [pilot - coef; 1].

    `effects @ c` is the conditional mean of the effects.
    """

    count: float
    pilot: Array
    log_det: float
    gram: Array
    effects: Array

    def contrast(self, coef: Array) -> Array:
        """c, for one vector of coefficients or a column each."""
        return np.concatenate([(self.pilot - coef.T).T, np.ones((1, *coef.shape[1:]))])

    def deviance(self, coef: Array, sigma: Array | float) -> Array:
        c = self.contrast(coef)
        squares = np.sum(c * (self.gram @ c), axis=0)
        return self.count * np.log(2 * np.pi * sigma**2) + self.log_det + squares / sigma**2

    def condition(self, sigma: float, prior_mean: Array, prior_precision: Array) -> Conditional:
        """Integrate the coefficients out too, under independent normal priors."""
        precision = self.gram[:-1, :-1] / sigma**2 + np.diag(prior_precision)
        root = linalg.cholesky(precision, lower=True, check_finite=False)
        score = self.gram[:-1, -1] / sigma**2 + prior_precision * (prior_mean - self.pilot)
        mean = self.pilot + linalg.cho_solve((root, True), score, check_finite=False)
        occam = 2 * np.log(np.diag(root)).sum() - np.log(prior_precision).sum()
        deviance = self.deviance(mean, sigma) + prior_precision @ (mean - prior_mean) ** 2 + occam
        return Conditional(mean, precision, float(deviance), root)


@dataclass(frozen=True)
class Block:
    """Gaussian effects with a scale of their own: their columns, a row an area, and their field."""

    columns: sparse.csr_array
    field: Field

    @property
    def size(self) -> int:
        return int(self.columns.shape[1])


class Collapsed:
    """Coefficients are ordered: sale terms, area columns, and last the level at mean X.

    The blocks' effects stand end to end. Only the last block may depend on rho, and with `filtered` the area columns
    pass through its spatial filter. `ratios` are the blocks' scales over sigma.
    """

    def __init__(self, moments: Moments, area_columns: Array, blocks: Sequence[Block], filtered: bool = False) -> None:
        self.moments, self.blocks, self.count = moments, blocks, float(moments.count)
        (J, M), K = area_columns.shape, len(moments.x_mean)
        self.pilot = np.r_[moments.pilot[:K], np.zeros(M), moments.pilot[K]]
        self.within = moments.padded_scatter(M + 1)
        unfiltered = np.zeros((J, M)) if filtered else area_columns
        self.outside = np.c_[moments.X_mean, unfiltered, np.ones(J), moments.means[:, -1]]
        self.inside = np.c_[np.zeros((J, K)), -area_columns, np.zeros((J, 2))] if filtered else None
        self.A = sparse.csr_array(sparse.hstack([sparse.csr_array((J, 0)), *(block.columns for block in blocks)]))
        edges = np.cumsum([0, *(block.size for block in blocks)])
        self.spans = [slice(*ends) for ends in pairwise(edges.tolist())]
        # One independent effect an area, or none, needs no factorisation.
        self.is_diagonal = all(isinstance(block.field, Independent) and block.size == J for block in blocks[:1])
        self.is_diagonal &= len(blocks) < 2

    @cached_property
    def total(self) -> Array:
        """B'B over the sales, for the coefficients' columns and the pilot's residual. `cross` is A'B."""
        return self.within + self.outside.T @ (self.moments.n[:, None] * self.outside)

    @cached_property
    def cross(self) -> Array:
        return self.A.T @ (self.moments.n[:, None] * self.outside)

    @cached_property
    def information(self) -> sparse.csr_array:
        return sparse.csr_array(self.A.T @ sparse.diags_array(self.moments.n) @ self.A)

    @cached_property
    def pieces(self) -> list[sparse.csr_array]:
        """The effects' precision times sigma^2 is the sum of these under `weights`."""
        select = sparse.eye_array(self.A.shape[1], format="csr")
        priors = zip(self.blocks, (select[span] for span in self.spans), strict=True)
        return [self.information, *(own.T @ piece @ own for block, own in priors for piece in block.field.pieces)]

    def weights(self, ratios: Sequence[Any], rho: Any) -> list[Any]:
        powers = (range(len(block.field.pieces)) for block in self.blocks)
        return [np.ones_like(rho), *(rho**k / ratio**2 for ratio, ks in zip(ratios, powers, strict=True) for k in ks)]

    @cached_property
    def _pencil(self) -> Pencil:
        return Pencil(self.pieces)

    @property
    def reweighted(self) -> tuple[Pencil, sparse.csr_array]:
        """For areas with other weights than their counts: the pieces, and the map from those weights to a first one."""
        pencil = Pencil([self.A.T @ self.A, *self.pieces[1:]])
        return pencil, pencil.products(self.A)

    def pooling(self, ratio: Array | float) -> tuple[Array, Array]:
        """For independent effects: each area mean's weight, and the log-determinant, at each ratio."""
        inflation = 1 + np.multiply.outer(np.square(ratio), self.moments.n)
        return self.moments.n / inflation, np.log(inflation).sum(axis=-1)

    def factor(self, ratios: Sequence[Any], rho: Any) -> Factor:
        return self._pencil.factor(*self.weights(ratios, rho))

    def score(self, contrast: Array | None, ratio: Any, rho: Any) -> Array:
        """sigma^2 times the effects' conditional precision times their conditional mean; by default, by column."""
        score = self.cross.copy() if contrast is None else self.cross @ contrast
        if self.inside is not None:
            inside = self.inside if contrast is None else self.inside @ contrast
            score[self.spans[-1]] -= self.blocks[-1].field.score(np.zeros_like(inside), inside, rho) / ratio**2
        return score

    def prior_gram(self, effects: Array, block: int, ratio: float, rho: float) -> Array:
        own = self.blocks[block]
        mean = self.inside if self.inside is not None and own is self.blocks[-1] else np.zeros(1)
        left, right = own.field.quadratic_factors(effects[self.spans[block]], mean, rho)
        return left.T @ right / ratio**2

    def prior_log_det(self, ratios: Sequence[float], rho: float) -> float:
        pairs = zip(self.blocks, ratios, strict=True)
        return float(2 * sum(block.field.log_det(np.array(rho)) - block.size * np.log(ratio) for block, ratio in pairs))

    def at(self, ratios: Sequence[float], rho: float = 0.0) -> Reduction:
        B = self.outside
        if self.is_diagonal:
            ratio = ratios[0] if self.blocks else 0.0
            weight, log_det = self.pooling(ratio)
            effects, between = (ratio**2 * weight[:, None] * B)[: self.A.shape[1]], B.T @ (weight[:, None] * B)
        else:
            factor = self.factor(ratios, rho)
            effects = factor.solve(self.score(None, ratios[-1], rho))
            log_det = factor.log_det() - self.prior_log_det(ratios, rho)
            # As sums of squares, which lose no digits when a ratio is extreme.
            misfit = np.sqrt(self.moments.n[:, None]) * (B - self.A @ effects)
            between = misfit.T @ misfit + sum(self.prior_gram(effects, k, ratio, rho) for k, ratio in enumerate(ratios))
        return Reduction(self.count, self.pilot, float(log_det), self.within + between, effects)

    @property
    def factor_size(self) -> int:
        """The entries in one sparse factorisation."""
        return int(self.factor([1.0] * len(self.blocks), 0.0).lu.nnz)

    def draw(self, coef: Array, sigma: Any, ratios: Sequence[Any], rho: Any, rng: np.random.Generator) -> Array:
        """The effects from their exact conditional, a column for each of `coef`'s.

        The variance parameters are one number each, or one for each column.
        """
        if not self.blocks:
            return np.zeros((0, coef.shape[1]))
        c, field = np.r_[self.pilot[:, None] - coef, np.ones((1, coef.shape[1]))], self.blocks[-1].field
        rho = np.clip(rho, field.rho_at(-14), field.rho_at(14))  # any nearer its bounds, and unsold areas are singular
        score, factor = self.score(c, ratios[-1], rho), self.factor(ratios, rho)
        if not np.ndim(sigma):
            return factor.solve(score + sigma * factor.noise(rng, coef.shape[1]))
        effects = factor.solve(score.ravel("F") + np.repeat(sigma, len(score)) * factor.noise(rng)[:, 0])
        return effects.reshape(score.shape, order="F")

    def alpha(self, coef: Array, effects: Array) -> Array:
        """For centred X."""
        K = len(self.moments.x_mean)
        return self.outside[:, K:-1] @ coef[K:] + self.A @ effects
