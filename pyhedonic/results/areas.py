"""Results by area."""

from typing import Any

import geopandas as gpd
import pandas as pd
import xarray as xr

from pyhedonic.arrays import Array, blocks
from pyhedonic.regressions.base import Draws, Regression
from pyhedonic.results.labels import with_chains
from pyhedonic.results.levels import level_terms
from pyhedonic.results.summary import interval


def effects(regression: Regression, draws: Draws, posterior: xr.Dataset) -> xr.Dataset:
    parts = {"alpha": draws["alpha"].copy()} | regression.effect_parts(draws)
    return xr.Dataset({name: with_chains(v, posterior, area=regression.design.areas.ids) for name, v in parts.items()})


def _levels(alpha: Array, level: Array, prob: float) -> dict[str, Array]:
    """`level` comes without alpha, and is overwritten."""
    level += alpha
    ends = interval(level, prob)
    columns = {"alpha": alpha.mean(axis=1), "level": level.mean(axis=1), "level_sd": level.std(axis=1, ddof=1)}
    return columns | {"level_lower": ends["lower"], "level_upper": ends["upper"]}


def _mean_parts(regression: Regression, draws: Draws) -> dict[str, Array]:
    count, means = len(draws["sigma"]), dict[str, Any]()
    for few in blocks(count, len(regression.design.areas)):
        for name, part in regression.effect_parts({key: values[..., few] for key, values in draws.items()}).items():
            means[name] = means.get(name, 0) + part.sum(axis=1) / count
    return means


def table(
    regression: Regression, draws: Draws, has_parts: bool, prob: float, location: list[str] | None, seed: int
) -> pd.DataFrame:
    """Without a `location`, alpha is not known to be a level."""
    design, areas = regression.design, regression.design.areas
    prices = pd.Series(design.formula.response.quantity(design.sales)).groupby(design.area)
    prices = prices.agg(["mean", "median"]).reindex(range(len(areas)))
    columns = {"sales": regression.moments.n.astype(int)} | {
        f"{name}_price": prices[name].to_numpy() for name in prices
    }
    if location is not None:
        columns |= _levels(draws["alpha"], level_terms(regression, location, draws, seed), prob)
    if has_parts:
        columns |= _mean_parts(regression, draws)
    # A program's own variables, if they have one value an area.
    others = {
        name: v for name, v in draws.items() if name not in {"coef", "noise_coef", *regression.axes()} - {"alpha"}
    }
    columns |= {n: v.mean(axis=1) for n, v in others.items() if v.shape[:-1] == (len(areas),) and n not in columns}
    result = pd.DataFrame(columns, index=areas.ids).rename_axis(areas.levels[-1])
    for position, outer in enumerate(areas.levels[:-1]):
        result.insert(position, outer, areas.paths[outer].to_numpy(), allow_duplicates=True)
    return result if areas.geometry is None else gpd.GeoDataFrame(result, geometry=areas.geometry.array)
