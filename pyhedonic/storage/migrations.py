"""Bringing what older formats hold up to the current one."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pyhedonic.errors import InputError
from pyhedonic.inputs import arithmetic, formulaic_compat, pooled, terms
from pyhedonic.inputs.formula import Formula, Part


def _require_no_hole(tree: xr.DataTree) -> None:
    """Format 1 has no checksum. What a bad disk or copy leaves is a run of zeros, and no draw or price is zero."""
    for variable in [*tree["posterior"].data_vars.values(), tree["sample_stats"]["lp"], tree["observed_data"]["y"]]:
        values = variable.to_numpy()
        if np.count_nonzero(values == 0) >= 64 and len(np.unique(values)) > np.count_nonzero(values) / 2 > 0:
            raise ValueError(f"part of {variable.name} is blank")


def _terms(text: str, side: int, part: Part, state: dict[str, Any], table: pd.DataFrame) -> dict[str, Any]:
    """In format 1, formulaic evaluated the terms: whole numbers wrapped round, and some transforms shared or lost
    their state. Where that gave other columns than today's, the fit keeps those, and cannot value other rows.
    """

    def letters(key: str) -> str:
        return "".join(filter(str.isalnum, key))

    # formulaic keyed a transform's state by its text, with the odd characters of backticked names replaced.
    learned = {letters(key): value for key, value in state["transforms"].items()}
    keys = [e.source(call, "`") for e in part.expressions for call in e.calls(*arithmetic.STATEFUL)]
    current = state | {"transforms": {key: state["transforms"].get(key, learned.get(letters(key), {})) for key in keys}}

    def columns(rows: pd.DataFrame) -> formulaic_compat.Coded:
        functions: dict[str, Any] = arithmetic.MATHS | arithmetic.SMOOTHS
        return formulaic_compat.as_in_format_1(text, side, state, rows, functions)

    def outdated(old: formulaic_compat.Coded) -> dict[str, Any]:
        return current | {"outdated": (old.values.toarray(), old.names, old.terms)}

    def is_unchanged(rows: pd.DataFrame) -> bool:
        try:
            old, new = (terms.restore(part, known, rows) for known in (outdated(columns(rows)), current))
        except InputError:
            return False
        return old.names == new.names and np.allclose(old[:], new[:], rtol=1e-9, atol=0)

    # A second set of rows shows a term that depended on the rows beside it.
    numbers = table[part.columns].select_dtypes("number").to_numpy()
    sample = np.unique(np.r_[: len(table) : 1 + len(table) // 5000, numbers.argmin(axis=0), numbers.argmax(axis=0)])
    with warnings.catch_warnings(action="ignore"):
        if is_unchanged(table.iloc[sample]) and is_unchanged(table.iloc[sample[1::3]]):
            return current
        return outdated(columns(table))


def from_format_1(saved: dict[str, Any], formula: Formula, tree: xr.DataTree) -> dict[str, Any]:
    _require_no_hole(tree)
    sales, areas = saved["sales"], saved["areas"][1]
    return saved | {
        "sale_terms": _terms(formula.text, 0, formula.sale, saved["sale_terms"], sales),
        "area_terms": _terms(formula.text, 1, formula.area, saved["area_terms"], areas),
        "carried": tuple(name for name in areas if name in sales and name not in formula.sale.columns),
    }


def from_format_2(saved: dict[str, Any]) -> dict[str, Any]:
    """`re` had a state of its own, as it had in format 1, and there was no noise formula."""
    for state in saved["sale_terms"]["transforms"].values():
        if isinstance(state, dict) and state.get("kind") == "levels":
            state |= {"groups": {0: state.pop("levels")}, "centre": None}
            state["keys"] = [pooled.Levels(state).entries(np.arange(len(state["mean"]))[:, None])[0].key]
    return saved | {"noise_terms": {"transforms": {}, "levels": {}, "keep": {}}, "neighbours": None}
