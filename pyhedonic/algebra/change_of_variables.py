"""The constants of `gaussians_jacobian` in models/functions/change_of_variables.stan.

The unknowns x are Gaussian given the variance parameters, with precision H = sum of weights times fixed pieces. This
finds a basis G in which H is nearly diagonal at every likely value of the weights. The constants steer the sampler and
cannot alter the posterior, so approximations are safe here.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, cg, eigsh

from pyhedonic.algebra.pencil import Pencil
from pyhedonic.arrays import Array, as_csr

_MOST_LINKS, _MOST_MODES = 12, 64
# Modes are stretched if some precision is past the first factor from 1: those past the second.
_TOO_FAR, _FAR = 3.0, 1.7


@dataclass(frozen=True)
class Group:
    """Unknowns whose prior is in some pieces of its own. A `loose` group's scale may be far from its mode.

    Members are kept `apart` if no mixture of them could be independent under several scales at once.
    """

    members: Array
    pieces: list[int]
    loose: bool
    apart: bool = False


@dataclass(frozen=True)
class Gaussian:
    """`pulls` has a column a piece: minus its energy's gradient at the `mode`. Piece 0 has a weight of 1, and
    piece 1 is the data's.

    The first `start.shape[1]` unknowns get dense columns, built on those of `start`. The column `anchored` is left as
    it is if other unknowns would hardly follow it. `tilted` weights part directions that `weights` leave tied.
    """

    pieces: Sequence[sparse.csr_array]
    weights: Array
    tilted: Array
    mode: Array
    pulls: Array
    groups: Sequence[Group]
    start: Array
    anchored: int | None = None

    def precision(self, weights: Array, pieces: Sequence[int] | None = None) -> sparse.csr_array:
        chosen = range(len(weights)) if pieces is None else pieces
        return sparse.csr_array(sum(weights[k] * self.pieces[k] for k in chosen))


def _sparse_inverse_factor(H: sparse.csr_array, label: Array) -> sparse.csr_array:
    """A sparse, triangular B with B B' close to the inverse of H: the factorised sparse approximate inverse.

    Only unknowns that lean on another get entries off the diagonal, for their strongest links to later ones. Those with
    a `label` above zero are touched only by their like.
    """
    scale = sparse.diags_array(H.diagonal() ** -0.5)
    unit = sparse.csr_array(scale @ H @ scale)
    size, links = unit.shape[0], sparse.triu(unit, 1).tocoo()
    leaning = np.zeros(size, dtype=bool)
    leaning[np.r_[links.row, links.col][np.tile(np.abs(links.data) > 0.18, 2)]] = True
    allowed = leaning[links.row] & leaning[links.col] & (np.abs(links.data) > 0.02)
    allowed &= (label[links.col] == 0) | (label[links.col] == label[links.row])
    order = np.lexsort((-np.abs(links.data).round(9), links.row))
    row, column = links.row[order[allowed[order]]], links.col[order[allowed[order]]]
    rank = np.arange(len(row)) - np.searchsorted(row, row)
    # Each unknown and its chosen neighbours, padded with -1.
    members = np.c_[np.arange(size), np.full((size, min(_MOST_LINKS, rank.max(initial=-1) + 1)), -1)]
    members[row[rank < _MOST_LINKS], rank[rank < _MOST_LINKS] + 1] = column[rank < _MOST_LINKS]
    real, (a, b) = members >= 0, np.broadcast_arrays(members[:, :, None], members[:, None, :])
    local = np.where((a >= 0) & (b >= 0), unit[a.ravel(), b.ravel()].reshape(a.shape), np.eye(a.shape[1]))
    values = np.linalg.inv(local)[:, 0]
    values /= np.sqrt(values[:, :1])
    return sparse.csr_array(scale @ sparse.csr_array((values[real], (members[real], np.nonzero(real)[0])), unit.shape))


def _dense_columns(gaussian: Gaussian, H: sparse.csr_array, label: Array) -> tuple[Array, Array]:
    """The dense columns, and the same in terms of `start`.

    Each group gets the generalised eigenvectors of its prior against its precision, with all the unknowns that are
    neither loose nor already placed following it to their conditional mean.
    """
    base, P = gaussian.start.copy(), gaussian.start.shape[1]
    if len(following := P + np.flatnonzero(label[P:] == 0)):
        pull = H[following] @ base
        shift = Pencil([H[following][:, following]]).factor(1).solve(pull)
        if (k := gaussian.anchored) is not None and pull[:, k] @ shift[:, k] < 0.1 * base[:, k] @ (H @ base[:, k]):
            shift[:, k] = 0
        base[following] -= shift
    S = base.T @ (H @ base)
    unit = np.diag(S) ** -0.5
    S, base = S * np.outer(unit, unit) + 1e-13 * np.eye(P), base * unit
    mixture, free = np.zeros((P, P)), label[:P] == 0
    for group in sorted((g for g in gaussian.groups if g.members[0] < P), key=lambda group: not group.loose):
        own = group.members
        free[own] = False
        columns = np.eye(P)[:, own]
        columns[free] = -linalg.solve(S[np.ix_(free, free)], S[np.ix_(free, own)], assume_a="sym") if free.any() else 0
        if group.apart:
            mixture[:, own] = columns
            continue
        spread = base @ columns
        prior = spread.T @ (gaussian.precision(gaussian.tilted, group.pieces) @ spread)
        mixture[:, own] = columns @ linalg.eigh(prior, columns.T @ S @ columns)[1]
    return base @ mixture, unit[:, None] * mixture


def _modes(whitened: LinearOperator, has_sparse: bool) -> Array:
    """Orthonormal directions in which a nearly standard normal is still much too wide or too narrow."""
    size = whitened.shape[0]
    if size <= 200 or not has_sparse:
        values, vectors = np.linalg.eigh(whitened @ np.eye(size))
        distance = np.abs(np.log(values.clip(1e-12)))
        return vectors[:, np.argsort(-distance)[: min(_MOST_MODES, np.sum(distance > np.log(_FAR)))]]
    found, options = [np.zeros((size, 0))], {"v0": np.cos(np.arange(size)) + 1, "tol": 0.02}
    for which, count, sign in (("SA", _MOST_MODES, -1), ("LA", _MOST_MODES // 8, 1)):
        if eigsh(whitened, 1, which=which, **options)[0][0] ** sign > _TOO_FAR:
            values, vectors = eigsh(whitened, min(count, size // 4), which=which, **options)
            found.append(vectors[:, values**sign > _FAR])
    return np.linalg.qr(np.hstack(found))[0]


@dataclass(frozen=True)
class ChangeOfVariables:
    """G is `dense` and then `rest`. `precisions` and `pulls` have a row a step and a column a piece."""

    dense: Array
    rest: sparse.csr_array
    precisions: Array
    pulls: Array
    modes: Array
    stretch: Array

    @classmethod
    def of(cls, gaussian: Gaussian) -> "ChangeOfVariables":
        weights, (D, P) = gaussian.weights, gaussian.start.shape
        H, label = gaussian.precision(weights), np.zeros(D, dtype=int)
        for k, group in enumerate(gaussian.groups, start=1):
            label[group.members] = k * group.loose
        dense, mixture = _dense_columns(gaussian, H, label)
        rest = sparse.csr_array((D, 0))
        if D > P:
            rest = sparse.csr_array(
                sparse.vstack([sparse.csr_array((P, D - P)), _sparse_inverse_factor(H[P:, P:], label[P:])])
            )

        def along(G: Any) -> Array:
            return np.column_stack([(G * (piece @ G)).sum(axis=0) for piece in gaussian.pieces]).reshape(
                -1, len(weights)
            )

        precisions = np.r_[along(dense), along(rest)]
        pulls = np.r_[dense.T @ gaussian.pulls, rest.T @ gaussian.pulls]
        for group in (group for group in gaussian.groups if group.loose and group.members[0] < P):
            own, prior = group.members, gaussian.precision(weights, group.pieces)
            if prior[own][:, own].nnz == prior.nnz:
                # As if each piece were diagonal: whichever of them grows, the group then goes exactly to zero.
                place = np.linalg.solve(mixture[np.ix_(own, own)], gaussian.mode[own])
                pulls[own[:, None], group.pieces] = -precisions[own[:, None], group.pieces] * place[:, None]

        root = np.sqrt(precisions @ weights)

        def spread(z: Array) -> Array:
            z = (z.T / root).T
            return dense @ z[:P] + rest @ z[P:]

        def whitened(z: Array) -> Array:
            force = H @ spread(z)
            return (np.r_[dense.T @ force, rest.T @ force].T / root).T

        operator = LinearOperator((D, D), whitened, matmat=whitened, dtype=float)
        # Steps are still a little correlated. Solving for that has their means follow the weights to first order.
        # A loose group's weights have no bound, and so must reach no other step.
        unbounded = sorted({k for group in gaussian.groups if group.loose for k in group.pieces})
        for k in np.setdiff1d(np.flatnonzero(pulls.any(axis=0)), unbounded).tolist() if D > P or label.any() else ():
            pulls[label == 0, k] = (root * cg(operator, pulls[:, k] / root, rtol=1e-3, maxiter=100)[0])[label == 0]
        pulls[:, 1] -= pulls @ weights / weights[1]
        modes = _modes(operator, D > P)
        # Scaling each step already follows the first of these, as the weights change.
        stretch = np.array([(modes.T / root) ** 2 @ precisions, along(spread(modes))])
        held = [k for k in unbounded if not gaussian.pieces[k][P:].nnz]
        stretch[..., 0] += stretch[..., held] @ weights[held]
        stretch[..., held] = 0
        return cls(dense, rest, precisions, pulls, modes, stretch)

    def knee(self, gaussian: Gaussian, piece: int) -> float:
        """How far a piece's scale must shrink before even its best-determined direction is lost in the noise."""
        groups, others = [group for group in gaussian.groups if piece in group.pieces], gaussian.weights.copy()
        steps = np.concatenate([group.members for group in groups])
        others[np.concatenate([group.pieces for group in groups])] = 0
        own = self.precisions[steps, piece] * gaussian.weights[piece]
        return float(np.sqrt(np.min(own / (self.precisions[steps] @ others).clip(1e-300))))

    def inputs(self, to_stan: sparse.csr_array, mode: Array) -> dict[str, Any]:
        """For Stan's coordinates, which are a linear map of these."""
        D, P = self.dense.shape
        rest = sparse.csr_array(sparse.hstack([sparse.csr_array((D, P)), to_stan @ self.rest]))
        diagonal = rest.diagonal()
        rest = sparse.csr_array(rest - sparse.diags_array(diagonal))
        rest.eliminate_zeros()
        return {
            "centre": to_stan @ mode,
            "conditional_map": np.array([self.precisions, self.pulls]),
            "mode_map": self.modes,
            "stretch_map": self.stretch,
            "dense_map": to_stan @ self.dense,
            "diagonal_map": diagonal,
            "sparse_map": as_csr(rest),
        }
