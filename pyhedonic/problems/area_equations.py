"""The area models: y = X beta + alpha[area] + error, with one of several forms for alpha."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from pyhedonic.algebra import chebyshev, multipliers
from pyhedonic.algebra.collapsed import Block, Collapsed
from pyhedonic.algebra.fields import SAR, Independent, Spatial
from pyhedonic.algebra.moments import Moments
from pyhedonic.algebra.moran import Eigenvectors
from pyhedonic.algebra.pull import Pull
from pyhedonic.algebra.sums import dependent_columns
from pyhedonic.arrays import Array, Rows, run_starts
from pyhedonic.errors import InputError
from pyhedonic.inputs.design import Design
from pyhedonic.inputs.terms import TermMatrix
from pyhedonic.limits import require_within
from pyhedonic.priors import Beta, Gamma, HalfT, Normal, Priors, as_array
from pyhedonic.problems import held_out
from pyhedonic.problems.base import NOISE_PREFIX, Axis, Draws, Problem, normal_log_density, require_independent
from pyhedonic.problems.routes import Variables
from pyhedonic.threads import in_threads, serial_blas

# coefficient: (its dimension, and Stan's names for its length and its columns)
COLUMNS = {
    "gamma": ("area_term", "M", "Z"),
    "theta": ("lag_term", "L", "WZ"),
    "delta": ("eigenvector", "V", "E"),
}
# For Student-t errors, the mean and covariance of log noise and log(nu - 1).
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


class AreaEquations(Problem):
    """An area model's priors and blocks, and all that follows from its draws. `AreaProblem` adds how it is sampled."""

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
        moments = Moments.of(noise, design.y, 0 * design.area, design.order, 1)
        free = np.flatnonzero(~noise.penalties.any(axis=1))
        names = np.array([*noise.names, *noise.basis_names], dtype=object)
        require_independent(moments.scatter[np.ix_(free, free)], list(names[free]), "sales, in `noise`")
        return moments

    @cached_property
    def noise_penalty(self) -> Array:
        penalty = self.design.noise.penalties.add_prefix(NOISE_PREFIX)
        return penalty.reindex(columns=list(self.scales), fill_value=0.0).to_numpy()

    def noise_prior_of(self, priors: Priors) -> tuple[Array, Array]:
        """As `sale_prior_of`, for the dense columns of the noise formula."""
        mean, sd = as_array(priors["noise_beta"])
        bases = np.ones(len(self.noise_penalty) - len(mean))
        return np.r_[mean, 0 * bases], np.r_[sd, bases] ** -2 * ~self.noise_penalty.any(axis=1)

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
        beta, noise, *parts, level = np.split(
            coef, np.cumsum([design.X.dense.width, design.noise.dense.width, *widths])
        )
        terms, effects = np.split(effects, [sum(self.sparse_scales.values())])
        level = level + design.X.sparse_mean @ terms[: len(design.X.sparse_mean)]
        outer = effects[: sum(block.size for block in self.blocks[: len(self.outer)])]
        alpha = self.collapsed.alpha(np.concatenate([beta, *parts, level]), effects)
        named = {"beta": beta, "noise_beta": noise, "term_effects": terms} | dict(zip(self.columns, parts, strict=True))
        return named | {"intercept": level[0], "u_outer": outer, "alpha": alpha}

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
        return super().facts + chosen + ([] if self.normal_errors else ["Student-t errors"]) + noise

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
        inside = terms * self.effects.filtered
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
            sd = np.column_stack([*map(self.delta_sd, draws["omega"], draws["kappa"])])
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
        coef, mean = draws["noise_coef"], self.noise_moments.x_mean
        return noise.times(rows, coef) - mean @ coef[: len(mean)]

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

    def _outer_effects(self, draws: Draws) -> list[Array]:
        return [draws["u_outer"][span] for span in self.collapsed.spans[: len(self.outer)]]

    def split(self, draws: Draws) -> tuple[Array, Array]:
        """alpha less its outer levels and the mean outside any spatial filter, and the mean inside it."""
        terms = self.area_columns @ self.area_coef(draws)
        centred = draws["alpha"] - draws["intercept"]
        for block, effects in zip(self.blocks, self._outer_effects(draws), strict=False):
            centred -= block.columns @ effects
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

    def _with_sums(self, draws: Draws) -> Draws:
        """The draws, and by area the `log_lik` and, if the moments cannot give it, the `_pull`."""

        def terms(residual: Array, _: object, local: Draws) -> list[Array]:
            precision = np.broadcast_to(local["sigma"] ** -2, residual.shape)
            pull = [residual * precision, precision] if self.is_sale_level else []
            return [self.error_log_density(residual, local), *pull]

        return {**draws, **dict(zip(("log_lik", "h", "P"), self.area_totals(draws, terms), strict=False))}

    def _pull(self, draws: Draws) -> Pull:
        if self.is_sale_level:
            return Pull(draws["h"], draws["P"])
        P = np.outer(self.moments.n, draws["sigma"] ** -2)
        return Pull(P * self._mean_residuals(draws), P)

    def groupings(self, draws: Draws) -> list[held_out.Grouping]:
        if not self.effects.random:
            return list(held_out.of_terms(self, draws))
        (mean, variance), area = self.by_draws(draws, self.shift_prior), self.design.area
        own = held_out.Grouping(area, np.ones(len(area)), variance.mean(axis=1), lambda j: (mean[j], variance[j]), 0.01)
        return [own, *held_out.of_terms(self, draws)]

    def held_out_sales(self, draws: Draws) -> Iterator[Callable[[], tuple[Array, Array]]]:
        if not (self.is_sale_level or self.design.X.pooled):
            return super().held_out_sales(draws)

        def integrate(residual: Array, weight: Array, unit: Array, prior: tuple[Array, Array], local: Draws) -> Array:
            variance = local["sigma"] ** 2
            h, P = weight * residual / variance, weight**2 / variance
            others = Pull(*(np.add.reduceat(own, run_starts(unit))[unit] - own for own in (h, P)))
            shift, spread = others.posterior(*(v if len(v) == 1 else v[unit] for v in prior))
            return normal_log_density(residual - weight * shift, variance + weight**2 * spread)

        return held_out.jobs(self, draws, self.groupings(draws), integrate, 1 << 19)

    def shift_posterior(self, draws: Draws) -> tuple[Array, Array]:
        mean, variance = self.by_draws(draws, lambda d: self._pull(d).posterior(*self.shift_prior(d)))
        return mean, variance

    def held_out_areas(self, draws: Draws, depth: int) -> Array:
        def area_held_out(d: Draws) -> Array:
            return d["log_lik"] + self._pull(d).gain(*self.shift_prior(d))

        def unit_held_out(d: Draws) -> Array:
            areas = np.split(np.arange(len(self.design.areas)), np.flatnonzero(np.diff(self.outer[depth])) + 1)
            pull, (v, inside) = self._pull(d), self.split(d)
            score = self.blocks[-1].field.score(v, inside, d.get("rho", 0.0)) if self.effects.random else v
            return np.array([d["log_lik"][own].sum(0) + self._unit_gain(d, depth, own, pull, score) for own in areas])

        return self.by_draws(self._with_sums(draws), area_held_out if depth == len(self.outer) else unit_held_out)

    def _unit_gain(self, draws: Draws, depth: int, areas: Array, pull: Pull, score: Array) -> Array:
        """`Pull.gain` for the joint shift of an outer unit's areas, as every effect within the unit is drawn anew."""
        require_within("areas in a unit that LOO leaves out", len(areas))
        mean, covariance = np.zeros((len(draws["sigma"]), len(areas), 1)), 0.0
        for k, effects in list(enumerate(self._outer_effects(draws)))[depth:]:
            units = self.outer[k][areas]
            mean -= effects[units].T[..., None]
            covariance += np.multiply.outer(draws["tau_outer"][k] ** 2, np.equal.outer(units, units))
        if self.effects.random:
            rho, pieces = draws.get("rho", np.zeros(1)), self.blocks[-1].field.pieces
            inverse = np.linalg.inv(
                sum(np.multiply.outer(rho**k, p[areas][:, areas].toarray()) for k, p in enumerate(pieces))
            )
            mean -= inverse @ score[areas].T[..., None]
            covariance += draws["tau"][:, None, None] ** 2 * inverse
        h, P = pull.h[areas].T[..., None], pull.P[areas].T[..., None]
        inflation, left = np.eye(len(areas)) + covariance * P.swapaxes(1, 2), h - P * mean
        squares = left * np.linalg.solve(inflation, covariance @ left) + (2 * h - P * mean) * mean
        return 0.5 * (squares.sum(axis=(1, 2)) - np.linalg.slogdet(inflation)[1])

    def conditional_deviance(self, draws: Draws) -> Array:
        if not self.has_moments:
            return -2 * sum(in_threads(lambda rows: self.log_lik(draws, rows).sum(axis=0), self.sale_blocks(draws)))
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

    def _gain(self, draws: Draws) -> Array:
        """What integrating out every block of area effects adds to the log likelihood."""
        collapsed, pull = self.collapsed, self._pull(draws)
        if collapsed.is_diagonal:
            return pull.gain(*self.shift_prior(draws)).sum(axis=0)
        scales, rho = [*draws["tau_outer"]], draws.get("rho", 0 * draws["sigma"])
        scores = [effects / tau**2 for effects, tau in zip(self._outer_effects(draws), scales, strict=True)]
        if self.effects.random:
            scales.append(draws["tau"])
            scores.append(self.blocks[-1].field.score(*self.split(draws), rho) / draws["tau"] ** 2)
        force, (pencil, products) = collapsed.A.T @ pull.h - np.concatenate(scores), collapsed.reweighted
        weights = np.array(collapsed.weights(scales, rho))[1:]

        def integral(k: int) -> float:
            factor = pencil.factor(0, *weights[:, k], added=products @ pull.P[:, k])
            return float(force[:, k] @ factor.solve(force[:, k]) - factor.log_det() + len(force) * np.log(2 * np.pi))

        return self.log_effects(draws) + np.array(list(in_threads(integral, range(len(rho))))) / 2

    def marginal_deviance(self, draws: Draws, conditional: Array) -> Array:
        if self.collapsed.is_diagonal or self.outer or self.is_sale_level:
            return conditional - 2 * self.by_draws(draws, self._gain)
        level = draws["intercept"] + self.moments.x_mean @ draws["coef"]
        coef, ratio = np.r_[draws["coef"], self.area_coef(draws), level[None]], draws["tau"] / draws["sigma"]
        # A sparse factorisation a draw is slow, so with one block, interpolate over the draws' tau / sigma and rho.
        spatial = self.blocks[0].field
        knee = np.median(ratio) / 8
        spans = chebyshev.Span(np.arcsinh(ratio / knee)), chebyshev.Span(spatial.logit(draws["rho"]))

        def deviance(a: float, b: float) -> Array:
            reduction = self.collapsed.at([knee * np.sinh(spans[0].point(a))], spatial.rho_at(spans[1].point(b)))
            return reduction.deviance(coef, draws["sigma"])

        with serial_blas():
            terms = chebyshev.series(deviance, [9, 9], 0.01)
        return np.einsum("abs,sa,sb->s", terms, *map(chebyshev.Span.basis, spans, terms.shape))

    def log_effects(self, draws: Draws) -> Array:
        total = -self.by_draws(draws, self._effects_deviance) / 2 if self.effects.random else 0 * draws["sigma"]
        for units, tau in zip(self._outer_effects(draws), draws["tau_outer"], strict=True):
            total += normal_log_density(units, tau**2).sum(axis=0)
        return total

    def deviances(self, draws: Draws) -> dict[str, Array]:
        if self.is_sale_level and self.normal_errors:
            draws = self._with_sums(draws)
        conditional = -2 * draws["log_lik"].sum(axis=0) if "log_lik" in draws else self.conditional_deviance(draws)
        return {
            "conditional": conditional,
            "complete": conditional - 2 * self.log_effects(draws),
            "marginal": self.marginal_deviance(draws, conditional) if self.normal_errors else np.nan * conditional,
        }

    def effects_elsewhere(self, draws: Draws, units: Array, terms: Array) -> tuple[Array, Array]:
        variance = draws["tau"] ** 2 if self.effects.random else np.zeros_like(draws["sigma"])
        mean = draws["intercept"] + terms @ draws["gamma"]
        for unit, effects in zip(units.T, self._outer_effects(draws), strict=False):
            mean[unit >= 0] += effects[unit[unit >= 0]]
        return mean, np.vstack([draws["tau_outer"] ** 2, variance])

    def effect_parts(self, draws: Draws) -> dict[str, Array]:
        v, inside = self.split(draws)
        parts = {"filter": self.columns["delta"].to_numpy(float) @ draws["delta"]} if "delta" in self.columns else {}
        for level, unit, effects in zip(self.design.areas.levels, self.outer, self._outer_effects(draws), strict=False):
            parts[f"u_{level}"] = effects[unit]
        if spatial := self.effects.spatial:
            return parts | {"u": spatial.halves(v, inside, draws["rho"])[0]}
        return parts | ({"u": v} if self.effects.random else {})
