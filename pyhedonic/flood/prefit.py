"""The pre-fit of a flood model.

Given the discounts the model is linear, and yields the scales. Given those, the likelihood is nearly
quadratic in each band's impact at a few exposures, and yields the curves. A few rounds settle both.
All values here are at the average discount.
"""

from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import linalg, special

from pyhedonic.algebra import modes
from pyhedonic.algebra.collapsed import Conditional, Reduction
from pyhedonic.algebra.sums import add_by_area, noise_ratio
from pyhedonic.arrays import Array, blocks
from pyhedonic.flood.coefficient_map import Probes, Split, coefficient_map
from pyhedonic.flood.kumaraswamy import kumaraswamy
from pyhedonic.priors import as_array, scale_log_prior

if TYPE_CHECKING:
    from pyhedonic.flood.problem import FloodProblem

NAMES = ("Q", "log_knots", "shape_map", "curve_likelihood", "mean_impact", "scale_map", "coef_map")
_KNOTS, _ROUNDS = 12, 4


def _knots(shares: Array) -> Array:
    """Exposures below 1 between which a curve is nearly straight: some by rank, some evenly spread."""
    inside = shares[(shares > 0) & (shares < 1)]
    inside = inside if len(inside) else np.array([0.5])
    even = np.linspace(0, inside.max(), _KNOTS // 2 + 1)[1:]
    ranked = np.quantile(inside, np.linspace(0, 1, _KNOTS // 2 + 1)[1:-1] ** 1.5)
    return np.sort(np.r_[even, ranked].clip(1e-12, 1 - 1e-6) * (1 - 1e-9 * np.arange(_KNOTS - 1)))


class _Linear:
    """The model at given discounts, with extra columns for small changes in them."""

    def __init__(self, problem: "FloodProblem", discount: Array, extra: Array) -> None:
        self.problem, design, moments = problem, problem.design, problem.moments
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
        log_det, correction, _ = self.problem.tree.reduce(self._sums, self.weights, np.array(ratios))
        return Reduction(len(self.problem.design.y), self.pilot, log_det, self._gram - correction, np.zeros(0))

    def parts(self, x: Array) -> tuple[float, Array, Array]:
        """sigma, each tau / sigma and the smooth scales, from their logs."""
        sigma, ratios, smooth_sd = np.split(np.exp(x), [1, 1 + len(self.problem.units)])
        return float(sigma[0]), ratios, smooth_sd

    def conditional(self, x: Array, extra_precision: float = 1.0) -> Conditional:
        (sigma, ratios, smooth_sd), problem = self.parts(x), self.problem
        level, level_sd = as_array(problem.priors["intercept"])
        extras = np.ones(len(self.pilot) - len(problem.moments.pilot))
        precision = np.r_[problem.sale_precision(smooth_sd), level_sd**-2, extra_precision * extras]
        return self.reduce(*ratios).condition(sigma, np.r_[problem.sale_prior[0], level, 0 * extras], precision)

    def energy(self, x: Array) -> float:
        sigma, ratios, smooth_sd = self.parts(x)
        scales = {"sigma": [sigma], "tau": sigma * ratios, "smooth_sd": smooth_sd}
        return self.conditional(x).deviance / 2 - scale_log_prior(self.problem.priors, scales)


class _Curves:
    """The curves' posterior under a quadratic likelihood, in the logs of a, b, their rates and lambda."""

    def __init__(self, problem: "FloodProblem", knots: Array, precision: Array, pull: Array) -> None:
        self.problem, self.knots, self.precision, self.pull = problem, knots, precision, pull
        self.bands = knots.shape[1]

    def given(self, x: Array) -> tuple[Array, Array, float]:
        """The curves at the knots, the mean of gamma, and the log evidence: as `heights_jacobian` in Stan."""
        a, b, rest = np.split(np.exp(x), [self.bands, 2 * self.bands])
        curves, size = linalg.block_diag(*kumaraswamy(self.knots, a, b).T).T, rest[2]
        # The exponential prior's stand-in is a normal with its mean far below zero, which truncation brings close.
        prior, lean = (0.15 / size**2, -0.7 / size) if self.problem.only_discounts else (size**-2, 0)
        covariance = np.linalg.inv(curves.T @ self.precision @ curves + prior * np.eye(self.bands))
        pull = curves.T @ self.pull + lean
        mean, root = covariance @ pull, np.linalg.cholesky(covariance)
        evidence = mean @ pull / 2 + np.log(np.diag(root) / size).sum()
        for k in range(self.bands if self.problem.only_discounts else 0):
            room = mean[k] / root[k, k]
            evidence += (mass := special.log_ndtr(room))
            mean = mean + root[:, k] * np.exp(-(room**2) / 2 - mass) / np.sqrt(2 * np.pi)
        return curves, mean, float(evidence)

    def energy(self, x: Array) -> float:
        priors, shapes, rest = self.problem.priors, np.exp(x[:-3]).reshape(2, -1), np.exp(x[-3:])
        rates = np.array([as_array(priors[name]) for name in ("rate_a", "rate_b")])
        log_prior = np.sum(7 * np.log(shapes * rest[:2, None]) - shapes * rest[:2, None]) + x[-3:-1].sum()
        log_prior += scale_log_prior(priors, {"lambda": rest[2:]})
        log_prior -= np.sum(((rest[:2] - rates[:, 0]) / rates[:, 1]) ** 2) / 2
        return float(-log_prior - self.given(x)[2])


def maps(problem: "FloodProblem") -> dict[str, Any]:
    """The pre-fit inputs of the stock programs."""
    design, B, L = problem.design, len(problem.bands), len(problem.units)
    exposure, y, K = problem.exposure[design.order], design.y[design.order], design.X.width
    knots = np.vstack([np.column_stack([_knots(shares) for shares in exposure.T]), np.ones(B)])
    corners = np.eye(_KNOTS + 1)[1:]
    hats = np.column_stack([np.interp(exposure[:, k], np.r_[0, knots[:, k]], c) for k in range(B) for c in corners])
    mean_impact = hats.mean(axis=0)
    hats -= mean_impact

    S = problem.penalty.shape[1]
    scales = np.log(np.r_[0.8 * problem.residual_sd, np.full(L, 0.3), np.full(S, problem.residual_sd / 3)])
    unit = np.r_[(2 * len(y)) ** -0.5, np.minimum(0.5, 2 * np.diff(problem.tree.starts) ** -0.5), np.full(S, 0.4)]
    shapes, impacts = np.r_[np.zeros(2 * B), np.log([7, 7, 1])], np.zeros(B * _KNOTS)
    for _ in range(_ROUNDS):
        discount = np.exp(-hats @ impacts)
        linear = _Linear(problem, discount, np.zeros((len(y), 0)))
        scales, scale_covariance = modes.find_mode(linear.energy, scales, unit, np.full(len(scales), 8))
        middle = linear.conditional(scales)
        # The fitted values, with each area's mean residual shrunk by the sum of the levels' variances.
        sigma, ratios, smooth_sd = linear.parts(scales)
        value = (design.X @ middle.mean[:K])[design.order]
        value += middle.mean[K] - problem.moments.x_mean @ middle.mean[:K]
        area = design.area[design.order]
        pooled = np.bincount(area, discount * (y - discount * value), len(design.areas))
        value += (pooled / (linear.weights + 1 / (ratios @ ratios)))[area]

        ridge = 1e-4
        joint = _Linear(problem, discount, -(discount * value)[:, None] * hats).conditional(scales, ridge)
        changes = Split.of(joint, np.arange(len(joint.mean)) > K)
        precision = (changes.precision + changes.precision.T) / 2
        curves = _Curves(problem, knots, precision, precision @ (changes.mean + impacts))
        shapes, shape_covariance = modes.find_mode(
            curves.energy, shapes, np.full(len(shapes), 0.3), np.full(len(shapes), 3)
        )
        at_knots, gamma, _ = curves.given(shapes)
        fitted_at, impacts = impacts, at_knots @ gamma

    sd = np.sqrt(np.diag(scale_covariance))
    information = np.diag(linear.reduce(*ratios).gram)[:K] / sigma**2
    weights = problem.tree.reduce(np.zeros((len(design.areas), 0)), linear.weights, ratios)[2]
    noise = [sigma * noise_ratio(w) for w in weights]
    knees = np.r_[sigma / 4, noise, modes.smooth_knees(problem.penalty.to_numpy(), information)]
    # No knee lies above its mode: that slows the mixing of a scale, and large flood fits have little ESS to spare.
    best = np.r_[sigma, sigma * ratios, smooth_sd]
    scale_map = modes.scale_map(best, sd, np.minimum(knees, best))

    def features(x: Array, impacts: Array = fitted_at) -> Array:
        return np.r_[x[0], np.log(np.hypot(np.exp(x[0] + x[1 : L + 1]), scale_map[2, 1 : L + 1])), impacts]

    # One sd along sigma and each tau, and then a unit of each impact.
    steps = sd[: L + 1, None] * np.eye(len(scales))[: L + 1]
    steps[0, 1 : L + 1] = -sd[0]
    points, every = [(scales - step, scales + step) for step in steps], np.ones(K + 1, dtype=bool)
    centre = Split.of(middle, every)
    ends = [[Split.of(linear.conditional(x), every) for x in pair] for pair in points]
    ends += [[centre, replace(centre, mean=centre.mean + slope)] for slope in changes.slope.T]
    moves = [[features(x) for x in pair] for pair in points]
    moves += [[features(scales), features(scales, fitted_at + unit)] for unit in np.eye(len(impacts))]
    probes = Probes(features(scales), moves)
    penalised = problem.penalties(smooth_sd) if S else None
    return {
        "Q": _KNOTS,
        "log_knots": np.log(knots[:-1]),
        "shape_map": (shapes, np.linalg.cholesky(shape_covariance)),
        "curve_likelihood": (curves.precision, curves.pull),
        "mean_impact": mean_impact,
        "scale_map": scale_map,
        "coef_map": coefficient_map(probes, centre, ends, penalised),
    }
