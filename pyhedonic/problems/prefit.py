"""The pre-fit of an area model: the mode of its variance parameters, with all Gaussian unknowns integrated out."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy import linalg, special

from pyhedonic.algebra import modes
from pyhedonic.algebra.collapsed import Collapsed, Conditional, Reduction
from pyhedonic.algebra.sums import noise_ratio
from pyhedonic.arrays import Array
from pyhedonic.priors import Priors, as_array, listed, scale_log_prior
from pyhedonic.problems.area_equations import AreaEquations

# Places in the search's coordinates: log noise, log(tau / noise), logit rho, and then the logs of the other scales.
NOISE, RATIO, RHO, OTHERS = 0, 1, 2, slice(3, None)
_ROUNDS = 5  # of Fisher scoring, for errors that are not normal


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

    def __init__(
        self, problem: AreaEquations, collapsed: Collapsed, priors: Priors, near: "Mode | None", widely: bool
    ) -> None:
        """The search starts `near` an earlier mode, or else from a rough guess and, to search `widely`, around that."""
        self.problem, self.collapsed, self.effects, self.priors = problem, collapsed, problem.effects, priors
        self._reduce = lru_cache(maxsize=8)(collapsed.at)
        names = [name for name in ("tau_outer", "smooth_sd", "omega", "kappa") if name in priors]
        self.sizes = {name: len(listed(priors, name)) for name in names}
        blocks = [as_array(priors[name]) for name in problem.columns if name in priors]
        self._area_prior = np.hstack([*blocks, as_array(priors["intercept"])[:, None]])
        self._sale_prior = problem.sale_prior_of(priors)
        guesses = {"omega": problem.residual_sd, "kappa": 1}
        others = [guesses.get(name, problem.residual_sd / 2) for name, size in self.sizes.items() for _ in range(size)]
        self.used = np.r_[True, self.effects.random, bool(self.effects.spatial), np.ones(len(others), dtype=bool)]
        sold, count = np.count_nonzero(collapsed.moments.n), collapsed.moments.count
        unit = np.r_[(2 * count) ** -0.5, sold**-0.5, min(1, 4 * sold**-0.5), np.full(len(others), 0.4)]
        reach, place = np.r_[20, 14, 12, np.full(len(others), 8)], np.eye(len(unit))[:, self.used]
        starts = [near.x if near else np.r_[np.log([problem.sale_noise, 0.5]), 1.0, np.log(others)]]
        if widely:  # a prior far from the data gives a mode for each parameter that could take up the gap
            moves = np.diag(np.r_[2, 4, 6, np.full(len(others), 4)])[: 3 + self.sizes["tau_outer"]]
            starts += list(starts[0] + moves[self.used[: len(moves)]])
        found = [modes.find_mode(lambda x: self.energy(place @ x), *np.array([s, unit, reach]) @ place) for s in starts]
        x, covariance = min(found, key=lambda mode: self.energy(place @ mode[0]) - np.linalg.slogdet(mode[1])[1] / 2)
        self.x, self.covariance = place @ x, place @ covariance @ place.T
        self.best, self.sd = self.variances(self.x), np.sqrt(np.diag(self.covariance))

    def variances(self, x: Array) -> Variances:
        values, rho = np.exp(x), spatial.rho_at(x[RHO]) if (spatial := self.effects.spatial) else 0.0
        scales = dict(zip(self.sizes, np.split(values[OTHERS], np.cumsum(list(self.sizes.values()))), strict=False))
        return Variances(values[NOISE], values[NOISE] * values[RATIO] * self.effects.random, rho, scales)

    def ratios(self, at: Variances) -> tuple[float, ...]:
        """Each block's scale over the noise, rounded so that a change of noise alone needs no new factorisation."""
        scales = [*at.scales["tau_outer"], *[at.tau] * self.effects.random]
        return tuple(float(f"{scale / at.noise:.13g}") for scale in scales)

    def reduce(self, at: Variances) -> Reduction:
        return self._reduce(self.ratios(at), at.rho)

    def prior(self, at: Variances) -> tuple[Array, Array]:
        """The means and precisions of all the coefficients."""
        mean, sd = self._area_prior
        if self.effects.shrunk:
            shrunk = self.problem.delta_sd(at.scales["omega"][0], min(at.scales["kappa"][0], 15))
            mean, sd = np.r_[mean[:-1], 0 * shrunk, mean[-1]], np.r_[sd[:-1], shrunk, sd[-1]]
        precision = self._sale_prior[1] + self.problem.penalties(at.scales["smooth_sd"])
        return np.r_[self._sale_prior[0], mean], np.r_[precision, sd**-2]

    def conditional(self, at: Variances) -> Conditional:
        return self.reduce(at).condition(at.noise, *self.prior(at))

    def energy(self, x: Array) -> float:
        at = self.variances(x)
        log_prior = scale_log_prior(self.priors, {"sigma": [at.noise], "tau": [at.tau]} | at.scales)
        if self.effects.spatial:
            share = special.expit(x[RHO])
            log_prior += listed(self.priors, "rho")[0].log_density(share) + np.log(share * (1 - share))
        return float(self.conditional(at).deviance / 2 - log_prior)

    @cached_property
    def profiles(self) -> list[tuple[Array, Array]]:
        """For each of the other scales: values, evenly spaced in the log, and their probabilities with the rest held.

        The curvature at the mode says little of a scale that has a long tail, or that may be zero.
        """
        found = []
        for k in range(len(self.x))[OTHERS]:
            steps = min(self.sd[k], 0.7) * np.arange(-8, 6)
            energies = np.array([self._energy_or_infinity(self.x + step * np.eye(len(self.x))[k]) for step in steps])
            found.append((np.exp(self.x[k] + steps), special.softmax(-energies)))
        return found

    def _energy_or_infinity(self, x: Array) -> float:
        try:
            return self.energy(x)
        except np.linalg.LinAlgError:
            return np.inf

    def means(self) -> tuple[Array, Array]:
        """The coefficients and the effects, at the mode."""
        coef, reduction = self.conditional(self.best).mean, self.reduce(self.best)
        return coef, reduction.effects @ reduction.contrast(coef)

    def draws(self, at: Variances, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """The same, drawn from their conditional: a column a draw."""
        joint = self.conditional(at)
        noise = rng.standard_normal((len(joint.mean), count))
        coef = joint.mean[:, None] + linalg.solve_triangular(linalg.cholesky(joint.precision), noise)
        return coef, self.collapsed.draw(coef, at.noise, self.ratios(at), at.rho, rng)

    @property
    def noise_ratio(self) -> float:
        return noise_ratio(self.collapsed.moments.n)


@dataclass(frozen=True)
class Prefit:
    """For Student-t errors, `tails` is the mean and covariance of log noise and log(nu - 1)."""

    mode: Mode
    tails: tuple[Array, Array] | None = None

    @classmethod
    def of(cls, problem: AreaEquations, priors: Priors, widely: bool = False) -> "Prefit":
        """Other errors than normal ones enter by Fisher scoring: each round is Gaussian, in a working response."""
        mode, tails, rng = Mode(problem, problem.collapsed, priors, None, widely), None, np.random.default_rng(0)
        design, K = problem.design, problem.design.X.width
        for _ in range(0 if problem.normal_errors else _ROUNDS):
            # Residuals at the means are too small where an area has few sales, so the tails are fitted at a draw.
            coef, effects = map(np.column_stack, zip(mode.means(), mode.draws(mode.best, 1, rng), strict=True))
            alpha = mode.collapsed.alpha(coef, effects) - problem.moments.x_mean @ coef[:K]
            residuals = design.y[:, None] - design.X @ coef[:K] - alpha[design.area]
            working, tails = problem.working_response(residuals[:, 0], residuals[:, 1], priors, tails)
            mode = Mode(problem, problem.collapse(problem.moments_of(working)), priors, mode, False)
        return cls(mode, tails)
