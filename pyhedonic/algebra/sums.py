"""Sums over rows, and what their scatter shows."""

import numpy as np
from scipy import linalg, sparse

from pyhedonic.arrays import Array, run_starts


def add_by_area(total: Array, area: Array, values: Array) -> None:
    """Add rows that are sorted by area to their areas' totals."""
    starts = run_starts(area)
    layout = (np.ones(len(area)), np.arange(len(area)), np.r_[starts, len(area)])
    total[area[starts]] += sparse.csr_array(layout) @ values


def dependent_columns(scatter: Array) -> dict[int, list[int]]:
    """From a centred scatter matrix: each column that earlier ones determine, and those ones."""
    sd = np.sqrt(np.diag(scatter))
    correlation = scatter / np.outer(sd, sd)
    root = np.zeros_like(correlation)
    kept: list[int] = []
    dependent = {}
    for k in range(len(sd)):
        rest = correlation[k:, k] - root[k:, :k] @ root[k, :k]
        if rest[0] > 1e-11:
            root[k:, k] = rest / np.sqrt(rest[0])
            kept.append(k)
        else:
            weight = linalg.solve_triangular(root[np.ix_(kept, kept)].T, root[k, kept])
            dependent[k] = [column for column, w in zip(kept, weight, strict=True) if abs(w) > 1e-6]
    return dependent


def noise_ratio(counts: Array) -> float:
    """The tau / sigma at which an area's effect is as large as the noise in its mean, for a typical sale's area."""
    return float(np.sqrt(counts.sum() / (counts @ counts)))
