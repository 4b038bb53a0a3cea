"""Likelihood estimates and tests, as lme4 gives them, for the models with independent area effects."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import stats

from pyhedonic.algebra import likelihood
from pyhedonic.errors import InputError
from pyhedonic.regressions.area import AreaRegression
from pyhedonic.regressions.base import require_independent
from pyhedonic.results.arguments import Fits, by_name, of_one_fit
from pyhedonic.results.compare import row_order
from pyhedonic.results.fit import Fit


@dataclass(frozen=True, repr=False)
class Reml:
    """REML estimates, with maximum-likelihood criteria in `statistics` for comparing models.

    `coefficients` has the intercept for raw, uncentred terms, and normal p-values. `effects` are the
    predicted u (0 where there is no sale), and `residuals` are net of them. R-squared follows Nakagawa
    and Schielzeth (2013); with no area effects both kinds are the ordinary one.
    """

    coefficients: pd.DataFrame
    statistics: pd.Series
    effects: pd.Series
    residuals: pd.Series

    def __repr__(self) -> str:
        return f"{self.coefficients.to_string(max_rows=60)}\n\n{self.statistics.to_string()}"


def has_reml(fit: Fit) -> bool:
    regression = fit.regression
    plain = isinstance(regression, AreaRegression) and not (
        regression.effects.spatial or regression.effects.shrunk or regression.outer or regression.is_sale_level
    )
    return plain and regression.normal_errors and not regression.design.X.smooths and fit.has_stock_equations


@of_one_fit
def reml(fit: Fit) -> Reml:
    """The likelihood estimates for a fit of `hedonic`, `multilevel`, `hslx` or `mesf`. Priors play no part."""
    regression = fit.regression
    if not has_reml(fit) or not isinstance(regression, AreaRegression):
        raise InputError(
            "REML is for the stock hedonic, multilevel, hslx and mesf, with normal errors, one level of areas and no "
            "smooths. Use fit.summary()."
        )
    design, moments, random = regression.design, regression.moments, regression.effects.random
    labels = {"theta": "lag({})"}
    names = design.X.names + [labels.get(b, "{}").format(n) for b, block in regression.columns.items() for n in block]
    scatter = moments.total_scatter(regression.area_columns)
    require_independent(scatter[:-1, :-1], names, "sales")
    restricted = likelihood.estimate(regression.collapsed, restricted=True, random=random)
    maximum = likelihood.estimate(regression.collapsed, restricted=False, random=random)

    K, slopes = design.X.width, restricted.coef[:-1]
    origin = np.zeros(len(slopes))
    origin[: K + len(design.z_mean)] = np.r_[moments.x_mean, design.z_mean]
    if lagged := regression.effects.lagged:  # W of a constant is that constant, but for islands and unscaled weights
        sums = design.graph.sum(axis=1)
        shift = design.z_mean[[design.area_terms.names.index(name) for name in lagged]]
        origin[-len(lagged) :] = shift * sums[0] if np.allclose(sums, sums[0]) else 0
    to_raw = np.vstack([np.r_[-origin, 1], np.eye(len(slopes), len(slopes) + 1)])
    estimate, se = to_raw @ restricted.coef, np.sqrt(np.diag(to_raw @ restricted.covariance @ to_raw.T))
    table = {
        "estimate": estimate,
        "se": se,
        "z": estimate / se,
        "p": 2 * stats.norm.sf(np.abs(estimate / se)),
    }

    explained = slopes @ scatter[:-1, :-1] @ slopes / (moments.count - 1)
    count = len(estimate) + (2 if random else 1)
    total = explained + restricted.tau**2 + restricted.sigma**2 if random else regression.y_sd**2
    statistics = {
        "sigma": restricted.sigma,
        "tau": restricted.tau if random else np.nan,
        "loglik_reml": restricted.log_likelihood,
        "loglik_ml": maximum.log_likelihood,
        "parameters": count,
        "aic": -2 * maximum.log_likelihood + 2 * count,
        "bic": -2 * maximum.log_likelihood + np.log(moments.count) * count,
        "r2_marginal": explained / total,
        "r2_conditional": (explained + restricted.tau**2) / total,
    }
    level = (
        restricted.coef[-1] - moments.x_mean @ slopes[:K] + regression.area_columns @ slopes[K:] + restricted.effects
    )
    fitted = design.X @ slopes[:K] + level[design.area]
    return Reml(
        pd.DataFrame(table, index=pd.Index(["Intercept", *names], name="term")),
        pd.Series(statistics),
        pd.Series(restricted.effects, design.areas.ids, name="u"),
        pd.Series(design.y - fitted, design.sales.index, name="residual"),
    )


def _nested(small: Fit, large: Fit, terms: tuple[pd.Index, pd.Index]) -> bool:
    a, b = small.regression, large.regression
    assert isinstance(a, AreaRegression) and isinstance(b, AreaRegression)
    if not terms[0].isin(terms[1]).all() or (a.effects.random and a.latent_effects != b.latent_effects):
        return False
    # Lags and eigenvectors of the same name differ if the graphs do.
    shared = [
        (block, b.columns[name][block.columns]) for name, block in a.columns.items() if name != "gamma" and block.size
    ]
    return all(ours.shape == theirs.shape and np.allclose(ours, theirs) for ours, theirs in shared)


def likelihood_ratio(fits: Fits) -> pd.DataFrame:
    """Maximum-likelihood ratio tests for every pair of fits in which one is nested in the other.

    `p` is from a chi-squared with `df` degrees of freedom. That is conservative where the test
    includes tau = 0, and optimistic where the eigenvectors were selected on these sales.
    """
    named = by_name(fits)
    results = {name: reml(fit) for name, fit in named.items()}
    rows = {}
    for small, large in combinations(sorted(named, key=lambda name: results[name].statistics["parameters"]), 2):
        ys = [named[name].regression.design.y for name in (small, large)]
        if not np.allclose(ys[0], ys[1][row_order(large, named[large], small, named[small])]):
            raise InputError(f"{small!r} and {large!r} have different responses, so neither is nested in the other.")
        gain = results[large].statistics - results[small].statistics
        terms = results[small].coefficients.index, results[large].coefficients.index
        if gain["parameters"] and _nested(named[small], named[large], terms):
            statistic, df = 2 * gain["loglik_ml"], int(gain["parameters"])
            rows[small, large] = {"statistic": statistic, "df": df, "p": stats.chi2.sf(statistic, df)}
    if not rows:
        raise InputError("None of these fits is nested in another. Compare them by AIC, or with ph.compare.")
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["smaller", "larger"])
