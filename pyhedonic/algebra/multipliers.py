"""Products and diagonals of (I - rho W)^-1 W at many values of rho, with no dense matrix.

Each is exact at Chebyshev nodes, and interpolated to a relative error of about 1e-9. Results have a row an area,
or one row that averages them with `shares`, and a column for each rho.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from pyhedonic.algebra import chebyshev
from pyhedonic.algebra.fields import SAR
from pyhedonic.algebra.pencil import Pencil
from pyhedonic.arrays import Array, blocks
from pyhedonic.threads import serial_blas


def _interpolated(field: SAR, rho: Array, exact: Callable[[float], Array], size: float) -> Array:
    def damping(rho: Any) -> Array:
        """Takes out the poles at the ends of rho's range, and the units of W."""
        return (field.bounds[1] ** 2 - np.square(rho)) / field.bounds[1]

    span = chebyshev.Span(field.logit(rho).clip(-16, 16))

    def damped(x: float) -> Array:
        at = field.rho_at(span.point(x))
        return exact(at) * damping(at)

    with serial_blas():
        terms = chebyshev.series(damped, [9], 1e-8 * max(size, 1e-300))
    return terms.T @ (span.basis(len(terms)).T / damping(rho).clip(1e-12))


def spillover(field: SAR, rho: Array, v: Array, shares: Array | None) -> Array:
    """(I - rho W)^-1 W v."""

    def exact(rho: float) -> Array:
        product = field.filter.factor(1, -rho).solve(field.graph @ v)
        return product if shares is None else np.array([shares @ product])

    return _interpolated(field, rho, exact, np.abs(v).max())


def feedback(field: SAR, rho: Array, v: Array, shares: Array | None) -> Array:
    """The diagonal of (I - rho W)^-1 W, times v."""
    W, size, unit = field.graph, len(v), np.abs(v).max()
    if shares is not None:
        # The weighted trace is a derivative of the log-determinant: a complex step gives it exactly.
        pencil = Pencil([field.pieces[0], W, W @ sparse.diags_array(shares * v)])
        return _interpolated(field, rho, lambda r: pencil.factor(1, -r, 1e-30j).log_det().imag[None] / 1e-30, unit)

    def exact(rho: float) -> Array:
        factor, pieces = field.filter.factor(1, -rho), blocks(size, size, 1 << 19)
        return v * np.concatenate([factor.solve(W[:, block].toarray())[block].diagonal().copy() for block in pieces])

    return _interpolated(field, rho, exact, unit)
