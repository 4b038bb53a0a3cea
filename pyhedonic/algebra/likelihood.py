"""Maximum likelihood, REML and forward selection for models with independent area effects."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.chebyshev import chebvander
from scipy import linalg, optimize, sparse

from pyhedonic.algebra import chebyshev
from pyhedonic.algebra.collapsed import Block, Collapsed
from pyhedonic.algebra.fields import Independent
from pyhedonic.algebra.moments import Moments
from pyhedonic.algebra.sums import noise_ratio
from pyhedonic.arrays import Array


@dataclass(frozen=True)
class Estimate:
    coef: Array
    covariance: Array
    sigma: float
    tau: float
    log_likelihood: float
    effects: Array  # the predicted u


def _profiled(squares: Array, count: float) -> Array:
    """The deviance at the best sigma, less its log-determinants."""
    return count * (np.log(2 * np.pi * squares / count) + 1)


def _estimate_at(collapsed: Collapsed, ratio: float, restricted: bool) -> Estimate:
    reduction = collapsed.at([ratio])
    root = linalg.cholesky(reduction.gram, lower=True)
    squares, count, log_det = root[-1, -1] ** 2, reduction.count, reduction.log_det
    if restricted:
        count -= len(reduction.pilot)
        log_det += 2 * np.log(np.diag(root)[:-1]).sum()
    deviance = _profiled(squares, count) + log_det
    inverse = linalg.solve_triangular(root[:-1, :-1], np.eye(len(root) - 1), lower=True)
    coef, sigma = reduction.pilot + root[-1, :-1] @ inverse, np.sqrt(squares / count)
    effects = collapsed.A @ reduction.effects @ reduction.contrast(coef)
    return Estimate(coef, sigma**2 * inverse.T @ inverse, sigma, sigma * ratio, float(-deviance / 2), effects)


def estimate(collapsed: Collapsed, *, restricted: bool, random: bool = True) -> Estimate:
    """REML if `restricted`, else ML. Without `random` effects this is least squares."""
    without = _estimate_at(collapsed, 0.0, restricted)
    if not random:
        return without

    def at(x: float) -> Estimate:
        return _estimate_at(collapsed, noise_ratio(collapsed.moments.n) * np.sinh(x), restricted)

    found = optimize.minimize_scalar(lambda x: -at(x).log_likelihood, bounds=(0, 12), options={"xatol": 1e-7})
    return max(without, at(found.x), key=lambda fitted: fitted.log_likelihood)


def forward_selection(moments: Moments, fixed: Array, candidates: Array, penalty: float) -> Array:
    """The candidate area columns that forward selection adds, in order, while deviance + penalty falls.

    Every candidate gets its own best tau / sigma at every step. That is affordable because one
    Cholesky factor a ratio is grown at a few Chebyshev nodes, and deviances are interpolated between.
    """
    blocks = [Block(sparse.eye_array(len(fixed), format="csr"), Independent(len(fixed)))]
    start = estimate(Collapsed(moments, fixed, blocks), restricted=False)
    reach = np.arcsinh(start.tau / start.sigma / noise_ratio(moments.n)) + 0.5
    ratios = noise_ratio(moments.n) * np.sinh(reach * (chebyshev.nodes(25) + 1) / 2)
    between_nodes = chebvander(np.linspace(-1, 1, 800), 24) @ chebyshev.coefficients(np.eye(25))

    collapsed = Collapsed(moments, np.c_[fixed, candidates], blocks)
    B, within = collapsed.outside, collapsed.within
    weights, log_dets = collapsed.pooling(ratios)
    first = len(moments.x_mean) + fixed.shape[1]
    # By node and column: what is left of each column's length, and of its product with y.
    length = weights @ B**2 + np.diag(within)
    product = (weights * B[:, -1]) @ B + within[-1]
    full_length, factor = length.copy(), np.empty((len(ratios), B.shape[1], B.shape[1]))
    added: list[int] = []

    def add(k: int) -> None:
        column = (weights * B[:, k]) @ B + within[k]
        column -= (factor[:, None, : len(added), k] @ factor[:, : len(added)])[:, 0]
        factor[:, len(added)] = column = column / np.sqrt(column[:, [k]])
        length[:] -= column**2
        product[:] -= column * column[:, [-1]]
        added.append(k)

    for k in [*range(first), B.shape[1] - 2]:
        add(k)
    best = -2 * start.log_likelihood
    # Leave the area means two degrees of freedom for tau.
    for _ in range(np.count_nonzero(moments.n) - fixed.shape[1] - 3):
        open_ = np.flatnonzero((length > 1e-8 * full_length).all(axis=0)[:-2])
        if not len(open_ := open_[open_ >= first]):
            break
        squares = length[:, [-1]] - product[:, open_] ** 2 / length[:, open_]
        deviance = (between_nodes @ (_profiled(squares, moments.count) + log_dets[:, None])).min(axis=0)
        if deviance.min() + penalty >= best:
            break
        best = deviance.min()
        add(open_[deviance.argmin()])
    return np.array(added[first + 1 :], dtype=int) - first
