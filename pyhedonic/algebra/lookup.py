"""A table of a smooth, costly function of two variables, for models/functions/lookup.stan."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.interpolate import BSpline

from pyhedonic.arrays import Array
from pyhedonic.threads import in_threads


@dataclass(frozen=True)
class Axis:
    """Equal cells of asinh((x - centre) / bend): narrow near the centre, and wider in proportion far from it."""

    low: float
    high: float
    centre: float
    bend: float
    width: float  # the most that a cell may have

    @property
    def _edges(self) -> Array:
        first, last = (math.asinh((end - self.centre) / self.bend) for end in (self.low, self.high))
        return np.linspace(first, last, math.ceil((last - first) / self.width) + 1)

    @property
    def cells(self) -> int:
        return len(self._edges) - 1

    @property
    def constants(self) -> list[float]:
        return [self.centre, self.bend, self._edges[0], self._edges[1] - self._edges[0]]

    @property
    def points(self) -> Array:
        """The edges, and the middles of the outer four cells, which makes one point a spline."""
        sites = np.sort(np.r_[np.arange(self.cells + 1), 0.5, 1.5, self.cells - 1.5, self.cells - 0.5])
        centre, bend, first, width = self.constants
        return centre + bend * np.sinh(first + width * sites)

    def splines(self, x: Array) -> Array:
        """A row a point."""
        centre, bend, first, width = self.constants
        cell = np.clip((np.arcsinh((x - centre) / bend) - first) / width, 0, self.cells)
        return BSpline.design_matrix(cell, np.arange(-5.0, self.cells + 6), 5).toarray()


def table(function: Callable[[float, float], Array], axes: Sequence[Axis]) -> Array:
    """The interpolating splines' coefficients: a row for each of the function's values."""
    values = np.array(list(in_threads(lambda point: function(*point), product(*(axis.points for axis in axes)))))
    first, second = (np.linalg.inv(axis.splines(axis.points)) for axis in axes)
    return (first @ values.T.reshape(-1, len(first), len(second)) @ second.T).reshape(values.shape[1], -1)


def look_up(points: Array, table: Array, axes: Sequence[Axis]) -> Array:
    """The function's values at some points within the axes: a row a point."""
    first, second = (axis.splines(x) for axis, x in zip(axes, points.T, strict=True))
    return (first[:, :, None] * second[:, None, :]).reshape(len(points), -1) @ table.T
