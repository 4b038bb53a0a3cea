"""Bayes factors for flood discounts, from a likelihood that is quadratic in them at each of some posterior draws."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from pyhedonic.arrays import Array

# A discount counts as supported from the first of these. The draws cannot measure a factor past the second.
ENOUGH, MOST = 3.0, 1e6
_SWEEPS = 5


def _log_gaussian(precision: Array, score: Array) -> Array:
    """The log integral of exp(score x - x' precision x / 2), for each row."""
    fit = np.sum(score * np.linalg.solve(precision, score[..., None])[..., 0], axis=1)
    return (fit - np.linalg.slogdet(precision / (2 * np.pi))[1]) / 2


def log_orthant(precision: Array, score: Array, positive: Array) -> Array:
    """The same where the marked x are positive, by expectation propagation (Cunningham and others, 2011)."""
    size = score.shape[1]
    site_precision, site_score, site_mass = np.zeros((3, *score.shape))
    for k in np.flatnonzero(positive).tolist() * (_SWEEPS if positive.sum() > 1 else 1):
        site_precision[:, k] = site_score[:, k] = 0
        column = np.linalg.inv(precision + site_precision[:, None] * np.eye(size))[:, k]
        mean, sd = np.sum(column * (score + site_score), axis=1), np.sqrt(column[:, k])
        z = mean / sd
        inverse_mills = np.sqrt(2 / np.pi) / special.erfcx(-z / np.sqrt(2))
        cut_mean, cut_variance = mean + sd * inverse_mills, sd**2 * (1 - inverse_mills * (inverse_mills + z)).clip(1e-9)
        site_precision[:, k], site_score[:, k] = 1 / cut_variance - sd**-2, cut_mean / cut_variance - z / sd
        gain = cut_mean**2 / cut_variance - z**2 + np.log(cut_variance / sd**2)
        site_mass[:, k] = special.log_ndtr(z) - gain / 2
    return site_mass.sum(axis=1) + _log_gaussian(precision + site_precision[:, None] * np.eye(size), score + site_score)


@dataclass(frozen=True)
class Evidence:
    """A row for each draw of the curves' shapes and the scales: the log likelihood is `score` g - g' `precision` g / 2.

    g is gamma / lambda, whose prior is the standard exponential or, unless `only_discounts`, the standard normal.
    """

    precision: Array
    score: Array
    only_discounts: bool

    def _log_mean(self, kept: Array, positive: Array) -> Array:
        """The likelihood's prior mean where only some bands have a g, and the `positive` ones are known to be so."""
        precision, score, identity = self.precision[:, kept][..., kept], self.score[:, kept], np.eye(kept.sum())
        if self.only_discounts:  # the ridge is for a band of which the sales say nothing
            return log_orthant(precision + 1e-4 * identity, score - 1, kept[kept])
        constant = positive.sum() * np.log(2) - kept.sum() * np.log(2 * np.pi) / 2
        return log_orthant(precision + identity, score, positive[kept]) + constant

    @cached_property
    def _fitted(self) -> Array:
        every = np.ones(self.score.shape[1], dtype=bool)
        return self._log_mean(every, ~every)

    def bayes_factor(self, tested: Array) -> float:
        """For discounts in the bands marked, against none in any of them. The other bands are in both models.

        A model's marginal likelihood, over the fitted model's, is the posterior mean of that ratio given each draw.
        """
        every = np.ones_like(tested)
        discounts = self._fitted if self.only_discounts else self._log_mean(every, tested)
        none = self._log_mean(~tested, ~every)
        log_factor = special.logsumexp(discounts - self._fitted) - special.logsumexp(none - self._fitted)
        return MOST if log_factor > np.log(MOST) else float(np.exp(log_factor))

    @cached_property
    def supported_sets(self) -> list[Array]:
        """Marks on each band that is supported alone, and on each smallest set of the others that is so together."""
        singles = np.eye(self.score.shape[1], dtype=bool)
        factors = np.array([self.bayes_factor(one) for one in singles])
        found, left = list(singles[factors >= ENOUGH]), factors < ENOUGH
        weakest_first = singles[np.argsort(factors)]
        together = left
        while together.sum() > 1:
            if self.bayes_factor(together) < ENOUGH:
                together = together & ~next(one for one in weakest_first if (one & together).any())
                continue
            for one in weakest_first:  # a band of which the sales say nothing must not ride along
                if self.bayes_factor(together & ~one) >= ENOUGH:
                    together = together & ~one
            found.append(together)
            together = left = left & ~together
        return found

    def supports(self, parts: Array) -> Array:
        """Whether each row's discount may be given as an estimate, from the size of each band's part in it.

        At least half must come from supported bands. Those of a set count only where they all have a part.
        """
        if not self.only_discounts:
            return np.ones(len(parts), dtype=bool)
        credited = sum(parts[:, own].sum(axis=1) * parts[:, own].all(axis=1) for own in self.supported_sets)
        return np.asarray(credited >= parts.sum(axis=1) / 2)
