"""What the commands share: their usual options, and reading and writing their files."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import pyhedonic as ph
from pyhedonic.errors import InputError
from pyhedonic.files import require_writable

Table = Annotated[str, Argument(help="Text, Excel, Parquet or a map. FILE::NAME picks a sheet or layer.")]
Areas = Annotated[str | None, Option(help="The areas: polygons, or a table of their terms.")]
Saved = Annotated[list[Path], Argument(help="Files written by `pyhedonic fit`.")]
OneSaved = Annotated[Path, Argument(help="A saved fit.")]
Out = Annotated[Path | None, Option(help="A .csv, .parquet or .gpkg file; by default, CSV on standard output.")]
Prob = Annotated[float, Option(help="The probability inside the interval.")]
AsOf = Annotated[str | None, Option(help="The date of the valuation, such as 2024-01-31.")]
Decimal = Annotated[str | None, Option(help="'.' or ',', where numbers could be read either way.")]
DayFirst = Annotated[bool | None, Option("--day-first/--month-first", help="Where dates could be read either way.")]
Encoding = Annotated[str | None, Option(help="Of text that is not UTF-8, UTF-16 or Windows-1252.")]


def say(message: object) -> None:
    print(message, file=sys.stderr)


def split(values: list[str] | None) -> list[str]:
    """An option that may be repeated, or given once with commas."""
    return [part.strip() for value in values or () for part in value.split(",") if part.strip()]


def read(source: str | None, ids: list[str], columns: list[str], **options: Any) -> Any:
    return None if source is None else ph.read(source, ids=ids, columns=columns, only=True, **options)


def rows_for(fitted: Any, source: str | None, ids: Sequence[str] = (), dated: bool = True, **options: Any) -> Any:
    """A table to value, its columns named and typed as in the fit. Unless `dated`, prices and dates are not read."""
    from pyhedonic.results.triage import time_columns

    design = fitted.regression.design
    unread = [] if dated else [*time_columns(design, needed=False), *design.formula.left.columns]
    used = [name for name in (*design.known.columns, *design.formula.area.columns) if name not in unread]
    texts = [name for name, column in design.known.items() if column.dtype == object]
    return read(source, [*texts, *design.areas.levels, *(name for name in ids if name not in used)], used, **options)


def require_output(out: Path, *inputs: str | Path | None) -> None:
    target = require_writable(out)
    if any(target == Path(str(source).partition("::")[0]).expanduser().resolve() for source in inputs if source):
        raise InputError(f"{out} is also an input, and would be overwritten. Choose another --out.")


def require_table_output(out: Path | None, *inputs: str | Path | None) -> None:
    from pyhedonic import writing

    if out:
        require_output(out, *inputs)
        writing.require_format(out)


def beside(rows: Any, results: Any) -> Any:
    """The input's rows with the results, none of which replaces one of their columns."""
    for name, column in results.items():
        while name in rows.columns:
            name = f"predicted_{name}"
        rows[name] = column.to_numpy()
    return rows.reset_index(drop=rows.index.name in (None, "row"))


def emit(table: Any, out: Path | None) -> None:
    from pyhedonic import writing

    if out:
        ph.write(table, out)
        say(f"Wrote {len(table):,} rows to {out}")
    else:
        writing.to_csv(writing.flattened(table), sys.stdout.buffer)
