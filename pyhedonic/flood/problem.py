"""The flood models: y = discount * (X beta + alpha[area]) + error, with nested areas."""

import itertools
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from pyhedonic.algebra.pull import Pull
from pyhedonic.algebra.sums import dependent_columns
from pyhedonic.arrays import Array, run_starts
from pyhedonic.errors import InputError, some
from pyhedonic.flood import prefit, rows
from pyhedonic.flood.kumaraswamy import kumaraswamy
from pyhedonic.flood.nested import Beliefs, Tree
from pyhedonic.inputs import columns
from pyhedonic.inputs.design import Design
from pyhedonic.priors import Gamma, HalfT, Normal, Priors
from pyhedonic.problems.base import Axis, Draws, Inputs, Problem, normal_log_density
from pyhedonic.problems.routes import Route
from pyhedonic.stan import tuning

_AT_MEAN_DISCOUNT = ("intercept", "beta", "tau", "smooth_sd")


class FloodProblem(Problem):
    default_draws = 500
    sampler_caches = ("_fast_inputs",)

    def __init__(
        self,
        design: Design,
        priors: Priors | None,
        bands: list[str],
        floor_area: str | None,
        only_discounts: bool,
    ) -> None:
        self.bands, self.floor_area, self.only_discounts = bands, floor_area, only_discounts
        self.units = [design.areas.units(depth) for depth in range(len(design.areas.levels))]
        enclosing = [np.zeros(len(design.areas), dtype=int), *(unit for unit, _ in self.units)]
        self.tree = Tree([outer[run_starts(inner)] for outer, inner in itertools.pairwise(enclosing)])
        super().__init__(design, priors)

    def require_identified(self) -> None:
        for band, values in zip(self.bands, self.exposure.T, strict=True):
            if np.ptp(values) == 0:
                raise InputError(f"{band!r} is {values[0]:g} for every sale. Remove it from `exposure`.")
        self.floor_areas(self.design.sales, "sales")
        super().require_identified()
        centred = self.exposure - self.exposure.mean(axis=0)
        for band, others in dependent_columns(centred.T @ centred).items():
            raise InputError(
                f"{self.bands[band]!r} follows from {some(self.bands[k] for k in others)} in every sale, so their "
                "discounts are not identified. Remove one from `exposure`."
            )
        self.require_price_per_area()

    def require_price_per_area(self) -> None:
        """A total price rises about in proportion to the floor area, and a price per unit of it hardly at all."""
        response, sales = self.design.formula.response, self.design.sales
        if self.floor_area is None or self.floor_area in self.design.formula.left.columns:
            return
        price, size = response.quantity(sales), sales[self.floor_area].to_numpy(dtype=float)
        if np.ptp(size[price > 0]) == 0:
            return
        trend = stats.linregress(np.log(size[price > 0]), np.log(price[price > 0]))
        if trend.slope - 2 * trend.stderr > (0.1 if np.median(price) > 30 * np.median(size) else 0.5):
            raise InputError(
                f"{response.name!r} rises with {self.floor_area!r} as a total price does, and would be multiplied by "
                f"it again. Put I(total price / {self.floor_area}) on the left of the formula, or give no floor_area."
            )

    def exposure_of(self, table: pd.DataFrame, what: str) -> Array:
        return columns.shares(table, self.bands, what)

    def floor_areas(self, table: pd.DataFrame, what: str) -> Array:
        """What turns y into currency; without a `floor_area`, into the response column's own units."""
        unit = 1 / self.design.formula.response.outer[0]
        if self.floor_area is None:
            return np.full(len(table), unit)
        return unit * columns.positive(table, self.floor_area, what)

    # ---- Before sampling

    def default_priors(self) -> dict[str, Any]:
        rates = dict.fromkeys(("rate_a", "rate_b"), Normal(7, 1))
        tau = dict.fromkeys(self.design.areas.levels, HalfT(3, self.y_sd))
        return super().default_priors() | {"tau": tau, "lambda": Gamma(7, 7)} | rates

    @cached_property
    def _fast_inputs(self) -> dict[str, Any]:
        return rows.inputs(self) | prefit.maps(self)

    def inputs(self, centred: bool = True) -> Inputs:
        parents, starts = self.tree.parents, self.tree.starts
        parent = np.concatenate(
            [0 * parents[0], *(p + start + 1 for p, start in zip(parents[1:], starts, strict=False))]
        )
        first_child = [start + run_starts(p) for p, start in zip(parents[1:], starts[1:], strict=False)]
        fast = (*rows.NAMES, *prefit.NAMES)
        return (
            super().inputs(centred)
            | {name: partial(lambda name: self._fast_inputs[name], name) for name in fast}
            | {
                "B": lambda: len(self.bands),
                "fitted": lambda: len(self.design.y),
                "L": lambda: len(parents),
                "U": lambda: int(starts[-1]),
                "level": lambda: np.repeat(np.arange(len(parents)), np.diff(starts)) + 1,
                "parent": lambda: parent,
                "level_start": lambda: starts + 1,
                "first_child": lambda: np.concatenate([*first_child, starts[-1:]]) + 1,
            }
        )

    def route(self, tuned: bool = True, marginal: bool = True) -> Route:
        # The plain rows serve only log_lik and y_rep.
        no_rows = {name: value() for name, value in self.row_inputs(self.fitted_sales, np.arange(0), True).items()}
        return Route(tuning.FLOOD | {"sig_figs": self.digits()}, inputs=no_rows)

    def _mean_discount(self, draws: Draws) -> Array:
        """The geometric mean over the sales, at which some priors are stated."""
        logs = (np.log(self.discount(draws, self.exposure[rows])).sum(axis=0) for rows in self.sale_blocks(draws))
        return np.exp(np.sum(list(logs), axis=0) / len(self.exposure))

    def prior_draws(self, count: int, rng: np.random.Generator) -> dict[str, Array]:
        draws, shape = super().prior_draws(count, rng), (len(self.bands), count)
        draws |= {f"shape_{k}": rng.gamma(7, 1 / draws[f"rate_{k}"], shape) for k in "ab"}
        unit = rng.standard_exponential(shape) if self.only_discounts else rng.standard_normal(shape)
        draws["gamma"] = draws["lambda"] * unit
        average = self._mean_discount(draws)
        draws |= {name: draws[name] / average for name in _AT_MEAN_DISCOUNT}
        effects = [draws["intercept"][None]]
        for parents, tau in zip(self.tree.parents, draws["tau"], strict=True):
            effects.append(effects[-1][parents] + tau * rng.standard_normal((len(parents), count)))
        return draws | {"alpha": effects[-1], "alpha_outer": np.concatenate(effects[:-1])[1:]}

    def prior_arguments(self, draws: Draws) -> dict[str, Array]:
        arguments, average = super().prior_arguments(draws), self._mean_discount(draws)
        return {name: values * average if name in _AT_MEAN_DISCOUNT else values for name, values in arguments.items()}

    def axes(self) -> dict[str, Axis]:
        levels = self.design.areas.levels
        by_band: dict[str, Axis] = dict.fromkeys(("gamma", "shape_a", "shape_b"), ("band", self.bands))
        return (
            super().axes()
            | by_band
            | {"tau": ("level", levels), "alpha_outer": ("outer_area", self.design.areas.outer_labels)}
        )

    # ---- After sampling

    def discount(self, draws: Draws, exposure: Array) -> Array:
        impact = np.zeros((len(exposure), len(draws["sigma"])))
        for k, shares in enumerate(exposure.T):
            distinct, which = np.unique(shares[wet := shares > 0], return_inverse=True)
            curve = kumaraswamy(distinct[:, None], draws["shape_a"][k], draws["shape_b"][k])
            curve *= draws["gamma"][k]
            impact[slice(None) if wet.all() else wet] -= curve[which]
        return np.exp(impact, out=impact)

    def level_effects(self, draws: Draws) -> list[Array]:
        """Each level's effects, the intercept and the parents' included."""
        return [*np.split(draws["alpha_outer"], self.tree.starts[1:-1])[:-1], draws["alpha"]]

    def _with_sums(self, draws: Draws) -> Draws:
        """The draws, and by area the sums of squared residuals, discounted residuals and squared discounts."""
        sums = self.area_totals(draws, lambda residual, d, _: [residual**2, d * residual, np.asarray(d) ** 2])
        return {**draws, **dict(zip(("squares", "h", "P"), sums, strict=True))}

    def area_log_lik(self, draws: Draws) -> Array:
        """Each area's normal log likelihood, from its sum of squared residuals in `draws["squares"]`."""
        variance = draws["sigma"] ** 2
        return -0.5 * (np.outer(self.moments.n, np.log(2 * np.pi * variance)) + draws["squares"] / variance)

    def _increments(self, draws: Draws) -> list[Array]:
        return self.tree.increments(self.level_effects(draws), draws["intercept"])

    def _beliefs(self, draws: Draws) -> Beliefs:
        pull = Pull(draws["h"] / draws["sigma"] ** 2, draws["P"] / draws["sigma"] ** 2)
        return Beliefs(self.tree, pull, self._increments(draws), draws["tau"])

    def shift_posterior(self, draws: Draws) -> tuple[Array, Array]:
        def innermost(some: Draws) -> tuple[Array, Array]:
            beliefs = self._beliefs(some)
            return beliefs.pulls[-1].posterior(*beliefs.from_outside(len(self.units) - 1))

        mean, variance = self.by_draws(self._with_sums(draws), innermost)
        return mean, variance

    def held_out_areas(self, draws: Draws, depth: int) -> Array:
        def held_out(some: Draws) -> Array:
            beliefs, inside = self._beliefs(some), run_starts(self.units[depth][0])
            at_draw = np.add.reduceat(self.area_log_lik(some), inside)
            return at_draw + beliefs.gains[depth] + beliefs.pulls[depth].gain(*beliefs.from_outside(depth))

        return self.by_draws(self._with_sums(draws), held_out)

    def log_effects(self, draws: Draws) -> Array:
        steps = zip(self._increments(draws), draws["tau"], strict=True)
        return np.sum([normal_log_density(step, tau**2).sum(axis=0) for step, tau in steps], axis=0)

    def deviances(self, draws: Draws) -> dict[str, Array]:
        def three(some: Draws) -> list[Array]:
            conditional = self.area_log_lik(some).sum(axis=0)
            return [conditional, conditional + self.log_effects(some), conditional + self._beliefs(some).total_gain]

        conditional, complete, marginal = -2 * self.by_draws(self._with_sums(draws), three)
        return {"conditional": conditional, "complete": complete, "marginal": marginal}

    def effects_elsewhere(self, draws: Draws, units: Array, terms: Array) -> tuple[Array, Array]:
        mean = np.tile(draws["intercept"], (len(units), 1))
        for unit, effects in zip(units.T, self.level_effects(draws), strict=True):
            mean[unit >= 0] = effects[unit[unit >= 0]]
        return mean, draws["tau"] ** 2

    def effect_parts(self, draws: Draws) -> dict[str, Array]:
        steps = zip(self.design.areas.levels, self._increments(draws), self.units, strict=True)
        return {f"u_{level}": step[unit] for level, step, (unit, _) in steps}
