"""The deviance information criterion (Spiegelhalter et al. 2002), with its Monte Carlo error."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from pyhedonic.arrays import Array

KINDS = ("conditional", "complete", "marginal")
_BATCHES = 40


def means(values: Array) -> Array:
    """The mean of all draws, and then of all but each run of them."""
    count = values.shape[-1]
    starts = np.unique(np.arange(_BATCHES) * count // _BATCHES)
    batches = np.add.reduceat(values, starts, axis=-1)
    total = batches.sum(axis=-1, keepdims=True)
    return np.concatenate([total / count, (total - batches) / (count - np.diff(np.r_[starts, count]))], axis=-1)


def deviances(log_lik: Array, log_effects: Array | None) -> dict[str, Array]:
    """Those that need no more than these two totals."""
    complete = log_lik + (np.nan if log_effects is None else log_effects)
    return dict(zip(KINDS, -2 * np.array([log_lik, complete, np.nan * log_lik]), strict=True))


def dic(by_draw: Mapping[str, Array], at_means: Mapping[str, Array]) -> xr.Dataset:
    """From the deviances of the draws, and at their `means`. The error is a jackknife, and so covers both."""
    mean = np.array([means(by_draw[kind]) for kind in KINDS])
    p_d = mean - np.array([at_means[kind] for kind in KINDS])
    criterion = mean + p_d
    error = np.sqrt((mean.shape[1] - 2) * criterion[:, 1:].var(axis=1))
    columns = {"dic": criterion[:, 0], "p_d": p_d[:, 0], "mcse": error}
    return xr.Dataset({name: ("kind", values) for name, values in columns.items()}, {"kind": list(KINDS)})
