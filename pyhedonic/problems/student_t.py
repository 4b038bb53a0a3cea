"""The Student-t likelihood: its density, draws and working response, and LOO by quadrature."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from pyhedonic.algebra import modes
from pyhedonic.algebra.pull import Pull
from pyhedonic.arrays import Array, blocks
from pyhedonic.errors import InputError
from pyhedonic.priors import Gamma, Priors, listed
from pyhedonic.problems.area import AreaProblem
from pyhedonic.problems.base import Draws, normal_log_density
from pyhedonic.threads import in_threads

_NODES = 41


def _t_log_density(residual: Array, sigma: Array | float, nu: Array | float) -> Array:
    density = np.square(residual)
    density *= 1 / (nu * sigma**2)
    density += 1
    np.log(density, out=density)
    density *= -(nu + 1) / 2
    density -= special.betaln(nu / 2, 0.5) + np.log(np.sqrt(nu) * sigma)
    return density


class StudentTProblem(AreaProblem):
    normal_errors = False

    def default_priors(self) -> dict[str, Any]:
        return super().default_priors() | {"nu": Gamma(2, 0.1)}

    def working_response(
        self, at_mean: Array, at_draw: Array, priors: Priors, tails: tuple[Array, Array] | None
    ) -> tuple[Array, tuple[Array, Array]]:
        prior, residual = listed(priors, "nu")[0], at_draw[self.design.order]

        def unpacked(x: Array) -> tuple[float, float]:
            nu = 1 + np.exp(x[1])
            return np.exp(x[0]) * np.sqrt((nu + 1) / (nu + 3)), nu

        def energy(x: Array) -> float:
            return float(-_t_log_density(residual, *unpacked(x)).sum() - prior.log_density(unpacked(x)[1]) - x[1])

        start = tails[0] if tails else np.log([0.85 * residual.std(), 3])
        tails = modes.find_mode(
            energy, start, np.minimum(0.5, np.array([1, 6]) / np.sqrt(len(residual))), np.full(2, 4)
        )
        sigma, nu = unpacked(tails[0])
        return self.design.y + at_mean * ((nu + 3) / (nu + (at_mean / sigma) ** 2) - 1), tails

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
        sigma, nu = draws["sigma"], draws["nu"]

        def nodes(area: int, parts: list[Array]) -> tuple[Array, Array]:
            # Each draw has its own, from a step of Fisher scoring: its tau may be far under that of other draws.
            count, residuals = self.moments.n[area], (self.residuals(draws, rows)[0] for rows in parts)
            score = (nu + 1) * np.sum([np.sum(r / (nu * sigma**2 + r**2), axis=0) for r in residuals], axis=0)
            pull = Pull(score, count * (nu + 1) / (nu + 3) / sigma**2)
            centre, width = pull.posterior(mean[area], variance[area])
            spread, prior_reach = np.sqrt(width), np.abs(mean[area] - centre) + 6 * np.sqrt(variance[area])
            reach = np.arcsinh(np.maximum(prior_reach / spread * (count < 12), 9) / 2)
            x = np.linspace(-1, 1, _NODES if count < 12 else _NODES // 2)[:, None] * reach
            shifts = centre + 2 * spread * np.sinh(x)
            weights = normal_log_density(shifts - mean[area], variance[area])
            return shifts, weights + np.log(2 * spread * np.cosh(x) * (x[1] - x[0]))

        def integrate(area: int, parts: list[Array]) -> tuple[Array, Array, Array]:
            shifts, weights = nodes(area, parts) if self.effects.random else np.zeros((2, 1, len(sigma)))
            log_lik = np.zeros_like(shifts)
            for rows in parts:
                residual = self.residuals(draws, rows)[0]
                log_lik += [self.error_log_density(residual - shift, draws).sum(axis=0) for shift in shifts]
            return shifts, weights, log_lik

        for area in np.flatnonzero(self.moments.n).tolist():
            parts = [by_area[area][some] for some in blocks(len(by_area[area]), len(draws["sigma"]), 1 << 18)]
            yield area, parts, partial(integrate, area, parts)

    def held_out_areas(self, draws: Draws, depth: int) -> Array:
        if depth < len(self.outer):
            raise InputError("With Student-t errors, LOO can leave out only the innermost areas. Omit `level`.")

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
