"""A revaluation: the recommended model, the roll, price indices, explanations and the report.

All but `fit` take any fit of a log price whose formula follows the market.
"""

from typing import TYPE_CHECKING

from pyhedonic import lazy

if TYPE_CHECKING:
    from pyhedonic.valuation.evidence import comparables, screen
    from pyhedonic.valuation.fitting import fit
    from pyhedonic.valuation.indices import adjust, index
    from pyhedonic.valuation.parts import explain
    from pyhedonic.valuation.reporting import report
    from pyhedonic.valuation.rolls import roll

__all__ = ["adjust", "comparables", "explain", "fit", "index", "report", "roll", "screen"]
__getattr__ = lazy.loader(
    __name__,
    {"fit": "fitting", "roll": "rolls", "explain": "parts", "report": "reporting"}
    | dict.fromkeys(("adjust", "index"), "indices")
    | dict.fromkeys(("comparables", "screen"), "evidence"),
)
