"""Swapping in a Stan program of one's own."""

import re
from contextlib import chdir
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import cmdstanpy
import numpy as np
import pandas as pd
import pytest
from cases import FLOOD_MODELS, MODELS, awkward, case, flat, nested, sampled, z_scores
from scipy import stats

import pyhedonic as ph
from pyhedonic import own_trial
from pyhedonic.stan.program import Program

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::pyhedonic.errors.ConvergenceWarning")]


@pytest.fixture(scope="module")
def changed(tmp_path_factory):
    """The textbook HSAR with an input and two outputs more, in an awkward folder."""
    text = (
        ph.zoo.textbook("hsar")
        .read_text()
        .replace("  int<lower=0, upper=1> keep_log_lik;", "  int keep_log_lik;\n  real factor;")
    )
    text = text.replace(
        "generated quantities {",
        "generated quantities {\n  real scaled = factor * tau;\n  vector[J] gap = alpha - intercept;\n"
        "  matrix[2, 3] grid = [[1, 2, 3], [4, 5, 6]];",
    )
    path = tmp_path_factory.mktemp("my models, v2") / "my hsar.stan"
    path.write_text(text)
    return path


@cache
def own(path, **options):
    return awkward("hsar").but(model=ph.zoo.HSAR(stan_file=path, **options)).fit(data={"factor": 3})


def test_extra_variables_appear(changed):
    posterior = own(changed).posterior
    np.testing.assert_allclose(posterior["scaled"], 3 * posterior["tau"], rtol=1e-7)
    np.testing.assert_allclose(posterior["gap"], posterior["alpha"] - posterior["intercept"], atol=1e-6)
    assert posterior["gap"].dims == ("chain", "draw", "area")
    assert posterior["grid"][1, 5].values.tolist() == [[1, 2, 3], [4, 5, 6]]
    assert "scaled" in own(changed).summary().index
    assert list(changed.parent.iterdir()) == [changed]


def test_a_textbook_program_answers_as_the_stock_model_does(changed):
    fit, stock, homes = own(changed), sampled("hsar"), awkward("hsar").sales[:40]
    with pytest.raises(ph.InputError, match="same_equations=True"):
        fit.impacts()
    assert fit.loo().elpd == pytest.approx(stock.loo().elpd, abs=2)
    assert fit.loo("area").n_data_points == 32
    assert np.isnan(ph.compare({"own": fit, "stock": stock}).loc["own", "dic_marginal"])
    declared = own(changed, same_equations=True)
    np.testing.assert_allclose(declared.dic()["dic"], stock.dic()["dic"], atol=3)
    # The same draws, by Stan and by Python.
    np.testing.assert_allclose(fit.dic().to_array()[:, :2], declared.dic().to_array()[:, :2], atol=1e-3)
    ours, theirs = (f.predict(homes)[["median", "lower", "upper"]] for f in (fit, declared))
    np.testing.assert_allclose(ours, theirs, rtol=0.04)
    ours, theirs = (f.marginal_effects("x1", homes) for f in (fit, declared))
    np.testing.assert_allclose(ours["percent"], theirs["percent"], atol=1e-6)
    assert ours["value"].mean().item() == pytest.approx(theirs["value"].mean().item(), rel=0.01)


@pytest.mark.parametrize("name", MODELS)
def test_every_program_defines_the_stock_equations(name):
    """The claim is checked against log_lik and log_effects, and y_rep has the stock spread around the stock mean."""
    fit = case(name).textbook().fit(chains=1, draws=300, iter_warmup=150, sig_figs=17)  # a tau may be tiny
    claimed = replace(fit, model=replace(fit.model, same_equations=True))
    assert fit.own.has_levels and not fit.own.fault
    draws = claimed.draws_for("A test")
    np.testing.assert_allclose(
        flat(fit.idata["sample_stats"]["log_effects"]), fit.regression.log_effects(draws), atol=1e-6
    )
    ours, theirs = (f.by_sale("y_rep")() for f in (fit, claimed))
    assert (
        stats.ks_2samp(*((y - theirs.mean(axis=1, keepdims=True)).ravel()[::7] for y in (ours, theirs))).pvalue > 1e-3
    )


@pytest.mark.parametrize("name", MODELS)
def test_stock_programs_define_them_too(name):
    given = case(name) if name in FLOOD_MODELS else nested(name, "t")
    program, regression = Program.read(given.model.program, stock=True), given.regression()
    draw = own_trial._Draw(program, regression, given.call(ph.stan_data), {})
    assert "log_effects" in draw.values and "y_rep" in program.outputs
    assert not draw.stock_mismatch() and not draw.is_stale()


@pytest.fixture(scope="module")
def manual(tmp_path_factory):
    """What the manual's page leaves behind."""
    page, names = Path(__file__).parents[1] / "docs" / "own-stan.md", {"folder": tmp_path_factory.mktemp("manual")}
    with chdir(names["folder"]):
        exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), names)
    return SimpleNamespace(**names)


def test_the_manuals_edits_converge_and_mean_what_they_say(manual):
    assert all(fit.diagnostics.ok for fit in (manual.exponential, manual.logistic, manual.slopes))
    fit, sales = manual.slopes, manual.sales
    p, area = {name: flat(v) for name, v in fit.posterior.items()}, fit.regression.design.area
    X, size = np.c_[np.log(sales["living_area"]), sales["age"]], np.log(sales["living_area"].to_numpy() / 1400)
    mean = p["beta"] @ X.T + p["alpha"][:, area] + p["slope"][:, area] * size
    log_lik = stats.norm.logpdf(np.log(sales["price"].to_numpy()), mean, p["sigma"][:, None])
    at_mean = stats.norm.logpdf(np.log(sales["price"]), mean.mean(axis=0), p["sigma"].mean()).sum()
    assert fit.dic()["dic"][0] == pytest.approx(-4 * log_lik.sum(axis=1).mean() + 2 * at_mean, abs=1)
    np.testing.assert_allclose(
        fit.by_sale("log_lik", 100)().T, log_lik.reshape(4, -1, len(X))[:, ::100].reshape(40, -1), atol=1e-5
    )
    np.testing.assert_allclose(fit.predict(sales[:50])["median"], np.exp(mean[:, :50].mean(axis=0)), rtol=0.03)
    percent = 100 * np.expm1(np.log(1.1) * (p["beta"][:, :1] + p["slope"][:, area[:50]])).mean(axis=1)
    np.testing.assert_allclose(
        flat(fit.marginal_effects("living_area", sales[:50], "10%")["percent"])[:, 0], percent, atol=1e-5
    )
    np.testing.assert_allclose(fit.area_table()["slope"], p["slope"].mean(axis=0))
    assert "raw" not in fit.posterior and "level" not in fit.area_table()


def test_a_saved_program_is_never_run(manual, monkeypatch, tmp_path):
    homes, file = manual.sales[:3], manual.folder / "slopes.nc"
    pd.testing.assert_frame_equal(manual.again.predict(homes), manual.slopes.predict(homes))
    with pytest.raises(ph.InputError, match="differs from the program that was fitted"):
        ph.load(file, stan_file=manual.folder / "logistic.stan")
    monkeypatch.chdir(manual.folder)
    monkeypatch.setattr(Program, "of", lambda *_: pytest.fail("Stan was called."))
    loaded = ph.load(file)
    assert loaded.loo().elpd == pytest.approx(manual.slopes.loo().elpd) and loaded.dic().equals(manual.slopes.dic())
    with pytest.raises(ph.InputError, match="stan_file="):
        loaded.predict(homes)
    assert "is never run" in ph.report(loaded, tmp_path / "report.html").read_text()


def test_rows_in_blocks_give_what_all_at_once_do(changed, monkeypatch):
    whole = own(changed)
    monkeypatch.setattr("pyhedonic.sampling._KEPT_BY_SALE", 0)
    monkeypatch.setattr("pyhedonic.results.own._CELLS", 200_000)
    fit = own.__wrapped__(changed)
    assert "log_likelihood" not in fit.idata and len(fit.own.pieces(np.arange(280))) > 3
    np.testing.assert_allclose(fit.loo().elpd_i, whole.loo().elpd_i, atol=1e-5)
    np.testing.assert_allclose(fit.loo("area").elpd_i, whole.loo("area").elpd_i, atol=1e-4)
    np.testing.assert_allclose(fit.dic().to_array(), whole.dic().to_array(), atol=1e-3)


def test_back_tests_and_the_report(changed, tmp_path):
    given = awkward("hsar").but(model=ph.zoo.HSAR(stan_file=changed))
    result = given.call(ph.accuracy.backtest, folds=2, data={"factor": 3}, draws=200)
    assert 80 < ph.accuracy.scores(result["actual"], result).loc["all", "coverage"] < 98
    page = ph.report({"own": own(changed), "stock": sampled("hsar")}, tmp_path / "report.html").read_text()
    assert page.count("Marginal effects") == page.count(">Accuracy<") == 2


def test_a_wrong_claim_is_refused(manual):
    with pytest.raises(ph.InputError, match="Its log_lik is not what they give"):
        manual.fit(ph.zoo.HSAR(stan_file=manual.folder / "logistic.stan", same_equations=True))


PLAIN = """
data { int N; int J; int K; int L; vector[N] y; matrix[N, K] X; array[N] int area; vector[N] x2; array[N] int kind;
       int kind_levels; }
transformed data { vector[N] spread = L ? exp(0.1 * (x2 - mean(x2))) : exp(0.1 * x2); }
parameters { real intercept; vector[K] beta; vector[J] alpha; real<lower=0> sigma; vector[kind_levels] shift; }
model {
  y ~ normal(intercept + alpha[area] + X * beta + shift[kind], sigma * spread);
  alpha ~ normal(0, 0.4);
  shift ~ normal(0, 0.01);
}
generated quantities {
  vector[N] log_lik;
  array[N] real y_rep = normal_rng(intercept + alpha[area] + X * beta + shift[kind], sigma * spread);
  for (i in 1:N) {
    log_lik[i] = normal_lpdf(y[i] | intercept + alpha[area[i]] + X[i] * beta + shift[kind[i]], sigma * spread[i]);
  }
}
"""


@pytest.fixture
def plain(tmp_path):
    (file := tmp_path / "plain.stan").write_text(PLAIN)
    given = awkward("multilevel")
    sales = given.sales.assign(kind=np.resize(["flat", "house"], len(given.sales)))
    return given.but(model=ph.zoo.Multilevel(stan_file=file, columns=["x2", "kind"]), sales=sales)


def test_no_variable_is_altered_on_a_guess(plain):
    fit = plain.fit(data={"L": 0})
    assert abs(fit.regression.moments.x_mean @ flat(fit.posterior["beta"]).mean(axis=0)) > 0.1
    np.testing.assert_array_equal(flat(fit.posterior["alpha"]).T, fit.own.parameters["alpha"])
    np.testing.assert_array_equal(flat(fit.posterior["intercept"]), fit.own.parameters["intercept"])
    assert np.isnan(fit.dic()["dic"][1]) and len(fit.predict(plain.sales[:1].drop(columns="price"))) == 1
    for change, message in (
        ({"kind": "barn"}, "has the level 'barn'"),
        ({"area": 999, "z1": 5}, "no effect for the areas 999"),
    ):
        with pytest.raises(ph.InputError, match=message):
            fit.predict(plain.sales[:2].assign(**change))
    with pytest.raises(ph.InputError, match="Add `real log_prior`"):
        fit.to_arviz(log_prior=True)
    with pytest.raises(ph.InputError, match="Declare `int prior_only`"):
        plain.fit(data={"L": 0}, prior_only=True)


def test_a_program_that_reads_other_rows_has_criteria_and_does_not_predict(plain, monkeypatch):
    whole = plain.fit(data={"L": 1})
    monkeypatch.setattr("pyhedonic.sampling._KEPT_BY_SALE", 0)
    monkeypatch.setattr("pyhedonic.results.own._CELLS", 200_000)
    fit = plain.fit(data={"L": 1})
    np.testing.assert_allclose(fit.loo().elpd_i, whole.loo().elpd_i, atol=1e-5)
    with pytest.raises(ph.InputError, match="depends on the other rows"):
        fit.predict(plain.sales[:5])


def test_a_log_lik_that_an_edit_left_stale_is_not_used(tmp_path):
    text = ph.zoo.textbook("hedonic").read_text()
    (file := tmp_path / "stale.stan").write_text(
        text.replace("normal_id_glm(X, alpha[area], beta, sigma)", "logistic(X * beta + alpha[area], sigma)")
    )
    with pytest.warns(ph.DataWarning, match="still the stock one"):
        fit = awkward("hedonic").but(model=ph.zoo.Hedonic(stan_file=file)).fit()
    for ask in (fit.loo, fit.dic, lambda: fit.predict(awkward("hedonic").sales)):
        with pytest.raises(ph.InputError, match="would be wrong"):
            ask()


def test_a_program_gets_what_it_declares(changed):
    given = awkward("hsar")
    plain, fast = given.textbook().call(ph.stan_data), given.call(ph.stan_data)
    np.testing.assert_allclose(plain["y"], np.log(given.sales["price"]))
    np.testing.assert_allclose(plain["X"], given.sales[["x1", "x2"]] - given.sales[["x1", "x2"]].mean(), atol=1e-12)
    assert plain["area"].tolist() == given.sales["area"].tolist()
    np.testing.assert_allclose(fast["X"], given.sales[["x1", "x2"]])
    assert "within" not in plain and "eigenvalues" not in fast
    with pytest.raises(ph.InputError, match="declares 'factor'"):
        given.but(model=ph.zoo.HSAR(stan_file=changed)).fit()


def test_a_copy_has_the_stock_posterior_and_criteria(tmp_path):
    (copy := tmp_path / "copy.stan").write_text(ph.zoo.Multilevel().source())
    given = awkward("multilevel", smooth=True).but(formula="log(price) ~ x1 + s(x1, k=5) + s(x2, k=5) | z1")
    fit, stock = given.but(model=ph.zoo.Multilevel(stan_file=copy)).fit(), given.fit()
    assert fit.diagnostics.ok and max(np.abs(z).max() for z in z_scores(fit, stock)) < 4.5
    np.testing.assert_allclose(fit.dic()["dic"][:2], stock.dic()["dic"][:2], atol=3)


def test_plain_cmdstanpy_runs_the_source_and_gets_the_reported_parameters(tmp_path):
    (file := tmp_path / "hsar.stan").write_text(source := ph.zoo.HSAR().source())
    assert "#include" not in source and "mu = X * beta + alpha[area]" in source
    plain = cmdstanpy.CmdStanModel(exe_file=Program.read(file).executable())
    found = plain.sample(awkward("hsar").call(ph.stan_data), seed=1, show_progress=False).stan_variables()
    for name, ours in sampled("hsar").posterior.items():
        assert np.abs((found[name].mean(axis=0) - flat(ours).mean(axis=0)) / flat(ours).std(axis=0)).max() < 0.15, name


@pytest.mark.parametrize("given, option", [(nested("hsar"), "nested areas"), (nested("hsar", "t"), "Student-t errors")])
def test_an_option_that_a_program_lacks_is_refused(given, option):
    with pytest.raises(ph.InputError, match=f"cannot fit {option}"):
        given.textbook().fit()
