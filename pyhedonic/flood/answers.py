"""What a fitted flood model says, each answer with its posterior."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from pyhedonic.algebra.sums import add_by_area
from pyhedonic.arrays import Array
from pyhedonic.errors import InputError, require_choice, some
from pyhedonic.flood.kumaraswamy import kumaraswamy
from pyhedonic.flood.problem import FloodProblem
from pyhedonic.inputs import columns, kinds
from pyhedonic.limits import require_within
from pyhedonic.problems.base import Draws
from pyhedonic.results.arguments import of_one_fit
from pyhedonic.results.fit import Fit
from pyhedonic.results.labels import coordinate, with_chains
from pyhedonic.results.summary import interval
from pyhedonic.results.targets import Targets

# One share for every band; or by band, a share or the column that holds it. Other bands keep their columns.
Scenario = float | Mapping[str, float | str] | None
# Rows times draws, past which draws are thinned by default, to no fewer than the second number.
_CELLS, _FEWEST_DRAWS = 200_000_000, 400


def _problem(fit: Fit) -> FloodProblem:
    if not isinstance(fit.problem, FloodProblem):
        raise InputError(f"This needs a fit of 'flood' or 'flood_free', not of {fit.model.name!r}.")
    return fit.problem


@of_one_fit
def curves(fit: Fit, exposure: Sequence[float] | None = None) -> xr.Dataset:
    """Draws of each band's curve `F`, and of the `discount` 1 - exp(-gamma F) that it alone would give.

    They are over `band` and `exposure`, by default 0 to 1 in steps of 0.01. Beyond the coordinates
    `observed_min` and `observed_max` of a band, its curve rests on the prior.
    """
    problem, draws = _problem(fit), fit.draws_for("The curves")
    grid = (
        np.arange(101) / 100
        if exposure is None
        else columns.shares(pd.DataFrame({"exposure": exposure}), ["exposure"], "points")[:, 0]
    )
    F = kumaraswamy(grid[:, None], draws["shape_a"][:, None], draws["shape_b"][:, None])
    parts = {"F": F, "discount": -np.expm1(-draws["gamma"][:, None] * F)}
    labelled = {
        name: with_chains(values, fit.posterior, band=problem.bands, exposure=grid) for name, values in parts.items()
    }
    observed = {"observed_min": problem.exposure.min(axis=0), "observed_max": problem.exposure.max(axis=0)}
    return xr.Dataset(labelled, {name: ("band", values) for name, values in observed.items()})


class _Valuation:
    """A table of properties, valued under two sets of exposures."""

    def __init__(self, fit: Fit, properties: pd.DataFrame | None, thin: int | None) -> None:
        self.problem, self.seed = _problem(fit), fit.record.seed
        table = self.problem.design.sales if properties is None else properties
        self.targets = Targets(self.problem, table, None, needs_exposure=False)
        self.problem.require_price_per_area()
        self.table, self.size = self.targets.table, self.problem.floor_areas(self.targets.table, "properties")
        total = fit.diagnostics.chains * fit.diagnostics.draws
        thin = max(1, min(len(table) * total // _CELLS, total // _FEWEST_DRAWS)) if thin is None else thin
        self.posterior, self.draws = fit.thinned(thin, "A loss")

    def exposures(self, scenario: Scenario) -> Array:
        bands = self.problem.bands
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
        return shares

    def comparer(self, scenario: Array, baseline: Array) -> Callable[[Array], tuple[Array, Array, Array]]:
        """A function from rows to their value under the scenario, their loss, and their fractional discount."""

        def compare(rows: Array) -> tuple[Array, Array, Array]:
            dry = self.targets.values(self.draws, rows, self.seed) * self.size[rows, None]
            now, before = (self._discount(self.draws, shares[rows]) for shares in (scenario, baseline))
            return dry * now, dry * (before - now), 1 - now / before

        return compare

    def _discount(self, draws: Draws, shares: Array) -> Array:
        return self.problem.discount(draws, shares if shares.any() else shares[:1])

    def totals(self, scenario: Array, baseline: Array, by: str | Sequence[str] | None) -> xr.Dataset:
        names = columns.names(by)
        levels = self.problem.design.areas.levels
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
        attrs = {
            "units": " x ".join([self.problem.design.formula.response.name, *columns.names(self.problem.floor_area)])
        }
        if labels is None:
            return xr.Dataset(
                {name: with_chains(values[0], self.posterior) for name, values in sums.items()}, attrs=attrs
            )
        dim = names[0] if len(names) == 1 else "group"
        flat = ["/".join(map(str, key)) for key in labels] if labels.nlevels > 1 else labels
        coords = {name: (dim, coordinate(labels.get_level_values(name))) for name in labels.names if name != dim}
        coords["properties"] = (dim, np.bincount(group))
        return xr.Dataset(
            {name: with_chains(v, self.posterior, **{dim: flat}) for name, v in sums.items()}, coords, attrs
        )


@of_one_fit
def losses(
    fit: Fit,
    properties: pd.DataFrame | None = None,
    *,
    scenario: Scenario = None,
    baseline: Scenario = 0,
    by: str | Sequence[str] | None = None,
    thin: int | None = None,
) -> xr.Dataset:
    """Draws of the total expected `value` under a scenario, and its `loss` and `discount` from a baseline.

    By default these are the fitted sales as they flooded against no flooding: the realised loss.
    `properties` may be any table with the formula's, the area's and the floor area's columns, sold or
    not; an area that the fit never saw gets an effect drawn from the level above.

    `scenario` and `baseline` are each one share for every band, or a dict from band to a share or a
    column name; a band that is not named, or `None`, takes the table's own column. `by` names columns
    to total by. Large tables use every `thin`-th draw, by default keeping at least 400.
    """
    valuation = _Valuation(fit, properties, thin)
    return valuation.totals(valuation.exposures(scenario), valuation.exposures(baseline), by)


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
    compare = valuation.comparer(valuation.exposures(scenario), valuation.exposures(baseline))

    def summarise(rows: Array) -> Array:
        ends = [end for part in compare(rows) for end in interval(part, prob).values()]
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
    bands = valuation.problem.bands
    own = columns.names(lot) or bands[:1]
    dry = {"lot": [band for band in bands if band not in own], "surroundings": own, "both": []}
    cases = [valuation.exposures(dict.fromkeys(names, 0)) for names in dry.values()]
    results = [valuation.totals(case, 0 * case, by) for case in cases]
    return xr.concat(results, "flooding").assign_coords(flooding=coordinate(list(dry))).transpose("chain", "draw", ...)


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
    properties = _problem(fit).design.named(properties, "properties")
    keys = columns.complete(properties, [property_id, year], "properties")
    steps, periods = kinds.in_time_order(keys[year])
    index = pd.MultiIndex.from_arrays([keys[property_id], steps])
    if not index.is_unique:
        repeated = keys[property_id][index.duplicated()].unique()
        raise InputError(f"These properties have several rows in one {year}: {some(repeated)}. Keep one each.")
    earlier = index.get_indexer(pd.MultiIndex.from_arrays([keys[property_id], steps - 1]))
    if not (counted := earlier >= 0).any():
        raise InputError(f"No property has rows for two successive values of {year!r}. Give one row a year for each.")
    valuation = _Valuation(fit, properties[counted], thin)
    valuation.table = valuation.table.assign(**{year: pd.Categorical.from_codes(steps[counted], periods, True)})
    shares = valuation.problem.exposure_of(properties, "properties")
    groups = [year, *columns.names(by)]
    return valuation.totals(shares[counted], shares[earlier[counted]], groups)
