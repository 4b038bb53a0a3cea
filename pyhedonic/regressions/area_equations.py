"""The area models: y = X beta + alpha[area] + error, with one of several forms for alpha."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from pyhedonic.algebra import multipliers
from pyhedonic.algebra.collapsed import Block, Collapsed
from pyhedonic.algebra.fields import SAR, Independent, Spatial
from pyhedonic.algebra.moments import Moments
from pyhedonic.algebra.moran import Eigenvectors
from pyhedonic.algebra.sums import dependent_columns
from pyhedonic.arrays import Array, Rows
from pyhedonic.errors import InputError
from pyhedonic.inputs.design import Design
from pyhedonic.inputs.terms import TermMatrix
from pyhedonic.priors import Beta, Gamma, HalfT, Normal, Priors, as_array
from pyhedonic.regressions.base import NOISE_PREFIX, Axis, Draws, Regression, require_independent
from pyhedonic.regressions.routes import Variables

# coefficient: (its dimension, and Stan's names for its length and its columns)
COLUMNS = {
    "gamma": ("area_term", "M", "Z"),
    "theta": ("lag_term", "L", "WZ"),
    "delta": ("eigenvector", "V", "E"),
}
# For Student-t errors, the mean and covariance of the coordinates that `skew_t.unpacked` takes.
Tails = tuple[Array, Array]


@dataclass(frozen=True)
class Scores:
    """The errors' log density as a Gaussian one, averaged over the uncertainty of each residual.

    The working `residuals` have the variance noise^2 / `weights`. `spread` is the slope in a sale's log scale, and
    `information` is Fisher's for that.
    """

    residuals: Array
    weights: Array
    spread: Array
    information: float
    tails: Tails | None = None


@dataclass(frozen=True)
class Effects:
    """The form of alpha beyond intercept + Z gamma."""

    random: bool = True  # whether there is a u
    spatial: Spatial | None = None  # how u is correlated
    filtered: bool = False  # whether the area terms pass through the spatial filter too
    lagged: list[str] | None = None  # the area terms that also enter as W Z
    eigenvectors: Eigenvectors | None = field(default=None, repr=False)
    shrunk: bool = False  # whether delta has estimated scales


class AreaEquations(Regression):
    """An area model's priors and blocks, and its equations. `AreaCriteria` and `AreaRegression` build on it."""

    summaries = (*Regression.summaries, "noise_centre")

    def __init__(self, design: Design, priors: Priors | None, effects: Effects) -> None:
        self.effects = effects
        # A flood model has no area terms, and its gamma is another.
        self.columns = {} if self.bands else {"gamma": pd.DataFrame(design.Z, columns=design.area_terms.names)}
        if effects.lagged is not None:
            lagged = design.graph @ self.columns["gamma"][effects.lagged].to_numpy()
            self.columns["theta"] = pd.DataFrame(lagged, columns=effects.lagged)
            both = np.c_[design.Z, lagged - lagged.mean(axis=0)]
            names = [*design.area_terms.names, *(f"the lag of {name}" for name in effects.lagged)]
            require_independent(both.T @ both, names, "areas")
        if vectors := effects.eigenvectors:
            self.columns["delta"] = pd.DataFrame(vectors.vectors, columns=vectors.names)
        self.area_columns = np.hstack([design.Z[:, :0], *(block.to_numpy(float) for block in self.columns.values())])
        areas = design.areas
        # For each outer level, each area's unit.
        self.outer = [areas.units(depth)[0] for depth in range(len(areas.levels) - 1)]
        self.blocks = [Block(sparse.eye_array(u[-1] + 1, format="csr")[u], Independent(u[-1] + 1)) for u in self.outer]
        if effects.random:
            self.blocks.append(
                Block(sparse.eye_array(len(areas), format="csr"), effects.spatial or Independent(len(areas)))
            )
        super().__init__(design, priors)

    @cached_property
    def noise_moments(self) -> Moments:
        design, noise = self.design, self.design.noise.dense
        moments = Moments.of(noise, design.y, np.zeros_like(design.area), design.order, 1)
        free = np.flatnonzero(~noise.penalties.any(axis=1))
        names = np.array([*noise.names, *noise.basis_names], dtype=object)
        require_independent(moments.scatter[np.ix_(free, free)], list(names[free]), "sales, in `noise`")
        return moments

    @cached_property
    def noise_centre(self) -> Array:
        return self.noise_moments.x_mean if self.design.noise.dense.width else np.zeros(0)

    @cached_property
    def noise_penalty(self) -> Array:
        penalty = self.design.noise.penalties.add_prefix(NOISE_PREFIX)
        return penalty.reindex(columns=list(self.scales), fill_value=0.0).to_numpy()

    def noise_prior_of(self, priors: Priors) -> tuple[Array, Array]:
        """As `sale_prior_of`, for the dense columns of the noise formula."""
        mean, sd = as_array(priors["noise_beta"])
        bases = len(self.noise_penalty) - len(mean)
        precision = np.where(self.noise_penalty.any(axis=1), 0, np.r_[sd, np.ones(bases)] ** -2)
        return np.r_[mean, np.zeros(bases)], precision

    @cached_property
    def sparse_scales(self) -> dict[str, int]:
        """The count of `term_effects` under each of their scales."""
        noise = self.design.noise.sparse_scales
        return self.design.X.sparse_scales | {NOISE_PREFIX + name: size for name, size in noise.items()}

    @cached_property
    def block_scales(self) -> Array:
        """Where those are in `smooth_sd`."""
        return pd.Index(list(self.scales)).get_indexer(list(self.sparse_scales))

    @property
    def effect_scales(self) -> Array:
        return np.repeat(self.block_scales, list(self.sparse_scales.values())).astype(int)

    @property
    def is_sale_level(self) -> bool:
        """Whether sums by area are too little for its likelihood, even under normal errors."""
        return bool(self.design.X.sparse_smooths or self.design.noise.width)

    @property
    def has_moments(self) -> bool:
        """Whether the sales enter the likelihood only by their moments."""
        return self.normal_errors and not self.is_sale_level

    @cached_property
    def is_thin(self) -> bool:
        """Whether most sales have an area or a level to themselves, so that the noise trades with those effects."""
        levels = (len(smooth.keep) for smooth, _ in self.design.X.pooled if smooth.state["kind"] == "levels")
        sold = int(np.count_nonzero(self.moments.n)) if self.effects.random else 0
        return max([sold, *levels]) > 0.6 * len(self.design.y)

    def default_priors(self) -> dict[str, Any]:
        priors, effects = super().default_priors(), self.effects
        for name, block in self.columns.items():
            priors[name] = self.wide_normals(list(block.columns), block.std().to_numpy())
        names = self.design.noise.names
        sds = np.sqrt(np.diag(self.noise_moments.scatter) / (len(self.design.y) - 1)).tolist() if names else []
        priors["noise_beta"] = {name: Normal(0.0, 1 / sd) for name, sd in zip(names, sds, strict=False)}
        priors["tau_outer"] = dict.fromkeys(self.design.areas.levels[:-1], HalfT(3, self.y_sd))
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

    @cached_property
    def collapsed(self) -> Collapsed:
        return Collapsed(self.moments, self.area_columns, self.blocks, self.effects.filtered)

    def scores(self, mean: Array, deviations: Array, priors: Priors, start: Tails | None) -> Scores:
        """From the residuals' means, and some draws of their deviations from those."""
        squares = mean**2 + np.mean(deviations**2, axis=1)
        return Scores(mean, np.ones(len(mean)), squares / squares.mean() - 1, 2.0)

    def named(self, coef: Array, effects: Array) -> Variables:
        """The pre-fit's coefficients and effects, a column a draw, under their names in Stan and for centred X."""
        design, widths = self.design, [block.shape[1] for block in self.columns.values()]
        beta, noise, *parts, intercept = np.split(
            coef, np.cumsum([design.X.dense.width, design.noise.dense.width, *widths])
        )
        terms, effects = np.split(effects, [sum(self.sparse_scales.values())])
        intercept = intercept + design.X.sparse_mean @ terms[: len(design.X.sparse_mean)]
        outer = effects[: sum(block.size for block in self.blocks[: len(self.outer)])]
        alpha = self.collapsed.alpha(np.concatenate([beta, *parts, intercept]), effects)
        named = {"beta": beta, "noise_beta": noise, "term_effects": terms} | dict(zip(self.columns, parts, strict=True))
        return named | {"intercept": intercept[0], "u_outer": outer, "alpha": alpha}

    def axes(self) -> dict[str, Axis]:
        areas = self.design.areas
        own: dict[str, Axis] = {
            "u_outer": ("outer_area", areas.outer_labels),
            "tau_outer": ("level", areas.levels[:-1]),
            "noise_beta": ("noise_term", self.design.noise.names),
            "noise_smooth_coef": ("noise_basis", self.design.noise.basis_names),
        }
        return super().axes() | own | {name: (COLUMNS[name][0], list(b.columns)) for name, b in self.columns.items()}

    @property
    def state(self) -> dict[str, Any]:
        vectors = self.effects.eigenvectors
        return {"eigenvectors": asdict(vectors)} if vectors else {}

    @property
    def facts(self) -> list[str]:
        vectors = self.effects.eigenvectors
        chosen = [f"{len(vectors.names)} of {vectors.candidates} candidate eigenvectors"] if vectors else []
        noise = [f"noise by {' + '.join(map(':'.join, terms))}"] if (terms := self.design.formula.noise.terms) else []
        errors = {("nu",): ["Student-t errors"], ("nu", "skew"): ["skewed Student-t errors"]}.get(self.shape_names, [])
        return super().facts + chosen + errors + noise

    @property
    def latent_effects(self) -> tuple[Any, ...]:
        if self.effects.random:
            return super().latent_effects
        return (tuple(self.design.areas.outer_labels),) if self.outer else ()

    @property
    def latent_count(self) -> int:
        return sum(block.size for block in self.blocks)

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
        inside = terms if self.effects.filtered else np.zeros_like(terms)
        return values["intercept"] + terms - inside + spatial.draw(inside, float(values["tau"]), rho, rng)

    def prior_draws(self, count: int, rng: np.random.Generator) -> dict[str, Array]:
        draws = super().prior_draws(count, rng)
        if spatial := self.effects.spatial:
            draws["rho"] = spatial.bounds[0] + np.ptp(spatial.bounds) * draws["rho"].clip(1e-9, 1 - 1e-9)
        mean, precision = self.noise_prior_of(self.priors)
        sd = (precision[:, None] + self.noise_penalty @ draws["smooth_sd"] ** -2) ** -0.5
        draws["noise_beta"] = mean[:, None] + sd * rng.standard_normal(sd.shape)
        draws["term_effects"] = rng.normal(0, draws["smooth_sd"][self.effect_scales])
        if self.effects.shrunk:
            sd = np.column_stack([*map(self.delta_sd, draws["omega"], draws["kappa"], strict=False)])
            draws["delta"] = sd * rng.standard_normal(sd.shape)
        each = ({name: values[..., k] for name, values in draws.items()} for k in range(count))
        alpha, outer = np.column_stack([self.draw_effects(values, rng) for values in each]), [np.zeros((0, count))]
        for block, tau in zip(self.blocks, draws["tau_outer"], strict=False):
            outer.append(tau * rng.standard_normal((block.size, count)))
            alpha += block.columns @ outer[-1]
        return draws | {"alpha": alpha, "u_outer": np.concatenate(outer)}

    # ---- After sampling

    def prior_arguments(self, draws: Draws) -> dict[str, Array]:
        arguments, spatial = super().prior_arguments(draws), self.effects.spatial
        return arguments | ({"rho": special.expit(spatial.logit(draws["rho"]))} if spatial else {})

    def log_spread(self, draws: Draws, noise: TermMatrix, rows: Rows) -> Array | None:
        if not noise.width:
            return None
        coef, mean = draws["noise_coef"], self.noise_centre
        return noise.times(rows, coef) - mean @ coef[: len(mean)]

    def area_coef(self, draws: Draws) -> Array:
        return np.concatenate([np.zeros((0, *np.shape(draws["intercept"]))), *(draws[name] for name in self.columns)])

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

    def _outer_effects(self, draws: Draws) -> list[Array]:
        return np.split(draws["u_outer"], np.cumsum([units[-1] + 1 for units in self.outer], dtype=int))[:-1]

    def split(self, draws: Draws) -> tuple[Array, Array]:
        """alpha less its outer levels and the mean outside any spatial filter, and the mean inside it."""
        terms = self.area_columns @ self.area_coef(draws)
        centred = draws["alpha"] - draws["intercept"]
        for block, effects in zip(self.blocks, self._outer_effects(draws), strict=False):
            centred -= block.columns @ effects
        return (centred, terms) if self.effects.filtered else (centred - terms, np.zeros(1))

    def effects_elsewhere(self, draws: Draws, units: Array, terms: Array) -> tuple[Array, Array]:
        variance = draws["tau"] ** 2 if self.effects.random else np.zeros_like(draws["sigma"])
        mean = draws["intercept"] + terms @ self.area_coef(draws)[: terms.shape[1]]
        for unit, effects in zip(units.T, self._outer_effects(draws), strict=False):
            mean[unit >= 0] += effects[unit[unit >= 0]]
        return mean, np.vstack([draws["tau_outer"] ** 2, variance])

    def effect_parts(self, draws: Draws) -> dict[str, Array]:
        v, inside = self.split(draws)
        parts = {"filter": self.columns["delta"].to_numpy(float) @ draws["delta"]} if "delta" in self.columns else {}
        for level, unit, effects in zip(self.design.areas.levels, self.outer, self._outer_effects(draws), strict=False):
            parts[f"u_{level}"] = effects[unit]
        if spatial := self.effects.spatial:
            return parts | {"u": spatial.quadratic_factors(v, inside, draws["rho"])[0]}
        return parts | ({"u": v} if self.effects.random else {})
