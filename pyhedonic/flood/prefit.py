"""The pre-fit of the flood model of a price.

Given the discounts the model is linear, and yields the scales. Given those, the likelihood is nearly
quadratic in each band's impact at a few exposures, and yields the curves. A few rounds settle both.
All values here are at the average discount.
"""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from pyhedonic.algebra import modes
from pyhedonic.algebra.collapsed import Conditional, Reduction
from pyhedonic.algebra.evidence import Evidence
from pyhedonic.algebra.sums import add_by_area, noise_ratio
from pyhedonic.arrays import Array, blocks
from pyhedonic.flood import knots
from pyhedonic.flood.bands import Banded
from pyhedonic.flood.coefficient_map import Probes, Split, coefficient_map
from pyhedonic.flood.nested import Tree
from pyhedonic.priors import as_array, scale_log_prior
from pyhedonic.regressions.base import Draws

NAMES = (*knots.NAMES, "scale_map", "coef_map")
_ROUNDS, _RIDGE = 3, 1e-4


class _Linear:
    """The model at given discounts, with extra columns for small changes in them."""

    def __init__(self, regression: Banded, tree: Tree, discount: Array, extra: Array) -> None:
        self.regression, self.tree, design, moments = regression, tree, regression.design, regression.moments
        self.pilot = np.r_[moments.pilot, np.zeros(extra.shape[1])]
        width, areas = len(self.pilot) + 1, len(design.areas)
        self._gram, self._sums = np.zeros((width, width)), np.zeros((areas, width))
        for block in blocks(len(discount), width):
            rows, d = design.order[block], discount[block, None]
            X = d * np.c_[design.X[rows] - moments.x_mean, np.ones(len(rows))]
            values = np.c_[X, extra[block], design.y[rows] - X @ moments.pilot]
            self._gram += values.T @ values
            add_by_area(self._sums, design.area[rows], d * values)
        self.weights = np.bincount(design.area[design.order], discount**2, areas)
        self.reduce = lru_cache(maxsize=8)(self._reduce)

    def _reduce(self, *ratios: float) -> Reduction:
        log_det, correction, _ = self.tree.reduce(self._sums, self.weights, np.array(ratios))
        return Reduction(len(self.regression.design.y), self.pilot, log_det, self._gram - correction, np.zeros(0))

    def parts(self, x: Array) -> tuple[float, Array, Array]:
        """sigma, each tau / sigma and the smooth scales, from their logs."""
        sigma, ratios, smooth_sd = np.split(np.exp(x), [1, 1 + len(self.tree.parents)])
        return float(sigma[0]), ratios, smooth_sd

    def conditional(self, x: Array) -> Conditional:
        (sigma, ratios, smooth_sd), regression = self.parts(x), self.regression
        level, level_sd = as_array(regression.priors["intercept"])
        extras = np.ones(len(self.pilot) - len(regression.moments.pilot))
        precision = np.r_[regression.sale_precision(smooth_sd), level_sd**-2, _RIDGE * extras]
        return self.reduce(*ratios).condition(
            sigma, np.r_[regression.sale_prior[0], level, np.zeros_like(extras)], precision
        )

    def neg_log_density(self, x: Array) -> float:
        sigma, ratios, smooth_sd = self.parts(x)
        scales = {"sigma": [sigma], "tau": sigma * ratios, "smooth_sd": smooth_sd}
        return self.conditional(x).deviance / 2 - scale_log_prior(self.regression.priors, scales)


class Prefit:
    """`scales` are as `_Linear.parts` takes them."""

    def __init__(self, regression: Banded, tree: Tree) -> None:
        design, L, S = regression.design, len(tree.parents), regression.penalty.shape[1]
        y, area, K = design.y[design.order], design.area[design.order], design.X.width
        self.regression, self.tree, self.knots = regression, tree, regression.new_knots()
        scales = np.log(np.r_[0.8 * regression.residual_sd, np.full(L, 0.3), np.full(S, regression.residual_sd / 3)])
        unit = np.r_[(2 * len(y)) ** -0.5, np.minimum(0.5, 2 * np.diff(self.tree.starts) ** -0.5), np.full(S, 0.4)]
        for _ in range(_ROUNDS):
            self.fitted_at, discount = self.knots.impacts, np.exp(-self.knots.hats @ self.knots.impacts)
            self.linear = linear = _Linear(regression, tree, discount, np.zeros((len(y), 0)))
            scales = modes.minimum(linear.neg_log_density, scales, unit, np.full(len(scales), 8))
            # The fitted values, with each area's mean residual shrunk by the sum of the levels' variances.
            coef, ratios = linear.conditional(scales).mean, linear.parts(scales)[1]
            value = (design.X @ coef[:K])[design.order] + coef[K] - regression.moments.x_mean @ coef[:K]
            pooled = np.bincount(area, discount * (y - discount * value), len(design.areas))
            value += (pooled / (linear.weights + 1 / (ratios @ ratios)))[area]
            self.joint = _Linear(regression, tree, discount, -(discount * value)[:, None] * self.knots.hats)
            changes = self._changes(scales)
            self.knots.refit(changes.precision, changes.precision @ changes.mean)
        self.scales, self.sd = scales, np.sqrt(np.diag(modes.covariance(linear.neg_log_density, scales, unit)))

    def _changes(self, scales: Array) -> Split:
        """Of the impacts, from those at which the model was made linear."""
        joint = self.joint.conditional(scales)
        return Split.of(joint, np.arange(len(joint.mean)) > self.regression.design.X.width)

    def evidence(self, draws: Draws) -> Evidence:
        def likelihood(draw: Draws, mean_impact: float) -> knots.Quadratic:
            others = np.r_[draw["tau"] / draw["sigma"], draw["smooth_sd"]].clip(1e-9 * np.exp(self.scales[1:]))
            changes = self._changes(np.r_[np.log(draw["sigma"]), np.log(others) - mean_impact])
            return self.knots.quadratic(changes.precision, changes.precision @ changes.mean, self.fitted_at)

        return self.knots.evidence(draws, len(self.regression.design.areas), likelihood)

    def _scale_map(self) -> Array:
        regression, linear = self.regression, self.linear
        sigma, ratios, smooth_sd = linear.parts(self.scales)
        information = np.diag(linear.reduce(*ratios).gram)[: regression.design.X.width] / sigma**2
        weights = self.tree.reduce(np.zeros((len(linear.weights), 0)), linear.weights, ratios)[2]
        noise = [sigma * noise_ratio(w) for w in weights]
        linear_widths = np.r_[sigma / 4, noise, modes.smooth_linear_widths(regression.penalty.to_numpy(), information)]
        best = np.r_[sigma, sigma * ratios, smooth_sd]
        table = modes.scale_map(best, self.sd, np.minimum(linear_widths, best))
        # A tensor product's margin may have a long shelf down to zero. The spread must let one path cross it.
        for k in range(1 + len(ratios), len(best)):
            values, share = modes.profile(linear.neg_log_density, self.scales, k, self.sd[k])
            x = np.arcsinh(values / table[2, k])
            table[:2, k] = share @ x, 1.35 * np.sqrt(share @ (x - share @ x) ** 2)
        return table

    def inputs(self) -> dict[str, Any]:
        regression, linear, scales, fitted_at = self.regression, self.linear, self.scales, self.fitted_at
        scale_map, L = self._scale_map(), len(self.tree.parents)

        def features(x: Array, impacts: Array = fitted_at) -> Array:
            return np.r_[x[0], np.log(np.hypot(np.exp(x[0] + x[1 : L + 1]), scale_map[2, 1 : L + 1])), impacts]

        # One sd along sigma and each tau, and then a unit of each impact.
        steps = self.sd[: L + 1, None] * np.eye(len(scales))[: L + 1]
        steps[0, 1 : L + 1] = -self.sd[0]
        points, every = [(scales - step, scales + step) for step in steps], np.ones(len(linear.pilot), dtype=bool)
        centre = Split.of(linear.conditional(scales), every)
        ends = [[Split.of(linear.conditional(x), every) for x in pair] for pair in points]
        ends += [[centre, replace(centre, mean=centre.mean + slope)] for slope in self._changes(scales).slope.T]
        moves = [[features(x) for x in pair] for pair in points]
        moves += [[features(scales), features(scales, fitted_at + unit)] for unit in np.eye(len(fitted_at))]
        penalised = regression.penalties(linear.parts(scales)[2]) if regression.penalty.shape[1] else None
        coef_map = coefficient_map(Probes(features(scales), moves), centre, ends, penalised)
        return self.knots.inputs | {"scale_map": scale_map, "coef_map": coef_map}
