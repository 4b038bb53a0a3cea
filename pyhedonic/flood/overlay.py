"""How much of each lot, and of the roads near it, lies under water. All shapes are in metres."""

import numpy as np
import shapely

from pyhedonic.arrays import Array, blocks
from pyhedonic.inputs.geometry import segments
from pyhedonic.threads import in_threads

_TILE_VERTICES = 128


def _in_blocks(count: int) -> list[slice]:
    return blocks(count, 1, 5_000)


def tiles(zones: Array) -> Array:
    """The union of some polygons in small pieces, so that an index is of use and overlaps count once."""
    pending, done = shapely.get_parts(shapely.union_all(zones)), [np.empty(0, dtype=object)]
    for _ in range(40):
        pending = pending[shapely.area(pending) > 0]
        small = shapely.get_num_coordinates(pending) <= _TILE_VERTICES
        done.append(pending[small])
        if not len(pending := pending[~small]):
            break
        west, south, east, north = shapely.bounds(pending).T
        # Just off the middle, so that no road on a regular grid lies along the cut and counts twice.
        wide, x, y = (
            east - west > north - south,
            west + 0.49871 * (east - west),
            south + 0.49871 * (north - south),
        )
        first = shapely.box(west, south, np.where(wide, x, east), np.where(wide, north, y))
        second = shapely.box(np.where(wide, x, west), np.where(wide, south, y), east, north)
        pending = shapely.get_parts(shapely.intersection(np.r_[pending, pending], np.r_[first, second]))
    return np.concatenate([*done, pending])


def _clipped(shapes: Array, water: Array) -> tuple[Array, Array]:
    """The pieces of the shapes inside the tiles, and the shape that each came from."""
    index = shapely.STRtree(shapes)
    (tile, owner), (covering, covered) = (index.query(water, predicate=kind) for kind in ("intersects", "covers"))
    pieces, inside = shapes[owner], np.isin(tile * len(shapes) + owner, covering * len(shapes) + covered)
    pieces[~inside] = shapely.intersection(pieces[~inside], water[tile[~inside]])
    return pieces, owner


def wet_share(lots: Array, water: Array) -> Array:
    """The share of each lot's area inside the tiles; for points, 1 or 0."""
    index = shapely.STRtree(water)
    if not shapely.get_dimensions(lots).any():
        return np.isin(np.arange(len(lots)), index.query(lots, predicate="intersects")[0]).astype(float)

    def work(block: slice) -> Array:
        pieces, owner = _clipped(lots[block], water[np.unique(index.query(lots[block])[1])])
        return np.bincount(owner, shapely.area(pieces), len(lots[block])) / shapely.area(lots[block])

    return snapped(np.concatenate(list(in_threads(work, _in_blocks(len(lots))))))


def snapped(share: Array) -> Array:
    """Shares with rounding error taken off 0 and 1, where the model treats them specially."""
    return np.where(share < 1e-9, 0, np.where(share > 1 - 1e-9, 1, share))


def wet_segments(roads: Array, water: Array) -> Array:
    return segments(_clipped(shapely.linestrings(roads), water)[0])


def lengths_within(lots: Array, distance: float, networks: list[Array]) -> Array:
    """For each set of segments, the length within a distance of each lot."""
    lines = [shapely.linestrings(network) if len(network) else np.empty(0, dtype=object) for network in networks]
    indexes = [shapely.STRtree(shapes) for shapes in lines]

    def work(block: slice) -> list[Array]:
        reach = shapely.buffer(lots[block], distance, quad_segs=8)
        shapely.prepare(reach)
        totals = []
        for network, shapes, index in zip(networks, lines, indexes, strict=True):
            lot, piece = index.query(reach, predicate="intersects")
            length = np.linalg.norm(network[piece, 1] - network[piece, 0], axis=1)
            crossing = ~shapely.covers(reach[lot], shapes[piece])
            length[crossing] = shapely.length(shapely.intersection(reach[lot[crossing]], shapes[piece[crossing]]))
            totals.append(np.bincount(lot, length, len(reach)))
        return totals

    return np.hstack(list(in_threads(work, _in_blocks(len(lots)))))
