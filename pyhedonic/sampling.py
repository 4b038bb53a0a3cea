"""From a problem to checked draws: by Stan, with one rule for reruns, or by the Laplace approximation."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from pyhedonic import zoo
from pyhedonic.errors import InputError, some
from pyhedonic.limits import require_within
from pyhedonic.problems import laplace
from pyhedonic.problems.area import AreaProblem
from pyhedonic.problems.base import Problem
from pyhedonic.problems.routes import Route
from pyhedonic.results import labels
from pyhedonic.results.diagnostics import ESS_PER_CHAIN, Diagnostics
from pyhedonic.stan import sampler, toolchain, tuning
from pyhedonic.stan.program import Program
from pyhedonic.stan.tuning import Settings
from pyhedonic.threads import serial_blas

# Reruns together may cost this many times the first run; or, for a small model, this many numbers read by gradients.
_BUDGET, _SMALL_WORK, _RERUNS = 5, 3e10, 2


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


def read_program(model: zoo.Model, stand_in: str | None = None) -> Program:
    return Program.read(model.program.with_stem(stand_in or model.program.stem), optimise=model.stan_file is None)


def declared_inputs(program: Program, problem: Problem, extra: Mapping[str, Any]) -> dict[str, Any]:
    inputs = problem.inputs(centred=program.takes_centred_X)
    if unknown := [name for name in program.inputs if name not in inputs and name not in extra]:
        raise InputError(
            f"{program.path.name} declares {some(unknown)}, which this model does not supply. Pass it with "
            f"data={{...}}, or use these inputs: {', '.join(sorted(inputs))}."
        )
    for option, needed in problem.options_needing.items():
        if needed not in program.inputs:
            raise InputError(f"{program.path.name} has no {needed!r}, and so cannot fit {option}. Copy model.source().")
    with serial_blas():
        return {name: extra[name] if name in extra else inputs[name]() for name in program.inputs}


def by_laplace(problem: Problem, chains: int, draws: int, seed: int) -> Sampled:
    if not isinstance(problem, AreaProblem):
        raise InputError("method='laplace' is for the area models. Leave it out for a flood model.")
    with serial_blas():
        variables = laplace.draws(problem.prefit, chains * draws, seed)
    by_chain = {name: values.reshape(chains, draws, *values.shape[1:]) for name, values in variables.items()}
    tree = labels.build_tree(problem, by_chain, {}, centred=True)
    return Sampled(tree, Diagnostics.of(tree, {}))


def _run(
    model: zoo.Model, problem: Problem, route: Route, data: Mapping[str, Any], options: Settings
) -> tuple[Sampled, float]:
    """One run, and its work: the gradients that it took, times the numbers that each one read."""
    program = read_program(model, route.program)
    if unused := [name for name in data if name not in program.inputs]:
        raise InputError(f"{program.path.name} does not declare {some(unused)}. Remove it from `data`.")
    inputs = declared_inputs(program, problem, {**data, **route.inputs})
    if "log_lik" in program.outputs and inputs.get("keep_log_lik", 1):
        kept = options["chains"] * options["draws"]
        require_within("stored draws (chains x draws x parameters)", kept * len(problem.design.y))
    internal = {name for name in program.outputs if name in ("raw", "u") or name.endswith(("_raw", "_sums"))}
    start = time.perf_counter()
    run = sampler.sample(program, inputs, skip=internal if model.stan_file is None else (), **route.settings | options)
    variables, sampled = route.complete(run.variables, options["seed"]), time.perf_counter()
    tree = labels.build_tree(problem, variables, run.stats, program.takes_centred_X)
    settings = {k: v for k, v in (route.settings | options).items() if k not in ("chains", "draws", "seed", "progress")}
    checks = Diagnostics.of(tree, settings)
    source = program.source | (read_program(model).source if route.program else {})
    versions = {"cmdstan": ".".join(map(str, program.cmdstan.version))}
    seconds = {"sample": sampled - start, "check": time.perf_counter() - sampled}
    size = 30_000 + sum(np.size(value) for value in inputs.values() if isinstance(value, np.ndarray))
    work = float(run.stats["n_steps"].sum()) * settings.get("thin", 1) * size if "n_steps" in run.stats else 0
    return Sampled(tree, checks, settings, source, versions, seconds, [route.note] if route.note else []), work


def _rerun(checks: Diagnostics, settings: Settings) -> tuple[Settings, float]:
    """Smaller steps for divergences, and chains long enough for a margin over the ESS that is needed."""
    shortfall = 1.5 * ESS_PER_CHAIN * checks.chains / checks.least_ess
    slow = shortfall > 1.5 or not checks.chains_agree
    rough = bool(checks.divergences or checks.at_max_depth or not slow)  # the last is a low E-BFMI
    if rough and tuning.is_fixed(settings):  # such a run says little of how an adapted one will mix
        return tuning.harder(settings, True, 1)
    return tuning.harder(settings, rough, max(2, shortfall) if slow else 1) if shortfall < math.inf else ({}, math.inf)


def by_stan(model: zoo.Model, problem: Problem, data: Mapping[str, Any], options: Settings, marginal: bool) -> Sampled:
    """`options` holds `chains`, `draws`, `seed`, `progress`, and the user's own for CmdStanPy."""
    own = set(options) - tuning.HOUSEKEEPING - {"chains", "draws", "seed", "progress"}
    if model.stan_file is not None:
        return _run(model, problem, Route({"sig_figs": problem.digits()}), data, options)[0]
    with serial_blas():
        route = problem.route(tuned=not own, marginal=marginal)
    result, work = _run(model, problem, route, data, options)
    # Too few draws fail whatever the sampler does, and the user's own options are not ours to change.
    budget, reruns = max(_BUDGET * work, _SMALL_WORK), _RERUNS * (not own and options["draws"] >= 2 * ESS_PER_CHAIN)
    for _ in range(reruns):
        if result.checks.ok or result.checks.non_finite:
            break
        settings, cost = _rerun(result.checks, route.settings)
        with serial_blas():
            other = problem.marginal_route() if marginal and not route.program and result.checks.divergences else None
        hopeless = problem.obstacle and result.checks.divergences > 0.01 * options["chains"] * options["draws"]
        if not other and cost * work > (_SMALL_WORK if hopeless else budget):
            result.notes.append(f"Not sampled again, since it would take far longer. {problem.obstacle}".strip())
            break
        route = other or route.but(settings)
        how = f"by {route.program}.stan" if other else f"with {tuning.described(settings)}"
        notes = [*result.notes, f"Sampled again {how}, after {result.checks.figures}."]
        toolchain.announce(f"sampling again {how}, after {result.checks.figures}")
        spent = result.seconds
        del result
        result, work = _run(model, problem, route, data, options)
        result.notes, budget = list(dict.fromkeys(notes + result.notes)), budget - work
        result.seconds = {stage: seconds + spent[stage] for stage, seconds in result.seconds.items()}
    else:
        result.notes += [problem.obstacle] * bool(reruns and problem.obstacle and not result.checks.ok)
    return result
