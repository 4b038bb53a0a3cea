"""The flood model of a log price: y = X beta + alpha[area] - impact + error, on the area models' blocks."""

from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from pyhedonic.algebra.evidence import Evidence
from pyhedonic.arrays import Array
from pyhedonic.flood import knots
from pyhedonic.flood.bands import Banded
from pyhedonic.flood.rows import SHARES, share_inputs
from pyhedonic.regressions import stan_inputs
from pyhedonic.regressions.area import AreaRegression
from pyhedonic.regressions.base import Draws, Inputs, Sales
from pyhedonic.regressions.prefit import Mode, Prefit, Variances
from pyhedonic.regressions.routes import Route
from pyhedonic.regressions.sale_rows import SaleRows
from pyhedonic.regressions.student_t import SkewTRegression, StudentTRegression
from pyhedonic.stan import tuning


class _Discounts:
    """The nonlinear term of the pre-fit."""

    def __init__(self, regression: LogFloodRegression) -> None:
        self.rows, self.knots = SaleRows(regression), regression.new_knots()

    @staticmethod
    def marginal(mode: Mode, at: Variances, products: tuple[Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        """With the Gaussian unknowns integrated out: the curvature and slope in the impacts of the log likelihood.

        Then come the slopes of the coefficients' and the effects' means in the impacts.
        """
        (dense, cross, own), reduction, joint = products, mode.reduce(at), mode.conditional(at)
        effects = mode.collapsed.factor(mode.ratios(at), at.rho).solve(cross)
        dense, own = (dense - reduction.effects.T @ cross) / at.noise**2, (own - cross.T @ effects) / at.noise**2
        coef = np.linalg.solve(joint.precision, dense[:-1])
        score = -reduction.contrast(joint.mean) @ dense
        return own - dense[:-1].T @ coef, score, coef, effects - reduction.effects[:, :-1] @ coef

    def refit(self, mode: Mode, at: Variances, coef: Array, effects: Array) -> tuple[Array, Array]:
        before = self.knots.impacts
        precision, score, *slopes = self.marginal(mode, at, self.rows.products(self.knots.hats))
        self.knots.refit(precision, score)
        self.rows.offset, change = -self.knots.hats @ self.knots.impacts, (self.knots.impacts - before)[:, None]
        return coef + slopes[0] @ change, effects + slopes[1] @ change


class LogFloodRegression(Banded, AreaRegression):
    summaries = tuple(dict.fromkeys([*Banded.summaries, *AreaRegression.summaries]))
    sampler_caches = (*AreaRegression.sampler_caches, "_discounts", "_products")

    @property
    def is_sale_level(self) -> bool:
        return True

    @cached_property
    def contradicted_priors(self) -> list[str]:
        return []

    @cached_property
    def _discounts(self) -> _Discounts:
        return _Discounts(self)

    @cached_property
    def prefit(self) -> Prefit:
        return Prefit.of(self, self.priors, term=self._discounts)

    @cached_property
    def _products(self) -> tuple[Array, Array, Array]:
        _ = self.prefit
        return self._discounts.rows.products(self._discounts.knots.hats)

    def change_of_variables(self, integrate_u: bool) -> dict[str, Any]:
        (dense, cross, _), curves = self._products, self._discounts.knots
        maps = stan_inputs.change_of_variables(self.prefit, integrate_u, np.r_[dense[:-1], cross].T)
        return maps | curves.inputs | {"mode_impact": curves.impacts}

    def row_inputs(self, sales: Sales, rows: Array, centred: bool) -> Inputs:
        shares = cache(lambda: share_inputs(sales.exposure[rows], np.arange(len(rows)), len(rows)))
        return super().row_inputs(sales, rows, centred) | {n: partial(lambda n: shares()[n], n) for n in SHARES}

    def inputs(self, centred: bool = True) -> Inputs:
        maps = {name: partial(lambda name: self._maps[name], name) for name in (*knots.NAMES, "mode_impact")}
        no_area_terms = {"M": lambda: 0, "Z": lambda: self.area_columns, "gamma_prior": lambda: np.zeros((2, 0))}
        return super().inputs(centred) | maps | no_area_terms | {"only_discounts": lambda: int(self.only_discounts)}

    def route(self, tuned: bool = True, marginal: bool = True) -> Route:
        route = super().route(tuned, marginal)
        return route.but(route.settings | {"adapt_delta": tuning.FLOOD["adapt_delta"]})

    def prior_draws(self, count: int, rng: np.random.Generator) -> dict[str, Array]:
        draws = super().prior_draws(count, rng)
        average = self.mean_impact(draws)
        return draws | {name: draws[name] + average for name in ("intercept", "alpha")}

    def prior_arguments(self, draws: Draws) -> dict[str, Array]:
        arguments = super().prior_arguments(draws)
        return arguments | {"intercept": arguments["intercept"] - self.mean_impact(draws)}

    def flooded(self, value: Array, draws: Draws, exposure: Array) -> tuple[Array, Array | float]:
        return value - self.impact(draws, exposure), 1.0

    def evidence(self, draws: Draws) -> Evidence:
        mode, products, curves = self.prefit.mode, self._products, self._discounts.knots

        def likelihood(draw: Draws, _: float) -> knots.Quadratic:
            noise = draw["sigma"] * np.sqrt(1 + 2 / (draw.get("nu", np.inf) + 1))
            scales = {name: draw[name].clip(1e-4 * best) for name, best in mode.best.scales.items()}
            at = Variances(float(noise), max(float(draw["tau"]), 1e-4 * mode.best.tau), 0.0, scales)
            return curves.quadratic(*_Discounts.marginal(mode, at, products)[:2], curves.impacts)

        return curves.evidence(draws, len(products[1]), likelihood)


class _WithStudentT(LogFloodRegression, StudentTRegression): ...


class _WithSkewT(LogFloodRegression, SkewTRegression): ...


BY_ERRORS = {"normal": LogFloodRegression, "t": _WithStudentT, "skew-t": _WithSkewT}
