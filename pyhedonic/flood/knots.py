"""The part of a flood model's pre-fit that concerns its curves.

Each band's impact is followed at a few exposures, the knots, and taken as straight between them. The log likelihood is
nearly quadratic in those impacts.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pyhedonic.algebra import modes
from pyhedonic.algebra.evidence import Evidence
from pyhedonic.arrays import Array
from pyhedonic.flood.kumaraswamy import kumaraswamy
from pyhedonic.priors import Priors, as_array, scale_log_prior
from pyhedonic.threads import in_threads

NAMES = ("Q", "log_knots", "shape_map", "curve_likelihood", "mean_impact")
# A quadratic log likelihood of the impacts: its precision, and its gradient at zero.
Quadratic = tuple[Array, Array]
_KNOTS = 12


def _knots(shares: Array) -> Array:
    """Exposures up to 1 between which a curve is nearly straight: some by rank, some evenly spread."""
    inside = shares[(shares > 0) & (shares < 1)]
    inside = inside if len(inside) else np.array([0.5])
    even = np.linspace(0, inside.max(), _KNOTS // 2 + 1)[1:]
    ranked = np.quantile(inside, np.linspace(0, 1, _KNOTS // 2 + 1)[1:-1] ** 1.5)
    return np.r_[np.sort(np.r_[even, ranked].clip(1e-12, 1 - 1e-6) * (1 - 1e-9 * np.arange(_KNOTS - 1))), 1]


class Knots:
    """`hats @ impacts` is each sale's impact, less their mean. `refit` moves `impacts` to their mode."""

    def __init__(self, exposure: Array, priors: Priors, only_discounts: bool) -> None:
        self.priors, self.only_discounts, self.count = priors, only_discounts, exposure.shape[1]
        self.knots = np.column_stack([_knots(shares) for shares in exposure.T])
        corners, bands = np.eye(_KNOTS + 1)[1:], zip(exposure.T, self.knots.T, strict=True)
        self.hats = np.column_stack([np.interp(x, np.r_[0, knots], c) for x, knots in bands for c in corners])
        self.mean = self.hats.mean(axis=0)
        self.hats -= self.mean
        self.impacts = np.zeros(len(self.mean))
        # The logs of a, b, their rates and lambda; and then gamma, or its log if it is positive.
        gamma = np.full(self.count, -3.0 if only_discounts else 0.0)
        self._x = np.r_[np.zeros(2 * self.count), np.log([7, 7, 1]), gamma]
        self._rates = np.array([as_array(priors[name]) for name in ("rate_a", "rate_b")])

    def _parts(self, x: Array) -> tuple[Array, Array, float, Array]:
        """The shapes, their rates, lambda and gamma."""
        *logs, gamma = np.split(x, np.cumsum([2 * self.count, 2, 1]))
        shapes, rates, size = map(np.exp, logs)
        return shapes.reshape(2, -1), rates, size.item(), np.exp(gamma) if self.only_discounts else gamma

    def _impacts(self, shapes: Array, gamma: Array) -> Array:
        return (gamma * kumaraswamy(self.knots, *shapes)).ravel("F")

    def _neg_log_density(self, x: Array) -> float:
        (shapes, rates, size, gamma), (precision, score) = self._parts(x), self.likelihood
        impacts, unit, scaled = self._impacts(shapes, gamma), gamma / size, shapes * rates[:, None]
        log_prior = np.sum(np.log(unit) - unit if self.only_discounts else -np.log(size) - unit**2 / 2)
        log_prior += np.sum(7 * np.log(scaled) - scaled) + scale_log_prior(self.priors, {"lambda": [size]})
        log_prior += np.sum(np.log(rates) - ((rates - self._rates[:, 0]) / self._rates[:, 1]) ** 2 / 2)
        return float(impacts @ (precision @ impacts / 2 - score) - log_prior)

    def refit(self, precision: Array, score: Array) -> None:
        """From the log likelihood's curvature and slope at the present impacts."""
        self.likelihood = self.quadratic(precision, score, self.impacts)
        unit = np.r_[np.full(2 * self.count + 3, 0.3), np.full(self.count, 0.3 if self.only_discounts else 0.03)]
        self._x = modes.minimum(self._neg_log_density, self._x, unit, np.full(len(unit), 4))
        shapes, *_, gamma = self._parts(self._x)
        self.impacts = self._impacts(shapes, gamma)

    @staticmethod
    def quadratic(precision: Array, score: Array, at: Array) -> Quadratic:
        precision = (precision + precision.T) / 2
        return precision, score + precision @ at

    @property
    def inputs(self) -> dict[str, Any]:
        shapes = slice(-self.count)
        covariance = modes.covariance(self._neg_log_density, self._x, np.full(len(self._x), 0.004))
        return {
            "Q": _KNOTS,
            "log_knots": np.log(self.knots[:-1]),
            "shape_map": (self._x[shapes], np.linalg.cholesky(covariance[shapes, shapes])),
            "curve_likelihood": self.likelihood,
            "mean_impact": self.mean,
        }

    def evidence(
        self, draws: Mapping[str, Array], unknowns: int, likelihood: Callable[[dict[str, Array], float], Quadratic]
    ) -> Evidence:
        """`likelihood` takes one draw and its mean impact, and integrates the model's linear `unknowns` out."""

        def at(k: int) -> Quadratic:
            draw = {name: values[..., k] for name, values in draws.items()}
            shapes, heights = np.array([draw["shape_a"], draw["shape_b"]]), draw["gamma"] / draw["lambda"]
            curves = self._impacts(shapes, draw["lambda"])[:, None] * np.repeat(np.eye(self.count), _KNOTS, axis=0)
            precision, score = likelihood(draw, self.mean @ curves @ heights)
            return curves.T @ precision @ curves, score @ curves

        total = len(draws["sigma"])
        chosen = np.linspace(0, total - 1, min(total, 500 if unknowns < 3000 else 200)).astype(int)
        precision, score = map(np.array, zip(*in_threads(at, chosen), strict=True))
        return Evidence(precision, score, self.only_discounts)
