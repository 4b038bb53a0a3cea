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
from scipy.sparse.linalg import LinearOperator, cg, eigsh, spsolve

from pyhedonic.algebra.pencil import Pencil
from pyhedonic.arrays import Array, as_csr, blocks

CONSTANT, DATA = 0, 1  # the pieces with a weight of 1, and from the sales
_MOST_LINKS, _MOST_MODES = 12, 64
# Modes are stretched if some precision is past the first factor from 1: those past the second.
_TOO_FAR, _FAR = 3.0, 1.7
_BATCHED = (4, 13, 24, 40)  # columns with up to so many entries are solved for together
_NEGLIGIBLE = 0.005


@dataclass(frozen=True)
class Group:
    """Unknowns whose prior is in some pieces of its own. A `loose` group's scale may be far from its mode.

    Members are kept `apart` if no mixture of them could be independent under several scales at once. Where they
    are `independent` in their prior and loose, sparse columns do not mix them.
    """

    members: Array
    pieces: list[int]
    loose: bool
    apart: bool = False
    independent: bool = False


@dataclass(frozen=True)
class Gaussian:
    """`scores` has a column a piece: the gradient of its log density at the `mode`.

    The first `start.shape[1]` unknowns get dense columns, built on those of `start`. The column `anchored` is left as
    it is if other unknowns would hardly follow it. `tilted` weights part directions that `weights` leave tied.
    Blocks are `overlapping` where a sale has several large ones. The next `rotated` unknowns after the dense ones are
    one group, whose sparse columns are mixed as dense ones would be.
    """

    pieces: Sequence[sparse.csr_array]
    weights: Array
    tilted: Array
    mode: Array
    scores: Array
    groups: Sequence[Group]
    start: Array
    anchored: int | None = None
    overlapping: bool = False
    rotated: int = 0

    def precision(self, weights: Array, pieces: Sequence[int] | None = None) -> sparse.csr_array:
        chosen = range(len(weights)) if pieces is None else pieces
        return sparse.csr_array(sum(weights[k] * self.pieces[k] for k in chosen))


def _inverse_columns(unit: sparse.csr_array, members: Array) -> Array:
    """For each row of `members`, padded with -1: the first column of the inverse of that part of the matrix."""
    if members.shape[1] > _BATCHED[-1]:
        own = members[0]
        part, first = unit[own][:, own], np.eye(len(own), 1)[:, 0]
        return (np.linalg.solve(part.toarray(), first) if len(own) < 300 else spsolve(part.tocsc(), first))[None]
    a, b = np.broadcast_arrays(members[:, :, None], members[:, None, :])
    local = np.where((a >= 0) & (b >= 0), unit[a.ravel(), b.ravel()].reshape(a.shape), np.eye(a.shape[1]))
    return np.linalg.solve(local, np.eye(a.shape[1], 1)[None])[..., 0]


def _sparse_inverse_factor(H: sparse.csr_array, label: Array, overlapping: bool) -> sparse.csr_array:
    """A sparse, triangular B with B B' close to the inverse of H: the factorised sparse approximate inverse.

    An unknown's column has entries for its links to later ones: all of them if blocks are `overlapping`, and otherwise
    the strongest, among unknowns with a strong link. Those with a `label` above zero are touched only by their like.
    """
    scale = sparse.diags_array(H.diagonal() ** -0.5)
    unit = sparse.csr_array(scale @ H @ scale).sorted_indices()
    size, links = unit.shape[0], sparse.triu(unit, 1).tocoo()
    allowed = (label[links.col] == 0) | (label[links.col] == label[links.row])
    if not overlapping:
        linked = np.zeros(size, dtype=bool)
        linked[np.r_[links.row, links.col][np.tile(np.abs(links.data) > 0.18, 2)]] = True
        allowed &= linked[links.row] & linked[links.col] & (np.abs(links.data) > 0.02)
    order = np.lexsort((-np.abs(links.data).round(9), links.row))
    row, column = links.row[order[allowed[order]]], links.col[order[allowed[order]]]
    first = np.searchsorted(row, np.arange(size + 1))
    counts = 1 + np.diff(first).clip(0, None if overlapping else _MOST_LINKS)
    bucket, entries = np.searchsorted(_BATCHED, counts), []
    batches = [np.flatnonzero(bucket == k) for k in range(len(_BATCHED))]
    batches = [own[block] for own in batches for block in blocks(len(own), _BATCHED[-1] ** 2, 1 << 22)]
    for own in [*batches, *np.flatnonzero(bucket == len(_BATCHED))[:, None]]:
        rank = np.arange(counts[own].max() - 1)
        neighbours = np.append(column, -1)[np.where(rank < counts[own, None] - 1, first[own, None] + rank, -1)]
        members = np.c_[own, neighbours]
        values = _inverse_columns(unit, members)
        values /= np.sqrt(values[:, :1])
        kept = (members >= 0) & (_matters(values) if overlapping else True)
        entries.append((values[kept], members[kept], own[np.nonzero(kept)[0]]))
    values, *places = map(np.concatenate, zip(*entries, strict=True))
    return sparse.csr_array(scale @ sparse.csr_array((values, tuple(places)), unit.shape))


def _matters(values: Array) -> Array:
    """All but the smallest entries of each row, whose squares sum to little."""
    squares = np.sort(values**2, axis=1)
    return values**2 > np.where(np.cumsum(squares, axis=1) < _NEGLIGIBLE, squares, 0).max(axis=1, keepdims=True)


def _dense_columns(gaussian: Gaussian, H: sparse.csr_array, label: Array) -> tuple[Array, Array]:
    """The dense columns, and the same in terms of `start`.

    Each group gets the generalised eigenvectors of its prior against its precision, with all the unknowns that are
    neither loose nor already placed following it to their conditional mean.
    """
    base, P = gaussian.start.copy(), gaussian.start.shape[1]
    if len(following := P + np.flatnonzero(label[P:] == 0)):
        score = H[following] @ base
        shift = Pencil([H[following][:, following]]).factor(1).solve(score)
        if (k := gaussian.anchored) is not None and score[:, k] @ shift[:, k] < 0.1 * base[:, k] @ (H @ base[:, k]):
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


def _modes(whitened: LinearOperator, has_sparse: bool, far: float) -> Array:
    """Orthonormal directions in which a nearly standard normal is still much too wide or too narrow."""
    size = whitened.shape[0]
    if size <= 200 or not has_sparse:
        values, vectors = np.linalg.eigh(whitened @ np.eye(size))
        distance = np.abs(np.log(values.clip(1e-12)))
        return vectors[:, np.argsort(-distance)[: min(_MOST_MODES, np.sum(distance > np.log(far)))]]
    found, options = [np.zeros((size, 0))], {"v0": np.cos(np.arange(size)) + 1, "tol": 0.02}
    for which, count, sign in (("SA", _MOST_MODES, -1), ("LA", _MOST_MODES // 8, 1)):
        if eigsh(whitened, 1, which=which, **options)[0][0] ** sign > _TOO_FAR:
            values, vectors = eigsh(whitened, min(count, size // 4), which=which, **options)
            found.append(vectors[:, values**sign > far])
    return np.linalg.qr(np.hstack(found))[0]


@dataclass(frozen=True)
class ChangeOfVariables:
    """G is `dense`, and then `rest` with its first columns times `rotation`. No sparse unknown follows a dense column
    that is `alone`. `precisions` and `scores` have a row a step and a column a piece."""

    dense: Array
    alone: Array
    rest: sparse.csr_array
    rotation: Array
    precisions: Array
    scores: Array
    modes: Array
    stretch: Array

    @classmethod
    def of(cls, gaussian: Gaussian) -> ChangeOfVariables:
        weights, (D, P) = gaussian.weights, gaussian.start.shape
        H, label = gaussian.precision(weights), np.zeros(D, dtype=int)
        for k, group in enumerate(gaussian.groups, start=1):
            if group.loose:
                label[group.members] = D + group.members if group.independent else k
        dense, mixture = _dense_columns(gaussian, H, label)
        rest, alone = sparse.csr_array((D, 0)), np.zeros(P, dtype=bool)
        if gaussian.overlapping:  # long columns are dear, and the effects hardly follow a trend in time, say
            followers, whole = (np.einsum("ij,ij->j", dense[k:], H[k:, k:] @ dense[k:]) for k in (P, 0))
            alone = (followers < 0.08 * whole) & ~dense[P:][label[P:] > 0].any(axis=0)
            dense[P:, alone] = 0
        if D > P:
            factor = _sparse_inverse_factor(H[P:, P:], label[P:], gaussian.overlapping)
            rest = sparse.csr_array(sparse.vstack([sparse.csr_array((P, D - P)), factor]))
        rotation, own = np.zeros((0, 0)), rest[:, : (R := gaussian.rotated)]
        if R:
            group = next(group for group in gaussian.groups if group.members[0] == P)
            prior = gaussian.precision(gaussian.tilted, group.pieces)
            rotation = linalg.eigh(*((own.T @ matrix @ own).toarray() for matrix in (prior, H)))[1]

        def rotate(steps: Array, by: Array) -> Array:
            return np.concatenate([by @ steps[:R], steps[R:]])

        def along(G: Any) -> Array:
            return np.column_stack([(G * (piece @ G)).sum(axis=0) for piece in gaussian.pieces]).reshape(
                -1, len(weights)
            )

        turned = [np.sum(rotation * (own.T @ piece @ own @ rotation), axis=0) for piece in gaussian.pieces if R]
        precisions = np.r_[along(dense), np.reshape(turned, (len(weights), R)).T, along(rest[:, R:])]
        scores = np.r_[dense.T @ gaussian.scores, rotate(rest.T @ gaussian.scores, rotation.T)]
        mixture = linalg.block_diag(mixture, own[P : P + R].toarray() @ rotation)
        for group in (group for group in gaussian.groups if group.loose):
            own, prior = group.members, gaussian.precision(weights, group.pieces)
            if prior[own][:, own].nnz != prior.nnz:
                continue
            # As if each piece were diagonal: whichever of them grows, the group then goes exactly to zero.
            if own[0] < P + R:
                place = np.linalg.solve(mixture[np.ix_(own, own)], gaussian.mode[own])
            else:
                place = spsolve(rest[own][:, own - P].tocsc(), gaussian.mode[own])
            scores[own[:, None], group.pieces] = -precisions[own[:, None], group.pieces] * place[:, None]

        root = np.sqrt(precisions @ weights)

        def spread(z: Array) -> Array:
            z = (z.T / root).T
            return dense @ z[:P] + rest @ rotate(z[P:], rotation)

        def whitened(z: Array) -> Array:
            gradient = H @ spread(z)
            return (np.r_[dense.T @ gradient, rotate(rest.T @ gradient, rotation.T)].T / root).T

        operator = LinearOperator((D, D), whitened, matmat=whitened, dtype=float)
        # Steps are still a little correlated. Solving for that has their means follow the weights to first order.
        # A loose group's weights have no bound, and so must reach no other step.
        unbounded = sorted({k for group in gaussian.groups if group.loose for k in group.pieces})
        for k in np.setdiff1d(np.flatnonzero(scores.any(axis=0)), unbounded).tolist() if D > P or label.any() else ():
            scores[label == 0, k] = (root * cg(operator, scores[:, k] / root, rtol=1e-3, maxiter=100)[0])[label == 0]
        scores[:, DATA] -= scores @ weights / weights[DATA]
        modes = _modes(operator, D > P, _FAR * (1.4 if gaussian.overlapping else 1))
        # Scaling each step already follows the first of these, as the weights change.
        stretch = np.array([(modes.T / root) ** 2 @ precisions, along(spread(modes))])
        for k in unbounded:
            # As a loose scale vanishes it would take over every mode that has the least part in its block.
            # A group's pieces are held together, since only their sum is positive definite.
            own = np.isin(np.arange(D), np.concatenate([g.members for g in gaussian.groups if k in g.pieces]))
            held = np.sum(modes[own] ** 2, axis=0) < 0.1 if gaussian.overlapping else not own[P:].any()
            stretch[..., CONSTANT] += np.where(held, stretch[..., k] * weights[k], 0)
            stretch[..., k] = np.where(held, 0, stretch[..., k])
        return cls(dense, alone, rest, rotation, precisions, scores, modes, stretch)

    def linear_width(self, gaussian: Gaussian, piece: int) -> float:
        """How far a piece's scale must shrink before even its best-determined direction is lost in the noise."""
        groups, others = [group for group in gaussian.groups if piece in group.pieces], gaussian.weights.copy()
        steps = np.concatenate([group.members for group in groups])
        others[np.concatenate([group.pieces for group in groups])] = 0
        own = self.precisions[steps, piece] * gaussian.weights[piece]
        return float(np.sqrt(np.min(own / (self.precisions[steps] @ others).clip(1e-300))))

    def inputs(self, to_stan: sparse.csr_array, mode: Array) -> dict[str, Any]:
        """For Stan's coordinates, which are a linear map of these."""
        (D, P), dense = self.dense.shape, to_stan @ self.dense
        steps, long = np.r_[np.argsort(self.alone, kind="stable"), P:D], int(np.sum(~self.alone))
        parts = [sparse.csr_array((D, long)), sparse.csr_array(dense[:, self.alone]), to_stan @ self.rest]
        rest = sparse.csr_array(sparse.hstack(parts))
        diagonal = rest.diagonal()
        rest = sparse.csr_array(rest - sparse.diags_array(diagonal))
        rest.eliminate_zeros()
        return {
            "n_unknowns": D,
            "n_weights": self.precisions.shape[1],
            "n_dense": long,
            "n_modes": self.modes.shape[1],
            "n_links": rest.nnz,
            "n_unrotated": P,
            "n_rotated": len(self.rotation),
            "centre": to_stan @ mode,
            "conditional_map": np.array([self.precisions, self.scores])[:, steps],
            "mode_map": self.modes[steps],
            "stretch_map": self.stretch,
            "rotation_map": self.rotation,
            "dense_map": dense[:, ~self.alone],
            "diagonal_map": diagonal,
            "sparse_map": as_csr(rest),
        }
