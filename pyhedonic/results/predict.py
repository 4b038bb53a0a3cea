"""Posterior predictive prices."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import special

from pyhedonic.algebra import skew_t
from pyhedonic.arrays import Array, at_most
from pyhedonic.limits import require_within
from pyhedonic.regressions.base import NOISE_PREFIX, Draws, Regression
from pyhedonic.results import uninformed
from pyhedonic.results.summary import tails
from pyhedonic.results.targets import Targets

# Under symmetric errors the predictive distribution is a mixture of normals, one a draw. This many stand in for all.
_COMPONENTS = 400
_NOISE = ("noise_coef", "smooth_sd")


def _mixture_quantile(mean: Array, sd: Array, share: float) -> Array:
    """For each row, the quantile of an equal mixture of normals, by Newton's method."""
    sd = np.broadcast_to(sd, mean.shape)
    spread = np.sqrt(mean.var(axis=1) + np.mean(sd, axis=1) ** 2)
    x = mean.mean(axis=1) + special.ndtri(share) * spread
    active: slice | Array = slice(None)
    for _ in range(200):
        z = (x[active, None] - mean[active]) / sd[active]
        density = np.mean(np.exp(-0.5 * z * z) / sd[active], axis=1) / np.sqrt(2 * np.pi)
        limit = np.maximum(spread[active], np.abs(x[active] - mean[active, 0])) / 2
        step = np.clip((share - special.ndtr(z).mean(axis=1)) / density.clip(1e-300), -limit, limit)
        x[active] += step
        active = np.arange(len(x))[active][np.abs(step) > 3e-3 * spread[active]]
        if not len(active):
            break
    return x


def _as_mixture(targets: Targets, draws: Draws, shares: list[float]) -> Callable[[Array], Array]:
    """For some rows, the quantiles of y and the mean price."""
    regression, response = targets.regression, targets.regression.design.formula.response
    # Spread evenly over the ranks of sigma, on which the quantiles depend most.
    ranks = ((np.arange(_COMPONENTS) + 0.5) * len(draws["sigma"]) / _COMPONENTS).astype(int)
    chosen = np.unique(np.argsort(draws["sigma"], kind="stable")[ranks])
    mixture_draws = {name: v[..., chosen] for name, v in draws.items() if v.ndim == 1 or name in _NOISE}
    noise = regression.error_variances(mixture_draws)

    def work(rows: Array) -> Array:
        value, extra = targets.moments(draws, rows)
        value, slope = regression.flooded(value, draws, targets.exposure[rows])
        extra = extra * slope**2
        # The stand-ins are moved and stretched to the mean and spread of all the draws.
        centre, few = value.mean(axis=1, keepdims=True), value[:, chosen]
        value -= centre
        if not regression.normal_errors:
            few.sort(axis=1)  # the errors' scales then fall evenly along them
        few -= few.mean(axis=1, keepdims=True)
        stretch = np.sqrt(np.einsum("rs,rs->r", value, value) / value.shape[1] / few.var(axis=1).clip(1e-300))
        mean = centre + stretch[:, None] * few
        variance = noise * targets.error_scale(mixture_draws, rows, 0) ** 2 + (
            extra[:, chosen] if extra.size > 1 else extra
        )
        y = np.array([_mixture_quantile(mean, np.sqrt(variance), share) for share in shares])
        if not regression.normal_errors:
            reach = response.farthest + 3 * np.sqrt(mean.var(axis=1) + np.mean(extra, axis=1))
            y = y.clip(centre[:, 0] - reach, centre[:, 0] + reach)
        with np.errstate(over="ignore"):
            return np.array([*y, response.expected(mean, variance).mean(axis=1)])

    return work


def _under_skew(targets: Targets, draws: Draws, shares: list[float]) -> Callable[[Array], Array]:
    """The same but for the mean. A row's expected y, and the log of its errors' scale, are taken as normal."""
    regression, response = targets.regression, targets.regression.design.formula.response
    predictive = skew_t.Predictive(draws, shares, doubtful=bool(targets.noise.width))
    mixture_draws = {name: at_most(v.T, _COMPONENTS).T.copy() for name, v in draws.items() if name in _NOISE}

    def work(rows: Array) -> Array:
        value, extra = targets.moments(draws, rows)
        value = regression.flooded(value, draws, targets.exposure[rows])[0]
        centre, sd = value.mean(axis=1), np.sqrt(value.var(axis=1) + extra.mean(axis=1))
        log_spread, doubt = np.zeros((2, len(rows)))
        if (spreads := regression.log_spread(mixture_draws, targets.noise, rows)) is not None:
            unknown = uninformed.variance(
                uninformed.of_terms(regression, mixture_draws, targets.noise, targets.noise.weights(rows), NOISE_PREFIX)
            )
            log_spread, doubt = spreads.mean(axis=1), np.sqrt(spreads.var(axis=1) + unknown.mean(axis=1))
        reach = response.farthest + 3 * sd
        return np.array([*(centre + predictive(sd, log_spread, doubt).clip(-reach, reach)), np.nan * centre])

    return work


def quantiles(targets: Targets, draws: Draws, prob: float) -> pd.DataFrame:
    """Solved for, not sampled: a row's result is the same alone or in any batch."""
    regression, response = targets.regression, targets.regression.design.formula.response
    response.require_invertible()
    solver = _under_skew if "skew" in regression.shape_names else _as_mixture
    values = np.empty((4, len(targets.table)))
    with np.errstate(over="ignore"):
        for rows, part in targets.map(solver(targets, draws, [0.5, *tails(prob)]), draws):
            values[:, rows] = part
        values[:3] = response.invert(values[:3])
    values[1:3].sort(axis=0)
    has_mean = regression.normal_errors or (response.link == "identity" and solver is _as_mixture)
    return targets.labelled(values if has_mean else values[:3])


def sample(targets: Targets, draws: Draws, seed: int | None, shared_seed: int) -> Array:
    """`seed` is for the sales' own noise, and `shared_seed` for the effects of new areas and levels."""
    regression, response = targets.regression, targets.regression.design.formula.response
    response.require_invertible()
    require_within("values in one result", len(targets.table) * len(draws["sigma"]))

    def expected(rows: Array) -> Array:
        return regression.flooded(targets.values(draws, rows, shared_seed), draws, targets.exposure[rows])[0]

    prices, rng = np.empty((len(targets.table), len(draws["sigma"]))), np.random.default_rng(seed)
    for rows, value in targets.map(expected, draws):
        local = {**draws, "sigma": draws["sigma"] * targets.error_scale(draws, rows, shared_seed)}
        with np.errstate(over="ignore"):
            prices[rows] = response.invert(value + regression.errors(local, len(rows), rng))
    return prices


def by_sale(name: str, regression: Regression, draws: Draws, rows: Array, seed: int) -> tuple[Array, Array]:
    """Some fitted sales and their "log_lik" or "y_rep", by the stock equations."""
    if name == "log_lik":
        return rows, regression.log_lik(draws, rows)
    errors = regression.errors(regression.at(draws, rows), len(rows), np.random.default_rng([seed, rows[0]]))
    return rows, regression.design.y[rows, None] - regression.residuals(draws, rows)[0] + errors
