"""Finding the table in a sheet or a delimited text: its separator, header and rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice

import pandas as pd
from bs4 import UnicodeDammit

from pyhedonic.errors import InputError, listing
from pyhedonic.limits import require_plausible
from pyhedonic.reading.cells import MISSING, looks_like_a_value

LOOK_AT = 60
_ENCODINGS = ["utf-8", "windows-1252"]
_START = 1 << 22  # characters in which the separator and the header are looked for


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def header_row(rows: list[list[str]], name: str) -> int:
    """The first row about as full as the fullest: titles above it have only a cell or two."""
    counts = [_filled(row) for row in rows]
    if not any(counts):
        raise InputError(f"{name} is empty.")
    filled = [k for k, count in enumerate(counts) if count]
    for at, after in zip(filled, [*filled[1:], filled[-1]], strict=True):
        following = rows[after] if after > at else []
        # A title may be nearly as full as the header, but then a fuller row of names follows it.
        is_title = counts[after] > counts[at] and not any(map(looks_like_a_value, following))
        if counts[at] > 0.6 * max(counts) and not is_title:
            break
    above_values = [looks_like_a_value(a) for a, b in zip(rows[at], following, strict=False) if looks_like_a_value(b)]
    if above_values and all(above_values):
        raise InputError(
            f"{name} seems to have no header row: it begins with {listing(rows[at], most=4)}. Add a row of "
            "column names, or give them with names=[...]."
        )
    return at


def _separator(text: str) -> str:
    """The one that gives the most rows the same number of cells, and then the most cells."""

    def score(separator: str) -> tuple[int, bool, int]:
        rows = islice(csv.reader(io.StringIO(text, newline=None), delimiter=separator), LOOK_AT)
        try:
            widths = Counter(len(row) for row in rows if len(row) > 1)
        except csv.Error:  # a quote that this separator leaves open
            return 0, False, 0
        width, count = widths.most_common(1)[0] if widths else (0, 0)
        # Commas occur inside numbers and addresses, and the other separators rarely do.
        return count, separator != "," and count > 0, width

    return max(",;\t|", key=score)


def from_text(content: bytes, name: str, encoding: str | None, names: list[str] | None) -> tuple[pd.DataFrame, str]:
    """The cells as text, on their line numbers, and the separator."""
    text = content.decode(encoding) if encoding else UnicodeDammit(content, user_encodings=_ENCODINGS).unicode_markup
    text = str(text).removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    start = text[:_START]
    csv.field_size_limit(max(csv.field_size_limit(), _START))  # a boundary as WKT is one long cell
    separator = _separator(start)
    reader = csv.reader(io.StringIO(start), delimiter=separator, skipinitialspace=False)
    rows = list(islice(reader, LOOK_AT))
    at = -1 if names else header_row(rows, name)
    header = names or rows[at]
    # One spare column shows a row that is too long; pandas would otherwise cut or shift it in silence.
    width = max(len(header), *map(len, rows)) + 1
    require_plausible(width * text.count("\n"), len(text))
    try:
        cells = pd.read_csv(
            io.StringIO(text), sep=separator, header=None, names=range(width), dtype=str, na_filter=False,
            skip_blank_lines=False,
        )  # fmt: skip
    except pd.errors.ParserError as error:
        reason = str(error).partition("C error: ")[2].strip() or error
        raise InputError(f"{name} has a broken row ({reason}). Look there for a stray separator or quote.") from error
    for _, column in cells.iloc[at + 1 :].items():
        folded = column[column.str.contains("\n", regex=False, na=False)]
        if len(
            rows_inside := folded[
                (folded.str.count(re.escape(separator)) >= len(header) - 1) & ~folded.str.startswith("{")
            ]
        ):
            raise InputError(
                f"In {name}, a quote opened in row {rows_inside.index[0] + 1} runs on through the rows below it. "
                "Remove it, or save the file from a spreadsheet, which escapes quotes."
            )
    return under_header(cells, at, header, name), separator


def under_header(cells: pd.DataFrame, at: int, header: list[str], name: str) -> pd.DataFrame:
    """The rows below row `at` that hold anything, numbered as a spreadsheet numbers them."""
    cells = cells.iloc[at + 1 :].fillna("").rename(index=lambda k: k + 1).rename_axis("row")
    filled = cells.apply(lambda column: column.str.strip() != "")
    labels = [re.sub(r"\s+", " ", label).strip() for label in header]
    if (spilled := filled.iloc[:, len(labels) :].any(axis=1)).any():
        raise InputError(
            f"In {name}, the rows {listing(cells.index[spilled])} have more cells than the header's {len(labels)}. "
            "Look there for a separator inside a value that is not in quotes."
        )
    kept = [k for k, label in enumerate(labels) if label or filled.iloc[:, k].any()]
    table = cells.iloc[filled.any(axis=1).to_numpy(), kept]
    for row, values in table.tail(1).iterrows():
        if re.fullmatch(r"(?i)(grand )?totals?:?", next(cell.strip() for cell in values if cell.strip())):
            raise InputError(f"In {name}, row {row} is a total, and would be taken for a record. Remove it.")
    return table.set_axis([labels[k] or f"column_{k + 1}" for k in kept], axis=1)


def require_no_units(table: pd.DataFrame, ids: Sequence[str], name: str) -> None:
    """A row of units would turn every column of numbers into text."""
    top = table.head(LOOK_AT).map(str.strip)
    top = top.mask(top.isin([*MISSING, "-", "."]))
    below = {label: column.iloc[1:].dropna() for label, column in top.items() if label not in ids}
    numeric = [label for label, cells in below.items() if len(cells) > 1 and all(map(looks_like_a_value, cells))]
    first = top.iloc[0].dropna()
    units = [cell for cell in first[first.index.isin(numeric)] if not looks_like_a_value(cell)]
    values = sum(map(looks_like_a_value, first))
    if len(units) > values and (len(units) > 1 or (len(first) == 1 < top.shape[1])):
        raise InputError(
            f"In {name}, row {top.index[0]} has {listing(units)} where the rows below have numbers. If it gives units "
            "or is a second header, remove it. If those are ids, name their columns in ids=."
        )
