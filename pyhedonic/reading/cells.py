"""Columns of text as the numbers and dates that people meant."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pyhedonic.errors import InputError, listing
from pyhedonic.inputs.kinds import TIME_ZONE

MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"]
# The apostrophe with which `ph.write` keeps a spreadsheet from running text.
_MARKED_AS_TEXT = r"^'('*\s*[=+\-@\t\r])"
_CURRENCY = r"[$€£¥₹]|USD|EUR|GBP"
_SPACE = "[ \u00a0\u202f\u2009'\u2019]"
_DAY_AND_MONTH = r"(\d{1,2})[/.-](\d{1,2})[/.-](\d{4}|\d{2})(?:[ T].*)?"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_PLAIN_DATE = (
    rf"(?i)(?:\d{{4}}[/.-]\d{{1,2}}[/.-]\d{{1,2}}|\d{{1,2}}[ -]{_MONTH}[ ,.-]+\d{{2,4}}|"
    rf"{_MONTH}\.? \d{{1,2}},? \d{{4}})"
    r"(?:[ T]\d.*)?"
)


def looks_like_a_value(cell: str) -> bool:
    """Whether a cell is a number or a date, and so no column's name."""
    return bool(re.fullmatch(rf"(?:{_CURRENCY}|[\s(+-])*\d[\d\s.,/:-]*\)?|{_PLAIN_DATE[4:]}", cell.strip()))


def _floats(text: pd.Series) -> pd.Series:
    return text.astype("string[pyarrow]").astype("float64[pyarrow]").astype(float)


def _as_numbers(text: pd.Series, decimal: str) -> pd.Series:
    """The values under one decimal mark, with NaN for text that is then no number."""
    if decimal == "." and text.str.fullmatch(r"-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?").all():
        return _floats(text)  # as programs write them, which spares the passes below
    group = "," if decimal == "." else r"\."
    whole = rf"(?:\d*|[1-9]\d{{0,2}}(?:{group}\d{{2,3}})*{group}\d{{3}}|\d{{1,3}}(?:{_SPACE}\d{{3}})+)"
    text = text.str.replace(_CURRENCY, "", regex=True).str.strip().str.replace("\u2212", "-")
    text = text.str.replace(r"^\((.*)\)$|^(.*\d)-$", r"-\1\2", regex=True).str.replace(r"^([+-]) +", r"\1", regex=True)
    valid = text.str.fullmatch(rf"[+-]?{whole}(?:[{decimal}]\d*)?(?:[eE][+-]?\d+)? ?%?") & text.str.contains(r"\d")
    digits = text.where(valid).str.replace(f"{group}|{_SPACE}|%", "", regex=True).str.replace(",", ".")
    return digits.where(~digits.str.fullmatch(r"[+-]?\.?[eE].*").fillna(False).astype(bool)).astype(float) / np.where(
        text.str.endswith("%"), 100, 1
    )


@dataclass(frozen=True)
class Column:
    """A column's distinct values, and each way to read them as numbers, by decimal mark."""

    name: str
    codes: np.ndarray
    text: pd.Series
    readings: dict[str, pd.Series]

    @classmethod
    def of(cls, cells: pd.Series, as_text: bool, true_numbers: Collection[str]) -> Column:
        codes, distinct = pd.factorize(cells.fillna(""))
        raw = pd.Series(distinct, dtype="string")
        text = raw.str.strip()
        text = text.where(~text.isin(MISSING))
        # An accountant's zero is a dash beside a currency sign, or one padded more than a separator's spaces explain.
        dash, numeric = text.str.fullmatch(rf"(?:{_CURRENCY})? *-").fillna(False), text
        if dash.any():
            padding = r" +- +" if text.str.contains(rf"{_CURRENCY}|\d,\d{{3}}").any() else r" +-  +"
            numeric = text.where(~dash, "0").where((text != "-").fillna(True) | raw.str.fullmatch(padding))
        numeric = numeric.dropna()
        # A sheet's true number such as 1.306 gets a fourth decimal, so that its point cannot be taken for thousands.
        numeric = numeric.where(~numeric.isin(true_numbers), numeric + "0")
        readings = {}
        if not as_text and not numeric.str.fullmatch(r"0\d+(?:[.,]\d+)?|\d{16,}").any():
            if numeric.str.fullmatch(r"-?\d+").all():
                readings = dict.fromkeys(".,", _floats(numeric))
            else:
                marks = [mark for mark in ".," if _as_numbers(numeric.head(20), mark).notna().all()]
                readings = {mark: v for mark in marks if (v := _as_numbers(numeric, mark)).notna().all()}
        return cls(
            str(cells.name),
            codes,
            text.str.replace(_MARKED_AS_TEXT, r"\1", regex=True),
            {mark: v.reindex(text.index) for mark, v in readings.items()},
        )

    def _numbers(self, decimal: str | None, vote: str | None, point_is_usual: bool) -> pd.Series:
        if len(self.readings) == 1 or self.readings["."].equals(self.readings[","]):
            return next(iter(self.readings.values()))
        doubtful = self.text[(self.readings["."] - self.readings[","]).abs() > 0]
        if decimal is None and doubtful.str.contains("[$£]").any():
            decimal = "."
        elif decimal is None and doubtful.str.contains(",").any():
            decimal = vote
        elif decimal is None and doubtful.str.contains("€|EUR").any():
            decimal = vote if vote == "," else None  # 178.000 € has no tenths of a cent
        elif decimal is None:
            decimal = (None if vote == "," else ".") if point_is_usual else vote
        if decimal is None:
            raise InputError(
                f"In {self.name!r}, {listing(doubtful, most=2)} could have decimals or thousands. Say which mark "
                "is the decimal one, with decimal='.' or decimal=',' (--decimal)."
            )
        return self.readings[decimal]

    def day_first(self) -> set[bool | None]:
        """The orders of day and month that fit every date here; empty if these are no such dates."""
        present = self.text.dropna()
        numeric = present.str.fullmatch(_DAY_AND_MONTH)
        if not numeric.any() or not present[~numeric].str.fullmatch(_PLAIN_DATE).all():
            return set()
        parts = present[numeric].str.extract(_DAY_AND_MONTH).astype(int)
        if (parts[0] == parts[1]).all():  # 01/01/2016 is the same date either way, and no evidence of the order
            return {None}
        return {first for first in (True, False) if parts[int(first)].max() <= 12}

    def _dates(self, day_first: bool | None) -> pd.Series | None:
        present, orders = self.text.dropna(), self.day_first()
        if not orders and not present.str.fullmatch(_PLAIN_DATE).all():
            return None
        if len(orders) == 2 and day_first is None:
            raise InputError(
                f"In {self.name!r}, dates such as {listing(present, most=2)} could have the day or the month first. "
                "Say which, with day_first=True or False (--day-first or --month-first)."
            )
        if orders:
            first = day_first if len(orders) == 2 else orders.pop()
            swapped = r"\2/\1/\3" if first else r"\1/\2/\3"
            present = present.str.replace(r"^(\d{1,2})[/.-](\d{1,2})[/.-](\d+)", swapped, regex=True)
        local = present.str.replace(TIME_ZONE, r"\1", regex=True)
        dates = pd.to_datetime(local.astype(object), format="mixed", errors="coerce")
        if len(
            future := present[(dates > pd.Timestamp.now() + pd.Timedelta(days=366)) & ~present.str.contains(r"\d{4}")]
        ):
            raise InputError(
                f"In {self.name!r}, the century of {listing(self.text[future.index], most=2)} is unclear. "
                "Write years in full."
            )
        return None if dates.isna().any() else dates.reindex(self.text.index)

    def values(
        self, decimal: str | None, vote: str | None, point_is_usual: bool, day_first: bool | None, as_text: bool
    ) -> pd.Series:
        distinct = None
        if self.readings:
            distinct = self._numbers(decimal, vote, point_is_usual)
            distinct = distinct.astype(np.int64) if ((distinct % 1 == 0) & (distinct.abs() < 2**53)).all() else distinct
        elif not as_text and self.text.str.lower().isin(["true", "false"]).all():
            distinct = (self.text.str.lower() == "true").astype(bool)
        elif not as_text:
            distinct = self._dates(day_first)
        distinct = (
            self.text.astype(object).where(self.text.notna(), np.nan).infer_objects() if distinct is None else distinct
        )
        return distinct.take(self.codes).reset_index(drop=True)


def _words(cells: pd.Series) -> np.ndarray:
    """The cells with no digit, or with a date that no calendar has, if they are few."""
    codes, distinct = pd.factorize(cells.fillna(""))
    text = pd.Series(distinct, dtype="string").str.strip()
    words = ~(
        text.isin(MISSING) | text.str.contains(rf"\d|^(?:{_CURRENCY})? *-$") | text.str.lower().isin(["true", "false"])
    )
    dated = text[text.str.fullmatch(r"\d{4}([/-])\d\d?\1\d\d?|\d\d?([/.-])\d\d?\2\d{4}")].astype(object)
    words[dated.index] = pd.to_datetime(dated, format="mixed", errors="coerce").isna()
    rows = words.to_numpy(dtype=bool)[codes]
    return rows & (rows.mean() < 0.2)


def typed(
    table: pd.DataFrame, text: list[str], unused: list[str], decimal: str | None, point_is_usual: bool,
    day_first: bool | None, true_numbers: Collection[str], named: Collection[str],
) -> pd.DataFrame:  # fmt: skip
    """Where a column alone is ambiguous, the file's other columns decide if they agree.

    In a `named` column, a few words among numbers or dates stay as they are, and the others are still read.
    """
    words = {
        name: found for name in table if name in named and name not in text and (found := _words(table[name])).any()
    }
    columns = [
        Column.of(cells.mask(words.get(name, np.zeros(len(cells), dtype=bool))), name in text, true_numbers)
        for name, cells in table.items()
    ]
    marks = {next(iter(column.readings)) for column in columns if len(column.readings) == 1}
    orders = {next(iter(order)) for column in columns if not column.readings and len(order := column.day_first()) == 1}
    orders -= {None}
    vote = marks.pop() if len(marks) == 1 else None
    day_first = orders.pop() if day_first is None and len(orders) == 1 else day_first
    values = {
        column.name: table[column.name].str.replace(_MARKED_AS_TEXT, r"\1", regex=True).reset_index(drop=True)
        if column.name in unused
        else column.values(decimal, vote, point_is_usual, day_first, column.name in text)
        for column in columns
    }
    for name, rows in words.items():
        values[name] = (
            values[name]
            .astype(str)
            .astype(object)
            .mask(values[name].isna())
            .mask(rows, table[name].str.strip().to_numpy(object))
        )
        values[name] = values[name].str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
    return pd.DataFrame(values).set_axis(table.index).rename(columns=lambda name: re.sub(_MARKED_AS_TEXT, r"\1", name))
