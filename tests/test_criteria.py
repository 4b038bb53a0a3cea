"""DIC, LOO, impacts and comparison, against dense algebra, ArviZ and real refits."""

import arviz_stats as azs
import numpy as np
import pytest
import xarray as xr
from cases import MODELS, awkward, case, draw_of, fitted, flat, sampled
from dense import Dense
from scipy import integrate, special, stats

import pyhedonic as ph
from pyhedonic.results import psis


def some_draws(fit, count=3):
    """A few draws of the first chain: flat for the package, and by name for the dense version."""
    draws = fit.draws_for("A test")
    return {name: values[..., :count] for name, values in draws.items()}, [draw_of(fit, 0, k) for k in range(count)]


def dense_deviances(dense, p):
    conditional = dense.pointwise(p).sum()
    return -2 * np.array(
        [conditional, conditional + dense.effects_density(p), np.nan if "nu" in p else dense.marginal(p)]
    )


@pytest.mark.parametrize("name, smooth", [*((name, False) for name in MODELS), ("hsar", True), ("flood", True)])
def test_deviances_and_dic(name, smooth):
    fit, dense = fitted(name, smooth), Dense(case(name, smooth))
    by_draw = np.array(list(fit.regression.deviances(fit.draws_for("A test")).values()))
    for k in range(4):
        np.testing.assert_allclose(by_draw[:, k], dense_deviances(dense, draw_of(fit, 0, k)), atol=0.01)
    at_means = dense_deviances(dense, {n: v.to_numpy() for n, v in fit.posterior.mean(("chain", "draw")).items()})
    found = fit.dic()
    assert found["kind"].values.tolist() == ["conditional", "complete", "marginal"]
    np.testing.assert_allclose(found["dic"], 2 * by_draw.mean(axis=1) - at_means, atol=0.01)
    np.testing.assert_allclose(found["p_d"], by_draw.mean(axis=1) - at_means, atol=0.01)


@pytest.mark.slow
def test_dic_error_matches_the_spread_over_seeds():
    runs = xr.concat([awkward("hsar").fit(seed=seed).dic() for seed in range(12)], "seed")
    ratio = runs["dic"].std("seed", ddof=1) / runs["mcse"].mean("seed")
    assert ((ratio > 0.5) & (ratio < 1.7)).all()


def held_out_sales(fit, draws):
    values = np.empty((len(fit.regression.design.y), len(draws["sigma"])))
    for job in fit.regression.held_out_sales(draws):
        rows, values[rows] = job()
    return values


def own_effect_prior(dense, p, area):
    mean, covariance = dense.effects(p)
    precision = np.linalg.inv(covariance)[area]
    return stats.norm(p["alpha"][area] - precision @ (p["alpha"] - mean) / precision[area], precision[area] ** -0.5)


def test_t_integrals_hold_at_a_draw_whose_tau_is_far_under_the_others():
    fit = case("multilevel").but(model=ph.zoo.Multilevel(errors="t")).sketch()
    draws = {name: values[..., :50].copy() for name, values in fit.draws_for("A test").items()}
    draws["alpha"][:, 0] -= fit.regression.split(draws)[0][:, 0]
    draws["tau"][0] = 1e-6
    plain = stats.t.logpdf(
        fit.regression.residuals(draws, np.arange(len(fit.regression.design.y)))[0][:, 0],
        draws["nu"][0],
        0,
        draws["sigma"][0],
    )
    np.testing.assert_allclose(held_out_sales(fit, draws)[:, 0], plain, atol=1e-3)
    by_area = np.bincount(fit.regression.design.area, plain, minlength=40)
    np.testing.assert_allclose(fit.regression.held_out_areas(draws, 0)[:, 0], by_area, atol=2e-3)


@pytest.mark.parametrize("name", ["multilevel", "hsdm", "hsem", "hcar", "mesf", "hsar_robust"])
def test_held_out_densities_integrate_the_own_effect(name):
    fit, dense = fitted(name), Dense(case(name))
    draws, p = fit.draws_for("A test"), draw_of(fit, 0, 1)
    by_sale, by_area = held_out_sales(fit, draws)[:, 1], fit.regression.held_out_areas(draws, 0)[:, 1]
    counts = np.bincount(dense.area, minlength=40)
    for area in (np.where(counts > 0, counts, 99).argmin(), counts.argmax()):
        rows, prior = np.flatnonzero(dense.area == area), own_effect_prior(dense, p, area)
        grid = prior.mean() + prior.std() * np.linspace(-9, 9, 3001)
        each = np.array([dense.pointwise(p | {"alpha": np.full(40, value)})[rows] for value in grid])

        def log_integral(log_lik, grid=grid, prior=prior):
            return np.log(integrate.trapezoid(np.exp(log_lik + prior.logpdf(grid)), grid))

        whole = log_integral(each.sum(axis=1))
        assert by_area[area] == pytest.approx(whole, abs=2e-3)
        assert by_sale[rows[0]] == pytest.approx(whole - log_integral(each[:, 1:].sum(axis=1)), abs=2e-3)


def test_nested_held_out_densities_are_exact():
    fit, dense = fitted("flood"), Dense(case("flood"))
    draws, (p, *_) = some_draws(fit)
    everything = dense.marginal(p)
    assert held_out_sales(fit, draws)[5, 0] == pytest.approx(everything - dense.marginal(p, np.arange(400) != 5))
    for depth, unit in enumerate(dense.unit):
        assert fit.regression.held_out_areas(draws, depth)[2, 0] == pytest.approx(
            everything - dense.marginal(p, unit != 2)
        )
        assert fit.loo("area", dense.levels[depth]).n_data_points == unit.max() + 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["multilevel", "hsar", "hsar_robust"])
def test_loo_agrees_with_real_refits(name):
    given, fit, dense = awkward(name), sampled(name), Dense(awkward(name))
    counts = np.bincount(dense.area)[dense.area]

    def resampled(left_out):
        posterior = given.but(sales=given.sales[~left_out]).fit(draws=5000).posterior
        mean = flat(posterior["beta"]) @ dense.X[left_out].T + flat(posterior["alpha"])[:, dense.area[left_out]]
        nu = flat(posterior["nu"])[:, None] if "nu" in posterior else np.inf
        log_lik = stats.t.logpdf(dense.y[left_out], nu, mean, flat(posterior["sigma"])[:, None]).sum(axis=1)
        return special.logsumexp(log_lik) - np.log(len(log_lik))

    by_sale, by_area = fit.loo().elpd_i, fit.loo("area").elpd_i
    for sale in (counts.argmin(), counts.argmax(), int(by_sale.argmin("sale"))):
        assert by_sale[sale].item() == pytest.approx(resampled(np.arange(len(counts)) == sale), abs=0.1)
    for area in np.unique(dense.area[counts <= 4])[:2]:
        assert by_area.sel(area=area + 1).item() == pytest.approx(resampled(dense.area == area), abs=0.15)


def test_smoothing_matches_arviz():
    rng = np.random.default_rng(0)
    log_lik = -np.square(rng.normal(size=(1, 2000, 30)) * np.geomspace(0.02, 1.2, 30) + rng.normal(size=30))
    data = xr.Dataset({"y": (("chain", "draw", "sale"), log_lik)})
    with pytest.warns(UserWarning, match="Pareto"):
        theirs = azs.loo(xr.DataTree.from_dict({"posterior": data, "log_likelihood": data}), pointwise=True, reff=0.8)
    held_out, k = psis.leave_one_out(log_lik[0].T.copy(), 0.8)
    np.testing.assert_allclose(held_out, theirs.elpd_i, atol=1e-3)
    np.testing.assert_allclose(k, theirs.pareto_k, atol=1e-3)


def test_loo_is_arvizs_own_result():
    import arviz_plots as azp

    plain = fitted("hedonic")
    theirs = azs.loo(plain.to_arviz(log_likelihood=True), pointwise=True)
    assert plain.loo().elpd == pytest.approx(theirs.elpd, abs=0.01)
    assert plain.loo().se == pytest.approx(theirs.se, rel=1 / 280)  # its releases differ by N against N - 1
    assert plain.loo().p == pytest.approx(theirs.p, abs=0.3)
    given = awkward("hsar")
    results = {"hsar": fitted("hsar").loo(), "hedonic": given.but(model="hedonic").sketch().loo()}
    assert azs.compare(results).index[0] == "hsar"
    assert azp.plot_khat(results["hsar"]).viz["figure"].item().axes
    assert 20 < results["hsar"].p < 40


@pytest.mark.parametrize("name", ["hsar", "hsdm", "hslx", "hsem", "multilevel"])
@pytest.mark.parametrize("standardised", [True, False])
def test_impacts_match_a_dense_inverse(name, standardised):
    given = awkward(name)
    fit = fitted(name) if standardised else given.sketch(row_standardize=False)
    W = given.W if standardised else given.options["weights"].full()[0]
    shares = np.bincount(given.sales["area"] - 1, minlength=40) / len(given.sales)
    results = {over: fit.impacts(over) for over in ("areas", "sales", "each")}
    assert results["areas"]["direct"].dims == ("chain", "draw", "area_term")
    for draw in (0, 100, 199):
        p = draw_of(fit, 1, draw)
        rho = p["rho"] if name in ("hsar", "hsdm") else 0
        S = np.linalg.solve(np.eye(40) - rho * W, p["gamma"] * np.eye(40) + p.get("theta", 0) * W)
        for kind, each in {
            "direct": np.diag(S),
            "total": S.sum(axis=1),
            "indirect": S.sum(axis=1) - np.diag(S),
        }.items():
            for over, expected in {"areas": each.mean(), "sales": shares @ each, "each": each}.items():
                np.testing.assert_allclose(results[over][kind][1, draw, 0], expected, rtol=1e-6, atol=1e-8)
    xr.testing.assert_allclose(fit.impacts(percent=True), 100 * np.expm1(results["areas"]))


@pytest.mark.slow
def test_compare_orders_fits_and_pairs_their_rows():
    given = awkward("hsar")
    shuffled = given.but(model="multilevel", sales=given.sales.sample(frac=1, random_state=1).reset_index(drop=True))
    fits = {"hedonic": given.but(model="hedonic").fit(), "hsar": sampled("hsar"), "shuffled": shuffled.fit()}
    table = ph.compare(fits)
    assert table.index[-1] == "hedonic" and table["elpd_diff"].iloc[0] == 0
    gap = fits[table.index[0]].loo().elpd - fits["hedonic"].loo().elpd
    assert table.loc["hedonic", "elpd_diff"] == pytest.approx(gap)
    assert table["elpd_diff_se"].iloc[1] < 0.3 * table["elpd_se"].iloc[1]
    assert table.loc["hsar", "dic_marginal"] == fits["hsar"].dic()["dic"].sel(kind="marginal")
    assert table["dic_complete_diff"].isna().tolist() == [False, False, True]
    assert ph.compare(fits, by="area").loc["hsar", "elpd_loo"] == pytest.approx(fits["hsar"].loo("area").elpd)


@pytest.mark.slow
def test_compare_adds_the_jacobian_or_refuses():
    given = awkward("multilevel")
    fits = {"ln": sampled("multilevel"), "lg": given.but(formula="log10(price / 1000) ~ x1 + x2 | z1").fit()}
    table = ph.compare(fits)
    assert table["elpd_diff"].max() < 1 and table["dic_marginal_diff"].max() < 1
    assert table.loc["ln", "elpd_loo"] == pytest.approx(fits["ln"].loo().elpd - np.log(given.sales["price"]).sum())
    for other, message in (
        (given.but(sales=given.sales[1:]), "same rows"),
        (given.but(sales=given.sales.assign(price=given.sales["price"] * 2)), "same prices"),
    ):
        with pytest.raises(ph.InputError, match=message):
            ph.compare({"a": fits["ln"], "b": other.fit()})
