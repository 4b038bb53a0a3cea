"""Steps before a fit that pandas and geopandas do not do in a line."""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from pyhedonic.arrays import Array
from pyhedonic.errors import InputError, listing, require_choice
from pyhedonic.inputs import geometry as geo
from pyhedonic.limits import require_within

__all__ = ["distance_to_nearest", "hexagons", "season"]

# A hexagon's corners on a lattice of half its width by a quarter of its height. Neighbours compute
# their shared corners from the same integers, so they meet exactly.
_CORNERS = np.array([(1, 1), (0, 2), (-1, 1), (-1, -1), (0, -2), (1, -1)])
_NEIGHBOURS = np.array([(2, 0), (1, 3), (-1, 3), (-2, 0), (-1, -3), (1, -3)])


def lattice_hexagons(centres: Array, width: float) -> Array:
    """Hexagons around points of that lattice."""
    return shapely.polygons((centres[:, None] + _CORNERS) * [width / 2, width / np.sqrt(12)])


def hexagons(points: pd.DataFrame, width: float, *, name: str = "cell", bridge: bool = True) -> gpd.GeoDataFrame:
    """Hexagonal areas, `width` metres from side to side, for sales that come with no boundaries.

    Every cell that holds a point is kept. With `bridge`, so is each empty cell beside two or more of
    those, which joins what a park or a river would part. Pass the result as `areas`, with `area=name`.
    """
    if not width > 0:
        raise InputError(f"width is {width!r}. Give the distance across a cell in metres.")
    located = geo.in_metres(geo.require_geometry(points, "points"))
    xy = shapely.get_coordinates(shapely.point_on_surface(located.array))
    step = np.array([width / 2, width / np.sqrt(12)])
    # Centres form two rectangular grids; a point belongs to the nearer of its two candidates.
    options = np.array([np.round((xy / step - shift) / (2, 6)) * (2, 6) + shift for shift in ((0, 0), (1, 3))])
    nearer = np.linalg.norm(options * step - xy, axis=2).argmin(axis=0)
    cells = pd.DataFrame(options[nearer, np.arange(len(xy))].astype(np.int64)).drop_duplicates()
    require_within("areas", len(cells))
    if bridge:
        beside = pd.DataFrame((cells.to_numpy()[:, None] + _NEIGHBOURS).reshape(-1, 2))
        cells = pd.concat([cells, beside[beside.duplicated()]]).drop_duplicates()
    shapes = lattice_hexagons(cells.sort_values([1, 0]).to_numpy(), width)
    return gpd.GeoDataFrame({name: np.arange(1, len(shapes) + 1)}, geometry=shapes, crs=located.crs)


def season(dates: pd.Series, hemisphere: str = "north") -> pd.Series:
    """The meteorological season of each date: in the north, winter is December to February.

    Text must be year first, as in 2016-03-04; other spellings are ambiguous, so parse them first.
    """
    require_choice("hemisphere", hemisphere, ("north", "south"))
    dates = pd.Series(dates)
    parsed = dates if dates.dtype.kind == "M" else pd.to_datetime(dates.astype(str), format="ISO8601", errors="coerce")
    if (unread := parsed.isna() & dates.notna()).any():
        raise InputError(
            f"{dates.name!r} has dates that are not year first: {listing(dates[unread].unique())}. "
            "Convert them with pandas.to_datetime and their format."
        )
    codes = (parsed.dt.month // 3 + (2 if hemisphere == "south" else 0)) % 4
    seasons = pd.Categorical.from_codes(codes.fillna(-1).astype(int), ["winter", "spring", "summer", "autumn"])
    return pd.Series(seasons, index=dates.index, name="season")


def distance_to_nearest(places: pd.DataFrame, amenities: pd.DataFrame) -> pd.Series:
    """Metres from each place to the nearest amenity, which may be points, lines or polygons."""
    origins = geo.in_metres(geo.require_geometry(places, "places"))
    targets = geo.reproject(geo.require_geometry(amenities, "amenities"), origins.crs)
    if targets.empty:
        raise InputError("There are no amenities to measure to. Check the filter that selected them.")
    parts = shapely.get_parts(targets.array)
    # A coast is often one long line, which an index cannot help with until it is cut into segments.
    pieces = [shapely.linestrings(ends) for ends in [geo.segments(parts)] if len(ends)]
    tree = shapely.STRtree(np.concatenate([parts[shapely.get_dimensions(parts) != 1], *pieces]))
    distance = tree.query_nearest(origins.array, return_distance=True, all_matches=False)[1]
    return pd.Series(distance, index=places.index, name="distance_m")
