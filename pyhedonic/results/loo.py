"""Leave-one-out cross-validation, by sale or by area, as ArviZ's own result."""

import dataclasses
import warnings
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from pyhedonic.algebra.sums import add_by_area
from pyhedonic.arrays import Array, blocks, run_starts
from pyhedonic.errors import DataWarning, InputError
from pyhedonic.inputs.design import Design
from pyhedonic.problems.base import Draws, Problem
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


def _result(jobs: Jobs, dim: str, names: Array, draws: int, efficiency: float, in_sample: float) -> Any:
    if draws < 100:
        raise InputError(f"LOO needs at least 100 draws in all, and this fit has {draws}. Ask for more.")
    if len(names) < 2:
        raise InputError(f"All the sales are in one {dim}, so none would be left to predict from. Use by='sale'.")

    def work(job: Callable[[], tuple[Any, Array]]) -> tuple[Any, Array]:
        rows, log_lik = job()
        return rows, psis.leave_one_out(log_lik, efficiency)

    values = np.empty((2, len(names)))
    for rows, part in in_threads(work, jobs):
        values[:, rows] = part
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
    return (partial(lambda rows: (rows, log_lik[rows].copy()), rows) for rows in blocks(*log_lik.shape))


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


def from_equations(problem: Problem, draws: Draws, depth: int | None, efficiency: float) -> Any:
    """By sale if `depth` is None, and otherwise by the units at that level."""
    count, design = len(draws["sigma"]), problem.design
    # The in-sample density has little Monte Carlo error, and so needs few draws.
    few = {name: values[..., :: max(1, count // 400)].copy() for name, values in draws.items()}
    if depth is None:

        def density(rows: Array) -> float:
            return _in_sample(problem.error_log_density(problem.residuals(few, rows)[0], few))

        in_sample = sum(in_threads(density, problem.sale_blocks(few)))
        return _result(problem.held_out_sales(draws), "sale", labels.sale_labels(design), count, efficiency, in_sample)
    _, sold, names = sold_units(design, depth)
    (by_area,) = problem.area_totals(few, lambda residual, _: [problem.error_log_density(residual, few)])
    jobs = _in_blocks(problem.held_out_areas(draws, depth)[sold])
    return _result(jobs, "area", names, count, efficiency, _in_sample(_by_unit(design, depth, by_area)))


def from_log_lik(design: Design, log_lik: Array, depth: int | None, efficiency: float) -> Any:
    """The same from a program's own `log_lik`, in which nothing is integrated out."""
    dim, names = "sale", labels.sale_labels(design)
    if depth is not None:
        dim, (_, sold, names) = "area", sold_units(design, depth)
        by_area = np.zeros((len(design.areas), log_lik.shape[1]))
        add_by_area(by_area, design.area[design.order], log_lik[design.order])
        log_lik = _by_unit(design, depth, by_area)[sold]
    return _result(_in_blocks(log_lik), dim, names, log_lik.shape[1], efficiency, _in_sample(log_lik))
