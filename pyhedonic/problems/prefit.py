"""The pre-fit of an area model: the mode of its variance parameters, and how all else moves with them."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from pyhedonic.algebra import whitening
from pyhedonic.algebra.collapsed import Collapsed, Conditional
from pyhedonic.algebra.whitening import Split, linear_in_features
from pyhedonic.arrays import Array, as_csr
from pyhedonic.priors import as_array, listed

if TYPE_CHECKING:
    from pyhedonic.problems.area import AreaProblem

# The effects get their exact conditional if they are this few, and log tau has an sd above this.
_EXACT_UP_TO, _LOOSE_TAU = 150, 0.18


@dataclass(frozen=True)
class Variances:
    sigma: float
    ratio: float  # tau / sigma
    rho: float
    smooth_sd: Array
    shrinkage: Array  # omega and kappa, or empty

    def features(self, knee: float) -> Array:
        """As `features` in Stan, without its leading 1."""
        return np.array([np.log(self.sigma), np.log(np.hypot(self.ratio * self.sigma, knee)), self.rho])


class Prefit:
    """The search is over log sigma, log(tau / sigma), logit rho, and the logs of the other scales.

    Only the second and third call for a new sparse factorisation.
    """

    mode: Array

    def __init__(self, problem: "AreaProblem", collapsed: Collapsed, near: "Prefit | None" = None) -> None:
        self.problem, self.collapsed, self.effects = problem, collapsed, problem.effects
        self._reduce = lru_cache(maxsize=8)(collapsed.at)
        self._smooths = problem.penalty.shape[1]
        moments, effects = collapsed.moments, self.effects
        blocks = [as_array(problem.priors[name]) for name in problem.columns if name in problem.priors]
        self._area_prior = np.hstack([*blocks, as_array(problem.priors["intercept"])[:, None]])
        others = [problem.residual_sd / 2] * self._smooths + [problem.residual_sd, 1] * effects.shrunk
        self._used = np.r_[True, effects.random, bool(effects.spatial), np.ones(len(others), dtype=bool)]
        start = np.r_[np.log([0.8 * problem.residual_sd, 0.5]), 1.0, np.log(others)]
        sold = np.count_nonzero(moments.n)
        unit = np.r_[(2 * moments.count) ** -0.5, sold**-0.5, min(1, 4 * sold**-0.5), np.full(len(others), 0.4)]
        reach = np.r_[20, 14, 12, np.full(len(others), 8)]
        start = start[self._used] if near is None else near.mode
        self.mode, self.covariance = whitening.find_mode(self._energy, start, unit[self._used], reach[self._used])
        self.best = self._variances(self.mode)

    def _spread(self, x: Array) -> Array:
        """Coordinates in their fixed places, with zero for those that this model lacks."""
        full = np.zeros(len(self._used))
        full[self._used] = x
        return full

    def _variances(self, x: Array) -> Variances:
        x, spatial = self._spread(x), self.effects.spatial
        scales, rho = np.exp(x), spatial.rho_at(x[2]) if spatial else 0.0
        return Variances(scales[0], scales[1] * self.effects.random, rho, *np.split(scales[3:], [self._smooths]))

    def _prior(self, at: Variances) -> tuple[Array, Array]:
        mean, sd = self._area_prior
        if self.effects.shrunk:
            shrunk = self.problem.delta_sd(at.shrinkage[0], min(at.shrinkage[1], 15))
            mean, sd = np.r_[mean[:-1], 0 * shrunk, mean[-1]], np.r_[sd[:-1], shrunk, sd[-1]]
        return np.r_[self.problem.sale_prior[0], mean], np.r_[self.problem.sale_precision(at.smooth_sd), sd**-2]

    def conditional(self, at: Variances) -> Conditional:
        return self._reduce(at.ratio, at.rho).condition(at.sigma, *self._prior(at))

    def _energy(self, x: Array) -> float:
        at, priors = self._variances(x), self.problem.priors
        scales = {"sigma": [at.sigma], "tau": [at.ratio * at.sigma], "smooth_sd": at.smooth_sd}
        scales |= {"omega": at.shrinkage[:1], "kappa": at.shrinkage[1:]}
        log_prior = whitening.scale_log_prior(priors, scales)
        if self.effects.spatial:
            share = special.expit(x[2])
            log_prior += listed(priors, "rho")[0].log_density(share) + np.log(share * (1 - share))
        try:
            return float(self.conditional(at).deviance / 2 - log_prior)
        except np.linalg.LinAlgError:  # far out, where rounding leaves no positive definite matrix
            return 1e15

    def alpha(self, at: Variances, coef: Array) -> Array:
        """The conditional mean of the area effects, for centred X."""
        reduction, K = self._reduce(at.ratio, at.rho), len(self.problem.x_sd)
        return self.collapsed.outside[:, K:-1] @ coef[K:] + reduction.effects @ reduction.contrast(coef)

    def _scale_map(self, sd: Array) -> Array:
        best, moments, K = self.best, self.collapsed.moments, len(self.problem.x_sd)
        information = np.diag(self._reduce(best.ratio, best.rho).gram)[:K] / best.sigma**2
        noise = best.sigma * np.sqrt(moments.count / (moments.n @ moments.n))
        knees = np.r_[best.sigma / 4, noise, whitening.smooth_knees(self.problem.penalty.to_numpy(), information)]
        modes = np.r_[best.sigma, best.ratio * best.sigma, best.smooth_sd]
        present = modes > 0
        return whitening.scale_map(modes[present], np.delete(sd, 2)[: len(modes)][present], knees[present])

    def maps(self) -> dict[str, Any]:
        """The pre-fit inputs of the stock programs."""
        best, effects, K = self.best, self.effects, len(self.problem.x_sd)
        mode, sd = self._spread(self.mode), self._spread(np.sqrt(np.diag(self.covariance)))
        sd[1] = np.sqrt(self.covariance[:2, :2].sum()) if effects.random else 0  # of log tau itself
        scale_map = self._scale_map(sd)
        knee = scale_map[2, 1] if effects.random else 1.0
        features = best.features(knee)

        # The spatial programs integrate the level out, and shrunk coefficients have their own map.
        joint = self.conditional(best)
        kept = np.ones(len(joint.mean), dtype=bool)
        kept[-1] = not effects.spatial
        if effects.shrunk:
            kept[-1 - self.problem.columns["delta"].shape[1] : -1] = False
        middle = Split.of(joint, kept)

        def rest(at: Variances, joint: Conditional) -> Array:
            """The mean of what is not kept, with the kept coefficients at their mode."""
            split, coef = Split.of(joint, kept), joint.mean.copy()
            coef[kept] = middle.mean
            coef[~kept] += split.slope @ (middle.mean - split.mean)
            return self.alpha(at, coef) if effects.spatial else coef[~kept]

        def moved(feature: int, sign: int) -> Variances:
            """One standard deviation along sigma, tau or rho, with the other two as they are."""
            factor = np.exp(sign * sd[feature])
            if feature == 2 and effects.spatial:
                return replace(best, rho=effects.spatial.rho_at(mode[2] + sign * sd[2]))
            if feature == 0:
                return replace(best, sigma=best.sigma * factor, ratio=best.ratio / factor)
            return replace(best, ratio=best.ratio * factor)

        centre = rest(best, joint)
        changes: list[Any] = [None] * 3
        coef_slopes, rest_slopes = [0 * middle.mean] * 3, [0 * centre] * 3
        for feature in np.flatnonzero(self._used[:3]).tolist():
            ends = [(at, self.conditional(at)) for at in (moved(feature, -1), moved(feature, 1))]
            below, above = (Split.of(conditional, kept) for _, conditional in ends)
            step = (ends[1][0].features(knee) - ends[0][0].features(knee))[feature]
            changes[feature] = (below.precision, above.precision, step)
            coef_slopes[feature] = (above.mean - below.mean) / step
            rest_slopes[feature] = (rest(*ends[1]) - rest(*ends[0])) / step

        def rest_map(slope: Array) -> Array:
            return np.c_[linear_in_features(centre - slope @ middle.mean, rest_slopes, features), slope]

        penalised = self.problem.sale_precision(best.smooth_sd) if self._smooths else None
        coef_centre = linear_in_features(middle.mean, coef_slopes, features)
        coef_map = whitening.coefficient_map(coef_centre, middle.precision, changes, features, penalised)
        maps = {"P": int(kept.sum()), "scale_map": scale_map, "coef_map": coef_map}
        if effects.spatial:
            slope = -self._reduce(best.ratio, best.rho).effects[:, :-1]
            slope[:, K:] += self.collapsed.outside[:, K:-1]
            precision = np.c_[self.collapsed.moments.n, effects.spatial.diagonals]
            exact = len(slope) <= _EXACT_UP_TO and sd[1] > _LOOSE_TAU
            pieces = self.collapsed.joint_pieces(*self._area_prior[:, -1]) if exact else np.zeros((0, 5))
            blend = whitening.blend(self.collapsed.effect_precision(best.ratio, best.rho))
            maps["effect_map"] = (
                rest_map(slope[:, kept] + slope[:, ~kept] @ middle.slope),
                precision,
                pieces,
            )
            maps |= {"exact": int(exact), "blend_links": blend.nnz, "blend": as_csr(blend)}
            maps["rho_map"] = np.array([mode[2], sd[2]])
        if effects.shrunk:
            information = np.diag(self._reduce(best.ratio, best.rho).gram)[:-1][~kept] / best.sigma**2
            information = information.clip(1e-6 * information.max())
            unshrunk = (1 + self._prior(best)[1][~kept] / information)[:, None] * rest_map(middle.slope)
            maps["filter_map"] = (
                np.array([mode[-2:], sd[-2:]]),
                unshrunk,
                information * np.exp(2 * features[1]),
            )
        return maps
