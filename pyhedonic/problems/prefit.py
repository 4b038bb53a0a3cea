"""The pre-fit of an area model: the mode of its variance parameters, and how all else moves with them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from pyhedonic.algebra import whitening
from pyhedonic.algebra.collapsed import Collapsed, Conditional
from pyhedonic.algebra.effect_map import EffectMap, precision_weights
from pyhedonic.algebra.sums import noise_ratio
from pyhedonic.algebra.whitening import Probes, Split
from pyhedonic.arrays import Array
from pyhedonic.priors import as_array, listed, scale_log_prior

if TYPE_CHECKING:
    from pyhedonic.problems.area import AreaProblem

# Past these sds, of log(tau / sigma), logit rho and rho's share of its range, the effects' conditional changes too
# much for a change of variables to follow.
_LOOSE = 0.18, 1.2, 0.1


@dataclass(frozen=True)
class Variances:
    sigma: float
    ratio: float  # tau / sigma
    rho: float
    smooth_sd: Array
    shrinkage: Array  # omega and kappa, or empty

    @property
    def tau(self) -> float:
        return self.sigma * self.ratio


class Mode:
    """The search is over log sigma, log(tau / sigma), logit rho, and the logs of the other scales.

    Only the second and third call for a new sparse factorisation. `x` and `covariance` keep these
    in fixed places, with zeros for those that the model lacks.
    """

    x: Array

    def __init__(self, problem: "AreaProblem", collapsed: Collapsed, near: "Mode | None" = None) -> None:
        self.problem, self.collapsed, self.effects = problem, collapsed, problem.effects
        self.reduce = lru_cache(maxsize=8)(collapsed.at)
        self._smooths = problem.penalty.shape[1]
        moments, effects = collapsed.moments, self.effects
        blocks = [as_array(problem.priors[name]) for name in problem.columns if name in problem.priors]
        self._area_prior = np.hstack([*blocks, as_array(problem.priors["intercept"])[:, None]])
        others = [problem.residual_sd / 2] * self._smooths + [problem.residual_sd, 1] * effects.shrunk
        self.used = np.r_[True, effects.random, bool(effects.spatial), np.ones(len(others), dtype=bool)]
        start = np.r_[np.log([problem.sale_noise, 0.5]), 1.0, np.log(others)] if near is None else near.x
        sold = np.count_nonzero(moments.n)
        unit = np.r_[(2 * moments.count) ** -0.5, sold**-0.5, min(1, 4 * sold**-0.5), np.full(len(others), 0.4)]
        reach, place = np.r_[20, 14, 12, np.full(len(others), 8)], np.eye(len(unit))[:, self.used]
        x, covariance = whitening.find_mode(lambda x: self.energy(place @ x), *np.array([start, unit, reach]) @ place)
        self.x, self.covariance = place @ x, place @ covariance @ place.T
        self.best, self.sd = self.variances(self.x), np.sqrt(np.diag(self.covariance))

    def variances(self, x: Array) -> Variances:
        scales, rho = np.exp(x), spatial.rho_at(x[2]) if (spatial := self.effects.spatial) else 0.0
        return Variances(scales[0], scales[1] * self.effects.random, rho, *np.split(scales[3:], [self._smooths]))

    def prior(self, at: Variances) -> tuple[Array, Array]:
        """The means and precisions of all the coefficients."""
        mean, sd = self._area_prior
        if self.effects.shrunk:
            shrunk = self.problem.delta_sd(at.shrinkage[0], min(at.shrinkage[1], 15))
            mean, sd = np.r_[mean[:-1], 0 * shrunk, mean[-1]], np.r_[sd[:-1], shrunk, sd[-1]]
        return np.r_[self.problem.sale_prior[0], mean], np.r_[self.problem.sale_precision(at.smooth_sd), sd**-2]

    def conditional(self, at: Variances) -> Conditional:
        return self.reduce(at.ratio, at.rho).condition(at.sigma, *self.prior(at))

    def energy(self, x: Array) -> float:
        at, priors = self.variances(x), self.problem.priors
        scales = {"sigma": [at.sigma], "tau": [at.tau], "smooth_sd": at.smooth_sd}
        scales |= {"omega": at.shrinkage[:1], "kappa": at.shrinkage[1:]}
        log_prior = scale_log_prior(priors, scales)
        if self.effects.spatial:
            share = special.expit(x[2])
            log_prior += listed(priors, "rho")[0].log_density(share) + np.log(share * (1 - share))
        return float(self.conditional(at).deviance / 2 - log_prior)

    def alpha(self, at: Variances, coef: Array) -> Array:
        """The conditional mean of the area effects, for centred X."""
        reduction, K = self.reduce(at.ratio, at.rho), len(self.problem.x_sd)
        return self.collapsed.outside[:, K:-1] @ coef[K:] + reduction.effects @ reduction.contrast(coef)


class Prefit:
    """The constants of the stock programs' changes of variables, from a mode."""

    def __init__(self, mode: Mode) -> None:
        self.mode, self.best, self.problem, self.effects = mode, mode.best, mode.problem, mode.effects
        self.moments = mode.collapsed.moments
        self.noise = noise_ratio(self.moments.n)
        self.knee, self.give = self._pooling() if self.effects.random else (1.0, 0.0)

        # Stan's coordinates are these less a multiple of the log pooled ratio, which takes their correlation away.
        covariance, slope = mode.covariance, self.best.ratio**2 / (self.best.ratio**2 + self.knee**2)
        self.lean = np.zeros(len(mode.x))
        self.lean[0] = -self.give
        if self.effects.spatial:  # where tau is loose, the curvature at the mode says little of this
            self.lean[2] = covariance[1, 2] / covariance[1, 1] / slope / (1 + (covariance[1, 1] / 0.16) ** 2)
        shear = np.eye(len(mode.x)) - np.outer(self.lean * slope, np.eye(len(mode.x))[1])
        self.centre = mode.x - self.lean * self._log_pooled(mode.x)
        self.sd = np.sqrt(np.diag(shear @ covariance @ shear.T))

        # The spatial programs integrate the level out, and shrunk coefficients have their own map.
        self.joint = mode.conditional(self.best)
        self.kept = np.ones(len(self.joint.mean), dtype=bool)
        self.kept[-1] = not self.effects.spatial
        if self.effects.shrunk:
            self.kept[-1 - self.problem.columns["delta"].shape[1] : -1] = False
        self.middle = Split.of(self.joint, self.kept)

        self.ends = [[self._moved(k, -1), self._moved(k, 1)] for k in np.flatnonzero(mode.used[:3]).tolist()]
        features = [[self.features(at.sigma, at.tau, at.rho) for at, _ in pair] for pair in self.ends]
        self.probes = Probes(self.features(self.best.sigma, self.best.tau, self.best.rho), features)

    def _pooling(self) -> tuple[float, float]:
        """Match the log-determinant near the mode to `give` N log(ratio^2 + knee^2), as it is for equal counts."""
        ratio, step = max(self.best.ratio, 0.03 * self.noise), 0.02
        rise = np.diff([self.mode.reduce(ratio * np.exp(k * step), self.best.rho).log_det for k in (-1, 0, 1)])
        share = float(np.clip(1 - np.log(rise[1] / rise[0]) / (2 * step), 1e-4, 0.999))
        return ratio * np.sqrt(1 / share - 1), min(1, rise.mean() / step / (2 * share * self.moments.count))

    def _log_pooled(self, x: Array) -> float:
        return float(np.log(np.hypot(np.exp(x[1]) * self.effects.random, self.knee)))

    def features(self, sigma: Array | float, tau: Array | float, rho: Array | float) -> Array:
        """As `features` in Stan, without its leading 1."""
        return np.array([np.log(sigma), np.log(np.hypot(tau, sigma * self.knee)), rho])

    def _point(self, coordinate: int, sds: int) -> Array:
        x = self.centre + sds * self.sd * np.eye(len(self.sd))[coordinate]
        return x + self.lean * self._log_pooled(x)

    def _moved(self, coordinate: int, sds: int) -> tuple[Variances, Conditional]:
        at = self.mode.variances(self._point(coordinate, sds))
        return at, self.mode.conditional(at)

    def _rho_map(self) -> Array:
        """The skew takes the cubic term out of the log density, which has a long tail towards rho = 1."""
        below, above = (self.mode.energy(self._point(2, sds)) for sds in (-1, 1))
        skew = np.clip(2 * (below - above), -0.5, 0.5)
        return np.array([self.centre[2] + skew * self.sd[2] / 2, self.sd[2], skew, self.lean[2]])

    def _coef(self, joint: Conditional) -> Array:
        """All the coefficients: the sampled ones at their mode, and the others at their mean given those."""
        split, coef = Split.of(joint, self.kept), joint.mean.copy()
        coef[self.kept] = self.middle.mean
        coef[~self.kept] += split.slope @ (self.middle.mean - split.mean)
        return coef

    def _by_term(self, quantity: Callable[[Variances, Array], Array], slope: Array) -> Array:
        """A function of the variances and `_coef`, as linear in the features and, with this slope, the coefficients."""
        centre = quantity(self.best, self._coef(self.joint)) - slope @ self.middle.mean
        ends = [[quantity(at, self._coef(joint)) for at, joint in pair] for pair in self.ends]
        return np.c_[self.probes.linear(centre, ends), slope]

    @cached_property
    def _information(self) -> Array:
        return np.diag(self.mode.reduce(self.best.ratio, self.best.rho).gram)[:-1] / self.best.sigma**2

    @property
    def smooth_knees(self) -> Array:
        penalty = self.problem.penalty.to_numpy()
        return whitening.smooth_knees(penalty, self._information[: len(penalty)])

    def _scale_map(self) -> Array:
        present = np.r_[[0, 1][: 1 + self.effects.random], 3 + np.arange(len(self.best.smooth_sd))]
        knees = np.r_[np.exp(self.centre[0]) / 4, self.noise, 0, self.smooth_knees]
        return whitening.scale_map(np.exp(self.centre[present]), self.sd[present], knees[present])

    def _shrinkage_inputs(self) -> dict[str, Array]:
        shrunk = ~self.kept
        information = self._information[shrunk].clip(1e-6 * self._information[shrunk].max())
        total = information + self.mode.prior(self.best)[1][shrunk]
        estimate = (total / information)[:, None] * self._by_term(lambda _, coef: coef[shrunk], self.middle.slope)
        values, vectors = np.linalg.eigh(self.joint.precision[np.ix_(shrunk, shrunk)] / np.sqrt(np.outer(total, total)))
        return {
            "shrinkage_map": np.array([self.centre[-2:], self.sd[-2:]]),
            "delta_estimate": estimate,
            "delta_information": information * np.exp(2 * self.probes.features[1]),
            "delta_blend": vectors / values**0.5 @ vectors.T,
        }

    @cached_property
    def effect_map(self) -> EffectMap:
        field = self.effects.spatial
        assert field
        best, moments, K = self.best, self.moments, len(self.problem.x_sd)

        def precision(at: Variances) -> Array:
            return at.ratio**2 * moments.n + field.diagonal(at.rho)

        def pull(at: Variances, coef: Array) -> Array:
            return precision(at) * (self.mode.alpha(at, coef) - moments.y_mean + moments.X_mean @ coef[:K])

        slope = self.mode.collapsed.outside[:, :-1] - self.mode.reduce(best.ratio, best.rho).effects[:, :-1]
        slope = precision(best)[:, None] * (slope[:, self.kept] + slope[:, ~self.kept] @ self.middle.slope)
        weight, level_sd = precision_weights(best.sigma, best.tau, best.rho), self.mode.prior(best)[1][-1] ** -0.5
        return EffectMap.of(field, moments.n, self._by_term(pull, slope), weight, level_sd)

    @property
    def loose(self) -> bool:
        (ratio, t), share = self.mode.sd[1:3], special.expit(self.mode.x[2])
        return bool(np.any(np.array([ratio, t, t * share * (1 - share)]) > _LOOSE))

    @property
    def all_but_exact(self) -> bool:
        """Whether every spatial effect is well determined by its own sales, and no smooth scale is loose."""
        simple = self.effect_map.blend.nnz == len(self.moments.n) and not self.effect_map.modes.size
        return simple and not self.loose and not len(self.best.smooth_sd)

    @cached_property
    def inputs(self) -> dict[str, Any]:
        penalised = self.problem.penalties(self.best.smooth_sd) if len(self.best.smooth_sd) else None
        ends = [[Split.of(joint, self.kept) for _, joint in pair] for pair in self.ends]
        inputs = {
            "P": int(self.kept.sum()),
            "scale_map": self._scale_map(),
            "pooling": np.array([self.knee, self.give]),
            "coef_map": whitening.coefficient_map(self.probes, self.middle, ends, penalised),
        }
        if self.effects.shrunk:
            inputs |= self._shrinkage_inputs()
        if self.effects.spatial:
            inputs |= self.effect_map.inputs() | {"rho_map": self._rho_map()}
        return inputs

    def alpha(self, raw: Array, coef: Array, sigma: Array, tau: Array, rho: Array) -> Array:
        """The area effects of some draws, a column each, from Stan's `alpha_raw`."""
        terms = np.r_[np.ones((1, len(tau))), self.features(sigma, tau, rho), coef]
        departures = self.effect_map.departures(raw, terms, precision_weights(sigma, tau, rho))
        return departures + self.moments.y_mean[:, None] - self.moments.X_mean @ coef[: len(self.problem.x_sd)]
