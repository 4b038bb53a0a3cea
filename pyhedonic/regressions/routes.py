"""How the stock programs sample a regression, and what they leave to Python."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from pyhedonic.arrays import Array
from pyhedonic.stan.tuning import Settings

# A program's output by name, with chain and draw on the first axes.
Variables = dict[str, Array]


@dataclass(frozen=True)
class Route:
    settings: Settings
    program: str | None = None  # one that stands in for the model's own
    inputs: dict[str, Any] = field(default_factory=dict)  # these replace or add to the regression's
    # Given the seed, adds what the program left out. It takes over the arrays.
    complete: Callable[[Variables, int], Variables] = lambda variables, _: variables
    note: str = ""  # for the fit to say

    def but(self, settings: Settings) -> Route:
        return replace(self, settings=settings)
