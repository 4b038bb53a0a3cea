"""The marginal route and reruns, and the hard corners that they serve."""

from functools import partial

import numpy as np
import pytest
import xarray as xr
from cases import SPATIAL, awkward, sampled, z_scores
from dense import Dense
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import pyhedonic as ph
from pyhedonic.algebra import lookup
from pyhedonic.regressions import marginal
from pyhedonic.regressions.area import AreaRegression
from pyhedonic.stan import tuning


def program(fit):
    return next(iter(fit.record.stan_source))


@pytest.fixture
def always_marginal(monkeypatch):
    monkeypatch.setattr(AreaRegression, "route", lambda regression, **_: regression.marginal_route())


@pytest.mark.slow
@pytest.mark.parametrize("name, smooth", [*((name, False) for name in SPATIAL), ("hsar", True)])
def test_both_routes_give_one_posterior(name, smooth, request):
    own = sampled(name, smooth)
    request.getfixturevalue("always_marginal")
    integrated = awkward(name, smooth=smooth).fit()
    assert (program(own), program(integrated)) == (f"{name}.stan", "spatial_marginal.stan")
    assert integrated.diagnostics.ok and set(integrated.posterior) == set(own.posterior)
    assert np.abs(np.concatenate(list(z_scores(integrated, own)))).max() < 4.5


@pytest.mark.parametrize("name", SPATIAL)
def test_effects_are_drawn_from_the_dense_conditional(name):
    few = awkward(name, areas=9)
    dense, regression, count = Dense(few), few.regression(), 20_000
    p = {
        "beta": np.array([0.1, -0.2]),
        "gamma": np.array([0.3]),
        "intercept": 11.0,
        "sigma": 0.3,
        "tau": 0.2,
        "rho": 0.8,
    }
    p |= {"theta": np.array([-0.1])} if name == "hsdm" else {}
    (mean, covariance), (expected, spread) = dense.effects(p), dense.sales(p)
    gain = np.linalg.solve(spread, covariance[dense.area]).T
    mean, covariance = mean + gain @ (dense.y - expected), covariance - gain @ covariance[dense.area]

    shift = dense.X.mean(axis=0) @ p["beta"]
    coef = np.tile(np.r_[p["beta"], p["gamma"], p.get("theta", []), p["intercept"] + shift][:, None], count)
    # Every other draw has other variances, which must not leak into its neighbours in the batch.
    sigma, tau, rho = (np.tile([p[key], 0.5], count // 2) for key in ("sigma", "tau", "rho"))
    effects = regression.collapsed.draw(coef, sigma, [tau / sigma], rho, np.random.default_rng(0))
    alpha = regression.collapsed.alpha(coef, effects)[:, ::2] - shift
    z = np.linalg.solve(np.linalg.cholesky(covariance), alpha - mean[:, None])
    np.testing.assert_allclose(z.mean(axis=1), 0, atol=0.04)
    np.testing.assert_allclose(np.cov(z), np.eye(9), atol=0.05)


@given(st.floats(-3, 3), st.floats(0.05, 2), st.floats(-5, 5))
def test_a_table_follows_a_smooth_function(centre, bend, x):
    axes = [lookup.Axis(-8, 8, centre, bend, 0.19)] * 2
    table = lookup.table(lambda a, b: np.array([np.logaddexp(0, a / 2) * (b + 20)]), axes)
    assert lookup.look_up(np.array([[x, -x]]), table, axes) == pytest.approx(
        np.logaddexp(0, x / 2) * (20 - x), abs=1e-3
    )


def test_an_inaccurate_table_is_refined_or_not_used(monkeypatch):
    regression = awkward("hsar", areas=9).regression()
    usual = regression.marginal_route().inputs["cells"]
    monkeypatch.setattr(marginal, "_CELL_WIDTHS", (0.9, 0.19))
    monkeypatch.setattr(marginal, "_TOLERANCE", 0.003)
    assert regression.marginal_route().inputs["cells"] == usual
    monkeypatch.setattr(marginal, "_CELL_WIDTHS", (0.9,))
    assert regression.marginal_route() is None


@pytest.mark.slow
def test_many_sales_in_few_areas_give_the_posterior_of_the_area_means():
    """With sigma all but known and the means all but exact, tau and rho have a two-dimensional integral."""
    market = ph.simulate.market(sales=400_000, areas=5, sale_terms=0, area_terms=0, seed=1)
    fit = ph.fit("hsar", market.formula, market.sales, market.areas, area="area", seed=1)
    y, W = np.log(market.sales["price"]), fit.regression.design.graph.toarray()
    means, s = y.groupby(market.sales["area"]).mean() - y.mean(), y.std()

    def density(tau, rho):
        inverse = np.linalg.inv(np.eye(5) - rho * W)
        covariance = tau**2 * inverse @ inverse.T + (2.5 * s) ** 2
        return stats.multivariate_normal.pdf(means, cov=covariance) * stats.t.pdf(tau / s, 3) * tau

    grid = np.meshgrid(np.geomspace(0.01, 3, 40), np.linspace(-0.99, 0.99, 100))
    weights = np.vectorize(density)(*grid)
    for name, values in zip(("tau", "rho"), grid, strict=True):
        found = fit.posterior[name]
        assert found.mean() == pytest.approx(np.average(values, weights=weights), abs=0.1 * found.std().item())


CORNERS = {
    "rho near 1": {"sales": 2600, "rho": 0.99},
    "tau near 0": {"sales": 2600, "tau": 0.001},
    "mostly empty": {"sales": 300, "empty": 0.8},
    "one sale an area": {"sales": 200},
}


@pytest.mark.slow
@pytest.mark.parametrize("corner", CORNERS)
@pytest.mark.parametrize("name", ["multilevel", "hsar", "hcar"])
def test_hard_corners_pass_under_defaults(name, corner):
    market = ph.simulate.market(areas=200, seed=1, **CORNERS[corner])
    assert ph.fit(name, market.formula, market.sales, market.areas, area="area", seed=1).diagnostics.ok


@pytest.mark.slow
def test_a_marginal_fit_repeats_whatever_the_cores_and_survives_saving(always_marginal, monkeypatch, tmp_path):
    fit = awkward("hsdm", areas=9).fit()
    assert program(fit) == "spatial_marginal.stan" and "Sampled by spatial_marginal.stan" in repr(fit)
    monkeypatch.setenv("PYHEDONIC_CORES", "1")
    xr.testing.assert_equal(awkward("hsdm", areas=9).fit().posterior, fit.posterior)
    fit.save(tmp_path / "fit.nc")
    xr.testing.assert_allclose(ph.load(tmp_path / "fit.nc").dic(), fit.dic())


@pytest.mark.slow
def test_reruns_are_noted_and_can_be_replayed(monkeypatch, capfd):
    market = ph.simulate.market(sales=3000, areas=60, seed=1)
    fit = partial(ph.fit, "hsar", market.formula, market.sales, market.areas, area="area", seed=1)
    first = fit()
    assert first.record.sampler["n_steps"] == first.idata["sample_stats"]["n_steps"].max()
    xr.testing.assert_equal(fit(**first.record.sampler).posterior, first.posterior)
    monkeypatch.setattr("pyhedonic.results.diagnostics.R_HAT_LIMIT", 1.00001)
    for options in ({}, {"draws": 1200}):
        with pytest.warns(ph.ConvergenceWarning):
            once, twice = fit(**options).notes
        assert "thin=2" in once and "thin=4" in twice and capfd.readouterr().err.count("sampling again") == 2
    monkeypatch.setattr("pyhedonic.sampling._SMALL_WORK", 0)
    with pytest.warns(ph.ConvergenceWarning, match="Not sampled again"):
        assert "thin=2" in fit().notes[0]


@pytest.mark.slow
@pytest.mark.parametrize("step_size, diverges", [(1.6, False), (5.0, True)])
def test_static_steps_that_are_too_large_give_way_to_nuts(step_size, diverges, monkeypatch):
    static = tuning.static
    monkeypatch.setattr(tuning, "static", lambda *a, **k: static(*a, **k) | {"step_size": step_size, "n_steps": 2})
    market = ph.simulate.market(sales=3000, areas=60, seed=1)
    fit = ph.fit("hsar", market.formula, market.sales, market.areas, area="area", seed=1, marginal=False)
    (note,) = fit.notes
    assert fit.diagnostics.ok and "adapt_delta=0.97" in note and (", 0 divergences" not in note) == diverges
    assert fit.idata["sample_stats"]["tree_depth"].min() > 0


@pytest.mark.slow
def test_static_hmc_honours_the_console_and_a_timeout(capfd):
    static = partial(awkward("hsar").fit, n_steps=6, step_size=0.3, chains=1)
    assert static(show_console=True).record.sampler.keys() == {"n_steps", "step_size", "iter_warmup", "inits"}
    assert "Chain [1] Iteration:" in capfd.readouterr().out
    with pytest.raises(ph.StanError, match=r"took over 0\.2 seconds"):
        static(thin=1000, timeout=0.2)


@pytest.mark.parametrize("options", [{}, {"step_size": 0}, {"step_size": 0.3, "adapt_delta": 0.9}, {"thin": None}])
def test_static_hmc_refuses_what_it_cannot_use(options):
    with pytest.raises(ph.InputError, match="Static HMC cannot take"):
        awkward("hsar").fit(n_steps=5, **options)


@pytest.mark.slow
@pytest.mark.parametrize("model, options", [("hsar_robust", {}), ("hsar", {"marginal": False})])
def test_a_hopeless_fit_stops_with_the_reason(model, options):
    market = ph.simulate.market(areas=300, sales=400, tau=0.02, seed=1)
    with pytest.warns(ph.ConvergenceWarning, match="cannot tell the area effects from the noise"):
        fit = ph.fit(model, market.formula, market.sales, market.areas, area="area", seed=1, **options)
    assert program(fit) == "hsar.stan" and not any("Sampled again" in note for note in fit.record.notes)


def test_data_is_only_for_ones_own_program():
    with pytest.raises(ph.InputError, match="'keep_alpha', but is for a program of your own"):
        awkward("hsar").fit(data={"keep_alpha": 0})
