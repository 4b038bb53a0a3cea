"""A user's own graph: read from libpysal or a file, and matched to the areas."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
from scipy import sparse, stats

from pyhedonic.arrays import Array
from pyhedonic.errors import InputError, listing, require_choice
from pyhedonic.inputs import columns, ids, kinds
from pyhedonic.inputs import geometry as geo
from pyhedonic.inputs.areas import Areas
from pyhedonic.limits import require_within

_CHECKED_LINKS, _SHUFFLES = 100_000, 30


@dataclass(frozen=True)
class GivenGraph:
    """`size` exceeds the ids when a GWT file leaves its islands out.

    `key` is the column that a file's header names. `values` is "weight" or "distance", or None if the file
    does not say.
    """

    ids: pd.Index
    matrix: sparse.csr_array
    size: int
    key: str | None = None
    values: str | None = "weight"


def from_pysal(graph: Any) -> GivenGraph:
    order = graph.unique_ids if hasattr(graph, "unique_ids") else graph.id_order
    return GivenGraph(ids.labels(order), sparse.csr_array(graph.sparse), len(order))


def _gal_links(words: list[str]) -> tuple[list[str], Array]:
    names, links, at = [], [], 0
    while at < len(words):
        name, count = words[at], int(words[at + 1])
        if count < 0 or at + 2 + count > len(words):
            raise ValueError(f"the neighbours of {name} are cut short")
        names.append(name)
        links += [(name, neighbour, "1") for neighbour in words[at + 2 : at + 2 + count]]
        at += 2 + count
    return names, np.array(links, dtype=object).reshape(-1, 3)


def from_file(path: Path, values: str | None) -> GivenGraph:
    """libpysal's readers lose a GWT's islands, and stop at a blank line or a space in the layer's name."""
    if not path.is_file():
        raise InputError(f"The weights file {path} does not exist.")
    require_choice(f"What follows {path.name}::", values, ("weight", "distance", None))
    first, _, body = path.read_text("utf-8-sig", "replace").strip().partition("\n")
    header, words = first.split(), body.split()
    require_within("links between areas", len(words) // 3)
    try:
        size = int(header[min(1, len(header) - 1)])
        if path.suffix.casefold() == ".gal":
            (names, links), values = _gal_links(words), "weight"
            if len(names) != size:
                raise ValueError(f"its header counts {size} areas, and it lists {len(names)}")
        else:
            links = np.array(words, dtype=object).reshape(-1, 3)
            names = list(pd.unique(links[:, :2].ravel()))
        labels = pd.Index(names, dtype=object)
        a, b = (ids.locate(pd.Index(links[:, k]), labels) for k in (0, 1))
        # GeoDa lists an island as its own neighbour, at a distance of zero.
        kept = (a != b) | (links[:, 2].astype(float) != 0)
        matrix = sparse.csr_array((links[kept, 2].astype(float), (a[kept], b[kept])), shape=(len(labels),) * 2)
    except (ValueError, IndexError) as error:
        raise InputError(f"{path} is not a whole GAL or GWT file ({error}). Export it again.") from error
    key = header[-1].strip("\"'") if len(header) > 3 else ""
    return GivenGraph(labels, matrix, size, None if re.fullmatch("(?i)|unknown|region.id", key) else key, values)


class _Matching:
    """The ways in which a graph's ids could name the areas, and what the map says of each."""

    def __init__(self, graph: GivenGraph, known: pd.Index, geometry: gpd.GeoSeries | None) -> None:
        self.graph, self.known, self.links = graph, known, graph.matrix.tocoo()
        mapped = geometry is not None and not (geometry.isna() | geometry.is_empty).any()
        self.points = geo.rough_centres(geometry) if mapped else None

    def lengths(self, position: Array, links: slice = slice(None)) -> Array:
        assert self.points is not None
        return np.hypot(
            *(self.points[position[self.links.row[links]]] - self.points[position[self.links.col[links]]]).T
        )

    def span(self, position: Array) -> float:
        """The mean length of a link, weighted if the values are weights."""
        links = slice(None, None, 1 + self.links.nnz // _CHECKED_LINKS)
        weight = np.abs(self.links.data[links]) if self.graph.values == "weight" else None
        return float(np.average(self.lengths(position, links), weights=weight))

    def follows_map(self, position: Array) -> bool | None:
        """Whether links are clearly shorter than under shuffled ids. None if there is nothing to tell it by."""
        if self.points is None or not self.links.data.any():
            return None
        rng = np.random.default_rng(0)
        shuffled = np.array([self.span(rng.permutation(position)) for _ in range(_SHUFFLES)])
        if shuffled.std() < 1e-9 * shuffled.mean():
            return None
        return bool(self.span(position) < shuffled.mean() - 3 * shuffled.std()) or (
            None if len(position) < 12 else False
        )

    def by(self, labels: pd.Index) -> Array | None:
        """Each node's area, if these labels of the areas name every node."""
        if labels.hasnans or not labels.is_unique:
            return None
        position = ids.locate(self.graph.ids, ids.labels(labels))
        return position if (position >= 0).all() else None

    def by_header(self, table: pd.DataFrame) -> Array | None:
        named = [name for name in table if columns.folded(name) == columns.folded(self.graph.key)]
        if not (self.graph.key and named):
            return None
        if (position := self.by(pd.Index(kinds.stored(table[named[0]])))) is None:
            raise InputError(f"The weights are keyed on {named[0]!r}, but have other ids than the areas' column of it.")
        return position

    def by_id(self, table: pd.DataFrame, level: str) -> Array:
        graph, position = self.graph, ids.locate(self.graph.ids, self.known)
        remedy = f"Build the weights from the areas, indexed by {level!r}."
        if foreign := graph.key and columns.folded(graph.key) != columns.folded(level):
            remedy = f"The file is keyed on {graph.key!r}: give the areas that column."
        if (position < 0).any():
            strays = ids.mismatch(graph.ids[position < 0], self.known)
            raise InputError(f"The weights have ids that the areas lack: {strays} {remedy}")
        numbers = pd.to_numeric(graph.ids, errors="coerce")
        if numbers.hasnans or numbers.max() > len(self.known):
            return position
        # Small whole numbers match by chance.
        rivals = {"the areas' row numbers": table.index + int(numbers.min() > 0)}
        rivals |= {
            f"the areas' {name!r}": pd.Index(kinds.stored(table[name])) for name in table.select_dtypes("number")
        }
        readings = {name: self.by(labels) for name, labels in rivals.items()}
        readings = {name: other for name, other in readings.items() if other is not None and (other != position).any()}
        follows = self.follows_map(position)
        doubts = [
            name
            for name, other in readings.items()
            if other is not None and follows is not None and self.span(other) < 0.95 * self.span(position)
        ]
        counts_rows = np.array_equal(numbers, np.arange(len(self.known)))
        if foreign and not follows:
            doubts.append(f"the column {graph.key!r}")
        elif follows is False or (counts_rows and follows is None and "the areas' row numbers" in readings):
            doubts.append("row numbers")
        if doubts:
            seen = "" if follows is None else ", and as the former they link areas that lie far apart"
            other = " If they are not meant to follow the map, pass the areas without it." if follows is False else ""
            raise InputError(f"The weights' ids could be {level!r} or {doubts[0]}{seen}. {remedy}{other}")
        return position

    def values_are_distances(self, position: Array, row_standardize: bool) -> bool:
        matrix, values = self.graph.matrix, self.links.data
        sums, counts = matrix.sum(axis=1), np.diff(matrix.indptr)
        even = np.allclose(values, (sums / counts.clip(1))[self.links.row]) if row_standardize else not np.ptp(values)
        if even or np.allclose(sums[counts > 0], 1, atol=1e-3):
            return False
        if self.points is not None:
            agreement = stats.spearmanr(values, self.lengths(position)).statistic
            if abs(agreement) > 0.7:
                return bool(agreement > 0)
        raise InputError(
            "The third column of the GWT file could be a weight or, as GeoDa writes it, a distance. Say which, by "
            "ending its path in ::weight or ::distance."
        )


def aligned(graph: GivenGraph, areas: Areas, row_standardize: bool) -> sparse.csr_array:
    """The graph in the order of the areas. Distances only say who is a neighbour, as in GeoDa."""
    known, matching = areas.ids, _Matching(graph, areas.ids, areas.geometry)
    table = pd.DataFrame(index=pd.RangeIndex(len(areas))) if areas.source is None else areas.source
    table = table.loc[:, ~table.columns.duplicated()]
    position = matching.by_header(table)
    position = matching.by_id(table, areas.levels[-1]) if position is None else position
    absent = np.setdiff1d(np.arange(len(known)), position)
    if len(absent) and (graph.size != len(known) or len(set(position)) < len(position)):
        raise InputError(f"The weights lack the areas {listing(known[absent])}. Build them from all the areas.")
    if graph.values is None and graph.matrix.nnz and matching.values_are_distances(position, row_standardize):
        graph = replace(graph, values="distance")
    links = matching.links
    values = np.ones(links.nnz) if graph.values == "distance" else links.data.astype(float)
    return sparse.csr_array((values, (position[links.row], position[links.col])), shape=(len(known),) * 2)
