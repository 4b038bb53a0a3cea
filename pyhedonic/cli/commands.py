"""The program, and its commands for any model."""

import os
import signal
import sys
import warnings
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import pyhedonic as ph
from pyhedonic.cli import common, valuation
from pyhedonic.cli.common import Areas, AsOf, DayFirst, Decimal, Encoding, OneSaved, Out, Prob, Saved, Table
from pyhedonic.errors import InputError, StanError, listing

app = typer.Typer(
    help="Bayesian hierarchical-spatial house-price models.", no_args_is_help=True, add_completion=False,
    rich_markup_mode=None, pretty_exceptions_enable=False,
)  # fmt: skip

app.add_typer(valuation.app, name="valuation")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"pyhedonic {ph.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def _load(files: list[Path], first_program: Path | None = None) -> dict[str, Any]:
    names = [file.stem for file in files]
    fits = [ph.load(files[0], first_program), *map(ph.load, files[1:])]
    return dict(zip(names if len(set(names)) == len(names) else map(str, files), fits, strict=True))


def _show(table: Any) -> None:
    print(table.to_string(na_rep="", float_format=lambda x: f"{x:,.1f}" if abs(x) >= 100 else f"{x:.3g}"))


def _model(name: str, options: dict[str, Any]) -> Any:
    kind = ph.zoo.named(name)
    given = {option: value for option, value in options.items() if value is not None}
    if foreign := [f"--{option.replace('_', '-')}" for option in given if option not in kind.__dataclass_fields__]:
        raise InputError(f"{kind.name} does not take {listing(foreign)}. Remove it, or choose another --model.")
    return kind(**given)


def _priors(texts: list[str] | None) -> dict[str, Any]:
    """From texts such as "beta[age]=Normal(-0.01, 0.005)"."""
    priors: dict[str, Any] = {}
    families = {name.casefold(): family for name, family in ph.priors.FAMILIES.items()}
    for text in texts or ():
        target, _, prior = (part.strip() for part in text.rpartition("="))
        (name, _, term), (family, _, numbers) = target.partition("["), prior.partition("(")
        try:
            a, b = map(float, numbers.rstrip(")").split(","))
            value = families[family.strip().casefold()](a, b)
            priors[name] = priors.get(name, {}) | {term[:-1]: value} if term else value
        except InputError:
            raise
        except KeyError, ValueError, TypeError:
            raise InputError(
                f"Cannot use the prior {text!r}. Write 'tau=HalfT(3, 0.2)' or 'beta[age]=Normal(0, 1)'."
            ) from None
    return priors


@app.command()
def demo(
    out: Annotated[Path, Option(help="Where to write the report.")] = Path("pyhedonic-demo.html"),
) -> None:
    """Fit and compare three spatial models on the bundled sales, and write a report."""
    common.require_output(out)
    # Under normal errors Laplace is close to HMC, and it saves two builds.
    methods, fits = {"hsar": "hmc", "hslx": "laplace", "hsdm": "laplace"}, {}
    sales, areas = ph.datasets.lucas_county()
    formula = "log(price) ~ log(living_area) + log(lot_size) + age + baths + C(year) | log(typical_size)"
    for name, method in methods.items():
        common.say(f"Fitting {name} to {len(sales):,} Lucas County sales, with method={method!r}")
        with redirect_stdout(sys.stderr):
            fits[name] = ph.fit(name, formula, sales, areas, area="cell", method=method, seed=1)
        print(
            f"{fits[name]!r}\n\nWhat 10% larger homes in the area, and in those around it, add to a price, in percent:"
        )
        _show(ph.summarize(fits[name].impacts(percent=True, step="10%")))
        print()
    print("Comparison:")
    _show(ph.compare(fits).T)
    common.say(f"Wrote {ph.report(fits, out, title='Lucas County house prices, 1993 to 1998')}")


@app.command()
def models(
    name: Annotated[str | None, Argument(help="Print this model's Stan program, as one file.")] = None,
    log: Annotated[bool, Option("--log", help="Flood models: the program for a log price.")] = False,
) -> None:
    """List the models, or print one's Stan program."""
    if name:
        kind = ph.zoo.named(name)
        print((kind(exposure=["any"], log=log) if issubclass(kind, ph.zoo.Flood) else kind()).source(), end="")
        return
    for known, kind in ph.zoo.MODELS.items():
        print(f"{known:12} {(kind.__doc__ or '').splitlines()[0]}")


@app.command()
def fit(
    sales: Table,
    formula: Annotated[str, Option(help="'log(price) ~ sale terms | area terms'.")],
    out: Annotated[Path, Option(help="The netCDF file to write.")],
    area: Annotated[
        list[str] | None, Option(help="The column of area ids; several if nested, outermost first.")
    ] = None,
    areas: Areas = None,
    model: Annotated[str, Option(help="See `pyhedonic models`.")] = "hsar",
    weights: Annotated[
        str, Option(help="queen, rook, knn:3, distance:1500, inverse-distance, or a GAL or GWT file.")
    ] = "queen",
    row_standardize: Annotated[bool, Option(help="Scale each area's weights to sum to 1.")] = True,
    hexagons: Annotated[float | None, Option(help="Make areas this many metres across from the sales' points.")] = None,
    prior: Annotated[list[str] | None, Option(help="Such as 'tau=HalfT(3, 0.2)'. May be repeated.")] = None,
    errors: Annotated[str | None, Option(help="normal, t for heavy tails, or skew-t.")] = None,
    noise: Annotated[str | None, Option(help="Terms for the log of the errors' scale.")] = None,
    method: Annotated[str, Option(help="hmc, or laplace for an approximation that needs no compiler.")] = "hmc",
    marginal: Annotated[bool, Option(help="Let spatial_marginal.stan stand in on thin data.")] = True,
    lag: Annotated[list[str] | None, Option(help="hslx, hsdm: an area term to lag. May be repeated.")] = None,
    select: Annotated[str | None, Option(help="mesf: aic, bic or all.")] = None,
    threshold: Annotated[float | None, Option(help="mesf, mesf_shrunk: the least eigenvalue ratio.")] = None,
    exposure: Annotated[list[str] | None, Option(help="Flood models: the columns of flooded shares.")] = None,
    floor_area: Annotated[str | None, Option(help="Flood models: the column of floor areas.")] = None,
    stan_file: Annotated[Path | None, Option(help="A Stan program of your own.")] = None,
    columns: Annotated[list[str] | None, Option(help="Columns of the sales to pass to it by name.")] = None,
    prior_only: Annotated[bool, Option("--prior-only", help="Draw from the priors alone.")] = False,
    same_equations: Annotated[bool | None, Option("--same-equations", help="It keeps the stock equations.")] = None,
    drop_invalid: Annotated[bool, Option("--drop-invalid", help="Drop and count unusable sales.")] = False,
    fill_areas: Annotated[bool, Option("--fill-areas", help="Fill missing area terms from neighbours.")] = False,
    chains: int = 4,
    draws: Annotated[int | None, Option(help="For each chain.")] = None,
    adapt_delta: Annotated[float | None, Option(help="Nearer 1 for smaller steps.")] = None,
    seed: int | None = None,
    decimal: Decimal = None,
    day_first: DayFirst = None,
    encoding: Encoding = None,
) -> None:
    """Fit a model, print its estimates and checks, and save it."""
    from pyhedonic.inputs.formula import Formula
    from pyhedonic.inputs.geometry import find_geometry

    common.require_output(out, sales, areas, weights, stan_file)
    levels, parsed = common.split(area), Formula.parse(formula, noise=noise)
    parsed.require_harmless("Make that a column of the sales.")
    options = {
        "errors": errors,
        "noise": noise,
        "lag": lag or None,
        "select": select,
        "threshold": threshold,
        "exposure": common.split(exposure) or None,
        "columns": common.split(columns) or None,
    }
    chosen = _model(
        model, options | {"floor_area": floor_area, "stan_file": stan_file, "same_equations": same_equations}
    )
    reading: dict[str, Any] = {"decimal": decimal, "day_first": day_first, "encoding": encoding}
    used = [*parsed.left.columns, *parsed.sale_columns, *parsed.area.columns, *chosen.sale_columns]
    rows, table = (
        common.read(sales, levels, used, **reading),
        common.read(areas, levels, [*parsed.area.columns, *parsed.sale_columns], **reading),
    )
    if hexagons is not None:
        if areas or not levels or levels[-1] in rows.columns:
            raise InputError("--hexagons makes the areas: give no --areas, and a new column name in --area.")
        points = find_geometry(rows)  # the fit reports, or drops, the sales that have none
        table = ph.prepare.hexagons(rows if points is None else points.dropna(), hexagons, name=levels[-1])
    sampler: dict[str, Any] = {} if adapt_delta is None else {"adapt_delta": adapt_delta}
    with redirect_stdout(sys.stderr):
        fitted = ph.fit(
            chosen, formula, rows, table, area=levels or None, weights=weights, row_standardize=row_standardize,
            priors=_priors(prior), drop_invalid=drop_invalid, fill_areas=fill_areas, chains=chains, draws=draws,
            method=method, marginal=marginal, prior_only=prior_only, seed=seed, **sampler,
        )  # fmt: skip
    fitted.save(out)
    print(fitted)
    common.say(f"Wrote {out}")


@app.command()
def predict(
    saved: OneSaved,
    sales: Table,
    out: Out = None,
    areas: Annotated[str | None, Option(help="The terms of new areas, or other values for fitted ones.")] = None,
    prob: Prob = 0.9,
    as_of: AsOf = None,
    invalid: Annotated[str, Option(help="raise, or flag to give a bad row a status and no price.")] = "raise",
    stan_file: Annotated[Path | None, Option(help="The Stan program of your own that was fitted.")] = None,
    decimal: Decimal = None,
    day_first: DayFirst = None,
    encoding: Encoding = None,
) -> None:
    """Value homes: the input's rows, with a predicted price and its interval."""
    common.require_table_output(out, saved, sales, areas, stan_file)
    if saved.suffix != ".nc" and sales.endswith(".nc"):
        raise InputError(f"The saved fit comes first: pyhedonic predict {sales} {saved}")
    fitted = ph.load(saved, stan_file)
    reading: dict[str, Any] = {"decimal": decimal, "day_first": day_first, "encoding": encoding}
    rows, others = (
        common.rows_for(fitted, sales, dated=as_of is None, **reading),
        common.rows_for(fitted, areas, **reading),
    )
    common.emit(common.beside(rows, fitted.predict(rows, others, prob, as_of=as_of, invalid=invalid)), out)


@app.command()
def compare(
    saved: Saved,
    by: Annotated[str, Option(help="Leave out each 'sale' or each 'area'.")] = "sale",
    level: Annotated[str | None, Option(help="Of nested areas, the level to leave out.")] = None,
    out: Annotated[Path | None, Option(help="Also write the table to a .csv or .parquet file.")] = None,
) -> None:
    """Compare fits of the same sales by LOO and DIC."""
    if out:
        common.require_output(out, *saved)
    table = ph.compare(_load(saved), by, level)
    _show(table.T)
    if out:
        ph.write(table, out)


@app.command()
def report(
    saved: Saved,
    out: Annotated[Path, Option(help="The HTML file to write.")],
    holdout: Annotated[str | None, Option(help="Other sales on which to measure accuracy.")] = None,
    areas_out: Annotated[
        Path | None, Option(help="Also write the first fit's results by area, as .gpkg or .csv.")
    ] = None,
    title: str = "House-price report",
    stan_file: Annotated[Path | None, Option(help="The Stan program of your own that the first fit ran.")] = None,
    decimal: Decimal = None,
    day_first: DayFirst = None,
    encoding: Encoding = None,
) -> None:
    """Write a self-contained HTML report on one fit, or a comparison of several."""
    common.require_output(out, *saved, holdout, stan_file)
    common.require_table_output(areas_out, *saved, holdout, out)
    fits = _load(saved, stan_file)
    first = next(iter(fits.values()))
    rows = common.rows_for(first, holdout, decimal=decimal, day_first=day_first, encoding=encoding)
    common.say(f"Wrote {ph.report(fits, out, title=title, holdout=rows)}")
    if areas_out:
        ph.write(first.area_table(), areas_out)
        common.say(f"Wrote {areas_out}")


def _in_shell_words(message: object) -> str:
    """The API's remedies, as options."""
    text = str(message)
    for python, shell in {
        "drop_invalid=True": "--drop-invalid", "fill_areas=True": "--fill-areas", "ph.prepare.hexagons": "--hexagons",
        "`areas`": "--areas", "`area`": "--area", "adapt_delta=": "--adapt-delta ", "weights=": "--weights ",
        "ph.zoo.Flood(exposure=[...])": "--exposure", "ph.zoo.FloodFree(exposure=[...])": "--exposure",
        "Pass a GeoDataFrame or your own graph": "Give --areas a map file, or --weights a GAL or GWT file",
        ", or give them with names=[...]": "", "marginal=False": "--no-marginal",
        "ph.load(path, stan_file=...)": "--stan-file", "columns=[...] or data={...}": "--columns",
        "same_equations=True": "--same-equations", "prior_only=True": "--prior-only", "`columns`": "--columns",
        "`homes`": "--homes", "`holdout`": "--holdout", "as_of is": "--as-of is",
    }.items():  # fmt: skip
        text = text.replace(python, shell)
    return text


def main() -> None:
    os.environ.setdefault("MPLBACKEND", "Agg")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a kill stops the chains too
    warnings.showwarning = lambda message, *_, **__: common.say(f"Warning: {_in_shell_words(message)}")
    try:
        app(prog_name="pyhedonic")
    except (InputError, StanError, OSError) as error:
        sys.exit(f"Error: {_in_shell_words(error)}")
