"""The constants of the changes of variables in models/functions/whitening.stan.

They steer the sampler and cannot alter the posterior, so approximations are safe here.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import linalg, optimize

from pyhedonic.algebra.collapsed import Conditional
from pyhedonic.arrays import Array


def find_mode(energy: Callable[[Array], float], start: Array, unit: Array, reach: Array) -> tuple[Array, Array]:
    """The minimum of -log density within `reach` of the start, and the covariance that its curvature gives.

    `unit` is a rough standard deviation of each coordinate.
    """

    def scaled(z: Array) -> float:
        try:
            return energy(start + unit * z) - first
        except np.linalg.LinAlgError:  # far out, where rounding leaves no positive definite matrix
            return 1e15

    first, box = energy(start), np.c_[-reach / unit, reach / unit]
    options = {"eps": 1e-4, "gtol": 0.02, "ftol": 1e-9, "maxiter": 200}
    found = optimize.minimize(scaled, np.zeros(len(start)), method="L-BFGS-B", bounds=box, options=options)
    steps = 0.5 * np.eye(len(start))
    up, down = (np.array([scaled(found.x + sign * step) for step in steps]) - found.fun for sign in (1, -1))
    hessian = np.diag(up + down)
    for a, b in combinations(range(len(start)), 2):
        both = sum(scaled(found.x + sign * (steps[a] + steps[b])) - found.fun for sign in (1, -1))
        hessian[a, b] = hessian[b, a] = (both - hessian[a, a] - hessian[b, b]) / 2
    # No log or logit here has a posterior sd much above 2, however flat the mode is.
    values, vectors = np.linalg.eigh(4 * hessian / np.outer(unit, unit))
    return start + unit * found.x, (vectors / values.clip(0.25)) @ vectors.T


def scale_map(mode: Array, log_sd: Array, knee: Array) -> Array:
    """For `scales_jacobian`: each scale is knee * |sinh(centre + spread * raw)|."""
    knee = np.minimum(knee, 2 * mode)  # any lower, and the upper tail is steep enough to diverge on
    centre = np.arcsinh(mode / knee)
    # A loosely determined scale reaches down to zero, and so further than its curvature suggests.
    return np.array([centre, log_sd * np.tanh(centre) * (1 + np.minimum(log_sd, 0.7) ** 2), knee])


def smooth_knees(penalty: Array, information: Array) -> Array:
    """For each smooth scale, the size below which even its best-determined direction is lost in the noise."""
    with np.errstate(divide="ignore", invalid="ignore"):
        noise = np.where(penalty > 0, penalty / information.clip(1e-300)[:, None], np.inf)
    return np.sqrt(noise.min(axis=0, initial=np.inf))


@dataclass(frozen=True)
class Split:
    """A Gaussian as the marginal of the kept coordinates, and the slope of the others on them."""

    mean: Array
    precision: Array
    slope: Array

    @classmethod
    def of(cls, joint: Conditional, kept: Array) -> "Split":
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
