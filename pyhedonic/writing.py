"""Writing result tables."""

import re
import sqlite3
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

import geopandas as gpd
import pandas as pd
import pyarrow as pa

from pyhedonic import latex
from pyhedonic.errors import InputError, listing, require_choice
from pyhedonic.files import FilePath, atomic, require_writable

_MAPS = (".gpkg", ".geojson")
_RUNS = r"[=+\-@\t\r]"  # what a spreadsheet takes for the start of a formula


def _inert(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets the apostrophe that marks it as text."""
    risky = isinstance(value, str) and (re.match(rf"'*\s*{_RUNS}", value))
    is_number = risky and re.fullmatch(r" *[+-]?[\d.,]+ *", value)
    return f"'{value}" if risky and not is_number else value


def to_csv(table: pd.DataFrame, target: Path | BinaryIO, encoding: str = "utf-8") -> None:
    """With text that stays text. Line ends are CRLF, so that a lone CR in a cell is quoted."""
    table = table.to_wkt() if isinstance(table, gpd.GeoDataFrame) else table.copy()
    for position, (_, column) in enumerate(list(table.items())):
        if column.dtype.kind == "f":  # Arrow prints the same digits as pandas, several times as fast
            table.isetitem(position, pd.array(pa.array(column, from_pandas=True).cast(pa.string()), dtype="str"))
        elif column.dtype.kind in "OU" and column.astype(str).str.contains(_RUNS).any():
            table.isetitem(position, column.astype(object).map(_inert))
    table.rename(columns=_inert).to_csv(target, index=False, encoding=encoding, lineterminator="\r\n")


def _write_layer(table: gpd.GeoDataFrame, target: Path, scratch: Path) -> None:
    """The layer that is named like the file, beside any others that the GeoPackage has."""
    if target.is_file():
        try:
            with closing(sqlite3.connect(target)) as old, closing(sqlite3.connect(scratch)) as new:
                old.backup(new)  # with any edits that a GIS still holds in its journal
        except sqlite3.OperationalError as error:
            raise InputError(f"Cannot add to {target} ({error}). Close it in other programs.") from error
        except sqlite3.DatabaseError:  # it is no GeoPackage, and so has no layer to keep
            scratch.unlink()
    # GDAL would take columns with its own names for the row's key and shape.
    taken = {str(name).casefold() for name in table.columns}
    if len(taken) < table.shape[1]:
        raise InputError(
            f"Two of the columns {listing(table.columns, most=30)} differ only in letter case. Rename one."
        )
    own = {"FID": "fid", "GEOMETRY_NAME": "geom"}
    options = {key: next(name + "_" * k for k in count() if name + "_" * k not in taken) for key, name in own.items()}
    table.to_file(scratch, layer=target.stem, driver="GPKG", layer_options=options)


def require_format(path: FilePath) -> str:
    require_writable(path)
    require_choice(f"The ending of {path}", kind := Path(path).suffix.casefold(), (".csv", ".parquet", ".tex", *_MAPS))
    return kind


def flattened(table: pd.DataFrame) -> pd.DataFrame:
    """With one row of headers, and with its index as columns unless that only counts the rows."""
    counts_rows = table.index.names == [None] and table.index.equals(pd.RangeIndex(len(table)))
    flat = table.reset_index(drop=counts_rows or table.index.name in table.columns)
    if isinstance(flat.columns, pd.MultiIndex):
        flat.columns = [" ".join(map(str, parts)).strip() for parts in flat.columns]
    return flat


def write(table: pd.DataFrame, path: FilePath) -> None:
    """Write a table to .csv, .parquet, .tex, .gpkg or .geojson, replacing the file only once it is whole.

    In a GeoPackage only the layer that is named like the file is replaced. An index becomes columns unless it only
    counts the rows. For GIS: `ph.write(fit.area_table(), "areas.gpkg")`.
    """
    kind = require_format(path)
    if not isinstance(table, pd.DataFrame | pd.Series):
        raise InputError(f"ph.write takes a table, not a {type(table).__name__}. Pass a part, such as .coefficients.")
    flat = flattened(table := table.to_frame() if isinstance(table, pd.Series) else table)
    if kind in _MAPS and not isinstance(flat, gpd.GeoDataFrame):
        raise InputError(f"This table has no geometry, so it cannot be written to {path}. Use .csv or .parquet.")
    with atomic(path) as scratch:
        if kind == ".gpkg":
            _write_layer(flat, require_writable(path), scratch)
        elif kind == ".geojson":
            (flat.to_crs(4326) if flat.crs else flat).to_file(scratch, driver="GeoJSON")
        elif kind == ".tex":
            plain = pd.DataFrame(table).select_dtypes(exclude="geometry")
            plain.attrs = table.attrs
            scratch.write_text(latex.tabular(plain, flat.shape[1] > table.shape[1]), encoding="utf-8")
        elif kind == ".parquet":
            flat.to_parquet(scratch, index=False)
        else:
            to_csv(flat, scratch, "utf-8-sig")  # the byte-order mark is how Excel knows UTF-8
