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
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from pyhedonic.arrays import Array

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
