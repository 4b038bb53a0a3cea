"""The constants of models/functions/coefficients.stan. They steer the sampler, and cannot alter the posterior."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from pyhedonic.algebra.collapsed import Conditional
from pyhedonic.arrays import Array


@dataclass(frozen=True)
class Split:
    """A Gaussian as the marginal of the kept coordinates, and the slope of the others on them."""

    mean: Array
    precision: Array
    slope: Array

    @classmethod
    def of(cls, joint: Conditional, kept: Array) -> Split:
        cross = joint.precision[np.ix_(~kept, kept)]
        slope = -np.linalg.solve(joint.precision[np.ix_(~kept, ~kept)], cross)
        return cls(joint.mean[kept], joint.precision[np.ix_(kept, kept)] + cross.T @ slope, slope)


class Probes:
    """Pairs of points either side of the mode, from which any quantity gets a linear map in Stan's features."""

    def __init__(self, features: Array, ends: Sequence[Sequence[Array]]) -> None:
        self.features = features
        self._inverse = np.linalg.pinv(np.array([above - below for below, above in ends]), 1e-13)

    def linear(self, value: Array, ends: Sequence[Sequence[Array]]) -> Array:
        """The matrix that turns [1, features] into `value` at the mode, and changes as it does between the ends."""
        slopes = (self._inverse @ np.array([above - below for below, above in ends])).T
        return np.c_[value - slopes @ self.features, slopes]


def coefficient_map(
    probes: Probes, middle: Split, ends: Sequence[Sequence[Split]], penalised: Array | None
) -> tuple[Array, ...]:
    """For `coefficients_jacobian`.

    The second pair of `ends` picks the axes along which spreads may change. `penalised` holds the smooths'
    part of the sale coefficients' prior precisions, if there is a smooth.
    """
    upper = linalg.cholesky(middle.precision)
    root, rotation = linalg.solve_triangular(upper, np.eye(len(upper))), np.eye(len(upper))
    if len(upper) and len(ends) > 1:
        rotation = np.linalg.eigh(root.T @ (ends[1][1].precision - ends[1][0].precision) @ root)[1]
        root = root @ rotation
    centre = probes.linear(middle.mean, [[end.mean for end in pair] for pair in ends])
    spreads = [[-0.5 * np.log(np.sum(root * (end.precision @ root), axis=0)) for end in pair] for pair in ends]
    stretch = probes.linear(np.zeros(len(upper)), spreads)
    if penalised is None:
        return centre, stretch, root, np.zeros((0, 0)), np.zeros(0)
    return centre, stretch, rotation, (middle.precision + middle.precision.T) / 2, penalised
