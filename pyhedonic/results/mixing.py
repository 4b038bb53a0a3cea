"""Rank-normalised split R-hat, and bulk and tail ESS (Vehtari et al. 2021) for many parameters at once.

ArviZ gives the same numbers, a parameter at a time; for hundreds of area effects that takes longer
than the sampling does.
"""

import numpy as np
from scipy import fft, special

from pyhedonic.arrays import Array, blocks
from pyhedonic.threads import in_threads


def _rank_normalised(values: Array, order: Array, table: Array) -> Array:
    """Normal scores of each row's ranks. Ties, as from a rejected proposal, share their mean rank."""
    flat = (order + values.shape[1] * np.arange(len(values))[:, None]).ravel()
    ordered = values.ravel()[flat]
    ranked = np.tile(table[::2], len(values))
    tied = np.flatnonzero(ordered[1:] == ordered[:-1])
    tied = tied[(tied + 1) % values.shape[1] > 0]
    if len(tied):
        opens = np.r_[True, np.diff(tied) > 1]
        first, last = tied[opens], tied[np.r_[opens[1:], True]] + 1
        shared = table[first % values.shape[1] + last % values.shape[1]][np.cumsum(opens) - 1]
        ranked[tied] = ranked[tied + 1] = shared
    scores = np.empty(values.size)
    scores[flat] = ranked
    return scores


def _r_hat(z: Array) -> Array:
    length, means = z.shape[2], z.mean(axis=2)
    within = (np.einsum("pcd,pcd->pc", z, z) - length * means**2).mean(axis=1) / (length - 1)
    return np.sqrt(means.var(axis=1, ddof=1) / within.clip(1e-300) + (length - 1) / length)


def _ess(z: Array) -> Array:
    """Geyer's initial monotone sequence estimator."""
    _, chains, length = z.shape
    means = z.mean(axis=2)
    size = fft.next_fast_len(2 * length, real=True)
    spectrum = fft.rfft((z - means[:, :, None]).astype(np.float32), size)
    covariance = fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(axis=1), size)[:, :length] / length
    within = covariance[:, :1] * length / (length - 1)
    correlation = 1 - (within - covariance) / (covariance[:, :1] + means.var(axis=1, ddof=1)[:, None])
    correlation[:, 0] = 1
    count = max(1, (length - 1) // 2)
    pairs = correlation[:, : 2 * count].reshape(len(z), count, 2).sum(axis=2)
    stop = np.where((pairs <= 0).any(axis=1), (pairs <= 0).argmax(axis=1), count - 1)
    total = np.where(np.arange(count) < stop[:, None], np.minimum.accumulate(pairs, axis=1), 0).sum(axis=1)
    time = 2 * total - 1 + correlation[np.arange(len(z)), 2 * stop].clip(0)
    return chains * length / np.maximum(time, 1 / np.log10(chains * length))


def mixing(draws: Array) -> Array:
    """R-hat, bulk ESS and tail ESS of an array over parameter, chain and draw; NaN for a constant."""
    count, chains, length = draws.shape
    half, total = length // 2, 2 * chains * (length // 2)
    if half < 2 or not count:
        return np.full((3, count), np.nan)
    table = special.ndtri((np.arange(2, 2 * total + 1) / 2 - 3 / 8) / (total + 1 / 4))

    def work(rows: slice) -> Array:
        split = np.concatenate([draws[rows, :, :half], draws[rows, :, -half:]], axis=1)
        values = split.reshape(len(split), total)
        order = np.argsort(values, axis=1)
        median = np.take_along_axis(values, order[:, total // 2 - 1 : total // 2 + 1], axis=1).mean(axis=1)
        folded = np.abs(values - median[:, None])
        bulk = _rank_normalised(values, order, table).reshape(split.shape)
        tail = _rank_normalised(folded, np.argsort(folded, axis=1), table).reshape(split.shape)
        with np.errstate(divide="ignore", invalid="ignore"):
            ends = np.take_along_axis(values, order[:, [int(0.05 * (total - 1)), int(0.95 * (total - 1))]], axis=1)
            if length % 2:  # the middle draws count here
                ends = np.quantile(draws[rows].reshape(len(split), -1), [0.05, 0.95], axis=1).T
            tails = [_ess((split <= end[:, None, None]).astype(np.float32)) for end in ends.T]
            result = np.array([np.fmax(_r_hat(bulk), _r_hat(tail)), _ess(bulk), np.fmin(*tails)])
        return np.where(np.isfinite(values).all(axis=1) & (np.ptp(values, axis=1) > 0), result, np.nan)

    return np.hstack(list(in_threads(work, blocks(count, total, 1 << 17))))
