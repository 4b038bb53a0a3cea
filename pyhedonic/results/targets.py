"""New rows to value: checked, placed in areas, and turned into expected values by draw."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from pyhedonic.arrays import Array, any_of, blocks
from pyhedonic.errors import InputError, listing
from pyhedonic.inputs import areas as area_input
from pyhedonic.inputs import columns, ids
from pyhedonic.inputs.design import checked_rows
from pyhedonic.inputs.pooled import Weights
from pyhedonic.inputs.terms import TermMatrix
from pyhedonic.limits import require_within
from pyhedonic.regressions.area import AreaRegression
from pyhedonic.regressions.base import NOISE_PREFIX, Draws, Regression
from pyhedonic.results import triage, uninformed
from pyhedonic.threads import in_threads

_BEHIND, _AHEAD = pd.Timedelta(days=366), pd.Timedelta(days=3 * 366)


def _beyond(fitted: TermMatrix, seen: pd.DataFrame, new: TermMatrix, rows: pd.DataFrame) -> columns.Faults:
    """By column, the rows at which the terms reach past what was fitted."""

    def outside(values: Any, known: Any) -> Array:
        return np.asarray((values < known.min(axis=0)) | (values > known.max(axis=0)))

    found: dict[str, Any] = {}
    smooths = {smooth.name: smooth.outside(x) for smooth, x in zip(new.smooths, new.covariates, strict=True)}
    for expression in (e for e in fitted.part.expressions if e.text not in fitted.coder.levels):
        names, groups = expression.columns(), expression.groups if expression.text in smooths else []
        splines = expression.calls("s", "te", "ti")
        dates = [expression.column(node) for call in splines for node in call.args]
        numbers = [
            name for name in names if name not in groups and seen[name].dtype.kind in ("ifM" if name in dates else "if")
        ]
        own, pooled = (
            {name: outside(rows[name], seen[name]) for name in numbers},
            bool(expression.calls("re") or groups),
        )
        if expression.calls("trend", "field"):  # these are made to look ahead, within reason
            for name in (name for name in names if seen[name].dtype.kind == "M"):
                own[name] = ~rows[name].between(seen[name].min() - _BEHIND, seen[name].max() + _AHEAD).to_numpy()
        # What no single number explains, such as a later date or a new ratio, falls on all the term's columns.
        whole = smooths.get(expression.text, np.zeros(len(rows), dtype=bool))
        for part in expression.arithmetic() if len(own) < len(names) and not pooled else ():
            if set(expression.columns(part)) <= set(own):
                continue
            values, known = (np.asarray(expression.evaluate(part, table)) for table in (rows, seen))
            if known.ndim == 1 and known.dtype.kind in "if":
                whole = whole | outside(values, known)
        whole = whole & ~any_of(own.values(), len(rows))
        for name in names:
            new_level = pooled and (name in groups or not groups)
            fault = f"{name} has a new level" if new_level else f"{name} is out of range"
            found[fault] = found.get(fault, False) | own.get(name, False) | (whole & (new_level or not pooled))
    return found


class Targets:
    """Rows of a user's table. With `needs_exposure`, the flooded shares must be there too.

    `area_table` holds the fitted areas' columns, with any that the user has changed.
    """

    def __init__(
        self, regression: Regression, table: pd.DataFrame, areas: pd.DataFrame | None, needs_exposure: bool = True,
        as_of: Any = None,
    ) -> None:  # fmt: skip
        self.regression, design = regression, regression.design
        levels, what, needed = design.areas.levels, "rows to value", [*design.formula.area.columns, *design.borrowed]
        table, given = triage.dated(design, table, as_of), None
        self._set_by_date = [] if as_of is None else triage.time_columns(design)
        require_within("sales", len(table))
        if not len(table):
            raise InputError("There are no rows to value. Check the filter that selected them.")
        if areas is not None:
            if levels == [area_input.WHOLE]:
                raise InputError("This fit was made with no `area`, so it has no use for `areas`. Leave them out.")
            given = area_input.from_table(design.named(areas, "areas"), levels, needed, design.areas.table)
        self.table, outside = area_input.placed(table, levels, [design.areas, *filter(None, [given])])
        columns.refuse({area_input.OUTSIDE: outside} if outside.any() else {}, table.index, what)
        self.rows = columns.complete(self.table, levels, what, ids=levels)
        self.exposure = regression.exposure_of(table, what) if needs_exposure else np.zeros((len(table), 0))
        self.units = design.areas.locate(self.rows)
        self.new = self.units[:, -1] < 0
        self._terms = np.zeros((len(table), design.Z.shape[1]))
        self._area_faults: columns.Faults = {}
        self.area_table, self._shift = design.areas.table, np.zeros_like(design.Z)
        self._alpha: tuple[Draws | None, Array] = None, np.zeros(0)
        strangers = self._describe_new_areas(given) if self.new.any() else None
        if needed:
            self._change_fitted_areas(given)
        if design.borrowed:
            area = self.units[:, -1].copy()
            area[self.new] = len(self.area_table) + np.arange(self.new.sum())
            lent = pd.concat([self.area_table, strangers])[design.borrowed].iloc[area].set_axis(self.table.index)
            self.table = self.table.assign(**dict(lent.items()))
        self.columns = columns.complete(self.table, design.formula.sale_columns, what, like=design.known)
        for terms in (design.X, design.noise):
            terms.require_rowwise(design.known)
            columns.refuse(terms.part.faults(self.columns), self.table.index, what)
        self.X, self.noise = design.X.on(self.columns), design.noise.on(self.columns)

    def _area_terms(self, table: pd.DataFrame, rows: Array, which: Array) -> Array:
        """The centred terms of some areas. `which` says which of those each of the `rows` is in."""
        design = self.regression.design
        design.area_terms.require_rowwise(design.areas.table)
        described = checked_rows(table, design.formula.area, design.areas.table, "areas")
        terms = design.area_terms.on(described)
        for fault, where in _beyond(design.area_terms, design.areas.table, terms, described).items():
            self._area_faults.setdefault(fault, np.zeros(len(self.table), dtype=bool))[rows] = where[which]
        return terms[:] - design.z_mean

    def _describe_new_areas(self, given: area_input.Areas | None) -> pd.DataFrame | None:
        """Work out their terms, and give the area's columns for each row that is in one."""
        design, strangers = self.regression.design, self.table[self.new]
        levels, needed = design.areas.levels, list(design.areas.table.columns)
        unknown = strangers[levels[-1]].unique()
        if design.W is not None:
            raise InputError(
                f"These areas are not in the fit's graph: {ids.mismatch(unknown, design.areas.ids)} "
                "Include them in `areas` when fitting: an area needs no sale."
            )
        if not needed:
            return None
        if given is None and not set(needed) <= set(strangers.columns):
            raise InputError(f"The areas {listing(unknown)} are new, and need {listing(needed)}. Pass them in `areas`.")
        given = given or area_input.from_rows(strangers, levels, needed, design.areas.table)
        position = given.locate(strangers)[:, -1]
        if (position < 0).any():
            raise InputError(f"`areas` lacks {ids.mismatch(strangers[levels[-1]][position < 0], given.ids)}")
        used, which = np.unique(position, return_inverse=True)
        self._terms[self.new] = self._area_terms(given.table.iloc[used], self.new, which)[which]
        return given.table.iloc[position]

    def _changes(self, given: area_input.Areas, rounding: float) -> tuple[pd.DataFrame, Array, columns.Faults]:
        """The fitted areas among these, their positions, and by column which have other values. A gap is no change."""
        fitted, position = self.regression.design.areas, self.regression.design.areas.locate(given.paths)[:, -1]
        table, position = given.table[position >= 0], position[position >= 0]
        changed = {name: columns.differing(table[name], fitted.table[name].iloc[position], rounding) for name in table}
        return table, position, {name: where for name, where in changed.items() if where.any()}

    def _change_fitted_areas(self, given: area_input.Areas | None) -> None:
        """Take other values of the area terms from `areas` or, failing that, from the rows."""
        design, known = self.regression.design, ~self.new
        fitted, carried = design.areas.table, [name for name in design.carried if name in self.table]
        changed: columns.Faults = {}
        if carried and known.any():
            own = area_input.from_rows(self.table[known], design.areas.levels, carried, fitted)
            table, position, changed = self._changes(own, columns.ROUNDED)
            if changed and given is not None:
                same = given.locate(design.areas.paths.iloc[position])[:, -1]
                for name, where in list(changed.items()):
                    other = columns.differing(table[name], given.table[name].iloc[same], columns.ROUNDED)
                    if (where & (other | (same < 0))).any():
                        raise InputError(
                            f"The rows and `areas` give different values of {name!r}. Drop it from the rows."
                        )
            elif changed and self.regression.spills.any():
                raise InputError(
                    f"The rows have other values of {listing(changed)} than their areas had when fitted. A change "
                    "spills over to other areas, so pass it in `areas`, or drop that column from the rows."
                )
        if given is not None:
            table, position, changed = self._changes(given, 0)
            if not len(position) and not self.new.any():
                raise InputError(f"`areas` has none of the fit's areas: {ids.mismatch(given.ids, design.areas.ids)}")
        if not changed:
            return
        new = fitted.astype(object)
        for name, where in changed.items():
            new.iloc[position[where], new.columns.get_loc(name)] = table[name].to_numpy(dtype=object)[where]
        self.area_table = columns.complete(new, new.columns, "areas", like=fitted)
        self._shift = self._area_terms(self.area_table, known, self.units[known, -1]) - design.Z

    def _effects(self, draws: Draws) -> Array:
        """alpha, after any change to the area terms."""
        moved = np.flatnonzero(self._shift.any(axis=0))
        if not len(moved):
            return draws["alpha"]
        if self._alpha[0] is not draws:
            assert isinstance(self.regression, AreaRegression)
            self._alpha = draws, draws["alpha"] + self.regression.alpha_change(draws, self._shift[:, moved], moved)
        return self._alpha[1]

    @property
    def changes_areas(self) -> bool:
        return bool(self._shift.any())

    def checked(self, name: str) -> pd.Series:
        """A column, as the kind that was fitted."""
        return columns.complete(self.table, [name], "rows to value", like=self.regression.design.known)[name]

    def labelled(self, prices: Array) -> pd.DataFrame:
        """The result of `Fit.predict`, from the median, the interval's ends and any mean."""
        table = pd.DataFrame(prices.T, self.table.index, ["median", "lower", "upper", "mean"][: len(prices)])
        status = self.status
        return table.assign(new_area=self.new, extrapolated=status != "ok", status=status)

    @property
    def status(self) -> Array:
        """For each row, "ok" or the columns in which it lies beyond the fitted sales."""
        design, above = self.regression.design, self.exposure > self.regression.most_exposure
        faults = _beyond(design.X, design.known, self.X, self.columns) | self._area_faults
        for fault, rows in _beyond(design.noise, design.known, self.noise, self.columns).items():
            faults[fault] = faults.get(fault, False) | rows
        faults |= {f"{band} is out of range": rows for band, rows in zip(self.regression.bands, above.T, strict=True)}
        for name in self._set_by_date:  # the user chose that date, and its distance from the sales is in the interval
            faults.pop(f"{name} is out of range", None)
        return triage.joined(faults, np.full(len(self.table), "ok", dtype=object))

    def map[R](self, work: Callable[[Array], R], draws: Draws) -> Iterator[tuple[Array, R]]:
        """Work on blocks of rows, with the rows of an area kept together."""
        keys = [pd.factorize(self.rows[level])[0] for level in reversed(self.regression.design.areas.levels)]
        order = np.lexsort(keys)
        self._effects(draws)  # once, before the threads need it
        pieces = [order[block] for block in blocks(len(order), len(draws["sigma"]) + self.X.dense.width)]
        return zip(pieces, in_threads(work, pieces), strict=True)

    def _known(self, draws: Draws, rows: Array, weights: dict[str, Weights] | None = None) -> Array:
        value, units, new = (
            self.X.times(rows, draws["coef"], draws.get("offset"), weights),
            self.units[rows],
            self.new[rows],
        )
        if not new.any():
            value += self._effects(draws)[units[:, -1]]
        else:
            value[~new] += self._effects(draws)[units[~new, -1]]
            value[new] += self.regression.effects_elsewhere(draws, units[new], self._terms[rows[new]])[0]
        return value

    def _unknown(self, draws: Draws, rows: Array, weights: dict[str, Weights]) -> list[uninformed.Effects]:
        unknown, levels, units = [], self.regression.design.areas.levels, self.units[rows]
        if self.new[rows].any():
            variances = self.regression.effects_elsewhere(draws, units[:0], self._terms[:0])[1]
            paths = self.rows.iloc[rows]
            unknown = [uninformed.of_areas(paths[levels[: k + 1]], units[:, k] < 0, v) for k, v in enumerate(variances)]
        return unknown + uninformed.of_terms(self.regression, draws, self.X, weights)

    def moments(self, draws: Draws, rows: Array) -> tuple[Array, Array]:
        """The undiscounted value by row and draw, and the variance that unknown effects add to it."""
        weights = self.X.weights(rows)
        return self._known(draws, rows, weights), uninformed.variance(self._unknown(draws, rows, weights))

    def fresh(self, draws: Draws, rows: Array, seed: int) -> Array:
        return uninformed.drawn(self._unknown(draws, rows, self.X.weights(rows)), seed)

    def error_scale(self, draws: Draws, rows: Array, seed: int) -> Array | float:
        """Each row's scale of errors, over sigma."""
        if (log_spread := self.regression.log_spread(draws, self.noise, rows)) is None:
            return 1.0
        unknown = uninformed.of_terms(self.regression, draws, self.noise, self.noise.weights(rows), NOISE_PREFIX)
        return np.exp(log_spread + uninformed.drawn(unknown, seed))

    def values(self, draws: Draws, rows: Array, seed: int) -> Array:
        """The undiscounted value, with each unknown effect drawn once for all the rows that share it."""
        value = self._known(draws, rows)
        value += self.fresh(draws, rows, seed)
        return value
