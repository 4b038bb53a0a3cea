"""The deviance information criterion (Spiegelhalter et al. 2002), with its Monte Carlo error."""

import numpy as np
import xarray as xr

from pyhedonic.arrays import Array
from pyhedonic.problems.base import Draws, Problem

KINDS = ("conditional", "complete", "marginal")
_BATCHES = 40


def dic(problem: Problem, draws: Draws) -> xr.Dataset:
    """The error is a jackknife over runs of draws, so it covers the deviance at the means too."""
    count = len(draws["sigma"])
    starts = np.unique(np.arange(_BATCHES) * count // _BATCHES)
    others = count - np.diff(np.r_[starts, count])

    def means(values: Array) -> Array:
        """The mean of all draws, and then of all but each batch."""
        batches = np.add.reduceat(values, starts, axis=-1)
        total = batches.sum(axis=-1, keepdims=True)
        return np.concatenate([total / count, (total - batches) / others], axis=-1)

    by_draw = problem.deviances(draws)
    at_means = problem.deviances({name: means(values) for name, values in draws.items()})
    mean = np.array([means(by_draw[kind]) for kind in KINDS])
    p_d = mean - np.array([at_means[kind] for kind in KINDS])
    criterion = mean + p_d
    error = np.sqrt((len(starts) - 1) * criterion[:, 1:].var(axis=1))
    columns = {"dic": criterion[:, 0], "p_d": p_d[:, 0], "mcse": error}
    return xr.Dataset({name: ("kind", values) for name, values in columns.items()}, {"kind": list(KINDS)})
