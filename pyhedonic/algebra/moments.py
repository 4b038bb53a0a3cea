"""Sufficient statistics of the sales, taken a block of rows at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy import linalg

from pyhedonic.algebra.sums import add_by_area
from pyhedonic.arrays import Array, blocks


class Rows(Protocol):
    """A matrix that may be too large to hold whole."""

    @property
    def width(self) -> int: ...

    def __getitem__(self, rows: Array) -> Array: ...


def _square_root(scatter: Array) -> Array:
    """R with R'R = scatter, which may be singular: a term can be constant within every area."""
    size = np.sqrt(np.diag(scatter))
    size[size == 0] = 1
    values, vectors = np.linalg.eigh(scatter / np.outer(size, size))
    return (vectors * np.sqrt(values.clip(0))) @ vectors.T * size


@dataclass(frozen=True)
class Moments:
    """All that a Gaussian area model needs of the sales. X is centred on `x_mean`.

    The last column of `means` and `scatter` is the residual of a pilot regression rather than y,
    so that a very close fit loses no digits to cancellation.
    """

    n: Array
    x_mean: Array
    pilot: Array  # the pilot's slopes, and then its level
    means: Array  # area means of [X residual]; zero where there is no sale
    scatter: Array  # within-area scatter of the same

    @classmethod
    def of(cls, X: Rows, y: Array, area: Array, order: Array, areas: int) -> Moments:
        n, K = np.bincount(area, minlength=areas).astype(float), X.width
        origin = np.r_[X[order[:1]][0], y[order[0]]]

        def pieces() -> Iterator[tuple[Array, Array]]:
            for block in blocks(len(y), K + 1):
                rows = order[block]
                yield area[rows], np.column_stack([X[rows], y[rows]]) - origin

        sums, products = np.zeros((areas, K + 1)), np.zeros((K + 1, K + 1))
        for where, values in pieces():
            add_by_area(sums, where, values)
            products += values.T @ values
        centre, means = sums.sum(axis=0) / len(y), sums / np.maximum(n, 1)[:, None]
        total = products - len(y) * np.outer(centre, centre)
        size = np.sqrt(np.diag(total)[:K].clip(1e-300))
        ridged = total[:K, :K] / np.outer(size, size) + 1e-10 * np.eye(K)
        slopes = np.linalg.solve(ridged, total[:K, K] / size) / size

        scatter = np.zeros_like(products)
        for where, values in pieces():
            values -= means[where]
            values[:, K] -= values[:, :K] @ slopes
            scatter += values.T @ values
        means = np.where(n[:, None] > 0, means - centre, 0)
        means[:, K] -= means[:, :K] @ slopes
        centre += origin
        return cls(n, centre[:K], np.r_[slopes, centre[K]], means, scatter)

    def only(self, kept: Array) -> Moments:
        """Without the other columns of X. If those kept span them, the pilot's residual serves as y."""
        both = np.r_[kept, -1]
        scatter = self.scatter[np.ix_(both, both)]
        return Moments(self.n, self.x_mean[kept], np.zeros(len(both)), self.means[:, both], scatter)

    @property
    def count(self) -> int:
        return int(self.n.sum())

    @property
    def X_mean(self) -> Array:
        return self.means[:, :-1]

    @property
    def y_mean(self) -> Array:
        return self.means[:, -1] + self.X_mean @ self.pilot[:-1] + self.pilot[-1]

    @property
    def within(self) -> Array:
        """R such that the within-area sum of squared residuals is |R [-beta; 1]|^2."""
        root = _square_root(self.scatter)
        root[:, -1] += root[:, :-1] @ self.pilot[:-1]
        return root

    def fewer_rows(self) -> dict[str, Any]:
        """Stan's rows for a normal likelihood: each area's mean, and a few around one for the within scatter."""
        (J, K), host = self.X_mean.shape, int(self.n.argmax())
        share = self.n[host] / (K + 3)
        means = np.c_[self.X_mean + self.x_mean, self.y_mean]
        rows = np.r_[means, means[host] + linalg.helmert(K + 2).T @ self.within / np.sqrt(share)]
        count = np.r_[np.where(np.arange(J) == host, share, self.n), np.full(K + 2, share)]
        area = np.r_[np.arange(J), np.full(K + 2, host)]
        return {"N": len(rows), "y": rows[:, -1], "X": rows[:, :-1], "area": area + 1, "count": count}

    def total_scatter(self, area_columns: Array) -> Array:
        """The centred scatter, over the sales, of [X, area columns, residual]."""
        shifted = area_columns - area_columns[self.n.argmax()]
        between = np.c_[self.X_mean, shifted - self.n @ shifted / self.count, self.means[:, -1]]
        return between.T @ (self.n[:, None] * between) + self.padded_scatter(area_columns.shape[1])

    def padded_scatter(self, columns: int) -> Array:
        """The within-area scatter with zeros for area columns between X and the residual."""
        at = [len(self.x_mean)] * columns
        return np.insert(np.insert(self.scatter, at, 0, axis=0), at, 0, axis=1)
