"""The likelihood of an area model with its area effects integrated out.

One routine serves the pre-fit, REML, stepwise selection and the marginal DIC.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from pyhedonic.algebra.fields import Field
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

    `effects @ c` is the mean of the random part of the area effects.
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


class Collapsed:
    """Coefficients are ordered: sale terms, area columns, and last the level at mean X.

    With `filtered`, the area columns pass through the field's spatial filter.
    """

    def __init__(self, moments: Moments, area_columns: Array, field: Field | None, filtered: bool) -> None:
        self.moments, self.field = moments, field
        (J, M), K = area_columns.shape, len(moments.x_mean)
        self.pilot = np.r_[moments.pilot[:K], np.zeros(M), moments.pilot[K]]
        self.within = moments.padded_scatter(M + 1)
        self.outside = np.c_[moments.X_mean, area_columns * (not filtered), np.ones(J), moments.means[:, -1]]
        if field:
            self._inside = np.c_[np.zeros((J, K)), -area_columns * filtered, np.zeros((J, 2))]
            self._pencil = Pencil([sparse.diags_array(moments.n), *field.pieces])

    def pooling(self, ratio: Array | float) -> tuple[Array, Array]:
        """For independent effects: each area mean's weight, and the log-determinant, at each ratio."""
        inflation = 1 + np.multiply.outer(np.square(ratio), self.moments.n)
        return self.moments.n / inflation, np.log(inflation).sum(axis=-1)

    def at(self, ratio: float, rho: float = 0.0) -> Reduction:
        """`ratio` is tau / sigma."""
        n, B = self.moments.n[:, None], self.outside
        if self.field is None:
            weight, log_det = self.pooling(ratio)
            weighted = weight[:, None] * B
            effects, between = ratio**2 * weighted, B.T @ weighted
        else:
            factor = self._pencil.factor(ratio**2, 1, rho, rho**2)
            effects = factor.solve(self._pull(B, self._inside, ratio, rho))
            left, right = self.field.halves(effects, self._inside, rho)
            misfit = np.sqrt(n) * (B - effects)
            between = misfit.T @ misfit + left.T @ right / ratio**2
            log_det = factor.log_det() - 2 * self.field.log_det(np.array(rho))
        return Reduction(self.moments.count, self.pilot, float(log_det), self.within + between, effects)

    @property
    def factor_size(self) -> int:
        """The entries in one sparse factorisation."""
        return int(self._pencil.factor(1, 1, 0, 0).lu.nnz)

    def draw_alpha(self, coef: Array, sigma: Array, tau: Array, rho: Array, rng: np.random.Generator) -> Array:
        """Spatial effects from their exact conditional, for centred X: a column for each draw of the rest."""
        assert self.field
        c, K = np.r_[self.pilot[:, None] - coef, np.ones((1, len(tau)))], len(self.moments.x_mean)
        low, high = self.field.rho_at(-14), self.field.rho_at(14)
        rho = rho.clip(low, high)  # any nearer its bounds, and areas with no sale would be singular
        pull = self._pull(self.outside @ c, self._inside @ c, tau / sigma, rho)
        factor = self._pencil.factor((tau / sigma) ** 2, rho**0, rho, rho**2)
        effects = factor.solve(pull.ravel("F") + np.repeat(tau, len(pull)) * factor.noise(rng))
        return self.outside[:, K:-1] @ coef[K:] + effects.reshape(pull.shape, order="F")

    def _pull(self, means: Array, inside: Array, ratio: Array | float, rho: Array | float) -> Array:
        """tau^2 times the effects' conditional precision times their conditional mean."""
        assert self.field
        return ratio**2 * self.moments.n[:, None] * means - self.field.score(np.zeros_like(means), inside, rho)

    def joint_pieces(self, level_mean: float, level_sd: float) -> Array:
        """For `exact_effects_jacobian`: the dense equations of the level and alpha, by variance weight."""
        assert self.field
        moments, (J, P) = self.moments, self.outside[:, :-2].shape
        K, identity = len(moments.x_mean), np.eye(J)
        # Residuals as linear functions of [level, alpha, coefficients, 1].
        misfit = np.c_[np.zeros(J), identity, moments.X_mean, np.zeros((J, P - K)), -moments.y_mean]
        v = np.c_[-np.ones(J), identity, np.zeros((J, K)), -self.outside[:, K:-2], np.zeros(J)]
        inside = np.c_[np.zeros((J, J + 1)), -self._inside[:, :-2], np.zeros(J)]
        below, middle, above = (v.T @ self.field.score(v, inside, rho) for rho in (-1, 0, 1))
        level = np.r_[1, np.zeros(J + P), -level_mean] / level_sd
        forms = [
            misfit.T @ (moments.n[:, None] * misfit),
            middle,
            (above - below) / 2,
            (above + below) / 2 - middle,
        ]
        signs = np.r_[np.ones(J + 1), -np.ones(P + 1)]
        return np.column_stack([(form[: J + 1] * signs).ravel("F") for form in (*forms, np.outer(level, level))])
