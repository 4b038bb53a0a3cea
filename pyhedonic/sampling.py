"""From a regression to checked draws: by Stan, with one rule for reruns; by Laplace; or from the priors."""

import math
import time
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from pyhedonic import zoo
from pyhedonic.algebra import modes
from pyhedonic.errors import ConvergenceWarning, InputError, listing, warn
from pyhedonic.limits import require_within
from pyhedonic.own_trial import trial
from pyhedonic.regressions import laplace
from pyhedonic.regressions.area import AreaRegression
from pyhedonic.regressions.base import Regression
from pyhedonic.regressions.own_columns import column_inputs
from pyhedonic.regressions.routes import Route, Variables
from pyhedonic.results import labels
from pyhedonic.results.diagnostics import ESS_PER_CHAIN, Diagnostics
from pyhedonic.results.own import OwnProgram
from pyhedonic.stan import sampler, toolchain, tuning
from pyhedonic.stan.program import Program
from pyhedonic.stan.tuning import Settings
from pyhedonic.threads import serial_blas

# Reruns together may cost this many times the first run; or, for a small model, this many numbers read by gradients.
_BUDGET, _SMALL_WORK, _RERUNS = 5, 3e10, 2
_LEAST_ACCEPTANCE = 0.7  # in any chain of static HMC, whose step size is otherwise too large
_KEPT_BY_SALE = 20_000_000
# What the stock programs sample, and do not report.
_INTERNAL = {"raw", "u", "hyper_raw", "scale_raw", "point_raw", "shape_raw", "gamma_raw", "coef_raw"}


@dataclass
class Sampled:
    """Draws, their checks, and how they were made. `source` begins with the program that ran."""

    tree: xr.DataTree
    checks: Diagnostics
    settings: Settings = field(default_factory=dict)
    source: dict[str, str] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    own: OwnProgram | None = None


Runner = Callable[[Route], tuple[Sampled, float]]


def read_program(model: zoo.Model, program_name: str | None = None) -> Program:
    return Program.read(model.program.with_stem(program_name or model.program.stem), stock=model.stan_file is None)


def declared_inputs(
    model: zoo.Model, program: Program, regression: Regression, extra: Mapping[str, Any]
) -> dict[str, Any]:
    inputs, sales = regression.inputs(centred=program.takes_centred_X), regression.design.sales
    if taken := [name for name in model.columns if name in inputs or name in extra]:
        raise InputError(
            f"`columns` has {listing(taken)}, which is already an input of the program. Rename the column."
        )
    extra = column_inputs(model.columns, program.inputs, sales, sales) | dict(extra)
    if unknown := [name for name in program.inputs if name not in inputs and name not in extra]:
        raise InputError(
            f"{program.path.name} declares {listing(unknown)}, which this model does not supply. Pass it with "
            f"columns=[...] or data={{...}}, or use these inputs: {', '.join(sorted(inputs))}."
        )
    for option, needed in regression.options_needing.items():
        if needed not in program.inputs:
            raise InputError(f"{program.path.name} has no {needed!r}, and so cannot fit {option}. Copy model.source().")
    with serial_blas():
        return {name: extra[name] if name in extra else inputs[name]() for name in program.inputs}


def _without_chains(regression: Regression, variables: Variables, chains: int, method: str) -> Sampled:
    """From independent draws for centred X, a row each."""
    by_chain = {name: v.reshape(chains, len(v) // chains, *v.shape[1:]) for name, v in variables.items()}
    tree, settings = (
        labels.build_tree(regression, labels.in_user_units(regression, by_chain, True), {}),
        {"method": method},
    )
    return Sampled(tree, Diagnostics.of(tree, settings), settings)


def by_laplace(regression: Regression, chains: int, draws: int, seed: int) -> Sampled:
    if regression.bands or not isinstance(regression, AreaRegression):
        raise InputError("method='laplace' is for the area models. Leave it out for a flood model.")
    with serial_blas():
        result = _without_chains(regression, laplace.draws(regression.prefit, chains * draws, seed), chains, "laplace")
    if not regression.prefit.settled:
        result.notes = [
            "The search for the mode did not settle, so these draws may be off. Use method='hmc', or fewer terms."
        ]
        warnings.warn(result.notes[0], ConvergenceWarning, stacklevel=3)
    return result


def from_priors(regression: Regression, chains: int, draws: int, seed: int) -> Sampled:
    with serial_blas():
        variables = regression.prior_draws(chains * draws, np.random.default_rng(seed))
    return _without_chains(regression, {name: np.moveaxis(v, -1, 0) for name, v in variables.items()}, chains, "prior")


def _sample(
    program: Program, inputs: Mapping[str, Any], skip: Collection[str], settings: Settings,
    finish: Callable[[Variables, Variables], xr.DataTree],
) -> tuple[Sampled, float]:  # fmt: skip
    """One run, and its work: the gradients that it took, times the numbers that each one read."""
    program.executable()
    start = time.perf_counter()
    run = sampler.sample(program, inputs, skip=skip, **settings)
    tree, sampled = finish(run.variables, run.stats), time.perf_counter()
    settings = {k: v for k, v in settings.items() if k not in ("chains", "draws", "seed", "progress")}
    checks, versions = Diagnostics.of(tree, settings), {"cmdstan": ".".join(map(str, program.cmdstan.version))}
    seconds = {"sample": sampled - start, "check": time.perf_counter() - sampled}
    size = 30_000 + sum(np.size(value) for value in inputs.values() if isinstance(value, np.ndarray))
    work = float(run.stats["n_steps"].sum()) * settings.get("thin", 1) * size if "n_steps" in run.stats else 0
    return Sampled(tree, checks, settings, dict(program.source), versions, seconds), work


def _run_stock(model: zoo.Model, regression: Regression, options: Settings, route: Route) -> tuple[Sampled, float]:
    program = read_program(model, route.program)
    inputs = declared_inputs(model, program, regression, route.inputs | {"keep_log_lik": 0, "keep_y_rep": 0})

    def finish(variables: Variables, stats: Variables) -> xr.DataTree:
        variables = route.complete(variables, options["seed"])
        return labels.build_tree(
            regression, labels.in_user_units(regression, variables, program.takes_centred_X), stats
        )

    result, work = _sample(program, inputs, {*_INTERNAL, "log_effects"}, tuning.merged(route.settings, options), finish)
    result.source |= read_program(model).source
    result.notes = [route.note] if route.note else []
    return result, work


def _own_runner(model: zoo.Model, regression: Regression, data: Mapping[str, Any], options: Settings) -> Runner:
    program, count = read_program(model), len(regression.design.y)
    if unused := [name for name in data if name not in program.inputs]:
        remedy = "Declare `int prior_only` in its data, and skip the likelihood if that is 1."
        raise InputError(
            f"{program.path.name} does not declare {listing(unused)}. "
            + (remedy if "prior_only" in unused else "Remove it from `data`.")
        )
    inputs, kept = declared_inputs(model, program, regression, data), options["chains"] * options["draws"]
    found = trial(model, program, regression, inputs, options)
    notes = [warn(note) for note in found.notes]
    if program.takes_centred_X and not found.has_levels and set(labels.INTERCEPTS) & set(program.outputs):
        notes.append("The program's variables are as it gives them, for centred X.")
    # Values by sale are kept with the draws only while they are few. Otherwise they are worked out when needed.
    skip = {"log_lik", "y_rep"} if kept * count > _KEPT_BY_SALE else set()
    skip = {name for name in skip if found.sizes.get(name) == count}
    switches = {"keep_log_lik": int(data.get("keep_log_lik", not skip)), "keep_y_rep": 0}
    unprinted = count if "log_lik" in skip and "keep_log_lik" in program.inputs else 0
    require_within("numbers in a Stan program's output", kept * (sum(found.sizes.values()) - unprinted))
    stored = sum(size for name, size in found.sizes.items() if name not in skip)
    require_within("stored draws (chains x draws x parameters)", kept * stored)
    by_row = {*regression.row_inputs(regression.fitted_sales, np.arange(0), True), *model.columns}
    fixed = {name: value for name, value in inputs.items() if name not in by_row or name in data}
    own = OwnProgram(
        Program.model_part(program.text), program.outputs, model.columns, fixed, {}, found.has_levels, found.fault,
        (program.path.name, program.text),
    )  # fmt: skip

    def finish(variables: Variables, stats: Variables) -> xr.DataTree:
        sampled = {name: variables[name] for name in program.parameters if name in variables}
        own.parameters = {name: np.moveaxis(v.reshape(kept, *v.shape[2:]), 0, -1) for name, v in sampled.items()}
        own.parameters |= modes.folded(own.parameters, inputs)
        shown = {name: v for name, v in variables.items() if not (program.has_prefit and name in _INTERNAL)}
        moved = labels.in_user_units(regression, shown, program.takes_centred_X and found.has_levels)
        return labels.build_tree(regression, moved, stats)

    def run(route: Route) -> tuple[Sampled, float]:
        result, work = _sample(program, inputs | switches, skip, tuning.merged(route.settings, options), finish)
        result.own, result.notes = own, list(notes)
        return result, work

    return run


def _rerun(result: Sampled, settings: Settings) -> tuple[Settings, float]:
    """Smaller steps for divergences, and chains long enough for a margin over the ESS that is needed."""
    checks, acceptance = result.checks, result.tree["sample_stats"]["acceptance_rate"].mean("draw").min().item()
    shortfall = 1.5 * ESS_PER_CHAIN * checks.chains / checks.least_ess
    slow = shortfall > 1.5 or not checks.chains_agree
    rough = bool(checks.divergences or checks.at_max_depth or not slow)  # the last is a low E-BFMI
    if tuning.is_static(settings) and (rough or acceptance < _LEAST_ACCEPTANCE):  # it says little of how NUTS mixes
        return tuning.harder(settings, True, 1)
    return tuning.harder(settings, rough, max(2, shortfall) if slow else 1) if shortfall < math.inf else ({}, math.inf)


def by_stan(
    model: zoo.Model, regression: Regression, data: Mapping[str, Any], options: Settings, marginal: bool
) -> Sampled:
    """`options` holds `chains`, `draws`, `seed`, `progress`, and the user's own for CmdStanPy."""
    own = set(options) - tuning.HOUSEKEEPING - {"chains", "draws", "seed", "progress"}
    if model.stan_file is None:
        run: Runner = partial(_run_stock, model, regression, options)
        with serial_blas():
            route = regression.route(tuned=not own, marginal=marginal)
    else:
        run, marginal = _own_runner(model, regression, data, options), False
        route = Route({"sig_figs": regression.digits(least=10)})  # a simplex must still sum to 1 when it is read back
        if not read_program(model).has_prefit:
            return run(route)[0]
        route = route.but(route.settings | tuning.COPY)
    result, work = run(route)
    # Too few draws fail whatever the sampler does, and the user's own options are not ours to change.
    if own or options["draws"] < 2 * ESS_PER_CHAIN:
        return result
    budget = max(_BUDGET * work, _SMALL_WORK)
    for _ in range(_RERUNS):
        if result.checks.ok or result.checks.non_finite:
            break
        settings, cost = _rerun(result, route.settings)
        with serial_blas():
            other = (
                regression.marginal_route() if marginal and not route.program and result.checks.divergences else None
            )
        hopeless = regression.likely_cause and result.checks.divergences > 0.01 * options["chains"] * options["draws"]
        if not other and cost * work > (_SMALL_WORK if hopeless else budget):
            result.notes.append(f"Not sampled again, since it would take far longer. {regression.likely_cause}".strip())
            break
        route = other or route.but(settings)
        how = f"by {route.program}.stan" if other else f"with {tuning.described(settings)}"
        notes = [*result.notes, f"Sampled again {how}, after {result.checks.figures}."]
        toolchain.announce(f"sampling again {how}, after {result.checks.figures}")
        spent = result.seconds
        del result
        result, work = run(route)
        result.notes, budget = list(dict.fromkeys(notes + result.notes)), budget - work
        result.seconds = {stage: seconds + spent[stage] for stage, seconds in result.seconds.items()}
    else:
        if not result.checks.ok and regression.likely_cause:
            result.notes.append(regression.likely_cause)
    return result
