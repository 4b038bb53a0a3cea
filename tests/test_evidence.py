"""Bayes factors for flood discounts, and what is said of a discount that the sales do not support."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from cases import coast, fitted, flat, flooded
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import pyhedonic as ph
from pyhedonic.algebra.evidence import Evidence, log_orthant

BANDS = ["lot_wet", "road_wet"]


@given(st.integers(0, 999), st.integers(1, 4))
def test_orthant_integrals_match_the_normal_cdf(seed, size):
    rng = np.random.default_rng(seed)
    root, mean = rng.normal(size=(size + 3, size)), rng.normal(size=size)
    precision, positive = root.T @ root, np.r_[True, rng.random(size - 1) < 0.7]
    covariance = np.linalg.inv(precision)
    whole = -stats.multivariate_normal(mean, covariance).logpdf(0 * mean)
    own = covariance[np.ix_(positive, positive)]
    share = stats.multivariate_normal(-mean[positive], own, seed=0).cdf(0 * mean[positive])
    if share > 1e-3:
        found = log_orthant(precision[None], (precision @ mean)[None], positive)
        assert found == pytest.approx(whole + np.log(share), abs=1e-9 if positive.sum() == 1 else 0.04)


def test_a_loss_is_supported_by_the_bands_that_make_most_of_it():
    # A clear discount, a clear lack of one, a band of which nothing is known, and two that always flood together.
    precision = np.diag([1e4, 1e6, 1e-3, 1e3, 1e3])
    precision[3, 4] = precision[4, 3] = 999.9
    found = Evidence(precision[None], (precision @ [0.05, 0, 0, 0.1, 0.1])[None], only_discounts=True)
    assert [np.flatnonzero(marks).tolist() for marks in found.supported_sets] == [[0], [3, 4]]
    assert found.bayes_factor(np.array([True, True, False, False, False])) < 100
    cases = {
        (5, 1, 0, 0, 0): True, (0.01, 0, 5, 0, 0): False, (0, 1, 0, 0, 0): False, (0, 0, 1, 2, 2): True,
        (0, 0, 0, 2, 0): False, (0, 0, 9, 2, 2): False, (0, 0, 0, 0, 0): True,
    }  # fmt: skip
    assert found.supports(np.array(list(cases))).tolist() == list(cases.values())


def weak_market():
    rng = np.random.default_rng(3)
    area, x, lot = np.arange(160) % 8, rng.normal(size=160), rng.normal(0, 0.7, 160).clip(0, 1)
    road = (0.6 * lot + rng.uniform(0, 0.6, 8)[area] + rng.normal(-0.1, 0.2, 160)).clip(0, 1)
    price = (200 + 15 * x + rng.normal(0, 15, 8)[area]) * np.exp(-0.17 * lot) + rng.normal(0, 20, 160)
    return pd.DataFrame({"price": price, "x": x, "area": area, "lot_wet": lot, "road_wet": road})


def log_marginal_likelihood(sales, fit, signs, count=30_000):
    """By importance sampling, from the equations. A band's sign is 1 for a discount, 0 for none, and -1 for either."""
    rng, log = np.random.default_rng(0), fit.model.log
    y = np.log(sales["price"].to_numpy()) if log else sales["price"].to_numpy()
    s, x = y.std(ddof=1), sales["x"].to_numpy() - sales["x"].mean()
    size, impact, weight = rng.gamma(7, 1 / 7, count), np.zeros((count, len(y))), np.zeros(count)
    rates = rng.normal(7, 1, (2, count, 1))
    for band, sign in zip(BANDS, signs, strict=True):
        if sign:
            proposal = stats.expon(0, 0.1) if sign > 0 else stats.laplace(0, 0.1)
            prior = stats.expon if fit.model.only_discounts else stats.halfnorm if sign > 0 else stats.norm
            gamma, (a, b) = proposal.rvs(count, random_state=rng), rng.gamma(7, 1 / rates)
            weight += prior.logpdf(gamma, 0, size) - proposal.logpdf(gamma)
            impact += gamma[:, None] * (1 - (1 - sales[band].to_numpy() ** a) ** b)
    scales = []
    for name in ("sigma", "tau"):  # the fit only says where to look
        logs = np.log(flat(fit.posterior[name]))
        proposal = stats.lognorm(1.4 * logs.std(), scale=np.exp(logs.mean()))
        scales.append(proposal.rvs(count, random_state=rng))
        weight += stats.t.logpdf(scales[-1], 3, 0, s) - proposal.logpdf(scales[-1])
    # The priors are stated at the average discount.
    sigma, tau, impact = *scales, impact - impact.mean(axis=1, keepdims=True)
    d = np.ones_like(impact) if log else np.exp(-impact)
    residual = y + impact - y.mean() if log else y - d * y.mean()
    columns = np.c_[np.ones(len(y)), x / x.std(ddof=1), np.eye(8)[sales["area"]]]
    sd = np.c_[np.full((count, 2), 2.5 * s), np.outer(tau, np.ones(8))] / sigma[:, None]
    gram = (d**2 @ np.einsum("ia,ib->iab", columns, columns).reshape(len(y), -1)).reshape(count, 10, 10)
    inner, score = np.eye(10) + gram * sd[:, None] * sd[..., None], (d * residual) @ columns * sd
    squares = np.sum(residual**2, axis=1) - np.sum(score * np.linalg.solve(inner, score[..., None])[..., 0], axis=1)
    return special.logsumexp(weight - len(y) * np.log(sigma) - (np.linalg.slogdet(inner)[1] + squares / sigma**2) / 2)


@pytest.mark.stan
@pytest.mark.parametrize("response", ["price", "log(price)"])
@pytest.mark.parametrize("name", ["flood", "flood_free"])
def test_bayes_factors_match_brute_force(name, response):
    sales, other = weak_market(), 1 if name == "flood" else -1
    fit = ph.fit(ph.zoo.named(name)(exposure=BANDS), f"{response} ~ x", sales, area="area", seed=1)
    pairs = [((1, other), (0, other)), ((other, 1), (other, 0)), ((1, 1), (0, 0))]
    expected = np.exp([-np.diff([log_marginal_likelihood(sales, fit, s) for s in pair])[0] for pair in pairs])
    found = ph.flood.evidence(fit)
    assert expected.min() < 1 and expected.max() > 3
    np.testing.assert_allclose(found["bayes_factor"], expected[:2], rtol=0.2)
    # This one is in the thousands, where the manual promises only the order of magnitude.
    assert 0.5 < found["all_bands"].iloc[0] / expected[2] < 2


@cache
def shuffled(log):
    given = flooded("flood")
    sales = given.sales.assign(**{band: np.random.default_rng(1).permutation(given.sales[band]) for band in BANDS})
    formula = given.formula.replace("price_per_sqft", "log(price_per_sqft)") if log else given.formula
    return given.but(sales=sales, formula=formula).fit()


@pytest.mark.stan
@pytest.mark.parametrize("log", [False, True])
def test_shuffled_exposure_gets_upper_bounds_alone(log, tmp_path):
    shuffled(log).save(tmp_path / "fit.nc")
    fit = ph.load(tmp_path / "fit.nc")
    assert ph.flood.evidence(fit).equals(ph.flood.evidence(shuffled(log)))
    assert not ph.flood.evidence(fit)["supported"].any() and "only upper bounds" in repr(fit)
    gamma = fit.summary("gamma")
    assert gamma["mean"].isna().all() and (gamma["lower"] == 0).all()
    np.testing.assert_allclose(gamma["upper"], np.quantile(flat(fit.posterior["gamma"]), 0.95, axis=0))
    results = [
        ph.flood.losses(fit)["loss"] / 1e6,
        ph.flood.losses(fit, by="tract")[["loss", "discount"]],
        ph.flood.losses(fit, scenario=[0.2, 1], probabilities=[0.1, 0.01]),
        ph.flood.lot_and_surroundings(fit)["loss"],
        ph.flood.yearly_losses(fit, coast().properties, property_id="parcel")["loss"],
        ph.flood.curves(fit, [0.5, 1])["discount"],
    ]
    for table in map(ph.summarize, results):
        assert table["median"].isna().all() and (table["lower"] == 0).all() and (table["upper"] > 0).all()
    assert ph.summarize(ph.flood.losses(fit)["value"])["median"].notna().all()
    each, wet = ph.flood.property_losses(fit), fit.regression.exposure.any(axis=1)
    assert each["loss"][wet].isna().all() and (each["loss_lower"] == 0).all() and each["value"].notna().all()
    assert not np.isfinite(ph.plots.flood_curves(fit).axes[0].lines[0].get_ydata()).any()
    assert ph.tables.journal(fit).loc["\N{GREEK SMALL LETTER GAMMA}, lot_wet"].str[:1].tolist() == ["", "<"]
    assert "do not support one" in ph.report(fit, tmp_path / "report.html").read_text()
    fit.save(tmp_path / "shared.nc", sales=False)
    homes = coast().sales
    pd.testing.assert_frame_equal(
        ph.flood.property_losses(ph.load(tmp_path / "shared.nc"), homes), ph.flood.property_losses(fit, homes)
    )


def test_a_true_discount_keeps_its_estimate_in_a_fit_of_an_earlier_format():
    fit = fitted("flood")
    assert (ph.flood.evidence(fit)["bayes_factor"] > 100).all()
    assert fit.summary("gamma")["mean"].notna().all() and ph.summarize(ph.flood.losses(fit))["lower"].min() > 0
    with pytest.raises(ph.InputError, match="needs a posterior"):
        ph.flood.evidence(flooded("flood").fit(prior_only=True))


@pytest.mark.stan
def test_a_band_of_0_and_1_has_one_discount_and_no_curve():
    given = flooded("flood")
    sales = given.sales.assign(lot_wet=given.sales["lot_wet"] > 0.5)
    fit = given.but(model=replace(given.model, errors="t"), formula="log(price_per_sqft) ~ coast_km", sales=sales).fit()
    assert fit.diagnostics.ok
    assert [row for row in fit.summary().index if "lot_wet" in row] == ["gamma[lot_wet]"]
    curve = ph.flood.curves(fit, [0, 0.5, 1])["discount"].sel(band="lot_wet")
    assert curve.isnull().all(("chain", "draw")).values.tolist() == [False, True, False]
    with pytest.raises(ph.InputError, match=r"'lot_wet' is 0 or 1 in every fitted sale.*0\.3"):
        ph.flood.losses(fit, scenario=0.3)
    status = fit.predict(sales.head(2).assign(lot_wet=[1, 0.3]), invalid="flag")["status"]
    assert status.iloc[1] == "lot_wet is out of range"
