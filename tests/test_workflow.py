"""ArviZ as people type it, and draws from the priors."""

import arviz as az
import arviz_plots
import arviz_stats
import numpy as np
import pytest
from cases import MODELS, awkward, case, draw_of, fitted, flat, nested
from dense import Dense
from scipy import stats

import pyhedonic as ph

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


@pytest.mark.parametrize(
    "made",
    [fitted, lambda name: awkward(name).sketch(), pytest.param(lambda name: case(name).fit(), marks=pytest.mark.stan)],
)
def test_the_usual_calls(made):
    fits = {name: made(name) for name in ("hsar", "hedonic")}
    trees = {name: fit.to_arviz(log_prior=True) for name, fit in fits.items()}
    fit, tree = fits["hsar"], trees["hsar"]
    assert float(az.summary(tree).loc["rho", "mean"]) == pytest.approx(fit.summary().loc["rho", "mean"], abs=0.01)
    az.plot_trace(tree, var_names=["rho", "beta"])
    arviz_plots.plot_trace_dist(tree, var_names=["rho", "beta"])
    result = az.loo(tree)
    assert (result.elpd if hasattr(result, "elpd") else result.elpd_loo) == pytest.approx(fit.loo().elpd, abs=3)
    assert list(az.compare(trees).index) == sorted(fits, key=lambda name: -fits[name].loo().elpd)
    assert arviz_stats.psense_summary(tree, var_names=["sigma"]).loc["sigma", "prior"] < 0.05


def test_power_scaling_finds_a_prior_that_matters():
    fit = awkward("hsar").sketch(priors={"sigma": ph.priors.HalfT(300, 0.03)})
    assert arviz_stats.psense_summary(fit.to_arviz(log_prior=True), var_names=["sigma"]).loc["sigma", "prior"] > 0.2


def test_a_summary_works_out_nothing_by_sale(monkeypatch):
    monkeypatch.setattr("pyhedonic.results.predict.by_sale", lambda *_: pytest.fail("It did."))
    assert "rho" in az.summary(fitted("hsar").to_arviz(posterior_predictive=True)).index


@pytest.mark.parametrize("name", ["hedonic", "hsdm", "hcar", "mesf", "hsar_robust"])
def test_log_prior_is_the_dense_one(name):
    fit, dense = fitted(name), Dense(case(name))
    group = fit.to_arviz(log_prior=True)["log_prior"]
    ours = sum(flat(group[name]).reshape(1000, -1).sum(axis=1) for name in group.data_vars)
    assert np.ptp([ours[k] - dense.prior(draw_of(fit, 0, k)) for k in range(5)]) < 1e-8


@pytest.mark.parametrize(
    "given", [*(case(name, smooth=True) for name in MODELS), nested("hsem")], ids=[*MODELS, "nested"]
)
def test_prior_draws_follow_the_priors(given):
    fit, dense = given.fit(prior_only=True, chains=1, draws=300), Dense(given)
    for name, values in fit.regression.prior_arguments(fit.draws_for("A test")).items():
        prior = ph.priors.listed(fit.regression.priors, name)[0]
        family, values = prior.distribution, np.atleast_2d(values)[0]
        below = family.cdf(1 if name == "nu" else 0 if isinstance(prior, ph.priors.HalfT) else -np.inf)
        assert stats.kstest((family.cdf(values) - below) / (1 - below), "uniform").pvalue > 1e-4, name
    if "tau" in fit.posterior:
        draws = [draw_of(fit, 0, k) for k in range(40)]
        z = [np.linalg.solve(np.linalg.cholesky((m := dense.effects(p))[1]), p["alpha"] - m[0]) for p in draws]
        assert stats.kstest(np.ravel(z), "norm").pvalue > 1e-3


def test_a_prior_only_fit_is_an_ordinary_one_that_says_so(tmp_path):
    given = awkward("hsar")
    given.fit(prior_only=True, draws=100).save(tmp_path / "prior.nc")
    fit = ph.load(tmp_path / "prior.nc")
    assert "from the priors alone" in repr(fit) and fit.diagnostics.ok
    ratio = fit.predict(given.sales).eval("upper / lower") / fitted("hsar").predict(given.sales).eval("upper / lower")
    assert ratio.min() > 10
    assert ph.plots.predictive_check(fit).axes[0].get_legend().texts[1].get_text() == "simulated from the priors"
    arviz_plots.plot_ppc_dist(fit.to_arviz(posterior_predictive=True), group="prior_predictive", num_samples=5)
    for ask in (fit.loo, fit.dic):
        with pytest.raises(ph.InputError, match="prior_only=True"):
            ask()
