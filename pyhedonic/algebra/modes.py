"""The mode of a few parameters, and the constants of `scales_jacobian` in models/functions/scales.stan."""

from collections.abc import Callable, Mapping
from itertools import combinations
from typing import Any

import numpy as np
from scipy import optimize, special

from pyhedonic.arrays import Array

Objective = Callable[[Array], float]


def _relative(neg_log_density: Objective, origin: Array, unit: Array) -> Objective:
    first = neg_log_density(origin)

    def scaled(z: Array) -> float:
        try:
            return neg_log_density(origin + unit * z) - first
        except np.linalg.LinAlgError:  # far out, where rounding leaves no positive definite matrix
            return 1e15

    return scaled


def minimum(neg_log_density: Objective, start: Array, unit: Array, reach: Array) -> Array:
    """Within `reach` of the start. `unit` is a rough standard deviation of each coordinate."""
    options, box = {"eps": 1e-4, "gtol": 0.02, "ftol": 1e-9, "maxiter": 200}, np.c_[-reach / unit, reach / unit]
    scaled = _relative(neg_log_density, start, unit)
    found = optimize.minimize(scaled, np.zeros_like(start), method="L-BFGS-B", bounds=box, options=options)
    return start + unit * found.x


def covariance(neg_log_density: Objective, mode: Array, unit: Array) -> Array:
    """What the curvature gives."""
    scaled, steps = _relative(neg_log_density, mode, unit), 0.5 * np.eye(len(mode))
    hessian = np.diag([scaled(step) + scaled(-step) for step in steps])
    for a, b in combinations(range(len(mode)), 2):
        both = scaled(steps[a] + steps[b]) + scaled(-steps[a] - steps[b])
        hessian[a, b] = hessian[b, a] = (both - hessian[a, a] - hessian[b, b]) / 2
    # No log or logit here has a posterior sd much above 2, however flat the mode is.
    values, vectors = np.linalg.eigh(4 * hessian / np.outer(unit, unit))
    return (vectors / values.clip(0.25)) @ vectors.T


def find_mode(neg_log_density: Objective, start: Array, unit: Array, reach: Array) -> tuple[Array, Array]:
    mode = minimum(neg_log_density, start, unit, reach)
    return mode, covariance(neg_log_density, mode, unit)


def scale_map(mode: Array, log_sd: Array, linear_width: Array) -> Array:
    """For `scales_jacobian`: each scale is linear_width * |sinh(centre + spread * raw)|."""
    linear_width = np.minimum(linear_width, 2 * mode)  # any lower, and the upper tail is steep enough to diverge on
    centre = np.arcsinh(mode / linear_width)
    # A loosely determined scale reaches down to zero, and so further than its curvature suggests.
    return np.array([centre, log_sd * np.tanh(centre) * (1 + np.minimum(log_sd, 0.7) ** 2), linear_width])


def profile(neg_log_density: Objective, mode: Array, k: int, sd: float) -> tuple[Array, Array]:
    """Values of the scale whose log is coordinate k, and their probabilities with the rest held.

    The curvature at the mode says little of a scale that has a long tail, or that may be zero.
    """
    steps, along = min(sd, 0.7) * np.arange(-8, 6), _relative(neg_log_density, mode, np.eye(len(mode))[k])
    return np.exp(mode[k] + steps), special.softmax([-along(step) for step in steps[:, None]])


def folded(parameters: Mapping[str, Array], inputs: Mapping[str, Any]) -> dict[str, Array]:
    """`hyper_raw` on one side of each scale's zero. It gives the same scales, and now its mean gives typical ones."""
    if "hyper_raw" not in parameters or "hyper_map" not in inputs:
        return {}
    raw = parameters["hyper_raw"].copy()
    others = [inputs["t_errors"], inputs.get("skewed"), "rho_bounds" in inputs]  # nu, skew and rho come last
    count = len(raw) - sum(map(bool, others))
    centre, spread = inputs["hyper_map"][:count, :2].T[..., None]
    raw[:count] = (np.abs(centre + spread * raw[:count]) - centre) / spread
    return {"hyper_raw": raw}


def smooth_linear_widths(penalty: Array, information: Array) -> Array:
    """For each smooth scale, the size below which even its best-determined direction is lost in the noise."""
    with np.errstate(divide="ignore", invalid="ignore"):
        noise = np.where(penalty > 0, penalty / information.clip(1e-300)[:, None], np.inf)
    return np.sqrt(noise.min(axis=0, initial=np.inf))
