"""What both forms of the flood model share: the bands of exposure, their curves and those curves' priors."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from pyhedonic.algebra.sums import dependent_columns
from pyhedonic.arrays import Array
from pyhedonic.errors import InputError, listing
from pyhedonic.flood.knots import Knots
from pyhedonic.flood.kumaraswamy import kumaraswamy
from pyhedonic.inputs import columns
from pyhedonic.priors import Gamma, Normal
from pyhedonic.regressions.base import Axis, Draws, Inputs, Regression


class Banded(Regression):
    """Flooding multiplies a price by exp(-impact), where the impact is the sum over bands of gamma F(exposure)."""

    summaries = (*Regression.summaries, "least_exposure", "binary_bands")

    def __init__(self, bands: list[str], floor_area: str | None, only_discounts: bool, *arguments: Any) -> None:
        self.bands, self.floor_area, self.only_discounts = bands, floor_area, only_discounts
        super().__init__(*arguments)

    def require_identified(self) -> None:
        for band, values in zip(self.bands, self.exposure.T, strict=True):
            if np.ptp(values) == 0:
                raise InputError(f"{band!r} is {values[0]:g} for every sale. Remove it from `exposure`.")
        self.floor_areas(self.design.sales, "sales")
        super().require_identified()
        centred = self.exposure - self.exposure.mean(axis=0)
        for column, others in dependent_columns(centred.T @ centred).items():
            raise InputError(
                f"{self.bands[column]!r} follows from {listing(self.bands[k] for k in others)} in every sale, so their "
                "discounts are not identified. Remove one from `exposure`."
            )
        self.require_price_per_area()

    def require_price_per_area(self) -> None:
        """A total price rises about in proportion to the floor area, and a price per unit of it hardly at all."""
        response, sales = self.design.formula.response, self.design.sales
        if self.floor_area is None or self.floor_area in self.design.formula.left.columns:
            return
        price, size = response.quantity(sales), sales[self.floor_area].to_numpy(dtype=float)
        if np.ptp(size[price > 0]) == 0:
            return
        trend = stats.linregress(np.log(size[price > 0]), np.log(price[price > 0]))
        if trend.slope - 2 * trend.stderr > (0.1 if np.median(price) > 30 * np.median(size) else 0.5):
            raise InputError(
                f"{response.name!r} rises with {self.floor_area!r} as a total price does, and would be multiplied by "
                f"it again. Divide it by {self.floor_area} on the left of the formula, or give no floor_area."
            )

    @cached_property
    def exposure(self) -> Array:
        return columns.shares(self.design.sales, self.bands, "sales")

    @cached_property
    def least_exposure(self) -> Array:
        return self.exposure.min(axis=0)

    @cached_property
    def binary_bands(self) -> list[str]:
        """Those in which every sale has 0 or 1. They have one discount, and no curve."""
        return [band for band, x in zip(self.bands, self.exposure.T, strict=True) if np.isin(x, (0, 1)).all()]

    def admits(self, band: str, shares: Array) -> Array:
        return np.isin(shares, (0, 1)) if band in self.binary_bands else super().admits(band, shares)

    def checked_shares(self, shares: Array) -> Array:
        for band, values in zip(self.bands, shares.T, strict=True):
            if not (admitted := self.admits(band, values)).all():
                raise InputError(
                    f"{band!r} is 0 or 1 in every fitted sale, so the fit has no discount for a share of "
                    f"{values[~admitted][0]:g}. Give 0 or 1."
                )
        return shares

    def exposure_of(self, table: pd.DataFrame, what: str) -> Array:
        return self.checked_shares(columns.shares(table, self.bands, what))

    def floor_areas(self, table: pd.DataFrame, what: str) -> Array:
        """What turns the modelled price into currency."""
        return np.ones(len(table)) if self.floor_area is None else columns.positive(table, self.floor_area, what)

    def default_priors(self) -> dict[str, Any]:
        return super().default_priors() | {"lambda": Gamma(7, 7)} | dict.fromkeys(("rate_a", "rate_b"), Normal(7, 1))

    def new_knots(self) -> Knots:
        return Knots(self.exposure[self.design.order], self.priors, self.only_discounts)

    def inputs(self, centred: bool = True) -> Inputs:
        return super().inputs(centred) | {"B": lambda: len(self.bands)}

    def prior_draws(self, count: int, rng: np.random.Generator) -> dict[str, Array]:
        draws, shape = super().prior_draws(count, rng), (len(self.bands), count)
        draws |= {f"shape_{k}": rng.gamma(7, 1 / draws[f"rate_{k}"], shape) for k in "ab"}
        unit = rng.standard_exponential(shape) if self.only_discounts else rng.standard_normal(shape)
        return draws | {"gamma": draws["lambda"] * unit}

    def axes(self) -> dict[str, Axis]:
        by_band: dict[str, Axis] = dict.fromkeys(("gamma", "shape_a", "shape_b"), ("band", self.bands))
        return super().axes() | by_band

    @property
    def idle(self) -> list[str]:
        shapes = [f"shape_{k}[{band}]" for k in "ab" for band in self.binary_bands]
        return [*shapes, "rate_a", "rate_b"] if len(self.binary_bands) == len(self.bands) else shapes

    def impact(self, draws: Draws, exposure: Array) -> Array:
        impact = np.zeros((len(exposure), len(draws["sigma"])))
        for k, shares in enumerate(exposure.T):
            distinct, which = np.unique(shares[wet := shares > 0], return_inverse=True)
            curve = kumaraswamy(distinct[:, None], draws["shape_a"][k], draws["shape_b"][k])
            curve *= draws["gamma"][k]
            impact[slice(None) if wet.all() else wet] += curve[which]
        return impact

    def discount(self, draws: Draws, exposure: Array) -> Array:
        """The factor on the price."""
        impact = self.impact(draws, exposure)
        return np.exp(np.negative(impact, out=impact), out=impact)

    def mean_impact(self, draws: Draws) -> Array:
        """Over the fitted sales. Some priors are stated there."""
        totals = (self.impact(draws, self.exposure[rows]).sum(axis=0) for rows in self.sale_blocks(draws))
        return np.sum(list(totals), axis=0) / len(self.exposure)
