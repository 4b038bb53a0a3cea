"""A fitted model, and the questions that it answers."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pyhedonic.errors import InputError, require_choice
from pyhedonic.files import FilePath
from pyhedonic.inputs import columns
from pyhedonic.limits import require_within
from pyhedonic.priors import Prior
from pyhedonic.problems.base import Draws, Problem
from pyhedonic.results import areas as area_results
from pyhedonic.results import dic, impacts, labels, levels, loo, marginal, predict, smooths, summary
from pyhedonic.results.diagnostics import Diagnostics
from pyhedonic.results.moves import Step
from pyhedonic.results.targets import Targets
from pyhedonic.zoo import Model


@dataclass(frozen=True)
class Record:
    """How the draws were made. `stan_source` begins with the program that ran, and `seconds` splits the wall time."""

    seed: int
    sampler: dict[str, Any]
    stan_source: dict[str, str]
    versions: dict[str, str]
    seconds: dict[str, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


@dataclass(eq=False, repr=False)
class Fit:
    """The result of `ph.fit`. `idata` holds the draws, in the user's units and ArviZ's schema."""

    model: Model
    problem: Problem
    idata: xr.DataTree
    diagnostics: Diagnostics
    record: Record
    _criteria: dict[Any, Any] = field(default_factory=dict, init=False)

    @property
    def formula(self) -> str:
        return self.problem.design.formula.text

    @property
    def posterior(self) -> xr.Dataset:
        return self.idata["posterior"].to_dataset()

    @property
    def notes(self) -> tuple[str, ...]:
        """Rows dropped, values filled, islands contradicted priors, and any rerun or stand-in."""
        return self.problem.design.notes + self.record.notes

    @property
    def priors(self) -> pd.Series:
        """The priors used. That of `intercept` is for the level at the mean of the sale terms."""
        flat: dict[str, Prior] = {}
        for name, prior in self.problem.priors.items():
            flat |= {name: prior} if isinstance(prior, Prior) else {f"{name}[{t}]": p for t, p in prior.items()}
        return pd.Series(flat, name="prior", dtype=object)

    @property
    def has_stock_equations(self) -> bool:
        return self.model.stan_file is None or self.model.same_equations

    @cached_property
    def _draws(self) -> Draws:
        return labels.flat_draws(self.problem, self.posterior)

    def draws_for(self, purpose: str) -> Draws:
        """Flat draws, for something that is worked out in Python from the stock equations."""
        if not self.has_stock_equations:
            raise InputError(
                f"{purpose} would be worked out from the stock equations of {self.model.name}, and "
                f"{self.model.stan_file} may have others. If they still hold, as after a change of prior, say "
                f"so: ph.zoo.{type(self.model).__name__}(stan_file=..., same_equations=True)."
            )
        return self._draws

    def summary(self, variables: str | Sequence[str] | None = None, prob: float = 0.9) -> pd.DataFrame:
        """Mean, sd, equal-tailed interval, R-hat, and bulk and tail ESS of each parameter.

        Vectors over areas, sales, eigenvectors or spline bases appear only when named in `variables`.
        With a log response, `percent` is the marginal effect of the column in `variable`, through all its terms,
        for the step in `percent_per`: 1% of a logged column, and otherwise as in `marginal_effects`. It stands
        beside that column's first term. A column with spillovers has `impacts` instead.
        """
        posterior = self.posterior
        if variables is None:
            variables = [str(n) for n, v in posterior.items() if not self.problem.long_axes & set(v.dims)]
        names = columns.names(variables)
        for name in names:
            require_choice("variables", name, list(posterior))
        quoted = self.has_stock_equations and self.problem.design.formula.response.is_proportional
        percents = self._percents if quoted and {"beta", "gamma"} & set(names) else None
        return summary.estimates(posterior[names], self.diagnostics.table, percents, prob)

    @cached_property
    def _percents(self) -> dict[str, Any]:
        return marginal.quoted_percents(self.problem, self._draws)

    def marginal_effects(
        self, variables: str | Sequence[str] | None = None, homes: pd.DataFrame | None = None, step: Step = None
    ) -> xr.Dataset:
        """Draws of the mean change in the predicted price when a column moves, in `percent` and in `value`.

        Each home is valued before and after, so squares, interactions, logs and smooths all count. An area's
        column moves in every area at once, with its spillovers. Summarise the result with `ph.summarize`.

        Args:
            variables: columns that the formula reads; by default, all.
            homes: the rows to average over; by default, the fitted sales.
            step: how far a number moves: 1 by default (days for a date), any other amount, a share such as "10%",
                or a dict of these by column. A flag goes from 0 to 1, and a category from its reference level to
                each other one. The coordinate `per` names each step.

        The price is the median that `predict` gives, and `value` is in its units. `percent` is the mean of the
        homes' own percents, and is missing if any is valued at zero or less.
        """
        draws = self.draws_for("A marginal effect")
        targets = Targets(self.problem, self.problem.design.sales if homes is None else homes, None)
        return marginal.marginal_effects(targets, draws, self.posterior, variables, step, self.record.seed)

    def dic(self) -> xr.Dataset:
        """DIC = 2 mean D - D(posterior means), with `p_d` and the Monte Carlo error `mcse`.

        D is -2 log p(y | alpha) for `kind` conditional; that less 2 log p(alpha) for complete; and
        -2 log p(y), with the area effects integrated out, for marginal. Constants are kept.
        """
        if "dic" not in self._criteria:
            self._criteria["dic"] = dic.dic(self.problem, self.draws_for("DIC"))
        return self._criteria["dic"].copy(deep=True)

    def depth(self, level: str | None) -> int:
        """The position of a level among the `area` columns; by default the innermost."""
        levels = self.problem.design.areas.levels
        require_choice("level", level, [*levels, None])
        return len(levels) - 1 if level is None else levels.index(level)

    def loo(self, by: str = "sale", level: str | None = None) -> Any:
        """PSIS leave-one-out by "sale" or by "area", as ArviZ's ELPD result.

        The left-out unit's own area effect is integrated out, so areas with one sale are no trouble.
        For nested areas, `level` names the one to leave out. A program's own `log_lik` is used as it
        is, unless the stock equations are declared to hold.
        """
        require_choice("by", by, ("sale", "area"))
        if level is not None and by == "sale":
            raise InputError("`level` names the areas to leave out, so it needs by='area'.")
        depth = self.depth(level) if by == "area" else None
        if ("loo", depth) not in self._criteria:
            total = self.diagnostics.chains * self.diagnostics.draws
            efficiency = float(np.nan_to_num(self.diagnostics.table["ess"].mean() / total, nan=1))
            if self.has_stock_equations or "log_likelihood" not in self.idata:
                result = loo.from_equations(self.problem, self.draws_for("With no log_lik, LOO"), depth, efficiency)
            else:
                log_lik = labels.draws_last(self.idata["log_likelihood"].to_dataset()["y"])
                result = loo.from_log_lik(self.problem.design, log_lik, depth, efficiency)
            self._criteria["loo", depth] = result
        return copy.deepcopy(self._criteria["loo", depth])

    def impacts(
        self, over: str = "areas", *, percent: bool = False, terms: Sequence[str] | None = None, step: Step = None
    ) -> xr.Dataset:
        """Draws of the `direct`, `indirect` and `total` effect on y of each of the areas' columns, by all its terms.

        Direct is an area's change when its own value moves, and total is its change when every area's does. They
        are averaged `over` "areas" or over "sales", or kept for "each" area. The coordinate `per` names the step:
        1% of a logged column, and otherwise as in `marginal_effects`. `percent` turns an impact x on a log response
        into 100 (exp(x) - 1). Summarise them with `ph.summarize`.
        """
        return impacts.impacts(self.problem, self.draws_for("Impacts"), self.posterior, over, percent, terms, step)

    def effects(self) -> xr.Dataset:
        """Draws of `alpha` and of its parts, by area.

        `u` is the part that no term or neighbour explains (for `hcar`, the correlated v), and `filter`
        is E delta. Nested models have a `u_<level>` for each level.
        """
        return area_results.effects(self.problem, self.draws_for("The parts of alpha"), self.posterior)

    def area_table(self, prob: float = 0.9, location: str | Sequence[str] | None = None) -> pd.DataFrame:
        """One row an area: its sales, their mean and median price, the mean of `alpha` and of its parts, and `level`.

        `level` is the expected y of the average home, were it in that area, with an sd and an interval. The
        `location` columns take the area's own values: by default the coordinates, and any column that the area
        all but fixes. The table is a GeoDataFrame if the areas had a geometry.
        """
        location = levels.location_columns(self.problem.design, location)
        return area_results.table(self.problem, self._draws, self.has_stock_equations, prob, location)

    def smooth(self, term: str, at: pd.DataFrame | None = None) -> xr.DataArray:
        """Draws of a smooth term's contribution to y, over `point`.

        The points are the rows of `at`, which needs only this term's columns. By default they are a
        grid over the fitted range or, for `re`, its levels; the columns are then coordinates.
        """
        return smooths.contribution(self.problem, self.draws_for("A smooth"), self.posterior, term, at)

    def predict(self, sales: pd.DataFrame, areas: pd.DataFrame | None = None, prob: float = 0.9) -> pd.DataFrame:
        """The price that each row would sell for, in the response column's own units.

        `median`, `lower` and `upper` are quantiles of the posterior predictive distribution, and so
        include the sale's own noise. `mean` is absent for a log price with Student-t errors, which has none.
        `areas` gives the terms of new areas, or other values for fitted ones: the change passes through the
        spillovers, with all else about each area held.

        `new_area` marks an area that the fit never saw, whose effect comes from the level above; a model with a
        graph refuses it. `extrapolated` marks a value beyond the fitted range or a new level of `re`, and `status`
        names the columns.
        """
        return predict.quantiles(Targets(self.problem, sales, areas), self.draws_for("A prediction"), prob)

    def predict_draws(
        self,
        sales: pd.DataFrame,
        areas: pd.DataFrame | None = None,
        *,
        seed: int | None = None,
        thin: int = 1,
    ) -> xr.DataArray:
        """Posterior predictive prices over chain, draw and `sale`. Rows in one new area share its effect.

        Without a `seed`, each call has fresh noise, so that the draws of separate calls can be summed.
        """
        posterior, draws = self.thinned(thin, "A prediction")
        targets = Targets(self.problem, sales, areas)
        prices = predict.sample(targets, draws, seed, self.record.seed if seed is None else seed)
        labelled = labels.with_chains(prices, posterior, sale=labels.row_labels(sales.index))
        return labelled.rename(self.problem.design.formula.response.name)

    def thinned(self, thin: int, purpose: str) -> tuple[xr.Dataset, Draws]:
        """Every `thin`-th draw, labelled and flat."""
        self.draws_for(purpose)
        if not isinstance(thin, int) or thin < 1:
            raise InputError(f"thin is {thin!r}. Give a whole number of 1 or more.")
        posterior = self.posterior.isel(draw=slice(None, None, thin))
        return posterior, labels.flat_draws(self.problem, posterior)

    def save(self, path: FilePath) -> None:
        """Write the fit to one netCDF file for `ph.load`. The file holds the columns of the sales that it used."""
        from pyhedonic.storage import save  # which builds on this module

        save(self, path)

    def to_arviz(
        self, *, log_likelihood: bool = False, posterior_predictive: bool = False, thin: int = 1
    ) -> xr.DataTree:
        """A copy of `idata` with ArviZ's per-sale groups added, for every `thin`-th draw.

        The log-likelihood is conditional on the area effects. Each group holds sales x draws values.
        """
        kept = slice(None, None, thin)
        tree = self.idata.isel(draw=kept, missing_dims="ignore").copy()
        log_likelihood = log_likelihood and "log_likelihood" not in tree
        if not (log_likelihood or posterior_predictive):
            return tree
        (posterior, draws), design = self.thinned(thin, "Per-sale draws"), self.problem.design
        require_within("values in one result", len(design.y) * posterior.sizes["chain"] * posterior.sizes["draw"])
        residual = self.problem.residuals(draws, slice(None))[0]
        groups = {}
        if log_likelihood:
            groups["log_likelihood"] = self.problem.error_log_density(residual, draws)
        if posterior_predictive:
            errors = self.problem.errors(draws, len(residual), np.random.default_rng(self.record.seed))
            groups["posterior_predictive"] = design.y[:, None] - residual + errors
        for name, values in groups.items():
            tree[name] = labels.with_chains(values, posterior, sale=labels.sale_labels(design)).to_dataset(name="y")
        return tree

    def describe(self) -> list[str]:
        """What was fitted to what, in a few lines."""
        design, checks = self.problem.design, self.diagnostics
        empty = int((self.problem.moments.n == 0).sum())
        program = f" (from {self.model.stan_file})" if self.model.stan_file else ""
        size = f"{len(design.y):,} sales in {len(design.areas):,} areas" + f" ({empty:,} with no sale)" * (empty > 0)
        size = size if len(design.areas) > 1 else f"{len(design.y):,} sales"
        run = f"{checks.chains} chains of {checks.draws:,} draws, seed {self.record.seed}"
        if checks.approximate:
            run = f"{checks.chains * checks.draws:,} draws from the Laplace approximation, seed {self.record.seed}"
        return [
            f"{self.model.name}{program}: {self.formula}",
            "; ".join([size, *self.problem.facts, run]),
            *self.notes,
        ]

    def __repr__(self) -> str:
        table = self.summary().drop(columns=["r_hat", "ess", "ess_tail"] * self.diagnostics.approximate)
        if "variable" in table:
            table["percent_per"] = (table["variable"].fillna("") + " " + table["percent_per"].fillna("")).str.strip()
            table = table.drop(columns=["percent_lower", "percent_upper", "variable"])
        table = table.rename(columns={"lower": "5%", "upper": "95%", "percent_per": "per"}).rename_axis(None)
        formats = {"r_hat": "{:.3f}".format, "ess": "{:,.0f}".format, "ess_tail": "{:,.0f}".format}
        text = table.to_string(max_rows=60, na_rep="", float_format="{:.4g}".format, formatters=formats)
        return "\n".join([*self.describe(), "", text, "", repr(self.diagnostics)])
