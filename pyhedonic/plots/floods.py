"""The figures of a flood study."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from pyhedonic import flood
from pyhedonic.errors import InputError, require_choice
from pyhedonic.inputs import columns
from pyhedonic.plots import style
from pyhedonic.plots.style import text
from pyhedonic.results.arguments import of_one_fit
from pyhedonic.results.fit import Fit
from pyhedonic.results.summary import bounded_interval, summarize


@of_one_fit
def flood_curves(fit: Fit, what: str = "discount", prob: float = 0.9) -> Figure:
    """Each band's "discount", or its curve "F", by flooded share. Shares beyond the data are grey."""
    require_choice("what", what, ("discount", "F"))
    curves = flood.curves(fit)
    figure, axes = style.panels(curves.sizes["band"])
    for ax, name in zip(axes, curves["band"].to_numpy(), strict=True):
        band = curves.sel(band=name)
        ends, title = bounded_interval(band[what], prob), text(name)
        if np.isnan(ends["upper"][1]):  # no curve: only the shares 0 and 1
            ax.vlines(1, ends["lower"][-1], ends["upper"][-1], color=style.BLUE, clip_on=False)
            ax.plot(1, ends["median"][-1], "o", color=style.BLUE, clip_on=False)
            ax.set_xticks([0, 1])
        else:
            style.band(ax, curves["exposure"].to_numpy(), ends)
        if not band["supported"]:
            ax.plot(curves["exposure"], ends["upper"], "--", color=style.BLUE, marker="_", markevery=[-1])
            title += "\n(not supported: upper bound)"
        for beyond in ((0, float(band["observed_min"])), (float(band["observed_max"]), 1)):
            ax.axvspan(*beyond, color="#BBBBBB", alpha=0.45, linewidth=0, zorder=0)
        ax.axhline(0, color=style.GREY, linewidth=0.8, zorder=0)
        ax.set(title=title, xlim=(0, 1))
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_formatter(PercentFormatter(1))
    figure.supxlabel(f"Flooded share. Median and {prob:.0%} interval; grey is beyond the data", fontsize="medium")
    figure.supylabel(
        "Discount from this band alone" if what == "discount" else "Share of the band's full impact",
        fontsize="medium",
    )
    return figure


@of_one_fit
def discounts(fit: Fit, ax: Axes | None = None) -> Axes:
    """The spread of the fitted sales' discounts: each at its posterior median, or its upper bound if unsupported."""
    sales, ax = fit.regression.design.sales, style.panel(ax)
    found = flood.property_losses(fit, sales.iloc[style.sample_of(len(sales))])
    bounded = found["discount"].isna()
    parts = [found["discount"][~bounded], found["discount_upper"][bounded]]
    weights, labels = [np.full(len(part), 1 / len(found)) for part in parts], ["estimate", "not supported: upper bound"]
    ax.hist(parts, 50, weights=weights, stacked=True, color=[style.BLUE, "#BBBBBB"], label=labels)
    if bounded.any():
        ax.legend(frameon=False)
    ax.set(xlabel="Discount from flooding in all bands", ylabel="Share of sales")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return ax


def exposure(table: pd.DataFrame, bands: list[str]) -> Figure:
    """The spread of the flooded shares above zero in each band."""
    shares = columns.shares(table, bands, "rows to plot")
    figure, axes = style.panels(len(bands))
    for ax, name, values in zip(axes, bands, shares.T, strict=True):
        ax.hist(values[values > 0], 40, range=(0, 1), color=style.BLUE)
        ax.set_title(f"{text(name)} ({np.mean(values == 0):.0%} dry, not shown)", fontsize="medium")
        ax.xaxis.set_major_formatter(PercentFormatter(1))
    figure.supxlabel("Flooded share", fontsize="medium")
    figure.supylabel("Count", fontsize="medium")
    return figure


def _along_one_dimension(losses: xr.Dataset, what: str, prob: float) -> pd.DataFrame:
    require_choice("what", what, list(map(str, losses)))
    if losses[what].ndim != 3:
        raise InputError(f"These losses are over {losses[what].dims[2:]}, and the plot needs one such dimension.")
    return summarize(losses[what], prob)


def _label(losses: xr.Dataset, what: str, prob: float) -> str:
    units = "" if what.endswith("discount") else f" ({text(losses.attrs['units'])})"
    estimated = what == "value" or losses.coords.get("supported", np.True_).all()
    bounds = "" if estimated else "\nA bar with no point is an upper bound"
    return f"{what.capitalize().replace('_', ' ')}{units}: median and {prob:.0%} interval{bounds}"


def counterfactuals(losses: xr.Dataset, what: str = "loss", prob: float = 0.9, ax: Axes | None = None) -> Axes:
    """The result of `ph.flood.lot_and_surroundings`, or of `ph.flood.losses` with `by`."""
    what = f"yearly_{what}" if f"yearly_{what}" in losses else what
    table = _along_one_dimension(losses, what, prob)
    ax = style.panel(ax, (6.5, min(1.3 + 0.32 * len(table), 14)))
    style.intervals(ax, range(len(table)), table)
    style.name_rows(ax, table.index)
    style.zero_line(ax)
    ax.xaxis.set_major_formatter(PercentFormatter(1) if what.endswith("discount") else style.number)
    ax.set(xlabel=_label(losses, what, prob), ylabel=text(table.index.name))
    return ax


def yearly_losses(losses: xr.Dataset, what: str = "loss", prob: float = 0.9, ax: Axes | None = None) -> Axes:
    """The result of `ph.flood.yearly_losses`."""
    table, ax = _along_one_dimension(losses, what, prob), style.panel(ax)
    ax.vlines(table.index, table["lower"], table["upper"], color=style.BLUE)
    ax.plot(table.index, table["median"], "o", color=style.BLUE)
    ax.axhline(0, color=style.GREY, linewidth=0.8, zorder=0)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.yaxis.set_major_formatter(PercentFormatter(1) if what.endswith("discount") else style.number)
    ax.set(
        xlabel=text(table.index.name),
        ylabel=_label(losses, what, prob).replace(": ", "\n"),
        title="From one year's rise in the water",
    )
    return ax


def balance(matches: flood.Matches, ax: Axes | None = None) -> Axes:
    """How far flooded and dry sales differ, before and after matching. The grey band is a tenth of an sd."""
    table = matches.balance
    ax = style.panel(ax, (6.5, 1.6 + 0.35 * len(table)))
    ax.axvspan(-0.1, 0.1, color="#DDDDDD", linewidth=0)
    ax.plot(
        table["difference_before"],
        range(len(table)),
        "s",
        color=style.ORANGE,
        fillstyle="none",
        label="before",
    )
    ax.plot(table["difference_after"], range(len(table)), "o", color=style.BLUE, label="after")
    style.name_rows(ax, table.index)
    style.zero_line(ax)
    ax.set_xlabel("Flooded less dry, in standard deviations")
    ax.legend(frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    return ax
