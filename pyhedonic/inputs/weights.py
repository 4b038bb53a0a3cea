"""Spatial weights, as a sparse matrix in the order of the area ids."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from scipy import sparse
from scipy.spatial import KDTree

from pyhedonic.arrays import Array
from pyhedonic.errors import InputError, some
from pyhedonic.inputs import geometry as geo
from pyhedonic.inputs import ids
from pyhedonic.limits import require_within

# A rule's name, a libpysal Graph or W, or the path of a GAL or GWT file.
Weights = Any

_RULES = "'queen', 'rook', 'knn:3', 'inverse-distance', a libpysal Graph or W, or a GAL or GWT path"


@dataclass(frozen=True)
class GivenGraph:
    """A user's own graph. `size` exceeds the ids when a GWT file leaves its islands out."""

    ids: pd.Index
    matrix: sparse.csr_array
    size: int


def read(weights: Weights) -> GivenGraph | str:
    """The user's graph, or the name of the rule that builds one."""
    if isinstance(weights, GivenGraph):
        return weights
    if hasattr(weights, "sparse") and not isinstance(weights, pd.DataFrame):
        order = weights.unique_ids if hasattr(weights, "unique_ids") else weights.id_order
        return GivenGraph(ids.labels(order), sparse.csr_array(weights.sparse), len(order))
    if isinstance(weights, str | Path):
        if Path(weights).suffix.casefold() in (".gal", ".gwt"):
            return _read_file(Path(weights).expanduser())
        rule = str(weights).strip().casefold()
        kind, _, count = rule.partition(":")
        if rule in ("queen", "rook", "inverse-distance") or (kind == "knn" and count.strip().isdecimal()):
            return rule
    shown = repr(weights) if isinstance(weights, str | Path) else f"a {type(weights).__name__}"
    raise InputError(f"weights cannot be {shown}. Use {_RULES}.")


def _read_file(path: Path) -> GivenGraph:
    import libpysal.io  # slow to import, and only files need it

    if not path.is_file():
        raise InputError(f"The weights file {path} does not exist.")
    try:
        with warnings.catch_warnings(action="ignore"):  # about islands and a missing DBF file
            source = libpysal.io.open(str(path), "r", path.suffix[1:].casefold())
            try:
                graph = source.read()
            finally:
                source.close()
        with path.open() as lines:
            header = lines.readline().split()
        size = int(header[min(1, len(header) - 1)])
        return GivenGraph(ids.labels(graph.id_order), sparse.csr_array(graph.sparse), size)
    except (ValueError, KeyError, IndexError, TypeError, StopIteration) as error:
        raise InputError(f"{path} is not a whole GAL or GWT file ({error!r}). Export it again.") from error


def _aligned(graph: GivenGraph, known: pd.Index) -> sparse.csr_array:
    position = ids.locate(graph.ids, known)
    if (position < 0).any():
        raise InputError(
            f"The weights have ids that the areas lack: {ids.mismatch(graph.ids[position < 0], known)} "
            "Build the weights from the areas table, indexed by its ids."
        )
    absent = np.setdiff1d(np.arange(len(known)), position)
    if len(absent) and (graph.size != len(known) or len(set(position)) < len(position)):
        raise InputError(f"The weights lack the areas {some(known[absent])}. Build them from all the areas.")
    links = graph.matrix.tocoo()
    return _matrix(position[links.row], position[links.col], links.data, len(known))


def _matrix(rows: Array, columns: Array, values: Array, size: int) -> sparse.csr_array:
    matrix = sparse.csr_array((values.astype(float), (rows, columns)), shape=(size, size))
    matrix.eliminate_zeros()
    return matrix


def _contiguous(geometry: gpd.GeoSeries, rook: bool) -> tuple[Array, Array]:
    """Pairs that touch or overlap, whether or not their borders share vertices."""
    shapes = geo.repaired(geometry)
    a, b = shapely.STRtree(shapes).query(shapes)
    a, b = a[a < b], b[a < b]
    linked = shapely.intersects(shapes[a], shapes[b])
    if rook:
        linked[linked] = ~shapely.relate_pattern(shapes[a[linked]], shapes[b[linked]], "F***0****")
    return np.r_[a[linked], b[linked]], np.r_[b[linked], a[linked]]


def _nearest(points: Array, k: int) -> tuple[Array, Array]:
    """Each area's k nearest. Ties, to a millimetre in a kilometre, go to the lowest id."""
    count = len(points)
    if not 0 < k < count:
        raise InputError(f"'knn:{k}' needs between 1 and {count - 1} neighbours for {count} areas.")
    require_within("links between areas", count * k)
    distance, other = KDTree(points).query(points, k=min(count, k + 13))
    level = np.cumsum(np.diff(distance, prepend=0, axis=1) > 1e-6 * distance, axis=1)
    level[other == np.arange(count)[:, None]] = count
    chosen = np.take_along_axis(other, np.lexsort((other, level), axis=1)[:, :k], axis=1)
    return np.repeat(np.arange(count), k), chosen.ravel()


def _built(rule: str, geometry: gpd.GeoSeries | None) -> sparse.csr_array:
    knn = rule.startswith("knn")
    if geometry is None or not (knn or geo.are_polygons(geometry)):
        raise InputError(
            f"weights={rule!r} needs `areas` with {'coordinates or ' * knn}polygons. Pass a GeoDataFrame or "
            "your own graph. With only points of sale, make areas with ph.prepare.hexagons."
        )
    geo.require_present(geometry, "areas")
    a, b = _nearest(geo.centres(geometry), int(rule[4:])) if knn else _contiguous(geometry, rule == "rook")
    values = np.ones(len(a))
    if rule == "inverse-distance":
        points = geo.centres(geometry)
        distance = np.hypot(*(points[a] - points[b]).T)
        if (same := distance < 1e-9 * np.ptp(points)).any():
            raise InputError(
                f"The areas {some(geometry.index[np.unique(a[same])])} share a centroid, so their inverse "
                "distance is infinite. Merge them, or use 'queen' weights."
            )
        values = 1 / distance
    return _matrix(a, b, values, len(geometry))


def matrix(
    weights: GivenGraph | str, known: pd.Index, geometry: gpd.GeoSeries | None, row_standardize: bool
) -> sparse.csr_array:
    """W, checked. An island has a row of zeros."""
    W = _built(weights, geometry) if isinstance(weights, str) else _aligned(weights, known)
    require_within("links between areas", W.nnz)
    if not np.all(np.isfinite(W.data) & (W.data > 0)):
        raise InputError("The weights must be finite and not negative. Correct or remove the others.")
    if (loops := W.diagonal() != 0).any():
        raise InputError(f"The areas {some(known[loops])} are their own neighbours. Set those weights to 0.")
    if 2 * len(alone := islands(W)) > len(known):
        raise InputError(
            f"{len(alone):,} of {len(known):,} areas have no neighbour, such as {some(known[alone])}. "
            "If the polygons have gaps between them, use weights='knn:4'."
        )
    if row_standardize:
        W.data /= np.repeat(W.sum(axis=1), np.diff(W.indptr))
    return W


def islands(W: sparse.csr_array) -> Array:
    return np.flatnonzero(np.diff(W.indptr) == 0)


def binary(W: sparse.csr_array) -> sparse.csr_array:
    """C: 1 wherever either area is the other's neighbour."""
    return sparse.csr_array((W + W.T) > 0, dtype=float)
