"""Which homes are near a given one, and like it."""

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from pyhedonic.arrays import Array, at_most, blocks
from pyhedonic.inputs import geometry as geo
from pyhedonic.inputs import ids, kinds, smooths
from pyhedonic.threads import cores

_NEARBY, _SAMPLE = 100, 20_000
# In the sd of log price: what every column counts for at least, and the distance to the last of the homes nearby.
_LEAST, _WAY = 0.03, 0.25


def coordinates(names: list[str]) -> list[str]:
    """The two columns that place a home, if they are among these."""
    pair = geo.coordinate_order(names)
    pair = pair if len(pair) == 2 else geo.degree_order(names, affixed=True) or []
    return [names[k] for k in pair]


class Likeness:
    """Among `homes`, which have no gap. A difference in a column counts for as much as it moves `log_price`."""

    def __init__(self, homes: pd.DataFrame, log_price: Array, area: str | None) -> None:
        self.homes, self.place, self._area = homes, coordinates(list(homes.columns)), area
        self._plane: smooths.State = {}
        if self.place:
            smooths.learn_plane(homes[self.place].to_numpy(dtype=float), self.place, self._plane)
            self._plane["unit"] = 1.0
        self._names = [name for name in homes.columns if name not in self.place]
        self._levels = {
            name: ids.labels(homes[name].unique()) for name in self._names if homes[name].dtype.kind not in "bifM"
        }
        self._levels |= {area: ids.labels(homes[area].unique())} if area else {}
        sample = at_most(np.argsort(log_price, kind="stable"), _SAMPLE)
        self._ranks = {
            name: np.sort(self._numbers(homes[name].iloc[sample])) for name in self._names if name not in self._levels
        }
        self._scores, self._is_level = self._scored(homes), np.isin(self._names, list(self._levels))
        x, y = self._scores[sample][:, ~self._is_level], log_price[sample] - log_price[sample].mean()
        x, self._weights = x - x.mean(axis=0), np.full(len(self._names), 4 * _LEAST)
        slopes = np.linalg.solve(x.T @ x + 0.01 * len(x) * np.eye(x.shape[1]), x.T @ y)
        self._weights[~self._is_level] = np.hypot(slopes / max(y.std(), 1e-9), _LEAST)
        self.points = self._points(homes)
        # Many homes at one place, as in a tower, would be slow to search.
        self._tree = KDTree(
            self.points + 1e-9 * (1 + np.ptp(self.points)) * np.random.default_rng(0).random(self.points.shape)
        )

    @staticmethod
    def _numbers(column: pd.Series) -> Array:
        return (kinds.days(column) if column.dtype.kind == "M" else column).to_numpy(dtype=float)

    def _scored(self, rows: pd.DataFrame) -> Array:
        """Levels by number, and numbers by their rank, with an sd near 1. A gap is NaN."""
        scores = np.full((len(rows), len(self._names)), np.nan, dtype=np.float32)
        for k, name in enumerate(self._names):
            if name in self._levels:
                scores[:, k] = ids.locate(rows[name], self._levels[name])
            elif rows[name].notna().any():
                values, ranks = self._numbers(rows[name]), self._ranks[name]
                scores[:, k] = (ranks.searchsorted(values) + ranks.searchsorted(values, "right")) * 3**0.5 / len(ranks)
        return np.where(rows[self._names].isna(), np.nan, scores)

    def _points(self, rows: pd.DataFrame) -> Array:
        """In metres, where that is known. With no coordinates, each area is one place."""
        if self.place:
            return smooths.planar(rows[self.place].to_numpy(dtype=float), self._plane)
        area = ids.locate(rows[self._area], self._levels[self._area]) if self._area else np.zeros(len(rows))
        if self._area and (new := (area < 0) & rows[self._area].notna().to_numpy()).any():  # as if in the largest
            area[new] = np.bincount(ids.locate(self.homes[self._area], self._levels[self._area])).argmax()
        return np.c_[np.where(area < 0, np.nan, area), np.zeros(len(rows))]

    def located(self, rows: pd.DataFrame) -> Array:
        """A row's own point or, failing that, the middle of its area's homes; or else NaN."""
        points = self._points(rows)
        if self._area and (lost := ~np.isfinite(points).all(axis=1)).any():
            levels = self._levels[self._area]
            middles = pd.DataFrame(self.points).groupby(ids.locate(self.homes[self._area], levels)).median()
            points[lost] = middles.reindex(ids.locate(rows[self._area][lost], levels))
        return np.where(np.isfinite(points), points, np.nan)

    def nearest(self, rows: pd.DataFrame, ranks: Array) -> Array:
        """For rows that can be `located`: the positions of the homes at these ranks of likeness, 0 being the first."""
        count = min(max(_NEARBY, 4 * len(ranks)), len(self.homes))
        points, scores, found = self.located(rows), self._scored(rows), []
        for block in blocks(len(rows), count * (len(self._names) + 2), 1 << 22):
            way, near = self._tree.query(points[block], [*range(1, count + 1)], workers=cores())
            gaps = np.nan_to_num(self._scores[near] - scores[block, None], copy=False)
            gaps[..., self._is_level] = gaps[..., self._is_level] != 0
            unlike = np.square(gaps, out=gaps) @ self._weights**2 + (_WAY * way / way[:, -1:].clip(1e-3)) ** 2
            found.append(np.take_along_axis(near, np.argsort(unlike, axis=1)[:, ranks.clip(0, count - 1)], axis=1))
        return np.concatenate(found)
