"""An area model with Student-t errors."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import special

from pyhedonic.algebra import whitening
from pyhedonic.arrays import Array, blocks
from pyhedonic.priors import Gamma, as_array, listed
from pyhedonic.problems.area import AreaProblem
from pyhedonic.problems.base import Draws, Inputs, normal_log_density
from pyhedonic.problems.prefit import Mode, Prefit
from pyhedonic.threads import in_threads

_ROUNDS, _NODES = 6, 41
# This few loosely determined effects get their exact conditional, from dense matrices.
_EXACT_UP_TO = 150


def _t_log_density(residual: Array, sigma: Array | float, nu: Array | float) -> Array:
    density = np.square(residual)
    density *= 1 / (nu * sigma**2)
    density += 1
    np.log(density, out=density)
    density *= -(nu + 1) / 2
    density -= special.betaln(nu / 2, 0.5) + np.log(np.sqrt(nu) * sigma)
    return density


class RobustProblem(AreaProblem):
    normal_errors = False
    sampler_caches = ("prefit", "_scoring", "_exact_map")

    def default_priors(self) -> dict[str, Any]:
        return super().default_priors() | {"nu": Gamma(2, 0.1)}

    def inputs(self) -> Inputs:
        return super().inputs() | {
            "nu_map": lambda: self._scoring[1],
            "working_mean": lambda: self.prefit.moments.y_mean,
            "exact": lambda: int(len(self._exact_map) > 0),
            "exact_map": lambda: self._exact_map,
        }

    @cached_property
    def _exact_map(self) -> Array:
        if self.prefit.loose and len(self.design.areas) <= _EXACT_UP_TO:
            return self.prefit.mode.collapsed.joint_pieces(*as_array(self.priors["intercept"]))
        return np.zeros((0, 5))

    @cached_property
    def prefit(self) -> Prefit:
        return Prefit(self._scoring[0])

    @cached_property
    def _scoring(self) -> tuple[Mode, Array]:
        """The mode, and the centre and spread of log(nu - 1). Each round is Gaussian, in a working response."""
        design, K = self.design, self.design.X.width
        mode, prior = Mode(self, self.collapsed), listed(self.priors, "nu")[0]
        x = np.log([0.7 * mode.best.sigma, 3])  # sigma, and nu - 1
        for _ in range(_ROUNDS):
            coef = mode.conditional(mode.best).mean
            fitted = design.X @ coef[:K]
            fitted += mode.alpha(mode.best, coef)[design.area] - self.moments.x_mean @ coef[:K]
            residual = design.y - fitted

            def energy(x: Array, residual: Array = residual[design.order]) -> float:
                sigma, nu = np.exp(x[0]), 1 + np.exp(x[1])
                return float(-_t_log_density(residual, sigma, nu).sum() - prior.log_density(nu) - x[1])

            x, covariance = whitening.find_mode(
                energy, x, np.minimum(0.5, np.array([1, 6]) / np.sqrt(len(residual))), np.full(2, 4)
            )
            sigma, nu = np.exp(x[0]), 1 + np.exp(x[1])
            working = fitted + residual * (nu + 3) / (nu + (residual / sigma) ** 2)
            mode = Mode(self, self.collapse(self.moments_of(working)), near=mode)
        return mode, np.array([[x[1]], [np.sqrt(covariance[1, 1])]])

    def error_log_density(self, residual: Array, draws: Draws) -> Array:
        return _t_log_density(residual, draws["sigma"], draws["nu"])

    def unit_errors(self, draws: Draws, count: int, rng: np.random.Generator) -> Array:
        return rng.standard_t(draws["nu"], (count, len(draws["nu"])))

    def error_variances(self, draws: Draws) -> Array:
        """A t is a normal whose precision is chi-squared; each draw gets its own slice of that."""
        count = len(draws["nu"])
        share = (np.argsort(np.arange(count) * 0.6180339887 % 1) + 0.5) / count
        return draws["sigma"] ** 2 * draws["nu"] / special.chdtri(draws["nu"], 1 - share)

    def conditional_deviance(self, draws: Draws) -> Array:
        def total(rows: Array) -> Array:
            return self.error_log_density(self.residuals(draws, rows)[0], draws).sum(axis=0)

        return -2 * np.sum(list(in_threads(total, self.sale_blocks(draws))), axis=0)

    def marginal_deviance(self, draws: Draws) -> Array:
        return np.full(len(draws["sigma"]), np.nan)

    def _integrals(self, draws: Draws) -> Iterator[tuple[int, list[Array], Callable[[], tuple[Array, Array, Array]]]]:
        """For each area with a sale: its sales in blocks, and a job that integrates over its effect.

        The job gives quadrature nodes as shifts from each draw, their log prior weights, and the log
        likelihood of the area's sales at each. Nodes are dense over the effect's posterior, and reach out
        over its prior, which is what is left when a lone sale is held out.
        """
        mean, variance = self.by_draws(draws, self.shift_prior)
        by_area = np.split(self.design.order, np.cumsum(self.moments.n[:-1]).astype(int))

        def integrate(area: int, parts: list[Array]) -> tuple[Array, Array, Array]:
            # Nodes follow the slopes, with which an effect measured at raw X = 0 moves closely.
            effect, count = draws["alpha"][area], self.moments.n[area]
            follow = -(self.moments.X_mean[area] + self.moments.x_mean) @ draws["coef"]
            centre, spread = follow + np.mean(effect - follow), np.std(effect - follow)
            prior_reach = np.abs(effect + mean[area] - centre).max() + 5 * np.sqrt(variance[area].max())
            reach = np.arcsinh((prior_reach / spread if count < 12 else 8) / 2)
            x = np.linspace(-reach, reach, _NODES if count < 12 else _NODES // 2)[:, None]
            shifts = centre + 2 * spread * np.sinh(x) - effect
            weights = normal_log_density(shifts - mean[area], variance[area])
            weights += np.log(2 * spread * np.cosh(x) * (x[1] - x[0]))
            log_lik = np.zeros_like(shifts)
            for rows in parts:
                residual = self.residuals(draws, rows)[0]
                log_lik += [self.error_log_density(residual - shift, draws).sum(axis=0) for shift in shifts]
            return shifts, weights, log_lik

        for area in np.flatnonzero(self.moments.n).tolist():
            parts = [by_area[area][some] for some in blocks(len(by_area[area]), len(draws["sigma"]), 1 << 18)]
            yield area, parts, partial(integrate, area, parts)

    def held_out_areas(self, draws: Draws, depth: int) -> Array:
        def work(job: Any) -> tuple[int, Array]:
            _, weights, log_lik = job[2]()
            return job[0], special.logsumexp(weights + log_lik, axis=0)

        held_out = np.zeros(draws["alpha"].shape)
        for area, values in in_threads(work, self._integrals(draws)):
            held_out[area] = values
        return held_out

    def held_out_sales(self, draws: Draws) -> Iterator[Callable[[], tuple[Array, Array]]]:
        def job(rows: Array, shifts: Array, posterior: Array) -> tuple[Array, Array]:
            # 1 / p(sale | the others) is the posterior mean of 1 / p(sale | effect).
            residual = self.residuals(draws, rows)[0]
            inverse = np.zeros_like(residual)
            for shift, weight in zip(shifts, posterior, strict=True):
                term = np.subtract(weight, self.error_log_density(residual - shift, draws))
                inverse += np.exp(term, out=term)
            return rows, -np.log(inverse)

        for parts, (shifts, weights, log_lik) in in_threads(lambda item: (item[1], item[2]()), self._integrals(draws)):
            posterior = special.log_softmax(weights + log_lik, axis=0)
            yield from (partial(job, rows, shifts, posterior) for rows in parts)
