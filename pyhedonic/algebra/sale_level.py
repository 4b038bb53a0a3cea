"""The collapsed likelihood where blocks or weights vary from sale to sale, and its expansion around one point."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import linalg, sparse

from pyhedonic.algebra.collapsed import Collapsed, Reduction
from pyhedonic.algebra.fields import Spatial
from pyhedonic.algebra.pencil import Factor, Pencil
from pyhedonic.arrays import Array

# A larger block's trace is as sure with fewer probes: as many as have this many entries in all.
_PROBES, _PROBED = 16, 8000


class SaleLevel(Collapsed):
    """`weighted` gives it the sums that `Collapsed` takes from its areas. A term's block has zeros for its columns."""

    _factor: Callable[[tuple[float, ...], float], Factor]

    def prepare(self, pattern: sparse.csr_array) -> None:
        """`pattern` has an entry wherever `information` may have one."""
        self.spatial = field if self.blocks and isinstance(field := self.blocks[-1].field, Spatial) else None
        self.is_diagonal = False
        if self.blocks:
            own = sparse.eye_array(pattern.shape[0], format="csr")[self.spans[-1]]
            pieces = [own.T @ piece @ own for piece in (field.pieces if self.spatial else ())]
            self._pencil = Pencil([pattern, *pieces], symmetric=True)

    def weighted(self, count: float, total: Array, cross: Array, information: sparse.csr_array) -> SaleLevel:
        new = copy(self)
        new.count, new.total, new.cross, new.information = count, total, cross, information
        if self.blocks:
            new._pencil = self._pencil.with_first(information)
        new._factor = lru_cache(maxsize=2)(new._factorise)
        return new

    def _factorise(self, ratios: tuple[float, ...], rho: float) -> Factor:
        diagonal = np.repeat(np.array(ratios) ** -2.0, [block.size for block in self.blocks])
        if not self.spatial:
            return self._pencil.factor(1, diagonal=diagonal)
        diagonal[self.spans[-1]] = 0
        powers = range(len(self.spatial.pieces))
        return self._pencil.factor(1, *(rho**k / ratios[-1] ** 2 for k in powers), diagonal=diagonal)

    def factor(self, ratios: Sequence[Any], rho: Any) -> Factor:
        return self._factor(tuple(ratios), float(rho))

    def at(self, ratios: Sequence[float], rho: float = 0.0) -> Reduction:
        if not self.blocks:
            return Reduction(self.count, self.pilot, 0.0, self.total, self.cross)
        factor, score = self.factor(ratios, rho), self.score(None, ratios[-1], rho)
        gram = self.total - score.T @ (effects := factor.solve(score))
        if self.inside is not None:
            gram += self.inside.T @ self.inside / ratios[-1] ** 2
        return Reduction(
            self.count, self.pilot, float(factor.log_det()) - self.prior_log_det(ratios, rho), gram, effects
        )


class Expansion:
    """Stands in for the deviance near one point, where every value would cost a large factorisation.

    Each block is taken as some directions that the data inform equally, with the same effective parameters and the same
    curvature as it really has. The traces for those come from Hutchinson's probes. `coef` and `precision` are the
    coefficients' conditional mean and, times sigma^2, precision.
    """

    def __init__(
        self, collapsed: SaleLevel, exact: Reduction, ratios: Sequence[float], rho: float, coef: Array, precision: Array
    ) -> None:
        self.exact, self._ratios, self._rho = exact, np.array(ratios), rho
        self._collapsed, self._spatial, count = collapsed, collapsed.spatial, len(ratios)
        self._factor = collapsed.factor(ratios, rho) if count else None
        # For the log of each ratio and then logit rho: minus the derivative of its block's prior precision.
        self._changes: list[tuple[slice, Any]] = [
            (span, 2 * self._prior(k, rho)) for k, span in enumerate(collapsed.spans)
        ]
        forms = [2 * self._form(k, rho) for k in range(count)]
        if self._spatial:
            near = [self._spatial.rho_at(float(self._spatial.logit(np.array(rho))) + step) for step in (-0.01, 0.01)]
            self._changes.append((collapsed.spans[-1], (self._prior(-1, near[0]) - self._prior(-1, near[1])) / 0.02))
            forms.append((self._form(-1, near[0]) - self._form(-1, near[1])) / 0.02)
            self._own = Pencil([self._prior(-1, rho)]).factor(1)
        contrast, covariance = self.exact.contrast(coef), linalg.inv(precision)
        self._fit = np.array([contrast @ form @ contrast for form in forms])
        traces, self._information = self._traces()
        # The coefficients take up some of each block's effective parameters.
        self._traces_left = traces - [np.sum(covariance * form[:-1, :-1]) for form in forms]
        self._traces_left[:count] = np.maximum(self._traces_left[:count], 0.02 * traces[:count]).clip(1e-12)
        self._share = (np.diag(self._information)[:count] / traces[:count].clip(1e-12)).clip(1e-9, 1 - 1e-6)
        self._fit_share = self._shares_of_fit(self.exact.effects @ contrast)
        self.sd = (np.diag(self._information).clip(0) + 2) ** -0.5
        self._information[np.arange(count), np.arange(count)] = 0

    def _prior(self, block: int, rho: float) -> sparse.csr_array:
        pieces = self._collapsed.blocks[block].field.pieces
        return sparse.csr_array(sum(rho**k * piece for k, piece in enumerate(pieces))) / self._ratios[block] ** 2

    def _form(self, block: int, rho: float) -> Array:
        """A block's share of the reduction's `gram`, with the effects held."""
        return self._collapsed.prior_gram(self.exact.effects, block, self._ratios[block], rho)

    def _is_spatial(self, span: slice) -> bool:
        return bool(self._spatial) and span == self._collapsed.spans[-1]

    def _informed(self, span: slice, values: Array) -> Array:
        """The prior covariance less the posterior one, times columns that are zero outside one block."""
        assert self._factor
        padded = np.zeros((len(self.exact.effects), values.shape[1]))
        padded[span] = values
        result = -self._factor.solve(padded)
        ratio = self._ratios[self._collapsed.spans.index(span)]
        result[span] += self._own.solve(values) if self._is_spatial(span) else ratio**2 * values
        return result

    def _traces(self) -> tuple[Array, Array]:
        """The slopes of the log-determinant, and Fisher's information."""
        rng, count = np.random.default_rng(0), len(self._changes)
        traces, information = np.zeros(count), np.zeros((count, count))
        for k, (span, change) in enumerate(self._changes):
            size = change.shape[0]
            few = _PROBES if self._is_spatial(span) else int(np.clip(_PROBED // size, 4, _PROBES))
            probes = np.eye(size) if size <= 2 * _PROBES else rng.choice([-1.0, 1.0], (size, few)) / few**0.5
            if self._is_spatial(span):  # whitened, or the broadest patterns would swamp the estimate as rho nears 1
                probes = self._own.root_times(probes)
                left, right = (self._informed(span, v) for v in (probes, change @ self._own.solve(probes)))
            else:
                right = (left := self._informed(span, probes)) * change[0, 0]
            traces[k] = np.sum(probes * right[span])
            information[k] = [np.sum(left[other] * (theirs @ right[other])) / 2 for other, theirs in self._changes]
        return traces, (information + information.T) / 2

    def _shares_of_fit(self, effects: Array) -> Array:
        """How well informed each block is along its fitted effects."""
        shares = self._share.copy()
        for k, (span, change) in enumerate(self._changes[: len(shares)]):
            gradient = change @ effects[span, None] / 2
            if not self._is_spatial(span) and (size := effects[span] @ gradient[:, 0]) > 0:
                shares[k] = np.clip(gradient[:, 0] @ self._informed(span, gradient)[span, 0] / size, 1e-9, 1 - 1e-6)
        return shares

    def change(self, ratios: Sequence[float], rho: float, sigma: float) -> float:
        """What to add to the `exact` reduction's deviance."""
        steps, count = np.log(np.array(ratios) / self._ratios), len(ratios)
        growth = np.expm1(2 * steps)
        log_det = self._traces_left[:count] / self._share / 2 @ np.log1p(self._share * growth)
        gain = self._fit[:count] / 2 @ (growth / (1 + self._fit_share * growth))
        steps = np.tanh(steps)
        if self._spatial:
            steps = np.r_[steps, np.diff(self._spatial.logit(np.array([self._rho, rho])))]
            log_det, gain = log_det + self._traces_left[-1] * steps[-1], gain + self._fit[-1] * steps[-1]
        return float(log_det + steps @ self._information @ steps - gain / sigma**2)
