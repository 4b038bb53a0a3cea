"""Checks on the columns of a user's table."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from pyhedonic.arrays import Array
from pyhedonic.errors import InputError, some, suggest
from pyhedonic.inputs import ids

# What is wrong, such as "'price' is missing", and the rows where it is.
Faults = dict[str, Array]


def require_table(table: object, what: str) -> pd.DataFrame:
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"The {what} must be a pandas DataFrame, not {type(table).__name__}.")
    return table


def require_columns(table: pd.DataFrame, columns: Iterable[str], what: str) -> None:
    require_table(table, what)
    for column in columns:
        if column not in table.columns:
            raise InputError(f"The {what} have no column {column!r}. {suggest(column, table.columns)}")
        if isinstance(table[column], pd.DataFrame):
            raise InputError(f"The {what} have several columns named {column!r}. Rename or drop the others.")


def is_text(column: pd.Series) -> bool:
    return column.dtype == object or isinstance(column.dtype, pd.StringDtype)


def plain(column: pd.Series) -> pd.Series:
    """The column in the NumPy type that formulas treat predictably."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.remove_unused_categories()
    if column.dtype == object:
        column = column.infer_objects()
    if is_text(column):
        return column.astype(object)
    kind = {"b": bool, "i": np.int64, "u": np.int64, "f": np.float64}.get(column.dtype.kind)
    if kind is None:
        return column
    return column.astype(np.float64 if column.hasnans else kind)


def take(table: pd.DataFrame, columns: Iterable[str], what: str) -> pd.DataFrame:
    """A plain copy of some columns."""
    columns = list(dict.fromkeys(columns))
    require_columns(table, columns, what)
    return pd.DataFrame({name: plain(table[name]) for name in columns}, index=table.index)


def missing(table: pd.DataFrame) -> Faults:
    """Empty cells, blank text and infinities, by column."""
    faults = {}
    for name, column in table.items():
        absent = column.isna()
        if is_text(column):
            absent |= column.isin([v for v in column.unique() if isinstance(v, str) and not v.strip()])
        faults[f"{name!r} is missing"] = absent.to_numpy()
        if column.dtype.kind == "f":
            faults[f"{name!r} is infinite"] = np.isinf(column.to_numpy())
    return {fault: rows for fault, rows in faults.items() if rows.any()}


def describe(faults: Faults, index: pd.Index, unit: str = "row") -> str:
    counts = {fault: int(rows.sum()) for fault, rows in faults.items()}
    return "; ".join(
        f"{fault} in {count:,} {unit}{'s' * (count > 1)} ({some(index[faults[fault]], count)})"
        for fault, count in counts.items()
    )


def refuse(faults: Faults, index: pd.Index, what: str) -> None:
    """Name the rows at fault, if there are any."""
    if faults:
        raise InputError(f"In the {what}, {describe(faults, index)}. Correct or remove those rows.")


def require_numeric(column: pd.Series) -> None:
    if column.dtype.kind not in "biuf":
        values = column.dropna().drop_duplicates()
        odd = values[pd.to_numeric(values.astype(str), errors="coerce").isna()]
        raise InputError(
            f"{column.name!r} must hold numbers, but holds {some(odd if len(odd) else values)} as "
            f"{'text' if is_text(column) else column.dtype}. Convert it, for instance with pandas.to_numeric."
        )


def complete(table: pd.DataFrame, columns: Iterable[str], what: str) -> pd.DataFrame:
    """Columns in which nothing may be missing."""
    chosen = take(table, columns, what)
    refuse(missing(chosen), table.index, what)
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


def typed_like(table: pd.DataFrame, fitted: pd.DataFrame) -> pd.DataFrame:
    """New rows with each shared column as the kind that was fitted, so that terms mean the same for them."""

    def converted(column: pd.Series, model: pd.Series) -> pd.Series:
        if isinstance(column.dtype, pd.CategoricalDtype):
            column = plain(column.astype(object))
        if model.dtype.kind in "biuf":
            require_numeric(column)
            flags = "b" in (model.dtype.kind, column.dtype.kind) and column.isin([0, 1]).all()
            return column.astype(model.dtype) if flags else column
        if model.dtype.kind == "M" and column.dtype.kind != "M":
            raise InputError(f"{column.name!r} must hold dates, as when fitted. Convert it with pandas.to_datetime.")
        if is_text(model) and column.dtype.kind in "iuf":
            known = pd.Index(model.unique())
            position = ids.locate(column, known)
            return column.astype(object).where(position < 0, known.to_numpy()[position])
        if isinstance(model.dtype, pd.CategoricalDtype):  # new levels stay, to be reported by name
            levels = list(dict.fromkeys([*model.cat.categories, *column.unique()]))
            return column.astype(pd.CategoricalDtype(levels, model.cat.ordered))
        return column

    return table.assign(**{name: converted(table[name], fitted[name]).array for name in table if name in fitted})
