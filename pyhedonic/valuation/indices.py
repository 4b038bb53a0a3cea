"""Price indices, and sale prices brought to one date."""

import ast
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pyhedonic.arrays import Array, blocks
from pyhedonic.errors import InputError, require_choice
from pyhedonic.inputs import areas as area_input
from pyhedonic.inputs import columns
from pyhedonic.inputs.design import Design, checked_rows
from pyhedonic.inputs.expressions import Expression
from pyhedonic.inputs.formula import Part
from pyhedonic.inputs.terms import TermMatrix
from pyhedonic.limits import require_within
from pyhedonic.results import triage, uninformed
from pyhedonic.results.arguments import of_one_fit
from pyhedonic.results.fit import Fit
from pyhedonic.results.summary import interval
from pyhedonic.results.targets import Targets
from pyhedonic.results.triage import Triage
from pyhedonic.threads import in_threads
from pyhedonic.valuation.rolls import Filled, require_valuation, valuation_date

_PERIODS = {"week": "W", "month": "M", "quarter": "Q", "year": "Y"}
# An index follows at most this many homes, and fewer where all indices and periods would make more rows than this.
_BASKET, _ROWS = 1000, 300_000


def market_terms(design: Design) -> Part:
    """Those by which the market moves: not the season, nor a home's age, which joins the date with another column."""
    times = triage.time_columns(design)

    def is_market(expression: Expression) -> bool:
        joined = (n for n in ast.walk(expression.tree) if isinstance(n, ast.BinOp | ast.Compare))
        mixes = any(0 < len(set(names := expression.columns(n)) & set(times)) < len(names) for n in joined)
        return not (mixes or expression.calls("season"))

    part = design.formula.sale.reading(*times)
    others = {e.text for e in part.expressions if not set(times).isdisjoint(e.columns()) and not is_market(e)}
    terms = [term for term in part.terms if others.isdisjoint(term)]
    if not terms:
        raise InputError("This needs a fit that follows the market. Add trend(date) to its formula.")
    return Part(terms, [e for e in part.expressions if any(e.text in term for term in terms)], [])


def _at(design: Design, part: Part, homes: pd.DataFrame, dates: Any) -> TermMatrix:
    dates = pd.DatetimeIndex(np.broadcast_to(np.asarray(dates, dtype="datetime64[s]"), len(homes)))
    times = {n: dates if design.known[n].dtype.kind == "M" else dates.year for n in triage.time_columns(design)}
    return design.X.on(checked_rows(homes.assign(**times), part, design.known, "homes"), part)


def market_change(fit: Fit, homes: pd.DataFrame, as_of: pd.Timestamp) -> Array:
    """What the market has multiplied each home's price by, from its own date to another, at the posterior mean."""
    design = fit.regression.design
    part = market_terms(design)
    coef = fit.draws_for("An index")["coef"][design.X.columns_of(part)].mean(axis=1)
    then = design.X.on(checked_rows(homes, part, design.known, "sales"), part)
    return np.exp((_at(design, part, homes, as_of) @ coef - then @ coef) / design.formula.response.outer.factor)


def _groups(fit: Fit, homes: pd.DataFrame | None, by: str | None) -> tuple[pd.DataFrame, Array, pd.Index]:
    """Homes with no gap, and the number and label of each one's group."""
    design = fit.regression.design
    if homes is None:
        table = design.sales.iloc[design.order]
        if by is not None and by not in table:
            raise InputError(f"The fit did not keep a column {by!r}. Pass a table that has it as `homes`.")
    else:
        homes = design.named(homes, "homes")
        found = Triage.of(fit.regression, triage.dated(design, homes, valuation_date(fit, None)), None)
        if not found.whole().any():
            columns.refuse(found.faults, homes.index, "homes")
        table = found.table[found.whole()]
    if by is None:
        return table, np.zeros(len(table), dtype=int), pd.Index([0])
    table = area_input.with_id_columns(table, [by])
    if (blank := [*columns.missing(columns.take(table, [by], "homes", [by])).values()]) and not np.all(blank):
        table = table[~np.any(blank, axis=0)]
    which, labels = pd.factorize(columns.complete(table, [by], "homes", ids=[by])[by], sort=True)
    return table, which, pd.Index(labels, name=by)


@of_one_fit
def index(
    fit: Fit, by: str | None = None, *, homes: pd.DataFrame | None = None, every: str | None = None, base: Any = None,
    prob: float = 0.9,
) -> pd.DataFrame:  # fmt: skip
    """The price of the same homes in each period of the sales, as a `median` and an interval. The season is left out.

    Args:
        by: a column, such as the fit's `area`, for an index of each of its values.
        homes: those to follow, as a geometric mean; by default the fit's sales. Rows with gaps are passed over.
        every: "week", "month", "quarter" or "year"; by default months, or quarters with `by`.
        base: a date in the period that is 100; by default, the first.
    """
    require_valuation(fit, "An index")
    every = every or ("quarter" if by else "month")
    require_choice("every", every, _PERIODS)
    design, draws = fit.regression.design, fit.draws_for("An index")
    part, seen = market_terms(design), design.known[triage.time_columns(design)[0]]
    first, last = (triage.as_date(end) for end in (seen.min(), seen.max()))
    periods = pd.period_range(first, last, freq=_PERIODS[every])
    start = 0 if base is None else periods.get_indexer([triage.as_date(base, "base").to_period(periods.freq)])[0]
    if start < 0:
        raise InputError(f"base is {base!r}, outside the sales. Give a date from {first:%Y-%m-%d} to {last:%Y-%m-%d}.")
    table, which, labels = _groups(fit, homes, by)
    require_within("sales", len(labels) * len(periods) * 6)
    size, n = 3 * int(np.clip(_ROWS // (len(labels) * len(periods)), 6, _BASKET) // 3), np.bincount(which)
    # Homes are spread over each group, and their dates over each period.
    spread = (np.arange(size) + 0.5) / size
    baskets = np.argsort(which, kind="stable")[(np.cumsum(n) - n)[:, None] + (spread * n[:, None]).astype(int)]
    opens, closes = (
        np.clip(edge.to_numpy("M8[s]"), *np.array([first, last], "M8[s]"))
        for edge in (periods.start_time, periods.end_time)
    )
    dates = opens[:, None] + (closes - opens)[:, None] * spread[np.argsort(np.arange(size) * 0.618034 % 1)]
    coef = draws["coef"][design.X.columns_of(part)]

    def ends(groups: slice) -> Array:
        rows = np.tile(baskets[groups], len(periods)).ravel()
        terms = _at(design, part, table[part.columns].iloc[rows], np.resize(dates, len(rows)))
        mean = sparse.kron(sparse.eye_array(len(rows) // size), np.full((1, size), 1 / size), "csr")
        dense: Any = sum(mean[:, block] @ terms.dense[block] for block in blocks(len(rows), terms.dense.width + 32))
        level = dense @ coef[: terms.dense.width] + mean @ terms.sparse_part(slice(None)) @ coef[terms.dense.width :]
        unknown = uninformed.of_terms(fit.regression, draws, terms, terms.weights(slice(None)))
        level += uninformed.drawn([replace(own, weights=mean @ own.weights) for own in unknown], fit.record.seed)
        level = level.reshape(-1, len(periods), level.shape[-1])
        return np.stack(
            [*interval(100 + design.formula.response.percent(level - level[:, [start]]), prob).values()], -1
        )

    values = np.concatenate(list(in_threads(ends, blocks(len(labels), len(periods) * max(size, 16), 30_000))))
    starts = periods.start_time.rename("period")
    rows = pd.MultiIndex.from_product([labels, starts]) if by else starts
    return pd.DataFrame(values.reshape(-1, 3), rows, ["median", "lower", "upper"])


@of_one_fit
def adjust(fit: Fit, sales: pd.DataFrame | None = None, as_of: Any = None) -> pd.DataFrame:
    """Each sale's `price`, and that price `adjusted` to a date by the `factor` of the market for such a home there.

    By default they are the fit's own sales, and the date is the last one's. A sale with no usable date, place or price
    gets no result, and a `status` that says why. One beyond the range of the fitted sales gets both.
    """
    require_valuation(fit, "An adjustment")
    design, date = fit.regression.design, valuation_date(fit, as_of)
    sales, times = design.sales if sales is None else design.named(sales, "sales"), triage.time_columns(design)
    own, rows = Triage(sales.copy(deep=False)), Filled.of(fit, sales, date)
    columns.require_columns(sales, names := [*design.formula.left.columns, *times], "sales")
    for name in names:
        own.convert(name, design.known[name])
    own.add(design.formula.response.name, "is not positive", design.formula.response.quantity(own.table) <= 0)
    homes, position = rows.stand_ins()
    usable = own.whole()[position]
    homes, position, factor = homes[usable], position[usable], np.full(len(sales), np.nan)
    status = np.full(len(sales), "ok", dtype=object)
    if len(homes):
        homes = homes.assign(**{name: own.table[name].iloc[position].array for name in times})
        logs = pd.Series(np.log(market_change(fit, homes, date))).groupby(position).mean()
        factor[logs.index], status[position] = np.exp(logs), Targets(fit.regression, homes, None).status
    price = design.formula.response.quantity(own.table)
    status = triage.joined(own.faults | rows.found.faults, status)
    return pd.DataFrame({"price": price, "factor": factor, "adjusted": price * factor, "status": status}, sales.index)
