"""Results by area."""

import geopandas as gpd
import numpy as np
import pandas as pd
import xarray as xr

from pyhedonic.problems.base import Draws, Problem
from pyhedonic.results.labels import with_chains
from pyhedonic.results.levels import level_terms
from pyhedonic.results.summary import interval


def effects(problem: Problem, draws: Draws, posterior: xr.Dataset) -> xr.Dataset:
    parts = {"alpha": draws["alpha"].copy()} | problem.effect_parts(draws)
    return xr.Dataset({name: with_chains(v, posterior, area=problem.design.areas.ids) for name, v in parts.items()})


def table(
    problem: Problem, draws: Draws, has_parts: bool, prob: float, location: list[str] | None, seed: int
) -> pd.DataFrame:
    """Without a `location`, alpha is not known to be a level."""
    design, areas = problem.design, problem.design.areas
    prices = pd.Series(design.formula.response.quantity(design.sales)).groupby(design.area)
    prices = prices.agg(["mean", "median"]).reindex(range(len(areas)))
    columns = {"sales": problem.moments.n.astype(int)} | {f"{name}_price": prices[name].to_numpy() for name in prices}
    if location is not None:
        level = draws["alpha"] + level_terms(problem, location, draws, seed)
        ends = interval(level, prob)
        columns |= {"alpha": draws["alpha"].mean(axis=1), "level": level.mean(axis=1)}
        columns |= {"level_sd": level.std(axis=1, ddof=1), "level_lower": ends["lower"], "level_upper": ends["upper"]}
    if has_parts:
        columns |= {name: np.mean(part, axis=1) for name, part in problem.effect_parts(draws).items()}
    # A program's own variables, if they have one value an area.
    others = {name: v for name, v in draws.items() if name not in {"coef", "noise_coef", *problem.axes()} - {"alpha"}}
    columns |= {n: v.mean(axis=1) for n, v in others.items() if v.shape[:-1] == (len(areas),) and n not in columns}
    result = pd.DataFrame(columns, index=areas.ids).rename_axis(areas.levels[-1])
    for position, outer in enumerate(areas.levels[:-1]):
        result.insert(position, outer, areas.paths[outer].to_numpy(), allow_duplicates=True)
    return result if areas.geometry is None else gpd.GeoDataFrame(result, geometry=areas.geometry.array)
