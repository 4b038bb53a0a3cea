"""How well prices were predicted: error measures, the assessors' ratio study, and back-tests."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pyhedonic import fitting, ratios, zoo
from pyhedonic.arrays import Array
from pyhedonic.batch import fit_many
from pyhedonic.errors import InputError, require_choice, require_probability
from pyhedonic.inputs import areas as area_input
from pyhedonic.inputs import columns, kinds
from pyhedonic.inputs.pooled import periods

__all__ = ["backtest", "ratio_study", "scores"]

type Predicted = pd.DataFrame | pd.Series | Sequence[float]


def _paired(actual: Any, predicted: Predicted, by: Any) -> pd.DataFrame:
    """One table of the actual prices, the predictions and the groups. Labelled inputs are matched by index."""
    table = pd.Series(actual).to_frame("actual")

    def aligned(values: Any, what: str) -> Any:
        if len(values) != len(table):
            raise InputError(f"There are {len(table):,} actual prices and {len(values):,} {what}. Give one each.")
        if not (isinstance(actual, pd.Series) and isinstance(values, pd.Series)) or values.index.equals(table.index):
            return np.asarray(values)
        if not (values.index.is_unique and table.index.isin(values.index).all()):
            raise InputError(f"The actual prices and the {what} have different indexes. Give the same rows.")
        return values.reindex(table.index).to_numpy()

    if isinstance(predicted, pd.DataFrame):
        columns.require_columns(predicted, ["median"], "predictions")
    given = predicted if isinstance(predicted, pd.DataFrame) else {"median": predicted}
    table = table.assign(**{n: aligned(given[n], "predictions") for n in ("median", "lower", "upper") if n in given})
    for name, source in (("actual", actual), ("median", given["median"])):
        label = own if isinstance(own := getattr(source, "name", None), str) else name
        columns.positive(table[name].to_frame(label), label, "prices")
    several = isinstance(by, list | tuple) and len(by) > 0 and all(np.ndim(column) == 1 for column in by)
    groups = [column for _, column in by.items()] if isinstance(by, pd.DataFrame) else by if several else [by]
    for k, column in enumerate(groups if by is not None else []):
        values = aligned(column, "groups")
        table[f"by {getattr(column, 'name', None) or k}"] = pd.Series(values, table.index).astype(
            getattr(column, "dtype", values.dtype)
        )
    return columns.complete(table, list(table.columns), "prices")


def _by_group(table: pd.DataFrame, measure: Callable[[pd.DataFrame], dict[str, Any]]) -> pd.DataFrame:
    keys = [name for name in table.columns if name.startswith("by ")]
    groups = [(("all",) * max(1, len(keys)), table), *(table.groupby(keys, observed=True) if keys else [])]
    labels = pd.MultiIndex.from_tuples([label for label, _ in groups], names=[key[3:] for key in keys] or None)
    with np.errstate(divide="ignore", invalid="ignore"):
        found = [{"n": len(rows)} | measure(rows) for _, rows in groups]
    return pd.DataFrame(found, labels if len(keys) > 1 else [label for (label,) in labels])


def scores(actual: Any, predicted: Predicted, by: Any = None, prob: float = 0.9) -> pd.DataFrame:
    """Accuracy in the row "all", and then for each group in `by`.

    `predicted` is a result of `Fit.predict`, whose median is scored, or plain prices. `mape` and
    `median_ape` are absolute errors in percent of the actual price, and `median_error` keeps its sign.
    `coverage` is the percent of prices inside their intervals. `interval_score` is Winkler's in log price, for
    intervals that were made with this `prob`: their width, and a penalty for each miss. Lower is better.
    """
    require_probability("prob", prob)

    def measure(rows: pd.DataFrame) -> dict[str, float]:
        price, guess = rows["actual"], rows["median"]
        error = 100 * (guess / price - 1)
        found = {
            "mape": error.abs().mean(),
            "median_ape": error.abs().median(),
            "median_error": error.median(),
            "correlation": price.corr(guess) if len(rows) > 1 else np.nan,
            "rmse_log": np.sqrt(np.mean(np.log(guess / price) ** 2)),
        }
        if "upper" not in rows:
            return found
        y, low, high = (np.log(rows[name].clip(lower=0)) for name in ("actual", "lower", "upper"))
        missed = (low - y).clip(lower=0) + (y - high).clip(lower=0)
        score = np.mean(high - low + 2 / (1 - prob) * missed)
        return found | {"coverage": 100 * price.between(rows["lower"], rows["upper"]).mean(), "interval_score": score}

    return _by_group(_paired(actual, predicted, by), measure)


def ratio_study(
    actual: Any, predicted: Predicted, by: Any = None, *, trim: float | None = None, prob: float = 0.95
) -> pd.DataFrame:
    """The IAAO's statistics of predicted over actual price, in the row "all" and for each group in `by`.

    `cod` is the mean absolute deviation from the median ratio, in percent of it; `prd` is the mean ratio
    over the price-weighted one; and `prb` is the relative change in the ratio when value doubles. A `prd`
    above 1 or a negative `prb` means that dearer homes are valued too low. Each has a confidence interval, from
    `<name>_lower` to `<name>_upper`, and `<name>_met` says whether it is in the IAAO's range for single-family homes.

    `by` is a column, or a table or list of several. `trim` leaves out each group's ratios that are this many
    interquartile ranges beyond its quartiles, and counts them in `trimmed`: the IAAO suggests 1.5 or 3.
    """
    require_probability("prob", prob)
    if trim is not None and (isinstance(trim, bool) or not isinstance(trim, int | float) or not trim > 0):
        raise InputError(f"trim is {trim!r}. Give a number of interquartile ranges, such as 1.5 or 3.")

    def measure(rows: pd.DataFrame) -> dict[str, Any]:
        price, guess = rows["actual"].to_numpy(dtype=float), rows["median"].to_numpy(dtype=float)
        kept = ~ratios.is_outlier(guess / price, trim) if trim else np.ones(len(rows), dtype=bool)
        return ratios.statistics(price[kept], guess[kept], prob) | {"n": kept.sum(), "trimmed": (~kept).sum()}

    return _by_group(_paired(actual, predicted, by), measure)


def _splits(
    sales: pd.DataFrame, split: str, period: str, window: int | None, folds: int, levels: list[str], seed: int
) -> dict[Any, tuple[Array, Array]]:
    """For each fold, the rows to fit and the rows to predict."""
    if split == "next-period":
        step, names = kinds.in_time_order(columns.complete(sales, [period], "sales")[period])
        if len(names) < 2:
            raise InputError(f"{period!r} has one value, so there is no next period. Name another `period`.")
        back = len(names) if window is None else window
        return {name: ((step < k) & (step >= k - back), step == k) for k, name in enumerate(names) if k}
    unit = np.arange(len(sales))
    if split == "areas":
        unit = columns.complete(sales, levels, "sales").groupby(levels, observed=True).ngroup().to_numpy()
    if not 2 <= folds <= unit.max() + 1:
        raise InputError(f"folds is {folds!r}. Give a number from 2 to {unit.max() + 1:,}.")
    fold = np.random.default_rng(seed).permutation(unit.max() + 1)[unit] % folds + 1
    return {k: (fold != k, fold == k) for k in range(1, folds + 1)}


def backtest(
    model: str | zoo.Model,
    formula: str,
    sales: pd.DataFrame,
    areas: pd.DataFrame | None = None,
    *,
    area: str | Sequence[str] | None = None,
    split: str = "random",
    folds: int = 5,
    period: str = "year",
    window: int | None = None,
    prob: float = 0.9,
    seed: int = 0,
    **options: Any,
) -> pd.DataFrame:
    """Predict each sale from a fit that never saw it. The result is that of `Fit.predict`, with `actual` and `fold`.

    `split` is "random" or "areas" for `folds` folds of sales or of whole areas; or "next-period", where each
    value of `period` after the first is predicted from the `window` before it (by default, all). If the
    formula has a term in the period, such as re(year), or a trend, the first two are only fitted.
    `options` go to `ph.fit_many`. Score the result with `scores(result["actual"], result, by=result["fold"])`.
    """
    require_choice("split", split, ("random", "areas", "next-period"))
    model, levels = fitting.as_model(model), columns.names(area)
    if split == "areas" and not levels:
        raise InputError("split='areas' needs `area`, the column of area ids.")
    checks = {name: options[name] for name in fitting.DATA_OPTIONS if name in options}
    # Checking the whole table first refuses bad input before any sampling, and finds the rows to drop.
    numbered = area_input.with_id_columns(columns.require_table(sales, "sales"), levels).reset_index(drop=True)
    design = fitting.checked_design(model, formula, numbered.set_axis(sales.index), areas, area=area, **checks)
    usable = numbered.iloc[design.rows].assign(**{level: design.sales[level].array for level in levels})
    splits = _splits(usable, split, period, window, folds, levels, seed)
    if split == "next-period":
        # Terms in time need two of their periods.
        times = [usable[period].to_numpy()] if period in design.formula.sale.columns else []
        times += [periods(x[:, 0], term.state["every"]) for term, x in design.X.pooled if "every" in term.state]
        splits = {fold: rows for fold, rows in splits.items() if all(len(pd.unique(t[rows[0]])) > 1 for t in times)}
        if not splits:
            raise InputError(f"A term in {period!r} needs two periods to fit and one to predict. Widen `window`.")
    if areas is None and model.stan_file and levels:  # its program needs an effect for every held-out area
        areas = pd.concat([table.reset_index(drop=True) for table in (design.areas.paths, design.areas.table)], axis=1)
        areas = areas.loc[:, ~areas.columns.duplicated()]
    jobs = {fold: {"sales": usable[fitted]} for fold, (fitted, _) in splits.items()}
    batch = fit_many(jobs, model=model, formula=formula, areas=areas, area=area, seed=seed, **options)
    for fold, reason in batch.errors.items():
        raise InputError(f"The fit for fold {fold} failed, so the back-test would be incomplete. {reason}")
    results = []
    for fold, (_, held_out) in splits.items():
        rows = usable[held_out]
        results.append(batch[fold].predict(rows, prob=prob).assign(actual=design.prices(rows, "sales"), fold=fold))
    result = pd.concat(results).sort_index()
    return result.set_axis(sales.index[result.index])
