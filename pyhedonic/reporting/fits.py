"""One self-contained HTML page for a fit or a comparison."""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

from pyhedonic import accuracy, flood, plots
from pyhedonic.arrays import at_most
from pyhedonic.errors import DataWarning, InputError
from pyhedonic.files import FilePath, require_writable
from pyhedonic.plots.checks import price_scatter
from pyhedonic.plots.style import MOST_POINTS, sample_of
from pyhedonic.ratios import RANGES
from pyhedonic.reporting import page
from pyhedonic.reporting.page import Item
from pyhedonic.results.arguments import Fits, by_name
from pyhedonic.results.compare import compare
from pyhedonic.results.fit import Fit
from pyhedonic.results.moves import move_of, usual_variables
from pyhedonic.results.summary import summarize
from pyhedonic.tables.checks import sale_moran

# Marginal effects average over this many sales at most, and leave out a category with more levels than this.
_HOMES, _LEVELS = 5000, 30


def _verdict(name: str, fit: Fit) -> Item:
    return Item("good" if fit.diagnostics.ok else "bad", f"{name}{fit.diagnostics!r}")


def _floods(fit: Fit) -> Iterator[Item]:
    yield Item("heading", "Flood discounts")
    if fit.evidence:
        yield Item("note", "Bayes factors for any discount against none: of each band given the others, and of all.")
        yield page.table(flood.evidence(fit))
    if fit.unsupported:
        yield Item(
            "note",
            f"This model's prior admits only discounts, and the sales do not support one from "
            f"{', '.join(fit.unsupported)}. A loss that comes mostly from those has an upper bound and no estimate, "
            "unless they are supported together. Any other includes their part, and so leans high.",
        )
    yield page.picture(plots.flood_curves(fit), "The discount from each band, by flooded share")
    yield page.picture(plots.discounts(fit), "The spread of discounts over the sales")
    parts = flood.lot_and_surroundings(fit)
    yield Item(
        "note",
        f"Totals over the fitted sales, in {parts.attrs['units']}; the first band is taken as the lot.",
    )
    yield page.table(summarize(parts[["loss", "discount"]]))


def _most(fit: Fit, rows: int) -> int:
    """A user's program takes far longer over each row."""
    return rows if fit.has_stock_equations else rows // 15


def _marginal_effects(fit: Fit) -> Iterator[Item]:
    design, tables = fit.regression.design, []
    homes = design.sales.iloc[at_most(design.order, _most(fit, _HOMES))]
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
        yield page.table(pd.concat(tables))


def _accuracy(fit: Fit, holdout: pd.DataFrame | None) -> Iterator[Item]:
    design = fit.regression.design
    rows = design.sales.iloc[sample_of(len(design.y), _most(fit, MOST_POINTS))] if holdout is None else holdout
    actual, predicted = design.prices(rows, "sales"), fit.predict(rows)
    yield Item("heading", "Accuracy")
    yield Item(
        "note",
        f"On {len(rows):,} fitted sales, which flatters the model." if holdout is None else "On the held-out sales.",
    )
    if min(actual.min(), predicted["median"].min()) > 0:
        yield page.table(accuracy.scores(actual, predicted))
        yield page.table(accuracy.ratio_study(actual, predicted)[list(RANGES)])
        yield Item("note", "Errors, and the coverage of 90% intervals, are in percent.")
    else:
        yield Item("note", "Some prices or predictions are not positive, so percent errors have no meaning.")
    scatter = price_scatter(fit, actual, predicted["median"].to_numpy(), were_fitted=holdout is None)
    yield page.picture(scatter, "Observed against predicted prices")
    yield page.picture(plots.predictive_check(fit), "The response beside simulations from the fit")
    yield page.picture(plots.residuals(fit), "Residuals")


def _maps(fit: Fit) -> Iterator[Item]:
    geometry = fit.regression.design.areas.geometry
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
        page.picture(plots.area_map(fit, what), description) for what, description in shown.items() if what in table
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
    design, stock = fit.regression.design, fit.has_stock_equations
    if stock:
        yield Item("note", inspect.cleandoc(type(fit.model).__doc__ or "").partition("\n\n")[0])
    yield from (Item("note", line) for line in fit.describe())
    yield _verdict("", fit)
    yield page.table(fit.priors.astype(str).to_frame(), "Priors")
    if stock and (found := sale_moran(fit)):
        figures = f"Moran's I of the residuals of neighbouring sales is {found['I']:.3f} (z = {found['z']:.1f})."
        has_field = any(smooth.state["kind"] == "lattices" for smooth in design.X.smooths)
        remedy = "Neighbours share something that the model lacks, so intervals are too narrow. "
        remedy += "Give the field a finer spacing, or add re(parcel)." if has_field else "Add field(lon, lat)."
        yield Item("bad", f"{figures} {remedy}") if found["z"] > 3 and found["I"] > 0.02 else Item("good", figures)
    yield Item("heading", "Estimates")
    yield Item("note", "Posterior means and sds, with 90% intervals from lower to upper.")
    # Percents have a table of their own, and draws without chains have no checks.
    estimates = fit.summary().rename_axis(None).filter(regex="^(?!percent|variable)").dropna(axis=1, how="all")
    scales = estimates.index.str.startswith("smooth_sd[")
    yield page.table(estimates[~scales])
    if scales.any():
        yield page.table(estimates[scales], "The scales of the smooth terms")
    if not stock:
        yield from _own_program(fit, holdout)
        return
    if outdated := design.X.outdated or design.area_terms.outdated:
        yield Item("note", "This fit's formula has since changed its meaning, so nothing is predicted. Fit it again.")
    else:
        yield from _marginal_effects(fit)
    if design.X.smooths or design.noise.smooths:
        yield page.picture(plots.smooths(fit), "The smooth terms")
    if outdated:
        return
    if fit.regression.bands:
        yield from _floods(fit)
    elif design.area_terms.names:
        impacts = fit.impacts(percent=design.formula.response.is_proportional)
        yield Item("heading", "Impacts")
        yield Item(
            "note",
            f"Of each area column through all its terms, in {impacts.attrs['units']}: medians and 90% intervals.",
        )
        steps = impacts["per"].to_series()
        yield page.table(summarize(impacts).assign(per=lambda table: table.index.get_level_values(1).map(steps)))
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
    yield page.table(table.T.rename_axis(columns=None))
    if by_area is not None:
        yield Item("note", "LOO by area, which asks how well each model predicts an area that it has not seen:")
        yield page.table(by_area.loc[table.index, :"high_k"].T.rename_axis(columns=None))
    yield Item("note", "high_k counts the sales or areas for which LOO is unreliable.")
    yield page.picture(plots.comparison(table), "Each model's distance from the best")
    yield page.picture(plots.coefficients(fits), "Estimates across the models")
    with_impacts = {n: f for n, f in fits.items() if f.has_stock_equations and f.regression.design.area_terms.names}
    if with_impacts:
        yield page.picture(plots.impacts(with_impacts), "Impacts across the models")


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
            fit.regression.design.prices(holdout, "held-out sales")
    with plt.ioff():
        chapters = {"Comparison": list(_comparison(named))} if len(named) > 1 else {}
        chapters |= {f"Model: {name}": list(_one_fit(fit, holdout)) for name, fit in named.items()}
    return page.write(target, title, chapters, next(iter(named.values())).record.versions)
