"""Writing result tables."""

import re
from pathlib import Path
from typing import Any

import geopandas as gpd
import pandas as pd

from pyhedonic.errors import InputError, require_choice
from pyhedonic.files import FilePath, atomic, require_writable

_DRIVERS = {".gpkg": "GPKG", ".geojson": "GeoJSON"}


def _inert(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets the apostrophe that marks it as text."""
    risky = isinstance(value, str) and (value.lstrip()[:1] in set("=+-@") or value[:1] in set("\t\r"))
    is_number = risky and re.fullmatch(r" *[+-]?[\d.,]+ *", value)
    return f"'{value}" if risky and not is_number else value


def inert(table: pd.DataFrame) -> pd.DataFrame:
    """The table as it is safe to write to CSV."""
    table = table.to_wkt() if isinstance(table, gpd.GeoDataFrame) else table.copy()
    for name, column in table.items():
        if column.dtype.kind in "OU":
            table[name] = column.astype(object).map(_inert)
    return table.rename(columns=_inert)


def require_format(path: FilePath) -> str:
    require_writable(path)
    require_choice(f"The ending of {path}", kind := Path(path).suffix.casefold(), (".csv", ".parquet", *_DRIVERS))
    return kind


def write(table: pd.DataFrame, path: FilePath) -> None:
    """Write a table to .csv, .parquet, .gpkg or .geojson, replacing the file only once it is whole.

    An index becomes columns unless it only counts the rows. For GIS: `ph.write(fit.area_table(), "areas.gpkg")`.
    """
    kind = require_format(path)
    counts_rows = table.index.names == [None] and table.index.equals(pd.RangeIndex(len(table)))
    flat = table.reset_index(drop=counts_rows or table.index.name in table.columns)
    if isinstance(flat.columns, pd.MultiIndex):
        flat.columns = [" ".join(map(str, parts)).strip() for parts in flat.columns]
    if kind in _DRIVERS and not isinstance(flat, gpd.GeoDataFrame):
        raise InputError(f"This table has no geometry, so it cannot be written to {path}. Use .csv or .parquet.")
    with atomic(path) as scratch:
        if kind in _DRIVERS:
            (flat.to_crs(4326) if kind == ".geojson" and flat.crs else flat).to_file(scratch, driver=_DRIVERS[kind])
        elif kind == ".parquet":
            flat.to_parquet(scratch, index=False)
        else:
            # The byte-order mark is how Excel knows UTF-8. With CRLF line ends, a lone CR in a cell is quoted.
            inert(flat).to_csv(scratch, index=False, encoding="utf-8-sig", lineterminator="\r\n")
