"""The main job: from a model, a formula and tables to a checked fit."""

import secrets
import sys
import time
import warnings
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import metadata
from typing import Any

import numpy as np
import pandas as pd

from pyhedonic import sampling, zoo
from pyhedonic.errors import ConvergenceWarning, InputError, listing, require_choice, warn
from pyhedonic.inputs import columns, design
from pyhedonic.inputs.weights import Weights
from pyhedonic.limits import require_within
from pyhedonic.priors import Priors
from pyhedonic.regressions.base import Regression
from pyhedonic.results.fit import Fit
from pyhedonic.results.fit_state import Record
from pyhedonic.stan import sampler, tuning
from pyhedonic.threads import serial_blas

DATA_OPTIONS = ("weights", "row_standardize", "drop_invalid", "fill_areas")


def as_model(model: str | zoo.Model) -> zoo.Model:
    if isinstance(model, type) and issubclass(model, zoo.Model):
        return model()
    return model if isinstance(model, zoo.Model) else zoo.named(model)()


def shows_progress(progress: bool | None) -> bool:
    return sys.stderr.isatty() or "ipykernel" in sys.modules if progress is None else progress


def checked_design(
    model: zoo.Model, formula: str, sales: pd.DataFrame, areas: pd.DataFrame | None, *,
    area: str | Sequence[str] | None, **options: Any,
) -> design.Design:  # fmt: skip
    needs: dict[str, Any] = {"needs_graph": model.needs_graph, "sale_columns": model.sale_columns}
    needs |= model.design_options(len(columns.require_table(sales, "sales")))
    with serial_blas():
        return design.build(formula, sales, areas, area, needs_areas=model.needs_areas, **needs, **options)


def bind(model: zoo.Model, *tables: Any, priors: Priors | None = None, **options: Any) -> Regression:
    """Check the input, and bind the model to it."""
    with serial_blas():
        regression = model.bind(checked_design(model, *tables, **options), priors)
        regression.require_identified()
        return regression


def _own_data(model: zoo.Model, data: Mapping[str, Any] | None) -> dict[str, Any]:
    if data and model.stan_file is None:
        raise InputError(f"`data` gives {listing(data)}, but is for a program of your own. Pass one as `stan_file`.")
    return dict(data or {})


def stan_data(
    model: str | zoo.Model,
    formula: str,
    sales: pd.DataFrame,
    areas: pd.DataFrame | None = None,
    *,
    area: str | Sequence[str] | None = None,
    data: Mapping[str, Any] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """The inputs that the model's Stan program declares, as `fit` works them out.

    The other options are those of `fit` that concern the data: `weights`, `row_standardize`, `priors`,
    `drop_invalid` and `fill_areas`. Sales keep their order, and areas are sorted by id.
    """
    model = as_model(model).for_formula(formula)
    regression = bind(model, formula, sales, areas, area=area, **options)
    return sampling.declared_inputs(model, sampling.read_program(model), regression, _own_data(model, data))


def require_count(name: str, value: Any, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not least <= value <= most:
        raise InputError(f"{name} is {value!r}. Give a whole number from {least} to {most:,}.")
    return int(value)


@cache
def versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in ("pyhedonic", "cmdstanpy", "formulaic", "numpy", "scipy")}


def fit(
    model: str | zoo.Model,
    formula: str,
    sales: pd.DataFrame,
    areas: pd.DataFrame | None = None,
    *,
    area: str | Sequence[str] | None = None,
    weights: Weights = "queen",
    row_standardize: bool = True,
    priors: Priors | None = None,
    drop_invalid: bool = False,
    fill_areas: bool = False,
    data: Mapping[str, Any] | None = None,
    method: str = "hmc",
    marginal: bool = True,
    prior_only: bool = False,
    chains: int = 4,
    draws: int | None = None,
    seed: int | None = None,
    progress: bool | None = None,
    **sampler_options: Any,
) -> Fit:
    """Fit a model of the zoo, and check the result.

    Args:
        model: a name such as "hsar", or an object from `ph.zoo` with its options.
        formula: "log(price) ~ sale terms | area terms".
        sales: one row a sale, with the `area` column or with points to join to the polygons.
        areas: one row an area, with or without sales; the ids are in the `area` column or the index.
        area: the column of area ids; for nested areas, their columns, outermost first. `hedonic` needs none.
        weights: "queen", "rook", "knn:3", "distance:1500", "inverse-distance", a libpysal Graph or W, or a GAL or GWT
            path. "queen:5" also joins areas that are up to five metres apart.
        row_standardize: whether each area's weights are scaled to sum to 1.
        priors: by parameter or term, as in {"tau": ph.priors.HalfT(3, 0.2)}.
        drop_invalid: drop and count sales with a missing or impossible value, rather than refuse them.
        fill_areas: fill missing numbers in the area terms with the mean of the neighbours.
        data: further inputs for a Stan program of your own.
        method: "hmc", or "laplace" for an approximation that needs no compiler.
        marginal: whether spatial_marginal.stan may stand in where the sales say little of tau or rho.
        prior_only: draw from the priors, and use the sales only for their terms and the default priors.
        chains: how many; they share the cores.
        draws: how many to keep from each chain; 1,000 by default, and 800 for a flood model of a price.
        seed: the same seed gives the same draws. One is chosen and recorded if none is given.
        progress: show progress bars; by default, in a terminal or notebook.
        **sampler_options: passed to CmdStanPy's `sample`, such as `adapt_delta`; or `n_steps` and `step_size`, for
            static HMC.

    If a stock program fails a check while the sampler options are left alone, it is run again with smaller
    steps or longer chains, within a budget of five times the first run; the fit's notes say so. A fit that still
    fails gives a `ConvergenceWarning`.
    """
    start = time.perf_counter()
    model = as_model(model).for_formula(formula)
    sampler.require_options(sampler_options)
    require_choice("method", method, ("hmc", "laplace"))
    if method == "laplace" and (model.stan_file or sampler_options):
        raise InputError(
            f"method='laplace' runs no Stan, so {listing(sampler_options or ['stan_file'])} has no effect."
        )
    data = _own_data(model, data) | ({"prior_only": 1} if prior_only else {})
    chains = require_count("chains", chains, 1, 1000)
    seed = secrets.randbelow(2**31) if seed is None else require_count("seed", seed, 0, 2**32 - 1)
    regression = bind(
        model, formula, sales, areas, area=area, weights=weights, row_standardize=row_standardize, priors=priors,
        drop_invalid=drop_invalid, fill_areas=fill_areas,
    )  # fmt: skip
    kept = regression.default_draws if draws is None else require_count("draws", draws, 2, 10**7)
    size = sum(len(names) for _, names in regression.axes().values())
    require_within("stored draws (chains x draws x parameters)", chains * kept * size)
    with serial_blas():
        conflicts = [warn(note) for note in ([] if prior_only else regression.contradicted_priors)]
    if prior_only and model.stan_file is None:
        result = sampling.from_priors(regression, chains, kept, seed)
    elif method == "laplace":
        result = sampling.by_laplace(regression, chains, kept, seed)
    else:
        options = {"chains": chains, "draws": kept, "seed": seed, "progress": shows_progress(progress)}
        result = sampling.by_stan(model, regression, data, options | sampler_options, marginal)
    if not result.checks.ok:
        warnings.warn(
            " ".join([f"{model.label}: {result.checks!r}", *result.notes[-1:]]), ConvergenceWarning, stacklevel=2
        )
    plain = {name: value for name, value in result.settings.items() if isinstance(value, bool | int | float | str)}
    plain = {name: value for name, value in plain.items() if name not in tuning.HOUSEKEEPING}
    notes, seconds = (*conflicts, *result.notes), {"prepare": 0.0} | result.seconds
    record = Record(seed, plain, result.source, versions() | result.versions, seconds, notes, prior_only)
    fitted = Fit(model, regression, result.tree, result.checks, record, result.own)
    _ = fitted.evidence  # it needs the pre-fit, which goes now
    regression.release()
    seconds["prepare"] = time.perf_counter() - start - sum(result.seconds.values())
    return fitted
