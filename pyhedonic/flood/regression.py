"""The flood model of a price: y = exp(-impact) * (X beta + alpha[area]) + error, with nested areas."""

import itertools
from functools import cached_property, partial
from typing import Any

import numpy as np

from pyhedonic.algebra.evidence import Evidence
from pyhedonic.algebra.messages import Message
from pyhedonic.arrays import Array, run_starts
from pyhedonic.flood import prefit, rows
from pyhedonic.flood.bands import Banded
from pyhedonic.flood.nested import Beliefs, Tree
from pyhedonic.priors import HalfT
from pyhedonic.regressions.base import Axis, Draws, Inputs, normal_log_density
from pyhedonic.regressions.routes import Route
from pyhedonic.stan import tuning

_AT_MEAN_DISCOUNT = ("intercept", "beta", "tau", "smooth_sd")


class FloodRegression(Banded):
    default_draws = 800
    sampler_caches = ("_prefit", "_fast_inputs")

    @cached_property
    def units(self) -> list[tuple[Array, Any]]:
        return [self.design.areas.units(depth) for depth in range(len(self.design.areas.levels))]

    @cached_property
    def tree(self) -> Tree:
        enclosing = [np.zeros(len(self.design.areas), dtype=int), *(unit for unit, _ in self.units)]
        return Tree([outer[run_starts(inner)] for outer, inner in itertools.pairwise(enclosing)])

    # ---- Before sampling

    def default_priors(self) -> dict[str, Any]:
        return super().default_priors() | {"tau": dict.fromkeys(self.design.areas.levels, HalfT(3, self.y_sd))}

    @cached_property
    def _prefit(self) -> prefit.Prefit:
        return prefit.Prefit(self, self.tree)

    @cached_property
    def _fast_inputs(self) -> dict[str, Any]:
        return rows.inputs(self) | self._prefit.inputs()

    def inputs(self, centred: bool = True) -> Inputs:
        parents, starts = self.tree.parents, self.tree.starts
        parent = np.concatenate(
            [np.zeros_like(parents[0]), *(p + start + 1 for p, start in zip(parents[1:], starts, strict=False))]
        )
        first_child = [start + run_starts(p) for p, start in zip(parents[1:], starts[1:], strict=False)]
        fast = (*rows.NAMES, *prefit.NAMES)
        return (
            super().inputs(centred)
            | {name: partial(lambda name: self._fast_inputs[name], name) for name in fast}
            | {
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
        settings = tuning.FLOOD | (tuning.LARGE_FLOOD if tuned and len(self.design.y) > 10_000 else {})
        return Route(settings | {"sig_figs": self.digits()}, inputs=no_rows)

    def prior_draws(self, count: int, rng: np.random.Generator) -> dict[str, Array]:
        draws = super().prior_draws(count, rng)
        average = np.exp(-self.mean_impact(draws))
        draws |= {name: draws[name] / average for name in _AT_MEAN_DISCOUNT}
        effects = [draws["intercept"][None]]
        for parents, tau in zip(self.tree.parents, draws["tau"], strict=True):
            effects.append(effects[-1][parents] + tau * rng.standard_normal((len(parents), count)))
        return draws | {"alpha": effects[-1], "alpha_outer": np.concatenate(effects[:-1])[1:]}

    def prior_arguments(self, draws: Draws) -> dict[str, Array]:
        arguments, average = super().prior_arguments(draws), np.exp(-self.mean_impact(draws))
        return {name: values * average if name in _AT_MEAN_DISCOUNT else values for name, values in arguments.items()}

    def axes(self) -> dict[str, Axis]:
        areas = self.design.areas
        return super().axes() | {"tau": ("level", areas.levels), "alpha_outer": ("outer_area", areas.outer_labels)}

    # ---- After sampling

    def flooded(self, value: Array, draws: Draws, exposure: Array) -> tuple[Array, Array | float]:
        discount = self.discount(draws, exposure)
        return value * discount, discount

    def evidence(self, draws: Draws) -> Evidence:
        return self._prefit.evidence(draws)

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
        message = Message(draws["h"] / draws["sigma"] ** 2, draws["P"] / draws["sigma"] ** 2)
        return Beliefs(self.tree, message, self._increments(draws), draws["tau"])

    def shift_posterior(self, draws: Draws) -> tuple[Array, Array]:
        def innermost(few: Draws) -> tuple[Array, Array]:
            beliefs = self._beliefs(few)
            return beliefs.messages[-1].posterior(*beliefs.from_outside(len(self.units) - 1))

        mean, variance = self.by_draws(self._with_sums(draws), innermost)
        return mean, variance

    def held_out_areas(self, draws: Draws, depth: int) -> Array:
        def held_out(few: Draws) -> Array:
            beliefs, inside = self._beliefs(few), run_starts(self.units[depth][0])
            at_draw = np.add.reduceat(self.area_log_lik(few), inside)
            return at_draw + beliefs.gains[depth] + beliefs.messages[depth].gain(*beliefs.from_outside(depth))

        return self.by_draws(self._with_sums(draws), held_out)

    def log_effects(self, draws: Draws) -> Array:
        steps = zip(self._increments(draws), draws["tau"], strict=True)
        return np.sum([normal_log_density(step, tau**2).sum(axis=0) for step, tau in steps], axis=0)

    def deviances(self, draws: Draws) -> dict[str, Array]:
        def three(few: Draws) -> list[Array]:
            conditional = self.area_log_lik(few).sum(axis=0)
            return [conditional, conditional + self.log_effects(few), conditional + self._beliefs(few).total_gain]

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
