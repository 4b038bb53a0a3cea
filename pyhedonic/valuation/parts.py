"""One home's value, part by part."""

from typing import Any

import numpy as np
import pandas as pd

from pyhedonic.arrays import Array
from pyhedonic.errors import InputError
from pyhedonic.inputs import columns
from pyhedonic.inputs.design import Design
from pyhedonic.inputs.formula import Part
from pyhedonic.inputs.formulaic_compat import Term
from pyhedonic.results import triage
from pyhedonic.results.arguments import of_one_fit
from pyhedonic.results.fit import Fit
from pyhedonic.results.targets import Targets
from pyhedonic.valuation.likeness import coordinates
from pyhedonic.valuation.rolls import Filled, require_valuation, roll, valuation_date

TYPICAL, LOCATION, DATE, TOGETHER, UNCERTAINTY = "typical home", "location", "date", "features together", "uncertainty"


def one_home(home: pd.DataFrame | pd.Series) -> pd.DataFrame:
    table = home.to_frame().T.infer_objects() if isinstance(home, pd.Series) else columns.require_table(home, "homes")
    if len(table) != 1:
        raise InputError(f"This takes one home, and there are {len(table):,}. Pick one, as in parcels.loc[[label]].")
    return table


def stand_ins(fit: Fit, home: pd.DataFrame, date: pd.Timestamp) -> pd.DataFrame:
    """The home or, if it has gaps, its filled copies."""
    rows = Filled.of(fit, home, date)
    if not len(homes := rows.stand_ins()[0]):
        columns.refuse(rows.found.faults, home.index, "homes")
    return homes


def _part_of(design: Design, term: Term) -> str:
    """A term of one column is that column's, even if it varies with the place or the date."""
    names = [name for e in design.formula.sale.expressions if e.text in term for name in e.columns()]
    places = {*coordinates(design.formula.sale.columns), *design.areas.levels}
    times = set(triage.time_columns(design, needed=False))
    own = [name for name in dict.fromkeys(names) if name not in places | times]
    return own[0] if len(own) == 1 else TOGETHER if own else DATE if times & set(names) else LOCATION


@of_one_fit
def explain(fit: Fit, home: pd.DataFrame | pd.Series, as_of: Any = None, prob: float = 0.9) -> pd.DataFrame:
    """The home's value in `roll`, as parts whose `factor`s multiply out to it. `value` is their running product.

    The first part is the price of the typical sold home, whose every term is at its mean. Each other one says how far
    this home is from that in a column, which `has` shows, in its location or in its date; `lower` and `upper` bound
    that factor. The last is the small step from the posterior mean to the median of the price.
    """
    require_valuation(fit, "An explanation")
    regression, design, draws = fit.regression, fit.regression.design, fit.draws_for("An explanation")
    date, home = valuation_date(fit, as_of), one_home(home)
    targets = Targets(regression, stand_ins(fit, home, date), None)
    X, coef, everything = targets.X, draws["coef"], np.arange(len(targets.table))
    away = np.r_[X.dense[:].mean(axis=0) - regression.x_mean, X.sparse_part(everything).mean(axis=0) - X.sparse_mean]
    parts: dict[str, Array] = {}
    for term in design.formula.sale.terms:
        own, name = design.X.columns_of(Part([term], [], [])), _part_of(design, term)
        parts[name] = parts.get(name, 0) + away[own] @ coef[own]
    typical = regression.x_mean @ coef[: X.dense.width] + regression.area_shares @ draws["alpha"]
    rest = targets.moments(draws, everything)[0].mean(axis=0) - typical - sum(parts.values())
    if len(design.areas) > 1:
        parts[LOCATION] = parts.get(LOCATION, 0) + rest
    response, last = design.formula.response, [LOCATION, DATE]
    order = sorted(parts, key=lambda n: (n == TOGETHER, last.index(n) if n in last else 2, -abs(parts[n].mean())))
    logs = np.array([np.log(response.invert(typical)), *(parts[name] / response.outer.factor for name in order)])
    ends = np.exp(np.quantile(logs, [(1 - prob) / 2, (1 + prob) / 2], axis=1))
    table = pd.DataFrame({"factor": np.exp(logs.mean(axis=1)), "lower": ends[0], "upper": ends[1]}, [TYPICAL, *order])
    valued = roll(fit, home, date, prob).iloc[0]
    table.loc[UNCERTAINTY, "factor"] = valued["median"] / table["factor"].prod()
    shown = design.named(home, "homes").iloc[0].dropna().to_dict() | {DATE: str(date)[:10]}
    has = [
        "" if (v := shown.get(name)) is None else f"{v:.10g}" if isinstance(v, float) else str(v)
        for name in table.index
    ]
    table = table.assign(value=table["factor"].cumprod()).rename_axis("part")
    table.insert(0, "has", has)
    table.attrs = {"status": valued["status"], "lower": valued["lower"], "upper": valued["upper"], "prob": prob}
    return table
