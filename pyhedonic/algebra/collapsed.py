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
from pyhedonic.algebra.pencil import Pencil
from pyhedonic.arrays import Array


@dataclass(frozen=True)
class Conditional:
    """The Gaussian posterior of the coefficients at given variances, and -2 log p(y) there."""

    mean: Array
    precision: Array
    deviance: float


@dataclass(frozen=True)
class Reduction:
    """-2 log p(y) = count log(2 pi sigma^2) + log_det + c' gram c / sigma^2, for c = [pilot - coef; 1].

    `effects @ c` is the conditional mean of the effects.
    """

    count: int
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
        pull = self.gram[:-1, -1] / sigma**2 + prior_precision * (prior_mean - self.pilot)
        mean = self.pilot + linalg.cho_solve((root, True), pull, check_finite=False)
        occam = 2 * np.log(np.diag(root)).sum() - np.log(prior_precision).sum()
        deviance = self.deviance(mean, sigma) + prior_precision @ (mean - prior_mean) ** 2 + occam
        return Conditional(mean, precision, float(deviance))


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
        self.moments, self.blocks = moments, blocks
        (J, M), K = area_columns.shape, len(moments.x_mean)
        self.pilot = np.r_[moments.pilot[:K], np.zeros(M), moments.pilot[K]]
        self.within = moments.padded_scatter(M + 1)
        self.outside = np.c_[moments.X_mean, area_columns * (not filtered), np.ones(J), moments.means[:, -1]]
        self.inside = np.c_[np.zeros((J, K)), -area_columns, np.zeros((J, 2))] if filtered else None
        self.A = sparse.csr_array(sparse.hstack([sparse.csr_array((J, 0)), *(block.columns for block in blocks)]))
        edges = np.cumsum([0, *(block.size for block in blocks)])
        self.spans = [slice(*ends) for ends in pairwise(edges.tolist())]
        # One independent effect an area, or none, needs no factorisation.
        self.is_diagonal = all(isinstance(block.field, Independent) and block.size == J for block in blocks[:1])
        self.is_diagonal &= len(blocks) < 2

    @cached_property
    def pieces(self) -> list[sparse.csr_array]:
        """The effects' precision times sigma^2 is the sum of these under `weights`."""
        select = sparse.eye_array(self.A.shape[1], format="csr")
        priors = zip(self.blocks, (select[span] for span in self.spans), strict=True)
        information = self.A.T @ sparse.diags_array(self.moments.n) @ self.A
        return [information, *(own.T @ piece @ own for block, own in priors for piece in block.field.pieces)]

    def weights(self, ratios: Sequence[Any], rho: Any) -> list[Any]:
        powers = (range(len(block.field.pieces)) for block in self.blocks)
        return [np.ones_like(rho), *(rho**k / ratio**2 for ratio, ks in zip(ratios, powers, strict=True) for k in ks)]

    @cached_property
    def _pencil(self) -> Pencil:
        return Pencil(self.pieces)

    def pooling(self, ratio: Array | float) -> tuple[Array, Array]:
        """For independent effects: each area mean's weight, and the log-determinant, at each ratio."""
        inflation = 1 + np.multiply.outer(np.square(ratio), self.moments.n)
        return self.moments.n / inflation, np.log(inflation).sum(axis=-1)

    def _pull(self, means: Array, inside: Array | None, ratio: Any, rho: Any) -> Array:
        """sigma^2 times the effects' conditional precision times their conditional mean."""
        pull = self.A.T @ (self.moments.n[:, None] * means)
        if inside is not None:
            pull[self.spans[-1]] -= self.blocks[-1].field.score(np.zeros_like(inside), inside, rho) / ratio**2
        return pull

    def at(self, ratios: Sequence[float], rho: float = 0.0, contrast: Array | None = None) -> Reduction:
        """With a `contrast`, the reduction is for its columns alone."""
        B, inside, within = self.outside, self.inside, self.within
        if contrast is not None:
            B, inside, within = (
                B @ contrast,
                None if inside is None else inside @ contrast,
                contrast.T @ within @ contrast,
            )
        if self.is_diagonal:
            ratio = ratios[0] if self.blocks else 0.0
            weight, log_det = self.pooling(ratio)
            effects, between = (ratio**2 * weight[:, None] * B)[: self.A.shape[1]], B.T @ (weight[:, None] * B)
        else:
            factor = self._pencil.factor(*self.weights(ratios, rho))
            effects, log_det = factor.solve(self._pull(B, inside, ratios[-1], rho)), factor.log_det()
            misfit = np.sqrt(self.moments.n[:, None]) * (B - self.A @ effects)
            between = misfit.T @ misfit
            for block, span, ratio in zip(self.blocks, self.spans, ratios, strict=True):
                mean = inside if inside is not None and block is self.blocks[-1] else np.zeros(1)
                left, right = block.field.halves(effects[span], mean, rho)
                between += left.T @ right / ratio**2
                log_det += 2 * (block.size * np.log(ratio) - block.field.log_det(np.array(rho)))
        return Reduction(self.moments.count, self.pilot, float(log_det), within + between, effects)

    @property
    def factor_size(self) -> int:
        """The entries in one sparse factorisation."""
        return int(self._pencil.factor(*self.weights([1.0] * len(self.blocks), 0.0)).lu.nnz)

    def draw(self, coef: Array, sigma: Any, ratios: Sequence[Any], rho: Any, rng: np.random.Generator) -> Array:
        """The effects from their exact conditional, a column for each of `coef`'s.

        The variance parameters are one number each, or one for each column.
        """
        if not self.blocks:
            return np.zeros((0, coef.shape[1]))
        c, field = np.r_[self.pilot[:, None] - coef, np.ones((1, coef.shape[1]))], self.blocks[-1].field
        rho = np.clip(rho, field.rho_at(-14), field.rho_at(14))  # any nearer its bounds, and unsold areas are singular
        pull = self._pull(self.outside @ c, None if self.inside is None else self.inside @ c, ratios[-1], rho)
        factor = self._pencil.factor(*self.weights(ratios, rho))
        if not np.ndim(sigma):
            return factor.solve(pull + sigma * factor.noise(rng, coef.shape[1]))
        effects = factor.solve(pull.ravel("F") + np.repeat(sigma, len(pull)) * factor.noise(rng)[:, 0])
        return effects.reshape(pull.shape, order="F")

    def alpha(self, coef: Array, effects: Array) -> Array:
        """For centred X."""
        K = len(self.moments.x_mean)
        return self.outside[:, K:-1] @ coef[K:] + self.A @ effects
