"""`read`, and each kind of file that it takes."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any

import geopandas as gpd
import pandas as pd
import shapely

from pyhedonic.errors import InputError, listing, require_choice, suggest
from pyhedonic.files import FilePath
from pyhedonic.inputs import columns as checks
from pyhedonic.inputs.columns import folded as _folded
from pyhedonic.inputs.geometry import LATITUDE, LONGITUDE
from pyhedonic.inputs.ids import as_text
from pyhedonic.inputs.kinds import is_text
from pyhedonic.limits import require_plausible, require_within
from pyhedonic.reading import cells, layout

_MAPS = {".gpkg", ".geojson", ".json", ".shp", ".fgb"}
_SHEETS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_TEXTS = {".csv", ".tsv", ".txt", ".psv", ".tab", ".dat"}
_COORDINATES = (*LONGITUDE, *LATITUDE, "x", "y")
_PACKED: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".xz": lzma.open, ".bz2": bz2.open}


def _one_of(options: Sequence[str], layer: str | None, likely: Sequence[str], what: str, path: Path) -> str:
    """The only layer, sheet or member; else the one asked for; else the one named like an id column."""
    folded = {_folded(Path(option).stem): option for option in options} | {
        _folded(option): option for option in options
    }
    if layer is not None and _folded(layer) not in folded:
        raise InputError(f"{path} has no {what} {layer!r}. {suggest(layer, options)}")
    for wanted in [layer] if layer is not None else options if len(options) == 1 else likely[-1:]:
        if _folded(wanted) in folded:
            return folded[_folded(wanted)]
    unlike = f", and none is named like {likely[-1]!r}" if likely else ""
    raise InputError(
        f"{path} has the {what}s {listing(options, most=12) or 'none'}{unlike}. Choose one, as in {path.name}::NAME."
    )


def _unpacked(stream: IO[bytes], packed: int) -> bytes:
    """All of a stream, with the limits checked as it is read."""
    pieces, size, rows = [], 0, 0
    with stream:
        while piece := stream.read(1 << 22):
            pieces.append(piece)
            size, rows = size + len(piece), rows + max(piece.count(b"\n"), piece.count(b"\r"))
            require_within("bytes of text or sheets", size)
            require_within("sales", rows - layout.LOOK_AT)
            require_plausible(size, packed)
    return b"".join(pieces)


def _read_map(source: str, layer: str | None, likely: Sequence[str], path: Path) -> pd.DataFrame:
    names = gpd.list_layers(source)["name"].tolist()
    table = gpd.read_file(source, layer=_one_of(names, layer, likely, "layer", path), fid_as_index=True)
    # A GeoPackage keeps `fid` apart from its columns.
    return table.reset_index(drop="fid" not in map(_folded, likely) or "fid" in map(_folded, table.columns))


def _read_parquet(path: Path) -> pd.DataFrame:
    from pyarrow import parquet

    layout = parquet.read_metadata(path)
    require_within("sales", layout.num_rows)
    require_plausible(2 * layout.num_rows * layout.num_columns, path.stat().st_size)
    return gpd.read_parquet(path) if b"geo" in (layout.metadata or {}) else pd.read_parquet(path)


def _require_plausible_book(content: bytes) -> None:
    """A workbook is an archive, and a sheet is read as one rectangle up to its furthest cell."""
    with zipfile.ZipFile(io.BytesIO(content)) as book:
        for member in book.namelist():
            cells = re.findall(rb'<c r="([A-Z]+)(\d+)"[^>/]*>', _unpacked(book.open(member), len(content)))
            letters, digits = zip(*cells, strict=True) if cells else ([b"A"], [b"1"])
            width = max(sum(26**k * (code - 64) for k, code in enumerate(name[::-1])) for name in set(letters))
            require_plausible(8 * width * int(digits[-1]), len(content))


def _read_sheet(
    content: bytes, layer: str | None, likely: Sequence[str], path: Path, names: list[str] | None
) -> tuple[pd.DataFrame, set[str]]:
    """The cells as text, and those of its true numbers that have three decimals."""
    if content.startswith(b"PK"):
        _require_plausible_book(content)
    sheets = pd.read_excel(io.BytesIO(content), None, header=None, dtype=object, na_filter=False, engine="calamine")
    sheet = sheets[_one_of([name for name, found in sheets.items() if not found.empty], layer, likely, "sheet", path)]
    text = sheet.map(lambda cell: cell if isinstance(cell, str) else as_text(cell))
    numbers = (str(cell) for cell in pd.unique(sheet.to_numpy().ravel()) if isinstance(cell, float))
    at = -1 if names else layout.header_row(text.head(layout.LOOK_AT).to_numpy().tolist(), str(path))
    table = layout.under_header(text, at, names or text.iloc[at].tolist(), str(path))
    return table, {number for number in numbers if number[-4:-3] == "." and "e" not in number}


def _renamed(table: pd.DataFrame, wanted: Sequence[str], path: Path) -> pd.DataFrame:
    """With the wanted names, and with a number after each repeat of a header."""
    labels = checks.headers_as(list(table.columns), wanted, str(path))
    counts = pd.Series(labels, dtype=object).groupby(labels).cumcount()
    return table.set_axis([f"{label}_{k + 1}" if k else label for label, k in zip(labels, counts, strict=True)], axis=1)


def _with_geometry(table: pd.DataFrame) -> pd.DataFrame:
    """A GeoDataFrame if a column of shapes is there as GeoJSON (which is in degrees) or as WKT."""
    for name in (n for n in table if _folded(n) in ("geometry", "geom", "the_geom", "wkt", "geo_shape")):
        if is_text(table[name]) and table[name].notna().any():
            text = table[name].to_numpy(dtype=object, na_value=None)
            is_json = table[name].dropna().iloc[0].startswith("{")
            shapes = (shapely.from_geojson if is_json else shapely.from_wkt)(text, on_invalid="ignore")
            if not shapely.is_missing(shapes).all():
                return gpd.GeoDataFrame(table.drop(columns=name), geometry=shapes, crs=4326 if is_json else None)
    return table


def read(
    path: FilePath,
    *,
    ids: str | Sequence[str] = (),
    columns: Sequence[str] = (),
    layer: str | None = None,
    decimal: str | None = None,
    day_first: bool | None = None,
    encoding: str | None = None,
    names: Sequence[str] | None = None,
    only: bool = False,
) -> pd.DataFrame:
    """Read delimited text, a spreadsheet, Parquet, GeoPackage, GeoJSON or a shapefile, zipped or not.

    In text and sheets it finds the separator and the header, passes over titles and empty rows, and reads
    `$178,000`, `1 306,5` and common dates. Their index is the row's number in the file. Where a value
    could be read two ways, it stops and names the option that settles it.

    Args:
        ids: columns to keep as text. A column with leading zeros stays text anyway.
        columns: names that you will use. Like `ids`, they replace headers that differ only in letter case,
            spaces or underscores. With `only`, other columns but coordinates stay text, as written.
        layer: the layer, sheet or zipped file, if there are several. A path may also end in `::NAME`.
        decimal: "." or ",".
        day_first: whether 03/04/2016 is in April.
        encoding: if it is not UTF-8, UTF-16 or Windows-1252.
        names: the columns of a file that has no header.
    """
    if "::" in str(path) and not Path(path).expanduser().exists():
        path, _, layer = str(path).rpartition("::")
    file, text, header = Path(path).expanduser(), checks.names(ids), checks.names(names) or None
    require_choice("decimal", decimal, (".", ",", None))
    if not file.is_file():
        raise InputError(
            f"The file {path} does not exist." if not file.is_dir() else f"{path} is a folder. Name a file."
        )
    kind, separator, true_numbers = file.suffix.casefold(), ",", set[str]()
    try:
        if kind == ".zip":
            with zipfile.ZipFile(file) as archive:
                listed = [m for m in archive.namelist() if not Path(m).name.startswith(".")]
                members = [m for m in listed if Path(m).suffix.casefold() in _MAPS - {".json"}]
                members = members or [m for m in listed if Path(m).suffix.casefold() in _SHEETS | _TEXTS]
                member = _one_of(members, layer if len(members) > 1 else None, text, "file", file)
                kind, layer = Path(member).suffix.casefold(), None if len(members) > 1 else layer
                source, content = (
                    f"/vsizip/{file}/{member}",
                    b"" if kind in _MAPS else _unpacked(archive.open(member), file.stat().st_size),
                )
        elif kind in _MAPS or kind in (".parquet", ".pq"):
            source = str(file)
        else:
            content = _unpacked(_PACKED.get(kind, open)(file, "rb"), file.stat().st_size)

        if kind in _MAPS or kind in (".parquet", ".pq"):
            table = _read_map(source, layer, text, file) if kind in _MAPS else _read_parquet(file)
            return _renamed(table, [*text, *columns], file)
        if kind in _SHEETS or content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            table, true_numbers = _read_sheet(content, layer, text, file, header)
        else:
            table, separator = layout.from_text(content, str(path), encoding, header)
    except InputError:
        raise
    except UnicodeError as error:
        raise InputError(f"{path} is not in the encoding {encoding} ({error}). Name its real one.") from error
    except Exception as error:  # each library has its own errors for a file that is not what its name says
        raise InputError(
            f"Cannot read {path}: {error}. Check that it is whole, and that its ending is right."
        ) from error
    if table.empty:
        raise InputError(f"{path} has a header and no rows.")
    table = _renamed(table, [*text, *columns], file)
    layout.require_no_units(table, text, str(path))
    wanted = {*map(_folded, [*text, *columns]), *_COORDINATES}
    unread = [name for name in table if only and _folded(name) not in wanted]
    typed = cells.typed(table, text, unread, decimal, separator == ",", day_first, true_numbers, columns)
    return _with_geometry(typed)
