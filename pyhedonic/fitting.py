"""The main job: from a model, a formula and tables to a checked fit."""

import secrets
import sys
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib import metadata
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pyhedonic import zoo
from pyhedonic.errors import ConvergenceWarning, InputError, some
from pyhedonic.inputs import design
from pyhedonic.inputs.weights import Weights
from pyhedonic.limits import require_within
from pyhedonic.priors import Priors
from pyhedonic.problems.base import Problem
from pyhedonic.problems.routes import Route
from pyhedonic.results import labels
from pyhedonic.results.diagnostics import Diagnostics
from pyhedonic.results.fit import Fit, Record
from pyhedonic.stan import sampler, tuning
from pyhedonic.stan.program import Program
from pyhedonic.stan.tuning import Settings
from pyhedonic.threads import serial_blas

DATA_OPTIONS = ("weights", "row_standardize", "drop_invalid", "fill_areas")
_RERUNS = 2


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
        problem = model.bind(checked_design(model, *tables, **options), priors)
        problem.require_identified()
        return problem


def _read_program(model: zoo.Model, stand_in: str | None = None) -> Program:
    return Program.read(model.program.with_stem(stand_in or model.program.stem), optimise=model.stan_file is None)


def _own_data(model: zoo.Model, data: Mapping[str, Any] | None) -> dict[str, Any]:
    if data and model.stan_file is None:
        raise InputError(f"`data` gives {some(data)}, but is for a program of your own. Pass one as `stan_file`.")
    return dict(data or {})


def _declared_inputs(program: Program, problem: Problem, extra: Mapping[str, Any]) -> dict[str, Any]:
    inputs = problem.inputs()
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
    """The inputs that the model's Stan program declares, as `fit` works them out.

    The other options are those of `fit` that concern the data: `weights`, `row_standardize`, `priors`,
    `drop_invalid` and `fill_areas`. Sales keep their order, and areas are sorted by id.
    """
    model = as_model(model)
    problem = bind(model, formula, sales, areas, area=area, **options)
    return _declared_inputs(_read_program(model), problem, _own_data(model, data))


def _require_count(name: str, value: Any, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not least <= value <= most:
        raise InputError(f"{name} is {value!r}. Give a whole number from {least} to {most:,}.")
    return int(value)


@cache
def versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in ("pyhedonic", "cmdstanpy", "formulaic", "numpy", "scipy")}


def _with_reruns(
    attempt: Callable[[Settings], tuple[xr.DataTree, Diagnostics]], settings: Settings, first_try: Settings
) -> tuple[xr.DataTree, Diagnostics, Settings, list[str]]:
    """The first attempt that passes, or else the last; with its settings, and a note on each rerun."""
    tried, notes = settings | first_try, list[str]()
    while True:
        tree, checks = attempt(tried)
        if checks.ok or len(notes) == _RERUNS:
            return tree, checks, tried, notes
        del tree
        if not notes and checks.ess > 1.3 * checks.chains * checks.draws and not checks.divergences:
            tried = settings | tuning.shorter_paths()
        else:
            thinned = settings | {"thin": tried["thin"]} if "thin" in tried else settings
            tried = settings = tuning.harder(thinned, checks.divergences > 0, checks.at_max_depth > 0, checks.thinning)
        notes.append(f"Sampled again with {tuning.described(tried)}, after {checks.figures}.")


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
    data = _own_data(model, data)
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
        route = problem.route() if stock else Route({})
    program = _read_program(model, route.program)
    inputs = _declared_inputs(program, problem, data | route.inputs)
    if "log_lik" in program.outputs and inputs.get("keep_log_lik", 1):
        require_within("stored draws (chains x draws x parameters)", chains * kept * len(problem.design.y))
    internal = {name for name in program.outputs if name.endswith(("_raw", "_sums"))} if stock else set()
    run_options: dict[str, Any] = {"chains": chains, "draws": kept, "seed": seed, "progress": shows_progress(progress)}
    seconds = dict.fromkeys(("prepare", "sample", "check"), 0.0)

    def lap(stage: str) -> None:
        clock.append(time.perf_counter())
        seconds[stage] += clock[-1] - clock[-2]

    def attempt(settings: Settings) -> tuple[xr.DataTree, Diagnostics]:
        run = sampler.sample(program, inputs, skip=internal - set(route.needs), **run_options, **settings)
        variables = route.complete(run.variables, seed)
        lap("sample")
        tree = labels.build_tree(problem, variables, run.stats)
        checks = Diagnostics.of(tree, settings)
        lap("check")
        return tree, checks

    lap("prepare")
    settings = {"sig_figs": problem.digits()} | route.settings | sampler_options
    if stock and draws is None and set(sampler_options) <= tuning.HOUSEKEEPING:
        tree, checks, settings, notes = _with_reruns(attempt, settings, route.first_try)
    else:
        (tree, checks), notes = attempt(settings), []
    problem.release()
    if not checks.ok:
        warnings.warn(f"{model.name}: {checks!r}", ConvergenceWarning, stacklevel=2)
    used = versions() | {"cmdstan": ".".join(map(str, program.cmdstan.version))}
    plain = {name: value for name, value in settings.items() if isinstance(value, bool | int | float | str)}
    plain = {name: value for name, value in plain.items() if name not in tuning.HOUSEKEEPING}
    source = program.source | (_read_program(model).source if route.program else {})
    return Fit(model, problem, tree, checks, Record(seed, plain, source, used, seconds, tuple(notes)))
