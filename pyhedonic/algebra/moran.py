"""Moran eigenvectors: the map patterns of a neighbour graph, smoothest first."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, eigsh

from pyhedonic.arrays import Array

# Larger graphs get only their leading vectors, from a sparse solver.
DENSE_UP_TO = 2_500


@dataclass(frozen=True)
class Eigenvectors:
    """Unit-length columns; `ratios` are their eigenvalues over the largest."""

    names: list[str]
    ratios: Array
    vectors: Array
    candidates: int

    def only(self, chosen: Array) -> Eigenvectors:
        return Eigenvectors(
            [self.names[k] for k in chosen], self.ratios[chosen], self.vectors[:, chosen], self.candidates
        )


def candidates(C: sparse.csr_array, threshold: float, negative: bool, most: int) -> Eigenvectors:
    """Eigenvectors of MCM whose eigenvalue (its size, with `negative`) is `threshold` of the largest or more."""
    size = C.shape[0]
    if size <= DENSE_UP_TO:
        centred = C.toarray()
        for axis in (0, 1):
            centred -= centred.mean(axis=axis, keepdims=True)
        values, vectors = linalg.eigh(centred, driver="evd", overwrite_a=True)
    else:

        def product(x: Array) -> Array:
            lagged = C @ (x - x.mean())
            return lagged - lagged.mean()

        operator = LinearOperator(C.shape, product, dtype=float)
        start = np.random.default_rng(0).normal(size=size)
        values, vectors = eigsh(operator, min(most, size // 2), which="LM" if negative else "LA", v0=start, tol=1e-10)
    order = np.argsort(-values, kind="stable")
    ratios = values[order] / values.max() if values.max() > 1e-9 else np.zeros(len(values))
    kept = (np.abs(ratios) if negative else ratios) >= max(threshold - 1e-12, 1e-9)
    vectors = vectors[:, order[kept]]
    # The sign rule: the first entry, in id order, that is at least half the largest in size is positive.
    large = np.abs(vectors) >= 0.5 * np.abs(vectors).max(axis=0)
    vectors = vectors * np.sign(vectors[large.argmax(axis=0), np.arange(kept.sum())])
    return Eigenvectors([f"E{k + 1}" for k in range(kept.sum())], ratios[kept], vectors, int(kept.sum()))
