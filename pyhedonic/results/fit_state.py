"""What a fit holds, which is also what is saved of it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pyhedonic.algebra.evidence import Evidence
from pyhedonic.arrays import Array
from pyhedonic.errors import InputError
from pyhedonic.inputs.design import Withheld
from pyhedonic.priors import Prior
from pyhedonic.regressions.base import Draws, Regression
from pyhedonic.results import labels, loo
from pyhedonic.results.diagnostics import Diagnostics
from pyhedonic.results.own import OwnProgram
from pyhedonic.threads import serial_blas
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
    prior_only: bool = False


@dataclass(eq=False, repr=False)
class FitState:
    """`idata` holds the draws, in the user's units and ArviZ's schema."""

    model: Model
    regression: Regression
    idata: xr.DataTree
    diagnostics: Diagnostics
    record: Record
    own: OwnProgram | None = None
    # The rows that `ph.valuation.fit` did not use, each with its `reason`.
    set_aside: pd.DataFrame | None = None
    _criteria: dict[Any, Any] = field(default_factory=dict, init=False)

    @property
    def formula(self) -> str:
        return self.regression.design.formula.text

    @property
    def posterior(self) -> xr.Dataset:
        return self.idata["posterior"].to_dataset()

    @property
    def notes(self) -> tuple[str, ...]:
        """Rows dropped, values filled, islands, contradicted priors, and any rerun or stand-in."""
        return self.regression.design.notes + self.record.notes

    @property
    def priors(self) -> pd.Series:
        """The priors used. That of `intercept` is for the level at the mean of the sale terms."""
        flat: dict[str, Prior] = {}
        for name, prior in self.regression.priors.items():
            flat |= {name: prior} if isinstance(prior, Prior) else {f"{name}[{t}]": p for t, p in prior.items()}
        return pd.Series(flat, name="prior", dtype=object)

    @property
    def has_stock_equations(self) -> bool:
        return self.model.stan_file is None or self.model.same_equations

    @property
    def has_sales(self) -> bool:
        return not isinstance(self.regression.design, Withheld)

    @cached_property
    def _draws(self) -> Draws:
        return labels.flat_draws(self.regression, self.posterior)

    def draws_for(self, purpose: str) -> Draws:
        """Flat draws, for something that is worked out in Python from the stock equations."""
        if not self.has_stock_equations:
            raise InputError(
                f"{purpose} would be worked out from the stock equations of {self.model.name}, and "
                f"{self.model.stan_file} may have others. If they still hold, as after a change of prior, say "
                f"so: ph.zoo.{type(self.model).__name__}(stan_file=..., same_equations=True)."
            )
        return self._draws

    def _own(self, name: str, purpose: str, runs: bool = True) -> OwnProgram:
        """The user's program, for something that needs one of its generated quantities."""
        if self.own is None:
            raise InputError(
                f"{purpose} needs what pyhedonic 0.2 did not save of {self.model.stan_file}. Fit it again."
            )
        self.own.require(name, purpose, runs)
        return self.own

    @property
    def _efficiency(self) -> float:
        total = self.diagnostics.chains * self.diagnostics.draws
        return float(np.nan_to_num(self.diagnostics.table["ess"].mean() / total, nan=1))

    @cached_property
    def pointwise(self) -> loo.Pointwise:
        """What LOO and DIC need of a user's program's `log_lik`."""
        design, stored = self.regression.design, "log_likelihood" in self.idata
        if self.own or not stored:
            own = self._own("log_lik", "LOO or DIC", runs=not stored)
        jobs = (
            loo.in_order(design, self._stored("log_likelihood"))
            if stored
            else own.for_fitted("log_lik", self.regression)
        )
        return loo.Pointwise.of(design, jobs, self.diagnostics.chains * self.diagnostics.draws, self._efficiency)

    @cached_property
    def deviances_at_means(self) -> dict[str, Array]:
        return self._own("log_lik", "DIC").deviances_at_means(self.regression)

    @cached_property
    def evidence(self) -> Evidence | None:
        """What `ph.flood.evidence` is worked out from, for a flood model's posterior."""
        if not (self.regression.bands and self.has_stock_equations) or self.record.prior_only:
            return None
        with serial_blas():
            return None if self.diagnostics.non_finite else self.regression.evidence(self._draws)

    @cached_property
    def unsupported(self) -> list[str]:
        """The bands whose discounts are given only as upper bounds."""
        if self.evidence is None:
            return []
        supported = self.evidence.supports(np.eye(len(self.regression.bands), dtype=bool))
        return [band for band, is_supported in zip(self.regression.bands, supported, strict=True) if not is_supported]

    def _stored(self, group: str) -> Array:
        return labels.draws_last(self.idata[group].to_dataset()["y"])
