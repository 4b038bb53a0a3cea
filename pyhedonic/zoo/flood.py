"""The flood models: y ~ normal(b exp(-sum_k gamma_k F(x_k; a_k, b_k)), sigma), with nested effects in b."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from pyhedonic.errors import InputError
from pyhedonic.flood.problem import FloodProblem
from pyhedonic.inputs.design import Design
from pyhedonic.priors import Priors
from pyhedonic.problems.base import Problem
from pyhedonic.zoo.base import Model

_MOST_EFFECTS = 300


@dataclass(frozen=True, kw_only=True)
class Flood(Model):
    """Flood discounts by band of exposure, on nested areas; the prior admits only discounts.

    `exposure` lists the columns of flooded shares, 0 to 1. `floor_area` names the column that turns
    prices per unit of area into currency. This model measures a discount, and cannot show that there
    is one: for that, use `FloodFree`.
    """

    exposure: Sequence[str] = ()
    floor_area: str | None = None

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

    def bind(self, design: Design, priors: Priors | None, state: dict[str, Any] | None = None) -> Problem:
        if design.area_terms.names:
            raise InputError(f"{self.name} has no area terms. Move those after the '|' in among the sale terms.")
        for smooth, _ in design.X.pooled:
            is_plain = smooth.state["kind"] == "levels" and len(smooth.arguments) == 1
            if smooth.state["kind"] == "lattices" or (len(smooth.keep) > _MOST_EFFECTS and not is_plain):
                raise InputError(
                    f"{self.name} cannot take {smooth.name}: its sampler is dense in that term's {len(smooth.keep):,} "
                    "effects. Use s(lon, lat), te(), fewer levels, or a further level of `area`."
                )
        response = design.formula.response
        if response.link != "identity" or response.outer[0] < 0 or response.outer[1]:
            raise InputError(
                f"The discount multiplies the price itself, so {self.name} cannot take {response.expression.text}. "
                "Use the price per unit of floor area."
            )
        return FloodProblem(design, priors, list(self.exposure), self.floor_area, self.only_discounts)


@dataclass(frozen=True, kw_only=True)
class FloodFree(Flood):
    """As `Flood` with gamma ~ normal(0, lambda), so that it can find a premium or nothing."""

    name = "flood_free"
    only_discounts = False
