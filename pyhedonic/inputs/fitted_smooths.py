"""Smooth terms as fitted: their columns for any covariates, their scales and their labels."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pyhedonic.arrays import Array
from pyhedonic.inputs import pooled, smooths
from pyhedonic.inputs.smooths import State


@dataclass(frozen=True)
class Smooth:
    """A spline. `arguments` names the covariates, and `keep` picks the columns that repeat no other term."""

    name: str
    arguments: list[str]
    state: State
    keep: Array

    @staticmethod
    def of(name: str, arguments: list[str], state: State, keep: Array | None) -> Smooth:
        kind = PooledSmooth if state["kind"] in pooled.KINDS else Smooth
        return kind(name, arguments, state, np.arange(len(state["mean"])) if keep is None else keep)

    @property
    def is_sparse(self) -> bool:
        return bool(self.state.get("sparse"))

    def basis(self, covariates: Array) -> Array:
        """The columns, centred over the fitted rows."""
        return smooths.standard_basis(covariates, self.state)[:, self.keep]

    def outside(self, covariates: Array) -> Array:
        """Rows beyond the fitted range."""
        return ((covariates < self.state["low"]) | (covariates > self.state["high"])).any(axis=1)

    @property
    def basis_names(self) -> list[str]:
        return [f"{self.name}[{k + 1}]" for k in self.keep]

    @property
    def penalties(self) -> dict[str, Array]:
        """Each scale's penalty on the columns. A margin with two values has none."""
        penalty = self.state["penalty"][self.keep].T
        names = [self.name] if len(penalty) == 1 else [f"{self.name}[{margin}]" for margin in self.arguments]
        return {name: column for name, column in zip(names, penalty, strict=True) if column.any()}

    @property
    def units(self) -> dict[str, float]:
        """As `Pooled.units`."""
        return dict.fromkeys(self.penalties, 1.0)

    def shown(self, covariate: int, values: Array) -> Any:
        """A covariate as the user has it: levels, dates or numbers."""
        if covariate in self.state.get("groups", ()):
            return pd.Series(self.state["groups"][covariate]).to_numpy()[values.astype(int)]
        if covariate not in self.state.get("dates", ()):
            return values
        dates = np.round(values).astype("datetime64[D]")
        return dates.astype("datetime64[Y]").astype(int) + 1970 if self.state.get("years") else dates.astype("M8[ns]")


class PooledSmooth(Smooth):
    """A sum of independent effects."""

    @cached_property
    def kind(self) -> pooled.Pooled:
        return pooled.KINDS[self.state["kind"]](self.state)

    @property
    def scale_names(self) -> list[str | None]:
        return [scale and f"{self.name}[{scale}]" if scale != "" else self.name for scale in self.kind.scales]

    def sparse_basis(self, covariates: Array) -> sparse.csr_array:
        """The columns before they are centred."""
        return self.kind.columns(covariates)[0]

    def basis(self, covariates: Array) -> Array:
        return (self.sparse_basis(covariates).toarray() - self.state["mean"])[:, self.keep]

    def uninformed(self, weights: pooled.Weights) -> dict[str, pooled.Entries]:
        """By scale, the weights on effects that no sale informed."""
        found = zip(self.scale_names, weights[1], strict=True)
        return {name: entries for name, entries in found if name and len(entries.row)}

    def outside(self, covariates: Array) -> Array:
        """Rows of a new level. A time or a place beyond the sales widens its interval, and is no fault."""
        if self.state["kind"] == "levels":
            return np.isin(np.arange(len(covariates)), self.kind.columns(covariates)[1][0].row)
        return np.asarray((covariates[:, list(self.state.get("groups", ()))] < 0).any(axis=1))

    @cached_property
    def basis_names(self) -> list[str]:  # type: ignore[override]
        labels = self.kind.labels
        return [f"{self.name}[{labels[k]}]" for k in self.keep]

    @property
    def penalties(self) -> dict[str, Array]:
        scale = np.repeat(np.arange(len(self.scale_names)), self.kind.sizes)[self.keep]
        return {name: (scale == k).astype(float) for k, name in enumerate(self.scale_names) if name and k in scale}

    @property
    def has_slopes(self) -> bool:
        return self.state.get("centre") is not None

    @property
    def units(self) -> dict[str, float]:
        pairs = zip(self.scale_names, self.kind.units, strict=True)
        return {name: unit for name, unit in pairs if name}
