"""The areas of a fit, sorted by id, and the area that each row belongs to."""

from dataclasses import dataclass, replace

import geopandas as gpd
import numpy as np
import pandas as pd
from scipy import sparse

from pyhedonic.arrays import Array
from pyhedonic.errors import InputError, listing, suggest
from pyhedonic.inputs import columns, ids
from pyhedonic.inputs import geometry as geo
from pyhedonic.limits import require_within

# The level of a fit with no `area`: one area, which every row is in.
WHOLE = "(all)"
OUTSIDE = "the location is missing or outside every area"


@dataclass(frozen=True)
class Areas:
    """`paths` has one row an area, on its label, and one column a level of nesting, outermost first.

    `source` is the user's whole table in this order, on its row numbers. It is kept only while weights are matched.
    """

    paths: pd.DataFrame
    table: pd.DataFrame
    geometry: gpd.GeoSeries | None
    source: pd.DataFrame | None = None

    def __len__(self) -> int:
        return len(self.paths)

    @property
    def ids(self) -> pd.Index:
        return self.paths.index

    @property
    def levels(self) -> list[str]:
        return list(self.paths.columns)

    def units(self, depth: int) -> tuple[Array, pd.Index]:
        """Each area's enclosing unit at a level (0 is outermost), and those units' labels."""
        paths = self.paths.iloc[:, : depth + 1]
        first = ~paths.duplicated().to_numpy()
        return np.cumsum(first) - 1, _path_labels(paths[first])

    @property
    def outer_labels(self) -> list[str]:
        """The units of every level but the innermost, outermost first."""
        return [f"{level}={name}" for depth, level in enumerate(self.levels[:-1]) for name in self.units(depth)[1]]

    def locate(self, rows: pd.DataFrame) -> Array:
        """Each row's unit at every level, matched by full path; -1 for a unit that is not here."""
        found = np.empty((len(rows), len(self.levels)), dtype=np.int64)
        parent, row_parent = np.zeros(len(self), dtype=np.int64), np.zeros(len(rows), dtype=np.int64)
        for depth, level in enumerate(self.levels):
            codes, known = pd.factorize(self.paths[level])
            row_codes = ids.locate(rows[level], known)
            parent, pairs = pd.factorize(parent * len(known) + codes)
            row_pairs = np.where((row_codes < 0) | (row_parent < 0), -1, row_parent * len(known) + row_codes)
            found[:, depth] = row_parent = pd.Index(pairs).get_indexer(row_pairs)
        return found


def _path_labels(paths: pd.DataFrame) -> pd.Index:
    """The units' own ids or, if those repeat under different parents, their full paths."""
    own = ids.labels(paths.iloc[:, -1])
    return own if own.is_unique else ids.labels("/".join(map(str, path)) for path in paths.to_numpy(object))


def _relabelled(column: pd.Series) -> Array:
    codes, distinct = pd.factorize(column)
    return ids.labels(distinct).to_numpy()[codes]


def _sorted(keys: pd.DataFrame) -> pd.DataFrame:
    """The ids as labels, sorted, with their former positions as the index."""
    paths = pd.DataFrame({level: _relabelled(column) for level, column in keys.items()})
    return paths.sort_values(list(paths.columns), kind="stable")


def with_id_columns(table: pd.DataFrame, levels: list[str]) -> pd.DataFrame:
    """The table with ids that were in its index as columns."""
    index = table.index
    if levels == [WHOLE]:
        return table.assign(**{WHOLE: 1})
    absent = [level for level in levels if level not in table.columns]
    if named := [level for level in absent if level in index.names]:
        return table.assign(**{level: index.get_level_values(level) for level in named})
    return table


def from_table(table: pd.DataFrame, levels: list[str], needed: list[str], like: pd.DataFrame | None = None) -> Areas:
    """The areas in a user's table of them, with the columns that the formula needs, as the kinds in `like`."""
    table = with_id_columns(columns.require_table(table, "areas"), levels)
    require_within("areas", len(table))
    if levels[-1] not in table.columns and table.index.name is None:
        # Small whole numbers may be the row numbers of a sorted or filtered table, and no ids at all.
        if table.index.dtype.kind in "iu" and table.index.max() < 2 * len(table):
            raise InputError(
                f"The areas have no column {levels[-1]!r}. {suggest(levels[-1], table.columns)} "
                f"If their index holds the ids, say so with areas.rename_axis({levels[-1]!r})."
            )
        table = table.assign(**{levels[-1]: table.index})
    keys = columns.take(table, levels, "areas", ids=levels)
    if faults := columns.missing(keys):
        raise InputError(f"In the areas, {columns.describe(faults, table.index)}. Give every area an id.")
    paths = _sorted(keys)
    if (repeated := paths.duplicated()).any():
        raise InputError(
            f"The areas repeat the {levels[-1]!r} ids {listing(paths[levels[-1]][repeated].unique())}. "
            f"Give each area one row, for instance with areas.dissolve({levels[-1]!r})."
        )
    table, labels = table.iloc[paths.index], _path_labels(paths)
    geometry = geo.find_geometry(table)
    return Areas(
        paths.set_axis(labels),
        columns.take(table, needed, "areas", like=like).set_axis(labels),
        None if geometry is None else geometry.set_axis(labels),
        table.set_axis(paths.index),
    )


def from_rows(rows: pd.DataFrame, levels: list[str], needed: list[str], like: pd.DataFrame | None = None) -> Areas:
    """The areas that some rows mention. Area terms are read from the rows, and must agree."""
    distinct = columns.take(rows, levels + needed, "sales", levels, like).drop_duplicates()
    distinct = distinct.assign(**{level: _relabelled(distinct[level]) for level in levels}).drop_duplicates()
    for name in needed:
        pairs = distinct[list(dict.fromkeys([*levels, name]))].drop_duplicates()
        if (varies := pairs.duplicated(levels)).any():
            raise InputError(
                f"{name!r} is an area term, but varies within the areas {listing(pairs[levels[-1]][varies].unique())}. "
                "Move it before the '|', or pass `areas` with one value an area."
            )
    return replace(from_table(distinct, levels, needed, like), geometry=None, source=None)


def assign(rows: pd.DataFrame, areas: Areas | None, levels: list[str]) -> tuple[pd.DataFrame, columns.Faults]:
    """The rows with their area ids: as given, or else from the polygon that holds each one."""
    rows = with_id_columns(rows, levels)
    if all(level in rows.columns for level in levels):
        return rows, {}
    points = geo.find_geometry(rows)
    if points is None or areas is None or not geo.are_polygons(areas.geometry):
        columns.require_columns(rows, levels, "sales")
    assert points is not None and areas is not None
    position = geo.containing(points, areas.geometry)
    rows = rows.assign(**{level: areas.paths[level].to_numpy()[position] for level in levels})
    return rows, {OUTSIDE: position < 0} if (position < 0).any() else {}


def placed(table: pd.DataFrame, levels: list[str], maps: list[Areas]) -> tuple[pd.DataFrame, Array]:
    """The same, where a point takes its ids from the first of the maps that holds it; and the rows that none holds."""
    maps = [areas for areas in maps if geo.are_polygons(areas.geometry)] or maps[:1]
    rows, faults = assign(table, maps[0], levels)
    outside = next(iter(faults.values()), np.zeros(len(table), dtype=bool))
    if not faults or len(maps) == 1:
        return rows, outside
    order = np.argsort(np.argsort(outside, kind="stable"))
    rest, lost = placed(table[outside], levels, maps[1:])
    return pd.concat([rows[~outside], rest]).iloc[order], np.r_[outside[~outside], lost][order]


def filled(areas: Areas, C: sparse.csr_array) -> Areas:
    """Missing numbers replaced by the mean of the neighbours in C that have one, ring by ring."""
    table = areas.table.copy()
    for name in table.select_dtypes(float):
        values = table[name].to_numpy(copy=True)
        while (reached := np.isnan(values) & ((count := C @ ~np.isnan(values)) > 0)).any():
            values[reached] = (C @ np.nan_to_num(values))[reached] / count[reached]
        table[name] = values
    return replace(areas, table=table)
