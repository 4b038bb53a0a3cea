"""Options of every area model: nested levels, Student-t errors, the Laplace method, and priors far from the data."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from cases import AREA_MODELS, awkward, case, draw_of, fitted, flat, nested, z_scores
from dense import Dense
from libpysal.graph import Graph
from scipy import special, stats

import pyhedonic as ph
from pyhedonic.results.diagnostics import Diagnostics


@cache
def sketched(name):
    return nested(name).sketch()


@pytest.mark.parametrize("name", ["hedonic", "multilevel", "hsdm", "hcar"])
def test_nested_criteria_match_dense_algebra(name):
    fit, dense = sketched(name), Dense(nested(name))
    draws, p = {key: values[..., :2] for key, values in fit.draws_for("A test").items()}, draw_of(fit, 0, 1)
    conditional, everything = dense.pointwise(p).sum(), dense.marginal(p)
    found = [values[1] / -2 for values in fit.regression.deviances(draws).values()]
    assert found == pytest.approx([conditional, conditional + dense.effects_density(p), everything], abs=1e-4)
    # Leaving out a ward draws its effect and its areas' anew, given all the other effects.
    own, rows = np.arange(40) // 4 == 2, dense.area // 4 == 2
    mean, covariance = dense.effects(p)
    gain = covariance[own][:, ~own] @ np.linalg.pinv(covariance[~own][:, ~own])
    mean = mean[own] - p["u_outer"][4 + 2] + gain @ (p["alpha"] - mean)[~own]
    covariance = covariance[own][:, own] - gain @ covariance[~own][:, own] + p["tau_outer"][1] ** 2
    local = dense.area[rows] - 8
    expected = stats.multivariate_normal.logpdf(
        (dense.y - dense.sale_part(p))[rows],
        mean[local],
        covariance[local][:, local] + p["sigma"] ** 2 * np.eye(len(local)),
    )
    assert fit.regression.held_out_areas(draws, 1)[2, 1] == pytest.approx(expected)


@pytest.mark.parametrize("name", AREA_MODELS[:-1])
def test_loo_with_t_errors_is_near_importance_sampling_of_the_plain_likelihood(name):
    fit = nested(name, "t").sketch()
    draws = fit.draws_for("A test")
    residuals = fit.regression.residuals(draws, np.arange(len(fit.regression.design.y)))[0]
    log_lik = stats.t.logpdf(residuals, draws["nu"], scale=draws["sigma"])
    plain = np.log(log_lik.shape[1]) - special.logsumexp(-log_lik, axis=1)
    assert fit.loo().elpd == pytest.approx(plain.sum(), abs=4) and np.isfinite(fit.loo(by="area").elpd_i).all()


@pytest.mark.parametrize("errors", ["normal", "t"])
@pytest.mark.parametrize("name", AREA_MODELS[:-1])
def test_every_answer_is_finite_under_every_option(name, errors):
    fit, rows = nested(name, errors).sketch(), nested(name).sales[:5]
    answers = [fit.summary()["mean"], fit.area_table()["level"], fit.predict_draws(rows), fit.loo().elpd_i]
    assert all(np.isfinite(np.asarray(answer, dtype=float)).all() for answer in answers)
    assert np.isfinite(ph.compare({"fit": fit})["elpd_loo"]).all()


def test_options_that_make_no_sense_are_refused():
    with pytest.raises(ph.InputError, match="Use 'hsar' for normal"):
        ph.zoo.HSARRobust(errors="normal")
    given = nested("hsar")
    fit = ph.fit("hedonic", "log(price) ~ x1", given.sales, method="laplace")
    with pytest.raises(ph.InputError, match="in one area"):
        fit.loo(by="area")
    with pytest.raises(ph.InputError, match="no use for `areas`"):
        fit.predict(given.sales, given.areas)
    with pytest.raises(ph.InputError, match="Nested areas on a graph need `areas`"):
        graph = Graph.build_contiguity(given.areas.set_index("area"))
        ph.fit("hsar", "log(price) ~ x1", given.sales, area=["ward", "area"], weights=graph, method="laplace")
    with pytest.raises(ph.InputError, match="split='areas' needs `area`"):
        ph.accuracy.backtest("hedonic", "log(price) ~ x1", case("hedonic").sales, split="areas")


def test_tables_tell_the_kinds_of_error_apart():
    given, models, labels = case("hsar"), [ph.zoo.HSAR(), ph.zoo.HSAR(errors="t")], ["hsar", "hsar with t errors"]
    assert sorted(ph.compare([given.but(model=model).sketch() for model in models]).index) == labels
    tables, options = (given.formula, given.sales, given.areas), {"weights": ["queen"], "method": "laplace"}
    table = ph.tables.dic_by_weights(*tables, area="area", models=models, draws=50, workers=1, **options)
    assert table.loc["queen"].index.tolist() == labels
    with pytest.raises(ph.InputError, match="same name"):
        ph.tables.dic_by_weights(*tables, area="area", models=["hsdm", ph.zoo.HSDM(lag=["z1"])], **options)


def test_nested_fits_predict_report_and_load(tmp_path):
    fit, given = sketched("multilevel"), nested("multilevel")
    assert fit.posterior["level"].values.tolist() == ["town", "ward"] and "4 town > 10 ward > 40 area" in repr(fit)
    row, p = given.sales[:1].assign(z1=given.areas["z1"].mean()), {k: flat(v) for k, v in fit.posterior.items()}
    rows = pd.concat([row.assign(area=99), row.assign(area=98, ward=99), row.assign(area=97, ward=98, town=99)])
    found = (
        np.log(flat(fit.predict_draws(rows, seed=1)))
        - (p["intercept"] + p["beta"] @ row[["x1", "x2"]].iloc[0])[:, None]
    )
    found[:, :2] -= p["u_outer"][:, row["town"]]
    found[:, 0] -= p["u_outer"][:, 4 + row["ward"].item()]
    variance = np.cumsum(np.c_[p["sigma"] ** 2 + p["tau"] ** 2, p["tau_outer"][:, ::-1] ** 2], axis=1)
    np.testing.assert_allclose((found / np.sqrt(variance)).std(axis=0), 1, atol=0.12)
    fit.save(tmp_path / "a.nc")
    assert repr(ph.load(tmp_path / "a.nc")) == repr(fit) and "u_town" in fit.area_table()
    assert "Laplace approximation" in ph.report(fit, tmp_path / "a.html").read_text()


@pytest.mark.parametrize("name", AREA_MODELS)
def test_laplace_is_near_hmc_and_says_what_it_is(name):
    fit, exact = case(name).fit(method="laplace"), fitted(name)
    ours, theirs = (ph.summarize(f.posterior) for f in (fit, exact))
    assert ((ours - theirs).abs().div(theirs["upper"] - theirs["lower"], axis=0) < 0.25).all(axis=None)
    assert repr(fit).count("Laplace approximation") == 2 and "checks passed" not in repr(fit)
    assert ph.compare({"a": fit, "b": exact})["method"].to_dict() == {"a": "laplace", "b": "hmc"}


@pytest.mark.slow
@pytest.mark.parametrize("name", AREA_MODELS[:-1])
@pytest.mark.parametrize("errors", ["normal", "t"])
def test_options_add_and_pass_under_defaults(name, errors):
    fit = nested(name, errors).fit()
    assert fit.diagnostics.ok and ("nu" in fit.posterior) == (errors == "t") and np.isfinite(fit.loo().elpd)
    assert next(iter(fit.record.stan_source)) == f"{name}.stan"


@pytest.mark.slow
def test_hsar_robust_is_hsar_with_t_errors():
    fit = awkward("hsar_robust").but(model=ph.zoo.HSAR(errors="t")).fit()
    assert np.abs(np.concatenate(list(z_scores(fit, fitted("hsar_robust"))))).max() < 4.5


@pytest.mark.parametrize("method", ["laplace", pytest.param("hmc", marks=pytest.mark.slow)])
def test_a_prior_far_from_the_data_is_named_and_its_dominant_mode_found(method):
    market = ph.simulate.market(sales=2000, areas=50, sale_terms=0, area_terms=0, seed=1)
    priors = {"intercept": ph.priors.Normal(0, 1)}
    with pytest.warns(ph.DataWarning, match=r"contradict the prior Normal\(0, 1\) for intercept.* near 1[12]"):
        fit = ph.fit(
            "hsar", market.formula, market.sales, market.areas, area="area", priors=priors, method=method, seed=1
        )
    y, W = np.log(market.sales["price"]).groupby(market.sales["area"]), fit.regression.design.graph.toarray()
    noise, s = np.diag(fit.posterior["sigma"].mean().item() ** 2 / y.size()), np.log(market.sales["price"]).std()

    def log_density(tau, logit):
        inverse = np.linalg.inv(np.eye(50) - np.tanh(logit) * W)
        covariance = tau**2 * inverse @ inverse.T + 1 + noise
        squares = y.mean() @ np.linalg.solve(covariance, y.mean()) + np.linalg.slogdet(covariance)[1]
        return -squares / 2 + stats.t.logpdf(tau / s, 3) + np.log(tau / np.cosh(logit) ** 2)

    grid = np.meshgrid(np.geomspace(0.08, 0.4, 20), np.linspace(-1, 7, 60))
    weights = np.exp((values := np.vectorize(log_density)(*grid)) - values.max())
    found, exact = np.arctanh(fit.posterior["rho"]), np.average(grid[1], weights=weights)
    assert exact > 3 and found.mean() == pytest.approx(exact, abs=0.2 * found.std().item())
    assert fit.diagnostics.ok and "contradict" in fit.notes[0]


def test_a_prior_that_agrees_or_is_vague_is_not_named():
    priors = {"intercept": ph.priors.Normal(0, 100), "tau": ph.priors.HalfT(3, 1e5), "rho": ph.priors.Beta(4, 2)}
    assert not [note for note in awkward("hsar").sketch(priors=priors).notes if "contradict" in note]


def test_tail_ess_and_draws_that_are_not_finite_fail_the_checks():
    fit = fitted("hsar")
    tree = fit.idata.copy(deep=True)
    sigma = tree["posterior"]["sigma"].values
    for chain in sigma:  # the lowest draws come in one run a chain
        chain[:] = np.roll(chain[np.argsort(chain > np.quantile(chain, 0.05), kind="stable")], 119)
    checks = Diagnostics.of(tree, {})
    assert checks.ess > 400 > checks.ess_tail and "Tail ESS is" in repr(checks) and "ess_tail" in fit.summary()
    for value in (np.nan, np.inf):
        tree = fit.idata.copy(deep=True)
        tree["posterior"]["tau"].values[0, 0] = value
        assert Diagnostics.of(tree, {}).problems[0].startswith("Some draws of 'tau' are not finite")
    xr.testing.assert_equal(awkward("hsar").sketch().posterior, awkward("hsar").sketch().posterior)


def test_hedonic_needs_no_areas(tmp_path):
    sales = awkward("hedonic").sales.drop(columns="area")
    ph.fit("hedonic", "log(price) ~ x1", sales, method="laplace", seed=1).save(tmp_path / "a.nc")
    line = np.polyfit(sales["x1"], np.log(sales["price"]), 1)
    found = ph.load(tmp_path / "a.nc").predict(sales)["median"]
    np.testing.assert_allclose(np.log(found), np.polyval(line, sales["x1"]), atol=0.01)
    with pytest.raises(ph.InputError, match="`area` must name"):
        ph.fit("multilevel", "log(price) ~ x1", sales)
