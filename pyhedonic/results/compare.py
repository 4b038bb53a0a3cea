"""Several fits of the same sales, side by side."""

import numpy as np
import pandas as pd

from pyhedonic.arrays import Array
from pyhedonic.errors import InputError
from pyhedonic.results import loo
from pyhedonic.results.arguments import Fits, by_name
from pyhedonic.results.dic import KINDS
from pyhedonic.results.fit import Fit


def row_order(name: str, fit: Fit, first_name: str, first: Fit, totals: bool = False) -> Array:
    """Where each of the first fit's sales is in this fit, which must have the same prices, or the same `totals`."""
    a, b = first.regression.design, fit.regression.design
    if len(a.y) != len(b.y):
        raise InputError(
            f"{first_name!r} has {len(a.y):,} sales and {name!r} has {len(b.y):,}. Criteria compare only on "
            "the same rows: drop the incomplete ones before fitting either."
        )
    shared = [column for column in a.sales if column in b.sales and column not in a.areas.levels + b.areas.levels]
    sides = [(design.formula.response, design.sales) for design in (a, b)]
    prices = [response.total(sales)[0] if totals else response.quantity(sales) for response, sales in sides]
    orders = [np.arange(len(a.y))]
    if a.sales.index.is_unique and b.sales.index.is_unique:
        orders.insert(0, b.sales.index.get_indexer(a.sales.index))
    if shared:
        keys = [pd.util.hash_pandas_object(design.sales[shared], index=False).to_numpy() for design in (a, b)]
        orders.append(np.lexsort((prices[1], keys[1]))[np.argsort(np.lexsort((prices[0], keys[0])))])
    for order in orders:
        if (order >= 0).all() and np.allclose(prices[0], prices[1][order], rtol=1e-12, atol=0):
            return order
    raise InputError(
        f"{first_name!r} ({a.formula.response.name}) and {name!r} ({b.formula.response.name}) do not model the "
        "same prices. Fit the same rows, and write any transform in the formula, as in log(price / floor_area)."
    )


def _area_order(name: str, fit: Fit, first: Fit, order: Array, level: str | None) -> tuple[Array, Array]:
    """Each sale's place among this fit's sold areas, and where the first fit's areas are among them."""
    ours, theirs = (
        np.unique(loo.sold_units(f.regression.design, f.depth(level))[0], return_inverse=True)[1] for f in (fit, first)
    )
    places = np.empty(theirs.max() + 1, dtype=int)
    places[theirs] = ours[order]
    if ours.max() != theirs.max() or (places[theirs] != ours[order]).any():
        raise InputError(f"{name!r} groups the sales into other areas, so compare with by='sale'.")
    return ours, places


def compare(fits: Fits, by: str = "sale", level: str | None = None) -> pd.DataFrame:
    """One row a fit, best LOO first. `by` and `level` are as in `Fit.loo`.

    `elpd_diff` is the shortfall from the best, and `elpd_diff_se` the standard error of that paired
    difference. Each DIC comes with its excess over the lowest and that difference's Monte Carlo error.
    Complete DICs are differenced only among fits with the same latent effects. If the responses are
    different transforms of one column, such as log(price) and log(price / floor_area), all criteria are put on the
    scale of that column.
    """
    if isinstance(by, Fit):
        raise InputError("Pass the fits together, as in ph.compare({'hsar': a, 'hslx': b}).")
    named = by_name(fits)
    first_name, first = next(iter(named.items()))
    try:
        orders, totals = {name: row_order(name, fit, first_name, first) for name, fit in named.items()}, False
    except InputError:
        orders, totals = {name: row_order(name, fit, first_name, first, True) for name, fit in named.items()}, True
    responses = {name: fit.regression.design.formula.response for name, fit in named.items()}
    mixed = totals or len({(response.link, response.outer, response.inner) for response in responses.values()}) > 1

    rows, pointwise = {}, {}
    for name, fit in named.items():
        y, order = fit.regression.design.y, orders[name]
        with np.errstate(divide="ignore"):
            jacobian = responses[name].log_jacobian(y) if mixed else np.zeros(len(y))
            jacobian -= np.log(np.abs(responses[name].total(fit.regression.design.sales)[1])) if totals else 0
        if not np.isfinite(jacobian).all():
            raise InputError(f"The response of {name!r} has no density at a price of 0. Compare like responses.")
        result = fit.loo(by, level)
        unit, order = (np.arange(len(y)), order) if by == "sale" else _area_order(name, fit, first, order, level)
        pointwise[name] = (result.elpd_i.to_numpy() + np.bincount(unit, jacobian))[order]
        rows[name] = {"p_loo": result.p, "high_k": int((result.pareto_k > result.good_k).sum())}
        try:
            criteria = fit.dic().to_dataframe()
        except InputError:
            if fit.has_stock_equations:
                raise
            criteria = pd.DataFrame(np.nan, KINDS, ["dic", "mcse"])  # its `dic` says why it has none
        for kind in KINDS:
            rows[name][f"dic_{kind}"] = criteria.loc[kind, "dic"] - 2 * jacobian.sum()
            rows[name][f"dic_{kind}_mcse"] = criteria.loc[kind, "mcse"]
        if mixed:  # the effects are in the units of y too
            rows[name]["dic_complete"] -= 2 * fit.regression.latent_count * np.log(responses[name].unit)

    values, table = pd.DataFrame(pointwise), pd.DataFrame.from_dict(rows, orient="index")
    shortfall = values.rsub(values[values.sum().idxmax()], axis=0)
    columns = {
        "elpd_loo": values.sum(skipna=False),
        "elpd_se": np.sqrt(len(values) * values.var()),
        "elpd_diff": shortfall.sum(skipna=False),
        "elpd_diff_se": np.sqrt(len(values) * shortfall.var()),
        "p_loo": table["p_loo"],
        "high_k": table["high_k"],
    }
    # Effects on a log and on a price are not the same effects.
    scales = {name: (r.link, totals and not r.is_log and r.name) for name, r in responses.items()}
    latent = [(fit.regression.latent_effects, fit.regression.latent_count and scales[n]) for n, fit in named.items()]
    commonest = max(latent, key=lambda effects: (latent.count(effects), len(effects[0])))
    for kind in KINDS:
        dic, error = table[f"dic_{kind}"], table[f"dic_{kind}_mcse"]
        peers = dic.where([kind != "complete" or effects == commonest for effects in latent])
        excess = peers - peers.min()
        error = np.hypot(error, error[excess == 0].max()) * np.sign(excess)
        columns |= {f"dic_{kind}": dic, f"dic_{kind}_diff": excess, f"dic_{kind}_diff_mcse": error}
    if any(fit.diagnostics.approximate for fit in named.values()):
        columns["method"] = pd.Series({name: fit.diagnostics.method for name, fit in named.items()})
    return pd.DataFrame(columns).sort_values("elpd_diff", kind="stable").rename_axis("model")
