"""The valuation report, for readers who are not statisticians."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import geopandas as gpd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from pyhedonic import accuracy, fitting, plots, prepare
from pyhedonic.arrays import Array
from pyhedonic.errors import DataWarning, InputError, listing
from pyhedonic.files import FilePath, require_writable
from pyhedonic.inputs import areas as area_input
from pyhedonic.inputs import columns, ids
from pyhedonic.inputs import geometry as geo
from pyhedonic.plots.style import sample_of
from pyhedonic.ratios import RANGES
from pyhedonic.reporting import page
from pyhedonic.reporting.page import Item
from pyhedonic.results import triage
from pyhedonic.results.arguments import of_one_fit
from pyhedonic.results.fit import Fit
from pyhedonic.results.triage import Triage
from pyhedonic.valuation.evidence import screen
from pyhedonic.valuation.indices import index
from pyhedonic.valuation.likeness import coordinates
from pyhedonic.valuation.rolls import require_valuation, roll, valuation_date
from pyhedonic.valuation.steps import STEP_NOTE

_TRIM, _FEWEST, _ROWS_SHOWN, _DISTRICTS = 3.0, 20, 30, 14
_NAMES = {"median_ratio": "level", "cod": "evenness", "prd": "PRD", "prb": "PRB"}


def _held_back(fit: Fit) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A fifth of the fit's sales, and their values by the same model fitted to the rest."""
    design = fit.regression.design
    held = np.zeros(len(design.y), dtype=bool)
    held[design.order[2::5]] = True
    levels = None if design.areas.levels == [area_input.WHOLE] else design.areas.levels
    areas = design.areas.paths.assign(**dict(design.areas.table.items())).reset_index(drop=True) if levels else None
    graph: dict[str, Any] = {}
    if design.W is not None:
        from libpysal.graph import Graph  # slow to import

        graph = {"weights": Graph.from_sparse(design.W, list(design.areas.ids)), "row_standardize": False}
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        again = fitting.fit(
            fit.model, fit.formula, design.sales[~held].drop(columns=design.borrowed), areas, area=levels,
            method="laplace", draws=100, seed=fit.record.seed, drop_invalid=True, **graph,
        )  # fmt: skip
    return design.sales[held], again.predict(design.sales[held], invalid="flag")


def _was_fitted(fit: Fit, rows: pd.DataFrame) -> Array:
    """The rows that have all the numbers and dates of one of the fit's sales."""
    design = fit.regression.design
    if not fit.has_sales:
        return np.zeros(len(rows), dtype=bool)
    names = [*design.formula.left.columns, *design.formula.sale_columns]
    names = [name for name in dict.fromkeys(names) if name in rows and design.known[name].dtype.kind in "ifM"]
    return np.asarray(pd.MultiIndex.from_frame(rows[names]).isin(pd.MultiIndex.from_frame(design.sales[names])))


@dataclass
class _Report:
    fit: Fit
    currency: str
    date: pd.Timestamp

    def money(self, amount: float) -> str:
        return "" if np.isnan(amount) else f"{self.currency}{float(f'{amount:.3g}'):,.0f}"

    def points(self, rows: pd.DataFrame) -> gpd.GeoSeries | None:
        place = coordinates(self.fit.regression.design.formula.sale_columns)
        names = ["lon", "lat"] if geo.degree_order(place, affixed=True) else ["x", "y"]
        return geo.find_geometry(pd.DataFrame(rows[place].to_numpy(dtype=float), columns=names)) if place else None

    def districts(self, rows: pd.DataFrame) -> gpd.GeoDataFrame | None:
        """Hexagons, for an office that gave no areas of its own."""
        if (points := self.points(rows)) is None:
            return None
        points = geo.in_metres(points)
        extent = np.ptp(np.quantile(points.get_coordinates(), [0.02, 0.98], axis=0), axis=0)
        width = float(f"{max(np.sqrt(extent.prod() / _DISTRICTS), extent.max() / _DISTRICTS):.2g}")
        return prepare.hexagons(points.to_frame("geometry"), width, name="district", bridge=False)

    def study(self, tested: pd.DataFrame, by: Any) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The statistics, and the same in plain words."""
        study = accuracy.ratio_study(tested["price"], tested, by, trim=_TRIM)
        scores = accuracy.scores(tested["price"], tested, by)
        # Within a tenth of values, a ratio's slope on value is only noise.
        judged = [name for name in RANGES if by is None or name in ("median_ratio", "cod")]
        missed = [", ".join(_NAMES[n] for n in judged if not row[f"{n}_met"]) for _, row in study.iterrows()]
        shown = {
            "Sales": scores["n"].map("{:,}".format),
            "Typical miss": scores["median_ape"].map("{:.1f}%".format),
            "Prices in their range": scores["coverage"].map("{:.0f}%".format),
            "Level: value over price": (100 * study["median_ratio"]).map("{:.1f}%".format),
            "Evenness (COD)": study["cod"].map("{:.1f}".format),
            "Outside the standard": np.where(scores["n"] < _FEWEST, "too few sales to say", missed),
        }
        return study, pd.DataFrame(shown)

    def accuracy(self, tested: pd.DataFrame, how: str) -> Iterator[Item]:
        study, scores = self.study(tested, None)[0].iloc[0], accuracy.scores(tested["price"], tested).iloc[0]
        miss = self.money(np.median(np.abs(tested["median"] - tested["price"])))
        yield Item("note", how)
        yield Item(
            "lead",
            f"Half of the values are within {scores['median_ape']:.1f}% of the price paid, and the typical miss is "
            f"{miss}. Each value has a range that is meant to hold nine prices in ten: {scores['coverage']:.0f}% fell "
            "inside theirs.",
        )
        rows = {
            "Level: value over price, for the middle sale": ("median_ratio", "{:.1%}"),
            "Evenness: how far like values stray from that level, in percent (COD)": ("cod", "{:.1f}"),
            "Cheap homes against dear ones: above 1, the cheap ones are valued higher (PRD)": ("prd", "{:.3f}"),
            "How the level changes when value doubles (PRB)": ("prb", "{:+.1%}"),
        }
        shown = [
            [
                form.format(study[name]),
                " to ".join(form.format(study[f"{name}_{end}"]) for end in ("lower", "upper")),
                " to ".join(map(form.format, RANGES[name])),
                "yes" if study[f"{name}_met"] else "no",
            ]
            for name, form in rows.values()
        ]
        yield page.table(pd.DataFrame(shown, list(rows), ["Found", "Likely range (95%)", "Standard", "Met"]))
        yield Item(
            "note",
            "The standard is that of the International Association of Assessing Officers for single-family homes. As "
            f"it advises, these four measures leave out extreme ratios: {study['trimmed']:,} here. Prices that vary "
            "for reasons outside the records raise the COD and the PRD, whatever the model.",
        )

    def by_value(self, tested: pd.DataFrame) -> Iterator[Item]:
        tenth = pd.qcut(tested["median"].rank(method="first"), min(10, len(tested)), labels=False)
        ends = tested["median"].groupby(tenth).agg(["min", "max"])
        names = ["All", *(f"{k + 1}: {self.money(low)} to {self.money(high)}" for k, (low, high) in ends.iterrows())]
        study, shown = (table.set_axis(names) for table in self.study(tested, tenth))
        yield Item("heading", "By value")
        yield Item(
            "note", "Homes are split into ten equal groups by their value. A fair roll has the same level in each."
        )
        yield page.picture(plots.ratios(study), "Value over price in each tenth of values")
        yield page.table(shown)

    def by_area(self, tested: pd.DataFrame, area: pd.Series, shapes: gpd.GeoSeries | None) -> Iterator[Item]:
        study, shown = (table[1:] for table in self.study(tested, area))
        enough = (study["n"] + study["trimmed"] >= _FEWEST).to_numpy()
        name = str(area.name)
        yield Item("heading", "By area")
        yield Item(
            "note",
            f"The areas are by {name}. Of the {enough.sum():,} with at least {_FEWEST} tested sales, "
            f"{study['median_ratio_met'][enough].sum():,} meet the standard for level, and "
            f"{study['cod_met'][enough].sum():,} that for evenness. {(~enough).sum():,} more have too few sales "
            "to say.",
        )
        if shapes is not None and enough.any():
            level = (100 * study["median_ratio"][enough] - 100).reindex(shapes.index)
            label = "Value above price, for the middle sale (%)"
            ax = plots.value_map(
                shapes.to_frame("geometry").assign(shown=level),
                "shown",
                label=label,
                scale="diverging",
                limits=(-15, 15),
            )
            labelled = geo.in_metres(shapes).representative_point().items() if len(shapes) <= 60 else ()
            for area_id, point in labelled:
                ax.annotate(plots.style.text(area_id), (point.x, point.y), ha="center", va="center", fontsize="small")
            yield page.picture(ax, "Value over price in each area")
        shown = shown.set_axis([f"{name} {label}" for label in shown.index])
        if enough.any():
            largest = np.sort(np.argsort(-study["n"].to_numpy(), kind="stable")[: min(_ROWS_SHOWN, enough.sum())])
            yield page.table(shown.iloc[largest])
        if len(shown) > min(_ROWS_SHOWN, enough.sum()):
            yield page.table(shown, f"All {len(shown):,} areas")

    def market(self, homes: pd.DataFrame, area: str | None) -> Iterator[Item]:
        whole = index(self.fit, homes=None if self.fit.has_sales else homes)
        change, start, end = whole.iloc[-1] - 100, whole.index[0], whole.index[-1]
        yield Item(
            "lead",
            f"From {start:%B %Y} to {end:%B %Y}, the price of the same homes "
            f"{'rose' if change['median'] > 0 else 'fell'} "
            f"by {abs(change['median']):.1f}%. The change very likely lies between {change['lower']:+.1f}% and "
            f"{change['upper']:+.1f}%.",
        )
        yield page.picture(plots.price_index(whole), "The price index")
        if area:
            largest = homes[area].value_counts()[lambda n: n >= _FEWEST].index[:100]
            if len(largest) > 1:
                local = index(self.fit, area, homes=homes[homes[area].isin(largest)])
                if np.ptp(local["median"].groupby(level=0).last()) > 0.5:
                    yield page.picture(plots.price_index(local), "The price index in each area")

    def values(self, homes: pd.DataFrame, what: str) -> Iterator[Item]:
        valued = roll(self.fit, homes, self.date)
        has = valued["median"].notna().to_numpy()
        yield Item(
            "lead",
            f"As of {self.date.day} {self.date:%B %Y}, the middle value of {has.sum():,} {what} is "
            f"{self.money(valued['median'].median())}, and their values add up to "
            f"{self.money(valued['median'].sum())}.",
        )
        if doubtful := (valued["status"] != "ok").sum():
            yield Item(
                "note",
                f"{doubtful:,} have a record to check. Of those, {valued['filled'].sum():,} had gaps that were filled "
                f"from like homes nearby, and {(~has).sum():,} have no value.",
            )
            yield page.table(
                valued["status"][valued["status"] != "ok"].value_counts()[:10].rename_axis(None).to_frame("Homes")
            )
        sound = np.flatnonzero(valued["status"] == "ok")
        sound = sound[sample_of(len(sound))]
        place = Triage.of(
            self.fit.regression, triage.dated(self.fit.regression.design, homes.iloc[sound], self.date), None
        )
        if len(sound) and (points := self.points(place.table)) is not None:
            shown = valued.iloc[sound].reset_index(drop=True)
            table = gpd.GeoDataFrame(
                shown.assign(width=50 * (shown["upper"] - shown["lower"]) / shown["median"]), geometry=points
            )
            label = f"Value ({self.currency})" if self.currency else "Value"
            yield page.picture(plots.value_map(table, "median", label=label, scale="log"), "A map of the values")
            label = "Half the range (% of the value)"
            yield page.picture(plots.value_map(table, "width", label=label), "A map of their uncertainty")

    def sales(self) -> Iterator[Item]:
        fit, time = self.fit, triage.time_columns(self.fit.regression.design)[0]
        yield Item("note", f"The model learned from {len(fit.regression.design.y):,} sales.")
        if unused := 0 if fit.set_aside is None else len(fit.set_aside):
            assert fit.set_aside is not None
            yield page.table(fit.set_aside["reason"].value_counts().rename_axis(None).to_frame("Sales set aside"))
        yield from (Item("note", note) for note in fit.notes if STEP_NOTE in note)
        odd = screen(fit, 10)[unused:]
        yield Item("note", "These are the prices that it used and finds hardest to believe. Check their deeds.")
        shown = {"Date": odd[time].astype(str).str[:10], "Price": odd["price"].map(f"{self.currency}{{:,.0f}}".format)}
        shown["Expected"] = odd["expected"].map(self.money)
        yield page.table(pd.DataFrame(shown).set_axis([f"row {label}" for label in odd.index]))


@of_one_fit
def report(
    fit: Fit, path: FilePath, *, holdout: pd.DataFrame | None = None, parcels: pd.DataFrame | None = None,
    as_of: Any = None, by: str | None = None, currency: str = "", title: str = "Valuation report",
) -> Path:  # fmt: skip
    """Write a page in plain words: accuracy, fairness by value and by area, the index, and maps of the values.

    Args:
        holdout: sales that the fit never saw. Without them the model is fitted again, to test it on a fifth of its own.
        parcels: the homes to value, as of `as_of`; by default, those that were sold.
        by: the column of areas; by default the fit's `area`, or else hexagonal districts.
        currency: a sign to put before amounts, such as "$".
    """
    require_valuation(fit, "A valuation report")
    design, target = fit.regression.design, require_writable(path)
    made = _Report(fit, currency.replace("{", "(").replace("}", ")"), valuation_date(fit, as_of))
    by = by or (None if design.areas.levels == [area_input.WHOLE] else design.areas.levels[-1])
    if holdout is None:
        if by and by not in design.sales:
            raise InputError(f"The fit did not keep a column {by!r}. Fit with area={by!r}, or pass `holdout` with it.")
        rows, predicted = _held_back(fit)
        how = "The model was fitted again without a fifth of the sales that it had accepted, and then valued those"
    else:
        rows = Triage.of(
            fit.regression, design.named(holdout, "held-out sales"), None, design.formula.left.columns
        ).table
        if (seen := _was_fitted(fit, rows)).mean() > 0.01:  # a few may be twins, such as like flats sold together
            raise InputError(
                f"{seen.sum():,} of the held-out sales were fitted, and would flatter the model: "
                f"{listing(rows.index[seen], int(seen.sum()))}. Remove them, or give no `holdout`."
            )
        predicted, how = fit.predict(rows, invalid="flag"), "The model valued sales that it had never seen"
    tested = predicted.assign(price=design.formula.response.quantity(rows))
    usable = (tested["median"].notna() & (tested["price"] > 0)).to_numpy()
    if usable.sum() < _FEWEST:
        raise InputError(f"Only {usable.sum()} sales can be tested, and a report needs {_FEWEST}. Bring more.")
    rows, tested = rows[usable].reset_index(drop=True), tested[usable].reset_index(drop=True)
    how += f": {len(rows):,}, each at the date of its sale."
    how += f" {(~usable).sum():,} more had gaps, and are not counted." if not usable.all() else ""

    shapes = (
        design.areas.geometry if by == design.areas.levels[-1] and geo.are_polygons(design.areas.geometry) else None
    )
    if by:
        area = columns.take(rows, [by], "held-out sales", ids=[by])[by]
        if blank := [*columns.missing(area.to_frame()).values()]:
            area = area.map(ids.as_text, "ignore").astype(object).mask(np.any(blank, axis=0), "(none)")
        if by == design.areas.levels[-1] and ((position := design.areas.locate(rows)[:, -1]) >= 0).all():
            area = pd.Series(design.areas.ids[position], name=by)
        rows[by] = area
    elif (districts := made.districts(rows)) is not None:
        by, shapes = "district", districts.set_index("district").geometry
        rows[by] = shapes.index[geo.containing(made.points(rows), shapes)]
    homes, what = (
        (rows if not fit.has_sales else design.sales, "homes that were sold")
        if parcels is None
        else (parcels, "parcels")
    )
    with plt.ioff():
        fairness = [*made.by_value(tested), *(made.by_area(tested, rows[by], shapes) if by else ())]
        chapters = {"Accuracy": list(made.accuracy(tested, how)), "Fairness": fairness}
        chapters |= {"The market": list(made.market(rows, by)), "The values": list(made.values(homes, what))}
        chapters |= {"The sales": list(made.sales())} if fit.has_sales else {}
    chapters["The model"] = [page.table(pd.DataFrame({"": fit.describe()}).set_index(""), "For statisticians")]
    return page.write(target, title, chapters, fit.record.versions)
