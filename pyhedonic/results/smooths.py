"""A smooth term's contribution to the response."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from pyhedonic.arrays import Array
from pyhedonic.errors import InputError
from pyhedonic.inputs import pooled
from pyhedonic.inputs.design import checked_rows
from pyhedonic.inputs.fitted_smooths import PooledSmooth, Smooth
from pyhedonic.inputs.formula import Part
from pyhedonic.inputs.terms import TermMatrix
from pyhedonic.limits import require_within
from pyhedonic.regressions.base import NOISE_PREFIX, Draws, Regression
from pyhedonic.results import uninformed
from pyhedonic.results.labels import coordinate, row_labels, with_chains

# Grid points along each margin, by the number of margins.
_GRID = {1: 100, 2: 40, 3: 12}


@dataclass(frozen=True)
class FittedTerm:
    """One smooth of the formula or, after `NOISE_PREFIX`, of the noise formula; with its covariates and its draws."""

    regression: Regression
    draws: Draws
    terms: TermMatrix
    smooth: Smooth
    seen: Array
    coef: Array
    prefix: str

    @classmethod
    def named(cls, regression: Regression, draws: Draws, term: str) -> FittedTerm:
        marked, _, rest = term.partition(":")
        is_noise = marked.strip() == "noise"
        terms, coef = (regression.design.noise, "noise_coef") if is_noise else (regression.design.X, "coef")
        k = terms.position_of(rest if is_noise else term)
        own = terms.smooths[k], terms.covariates[k], draws[coef][terms.spans[k]]
        return cls(regression, draws, terms, *own, NOISE_PREFIX if is_noise else "")

    @property
    def has_slopes(self) -> bool:
        return isinstance(self.smooth, PooledSmooth) and self.smooth.has_slopes

    def values(self, points: Array, coef: Array) -> Array:
        """With nothing for effects that no sale informed."""
        if isinstance(smooth := self.smooth, PooledSmooth):
            return smooth.sparse_basis(points)[:, smooth.keep] @ coef - smooth.state["mean"][smooth.keep] @ coef
        return smooth.basis(points) @ coef

    def on_grid(self, points: Array, coef: Array) -> Array:
        """The same, but for varying slopes how far each is from the common one."""
        values = self.values(points, coef)
        return values + self.smooth.state["mean"] @ coef if self.has_slopes else values

    def grid(self) -> Array:
        """Each level, period or month, and numbers over their range. A slope's number is 1 above its centre."""
        self.regression.design.require_sales()
        state, seen = self.smooth.state, self.seen
        if state["kind"] == "levels":
            levels = np.unique(seen[:, : len(state["groups"])], axis=0)
            return np.c_[levels, np.full(len(levels), state["centre"] + 1)] if self.has_slopes else levels
        if state["kind"] == "steps":
            return state["first"] + np.arange(state["last"] + 1.0)[:, None]
        count = seen.shape[1] - 1 if self.has_slopes else seen.shape[1]
        if count > 6:
            raise InputError(f"{self.smooth.name} has too many columns for a grid. Give its points in `at`.")
        axes = list(np.linspace(seen.min(axis=0), seen.max(axis=0), _GRID.get(count, 5)).T[:count])
        for k, levels in state.get("groups", {}).items():
            axes[k] = np.arange(len(levels))
        if state["kind"] == "cycle":
            year = np.datetime64(int(seen.max()), "D").astype("datetime64[Y]")
            axes[0] = (year + np.arange(12, dtype="timedelta64[M]")).astype("datetime64[D]").astype(float)
        elif "every" in state:
            days = np.arange(np.floor(seen[:, 0].min()), seen[:, 0].max() + 1)
            axes[0] = days[np.unique(pooled.periods(days, state["every"]), return_index=True)[1]]
        axes += [np.array([state["centre"] + 1])] if self.has_slopes else []
        return np.column_stack([axis.ravel() for axis in np.meshgrid(*axes, indexing="ij")]).astype(float)


def names(regression: Regression) -> list[str]:
    design = regression.design
    return [smooth.name for smooth in design.X.smooths] + [NOISE_PREFIX + s.name for s in design.noise.smooths]


def contribution(term: FittedTerm, posterior: xr.Dataset, at: pd.DataFrame | None, seed: int) -> xr.DataArray:
    design, smooth, coords = term.regression.design, term.smooth, {}
    if at is None:
        points = term.grid()
        labels, shown = (
            np.arange(len(points)),
            smooth.arguments[: points.shape[1] - 1 if term.has_slopes else points.shape[1]],
        )
        coords = {name: ("point", coordinate(smooth.shown(k, points[:, k]))) for k, name in enumerate(shown)}
    else:
        own = next(e for e in term.terms.part.expressions if e.text == smooth.name)
        part = Part([(own.text,)], [own], [])
        rows = checked_rows(design.named(at, "points"), part, design.known, "points")
        points, labels = term.terms.on(rows, part).covariates[0], row_labels(at.index)
    require_within("values in one result", len(points) * term.coef.shape[1])
    values = term.on_grid(points, term.coef) if at is None else term.values(points, term.coef)
    if isinstance(smooth, PooledSmooth):
        values += uninformed.drawn(
            uninformed.of_smooth(term.regression, term.draws, smooth, smooth.kind.columns(points), term.prefix), seed
        )
    return with_chains(values, posterior, point=labels).assign_coords(coords).rename(term.prefix + smooth.name)
