"""Varying slopes, trends, fields and uneven noise: what they mean, and that all else works with them."""

import numpy as np
import pandas as pd
import pytest
from cases import TERMS, composed, draw_of, flat, flooded
from dense import Dense
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import pyhedonic as ph
from pyhedonic.inputs import pooled, terms
from pyhedonic.inputs.formula import Formula
from pyhedonic.regressions import held_out
from pyhedonic.regressions.prefit import Mode

SALES = composed("hsar").sales


def learned(right, table=SALES):
    return terms.learn(Formula.parse(f"price ~ {right}").sale, table)


def covariance(right, rows, table=SALES):
    """The prior covariance among some rows under each scale, whether or not a sale informed their effects."""
    ((smooth, x),) = learned(right, table).on(rows).pooled
    found = []
    for entries in smooth.kind.entries(x):
        keys, column = np.unique(entries.key, return_inverse=True)
        weights = np.zeros((len(rows), len(keys)))
        weights[entries.row, column] = entries.weight
        found.append(weights @ weights.T)
    return found


@given(st.integers(1, 70))
def test_a_walk_is_a_random_walk_within_and_beyond_the_sales(last):
    t = np.arange(-3.0, last + 4)
    nodes, weights = pooled._walk(t, last)
    columns = np.array([(weights * (nodes == node)).sum(axis=0) for node in np.unique(nodes)])
    expected = np.minimum.outer(abs(t), abs(t)) * (np.outer(t, t) > 0)
    np.testing.assert_allclose(columns.T @ columns, expected, atol=1e-9)
    assert np.count_nonzero(weights[:, 3:-3], axis=0).max() <= np.log2(last) + 2


def test_the_market_is_a_walk_and_the_sum_of_a_fading_slope():
    rows = pd.DataFrame({"date": pd.date_range("2015-01-01", periods=30, freq="QS")})
    _, level, slope = covariance("trend(date)", rows)
    years = np.arange(30) / 4
    np.testing.assert_allclose(level, np.minimum.outer(years, years), atol=1e-9)
    # The slope is a stationary AR(1) of variance 1 that halves in a year, and fades within each quarter too.
    within = (1 - 0.5**0.25) / np.log(2)
    sums = np.tril(np.ones((30, 30)), -1) * within
    np.testing.assert_allclose(slope, sums @ 0.5 ** np.abs(years[:, None] - years) @ sums.T, atol=1e-9)


def test_steps_are_a_random_walk_over_the_whole_numbers():
    sales, grades = pd.DataFrame({"grade": [3, 4, 4, 7, 9]}), np.arange(1, 13)
    (found,) = covariance("rw1(grade)", pd.DataFrame({"grade": grades}), sales)
    variance_of_differences = np.diag(found) + np.diag(found)[:, None] - 2 * found
    np.testing.assert_allclose(variance_of_differences, np.abs(grades - grades[:, None]), atol=1e-9)
    with pytest.raises(ph.InputError, match=r"'grade' holds 1\.5.*whole numbers"):
        learned("rw1(grade)", sales / 2)
    with pytest.raises(ph.InputError, match="'date' holds dates"):
        learned("rw1(date)")
    with pytest.raises(ph.InputError, match="'grade' runs from 3 to 9999"):
        learned("rw1(grade)", sales.replace(9, 9999))
    assert covariance("rw1(grade)", pd.DataFrame({"grade": [9999]}), sales)[0].item() == pytest.approx(1006)


def test_a_lattice_interpolates_independent_nodes():
    rows = pd.DataFrame({"x": np.random.default_rng(0).uniform(0, 1e5, 3000), "y": np.linspace(0, 1e5, 3000)})
    found = covariance("field(x, y, spacing=500)", rows[:600])
    assert np.allclose([np.diag(own).mean() for own in found], 1, atol=0.05)
    apart = np.abs(rows[:600].to_numpy()[:, None] - rows[:600].to_numpy()).max(axis=2)
    assert not found[-1][apart > 1000].any() and found[-1][apart < 250].all()


@pytest.mark.parametrize("term", TERMS)
def test_units_origins_and_row_order_change_nothing(term):
    other = SALES.assign(
        x=SALES["x"] * 3.28 + 1e6, y=SALES["y"] * 3.28 - 5e4, x1=SALES["x1"] * 10 + 7, x2=SALES["x2"] * 2
    )
    other = other.assign(date=other["date"] + pd.DateOffset(years=4))[::-1]

    def implied(table):
        X = learned(term, table)
        precision = sum(penalty * X.scales[name] ** 2 for name, penalty in X.smooths[0].penalties.items())
        columns = X[:][:, X.spans[0]] / np.sqrt(np.where(precision > 0, precision, 1))
        return columns @ columns.T

    np.testing.assert_allclose(implied(other)[::-1, ::-1], implied(SALES), atol=1e-7)


def test_an_interaction_has_no_main_effect():
    grid = pd.DataFrame(np.indices((9, 9)).reshape(2, -1).T ** 1.5, columns=["a", "b"])
    columns = learned("ti(a, b)", grid)[:].reshape(9, 9, 16)
    assert np.abs([columns.mean(axis=0), columns.mean(axis=1)]).max() < 1e-9


@pytest.mark.parametrize(
    "right, names",
    [
        ("re(area, by=x1)", ["x1"]),
        ("x1 + re(area, by=x1) + field(x, y, by=x1)", ["x1"]),
        ("s(x1) + re(area, by=x1)", []),
        ("s(x1, by=kind) + re(area, by=log(x1))", ["log(x1)"]),
        ("log(x1) + re(area, by=np.log(x1))", ["log(x1)"]),
        ("C(date.dt.year > 2016) + re(area, by=date)", ["C(date.dt.year > 2016)[T.True]", "date"]),
        ("field(x, y, by=x1 / 2)", ["I(x1 / 2)"]),
    ],
)
def test_slopes_vary_around_a_common_one(right, names):
    assert learned(right, SALES.assign(x1=SALES["x1"] + 20)).names == names


@pytest.mark.parametrize(
    "name, errors", [("hsar", "normal"), ("multilevel", "normal"), ("hcar", "t"), ("hedonic", "t")]
)
def test_criteria_are_the_dense_ones(name, errors):
    given = composed(name, errors)
    fit, dense = given.sketch(), Dense(given)
    draws, p = {key: values[..., :3] for key, values in fit.draws_for("A test").items()}, draw_of(fit, 0, 1)
    found, pointwise = fit.regression.deviances(draws), dense.pointwise(p)
    assert found["conditional"][1] == pytest.approx(-2 * pointwise.sum())
    assert found["complete"][1] == pytest.approx(-2 * (pointwise.sum() + dense.effects_density(p)))
    if errors == "normal":
        assert found["marginal"][1] == pytest.approx(-2 * dense.marginal(p))
        rest = np.flatnonzero(dense.area != dense.area[0])
        alone = fit.regression.held_out_areas(draws, 0)[dense.area[0], 1]
        assert name != "multilevel" or alone == pytest.approx(dense.marginal(p) - dense.marginal(p, rest))


@pytest.mark.parametrize("name", ["hsar", "multilevel", "hedonic"])
def test_the_prefit_finds_the_exact_mode(name):
    """It steps by an expansion, which is here set beside a search with a factorisation for every value."""
    given = composed(name).but(model=ph.zoo.named(name)(), formula="log(price) ~ x1 + re(parcel) + field(x, y) | z1")
    mode = (regression := given.regression()).prefit.mode
    assert regression.sparse_scales
    exact = Mode(regression, mode.collapsed, regression.priors).search(mode.x)
    used = mode.used
    assert np.abs((mode.x - exact.x)[used] / exact.sd[used]).max() < 0.6
    np.testing.assert_allclose(mode.sd[used], exact.sd[used], rtol=0.35)


def test_sparse_and_dense_columns_give_one_likelihood(monkeypatch):
    given = composed("hsar").but(model=ph.zoo.HSAR(), formula="log(price) ~ s(x2) + re(area, by=x1) + re(parcel) | z1")
    sparse = given.regression()
    monkeypatch.setattr(ph.zoo.HSAR, "design_options", lambda *_: {"most_dense": 1000})
    dense = given.regression()
    assert sparse.is_sale_level and dense.has_moments and list(sparse.scales) == list(dense.scales)
    modes = [Mode(regression, regression.prefit.mode.collapsed, regression.priors) for regression in (sparse, dense)]
    points = dense.prefit.mode.x + np.random.default_rng(0).normal(0, 0.3, (4, len(modes[0].x)))
    assert np.ptp([modes[0].neg_log_density(x) - modes[1].neg_log_density(x) for x in points]) < 0.01


@pytest.mark.parametrize("errors", ["normal", "t"])
def test_loo_integrates_out_a_parcels_effect(errors):
    given = composed("hedonic", errors).but(formula="log(price) ~ x1 + re(parcel)")
    wobble = np.random.default_rng(0).normal(0, 1, given.sales["parcel"].max() + 1)[given.sales["parcel"]]
    given = given.but(sales=given.sales.assign(price=given.sales["price"] * np.exp(wobble)))
    fit, dense = given.fit(method="laplace"), Dense(given)
    draws, p = {key: values[..., :2] for key, values in fit.draws_for("A test").items()}, draw_of(fit, 0, 1)
    found = np.empty(len(dense.y))
    for rows, values in (job() for job in fit.regression.held_out_sales(draws)):
        found[rows] = values[:, 1]
    parcel, shifts = np.unique(given.sales["parcel"], return_inverse=True)[1], np.linspace(-9, 9, 6001)[:, None]
    residual = dense.y - dense.sale_part(p) - p["alpha"][dense.area] + p["smooth_coef"][parcel]
    log_lik = stats.t.logpdf(residual - shifts, p.get("nu", 1e9), 0, dense.sigma(p))
    integrated = np.flatnonzero(held_out.choices(fit.regression, draws, fit.regression.groupings(draws)) == 0)
    assert len(integrated) > 0.9 * len(parcel)
    for row in integrated[:30]:
        joint = stats.norm.logpdf(shifts[:, 0], 0, p["smooth_sd"][0]) + log_lik[:, parcel == parcel[row]].sum(axis=1)
        assert found[row] == pytest.approx(
            special.logsumexp(joint) - special.logsumexp(joint - log_lik[:, row]), abs=0.01
        )
    assert (fit.loo().pareto_k > 0.7).mean() < 0.02


def test_predictions_are_quantiles_of_draws_wherever_and_whenever():
    fit = composed("hsar").sketch()
    homes = pd.concat([SALES[:3], SALES[3:6].assign(date=pd.Timestamp("2020-06-01"), parcel=-1, x=-9e3)])
    table, draws = fit.predict(homes), np.log(np.vstack([flat(fit.predict_draws(homes, seed=k)) for k in range(25)]))
    ends = np.quantile(draws, [0.5, 0.05, 0.95], axis=0).T
    np.testing.assert_allclose(np.log(table[["median", "lower", "upper"]]), ends, atol=0.12 * draws.std(axis=0).max())
    assert set(table["status"].iloc[3].split("; ")) == {"x is out of range", "parcel has a new level"}
    pd.testing.assert_frame_equal(fit.predict(homes[4:5]), table[4:5])


def covered(fit, homes):
    table = fit.predict(homes)
    return homes["price"].between(table["lower"], table["upper"]).mean()


def test_intervals_cover_a_year_ahead_and_where_no_sale_was():
    shares, terms = [], "trend(date) + trend(date, by=area) + field(x, y, spacing=700) + re(area, by=x1)"
    for seed in range(12):
        market = ph.simulate.market("multilevel", sales=900, areas=25, terms=terms, sigma=0.08, area_terms=0, seed=seed)
        ahead, away = market.sales["date"] >= "2019-01-01", market.sales["area"] > 20
        fit = ph.fit(
            "multilevel", market.formula, market.sales[~ahead & ~away], area="area", method="laplace", draws=100, seed=1
        )
        shares.append([covered(fit, market.sales[rows]) for rows in (ahead & ~away, away & ~ahead)])
    assert np.mean(shares, axis=0) == pytest.approx([0.9, 0.9], abs=0.05)


def test_a_field_restores_the_coverage_that_dependence_takes():
    z, moran = {"": [], " + field(x, y)": []}, {}
    for seed in range(16):
        sales = ph.simulate.market(
            "hedonic", sales=800, areas=16, terms="field(x, y)", smooth_sd=0.2, sigma=0.15, seed=seed
        ).sales
        sales["view"] = np.sin(sales["x"] / 300 + seed) * np.cos(sales["y"] / 400)  # which has no effect
        for field, found in z.items():
            fit = ph.fit(
                "multilevel",
                f"log(price) ~ x1 + x2 + x3 + view{field}",
                sales,
                area="area",
                method="laplace",
                draws=100,
                seed=seed,
            )
            found.append(fit.summary().eval("mean / sd")["beta[view]"])
            moran[field] = ph.tables.moran(fit).loc["sale_residual", "z"]
    without, with_field = (np.mean(np.abs(found) < 1.645) for found in z.values())
    assert without < 0.6 and with_field > 0.74
    assert moran[""] > 10 and abs(moran[" + field(x, y)"]) < 3


def test_the_sales_moran_is_esdas(tmp_path):
    from esda import Moran
    from libpysal.weights import KNN

    fit = ph.fit("hedonic", "log(price) ~ x2", SALES, method="laplace", seed=1)
    residuals = np.log(SALES["price"]) - fit.posterior["beta"].mean().item() * SALES["x2"]
    theirs, ours = Moran(residuals, KNN(SALES[["x", "y"]].to_numpy(), 8), permutations=0), ph.tables.moran(fit)
    assert ours.loc["sale_residual", ["I", "z"]].tolist() == pytest.approx([theirs.I, theirs.z_rand], rel=0.02)
    fit.save(tmp_path / "fit.nc")
    loaded = ph.load(tmp_path / "fit.nc")
    assert ph.tables.moran(loaded).equals(ours) and loaded.regression.design.places.points is None
    assert "Add field(lon, lat)" in ph.report(fit, tmp_path / "report.html").read_text()


def test_effects_levels_and_smooths_follow_from_the_columns():
    given = composed("hsar")
    fit, dense = given.sketch(), Dense(given)
    X, coef = fit.regression.design.X, fit.draws_for("A test")["coef"]
    for name, moved in {"x1": SALES["x1"] + 1, "x2": SALES["x2"] + 1}.items():
        change = (X.on(SALES.assign(**{name: moved}))[:] - dense.X) @ coef
        np.testing.assert_allclose(
            flat(fit.marginal_effects(name)["percent"])[:, 0], 100 * np.expm1(change).mean(axis=0), atol=1e-8
        )
    parts = [flat(fit.smooth(smooth.name, SALES)).T for smooth in X.smooths]
    np.testing.assert_allclose(sum(parts), dense.X[:, len(X.names) :] @ coef[len(X.names) :], atol=1e-9)
    slopes = fit.smooth("re(area, by=x1)")
    np.testing.assert_allclose(
        slopes[..., 0], fit.posterior["smooth_coef"].sel(basis=f"re(area, by=x1)[{slopes['area'][0].item()}]")
    )
    place = SALES[SALES["area"] == SALES["area"].mode()[0]][["area", "x", "y"]]
    homes = SALES.drop(columns=place.columns).merge(place, how="cross")
    level = np.mean(X.on(homes) @ coef.mean(axis=1)) + fit.area_table().loc[place["area"].iloc[0], "alpha"]
    assert fit.area_table(location=["area", "x", "y"]).loc[place["area"].iloc[0], "level"] == pytest.approx(
        level, abs=0.02
    )


def test_everything_is_plotted_and_saved(tmp_path):
    given = composed("hsem").but(formula=f"log(price) ~ {' + '.join(TERMS)}")
    (fit := given.sketch(priors={"smooth_sd": {"trend(date)[level]": ph.priors.HalfT(3, 0.05)}})).save(
        tmp_path / "fit.nc"
    )
    loaded = ph.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.predict(SALES), fit.predict(SALES))
    titles = " ".join(ax.get_title() for ax in ph.plots.smooths(loaded).axes)
    assert all(term in titles and loaded.smooth(term).size for term in [*TERMS, "noise: re(parcel)"])


def test_an_areas_column_enters_sale_terms_without_a_merge():
    given = composed("hslx").but(model=ph.zoo.HSLX(), formula="log(price) ~ x1 + x1:z1 | z1")
    merged = given.sales.merge(given.areas[["area", "z1"]], how="left")
    fit, by_hand = given.sketch(), given.but(sales=merged).sketch()
    np.testing.assert_allclose(fit.summary()["mean"], by_hand.summary()["mean"])
    raised = given.areas.assign(z1=given.areas["z1"] + 1)
    after = by_hand.predict(merged.assign(z1=merged["z1"] + 1), raised)
    for either in (fit, by_hand):
        np.testing.assert_allclose(either.predict(given.sales, raised)["median"], after["median"])
    np.testing.assert_allclose(fit.impacts()["total"], by_hand.impacts()["total"])
    change = np.log(after["median"] / fit.predict(given.sales)["median"]).mean()
    assert fit.impacts("sales")["total"].mean().item() == pytest.approx(change, abs=0.005)


@pytest.mark.parametrize("left, values", [("logged(lp)", np.log), ("logged(lp, 10)", np.log10)])
def test_a_response_can_be_declared_a_log(left, values):
    sales = SALES.assign(lp=values(SALES["price"]))
    a, b = (ph.fit("hedonic", f"{y} ~ x1", sales, method="laplace", seed=1) for y in (left, "log(price)"))
    np.testing.assert_allclose(a.predict(sales)["mean"], b.predict(sales)["mean"], rtol=1e-4)
    assert a.summary()["percent"].max() == pytest.approx(b.summary()["percent"].max(), rel=1e-3)
    assert ph.compare({"a": a, "b": b})["elpd_diff"].max() < 0.05


def test_a_date_counts_in_years():
    sales = SALES.assign(price=SALES["price"] * np.exp((SALES["date"] - SALES["date"].min()).dt.days / 365.25))
    a, b = (ph.fit("hedonic", "log(price) ~ date", table, method="laplace", seed=1) for table in (sales, SALES))
    assert (a.posterior["beta"] - b.posterior["beta"]).mean().item() == pytest.approx(1, abs=0.005)


@pytest.mark.parametrize(
    "right, message",
    [
        ("trend(x1)", "'x1' must hold dates"),
        ("trend(date, every='day')", "every cannot be 'day'"),
        ("s(x1, by=x2)", "by=x2 takes levels"),
        ("re(area, by=kind)", "'kind' must hold numbers"),
        ("field(x, y, date, by=x1)", "not both"),
        ("field(x, y, spacing=0.001)", "Too many nodes"),
        ("x1:field(x, y)", "Use by="),
    ],
)
def test_slips_are_named(right, message):
    with pytest.raises(ph.InputError, match=message):
        learned(right)


def test_the_flood_models_refuse_a_field_by_name():
    given = flooded("flood")
    assert given.but(formula="price_per_sqft ~ trend(year) + re(tract, by=coast_km)").regression().scales
    with pytest.raises(ph.InputError, match=r"flood cannot take field\(lon, lat\)"):
        given.but(formula="price_per_sqft ~ field(lon, lat)").regression()


def test_effects_and_levels_allow_for_what_no_sale_informed():
    given = composed("hedonic").but(
        model=ph.zoo.Hedonic(), formula="log(price) ~ re(area) + re(area, by=x1) + trend(date)"
    )
    fit, home = given.sketch(), SALES[:1].assign(area=999, date=SALES["date"].max())
    for name, moved in {"x1": home["x1"] + 1, "date": home["date"] + pd.Timedelta(days=365)}.items():
        before, after = (flat(fit.predict_draws(rows, seed=1))[:, 0] for rows in (home, home.assign(**{name: moved})))
        np.testing.assert_allclose(flat(fit.marginal_effects(name, home)["percent"])[:, 0], 100 * (after / before - 1))
    assert fit.marginal_effects()["variable"].values.tolist() == ["x1", "date"]
    table, spread = fit.area_table(), fit.posterior["smooth_sd"].sel(penalty="re(area)").mean().item()
    np.testing.assert_allclose(table.query("sales == 0")["level_sd"], spread, rtol=0.25)
    assert (
        fit.predict(home.assign(area=1, date=pd.Timestamp("2108-01-01")))["status"]
        .item()
        .endswith("date is out of range")
    )


def test_an_unsold_area_has_its_own_flag_and_an_area_id_has_no_marginal_effect():
    given = composed("multilevel").but(model=ph.zoo.Multilevel(), formula="log(price) ~ x1:coast + re(area, by=x2)")
    sales = given.sales.assign(price=given.sales["price"] * np.exp(0.1 * given.sales["x1"] * (given.sales["area"] % 2)))
    fit = given.but(sales=sales, areas=given.areas.assign(coast=given.areas["area"] % 2 == 1)).sketch()
    unsold = fit.area_table().query("sales == 0")
    homes = pd.DataFrame({"area": unsold.index, "x1": SALES["x1"].mean(), "x2": SALES["x2"].mean()})
    np.testing.assert_allclose(unsold["level"], np.log(fit.predict(homes)["median"]), atol=0.05)
    with pytest.raises(ph.InputError, match="names the areas"):
        fit.marginal_effects("area")


def test_a_back_test_waits_for_two_periods_of_a_trend():
    sales, options = SALES.assign(year=SALES["date"].dt.year), {"method": "laplace", "draws": 50, "workers": 1}
    found = ph.accuracy.backtest(
        "hedonic", "log(price) ~ trend(date, every='year')", sales, split="next-period", **options
    )
    assert sorted(set(found["fold"])) == [2017, 2018]


def test_a_search_that_does_not_settle_says_so(monkeypatch):
    assert not any("settle" in note for note in composed("hcar", "t").sketch().notes)
    monkeypatch.setattr("pyhedonic.regressions.prefit._MOST_ROUNDS", 2)
    with pytest.warns(ph.ConvergenceWarning, match="did not settle"):
        composed("hcar", "t").sketch()


@pytest.mark.stan
@pytest.mark.parametrize("name", ["multilevel", "hsem"])
def test_terms_with_no_true_effect_cause_no_divergence(name):
    market = ph.simulate.market(
        name, sales=1500, areas=50, terms="re(area, by=x1) + trend(date) + field(x, y)", smooth_sd=0
    )
    fit = ph.fit(name, market.formula, market.sales, market.areas, area="area", seed=1)
    assert fit.diagnostics.ok and not fit.record.notes


@pytest.mark.parametrize("name", ["hsar", "multilevel"])
def test_student_t_errors_with_one_sale_an_area(name):
    market = ph.simulate.market(name, sales=300, areas=300, seed=1)
    fit = ph.fit(
        ph.zoo.named(name)(errors="t"),
        market.formula,
        market.sales,
        market.areas,
        area="area",
        method="laplace",
        seed=1,
    )
    assert 0.15 < fit.posterior["sigma"].median() < 0.4 and not fit.record.notes
