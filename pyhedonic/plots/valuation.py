"""Price indices, one home's value, and the fairness of many."""

import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.axes import Axes

from pyhedonic.inputs import columns
from pyhedonic.plots import style
from pyhedonic.plots.style import text

_NAMED, _MOST_LINES = 6, 300


def price_index(index: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """A result of `ph.valuation.index`: a line with its interval for each of a few areas, or thin lines for many."""
    columns.require_columns(index, ["median", "lower", "upper"], "rows of the index")
    ax, by_area = style.panel(ax, (7.5, 4.2)), index.index.nlevels > 1
    series = list(index.groupby(level=0, sort=False)) if by_area else [("", index)]
    for k, (label, rows) in enumerate(series[:: 1 + len(series) // _MOST_LINES]):
        x = rows.index.get_level_values(-1).to_numpy()
        if len(series) <= _NAMED:
            style.band(ax, x, {name: column.to_numpy() for name, column in rows.items()}, k, text(label))
        else:
            ax.plot(x, rows["median"], color=style.BLUE, alpha=max(0.12, 3 / len(series) ** 0.7), linewidth=0.9)
    if by_area and len(series) <= _NAMED:
        ax.legend(title=text(index.index.names[0]), frameon=False)
    elif by_area:
        ax.set_title(f"A line for each {text(index.index.names[0])}", fontsize="medium")
    ax.axhline(100, color=style.GREY, linewidth=0.8, zorder=0)
    ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=9))
    ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, show_offset=False))
    ax.set_ylabel("Price of the same homes (base = 100)")
    return ax


def explanation(parts: pd.DataFrame, currency: str = "", ax: Axes | None = None) -> Axes:
    """A result of `ph.valuation.explain`, as steps from the typical home's price to this one's value."""
    columns.require_columns(parts, ["has", "factor", "value"], "parts")
    ax, value = style.panel(ax, (7.5, 0.3 * len(parts) + 1.4)), parts["value"].to_numpy()
    steps, factor = np.arange(1, len(parts)), parts["factor"].to_numpy()[1:]
    ax.barh(steps, np.diff(value), 0.65, value[:-1], color=np.where(factor > 1, style.BLUE, style.ORANGE))
    ax.vlines(value, np.arange(len(parts)), np.arange(len(parts)) + 1, color=style.GREY, linewidth=0.6)
    ax.plot(value[[0, -1]], [0, len(parts)], "o", color="black")
    words = [f"{currency}{value[0]:,.0f}", *(f"{100 * (f - 1):+.1f}%" for f in factor), f"{currency}{value[-1]:,.0f}"]
    for row, (word, x) in enumerate(zip(words, np.maximum(np.r_[value, 0], np.r_[0, value]), strict=True)):
        ax.annotate(text(word), (x, row), (7, 0), textcoords="offset points", va="center", fontsize="small")
    style.name_rows(ax, [*(f"{part}: {has}" if has else part for part, has in parts["has"].items()), "this home"])
    margin = max(np.ptp(value), 0.02 * value[0])
    ax.set(
        xlim=(value.min() - 0.06 * margin, value.max() + 0.2 * margin),
        xlabel=text(f"Value ({currency})" if currency else "Value"),
    )
    ax.locator_params("x", nbins=6)
    style.amounts(ax.xaxis)
    return ax


def ratios(study: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Each group's median ratio in a result of `ph.accuracy.ratio_study`, with its interval and the IAAO's range."""
    ends = {
        f"median_ratio{suffix}": name for suffix, name in (("", "median"), ("_lower", "lower"), ("_upper", "upper"))
    }
    columns.require_columns(study, ends, "rows of the study")
    ax = style.panel(ax, (7.5, 0.26 * len(study) + 1.1))
    ax.axvspan(90, 110, color="#E9F7F2", zorder=0)
    ax.axvline(100, color=style.GREY, linewidth=0.8)
    style.intervals(ax, np.arange(len(study)), 100 * study[list(ends)].rename(columns=ends))
    style.name_rows(ax, [", ".join(map(str, label)) if isinstance(label, tuple) else label for label in study.index])
    ax.set_xlabel("Value as a percent of the price (the standard is shaded)")
    return ax
