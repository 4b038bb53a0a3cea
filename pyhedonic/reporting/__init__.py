"""One self-contained HTML page for a fit or a comparison."""

import base64
import inspect
import io
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import matplotlib.pyplot as plt
import pandas as pd

from pyhedonic import accuracy, flood, plots
from pyhedonic.errors import DataWarning, InputError
from pyhedonic.files import FilePath, atomic, require_writable
from pyhedonic.flood.problem import FloodProblem
from pyhedonic.plots.style import MOST_POINTS, sample_of
from pyhedonic.results.arguments import Fits, by_name
from pyhedonic.results.compare import compare
from pyhedonic.results.fit import Fit
from pyhedonic.results.moves import move_of, usual_variables
from pyhedonic.results.summary import summarize
from pyhedonic.tables.checks import sale_moran

_DOTS_PER_INCH, _PIXELS_PER_INCH = 120, 70
# Marginal effects average over this many sales at most, and leave out a category with more levels than this.
_HOMES, _LEVELS = 5000, 30


@dataclass(frozen=True)
class Item:
    """`content` is a picture or an escaped table; the template escapes `text`."""

    kind: str
    text: str = ""
    content: str = ""
    width: int = 0


def _table(table: pd.DataFrame, folded_under: str = "") -> Item:
    def number(value: float) -> str:
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"

    with pd.option_context("display.max_colwidth", None):
        return Item("table", folded_under, table.to_html(escape=True, border=0, na_rep="", float_format=number))


def _picture(drawn: Any, description: str) -> Item:
    figure, image = getattr(drawn, "figure", drawn), io.BytesIO()
    try:
        figure.savefig(image, format="png", dpi=_DOTS_PER_INCH)
    finally:
        plt.close(figure)
    return Item(
        "picture",
        description,
        base64.b64encode(image.getvalue()).decode(),
        round(figure.get_figwidth() * _PIXELS_PER_INCH),
    )


def _verdict(name: str, fit: Fit) -> Item:
    return Item("good" if fit.diagnostics.ok else "bad", f"{name}{fit.diagnostics!r}")


def _floods(fit: Fit) -> Iterator[Item]:
    yield Item("heading", "Flood discounts")
    if isinstance(fit.problem, FloodProblem) and fit.problem.only_discounts:
        yield Item(
            "note",
            "This model's prior admits only discounts: it measures one, and cannot show that there is one.",
        )
    yield _picture(plots.flood_curves(fit), "The discount from each band, by flooded share")
    yield _picture(plots.discounts(fit), "The spread of discounts over the sales")
    parts = flood.lot_and_surroundings(fit)
    yield Item(
        "note",
        f"Totals over the fitted sales, in {parts.attrs['units']}; the first band is taken as the lot.",
    )
    yield _table(summarize(parts[["loss", "discount"]]))


def _most(fit: Fit, rows: int) -> int:
    """A user's program takes far longer over each row."""
    return rows if fit.has_stock_equations else rows // 15


def _marginal_effects(fit: Fit) -> Iterator[Item]:
    design, tables = fit.problem.design, []
    homes = design.sales.iloc[design.order[:: -(-len(design.y) // _most(fit, _HOMES))]]
    for variable in usual_variables(design):
        with suppress(InputError):  # a column that cannot be moved by its usual step
            move = move_of(design, variable, quoted=True)
            if len(move.labels) <= _LEVELS and bool(move.levels) == bool(move_of(design, variable).levels):
                effects = fit.marginal_effects(variable, homes, "1%" if move.relative else None)
                parts = {name: summarize(draws.drop_vars("per")) for name, draws in effects.items()}
                tables.append(pd.concat(parts, axis=1).set_index(pd.Index(move.per, name="step"), append=True))
    if tables:
        yield Item("heading", "Marginal effects")
        yield Item(
            "note",
            f"The mean change in the predicted {design.formula.response.name} of {len(homes):,} of the fitted sales "
            "when a column moves, through all its terms: medians and 90% intervals.",
        )
        yield _table(pd.concat(tables))


def _accuracy(fit: Fit, holdout: pd.DataFrame | None) -> Iterator[Item]:
    design = fit.problem.design
    rows = design.sales.iloc[sample_of(len(design.y), _most(fit, MOST_POINTS))] if holdout is None else holdout
    actual, predicted = design.prices(rows, "sales"), fit.predict(rows)
    yield Item("heading", "Accuracy")
    yield Item(
        "note",
        f"On {len(rows):,} fitted sales, which flatters the model." if holdout is None else "On the held-out sales.",
    )
    if min(actual.min(), predicted["median"].min()) > 0:
        yield from (_table(measure(actual, predicted)) for measure in (accuracy.scores, accuracy.ratio_study))
        yield Item("note", "Errors, and the coverage of 90% intervals, are in percent.")
    else:
        yield Item("note", "Some prices or predictions are not positive, so percent errors have no meaning.")
    scatter = plots.observed_against_predicted(fit, rows)
    scatter.set_title("Fitted sales" if holdout is None else "")
    yield _picture(scatter, "Observed against predicted prices")
    yield _picture(plots.predictive_check(fit), "The response beside simulations from the fit")
    yield _picture(plots.residuals(fit), "Residuals")


def _maps(fit: Fit) -> Iterator[Item]:
    geometry = fit.problem.design.areas.geometry
    if geometry is None or geometry.isna().any():
        return
    yield Item("heading", "Maps")
    table = fit.area_table()
    shown = {
        "mean_price": "Mean price",
        "level": "Area effects",
        "level_sd": "Their uncertainty",
        "filter": "The filter",
    }
    shown |= {str(name): str(name) for name in fit.posterior if name != "alpha" or "level" not in table}
    yield from (
        _picture(plots.area_map(fit, what), description) for what, description in shown.items() if what in table
    )


def _own_program(fit: Fit, holdout: pd.DataFrame | None) -> Iterator[Item]:
    yield from _maps(fit)
    try:
        yield from _accuracy(fit, holdout)
    except InputError as error:
        yield Item("note", str(error))
    else:
        yield from _marginal_effects(fit)


def _one_fit(fit: Fit, holdout: pd.DataFrame | None) -> Iterator[Item]:
    design, stock = fit.problem.design, fit.has_stock_equations
    if stock:
        yield Item("note", inspect.cleandoc(type(fit.model).__doc__ or "").partition("\n\n")[0])
    yield from (Item("note", line) for line in fit.describe())
    yield _verdict("", fit)
    yield _table(fit.priors.astype(str).to_frame(), "Priors")
    if stock and (found := sale_moran(fit)):
        figures = f"Moran's I of the residuals of neighbouring sales is {found['I']:.3f} (z = {found['z']:.1f})."
        has_field = any(smooth.state["kind"] == "lattices" for smooth in design.X.smooths)
        remedy = "Neighbours share something that the model lacks, so intervals are too narrow. "
        remedy += "Give the field a finer spacing, or add re(parcel)." if has_field else "Add field(lon, lat)."
        yield Item("bad", f"{figures} {remedy}") if found["z"] > 3 and found["I"] > 0.02 else Item("good", figures)
    yield Item("heading", "Estimates")
    yield Item("note", "Posterior means and sds, with 90% intervals from lower to upper.")
    yield _table(fit.summary().rename_axis(None))
    if not stock:
        yield from _own_program(fit, holdout)
        return
    if outdated := design.X.outdated or design.area_terms.outdated:
        yield Item("note", "This fit's formula has since changed its meaning, so nothing is predicted. Fit it again.")
    else:
        yield from _marginal_effects(fit)
    if design.X.smooths or design.noise.smooths:
        yield _picture(plots.smooths(fit), "The smooth terms")
    if outdated:
        return
    if isinstance(fit.problem, FloodProblem):
        yield from _floods(fit)
    elif design.area_terms.names:
        impacts = fit.impacts(percent=design.formula.response.is_proportional)
        yield Item("heading", "Impacts")
        yield Item(
            "note",
            f"Of each area column through all its terms, in {impacts.attrs['units']}: medians and 90% intervals.",
        )
        steps = impacts["per"].to_series()
        yield _table(summarize(impacts).assign(per=lambda table: table.index.get_level_values(1).map(steps)))
    yield from _maps(fit)
    if design.formula.response.is_invertible:
        yield from _accuracy(fit, holdout)


def _comparison(fits: dict[str, Fit]) -> Iterator[Item]:
    with warnings.catch_warnings(action="ignore", category=DataWarning):  # the table has the count
        table, by_area = compare(fits), None
        with suppress(InputError):  # the fits have different areas
            by_area = compare(fits, by="area")
    yield from (_verdict(f"{name}. ", fit) for name, fit in fits.items())
    yield Item(
        "note",
        "Higher elpd and lower DIC are better. An elpd_diff within two of its elpd_diff_se is no evidence. A DIC's "
        "mcse is only the sampler's noise, and says nothing of whether a difference would hold in other sales.",
    )
    yield _table(table.T.rename_axis(columns=None))
    if by_area is not None:
        yield Item("note", "LOO by area, which asks how well each model predicts an area that it has not seen:")
        yield _table(by_area.loc[table.index, :"high_k"].T.rename_axis(columns=None))
    yield Item("note", "high_k counts the sales or areas for which LOO is unreliable.")
    yield _picture(plots.comparison(table), "Each model's distance from the best")
    yield _picture(plots.coefficients(fits), "Estimates across the models")
    with_impacts = {n: f for n, f in fits.items() if f.has_stock_equations and f.problem.design.area_terms.names}
    if with_impacts:
        yield _picture(plots.impacts(with_impacts), "Impacts across the models")


def report(
    fits: Fit | Fits,
    path: FilePath,
    *,
    title: str = "House-price report",
    holdout: pd.DataFrame | None = None,
) -> Path:
    """Write a page that works offline: the model, sampler checks, estimates, impacts or discounts, maps and accuracy.

    Several fits get a comparison first. Accuracy is measured on `holdout` if that is given.
    """
    named, target = by_name(fits), require_writable(path)
    if holdout is not None:
        for fit in named.values():
            fit.problem.design.prices(holdout, "held-out sales")
    with plt.ioff():
        chapters = {"Comparison": list(_comparison(named))} if len(named) > 1 else {}
        chapters |= {f"Model: {name}": list(_one_fit(fit, holdout)) for name, fit in named.items()}
    versions = next(iter(named.values())).record.versions
    template = jinja2.Template(
        Path(__file__).with_name("page.html").read_text("utf-8"), autoescape=True, trim_blocks=True
    )
    stan = f" and CmdStan {versions['cmdstan']}" if "cmdstan" in versions else ""
    footer = f"Fitted with pyhedonic {versions['pyhedonic']}{stan}."
    with atomic(target) as scratch:
        scratch.write_text(template.render(title=title, chapters=chapters, footer=footer), encoding="utf-8")
    return target
