"""A fitted model, and the questions that it answers."""

import copy
import secrets
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pyhedonic.arrays import Array, at_most
from pyhedonic.errors import InputError, require_choice
from pyhedonic.files import FilePath
from pyhedonic.inputs import columns
from pyhedonic.limits import require_within
from pyhedonic.regressions.base import Draws
from pyhedonic.results import areas as area_results
from pyhedonic.results import dic, for_arviz, impacts, labels, levels, loo, marginal, predict, smooths, summary, triage
from pyhedonic.results.fit_state import FitState
from pyhedonic.results.moves import Step, usual_variables
from pyhedonic.results.own_predictions import Replicator
from pyhedonic.results.targets import Targets
from pyhedonic.storage import saving
from pyhedonic.threads import in_threads

_OWN_HOMES = 1000


class Fit(FitState):
    """The result of `ph.fit`. `idata` holds the draws, in the user's units and ArviZ's schema."""

    def _replicator(self, purpose: str, seed: int | None, thin: int = 1) -> Replicator:
        _, draws, chosen = self._every(thin)
        own, fresh = self._own("y_rep", purpose).draws(chosen), secrets.randbits(31)
        shared = self.record.seed if seed is None else seed
        return Replicator(own, self.regression, draws, fresh if seed is None else seed, shared)

    def _require_posterior(self, purpose: str) -> None:
        if self.record.prior_only:
            raise InputError(f"{purpose} needs a posterior, and this fit has prior_only=True. Fit it without.")

    def summary(self, variables: str | Sequence[str] | None = None, prob: float = 0.9) -> pd.DataFrame:
        """Mean, sd, equal-tailed interval, R-hat, and bulk and tail ESS of each parameter.

        Vectors over areas, sales, eigenvectors or spline bases appear only when named in `variables`.
        With a log response, `percent` is the marginal effect of the column in `variable`, through all its terms,
        for the step in `percent_per`: 1% of a logged column, and otherwise as in `marginal_effects`. It stands
        beside that column's first term. A column with spillovers has `impacts` instead. A flood discount that the
        sales do not support has only its upper bound.
        """
        posterior = self.posterior
        if variables is None:
            variables = [str(n) for n, v in posterior.items() if not self.regression.long_axes & set(v.dims)]
        names = columns.names(variables)
        for name in names:
            require_choice("variables", name, list(posterior))
        quoted = self.has_stock_equations and self.has_sales and self.regression.design.formula.response.is_proportional
        percents = self._percents if quoted and {"beta", "gamma"} & set(names) else None
        table = summary.estimates(posterior[names], self.diagnostics.table, percents, prob)
        bounded = table.index.isin([f"gamma[{band}]" for band in self.unsupported])
        table.loc[bounded, ["mean", "sd", "lower"]] = np.nan, np.nan, 0.0
        return table.drop(self.regression.idle, errors="ignore")

    @cached_property
    def _percents(self) -> dict[str, Any]:
        return marginal.quoted_percents(self.regression, self._draws)

    def marginal_effects(
        self, variables: str | Sequence[str] | None = None, homes: pd.DataFrame | None = None, step: Step = None
    ) -> xr.Dataset:
        """Draws of the mean change in the predicted price when a column moves, in `percent` and in `value`.

        Each home is valued before and after, so squares, interactions, logs and smooths all count. An area's
        column moves in every area at once, with its spillovers. Summarise the result with `ph.summarize`.

        Args:
            variables: columns that the formula reads; by default all but ids and the coordinates of a field.
            homes: the rows to average over; by default, the fitted sales, or 1,000 of them for a program of your own.
            step: how far a number moves: 1 by default (days for a date, and 365 in a trend), any other amount, a share
                such as "10%", or a dict of these by column. A flag goes from 0 to 1, and a category from its
                reference level to each other one. The coordinate `per` names each step.

        The price is the median that `predict` gives, and `value` is in its units. `percent` is the mean of the
        homes' own percents, and is missing if any is valued at zero or less.
        """
        design, names, others = self.regression.design, columns.names(variables), self.model.columns
        if self.has_stock_equations:
            effects: Any = partial(marginal.stock_effects, self._draws, self.record.seed)
            every, rows, others = usual_variables(design), design.sales, ()
        else:
            effects = self._replicator("A marginal effect", self.record.seed).effects
            every = [name for name in usual_variables(design) if name not in design.formula.area.columns]
            rows = design.sales.iloc[at_most(design.order, _OWN_HOMES)]
        targets = Targets(self.regression, rows if homes is None else homes, None)
        return marginal.marginal_effects(targets, effects, self.posterior, names or every, step, others)

    def dic(self) -> xr.Dataset:
        """DIC = 2 mean D - D(posterior means), with `p_d` and the Monte Carlo error `mcse`.

        D is -2 log p(y | alpha) for `kind` conditional; that less 2 log p(alpha) for complete; and
        -2 log p(y), with the area effects integrated out, for marginal. Constants are kept. For a program of
        your own, the first comes from its `log_lik`, and the second needs its `log_effects`.
        """
        self._require_posterior("DIC")
        if "dic" not in self._criteria and self.has_stock_equations:
            at_means = self.regression.deviances({name: dic.means(values) for name, values in self._draws.items()})
            self._criteria["dic"] = dic.dic(self.regression.deviances(self._draws), at_means)
        elif "dic" not in self._criteria:
            at_means, effects = self.deviances_at_means, self.idata["sample_stats"].dataset.get("log_effects")
            totals = self.pointwise.by_area.sum(axis=0), None if effects is None else labels.draws_last(effects)
            self._criteria["dic"] = dic.dic(dic.deviances(*totals), at_means)
        return self._criteria["dic"].copy(deep=True)

    def depth(self, level: str | None) -> int:
        """The position of a level among the `area` columns; by default the innermost."""
        levels = self.regression.design.areas.levels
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
        self._require_posterior("LOO")
        if ("loo", depth) not in self._criteria:
            if self.has_stock_equations:
                result = loo.from_equations(self.regression, self._draws, depth, self._efficiency)
            else:
                result = self.pointwise.loo(self.regression.design, depth, self._efficiency)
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
        return impacts.impacts(self.regression, self.draws_for("Impacts"), self.posterior, over, percent, terms, step)

    def effects(self) -> xr.Dataset:
        """Draws of `alpha` and of its parts, by area.

        `u` is the part that no term or neighbour explains (for `hcar`, the correlated v), and `filter`
        is E delta. Nested models have a `u_<level>` for each level.
        """
        return area_results.effects(self.regression, self.draws_for("The parts of alpha"), self.posterior)

    def area_table(self, prob: float = 0.9, location: str | Sequence[str] | None = None) -> pd.DataFrame:
        """One row an area: its sales, their mean and median price, the mean of `alpha` and of its parts, and `level`.

        `level` is the expected y of the average home, were it in that area, with an sd and an interval. The
        `location` columns take the area's own values: by default the coordinates, and any column that the area
        all but fixes. The table is a GeoDataFrame if the areas had a geometry. A program of your own adds the mean of
        each variable that has one value an area, and has `level` only if its mean is known to be X beta + alpha.
        """
        places = levels.location_columns(self.regression.design, location)
        has_levels = self.own is None or self.own.has_levels
        return area_results.table(
            self.regression,
            self._draws,
            self.has_stock_equations,
            prob,
            places if has_levels else None,
            self.record.seed,
        )

    def smooth(self, term: str, at: pd.DataFrame | None = None) -> xr.DataArray:
        """Draws of a smooth term's contribution to y, over `point`.

        The points are the rows of `at`, which needs only this term's columns. By default they are a
        grid over the fitted range and the levels, with the columns as coordinates; for varying slopes, the values are
        then each slope less the common one. A term of the noise formula is named as in "noise: s(age)".
        """
        fitted = smooths.FittedTerm.named(self.regression, self.draws_for("A smooth"), term)
        return smooths.contribution(fitted, self.posterior, at, self.record.seed)

    def predict(
        self, sales: pd.DataFrame, areas: pd.DataFrame | None = None, prob: float = 0.9, *, as_of: Any = None,
        invalid: str = "raise",
    ) -> pd.DataFrame:  # fmt: skip
        """The price that each row would sell for, in the response column's own units.

        `median`, `lower` and `upper` are quantiles of the posterior predictive distribution, and so
        include the sale's own noise. `mean` is absent for a log price with Student-t errors, which has none,
        and for a program of your own, which may have none.
        `areas` gives the terms of new areas, or other values for fitted ones: the change passes through the
        spillovers, with all else about each area held.

        `new_area` marks an area that the fit never saw, whose effect comes from the level above; a model with a
        graph refuses it. `extrapolated` marks a value beyond the fitted range or a new level of `re`, and `status`
        names the columns.

        `as_of` values every row at one date, which needs no column and flags nothing. A row that cannot be valued
        stops the call or, with invalid="flag", gets no price and a `status` that says why.
        """
        require_choice("invalid", invalid, ("raise", "flag"))
        if invalid == "flag":
            design = self.regression.design
            others = [name for name in self.model.sale_columns if name in (*self.model.columns, *self.regression.bands)]
            found = triage.Triage.of(self.regression, triage.dated(design, sales, as_of), areas, others)
            usable = found.whole()
            if usable.any() or not len(usable):
                return found.among_all_rows(self.predict(found.table[usable], areas, prob, as_of=as_of), usable)
            names = ["median", "lower", "upper", "new_area", "extrapolated", "status"]
            return found.among_all_rows(pd.DataFrame(columns=names, dtype=float).astype({"status": object}), usable)
        targets = Targets(self.regression, sales, areas, as_of=as_of)
        if self.has_stock_equations:
            return predict.quantiles(targets, self._draws, prob)
        return self._replicator("A prediction", self.record.seed).quantiles(targets, prob)

    def predict_draws(
        self,
        sales: pd.DataFrame,
        areas: pd.DataFrame | None = None,
        *,
        seed: int | None = None,
        thin: int = 1,
        as_of: Any = None,
    ) -> xr.DataArray:
        """Posterior predictive prices over chain, draw and `sale`. Rows in one new area share its effect.

        Without a `seed`, each call has fresh noise, so that the draws of separate calls can be summed.
        """
        (posterior, draws, _), targets = self._every(thin), Targets(self.regression, sales, areas, as_of=as_of)
        if self.has_stock_equations:
            prices = predict.sample(targets, draws, seed, self.record.seed if seed is None else seed)
        else:
            prices = self._replicator("A prediction", seed, thin).prices(targets)
        labelled = labels.with_chains(prices, posterior, sale=labels.row_labels(sales.index))
        return labelled.rename(self.regression.design.formula.response.name)

    def _every(self, thin: int) -> tuple[xr.Dataset, Draws, Array]:
        """Every `thin`-th draw of each chain: labelled, flat, and their positions among all."""
        if not isinstance(thin, int) or thin < 1:
            raise InputError(f"thin is {thin!r}. Give a whole number of 1 or more.")
        posterior, checks = self.posterior.isel(draw=slice(None, None, thin)), self.diagnostics
        positions = np.arange(checks.chains * checks.draws).reshape(checks.chains, -1)[:, ::thin].ravel()
        return posterior, labels.flat_draws(self.regression, posterior), positions

    def thinned(self, thin: int, purpose: str) -> tuple[xr.Dataset, Draws]:
        """Every `thin`-th draw, labelled and flat, for something that is worked out from the stock equations."""
        self.draws_for(purpose)
        return self._every(thin)[:2]

    def by_sale(self, name: str, thin: int = 1) -> Callable[[], Array]:
        """A job that gives "log_lik" or "y_rep", a row a fitted sale and a column a draw."""
        (_, draws, chosen), regression, seed = self._every(thin), self.regression, self.record.seed
        stored = labels.BY_SALE[name] in self.idata
        own = None if self.has_stock_equations or (stored and not self.own) else self._own(name, "This", not stored)

        def work() -> Array:
            if stored:
                return self._stored(labels.BY_SALE[name])[:, chosen]
            require_within("values in one result", len(regression.design.y) * len(chosen))
            if own:
                jobs = own.draws(chosen).for_fitted(name, regression, seed >> 2)
            else:
                jobs = (
                    partial(predict.by_sale, name, regression, draws, rows, seed)
                    for rows in regression.sale_blocks(draws)
                )
            values = np.empty((len(regression.design.y), len(chosen)))
            for rows, part in in_threads(lambda job: job(), jobs):
                values[rows] = part
            return values

        return work

    def save(self, path: FilePath, sales: bool = True) -> None:
        """Write the fit to one netCDF file for `ph.load`. The file holds the columns of the sales that it used.

        With sales=False it holds only their ranges and levels. Such a fit values homes, and has no LOO or residuals.
        """
        saving.save(self, path, sales and self.has_sales)

    def to_arviz(
        self, *, log_likelihood: bool | None = None, posterior_predictive: bool = False, log_prior: bool = False,
        thin: int = 1,
    ) -> xr.DataTree:  # fmt: skip
        """A copy of `idata` with further groups, for every `thin`-th draw.

        The per-sale groups hold sales x draws values, and are worked out when ArviZ first reads them. The
        log-likelihood, which is there by default if the fit can give it, is conditional on the area effects.
        `log_prior` has each of `priors`, for power-scaling. `prior_only` adds `prior` and `prior_predictive`.
        """
        (posterior, draws, _), sales = self._every(thin), labels.sale_labels(self.regression.design)
        tree = self.idata.isel(draw=slice(None, None, thin), missing_dims="ignore").copy()
        if log_likelihood is not False:
            try:
                tree["log_likelihood"] = for_arviz.by_sale(self.by_sale("log_lik", thin), posterior, sales)
            except InputError:
                if log_likelihood:
                    raise
        if posterior_predictive:
            tree["posterior_predictive"] = for_arviz.by_sale(self.by_sale("y_rep", thin), posterior, sales)
        if log_prior and self.model.stan_file:
            self._own("log_prior", "Power-scaling", runs=False)
        elif log_prior:
            tree["log_prior"] = for_arviz.log_prior(self.regression, draws, posterior)
        for group in ("posterior", "posterior_predictive") if self.record.prior_only else ():
            if group in tree:
                tree[group.replace("posterior", "prior")] = tree[group].to_dataset()
        return tree

    def describe(self) -> list[str]:
        """What was fitted to what, in a few lines."""
        design, checks, bounded = self.regression.design, self.diagnostics, ", ".join(self.unsupported)
        program = f" (from {self.model.stan_file})" if self.model.stan_file else ""
        size = f"{len(design.y):,} sales" if self.has_sales else "sales withheld"
        if len(design.areas) > 1:
            empty = int((self.regression.moments.n == 0).sum()) if self.has_sales else 0
            size += f" in {len(design.areas):,} areas" + (f" ({empty:,} with no sale)" if empty else "")
        run = f"{checks.chains} chains of {checks.draws:,} draws, seed {self.record.seed}"
        if checks.approximate:
            run = f"{checks.chains * checks.draws:,} draws from the Laplace approximation, seed {self.record.seed}"
        if self.record.prior_only:
            run = f"{checks.chains * checks.draws:,} draws from the priors alone, seed {self.record.seed}"
        lines = [
            f"{self.model.name}{program}: {self.formula}",
            "; ".join([size, *self.regression.facts, run]),
            *self.notes,
        ]
        if bounded:
            lines.append(f"The sales do not support a discount from {bounded}: only upper bounds are given.")
        if self.regression.bands and not self.has_stock_equations:
            lines.append("No Bayes factor tests this program's discounts: that needs same_equations=True.")
        return lines

    def __repr__(self) -> str:
        table = self.summary()
        if self.diagnostics.method != "hmc":
            table = table.drop(columns=["r_hat", "ess", "ess_tail"])
        if "variable" in table:
            table["percent_per"] = (table["variable"].fillna("") + " " + table["percent_per"].fillna("")).str.strip()
            table = table.drop(columns=["percent_lower", "percent_upper", "variable"])
        table = table.rename(columns={"lower": "5%", "upper": "95%", "percent_per": "per"}).rename_axis(None)
        formats = {"r_hat": "{:.3f}".format, "ess": "{:,.0f}".format, "ess_tail": "{:,.0f}".format}
        text = table.to_string(max_rows=60, na_rep="", float_format="{:.4g}".format, formatters=formats)
        return "\n".join([*self.describe(), "", text, "", repr(self.diagnostics)])
