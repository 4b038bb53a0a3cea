"""Exposure worked by hand, matching, and the flood model's answers."""

from itertools import permutations

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from cases import LEVELS, coast, draw_of, fitted, flat, flooded, logged, sampled
from dense import Dense
from hypothesis import given
from hypothesis import strategies as st
from shapely import LineString, Polygon, box

import pyhedonic as ph

PARCELS = pd.DataFrame(
    {
        "tract": list("AAAAB"),
        "block": [1, 1, 1, 2, 1],
        "m2": [100, 300, 100, 500, 200],
        "wet": [1, 0.5, 0, 0.2, 0.7],
    }
)


def test_rings_by_hand():
    found = ph.flood.rings(PARCELS, share="wet", area="m2", levels=["tract", "block"])
    np.testing.assert_allclose(found["block_wet"], [150 / 400, 100 / 200, 250 / 400, 0, 0])
    np.testing.assert_allclose(found["tract_wet"], [0.2, 0.2, 0.2, 250 / 500, 0])


@given(st.integers(0, 999))
def test_rings_match_a_loop(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.integers(0, 3, (60, 3)), columns=["year", "a", "b"])
    table = table.assign(m2=rng.lognormal(5, 2, 60), wet=rng.normal(0.3, 1, 60).clip(0, 1))
    found = ph.flood.rings(table, share="wet", area="m2", levels=["a", "b"], by="year")
    for k, row in table.iterrows():
        outer = (table["year"] == row["year"]) & (table["a"] == row["a"])
        inner = outer & (table["b"] == row["b"])
        for name, ring in {
            "a_wet": table[outer & ~inner],
            "b_wet": table[inner & (table.index != k)],
        }.items():
            expected = np.average(ring["wet"], weights=ring["m2"]) if len(ring) else 0
            assert found.loc[k, name] == (expected if expected in (0, 1) else pytest.approx(expected))


def layer(*shapes, **columns):
    return gpd.GeoDataFrame(columns, geometry=gpd.GeoSeries(shapes).translate(500_000, 6_650_000), crs=32632)


@pytest.mark.parametrize("crs", [32632, 4326, 3857])
def test_exposure_by_hand(crs):
    parcels = layer(box(0, 0, 20, 20), box(20, 0, 60, 20), box(1000, 0, 1020, 20)).to_crs(crs)
    # The first two zones overlap, and the last has enough vertices to be cut into tiles.
    water = [box(-500, -500, 10, 500), box(-100, -100, 5, 100), box(-500, -500, 30, 500).segmentize(3)]
    found = ph.flood.exposure(
        parcels, layer(*water, year=[2020, 2020, 2030]), by="year", road_distance=50,
        boundaries={"block": layer(box(-9, -9, 100, 99), box(100, -9, 2000, 99), block=["w", "e"])},
        roads=layer(LineString([(-400, 10), (400, 10)])), coast=layer(LineString([(-100, -900), (-100, 900)])),
    )  # fmt: skip
    assert found.index.tolist() == [0, 1, 2] * 2 and found["block"].tolist() == list("wwe") * 2
    expected = {
        "lot_m2": [400, 800, 400] * 2,
        "lot_wet": [0.5, 0, 0, 1, 0.25, 0],
        "block_wet": [0, 0.5, 0, 0.25, 1, 0],
        "road_wet": [60 / 120, 40 / 140, 0, 80 / 120, 60 / 140, 0],
        "coast_km": [0.1, 0.12, 1.1] * 2,
    }
    np.testing.assert_allclose(found[list(expected)].T, list(expected.values()), rtol=2e-3)


@pytest.mark.parametrize("crs", [32632, 4326])
def test_points_in_zones_by_return_period(crs):
    homes = layer(*shapely.points([[-50, 0], [5, 0], [50, 0], [500, 0]])).to_crs(crs)
    zones = layer(box(-500, -500, 0, 500), box(0, -500, 100, 500), years=[100.0, 500.0])
    found = ph.flood.exposure(homes, zones, radius=10, by="years", cumulative=True, wide=True)
    segment = (np.arccos(0.5) - 0.5 * np.sqrt(0.75)) / np.pi
    assert list(found) == ["lot_wet_100", "lot_wet_500"]
    np.testing.assert_allclose(found.T, [[1, segment, 0, 0], [1, 1, 1, 0]], atol=2e-3)
    assert ph.flood.exposure(homes, zones, radius=0, by="years")["lot_wet"].tolist() == [1, 0, 0, 0, 0, 1, 1, 0]
    plain = pd.DataFrame({"lon": homes.to_crs(4326).geometry.x, "lat": homes.to_crs(4326).geometry.y})
    assert ph.flood.exposure(plain, zones, radius=10)["lot_wet"].tolist() == [1, 1, 1, 0]
    with pytest.raises(ph.InputError, match="Give a `radius`"):
        ph.flood.exposure(homes, zones)


def test_expected_yearly_loss():
    fit, shares, chances = fitted("flood"), [0.5, 1, {"lot_wet": 0.1, "road_wet": 0}], [0.01, 0.002, 0.1]
    medium, worst, least = (ph.flood.losses(fit, scenario=share, by="tract")["loss"] for share in shares)
    found = ph.flood.losses(fit, scenario=shares, probabilities=chances, by="tract")
    area = np.trapezoid([worst, worst, medium, least], [0, 0.002, 0.01, 0.1], axis=0)
    np.testing.assert_allclose(found["yearly_loss"], area)
    np.testing.assert_allclose(found["yearly_discount"], area / ph.flood.losses(fit, scenario=0, by="tract")["value"])
    assert ph.plots.counterfactuals(found).get_xlabel().startswith("Yearly loss")
    exclusive = ph.flood.losses(fit, scenario=shares, probabilities=chances, exclusive=True, by="tract")
    np.testing.assert_allclose(exclusive["yearly_loss"], 0.01 * medium + 0.002 * worst + 0.1 * least)
    for wrong, message in [([0.1, 0.2, 0.3], "rarer and larger"), ([100, 500, 10], "outside"), ([0.1], "one for each")]:
        with pytest.raises(ph.InputError, match=message):
            ph.flood.losses(fit, scenario=shares, probabilities=wrong)


@pytest.mark.stan
@pytest.mark.parametrize("errors", ["normal", "skew-t"])
def test_the_log_form_follows_its_equations(errors):
    given = logged("flood", errors)
    fit, dense, sales = given.fit(), Dense(given), given.sales
    assert fit.diagnostics.ok and not fit.notes
    p = draw_of(fit, 1, 3)
    np.testing.assert_allclose(fit.to_arviz().log_likelihood["y"][1, 3], dense.pointwise(p))
    dry = np.exp(dense.sale_part(p) + p["alpha"][dense.area]) * sales["floor_area"]
    assert ph.flood.losses(fit)["loss"][1, 3] == pytest.approx(np.sum(dry * -np.expm1(-dense.impact(p))))
    homes = sales.nlargest(3, "lot_wet")
    drawn = np.quantile(flat(fit.predict_draws(homes, seed=1)), [0.5, 0.05, 0.95], axis=0)
    np.testing.assert_allclose(fit.predict(homes)[["median", "lower", "upper"]].T, drawn, rtol=0.05)
    assert np.isfinite(ph.compare({"log": fit, "price": fitted("flood")})["elpd_diff"]).all()


def test_invalid_geometry_is_repaired_or_named():
    zones, bow_tie = layer(box(-9, -9, 10, 99)), Polygon([(0, 0), (20, 20), (20, 0), (0, 20)])
    with pytest.warns(ph.DataWarning, match="Repaired.*parcels: 0"):
        assert ph.flood.exposure(layer(bow_tie), zones)["lot_wet"].item() == pytest.approx(0.5)
    with pytest.raises(ph.InputError, match="parcels are not polygons with an area: 1"):
        ph.flood.exposure(layer(box(0, 0, 1, 1), shapely.Point(0, 0)), zones)


def test_matching_is_exact_on_strata_and_best_in_total():
    rng = np.random.default_rng(0)
    sales = pd.DataFrame(
        {
            "tract": list("AAAAAAABBC"),
            "wet": [0.1, 1, 0.5, 0, 0, 0, 0, 0.2, 0.3, 0],
            "size": rng.normal(size=10),
        }
    )
    found = ph.flood.match(sales.set_axis(range(10, 20)), flooded="wet", exact="tract", nearest=["size"])
    size = sales["size"].to_numpy() / sales["size"].std(ddof=0)
    assert found.pairs["distance"].sum() == pytest.approx(
        min(np.abs(size[:3] - size[list(p)]).sum() for p in permutations(range(3, 7), 3))
    )
    assert found.unmatched.index.tolist() == [17, 18] and len(found.sales) == 6 and "2 unmatched" in repr(found)
    wet = sales["size"][sales["wet"] > 0]
    assert found.balance.loc["size", "difference_before"] == pytest.approx(
        (wet.mean() - sales["size"][sales["wet"] == 0].mean()) / wet.std()
    )


def test_large_strata_and_the_subsample(monkeypatch):
    options = {"flooded": "lot_wet", "exact": "county", "nearest": ["coast_km", "floor_area"]}
    full = ph.flood.match(coast().sales, **options)
    monkeypatch.setattr(ph.flood.matching, "_ALL_PAIRS", 0)
    assert ph.flood.match(coast().sales, **options).pairs["distance"].sum() == pytest.approx(
        full.pairs["distance"].sum()
    )
    assert (
        ph.flood.match(coast().sales, replace=True, **options).pairs["distance"].mean() <= full.pairs["distance"].mean()
    )
    counts = [
        t.groupby(["tract", t["lot_wet"] > 0]).size()
        for t in (coast().sales, ph.flood.subsample(coast().sales, flooded="lot_wet", strata="tract"))
    ]
    assert counts[1].equals(counts[0].clip(upper=25))


def test_labels_and_every_levels_effects():
    fit = fitted("flood")
    assert fit.posterior["shape_a"]["band"].values.tolist() == ["lot_wet", "road_wet"]
    assert fit.posterior["tau"]["level"].values.tolist() == LEVELS[1:]
    parts = fit.effects()
    for level in LEVELS[1:]:  # each level is measured from its parent, on the same footing
        spread = np.sqrt(np.square(parts[f"u_{level}"]).mean())
        assert 0.5 < spread / fit.posterior["tau"].sel(level=level).mean() < 1.5
    np.testing.assert_allclose(
        parts["alpha"],
        parts["u_tract"] + parts["u_block_group"] + parts["u_block"] + fit.posterior["intercept"],
    )
    assert set(
        ph.compare({name: fitted(name) for name in ("flood", "flood_free")}, by="area", level="tract").index
    ) == {"flood", "flood_free"}


@pytest.mark.slow
def test_ids_that_repeat_are_nested_by_path():
    given = flooded("flood")
    local = given.sales.groupby("block_group")["block"].rank("dense").astype(int)
    fit = given.but(sales=given.sales.assign(block=local)).fit()
    assert fit.posterior["area"].values[:2].tolist() == ["1/1/1", "1/1/2"]
    np.testing.assert_array_equal(fit.posterior["alpha"], sampled("flood").posterior["alpha"])
    assert ph.flood.losses(fit, by="block").sizes["block"] == 48


@pytest.mark.slow
def test_one_level_and_shares_of_exactly_0_half_and_1():
    given = flooded("flood")
    sales = given.sales.assign(
        lot_wet=(given.sales["lot_wet"] * 2).round() / 2, road_wet=given.sales["road_wet"].round()
    )
    assert given.but(sales=sales).fit(area="block").diagnostics.ok


@pytest.mark.parametrize(
    "change, message",
    [
        (
            {"sales": coast().sales.replace({"lot_wet": {1: 35}})},
            r"'lot_wet' is outside \[0, 1\], with values such as 35",
        ),
        ({"sales": coast().sales.assign(lot_wet=0)}, "'lot_wet' is 0 for every sale"),
        ({"formula": "sqrt(price_per_sqft) ~ coast_km"}, "multiplies the price itself"),
        ({"model": ph.zoo.Flood(exposure="lot_wet", errors="t")}, "only for a log price"),
        ({"model": "flood"}, "needs its columns of flooded shares"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ph.InputError, match=message):
        flooded("flood").but(**change).fit()


def test_answers_follow_the_equations():
    fit, dense, sales = fitted("flood", True), Dense(flooded("flood", True)), coast().sales
    p = draw_of(fit, 1, 3)
    dry, d = (dense.sale_part(p) + p["alpha"][dense.area]) * sales["floor_area"], dense.discount(p)
    realised = ph.flood.losses(fit, by="tract").isel(chain=1, draw=3)
    np.testing.assert_allclose(realised["loss"], (dry * (1 - d)).groupby(sales["tract"]).sum())
    np.testing.assert_allclose(realised["value"], (dry * d).groupby(sales["tract"]).sum())
    F = 1 - (1 - 0.3 ** p["shape_a"]) ** p["shape_b"]
    curves = ph.flood.curves(fit).isel(chain=1, draw=3)
    np.testing.assert_allclose(curves["discount"].sel(exposure=0.3), 1 - np.exp(-p["gamma"] * F))
    assert curves["F"].sel(exposure=[0, 1]).values.tolist() == [[0, 1]] * 2
    assert curves["observed_max"].values.tolist() == sales[["lot_wet", "road_wet"]].max().tolist()
    raised = ph.flood.losses(fit, sales, scenario=0.3, baseline=None).isel(chain=1, draw=3)
    assert raised["loss"].item() == pytest.approx(np.sum(dry * (d - np.exp(-p["gamma"] @ F))))
    parts = ph.flood.lot_and_surroundings(fit)["loss"].isel(chain=1, draw=3)
    assert parts.sel(flooding="lot").item() == pytest.approx(
        np.sum(dry * (1 - dense.discount(p | {"gamma": p["gamma"] * [1, 0]})))
    )
    assert parts.sel(flooding="both").item() == pytest.approx(realised["loss"].sum().item())
    row = sales["lot_wet"].idxmax()
    own = ph.summarize(ph.flood.losses(fit, sales.loc[[row]]))
    assert ph.flood.property_losses(fit).loc[row, ["value", "loss", "discount"]].tolist() == pytest.approx(
        own["median"].tolist()
    )


def test_yearly_losses_hold_the_market_fixed():
    fit, panel = fitted("flood", True), coast().properties
    found = ph.flood.yearly_losses(fit, panel.sample(frac=1, random_state=0), property_id="parcel")
    assert found["year"].values.tolist() == [2016, 2017] and (found["loss"] > 0).all()
    now, before = (panel[panel["year"] == year].set_index("parcel") for year in (2017, 2016))
    table = now.assign(old_lot=before["lot_wet"], old_road=before["road_wet"])
    expected = ph.flood.losses(fit, table, baseline={"lot_wet": "old_lot", "road_wet": "old_road"})
    np.testing.assert_allclose(found["loss"].sel(year=2017), expected["loss"])


@pytest.mark.slow
@pytest.mark.parametrize("name, gamma", [("flood", None), ("flood_free", 0)])
def test_known_discounts_are_recovered(name, gamma):
    shore = ph.simulate.coast(sales=3000, counts=(6, 20, 50, 250), years=range(2014, 2018), gamma=gamma, seed=2)
    formula = (
        "price_per_sqft ~ lon + lat + s(coast_km, k=4) + log(floor_area) + log(lot_m2) + s(year_built, k=4) + re(year)"
    )
    fit = ph.fit(
        ph.zoo.named(name)(exposure=shore.bands, floor_area="floor_area"),
        formula,
        shore.sales,
        area=LEVELS,
        seed=1,
    )
    assert fit.diagnostics.ok
    low, high = np.quantile(flat(fit.posterior["gamma"]), [0.005, 0.995], axis=0)
    truth = np.array(list(shore.truth["gamma"].values()))
    assert np.all((low < truth) & (truth < high)) and high[0] - low[0] < 0.13
    loss = ph.summarize(ph.flood.losses(fit)["loss"], 0.99).iloc[0]
    assert loss["lower"] < shore.truth["loss"] < loss["upper"]
