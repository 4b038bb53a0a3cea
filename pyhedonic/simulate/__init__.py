"""Seeded, simulated data with known parameters. Nothing here is a real sale."""

from pyhedonic.simulate.markets import Market, market

__all__ = ["Market", "market"]
