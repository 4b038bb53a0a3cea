"""The flood models: each band of exposure x multiplies the price by exp(-gamma F(x; a, b))."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

from pyhedonic.errors import InputError
from pyhedonic.flood.log_regression import BY_ERRORS
from pyhedonic.flood.regression import FloodRegression
from pyhedonic.inputs.design import Design
from pyhedonic.inputs.formula import Formula
from pyhedonic.priors import Priors
from pyhedonic.regressions.area_equations import Effects
from pyhedonic.regressions.base import Regression
from pyhedonic.zoo.base import AreaModel, Model

_MOST_EFFECTS = 300


@dataclass(frozen=True, kw_only=True)
class Flood(AreaModel):
    """Flood discounts by band of exposure, on nested areas; the prior admits only discounts.

    `exposure` lists the columns of flooded shares, 0 to 1. `floor_area` names the column that turns
    prices per unit of area into currency. `ph.flood.evidence` says whether there is a discount at all.

    The response is a price or its natural log, and a fit sets `log` to say which. A log takes `errors`, `noise`
    and every kind of term.
    """

    exposure: Sequence[str] = ()
    floor_area: str | None = None
    log: bool = False

    name = "flood"
    only_discounts: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._freeze_names("exposure")
        if not self.exposure:
            raise InputError(
                f"{self.name} needs its columns of flooded shares: ph.zoo.{type(self).__name__}(exposure=[...])."
            )

    @property
    def sale_columns(self) -> Sequence[str]:
        return [*self.columns, *self.exposure, *filter(None, [self.floor_area])]

    @property
    def stem(self) -> str:
        return "flood_log" if self.log else self.name

    def for_formula(self, formula: str) -> Flood:
        return replace(self, log=Formula.parse(formula).response.is_log)

    def design_options(self, sales: int) -> dict[str, Any]:
        if self.log:
            return super().design_options(sales) | {"most_dense": 0}
        return Model.design_options(self, sales)

    def effects(self, design: Design, state: dict[str, Any] | None) -> Effects:
        return Effects()

    @property
    def regression_class(self) -> Callable[..., Regression]:
        kind = BY_ERRORS[self.errors] if self.log else FloodRegression
        return partial(kind, list(self.exposure), self.floor_area, self.only_discounts)

    def bind(self, design: Design, priors: Priors | None, state: dict[str, Any] | None = None) -> Regression:
        if design.area_terms.names:
            raise InputError(f"{self.name} has no area terms. Move those after the '|' in among the sale terms.")
        response = design.formula.response
        if self.log and response.outer.factor == 1 and response.inner.factor > 0 and not response.inner.shift:
            return super().bind(design, priors, state)
        if response.link != "identity" or response.outer.factor < 0 or response.outer.shift:
            raise InputError(
                f"The discount multiplies the price itself, so {self.name} cannot take {response.expression.text}. "
                "Use the price per unit of floor area, or log(price)."
            )
        if self.errors != "normal" or self.noise:
            raise InputError(
                f"{self.name} takes `errors` and `noise` only for a log price. Write log({response.name})."
            )
        for smooth, _ in design.X.pooled:
            is_plain = smooth.state["kind"] == "levels" and len(smooth.arguments) == 1
            if smooth.state["kind"] == "lattices" or (len(smooth.keep) > _MOST_EFFECTS and not is_plain):
                raise InputError(
                    f"{self.name} cannot take {smooth.name}: its sampler is dense in that term's {len(smooth.keep):,} "
                    "effects. Use a log price, s(lon, lat), te(), fewer levels, or a further level of `area`."
                )
        return self.regression_class(design, priors)


@dataclass(frozen=True, kw_only=True)
class FloodFree(Flood):
    """As `Flood` with gamma ~ normal(0, lambda), so that it can find a premium or nothing."""

    name = "flood_free"
    only_discounts = False
