"""Diagonals and row sums of (I - rho W)^-1 W at many values of rho, with no dense matrix."""

from typing import Any

import numpy as np
from scipy import sparse

from pyhedonic.algebra import chebyshev
from pyhedonic.algebra.fields import SAR
from pyhedonic.algebra.pencil import Pencil
from pyhedonic.arrays import Array, blocks
from pyhedonic.threads import serial_blas


def multipliers(field: SAR, rho: Array, shares: Array | None) -> tuple[Array, Array]:
    """The diagonal and the row sums, a column for each rho: by area, or averaged with these shares.

    Both are exact at Chebyshev nodes, and interpolated to a relative error of about 1e-9.
    """
    W, size = field.graph, field.graph.shape[0]
    pencil = None if shares is None else Pencil([field.pieces[0], W, W @ sparse.diags_array(shares)])

    def exact(rho: float) -> Array:
        factor = field.filter.factor(1, -rho)
        sums = factor.solve(W.sum(axis=1))
        if pencil and shares is not None:
            # The weighted trace is a derivative of the log-determinant: a complex step gives it exactly.
            return np.array([[pencil.factor(1, -rho, 1e-30j).log_det().imag / 1e-30], [shares @ sums]])
        diagonal = [factor.solve(W[:, some].toarray())[some].diagonal().copy() for some in blocks(size, size, 1 << 19)]
        return np.array([np.concatenate(diagonal), sums])

    def damping(rho: Any) -> Array:
        """Takes out the poles at the ends of rho's range, and the units of W."""
        return (field.bounds[1] ** 2 - np.square(rho)) / field.bounds[1]

    span = chebyshev.Span(field.logit(rho).clip(-16, 16))

    def damped(x: float) -> Array:
        at = field.rho_at(span.point(x))
        return exact(at) * damping(at)

    with serial_blas():
        terms = chebyshev.series(damped, [9], 1e-8)
    diagonal, sums = np.tensordot(terms, span.basis(len(terms)), (0, 1)) / damping(rho).clip(1e-12)
    return diagonal, sums
