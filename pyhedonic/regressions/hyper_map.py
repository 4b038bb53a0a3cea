"""The constants of `hyperparameters_jacobian` in models/functions/change_of_variables.stan."""

import numpy as np

from pyhedonic.algebra import modes
from pyhedonic.arrays import Array
from pyhedonic.regressions.prefit import NOISE, OTHERS, RATIO, RHO, Mode, Prefit

# The table's columns, as that function describes them. `SHAPE` is a scale's linear width, or the skew of logit rho.
CENTRE, SPREAD, SHAPE, ON_RATIO, POOLING_WIDTH, ON_NOISE = range(6)


def _pooling(mode: Mode) -> tuple[float, float]:
    """The ratio at which tau is lost in the noise, and how far the noise gives way to tau.

    They match the log-determinant near the mode to trade * N log(ratio^2 + width^2), as it is for equal counts.
    """
    centre, step = mode.x.copy(), 0.02 * np.eye(len(mode.x))[RATIO]
    centre[RATIO] = np.log(ratio := max(mode.best.ratio, 0.03 * mode.noise_ratio))
    rise = np.diff([mode.log_det(mode.variances(centre + k * step)) for k in (-1, 0, 1)]).clip(1e-300)
    share = float(np.clip(1 - np.log(rise[1] / rise[0]) / 0.04, 1e-4, 0.999))
    return ratio * np.sqrt(1 / share - 1), min(1, rise.mean() / 0.04 / share / mode.collapsed.moments.count)


def hyper_map(prefit: Prefit, linear_widths: Array) -> Array:
    """A row a parameter. `linear_widths` are those of the other scales, as shares of their modes."""
    mode, axes = prefit.mode, np.eye(len(prefit.mode.x))
    linear_width, trade = _pooling(mode) if mode.effects.random else (1.0, 0.0)

    def pooled(x: Array) -> float:
        return float(np.log(np.hypot(np.exp(x[RATIO]) if mode.effects.random else 0, linear_width)))

    # Stan's coordinates are the search's less a multiple of the log pooled ratio, which takes their correlation away.
    covariance, slopes = mode.covariance, -trade * axes[NOISE]
    rate = mode.best.ratio**2 / (mode.best.ratio**2 + linear_width**2)
    if mode.effects.spatial:  # where tau is loose, the curvature at the mode says little of this
        variance = covariance[RATIO, RATIO]
        slopes[RHO] = covariance[RATIO, RHO] / variance / rate / (1 + (variance / 0.16) ** 2)
    shear = axes - np.outer(slopes * rate, axes[RATIO])
    centre, sd = mode.x - slopes * pooled(mode.x), np.sqrt(np.diag(shear @ covariance @ shear.T))
    table, tail_rows = np.zeros((len(sd), 6)), np.zeros((0, 6))
    if prefit.tails:
        means, joint = prefit.tails
        spreads, follows = np.sqrt(np.diag(joint))[1:], np.linalg.solve(joint[1:, 1:], joint[0, 1:])
        tail_rows = np.column_stack([means[1:], spreads, np.zeros((len(spreads), 3)), follows * spreads])
        sd[NOISE] *= np.sqrt((joint[0, 0] - follows @ joint[0, 1:]) * 2 * mode.collapsed.count)
    values = np.exp(centre)
    table[:, [CENTRE, SPREAD, SHAPE]] = modes.scale_map(
        values, sd, np.r_[values[NOISE] / 4, mode.noise_ratio, 1, linear_widths * values[OTHERS]]
    ).T
    for row, (scales, share) in zip(table[OTHERS], mode.profiles, strict=True):
        x = np.arcsinh(scales / row[SHAPE])
        # The density is even in x. Where it is still high at zero, its two sides are one.
        density = share / np.gradient(x)
        joined = density[0] > 0.02 * density.max()
        row[CENTRE] = 0 if joined else share @ x
        row[SPREAD] = 1.1 * np.sqrt(share @ (x - row[CENTRE]) ** 2)
    table[:, ON_RATIO], table[NOISE, POOLING_WIDTH] = slopes, linear_width
    if mode.effects.spatial:
        # The skew takes the cubic term out of the log density, which has a long tail towards rho = 1.
        below, above = (mode.neg_log_density(mode.x + sign * sd[RHO] * axes[RHO]) for sign in (-1, 1))
        skew = np.clip(2 * (below - above), -0.5, 0.5)
        table[RHO, [CENTRE, SPREAD, SHAPE]] = centre[RHO] + skew * sd[RHO] / 2, sd[RHO], skew
    if mode.regression.sparse_scales:  # beside a field these have long tails, and steps are small enough to spare
        table[[RATIO, RHO], SPREAD] *= 1.6
        tail_rows[:, [SPREAD, ON_NOISE]] *= 1.6
    order = [k for k in (NOISE, RATIO, *range(len(sd))[OTHERS], RHO) if mode.used[k]]
    return np.r_[table[order], tail_rows]
