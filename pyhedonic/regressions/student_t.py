"""The Student-t likelihood, plain or skewed: its draws and working response, and LOO by quadrature."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import special

from pyhedonic.algebra import modes, skew_t
from pyhedonic.algebra.messages import Message
from pyhedonic.arrays import Array, blocks, run_starts
from pyhedonic.errors import InputError
from pyhedonic.priors import Gamma, Normal, Priors, listed
from pyhedonic.regressions import held_out
from pyhedonic.regressions.area import AreaRegression
from pyhedonic.regressions.area_equations import Scores, Tails
from pyhedonic.regressions.base import Draws
from pyhedonic.threads import in_threads

_NODES, _FEW = 41, 12
_LEAST_WEIGHT = 0.15


def _single(values: Array) -> Array:
    """Quadrature needs no more precision, and NumPy's logs and exponentials are several times as fast in it."""
    return np.asarray(values, dtype=np.float32)


def _score_and_information(residual: Array, weight: Array | float, draws: Draws) -> tuple[Array, Array]:
    """Each sale's score and Fisher information for a shift of its effect."""
    sigma, nu = draws["sigma"], draws["nu"]
    information = np.broadcast_to(weight**2 * (nu + 1) / (nu + 3) / sigma**2, residual.shape)
    return weight * (nu + 1) * residual / (nu * sigma**2 + residual**2), information


def _nodes(message: Message, mean: Array, variance: Array, few_sales: bool) -> tuple[Array, Array]:
    """Quadrature nodes for a shift from each draw, and their log prior weights, on a new first axis.

    They are dense over the effect's posterior. With `few_sales` they reach out over its prior, which is what is left
    when a lone sale is held out. Each draw has its own, since its scales may be far from those of other draws.
    """
    centre, width = message.posterior(mean, variance)
    spread, sd = np.sqrt(width), np.sqrt(variance)
    reach = np.maximum((np.abs(mean - centre) + 6 * sd) / spread, 9) if few_sales else np.full(spread.shape, 9)
    grid, reach = np.linspace(-1, 1, _NODES if few_sales else _NODES // 2), np.arcsinh(reach / 2)
    rising = np.exp(np.multiply.outer(_single(grid), _single(reach)))
    sinh, cosh = rising - 1 / rising, rising + 1 / rising  # twice each
    z = _single((centre - mean) / sd) + _single(spread / sd) * sinh
    widths = _single(spread / sd * reach * (grid[1] - grid[0]) / np.sqrt(2 * np.pi)) * cosh
    return _single(centre) + _single(spread) * sinh, np.log(widths) - z * z / 2


def _at_nodes(residual: Array, shifts: Array, draws: Draws) -> Array:
    shape = {name: _single(draws[name]) for name in ("sigma", "nu", "skew") if name in draws}
    return skew_t.log_density(_single(residual) - shifts, shape)


def _log_sum(values: Array) -> Array:
    """Over the nodes, in place: SciPy's logsumexp takes several times as long."""
    top = values.max(axis=0)
    values -= top
    return top + np.log(np.exp(values, out=values).sum(axis=0))


class StudentTRegression(AreaRegression):
    shape_names: tuple[str, ...] = ("nu",)

    def default_priors(self) -> dict[str, Any]:
        return super().default_priors() | {"nu": Gamma(2, 0.1)}

    def scores(self, mean: Array, deviations: Array, priors: Priors, start: Tails | None) -> Scores:
        sd = np.sqrt(np.mean(deviations**2, axis=1))
        nodes, shares = special.roots_hermitenorm(5)
        spread_out, shares = mean[:, None] + sd[:, None] * nodes, shares / shares.sum()

        def neg_log_density(x: Array) -> float:
            shape = skew_t.unpacked(x)
            expected = skew_t.log_density(spread_out, shape).sum(axis=0) @ shares
            return float(-expected - x[1] - sum(listed(priors, n)[0].log_density(shape[n]) for n in self.shape_names))

        size = 1 + len(self.shape_names)
        unit = np.minimum(0.5, np.array([1, 6, 1][:size]) / np.sqrt(len(mean)))
        guess = np.log([0.85 * np.hypot(mean, sd).mean(), 3, 1][:size])
        mode, covariance = modes.find_mode(
            neg_log_density, start[0] if start else guess, unit, np.array([4, 4, 0.4][:size])
        )
        # The density is skewed towards a large nu, so each side's spread is measured on that side.
        ridge = covariance[1] / np.sqrt(covariance[1, 1])
        rises = np.array([neg_log_density(mode + step * ridge) for step in (-3, 3)]) - neg_log_density(mode)
        below, above = np.sqrt(4.5 / rises.clip(1.5, 13.5))
        mode = mode + np.sqrt(2 / np.pi) * (above - below) * ridge  # the mean and variance of a split normal
        tails = mode, covariance + ((1 - 2 / np.pi) * (above - below) ** 2 + above * below - 1) * np.outer(ridge, ridge)
        shape = skew_t.unpacked(mode)
        sigma, nu = shape["sigma"], shape["nu"]
        (slope, curvature), fisher = skew_t.derivatives(spread_out / sigma, shape), (nu + 1) / (nu + 3)
        typical = skew_t.from_t(special.stdtrit(nu, (np.arange(200) + 0.5) / 200), shape)
        information = np.mean((typical * skew_t.derivatives(typical, shape)[0] - 1) ** 2)
        spread = (spread_out / sigma * slope) @ shares - 1
        if self.is_thin:  # Fisher's scoring
            residuals = sigma * skew_t.derivatives(mean / sigma, shape)[0] / fisher
            return Scores(residuals, np.ones(len(mean)), spread, information, tails)
        # The curvature, over Fisher's. That of an outlier is negative, and too little of it would make steps overshoot.
        weights = np.maximum(curvature @ shares / fisher, _LEAST_WEIGHT if start else 1)
        return Scores(sigma * (slope @ shares) / fisher / weights, weights, spread, information, tails)

    def error_log_density(self, residual: Array, draws: Draws) -> Array:
        return skew_t.log_density(residual, draws)

    def error_cdf(self, residual: Array, draws: Draws) -> Array:
        return skew_t.cdf(residual / draws["sigma"], draws)

    def unit_errors(self, draws: Draws, count: int, rng: np.random.Generator) -> Array:
        return skew_t.from_t(rng.standard_t(draws["nu"], (count, len(draws["nu"]))), draws)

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
        h, P = self.area_totals(draws, lambda residual, _, local: [*_score_and_information(residual, 1.0, local)])
        by_area = np.split(self.design.order, np.cumsum(self.moments.n[:-1]).astype(int))

        def integral(area: int) -> Array:
            sales = by_area[area]
            if not len(sales):
                return np.zeros(len(draws["sigma"]))
            shifts, weights = _nodes(Message(h[area], P[area]), mean[area], variance[area], len(sales) < _FEW)
            total = weights.astype(float)
            for block in blocks(len(sales), shifts.size, 1 << 20):
                residual, local = self.residuals(draws, sales[block])[0], self.at(draws, sales[block])
                total += _at_nodes(residual, shifts[:, None], local).sum(axis=1)
            return _log_sum(total)

        return np.array(list(in_threads(integral, range(len(by_area)))))

    def held_out_sales(self, draws: Draws) -> Iterator[Callable[[], tuple[Array, Array]]]:
        def integrate(residual: Array, weight: Array, unit: Array, prior: tuple[Array, Array], local: Draws) -> Array:
            starts = run_starts(unit)
            message = Message(
                *(np.add.reduceat(values, starts) for values in _score_and_information(residual, weight, local))
            )
            shifts, total = _nodes(message, *prior, int(np.bincount(unit).min()) < _FEW)
            log_lik = _at_nodes(residual, _single(weight) * shifts[:, unit], local)
            total += np.stack([own.sum(axis=1) for own in np.split(log_lik, starts[1:], axis=1)], axis=1)
            # p(sale | the others) is the integral over all the sales, divided by that over the others.
            others = _log_sum(np.subtract(total[:, unit], log_lik, out=log_lik))
            return _log_sum(total).astype(float)[unit] - others

        return held_out.jobs(self, draws, self.groupings(draws), integrate, 1 << 15)


class SkewTRegression(StudentTRegression):
    shape_names = ("nu", "skew")

    def default_priors(self) -> dict[str, Any]:
        return super().default_priors() | {"skew": Normal(0.0, 0.5)}
