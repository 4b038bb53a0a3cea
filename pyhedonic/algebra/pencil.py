"""Sparse factorisations of many weighted sums of the same few matrices."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu

from pyhedonic.algebra.panels import Panels, postorder
from pyhedonic.arrays import Array, blocks
from pyhedonic.threads import in_threads

# Every sum here is positive definite or diagonally dominant up to scaling, so it needs no pivoting.
_NO_PIVOTING = {"diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
_NARROW = {"panel_size": 2, "relax": 2}  # supernodes, which suit a graph of neighbours
_LARGE = 1_000_000  # entries of a factor
_WORTH_THREADS = 10_000_000  # entries of a factor, times columns to solve for


@dataclass(frozen=True)
class Factor:
    lu: SuperLU
    order: Array
    by_panels: bool = False

    @cached_property
    def _solver(self) -> Panels | SuperLU:
        return Panels(self.lu.L, self.lu.U.diagonal()) if self.by_panels else self.lu

    def log_det(self) -> Array:
        return np.log(self.lu.U.diagonal()).sum()

    def solve(self, right: Array) -> Array:
        solution = np.empty(right.shape)
        if right.ndim == 1 or right.shape[1] < 2 or self.lu.nnz * right.shape[1] < _WORTH_THREADS:
            solution[self.order] = self.lu.solve(right[self.order])
            return solution
        solver, parts = (
            self._solver,
            blocks(right.shape[1], 1, min(128 if self.by_panels else 32, -(-right.shape[1] // 2))),
        )
        for part, solved in zip(
            parts, in_threads(lambda part: solver.solve(right[self.order, part]), parts), strict=True
        ):
            solution[self.order, part] = solved
        return solution

    def root_times(self, values: Array) -> Array:
        """R times some columns, where R R' is this matrix, which must be symmetric."""
        product = np.empty(values.shape)
        product[self.order] = (self.lu.L @ (np.sqrt(np.abs(self.lu.U.diagonal()))[:, None] * values))[self.lu.perm_r]
        return product

    def noise(self, rng: np.random.Generator, count: int = 1) -> Array:
        """Normal draws, a column each, whose covariance is this matrix."""
        return self.root_times(rng.standard_normal((len(self.order), count)))


class Pencil:
    """Finds the shared pattern and a fill-reducing order once."""

    def __init__(self, matrices: Sequence[sparse.sparray], symmetric: bool = False) -> None:
        size = matrices[0].shape[0]
        pattern = sparse.csc_array(sum(abs(matrix) for matrix in matrices))
        dominant = sparse.csc_array(pattern + sparse.diags_array(pattern.sum(axis=1) + 1))
        trial = splu(dominant, permc_spec="MMD_AT_PLUS_A", **_NO_PIVOTING, **_NARROW)
        self._order, self._by_panels = np.argsort(trial.perm_c), symmetric and trial.nnz > _LARGE
        if self._by_panels:
            self._order = self._order[postorder(trial.L)]
        self._pattern = sparse.csc_array(dominant[self._order][:, self._order]).sorted_indices()
        self._rows = self._order[self._pattern.indices]
        self._columns = self._order[np.repeat(np.arange(size), np.diff(self._pattern.indptr))]
        self._values = np.array([sparse.csr_array(matrix)[self._rows, self._columns] for matrix in matrices])

    def with_first(self, matrix: sparse.csr_array) -> Pencil:
        """With another first matrix, within the same pattern."""
        new = copy(self)
        new._values = np.vstack([matrix.sorted_indices()[self._rows, self._columns], self._values[1:]])
        return new

    def products(self, A: sparse.csr_array) -> sparse.csr_array:
        """The map from w to `added`, for the matrix A' diag(w) A, which must lie within the pattern."""
        return sparse.csr_array((A[:, self._rows] * A[:, self._columns]).T)

    def factor(self, *weights: complex | Array, diagonal: Array | None = None, added: Array | None = None) -> Factor:
        """The weighted sum, plus any other terms. Vectors of weights give many sums, in one block-diagonal matrix."""
        values, pattern = np.column_stack(weights) @ self._values, self._pattern
        if diagonal is not None:
            values[:, self._rows == self._columns] += diagonal[self._order]
        if added is not None:
            values += added
        copies, size = np.arange(len(values), dtype=pattern.indices.dtype)[:, None], pattern.shape[0]
        starts = np.r_[(pattern.indptr[:-1] + pattern.nnz * copies).ravel(), values.size]
        layout = values.ravel(), (pattern.indices + size * copies).ravel(), starts
        matrix = sparse.csc_array(layout, shape=(size * len(values),) * 2)
        lu = splu(matrix, permc_spec="NATURAL", **_NO_PIVOTING, **({} if self._by_panels else _NARROW))
        return Factor(lu, (self._order + size * copies).ravel(), self._by_panels)
