"""Eigenvector selection and the papers' tables, against statsmodels and esda."""

import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from cases import Case, awkward, fitted, flat
from esda import Moran
from libpysal.weights import Queen
from scipy import optimize, stats
from statsmodels.stats.diagnostic import normal_ad
from statsmodels.stats.outliers_influence import variance_inflation_factor

import pyhedonic as ph


@cache
def patterned(model):
    market = ph.simulate.market("hsem", sales=500, areas=36, sale_terms=2, area_terms=1, rho=0.85, seed=5)
    areas = market.areas.assign(z1=market.areas["z1"] + 3)
    return Case(
        ph.zoo.named(model)() if isinstance(model, str) else model,
        market.formula,
        market.sales,
        areas,
        {"area": "area"},
    )


@cache
def fit_of(model):
    return patterned(model).sketch()


def columns_of(given, vectors=None):
    area = given.sales["area"].to_numpy() - 1
    X = np.c_[np.ones(len(area)), given.sales[["x1", "x2"]], given.areas["z1"].to_numpy()[area]]
    return np.log(given.sales["price"].to_numpy()), X if vectors is None else np.c_[X, vectors[area]], area


@pytest.mark.parametrize("model", ["multilevel", "mesf"])
def test_reml_matches_statsmodels(model):
    fit = fit_of(model)
    vectors = fit.regression.effects.eigenvectors
    y, X, area = columns_of(patterned(model), vectors and vectors.vectors)
    with warnings.catch_warnings(action="ignore"):
        theirs, maximum = (
            sm.MixedLM(y, X, area).fit(reml=reml, method="powell", xtol=1e-9, ftol=1e-13) for reml in (True, False)
        )
    ours, tau2 = ph.tables.reml(fit), theirs.cov_re[0, 0]
    covariance = theirs.scale * np.eye(len(y)) + tau2 * np.equal.outer(area, area)
    np.testing.assert_allclose(ours.coefficients["estimate"], theirs.fe_params, atol=1e-5)
    np.testing.assert_allclose(
        ours.coefficients["se"] ** 2, np.diag(np.linalg.inv(X.T @ np.linalg.solve(covariance, X))), rtol=1e-4
    )
    np.testing.assert_allclose(ours.residuals, theirs.resid, atol=1e-5)
    fixed = np.var(X @ theirs.fe_params, ddof=1)
    expected = {
        "sigma": theirs.scale**0.5,
        "tau": tau2**0.5,
        "loglik_reml": theirs.llf,
        "loglik_ml": maximum.llf,
        "aic": maximum.aic,
        "r2_marginal": fixed / (fixed + tau2 + theirs.scale),
        "r2_conditional": 1 - theirs.scale / (fixed + tau2 + theirs.scale),
    }
    assert ours.statistics[list(expected)].to_dict() == pytest.approx(expected, rel=1e-4)


def test_hedonic_table_is_least_squares():
    y, X, _ = columns_of(patterned("hedonic"))
    theirs, ours = sm.OLS(y, X).fit(), ph.tables.reml(fit_of("hedonic"))
    np.testing.assert_allclose(ours.coefficients[["estimate", "se"]].T, [theirs.params, theirs.bse])
    assert ours.statistics[["loglik_ml", "aic", "r2_marginal"]].tolist() == pytest.approx(
        [theirs.llf, theirs.aic + 2, theirs.rsquared]
    )
    np.testing.assert_allclose(
        ph.tables.vif(fit_of("hedonic")).T, [[variance_inflation_factor(X, k) for k in (1, 2, 3)]] * 2
    )
    with pytest.raises(ph.InputError, match="REML is for"):
        ph.tables.reml(fitted("hsar"))


def dense_deviance(y, X, area):
    values, rotation = np.linalg.eigh(np.equal.outer(area, area).astype(float))
    y, X = rotation.T @ y, rotation.T @ X

    def at(columns, ratio):
        sd = np.sqrt(1 + ratio**2 * values)
        squares = np.linalg.lstsq(X[:, columns] / sd[:, None], y / sd)[1][0]
        return len(y) * np.log(squares) + 2 * np.log(sd).sum()

    return lambda columns: optimize.minimize_scalar(lambda r: at(columns, r), bounds=(0, 5)).fun


@pytest.mark.parametrize("select, penalty", [("aic", 2), ("bic", np.log(500))])
def test_selection_matches_a_refit_for_every_candidate(select, penalty):
    every = patterned(ph.zoo.MESF(select="all", threshold=0)).regression().effects.eigenvectors
    deviance, chosen = dense_deviance(*columns_of(patterned("mesf"), every.vectors)), [0, 1, 2, 3]
    while options := {k: deviance([*chosen, k]) for k in range(4, 4 + every.candidates) if k not in chosen}:
        if min(options.values()) + penalty >= deviance(chosen):
            break
        chosen.append(min(options, key=options.get))
    found = patterned(ph.zoo.MESF(select=select, threshold=0)).regression().effects.eigenvectors
    assert found.names == [every.names[k - 4] for k in sorted(chosen[4:])]
    assert 0 < len(found.names) < found.candidates == every.candidates


def test_selecting_nothing_is_the_multilevel_model():
    given = awkward("multilevel").but(model=ph.zoo.MESF(select="bic", threshold=1))
    fit = given.sketch()
    assert "0 of 1 candidate" in repr(fit) and (fit.effects()["filter"] == 0).all()
    assert ph.tables.reml(fit).statistics["aic"] == pytest.approx(
        ph.tables.reml(fitted("multilevel")).statistics["aic"]
    )


def test_filter_and_remainder_add_up():
    fit, z = fit_of("mesf"), patterned("mesf").areas["z1"].to_numpy()
    parts, p = fit.effects(), fit.posterior
    expected = flat(p["intercept"])[:, None] + flat(p["gamma"]) * (z - z.mean()) + flat(parts["filter"] + parts["u"])
    np.testing.assert_allclose(flat(p["alpha"]), expected)
    np.testing.assert_allclose(fit.area_table()["filter"], parts["filter"].mean(("chain", "draw")))


def test_likelihood_ratios_and_the_side_by_side_table():
    fits = {model: fit_of(model) for model in ("mesf", "hedonic", "multilevel")}
    table, ml = (
        ph.tables.likelihood_ratio(fits),
        {n: ph.tables.reml(f).statistics["loglik_ml"] for n, f in fits.items()},
    )
    count = fits["mesf"].posterior.sizes["eigenvector"]
    assert table["df"].to_dict() == {
        ("hedonic", "multilevel"): 1,
        ("hedonic", "mesf"): count + 1,
        ("multilevel", "mesf"): count,
    }
    assert table.loc[("multilevel", "mesf"), "p"] == pytest.approx(
        stats.chi2.sf(2 * (ml["mesf"] - ml["multilevel"]), count)
    )
    both = ph.tables.coefficients(fits, "reml")
    assert both.index[:5].tolist() == ["Intercept", "x1", "x2", "z1", "sigma"]
    assert both.loc["loglik_ml", ("mesf", "estimate")] == ml["mesf"]
    assert np.isnan(ph.tables.coefficients(fits).loc["tau", ("hedonic", "mean")])


def test_moran_and_normality():
    fit, graph = fit_of("multilevel"), Queen.from_dataframe(patterned("multilevel").areas, use_index=False)
    result, table = ph.tables.reml(fit), ph.tables.moran(fit)
    for name, values in {
        "u": result.effects,
        "mean_price": patterned("mesf").sales.groupby("area")["price"].mean(),
    }.items():
        theirs = Moran(values.to_numpy(), graph, transformation="B", permutations=0)
        assert table.loc[name, ["I", "z"]].tolist() == pytest.approx([theirs.I, theirs.z_rand])
    filtered = ph.tables.moran(fit_of("mesf"))
    assert filtered.loc["filter", "z"] > table.loc["u", "z"] > 3 > filtered.loc["u", "z"]
    for name, values in {"residuals": result.residuals, "u": result.effects}.items():
        assert ph.tables.normality(fit).loc[name, ["statistic", "p"]].tolist() == pytest.approx(
            normal_ad(values.to_numpy())
        )


def test_clusters_find_a_dear_and_a_cheap_side():
    given = patterned("multilevel")
    east = (given.areas.centroid.x / 2500).to_numpy()[given.sales["area"] - 1]
    sales = given.sales.assign(price=given.sales["price"] ** 0.1 * 1e5 * (1 + east))
    table = ph.tables.clusters(given.but(sales=sales[sales["area"] != 15]).sketch())
    x = table.centroid.x.groupby(table["cluster"]).mean()
    assert x["low-low"] < x["not significant"] < x["high-high"]
    assert table.index[table["cluster"] == "no sale"].tolist() == [15]


def test_generalised_vif_is_shared_by_a_terms_columns():
    given = patterned("hedonic")
    sales = given.sales.assign(band=pd.cut(given.sales["x1"] + given.sales["x2"], 3, labels=list("abc")))
    table = ph.tables.vif(given.but(formula="log(price) ~ band + x1", sales=sales).sketch())
    R = np.corrcoef(np.c_[pd.get_dummies(sales["band"]).iloc[:, 1:], sales["x1"]].astype(float).T)
    np.testing.assert_allclose(table["term_vif"], np.linalg.det(R[:2, :2]) / np.linalg.det(R))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["multilevel", "hsdm", "hcar", "hsar_robust"])
def test_simulated_parameters_are_recovered(name):
    market = ph.simulate.market(name, sales=3000, areas=120, empty=0.1, seed=1)
    pd.testing.assert_frame_equal(
        market.sales, ph.simulate.market(name, sales=3000, areas=120, empty=0.1, seed=1).sales
    )
    posterior = ph.fit(name, market.formula, market.sales, market.areas, area="area", seed=1).posterior
    assert set(market.truth) == set(posterior) and market.sales["area"].nunique() == 108
    for key, value in market.truth.items():
        assert np.all(np.abs(flat(posterior[key]).mean(axis=0) - value) < 4 * flat(posterior[key]).std(axis=0)), key
