"""The deviances of an area model, and its densities of sales and areas that are left out."""

from collections.abc import Callable, Iterator

import numpy as np

from pyhedonic.algebra import chebyshev
from pyhedonic.algebra.messages import Message
from pyhedonic.arrays import Array, run_starts
from pyhedonic.limits import require_within
from pyhedonic.regressions import held_out
from pyhedonic.regressions.area_equations import AreaEquations
from pyhedonic.regressions.base import Draws, normal_log_density
from pyhedonic.threads import in_threads, serial_blas


class AreaCriteria(AreaEquations):
    def shift_prior(self, draws: Draws) -> tuple[Array, Array]:
        """Each effect's mean and variance given the other effects, the mean measured from its draw."""
        v, inside = self.split(draws)
        if not (spatial := self.effects.spatial):
            return -v, np.broadcast_to(draws["tau"] ** 2 if self.effects.random else 0.0, v.shape)
        diagonal = spatial.diagonal(draws["rho"])
        return -spatial.score(v, inside, draws["rho"]) / diagonal, draws["tau"] ** 2 / diagonal

    def _mean_residuals(self, draws: Draws) -> Array:
        moments = self.moments
        return moments.y_mean[:, None] - (moments.X_mean + moments.x_mean) @ draws["coef"] - draws["alpha"]

    def _with_sums(self, draws: Draws) -> Draws:
        """The draws, and by area the `log_lik` and, if the moments cannot give it, the `_message`."""

        def terms(residual: Array, _: object, local: Draws) -> list[Array]:
            precision = np.broadcast_to(local["sigma"] ** -2, residual.shape)
            message = [residual * precision, precision] if self.is_sale_level else []
            return [self.error_log_density(residual, local), *message]

        return {**draws, **dict(zip(("log_lik", "h", "P"), self.area_totals(draws, terms), strict=False))}

    def _message(self, draws: Draws) -> Message:
        if self.is_sale_level:
            return Message(draws["h"], draws["P"])
        P = np.outer(self.moments.n, draws["sigma"] ** -2)
        return Message(P * self._mean_residuals(draws), P)

    def groupings(self, draws: Draws) -> list[held_out.Grouping]:
        if not self.effects.random:
            return list(held_out.of_terms(self, draws))
        (mean, variance), area = self.by_draws(draws, self.shift_prior), self.design.area
        own = held_out.Grouping(area, np.ones(len(area)), variance.mean(axis=1), lambda j: (mean[j], variance[j]), 0.01)
        return [own, *held_out.of_terms(self, draws)]

    def held_out_sales(self, draws: Draws) -> Iterator[Callable[[], tuple[Array, Array]]]:
        if not (self.is_sale_level or self.design.X.pooled):
            return super().held_out_sales(draws)

        def integrate(residual: Array, weight: Array, unit: Array, prior: tuple[Array, Array], local: Draws) -> Array:
            variance = local["sigma"] ** 2
            h, P = weight * residual / variance, weight**2 / variance
            others = Message(*(np.add.reduceat(own, run_starts(unit))[unit] - own for own in (h, P)))
            shift, spread = others.posterior(*(v if len(v) == 1 else v[unit] for v in prior))
            return normal_log_density(residual - weight * shift, variance + weight**2 * spread)

        return held_out.jobs(self, draws, self.groupings(draws), integrate, 1 << 19)

    def shift_posterior(self, draws: Draws) -> tuple[Array, Array]:
        mean, variance = self.by_draws(draws, lambda d: self._message(d).posterior(*self.shift_prior(d)))
        return mean, variance

    def held_out_areas(self, draws: Draws, depth: int) -> Array:
        def area_held_out(d: Draws) -> Array:
            return d["log_lik"] + self._message(d).gain(*self.shift_prior(d))

        def unit_held_out(d: Draws) -> Array:
            areas = np.split(np.arange(len(self.design.areas)), np.flatnonzero(np.diff(self.outer[depth])) + 1)
            message, (v, inside) = self._message(d), self.split(d)
            score = self.blocks[-1].field.score(v, inside, d.get("rho", 0.0)) if self.effects.random else v
            return np.array(
                [d["log_lik"][own].sum(0) + self._unit_gain(d, depth, own, message, score) for own in areas]
            )

        return self.by_draws(self._with_sums(draws), area_held_out if depth == len(self.outer) else unit_held_out)

    def _unit_gain(self, draws: Draws, depth: int, areas: Array, message: Message, score: Array) -> Array:
        """`Message.gain` for the joint shift of an outer unit's areas, as every effect within it is drawn anew."""
        require_within("areas in a unit that LOO leaves out", len(areas))
        mean, covariance = np.zeros((len(draws["sigma"]), len(areas), 1)), 0.0
        for k, effects in list(enumerate(self._outer_effects(draws)))[depth:]:
            units = self.outer[k][areas]
            mean -= effects[units].T[..., None]
            covariance += np.multiply.outer(draws["tau_outer"][k] ** 2, np.equal.outer(units, units))
        if self.effects.random:
            rho, pieces = draws.get("rho", np.zeros(1)), self.blocks[-1].field.pieces
            inverse = np.linalg.inv(
                sum(np.multiply.outer(rho**k, p[areas][:, areas].toarray()) for k, p in enumerate(pieces))
            )
            mean -= inverse @ score[areas].T[..., None]
            covariance += draws["tau"][:, None, None] ** 2 * inverse
        h, P = message.h[areas].T[..., None], message.P[areas].T[..., None]
        inflation, left = np.eye(len(areas)) + covariance * P.swapaxes(1, 2), h - P * mean
        squares = left * np.linalg.solve(inflation, covariance @ left) + (2 * h - P * mean) * mean
        return 0.5 * (squares.sum(axis=(1, 2)) - np.linalg.slogdet(inflation)[1])

    def conditional_deviance(self, draws: Draws) -> Array:
        if not self.has_moments:
            totals = in_threads(lambda rows: self.log_lik(draws, rows).sum(axis=0), self.sale_blocks(draws))
            return -2 * np.sum(list(totals), axis=0)
        moments = self.moments
        within = moments.within @ np.r_[-draws["coef"], np.ones((1, len(draws["sigma"])))]
        squares = np.sum(within**2, axis=0) + self.by_draws(draws, lambda d: moments.n @ self._mean_residuals(d) ** 2)
        return moments.count * np.log(2 * np.pi * draws["sigma"] ** 2) + squares / draws["sigma"] ** 2

    def _effects_deviance(self, draws: Draws) -> Array:
        v, inside = self.split(draws)
        if not (spatial := self.effects.spatial):
            return -2 * normal_log_density(v, draws["tau"] ** 2).sum(axis=0)
        squares = np.einsum("js,js->s", *spatial.quadratic_factors(v, inside, draws["rho"]))
        constant = len(v) * np.log(2 * np.pi * draws["tau"] ** 2) - 2 * spatial.log_det(draws["rho"])
        return constant + squares / draws["tau"] ** 2

    def _gain(self, draws: Draws) -> Array:
        """What integrating out every block of area effects adds to the log likelihood."""
        collapsed, message = self.collapsed, self._message(draws)
        if collapsed.is_diagonal:
            return message.gain(*self.shift_prior(draws)).sum(axis=0)
        scales, rho = [*draws["tau_outer"]], draws.get("rho", np.zeros_like(draws["sigma"]))
        scores = [effects / tau**2 for effects, tau in zip(self._outer_effects(draws), scales, strict=True)]
        if self.effects.random:
            scales.append(draws["tau"])
            scores.append(self.blocks[-1].field.score(*self.split(draws), rho) / draws["tau"] ** 2)
        gradient, (pencil, products) = collapsed.A.T @ message.h - np.concatenate(scores), collapsed.reweighted
        weights = np.array(collapsed.weights(scales, rho))[1:]

        def integral(k: int) -> float:
            factor = pencil.factor(0, *weights[:, k], added=products @ message.P[:, k])
            return float(
                gradient[:, k] @ factor.solve(gradient[:, k]) - factor.log_det() + len(gradient) * np.log(2 * np.pi)
            )

        return self.log_effects(draws) + np.array(list(in_threads(integral, range(len(rho))))) / 2

    def marginal_deviance(self, draws: Draws, conditional: Array) -> Array:
        if self.collapsed.is_diagonal or self.outer or self.is_sale_level:
            return conditional - 2 * self.by_draws(draws, self._gain)
        at_mean = draws["intercept"] + self.moments.x_mean @ draws["coef"]
        coef, ratio = np.r_[draws["coef"], self.area_coef(draws), at_mean[None]], draws["tau"] / draws["sigma"]
        # A sparse factorisation a draw is slow, so with one block, interpolate over the draws' tau / sigma and rho.
        spatial = self.blocks[0].field
        linear_width = np.median(ratio) / 8
        spans = chebyshev.Span(np.arcsinh(ratio / linear_width)), chebyshev.Span(spatial.logit(draws["rho"]))

        def deviance(a: float, b: float) -> Array:
            reduction = self.collapsed.at(
                [linear_width * np.sinh(spans[0].point(a))], spatial.rho_at(spans[1].point(b))
            )
            return reduction.deviance(coef, draws["sigma"])

        with serial_blas():
            terms = chebyshev.series(deviance, [9, 9], 0.01)
        return np.einsum("abs,sa,sb->s", terms, *map(chebyshev.Span.basis, spans, terms.shape, strict=False))

    def log_effects(self, draws: Draws) -> Array:
        total = np.zeros_like(draws["sigma"])
        if self.effects.random:
            total -= self.by_draws(draws, self._effects_deviance) / 2
        for units, tau in zip(self._outer_effects(draws), draws["tau_outer"], strict=True):
            total += normal_log_density(units, tau**2).sum(axis=0)
        return total

    def deviances(self, draws: Draws) -> dict[str, Array]:
        if self.is_sale_level and self.normal_errors:
            draws = self._with_sums(draws)
        conditional = -2 * draws["log_lik"].sum(axis=0) if "log_lik" in draws else self.conditional_deviance(draws)
        return {
            "conditional": conditional,
            "complete": conditional - 2 * self.log_effects(draws),
            "marginal": self.marginal_deviance(draws, conditional) if self.normal_errors else np.nan * conditional,
        }
