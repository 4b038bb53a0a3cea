"""The pre-fit of an area model: the mode of its variance parameters, with all Gaussian unknowns integrated out."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Protocol

import numpy as np
from scipy import linalg, special

from pyhedonic.algebra import modes
from pyhedonic.algebra.collapsed import Collapsed, Conditional, Reduction
from pyhedonic.algebra.sale_level import Expansion, SaleLevel
from pyhedonic.algebra.sums import noise_ratio
from pyhedonic.arrays import Array
from pyhedonic.priors import Priors, as_array, listed, scale_log_prior
from pyhedonic.regressions.area_equations import AreaEquations, Tails
from pyhedonic.regressions.sale_rows import SaleRows

# Places in the search's coordinates: log noise, log(tau / noise), logit rho, and then the logs of the other scales.
NOISE, RATIO, RHO, OTHERS = 0, 1, 2, slice(3, None)
_MOST_ROUNDS, _DRAWS = 25, 24


@dataclass(frozen=True)
class Variances:
    """`noise` is sigma, or the sd of normal errors that would be as informative. `scales` holds the others by name."""

    noise: float
    tau: float
    rho: float
    scales: dict[str, Array]

    @property
    def ratio(self) -> float:
        return self.tau / self.noise


class Mode:
    """`x` and `covariance` are in the search's coordinates, with zeros for those that the model lacks."""

    x: Array

    def __init__(self, regression: AreaEquations, collapsed: Collapsed, priors: Priors) -> None:
        """It stands at a rough guess until `search`."""
        self.regression, self.collapsed, self.effects, self.priors = regression, collapsed, regression.effects, priors
        self._exact = lru_cache(maxsize=2 if regression.sparse_scales else 8)(collapsed.at)
        self._expansion: Expansion | None = None
        self._deviances: dict[bytes, float] = {}
        self._latest: dict[float, tuple[Array, Conditional]] = {}  # by noise, with its prior precisions
        names = [name for name in ("tau_outer", "smooth_sd", "omega", "kappa") if name in priors]
        self.sizes = {name: len(listed(priors, name)) for name in names}
        blocks = [as_array(priors[name]) for name in regression.columns if name in priors]
        self._area_prior = np.hstack([*blocks, as_array(priors["intercept"])[:, None]])
        self._sale_prior = np.hstack([regression.sale_prior_of(priors), regression.noise_prior_of(priors)])
        self.penalty = np.r_[regression.penalty.to_numpy(), regression.noise_penalty]
        smooths = regression.residual_sd / 2 * np.array([*regression.scales.values()]) / regression.y_sd
        smooths[regression.block_scales] /= 3
        guesses: dict[str, Array | float] = {
            "omega": regression.residual_sd,
            "kappa": 1,
            "smooth_sd": smooths,
            "tau_outer": regression.residual_sd / 2,
        }
        others = np.concatenate([np.broadcast_to(guesses[name], size) for name, size in self.sizes.items()])
        self.used = np.r_[True, self.effects.random, bool(self.effects.spatial), np.ones(len(others), dtype=bool)]
        sold, count = np.count_nonzero(collapsed.moments.n), collapsed.moments.count
        self.unit = self._by_place(noise=(2 * count) ** -0.5, ratio=sold**-0.5, rho=min(1, 4 * sold**-0.5), others=0.4)
        self._place = np.eye(len(self.used))[:, self.used]
        self._stand_at(np.r_[np.log([regression.sale_noise, 0.5]), 1.0, np.log(others)])

    def _by_place(self, noise: float, ratio: float, rho: float, others: float) -> Array:
        return np.r_[noise, ratio, rho, np.full(len(self.used[OTHERS]), others)]

    def _stand_at(self, x: Array) -> None:
        self.x, self.best = np.where(self.used, x, 0), self.variances(x)

    def _used_neg_log_density(self, x: Array) -> float:
        return self.neg_log_density(self._place @ x)

    def search(self, start: Array | None = None, widely: bool = False) -> Mode:
        starts = [self.x if start is None else start]
        if widely:  # a prior far from the data gives a mode for each parameter that could take up the gap
            moves = np.diag(self._by_place(noise=2, ratio=4, rho=6, others=4))[: OTHERS.start + self.sizes["tau_outer"]]
            starts += list(starts[0] + moves[self.used[: len(moves)]])
        reach = self._by_place(noise=20, ratio=14, rho=12, others=8)
        found = [
            modes.find_mode(self._used_neg_log_density, *np.array([s, self.unit, reach]) @ self._place) for s in starts
        ]
        x, covariance = min(
            found, key=lambda mode: self._used_neg_log_density(mode[0]) - np.linalg.slogdet(mode[1])[1] / 2
        )
        self._stand_at(self._place @ x)
        self.covariance = self._place @ covariance @ self._place.T
        return self

    def step(self, start: Array | None) -> Variances:
        """Where factorisations are dear: one move, by an expansion around the start, which it returns."""
        assert isinstance(self.collapsed, SaleLevel)
        self._stand_at(self.x if start is None else start)
        origin, joint = self.best, self.conditional(self.best)
        ratios, outer = self.ratios(origin), self.sizes["tau_outer"]
        self._expansion = expansion = Expansion(
            self.collapsed, self.reduce(origin), ratios, origin.rho, joint.mean, joint.precision * origin.noise**2
        )
        others, area = np.arange(len(self.x))[OTHERS], [k for k in (RATIO, RHO) if self.used[k]]
        blocks = [*others[outer:][self.regression.block_scales], *others[:outer], *area]
        reach = self._by_place(noise=0.5, ratio=3, rho=3, others=3)
        self.unit[blocks], reach[blocks] = expansion.sd, 1.0
        self._stand_at(
            self._place @ modes.minimum(self._used_neg_log_density, *np.array([self.x, self.unit, reach]) @ self._place)
        )
        return origin

    @cached_property
    def covariance(self) -> Array:
        return (
            self._place
            @ modes.covariance(self._used_neg_log_density, self.x[self.used], self.unit[self.used])
            @ self._place.T
        )

    @property
    def sd(self) -> Array:
        return np.sqrt(np.diag(self.covariance))

    def variances(self, x: Array) -> Variances:
        values, rho = np.exp(x), spatial.rho_at(x[RHO]) if (spatial := self.effects.spatial) else 0.0
        scales = dict(zip(self.sizes, np.split(values[OTHERS], np.cumsum(list(self.sizes.values()))), strict=False))
        return Variances(values[NOISE], values[NOISE] * values[RATIO] if self.effects.random else 0.0, rho, scales)

    def ratios(self, at: Variances) -> tuple[float, ...]:
        """Each block's scale over the noise, rounded so that a change of noise alone needs no new factorisation."""
        scales = [*at.scales["smooth_sd"][self.regression.block_scales], *at.scales["tau_outer"]]
        if self.effects.random:
            scales.append(at.tau)
        return tuple(float(f"{scale / at.noise:.13g}") for scale in scales)

    def reduce(self, at: Variances) -> Reduction:
        return self._exact(self.ratios(at), at.rho)

    def log_det(self, at: Variances) -> float:
        if self._expansion:
            return self._expansion.exact.log_det + self._expansion.change(self.ratios(at), at.rho, np.inf)
        return self.reduce(at).log_det

    def _deviance(self, at: Variances) -> float:
        if not self._expansion:
            return self.conditional(at).deviance
        # The sparse blocks' scales leave the coefficients' factorisation as it is.
        mean, precision = self.prior(at)
        if (key := np.r_[at.noise, precision].tobytes()) not in self._deviances:
            self._deviances[key] = self._around(self._expansion.exact, at.noise, mean, precision)
        return self._deviances[key] + self._expansion.change(self.ratios(at), at.rho, at.noise)

    def _around(self, exact: Reduction, noise: float, mean: Array, precision: Array) -> float:
        """The deviance. For a numerical gradient's tiny steps, its slopes at the last point spare a factorisation."""
        if noise in self._latest and np.allclose(precision, self._latest[noise][0], rtol=2e-4, atol=0):
            near, joint = self._latest[noise]
            return joint.deviance + float((precision - near) @ (joint.variances + (joint.mean - mean) ** 2 - 1 / near))
        joint = exact.condition(noise, mean, precision)
        self._latest = dict([*self._latest.items()][-1:]) | {noise: (precision, joint)}
        return joint.deviance

    def prior(self, at: Variances) -> tuple[Array, Array]:
        """The means and precisions of all the coefficients."""
        mean, sd = self._area_prior
        if self.effects.shrunk:
            shrunk = self.regression.delta_sd(at.scales["omega"][0], min(at.scales["kappa"][0], 15))
            mean, sd = np.r_[mean[:-1], np.zeros_like(shrunk), mean[-1]], np.r_[sd[:-1], shrunk, sd[-1]]
        precision = self._sale_prior[1] + self.penalty @ at.scales["smooth_sd"] ** -2
        return np.r_[self._sale_prior[0], mean], np.r_[precision, sd**-2]

    def conditional(self, at: Variances) -> Conditional:
        return self.reduce(at).condition(at.noise, *self.prior(at))

    def neg_log_density(self, x: Array) -> float:
        at = self.variances(x)
        log_prior = scale_log_prior(self.priors, {"sigma": [at.noise], "tau": [at.tau]} | at.scales)
        if self.effects.spatial:
            share = special.expit(x[RHO])
            log_prior += listed(self.priors, "rho")[0].log_density(share) + np.log(share * (1 - share))
        return float(self._deviance(at) / 2 - log_prior)

    @cached_property
    def profiles(self) -> list[tuple[Array, Array]]:
        return [modes.profile(self.neg_log_density, self.x, k, self.sd[k]) for k in range(len(self.x))[OTHERS]]

    def means(self, at: Variances) -> tuple[Array, Array]:
        """The coefficients and the effects."""
        coef, reduction = self.conditional(at).mean, self.reduce(at)
        return coef, reduction.effects @ reduction.contrast(coef)

    def draws(self, at: Variances, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """The same, drawn from their conditional: a column a draw."""
        joint = self.conditional(at)
        noise = rng.standard_normal((len(joint.mean), count))
        coef = joint.mean[:, None] + linalg.solve_triangular(linalg.cholesky(joint.precision), noise)
        return coef, self.collapsed.draw(coef, at.noise, self.ratios(at), at.rho, rng)

    def means_and_draws(self, at: Variances, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Both, side by side. Residuals at the means alone are too small wherever an effect rests on few sales."""
        coef, effects = map(np.column_stack, zip(self.means(at), self.draws(at, count, rng), strict=True))
        return coef, effects

    @property
    def noise_ratio(self) -> float:
        return noise_ratio(self.collapsed.moments.n)


class Term(Protocol):
    """A part of the mean that is not linear in its parameters. It keeps its value in the rows' `offset`."""

    rows: SaleRows

    def refit(self, mode: Mode, at: Variances, coef: Array, effects: Array) -> tuple[Array, Array]:
        """Move to its best value, and give the unknowns as they follow."""


@dataclass(frozen=True)
class Prefit:
    mode: Mode
    tails: Tails | None = None
    settled: bool = True

    @classmethod
    def of(cls, regression: AreaEquations, priors: Priors, widely: bool = False, term: Term | None = None) -> Prefit:
        """Student-t errors, a noise formula and a nonlinear `term` enter by scoring: each round is Gaussian."""
        if regression.has_moments:
            return cls(Mode(regression, regression.collapsed, priors).search(widely=widely))
        rows, start = term.rows if term else SaleRows(regression), None
        collapsed, is_gaussian = rows.start(), regression.normal_errors and not (regression.design.noise.width or term)
        last, damping = np.zeros(1), np.ones(1)
        for count in range(_MOST_ROUNDS):
            mode = Mode(regression, collapsed, priors)
            origin = mode.step(start) if regression.sparse_scales else mode.search(start, widely and not count).best
            if start is None:
                start = mode.x
            else:
                # Among dozens of scales, one or two that the sales cannot tell apart may drift for long.
                move = (mode.x - start) / mode.unit
                if (is_gaussian or count > 3) and (np.abs(move).max() < 0.5 or move @ move < 0.15 * (len(move) - 12)):
                    return cls(mode, rows.tails)
                # A coordinate that reverses direction has overshot, so its steps are halved.
                damping = np.where(move * last < -0.5 * last**2, damping / 2, np.minimum(1.5 * damping, 1))
                start, last = start + damping * (mode.x - start), move
            if not is_gaussian:
                unknowns = mode.means_and_draws(origin, _DRAWS, np.random.default_rng(0))
                unknowns = term.refit(mode, origin, *unknowns) if term else unknowns
                collapsed = rows.scored(*unknowns, mode.best.noise, priors)
        return cls(mode, rows.tails, settled=False)
