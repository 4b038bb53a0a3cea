"""Interpolating a smooth, costly function from few evaluations, with a check on the error."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import product

import numpy as np
from numpy.polynomial import chebyshev
from scipy import fft

from pyhedonic.arrays import Array

_MOST_NODES = 1025


def nodes(count: int) -> Array:
    return np.cos(np.linspace(0, np.pi, count))


def coefficients(values: Array, dimensions: int = 1) -> Array:
    """The series through values at `nodes` along the leading axes."""
    for axis in range(dimensions):
        values = fft.dct(values, type=1, axis=axis) / (values.shape[axis] - 1)
        np.moveaxis(values, axis, 0)[[0, -1]] /= 2
    return values


def series(function: Callable[..., Array | float], counts: Sequence[int], tolerance: float) -> Array:
    """The series of a function on [-1, 1] in each argument; its leading axes are the degrees.

    Along each axis the nodes double, reusing those before, until the last terms are below the tolerance.
    """
    counts, remembered = list(counts), cache(function)
    while True:
        grid = product(*(nodes(count).round(15) for count in counts))
        values = np.array([remembered(*point) for point in grid])
        terms = coefficients(values.reshape(*counts, *values.shape[1:]), len(counts))
        rough = [axis for axis in range(len(counts)) if not np.abs(terms.take([-2, -1], axis)).max() < tolerance]
        if not rough:
            return terms
        for axis in rough:
            counts[axis] = 2 * counts[axis] - 1
        if np.prod(counts) > _MOST_NODES * 20 ** (len(counts) - 1):
            raise ArithmeticError(f"Interpolation did not reach an error of {tolerance:g}.")


class Span:
    """The range of some points, mapped onto [-1, 1]."""

    def __init__(self, points: Array) -> None:
        self._middle, self._half = (points.max() + points.min()) / 2, max(np.ptp(points) / 2, 1e-9)
        self._unit = (points - self._middle) / self._half

    def point(self, unit: float) -> float:
        return float(self._middle + self._half * unit)

    def basis(self, count: int) -> Array:
        """The first polynomials at the points: a row a point."""
        return chebyshev.chebvander(self._unit, count - 1)
