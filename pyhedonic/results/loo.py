"""Leave-one-out cross-validation, by sale or by area, as ArviZ's own result."""

import dataclasses
import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from threading import Lock
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from pyhedonic.algebra.sums import add_by_area
from pyhedonic.arrays import Array, blocks, run_starts
from pyhedonic.errors import DataWarning, InputError
from pyhedonic.inputs.design import Design
from pyhedonic.regressions.base import Draws, Regression
from pyhedonic.results import labels, psis
from pyhedonic.threads import in_threads

Jobs = Iterable[Callable[[], tuple[Any, Array]]]


@cache
def _blank_result() -> Any:
    """A real result to fill in: ArviZ's constructor for it differs between releases."""
    from arviz_stats import loo

    noise = xr.Dataset({"y": ((*labels.SAMPLE, "sale"), np.random.default_rng(0).normal(0, 0.1, (1, 200, 2)))})
    result = loo(xr.DataTree.from_dict({"posterior": noise, "log_likelihood": noise}), pointwise=True)
    arrays = [f.name for f in dataclasses.fields(result) if isinstance(getattr(result, f.name), xr.DataArray)]
    return dataclasses.replace(result, **dict.fromkeys(arrays))


def _smoothed(jobs: Jobs, count: int, draws: int, efficiency: float, also: Callable[..., None] | None = None) -> Array:
    """Each unit's LOO log density and Pareto k. `also` sees every block of log likelihoods."""
    if draws < 100:
        raise InputError(f"LOO needs at least 100 draws in all, and this fit has {draws}. Ask for more.")

    def work(job: Callable[[], tuple[Any, Array]]) -> tuple[Any, Array]:
        rows, log_lik = job()
        if also:
            also(rows, log_lik)
        return rows, np.hstack([psis.leave_one_out(log_lik[block], efficiency) for block in blocks(*log_lik.shape)])

    values = np.empty((2, count))
    for rows, part in in_threads(work, jobs):
        values[:, rows] = part
    return values


def _result(values: Array, dim: str, names: Array, draws: int, in_sample: float) -> Any:
    if len(names) < 2:
        raise InputError(f"All the sales are in one {dim}, so none would be left to predict from. Use by='sale'.")
    held_out, k = (xr.DataArray(row, coords={dim: names}, dims=dim) for row in values)
    good_k = min(1 - 1 / np.log10(draws), 0.7)
    if poor := int((k > good_k).sum()):
        warnings.warn(
            f"LOO is unreliable for {poor:,} of {len(names):,} {dim}s (Pareto k above {good_k:.2f}), which "
            "sway the fit strongly. The fit's loo() has each one's `pareto_k`, and compare() counts them.",
            DataWarning,
            stacklevel=4,
        )
    elpd = float(values[0].sum())
    return dataclasses.replace(
        _blank_result(), elpd=elpd, se=float(np.sqrt(len(names) * values[0].var(ddof=1))), p=in_sample - elpd,
        n_data_points=len(names), n_samples=draws, elpd_i=held_out, pareto_k=k, good_k=good_k, warning=poor > 0,
    )  # fmt: skip


def _in_blocks(log_lik: Array) -> Jobs:
    return (partial(lambda rows: (rows, log_lik[rows]), rows) for rows in blocks(*log_lik.shape))


def sold_units(design: Design, depth: int) -> tuple[Array, Array, Array]:
    """Each sale's unit at a level; the units that have a sale; and their labels."""
    enclosing, names = design.areas.units(depth)
    unit = enclosing[design.area]
    return unit, (sold := np.unique(unit)), labels.coordinate(names[sold])


def _in_sample(log_lik: Array) -> float:
    """The summed log of the mean likelihood, from which p_loo is measured."""
    return float(sum(np.sum(logsumexp(log_lik[rows], 1) - np.log(log_lik.shape[1])) for rows in blocks(*log_lik.shape)))


def _by_unit(design: Design, depth: int, by_area: Array) -> Array:
    """Rows by area, summed within each unit at a level."""
    return np.add.reduceat(by_area, run_starts(design.areas.units(depth)[0]))


def from_equations(regression: Regression, draws: Draws, depth: int | None, efficiency: float) -> Any:
    """By sale if `depth` is None, and otherwise by the units at that level."""
    count, design = len(draws["sigma"]), regression.design
    # The in-sample density has little Monte Carlo error, and so needs few draws.
    few = {name: values[..., :: max(1, count // 400)].copy() for name, values in draws.items()}
    if depth is None:

        def density(rows: Array) -> float:
            return _in_sample(regression.log_lik(few, rows))

        in_sample = sum(in_threads(density, regression.sale_blocks(few)))
        values = _smoothed(regression.held_out_sales(draws), len(design.y), count, efficiency)
        return _result(values, "sale", labels.sale_labels(design), count, in_sample)
    _, sold, names = sold_units(design, depth)
    (by_area,) = regression.area_totals(few, lambda residual, _, local: [regression.error_log_density(residual, local)])
    values = _smoothed(_in_blocks(regression.held_out_areas(draws, depth)[sold]), len(sold), count, efficiency)
    return _result(values, "area", names, count, _in_sample(_by_unit(design, depth, by_area)))


def in_order(design: Design, by_sale: Array) -> Iterator[Callable[[], tuple[Array, Array]]]:
    """Jobs for blocks of an array with a row a sale, in order of area."""
    return (partial(lambda rows: (rows, by_sale[rows]), design.order[block]) for block in blocks(*by_sale.shape))


@dataclasses.dataclass(frozen=True)
class Pointwise:
    """All that the criteria need of a program's own `log_lik`, in which nothing is integrated out."""

    held_out: Array
    in_sample: float
    by_area: Array

    @classmethod
    def of(cls, design: Design, jobs: Jobs, draws: int, efficiency: float) -> Pointwise:
        by_area, in_sample, lock = np.zeros((len(design.areas), draws)), [], Lock()

        def add(rows: Array, log_lik: Array) -> None:
            in_sample.append(_in_sample(log_lik))
            with lock:
                add_by_area(by_area, design.area[rows], log_lik)

        return cls(_smoothed(jobs, len(design.y), draws, efficiency, add), math.fsum(in_sample), by_area)

    def loo(self, design: Design, depth: int | None, efficiency: float) -> Any:
        draws = self.by_area.shape[1]
        if depth is None:
            return _result(self.held_out, "sale", labels.sale_labels(design), draws, self.in_sample)
        _, sold, names = sold_units(design, depth)
        log_lik = _by_unit(design, depth, self.by_area)[sold]
        values = _smoothed(_in_blocks(log_lik), len(sold), draws, efficiency)
        return _result(values, "area", names, draws, _in_sample(log_lik))
