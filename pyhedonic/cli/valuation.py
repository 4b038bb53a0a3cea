"""`pyhedonic valuation ...`: a revaluation from an office's files."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import pyhedonic as ph
from pyhedonic.cli import common
from pyhedonic.cli.common import AsOf, DayFirst, Decimal, Encoding, OneSaved, Out, Prob, Table
from pyhedonic.errors import InputError, require_choice
from pyhedonic.files import atomic

app = typer.Typer(help="A revaluation: the recommended model, the roll, indices and the report.", no_args_is_help=True)

Pick = Annotated[str, Option(help="The home: COLUMN=VALUE, such as parcel=12-345, or its row's number in the file.")]
Plot = Annotated[Path | None, Option(help="Also draw it, in a .png, .pdf or .svg file.")]
Currency = Annotated[str, Option(help="A sign to put before amounts.")]


def _require_picture(plot: Path | None, *others: Any) -> None:
    if plot:
        common.require_output(plot, *others)
        require_choice(f"The ending of {plot}", plot.suffix.casefold(), (".png", ".pdf", ".svg"))


def _draw(ax: Any, plot: Path) -> None:
    with atomic(plot) as scratch:
        ax.figure.savefig(scratch, format=plot.suffix[1:].casefold(), dpi=150)
    common.say(f"Wrote {plot}")


def _picked(fitted: Any, parcels: str, pick: str, **reading: Any) -> Any:
    from pyhedonic.inputs import columns, ids

    name, _, value = pick.rpartition("=")
    key = [name] if name else []
    rows = common.rows_for(fitted, parcels, key, **reading)
    columns.require_columns(rows, key, "parcels")
    chosen = rows[ids.locate(rows[name] if name else rows.index, ids.labels([value])) == 0]
    if len(chosen) != 1:
        raise InputError(
            f"{len(chosen)} rows of {parcels} match --home {pick}. Name a column and value that only one has."
        )
    return chosen


@app.command()
def fit(
    sales: Table,
    columns: Annotated[list[str], Option(help="Those that describe a home, with commas between.")],
    out: Annotated[Path, Option(help="The netCDF file to write.")],
    price: Annotated[str, Option(help="The column of prices.")] = "price",
    date: Annotated[str, Option(help="The column of the dates of sale.")] = "date",
    area: Annotated[list[str] | None, Option(help="The column of the office's neighbourhoods.")] = None,
    areas: common.Areas = None,
    parcel: Annotated[str | None, Option(help="The column of parcel ids.")] = None,
    method: Annotated[str, Option(help="laplace, or hmc to confirm it.")] = "laplace",
    set_aside: Annotated[Path | None, Option(help="Write the sales that were not used to this file.")] = None,
    seed: int | None = None,
    decimal: Decimal = None,
    day_first: DayFirst = None,
    encoding: Encoding = None,
) -> None:
    """Fit the recommended model, and save it."""
    common.require_output(out, sales, areas)
    common.require_table_output(set_aside, sales, areas, out)
    names, levels = common.split(columns), common.split(area)
    reading: dict[str, Any] = {"decimal": decimal, "day_first": day_first, "encoding": encoding}
    rows = common.read(sales, [*levels, *filter(None, [parcel])], [price, date, *names], **reading)
    with redirect_stdout(sys.stderr):
        fitted = ph.valuation.fit(
            rows, price=price, date=date, columns=names, areas=common.read(areas, levels, [], **reading),
            area=levels or None, parcel=parcel, method=method, seed=seed,
        )  # fmt: skip
    fitted.save(out)
    print("\n".join(fitted.describe()))
    common.say(f"Wrote {out}")
    if set_aside:
        common.emit(fitted.set_aside, set_aside)


@app.command()
def share(saved: OneSaved, out: Annotated[Path, Option(help="The netCDF file to write.")]) -> None:
    """Write a copy of a fit that values homes and holds no sale."""
    common.require_output(out, saved)
    ph.load(saved).save(out, sales=False)
    common.say(f"Wrote {out}")


@app.command()
def roll(
    saved: OneSaved, parcels: Table, as_of: AsOf = None, out: Out = None, prob: Prob = 0.9, decimal: Decimal = None,
    day_first: DayFirst = None, encoding: Encoding = None,
) -> None:  # fmt: skip
    """Value every parcel as of one date."""
    common.require_table_output(out, saved, parcels)
    fitted = ph.load(saved)
    rows = common.rows_for(fitted, parcels, dated=False, decimal=decimal, day_first=day_first, encoding=encoding)
    valued = ph.valuation.roll(fitted, rows, as_of, prob)
    common.emit(common.beside(rows, valued), out)
    doubtful, none = (valued["status"] != "ok").sum(), valued["median"].isna().sum()
    common.say(
        f"{doubtful:,} have a status to check: {valued['filled'].sum():,} were filled, and {none:,} have no value."
    )


@app.command()
def index(
    saved: OneSaved,
    by: Annotated[str | None, Option(help="A column, for an index of each of its values.")] = None,
    homes: Annotated[str | None, Option(help="The homes to follow; by default, the fit's sales.")] = None,
    every: Annotated[str | None, Option(help="week, month, quarter or year.")] = None,
    base: Annotated[str | None, Option(help="A date in the period that is 100.")] = None,
    out: Out = None,
    plot: Plot = None,
    prob: Prob = 0.9,
    decimal: Decimal = None,
    encoding: Encoding = None,
) -> None:
    """A price index with its interval, for the market or by area."""
    common.require_table_output(out, saved, homes)
    _require_picture(plot, saved, homes, out)
    fitted = ph.load(saved)
    rows = common.rows_for(fitted, homes, [by] if by else [], dated=False, decimal=decimal, encoding=encoding)
    table = ph.valuation.index(fitted, by, homes=rows, every=every, base=base, prob=prob)
    common.emit(table, out)
    if plot:
        _draw(ph.plots.price_index(table), plot)


@app.command()
def adjust(
    saved: OneSaved, sales: Table, as_of: AsOf = None, out: Out = None, decimal: Decimal = None,
    day_first: DayFirst = None, encoding: Encoding = None,
) -> None:  # fmt: skip
    """Bring sale prices to one date."""
    common.require_table_output(out, saved, sales)
    fitted = ph.load(saved)
    rows = common.rows_for(fitted, sales, decimal=decimal, day_first=day_first, encoding=encoding)
    common.emit(common.beside(rows, ph.valuation.adjust(fitted, rows, as_of).drop(columns="price")), out)


@app.command()
def explain(
    saved: OneSaved, parcels: Table, home: Pick, as_of: AsOf = None, out: Out = None, plot: Plot = None,
    currency: Currency = "", decimal: Decimal = None, encoding: Encoding = None,
) -> None:  # fmt: skip
    """Split one home's value into parts that multiply out to it."""
    common.require_table_output(out, saved, parcels)
    _require_picture(plot, saved, parcels, out)
    fitted = ph.load(saved)
    parts = ph.valuation.explain(
        fitted, _picked(fitted, parcels, home, dated=False, decimal=decimal, encoding=encoding), as_of
    )
    common.emit(parts, out)
    common.say(f"Status: {parts.attrs['status']}")
    if plot:
        _draw(ph.plots.explanation(parts, currency), plot)


@app.command()
def comparables(
    saved: OneSaved, parcels: Table, home: Pick, as_of: AsOf = None, count: int = 5, out: Out = None,
    decimal: Decimal = None, encoding: Encoding = None,
) -> None:  # fmt: skip
    """The nearest like sales, adjusted for time and for their differences."""
    common.require_table_output(out, saved, parcels)
    fitted = ph.load(saved)
    row = _picked(fitted, parcels, home, dated=False, decimal=decimal, encoding=encoding)
    common.emit(ph.valuation.comparables(fitted, row, as_of, count), out)


@app.command()
def screen(saved: OneSaved, count: int = 50, out: Out = None) -> None:
    """The sales that were set aside, and those that the model finds least credible."""
    common.require_table_output(out, saved)
    common.emit(ph.valuation.screen(ph.load(saved), count), out)


@app.command()
def ratio_study(
    table: Annotated[str, Argument(help="A file with prices and values.")],
    price: Annotated[str, Option(help="The column of prices.")] = "price",
    value: Annotated[str | None, Option(help="The column of values; by default, the latest roll's.")] = None,
    by: Annotated[list[str] | None, Option(help="Columns to group by.")] = None,
    trim: Annotated[
        float | None, Option(help="Leave out ratios this many IQRs beyond the quartiles: 1.5 or 3.")
    ] = None,
    out: Out = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
) -> None:
    """The IAAO's statistics of value over price, with confidence intervals and whether each meets the standard."""
    from pyhedonic.inputs.columns import require_columns

    common.require_table_output(out, table)
    groups = common.split(by)
    values = [value] if value else ["predicted_median", "median"]
    rows = common.read(table, groups, [price, *values], decimal=decimal, encoding=encoding)
    value = next((name for name in values if name in rows), values[-1])
    require_columns(rows, [price, value, *groups], "rows")
    if (unpaired := rows[[price, value]].isna().any(axis=1)).any() and not unpaired.all():  # as most of a roll is
        common.say(f"{unpaired.sum():,} rows have no {price!r} or no {value!r}, and are not counted.")
        rows = rows[~unpaired]
    common.emit(ph.accuracy.ratio_study(rows[price], rows[value], rows[groups] if groups else None, trim=trim), out)


@app.command()
def report(
    saved: OneSaved,
    out: Annotated[Path, Option(help="The HTML file to write.")],
    holdout: Annotated[
        str | None, Option(help="Sales that the fit never saw; without them it is fitted again.")
    ] = None,
    parcels: Annotated[str | None, Option(help="The homes to value; by default, those that were sold.")] = None,
    as_of: AsOf = None,
    by: Annotated[str | None, Option(help="The column of areas.")] = None,
    currency: Currency = "",
    title: str = "Valuation report",
    decimal: Decimal = None,
    day_first: DayFirst = None,
    encoding: Encoding = None,
) -> None:
    """Write a report in plain words: accuracy, fairness, the index and maps."""
    common.require_output(out, saved, holdout, parcels)
    fitted = ph.load(saved)
    reading: dict[str, Any] = {"decimal": decimal, "day_first": day_first, "encoding": encoding}
    tested, homes = (
        common.rows_for(fitted, holdout, [by] if by else [], **reading),
        common.rows_for(fitted, parcels, dated=False, **reading),
    )
    ph.valuation.report(fitted, out, holdout=tested, parcels=homes, as_of=as_of, by=by, currency=currency, title=title)
    common.say(f"Wrote {out}")
