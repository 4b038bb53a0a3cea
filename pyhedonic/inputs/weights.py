"""Spatial weights, as a sparse matrix in the order of the area ids."""

import re
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from scipy import sparse
from scipy.spatial import KDTree

from pyhedonic.arrays import Array
from pyhedonic.errors import InputError, listing
from pyhedonic.inputs import geometry as geo
from pyhedonic.inputs import given_weights
from pyhedonic.inputs.areas import Areas
from pyhedonic.inputs.given_weights import GivenGraph
from pyhedonic.limits import require_within

# A rule's name, a libpysal Graph or W, or the path of a GAL or GWT file.
Weights = Any

_RULES = "'queen', 'rook', 'knn:3', 'distance:1500', 'inverse-distance', a libpysal Graph or W, or a GAL or GWT path"
# After a colon stand neighbours for knn, the band's metres for the distances, and the metres of a gap for the others.
_RULE = re.compile(r"knn:\s*\d+|(queen|rook|inverse-distance|distance(?=:))(:\s*(\d+\.?\d*|\.\d+))?")


def read(weights: Weights) -> GivenGraph | str:
    """The user's graph, or the name of the rule that builds one."""
    if isinstance(weights, GivenGraph):
        return weights
    if hasattr(weights, "sparse") and not isinstance(weights, pd.DataFrame):
        return given_weights.from_pysal(weights)
    if isinstance(weights, str | Path):
        path, _, values = str(weights).partition("::")
        if Path(path).suffix.casefold() in (".gal", ".gwt"):
            return given_weights.from_file(Path(path).expanduser(), values.casefold() or None)
        if _RULE.fullmatch(rule := str(weights).strip().casefold()):
            return rule
    shown = repr(weights) if isinstance(weights, str | Path) else f"a {type(weights).__name__}"
    raise InputError(f"weights cannot be {shown}. Use {_RULES}.")


def _contiguous(geometry: gpd.GeoSeries, rook: bool) -> tuple[Array, Array]:
    """Pairs that touch or overlap, whether or not their borders share vertices."""
    shapes = geo.repaired(geometry)
    a, b = shapely.STRtree(shapes).query(shapes)
    a, b = a[a < b], b[a < b]
    linked = shapely.intersects(shapes[a], shapes[b])
    if rook:
        linked[linked] = ~shapely.relate_pattern(shapes[a[linked]], shapes[b[linked]], "F***0****")
    return np.r_[a[linked], b[linked]], np.r_[b[linked], a[linked]]


def _nearly_contiguous(geometry: gpd.GeoSeries, rook: bool, gap: float) -> tuple[Array, Array]:
    """Pairs within so many metres. For `rook` they must run side by side for longer than a corner could."""
    shapes = geo.repaired(geo.in_metres(geometry))
    if gap > (width := float(np.sqrt(np.median(shapely.area(shapes))))):
        raise InputError(
            f"A gap of {gap:g} m is wider than the typical area, at {width:,.0f} m. Use 'distance:{gap:g}'."
        )
    a, b = shapely.STRtree(shapes).query(shapes, predicate="dwithin", distance=gap)
    a, b = a[a < b], b[a < b]
    if rook:
        beside = shapely.intersection(shapely.buffer(shapes, gap)[a], shapely.boundary(shapes)[b])
        linked = shapely.length(beside) > 4 * gap
        a, b = a[linked], b[linked]
    return np.r_[a, b], np.r_[b, a]


def _within(points: Array, metres: float) -> tuple[Array, Array]:
    tree, reach = KDTree(points), metres * (1 + 1e-9)
    require_within("links between areas", links := int(tree.count_neighbors(tree, reach)) - len(points))
    require_within("pairs of links that share an area", links**2 // len(points))
    a, b = tree.query_pairs(reach, output_type="ndarray").T
    if 2 * len(np.union1d(a, b)) < len(points):
        enough = np.ceil(tree.query(points, k=2)[0][:, -1].max())
        raise InputError(f"Most areas have no neighbour within {metres:g} metres. With {enough:.0f}, all have one.")
    return np.r_[a, b], np.r_[b, a]


def _nearest(points: Array, k: int) -> tuple[Array, Array]:
    """Each area's k nearest. Ties, to a millimetre in a kilometre, go to the lowest id."""
    count = len(points)
    if not 0 < k < count:
        raise InputError(f"'knn:{k}' needs between 1 and {count - 1} neighbours for {count} areas.")
    require_within("links between areas", count * k)
    require_within("pairs of links that share an area", count * k * k)
    distance, other = KDTree(points).query(points, k=min(count, k + 13))
    level = np.cumsum(np.diff(distance, prepend=0, axis=1) > 1e-6 * distance, axis=1)
    level[other == np.arange(count)[:, None]] = count
    chosen = np.take_along_axis(other, np.lexsort((other, level), axis=1)[:, :k], axis=1)
    return np.repeat(np.arange(count), k), chosen.ravel()


def _built(rule: str, geometry: gpd.GeoSeries | None) -> sparse.csr_array:
    kind, _, text = rule.partition(":")
    size = float(text or 0)
    by_centres = bool(text) and kind not in ("queen", "rook")
    if geometry is None or not (by_centres or geo.are_polygons(geometry)):
        needed = "coordinates or polygons" if by_centres else "polygons"
        raise InputError(
            f"weights={rule!r} needs `areas` with {needed}. Pass a GeoDataFrame or "
            "your own graph. With only points of sale, make areas with ph.prepare.hexagons."
        )
    geo.require_present(geometry, "areas")
    if by_centres:
        a, b = _nearest(geo.centres(geometry), int(size)) if kind == "knn" else _within(geo.centres(geometry), size)
    else:
        a, b = _nearly_contiguous(geometry, kind == "rook", size) if size else _contiguous(geometry, kind == "rook")
    values = np.ones(len(a))
    if kind == "inverse-distance":
        points = geo.centres(geometry)
        distance = np.hypot(*(points[a] - points[b]).T)
        if (same := distance < 1e-9 * np.ptp(points)).any():
            raise InputError(
                f"The areas {listing(geometry.index[np.unique(a[same])])} share a centroid, so their inverse "
                "distance is infinite. Merge them, or use 'queen' weights."
            )
        values = 1 / distance
    return sparse.csr_array((values, (a, b)), shape=(len(geometry),) * 2)


def matrix(weights: GivenGraph | str, areas: Areas, row_standardize: bool) -> sparse.csr_array:
    """W, checked. An island has a row of zeros."""
    known = areas.ids
    if isinstance(weights, str):
        W = _built(weights, areas.geometry)
    else:
        W = given_weights.aligned(weights, areas, row_standardize)
    W.eliminate_zeros()
    require_within("links between areas", W.nnz)
    if not np.all(np.isfinite(W.data) & (W.data > 0)):
        raise InputError("The weights must be finite and not negative. Correct or remove the others.")
    if (loops := W.diagonal() != 0).any():
        raise InputError(f"The areas {listing(known[loops])} are their own neighbours. Set those weights to 0.")
    if 2 * len(alone := islands(W)) > len(known):
        raise InputError(
            f"{len(alone):,} of {len(known):,} areas have no neighbour, such as {listing(known[alone])}. "
            "If the polygons have gaps between them, allow some metres, as in weights='queen:5', or use 'knn:4'."
        )
    if row_standardize:
        W.data /= np.repeat(W.sum(axis=1), np.diff(W.indptr))
    return W


def islands(W: sparse.csr_array) -> Array:
    return np.flatnonzero(np.diff(W.indptr) == 0)


def binary(W: sparse.csr_array) -> sparse.csr_array:
    """C: 1 wherever either area is the other's neighbour."""
    return sparse.csr_array((W + W.T) > 0, dtype=float)
