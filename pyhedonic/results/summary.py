"""Draws as tables."""

import numpy as np
import pandas as pd
import xarray as xr

from pyhedonic.arrays import Array
from pyhedonic.errors import require_probability
from pyhedonic.problems.base import Problem
from pyhedonic.results.labels import SAMPLE, draws_last, element_names


def tails(prob: float) -> list[float]:
    require_probability("prob", prob)
    return [(1 - prob) / 2, (1 + prob) / 2]


def interval(values: Array, prob: float) -> dict[str, Array]:
    """The median and equal-tailed interval along the last axis."""
    return dict(zip(("median", "lower", "upper"), np.quantile(values, [0.5, *tails(prob)], axis=-1), strict=True))


def summarize(draws: xr.Dataset | xr.DataArray, prob: float = 0.9) -> pd.DataFrame:
    """The median and equal-tailed interval of any result with draws, such as `fit.impacts()`.

    Quantiles, not means: 1 / (1 - rho) has a heavy tail.
    """
    if isinstance(draws, xr.Dataset):
        tables = {name: summarize(variable, prob) for name, variable in draws.items()}
        return pd.concat(tables, names=["quantity"])
    others = [draws.get_index(dim) for dim in draws.dims if dim not in SAMPLE] or [pd.Index([draws.name])]
    index = pd.MultiIndex.from_product(others) if len(others) > 1 else others[0]
    return pd.DataFrame(interval(draws_last(draws).reshape(len(index), -1), prob), index=index)


def estimates(problem: Problem, posterior: xr.Dataset, mixing: pd.DataFrame, prob: float, stock: bool) -> pd.DataFrame:
    response = problem.design.formula.response
    tables = []
    for name, variable in posterior.items():
        names = element_names(variable)
        values = draws_last(variable).reshape(len(names), -1)
        ends = interval(values, prob)
        columns = {"mean": values.mean(axis=1), "sd": values.std(axis=1, ddof=1)}
        columns |= {"lower": ends["lower"], "upper": ends["upper"]}
        columns |= {check: mixing[check].reindex(names).to_numpy() for check in mixing}
        if response.is_log and stock and name in problem.price_effects:
            step = np.array([problem.design.formula.step(term) for term in variable[variable.dims[-1]].to_numpy()])
            with np.errstate(over="ignore"):
                percent = [response.percent(step * ends[end]) for end in ends]
            columns |= dict(zip(("percent", "percent_lower", "percent_upper"), percent, strict=True))
            columns["percent_per"] = np.where(step == 1, "+1", "+1%")
        tables.append(pd.DataFrame(columns, index=names))
    return pd.concat(tables).rename_axis("parameter")
