"""Maps of areas and of points."""

from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
from matplotlib import colors
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.patches import Patch

from pyhedonic import tables
from pyhedonic.errors import InputError, require_choice
from pyhedonic.flood import Matches
from pyhedonic.inputs import columns
from pyhedonic.inputs import geometry as geo
from pyhedonic.plots import style
from pyhedonic.plots.style import text
from pyhedonic.results.arguments import of_one_fit
from pyhedonic.results.fit import Fit

_CLUSTERS = {
    "high-high": "#D55E00", "high-low": "#F3C19B", "low-high": "#A5D3F0", "low-low": "#0072B2",
    "not significant": "#E8E8E8", "no neighbour": "#999999",
}  # fmt: skip
_EFFECTS = {
    "level": "Same home against the average area\n", "level_sd": "Posterior sd of the area effect",
    "filter": "Eigenvector filter", "u": "Unexplained area effect u",
}  # fmt: skip
_HATCH: dict[str, Any] = {"facecolor": "none", "edgecolor": "#555555", "hatch": "/////", "linewidth": 0}


def _frame(ax: Axes | None, shapes: gpd.GeoSeries) -> Axes:
    west, south, east, north = shapes.total_bounds
    shape = np.clip((north - south) / max(east - west, 1e-9), 0.45, 1.4)
    ax = style.panel(ax, (7, 5.4 * shape + 0.9))
    ax.set_axis_off()
    return ax


def _finish(ax: Axes, shapes: gpd.GeoSeries, unsold: Any, handles: list[Patch]) -> Axes:
    """Hatch the areas with no sale, and add the key and a scale bar."""
    if unsold is not None and np.any(unsold) and geo.are_polygons(shapes):
        shapes[np.asarray(unsold)].plot(ax=ax, **_HATCH)
        handles = [*handles, Patch(label="no sale", **_HATCH)]
    if handles:
        ax.legend(
            handles=handles,
            loc="upper right",
            bbox_to_anchor=(1, 0.02),
            ncols=4,
            frameon=False,
            fontsize="small",
        )
    if shapes.crs:
        west, south, east, north = shapes.total_bounds
        rough = max(east - west, 1) / 5
        length = max(step for step in np.array([1, 2, 5]) * 10 ** np.floor(np.log10(rough)) if step <= rough)
        below = south - 0.04 * (north - south)
        ax.plot([west, west + length], [below, below], color="black", linewidth=2, solid_capstyle="butt")
        ax.annotate(
            f"{length / 1000:g} km",
            (west + length, below),
            (4, 0),
            textcoords="offset points",
            va="center",
            fontsize="small",
        )
    ax.set_aspect("equal")
    return ax


def _draw(ax: Axes, shapes: gpd.GeoSeries, colour: Any) -> None:
    if geo.are_polygons(shapes):
        shapes.plot(ax=ax, color=colour, edgecolor="#666666", linewidth=0.15 if len(shapes) < 3000 else 0)
    else:
        x, y = geo.centres(shapes).T
        ax.scatter(x, y, c=colour, **style.dots(len(shapes))).set_alpha(None)


def value_map(
    table: pd.DataFrame, column: str, *, label: str | None = None, scale: str = "linear", unsold: Any = None,
    limits: tuple[float, float] | None = None, ax: Axes | None = None,
) -> Axes:  # fmt: skip
    """Any column of a table of polygons or points, such as the sales' prices.

    `scale` is "linear", "log", or "diverging" around zero. Colours span `limits`, or the middle 98% of the values.
    """
    require_choice("scale", scale, ("linear", "log", "diverging"))
    columns.require_numeric(shown := columns.take(table, [column], "rows to map")[column])
    shapes, values = (
        geo.in_metres(geo.require_geometry(table, "rows to map")),
        shown.to_numpy(dtype=float),
    )
    low, high = limits or np.nanquantile(values, [0.01, 0.99])
    logged = scale == "log" and high > low > 0
    reach = max(-low, high)
    norm = (
        colors.LogNorm(low, high)
        if logged
        else colors.Normalize(*((-reach, reach) if scale == "diverging" else (low, high)))
    )
    mapping = ScalarMappable(norm, "RdBu_r" if scale == "diverging" else "viridis")
    ax = _frame(ax, shapes)
    bar = ax.figure.colorbar(mapping, ax=ax, shrink=0.7, extend="both", label=text(label or column))
    style.amounts(bar.ax.yaxis, (low, high) if logged else None)
    _draw(ax, shapes, mapping.to_rgba(np.ma.masked_invalid(values)))
    return _finish(ax, shapes, unsold, [])


def _mappable(table: pd.DataFrame) -> gpd.GeoDataFrame:
    if not isinstance(table, gpd.GeoDataFrame):
        raise InputError("This fit's areas have no geometry to map. Pass `areas` as a GeoDataFrame when fitting.")
    return table


@of_one_fit
def area_map(fit: Fit, what: str | None = None, ax: Axes | None = None) -> Axes:
    """A column of `fit.area_table()`: "level", "level_sd", "mean_price", "median_price", "sales", "u" or "filter".

    The level compares the same home in each area with the average area, every location term included. It is the
    default, or else "alpha" is. For a program of your own, name any variable that has one value an area.
    """
    table, response = _mappable(fit.area_table()), fit.regression.design.formula.response
    what = what or ("level" if "level" in table else "alpha")
    require_choice(
        "what",
        what,
        [name for name in table.select_dtypes("number") if name not in fit.regression.design.areas.levels],
    )
    y, values, scale = response.expression.text, table[what], "diverging"
    label = f"{what} ({y})"
    if what == "level":
        values -= values.mean()
    elif what == "level_sd":
        scale = "linear"
    elif what.endswith("_price") or what == "sales":
        label, scale = ("Sales", "linear") if what == "sales" else (f"{what[:-6].capitalize()} {response.name}", "log")
    elif what.startswith(("level", "alpha")):
        scale = "linear"
    elif what in fit.posterior and what != "u":  # in units that only its program knows
        label, scale = f"Posterior mean of {what}", "diverging" if values.min() < 0 < values.max() else "linear"
    ax = value_map(table.assign(shown=values), "shown", label=label, scale=scale, unsold=table["sales"] == 0, ax=ax)
    if what in _EFFECTS:
        style.as_effect(ax.figure.axes[-1].yaxis, response, _EFFECTS[what])
    return ax


@of_one_fit
def cluster_map(fit: Fit, ax: Axes | None = None, **options: Any) -> Axes:
    """LISA clusters of the areas' mean prices. `options` go to `ph.tables.clusters`."""
    table = _mappable(tables.clusters(fit, **options))
    shapes = geo.in_metres(table.geometry)
    ax = _frame(ax, shapes)
    _draw(ax, shapes, table["cluster"].map(_CLUSTERS).fillna("#FFFFFF").to_numpy())
    ax.set_title(f"Clusters of mean {text(fit.regression.design.formula.response.name)} (local Moran's I)")
    key = [Patch(color=colour, label=name) for name, colour in _CLUSTERS.items() if (table["cluster"] == name).any()]
    return _finish(ax, shapes, table["sales"] == 0, key)


@of_one_fit
def impact_map(fit: Fit, term: str, kind: str = "indirect", ax: Axes | None = None) -> Axes:
    """Each area's median "direct", "indirect" or "total" impact of one of the areas' columns, as in `fit.impacts`."""
    require_choice("kind", kind, ("direct", "indirect", "total"))
    table, percent = _mappable(fit.area_table()), fit.regression.design.formula.response.is_proportional
    impacts = fit.impacts("each", percent=percent, terms=[term])
    require_choice("term", term, [term] if impacts.sizes["area_term"] == 1 else impacts["area_term"].to_numpy())
    table["shown"] = impacts[kind].median(("chain", "draw")).to_numpy()[0]
    scale = "diverging" if table["shown"].min() < 0 < table["shown"].max() else "linear"
    label = f"{kind.capitalize()} impact of {style.step_of(impacts, 0)}\n({impacts.attrs['units']})"
    return value_map(table, "shown", label=label, scale=scale, unsold=table["sales"] == 0, ax=ax)


@of_one_fit
def prediction_map(fit: Fit, sales: pd.DataFrame, *, errors: bool = False, ax: Axes | None = None) -> Axes:
    """Predicted prices at the rows' locations or, with `errors`, how far they are above the actual ones."""
    response, predicted = fit.regression.design.formula.response, fit.predict(sales)["median"].to_numpy()
    if errors:
        predicted = 100 * (predicted / fit.regression.design.prices(sales, "sales") - 1)
    label = f"Predicted {response.name} against actual (%)" if errors else f"Predicted {response.name}"
    points = gpd.GeoDataFrame({"shown": predicted}, geometry=geo.require_geometry(sales, "sales").array)
    return value_map(points, "shown", label=label, scale="diverging" if errors else "log", ax=ax)


def match_map(matches: Matches, ax: Axes | None = None) -> Axes:
    """Where the matched flooded sales and their dry partners are. Zoom with the axes' limits, in metres."""
    shapes = geo.in_metres(geo.require_geometry(matches.sales, "matched sales")).centroid
    ax = _frame(ax, shapes)
    _draw(ax, shapes, np.where(matches.flooded, style.BLUE, "#E69F00"))
    return _finish(ax, shapes, None, [Patch(color=style.BLUE, label="flooded"), Patch(color="#E69F00", label="dry")])
