"""A table of a smooth, costly function of two variables, for models/functions/lookup.stan."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.interpolate import BSpline

from pyhedonic.arrays import Array, in_threads

_WIDTH = 0.19


@dataclass(frozen=True)
class Axis:
    """Equal cells of asinh((x - centre) / bend): narrow near the centre, and wider in proportion far from it."""

    low: float
    high: float
    centre: float
    bend: float

    @property
    def _edges(self) -> Array:
        ends = np.arcsinh((np.array([self.low, self.high]) - self.centre) / self.bend)
        return np.linspace(*ends, math.ceil(np.ptp(ends) / _WIDTH) + 1)

    @property
    def cells(self) -> int:
        return len(self._edges) - 1

    @property
    def constants(self) -> list[float]:
        return [self.centre, self.bend, self._edges[0], self._edges[1] - self._edges[0]]

    @property
    def _sites(self) -> Array:
        """In cells: the edges, and the middles of the outer four, which makes one site a spline."""
        return np.sort(np.r_[np.arange(self.cells + 1), 0.5, 1.5, self.cells - 1.5, self.cells - 0.5])

    @property
    def points(self) -> Array:
        centre, bend, first, width = self.constants
        return centre + bend * np.sinh(first + width * self._sites)

    @property
    def fitter(self) -> Array:
        """The matrix that turns values at `points` into spline coefficients."""
        return np.linalg.inv(BSpline.design_matrix(self._sites, np.arange(-5.0, self.cells + 6), 5).toarray())


def table(function: Callable[[float, float], Array], first: Axis, second: Axis) -> Array:
    """The interpolating splines' coefficients: a row for each of the function's values."""
    values = np.array(list(in_threads(lambda point: function(*point), product(first.points, second.points))))
    grid = values.T.reshape(-1, len(first.points), len(second.points))
    return (first.fitter @ grid @ second.fitter.T).reshape(len(grid), -1)
