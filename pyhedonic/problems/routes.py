"""The ways in which the stock programs sample a spatial model with normal errors."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from pyhedonic.algebra import lookup, whitening
from pyhedonic.arrays import Array, blocks, in_threads
from pyhedonic.problems.base import Route, Variables
from pyhedonic.problems.prefit import Prefit
from pyhedonic.stan import tuning

_MOST_ENTRIES = 20_000_000  # of the marginal route's table, which each chain must read and hold


def _by_draws(variables: Variables, areas: int, work: Callable[[Variables, int, slice], Array]) -> Array:
    """The area effects by chain, draw and area. `work` gets a few draws at a time, on the last axis."""
    chains, length = variables["tau"].shape
    alpha = variables["alpha_raw"] if "alpha_raw" in variables else np.empty((areas, chains, length)).transpose(1, 2, 0)

    def fill(where: tuple[int, slice]) -> None:
        alpha[where] = work({name: values[where].T for name, values in variables.items()}, *where).T

    list(in_threads(fill, product(range(chains), blocks(length, areas, 1 << 16))))
    return alpha


def _restored(prefit: Prefit, variables: Variables, seed: int) -> Variables:
    def effects(draws: Variables, *_: object) -> Array:
        names = [name for name in ("beta", *prefit.problem.columns) if name in draws]
        coef = np.concatenate([draws["alpha_raw"][:0], *(draws[name] for name in names)])
        return prefit.alpha(draws["alpha_raw"], coef, draws["sigma"], draws["tau"], draws["rho"])

    return variables | {"alpha": _by_draws(variables, len(prefit.moments.n), effects)}


def _drawn(prefit: Prefit, variables: Variables, seed: int) -> Variables:
    def effects(draws: Variables, chain: int, some: slice) -> Array:
        rng = np.random.default_rng([seed, chain, some.start])
        return prefit.mode.collapsed.draw_alpha(draws["coef"], draws["sigma"], draws["tau"], draws["rho"], rng)

    problem = prefit.problem
    widths = [problem.design.X.width, *(block.shape[1] for block in problem.columns.values())]
    *parts, level = np.split(variables["coef"], np.cumsum(widths), axis=-1)
    drawn = {"intercept": level[..., 0], "alpha": _by_draws(variables, len(prefit.moments.n), effects)}
    kept = {name: variables[name] for name in ("sigma", "tau", "rho", "smooth_sd") if name in variables}
    return dict(zip(("beta", *problem.columns), parts, strict=True)) | drawn | kept


def _axes(prefit: Prefit) -> list[lookup.Axis]:
    """Over log(tau / sigma) and logit rho. They reach to where the likelihood is flat, wherever the mode is."""
    mode, noise = prefit.mode, np.log(prefit.noise)
    centre, sd = mode.x[1:3], np.sqrt(np.diag(mode.covariance)[1:3])
    bounds = [(noise - 8, max(noise, centre[0]) + 8), (-10, max(12, centre[1] + 4))]
    return [lookup.Axis(*ends, np.clip(c, *ends), min(2, 8 * s)) for ends, c, s in zip(bounds, centre, sd, strict=True)]


def _marginal_inputs(prefit: Prefit, axes: list[lookup.Axis]) -> dict[str, Any]:
    mode, collapsed, K = prefit.mode, prefit.mode.collapsed, prefit.problem.design.X.width
    field, triangle = collapsed.field, np.tril_indices(len(collapsed.pilot) + 1)
    assert field

    def entries(log_ratio: float, t: float) -> Array:
        reduction = collapsed.at(np.exp(log_ratio), field.rho_at(t))
        log_inflation = reduction.log_det / (2 * reduction.count)
        lengths = np.sqrt(np.diag(reduction.gram))
        # The ridge is for columns that repeat others, as those of `re` do.
        root = np.linalg.cholesky(reduction.gram / np.outer(lengths, lengths) + 1e-10 * np.eye(len(lengths)))
        np.fill_diagonal(root, np.log(np.diag(root)))
        return np.r_[log_inflation, log_inflation + np.log(lengths), root[triangle]]

    table, (mean, precision) = lookup.table(entries, *axes), mode.prior(mode.best)
    sd, s = np.sqrt(np.diag(mode.covariance)), mode.best.sigma * np.exp(entries(*mode.x[1:3])[0])
    scales = np.r_[s, mode.best.smooth_sd], np.r_[(2 * prefit.moments.count) ** -0.5, sd[3:]]
    return {
        "P": len(mean),
        "pilot": collapsed.pilot,
        "cells": [axis.cells for axis in axes],
        "axes": [axis.constants for axis in axes],
        "log_inflation": table[:1],
        "G": table[1:],
        "coef_mean": mean,
        "area_precision": precision[K:],
        "scale_map": whitening.scale_map(*scales, np.r_[s / 4, prefit.smooth_knees]),
        "point_map": np.array([mode.x[1:3], sd[1:3]]),
    }


def spatial(prefit: Prefit) -> Route:
    """Sample the effects where tau and rho are well determined, and otherwise integrate them out."""
    axes, width = _axes(prefit), len(prefit.joint.mean) + 1
    if prefit.loose and width**2 / 2 * np.prod([len(axis.points) for axis in axes]) <= _MOST_ENTRIES:
        # The posterior of tau and rho may be far from normal, but it has few dimensions: let Stan adapt to it.
        settings = {"iter_warmup": 300, "metric": "diag_e", "inits": 1.0, "adapt_delta": 0.95, "sig_figs": 12}
        return Route(settings, "spatial_marginal", _marginal_inputs(prefit, axes), partial(_drawn, prefit))
    dimension = len(prefit.moments.n) + width + 2
    settings = tuning.adapted(dimension, moves_effects=True)
    # Every digit of alpha_raw costs time. rho needs one more for each 9 that it starts with.
    settings["sig_figs"] = prefit.problem.digits(of_sd=2, least=6 + int(abs(prefit.mode.x[2]) / 2.5))
    first_try = tuning.fixed(dimension) if prefit.all_but_exact else {}
    return Route(settings, inputs={"keep_alpha": 0}, complete=partial(_restored, prefit), first_try=first_try)
