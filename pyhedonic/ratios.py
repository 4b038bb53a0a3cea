"""The statistics of a ratio study, with their confidence intervals and the IAAO's ranges."""

import numpy as np
from scipy import stats

from pyhedonic.arrays import Array

# Those of the Standard on Ratio Studies (2013); the COD's is for single-family homes.
RANGES = {"median_ratio": (0.9, 1.1), "cod": (5, 15), "prd": (0.98, 1.03), "prb": (-0.05, 0.05)}
_RESAMPLES, _MOST_RESAMPLED, _FEWEST = 1000, 2000, 5


def _uniformity(price: Array, value: Array) -> Array:
    """COD and PRD, along the last axis."""
    ratio = value / price
    middle = np.median(ratio, axis=-1, keepdims=True)
    return np.array(
        [100 * np.abs(ratio / middle - 1).mean(axis=-1), ratio.mean(axis=-1) * price.sum(axis=-1) / value.sum(axis=-1)]
    )


def is_outlier(ratio: Array, trim: float) -> Array:
    low, high = np.quantile(ratio, [0.25, 0.75])
    return (ratio < low - trim * (high - low)) | (ratio > high + trim * (high - low))


def statistics(price: Array, value: Array, prob: float) -> dict[str, float | bool]:
    order = np.lexsort((value, price))  # so that the resamples do not depend on the order of the rows
    price, value, n, tail = price[order], value[order], len(price), (1 - prob) / 2
    middle = np.median(ratio := value / price)
    worth = np.log2((value / middle + price) / 2)
    line = stats.linregress(worth, ratio / middle - 1) if np.ptp(worth) > 0 else None
    found = {"median_ratio": middle} | dict(zip(("cod", "prd"), uniformity := _uniformity(price, value), strict=True))
    found |= {"prb": line.slope if line else np.nan, "prb_se": line.stderr if line and n > 2 else np.nan}

    ends = np.full((4, 2), np.nan)
    if (rank := int(stats.binom.ppf(tail, n, 0.5))) > 0:
        ends[0] = np.sort(ratio)[[rank - 1, n - rank]]
    if n >= _FEWEST:  # the spread of a smaller resample shrinks to that of a whole one
        rows = np.random.default_rng(0).integers(n, size=(_RESAMPLES, size := min(n, _MOST_RESAMPLED)))
        quantiles = np.quantile(_uniformity(price[rows], value[rows]), [tail, 1 - tail], axis=1).T
        ends[1:3] = uniformity[:, None] + (quantiles - uniformity[:, None]) * np.sqrt(size / n)
    ends[3] = found["prb"] + found["prb_se"] * stats.t.ppf([tail, 1 - tail], max(n - 2, 1))
    for (name, (least, most)), (lower, upper) in zip(RANGES.items(), ends, strict=True):
        found |= {f"{name}_lower": lower, f"{name}_upper": upper, f"{name}_met": bool(least <= found[name] <= most)}
    return found
