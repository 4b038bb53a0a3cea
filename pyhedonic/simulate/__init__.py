"""Seeded, simulated data with known parameters. Nothing here is a real sale."""

from pyhedonic.flood.coasts import Coast, coast
from pyhedonic.simulate.markets import Market, market

__all__ = ["Coast", "Market", "coast", "market"]
