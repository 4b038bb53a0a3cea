"""Before rows are valued: their date, and which of them cannot be valued as they stand."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from pyhedonic.arrays import Array, any_of
from pyhedonic.errors import InputError
from pyhedonic.inputs import areas as area_input
from pyhedonic.inputs import columns, kinds
from pyhedonic.inputs import geometry as geo
from pyhedonic.inputs.design import Design
from pyhedonic.inputs.formulaic_compat import unwrapped
from pyhedonic.inputs.terms import TermMatrix
from pyhedonic.regressions.base import Regression

WHAT = "rows to value"
_FARTHEST = pd.Timedelta(days=20 * 366)


def time_columns(design: Design, needed: bool = True) -> list[str]:
    """Those that date a sale: of `trend`, `season` or a field of trends, or else the formula's one column of dates."""
    names = [
        name
        for expression in (*design.formula.sale.expressions, *design.formula.noise.expressions)
        for call in expression.calls("trend", "season", "field")
        for node in (call.args[2:] if call in expression.calls("field") else call.args[:1])
        for name in expression.columns(node)
    ]
    dates = [name for name in design.formula.sale_columns if design.known[name].dtype.kind == "M"]
    if not names and len(dates) == 1:
        names = dates
    if not names and needed:
        raise InputError("This needs a fit that follows the market. Add trend(date) to its formula.")
    return list(dict.fromkeys(names))


def as_date(value: Any, option: str = "as_of") -> pd.Timestamp:
    if re.match(r"\s*\d{4}", str(value)) and pd.notna(date := pd.to_datetime(str(value), errors="coerce")):
        return date.tz_localize(None)
    raise InputError(f"{option} is {value!r}. Give a date with its year first, as in '2024-01-31'.")


def dated(design: Design, table: pd.DataFrame, as_of: Any) -> pd.DataFrame:
    """The table with the fit's headers, and with every time term at one date if that is given."""
    table = design.named(table, WHAT)
    if as_of is None:
        return table
    date, dates = as_date(as_of), {}
    for name in time_columns(design):
        is_date, seen = design.known[name].dtype.kind == "M", design.known[name]
        if is_date and not seen.min() - _FARTHEST < date < seen.max() + _FARTHEST:
            raise InputError(f"as_of is {date:%Y-%m-%d}, over 20 years from the sales of {seen.max():%Y}. Check it.")
        dates[name] = date if is_date else date.year
    return table.assign(**dates)


def joined(faults: columns.Faults, status: Array) -> Array:
    """Each row's `status`, which is "ok" if it has no fault, with these faults before it."""
    status = np.array(status, dtype=object)
    for fault, rows in reversed(faults.items()):
        status[rows] = np.where(status[rows] == "ok", fault, f"{fault}; " + status[rows])
    return status


@dataclass
class Triage:
    """`table` has the columns that the fit reads, as their fitted kinds. `gaps` marks the cells that are of no use."""

    table: pd.DataFrame
    gaps: dict[str, Array] = field(default_factory=dict)
    faults: columns.Faults = field(default_factory=dict)

    def add(self, name: str, words: str, rows: Any) -> None:
        known = self.gaps.setdefault(name, np.zeros(len(self.table), dtype=bool))
        if (rows := np.asarray(rows) & ~known).any():
            self.gaps[name] = known | rows
            self.faults[f"{name} {words}"] = self.faults.get(f"{name} {words}", False) | rows

    def whole(self, names: list[str] | None = None) -> Array:
        """The rows with no gap, in these columns or in any."""
        gaps = [rows for name, rows in self.gaps.items() if names is None or name in names]
        return ~any_of(gaps, len(self.table))

    def convert(self, name: str, fitted: pd.Series | None) -> None:
        column = kinds.stored(self.table[name])
        self.add(name, "is missing", column.isna())
        for rows in columns.missing(column.to_frame()).values():
            self.add(name, "is missing", rows)
            column = kinds.stored(column.mask(rows))
        if fitted is not None:
            column = kinds.like(column, fitted)
            if fitted.dtype.kind in "biuf" and column.dtype.kind not in "biuf":
                column = pd.to_numeric(column.astype(object), errors="coerce")
                self.add(name, "is not a number", ~np.isfinite(column))
            elif fitted.dtype.kind == "M":
                if column.dtype.kind != "M":
                    column = pd.to_datetime(column.astype(str), format="ISO8601", errors="coerce")
                    self.add(name, "is not a date", column.isna())
                self.add(name, "is out of range", ~column.between(fitted.min() - _FARTHEST, fitted.max() + _FARTHEST))
        self.table[name] = column

    def _check_terms(self, terms: TermMatrix, known: pd.DataFrame) -> None:
        for expression in (e for e in terms.part.expressions if set(e.columns()) <= set(self.gaps)):
            nodes = list(expression.arithmetic())
            if expression.text in terms.coder.levels:
                nodes.append(expression.tree)
            for node in nodes:
                if not (rows := self.whole(names := expression.columns(node))).any():
                    continue
                bad, usable = (
                    np.zeros(len(rows), dtype=bool),
                    columns.take(self.table.loc[rows, names], names, WHAT, like=known),
                )
                if node is expression.tree and (levels := terms.coder.levels.get(expression.text)):
                    values = pd.Series(unwrapped(expression.factor(usable, terms.transforms)))
                    bad[rows], words = ~values.isin(levels), "has a new level"
                elif (numbers := np.asarray(expression.evaluate(node, usable))).dtype.kind == "f" and numbers.ndim == 1:
                    bad[rows], words = ~np.isfinite(numbers), "is out of range"
                for name in names if bad.any() else ():
                    self.add(name, words, bad)

    def _check_areas(self, design: Design, areas: pd.DataFrame | None) -> None:
        """A new area is no fault if its effect can come from the level above."""
        levels, needed, given = design.areas.levels, list(design.areas.table.columns), None
        if areas is not None:
            given = area_input.from_table(design.named(areas, "areas"), levels, [])
        placed, outside = area_input.placed(self.table, levels, [design.areas, *filter(None, [given])])
        self.table = placed
        self.add(levels[-1], "is unknown, since the location is missing or outside every area", outside)
        for level in levels:
            self.convert(level, None)
        new = self.whole(levels)
        new[new] = design.areas.locate(self.table[new])[:, -1] < 0
        if design.W is None and given is not None and needed:
            new[new] = given.locate(self.table[new])[:, -1] < 0
        elif design.W is None and set(needed) <= set(self.table.columns):
            new &= self.table[needed].isna().any(axis=1).to_numpy()
        self.add(levels[-1], "has a new level", new)

    @classmethod
    def of(cls, regression: Regression, table: pd.DataFrame, areas: pd.DataFrame | None, others: Any = ()) -> Triage:
        """`table` is `dated`. `others` are columns that the model reads beyond the formula's."""
        design, known = regression.design, regression.design.known
        names = [name for name in dict.fromkeys([*design.formula.sale_columns, *others]) if name not in design.borrowed]
        found = cls(table.copy(deep=False))
        found._check_areas(design, areas)
        columns.require_columns(found.table, names, WHAT)
        for name in (name for name in names if name not in design.areas.levels):
            found.convert(name, known[name])
        for k, most in zip(geo.degree_order(names, affixed=True) or (), (360, 90), strict=False):
            found.add(names[k], "is out of range", found.table[names[k]].abs() > most)
        for band in regression.bands:
            found.add(band, "is out of range", ~regression.admits(band, found.table[band].to_numpy(dtype=float)))
        for terms in (design.X, design.noise):
            found._check_terms(terms, known)
        return found

    def among_all_rows(self, valued: pd.DataFrame, rows: Array) -> pd.DataFrame:
        """Some rows' results among all the rows. The others have no value, and each has its faults in `status`."""
        result = valued.set_axis(np.flatnonzero(rows)).reindex(range(len(rows)))
        flags = {name: result[name].eq(True) for name in ("new_area", "extrapolated")}
        status = joined(self.faults, result["status"].fillna("ok").to_numpy(dtype=object))
        return result.assign(**flags, status=status).set_axis(self.table.index)
