"""The same house in each area: the area's effect, and every term that depends on where a home is."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial import KDTree

from pyhedonic.arrays import Array, blocks
from pyhedonic.errors import require_choice
from pyhedonic.inputs import columns
from pyhedonic.inputs import geometry as geo
from pyhedonic.inputs.design import Design
from pyhedonic.regressions.base import Draws, Regression
from pyhedonic.results import uninformed

_COORDINATES = {*geo.LONGITUDE, *geo.LATITUDE, "x", "y", "easting", "northing"}
# A column is one of location if two sales of one area differ in it this little, against any two sales. A coordinate
# leaves about 1 / J of its variance within J areas, so the bound is wider for few.
_WITHIN, _MOST_WITHIN = 0.1, 0.35
# For terms that join a home's own columns with its location: at most this many homes, and rows in all.
_HOMES, _ROWS = 400, 200_000


def _within_share(column: pd.Series, area: Array) -> float:
    n = np.bincount(area)
    if (spare := len(area) - np.count_nonzero(n)) < 10:
        return 1.0
    if column.dtype.kind in "bifM":
        values = (column.astype(np.int64) if column.dtype.kind == "M" else column).astype(float).reset_index(drop=True)
        return float(((values - values.groupby(area).transform("mean")) ** 2).sum() / spare / values.var())
    # The same ratio for the indicators of its levels, summed.
    codes = pd.factorize(column)[0]
    counts = pd.Series(codes).groupby([area, codes]).size()
    within = len(area) - np.sum(counts.to_numpy() ** 2 / n[counts.index.get_level_values(0)])
    return float(within / spare / (1 - np.sum((np.bincount(codes) / len(codes)) ** 2)))


def location_columns(design: Design, chosen: str | Sequence[str] | None) -> list[str]:
    """Coordinates, and columns that the area all but fixes, such as a town or a distance."""
    names = design.formula.sale.columns
    for name in columns.names(chosen):
        require_choice("location", name, names)
    if chosen is not None:
        return columns.names(chosen)
    pair = [names[k] for k in geo.degree_order(names, affixed=True) or ()]
    named = [name for name in names if name.casefold() in _COORDINATES]
    planar = {name.casefold() for name in named} >= {"x", "y"}
    named = [name for name in named if planar or len(name) > 1]  # an x alone may be anything
    bound = np.clip(3 / len(np.unique(design.area)), _WITHIN, _MOST_WITHIN)
    return [n for n in names if n in pair + named or _within_share(design.sales[n], design.area) < bound]


def _nearest_locations(design: Design, location: list[str], unsold: Array) -> pd.DataFrame | None:
    """A location for each area with no sale: that of a sale in the nearest area, with its own coordinates."""
    geometry = design.areas.geometry
    if geometry is None or (geometry.isna() | geometry.is_empty).any():
        return None
    sold, first = np.unique(design.area[design.order], return_index=True)
    centres = geo.rough_centres(geometry)
    rows = design.sales[location].iloc[design.order[first[KDTree(centres[sold]).query(centres[unsold])[1]]]].copy()
    # What the areas say of themselves stands, unless a category knows only the levels that were sold.
    pooled = {name for e in design.formula.sale.expressions if e.calls("re", "trend", "s") for name in e.groups}
    known = {name: design.areas.table[name] for name in design.borrowed} | dict(design.areas.paths.items())
    for name, own in ((name, known[name].iloc[unsold]) for name in location if name in known):
        usable = own.isin(design.sales[name].unique()) | (name in pooled or own.dtype.kind == "f")
        rows[name] = own.to_numpy() if usable.all() else np.where(usable, own, rows[name])
    points, folded = geometry.iloc[unsold].representative_point(), [name.casefold() for name in location]
    pair = geo.degree_order(location, affixed=True)
    if pair and geometry.crs:
        points = points.to_crs(4326)
    elif not pair and {"x", "y"} <= set(folded):
        pair = [folded.index("x"), folded.index("y")]
    if not pair:
        return rows
    own, seen = np.c_[points.x, points.y], design.sales[location].iloc[:, pair].to_numpy(dtype=float)
    if (np.abs(own - np.median(seen, axis=0)) > 10 * np.ptp(seen, axis=0)).any():  # in another system than the map
        return rows
    return rows.assign(**{location[k]: values for k, values in zip(pair, own.T, strict=True)})


def level_terms(regression: Regression, location: list[str], draws: Draws, seed: int) -> Array:
    """X beta for the average home, a row an area and a column a draw; NaN where an area's location is unknown."""
    design, moments, dense, coef = regression.design, regression.moments, regression.design.X.dense, draws["coef"]
    part, size = design.formula.sale.reading(*location), len(design.areas)
    X, rest = np.tile(moments.x_mean, (size, 1)), np.zeros((size, coef.shape[1]))
    if not location:
        return X @ coef[: dense.width]
    placed, unsold = dense.columns_of(part), np.flatnonzero(moments.n == 0)
    own, wide = [name for name in part.columns if name not in location], design.X.columns_of(part)[len(placed) :]
    borrowed = _nearest_locations(design, location, unsold) if len(unsold) and not design.X.outdated else None
    X[:, placed] += moments.X_mean[:, placed]
    if borrowed is None:
        rest[unsold] = np.nan
    if design.X.outdated:
        return (np.nan if own else 1) * X @ coef + rest
    # Where the area means do not serve, set the same homes down at places that are spread over the area's sales.
    inexact = bool(own) | (moments.n == 0)
    areas = np.flatnonzero(np.isfinite(rest[:, 0]) & (inexact | bool(len(wide))))
    count = int(np.clip(_ROWS // size, 16, _HOMES)) if own or len(wide) else 1
    homes = design.sales[own].iloc[design.order].sort_values(own, kind="stable")
    homes = homes.iloc[((np.arange(count) + 0.5) / count * len(homes)).astype(int)]
    places = pd.concat([design.sales[location].iloc[design.order], borrowed])
    starts, n = np.r_[0, np.cumsum(moments.n[:-1])].astype(int), moments.n.astype(int).clip(1)
    starts[unsold], effects = len(design.y) + np.arange(len(unsold)), coef[wide]
    for chosen in (areas[block] for block in blocks(len(areas), count * (len(placed) + 32), 1 << 22)):
        rows = places.iloc[(starts[chosen, None] + np.arange(count) % n[chosen, None]).ravel()].reset_index(drop=True)
        rows[own] = homes.iloc[np.tile(np.arange(count), len(chosen))].reset_index(drop=True)
        terms, mean = (
            design.X.on(rows, part),
            sparse.kron(sparse.eye_array(len(chosen)), np.full((1, count), 1 / count), "csr"),
        )
        X[np.ix_(chosen[inexact[chosen]], placed)] = (mean @ terms.dense[:])[inexact[chosen]]
        rest[chosen] = mean @ terms.sparse_part(slice(None)) @ effects - terms.sparse_mean @ effects
        unknown = uninformed.of_terms(regression, draws, terms, terms.weights(slice(None)))
        rest[chosen] += uninformed.drawn([replace(own, weights=mean @ own.weights) for own in unknown], seed)
    return X @ coef[: dense.width] + rest
