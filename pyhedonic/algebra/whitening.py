"""The constants of the changes of variables in models/functions/whitening.stan.

They steer the sampler and cannot alter the posterior, so approximations are safe here.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from scipy import linalg, optimize, sparse

from pyhedonic.algebra.collapsed import Conditional
from pyhedonic.arrays import Array
from pyhedonic.priors import Priors, listed


def find_mode(energy: Callable[[Array], float], start: Array, unit: Array, reach: Array) -> tuple[Array, Array]:
    """The minimum of -log density within `reach` of the start, and the covariance that its curvature gives.

    `unit` is a rough standard deviation of each coordinate.
    """

    def scaled(z: Array) -> float:
        return energy(start + unit * z) - first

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


def scale_log_prior(priors: Priors, scales: dict[str, Any]) -> float:
    """The log prior density of the logs of positive parameters; those without a prior are passed over."""
    return sum(
        prior.log_density(value) + np.log(value)
        for name, values in scales.items()
        if name in priors
        for prior, value in zip(listed(priors, name), values, strict=True)
    )


def scale_map(mode: Array, log_sd: Array, knee: Array) -> Array:
    """For `scales_jacobian`: each scale is knee * |sinh(centre + spread * raw)|."""
    knee = np.minimum(knee, mode)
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


def linear_in_features(value: Array, slopes: Sequence[Array], features: Array) -> Array:
    """The matrix that turns [1, features] into `value` at these features, with a slope for each."""
    matrix = np.column_stack(slopes)
    return np.c_[value - matrix @ features, matrix]


def coefficient_map(
    centre: Array, precision: Array, changes: Sequence[tuple[Array, Array, float] | None], features: Array,
    penalised: Array | None,
) -> tuple[Array, ...]:  # fmt: skip
    """For `coefficients_jacobian`.

    `changes` has, for each feature, the precision below and above the mode and the step between them.
    The second picks the axes along which spreads may change. `penalised` holds the sale
    coefficients' prior precisions if those depend on smooth scales.
    """
    upper = linalg.cholesky(precision)
    root, rotation = linalg.solve_triangular(upper, np.eye(len(upper))), np.eye(len(upper))
    if len(upper) and (main := changes[1]):
        rotation = np.linalg.eigh(root.T @ (main[1] - main[0]) @ root)[1]
        root = root @ rotation

    def slope(below: Array, above: Array, step: float) -> Array:
        low, high = (np.sum(root * (matrix @ root), axis=0) for matrix in (below, above))
        return -0.5 * np.log(high / low) / step

    none = np.zeros(len(upper))
    stretch = linear_in_features(none, [slope(*change) if change else none for change in changes], features)
    if penalised is None:
        return centre, stretch, root, np.zeros((0, 0)), np.zeros(0)
    return centre, stretch, rotation, precision, penalised


def blend(precision: sparse.csr_array, most: int = 12) -> sparse.csr_array:
    """A sparse B with B B' close to the inverse of the precision, once that has a unit diagonal.

    This is the factorised sparse approximate inverse. Only areas that lean on a neighbour get
    entries off the diagonal: for their `most` strongest links to earlier areas.
    """
    size, scale = precision.shape[0], sparse.diags_array(precision.diagonal() ** -0.5)
    unit = sparse.csr_array(scale @ precision @ scale)
    links = sparse.tril(unit, -1).tocoo()
    leaning = np.zeros(size, dtype=bool)
    leaning[np.r_[links.row, links.col][np.tile(np.abs(links.data) > 0.18, 2)]] = True
    order = np.lexsort((-np.abs(links.data).round(9), links.row))
    order = order[(leaning[links.row] & leaning[links.col] & (np.abs(links.data) > 0.02))[order]]
    row, column = links.row[order], links.col[order]
    rank = np.arange(len(row)) - np.searchsorted(row, row)
    # Each area and its chosen neighbours, padded with -1.
    members = np.c_[np.arange(size), np.full((size, min(most, rank.max(initial=-1) + 1)), -1)]
    members[row[rank < most], rank[rank < most] + 1] = column[rank < most]
    real, (a, b) = members >= 0, np.broadcast_arrays(members[:, :, None], members[:, None, :])
    local = np.where((a >= 0) & (b >= 0), unit[a.ravel(), b.ravel()].reshape(a.shape), np.eye(a.shape[1]))
    values = np.linalg.inv(local)[:, 0]
    values /= np.sqrt(values[:, :1])
    return sparse.csr_array((values[real], (members[real], np.nonzero(real)[0])), shape=unit.shape)
