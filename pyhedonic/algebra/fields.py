"""The priors of blocks of effects: Gaussian, with precision Q(rho) / tau^2.

Arrays have a row an area. Their columns are draws or terms, and `rho` is one number or one a column.
"""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
from numpy.polynomial.chebyshev import chebder, chebval
from scipy import sparse, special
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import eigs

from pyhedonic.algebra import chebyshev
from pyhedonic.algebra.pencil import Pencil
from pyhedonic.arrays import Array
from pyhedonic.errors import InputError
from pyhedonic.limits import require_within

# The log-determinant's series is in asinh(t / 3) for |t| <= 20, as in models/functions/spatial.stan.
_REACH, _BEND = 20, 3
_EDGE = np.arcsinh(_REACH / _BEND)


class Field(ABC):
    bounds: tuple[float, float] = (-1.0, 1.0)
    # Q is the sum of these times 1, rho and rho^2.
    pieces: list[sparse.csr_array]

    @abstractmethod
    def log_det(self, rho: Array) -> Array:
        """log|Q| / 2."""

    @abstractmethod
    def draw(self, inside: Array, tau: float, rho: float, rng: np.random.Generator) -> Array:
        """One draw of the effects."""

    def quadratic_factors(self, v: Array, inside: Array, rho: Array | float) -> tuple[Array, Array]:
        """Two arrays whose inner product is tau^2 times the quadratic form in the density of v."""
        return v, self.score(v, inside, rho)

    def score(self, v: Array, inside: Array, rho: Array | float) -> Array:
        """Half the gradient of that form. `inside` is the mean within the filter, for a field that has one."""
        return np.sum([rho**k * (piece @ v) for k, piece in enumerate(self.pieces)], axis=0)

    @cached_property
    def diagonals(self) -> Array:
        """The diagonal of Q, a column for each power of rho."""
        return np.column_stack([piece.diagonal() for piece in self.pieces])

    def diagonal(self, rho: Array | float) -> Array:
        return self.diagonals @ np.array([rho**k for k in range(len(self.pieces))])

    def rho_at(self, t: float) -> float:
        low, high = self.bounds
        return float(low + (high - low) * special.expit(t))

    def logit(self, rho: Array) -> Array:
        low, high = self.bounds
        return special.logit(np.clip((rho - low) / (high - low), 1e-12, 1 - 1e-12))


class Independent(Field):
    def __init__(self, size: int) -> None:
        self.pieces = [sparse.eye_array(size, format="csr")]

    def log_det(self, rho: Array) -> Array:
        return np.zeros_like(rho)

    def draw(self, inside: Array, tau: float, rho: float, rng: np.random.Generator) -> Array:
        return tau * rng.standard_normal(len(inside))


class Spatial(Field):
    # The name that Stan programs give to the graph, and its matrix.
    symbol: str
    graph: sparse.csr_array

    @abstractmethod
    def _factored_log_det(self, rho: float) -> float:
        """log|Q| / 2 from a sparse factorisation."""

    @abstractmethod
    def eigenvalues(self) -> Array:
        """What the textbook programs take the determinant from."""

    @cached_property
    def log_det_series(self) -> Array:
        def log_det(x: float) -> float:
            return self._factored_log_det(self.rho_at(_BEND * np.sinh(_EDGE * x)))

        terms = chebyshev.series(log_det, [41], 1e-7)
        return terms[: max(2, np.count_nonzero(np.cumsum(np.abs(terms[::-1])) > 2e-7))]

    def log_det(self, rho: Array) -> Array:
        """log|Q| / 2, which for a SAR is log|I - rho W|, to 1e-6."""
        t = self.logit(rho)
        near = np.clip(t, -_REACH, _REACH)
        x = np.arcsinh(near / _BEND) / _EDGE
        slope = chebval(x, chebder(self.log_det_series)) / (_EDGE * np.hypot(_REACH, _BEND))
        return chebval(x, self.log_det_series) + slope * (t - near)


def _dense(matrix: sparse.csr_array) -> Array:
    require_within("areas for a dense matrix", matrix.shape[0])
    return matrix.toarray()


def _spectral_radius(W: sparse.csr_array) -> float:
    if connected_components(W, connection="strong")[0] == W.shape[0]:
        raise InputError("No chain of neighbours in these weights returns to its start. Make them symmetric.")
    if W.shape[0] < 50:
        return float(np.abs(np.linalg.eigvals(W.toarray())).max())
    return float(eigs(W, k=1, which="LR", v0=np.ones(W.shape[0]), return_eigenvectors=False)[0].real)


class SAR(Spatial):
    """v = (I - rho W)^-1 (inside + u)."""

    symbol = "W"

    def __init__(self, W: sparse.csr_array) -> None:
        self.graph, sums = W, W.sum(axis=1)
        # The margin covers the error of the eigenvalue.
        limit = 1.0 if np.allclose(sums[sums > 0], 1, rtol=1e-12, atol=0) else (1 - 1e-10) / _spectral_radius(W)
        self.bounds = (-limit, limit)
        self.pieces = [sparse.eye_array(W.shape[0], format="csr"), -(W + W.T), W.T @ W]

    @cached_property
    def filter(self) -> Pencil:
        """Factors I - rho W for the weights (1, -rho)."""
        return Pencil([self.pieces[0], self.graph])

    def _factored_log_det(self, rho: float) -> float:
        return float(self.filter.factor(1, -rho).log_det())

    def eigenvalues(self) -> Array:
        values = np.linalg.eigvals(_dense(self.graph))
        return np.array([values.real, values.imag])

    def draw(self, inside: Array, tau: float, rho: float, rng: np.random.Generator) -> Array:
        return self.filter.factor(1, -rho).solve(inside + tau * rng.standard_normal(len(inside)))

    def quadratic_factors(self, v: Array, inside: Array, rho: Array | float) -> tuple[Array, Array]:
        u = v - rho * (self.graph @ v) - inside
        return u, u

    def score(self, v: Array, inside: Array, rho: Array | float) -> Array:
        u = self.quadratic_factors(v, inside, rho)[0]
        return u - rho * (self.graph.T @ u)


class Leroux(Spatial):
    """Q = rho (D - C) + (1 - rho) I, where an island has D = 1."""

    symbol = "C"
    bounds = (0.0, 1.0)

    def __init__(self, C: sparse.csr_array) -> None:
        self.graph = C
        identity = sparse.eye_array(C.shape[0], format="csr")
        self._laplacian = sparse.diags_array(np.maximum(C.sum(axis=1), 1)) - C
        self.pieces = [identity, self._laplacian - identity]

    @cached_property
    def _pencil(self) -> Pencil:
        return Pencil([self.pieces[0], self._laplacian])

    def _factored_log_det(self, rho: float) -> float:
        return float(self._pencil.factor(1 - rho, rho).log_det()) / 2

    def eigenvalues(self) -> Array:
        return np.linalg.eigvalsh(_dense(self._laplacian)).clip(0)

    def draw(self, inside: Array, tau: float, rho: float, rng: np.random.Generator) -> Array:
        factor = self._pencil.factor(1 - rho, rho)
        return tau * factor.solve(factor.noise(rng)[:, 0])
