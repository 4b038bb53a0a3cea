"""The constants of the area programs' change of variables, from a pre-fit's Gaussian unknowns."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from pyhedonic.algebra.change_of_variables import CONSTANT, DATA, ChangeOfVariables, Gaussian, Group
from pyhedonic.algebra.fields import SAR
from pyhedonic.arrays import Array
from pyhedonic.regressions.hyper_map import hyper_map
from pyhedonic.regressions.prefit import OTHERS, RATIO, RHO, Mode, Prefit

NAMES = (
    "n_hyper", "n_unknowns", "n_weights", "n_dense", "n_modes", "n_links", "n_unrotated", "n_rotated",
    "hyper_map", "centre", "conditional_map", "mode_map", "stretch_map", "dense_map", "diagonal_map",
    "sparse_map", "rotation_map", "inverse_counts", "typical_ratios",
)  # fmt: skip
# tau is loose past this sd of its log, which is about 25 effective parameters.
LOOSE = 0.15
# A smaller block's is loose if it may fall to this share of its mode, where a chain would diverge. The chance that
# counts is any that a chain may meet; or a larger one beside sparse terms, where a loose block costs steps.
_FALL, _CHANCE, _SPARSE_CHANCE = 0.3, 1e-5, 0.005
# Blocks get dense columns while all the unknowns number no more than this; or this, for a loose block.
_DENSE, DENSE_IF_LOOSE = 120, 1000
_DENSE_TERMS = 64  # or, beside sparse terms, this many more than the coefficients
_MOST_ROTATED = 2500
_EIGENVALUE_BINS = 8
# Places among Stan's `precision_weights`, after `CONSTANT` and `DATA`.
_AREA, _OTHERS = [2, 3, 4], 5


def follows_rho(mode: Mode) -> bool:
    """Whether rho is loose, and most areas' effects rest more on their neighbours than on their own sales."""
    if not (spatial := mode.effects.spatial) or mode.sd[RHO] < 0.3:
        return False
    return bool(np.mean(mode.collapsed.moments.n * mode.best.ratio**2 < spatial.diagonal(mode.best.rho)) > 0.5)


def terms_bend(mode: Mode) -> bool:
    """Whether the effects also rest on area terms that pass through a filter with that rho."""
    return mode.effects.filtered and bool(mode.regression.area_columns.size) and follows_rho(mode)


class _Unknowns:
    """The model's Gaussian unknowns, coefficients first, as pieces under Stan's `precision_weights`."""

    def __init__(self, mode: Mode, integrate_u: bool) -> None:
        self.mode, self.collapsed, self.at = mode, mode.collapsed, mode.best
        self.coef, effects = mode.means(mode.best)
        self.x, self.P = np.r_[self.coef, effects[: 0 if integrate_u else None]], len(self.coef)
        self.D, modal = len(self.x), np.exp(mode.x[OTHERS])
        falls = [share[values < _FALL * top].sum() for (values, share), top in zip(mode.profiles, modal, strict=True)]
        self.loose = np.array(falls) > (_SPARSE_CHANCE if mode.regression.sparse_scales else _CHANCE)
        self.pieces: list[Any] = [sparse.csr_array((self.D, self.D))] * _OTHERS
        self.weights, self.scores = [1.0, self.at.noise**-2, 0.0, 0.0, 0.0], [np.zeros(self.D)] * _OTHERS
        self.groups: list[Group] = []
        self.inverse_counts, self.typical_ratios = np.zeros(3), np.zeros(0)
        self._sales(integrate_u)
        self._outer_levels()
        self._coefficients()
        if mode.effects.random and not integrate_u:
            self._area_effects()

    def _padded(self, matrix: Any) -> sparse.csr_array:
        matrix = sparse.csr_array(matrix)
        matrix.resize((self.D, self.D))
        return matrix

    def _sales(self, integrate_u: bool) -> None:
        collapsed, n = self.collapsed, self.collapsed.moments.n
        contrast, B = np.r_[collapsed.pilot - self.coef, 1], collapsed.outside
        if integrate_u:
            self.pieces[DATA], self.scores[DATA] = (
                self._padded(collapsed.within[:-1, :-1]),
                (collapsed.within @ contrast)[:-1],
            )
        else:
            cross, effects = sparse.csr_array(collapsed.cross[:, :-1]), self.x[self.P :]
            parts = [[sparse.csr_array(collapsed.total[:-1, :-1]), cross.T], [cross, collapsed.information]]
            self.pieces[DATA] = sparse.block_array(parts, format="csr")
            scores = (collapsed.total @ contrast - effects @ collapsed.cross)[:-1], collapsed.cross @ contrast
            self.scores[DATA] = np.r_[scores[0], scores[1] - collapsed.information @ effects]
        if integrate_u:  # an area's mean then has a variance of its own, for which three typical counts stand
            sold = np.flatnonzero(n)[np.argsort(n[n > 0], kind="stable")]
            for k, areas in enumerate(np.array_split(sold, 3)):
                self.inverse_counts[k] = np.mean(1 / n[areas]) if len(areas) else 1
                self.weights[_AREA[k]] = 1 / (self.at.tau**2 + self.at.noise**2 * self.inverse_counts[k])
                weight = np.zeros(len(n))
                weight[areas] = 1 / (self.at.tau**2 + self.at.noise**2 / n[areas]) / self.weights[_AREA[k]]
                between = B.T @ (weight[:, None] * B)
                self.pieces[_AREA[k]], self.scores[_AREA[k]] = (
                    self._padded(between[:-1, :-1]),
                    (between @ contrast)[:-1],
                )

    def _add(self, members: Array | slice, precision: Array | float, scale: float) -> int:
        """A piece of independent priors around zero."""
        diagonal = np.zeros(self.D)
        diagonal[members] = precision
        self.pieces.append(sparse.diags_array(diagonal, format="csr"))
        self.weights.append(scale**-2)
        self.scores.append(-diagonal * self.x)
        return len(self.pieces) - 1

    def _outer_levels(self) -> None:
        for k, scale in enumerate(self.at.scales["tau_outer"]):
            members = self.P + np.r_[self.collapsed.spans[len(self.mode.regression.block_scales) + k]]
            self.groups.append(Group(members, [self._add(members, 1, scale)], self.loose[k]))

    def _coefficients(self) -> None:
        regression, at, first = self.mode.regression, self.at, len(self.pieces)
        penalty, spans = self.mode.penalty, dict(zip(regression.block_scales, self.collapsed.spans, strict=False))
        for k, (column, scale) in enumerate(zip(penalty.T, at.scales["smooth_sd"], strict=True)):
            if k in spans:
                members, loose = self.P + np.r_[spans[k]], self.loose[first + k - _OTHERS]
                self.groups.append(Group(members, [self._add(members, 1, scale)], loose, independent=True))
            else:
                self._add(slice(len(column)), column, scale)
        # A tensor product's columns shrink with different margins, and so make several groups.
        for pattern in sorted({tuple(row) for row in penalty > 0 if row.any()}):
            members, own = np.flatnonzero(((penalty > 0) == pattern).all(axis=1)), first + np.flatnonzero(pattern)
            loose = bool(self.loose[own - _OTHERS].any())
            self.groups.append(Group(members, own.tolist(), loose, apart=loose and len(own) > 1))
        mean, precision = self.mode.prior(at)
        if (vectors := regression.effects.eigenvectors) and regression.effects.shrunk:
            ratios, start = np.abs(vectors.ratios), self.P - 1 - len(vectors.names)
            bins = np.array_split(np.argsort(-ratios, kind="stable"), min(_EIGENVALUE_BINS, len(ratios)))
            self.typical_ratios = np.array([np.exp(np.log(ratios[binned]).mean()) for binned in bins])
            scales = at.scales["omega"] * self.typical_ratios ** at.scales["kappa"].clip(0, 15)
            for members, scale in zip((start + np.sort(binned) for binned in bins), scales, strict=True):
                self.groups.append(Group(members, [self._add(members, precision[members] * scale**2, scale)], True))
        free = np.setdiff1d(np.arange(self.P), np.concatenate([[-1], *(group.members for group in self.groups)]))
        fixed = np.zeros(self.D)
        fixed[free] = precision[free]
        self.pieces[CONSTANT] = sparse.diags_array(fixed, format="csr")
        self.scores[CONSTANT] = fixed * (np.pad(mean, (0, self.D - self.P)) - self.x)
        self._free = Group(free, _AREA, False)

    def _area_effects(self) -> None:
        collapsed, field, at = self.collapsed, self.collapsed.blocks[-1].field, self.at
        members = self.P + np.r_[collapsed.spans[-1]]
        own = sparse.eye_array(self.D, format="csr")[members]
        pieces = [own.T @ piece @ own for piece in field.pieces]
        if collapsed.inside is not None:
            assert isinstance(field, SAR)
            inside = sparse.csr_array(collapsed.inside[:, :-1])
            inside.resize(own.shape)
            unfiltered, lag = own + inside, field.graph @ own
            pieces = [unfiltered.T @ unfiltered, -(unfiltered.T @ lag + lag.T @ unfiltered), pieces[2]]
        for power, k in enumerate(_AREA):
            self.weights[k] = (at.rho**power if self.mode.effects.spatial else 1) / at.tau**2
        for k, piece in zip(_AREA, pieces, strict=False):
            self.pieces[k], self.scores[k] = sparse.csr_array(piece), -(piece @ self.x)
        # Loose effects follow no other unknown. Where some need them to, tau must be looser to count.
        needed = self.mode.sizes["tau_outer"] or terms_bend(self.mode)
        self.groups.append(Group(members, _AREA, self.mode.sd[RATIO] > LOOSE * (2 if needed else 1)))

    def _arranged(self) -> tuple[Array, int, int]:
        """An order of the unknowns, in which later ones follow earlier; and how many are dense, and rotated."""
        blocks, dense, rotated = [group for group in self.groups if group.members[0] >= self.P], self.P, 0

        def is_changeable(group: Group) -> bool:
            return group.loose or (group.pieces == _AREA and follows_rho(self.mode))

        if not self.mode.regression.sparse_scales:
            for group in blocks:
                if dense + len(group.members) > (DENSE_IF_LOOSE if is_changeable(group) else _DENSE):
                    break
                dense += len(group.members)
            return np.arange(self.D), dense, 0
        blocks.sort(key=lambda group: len(group.members))
        small = [
            group for k, group in enumerate(blocks) if sum(len(g.members) for g in blocks[: k + 1]) <= _DENSE_TERMS
        ]
        large, area = blocks[len(small) :], self.groups[-1] if self.mode.effects.spatial else None
        if (
            area
            and any(group is area for group in large)
            and is_changeable(area)
            and len(area.members) <= _MOST_ROTATED
        ):
            rotated = len(area.members)
        large.sort(key=lambda group: (not (rotated and group is area), not group.loose))
        order = np.concatenate([np.arange(self.P), *(group.members for group in (*small, *large))])
        return order, dense + sum(len(group.members) for group in small), rotated

    def gaussian(self) -> Gaussian:
        spatial, last, (self.order, dense, rotated) = self.mode.effects.spatial, self.groups[-1:], self._arranged()
        place = np.argsort(self.order)
        start, tilted, anchored = np.eye(self.D, dense), np.array(self.weights), None
        if spatial:
            # As rho nears its bound, the intercept is free to move against a constant in the effects.
            tilted[_AREA] -= 0.3 * spatial.bounds[1] ** np.arange(3) / self.at.tau**2
            if last[0].loose and (inside := self.collapsed.inside) is not None:
                assert isinstance(spatial, SAR)
                start[place[last[0].members], : self.P] = -spatial.filter.factor(1, -self.at.rho).solve(inside[:, :-1])
            elif not last[0].loose and place[last[0].members[0]] >= dense:
                start[place[last[0].members], anchored := self.P - 1] = -1
        groups = [replace(group, members=place[group.members]) for group in (*self.groups, self._free)]
        pieces = (
            [piece[self.order][:, self.order] for piece in self.pieces]
            if np.diff(place).min(initial=1) < 0
            else self.pieces
        )
        scores = np.column_stack(self.scores)[self.order]
        return Gaussian(
            pieces,
            np.array(self.weights),
            tilted,
            self.x[self.order],
            scores,
            groups,
            start,
            anchored,
            bool(self.mode.regression.sparse_scales),
            rotated,
        )

    def to_stan(self) -> sparse.csr_array:
        """Stan's intercept is for raw X, and its spatial programs have alpha in place of the last block."""
        collapsed, x_mean = self.collapsed, self.collapsed.moments.x_mean
        head = sparse.eye_array(self.D, format="lil")
        head[self.P - 1, : len(x_mean)] = -x_mean
        if not self.mode.effects.spatial:
            return sparse.csr_array(head)
        terms = collapsed.outside[:, :-1].copy()
        terms[:, : len(x_mean)] = -x_mean
        alpha = sparse.hstack([sparse.csr_array(terms), collapsed.A])
        return sparse.csr_array(sparse.vstack([sparse.csr_array(head)[: -len(terms)], alpha]))


def change_of_variables(prefit: Prefit, integrate_u: bool, scores: Iterable[Array] = ()) -> dict[str, Any]:
    """Each of the further `scores` has a weight of its own, which is zero at the mode."""
    unknowns, sizes = _Unknowns(prefit.mode, integrate_u), prefit.mode.sizes
    for score in scores:
        unknowns.pieces.append(sparse.csr_array((len(score), len(score))))
        unknowns.weights.append(0.0)
        unknowns.scores.append(score)
    gaussian = unknowns.gaussian()
    change = ChangeOfVariables.of(gaussian)
    linear_widths = [
        change.linear_width(gaussian, piece)
        for piece in range(_OTHERS, _OTHERS + sizes["tau_outer"] + sizes["smooth_sd"])
    ]
    if prefit.mode.effects.shrunk:
        linear_widths += [
            min(
                change.linear_width(gaussian, piece)
                for piece in range(_OTHERS + len(linear_widths), len(gaussian.pieces))
            ),
            1e-3,
        ]
    inputs = change.inputs(unknowns.to_stan()[:, unknowns.order], gaussian.mode) | {
        "hyper_map": hyper_map(prefit, np.array(linear_widths))
    }
    return inputs | {
        "n_hyper": len(inputs["hyper_map"]),
        "inverse_counts": unknowns.inverse_counts,
        "typical_ratios": unknowns.typical_ratios,
    }
