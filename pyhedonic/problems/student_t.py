"""The Student-t likelihood: its density, draws and working response, and LOO by quadrature."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import special

from pyhedonic.algebra import modes
from pyhedonic.algebra.pull import Pull
from pyhedonic.arrays import Array, blocks, run_starts
from pyhedonic.errors import InputError
from pyhedonic.priors import Gamma, Priors, listed
from pyhedonic.problems import held_out
from pyhedonic.problems.area import AreaProblem
from pyhedonic.problems.area_equations import Scores, Tails
from pyhedonic.problems.base import Draws, normal_log_density
from pyhedonic.threads import in_threads

_NODES, _FEW = 41, 12
_LEAST_WEIGHT = 0.15


def _t_log_density(residual: Array, sigma: Array | float, nu: Array | float) -> Array:
    density = np.square(residual)
    density *= 1 / (nu * sigma**2)
    density += 1
    np.log(density, out=density)
    density *= -(nu + 1) / 2
    density -= special.betaln(nu / 2, 0.5) + np.log(np.sqrt(nu) * sigma)
    return density


def _unpacked(x: Array) -> tuple[float, float]:
    """sigma and nu, from the coordinates of `Tails`."""
    nu = 1 + np.exp(x[1])
    return np.exp(x[0]) * np.sqrt((nu + 1) / (nu + 3)), nu


def _pull(residual: Array, weight: Array | float, draws: Draws) -> tuple[Array, Array]:
    """Each sale's score and Fisher information for a shift of its effect."""
    sigma, nu = draws["sigma"], draws["nu"]
    information = np.broadcast_to(weight**2 * (nu + 1) / (nu + 3) / sigma**2, residual.shape)
    return weight * (nu + 1) * residual / (nu * sigma**2 + residual**2), information


def _nodes(pull: Pull, mean: Array, variance: Array, few_sales: bool) -> tuple[Array, Array]:
    """Quadrature nodes for a shift from each draw, and their log prior weights, on a new first axis.

    They are dense over the effect's posterior. With `few_sales` they reach out over its prior, which is what is left
    when a lone sale is held out. Each draw has its own, since its scales may be far from those of other draws.
    """
    centre, width = pull.posterior(mean, variance)
    spread, prior_reach = np.sqrt(width), np.abs(mean - centre) + 6 * np.sqrt(variance)
    reach = np.arcsinh(np.maximum(prior_reach / spread * few_sales, 9) / 2)
    x = np.multiply.outer(np.linspace(-1, 1, _NODES if few_sales else _NODES // 2), reach)
    shifts = centre + 2 * spread * np.sinh(x)
    return shifts, normal_log_density(shifts - mean, variance) + np.log(2 * spread * np.cosh(x) * (x[1] - x[0]))


class StudentTProblem(AreaProblem):
    normal_errors = False

    def default_priors(self) -> dict[str, Any]:
        return super().default_priors() | {"nu": Gamma(2, 0.1)}

    def scores(self, mean: Array, deviations: Array, priors: Priors, start: Tails | None) -> Scores:
        prior, sd = listed(priors, "nu")[0], np.sqrt(np.mean(deviations**2, axis=1))
        nodes, shares = special.roots_hermitenorm(5)
        spread_out, shares = mean[:, None] + sd[:, None] * nodes, shares / shares.sum()

        def energy(x: Array) -> float:
            expected = _t_log_density(spread_out, *_unpacked(x)).sum(axis=0) @ shares
            return float(-expected - prior.log_density(_unpacked(x)[1]) - x[1])

        unit, guess = (
            np.minimum(0.5, np.array([1, 6]) / np.sqrt(len(mean))),
            np.log([0.85 * np.hypot(mean, sd).mean(), 3]),
        )
        tails = modes.find_mode(energy, start[0] if start else guess, unit, np.full(2, 4))
        # The density is skewed towards a large nu, so each side's spread is measured on that side.
        mode, covariance = tails
        ridge = covariance[1] / np.sqrt(covariance[1, 1])
        rises = np.array([energy(mode + step * ridge) for step in (-3, 3)]) - energy(mode)
        below, above = np.sqrt(4.5 / rises.clip(1.5, 13.5))
        mode = mode + np.sqrt(2 / np.pi) * (above - below) * ridge  # the mean and variance of a split normal
        tails = mode, covariance + ((1 - 2 / np.pi) * (above - below) ** 2 + above * below - 1) * np.outer(ridge, ridge)
        sigma, nu = _unpacked(mode)
        r = spread_out / sigma
        inverse = 1 / (nu + r**2)
        spread, information = (nu + 1) * (r**2 * inverse) @ shares - 1, 2 * nu / (nu + 3)
        if self.is_thin:  # Fisher's scoring
            return Scores(mean * (nu + 3) / (nu + (mean / sigma) ** 2), np.ones(len(mean)), spread, information, tails)
        # The curvature, over Fisher's. That of an outlier is negative, and too little of it would make steps overshoot.
        weights = np.maximum((nu + 3) * ((nu - r**2) * inverse**2) @ shares, _LEAST_WEIGHT if start else 1)
        residuals = sigma * (nu + 3) * (r * inverse) @ shares / weights
        return Scores(residuals, weights, spread, information, tails)

    def error_log_density(self, residual: Array, draws: Draws) -> Array:
        return _t_log_density(residual, draws["sigma"], draws["nu"])

    def unit_errors(self, draws: Draws, count: int, rng: np.random.Generator) -> Array:
        return rng.standard_t(draws["nu"], (count, len(draws["nu"])))

    def error_variances(self, draws: Draws) -> Array:
        """A t is a normal whose precision is chi-squared; each draw gets its own slice of that."""
        count = len(draws["nu"])
        share = (np.argsort(np.arange(count) * 0.6180339887 % 1) + 0.5) / count
        return draws["sigma"] ** 2 * draws["nu"] / special.chdtri(draws["nu"], 1 - share)

    def held_out_areas(self, draws: Draws, depth: int) -> Array:
        if depth < len(self.outer):
            raise InputError("With Student-t errors, LOO can leave out only the innermost areas. Omit `level`.")
        if not self.effects.random:
            return self.area_totals(draws, lambda residual, _, local: [self.error_log_density(residual, local)])[0]
        mean, variance = self.by_draws(draws, self.shift_prior)
        h, P = self.area_totals(draws, lambda residual, _, local: [*_pull(residual, 1.0, local)])
        by_area = np.split(self.design.order, np.cumsum(self.moments.n[:-1]).astype(int))

        def integral(area: int) -> Array:
            sales = by_area[area]
            shifts, total = _nodes(Pull(h[area], P[area]), mean[area], variance[area], len(sales) < _FEW)
            for rows in (sales[some] for some in blocks(len(sales), len(draws["sigma"]), 1 << 18)):
                residual, local = self.residuals(draws, rows)[0], self.at(draws, rows)
                total += [self.error_log_density(residual - shift, local).sum(axis=0) for shift in shifts]
            return special.logsumexp(total, axis=0) if len(sales) else 0 * total[0]

        return np.array(list(in_threads(integral, range(len(by_area)))))

    def held_out_sales(self, draws: Draws) -> Iterator[Callable[[], tuple[Array, Array]]]:
        def integrate(residual: Array, weight: Array, unit: Array, prior: tuple[Array, Array], local: Draws) -> Array:
            starts = run_starts(unit)
            pull = Pull(*(np.add.reduceat(values, starts) for values in _pull(residual, weight, local)))
            shifts, total = _nodes(pull, *prior, int(np.bincount(unit).min()) < _FEW)
            log_lik = self.error_log_density(residual - weight * shifts[:, unit], local)
            total += np.add.reduceat(log_lik, starts, axis=1)
            # 1 / p(sale | the others) is the posterior mean of 1 / p(sale | effect).
            inverse = np.subtract(special.log_softmax(total, axis=0)[:, unit], log_lik, out=log_lik)
            return -np.log(np.exp(inverse, out=inverse).sum(axis=0))

        return held_out.jobs(self, draws, self.groupings(draws), integrate, 1 << 15)
