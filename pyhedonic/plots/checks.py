"""The data against the model."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

from pyhedonic.arrays import Array
from pyhedonic.inputs import columns
from pyhedonic.plots import style
from pyhedonic.plots.style import text
from pyhedonic.results.arguments import of_one_fit
from pyhedonic.results.fit import Fit


def distribution(table: pd.DataFrame, names: str | list[str], *, log: bool = False, by: str | None = None) -> Figure:
    """A histogram of each numeric column and the counts of each other one; with `by`, each group's outline and mean."""
    names = columns.names(names)
    data = columns.complete(table, [*names, *columns.names(by)], "rows to plot")
    groups = list(data.groupby(by, observed=True)) if by else [("", data)]
    figure, axes = style.panels(len(names), 3, (4, 3))
    for ax, name in zip(axes, names, strict=True):
        if data[name].dtype.kind not in "iuf":
            counts = data[name].value_counts().head(25)
            ax.barh(range(len(counts)), counts, color=style.BLUE)
            style.name_rows(ax, counts.index)
            ax.set(xlabel="Count", title=text(name))
            continue
        extent = data[name].min(), data[name].max()
        logged = log and extent[1] > extent[0] > 0
        edges = np.geomspace(*extent, 41) if logged else np.histogram_bin_edges(data[name], 40)
        for k, (label, rows) in enumerate(groups):
            shape = "step" if by else "stepfilled"
            ax.hist(rows[name], list(edges), histtype=shape, color=style.COLOURS[k % 7], label=text(label))  # type: ignore[arg-type]
            if by:
                ax.axvline(rows[name].mean(), color=style.COLOURS[k % 7], linestyle=":", linewidth=1)
        ax.set(xlabel=text(name), ylabel="Count", xscale="log" if logged else "linear")
        if logged or extent[1] > 5000:
            style.amounts(ax.xaxis, extent if logged else None)
            ax.tick_params("x", labelrotation=30)
        if not logged:
            ax.locator_params("x", nbins=4)
    if by:
        axes[0].legend(title=f"{text(by)} (dotted: mean)", frameon=False)
    return figure


@of_one_fit
def observed_against_predicted(fit: Fit, sales: pd.DataFrame | None = None, ax: Axes | None = None) -> Axes:
    """For the fitted sales or, as a fairer test, for others."""
    design = fit.regression.design
    rows = design.sales if sales is None else sales
    rows = rows.iloc[style.sample_of(len(columns.require_table(rows, "sales")))]
    return price_scatter(fit, design.prices(rows, "sales"), fit.predict(rows)["median"].to_numpy(), sales is None, ax)


def price_scatter(fit: Fit, actual: Array, predicted: Array, were_fitted: bool, ax: Axes | None = None) -> Axes:
    response, shown = fit.regression.design.formula.response, style.sample_of(len(actual))
    actual, predicted, ax = actual[shown], predicted[shown], style.panel(ax, (5.2, 5))
    ends = min(actual.min(), predicted.min()), max(actual.max(), predicted.max())
    ax.scatter(predicted, actual, color=style.BLUE, **style.dots(len(actual)))
    ax.plot(ends, ends, color="black", linewidth=0.8)
    logged = response.is_log and ends[0] > 0
    ax.set(xlabel=f"Predicted {text(response.name)}", ylabel=f"Observed {text(response.name)}", aspect="equal")
    ax.set(
        title="Fitted sales" if were_fitted else None,
        **dict.fromkeys(("xscale", "yscale"), "log" if logged else "linear"),
    )
    for axis in (ax.xaxis, ax.yaxis):
        style.amounts(axis, ends if logged else None)
    return ax


def _residuals(fit: Fit, draws_each: int) -> tuple[Array, Array, Array]:
    """A sample of the sales' y; and in a few draws, their residuals and the errors that the model would give them."""
    thin, regression = max(1, fit.diagnostics.draws // draws_each), fit.regression
    y = regression.design.y[rows := style.sample_of(len(regression.design.y))]
    if fit.has_stock_equations:
        draws = fit.thinned(thin, "Residuals")[1]
        return (
            y,
            regression.residuals(draws, rows)[0],
            regression.errors(regression.at(draws, rows), len(rows), np.random.default_rng(0)),
        )
    simulated = fit.by_sale("y_rep", max(1, thin // 4))()[rows]
    expected = np.median(simulated, axis=1, keepdims=True)
    return y, y[:, None] - expected, (simulated - expected)[:, ::4]


@of_one_fit
def residuals(fit: Fit) -> Figure:
    """Residuals against fitted values, and against the quantiles of the model's own errors."""
    y, by_draw, errors = _residuals(fit, 25)
    residual, response = by_draw.mean(axis=1), fit.regression.design.formula.response
    figure, (left, right) = style.panels(2, 2, (4.6, 3.6))
    left.scatter(y - residual, residual, color=style.BLUE, **style.dots(len(y)))
    bins = (
        pd.DataFrame({"x": y - residual, "r": residual})
        .groupby(stats.rankdata(y - residual) * 20 // (len(y) + 1))
        .mean()
    )
    left.plot(bins["x"], bins["r"], color=style.ORANGE, label="mean")
    left.axhline(0, color="black", linewidth=0.8)
    style.as_price(left.xaxis, response, "Fitted")
    style.as_effect(left.yaxis, response, "Residual")
    left.tick_params("x", labelrotation=30)
    left.legend(frameon=False)
    expected = np.sort(errors.ravel())[((np.arange(len(y)) + 0.5) / len(y) * errors.size).astype(int)]
    right.scatter(expected, np.sort(by_draw[:, 0]), color=style.BLUE, s=6, linewidths=0, rasterized=True)
    right.axline((0, 0), slope=1, color="black", linewidth=0.8)
    right.set(xlabel="Quantile of the model's errors", ylabel="Residual in one posterior draw")
    return figure


@of_one_fit
def predictive_check(fit: Fit) -> Figure:
    """The response's density beside that of sales simulated from the fit, or with `prior_only` from its priors."""
    from arviz_plots import plot_ppc_dist  # slow to import

    y, residual, errors = _residuals(fit, 12)
    simulated, prior_only = y[:, None] - residual + errors, fit.record.prior_only
    groups = {
        "observed_data": xr.Dataset({"y": ("sale", y)}),
        "posterior_predictive": xr.Dataset(
            {"y": (("chain", "draw", "sale"), simulated.T[None])},
            {"chain": [0], "draw": range(simulated.shape[1])},
        ),
    }
    visuals: Any = {
        "predictive_dist": {"color": style.BLUE},
        "observed_dist": {"color": "black"},
        "title": False,
    }
    collection = plot_ppc_dist(
        xr.DataTree.from_dict(groups),
        kind="kde",
        num_samples=simulated.shape[1],
        backend="matplotlib",
        visuals=visuals,
        figure_kwargs={"figsize": (6, 3.8), "layout": "constrained"},
    )
    figure = collection.viz["figure"].item()
    ax, margin = figure.axes[0], 0.05 * np.ptp(y)
    shown = np.r_[y, np.quantile(simulated, [0.03, 0.97])] if prior_only else y
    ax.set(ylabel="Density", xlim=(shown.min() - margin, shown.max() + margin))
    style.as_price(ax.xaxis, fit.regression.design.formula.response)
    key = [
        ax.plot([], [], color=colour, label=label)[0]
        for label, colour in (
            ("observed", "black"),
            (f"simulated from the {'priors' if prior_only else 'fit'}", style.BLUE),
        )
    ]
    ax.legend(handles=key, frameon=False)
    ax.spines[["top", "right"]].set_visible(False)
    return figure  # type: ignore[no-any-return]
