"""Draws as tables."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr

from pyhedonic.arrays import Array
from pyhedonic.errors import require_probability
from pyhedonic.results.labels import SAMPLE, draws_last, element_names


def tails(prob: float) -> list[float]:
    require_probability("prob", prob)
    return [(1 - prob) / 2, (1 + prob) / 2]


def interval(values: Array, prob: float) -> dict[str, Array]:
    """The median and equal-tailed interval along the last axis."""
    return dict(zip(("median", "lower", "upper"), np.quantile(values, [0.5, *tails(prob)], axis=-1), strict=True))


def bounded(ends: dict[str, Array], supported: Array) -> dict[str, Array]:
    """An `interval` with no median, and stretched to zero, wherever it is not supported."""
    bounds = {"median": np.array(np.nan), "lower": ends["lower"].clip(None, 0), "upper": ends["upper"].clip(0)}
    return {name: np.where(supported, values, bounds[name]) for name, values in ends.items()}


def bounded_interval(draws: xr.DataArray, prob: float) -> dict[str, Array]:
    """The `interval` of labelled draws, which heeds a coordinate `supported` unless they are a home's value."""
    ends = interval(draws_last(draws), prob)
    if "supported" not in draws.coords or draws.name == "value":
        return ends
    one = draws.isel(chain=0, draw=0)
    return bounded(ends, one["supported"].broadcast_like(one).transpose(*one.dims).to_numpy())


def summarize(draws: xr.Dataset | xr.DataArray, prob: float = 0.9) -> pd.DataFrame:
    """The median and equal-tailed interval of any result with draws, such as `fit.impacts()`.

    Quantiles, not means: 1 / (1 - rho) has a heavy tail.
    If any effect is that of another step than +1, `per` gives the steps. A flood discount or loss that the sales
    do not support has no median, and its interval starts at zero.
    """
    if isinstance(draws, xr.Dataset):
        tables = {name: summarize(variable, prob) for name, variable in draws.items()}
        return pd.concat(tables, names=["quantity"])
    others = [draws.get_index(dim) for dim in draws.dims if dim not in SAMPLE] or [pd.Index([draws.name])]
    index = pd.MultiIndex.from_product(others) if len(others) > 1 else others[0]
    ends = {name: values.ravel() for name, values in bounded_interval(draws, prob).items()}
    table = pd.DataFrame(ends, index=index)
    if "per" in draws.coords and (draws["per"] != "+1").any():
        table["per"] = draws["per"].broadcast_like(draws.isel(chain=0, draw=0)).to_numpy().ravel()
    return table


def estimates(
    posterior: xr.Dataset, mixing: pd.DataFrame, percents: Mapping[str, tuple[Array, str, str]] | None, prob: float
) -> pd.DataFrame:
    tables = []
    for variable in posterior.values():
        names = element_names(variable)
        values = draws_last(variable).reshape(len(names), -1)
        ends = interval(values, prob)
        columns = {"mean": values.mean(axis=1), "sd": values.std(axis=1, ddof=1)}
        columns |= {"lower": ends["lower"], "upper": ends["upper"]}
        columns |= {check: mixing[check].reindex(names).to_numpy() for check in mixing}
        tables.append(pd.DataFrame(columns, index=names))
    table = pd.concat(tables).rename_axis("parameter")
    if percents is None:
        return table
    rows = {name: [*interval(draws, prob).values(), *words] for name, (draws, *words) in percents.items()}
    quoted = ["percent", "percent_lower", "percent_upper", "percent_per", "variable"]
    return table.join(
        pd.DataFrame.from_dict(rows, orient="index", columns=quoted).astype(dict.fromkeys(quoted[:3], float))
    )
