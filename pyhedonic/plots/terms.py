"""Smooth terms: curves, levels, surfaces and maps."""

import ast
import re
import textwrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colors, dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.spatial import KDTree

from pyhedonic.arrays import Array, blocks
from pyhedonic.errors import InputError, require_choice
from pyhedonic.inputs import geometry as geo
from pyhedonic.inputs import ids, kinds
from pyhedonic.plots import style
from pyhedonic.plots.maps import value_map
from pyhedonic.plots.style import text
from pyhedonic.results.arguments import of_one_fit
from pyhedonic.results.fit import Fit
from pyhedonic.results.smooths import FittedTerm, names
from pyhedonic.results.summary import interval

_NAMED_LEVELS, _MOST_LINES = 24, 300


def _term(fit: Fit, name: str) -> FittedTerm:
    fit.regression.design.require_sales()
    return FittedTerm.named(fit.regression, fit.draws_for("A smooth"), name)


def _is_surface(term: FittedTerm) -> bool:
    return term.seen.shape[1] > 1 and "groups" not in term.smooth.state


def _label(term: FittedTerm, axis: Any) -> None:
    if term.has_slopes:
        axis.set_label_text(f"Slope on {_short(term.smooth.arguments[-1])},\nless the common one")
    elif term.prefix:
        axis.set_label_text("Contribution to the log of the errors' scale")
    else:
        style.as_effect(axis, term.regression.design.formula.response, "Effect")
    axis.label.set_fontsize("small")


def _short(name: str) -> str:
    """A term as a title: without the bounds of `clip`, and on lines that fit a panel."""
    name = re.sub(r"clip\(([^,()]*), [-\d.]+, [-\d.]+\)", r"\1", name)
    return text(textwrap.fill(name, 38, max_lines=2, placeholder=" ..."))


def _in_own_units(term: FittedTerm, k: int, values: Array, axis: Any) -> Any:
    """A covariate as its column has it, where it is a rising function of one. The axis is labelled to suit."""
    smooth, expression = term.smooth, next(e for e in term.terms.part.expressions if e.text == term.smooth.name)
    assert isinstance(expression.tree, ast.Call)
    axis.set_label_text(_short(smooth.arguments[k]))
    if k in smooth.state.get("dates", ()):
        if not smooth.state.get("years"):
            axis.set_major_locator(locator := dates.AutoDateLocator(minticks=2, maxticks=5))
            axis.set_major_formatter(dates.ConciseDateFormatter(locator, show_offset=False))
        return smooth.shown(k, values)
    name, *others = expression.columns(expression.tree.args[k])
    column, (seen, first) = term.regression.design.sales[name], np.unique(term.seen[:, k], return_index=True)
    if (
        others
        or name == smooth.arguments[k]
        or column.dtype.kind not in "if"
        or (np.diff(column.iloc[first]) <= 0).any()
    ):
        return values
    own = column.to_numpy(dtype=float)[first]
    if expression.calls("clip") and len(own) > 3:  # an end stands for all that is beyond it
        own[[0, -1]] = [pick(column[term.seen[:, k] == end]) for pick, end in ((max, seen[0]), (min, seen[-1]))]
    logged = own[0] > 0 and np.corrcoef(seen, np.log(own))[0, 1] > max(0.9999, np.corrcoef(seen, own)[0, 1] + 1e-9)
    axis.set_label_text(text(name))
    if logged:
        axis.axes.set(**{f"{axis.axis_name}scale": "log"})
        style.amounts(axis, (own[0], own[-1]))
        axis.set_tick_params(labelrotation=45 if axis.axis_name == "x" else 0)
    return np.exp(np.interp(values, seen, np.log(own))) if logged else np.interp(values, seen, own)


def _curves(ax: Axes, term: FittedTerm, prob: float) -> None:
    points, state = term.grid(), term.smooth.state
    levels = state["groups"][1] if "groups" in state else [None]
    x, few = _in_own_units(term, 0, points[:: len(levels), 0], ax.xaxis), len(levels) <= len(style.COLOURS)
    for k in range(0, len(levels), 1 + len(levels) // _MOST_LINES):
        own = points[k :: len(levels)]
        if few:
            seen = term.seen[term.seen[:, -1] == k, 0] if state["kind"] == "curves" else own[:, 0]
            inside = (own[:, 0] >= seen.min()) & (own[:, 0] <= seen.max())
            style.band(ax, x[inside], interval(term.values(own[inside], term.coef), prob), k, text(levels[k]))
        else:
            ax.plot(x, term.values(own, term.coef.mean(axis=1)), color=style.BLUE, alpha=0.35, linewidth=0.8)
    if few and len(levels) > 1:
        ax.legend(frameon=False, fontsize="small")
    if "every" not in state:
        rug = _in_own_units(term, 0, np.quantile(term.seen[:, 0], np.linspace(0, 1, 201)), ax.xaxis)
        ax.plot(
            rug, np.full(201, 0.015), "|", color="black", alpha=0.3, markersize=6, transform=ax.get_xaxis_transform()
        )


def _levels(ax: Axes, term: FittedTerm, prob: float) -> None:
    points, smooth = term.grid(), term.smooth
    if smooth.state["kind"] == "cycle":
        labels, name = pd.DatetimeIndex(smooth.shown(0, points[:, 0])).strftime("%b"), "Month"
    else:
        groups = range(len(smooth.state["groups"]))
        labels = pd.Index(
            [", ".join(map(str, row)) for row in zip(*(smooth.shown(k, points[:, k]) for k in groups), strict=True)]
        )
        name = " and ".join(text(smooth.arguments[k]) for k in groups)
    if many := len(points) > _NAMED_LEVELS:
        ranked = np.argsort(term.on_grid(points, term.coef.mean(axis=1)))
        points = points[ranked[:: 1 + len(points) // _MOST_LINES]]
    ends, x = interval(term.on_grid(points, term.coef), prob), np.arange(len(points))
    ax.vlines(
        x, ends["lower"], ends["upper"], color=style.BLUE, alpha=0.3 if many else 1, linewidth=0.8 if many else 1.4
    )
    ax.plot(x, ends["median"], "o", color=style.BLUE, markersize=1.5 if many else 4)
    if many:
        ax.set(xticks=[], xlabel=f"{len(labels):,} levels of {name}, in order of effect")
    else:
        upright = len(labels) * max(map(len, labels)) > 30
        ax.set_xticks(x, [text(label) for label in labels], rotation=90 if upright else 0, fontsize="small")
        ax.set_xlabel(name)


def _by_area(fit: Fit, term: FittedTerm) -> pd.DataFrame | None:
    """The areas with their posterior means, if the term has a level for each and they can be mapped."""
    areas, state = fit.regression.design.areas, term.smooth.state
    level = term.smooth.arguments[0]
    if state["kind"] != "levels" or len(state["groups"]) > 1 or level not in areas.levels or areas.geometry is None:
        return None
    means = np.append(term.on_grid(term.grid(), term.coef.mean(axis=1)), np.nan)
    table = areas.geometry.to_frame().assign(
        shown=means[ids.locate(areas.paths[level], ids.labels(state["groups"][0]))]
    )
    return table if geo.are_polygons(areas.geometry) else None


def _surface(ax: Axes, term: FittedTerm, others: dict[str, Any]) -> None:
    smooth, seen, is_field = term.smooth, term.seen, term.smooth.state["kind"] == "lattices"
    free = smooth.arguments[2 : len(smooth.arguments) - term.has_slopes]
    for name in others:
        require_choice("A fixed column", name, free)
    fixed = []
    for k, name in enumerate(free, start=2):
        value = others.get(name, seen[:, k].max() if is_field else np.median(seen[:, k]))
        is_date = name in others and k in smooth.state.get("dates", ())
        fixed.append(kinds.days(pd.Series([pd.Timestamp(str(value))]))[0] if is_date else value)
    low, high = seen[:, :2].min(axis=0), seen[:, :2].max(axis=0)
    x, y = np.meshgrid(*np.linspace(low, high, 300 if is_field else 120).T)
    near = KDTree(seen[:, :2] / (high - low)).query(np.c_[x.ravel(), y.ravel()] / (high - low))[0] < (
        0.012 if is_field else 0.04
    )
    rest = [*fixed, smooth.state["centre"] + 1] if is_field and term.has_slopes else fixed
    grid = np.column_stack([x.ravel()[near], y.ravel()[near], np.tile(rest, (near.sum(), 1))])
    mean, coef = np.ma.masked_all(x.size), term.coef.mean(axis=1)
    mean[near] = np.concatenate([term.on_grid(grid[rows], coef) for rows in blocks(len(grid), 256)])
    mean, (x, y) = mean.reshape(x.shape), (x[0], y[:, 0])
    across, up = _in_own_units(term, 0, x, ax.xaxis), _in_own_units(term, 1, y, ax.yaxis)
    image = ax.pcolormesh(across, up, mean, cmap="RdBu_r", norm=colors.CenteredNorm(), rasterized=True)
    if not is_field:
        ax.contour(across, up, mean, colors="black", linewidths=0.3, negative_linestyles="solid")
    _label(term, ax.figure.colorbar(image, ax=ax, shrink=0.8).ax.yaxis)
    held = (smooth.shown(k, np.array([value]))[0] for k, value in enumerate(fixed, start=2))
    shown = (
        f"{name} = {str(v)[:10] if isinstance(v, np.datetime64) else f'{v:g}'}"
        for name, v in zip(free, held, strict=True)
    )
    ax.set_title(_short(", ".join([term.prefix + smooth.name, *shown])), fontsize="medium")
    ax.tick_params("x", labelrotation=45)
    if geo.degree_order(smooth.arguments[:2]) == [0, 1]:
        ax.set_aspect(1 / np.cos(np.radians(y.mean())))
    elif smooth.state["kind"] in ("plate", "lattices"):
        ax.set_aspect("equal")


@of_one_fit
def smooth_map(fit: Fit, term: str | None = None, ax: Axes | None = None, **others: Any) -> Axes:
    """A field, or a smooth over its first two columns, wherever there are sales nearby; or an effect or slope by area.

    `others` fixes the remaining columns, as in `year=2015`. By default they are at their medians, and a field's date
    is the last.
    """
    terms = (_term(fit, name) for name in names(fit.regression))
    mapped = {t.prefix + t.smooth.name: t for t in terms if _is_surface(t) or _by_area(fit, t) is not None}
    if not mapped:
        raise InputError("The formula has no smooth of two columns, such as s(lon, lat).")
    chosen = next(iter(mapped.values())) if term is None else _term(fit, term)
    require_choice("term", name := chosen.prefix + chosen.smooth.name, mapped)
    if (table := _by_area(fit, chosen)) is None:
        _surface(ax := style.panel(ax, (6.5, 5)), chosen, others)
        return ax
    ax = value_map(table, "shown", scale="diverging", ax=ax)
    _label(chosen, ax.figure.axes[-1].yaxis)
    ax.set_title(_short(name), fontsize="medium")
    return ax


@of_one_fit
def smooths(fit: Fit, prob: float = 0.9) -> Figure:
    """Each smooth term: curves with bands and a rug of sales, levels with intervals, surfaces and maps."""
    if not (every := names(fit.regression)):
        raise InputError("The formula has no smooth term, such as s(age).")
    figure, axes = style.panels(len(every), 3, (4.2, 3.3))
    for ax, name in zip(axes, every, strict=True):
        term = _term(fit, name)
        if _is_surface(term) or _by_area(fit, term) is not None:
            smooth_map(fit, name, ax)
            continue
        (_levels if term.smooth.state["kind"] in ("levels", "cycle") else _curves)(ax, term, prob)
        ax.axhline(0, color=style.GREY, linewidth=0.8, zorder=0)
        _label(term, ax.yaxis)
        ax.set_title(_short(name), fontsize="medium")
    figure.supxlabel(
        f"Posterior medians and {prob:.0%} intervals; maps and thin lines are posterior means", fontsize="medium"
    )
    return figure
