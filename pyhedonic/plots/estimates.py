"""Estimates with their intervals."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pyhedonic.errors import require_choice
from pyhedonic.plots import style
from pyhedonic.plots.style import text
from pyhedonic.results.arguments import Fits, by_name
from pyhedonic.results.dic import KINDS
from pyhedonic.results.fit import Fit
from pyhedonic.results.summary import summarize


def _dodged(ax: Axes, rows: list[str], tables: dict[str, pd.DataFrame]) -> None:
    """Each fit's intervals on the rows that it has, a little apart."""
    for k, (name, table) in enumerate(tables.items()):
        present = table[table.index.isin(rows)]
        shift = (k - (len(tables) - 1) / 2) * 0.7 / len(tables)
        style.intervals(ax, np.array([rows.index(row) for row in present.index]) + shift, present, k, text(name))
    style.name_rows(ax, rows)


def _key(figure: Figure, ax: Axes, count: int) -> None:
    if count > 1:
        figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=min(count, 5), frameon=False)


def coefficients(fits: Fits | Fit, parameters: list[str] | None = None, prob: float = 0.9) -> Figure:
    """Means and intervals across models, each parameter on a scale of its own.

    `parameters` are rows of `fit.summary()`; by default the first 32 after the intercept.
    """
    tables = {name: fit.summary(prob=prob).rename(columns={"mean": "median"}) for name, fit in by_name(fits).items()}
    known = list(dict.fromkeys(row for table in tables.values() for row in table.index))
    for name in parameters or ():
        require_choice("parameters", name, known)
    parameters = parameters or [name for name in known if name != "intercept"][:32]
    figure, axes = style.panels(len(parameters), 4, (2.6, 0.75 + 0.16 * len(tables)))
    for ax, name in zip(axes, parameters, strict=True):
        _dodged(ax, [name], tables)
        ax.set(yticks=[])
        ax.set_title(text(name), fontsize="medium", loc="left")
        ax.spines["left"].set_visible(False)
        ax.locator_params("x", nbins=3)
        if np.prod(ax.get_xlim()) < 0:
            style.zero_line(ax)
    figure.supxlabel(f"Posterior mean and {prob:.0%} interval", fontsize="medium")
    _key(figure, axes[0], len(tables))
    return figure


def impacts(fits: Fits | Fit, prob: float = 0.9) -> Figure:
    """Direct, indirect and total impacts, a panel for each area term."""
    named = by_name(fits)
    percent = all(fit.regression.design.formula.response.is_proportional for fit in named.values())
    draws = {name: fit.impacts(percent=percent) for name, fit in named.items()}
    terms = {
        t: style.step_of(found, k) for found in draws.values() for k, t in enumerate(found["area_term"].to_numpy())
    }
    tables = {name: summarize(found, prob).swaplevel() for name, found in draws.items()}
    figure, axes = style.panels(len(terms), 3, (3.4, 2.4))
    for ax, term in zip(axes, terms, strict=True):
        own = {name: table[table.index.get_level_values(0) == term].droplevel(0) for name, table in tables.items()}
        _dodged(ax, ["direct", "indirect", "total"], own)
        style.zero_line(ax)
        ax.set_title(text(terms[term]), fontsize="medium")
    units = text(next(iter(draws.values())).attrs["units"])
    figure.supxlabel(f"Impact ({units}): median and {prob:.0%} interval", fontsize="medium")
    _key(figure, axes[0], len(tables))
    return figure


def comparison(table: pd.DataFrame) -> Figure:
    """The result of `ph.compare`: each model's distance from the best, by LOO and by each DIC."""
    criteria = {"LOO elpd below the best\n(bars: 2 standard errors)": ("elpd_diff", "elpd_diff_se")}
    for kind in KINDS:
        if table[f"dic_{kind}_diff"].notna().any():
            criteria[f"{kind.capitalize()} DIC above the best\n(bars: the sampler's noise only)"] = (
                f"dic_{kind}_diff",
                f"dic_{kind}_diff_mcse",
            )
    figure, axes = style.panels(len(criteria), 4, (2.8, 0.9 + 0.35 * len(table)))
    for ax, (label, (value, error)) in zip(axes, criteria.items(), strict=True):
        ends = {
            "median": table[value],
            "lower": table[value] - 2 * table[error],
            "upper": table[value] + 2 * table[error],
        }
        style.intervals(ax, range(len(table)), pd.DataFrame(ends))
        style.name_rows(ax, table.index if ax is axes[0] else [""] * len(table))
        style.zero_line(ax)
        ax.set_xlabel(label)
    return figure
