"""Swapping in a Stan program of one's own."""

from functools import cache

import cmdstanpy
import numpy as np
import pytest
from cases import awkward, flat, nested, sampled

import pyhedonic as ph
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


def test_stock_equations_are_not_assumed(changed):
    fit = own(changed)
    for ask in (fit.dic, fit.impacts, lambda: fit.predict(awkward("hsar").sales)):
        with pytest.raises(ph.InputError, match="same_equations=True"):
            ask()
    assert fit.loo().elpd == pytest.approx(sampled("hsar").loo().elpd, abs=2)
    assert fit.loo("area").n_data_points == 32
    assert np.isnan(ph.compare({"own": fit, "stock": sampled("hsar")}).loc["own", "dic_marginal"])
    declared = own(changed, same_equations=True)
    np.testing.assert_allclose(declared.dic()["dic"], sampled("hsar").dic()["dic"], atol=3)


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


def test_a_copy_of_a_fast_program_runs_with_standard_adaptation(tmp_path):
    copy = tmp_path / "copy.stan"
    copy.write_text(ph.zoo.Multilevel().source())
    fit = awkward("multilevel").but(model=ph.zoo.Multilevel(stan_file=copy)).fit()
    assert "metric" not in fit.record.sampler
    assert fit.posterior["tau"].mean().item() == pytest.approx(
        sampled("multilevel").posterior["tau"].mean().item(), abs=0.01
    )
    with pytest.raises(ph.InputError, match="With no log_lik"):
        fit.loo()


def test_plain_cmdstanpy_runs_the_source_and_gets_the_reported_parameters(tmp_path):
    (file := tmp_path / "hsar.stan").write_text(source := ph.zoo.HSAR().source())
    assert "#include" not in source and "y ~ sales(X * beta + alpha[area]" in source
    plain = cmdstanpy.CmdStanModel(exe_file=Program.read(file).executable())
    found = plain.sample(awkward("hsar").call(ph.stan_data), seed=1, show_progress=False).stan_variables()
    for name, ours in sampled("hsar").posterior.items():
        assert np.abs((found[name].mean(axis=0) - flat(ours).mean(axis=0)) / flat(ours).std(axis=0)).max() < 0.15, name


@pytest.mark.parametrize("given, option", [(nested("hsar"), "nested areas"), (nested("hsar", "t"), "Student-t errors")])
def test_an_option_that_a_program_lacks_is_refused(given, option):
    with pytest.raises(ph.InputError, match=f"cannot fit {option}"):
        given.textbook().fit()
