"""Student's t, skewed by Rosco, Jones and Pewsey's (2011) sinh-arcsinh transformation, and kept at a median of zero.

An error is sigma (sinh(asinh(t) + skew) - sinh(skew)). A negative skew lengthens the lower tail; zero gives t itself.
Functions take `sigma`, `nu` and perhaps `skew` by name.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special
from scipy.interpolate import RectBivariateSpline

from pyhedonic.arrays import Array

Shape = Mapping[str, Any]
_SHAPES = 64  # draws that stand in for all
_MOST_BLUR, _MOST_DOUBT = 20.0, 1.5


def unpacked(x: Array) -> dict[str, Any]:
    """From the pre-fit's coordinates: the log sd of normal errors that are as informative, log(nu - 1), and skew."""
    nu = 1 + np.exp(x[1])
    return {"sigma": np.exp(x[0]) * np.sqrt((nu + 1) / (nu + 3)), "nu": nu} | ({"skew": x[2]} if len(x) > 2 else {})


def from_t(t: Array, shape: Shape) -> Array:
    """Errors over sigma."""
    return np.sinh(np.arcsinh(t) + shape["skew"]) - np.sinh(shape["skew"]) if "skew" in shape else t


def _to_t(scaled: Array, shape: Shape) -> tuple[Array, Array]:
    """Its inverse, and the slope of that."""
    sinh, cosh = np.sinh(shape["skew"]), np.cosh(shape["skew"])
    root = np.sqrt(1 + (u := scaled + sinh) ** 2)
    return u * cosh - root * sinh, cosh - sinh * u / root


def cdf(scaled: Array, shape: Shape) -> Array:
    return special.stdtr(shape["nu"], _to_t(scaled, shape)[0] if "skew" in shape else scaled)


def log_density(residual: Array, shape: Shape) -> Array:
    sigma, nu = shape["sigma"], shape["nu"]
    t, slope = _to_t(residual / sigma, shape) if "skew" in shape else (residual / sigma, None)
    density = np.square(t, out=t)
    density *= 1 / nu
    density += 1
    np.log(density, out=density)
    density *= -(nu + 1) / 2
    density -= special.betaln(nu / 2, 0.5) + np.log(np.sqrt(nu) * sigma)
    return density if slope is None else density + np.log(slope)


def derivatives(scaled: Array, shape: Shape) -> tuple[Array, Array]:
    """Minus the first and second derivatives of the log density, for errors over sigma."""
    below, here, above = (log_density(scaled + step, {**shape, "sigma": 1.0}) for step in (-1e-3, 0, 1e-3))
    return (below - above) / 2e-3, (2 * here - below - above) / 1e-6


def _normal_nodes(count: int, reach: float) -> tuple[Array, Array]:
    return (z := np.linspace(-reach, reach, count)), special.softmax(-(z**2) / 2)


class Predictive:
    """Quantiles of blur z + exp(doubt z') error, for standard normal z and z' and errors pooled over the draws.

    All is in units of the typical sigma. They are solved for on a grid, so that any number of rows costs the same.
    """

    def __init__(self, draws: Shape, shares: Sequence[float], doubtful: bool) -> None:
        self.sigma, count = np.exp(np.log(draws["sigma"]).mean()), len(draws["sigma"])
        groups = np.array_split(np.argsort(draws["sigma"], kind="stable"), min(count, _SHAPES))
        few = {
            name: np.array([np.median(draws[name][g]) for g in groups])
            for name in ("sigma", "nu", "skew")
            if name in draws
        }
        self._grid = np.linspace(-12, 12, 1201)  # arcsinh of an error
        self._cdf = cdf(np.sinh(self._grid)[:, None] * self.sigma / few["sigma"], few) @ [
            len(g) / count for g in groups
        ]
        blurs, doubts = np.linspace(0, np.arcsinh(_MOST_BLUR), 16), np.linspace(0, _MOST_DOUBT, 5)
        sd, tables = np.sinh(blurs), []
        for doubt in doubts[: None if doubtful else 1]:
            tables.append(self._solved(np.array(shares)[:, None], sd, doubt) / np.hypot(1, sd))
        table = np.broadcast_to(np.stack(tables, axis=2), (len(shares), len(blurs), len(doubts)))
        self._splines = [RectBivariateSpline(blurs, doubts, values) for values in table]

    def _solved(self, shares: Array, blur: Array, doubt: float) -> Array:
        z, weights = _normal_nodes(161, 5.5)
        other, its_weights = _normal_nodes(11, 4) if doubt else _normal_nodes(1, 0)
        low, high = np.multiply.outer([-12.0, 12.0], np.ones((len(shares), len(blur))))
        for _ in range(18):
            middle = (low + high) / 2
            errors = (np.sinh(middle)[..., None] - blur[:, None] * z)[..., None] * np.exp(-doubt * other)
            under = np.interp(np.arcsinh(errors), self._grid, self._cdf) @ its_weights @ weights < shares
            low, high = np.where(under, middle, low), np.where(under, high, middle)
        return np.sinh((low + high) / 2)

    def __call__(self, sd: Array, log_spread: Array, doubt: Array) -> Array:
        """By share and row, from the sd of a row's mean, and the mean and sd of the log of its errors' scale."""
        scale = self.sigma * np.exp(log_spread)
        at = np.arcsinh((sd / scale).clip(0, _MOST_BLUR)), doubt.clip(0, _MOST_DOUBT)
        return np.array([spline.ev(*at) for spline in self._splines]) * np.hypot(scale, sd)
