"""Further groups of ArviZ's schema."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from pyhedonic import priors
from pyhedonic.arrays import Array
from pyhedonic.regressions.base import Draws, Regression
from pyhedonic.results.labels import SAMPLE, with_chains


class _OnDemand(BackendArray):
    """xarray's form for values that are worked out when they are first read."""

    def __init__(self, work: Callable[[], Array], shape: tuple[int, ...]) -> None:
        self.work, self.shape, self.dtype = work, shape, np.dtype(float)

    @cached_property
    def values(self) -> Array:
        return self.work().T.reshape(self.shape)

    def __getitem__(self, key: Any) -> Any:
        basic = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, basic, lambda chosen: self.values[chosen])


def by_sale(work: Callable[[], Array], posterior: xr.Dataset, sales: Array) -> xr.Dataset:
    """`work` gives a row a sale and a column a draw. It is not called by a summary or a trace plot."""
    coords = {dim: posterior[dim].to_numpy() for dim in SAMPLE} | {"sale": sales}
    values = indexing.LazilyIndexedArray(_OnDemand(work, tuple(map(len, coords.values()))))
    return xr.Dataset({"y": (list(coords), values)}, coords)


def log_prior(regression: Regression, draws: Draws, posterior: xr.Dataset) -> xr.Dataset:
    """The log density of each prior that users can set. Those of effects are structure, and are left out."""
    densities = {}
    for name, values in regression.prior_arguments(draws).items():
        axes = {str(dim): posterior[dim].to_numpy() for dim in posterior[name].dims if dim not in SAMPLE}
        densities[name] = with_chains(priors.log_pdf(regression.priors, name, values), posterior, **axes)
    return xr.Dataset(densities)
