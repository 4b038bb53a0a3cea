"""What every model offers once it is bound to a design."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import special

from pyhedonic import priors as prior_rules
from pyhedonic.algebra.evidence import Evidence
from pyhedonic.algebra.moments import Moments
from pyhedonic.algebra.sums import add_by_area, dependent_columns
from pyhedonic.arrays import Array, Rows, blocks
from pyhedonic.errors import InputError, listing
from pyhedonic.inputs.design import Design, Withheld
from pyhedonic.inputs.terms import TermMatrix
from pyhedonic.limits import require_within
from pyhedonic.priors import HalfT, Normal, Priors, as_array
from pyhedonic.regressions.routes import Route
from pyhedonic.threads import in_threads

# Parameters in the user's units, with draws on the last axis. "coef" is beta and then smooth_coef, and
# "noise_coef" is likewise.
Draws = Mapping[str, Array]
# Stan's inputs by name. Each is worked out only if the program declares it.
Inputs = dict[str, Callable[[], Any]]
# A variable's dimension and the labels along it.
Axis = tuple[str, Sequence[Any] | pd.Index]
NOISE_PREFIX = "noise: "


@dataclass(frozen=True)
class Sales:
    """Rows as a Stan program takes them, fitted or new. New ones have no `y`."""

    table: pd.DataFrame
    X: TermMatrix
    noise: TermMatrix
    area: Array
    y: Array | None
    exposure: Array


def normal_log_density(residual: Array, variance: Array) -> Array:
    return -0.5 * (np.log(2 * np.pi * variance) + residual**2 / variance)


def require_independent(scatter: Array, names: Sequence[str], over: str) -> None:
    """Refuse constant or collinear columns, given their centred scatter."""
    if constant := [name for name, squares in zip(names, np.diag(scatter), strict=True) if squares <= 0]:
        raise InputError(f"These terms are constant over the {over}: {listing(constant)}. Remove them.")
    for column, others in dependent_columns(scatter).items():
        raise InputError(
            f"These terms are collinear over the {over}: {names[column]!r} follows from "
            f"{listing(names[k] for k in others)}. Remove one of them."
        )


class Regression(ABC):
    """y = X beta + alpha[area] + error, where a flood model takes its discounts off that mean."""

    default_draws: ClassVar[int] = 1000
    shape_names: tuple[str, ...] = ()  # the errors' parameters beside sigma
    bands: Sequence[str] = ()  # the columns of flooded shares
    # Cached properties that only the sampler needs.
    sampler_caches: ClassVar[tuple[str, ...]] = ()
    # What a fit keeps of its sales when it is saved without them.
    summaries: ClassVar[tuple[str, ...]] = ("y_sd", "x_mean", "area_shares", "most_exposure")
    # Dimensions too long for the default summary.
    long_axes: ClassVar[set[str]] = {"area", "sale", "basis", "eigenvector", "outer_area", "noise_basis"}

    def __init__(self, design: Design, priors: Priors | None) -> None:
        self.design = design
        if isinstance(design, Withheld):
            vars(self).update({name: design.summaries[name] for name in self.summaries}, priors=priors)
            return
        if len(design.X.names) + design.Z.shape[1] >= len(design.y):
            raise InputError(
                f"The formula makes {len(design.X.names) + design.Z.shape[1]:,} columns for {len(design.y):,} sales. "
                "Use fewer terms, or pool their levels with re()."
            )
        self.y_sd = float(np.std(design.y[design.order], ddof=1))
        self._free, dense = ~self.penalty.any(axis=1).to_numpy(), design.X.dense
        scatter = self.moments.total_scatter(design.Z)
        names = np.array([*dense.names, *dense.basis_names, *design.area_terms.names], dtype=object)
        checked = np.flatnonzero(np.r_[self._free, np.ones(design.Z.shape[1], dtype=bool)])
        require_independent(scatter[np.ix_(checked, checked)], list(names[checked]), "sales")
        self.x_sd = np.sqrt(np.diag(scatter)[: dense.width] / (len(design.y) - 1))
        self.residual_sd = float(np.sqrt(scatter[-1, -1] / len(design.y)))
        if self.residual_sd < 1e-9 * self.y_sd:
            raise InputError(
                f"The terms give {design.formula.left.expressions[0].text} exactly. "
                "Remove any that is made from the price, or use more sales than terms."
            )
        self.priors, self.has_own_priors = prior_rules.resolve(self.default_priors(), priors), bool(priors)

    @property
    def normal_errors(self) -> bool:
        return not self.shape_names

    @cached_property
    def moments(self) -> Moments:
        design = self.design
        return Moments.of(design.X.dense, design.y, design.area, design.order, len(design.areas))

    @cached_property
    def x_mean(self) -> Array:
        return self.moments.x_mean

    @cached_property
    def area_shares(self) -> Array:
        return self.moments.n / self.moments.count

    @cached_property
    def penalty(self) -> pd.DataFrame:
        return self.design.X.penalties.reindex(columns=list(self.scales), fill_value=0.0)

    @cached_property
    def scales(self) -> dict[str, float]:
        """The elements of `smooth_sd`, each with a large value for it."""
        mean = {name: self.y_sd / unit for name, unit in self.design.X.scales.items()}
        return mean | {NOISE_PREFIX + name: 0.5 / unit for name, unit in self.design.noise.scales.items()}

    # ---- Before sampling

    def wide_normals(self, names: Sequence[str], sds: Array) -> dict[str, Normal]:
        return {name: Normal(0.0, 2.5 * self.y_sd / sd) for name, sd in zip(names, sds.tolist(), strict=True)}

    def default_priors(self) -> dict[str, Any]:
        names = self.design.X.names
        return {
            "intercept": Normal(float(self.moments.pilot[-1]), 2.5 * self.y_sd),
            "beta": self.wide_normals(names, self.x_sd[: len(names)]),
            "sigma": HalfT(3, self.y_sd),
            "smooth_sd": {name: HalfT(3, scale) for name, scale in self.scales.items()},
        }

    @cached_property
    def sale_prior(self) -> tuple[Array, Array]:
        return self.sale_prior_of(self.priors)

    def sale_prior_of(self, priors: Priors) -> tuple[Array, Array]:
        """The sale coefficients' prior means, and their precisions before the penalties are added."""
        mean, sd = as_array(priors["beta"])
        bases = len(self._free) - len(mean)  # their columns have an sd of 1
        return np.r_[mean, np.zeros(bases)], np.where(self._free, np.r_[sd, np.full(bases, 2.5 * self.y_sd)] ** -2, 0)

    def penalties(self, smooth_sd: Array) -> Array:
        return self.penalty.to_numpy() @ smooth_sd**-2

    def sale_precision(self, smooth_sd: Array) -> Array:
        return self.sale_prior[1] + self.penalties(smooth_sd)

    @property
    def fitted_sales(self) -> Sales:
        return Sales(
            self.design.sales, self.design.X, self.design.noise, self.design.area, self.design.y, self.exposure
        )

    def row_inputs(self, sales: Sales, rows: Array, centred: bool) -> Inputs:
        """The inputs that have a value for each row."""

        def X() -> Array:
            require_within("sales times terms passed to Stan", len(rows) * sales.X.dense.width)
            return sales.X.dense[rows] - (self.moments.x_mean if centred else 0)

        return {
            "N": lambda: len(rows),
            "y": lambda: None if sales.y is None else sales.y[rows],
            "X": X,
            "area": lambda: sales.area[rows] + 1,
            "count": lambda: np.ones(len(rows)),
            "exposure": lambda: sales.exposure[rows],
        }

    def inputs(self, centred: bool = True) -> Inputs:
        design = self.design
        return (
            self.row_inputs(self.fitted_sales, np.arange(len(design.y)), centred)
            | {
                "J": lambda: len(design.areas),
                "K": lambda: design.X.dense.width,
                "S": lambda: self.penalty.shape[1],
                "X_centre": lambda: self.moments.x_mean,
                "n": lambda: self.moments.n,
                "penalty": self.penalty.to_numpy,
                "beta_mean": lambda: self.sale_prior[0],
                "beta_precision": lambda: self.sale_prior[1],
                "beta_unit": lambda: self.y_sd / np.where(self._free, self.x_sd, 1),
                "keep_log_lik": lambda: 1,
                "keep_y_rep": lambda: 1,
                "prior_only": lambda: 0,
            }
            | {f"{name}_prior": prior.copy for name, prior in self._prior_arrays().items()}
        )

    def _prior_arrays(self) -> dict[str, Array]:
        return {name: as_array(prior) for name, prior in self.priors.items() if name != "beta"}

    @property
    def sale_noise(self) -> float:
        """A rough sigma: the spread of the pilot's residuals within areas, if enough sales share an area."""
        spare = self.moments.count - np.count_nonzero(self.moments.n)
        within = np.sqrt(self.moments.scatter[-1, -1] / spare) if spare > 10 else 0.8 * self.residual_sd
        return float(np.clip(within, 1e-9 * self.residual_sd, self.residual_sd))

    def digits(self, of_sd: int = 4, least: int = 8) -> int:
        """Enough significant figures in CmdStan's output for this many of a posterior sd."""
        slopes = np.abs(self.moments.pilot[:-1])
        size = np.abs(np.r_[self.design.y, slopes * self.x_sd, slopes @ np.abs(self.moments.x_mean)]).max()
        return int(np.clip(np.ceil(of_sd + np.log10(size * np.sqrt(len(self.design.y)) / self.sale_noise)), least, 17))

    @abstractmethod
    def route(self, tuned: bool = True, marginal: bool = True) -> Route:
        """How the stock programs sample this: with our own step if `tuned`, and by a stand-in only if `marginal`."""

    def marginal_route(self) -> Route | None:
        """A route with the area effects integrated out, if there is one."""
        return None

    @property
    def options_needing(self) -> dict[str, str]:
        """For each option in use, an input that a program must declare to honour it."""
        return {}

    @property
    def likely_cause(self) -> str:
        """What in the data is likely to defeat the sampler, and what to do about it."""
        return ""

    @cached_property
    def contradicted_priors(self) -> list[str]:
        """A note on each of the user's priors that the data contradict."""
        return []

    def release(self) -> None:
        """Free what only the sampler needed. It is large, and a fit must be light enough to pickle."""
        for name in self.sampler_caches:
            vars(self).pop(name, None)

    def axes(self) -> dict[str, Axis]:
        """The labelled vectors of the posterior."""
        X = self.design.X
        return {
            "beta": ("term", X.names),
            "smooth_coef": ("basis", X.basis_names),
            "smooth_sd": ("penalty", list(self.penalty.columns)),
            "alpha": ("area", self.design.areas.ids),
        }

    @property
    def eigenvector_names(self) -> list[str]:
        return list(axis[1]) if (axis := self.axes().get("delta")) else []

    @property
    def idle(self) -> list[str]:
        """Rows of the summary that play no part in the model, such as the shape of a curve that no sale is on."""
        return []

    @property
    def state(self) -> dict[str, Any]:
        """What was chosen from the data and must be kept with a saved fit."""
        return {}

    @property
    def facts(self) -> list[str]:
        """Lines for the description of a fit."""
        areas = self.design.areas
        counts = [f"{len(areas.units(depth)[1]):,} {level}" for depth, level in enumerate(areas.levels)]
        return [" > ".join(counts)] if len(counts) > 1 else []

    @property
    def spills(self) -> Array:
        """For each area term, whether it reaches other areas."""
        return np.zeros(self.design.Z.shape[1], dtype=bool)

    def require_identified(self) -> None:
        """Refuse sales that would leave the sampler no posterior to find."""
        moments, K = self.moments, self.design.X.dense.width
        size = np.sqrt(np.diag(moments.scatter)[:K]).clip(1e-300)
        varies = size > 1e-7 * self.x_sd * np.sqrt(moments.count)
        scaled = (moments.scatter[:K, :K] / np.outer(size, size).clip(1e-300))[np.ix_(varies, varies)]
        cross = (moments.scatter[:K, K] / size)[varies]
        slopes, _, rank, _ = np.linalg.lstsq(scaled, cross, rcond=1e-10)
        spare = moments.count - np.count_nonzero(moments.n) - rank
        left = moments.scatter[K, K] - cross @ slopes
        if (
            "tau" in self.priors
            and spare > 0
            and left < 1e-12 * moments.scatter[K, K] + spare * (1e-9 * self.y_sd) ** 2
        ):
            raise InputError(
                f"Within each area, {self.design.formula.response.name} is the same for all sales, or follows exactly "
                "from their terms, so sigma is not identified. Remove repeated rows, or check that the column holds "
                "each sale's own price."
            )

    def prior_draws(self, count: int, rng: np.random.Generator) -> dict[str, Array]:
        """Draws on the last axis. `beta` includes the smooths' coefficients, and levels are for centred X."""
        draws = {name: prior_rules.draw(self.priors, name, count, rng) for name in self.priors if name != "beta"}
        mean, precision = self.sale_prior
        sd = (precision[:, None] + self.penalties(draws["smooth_sd"])) ** -0.5
        return draws | {"beta": mean[:, None] + sd * rng.standard_normal(sd.shape)}

    # ---- After sampling

    def prior_arguments(self, draws: Draws) -> dict[str, Array]:
        """What each prior is stated for."""
        at_mean = draws["intercept"] + self.moments.x_mean @ draws["coef"][: len(self._free)]
        return {name: draws[name] for name, prior in self.priors.items() if prior} | {"intercept": at_mean}

    def exposure_of(self, table: pd.DataFrame, what: str) -> Array:
        """What the discount depends on, checked: a row for each row of the table."""
        return np.zeros((len(table), 0))

    def admits(self, band: str, shares: Array) -> Array:
        return (shares >= 0) & (shares <= 1)

    @cached_property
    def exposure(self) -> Array:
        return self.exposure_of(self.design.sales, "sales")

    @cached_property
    def most_exposure(self) -> Array:
        return self.exposure.max(axis=0)

    def flooded(self, value: Array, draws: Draws, exposure: Array) -> tuple[Array, Array | float]:
        """y's mean where it would be `value` with no flooding, and its slope in that value."""
        return value, 1.0

    def evidence(self, draws: Draws) -> Evidence | None:
        return None

    def residuals(self, draws: Draws, rows: Rows) -> tuple[Array, Array | float]:
        """Some sales' residuals and the slopes of `flooded`: a row a sale, a column a draw."""
        design = self.design
        value = design.X.times(rows, draws["coef"], draws.get("offset"))
        value += draws["alpha"][design.area[rows]]
        value, slope = self.flooded(value, draws, self.exposure[rows])
        return np.subtract(design.y[rows, None], value, out=value), slope

    def log_spread(self, draws: Draws, noise: TermMatrix, rows: Rows) -> Array | None:
        """The noise formula's value, if there is one."""
        return None

    def at(self, draws: Draws, rows: Rows) -> Draws:
        """The draws with some sales' own `sigma`, a row each, if that differs among sales."""
        log_spread = self.log_spread(draws, self.design.noise, rows)
        return draws if log_spread is None else {**draws, "sigma": draws["sigma"] * np.exp(log_spread)}

    def log_lik(self, draws: Draws, rows: Rows) -> Array:
        return self.error_log_density(self.residuals(draws, rows)[0], self.at(draws, rows))

    def error_log_density(self, residual: Array, draws: Draws) -> Array:
        return normal_log_density(residual, draws["sigma"] ** 2)

    def error_variances(self, draws: Draws) -> Array:
        """For each draw, a variance: the mixture of these normals is the errors' distribution, but for skew."""
        return draws["sigma"] ** 2

    def error_cdf(self, residual: Array, draws: Draws) -> Array:
        return special.ndtr(residual / draws["sigma"])

    def errors(self, draws: Draws, count: int, rng: np.random.Generator) -> Array:
        """Fresh errors for some sales. None puts a price further from its expectation than a sale may be."""
        farthest = self.design.formula.response.farthest
        return np.clip(draws["sigma"] * self.unit_errors(draws, count, rng), -farthest, farthest)

    def unit_errors(self, draws: Draws, count: int, rng: np.random.Generator) -> Array:
        return rng.standard_normal((count, draws["sigma"].shape[-1]))

    def by_draws(self, draws: Draws, work: Callable[[Draws], Any]) -> Array:
        """`work` on a few draws at a time, joined along the last axis; its temporaries stay small."""
        count, joined = len(draws["sigma"]), None
        for few in blocks(count, len(self.design.areas), 1 << 18):
            part = np.asarray(work({name: values[..., few] for name, values in draws.items()}))
            joined = np.empty((*part.shape[:-1], count)) if joined is None else joined
            joined[..., few] = part
        assert joined is not None
        return joined

    def sale_blocks(self, draws: Draws) -> list[Array]:
        """The sales in order of area, in blocks that fit the processor's cache."""
        order = self.design.order
        return [order[block] for block in blocks(len(order), len(draws["sigma"]))]

    def area_totals(self, draws: Draws, terms: Callable[[Array, Array | float, Draws], list[Array]]) -> list[Array]:
        """Functions of some sales' residuals and discounts, and the draws `at` them, each summed by area."""

        def work(rows: Array) -> tuple[Array, list[Array]]:
            return self.design.area[rows], terms(*self.residuals(draws, rows), self.at(draws, rows))

        totals: list[Array] = []
        for area, values in in_threads(work, self.sale_blocks(draws)):
            totals = totals or [np.zeros(draws["alpha"].shape) for _ in values]
            for total, value in zip(totals, values, strict=True):
                add_by_area(total, area, value)
        return totals

    def held_out_sales(self, draws: Draws) -> Iterator[Callable[[], tuple[Array, Array]]]:
        """Jobs that each give some sales and log p(sale | the other sales), its area's effect integrated out."""
        mean, variance = self.shift_posterior(draws)

        def job(rows: Array) -> tuple[Array, Array]:
            residual, discount = self.residuals(draws, rows)
            area, local = np.unique(self.design.area[rows], return_inverse=True)
            if not isinstance(discount, float):
                area, local = area[local], np.arange(len(rows))
            # By area where the discount allows it: these are the slow operations.
            kept = (1 - discount**2 * variance[area] / draws["sigma"] ** 2).clip(1e-12)
            residual -= (discount * mean[area])[local]
            residual *= residual
            residual *= (-0.5 / (kept * draws["sigma"] ** 2))[local]
            residual += (0.5 * np.log(kept / (2 * np.pi * draws["sigma"] ** 2)))[local]
            return rows, residual

        for rows in self.sale_blocks(draws):
            yield lambda rows=rows: job(rows)  # type: ignore[misc]

    @abstractmethod
    def shift_posterior(self, draws: Draws) -> tuple[Array, Array]:
        """The conditional mean and variance of each area's effect, the mean measured from its draw."""

    @abstractmethod
    def held_out_areas(self, draws: Draws, depth: int) -> Array:
        """log p(a unit's sales | the rest) for each unit at this level, its own effect integrated out."""

    @abstractmethod
    def log_effects(self, draws: Draws) -> Array:
        """The log density of the area effects."""

    @abstractmethod
    def deviances(self, draws: Draws) -> dict[str, Array]:
        """The conditional, complete and marginal deviance of each draw."""

    @abstractmethod
    def effects_elsewhere(self, draws: Draws, units: Array, terms: Array) -> tuple[Array, Array]:
        """For areas that the fit never saw: the mean of their effects, and the variance that each level adds.

        `units` is from `Areas.locate`, and `terms` are their centred area terms.
        """

    @abstractmethod
    def effect_parts(self, draws: Draws) -> dict[str, Array]:
        """Named parts of alpha, by area."""

    @property
    def latent_effects(self) -> tuple[Any, ...]:
        """Complete DICs are comparable between fits for which this is equal."""
        return tuple(self.design.areas.levels), tuple(self.design.areas.ids)

    @property
    def latent_count(self) -> int:
        """How many effects the complete DIC has a density for."""
        areas = self.design.areas
        return sum(len(areas.units(depth)[1]) for depth in range(len(areas.levels))) if self.latent_effects else 0
