"""An office's sales as the recipe takes them: with the unusable ones set aside, and the gaps in the others filled."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from pyhedonic.arrays import Array
from pyhedonic.errors import InputError, listing
from pyhedonic.inputs import areas as area_input
from pyhedonic.inputs import columns, kinds
from pyhedonic.inputs import geometry as geo
from pyhedonic.inputs.columns import Faults
from pyhedonic.inputs.smooths import require_dates
from pyhedonic.results.triage import Triage
from pyhedonic.valuation.likeness import Likeness, coordinates

_FEWEST, _DONORS = 50, 7
_RECORDED_AGAIN = pd.Timedelta(days=31)


def _far(values: Array, least: float = 0.0) -> Array:
    """Beyond the middle 96% by several times its width."""
    low, high = np.nanquantile(values, [0.02, 0.98])
    return np.abs(values - (low + high) / 2) > 5 * max(high - low, least)


def no_year(values: pd.Series, sold: pd.Series) -> Array:
    """Where a column of years has a mark such as 9999."""
    low, high = sold[sold > 0].quantile([0.02, 0.95])
    return ((values > 2200) & (low > 1500 and 1930 < high < 2100)).to_numpy()


def _read(found: Triage, name: str, labels: pd.Index, is_date: bool) -> None:
    """Text that is mostly numbers or dates becomes those, with gaps for the rest. A few codes stay levels."""
    column = found.table[name]
    words = column.dropna()
    if is_date:
        dates = pd.to_datetime(column.astype(str), format="ISO8601", errors="coerce")
        if dates.notna().sum() > 0.8 * len(words):
            found.add(name, "is not a date", dates.isna())
            found.table[name] = kinds.stored(dates)
        return
    numeric = columns.looks_numeric(words)
    if not len(words) or words.str.match(r"0\d").any() or numeric.mean() <= (0.5 if words.nunique() > 20 else 0.9):
        return
    numbers = pd.to_numeric(column, errors="coerce")
    if (punctuated := (numbers.isna() & column.notna() & columns.looks_numeric(column)).to_numpy()).any():
        columns.require_numeric(column.set_axis(labels)[punctuated])
    found.add(name, "is not a number", numbers.isna())
    found.table[name] = numbers


@dataclass
class Sales:
    """`table` has every row, on its position. `reasons` is empty for those in use. `columns` describe the homes."""

    table: pd.DataFrame
    labels: pd.Index
    price: str
    date: str
    place: list[str]
    levels: list[str]
    parcel: str | None
    columns: list[str]
    reasons: Array
    notes: list[str] = field(default_factory=list)

    @property
    def used(self) -> pd.DataFrame:
        return self.table[self.reasons == ""]

    def set_aside(self, positions: Array | pd.Index, reason: str) -> None:
        rows = np.arange(len(self.table))[positions]
        self.reasons[rows[self.reasons[rows] == ""]] = reason
        if (left := np.count_nonzero(self.reasons == "")) < _FEWEST:
            raise InputError(
                f"A valuation needs {_FEWEST} usable sales, and {left} of {len(self.table):,} are: "
                f"{self.described or 'bring more'}."
            )

    @property
    def described(self) -> str:
        faults = {reason: self.reasons == reason for reason in dict.fromkeys(self.reasons) if reason}
        return columns.describe(faults, self.labels)

    def leave_out(self, name: str, why: str) -> None:
        self.columns.remove(name)
        self.notes.append(f"Left out {name!r}, which {why}.")

    def _set_aside_duplicates(self) -> None:
        rows = self.used
        if self.parcel:
            rows = rows[rows[self.parcel].notna()].sort_values(self.date, kind="stable")
            again = rows.groupby([self.parcel, self.price], observed=True)[self.date].diff() <= _RECORDED_AGAIN
            self.set_aside(rows.index[again], "the sale is a duplicate")
            rows = self.used[self.used[self.parcel].isna()]
        if self.place or len(self.columns) > 3:  # or else like homes would pass for one
            self.set_aside(rows.index[rows.duplicated()], "the sale is a duplicate")

    def _fill_areas(self, gaps: Faults) -> Faults:
        """A sale with coordinates and no area gets that of the nearest sale. The gaps that are left."""
        lacking, placed = np.any([*gaps.values()], axis=0), self.table[self.place].notna().all(axis=1).to_numpy()
        donors, filled = self.table[placed & ~lacking], placed & lacking
        if not (filled.any() and len(donors)):
            return gaps
        like = Likeness(donors[self.place], np.zeros(len(donors)), None)
        nearest = like.nearest(self.table.loc[filled, self.place], np.arange(1))[:, 0]
        for level in self.levels:
            self.table.loc[filled, level] = donors[level].iloc[nearest].array
        described = columns.describe({f"{self.levels[-1]!r} is missing": filled}, self.labels)
        self.notes.append(f"Filled from the nearest sale: {described}.")
        return {level: rows & ~filled for level, rows in gaps.items()}

    def _fill(self) -> None:
        """Each gap gets the middle or the commonest value among like homes nearby."""
        for name in list(self.columns):
            column = self.table[name]
            if column.dtype.kind in "if" and (marked := no_year(column, column)).any():
                self.table[name] = column = column.mask(marked)
            few = max(10, len(column) / 200)
            if column.dtype.kind in "if" and (column.dropna() > 0).mean() > 0.9 and (column <= 0).sum() < few:
                low, middle = column[column > 0].quantile([0.01, 0.5])
                if low > middle / 20 and middle > 20:  # a size or a year, for which a zero stands for a gap
                    self.table[name] = column.mask(column <= 0)
            if (share := self.used[name].isna().mean()) > 0.7:
                self.leave_out(name, f"{share:.0%} of the sales lack")
        rows, area = self.used, self.levels[-1] if self.levels else None
        gaps = {name: gap for name in self.columns if (gap := rows[name].isna().to_numpy()).any()}
        whole = [name for name in [*self.place, *self.levels, *self.columns] if name not in gaps]
        for name, gap in gaps.items():
            like = Likeness(rows.loc[~gap, whole], np.log(rows.loc[~gap, self.price].to_numpy()), area)
            lacking = rows.loc[gap, whole]
            placed = np.isfinite(like.located(lacking)).all(axis=1)
            codes, values = pd.factorize(rows.loc[~gap, name], sort=True)
            chosen = np.tile(np.quantile(codes, np.linspace(0.1, 0.9, _DONORS), method="lower"), (len(lacking), 1))
            if placed.any():
                chosen[placed] = np.sort(codes[like.nearest(lacking[placed], np.arange(_DONORS))], axis=1)
            commonest = (chosen[:, :, None] == chosen[:, None]).sum(axis=2).argmax(axis=1)
            which = _DONORS // 2 if rows[name].dtype.kind in "ifM" else commonest
            self.table.loc[lacking.index, name] = values[chosen[np.arange(len(lacking)), which]]
        if gaps:
            faults = {f"{name!r} is missing or unusable": gap for name, gap in gaps.items()}
            self.notes.append(f"Filled from like homes nearby: {columns.describe(faults, self.labels[rows.index])}.")

    @classmethod
    def of(
        cls, sales: pd.DataFrame, price: str, date: str, names: Sequence[str], areas: pd.DataFrame | None,
        levels: list[str], parcel: str | None,
    ) -> Sales:  # fmt: skip
        given, ids = columns.require_table(sales, "sales"), [*levels, *columns.names(parcel)]
        if price in names:
            raise InputError(f"`columns` has the price itself, {price!r}. List only what describes a home.")
        given = given.set_axis(
            columns.headers_as(list(given.columns), [price, date, *names, *ids], "The sales"), axis=1
        )
        if not (place := coordinates([name for name in given.columns if isinstance(name, str)])):
            given = geo.with_coordinates(given, ["lon", "lat", "x", "y"])
            place = coordinates([name for name in given.columns if isinstance(name, str)])
        # In one letter case, so that the formula is the same however the file was saved.
        spelled = {name: name if name in (price, date, *ids) else name.casefold() for name in place}
        given, names = given.rename(columns=spelled), [spelled.get(name, name) for name in names]
        place = list(spelled.values())
        known = None if areas is None else area_input.from_table(areas, levels, [])
        given, outside = area_input.assign(area_input.with_id_columns(given, ids), known, levels)
        own = [name for name in dict.fromkeys(names) if name not in (date, *place, *ids)]
        everything = list(dict.fromkeys([price, date, *place, *ids, *own]))
        columns.require_columns(given, everything, "sales")

        found = Triage(pd.DataFrame(given[everything]).reset_index(drop=True))
        for name in everything:
            found.convert(name, None)
            found.table[name] = kinds.plain(found.table[name], is_id=name in ids)
            if name not in ids and kinds.is_text(found.table[name]):
                _read(found, name, given.index, name == date)
        table = found.table
        for name in (price, *place):
            columns.require_numeric(table[name])
        days = require_dates(table[date])
        result = cls(table, given.index, price, date, place, levels, parcel, own, np.full(len(table), "", dtype=object))
        faults = {
            f"{name!r} {words}": rows
            for name in (price, date, *place)
            for words in ("is missing", "is not a number", "is not a date")
            if (rows := found.faults.get(f"{name} {words}")) is not None
        } | outside
        gaps = {level: found.gaps[level] for level in levels}
        if place and levels and areas is None:
            gaps = result._fill_areas(gaps)
        faults |= {f"{level!r} is missing": rows for level, rows in gaps.items()}
        faults[f"{price!r} is not positive"] = table[price].to_numpy() <= 0
        for reason, rows in faults.items():
            result.set_aside(rows, reason)
        result.set_aside(_far(days, 365), f"{date!r} is far from the others")
        for name in place:
            result.set_aside(_far(table[name].to_numpy(dtype=float)), "the location is far from the others")
        result._set_aside_duplicates()
        result._fill()
        if ids_too := [
            name for name in own if table[name].dtype.kind not in "bifM" and table[name].nunique() > len(table) / 2
        ]:
            raise InputError(f"{listing(ids_too)} differs for most sales, as an id does. Remove it from `columns`.")
        return result
