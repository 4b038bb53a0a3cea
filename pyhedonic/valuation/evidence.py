"""The sales themselves as evidence: those that are most like a home, and those that are least credible."""

from typing import Any

import numpy as np
import pandas as pd

from pyhedonic.arrays import Array
from pyhedonic.fitting import require_count
from pyhedonic.inputs.areas import WHOLE
from pyhedonic.results.arguments import of_one_fit
from pyhedonic.results.fit import Fit
from pyhedonic.threads import in_threads
from pyhedonic.valuation.indices import market_change
from pyhedonic.valuation.parts import one_home, stand_ins
from pyhedonic.valuation.rolls import likeness, require_valuation, roll, valuation_date

_DRAWS = 16  # from each chain


def _beside(found: dict[str, Any], sales: pd.DataFrame) -> pd.DataFrame:
    """Some results, and then the sales' other columns."""
    table = pd.DataFrame({name: np.asarray(values) for name, values in found.items()}, sales.index)
    return table.assign(**{name: column.array for name, column in sales.items() if name not in (*found, WHOLE)})


@of_one_fit
def comparables(fit: Fit, home: pd.DataFrame | pd.Series, as_of: Any = None, count: int = 5) -> pd.DataFrame:
    """The fit's sales that are nearest to a home, most like it and most recent, with their prices adjusted to it.

    `adjusted` is `price` times the market's change since the sale (`time`), times the ratio that the model gives to
    the two homes' `differences`. `distance` is in metres, or in the units of x and y.
    """
    require_valuation(fit, "A search for comparables")
    design, date, home = fit.regression.design, valuation_date(fit, as_of), one_home(home)
    prices = design.formula.response.quantity(design.sales)
    like, subject = likeness(fit, design.sales, prices, dates=True), stand_ins(fit, home, date)[:1]
    chosen = like.nearest(subject, np.arange(min(require_count("count", count, 1, 1000), len(prices))))[0]
    sales, value = design.sales.iloc[chosen], roll(fit, home, date)["median"].iloc[0]
    time, whole = market_change(fit, sales, date), value / fit.predict(sales)["median"].to_numpy()
    found = {"price": prices[chosen], "time": time, "differences": whole / time, "adjusted": prices[chosen] * whole}
    if like.place:
        found["distance"] = np.linalg.norm(like.points[chosen] - like.located(subject), axis=1)
    return _beside(found, sales)


@of_one_fit
def screen(fit: Fit, count: int = 50) -> pd.DataFrame:
    """The sales that the model finds least credible, after any that `ph.valuation.fit` set aside.

    `chance` is that of a price so far from the `expected` one, on either side. Among N sound sales, the least is near
    1 / N. `reason` says why each is listed.
    """
    require_valuation(fit, "Screening")
    regression, design = fit.regression, fit.regression.design
    draws = fit.thinned(max(1, fit.diagnostics.draws // _DRAWS), "Screening")[1]

    def work(rows: Array) -> Array:
        residual = regression.residuals(draws, rows)[0]
        below = regression.error_cdf(residual, regression.at(draws, rows)).mean(axis=1)
        return np.array([2 * np.minimum(below, 1 - below), residual.mean(axis=1)])

    found = np.empty((2, len(design.y)))
    found[:, design.order] = np.hstack(list(in_threads(work, regression.sale_blocks(draws))))
    worst = np.lexsort((-np.abs(found[1]), found[0]))[: require_count("count", count, 1, 10**8)]
    sales, price = design.sales.iloc[worst], design.formula.response.quantity(design.sales)[worst]
    expected = fit.predict(sales)["median"].to_numpy()
    reason = np.where(price > expected, "the price is high for such a home", "the price is low for such a home")
    table = _beside({"reason": reason, "price": price, "expected": expected, "chance": found[0, worst]}, sales)
    if fit.set_aside is None or fit.set_aside.empty:
        return table
    unused = fit.set_aside.assign(reason="set aside: " + fit.set_aside["reason"])
    unused = unused.assign(price=design.formula.response.quantity(unused))
    return pd.concat([unused, table])[table.columns]
