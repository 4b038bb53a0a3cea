"""Predictions, and measures of their accuracy."""

import assesspy
import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from cases import MODELS, awkward, case, fitted, flat
from dense import Dense
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import pyhedonic as ph
from pyhedonic.inputs.formula import Formula

ENDS = ["median", "lower", "upper"]


@pytest.mark.parametrize("name", MODELS)
def test_quantiles_are_those_of_the_predictive_mixture(name):
    fit, dense, sales = fitted(name), Dense(case(name)), case(name).sales
    p = {key: flat(values) for key, values in fit.posterior.items()}
    found = fit.predict(sales, prob=0.8)
    for row in (0, int(dense.exposure.sum(axis=1).argmax()) if dense.is_flood else 1):
        mean = p["beta"] @ dense.X[row] + p["alpha"][:, dense.area[row]]
        if dense.is_flood:
            mean *= np.exp(
                -np.sum(p["gamma"] * (1 - (1 - dense.exposure[row] ** p["shape_a"]) ** p["shape_b"]), axis=1)
            )
        mixture = stats.t(p.get("nu", np.inf), mean, p["sigma"])
        exact = [optimize.brentq(lambda x, q=q, m=mixture: m.cdf(x).mean() - q, 0, 1000) for q in (0.5, 0.1, 0.9)]
        ours = found.iloc[row][ENDS].to_numpy(float)
        np.testing.assert_allclose(ours if dense.is_flood else np.log(ours), exact, atol=0.012 * p["sigma"].mean())
        if name != "hsar_robust":
            assert found["mean"].iloc[row] == pytest.approx(
                np.mean(mean if dense.is_flood else np.exp(mean + p["sigma"] ** 2 / 2)), rel=1e-3
            )
    assert ("mean" in found) == (name != "hsar_robust") and found.index.equals(sales.index)
    drawn = np.concatenate([flat(fit.predict_draws(sales[:2], seed=seed)) for seed in range(8)])
    drawn = np.quantile(drawn, [0.5, 0.1, 0.9], axis=0).T
    np.testing.assert_allclose(drawn, found[ENDS][:2], rtol=0.04)


@given(
    st.sampled_from(
        [
            "log(p)",
            "np.log10(p / 1000)",
            "log1p(p)",
            "sqrt(p)",
            "I(100 * log2(p + 5) - 3)",
            "I(p / 1000)",
            "log(p / a)",
        ]
    ),
    st.floats(1, 1e7),
)
def test_transforms_are_undone(left, price):
    response, table = (
        Formula.parse(f"{left} ~ 1").response,
        pd.DataFrame({"p": [price, price * 1.00001], "a": 4}),
    )
    y, quantity = response.values(table), table["p"].to_numpy() / (4 if "a)" in left else 1)
    np.testing.assert_allclose(response.invert(y), quantity, rtol=1e-9)
    assert response.log_jacobian(y)[0] == pytest.approx(np.log(np.diff(y) / np.diff(quantity))[0], abs=1e-3)


def test_a_row_is_the_same_alone_or_in_a_batch():
    given = awkward("multilevel")
    fit = given.but(formula="log(price) ~ scale(x1) + s(x2) + poly(x1 * x2, 2) | center(z1)").sketch()
    rows = given.sales.drop(columns="price").set_axis(["same"] * len(given.sales))
    pd.testing.assert_frame_equal(fit.predict(rows.iloc[[7]]), fit.predict(rows).iloc[[7]], rtol=1e-9)
    assert fit.predict(rows[:2].assign(x2=[0, 50]))["extrapolated"].tolist() == [False, True]
    with pytest.raises(ph.InputError, match="depends on other rows"):
        given.but(formula="log(price) ~ I(x1 - x1.mean())").sketch().predict(rows)


def test_unseen_levels_are_refused_unless_pooled():
    given = awkward("multilevel")
    sales = given.sales.assign(
        kind=np.resize(list("ab"), 280), year=2000 + np.arange(280) // 70, month=np.arange(280) % 7
    )
    sales["price"] *= np.exp(np.sin(sales["month"]) / 2)
    fit = given.but(formula="log(price) ~ x1 + kind + C(year) + re(month)", sales=sales).sketch()
    for change, message in (
        ({"kind": "z"}, "'kind' has the level 'z'"),
        ({"year": 2004}, "'year' has the level 2004"),
        ({"x1": np.nan}, "'x1' is missing"),
        ({"x1": "7"}, "must hold numbers"),
    ):
        with pytest.raises(ph.InputError, match=message):
            fit.predict(sales[:3].assign(**change))
    found = fit.predict(sales.iloc[[0, 0]].assign(month=[0, 99], year=2000.0))
    width = np.log(found["upper"] / found["lower"]).to_numpy()
    assert found["extrapolated"].tolist() == [False, True] and width[1] > 1.4 * width[0]


def test_a_new_area_is_drawn_from_above_and_shared():
    fit, given = fitted("multilevel"), awkward("multilevel")
    rows, areas = (
        pd.DataFrame({"area": ["new", "new", "other", 1], "x1": 10, "x2": 0}),
        pd.DataFrame({"area": ["other", "new"], "z1": [4, 7]}),
    )
    p = {key: flat(values) for key, values in fit.posterior.items()}
    mean = p["intercept"] + 10 * p["beta"][:, 0] + p["gamma"][:, 0] * (7 - given.areas["z1"].mean())
    found = fit.predict(rows, areas)
    assert found["new_area"].tolist() == [True, True, True, False]
    assert stats.norm.cdf(np.log(found["upper"][0]), mean, np.hypot(p["sigma"], p["tau"])).mean() == pytest.approx(
        0.95, abs=0.003
    )
    correlation = np.corrcoef(np.log(flat(fit.predict_draws(rows, areas))).T)
    assert correlation[0, 1] > 0.6 and abs(correlation[0, 2]) < 0.1
    with pytest.raises(ph.InputError, match="are new, and need 'z1'"):
        fit.predict(rows)
    for name in ("hsar", "hslx", "mesf"):
        with pytest.raises(ph.InputError, match=r"not in the fit's graph.*when fitting"):
            fitted(name).predict(rows, areas)


def test_a_new_block_takes_its_parents_effect():
    fit, dense = fitted("flood"), Dense(case("flood"))
    row = case("flood").sales.iloc[[0]].assign(lot_wet=0, road_wet=0, block=999)
    parent = fit.posterior["alpha_outer"].sel(outer_area=f"block_group={row['block_group'].item()}")
    found = fit.predict(pd.concat([row, row.assign(block_group=999), row.assign(block_group=999, tract=999)]))
    means = [
        np.mean(flat(fit.posterior["beta"]) @ dense.X[0] + flat(level))
        for level in (parent, fit.posterior["intercept"])
    ]
    assert found["mean"].iloc[[0, 2]].tolist() == pytest.approx(means)
    assert found["new_area"].all() and (found["upper"] - found["lower"]).is_monotonic_increasing


def test_points_are_located_in_the_fits_polygons():
    given = awkward("hsar")
    points = gpd.GeoDataFrame(
        given.sales[["x1", "x2"]], geometry=given.areas.representative_point().array[given.sales["area"] - 1]
    )
    pd.testing.assert_frame_equal(fitted("hsar").predict(points), fitted("hsar").predict(given.sales))


def test_scores_by_hand():
    actual = pd.Series([100, 200, 400], index=list("abc"))
    predicted = pd.DataFrame(
        {"median": [120, 200, 320], "lower": [110, 150, 300], "upper": [130, 250, 400]}, index=list("abc")
    )
    found = ph.accuracy.scores(actual, predicted[::-1], by=["u", "u", "v"])
    expected = [
        3,
        40 / 3,
        20,
        0,
        np.corrcoef(actual, predicted["median"])[0, 1],
        np.sqrt((np.log(1.2) ** 2 + np.log(0.8) ** 2) / 3),
        200 / 3,
        np.log(130 / 110 * 250 / 150 * 400 / 300 * 1.1**20) / 3,
    ]
    assert found.loc["all"].tolist() == pytest.approx(expected) and found.loc["u", "mape"] == pytest.approx(10)
    assert ph.accuracy.ratio_study(actual, predicted).loc["all", "prb"] == pytest.approx(
        assesspy.prb(predicted["median"], actual)
    )
    assert ph.accuracy.ratio_study(actual, predicted).loc["all", "prb"] < -0.2
    with pytest.raises(ph.InputError, match="different indexes"):
        ph.accuracy.scores(actual, predicted.reset_index())


@given(st.integers(0, 999))
def test_ratio_study_matches_assesspy(seed):
    rng = np.random.default_rng(seed)
    price, group = pd.Series(rng.lognormal(12, 0.6, 60)), np.arange(60) % 2
    guess = price**0.9 * rng.lognormal(1.2, 0.2, 60)
    found = ph.accuracy.ratio_study(price, guess, by=group)
    for name, rows in (("all", group >= 0), (1, group == 1)):
        theirs = [
            measure(guess[rows].tolist(), price[rows].tolist())
            for measure in (assesspy.cod, assesspy.prd, assesspy.prb)
        ]
        assert found.loc[name, ["cod", "prd", "prb"]].tolist() == pytest.approx(theirs)


@pytest.mark.slow
@pytest.mark.parametrize("split, model", [("random", "hsar"), ("areas", "multilevel"), ("next-period", "hsar")])
def test_backtests_never_see_what_they_predict(split, model):
    market = ph.simulate.market(model, sales=1500, areas=60, seed=1)
    sales = market.sales.assign(year=2000 + np.arange(1500) % 3).set_axis(np.arange(1500)[::-1])
    arguments = {"areas": market.areas, "area": "area"}
    found = ph.accuracy.backtest(model, market.formula, sales, split=split, folds=3, window=1, **arguments)
    rows = sales.loc[found.index]
    assert len(found) == (1000 if split == "next-period" else 1500) and found["actual"].equals(
        rows["price"].rename("actual")
    )
    assert 87 < ph.accuracy.scores(found["actual"], found).loc["all", "coverage"] < 93
    assert (found.groupby(rows["area"])["fold"].nunique() == 1).all() == (split == "areas")
    last = found["fold"] == found["fold"].max()
    training = sales[sales["year"] == 2001] if split == "next-period" else rows[~last]
    direct = ph.fit(model, market.formula, training, seed=1, **arguments).predict(rows[last])
    np.testing.assert_allclose(found["median"][last], direct["median"], rtol=0.02)


def test_new_rows_are_read_as_the_fitted_kinds():
    given = awkward("hedonic")
    plain = given.sales.assign(
        year=2000 + np.arange(280) % 3, pool=np.arange(280) % 2, shed=np.arange(280) % 5 > 2, zone=np.arange(280) // 140
    )
    typed = plain.astype({"year": "category", "pool": bool, "shed": int}).assign(
        zone=plain["zone"].map("{:02d}".format)
    )
    fit = given.but(
        formula="log(price) ~ year + C(pool) + C(shed) + I(zone == '01') + I(x1 > 10)", sales=typed
    ).sketch()
    pd.testing.assert_frame_equal(fit.predict(plain), fit.predict(typed))
    for change, message in (
        ({"x1": "11"}, "must hold numbers"),
        ({"year": 1999}, "level 1999"),
        ({"pool": 2}, "level 2"),
    ):
        with pytest.raises(ph.InputError, match=message):
            fit.predict(plain.assign(**change))
    with pytest.raises(ph.InputError, match="depends on other rows"):
        given.but(formula="log(price) ~ minimum(x1, x1.quantile(0.99))").sketch().predict(plain)


def test_points_may_lie_in_old_or_new_polygons():
    fit, old = fitted("multilevel"), awkward("multilevel").areas
    new = gpd.GeoDataFrame({"area": [99], "z1": [5]}, geometry=[shapely.box(-9e4, 0, -8e4, 9)])
    points = gpd.GeoDataFrame(
        {"x1": [9, 10, 11], "x2": 0}, geometry=[new.centroid[0], old.centroid[3], new.centroid[0]]
    )
    pd.testing.assert_frame_equal(fit.predict(points, new), fit.predict(points.assign(area=[99, 4, 99]), new))


@pytest.mark.slow
def test_a_backtest_may_pool_the_period():
    given = awkward("hedonic")
    sales = given.sales.assign(year=2000 + np.arange(280) % 3)
    found = ph.accuracy.backtest("hedonic", "log(price) ~ x1 + re(year)", sales, area="area", split="next-period")
    assert set(found["fold"]) == {2002} and found["extrapolated"].all()
