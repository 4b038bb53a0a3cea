"""The main job: from a model, a formula and tables to a checked fit."""

import math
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

from pyhedonic import zoo
from pyhedonic.arrays import serial_blas
from pyhedonic.errors import ConvergenceWarning, InputError, some
from pyhedonic.inputs import design
from pyhedonic.inputs.weights import Weights
from pyhedonic.limits import require_within
from pyhedonic.priors import Priors
from pyhedonic.problems.base import Problem, Route, Variables
from pyhedonic.results import labels
from pyhedonic.results.diagnostics import Diagnostics
from pyhedonic.results.fit import Fit, Record
from pyhedonic.stan import sampler
from pyhedonic.stan.program import Program

DATA_OPTIONS = ("weights", "row_standardize", "drop_invalid", "fill_areas")
_RERUNS = 2
# Options that say nothing of how to sample, and so leave the reruns to us.
_HOUSEKEEPING = {"parallel_chains", "output_dir", "show_console", "refresh", "timeout", "sig_figs"}


def as_model(model: str | zoo.Model) -> zoo.Model:
    if isinstance(model, type) and issubclass(model, zoo.Model):
        return model()
    return model if isinstance(model, zoo.Model) else zoo.named(model)()


def shows_progress(progress: bool | None) -> bool:
    return sys.stderr.isatty() or "ipykernel" in sys.modules if progress is None else progress


def checked_design(
    model: zoo.Model, formula: str, sales: pd.DataFrame, areas: pd.DataFrame | None, *, area: str | Sequence[str],
    **options: Any,
) -> design.Design:  # fmt: skip
    needs: dict[str, Any] = {"needs_graph": model.needs_graph, "sale_columns": model.sale_columns}
    with serial_blas():
        return design.build(formula, sales, areas, area, **needs, **options)


def bind(model: zoo.Model, *tables: Any, priors: Priors | None = None, **options: Any) -> Problem:
    """Check the input, and bind the model to it."""
    with serial_blas():
        return model.bind(checked_design(model, *tables, **options), priors)


def _read_program(model: zoo.Model, stand_in: str | None = None) -> Program:
    return Program.read(model.program.with_stem(stand_in or model.program.stem), optimise=model.stan_file is None)


def _declared_inputs(program: Program, problem: Problem, extra: Mapping[str, Any] | None) -> dict[str, Any]:
    inputs, extra = problem.inputs(), extra or {}
    if unknown := [name for name in program.inputs if name not in inputs and name not in extra]:
        raise InputError(
            f"{program.path.name} declares {some(unknown)}, which this model does not supply. Pass it with "
            f"data={{...}}, or use these inputs: {', '.join(sorted(inputs))}."
        )
    if unused := [name for name in extra if name not in program.inputs]:
        raise InputError(f"{program.path.name} does not declare {some(unused)}. Remove it from `data`.")
    with serial_blas():
        return {name: extra[name] if name in extra else inputs[name]() for name in program.inputs}


def stan_data(
    model: str | zoo.Model,
    formula: str,
    sales: pd.DataFrame,
    areas: pd.DataFrame | None = None,
    *,
    area: str | Sequence[str],
    data: Mapping[str, Any] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """The data that `fit` would pass to the model's Stan program: the inputs that the program declares.

    The other options are those of `fit` that concern the data: `weights`, `row_standardize`, `priors`,
    `drop_invalid` and `fill_areas`. Sales keep their order, and areas are sorted by id.
    """
    model = as_model(model)
    problem = bind(model, formula, sales, areas, area=area, **options)
    return _declared_inputs(_read_program(model), problem, data)


def _reported(variables: Variables) -> Variables:
    """Without those that only serve a stock program's sampler."""
    return {name: values for name, values in variables.items() if not name.endswith(("_raw", "_sums"))}


def _require_count(name: str, value: Any, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not least <= value <= most:
        raise InputError(f"{name} is {value!r}. Give a whole number from {least} to {most:,}.")
    return int(value)


@cache
def _versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in ("pyhedonic", "cmdstanpy", "formulaic", "numpy", "scipy")}


def _harder(settings: dict[str, Any], checks: Diagnostics) -> dict[str, Any]:
    """Settings that should pass the checks that these failed: smaller steps, or longer, thinned chains."""
    harder = settings | {"iter_warmup": 3 * settings["iter_warmup"]}
    if checks.divergences:
        harder["adapt_delta"] = 0.995 if settings["adapt_delta"] > 0.95 else 0.97
    if checks.at_max_depth:
        harder["max_treedepth"] = 12
    if checks.mixed_poorly:
        shortfall = 400 * checks.chains / np.nan_to_num(checks.ess, nan=1)
        harder["thin"] = min(settings.get("thin", 1) * max(2, math.ceil(shortfall)), 30)
    return harder


def fit(
    model: str | zoo.Model,
    formula: str,
    sales: pd.DataFrame,
    areas: pd.DataFrame | None = None,
    *,
    area: str | Sequence[str],
    weights: Weights = "queen",
    row_standardize: bool = True,
    priors: Priors | None = None,
    drop_invalid: bool = False,
    fill_areas: bool = False,
    data: Mapping[str, Any] | None = None,
    chains: int = 4,
    draws: int | None = None,
    seed: int | None = None,
    progress: bool | None = None,
    **sampler_options: Any,
) -> Fit:
    """Fit a model of the zoo by Hamiltonian Monte Carlo, and check the result.

    Args:
        model: a name such as "hsar", or an object from `ph.zoo` with its options.
        formula: "log(price) ~ sale terms | area terms".
        sales: one row a sale, with the `area` column or with points to join to the polygons.
        areas: one row an area, with or without sales; the ids are in the `area` column or the index.
        area: the column of area ids; for the flood models, the nested columns, outermost first.
        weights: "queen", "rook", "knn:3", "inverse-distance", a libpysal Graph or W, or a GAL or GWT path.
        row_standardize: whether each area's weights are scaled to sum to 1.
        priors: by parameter or term, as in {"tau": ph.priors.HalfT(3, 0.2)}.
        drop_invalid: drop and count sales with a missing or impossible value, rather than refuse them.
        fill_areas: fill missing numbers in the area terms with the mean of the neighbours.
        data: further inputs for a Stan program of your own.
        chains: how many; they share the cores.
        draws: how many to keep from each chain; 1,000 by default, and 500 for the flood models.
        seed: the same seed gives the same draws. One is chosen and recorded if none is given.
        progress: show progress bars; by default, in a terminal or notebook.
        **sampler_options: passed to CmdStanPy's `sample`, such as `adapt_delta`.

    If a stock program fails a check while `draws` and the sampler options are left alone, it is run
    again, at most twice, with smaller steps or longer chains; the fit's notes say so. A fit that still
    fails gives a `ConvergenceWarning`.
    """
    clock = [time.perf_counter()]
    model = as_model(model)
    sampler.require_options(sampler_options)
    chains = _require_count("chains", chains, 1, 1000)
    seed = secrets.randbelow(2**31) if seed is None else _require_count("seed", seed, 0, 2**32 - 1)
    problem = bind(
        model, formula, sales, areas, area=area, weights=weights, row_standardize=row_standardize, priors=priors,
        drop_invalid=drop_invalid, fill_areas=fill_areas,
    )  # fmt: skip
    kept = problem.default_draws if draws is None else _require_count("draws", draws, 2, 10**7)
    size = sum(len(names) for _, names in problem.axes().values())
    require_within("stored draws (chains x draws x parameters)", chains * kept * size)
    stock = model.stan_file is None
    with serial_blas():
        route = problem.route(shortcuts=not data) if stock else Route({})
    program = _read_program(model, route.program)
    inputs = _declared_inputs(program, problem, data or route.inputs)
    if "log_lik" in program.outputs and inputs.get("keep_log_lik", 1):
        require_within("stored draws (chains x draws x parameters)", chains * kept * len(problem.design.y))

    settings = {"sig_figs": problem.digits()} | route.settings | sampler_options
    progress = shows_progress(progress)
    reruns = _RERUNS if stock and draws is None and set(sampler_options) <= _HOUSEKEEPING else 0
    tried = settings | (route.first_try if reruns else {})
    notes: list[str] = []
    seconds = dict.fromkeys(("prepare", "sample", "check"), 0.0)

    def lap(stage: str) -> None:
        clock.append(time.perf_counter())
        seconds[stage] += clock[-1] - clock[-2]

    lap("prepare")
    while True:
        run = sampler.sample(program, inputs, chains=chains, draws=kept, seed=seed, progress=progress, **tried)
        variables = _reported(route.complete(run.variables, seed)) if stock else run.variables
        lap("sample")
        tree = labels.build_tree(problem, variables, run.stats)
        checks = Diagnostics.of(tree, settings.get("max_treedepth") or 10)
        lap("check")
        if checks.ok or len(notes) == reruns:
            break
        tried = settings = _harder(settings, checks)
        changed = ", ".join(f"{name}={settings[name]}" for name in ("adapt_delta", "thin") if name in settings)
        notes.append(f"Sampled again with {changed or 'a longer warm-up'}, after {checks.figures}.")
        del run, variables, tree

    if not checks.ok:
        warnings.warn(f"{model.name}: {checks!r}", ConvergenceWarning, stacklevel=2)
    versions = _versions() | {"cmdstan": ".".join(map(str, program.cmdstan.version))}
    plain = {name: value for name, value in tried.items() if isinstance(value, bool | int | float | str)}
    plain = {name: value for name, value in plain.items() if name not in _HOUSEKEEPING}
    return Fit(model, problem, tree, checks, Record(seed, plain, program.source, versions, seconds, tuple(notes)))
