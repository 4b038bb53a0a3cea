"""Slips that a newcomer makes: each message says what to do instead."""

import pytest
from cases import awkward, fitted

import pyhedonic as ph

SLIPS = {
    "Pass the fits together": lambda: ph.compare(fitted("hsar"), fitted("hslx")),
    "area_map takes one result of ph.fit, not a dict": lambda: ph.plots.area_map({"hsar": fitted("hsar")}),
    "reml takes one result of ph.fit, not a list": lambda: ph.tables.reml([fitted("hslx")]),
    "losses takes one result": lambda: ph.flood.losses(None),
    "model comes before the formula": lambda: ph.fit("log(price) ~ x1", None, None, area="area"),
    "Use draws= in place of iter=": lambda: awkward("hsar").fit(iter=500),
    "no column 'z1', but the areas do": lambda: awkward("hsar").but(formula="log(price) ~ x1 + z1").fit(),
    "no column 'x2', but the sales do": lambda: awkward("hsar").but(formula="log(price) ~ x1 | x2").fit(),
}


@pytest.mark.parametrize("message", SLIPS)
def test_a_slip_is_named(message):
    with pytest.raises(ph.InputError, match=message):
        SLIPS[message]()
