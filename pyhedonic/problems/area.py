"""The area models: y = X beta + alpha[area] + error, with one of several forms for alpha."""

from dataclasses import asdict, dataclass, field
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from pyhedonic.algebra import chebyshev, multipliers
from pyhedonic.algebra.collapsed import Collapsed
from pyhedonic.algebra.effect_map import EffectMap
from pyhedonic.algebra.fields import SAR, Field
from pyhedonic.algebra.moments import Moments
from pyhedonic.algebra.moran import Eigenvectors
from pyhedonic.algebra.pull import Pull
from pyhedonic.algebra.sums import dependent_columns
from pyhedonic.arrays import Array, as_csr
from pyhedonic.errors import InputError
from pyhedonic.inputs.design import Design
from pyhedonic.priors import Beta, Gamma, HalfT, Priors
from pyhedonic.problems import marginal
from pyhedonic.problems.base import Axis, Draws, Inputs, Problem, normal_log_density, require_independent
from pyhedonic.problems.prefit import Mode, Prefit
from pyhedonic.problems.routes import Route, Variables, fill_alpha
from pyhedonic.stan import tuning
from pyhedonic.threads import serial_blas

# coefficient: (its dimension, and Stan's names for its length and its columns)
_BLOCKS = {
    "gamma": ("area_term", "M", "Z"),
    "theta": ("lag_term", "L", "WZ"),
    "delta": ("eigenvector", "V", "E"),
}


@dataclass(frozen=True)
class Effects:
    """The form of alpha beyond intercept + Z gamma."""

    random: bool = True  # whether there is a u
    spatial: Field | None = None  # how u is correlated
    filtered: bool = False  # whether the area terms pass through the spatial filter too
    lagged: list[str] | None = None  # the area terms that also enter as W Z
    eigenvectors: Eigenvectors | None = field(default=None, repr=False)
    shrunk: bool = False  # whether delta has estimated scales
    # Whether the program is hsar.stan but for its field and terms, so that Python may stand in for parts of it.
    shortcuts: bool = False


class AreaProblem(Problem):
    sampler_caches: ClassVar[tuple[str, ...]] = ("prefit",)

    def __init__(self, design: Design, priors: Priors | None, effects: Effects) -> None:
        self.effects = effects
        self.columns = {"gamma": pd.DataFrame(design.Z, columns=design.area_terms.names)}
        if effects.lagged is not None:
            lagged = design.graph @ self.columns["gamma"][effects.lagged].to_numpy()
            self.columns["theta"] = pd.DataFrame(lagged, columns=effects.lagged)
            both = np.c_[design.Z, lagged - lagged.mean(axis=0)]
            names = [*design.area_terms.names, *(f"the lag of {name}" for name in effects.lagged)]
            require_independent(both.T @ both, names, "areas")
        if vectors := effects.eigenvectors:
            self.columns["delta"] = pd.DataFrame(vectors.vectors, columns=vectors.names)
        self.area_columns = np.hstack([block.to_numpy(dtype=float) for block in self.columns.values()])
        super().__init__(design, priors)

    # ---- Before sampling

    def default_priors(self) -> dict[str, Any]:
        priors, effects = super().default_priors(), self.effects
        for name, block in self.columns.items():
            priors[name] = self.wide_normals(list(block.columns), block.std().to_numpy())
        if effects.random:
            priors["tau"] = HalfT(3, self.y_sd)
        if effects.spatial:
            priors["rho"] = Beta(1, 1)
        if effects.shrunk:
            # V unit-length vectors with coefficients of size omega add a variance of omega^2 V / J.
            scale = self.y_sd * np.sqrt(len(self.design.areas) / len(priors.pop("delta")))
            priors |= {"omega": HalfT(3, float(scale)), "kappa": Gamma(2, 2)}
        return priors

    def identified_moments(self) -> Moments:
        """The moments for likelihood methods, which have no priors: smooths count as fixed columns.

        A smooth's columns that repeat others, as one of `re`'s indicators does, are left out.
        """
        moments, M = self.moments, self.design.Z.shape[1]
        K = len(moments.x_mean)
        order = np.r_[K : K + M, :K]
        repeats = order[list(dependent_columns(moments.total_scatter(self.design.Z)[np.ix_(order, order)]))]
        return moments.only(np.setdiff1d(np.arange(K), repeats)) if len(repeats) else moments

    def collapse(self, moments: Moments) -> Collapsed:
        return Collapsed(moments, self.area_columns, self.effects.spatial, self.effects.filtered)

    @cached_property
    def collapsed(self) -> Collapsed:
        return self.collapse(self.moments)

    @cached_property
    def prefit(self) -> Prefit:
        return Prefit(Mode(self, self.collapsed))

    def inputs(self) -> Inputs:
        moments, effects = self.moments, self.effects
        inputs = super().inputs() | {
            "y_mean": lambda: moments.y_mean,
            "X_mean": lambda: moments.X_mean,
            "within": lambda: moments.within,
        }
        for name, block in self.columns.items():
            _, length, matrix = _BLOCKS[name]
            inputs |= {length: block.columns.__len__, matrix: partial(block.to_numpy, float)}
        if vectors := effects.eigenvectors:
            inputs["eigenvalue_ratio"] = lambda: np.abs(vectors.ratios)
        maps = ["P", "scale_map", "pooling", "coef_map"]
        if effects.shrunk:
            maps += ["shrinkage_map", "delta_estimate", "delta_information", "delta_blend"]
        if spatial := effects.spatial:
            graph, symbol = spatial.graph, spatial.symbol
            maps += ["rho_map", *EffectMap.INPUTS]
            inputs |= {
                symbol: lambda: as_csr(graph),
                f"{symbol}_links": lambda: graph.nnz,
                "eigenvalues": spatial.eigenvalues,
                "rho_bounds": lambda: np.array(spatial.bounds),
                "T": lambda: len(spatial.log_det_series),
                "log_det_series": lambda: spatial.log_det_series,
                "keep_alpha": lambda: 1,
            }
        elif (W := self.design.W) is not None:
            inputs |= {"W": lambda: as_csr(W), "W_links": lambda: W.nnz}
        return inputs | {name: partial(lambda name: self.prefit.inputs[name], name) for name in maps}

    def route(self) -> Route:
        (areas, terms), spatial = self.area_columns.shape, bool(self.effects.spatial)
        dimension = self.design.X.width + terms + 3 + areas * spatial
        settings = tuning.adapted(dimension, moves_effects=spatial)
        if not self.effects.shortcuts:
            return Route(settings)
        if self.prefit.loose and (integrated := marginal.route(self.prefit)):
            return integrated
        # Every digit of alpha_raw costs time. rho needs one more for each 9 that it starts with.
        settings["sig_figs"] = self.digits(of_sd=2, least=6 + int(abs(self.prefit.mode.x[2]) / 2.5))
        first_try = tuning.unadapted(dimension) if self.prefit.all_but_exact else {}
        return Route(settings, None, {"keep_alpha": 0}, self._with_alpha, ("alpha_raw",), first_try)

    def _with_alpha(self, variables: Variables, seed: int) -> Variables:
        def effects(draws: Variables, *_: int) -> Array:
            coef = [draws["alpha"][:0], *(draws[name] for name in ("beta", *self.columns) if name in draws)]
            return self.prefit.alpha(draws["alpha"], np.concatenate(coef), draws["sigma"], draws["tau"], draws["rho"])

        variables["alpha"] = variables.pop("alpha_raw")
        fill_alpha(variables["alpha"], variables, effects, cost=len(self.design.areas))
        return variables

    def axes(self) -> dict[str, Axis]:
        return super().axes() | {name: (_BLOCKS[name][0], list(b.columns)) for name, b in self.columns.items()}

    @property
    def state(self) -> dict[str, Any]:
        vectors = self.effects.eigenvectors
        return {"eigenvectors": asdict(vectors)} if vectors else {}

    @property
    def facts(self) -> list[str]:
        vectors = self.effects.eigenvectors
        return [f"{len(vectors.names)} of {vectors.candidates} candidate eigenvectors"] if vectors else []

    @property
    def latent_effects(self) -> tuple[Any, ...]:
        return super().latent_effects if self.effects.random else ()

    @property
    def spills(self) -> Array:
        return self.effects.filtered | np.isin(self.design.area_terms.names, self.effects.lagged or [])

    def delta_sd(self, omega: float, kappa: float) -> Array:
        assert self.effects.eigenvectors
        return omega * np.abs(self.effects.eigenvectors.ratios) ** kappa

    def draw_effects(self, values: Draws, rng: np.random.Generator) -> Array:
        """alpha from its prior, at one value of each parameter."""
        terms, spatial = self.area_columns @ self.area_coef(values), self.effects.spatial
        if not spatial:
            return values["intercept"] + terms + values.get("tau", 0) * rng.standard_normal(len(terms))
        if not spatial.bounds[0] < (rho := float(values["rho"])) < spatial.bounds[1]:
            raise InputError(f"rho is {rho}, and must lie strictly within {spatial.bounds}.")
        inside = terms * self.effects.filtered
        return values["intercept"] + terms - inside + spatial.draw(inside, float(values["tau"]), rho, rng)

    # ---- After sampling

    def area_coef(self, draws: Draws) -> Array:
        return np.concatenate([draws[name] for name in self.columns])

    def alpha_change(
        self, draws: Draws, shift: Array, terms: Array, shares: Array | None = None, direct: bool = False
    ) -> Array:
        """How alpha changes, with u held, when these columns of Z shift: by area, or averaged with `shares`.

        For each term that is (I - rho W)^-1 (gamma I + theta W) times its shift, which is gamma I plus
        (rho gamma + theta) (I - rho W)^-1 W. The `direct` change leaves out the other areas' shifts.
        """
        effects, names = self.effects, self.design.area_terms.names

        def averaged(values: Array) -> Array:
            return values if shares is None else (shares @ values)[None]

        change = averaged(shift) @ draws["gamma"][terms]
        for term, values in zip(terms, shift.T, strict=True):
            if not (self.spills[term] and values.any()):
                continue
            lagged = effects.lagged or []
            theta = draws["theta"][lagged.index(names[term])] if names[term] in lagged else 0
            if effects.filtered:
                assert isinstance(effects.spatial, SAR), "Only a SAR filters its terms."
                multiplier = multipliers.feedback if direct else multipliers.spillover
                spread = draws["rho"] * draws["gamma"][term] + theta
                change += spread * multiplier(effects.spatial, draws["rho"], values, shares)
            elif not direct:
                change += averaged(self.design.graph @ values)[:, None] * theta
        return change

    def split(self, draws: Draws) -> tuple[Array, Array]:
        """alpha less the mean outside any spatial filter, and the mean inside it."""
        terms = self.area_columns @ self.area_coef(draws)
        centred = draws["alpha"] - draws["intercept"]
        return (centred, terms) if self.effects.filtered else (centred - terms, np.zeros(1))

    def shift_prior(self, draws: Draws) -> tuple[Array, Array]:
        """Each effect's mean and variance given the other effects, the mean measured from its draw."""
        v, inside = self.split(draws)
        if not (spatial := self.effects.spatial):
            return -v, np.broadcast_to(draws["tau"] ** 2 if self.effects.random else 0.0, v.shape)
        diagonal = spatial.diagonal(draws["rho"])
        return -spatial.score(v, inside, draws["rho"]) / diagonal, draws["tau"] ** 2 / diagonal

    def _mean_residuals(self, draws: Draws) -> Array:
        moments = self.moments
        return moments.y_mean[:, None] - (moments.X_mean + moments.x_mean) @ draws["coef"] - draws["alpha"]

    def _pull(self, draws: Draws) -> Pull:
        P = np.outer(self.moments.n, draws["sigma"] ** -2)
        return Pull(P * self._mean_residuals(draws), P)

    def shift_posterior(self, draws: Draws) -> tuple[Array, Array]:
        mean, variance = self.by_draws(draws, lambda d: self._pull(d).posterior(*self.shift_prior(d)))
        return mean, variance

    def held_out_areas(self, draws: Draws, depth: int) -> Array:
        (squares,) = self.area_totals(draws, lambda residual, _: [np.square(residual, out=residual)])

        def held_out(d: Draws) -> Array:
            return self.area_log_lik(d) + self._pull(d).gain(*self.shift_prior(d))

        return self.by_draws({**draws, "squares": squares}, held_out)

    def conditional_deviance(self, draws: Draws) -> Array:
        moments = self.moments
        within = moments.within @ np.r_[-draws["coef"], np.ones((1, len(draws["sigma"])))]
        squares = np.sum(within**2, axis=0) + self.by_draws(draws, lambda d: moments.n @ self._mean_residuals(d) ** 2)
        return moments.count * np.log(2 * np.pi * draws["sigma"] ** 2) + squares / draws["sigma"] ** 2

    def _effects_deviance(self, draws: Draws) -> Array:
        v, inside = self.split(draws)
        if not (spatial := self.effects.spatial):
            return -2 * normal_log_density(v, draws["tau"] ** 2).sum(axis=0)
        squares = np.einsum("js,js->s", *spatial.halves(v, inside, draws["rho"]))
        constant = len(v) * np.log(2 * np.pi * draws["tau"] ** 2) - 2 * spatial.log_det(draws["rho"])
        return constant + squares / draws["tau"] ** 2

    def marginal_deviance(self, draws: Draws) -> Array:
        if not (spatial := self.effects.spatial):
            gain = self.by_draws(draws, lambda d: self._pull(d).gain(*self.shift_prior(d)).sum(axis=0))
            return self.conditional_deviance(draws) - 2 * gain
        # A sparse factorisation a draw would be slow, so interpolate over the draws' tau / sigma and rho.
        level = draws["intercept"] + self.moments.x_mean @ draws["coef"]
        coef, ratio = np.r_[draws["coef"], self.area_coef(draws), level[None]], draws["tau"] / draws["sigma"]
        knee = np.median(ratio) / 8
        spans = chebyshev.Span(np.arcsinh(ratio / knee)), chebyshev.Span(spatial.logit(draws["rho"]))

        def deviance(a: float, b: float) -> Array:
            reduction = self.collapsed.at(knee * np.sinh(spans[0].point(a)), spatial.rho_at(spans[1].point(b)))
            return reduction.deviance(coef, draws["sigma"])

        with serial_blas():
            terms = chebyshev.series(deviance, [9, 9], 0.01)
        return np.einsum("abs,sa,sb->s", terms, *map(chebyshev.Span.basis, spans, terms.shape))

    def deviances(self, draws: Draws) -> dict[str, Array]:
        conditional = self.conditional_deviance(draws)
        effects = self.by_draws(draws, self._effects_deviance) if self.effects.random else 0
        return {
            "conditional": conditional,
            "complete": conditional + effects,
            "marginal": self.marginal_deviance(draws),
        }

    def effects_elsewhere(self, draws: Draws, units: Array, terms: Array) -> tuple[Array, Array]:
        variance = draws["tau"] ** 2 if self.effects.random else np.zeros_like(draws["sigma"])
        return draws["intercept"] + terms @ draws["gamma"], variance[None]

    def effect_parts(self, draws: Draws) -> dict[str, Array]:
        v, inside = self.split(draws)
        parts = {"filter": self.columns["delta"].to_numpy(float) @ draws["delta"]} if "delta" in self.columns else {}
        if spatial := self.effects.spatial:
            return {"u": spatial.halves(v, inside, draws["rho"])[0]}
        return parts | ({"u": v} if self.effects.random else {})
