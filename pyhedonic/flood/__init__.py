"""Flood studies: exposure from maps, matching, and what a fitted flood model says in money.

Names load on first use: the zoo needs this folder's model, and its answers need a `Fit`.
"""

from typing import TYPE_CHECKING

from pyhedonic import lazy

if TYPE_CHECKING:
    from pyhedonic.flood.answers import curves, evidence, losses, lot_and_surroundings, property_losses, yearly_losses
    from pyhedonic.flood.matching import Matches, match, subsample
    from pyhedonic.flood.shares import exposure, rings

__all__ = [
    "Matches", "curves", "evidence", "exposure", "losses", "lot_and_surroundings", "match", "property_losses",
    "rings", "subsample", "yearly_losses",
]  # fmt: skip
__getattr__ = lazy.loader(
    __name__,
    dict.fromkeys(__all__, "answers")
    | dict.fromkeys(("Matches", "match", "subsample"), "matching")
    | dict.fromkeys(("exposure", "rings"), "shares"),
)
