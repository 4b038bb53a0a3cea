"""Several fits in one table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pyhedonic import zoo
from pyhedonic.batch import fit_many
from pyhedonic.errors import InputError, require_choice
from pyhedonic.fitting import as_model
from pyhedonic.inputs.weights import Weights
from pyhedonic.results.arguments import Fits, by_name
from pyhedonic.results.dic import KINDS
from pyhedonic.results.fit import Fit
from pyhedonic.tables.classical import reml


def coefficients(fits: Fits, method: str = "posterior", prob: float = 0.9) -> pd.DataFrame:
    """Estimates with a group of columns for each fit; eigenvectors are left out.

    "posterior" gives means and intervals. "reml" gives estimates and standard errors, and then the statistics.
    """
    require_choice("method", method, ("posterior", "reml"))

    def columns(fit: Fit) -> pd.DataFrame:
        if method == "posterior":
            return fit.summary(prob=prob)[["mean", "lower", "upper"]]
        result, vectors = reml(fit), fit.regression.eigenvector_names
        kept = result.coefficients.iloc[: len(result.coefficients) - len(vectors)]
        return pd.concat([kept[["estimate", "se"]], result.statistics.to_frame("estimate")])

    return joined({name: columns(fit) for name, fit in by_name(fits).items()})


def joined(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Side by side, with each row after the one that it follows in its own table."""
    order: list[str] = []
    for table in tables.values():
        place = 0
        for row in table.index:
            if row not in order:
                order.insert(place, row)
            place = order.index(row) + 1
    return pd.concat(tables, axis=1).loc[order]


def dic_by_weights(
    formula: str,
    sales: pd.DataFrame,
    areas: pd.DataFrame,
    *,
    area: str,
    models: Sequence[str | zoo.Model] = ("hsar", "hsdm", "hslx"),
    weights: Sequence[str] | Mapping[str, Weights] = ("queen", "inverse-distance", "knn:2", "knn:3", "knn:4"),
    **options: Any,
) -> pd.DataFrame:
    """The DICs of each model under each choice of weights, with their Monte Carlo errors.

    `options` go to `ph.fit_many`. A fit that fails keeps its row, with the reason in `problem`.
    """
    named = weights if isinstance(weights, Mapping) else {rule: rule for rule in weights}
    keys = {f"{name}, {as_model(m).label}": (name, as_model(m)) for name in named for m in models}
    if len(keys) < len(named) * len(models):
        raise InputError("Several of these `models` have the same name. Make a table for each.")
    jobs = {key: {"model": model, "weights": named[name]} for key, (name, model) in keys.items()}
    batch = fit_many(jobs, formula=formula, sales=sales, areas=areas, area=area, **options)
    rows: dict[tuple[str, str], dict[str, Any]] = {}
    for key, (name, model) in keys.items():
        row = rows[name, model.label] = {f"dic_{kind}{part}": np.nan for kind in KINDS for part in ("", "_mcse")}
        if fit := batch.get(key):
            for kind, found in fit.dic().to_dataframe().iterrows():
                row |= {f"dic_{kind}": found["dic"], f"dic_{kind}_mcse": found["mcse"]}
        row["problem"] = " ".join(fit.diagnostics.problems) if fit else batch.errors[key]
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["weights", "model"])
