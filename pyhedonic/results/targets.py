"""New rows to value: checked, placed in areas, and turned into expected values by draw."""

import hashlib
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np
import pandas as pd

from pyhedonic.arrays import Array, blocks
from pyhedonic.errors import InputError, some
from pyhedonic.inputs import areas as area_input
from pyhedonic.inputs import columns, ids
from pyhedonic.inputs.design import checked_rows
from pyhedonic.inputs.geometry import are_polygons
from pyhedonic.inputs.terms import TermMatrix
from pyhedonic.limits import require_within
from pyhedonic.problems.base import Draws, Problem
from pyhedonic.threads import in_threads

R = TypeVar("R")


def _require_rowwise(fitted: TermMatrix, table: pd.DataFrame) -> None:
    """Refuse terms such as I(x - x.mean()), whose value for a row depends on the rows beside it."""
    if all(expression.is_rowwise() for expression in fitted.part.expressions):
        return
    # The extremes are where capping at a quantile shows.
    numeric = table[fitted.part.columns].select_dtypes("number").to_numpy()
    sample = np.unique(
        np.r_[np.linspace(0, len(table) - 1, 5).astype(int), numeric.argmin(axis=0), numeric.argmax(axis=0)]
    )
    try:
        alone = np.vstack([fitted.on(table.iloc[[row]])[:] for row in sample])
    except InputError:
        alone = np.array(np.nan)
    if not np.allclose(alone, fitted[sample]):
        raise InputError(
            "A term of this formula depends on other rows, so it would mean something else for new ones. "
            "Use center() or scale(), which remember the fitted rows, or make the column before fitting."
        )


def _placed(table: pd.DataFrame, levels: list[str], maps: list[area_input.Areas]) -> pd.DataFrame:
    """The rows with their area ids. A point takes them from the first of the maps that holds it."""
    maps = [areas for areas in maps if are_polygons(areas.geometry)] or maps[:1]
    placed, faults = area_input.assign(table, maps[0], levels)
    if not faults:
        return placed
    (outside,) = faults.values()
    if len(maps) == 1:
        columns.refuse(faults, table.index, "rows to value")
    both = pd.concat([placed[~outside], _placed(table[outside], levels, maps[1:])])
    return both.iloc[np.argsort(np.argsort(outside, kind="stable"))]


def _shared_noise(seed: int, keys: list[str], count: int) -> Array:
    """Standard normal draws that depend only on the seed and each key, and so are the same in any batch."""
    digests = (int.from_bytes(hashlib.blake2b(key.encode(), digest_size=16).digest()) for key in keys)
    return np.array([np.random.default_rng([seed, digest]).standard_normal(count) for digest in digests])


class Targets:
    """Rows of a user's table. With `needs_exposure`, the flooded shares must be there too."""

    def __init__(
        self, problem: Problem, table: pd.DataFrame, areas: pd.DataFrame | None, needs_exposure: bool = True
    ) -> None:
        self.problem, design = problem, problem.design
        part, levels = design.formula.sale, design.areas.levels
        require_within("sales", len(columns.require_table(table, "rows to value")))
        if not len(table):
            raise InputError("There are no rows to value. Check the filter that selected them.")
        given = None if areas is None else area_input.from_table(areas, levels, design.formula.area.columns)
        self.table = _placed(table, levels, [design.areas, *filter(None, [given])])
        _require_rowwise(design.X, design.sales)
        rows = checked_rows(self.table, part, design.sales, "rows to value")
        self.rows, self.X = columns.complete(self.table, levels, "rows to value"), design.X.on(rows)
        self.exposure = problem.exposure_of(table, "rows to value") if needs_exposure else np.zeros((len(table), 0))
        pooled = {smooth.name for smooth in self.X.smooths if smooth.pooled}
        self._groups = {e.text: e.first_argument(rows) for e in part.expressions if e.text in pooled}
        self.units = design.areas.locate(self.rows)
        self.new = self.units[:, -1] < 0
        self._terms = np.zeros((len(rows), design.Z.shape[1]))
        if self.new.any():
            self._describe_new_areas(given)

    def _describe_new_areas(self, given: area_input.Areas | None) -> None:
        design, strangers = self.problem.design, self.table[self.new]
        levels, needed = design.areas.levels, design.formula.area.columns
        unknown = strangers[levels[-1]].unique()
        if design.W is not None:
            raise InputError(
                f"These areas are not in the fit's graph: {ids.mismatch(unknown, design.areas.ids)} "
                "Include them in `areas` when fitting: an area needs no sale."
            )
        if not needed:
            return
        if given is None and not set(needed) <= set(strangers.columns):
            raise InputError(f"The areas {some(unknown)} are new, and need {some(needed)}. Pass them in `areas`.")
        given = given or area_input.from_rows(strangers, levels, needed)
        position = given.locate(strangers)[:, -1]
        if (position < 0).any():
            raise InputError(f"`areas` lacks {ids.mismatch(strangers[levels[-1]][position < 0], given.ids)}")
        used, which = np.unique(position, return_inverse=True)
        described = checked_rows(given.table.iloc[used], design.formula.area, design.areas.table, "areas")
        _require_rowwise(design.area_terms, design.areas.table)
        self._terms[self.new] = (design.area_terms.on(described)[:] - design.z_mean)[which]

    @property
    def extrapolated(self) -> Array:
        beyond = [smooth.outside(x) for smooth, x in zip(self.X.smooths, self.X.covariates, strict=True)]
        return np.any([(self.exposure > self.problem.exposure.max(axis=0)).any(axis=1), *beyond], axis=0)

    def map(self, work: Callable[[Array], R], draws: Draws) -> Iterator[tuple[Array, R]]:
        """Work on blocks of rows, with the rows of an area kept together."""
        keys = [pd.factorize(self.rows[level])[0] for level in reversed(self.problem.design.areas.levels)]
        order = np.lexsort(keys)
        pieces = [order[block] for block in blocks(len(order), len(draws["sigma"]) + self.X.width)]
        return zip(pieces, in_threads(work, pieces), strict=True)

    def _known(self, draws: Draws, rows: Array) -> tuple[Array, list[tuple[Array, Array, pd.DataFrame]]]:
        """The undiscounted value, and the effects still unknown: their rows, variance and naming columns."""
        value, units, new = self.X[rows] @ draws["coef"], self.units[rows], self.new[rows]
        unknown = []
        if not new.any():
            value += draws["alpha"][units[:, -1]]
        else:
            value[~new] += draws["alpha"][units[~new, -1]]
            mean, variances = self.problem.effects_elsewhere(draws, units[new], self._terms[rows[new]])
            value[new] += mean
            levels = self.problem.design.areas.levels
            unknown += [(units[:, k] < 0, variances[k], self.rows[levels[: k + 1]]) for k in range(len(levels))]
        scales = list(self.problem.penalty.columns)
        for smooth, codes in zip(self.X.smooths, self.X.covariates, strict=True):
            if smooth.pooled:
                variance = draws["smooth_sd"][scales.index(smooth.name)] ** 2
                unknown.append((codes[rows, 0] < 0, variance, self._groups[smooth.name]))
        return value, [entry for entry in unknown if entry[0].any()]

    def moments(self, draws: Draws, rows: Array) -> tuple[Array, Array]:
        """The undiscounted value by row and draw, and the variance that unknown effects add to it."""
        value, unknown = self._known(draws, rows)
        return value, sum((np.outer(where, variance) for where, variance, _ in unknown), np.zeros((1, 1)))

    def values(self, draws: Draws, rows: Array, seed: int) -> Array:
        """The undiscounted value, with each unknown effect drawn once for all the rows that share it."""
        value, unknown = self._known(draws, rows)
        for where, variance, naming in unknown:
            which, distinct = pd.MultiIndex.from_frame(naming.iloc[rows[where]]).factorize()
            keys = [repr((list(naming.columns), [ids.as_text(part) for part in key])) for key in distinct]
            value[where] += (np.sqrt(variance) * _shared_noise(seed, keys, len(variance)))[which]
        return value
