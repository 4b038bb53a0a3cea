"""Pareto-smoothed importance sampling (Vehtari et al. 2024) for a block of observations at once.

ArviZ gives the same numbers an observation at a time, and needs every log-likelihood in memory.
"""

import numpy as np
from scipy import special

from pyhedonic.arrays import Array


def _fit_pareto(excess: Array) -> tuple[Array, Array]:
    """Shape and scale for each sorted row, by Zhang and Stephens' method with a weak prior on the shape."""
    count = excess.shape[1]
    points = 30 + int(np.sqrt(count))
    quartile = excess[:, [int(count / 4 + 0.5) - 1]]
    theta = 1 / excess[:, -1:] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * quartile)
    # Single precision is enough for the grid's weights, and this is where the time goes.
    grid = np.einsum("ng,nt->ngt", (-theta * quartile).astype(np.float32), (excess / quartile).astype(np.float32))
    grid += 1  # NumPy vectorises log, and not log1p
    shapes = np.log(grid, out=grid).sum(axis=2).astype(float) / count
    profile = np.nan_to_num(count * (np.log(-theta / shapes) - shapes - 1), nan=-np.inf, posinf=-np.inf)
    best = np.sum(theta * special.softmax(profile, axis=1), axis=1)
    shape = np.log1p(-best[:, None] * excess).mean(axis=1)
    return (count * shape + 5) / (count + 10), -shape / best


def leave_one_out(log_lik: Array, efficiency: float) -> Array:
    """For each row of log-likelihoods by draw: the LOO log density and Pareto k.

    `efficiency` is the effective sample size over the number of draws.
    """
    draws = log_lik.shape[1]
    length = int(3 * np.sqrt(draws / efficiency) if draws * efficiency > 225 else draws / 5)
    # The log ratios, up to 0. Single precision is then enough, and several times faster.
    lowest = log_lik.min(axis=1)
    with np.errstate(all="ignore"):
        log_ratios = np.subtract(lowest[:, None], log_lik, out=np.empty(log_lik.shape, np.float32))
    log_ratios.partition(draws - length - 1, axis=1)
    tail = -np.sort(log_ratios[:, -length - 1 :], axis=1).astype(float)
    with np.errstate(all="ignore"):
        ratios = np.exp(-tail)
        cutoff, raw = ratios[:, :1], ratios[:, 1:]
        k, scale = _fit_pareto(raw - cutoff)
        odds = -np.log1p(-(np.arange(length) + 0.5) / length)
        smoothed = np.minimum(cutoff + (scale / k)[:, None] * np.expm1(np.outer(k, odds)), 1)
        fitted = np.isfinite(k) & (smoothed > 0).all(axis=1)
        log_smoothed = np.where(fitted[:, None], np.log(smoothed), -tail[:, 1:])
    body = np.exp(log_ratios, out=log_ratios)[:, :-length].sum(axis=1)
    # Outside the tail, weight times likelihood is the same for every draw.
    weighted = np.log(draws - length + np.exp(np.minimum(log_smoothed + tail[:, 1:], 700)).sum(axis=1))
    held_out = lowest + weighted - np.log(body + np.exp(log_smoothed).sum(axis=1))
    return np.array([held_out, np.where(fitted, k, np.where(tail[:, 0] > 0, np.inf, 0))])
