"""What all plots share: colours that colour-blind readers can tell apart, panels and number formats."""

import math
import re
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, Locator, LogLocator, MaxNLocator, NullFormatter

from pyhedonic.arrays import Array
from pyhedonic.inputs.response import Response

# Okabe and Ito's palette.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
MARKERS = "os^Dv<>"
BLUE, ORANGE, GREY = COLOURS[0], COLOURS[1], "#777777"
MOST_POINTS = 30_000


def text(name: object) -> str:
    """A user's name as plain text: between dollar signs, matplotlib would read it as mathematics."""
    return str(name).replace("$", r"\$")


def _tidy(ax: Axes) -> Axes:
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def panel(ax: Axes | None, size: tuple[float, float] = (6.0, 4.2)) -> Axes:
    return _tidy(ax or plt.figure(figsize=size, layout="constrained").add_subplot())


def panels(count: int, across: int = 3, size: tuple[float, float] = (3.3, 2.7)) -> tuple[Figure, list[Axes]]:
    across = min(across, count)
    down = math.ceil(count / across)
    figure = plt.figure(figsize=(max(size[0] * across, 4.5), size[1] * down + 0.4), layout="constrained")
    return figure, [_tidy(figure.add_subplot(down, across, k + 1)) for k in range(count)]


def number(value: float, _position: Any = None) -> str:
    if abs(value) >= 1e6:
        return f"{value / 1e9:.4g}B" if abs(value) >= 1e9 else f"{value / 1e6:.4g}M"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{round(value, 12):.4g}"


def amounts(axis: Axis, log_range: tuple[float, float] | None = None) -> None:
    """Ticks as people write prices. `log_range` is the extent of a log axis."""
    if log_range:
        span = log_range[1] / log_range[0]
        axis.set_major_locator(
            LogLocator(subs=(1,) if span > 3000 else (1, 3) if span > 30 else (1, 2, 3, 5) if span > 3 else "all")
        )
        axis.set_minor_formatter(NullFormatter())
    axis.set_major_formatter(FuncFormatter(number))


class _RoundValues(Locator):
    """For an axis that is `factor` log(x) + `shift`: ticks where x is round."""

    def __init__(self, factor: float, shift: float) -> None:
        self.factor, self.shift = factor, shift

    def x(self, y: Any) -> Any:
        return np.exp(np.clip((y - self.shift) / self.factor, -60, 60))

    def __call__(self) -> Any:
        assert self.axis
        low, high = np.sort(self.x(np.array(self.axis.get_view_interval())))
        subs = (1,) if high / low > 300 else (1, 2, 5) if high / low > 12 else (1, 1.5, 2, 3, 5, 7)
        ticks = np.array(
            (LogLocator(subs=subs, numticks=8) if high / low > 4 else MaxNLocator(5, steps=[1, 2, 5, 10])).tick_values(
                low, high
            )
        )
        return self.factor * np.log(ticks[ticks > 0]) + self.shift


def as_effect(axis: Axis, response: Response, what: str) -> None:
    """Label an axis of differences in y: as percents of the price, where y is its log."""
    if not response.is_proportional:
        axis.set_label_text(f"{what} ({text(response.expression.text)})")
        return
    axis.set_major_locator(_RoundValues(response.outer.factor, 0))
    axis.set_major_formatter(
        FuncFormatter(lambda y, _: f"{np.round(response.percent(y), 6):+,g}%" if abs(y) > 1e-9 else "0")
    )
    axis.set_label_text(f"{what} (% of {text(response.name)})")


def as_price(axis: Axis, response: Response, what: str = "") -> None:
    """Label an axis of y: in the price's own units, where y is its log."""
    logged = response.is_proportional and response.is_invertible and response.inner.factor > 0
    if logged:
        ticks = _RoundValues(
            response.outer.factor, response.outer.shift + response.outer.factor * np.log(response.inner.factor)
        )
        axis.set_major_locator(ticks)
        axis.set_major_formatter(FuncFormatter(lambda y, _: number(ticks.x(y))))
    axis.set_label_text(f"{what} {text(response.name if logged else response.expression.text)}".strip())


def intervals(ax: Axes, place: Any, table: pd.DataFrame, series: int = 0, label: str | None = None) -> None:
    """Points with horizontal bars, from the columns median, lower and upper."""
    colour = COLOURS[series % len(COLOURS)]
    ax.hlines(place, table["lower"], table["upper"], color=colour, linewidth=1.6)
    ax.plot(table["median"], place, MARKERS[series % len(MARKERS)], color=colour, markersize=5, label=label)


def name_rows(ax: Axes, names: Any) -> None:
    ax.set_yticks(range(len(names)), [text(name) for name in names])
    ax.set_ylim(len(names) - 0.5, -0.5)


def zero_line(ax: Axes) -> None:
    ax.axvline(0, color=GREY, linewidth=0.8, zorder=0)


def band(ax: Axes, x: Array, ends: dict[str, Array], series: int = 0, label: str | None = None) -> None:
    ax.fill_between(x, ends["lower"], ends["upper"], color=COLOURS[series], alpha=0.22, linewidth=0)
    ax.plot(x, ends["median"], color=COLOURS[series], label=label)


def sample_of(count: int, most: int = MOST_POINTS) -> Array:
    """The positions of all rows or, if they are too many to draw, of a fixed random sample."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))


def dots(count: int) -> dict[str, Any]:
    """Scatter settings under which this many points neither vanish nor blot."""
    return {
        "s": float(np.clip(15_000 / count, 2.5, 18)),
        "alpha": float(np.clip(2500 / count, 0.15, 0.8)),
        "linewidths": 0,
        "rasterized": True,
    }


def step_of(impacts: xr.Dataset, position: int) -> str:
    """What moves, in words: "+1% income"."""
    per, name = (str(impacts[coordinate].to_numpy()[position]) for coordinate in ("per", "area_term"))
    if not per.startswith("+"):
        return f"{name.partition('[')[0]}: {per}"
    return f"{per} {re.sub(r'^(?:np.)?log[0-9]*[(](.*)[)]$', lambda found: found[1], name)}"
