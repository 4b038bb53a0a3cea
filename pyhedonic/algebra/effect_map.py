"""The change of variables for spatial area effects: the constants of models/functions/effects.stan."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh

from pyhedonic.algebra.fields import Field
from pyhedonic.arrays import Array, as_csr

# Patterns are stretched if the broadest has an sd above the first figure: those above the second, up to this many.
_TOO_BROAD, _BROAD, _MOST_MODES = 2.0, 1.4, 64
_MOST_LINKS = 12


def precision_weights(sigma: Array | float, tau: Array | float, rho: Array | float) -> Array:
    return np.array([sigma**-2, tau**-2, rho / tau**2, (rho / tau) ** 2])


def _blend(unit: sparse.csr_array) -> sparse.csr_array:
    """A sparse, triangular B with B B' close to the inverse of a precision that has a unit diagonal.

    This is the factorised sparse approximate inverse. Only areas that lean on a neighbour get
    entries off the diagonal: for their strongest links to earlier areas.
    """
    size, links = unit.shape[0], sparse.tril(unit, -1).tocoo()
    leaning = np.zeros(size, dtype=bool)
    leaning[np.r_[links.row, links.col][np.tile(np.abs(links.data) > 0.18, 2)]] = True
    order = np.lexsort((-np.abs(links.data).round(9), links.row))
    order = order[(leaning[links.row] & leaning[links.col] & (np.abs(links.data) > 0.02))[order]]
    row, column = links.row[order], links.col[order]
    rank = np.arange(len(row)) - np.searchsorted(row, row)
    # Each area and its chosen neighbours, padded with -1.
    members = np.c_[np.arange(size), np.full((size, min(_MOST_LINKS, rank.max(initial=-1) + 1)), -1)]
    members[row[rank < _MOST_LINKS], rank[rank < _MOST_LINKS] + 1] = column[rank < _MOST_LINKS]
    real, (a, b) = members >= 0, np.broadcast_arrays(members[:, :, None], members[:, None, :])
    local = np.where((a >= 0) & (b >= 0), unit[a.ravel(), b.ravel()].reshape(a.shape), np.eye(a.shape[1]))
    values = np.linalg.inv(local)[:, 0]
    values /= np.sqrt(values[:, :1])
    return sparse.csr_array((values[real], (members[real], np.nonzero(real)[0])), shape=unit.shape)


def _broad_modes(precision: LinearOperator) -> Array:
    """Orthonormal directions in which a nearly standard normal is still much too wide."""
    size = precision.shape[0]
    options = {"which": "SA", "v0": np.cos(np.arange(size)) + 1, "tol": 0.02}
    if size < 8 or eigsh(precision, 1, **options)[0][0] > _TOO_BROAD**-2:
        return np.zeros((size, 0))
    values, vectors = eigsh(precision, min(_MOST_MODES, size // 4), **options)
    return np.linalg.qr(vectors[:, values < _BROAD**-2])[0]


@dataclass(frozen=True)
class EffectMap:
    """The fields are named as in Stan. `stretch` holds the first two parts of `blend_map`."""

    pull_map: Array
    precision_map: Array
    modes: Array
    stretch: tuple[Array, Array]
    blend: sparse.csr_array

    INPUTS: ClassVar = ("pull_map", "precision_map", "R", "modes", "blend_links", "blend_map")

    @classmethod
    def of(cls, field: Field, n: Array, pull_map: Array, weight: Array, level_sd: float) -> "EffectMap":
        """`weight` is that of the mode, and `level_sd` the prior sd of the level, which is integrated out."""
        pieces, precision_map = [sparse.diags_array(n), *field.pieces], np.c_[n, field.diagonals]
        prior: Any = sum(w * piece for w, piece in zip(weight[1:], field.pieces, strict=True))
        precision, scale = prior + weight[0] * pieces[0], sparse.diags_array((precision_map @ weight) ** -0.5)
        blend = _blend(sparse.csr_array(scale @ precision @ scale))
        spread, lean = scale @ blend, prior @ np.ones(len(n))
        level = lean / (lean.sum() + level_sd**-2)  # how the level's conditional mean follows the effects

        def whitened(z: Array) -> Array:
            effects = spread @ z
            return spread.T @ (precision @ effects - lean * (level @ effects))

        modes = _broad_modes(LinearOperator(precision.shape, whitened, dtype=float))
        patterns = spread @ modes
        parts = [patterns, *[patterns - level @ patterns] * 3]
        energy = np.column_stack([np.sum(v * (piece @ v), axis=0) for v, piece in zip(parts, pieces, strict=True)])
        # The scaling by area already follows this part of a pattern's precision.
        diagonal = (patterns**2).T @ precision_map
        return cls(pull_map, precision_map, modes, (diagonal / (diagonal @ weight)[:, None], energy), blend)

    def inputs(self) -> dict[str, Any]:
        sizes_and_parts = self.modes.shape[1], self.modes, self.blend.nnz, (*self.stretch, *as_csr(self.blend))
        return dict(zip(self.INPUTS, (self.pull_map, self.precision_map, *sizes_and_parts), strict=True))

    def departures(self, raw: Array, terms: Array, weight: Array) -> Array:
        """What Stan's `departures_jacobian` gave, a column a draw. Printing it would cost a fifth of a fit's time."""
        if self.modes.size:
            stretch = np.sqrt((self.stretch[0] @ weight) / (self.stretch[1] @ weight))
            raw = raw + self.modes @ ((stretch - 1) * (self.modes.T @ raw))
        root = np.sqrt(self.precision_map @ weight)
        return (self.pull_map @ (terms * weight[1]) / root + self.blend @ raw) / root
