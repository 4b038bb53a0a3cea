"""The few kinds of column that the package works with, whatever the table came from.

They are flags, numbers (int64 or float64), dates without a zone, text (as objects) and pandas categoricals.
"""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from pyhedonic.arrays import Array
from pyhedonic.errors import InputError, listing
from pyhedonic.inputs import ids

# Not pandas.to_datetime, which takes a spreadsheet's day numbers and plain years for nanoseconds.
AS_DATES = "Write them as text such as 2019-03-31; in a spreadsheet, format the column as dates."
_ISO_DATE = r"\s*\d{4}([-/])\d\d\1\d\d(?:[ T]\d\d:\d\d.*)?\s*"
# What follows a time of day. The zone is dropped, not converted: the local date is the date of the sale.
TIME_ZONE = r"(:\d\d(?:\.\d+)?(?: ?[AaPp][Mm])?) ?(?:Z|UTC|GMT|(?:UTC|GMT)?[+-]\d\d(?::?\d\d)?)\s*$"
# Years first, or months and quarters by name: periods that can be read only one way.
_PERIOD = r"(?i)\d{4}(?:[-/]\d\d?|[- ]?Q[1-4]|[- ][a-z]{3,9})|(?:Q[1-4]|[a-z]{3,9}|\d\d?)[-/ ]\d{4}"


def is_text(column: pd.Series) -> bool:
    return column.dtype == object or isinstance(column.dtype, pd.StringDtype)


def days(dates: pd.Series) -> pd.Series:
    """Days since 1970."""
    return (dates - pd.Timestamp(0)) / pd.Timedelta(days=1)


def years(dates: pd.Series) -> pd.Series:
    return 1970 + days(dates) / 365.25


def stored(column: pd.Series) -> pd.Series:
    """The same values in a NumPy type, or as a categorical."""
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    if isinstance(column.dtype, pd.ArrowDtype):
        values = pa.chunked_array(pa.array(column)).to_pandas(integer_object_nulls=True)
        column = values.set_axis(column.index).rename(column.name)
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column if column.cat.ordered else column.cat.remove_unused_categories()
    if column.dtype == object:
        column = _from_objects(column)
    if is_text(column):
        return column.astype(object)
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        return column.dt.tz_localize(None)
    if column.dtype.kind in "iu" and (column.hasnans or column.dtype.kind == "u") and (column.abs() >= 2**53).any():
        return column.astype(object)  # ids, whose last digits a float would lose
    if column.dtype.kind == "f" and column.dtype.itemsize < 8:  # as it was written: 0.3, and not 0.30000001
        written = pa.array(column.to_numpy(np.float32, na_value=np.nan)).cast(pa.string()).cast(pa.float64())
        return pd.Series(written.to_numpy(), column.index, name=column.name)
    kind = {"b": bool, "i": np.int64, "u": np.int64, "f": np.float64}.get(column.dtype.kind)
    return column if kind is None else column.astype(np.float64 if column.hasnans else kind)


def _from_objects(column: pd.Series) -> pd.Series:
    """Databases hand over decimals, dates and bytes as Python objects."""
    held = pd.api.types.infer_dtype(column, skipna=True)
    if held in ("decimal", "integer") and column.dropna().map(abs).max() >= 2**53:
        whole = pd.Series([np.nan if pd.isna(v) else int(v) for v in column], column.index, object, column.name)
        return whole.infer_objects() if not whole.hasnans else whole
    if held == "mixed" and not all(map(pd.api.types.is_hashable, column)):
        raise InputError(f"{column.name!r} holds lists or the like. Give it one number or text a row.")
    if held in ("decimal", "floating", "mixed-integer-float") or (held in ("integer", "boolean") and column.hasnans):
        return column.where(column.notna(), np.nan).astype(float)
    if held in ("date", "datetime", "datetime64"):
        codes, distinct = pd.factorize(column)
        local = pd.DatetimeIndex([*(pd.Timestamp(value).tz_localize(None) for value in distinct), pd.NaT])
        return pd.Series(local[codes], column.index, name=column.name)
    return column.str.decode("utf-8", "backslashreplace") if held == "bytes" else column.infer_objects()


def plain(column: pd.Series, is_id: bool = False) -> pd.Series:
    """`stored`, with one spelling for each level of text, and ISO dates as dates unless they are ids."""
    column = stored(column)
    categorical = isinstance(column.dtype, pd.CategoricalDtype)
    if not (column.dtype == object or (categorical and column.cat.categories.inferred_type == "string")):
        return column
    codes, distinct = (column.cat.codes.to_numpy(), column.cat.categories) if categorical else pd.factorize(column)
    if not is_id and (dates := _iso_dates(distinct)) is not None:
        return pd.Series(dates.insert(len(dates), pd.NaT)[codes], column.index, name=column.name)
    spelled = _usual_spellings(distinct, np.bincount(codes[codes >= 0], minlength=len(distinct)))
    result = pd.Series(np.append(spelled, np.nan)[codes], column.index, object, column.name)
    return result.astype(pd.CategoricalDtype(pd.unique(spelled), column.cat.ordered)) if categorical else result


def _iso_dates(distinct: Sequence[object]) -> pd.DatetimeIndex | None:
    present = [value for value in distinct if not isinstance(value, str) or value.strip()]
    if not present or not all(isinstance(value, str) and re.fullmatch(_ISO_DATE, value) for value in present):
        return None
    local = [re.sub(TIME_ZONE, r"\1", str(value)).strip().replace("/", "-") for value in distinct]
    dates = pd.to_datetime(local, format="ISO8601", errors="coerce")
    return dates if dates.notna().sum() == len(present) else None


def _usual_spellings(distinct: Sequence[object], counts: Array) -> Array:
    """For each value, the commonest of those that `ids.loose` makes one with it."""
    texts = [ids.as_text(value) for value in distinct]
    table = pd.DataFrame({"key": [ids.loose(text) for text in texts], "text": texts, "count": counts}, dtype=object)
    if table["key"].is_unique:
        return np.array(texts, dtype=object)
    totals = table.groupby(["key", "text"], as_index=False)["count"].sum()
    usual = totals.sort_values("count", ascending=False, kind="stable").drop_duplicates("key").set_index("key")
    return usual["text"].reindex(table["key"]).to_numpy(dtype=object)


def like(column: pd.Series, fitted: pd.Series) -> pd.Series:
    """New rows' values as the kind that was fitted, so that terms mean the same for them. Gaps stay gaps."""
    column = stored(column)
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = stored(column.astype(object))
    categorical = isinstance(fitted.dtype, pd.CategoricalDtype)
    if not (categorical or is_text(fitted)):
        column = plain(column)
        flags = "b" in (fitted.dtype.kind, column.dtype.kind) and fitted.dtype.kind in "biuf"
        return column.astype(fitted.dtype) if flags and column.isin([0, 1]).all() else column
    known = fitted.cat.categories if categorical else pd.Index(fitted.unique(), dtype=object)
    codes, distinct = pd.factorize(column)
    values = pd.Index(distinct).astype(object)
    position = known.astype(object).get_indexer(values)
    position[position < 0] = ids.locate(values[position < 0], known)
    spelled = np.where(position < 0, values, known.astype(object).to_numpy()[position])
    result = pd.Series(np.append(spelled, np.nan)[codes], column.index, object, column.name)
    if not categorical:
        return result
    new = values[position < 0].unique()  # they stay, to be reported by name, and have no place in an order
    return result.astype(pd.CategoricalDtype([*known, *new]) if len(new) else fitted.dtype)


def in_time_order(column: pd.Series) -> tuple[Array, pd.Index]:
    """Each row's period, counted from 0, and the periods from first to last."""
    if isinstance(column.dtype, pd.CategoricalDtype) and not column.cat.ordered:
        column = plain(column.astype(object))
    codes, periods = pd.factorize(column, sort=True)
    if not is_text(column):
        return codes, periods
    text = pd.Series(periods, dtype=object).astype(str)
    try:
        if text.str.fullmatch(_PERIOD).all():
            spelled = text.str.replace(r"(?i)^(Q\d)\W(\d{4})$|^(\d{4})\W?(Q\d)$", r"\2\1\3\4", regex=True)
            times = pd.Index([pd.Period(period).start_time for period in spelled])
        else:  # numbers as text, or fiscal years such as FY2016 and 2016/17
            times = pd.Index(text.str.replace(r"^[a-zA-Z ]*(\d{4})(?:[-/]\d{2,4})?$", r"\1", regex=True).astype(float))
    except ValueError:
        fiscal = text.str.extract(r"^(\d{4})[-/]\d\d$")[0]
        times = pd.Index(fiscal)
    if times.hasnans or not times.is_unique:
        raise InputError(
            f"{column.name!r} holds text such as {listing(periods, most=3)}, whose order in time is unclear. Convert "
            "it with pandas.to_datetime, or make it an ordered pandas.Categorical."
        )
    order = times.argsort()
    return np.argsort(order)[codes], periods[order]
