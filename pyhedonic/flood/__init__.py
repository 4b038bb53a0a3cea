"""Flood studies: exposure from maps, matching, and what a fitted flood model says in money."""

from pyhedonic.flood.answers import (
    curves,
    losses,
    lot_and_surroundings,
    property_losses,
    yearly_losses,
)
from pyhedonic.flood.matching import Matches, match, subsample
from pyhedonic.flood.shares import exposure, rings

__all__ = [
    "Matches", "curves", "exposure", "losses", "lot_and_surroundings", "match", "property_losses", "rings",
    "subsample", "yearly_losses",
]  # fmt: skip
