"""What a fitted flood model says, each answer with its posterior."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import cast

import numpy as np
import pandas as pd
import xarray as xr

from pyhedonic.algebra.evidence import ENOUGH
from pyhedonic.algebra.sums import add_by_area
from pyhedonic.arrays import Array
from pyhedonic.errors import InputError, listing, require_choice
from pyhedonic.flood.bands import Banded
from pyhedonic.flood.kumaraswamy import kumaraswamy
from pyhedonic.inputs import columns, kinds
from pyhedonic.limits import require_within
from pyhedonic.regressions.base import Draws
from pyhedonic.results.arguments import of_one_fit
from pyhedonic.results.fit import Fit
from pyhedonic.results.labels import SAMPLE, coordinate, with_chains
from pyhedonic.results.summary import bounded, interval
from pyhedonic.results.targets import Targets

# One share for every band; or by band, a share or the column that holds it. Other bands keep their columns.
Scenario = float | Mapping[str, float | str] | None
# Rows times draws, past which draws are thinned by default, to no fewer than the second number.
_CELLS, _FEWEST_DRAWS = 200_000_000, 400


def _regression(fit: Fit) -> Banded:
    if not isinstance(fit.regression, Banded):
        raise InputError(f"This needs a fit of 'flood' or 'flood_free', not of {fit.model.name!r}.")
    return fit.regression


@of_one_fit
def evidence(fit: Fit) -> pd.DataFrame:
    """For each band, the Bayes factor for any discount against none, up to a million.

    `bayes_factor` leaves the other bands in both models, and `supported` says whether it is at least 3.
    `all_bands` is the one factor for discounts in every band against none in any: bands that flood together may be
    supported together and not one by one.
    """
    bands, _ = _regression(fit).bands, fit.draws_for("A Bayes factor")
    if (found := fit.evidence) is None:
        raise InputError("A Bayes factor needs a posterior. Fit without prior_only, and see that its checks pass.")
    factors = np.array([found.bayes_factor(one) for one in np.eye(len(bands), dtype=bool)])
    together = found.bayes_factor(np.ones(len(bands), dtype=bool))
    table = {"bayes_factor": factors, "supported": factors >= ENOUGH, "all_bands": together}
    return pd.DataFrame(table, pd.Index(bands, name="band"))


@of_one_fit
def curves(fit: Fit, exposure: Sequence[float] | None = None) -> xr.Dataset:
    """Draws of each band's curve `F`, and of the `discount` 1 - exp(-gamma F) that it alone would give.

    They are over `band` and `exposure`, by default 0 to 1 in steps of 0.01. Beyond the coordinates
    `observed_min` and `observed_max` of a band, its curve rests on the prior. A band that is only ever 0 or 1 has
    missing values in between.
    """
    regression, draws = _regression(fit), fit.draws_for("The curves")
    grid = (
        np.arange(101) / 100
        if exposure is None
        else columns.shares(pd.DataFrame({"exposure": exposure}), ["exposure"], "points")[:, 0]
    )
    F = kumaraswamy(grid[:, None], draws["shape_a"][:, None], draws["shape_b"][:, None])
    F[~np.array([regression.admits(band, grid) for band in regression.bands])] = np.nan
    parts = {"F": F, "discount": -np.expm1(-draws["gamma"][:, None] * F)}
    labelled = {
        name: with_chains(values, fit.posterior, band=regression.bands, exposure=grid) for name, values in parts.items()
    }
    by_band = {"observed_min": regression.least_exposure, "observed_max": regression.most_exposure}
    by_band["supported"] = ~np.isin(regression.bands, fit.unsupported)
    return xr.Dataset(labelled, {name: ("band", values) for name, values in by_band.items()})


class _Valuation:
    """A table of properties, valued under two sets of exposures."""

    def __init__(self, fit: Fit, properties: pd.DataFrame | None, thin: int | None) -> None:
        self.regression, self.seed, self.evidence = _regression(fit), fit.record.seed, fit.evidence
        if properties is None and not fit.has_sales:
            raise InputError("This fit was saved without its sales. Pass the `properties` to value.")
        self.response = self.regression.design.formula.response
        self.response.require_invertible()
        table = self.regression.design.sales if properties is None else properties
        self.targets = Targets(self.regression, table, None, needs_exposure=False)
        if fit.has_sales:
            self.regression.require_price_per_area()
        self.table, self.size = self.targets.table, self.regression.floor_areas(self.targets.table, "properties")
        total = fit.diagnostics.chains * fit.diagnostics.draws
        thin = max(1, min(len(table) * total // _CELLS, total // _FEWEST_DRAWS)) if thin is None else thin
        self.posterior, self.draws = fit.thinned(thin, "A loss")

    def exposures(self, scenario: Scenario) -> Array:
        bands = self.regression.bands
        chosen = (
            dict(scenario)
            if isinstance(scenario, Mapping)
            else {}
            if scenario is None
            else dict.fromkeys(bands, scenario)
        )
        for band in chosen:
            require_choice("A band", band, bands)
        shares = np.empty((len(self.table), len(bands)))
        for k, band in enumerate(bands):
            source = chosen.get(band, band)
            table, name = (self.table, source) if isinstance(source, str) else (pd.DataFrame({band: [source]}), band)
            shares[:, k] = columns.shares(table, [name], "properties")[:, 0]
        return self.regression.checked_shares(shares)

    def parts(self, scenario: Array, baseline: Array) -> Array:
        """For each row and band, about how much of the loss is that band's."""
        gamma, a, b = (self.draws[name].mean(axis=1) for name in ("gamma", "shape_a", "shape_b"))
        return np.abs(gamma * (kumaraswamy(scenario, a, b) - kumaraswamy(baseline, a, b))) * self.size[:, None]

    def supported(self, parts: Array) -> Array:
        return self.evidence.supports(parts) if self.evidence else np.ones(len(parts), dtype=bool)

    def comparer(self, scenario: Array, baseline: Array) -> Callable[[Array], tuple[Array, Array, Array]]:
        """A function from rows to their value under the scenario, their loss, and their fractional discount."""

        def compare(rows: Array) -> tuple[Array, Array, Array]:
            dry = self.response.invert(self.targets.values(self.draws, rows, self.seed)) * self.size[rows, None]
            now, before = (self._discount(self.draws, shares[rows]) for shares in (scenario, baseline))
            return dry * now, dry * (before - now), 1 - now / before

        return compare

    def _discount(self, draws: Draws, shares: Array) -> Array:
        return self.regression.discount(draws, shares if shares.any() else shares[:1])

    def totals(
        self, scenario: Array, baseline: Array, by: str | Sequence[str] | None, judged: Array | None = None
    ) -> xr.Dataset:
        """Whether they are supported is judged by their own `parts`, unless others are given."""
        names = columns.names(by)
        levels = self.regression.design.areas.levels
        # A boundary is known by its full path, as its own id may repeat under other parents.
        path = [*levels[: max((levels.index(n) + 1 for n in names if n in levels), default=0)], *names]
        keys = columns.complete(self.table, path, "properties")
        keys = keys[names] if names and len(keys[names].drop_duplicates()) == len(keys.drop_duplicates()) else keys
        group, labels = np.zeros(len(keys), dtype=int), None
        if names:
            grouped = keys.groupby(list(keys.columns), observed=True)
            group, labels = grouped.ngroup().to_numpy(), grouped.size().index
        require_within("values in one result", 3 * (group.max() + 1) * len(self.draws["sigma"]))
        value, loss = np.zeros((2, group.max() + 1, len(self.draws["sigma"])))
        for rows, parts in self.targets.map(self.comparer(scenario, baseline), self.draws):
            order = np.argsort(group[rows], kind="stable")
            for total, part in zip((value, loss), parts, strict=False):
                add_by_area(total, group[rows][order], part[order])
        sums = {"value": value, "loss": loss, "discount": loss / (value + loss)}
        attrs = {"units": " x ".join([self.response.name, *columns.names(self.regression.floor_area)])}
        judged = self.parts(scenario, baseline) if judged is None else judged
        supported = self.supported(pd.DataFrame(judged).groupby(group).sum().to_numpy())
        if labels is None:
            whole = {name: with_chains(values[0], self.posterior) for name, values in sums.items()}
            return xr.Dataset(whole, {"supported": supported[0]}, attrs)
        dim = names[0] if len(names) == 1 else "group"
        flat = ["/".join(map(str, key)) for key in labels] if labels.nlevels > 1 else labels
        coords = {name: (dim, coordinate(labels.get_level_values(name))) for name in labels.names if name != dim}
        coords |= {"properties": (dim, np.bincount(group)), "supported": (dim, supported)}
        return xr.Dataset(
            {name: with_chains(v, self.posterior, **{dim: flat}) for name, v in sums.items()}, coords, attrs
        )


def _shares_of_years(probabilities: Sequence[float], floods: Sequence[Array], exclusive: bool) -> Array:
    """The weight of each scenario's loss in the expected yearly loss."""
    p = columns.shares(pd.DataFrame({"probabilities": probabilities}), ["probabilities"], "scenarios")[:, 0]
    if len(p) != len(floods):
        raise InputError(f"There are {len(floods)} scenarios and {len(p)} probabilities. Give one for each.")
    if exclusive:
        if p.sum() > 1 + 1e-9:
            raise InputError(f"The probabilities of exclusive scenarios sum to {p.sum():g}. It must be at most 1.")
        return p
    order = np.argsort(p)
    for rare, common in pairwise(order):
        if p[rare] == p[common] or floods[rare].sum() < floods[common].sum():
            raise InputError(
                f"The flood with probability {p[rare]:g} must be rarer and larger than that with {p[common]:g}. If a "
                "map's zones leave out the smaller floods, use ph.flood.exposure(cumulative=True). If each "
                "probability is of that scenario and no other, pass exclusive=True."
            )
    edges = np.r_[0, (p[order][1:] + p[order][:-1]) / 2, p.max()]
    return np.diff(edges)[np.argsort(order)]


@of_one_fit
def losses(
    fit: Fit,
    properties: pd.DataFrame | None = None,
    *,
    scenario: Scenario | Sequence[Scenario] = None,
    probabilities: Sequence[float] | None = None,
    exclusive: bool = False,
    baseline: Scenario = 0,
    by: str | Sequence[str] | None = None,
    thin: int | None = None,
) -> xr.Dataset:
    """Draws of the total `value` under a scenario, and its `loss` and `discount` from a baseline.

    By default these are the fitted sales as they flooded against no flooding: the realised loss.
    `properties` may be any table with the formula's, the area's and the floor area's columns, sold or
    not; an area that the fit never saw gets an effect drawn from the level above.

    `scenario` and `baseline` are each one share for every band, or a dict from band to a share or a
    column name; a band that is not named, or `None`, takes the table's own column. `by` names columns
    to total by. Large tables use every `thin`-th draw, by default keeping at least 400.

    A list of scenarios with their yearly `probabilities` gives the expected `yearly_loss`, and that as a share of the
    baseline's value, `yearly_discount`. Each probability is of a flood at least that large, as a return period gives
    it. The loss is taken as straight between them, level beyond the rarest, and nothing short of the commonest.
    With `exclusive`, each is the probability of that scenario and no other.
    """
    valuation = _Valuation(fit, properties, thin)
    before = valuation.exposures(baseline)
    if (np.asarray(scenario, dtype=object).ndim == 1) != (probabilities is not None):
        raise InputError("A list of scenarios and their `probabilities` go together. Give both, or one scenario.")
    if probabilities is None:
        return valuation.totals(valuation.exposures(cast(Scenario, scenario)), before, by)
    floods = [valuation.exposures(one) for one in cast(Sequence[Scenario], scenario)]
    weights = _shares_of_years(probabilities, floods, exclusive)
    judged = np.sum([w * valuation.parts(flood, before) for w, flood in zip(weights, floods, strict=True)], axis=0)
    each = xr.concat(
        [valuation.totals(flood, before, by, judged) for flood in floods],
        "scenario",
        coords="minimal",
        compat="override",
    )
    expected = each[["loss", "discount"]].weighted(xr.DataArray(weights, dims="scenario")).sum("scenario")
    return expected.rename(loss="yearly_loss", discount="yearly_discount").assign_attrs(each.attrs)


@of_one_fit
def property_losses(
    fit: Fit,
    properties: pd.DataFrame | None = None,
    *,
    scenario: Scenario = None,
    baseline: Scenario = 0,
    prob: float = 0.9,
    thin: int | None = None,
) -> pd.DataFrame:
    """As `losses`, for each row: the median `value`, `loss` and `discount`, each with `_lower` and `_upper`."""
    valuation = _Valuation(fit, properties, thin)
    after, before = valuation.exposures(scenario), valuation.exposures(baseline)
    compare, supported = valuation.comparer(after, before), valuation.supported(valuation.parts(after, before))

    def summarise(rows: Array) -> Array:
        value, *losses = (interval(part, prob) for part in compare(rows))
        ends = [end for part in (value, *(bounded(loss, supported[rows]) for loss in losses)) for end in part.values()]
        return np.column_stack([np.broadcast_to(end, len(rows)) for end in ends])

    values = np.empty((len(valuation.table), 9))
    for rows, part in valuation.targets.map(summarise, valuation.draws):
        values[rows] = part
    names = [name + end for name in ("value", "loss", "discount") for end in ("", "_lower", "_upper")]
    return pd.DataFrame(values, index=valuation.table.index, columns=names)


@of_one_fit
def lot_and_surroundings(
    fit: Fit,
    properties: pd.DataFrame | None = None,
    *,
    lot: str | Sequence[str] | None = None,
    by: str | Sequence[str] | None = None,
    thin: int | None = None,
) -> xr.Dataset:
    """As `losses`, over `flooding`: of the "lot" alone, of the "surroundings" alone, and of "both".

    `lot` names the lot's band or bands; by default, the first of the model's `exposure`.
    """
    valuation = _Valuation(fit, properties, thin)
    bands = valuation.regression.bands
    own = columns.names(lot) or bands[:1]
    dry = {"lot": [band for band in bands if band not in own], "surroundings": own, "both": []}
    cases = [valuation.exposures(dict.fromkeys(names, 0)) for names in dry.values()]
    results = [valuation.totals(case, np.zeros_like(case), by) for case in cases]
    joined = xr.concat(results, "flooding", coords=["supported"])
    return joined.assign_coords(flooding=coordinate(list(dry))).transpose(*SAMPLE, ...)


@of_one_fit
def yearly_losses(
    fit: Fit,
    properties: pd.DataFrame,
    *,
    property_id: str,
    year: str = "year",
    by: str | Sequence[str] | None = None,
    thin: int | None = None,
) -> xr.Dataset:
    """As `losses`, by year: each year's value at the year before's water, less its value at its own.

    Both values use that year's market, so the loss is the water's alone. `properties` has one row a
    property and year. A row counts if its property also has one for the table's year before.
    """
    properties = _regression(fit).design.named(properties, "properties")
    keys = columns.complete(properties, [property_id, year], "properties")
    steps, periods = kinds.in_time_order(keys[year])
    index = pd.MultiIndex.from_arrays([keys[property_id], steps])
    if not index.is_unique:
        repeated = keys[property_id][index.duplicated()].unique()
        raise InputError(f"These properties have several rows in one {year}: {listing(repeated)}. Keep one each.")
    earlier = index.get_indexer(pd.MultiIndex.from_arrays([keys[property_id], steps - 1]))
    if not (counted := earlier >= 0).any():
        raise InputError(f"No property has rows for two successive values of {year!r}. Give one row a year for each.")
    valuation = _Valuation(fit, properties[counted], thin)
    valuation.table = valuation.table.assign(**{year: pd.Categorical.from_codes(steps[counted], periods, True)})
    shares = valuation.regression.exposure_of(properties, "properties")
    groups = [year, *columns.names(by)]
    return valuation.totals(shares[counted], shares[earlier[counted]], groups)
