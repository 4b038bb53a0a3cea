"""A simulated coast, with water that rises year by year."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import contourpy
import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from scipy import ndimage

from pyhedonic import flood
from pyhedonic.arrays import Array
from pyhedonic.errors import InputError, require_choice
from pyhedonic.flood.kumaraswamy import kumaraswamy
from pyhedonic.limits import require_within

LEVELS = ("county", "tract", "block_group", "block")
# band: (gamma, a, b)
_CURVES = {
    "lot_wet": (0.10, 1.0, 1.3),
    "road_wet": (0.08, 0.9, 1.0),
    "block_wet": (0.08, 1.2, 1.0),
    "block_group_wet": (0.20, 1.0, 1.0),
    "tract_wet": (0.15, 1.0, 0.9),
    "county_wet": (0.30, 1.1, 1.0),
}
_BLOCK = np.array([240.0, 200.0])  # metres, street to street
_CRS, _ORIGIN = "EPSG:32618", np.array([600_000.0, 4_100_000.0])  # open ocean, so that no real place is meant


@dataclass(frozen=True)
class Coast:
    """Simulated maps, the tables made from them, and the true parameters.

    `properties` has one row a parcel and year, with its exposures; `sales` are some of those, priced.
    `boundaries` holds a layer for each level, outermost first, and `bands` names the exposure columns.
    """

    parcels: gpd.GeoDataFrame
    roads: gpd.GeoDataFrame
    boundaries: dict[str, gpd.GeoDataFrame]
    zones: gpd.GeoDataFrame
    shoreline: gpd.GeoDataFrame
    properties: pd.DataFrame
    sales: pd.DataFrame
    bands: list[str]
    truth: dict[str, Any]


def _layer(shapes: Array, **attributes: Any) -> gpd.GeoDataFrame:
    return gpd.GeoDataFrame(attributes, geometry=shapely.transform(shapes, lambda xy: xy + _ORIGIN), crs=_CRS)


def _blocks(counts: Sequence[int], rng: np.random.Generator) -> tuple[Array, pd.DataFrame]:
    """Each block's corner, and its ids: runs along a Hilbert curve make compact boundaries."""
    deep = max(2, round(np.sqrt(counts[-1] / 3)))
    corners = np.column_stack(np.divmod(np.arange(counts[-1]), deep)[::-1]) * _BLOCK
    side = corners.max() + 1
    corners = corners[gpd.GeoSeries.from_xy(*corners.T).hilbert_distance([0, 0, side, side]).argsort()]
    ids, unit = {LEVELS[-1]: np.arange(counts[-1])}, np.arange(counts[-1])
    for level, outer, inner in reversed(list(zip(LEVELS, counts, counts[1:], strict=False))):
        share = np.cumsum(np.r_[0, rng.dirichlet(np.full(outer, 6))])[:-1]
        starts = np.arange(outer) + np.floor(share * (inner - outer))
        ids[level] = unit = np.searchsorted(starts, unit, side="right") - 1
    return corners, pd.DataFrame({level: ids[level] + 1 for level in LEVELS})


def _zones(extent: Array, years: Sequence[int], rng: np.random.Generator) -> gpd.GeoDataFrame:
    """Land below each year's water, on ground that climbs from a shore at x = 0 and rolls on three scales."""
    x, y = (np.arange(-200, end + 300, 50.0) for end in extent)
    ground = 1.2 * x / extent[0] + np.zeros((len(y), 1))
    for metres, height in ((120, 0.8), (600, 0.7), (3000, 0.5)):
        swell = ndimage.gaussian_filter(rng.normal(size=ground.shape), min(metres, extent[0] / 3) / 50)
        ground += height * (swell - swell.mean()) / swell.std()
    contours = contourpy.contour_generator(x, y, ground, fill_type="OuterOffset")
    shapes = []
    for level in np.quantile(ground, np.linspace(0.15, 0.27, len(years))):
        rings = [np.split(points, offsets[1:-1]) for points, offsets in zip(*contours.filled(-99, level), strict=True)]
        shapes.append(shapely.MultiPolygon([(outer, holes) for outer, *holes in rings]))
    return _layer(shapely.make_valid(shapes, method="structure"), year=list(years))


def coast(
    *,
    sales: int = 4000,
    counts: Sequence[int] = (3, 24, 60, 500),
    years: Sequence[int] = range(2012, 2018),
    gamma: float | Mapping[str, float] | None = None,
    seed: int = 0,
) -> Coast:
    """Simulate parcels, roads, boundaries, rising water and sales from the flood model.

    `counts` are those of counties, tracts, block groups and blocks; a block has eight lots. `gamma` sets
    every band's height, or some bands' by name: 0 makes flooding harmless. The price per square foot is
    a smooth function of place, year, distance to the shore, floor area, lot area and year built.
    """
    if len(counts) != 4 or sorted(counts) != list(counts) or counts[0] < 1 or counts[-1] < 4:
        raise InputError(f"counts is {counts!r}. Give four rising numbers: counties, tracts, block groups, blocks.")
    require_within("areas", counts[-1])
    rng, years = np.random.default_rng(seed), list(years)
    corners, ids = _blocks(counts, rng)
    extent = corners.max(axis=0) + _BLOCK
    # Two rows of four lots, of uneven widths, inside the streets.
    edges = 10 + np.cumsum(np.c_[np.zeros(2 * len(ids)), rng.dirichlet(np.full(4, 12), 2 * len(ids))], axis=1) * 220
    x, y = np.repeat(corners, 8, axis=0).T
    south = y + 10 + 90 * np.tile(np.repeat([0, 1], 4), len(ids))
    lots = shapely.box(x + edges[:, :-1].ravel(), south, x + edges[:, 1:].ravel(), south + 90)
    parcels = _layer(
        lots,
        parcel=np.arange(len(lots)) + 1,
        **{level: np.repeat(ids[level].to_numpy(), 8) for level in LEVELS},
    )
    blocks = _layer(shapely.box(*corners.T, *(corners + _BLOCK).T), **ids)
    streets = [[(at, 0), (at, extent[1])] for at in np.arange(0, extent[0] + 1, _BLOCK[0])]
    streets += [[(0, at), (extent[0], at)] for at in np.arange(0, extent[1] + 1, _BLOCK[1])]
    roads = _layer(shapely.segmentize(shapely.linestrings(streets), 240))
    # The shore has bays: were it straight, the distance to it would only repeat the longitude.
    along = np.linspace(0, 1, 61)
    shore = np.c_[-20 - 0.2 * extent[0] * (1 + np.sin(6 * np.pi * along)), extent[1] * along]
    zones, shoreline = _zones(extent, years, rng), _layer(shapely.linestrings([shore]))

    degrees = parcels.centroid.to_crs(4326)
    houses = pd.DataFrame({"parcel": parcels["parcel"], "lon": degrees.x, "lat": degrees.y})
    houses["floor_area"] = rng.lognormal(7.5, 0.35, len(houses)).round()
    houses["year_built"] = years[0] - rng.gamma(3, 14, len(houses)).round().astype(int)
    wet = flood.exposure(parcels, zones, by="year", boundaries=LEVELS, roads=roads, coast=shoreline)
    properties = houses.join(wet).reset_index(drop=True)
    if not 0 < sales <= len(properties):
        raise InputError(f"sales is {sales!r}, and there are {len(properties):,} parcel-years. Add blocks or years.")
    sold = properties.iloc[np.sort(rng.choice(len(properties), sales, replace=False))].reset_index(drop=True)

    heights = {band: curve[0] for band, curve in _CURVES.items()}
    for band, height in (
        gamma if isinstance(gamma, Mapping) else {} if gamma is None else dict.fromkeys(heights, gamma)
    ).items():
        require_choice("A band", band, list(heights))
        heights[band] = height
    tau, sigma = dict(zip(LEVELS, (18.0, 14.0, 9.0, 11.0), strict=True)), 28.0
    east, north = ((sold[axis] - houses[axis].min()) / np.ptp(houses[axis]) for axis in ("lon", "lat"))
    time = (sold["year"] - years[0]) / max(1, years[-1] - years[0])
    value = 200 + 15 * np.sin(4 * north + 2 * east) + 20 * time * north + 25 * np.exp(-sold["coast_km"])
    value += -35 * np.log(sold["floor_area"] / 1800) + 12 * np.log(sold["lot_m2"] / 5000)
    value += (
        20 * np.exp((sold["year_built"] - years[0]) / 25)
        + rng.normal(0, 6, len(years))[np.searchsorted(years, sold["year"])]
    )
    value += sum(rng.normal(0, tau[level], count)[sold[level] - 1] for level, count in zip(LEVELS, counts, strict=True))
    impact = sum(
        heights[band] * kumaraswamy(sold[band].to_numpy(), *np.array(shape[1:])) for band, shape in _CURVES.items()
    )
    # A normal error can take a price to nothing, which a fit would refuse.
    sold["price_per_sqft"] = np.maximum(value * np.exp(-impact) + rng.normal(0, sigma, sales), 10)
    truth = {
        "gamma": heights,
        "shape_a": {band: curve[1] for band, curve in _CURVES.items()},
        "shape_b": {band: curve[2] for band, curve in _CURVES.items()},
        "tau": tau,
        "sigma": sigma,
        "discount": -np.expm1(-impact),
        "loss": float(np.sum(value * -np.expm1(-impact) * sold["floor_area"])),
    }
    boundaries = {
        level: blocks[[level, "geometry"]].dissolve(level, as_index=False, method="coverage") for level in LEVELS
    }
    return Coast(parcels, roads, boundaries, zones, shoreline, properties, sold, list(_CURVES), truth)
