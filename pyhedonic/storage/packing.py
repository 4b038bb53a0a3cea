"""Nested Python values as JSON and plain arrays, with no pickle."""

import datetime
import re
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from dateutil import tz
from scipy import sparse

from pyhedonic.arrays import Array
from pyhedonic.errors import InputError


def pack(value: Any, arrays: list[Array]) -> Any:
    """JSON for the value. Anything but a JSON scalar or list becomes {kind: content}; numbers go in `arrays`."""

    def each(*values: Any) -> list[Any]:
        return [pack(item, arrays) for item in values]

    match value:
        case pd.Timestamp() | np.datetime64() | datetime.datetime():
            return {"time": pd.Timestamp(value).isoformat()}
        case datetime.date():
            return {"date": value.isoformat()}
        case np.generic():
            return value.item()
        case None | bool() | int() | float() | str():
            return value
        case list():
            return each(*value)
        case tuple():
            return {"tuple": each(*value)}
        case dict():
            return {"dict": [each(*item) for item in value.items()]}
        case np.ndarray() if value.dtype.kind in "biufMm":
            arrays.append(value.ravel().view({"b": "i1", "M": "i8", "m": "i8"}.get(value.dtype.kind, value.dtype.str)))
            return {"array": [len(arrays) - 1, value.dtype.str, list(value.shape)]}
        case np.ndarray():
            codes, distinct = pd.factorize(value, use_na_sentinel=False)
            return {"objects": each(codes, [None if item is pd.NA or item is pd.NaT else item for item in distinct])}
        case sparse.csr_array():
            return {"sparse": each(value.data, value.indices, value.indptr)}
        case gpd.GeoSeries():
            crs = value.crs.to_wkt() if value.crs else None
            return {
                "geometry": each(
                    np.frombuffer(shapely.to_wkb(shapely.geometrycollections(_filled(value))), np.uint8),
                    crs,
                    value.index,
                )
            }
        case pd.DataFrame():
            return {"table": each({name: column.array for name, column in value.items()}, value.index)}
        case pd.MultiIndex():
            return {"indexes": each(*map(value.get_level_values, range(value.nlevels)))}
        case pd.Index():
            return {"index": each(value.array, value.name)}
        case pd.Categorical():
            return {"categorical": each(value.codes, value.categories, value.ordered)}
        case pd.arrays.DatetimeArray() if value.tz:
            return {"zoned": each(value.tz_convert(None), str(value.tz))}
        case pd.Period():
            return {"period": [str(value), value.freqstr]}
        case pd.Interval():
            return {"interval": each(value.left, value.right, value.closed)}
        case pd.api.extensions.ExtensionArray():
            return pack(np.asarray(value), arrays)
    raise InputError(
        f"Cannot save {value!r}, of type {type(value).__name__}. Convert it to numbers or text, and refit."
    )


def _filled(geometry: gpd.GeoSeries) -> Array:
    return np.where(geometry.isna(), shapely.Point(), geometry.to_numpy())


def _series(values: Any) -> pd.Series:
    """Object arrays stay objects, as the design holds text."""
    return pd.Series(values, dtype=values.dtype)


def _zone(text: str) -> Any:
    """A time zone from its `str`. For dateutil's that is a constructor's call, with a path of the saver's machine."""
    if named := re.fullmatch(r"tzfile\('(?:.*zoneinfo/)?(.*)'\)", text):
        return tz.gettz(named[1]) or "UTC"
    if offset := re.fullmatch(r"tzoffset\(.*, (-?\d+)\)", text):
        return tz.tzoffset(None, int(offset[1]))
    return {"tzutc()": tz.UTC, "tzlocal()": tz.tzlocal()}.get(text, "UTC") if text.startswith("tz") else text


_UNPACK: dict[str, Any] = {
    "tuple": lambda *items: items,
    "dict": lambda *items: dict(items),
    "objects": lambda codes, distinct: np.fromiter(distinct, object, len(distinct))[codes],
    "sparse": lambda data, indices, starts: sparse.csr_array((data, indices, starts), shape=(len(starts) - 1,) * 2),
    "geometry": lambda wkb, crs, index: gpd.GeoSeries(shapely.get_parts(shapely.from_wkb(wkb.tobytes())), index, crs),
    "table": lambda data, index: pd.DataFrame({n: _series(v) for n, v in data.items()}, range(len(index))).set_axis(
        index
    ),
    "indexes": lambda *levels: pd.MultiIndex.from_arrays(levels),
    "index": lambda values, name: pd.Index(values, dtype=values.dtype, name=name, tupleize_cols=False),
    "categorical": pd.Categorical.from_codes,
    "zoned": lambda values, zone: pd.DatetimeIndex(values, tz="UTC").tz_convert(_zone(zone)).array,
    "period": pd.Period,
    "interval": pd.Interval,
}


def unpack(packed: Any, arrays: list[Array]) -> Any:
    if isinstance(packed, list):
        return [unpack(item, arrays) for item in packed]
    if not isinstance(packed, dict):
        return packed
    ((kind, content),) = packed.items()
    if kind == "array":
        return arrays[content[0]].view(np.dtype(content[1])).reshape(content[2])
    if kind in ("time", "date"):
        return pd.Timestamp(content) if kind == "time" else datetime.date.fromisoformat(content)
    value = _UNPACK[kind](*unpack(content, arrays))
    if kind == "sparse":
        value.check_format()  # indices from a damaged file must not reach compiled code
    return value
