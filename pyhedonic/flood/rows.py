"""The sales as the flood programs take them: in low-rank chunks, with each distinct exposure once."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pyhedonic.arrays import Array, as_csr
from pyhedonic.flood.bands import Banded

SHARES = ("share_start", "log_share", "exposed", "shares_of")
_COUNTS = ("n_chunks", "chunk_rows", "n_groups", "n_directions")
NAMES = (*_COUNTS, "y_chunked", "coordinates", "directions", "group", "sales_by_area", "first_sale", *SHARES)
_CHUNK = 256


def _span(rows: Array) -> Array:
    """Orthonormal directions that give these rows to rounding error."""
    _, sizes, directions = np.linalg.svd(np.linalg.qr(rows, mode="r"), full_matrices=False)
    return directions[sizes > 1e-13 * sizes[0]]


def _grouping(regression: Banded, X: Array) -> tuple[list[Array], list[Array]]:
    """The cheapest split of the rows by one discrete column, or none; and each group's directions."""
    design = regression.design
    options = [([np.arange(len(X))], [np.eye(X.shape[1])])]
    for name in design.formula.sale.columns:
        codes, levels = pd.factorize(design.sales[name], sort=True)
        if 1 < len(levels) <= min(60, len(X) // (2 * _CHUNK)):
            groups = [np.flatnonzero(codes[design.order] == code) for code in range(len(levels))]
            options.append((groups, [_span(X[rows]) for rows in groups]))

    def cost(option: tuple[list[Array], list[Array]]) -> int:
        return max(map(len, option[1])) * (len(X) + len(option[0]) * (_CHUNK + X.shape[1]))

    return min(options, key=cost)


def inputs(regression: Banded) -> dict[str, Any]:
    design, order = regression.design, regression.design.order
    unit = np.r_[regression.x_sd, 1]
    X = np.c_[regression.design.X[order] - regression.moments.x_mean, np.ones(len(order))] / unit
    groups, spans = _grouping(regression, X)
    size, rank = min(_CHUNK, len(X)), max(map(len, spans))
    chunks = [-(-len(rows) // size) for rows in groups]
    coordinates, directions = np.zeros((sum(chunks) * size, rank)), np.zeros((len(groups), rank, X.shape[1]))
    place = np.empty(len(X), dtype=int)
    for g, (rows, span) in enumerate(zip(groups, spans, strict=True)):
        place[rows] = sum(chunks[:g]) * size + np.arange(len(rows))
        coordinates[place[rows], : len(span)], directions[g, : len(span)] = X[rows] @ span.T, span * unit
    y = np.zeros(len(coordinates))
    y[place] = design.y[order]
    return {
        **dict(zip(_COUNTS, (sum(chunks), size, len(groups), rank), strict=True)),
        "y_chunked": y,
        "coordinates": coordinates.reshape(-1, size, rank),
        "directions": directions.reshape(-1, X.shape[1]),
        "group": np.repeat(np.arange(len(groups)), chunks) + 1,
        "sales_by_area": place + 1,
        "first_sale": np.r_[0, np.cumsum(regression.moments.n)].astype(int) + 1,
    } | share_inputs(regression.exposure[order], place, len(y))


def share_inputs(exposure: Array, place: Array, rows: int) -> dict[str, Any]:
    """For `total_impact` in Stan, where each sale has its `place` among so many rows."""
    # A share within rounding of 1 is 1: the curve's logarithm could not tell them apart.
    partial = (exposure > 0) & (exposure < 1 - 1e-12)
    distinct = [np.unique(shares[inside]) for shares, inside in zip(exposure.T, partial.T, strict=True)]
    starts = np.cumsum([0, *map(len, distinct)])
    position = np.column_stack([np.searchsorted(values, x) for values, x in zip(distinct, exposure.T, strict=True)])
    position = np.where(partial, position + starts[:-1], starts[-1] + np.arange(len(distinct)))
    listed = exposure > 0
    listed[:1, 0] |= not listed.any()  # Stan passes over a matrix with no entry
    sale, band = np.nonzero(listed)
    entries = np.sign(exposure[sale, band]), (place[sale], position[sale, band])
    shares_of = sparse.csr_array(entries, shape=(rows, starts[-1] + len(distinct)))
    values = starts + 1, np.log(np.concatenate(distinct)), shares_of.nnz, as_csr(shares_of)
    return dict(zip(SHARES, values, strict=True))
