"""Coordinates in metres, and which polygon holds which point."""

from itertools import product

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import shapely

from pyhedonic.arrays import Array
from pyhedonic.errors import InputError, listing
from pyhedonic.inputs import columns

LONGITUDE, LATITUDE = ("longitude", "long", "lon", "lng"), ("latitude", "lat")


def degree_order(names: list[str], affixed: bool = False) -> list[int] | None:
    """The positions of longitude and latitude among column names, if both are there.

    With `affixed`, they may share a prefix or a suffix, as `centroid_lon` and `centroid_lat` do.
    """
    folded = [str(name).strip().casefold() for name in names]
    for (east, name), word, partner in product(enumerate(folded), LONGITUDE, LATITUDE):
        wanted = name.replace(word, partner)
        if (name == word or (affixed and word in name)) and wanted in folded:
            return [east, folded.index(wanted)]
    return None


def require_planar(xy: Array) -> None:
    """Refuse coordinates with no CRS that lie as degrees do: in their range, in fractions, and far from the origin."""
    low, high = np.nanmin(xy, axis=0), np.nanmax(xy, axis=0)
    reach, gap = np.sort(np.maximum(-low, high)), np.hypot(*np.clip(0, low, high))
    if (reach <= [90, 360]).all() and gap > max(5, *(high - low)) and np.nanmax(xy % 1) > 0:
        raise InputError(
            f"Coordinates such as ({low[0]:g}, {low[1]:g}) look like degrees, but nothing says so. Name their columns "
            "lon and lat, or use set_crs(4326) on their GeoDataFrame. If they are planar, give them in metres."
        )


def local_crs(lon: Array, lat: Array) -> pyproj.CRS:
    """An azimuthal equidistant projection centred on some points given in degrees."""
    if np.abs(lat).max() > 90 or np.abs(lon).max() > 360:
        raise InputError(
            f"Longitude and latitude must be degrees, but reach {np.abs(lon).max():g} and "
            f"{np.abs(lat).max():g}. Check that they are not swapped, and set the CRS of projected "
            "coordinates or name their columns x and y."
        )
    middle = np.degrees(np.angle(np.exp(1j * np.radians(lon)).sum()))  # safe across the date line
    return pyproj.CRS(proj="aeqd", lon_0=round(middle, 3), lat_0=round(float(lat.mean()), 3), datum="WGS84")


def metric_crs(geometry: gpd.GeoSeries) -> pyproj.CRS | None:
    """A CRS in true metres for this geometry. Geometry without a CRS is planar, and stays as it is."""
    crs = geometry.crs
    if crs is None:
        require_planar(geometry.total_bounds.reshape(2, 2))
        return None
    if crs.is_projected and crs.axis_info[0].unit_conversion_factor == 1:
        projection = pyproj.Proj(crs)
        west, south, east, north = geometry.total_bounds
        factors = projection.get_factors(*projection((west + east) / 2, (south + north) / 2, inverse=True))
        # Web Mercator is in metres by name only.
        if max(abs(factors.meridional_scale - 1), abs(factors.parallel_scale - 1)) < 0.005:
            return crs
    bounds = geometry.iloc[:: max(1, len(geometry) // 100_000)].bounds.dropna()
    corners = gpd.GeoSeries.from_xy(bounds["minx"], bounds["miny"], crs=crs)
    if not crs.is_geographic:
        corners = corners.to_crs(4326)
    return local_crs(corners.x.to_numpy(), corners.y.to_numpy())


def reproject(geometry: gpd.GeoSeries, crs: pyproj.CRS | None) -> gpd.GeoSeries:
    if (geometry.crs is None) != (crs is None):
        raise InputError(
            "One layer has a coordinate reference system and another has none, so they cannot be "
            "overlaid. Give it one with GeoDataFrame.set_crs."
        )
    return geometry if geometry.crs == crs else geometry.to_crs(crs)


def in_metres(geometry: gpd.GeoSeries) -> gpd.GeoSeries:
    return reproject(geometry, metric_crs(geometry))


def _own_geometry(table: pd.DataFrame) -> gpd.GeoSeries | None:
    if isinstance(table, gpd.GeoDataFrame) and table.active_geometry_name in table.columns:
        return table.geometry
    return table if isinstance(table, gpd.GeoSeries) else None


def coordinate_order(names: list[str]) -> list[int]:
    """Where lon and lat are among these names, or else whichever of x and y are."""
    folded = [str(name).casefold() for name in names]
    return degree_order(names) or [folded.index(axis) for axis in "xy" if axis in folded]


def find_coordinates(table: pd.DataFrame) -> tuple[Array, bool] | None:
    """A point for each row, from its geometry or from lon/lat or x/y columns, and whether they are degrees."""
    if (own := _own_geometry(table)) is not None:
        return shapely.bounds(own.array).reshape(-1, 2, 2).mean(axis=1), bool(own.crs and own.crs.is_geographic)
    names = list(table.columns)
    if len(pair := coordinate_order(names)) < 2:
        return None
    axes = columns.take(table, [names[position] for position in pair], "rows")
    for _, axis in axes.items():
        columns.require_numeric(axis)
    return axes.to_numpy(dtype=float), bool(degree_order(names))


def with_coordinates(table: pd.DataFrame, wanted: list[str]) -> pd.DataFrame:
    """The table with lon and lat, or x and y for no CRS, if they are wanted and only its geometry has them."""
    if (own := _own_geometry(table)) is None:
        return table
    pair = ["lon", "lat"] if own.crs else ["x", "y"]
    if not set(pair) <= set(wanted) or not set(pair).isdisjoint(table.columns):
        return table
    middles = shapely.bounds((own.to_crs(4326) if own.crs else own).array).reshape(-1, 2, 2).mean(axis=1)
    return table.assign(**dict(zip(pair, middles.T, strict=True)))


def find_geometry(table: pd.DataFrame) -> gpd.GeoSeries | None:
    """A table's geometry: its own, or points from its coordinates."""
    if (own := _own_geometry(table)) is not None or not (found := find_coordinates(table)):
        return own
    points = np.where(np.isfinite(found[0].sum(axis=1)), shapely.points(found[0]), None)
    return gpd.GeoSeries(points, index=table.index, crs=4326 if found[1] else None)


def require_geometry(table: pd.DataFrame, what: str) -> gpd.GeoSeries:
    """A table's geometry, with none of it missing."""
    geometry = find_geometry(table)
    if geometry is None:
        raise InputError(f"The {what} need a geometry, or columns lon and lat (degrees) or x and y (planar).")
    require_present(geometry, what)
    return geometry


def require_present(geometry: gpd.GeoSeries, what: str) -> None:
    if (absent := (geometry.isna() | geometry.is_empty).to_numpy()).any():
        raise InputError(f"These {what} have no geometry: {listing(geometry.index[absent])}. Supply or remove them.")


def are_polygons(geometry: gpd.GeoSeries | None) -> bool:
    return geometry is not None and bool((shapely.get_dimensions(geometry.array) == 2).any())


def repaired(geometry: gpd.GeoSeries) -> Array:
    """The shapes, with self-crossing rings and the like mended."""
    shapes = geometry.to_numpy().copy()
    broken = ~shapely.is_valid(shapes) & ~shapely.is_missing(shapes)
    shapes[broken] = shapely.make_valid(shapes[broken], method="structure", keep_collapsed=False)
    return shapes


def containing(points: gpd.GeoSeries, polygons: gpd.GeoSeries) -> Array:
    """The position of the polygon that holds each point, or -1. On a border the first one wins."""
    shapes = reproject(points, polygons.crs).to_numpy().copy()
    extended = shapely.get_type_id(shapes) > 0
    shapes[extended] = shapely.point_on_surface(shapes[extended])
    polygon, point = shapely.STRtree(shapes).query(repaired(polygons), predicate="intersects")
    found = np.full(len(shapes), len(polygons))
    np.minimum.at(found, point, polygon)
    return np.where(found < len(polygons), found, -1)


def centres(geometry: gpd.GeoSeries) -> Array:
    """Centroids in metres."""
    return shapely.get_coordinates(shapely.centroid(in_metres(geometry).array))


def rough_centres(geometry: gpd.GeoSeries) -> Array:
    """Centroids in any one unit of length, for comparing distances."""
    return centres(geometry) if geometry.crs else shapely.get_coordinates(shapely.centroid(geometry.array))


def segments(lines: Array) -> Array:
    """The straight pieces of some lines, each once: an array over piece, end and axis."""
    parts = shapely.get_parts(lines)
    xy, line = shapely.get_coordinates(parts[shapely.get_dimensions(parts) == 1], return_index=True)
    ends = np.sort(np.c_[xy[:-1] @ [1, 1j], xy[1:] @ [1, 1j]][line[:-1] == line[1:]], axis=1)
    ends = np.stack([ends.real, ends.imag], axis=2)[ends[:, 0] != ends[:, 1]]
    return np.unique(ends, axis=0)
