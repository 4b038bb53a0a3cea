"""Marginal effects: move a column, predict again, and average the change over homes."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from pyhedonic.arrays import Array, at_most, blocks
from pyhedonic.errors import InputError, suggest
from pyhedonic.inputs.response import Response
from pyhedonic.regressions.area import AreaRegression
from pyhedonic.regressions.base import Draws, Regression
from pyhedonic.results import uninformed
from pyhedonic.results.labels import coordinate, with_chains
from pyhedonic.results.moves import Change, Move, Step, move_of, require_steps
from pyhedonic.results.targets import Targets

# The summary's percents average over this many sales at most. Changes in log price within a cell count as their mean.
_SALES, _CELL, _MOST_CELLS = 50_000, 0.001, 200


def _area_changes(targets: Targets, draws: Draws, move: Move) -> list[Array]:
    """For the start and each change: how far alpha is from the fitted one, by area, with every area moved."""
    regression, design = targets.regression, targets.regression.design
    if move.variable not in design.formula.area.columns:
        return []
    if targets.new.any():
        raise InputError(f"{move.variable!r} is an area term, and some homes are in new areas. Leave those out.")
    assert isinstance(regression, AreaRegression)
    change, now = Change(design.area_terms, targets.area_table, move), design.area_terms.on(targets.area_table)[:]
    shifts = [change.at(k)[change.group] - now[:, change.columns] for k in range(len(move.labels) + 1)]
    return [regression.alpha_change(draws, shift, change.columns) for shift in shifts]


def stock_effects(draws: Draws, seed: int, targets: Targets, move: Move) -> Array:
    """Percent and value, by change and draw."""
    regression, design = targets.regression, targets.regression.design
    response, by_area = design.formula.response, _area_changes(targets, draws, move)
    change = Change(design.X, targets.columns, move) if move.variable in design.formula.sale.columns else None
    coef = draws["coef"][change.columns if change else slice(0)]
    # Columns that are taken from one another must be centred alike.
    before = (
        design.X.on(targets.columns, design.formula.sale.reading(move.variable)) if change and move.levels else None
    )

    def fresh(terms: Any, rows: Array) -> Array:
        return uninformed.drawn(uninformed.of_terms(regression, draws, terms, terms.weights(rows)), seed)

    def shift(rows: Array, now: Any, setting: int) -> Array:
        """From the terms' columns as they are `now`, or else from the start; one row if all the rows shift alike."""
        total = np.zeros((1, len(draws["sigma"])))
        if change:
            groups = change.group[rows]
            moved = change.at(setting, groups) - (change.at(0, groups) if now is None else now)
            alike = not sparse.issparse(moved) and np.allclose(moved, moved[0], rtol=1e-9, atol=0)
            total = (moved[:1] if alike else moved) @ coef
            start = fresh(change.terms, change.rows(0, groups)) if now is None else fresh(before, rows)
            total = total + fresh(change.terms, change.rows(setting, groups)) - start
        if by_area:
            area = targets.units[rows, -1]
            total = total + by_area[setting][area] - (by_area[0][area] if setting else 0)
        return total

    def totals(rows: Array) -> Array:
        start = targets.values(draws, rows, seed)
        if move.levels:
            start += shift(rows, before.uncentred(rows) if before else None, 0)
        start, slope = regression.flooded(start, draws, targets.exposure[rows])
        price = response.invert(start)
        total, sums = price.sum(axis=0), []
        for setting in range(1, len(move.labels) + 1):
            step = shift(rows, None, setting)
            if len(step) == 1 and response.is_log and not response.inner.shift:
                percent = response.percent(step[0])
                sums.append([len(rows) * percent, total * percent / 100])
            else:
                gain = response.invert(start + step * slope) - price
                sums.append([100 * np.sum(gain / np.where(price > 0, price, np.nan), axis=0), gain.sum(axis=0)])
        return np.array(sums)

    return np.swapaxes(sum(part for _, part in targets.map(totals, draws)), 0, 1) / len(targets.table)


def marginal_effects(
    targets: Targets, effects: Callable[[Targets, Move], Array], posterior: xr.Dataset, names: list[str], step: Step,
    others: Sequence[str],
) -> xr.Dataset:  # fmt: skip
    """`others` are the columns that the model reads beyond the formula's."""
    design = targets.regression.design
    design.formula.response.require_invertible()
    known = list(dict.fromkeys([*design.formula.sale.columns, *design.formula.area.columns, *others]))
    names = list(dict.fromkeys(names))
    for name in names:
        if name in targets.regression.bands:
            raise InputError(f"{name!r} is a flooded share. Its effect comes from ph.flood.losses or ph.flood.curves.")
        if name in design.areas.levels and (targets.regression.latent_effects or design.area_terms.names):
            raise InputError(
                f"{name!r} names the areas, which differ by more than terms. Compare them by fit.area_table()."
            )
        if name not in known:
            raise InputError(f"No term of the formula reads a column {name!r}. {suggest(name, known)}")
    if not names:
        raise InputError("The formula has no term, so nothing has an effect.")
    require_steps(step, names)
    moves = [move_of(design, name, step) for name in names]
    percent, value = np.concatenate([effects(targets, move) for move in moves], axis=1)
    labels = [label for move in moves for label in move.labels]
    return xr.Dataset(
        {name: with_chains(v, posterior, variable=labels) for name, v in {"percent": percent, "value": value}.items()},
        {"per": ("variable", coordinate([per for move in moves for per in move.per]))},
        {"units": design.formula.response.name},
    )


def _mean_percent(response: Response, change: Change, k: int, weight: Array, coef: Array) -> Array:
    """Under a log, a home's percent does not depend on its price, and so like changes can be taken together.

    They are sorted into a grid by their size at the mean coefficients, and at two draws.
    """
    pieces = blocks(change.groups, min(len(coef), 256))
    probes = np.c_[coef.mean(axis=1), coef[:, [0, -1]] - coef.mean(axis=1, keepdims=True)]
    sizes = np.concatenate([change.difference(k, rows) @ probes for rows in pieces]) / response.outer.factor
    cells = (sizes - sizes.min(axis=0)) // np.maximum(_CELL, np.ptp(sizes, axis=0) / _MOST_CELLS)
    bins = pd.factorize(np.ravel_multi_index(cells.astype(int).T, (_MOST_CELLS + 1,) * 3))[0]
    shares = sparse.csc_array((weight / weight.sum(), (bins, np.arange(len(bins)))))
    size = shares.sum(axis=1)
    means = sparse.diags_array(1 / size.clip(1e-300)) @ sum(
        shares[:, rows] @ change.difference(k, rows) for rows in pieces
    )
    return np.sum([size[rows] @ response.percent(means[rows] @ coef) for rows in blocks(len(size), coef.shape[1])], 0)


def quoted_percents(regression: Regression, draws: Draws) -> dict[str, tuple[Array, str, str]]:
    """For the summary's rows: draws of the percent, its step, and the column that moves.

    A column with spillovers, or one that cannot be moved, has none.
    """
    design, found = regression.design, {}
    sales = design.sales.iloc[at_most(design.order, _SALES)]
    sides = {
        "beta": (design.X, sales, np.ones(len(sales)), draws["coef"], design.formula.area),
        "gamma": (design.area_terms, design.areas.table, regression.moments.n, draws.get("gamma"), design.formula.sale),
    }
    for name, (terms, table, weight, coef, other) in sides.items():
        for variable in (v for v in terms.part.columns if v not in other.columns):
            with suppress(InputError), np.errstate(over="ignore"):
                terms.require_rowwise(design.sales if name == "beta" else table)
                move = move_of(design, variable, quoted=True)
                if not any(move.rows):
                    continue
                change = Change(terms, table, move)
                if coef is None or (name == "gamma" and regression.spills[change.columns].any()):
                    continue
                by_group = np.bincount(change.group, weight)
                for k, row in ((k, row) for k, row in enumerate(move.rows) if row):
                    percent = _mean_percent(design.formula.response, change, k, by_group, coef[change.columns])
                    found[f"{name}[{row}]"] = percent, move.per[k], variable
    return found
