"""Fast programs against textbook ones, and the shape of what a fit returns."""

import warnings

import arviz_stats as azs
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from cases import MODELS, awkward, case, fitted, flat, graph, sampled, z_scores
from dense import Dense

import pyhedonic as ph


def reference(given):
    """The textbook program, run until it passes every check: an unconverged reference would excuse anything."""
    with warnings.catch_warnings(action="ignore", category=ph.ConvergenceWarning):
        for thin, adapt_delta in ((1, 0.9), (4, 0.99), (16, 0.999)):
            fit = given.textbook().fit(data={"keep_log_lik": 0}, adapt_delta=adapt_delta, thin=thin, max_treedepth=13)
            if fit.diagnostics.ok:
                return fit
    pytest.fail(f"The reference did not converge. {fit.diagnostics}")


@pytest.mark.stan
@pytest.mark.parametrize("name, smooth", [*((name, False) for name in MODELS), ("hsar", True), ("flood", True)])
def test_a_fresh_fit_passes_agrees_with_the_saved_one_and_loads_whole(name, smooth, tmp_path):
    fit = sampled(name, smooth)
    assert fit.diagnostics.ok and dict(fit.posterior["sigma"].sizes) == {
        "chain": 4,
        "draw": fit.regression.default_draws,
    }
    assert np.abs(np.concatenate(list(z_scores(fit, fitted(name, smooth))))).max() < 4.5
    fit.save(tmp_path / "fit.nc")
    loaded, rows = ph.load(tmp_path / "fit.nc"), case(name, smooth).sales[:20]
    xr.testing.assert_equal(loaded.idata, fit.idata)
    pd.testing.assert_frame_equal(loaded.predict(rows), fit.predict(rows), rtol=1e-9)
    assert (repr(loaded), loaded.record) == (repr(fit), fit.record)


@pytest.mark.slow
@pytest.mark.parametrize("name, smooth", [*((name, False) for name in MODELS), ("hsar", True)])
def test_posterior_agrees_with_the_textbook_program(name, smooth):
    fast = sampled(name, smooth)
    assert next(iter(fast.record.stan_source)) == fast.model.program.name
    slow = reference(case(name, smooth))
    assert fast.diagnostics.ok
    z = list(z_scores(fast, slow))
    assert np.abs(np.concatenate(z)).max() < 4.5
    # A variable counts once: its elements share much of their error.
    assert np.sqrt(np.mean([np.mean(part**2) for part in z])) < 1.6


def test_labels_follow_the_formula_and_ids():
    posterior = fitted("hsdm").idata["posterior"]
    assert set(posterior.data_vars) == {"intercept", "beta", "gamma", "theta", "alpha", "sigma", "tau", "rho"}
    assert [posterior[name].dims[2] for name in ("beta", "gamma", "theta", "alpha")] == [
        "term",
        "area_term",
        "lag_term",
        "area",
    ]
    assert posterior["term"].values.tolist() == ["x1", "x2"]
    assert posterior["area"].values.tolist() == list(range(1, 41))


@pytest.mark.slow
def test_hedonic_matches_least_squares():
    import statsmodels.formula.api as smf

    given = awkward("hedonic")
    rows = given.sales.merge(given.areas.assign(z1=given.areas["z1"] - given.areas["z1"].mean()))
    ols, table = smf.ols("np.log(price) ~ x1 + x2 + z1", rows).fit(), sampled("hedonic").summary().iloc[:4]
    assert np.abs((table["mean"].to_numpy() - ols.params) / ols.bse).max() < 0.06
    np.testing.assert_allclose(table["sd"], ols.bse, rtol=0.06)


def test_summary_gives_percent_effects_and_arviz_agrees():
    fit = fitted("hslx")
    table, theirs = fit.summary(), azs.summary(fit.idata, round_to="none")
    for ours, name in (("mean", "mean"), ("sd", "sd"), ("r_hat", "r_hat"), ("ess", "ess_bulk")):
        np.testing.assert_allclose(table[ours], theirs.loc[table.index, name], rtol=2e-3)
    slope = flat(fit.posterior["beta"])[:, 0]
    assert table.loc["beta[x1]", "percent"] == pytest.approx(np.median(100 * np.expm1(slope)), rel=1e-6)
    assert table.loc["beta[x1]", "upper"] == pytest.approx(np.quantile(slope, 0.95))
    assert np.isnan(fitted("hsar").summary().loc["gamma[z1]", "percent"])
    assert "All sampler checks passed" in repr(fit) and "8 with no sale" in repr(fit)


def test_arviz_plots_take_the_tree():
    import arviz_plots as azp

    tree = fitted("hsar").to_arviz(posterior_predictive=True, thin=50)
    for collection in (
        azp.plot_trace(tree, var_names=["beta", "rho"]),
        azp.plot_forest(tree, var_names=["alpha"]),
        azp.plot_ppc_dist(tree),
    ):
        assert collection.viz["figure"].item().axes


@pytest.mark.parametrize("name", ["hsar", "hsar_robust", "flood"])
def test_per_sale_groups(name):
    fit, dense = fitted(name), Dense(case(name))
    tree = fit.to_arviz(log_likelihood=True, posterior_predictive=True)
    p = {key: v.to_numpy() for key, v in fit.posterior.isel(chain=2, draw=7).items()}
    np.testing.assert_allclose(tree["log_likelihood"]["y"][2, 7], dense.pointwise(p), rtol=1e-9)
    low, high = tree["posterior_predictive"]["y"].quantile([0.05, 0.95], ("chain", "draw")).to_numpy()
    assert 0.87 < np.mean((low < dense.y) & (dense.y < high)) < 0.97
    assert "log_likelihood" not in fit.idata


@pytest.mark.slow
def test_the_seed_fixes_the_draws_whatever_the_row_order_and_nothing_is_changed():
    given, rng = awkward("hsar"), np.random.default_rng(0)
    shuffled = given.but(
        sales=given.sales.sample(frac=1, random_state=rng), areas=given.areas.sample(frac=1, random_state=rng)
    )
    before = shuffled.sales.copy(), shuffled.areas.copy()
    xr.testing.assert_equal(shuffled.fit().posterior, sampled("hsar").posterior)
    pd.testing.assert_frame_equal(shuffled.sales, before[0])
    pd.testing.assert_frame_equal(shuffled.areas, before[1])
    assert given.options["weights"].transform == "O"
    assert not given.fit(seed=2).posterior["rho"].equals(sampled("hsar").posterior["rho"])


@pytest.mark.slow
def test_currency_and_units_change_only_their_coefficients():
    given = awkward("hsdm")
    sales = given.sales.assign(price=given.sales["price"] * 1000, x2=given.sales["x2"] * 1e4)
    changed = given.but(sales=sales, areas=given.areas.assign(z1=given.areas["z1"] + 1e3)).fit()
    posterior = changed.idata["posterior"]
    posterior["beta"].loc[{"term": "x2"}] *= 1e4
    for name in ("intercept", "alpha"):
        posterior[name].values -= np.log(1000)
    assert np.abs(np.concatenate(list(z_scores(changed, sampled("hsdm"))))).max() < 4.5


@pytest.mark.slow
def test_large_tight_responses_lose_no_digits():
    rng = np.random.default_rng(0)
    sales = pd.DataFrame({"x": rng.normal(size=500), "area": np.arange(500) % 5})
    sales["price"] = 1e6 + 1000 * sales["x"] + rng.normal(0, 0.01, 500)
    table = ph.fit("hedonic", "price ~ x", sales, area="area", seed=1).summary()
    slope, level = np.polyfit(sales["x"], sales["price"] - 1e6, 1)
    np.testing.assert_allclose(table["mean"][:2], [level + 1e6, slope], rtol=0, atol=5e-5)
    np.testing.assert_allclose(table["sd"][:2], 0.01 / np.sqrt(500), rtol=0.15)


@pytest.mark.slow
def test_priors_are_set_in_the_users_units():
    priors = {
        "beta": {"x1": ph.priors.Normal(0.5, 1e-4)},
        "tau": ph.priors.HalfT(30, 2.0),
        "rho": ph.priors.Beta(3000, 1000),
    }
    with pytest.warns(ph.DataWarning, match=r"contradict the prior Normal.* for beta\[x1\]"):
        fit = awkward("hsar").fit(priors=priors)
    assert fit.summary().loc[["beta[x1]", "rho"], "mean"].tolist() == pytest.approx([0.5, 0.5], abs=0.01)
    assert fit.priors["tau"] == priors["tau"]
    y = np.log(awkward("hsar").sales["price"])
    assert fit.priors["beta[x2]"].sd == pytest.approx(2.5 * y.std() / awkward("hsar").sales["x2"].std())


def small_market(links, sold, count=30):
    rng = np.random.default_rng(1)
    areas = pd.DataFrame({"area": list(links), "z": rng.normal(size=len(links))})
    sales = pd.DataFrame({"area": np.repeat(list(sold), count), "x": rng.normal(size=count * len(sold))})
    sales["price"] = np.exp(
        12 + 0.2 * sales["x"] + np.repeat(rng.normal(0, 0.4, len(sold)), count) + rng.normal(0, 0.1, len(sales))
    )
    return {"sales": sales, "areas": areas, "area": "area", "weights": graph(links), "seed": 1}


@pytest.mark.slow
def test_an_island_is_named_and_has_no_spillover():
    with pytest.warns(ph.DataWarning, match="Islands.*'e'"):
        fit = ph.fit(
            "hsar",
            "log(price) ~ x | z",
            **small_market({"a": "b", "b": "a", "c": "d", "d": "c", "e": ""}, "abcde"),
        )
    assert fit.diagnostics.ok
    gamma, rho = flat(fit.posterior["gamma"])[:, 0], flat(fit.posterior["rho"])
    np.testing.assert_allclose(flat(fit.impacts()["total"])[:, 0], gamma * (0.8 / (1 - rho) + 0.2), rtol=1e-6)
    assert np.abs(fit.impacts("each")["indirect"].sel(area="e")).max() < 1e-9


@pytest.mark.slow
def test_an_empty_area_stays_and_is_less_certain():
    fit = ph.fit("hsar", "log(price) ~ x", **small_market({"a": "b", "b": "ac", "c": "b"}, "ac"))
    found = fit.predict(pd.DataFrame({"area": list("abc"), "x": 0.0}))
    width = np.log(found["upper"] / found["lower"])
    assert width[1] > 1.5 * max(width[0], width[2])


@pytest.mark.slow
def test_failed_checks_are_reported_plainly():
    with pytest.warns(ph.ConvergenceWarning, match="Do not trust"):
        fit = awkward("hsar").fit(draws=40, max_treedepth=1)
    problems = " ".join(fit.diagnostics.problems)
    assert "R-hat is" in problems and "ESS is" in problems and "tree depth" in problems
    with pytest.warns(ph.ConvergenceWarning, match="diverged"):
        awkward("hsar").fit(draws=40, adapt_engaged=False, iter_warmup=0, adapt_delta=None, step_size=5.0)


def test_energy_check_has_the_right_direction():
    from dataclasses import replace

    checks = fitted("hsar").diagnostics
    energy = fitted("hsar").idata["sample_stats"]["energy"].to_numpy()
    assert checks.e_bfmi == pytest.approx(min(np.mean(np.diff(e) ** 2) / e.var() for e in energy), rel=0.01)
    assert replace(checks, e_bfmi=0.31).ok and "E-BFMI" in replace(checks, e_bfmi=0.29).problems[0]


@pytest.mark.slow
def test_progress_bars_show_on_request(capfd):
    awkward("hedonic").fit(progress=False)
    assert "chain" not in capfd.readouterr().err
    awkward("hedonic").fit(progress=True)
    assert "chain 4" in capfd.readouterr().err
