"""The route by models/spatial_marginal.stan, for spatial effects whose tau or rho is loosely determined."""

from dataclasses import replace
from typing import Any

import numpy as np

from pyhedonic.algebra import lookup, modes
from pyhedonic.algebra.collapsed import Reduction
from pyhedonic.arrays import Array, blocks
from pyhedonic.regressions.prefit import OTHERS, RATIO, RHO, Mode
from pyhedonic.regressions.routes import Route, Variables
from pyhedonic.stan import tuning
from pyhedonic.threads import in_threads

_MOST_ENTRIES = 12_000_000  # of the table, which each chain must read and hold
_CELL_WIDTHS = 0.19, 0.12  # tried in turn
_TOLERANCE = 0.03  # in log density, wherever that is within 3 of its peak; in proportion further down


class _Table:
    """The likelihood over log(tau / sigma) and logit rho, as far as it takes to become straight in both."""

    def __init__(self, mode: Mode, width: float) -> None:
        self.mode, self.collapsed, moments = mode, mode.collapsed, mode.collapsed.moments
        self.centre, self.sd, noise = mode.x[[RATIO, RHO]], mode.sd[[RATIO, RHO]], np.log(mode.noise_ratio)
        bounds = [(noise - 8, max(noise, self.centre[0]) + 8), (-10, max(12, self.centre[1] + 4))]
        self.axes = [
            lookup.Axis(*ends, np.clip(centre, *ends), min(2, 8 * sd), width)
            for ends, centre, sd in zip(bounds, self.centre, self.sd, strict=True)
        ]
        # Most of the within-area scatter stays out, or the errors of interpolation would grow with the sales.
        self.constant = (1 - np.count_nonzero(moments.n) / moments.count) * self.collapsed.within
        self._triangle = np.tril_indices(len(self.constant))

    @property
    def size(self) -> int:
        return len(self._triangle[0]) * int(np.prod([len(axis.points) for axis in self.axes]))

    def _exact(self, log_ratio: float, t: float) -> Reduction:
        return self.collapsed.at([np.exp(log_ratio)], self.collapsed.blocks[0].field.rho_at(t))

    def entries(self, log_ratio: float, t: float) -> Array:
        """The log inflation, and then what `joint_root` takes in Stan."""
        reduction = self._exact(log_ratio, t)
        lengths = np.sqrt(np.diag(varying := reduction.gram - self.constant))
        # The ridge is for columns that repeat others, as those of `re` do.
        root = np.linalg.cholesky(varying / np.outer(lengths, lengths) + 1e-10 * np.eye(len(lengths)))
        np.fill_diagonal(root, np.log(np.diag(root)))
        return np.r_[reduction.log_det / (2 * reduction.count), np.log(lengths), root[self._triangle]]

    def _unpacked(self, entries: Array, like: Reduction) -> Reduction:
        root, size = np.zeros_like(self.constant), len(self.constant)
        root[self._triangle] = entries[1 + size :]
        np.fill_diagonal(root, np.exp(np.diag(root)))
        root *= np.exp(entries[1 : 1 + size, None])
        return replace(like, log_det=2 * like.count * entries[0], gram=self.constant + root @ root.T)

    def is_accurate(self, table: Array, s: float) -> bool:
        """Whether the table gives the exact density, at points that spiral out from the mode for six sds."""
        turn = np.arange(48)
        points = self.centre + self.sd * turn[:, None] / 8 * np.c_[np.cos(2.4 * turn), np.sin(2.4 * turn)]
        points = points.clip([axis.low for axis in self.axes], [axis.high for axis in self.axes])
        prior, errors, energies = self.mode.prior(self.mode.best), [], []
        for point, entries in zip(points, lookup.look_up(points, table, self.axes), strict=True):
            x = np.r_[np.log(s) - entries[0], point, self.mode.x[OTHERS]]
            at = self.mode.variances(x)
            exact = self.mode.reduce(at)
            deviances = [r.condition(at.noise, *prior).deviance for r in (exact, self._unpacked(entries, exact))]
            errors.append(np.ptp(deviances) / 2)
            energies.append(self.mode.neg_log_density(x))
        weights = np.exp(np.minimum(0, 3 + min(energies) - np.array(energies) + errors))
        return bool(np.max(weights * errors) < _TOLERANCE)


def _inputs(mode: Mode, likelihood: _Table) -> dict[str, Any] | None:
    table = lookup.table(likelihood.entries, likelihood.axes)
    s, (mean, precision) = mode.best.noise * np.exp(likelihood.entries(*likelihood.centre)[0]), mode.prior(mode.best)
    if not likelihood.is_accurate(table, s):
        return None
    scales = np.r_[s, mode.best.scales["smooth_sd"]], np.r_[(2 * mode.collapsed.moments.count) ** -0.5, mode.sd[OTHERS]]
    penalty = mode.regression.penalty.to_numpy()
    information = np.diag(mode.reduce(mode.best).gram)[: len(penalty)] / mode.best.noise**2
    return {
        "P": len(mean),
        "pilot": mode.collapsed.pilot,
        "cells": [axis.cells for axis in likelihood.axes],
        "axes": [axis.constants for axis in likelihood.axes],
        "log_inflation": table[:1],
        "G_varying": table[1:],
        "G_constant": likelihood.constant,
        "coef_mean": mean,
        "area_precision": precision[mode.regression.design.X.width :],
        "scale_map": modes.scale_map(*scales, np.r_[s / 4, modes.smooth_linear_widths(penalty, information)]),
        "point_map": np.array([likelihood.centre, likelihood.sd]),
    }


def route(mode: Mode) -> Route | None:
    """None if the table would be too large, or is not accurate."""

    def complete(variables: Variables, seed: int) -> Variables:
        coef, shape = variables["coef"].reshape(-1, variables["coef"].shape[-1]).T, variables["tau"].shape
        sigma, tau, rho = (variables[name].ravel() for name in ("sigma", "tau", "rho"))

        def effects(block: slice) -> Array:
            rng = np.random.default_rng([seed, block.start])
            return mode.collapsed.draw(coef[:, block], sigma[block], [tau[block] / sigma[block]], rho[block], rng)

        drawn = np.hstack(list(in_threads(effects, blocks(len(tau), mode.collapsed.factor_size, 1 << 20))))
        named = {name: v.T.reshape(*shape, *v.shape[:-1]) for name, v in mode.regression.named(coef, drawn).items()}
        return named | {name: variables[name] for name in ("sigma", "tau", "rho", "smooth_sd") if name in variables}

    note = (
        "Sampled by spatial_marginal.stan, with the area effects integrated out, since the sales say little of tau or "
        "rho. The posterior is the same; marginal=False forbids it."
    )
    for width in _CELL_WIDTHS:
        if (likelihood := _Table(mode, width)).size <= _MOST_ENTRIES and (inputs := _inputs(mode, likelihood)):
            return Route(tuning.MARGINAL, "spatial_marginal", inputs, complete, note)
    return None
