"""Flooded shares by band: the lot, the roads near it, and the rings of boundaries around it."""

from collections.abc import Mapping, Sequence
from numbers import Real

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import shapely

from pyhedonic import prepare
from pyhedonic.arrays import Array
from pyhedonic.errors import InputError, listing, warn
from pyhedonic.flood import overlay
from pyhedonic.inputs import columns
from pyhedonic.inputs import geometry as geo

_MOST_RADIUS = 10_000


def rings(
    parcels: pd.DataFrame, *, share: str, area: str, levels: Sequence[str], by: str | None = None
) -> pd.DataFrame:
    """Each parcel's ring exposures, as a column `<level>_wet` for each of `levels` (outermost first).

    A ring is the area-weighted flooded `share` of a boundary's parcels outside the next boundary in:
    the block without the lot, the block group without the block, and so on. It is 0 if there are none.
    Give every residential parcel, sold or not, and with `by`, one row for each year or scenario.
    """
    levels = columns.names(levels)
    keys = columns.complete(parcels, [*columns.names(by), *levels], "parcels")
    size = columns.positive(parcels, area, "parcels")
    wet = size * columns.shares(parcels, [share], "parcels")[:, 0]
    group, totals = np.zeros(len(keys), dtype=np.int64), []
    for _, column in keys.items():  # ids that repeat under different parents are different boundaries
        codes, distinct = pd.factorize(column)
        group = pd.factorize(group * len(distinct) + codes)[0]
        totals.append([np.bincount(group, values)[group] for values in (wet, size, wet > 0, wet < size)])
    totals = [*(totals[1:] if by else totals), [wet, size, wet > 0, wet < size]]
    shares = {}
    for level, outer, inner in zip(levels, totals, totals[1:], strict=False):
        flooded, whole, any_wet, any_dry = (a - b for a, b in zip(outer, inner, strict=True))
        # The counts make a ring with no water exactly 0, and one with no dry land exactly 1.
        ring = np.divide(flooded, whole, out=np.sign(any_wet), where=(any_wet > 0) & (any_dry > 0))
        shares[f"{level}_wet"] = ring.clip(0, 1)
    return pd.DataFrame(shares, index=parcels.index)


def _shapes(table: pd.DataFrame, what: str, crs: pyproj.CRS | None, dimension: int) -> Array:
    """A layer's shapes in the working CRS, repaired where they can be and named where they cannot."""
    layer = geo.reproject(geo.require_geometry(table, what), crs)
    if (invalid := ~layer.is_valid.to_numpy()).any():
        warn(f"Repaired the invalid geometry of these {what}: {listing(layer.index[invalid], int(invalid.sum()))}.")
    shapes = geo.repaired(layer)
    if (wrong := (shapely.get_dimensions(shapes) != dimension) | shapely.is_empty(shapes)).any():
        kind = ("points, which `radius` is for", "lines with a length", "polygons with an area")[dimension]
        raise InputError(f"These {what} are not {kind}: {listing(layer.index[wrong])}. Correct or remove them.")
    return shapes


def _lots(parcels: pd.DataFrame, crs: pyproj.CRS | None, radius: float | None) -> Array:
    layer = geo.require_geometry(parcels, "parcels")
    if radius is None and (layer.geom_type == "Point").all():
        raise InputError("The parcels are points. Give a `radius` in metres for their lots, or 0 for the points alone.")
    if radius is not None and not (isinstance(radius, Real) and 0 <= radius <= _MOST_RADIUS):
        raise InputError(f"radius is {radius!r}. Give metres, from 0 to {_MOST_RADIUS:,}.")
    return _shapes(parcels, "parcels", crs, 2 if radius is None else 0)


def _boundary_ids(lots: gpd.GeoSeries, name: str, layer: pd.DataFrame) -> Array:
    labels = columns.complete(layer.reset_index() if name not in layer.columns else layer, [name], f"{name} boundaries")
    order = np.argsort(labels[name].to_numpy(), kind="stable")
    position = geo.containing(lots, geo.require_geometry(layer, f"{name} boundaries").iloc[order])
    if (position < 0).any():
        raise InputError(
            f"These parcels lie in no {name}: {listing(lots.index[position < 0])}. Remove them, or add it."
        )
    return labels[name].to_numpy()[order][position]


def exposure(
    parcels: gpd.GeoDataFrame,
    zones: gpd.GeoDataFrame,
    *,
    radius: float | None = None,
    by: str | None = None,
    cumulative: bool = False,
    wide: bool = False,
    boundaries: Sequence[str] | Mapping[str, gpd.GeoDataFrame] = (),
    roads: gpd.GeoDataFrame | None = None,
    road_distance: float = 160.9344,
    coast: gpd.GeoDataFrame | None = None,
) -> pd.DataFrame:
    """Flooded shares from maps: one row for each parcel and each value of `by`, on the parcels' index.

    Args:
        parcels: polygons of all residential parcels, sold or not; or points, as a layer or coordinate columns.
        zones: flooded land. Overlapping polygons count once.
        radius: for points, the metres around each that stand for its lot. With 0, a point is in a zone or is not.
        by: the column of `zones` with the year, scenario, return period or depth.
        cumulative: each value of `by` also takes the zones of all smaller values, as when a map's 500-year zone
            leaves out its 100-year zone.
        wide: give one row a parcel, with each value of `by` in the columns' names, as in `lot_wet_100`.
        boundaries: outermost first. Either the parcels' id columns, or for each name a layer of polygons
            with its ids in a column of that name. Each gives `<name>_wet`; see `rings`.
        roads: lines. `road_wet` is the flooded share of their length within `road_distance` metres (a tenth
            of a mile) of the lot, and 0 where there is no road that near.
        coast: lines or polygons. `coast_km` is the distance from the lot.

    `lot_wet` is always there, and `lot_m2` for polygons. Work is done in metres, a few thousand parcels at a time.
    """
    if not len(parcels) or not road_distance > 0:
        raise InputError("exposure() needs at least one parcel, and a positive road_distance in metres.")
    crs = geo.metric_crs(geo.require_geometry(parcels, "parcels"))
    lots = gpd.GeoSeries(_lots(parcels, crs, radius), parcels.index, crs)
    footprints = shapely.buffer(lots.to_numpy(), radius, quad_segs=16) if radius else lots.to_numpy()
    flooded = _shapes(zones, "flood zones", crs, 2)
    if (cumulative or wide) and not by:
        raise InputError("`cumulative` and `wide` need `by`: the column of the zones with the return period or depth.")
    if by and not len(zones):
        raise InputError(f"There are no flood zones, and so no values of {by!r}. Check the filter that selected them.")
    if cumulative and by:
        columns.require_numeric(columns.complete(zones, [by], "flood zones")[by])
    codes, scenarios = (
        pd.factorize(columns.complete(zones, [by], "flood zones")[by], sort=True) if by else (np.zeros(len(zones)), [0])
    )
    waters = [overlay.tiles(flooded[codes <= code if cumulative else codes == code]) for code in range(len(scenarios))]

    levels = columns.names(boundaries)
    if isinstance(boundaries, Mapping):
        base = pd.DataFrame({name: _boundary_ids(lots, name, layer) for name, layer in boundaries.items()}, lots.index)
    else:
        base = columns.complete(parcels, levels, "parcels")
    base["lot_m2"] = lots.area.to_numpy() if radius is None else 1.0
    if coast is not None:
        base["coast_km"] = prepare.distance_to_nearest(lots, coast).to_numpy() / 1000
    if roads is not None:
        network = geo.segments(_shapes(roads, "roads", crs, 1))
        networks = [network, *(overlay.wet_segments(network, water) for water in waters)]
        near, *wet = overlay.lengths_within(lots.to_numpy(), road_distance, networks)

    tables = []
    for k, (scenario, water) in enumerate(zip(scenarios, waters, strict=True)):
        table = base.assign(**({by: scenario} if by else {}), lot_wet=overlay.wet_share(footprints, water))
        if roads is not None:
            table["road_wet"] = overlay.snapped(wet[k] / near.clip(1e-300))
        ringed = rings(table, share="lot_wet", area="lot_m2", levels=levels)
        tables.append(table.assign(**{name: ringed[name].to_numpy() for name in reversed(ringed.columns)}))
    if wide:
        labels = [f"{value:g}" if isinstance(value, float) else value for value in scenarios]
        wet = [table.drop(columns=[*base, by]).add_suffix(f"_{n}") for table, n in zip(tables, labels, strict=True)]
        tables = [base.assign(**{name: values.to_numpy() for table in wet for name, values in table.items()})]
    return pd.concat(tables).drop(columns=[] if radius is None else "lot_m2")
