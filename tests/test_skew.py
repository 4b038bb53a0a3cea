"""Skewed Student-t errors."""

import numpy as np
import pytest
from cases import composed, draw_of, flat
from dense import Dense
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate

import pyhedonic as ph
from pyhedonic.algebra import skew_t


@given(st.floats(1.5, 30), st.floats(-1.2, 1.2), st.floats(-4, 4))
def test_the_density_the_distribution_function_and_the_draws_agree(nu, skew, x):
    shape = {"sigma": 0.5, "nu": nu, "skew": skew}
    below = integrate.quad(lambda r: np.exp(skew_t.log_density(np.array([r]), shape))[0], 0, x)[0] + 0.5
    assert skew_t.cdf(x / 0.5, shape) == pytest.approx(below, abs=1e-7)
    errors = 0.5 * skew_t.from_t(np.random.default_rng(0).standard_t(nu, 40_000), shape)
    assert np.mean(errors < x) == pytest.approx(below, abs=0.01)


def test_the_likelihood_is_the_dense_one():
    given = composed("multilevel", "skew-t")
    fit = given.sketch()
    ours = fit.to_arviz()["log_likelihood"]["y"].to_numpy()[1, 7]
    np.testing.assert_allclose(ours, Dense(given).pointwise(draw_of(fit, 1, 7)), atol=1e-8)


@pytest.fixture(scope="module")
def market():
    model = ph.zoo.Multilevel(errors="skew-t", noise="x1")
    return model, ph.simulate.market(model, sales=4000, areas=80, skew=-0.6, nu=5, noise_beta=0.3, seed=1)


def test_skew_is_recovered_and_quantiles_are_those_of_the_draws(market):
    model, made = market
    fit = ph.fit(model, made.formula, made.sales, made.areas, area="area", method="laplace", seed=1)
    for name in ("skew", "nu", "sigma"):
        assert abs(flat(fit.posterior[name]).mean() - made.truth[name]) < 3 * flat(fit.posterior[name]).std()
    rows = made.sales[:3].assign(area=[1, 2, 999], z1=0.0, z2=0.0)
    rows[["z1", "z2"]] = made.areas.set_index("area")[["z1", "z2"]].reindex(rows["area"]).fillna(0).to_numpy()
    found = fit.predict(rows, prob=0.8)
    drawn = np.concatenate([flat(fit.predict_draws(rows, seed=seed)) for seed in range(40)])
    np.testing.assert_allclose(
        found[["median", "lower", "upper"]], np.quantile(drawn, [0.5, 0.1, 0.9], axis=0).T, rtol=0.015
    )
    assert "mean" not in found and found.iloc[[1]].equals(fit.predict(rows[1:2], prob=0.8))


@pytest.mark.stan
def test_laplace_is_near_hmc(market):
    model, made = market
    exact, quick = (
        ph.fit(model, made.formula, made.sales, made.areas, area="area", method=m, seed=1) for m in ("hmc", "laplace")
    )
    assert exact.diagnostics.ok and not exact.record.notes
    a, b = (fit.summary(["beta", "sigma", "nu", "skew", "tau", "noise_beta"]) for fit in (exact, quick))
    assert ((a["mean"] - b["mean"]).abs() / a["sd"]).max() < 0.5 and (b["sd"] / a["sd"]).between(0.7, 1.3).all()
