"""Array types, and work in blocks so that memory stays bounded."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Rows = slice | Array


def blocks(length: int, width: int, cells: int = 1 << 20) -> list[slice]:
    """Slices that cover `length` rows of `width` values, about `cells` values at a time."""
    step = max(1, cells // max(width, 1))
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def at_most(rows: Array, count: int) -> Array:
    """Evenly spaced rows, no more than so many."""
    return rows[:: -(-len(rows) // count)]


def any_of(masks: Iterable[Array], length: int) -> Array:
    """Where any is true, if there are any."""
    return np.any([np.zeros(length, dtype=bool), *masks], axis=0)


def run_starts(codes: Array) -> Array:
    """Where each run of equal values begins."""
    return np.flatnonzero(np.r_[True, codes[1:] != codes[:-1]])


def as_csr(matrix: Any) -> tuple[Array, Array, Array]:
    """A SciPy CSR matrix as Stan takes it, counting from 1."""
    return matrix.data, matrix.indices + 1, matrix.indptr + 1
