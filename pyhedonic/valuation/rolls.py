"""The roll: every parcel's value at one date, with its gaps filled from like homes nearby."""

import ast
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from pyhedonic.arrays import Array, at_most
from pyhedonic.errors import InputError
from pyhedonic.inputs import columns
from pyhedonic.inputs.areas import WHOLE
from pyhedonic.inputs.formula import Part
from pyhedonic.results import triage
from pyhedonic.results.arguments import of_one_fit
from pyhedonic.results.fit import Fit
from pyhedonic.results.triage import Triage
from pyhedonic.valuation.cleaning import no_year
from pyhedonic.valuation.likeness import Likeness, coordinates

# A gap is filled this many times, from the homes at these ranks of likeness. The far ones keep its spread honest.
_RANKS = np.array([0, 1, 2, 4, 7, 12, 24, 60])
_MOST_DONORS = 50_000
# A parcel is doubtful if a condition such as I(year_built > 2020) multiplies its value by less than this.
LOW_STEP = 0.5


def require_valuation(fit: Fit, purpose: str) -> None:
    fit.draws_for(purpose)
    if not fit.regression.design.formula.response.is_proportional or fit.regression.bands:
        raise InputError(f"{purpose} needs an area model of a log price. Fit log(price), or use ph.valuation.fit.")


def valuation_date(fit: Fit, as_of: Any) -> Any:
    """By default, that of the last sale; None for a fit with no term in time."""
    design = fit.regression.design
    times = triage.time_columns(design, needed=as_of is not None)
    return triage.as_date(design.known[times[0]].max() if as_of is None else as_of) if times else None


def likeness(fit: Fit, homes: pd.DataFrame, prices: Any, dates: bool = False) -> Likeness:
    design = fit.regression.design
    names = dict.fromkeys([*design.formula.sale_columns, *design.areas.levels])
    unused = [WHOLE, *design.borrowed, *([] if dates else triage.time_columns(design, needed=False))]
    area = None if design.areas.levels == [WHOLE] else design.areas.levels[-1]
    return Likeness(homes[[name for name in names if name not in unused]], np.log(np.asarray(prices)), area)


@dataclass
class Filled:
    """`copies` has the rows that are `filled`, each several times on end, with its gaps taken from another home."""

    found: Triage
    whole: Array
    filled: Array
    copies: pd.DataFrame

    @classmethod
    def of(cls, fit: Fit, parcels: pd.DataFrame, as_of: Any) -> Filled:
        design = fit.regression.design
        found = Triage.of(fit.regression, triage.dated(design, parcels, as_of), None)
        names = [name for name in found.gaps if name in design.known]
        for name in (name for name in names if name not in (*design.areas.levels, *coordinates(names))):
            if (known := design.known[name]).dtype.kind in "if":  # as offices mark an unknown size or year
                marked = ((found.table[name] <= 0) & (known.min() > 0)) | no_year(found.table[name], known)
                found.add(name, "is out of range", marked)
        whole, table = found.whole(), found.table[list(found.gaps)]
        if whole.all() or not (fit.has_sales or whole.sum() > len(_RANKS)):
            return cls(found, whole, np.zeros(len(whole), dtype=bool), table[:0])
        if fit.has_sales:
            like = likeness(fit, design.sales, design.formula.response.invert(design.y))
        else:
            donors = table.iloc[at_most(np.flatnonzero(whole), _MOST_DONORS)]
            like = likeness(fit, donors, fit.predict(donors, as_of=as_of)["median"])
        rows = pd.DataFrame({name: table[name][~whole].mask(found.gaps[name][~whole]) for name in table})
        filled, placed = ~whole, np.isfinite(like.located(rows)).all(axis=1)
        filled[filled] = placed
        if not placed.any():
            return cls(found, whole, filled, table[:0])
        donor, copies = (
            like.nearest(rows[placed], _RANKS).ravel(),
            rows[placed].iloc[np.arange(placed.sum()).repeat(len(_RANKS))],
        )
        copies = copies.reset_index(drop=True)
        for name in (name for name in like.homes if found.gaps[name][filled].any()):
            kind = like.homes[name].dtype if like.homes[name].dtype.kind in "fM" else object
            copies[name] = (
                copies[name].astype(kind).fillna(like.homes[name].iloc[donor].reset_index(drop=True).astype(kind))
            )
        return cls(found, whole, filled, copies)

    def stand_ins(self) -> tuple[pd.DataFrame, Array]:
        """The whole rows and then the copies, and the position of the row that each stands for."""
        parts = [self.found.table[self.whole][list(self.found.gaps)], self.copies]
        rows = pd.concat([part for part in parts if len(part)] or parts[:1], ignore_index=True)
        return rows, np.r_[np.flatnonzero(self.whole), np.flatnonzero(self.filled).repeat(len(_RANKS))]


def _pooled(copies: pd.DataFrame, prob: float) -> pd.DataFrame:
    """One result for each row from those of its copies, by Rubin's rules in log price."""
    count = len(_RANKS)
    median, lower, upper = (np.log(copies[name].to_numpy()).reshape(-1, count) for name in ("median", "lower", "upper"))
    between = special.ndtri((1 + prob) / 2) ** 2 * (1 + 1 / count) * median.var(axis=1, ddof=1)
    below, above = (np.sqrt(np.mean((end - median) ** 2, axis=1) + between) for end in (lower, upper))
    middle, result = median.mean(axis=1), copies[::count].copy()
    result[["median", "lower", "upper"]] = np.exp(np.c_[middle, middle - below, middle + above])
    return result.assign(mean=copies["mean"].to_numpy().reshape(-1, count).mean(axis=1)) if "mean" in copies else result


def _predicted(fit: Fit, homes: pd.DataFrame, prob: float, date: Any) -> pd.DataFrame:
    """With a status for each home in a group that sold far under like ones, which may be no sales of such homes."""
    design, result, faults = fit.regression.design, fit.predict(homes, prob=prob, as_of=date), {}
    for step in (e for e in design.formula.sale.expressions if e.calls("I")):
        own = design.X.columns_of(Part([(step.text,)], [], []))
        if len(own) == 1 and any(isinstance(node, ast.Compare) for node in ast.walk(step.tree)):
            factor = np.exp(fit.draws_for("A roll")["coef"][own].mean() / design.formula.response.outer.factor)
            if factor < LOW_STEP:
                table = columns.take(triage.dated(design, homes, date), step.columns(), "parcels", like=design.known)
                names = " and ".join(name for name in step.columns() if design.known[name].dtype.kind != "M")
                fault = f"{names} puts it among sales at {factor:.0%} of the usual price"
                faults[fault] = np.asarray(step.evaluate(step.tree, table)) == 1
    return result.assign(status=triage.joined(faults, result["status"].to_numpy(dtype=object))) if faults else result


@of_one_fit
def roll(fit: Fit, parcels: pd.DataFrame, as_of: Any = None, prob: float = 0.9) -> pd.DataFrame:
    """`Fit.predict`'s columns for every parcel, as of one date: by default, that of the last sale.

    A cell that is missing, or that the fit cannot use, is filled from like homes nearby, and the interval widens by
    how much those differ. `filled` marks such a row, and `status` names the columns. Only a parcel that has neither
    coordinates nor a known area gets no value. The like homes are the fit's sales or, if it was saved without them,
    the other parcels.
    """
    require_valuation(fit, "A roll")
    date = valuation_date(fit, as_of)
    rows = Filled.of(fit, parcels, date)
    if not (valued := rows.whole | rows.filled).any():
        return fit.predict(rows.found.table, as_of=date, invalid="flag").assign(filled=False)
    parts = [_predicted(fit, rows.found.table[rows.whole], prob, date)] if rows.whole.any() else []
    parts += [_pooled(_predicted(fit, rows.copies, prob, date), prob)] if rows.filled.any() else []
    order = np.argsort(np.r_[np.flatnonzero(rows.whole), np.flatnonzero(rows.filled)])
    return rows.found.among_all_rows(pd.concat(parts).iloc[order], valued).assign(filled=rows.filled)
