"""Solving for many columns with a large sparse L D L'. SuperLU takes much of that work one column at a time."""

import numpy as np
from scipy import linalg, sparse

from pyhedonic.arrays import Array, blocks

_WIDTH, _DENSE = 128, 0.1


def postorder(L: sparse.csc_array) -> Array:
    """The order of a factor's elimination tree in which each subtree is a run, so that panels are nearly dense."""
    L, size = L.sorted_indices(), L.shape[0]
    parent = np.where(np.diff(L.indptr) > 1, L.indices[(L.indptr[:-1] + 1).clip(max=L.nnz - 1)], size)
    tree = sparse.csr_array((np.ones(size), (parent, np.arange(size))), shape=(size + 1, size + 1))
    return sparse.csgraph.depth_first_order(tree, size, return_predecessors=False)[:0:-1]


class Panels:
    """L by runs of columns: the inverse of each run's triangle, and the rows below it that are not zero."""

    def __init__(self, L: sparse.csc_array, D: Array) -> None:
        self._D, self._panels = D, []
        for run in blocks(len(D), 1, _WIDTH):
            panel = L[:, run].tocsr()
            rows = run.stop + np.flatnonzero(np.diff(panel.indptr)[run.stop :])
            inverse, below = linalg.lapack.dtrtri(panel[run].toarray(), lower=True)[0], panel[rows]
            is_dense = below.nnz > _DENSE * len(rows) * _WIDTH
            self._panels.append((run, inverse, rows, below.toarray() if is_dense else below))

    def solve(self, right: Array) -> Array:
        x = np.array(right, dtype=float, order="C")
        for run, inverse, rows, below in self._panels:
            x[run] = inverse @ x[run]
            x[rows] -= below @ x[run]
        x /= self._D[:, None]
        for run, inverse, rows, below in reversed(self._panels):
            x[run] = inverse.T @ (x[run] - below.T @ x[rows])
        return x
