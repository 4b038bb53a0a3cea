"""Which sales are near each other."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from pyhedonic.arrays import Array
from pyhedonic.errors import InputError
from pyhedonic.inputs import geometry as geo

_NEIGHBOURS = 8


@dataclass
class Places:
    """The sales' coordinates, or else their `nearest`, which is all that a saved fit keeps."""

    points: Array | None
    in_degrees: bool = False
    nearest: Array | None = None

    @classmethod
    def of(cls, sales: pd.DataFrame, rows: Array) -> Places | None:
        """None if next to none of these rows has a place."""
        with suppress(InputError):
            found = geo.find_coordinates(sales)
            if found and np.isfinite(points := found[0][rows]).all(axis=1).sum() > 2 * _NEIGHBOURS:
                return cls(points, found[1])
        return None

    def neighbours(self, order: Array) -> Array:
        """Each sale's nearest others, or -1 if it has no place. Ties go by `order`."""
        if self.nearest is None:
            assert self.points is not None
            self.nearest = np.full((len(order), _NEIGHBOURS), -1, dtype=np.int32)
            points = self.points[order := order[np.isfinite(self.points[order]).all(axis=1)]]
            if self.in_degrees:
                lon, lat = np.radians(points).T
                points = np.c_[np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]
            # Many sales at one place, as in a tower, would all get the same few neighbours, and slowly.
            points = points + 1e-9 * np.ptp(points) * np.random.default_rng(0).random(points.shape)
            self.nearest[order] = order[KDTree(points).query(points, _NEIGHBOURS + 1)[1][:, 1:]]
        return self.nearest
