"""The recommended model, from a list of columns."""

import time
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from pyhedonic import fitting, zoo
from pyhedonic.arrays import Array
from pyhedonic.errors import DataWarning, InputError, require_choice, warn
from pyhedonic.inputs import columns as checks
from pyhedonic.regressions.area import AreaRegression
from pyhedonic.results.fit import Fit
from pyhedonic.threads import serial_blas
from pyhedonic.valuation import steps as step_search
from pyhedonic.valuation.cleaning import Sales
from pyhedonic.valuation.recipe import Recipe, quoted
from pyhedonic.valuation.rolls import LOW_STEP
from pyhedonic.valuation.steps import STEP_NOTE

_PILOT_SALES, _DRAWS = 20_000, 150
# A price is a gross error if it is this many times, and this many of the usual errors, from the pilot's.
_GROSS, _GROSS_ERRORS = 5, 8
_GROSS_REASON = "the price is far from that of like sales"


def _pilot_residuals(recipe: Recipe, left: str) -> Array:
    rows = recipe.rows
    content = pd.util.hash_pandas_object(rows, index=False).to_numpy()
    sample = rows.iloc[np.argsort(content, kind="stable")[:_PILOT_SALES]]
    if len(sample) < len(rows):  # with the sales that make a rare column vary
        rare = [rows[name].drop_duplicates().index[:3] for name in recipe.sales.columns if sample[name].nunique() < 3]
        sample = rows.loc[sample.index.append(rare).unique()]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)
        formula = f"{left} ~ {' + '.join(recipe.pilot()) or 1}"
        regression = fitting.bind(zoo.Hedonic(errors="t"), formula, sample, None, area=None, drop_invalid=True)
    assert isinstance(regression, AreaRegression)
    with serial_blas():
        mode = regression.prefit.mode
        means = regression.named(*(values[:, None] for values in mode.means(mode.best)))
        X = regression.design.X.on(
            checks.take(rows, regression.design.formula.sale.columns, "sales", like=regression.design.known)
        )
        coef = np.r_[means["beta"], means["term_effects"]][:, 0]
        residual = np.log(rows[recipe.sales.price].to_numpy(dtype=float)) - X @ coef
    return residual - np.median(residual)


def _steps(recipe: Recipe, residual: Array) -> tuple[list[tuple[str, step_search.Step]], Array]:
    rows = recipe.rows
    names = [number.name for number in recipe.numbers if rows[number.name].dtype.kind != "M"]
    found, residual = step_search.find(
        {quoted(n): rows[n].to_numpy(dtype=float) for n in names} | recipe.ages, residual
    )
    texts = []
    for k, step in enumerate(found):
        # Cheap sales of the newest homes are of lots. Their step must end once the house stands.
        for age, years in recipe.ages.items():
            newest = any(age.endswith(f" - {name}") and sign == ">" for name, sign, _ in step.conditions)
            if newest and step.size < np.log(LOW_STEP) and np.mean(years[step.rows] < 0.5) > 0.8:
                residual = residual + step.size * (step.rows & (years > 0.5))
                step = found[k] = replace(
                    step, conditions=[*step.conditions, (age, "<", 0.5)], rows=step.rows & (years < 0.5)
                )
        parts = [f"{name} {sign} {np.format_float_positional(cut, 4, trim='-')}" for name, sign, cut in step.conditions]
        texts.append(f"I({parts[0]})" if len(parts) == 1 else f"I(({') & ('.join(parts)}))")
    return list(zip(texts, found, strict=True)), residual


def fit(
    sales: pd.DataFrame, *, price: str, date: str, columns: Sequence[str], areas: pd.DataFrame | None = None,
    area: str | Sequence[str] | None = None, parcel: str | None = None, method: str = "laplace",
    seed: int | None = None, **options: Any,
) -> Fit:  # fmt: skip
    """Fit our recommended model of the log price. Its `formula` and `model` are there to read, change and refit.

    Args:
        sales: one row a sale. Its coordinates, in `lon` and `lat`, `x` and `y` or a geometry, are found and used.
        price, date: their columns.
        columns: those that describe a home: numbers, flags or categories, which may have gaps.
        areas, area: the office's own neighbourhoods, if it has any, as in `ph.fit`.
        parcel: the column of parcel ids, to find sales that were recorded twice and to label results.
        method: "laplace", or "hmc" to confirm it, which takes far longer.
        **options: `draws`, `chains` and others of `ph.fit`.

    Duplicates, gross errors and sales with no price, date or place are not used. `fit.set_aside` lists them.
    """
    start = time.perf_counter()
    require_choice("method", method, ("hmc", "laplace"))
    if areas is not None and area is None:
        raise InputError("`areas` needs `area`, the column of area ids.")
    found = Sales.of(sales, price, date, checks.names(columns), areas, checks.names(area), parcel)
    recipe, left = Recipe(found), f"log({quoted(price)})"
    steps, residual = _steps(recipe, _pilot_residuals(recipe, left))
    gross = np.abs(residual) > max(np.log(_GROSS), _GROSS_ERRORS * stats.median_abs_deviation(residual, scale="normal"))
    found.set_aside(recipe.rows.index[gross], _GROSS_REASON)
    recipe, steps = Recipe(found), [(text, step) for text, step in steps if (step.rows & ~gross).sum() > 1]

    formula = f"{left} ~ {' + '.join(recipe.terms(residual[~gross], [text for text, _ in steps])) or 1}"
    noise = " + ".join(recipe.noise(residual[~gross], [text for text, step in steps if step.rows.sum() >= 30])) or None
    has_areas = bool(found.levels) and recipe.rows[found.levels[-1]].nunique() > 1
    model = (zoo.Multilevel if has_areas else zoo.Hedonic)(errors="skew-t", noise=noise)
    options = ({"draws": _DRAWS} if method == "laplace" else {}) | options
    rows, prepared = recipe.rows.set_axis(found.labels[recipe.rows.index]), time.perf_counter() - start
    result = fitting.fit(model, formula, rows, areas, area=area, method=method, seed=seed, drop_invalid=True, **options)

    design = result.regression.design
    found.set_aside(np.delete(recipe.rows.index, design.rows), _GROSS_REASON)
    if parcel:
        design.sales[parcel] = rows[parcel].iloc[design.rows].array
    unused = found.reasons != ""
    listed = found.table[unused].rename(columns={"reason": "recorded_reason"})
    result.set_aside = listed.assign(reason=found.reasons[unused]).set_axis(found.labels[unused])
    notes = [f"Set aside {unused.sum():,} of {len(unused):,} sales: {found.described}."] if unused.any() else []
    design.notes = (*map(warn, [*notes, *found.notes]), *design.notes)
    stepped = [
        f"The {s.rows.sum():,} sales with {text[1:]} fetch about {np.exp(s.size):.2g} {STEP_NOTE}." for text, s in steps
    ]
    seconds = result.record.seconds | {"prepare": result.record.seconds["prepare"] + prepared}
    result.record = replace(result.record, notes=(*stepped, *result.record.notes), seconds=seconds)
    return result
