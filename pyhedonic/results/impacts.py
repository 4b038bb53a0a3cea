"""Direct, indirect and total impacts of the areas' columns (LeSage and Pace 2009)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse

from pyhedonic.arrays import Array, blocks
from pyhedonic.errors import InputError, require_choice
from pyhedonic.inputs import columns
from pyhedonic.inputs.design import Design
from pyhedonic.limits import require_within
from pyhedonic.regressions.area import AreaRegression
from pyhedonic.regressions.base import Draws, Regression
from pyhedonic.results.labels import coordinate, with_chains
from pyhedonic.results.moves import Change, Move, Step, is_own_term, move_of, require_steps


def _chosen(design: Design, terms: Sequence[str] | None, step: Step) -> dict[str, tuple[Move, int]]:
    """The changes by label. Each is known by that, by its column, and by the name of its coefficient."""
    require_steps(step, design.formula.area.columns)
    changes, names = {}, dict[str, list[str]]()
    for variable in design.formula.area.columns:
        move = move_of(design, variable, step, quoted=True, of_areas=True)
        for k, (label, row) in enumerate(zip(move.labels, move.rows, strict=True)):
            shown = row if row and is_own_term(design, move) else label
            changes[shown] = move, k
            for name in dict.fromkeys(filter(None, (shown, label, row, variable))):
                names.setdefault(name, []).append(shown)
    for name in columns.names(terms):
        require_choice("terms", name, names)
    return {label: changes[label] for name in columns.names(terms) for label in names[name]} or changes


def _through_sale_terms(
    regression: Regression, draws: Draws, move: Move, k: int, shares: Array | None
) -> Array | float:
    """Where sale terms read the area's column too: the mean change for its sales or, if it has none, for all."""
    design, n = regression.design, regression.moments.n
    if move.variable not in design.borrowed or move.variable not in design.formula.sale.columns:
        return 0.0
    change = Change(design.X, design.sales, move)
    counts = sparse.csc_array((np.ones(len(design.y)), (design.area, change.group)), shape=(len(n), change.groups))
    total: Any = sum(counts[:, rows] @ change.difference(k, rows) for rows in blocks(change.groups, 256))
    sums = total @ draws["coef"][change.columns]
    means = np.where(n[:, None] > 0, sums / n.clip(1)[:, None], sums.sum(axis=0) / n.sum())
    return means if shares is None else (shares @ means)[None]


def impacts(
    regression: Regression, draws: Draws, posterior: xr.Dataset, over: str, percent: bool, terms: Sequence[str] | None,
    step: Step,
) -> xr.Dataset:  # fmt: skip
    design, response = regression.design, regression.design.formula.response
    require_choice("over", over, ("areas", "sales", "each"))
    if not isinstance(regression, AreaRegression) or not design.area_terms.names:
        raise InputError("Impacts are those of area terms, and this formula has none. Add some after a '|'.")
    if percent and not response.is_proportional:
        raise InputError("Impacts in percent need a log response, such as log(price). Use fit.marginal_effects.")
    design.area_terms.require_rowwise(design.areas.table)
    chosen, size, count = _chosen(design, terms, step), len(design.areas), len(draws["sigma"])
    shares = {"areas": np.full(size, 1 / size), "sales": regression.moments.n / len(design.y)}.get(over)
    if shares is None:
        require_within("values in one result", 3 * len(chosen) * size * count)

    def of(move: Move, k: int) -> Array:
        try:
            change = Change(design.area_terms, design.areas.table, move)
        except InputError:
            if terms or design.area_terms.outdated:
                raise
            return np.full((2, size if shares is None else 1, count), np.nan)
        shift = change.difference(k)[change.group]
        through_alpha = [regression.alpha_change(draws, shift, change.columns, shares, own) for own in (True, False)]
        return np.array(through_alpha) + _through_sale_terms(regression, draws, move, k, shares)

    direct, total = np.swapaxes([of(*change) for change in chosen.values()], 0, 1)
    parts = {"direct": direct, "indirect": total - direct, "total": total}
    axes = {"area_term": list(chosen)} | ({"area": design.areas.ids} if shares is None else {})
    with np.errstate(over="ignore"):
        parts = {name: response.percent(values) if percent else values for name, values in parts.items()}
    return xr.Dataset(
        {name: with_chains(v if shares is None else v[:, 0], posterior, **axes) for name, v in parts.items()},
        {"per": ("area_term", coordinate([move.per[k] for move, k in chosen.values()]))},
        {"units": f"percent of {response.name}" if percent else response.expression.text},
    )
