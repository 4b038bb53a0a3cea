"""Array types, and work in blocks so that memory stays bounded."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

Array = NDArray[Any]
Rows = slice | Array
T = TypeVar("T")
R = TypeVar("R")


def blocks(length: int, width: int, cells: int = 1 << 20) -> list[slice]:
    """Slices that cover `length` rows of `width` values, about `cells` values at a time."""
    step = max(1, cells // max(width, 1))
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def cores() -> int:
    """How many cores this process may use: $PYHEDONIC_CORES, or else all that it is allowed."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return int(os.environ.get("PYHEDONIC_CORES", allowed))


@cache
def _thread_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (its BLAS must be loaded to be found)

    return ThreadpoolController()


def serial_blas() -> AbstractContextManager[Any]:
    """One BLAS thread: faster on small matrices, and rounding does not depend on the core count."""
    return _thread_pools().limit(limits=1, user_api="blas")


def in_threads(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map` over the cores, in order, for NumPy work that releases the interpreter lock."""
    with serial_blas(), ThreadPoolExecutor(cores()) as pool:
        yield from pool.map(work, items)


def run_starts(codes: Array) -> Array:
    """Where each run of equal values begins."""
    return np.flatnonzero(np.r_[True, codes[1:] != codes[:-1]])


def as_csr(matrix: Any) -> tuple[Array, Array, Array]:
    """A SciPy CSR matrix as Stan takes it, counting from 1."""
    return matrix.data, matrix.indices + 1, matrix.indptr + 1
