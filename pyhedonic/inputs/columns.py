"""Checks on the columns of a user's table."""

import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from pyhedonic.arrays import Array
from pyhedonic.errors import InputError, listing, suggest
from pyhedonic.inputs import kinds
from pyhedonic.inputs.kinds import is_text

# What is wrong, such as "'price' is missing", and the rows where it is.
Faults = dict[str, Array]

ROUNDED = 1e-5  # for `differing`: a column that has been through a file or a smaller float
# What spreadsheets and statistical packages leave in a cell that has no value.
_PLACEHOLDERS = {".", "#VALUE!", "#N/A", "#DIV/0!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!"}
_NUMBER = r"(?i)\W*\d[\d\s.,']*\W*|true|false"


def require_table(table: object, what: str) -> pd.DataFrame:
    if not isinstance(table, pd.DataFrame):
        remedy = "Convert them with .to_pandas()." if hasattr(table, "to_pandas") else "Read a file with ph.read."
        raise InputError(f"The {what} must be a pandas DataFrame, not {type(table).__name__}. {remedy}")
    return table


def require_columns(table: pd.DataFrame, columns: Iterable[str], what: str) -> None:
    require_table(table, what)
    for column in columns:
        if column not in table.columns:
            raise InputError(f"The {what} have no column {column!r}. {suggest(column, table.columns)}")
        if isinstance(table[column], pd.DataFrame):
            raise InputError(f"The {what} have several columns named {column!r}. Rename or drop the others.")


def folded(name: object) -> str:
    """A header without its letter case, and with spaces as underscores."""
    return re.sub(r"[\s_]+", "_", str(name).strip().casefold())


def headers_as(labels: Sequence[object], wanted: Sequence[str], source: str) -> list[object]:
    """Headers that differ from a wanted name only in case, spaces or underscores take that name."""
    labels = list(labels)
    for name in wanted:
        alike = [k for k, label in enumerate(labels) if label == name] or [
            k for k, label in enumerate(labels) if folded(label) == folded(name) and label not in wanted
        ]
        if len(alike) > 1:
            raise InputError(f"{source} has several columns that could be {name!r}. Rename or remove the others.")
        labels = [name if k in alike else label for k, label in enumerate(labels)]
    return labels


def take(
    table: pd.DataFrame, columns: Iterable[str], what: str, ids: Collection[str] = (), like: pd.DataFrame | None = None
) -> pd.DataFrame:
    """The door: a copy of some columns, each as one of the plain kinds.

    `ids` keep their spelling, to be matched with a list of them. Columns that `like` has become its kinds.
    """
    columns = list(dict.fromkeys(columns))
    require_columns(table, columns, what)

    def converted(name: str) -> pd.Series:
        if like is not None and name in like:
            return kinds.like(table[name], like[name])
        return kinds.stored(table[name]) if name in ids else kinds.plain(table[name])

    return pd.DataFrame({name: converted(name) for name in columns}, index=table.index)


def missing(table: pd.DataFrame) -> Faults:
    """Empty cells, blank text, spreadsheets' errors and infinities, by column."""
    faults = {}
    for name, column in table.items():
        absent = column.isna()
        if is_text(column) or isinstance(column.dtype, pd.CategoricalDtype):
            texts = [value for value in column.unique() if isinstance(value, str)]
            absent |= column.isin([text for text in texts if not text.strip()])
            if marks := [text for text in texts if text.strip() in _PLACEHOLDERS]:
                faults[f"{name!r} has {listing(marks)} for a value"] = column.isin(marks).to_numpy()
        faults[f"{name!r} is missing"] = absent.to_numpy()
        if column.dtype.kind == "f":
            faults[f"{name!r} is infinite"] = np.isinf(column.to_numpy())
    return {fault: rows for fault, rows in faults.items() if rows.any()}


def without_placeholders(table: pd.DataFrame, kept: Array) -> pd.DataFrame:
    """Some rows. A column that was text only for the placeholders in the others becomes numbers."""
    rows = table.iloc[kept].copy()
    for name in (name for name, column in table.items() if is_text(column) and column.isin(_PLACEHOLDERS).any()):
        with suppress(ValueError):
            rows[name] = pd.to_numeric(rows[name])
    return rows


def describe(faults: Faults, index: pd.Index, unit: str = "row") -> str:
    counts = {fault: int(rows.sum()) for fault, rows in faults.items()}
    return "; ".join(
        f"{fault} in {count:,} {unit}{'s' if count > 1 else ''} ({listing(index[faults[fault]], count)})"
        for fault, count in counts.items()
    )


def refuse(faults: Faults, index: pd.Index, what: str) -> None:
    """Name the rows at fault, if there are any."""
    if faults:
        raise InputError(f"In the {what}, {describe(faults, index)}. Correct or remove those rows.")


def looks_numeric(column: pd.Series) -> Array:
    """Which rows of text hold a number, however it is punctuated."""
    codes, distinct = pd.factorize(column)
    return np.array([*(bool(re.fullmatch(_NUMBER, str(value))) for value in distinct), True])[codes]


def strays(column: pd.Series) -> str:
    """For a message: the cells that keep a column of text from being numbers."""
    odd = column[~looks_numeric(column)]
    if odd.empty:
        unread = pd.to_numeric(column.astype(str), errors="coerce").isna() & column.notna()
        return listing((column[unread] if unread.any() else column.dropna()).unique())
    return f"{listing(odd.unique())} (in row{'s' if len(odd) > 1 else ''} {listing(odd.index, len(odd))})"


def require_numeric(column: pd.Series) -> None:
    if column.dtype.kind not in "biuf":
        held = (
            f"{strays(column)} as text" if is_text(column) else f"{listing(column.dropna().unique())} as {column.dtype}"
        )
        raise InputError(
            f"{column.name!r} must hold numbers, but holds {held}. Correct or convert it, as with pandas.to_numeric."
        )


def complete(
    table: pd.DataFrame, columns: Iterable[str], what: str, ids: Collection[str] = (), like: pd.DataFrame | None = None
) -> pd.DataFrame:
    """As `take`, for columns in which nothing may be missing."""
    chosen = take(table, columns, what, ids, like)
    refuse(missing(chosen), table.index, what)
    for name in chosen.columns.intersection([] if like is None else like.columns):
        assert like is not None
        if like[name].dtype.kind in "biuf":
            require_numeric(chosen[name])
        elif like[name].dtype.kind == "M" and chosen[name].dtype.kind != "M":
            raise InputError(f"{name!r} must hold dates, as when fitted. {kinds.AS_DATES}")
    return chosen


def numbers(table: pd.DataFrame, columns: Iterable[str], what: str) -> Array:
    """Columns that must be finite numbers throughout, as a matrix."""
    chosen = complete(table, columns, what)
    for _, column in chosen.items():
        require_numeric(column)
    return chosen.to_numpy(dtype=float)


def names(given: str | Iterable[str] | None) -> list[str]:
    """An option that takes no column, one or several, as a list."""
    return [] if given is None else [given] if isinstance(given, str) else list(given)


def shares(table: pd.DataFrame, columns: Iterable[str], what: str) -> Array:
    """Columns that must lie between 0 and 1, as a matrix."""
    columns = list(columns)
    values = numbers(table, columns, what)
    for name, column in zip(columns, values.T, strict=True):
        if (outside := (column < 0) | (column > 1)).any():
            fault = f"{name!r} is outside [0, 1], with values such as {column[outside][0]:.17g},"
            raise InputError(f"{describe({fault: outside}, table.index)}. Give shares: divide percentages by 100.")
    return values


def positive(table: pd.DataFrame, column: str, what: str) -> Array:
    values = numbers(table, [column], what)[:, 0]
    if (bad := values <= 0).any():
        raise InputError(f"In the {what}, {describe({f'{column!r} is not positive': bad}, table.index)}. Correct them.")
    return values


def differing(new: pd.Series, old: pd.Series, rounding: float = 0.0) -> Array:
    """Where a value is present, and is not the old one in that position but for `rounding`, a share of the largest."""
    if new.dtype.kind in "biuf" and old.dtype.kind in "biuf":
        known = old.to_numpy(dtype=float)
        same = np.isclose(new.to_numpy(dtype=float), known, rtol=1e-9, atol=rounding * np.abs(known).max(initial=0))
    else:
        same = new.to_numpy(dtype=object) == old.to_numpy(dtype=object)
    return ~same & new.notna().to_numpy()
