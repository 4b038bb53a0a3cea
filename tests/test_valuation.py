"""A revaluation, on a made-up county whose truth is known."""

import io
import re
from functools import cache

import assesspy
import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
from cases import MODELS, awkward, case, fitted
from hypothesis import given
from hypothesis import strategies as st
from test_cli import run, succeed

import pyhedonic as ph

pytestmark = pytest.mark.filterwarnings("ignore::pyhedonic.errors.DataWarning")
COLUMNS = ["living area", "built", "baths", "pool", "wall", "garage"]
AS_OF, ENDS = "2021-01-01", ["median", "lower", "upper"]


def market_level(dates, east):
    years = (dates - pd.Timestamp("2017-01-01")).dt.days / 365.25
    return 0.05 * years + 0.05 * np.sin(1.5 * years) + 0.04 * years * east


@cache
def county(count=2500, seed=1):
    """Prices rise faster in the east, and homes sold before they were built fetch a quarter."""
    rng = np.random.default_rng(seed)
    east, north = rng.uniform(-1, 1, (2, count))
    sales = pd.DataFrame(
        {"lon": 5 + 0.05 * east, "lat": 47 + 0.03 * north, "parcel": [f"P-{k:05}" for k in range(count)]}
    )
    sales["date"] = pd.Timestamp("2017-01-01") + pd.to_timedelta(rng.integers(1461, size=count), "D")
    sales["living area"] = np.round(rng.lognormal(4.7, 0.35, count))
    sales["built"] = np.where(rng.random(count) < 0.02, sales["date"].dt.year + 1, rng.integers(1900, 2016, count))
    sales["baths"], sales["pool"] = 1 + rng.binomial(2, 0.3, count), rng.random(count) < 0.1
    sales["wall"] = rng.choice(["brick", "wood", "=stone"], count)
    sales["garage"] = np.round(rng.lognormal(3, 0.4, count)) * (rng.random(count) < 0.6)
    sales["side"] = np.where(east > 0, "east", "west")
    mean = (
        8
        + 0.8 * np.log(sales["living area"])
        + 0.05 * sales["baths"]
        + 0.1 * sales["pool"]
        + 0.08 * (sales["garage"] > 0)
    )
    mean += 0.3 * np.sin(3 * east) * north + market_level(sales["date"], east) + 0.06 * (sales["wall"] == "brick")
    mean -= np.log(4) * (sales["built"] > sales["date"].dt.year)
    errors = (np.sinh(np.arcsinh(rng.standard_t(6, count)) - 0.4) + np.sinh(0.4)) * 0.08 * np.exp(-0.3 * north)
    return sales.assign(price=np.round(np.exp(mean + errors)), truth=np.exp(mean))


def valued(sales, **options):
    return ph.valuation.fit(sales, **{"price": "price", "date": "date", "columns": COLUMNS, "seed": 1} | options)


@cache
def model():
    return valued(county(), area="side", parcel="parcel")


def parcels(count=300):
    return county(1500, seed=2).query("built < 2016")[:count].drop(columns=["date", "price"])


def test_new_sales_are_valued_near_their_truth_with_honest_intervals():
    new = county(1500, seed=2)
    predicted = model().predict(new)
    error = np.log(predicted["median"] / new["truth"]).abs()
    assert error.median() < 0.02 and error[new["built"] > 2016].median() < 0.1
    scores = ph.accuracy.scores(new["price"], predicted, by=new["lat"] > 47)
    assert scores["coverage"].between(87, 93).all()
    assert 0.03 < (new["price"] < predicted["lower"]).mean() < 0.07
    assert any("times the price of like ones" in note for note in model().notes)


def test_gross_errors_and_duplicates_are_set_aside_and_listed(tmp_path):
    sales = county()[:900].copy()
    sales.loc[[3, 4, 5, 6], "price"] = [10, 0, sales["price"][5] * 10, np.nan]
    sales.loc[7, ["lon", "lat"]], sales.loc[8, "date"], sales.loc[9, "baths"] = 0.0, pd.Timestamp("1900-01-01"), np.nan
    again = (
        sales.loc[[20, 21]].assign(date=lambda rows: rows["date"] + pd.to_timedelta([0, 9], "D")).set_axis([1020, 1021])
    )
    columns = [name.replace("wall", "reason") for name in COLUMNS]
    with pytest.warns(ph.DataWarning, match="Set aside 8 of 902"):
        fit = valued(pd.concat([sales, again]).rename(columns={"wall": "reason"}), parcel="parcel", columns=columns)
    words = {
        3: "far from",
        4: "not positive",
        5: "far from",
        6: "missing",
        7: "location",
        8: "'date'",
        1020: "duplicate",
    }
    assert all(word in fit.set_aside["reason"][row] for row, word in words.items())
    assert fit.set_aside["recorded_reason"][3] == sales["wall"][3]
    assert len(fit.regression.design.y) + len(fit.set_aside) == 902 and 9 in fit.regression.design.sales.index
    fit.save(tmp_path / "fit.nc")
    assert ph.valuation.screen(ph.load(tmp_path / "fit.nc"), 5).index[:8].tolist() == fit.set_aside.index.tolist()


@pytest.mark.parametrize(
    "change",
    [
        lambda s: s[:60],
        lambda s: s.drop(columns=["lon", "lat"]),
        lambda s: gpd.GeoDataFrame(
            s.drop(columns=["lon", "lat"]), geometry=gpd.points_from_xy(s["lon"], s["lat"]), crs=4326
        ).to_crs(2154),
        lambda s: s.assign(date=s["date"].max(), baths=2, garage=np.nan),
        lambda s: s.assign(baths=s["date"].dt.year - s["built"], garage=s["pool"] * 1, lon=s["lon"].round(1), lat=47),
        lambda s: s.assign(
            date=s["date"].astype(str),
            wall=s["wall"].mask(s.index % 9 == 0).astype("category"),
            pool=s["pool"].mask(s.index % 7 == 0),
        ),
        lambda s: s.set_axis([0] * len(s)).rename(columns={"baths": "BATHS"}),
    ],
)  # fmt: skip
def test_awkward_tables_need_no_tuning(change):
    sales = change(county()[:500])
    roll = ph.valuation.roll(valued(sales), sales)
    assert roll.index.equals(sales.index) and np.log(roll["median"] / sales["truth"].to_numpy()).abs().median() < 0.25


def test_marks_and_words_among_the_sales_are_gaps():
    sales = county()[:500].astype({"living area": object, "price": object, "date": str})
    sales.loc[:59, "living area"], sales.loc[60:64, "built"], sales.loc[65, "built"] = "irregular", 0, 9999
    sales.loc[70, "price"], sales.loc[71, "date"], sales.loc[80:120, "side"] = "exempt", "2019-02-30", None
    fit = valued(sales, area="side")
    assert fit.set_aside["reason"][[70, 71]].tolist() == ["'price' is not a number", "'date' is not a date"]
    used = fit.regression.design.sales
    assert "log(clip(`living area`" in fit.formula and used["built"].between(1900, 2022).all() and len(used) > 490
    assert (used["side"].loc[80:120] == county()["side"][used.loc[80:120].index]).mean() > 0.9
    roll = ph.valuation.roll(fit, parcels(3).assign(built=[0, 9999, 1950]), AS_OF)
    assert roll["filled"].tolist() == [True, True, False]


def test_an_impossible_date_in_a_file_spoils_only_its_row(tmp_path):
    sales = county()[:40].assign(date=lambda rows: rows["date"].dt.strftime("%m/%d/%Y"))
    sales.loc[[0, 1], "date"], sales.loc[2, "price"] = ["0000-00-00", "02/30/2019"], -5
    sales.loc[3, "date"] = "01/13/2005"
    sales.to_csv(tmp_path / "a.csv", index=False)
    found = ph.valuation.adjust(model(), ph.read(tmp_path / "a.csv", columns=list(sales.columns)))
    assert found["status"].tolist()[:3] == ["date is not a date", "date is not a date", "price is not positive"]
    assert found["adjusted"].isna().tolist() == [True] * 3 + [False] * 37
    assert "date is out of range" in found["status"].iloc[3]
    np.testing.assert_allclose(found["factor"][4:], ph.valuation.adjust(model(), county()[4:40])["factor"])


@pytest.mark.parametrize("count", [500, 1500])
def test_finished_houses_are_not_valued_as_the_lots_that_were_sold(count):
    sales = ph.datasets.lucas_county()[0]
    fit = valued(sales.sample(count, random_state=1), columns=["living_area", "lot_size", "year_built", "baths"])
    homes = sales.query("year_built == 1996 and year == 1997")
    for built in (1996, 1997):
        roll = ph.valuation.roll(fit, homes.assign(year_built=built), "1999-01-01")
        assert 0.6 < (roll["median"] / homes["price"]).median() < 1.4


def test_a_parcel_in_a_low_step_says_so():
    roll = ph.valuation.roll(model(), parcels(2).assign(built=[2020, 1990]), "2019-06-01")
    assert "built puts it among sales at 2" in roll["status"].iloc[0] and roll["status"].iloc[1] == "ok"


def test_new_areas_are_valued_with_gaps_and_without_the_sales(tmp_path):
    fit = valued(county()[:400].drop(columns=["lon", "lat"]), area="side")
    homes = parcels(20).assign(side="north", baths=[np.nan, *[2] * 19])
    assert ph.valuation.roll(fit, homes)["status"].iloc[0] == "baths is missing; side has a new level"
    fit.save(tmp_path / "a.nc", sales=False)
    pd.testing.assert_frame_equal(*(ph.valuation.roll(f, homes[1:]) for f in (ph.load(tmp_path / "a.nc"), fit)))


def test_blank_groups_are_passed_over_and_fitted_sales_are_no_holdout(tmp_path):
    new = county(1500, seed=2)[:300].assign(ward=np.resize(["a", "b", None], 300))
    found, expected = (ph.valuation.index(model(), "ward", homes=rows, every="year") for rows in (new, new.dropna()))
    pd.testing.assert_frame_equal(found, expected)
    assert "ward (none)" in ph.valuation.report(model(), tmp_path / "a.html", holdout=new, by="ward").read_text()
    with pytest.raises(ph.InputError, match="held-out sales were fitted"):
        ph.valuation.report(model(), tmp_path / "a.html", holdout=county()[:100])


def test_mistakes_are_named():
    sales = county()[:200]
    for options, words in [
        ({"columns": ["price"]}, "the price itself"), ({"columns": ["parcel"]}, "as an id does"),
        ({"columns": ["bath"]}, "Did you mean 'baths'"), ({"date": "built"}, "must hold dates"),
    ]:  # fmt: skip
        with pytest.raises(ph.InputError, match=words):
            valued(sales, **options)
    with pytest.raises(ph.InputError, match="needs 50 usable sales"):
        valued(sales[:30])
    with pytest.raises(ph.InputError, match="year first"):
        ph.valuation.roll(model(), parcels(), "01/02/2021")
    with pytest.raises(ph.InputError, match=r"Add trend\(date\)"):
        ph.valuation.index(fitted("hsar"))


def test_a_valuation_date_alone_flags_nothing_and_widens_the_interval():
    homes = model().regression.design.sales[:200].drop(columns=["date", "price"])
    near, far = (ph.valuation.roll(model(), homes, date) for date in (AS_OF, "2027-06-30"))
    assert (near["status"] == "ok").all() and (far["status"] == "ok").all()
    assert (far["upper"] / far["lower"] > near["upper"] / near["lower"]).mean() > 0.95
    pd.testing.assert_frame_equal(near[ENDS], model().predict(homes.assign(date=pd.Timestamp(AS_OF)))[ENDS])


def test_a_roll_leaves_no_row_out_and_says_what_is_wrong():
    clean = parcels(9).set_axis(list("abcdefgha"))
    homes = clean.astype({"living area": object, "baths": float})
    for row, name, value in [
        (0, "living area", None), (1, "living area", "big"), (2, "living area", 0), (3, "wall", "straw"),
        (4, "baths", 175), (5, "lat", np.nan), (6, "lat", np.nan), (6, "side", None), (7, "side", "north"),
    ]:  # fmt: skip
        homes.iloc[row, homes.columns.get_loc(name)] = value
    roll, before = ph.valuation.roll(model(), homes, AS_OF), homes.copy()
    assert roll.index.equals(homes.index) and homes.equals(before)
    assert roll["status"].tolist() == [
        "living area is missing", "living area is not a number", "living area is out of range", "wall has a new level",
        "baths is out of range", "lat is missing", "side is missing; lat is missing", "side has a new level", "ok",
    ]  # fmt: skip
    assert np.flatnonzero(roll["median"].isna()).tolist() == [6] and np.flatnonzero(roll["filled"]).tolist() == [
        0,
        1,
        2,
        5,
    ]
    assert roll["new_area"].iloc[7] and roll["median"].iloc[4] < 1.3 * clean["truth"].iloc[4] * 1.3
    for row in range(9):
        np.testing.assert_allclose(
            ph.valuation.roll(model(), homes[row : row + 1], AS_OF)[ENDS], roll[ENDS][row : row + 1], rtol=1e-9
        )


def test_filled_gaps_get_wider_intervals_that_still_cover():
    sales = county(1500, seed=2).query("built < 2016 and date > '2020-01-01'")
    whole, filled = (
        ph.valuation.roll(model(), rows, "2020-07-01") for rows in (sales, sales.assign(**{"living area": np.nan}))
    )
    assert (filled["upper"] / filled["lower"] > whole["upper"] / whole["lower"]).all()
    assert 83 < ph.accuracy.scores(sales["price"], filled)["coverage"].item() < 95


@pytest.mark.parametrize("name", MODELS)
def test_flagging_gives_bad_rows_a_status_and_the_others_their_price(name):
    fit, rows = fitted(name), case(name).sales[:6].copy()
    column, area = fit.regression.design.formula.sale.columns[0], fit.regression.design.areas.levels[-1]
    expected = fit.predict(rows)
    rows[column], rows[area] = (
        rows[column].mask(rows.index == rows.index[1]),
        rows[area].mask(rows.index == rows.index[4]),
    )
    found = fit.predict(rows, invalid="flag")
    assert found["status"].iloc[[1, 4]].tolist() == [f"{column} is missing", f"{area} is missing"]
    assert found["median"].iloc[[1, 4]].isna().all() and fit.predict(rows[1:2], invalid="flag")["median"].isna().all()
    pd.testing.assert_frame_equal(found.iloc[[0, 2, 3, 5]], expected.iloc[[0, 2, 3, 5]], check_dtype=False)


def test_flagging_finds_impossible_values_and_unknown_levels_and_areas():
    given = awkward("hsar")
    sales = given.sales.assign(kind=np.resize(["a", "b"], len(given.sales)))
    fit, rows = (
        given.but(formula="log(price) ~ log(x1) + kind", sales=sales[sales["x1"] > 0]).sketch(),
        sales[:4].copy(),
    )
    rows.loc[0, "x1"], rows.loc[1, "kind"], rows.loc[2, "area"] = 0, "c", 999
    assert fit.predict(rows, invalid="flag")["status"].tolist() == [
        "x1 is out of range",
        "kind has a new level",
        "area has a new level",
        "ok",
    ]


def test_indices_follow_the_true_market_of_each_area():
    sales, whole, local = (
        county(),
        ph.valuation.index(model(), base="2019-01-20"),
        ph.valuation.index(model(), "side", every="month"),
    )
    middles = pd.Series(whole.index + pd.Timedelta(days=14), whole.index)
    truth = market_level(middles, 0) - market_level(middles, 0)["2019-01-01"]
    assert np.abs(np.log(whole["median"] / 100) - truth).max() < 0.02 and (whole.loc["2019-01-01"] == 100).all()
    assert truth.between(np.log(whole["lower"] / 100), np.log(whole["upper"] / 100)).mean() > 0.8
    for side, east in (("east", 0.5), ("west", -0.5)):
        truth = market_level(middles, east) - market_level(middles, east).iloc[0]
        assert np.abs(np.log(local.loc[side, "median"] / 100) - truth).max() < 0.035
    adjusted = ph.valuation.adjust(model(), sales.assign(date=sales["date"].mask(sales.index == 0)), "2020-12-15")
    east = (sales["lon"] - 5) / 0.05
    truth = market_level(pd.Series(pd.Timestamp("2020-12-15"), sales.index), east) - market_level(sales["date"], east)
    assert np.abs(np.log(adjusted["adjusted"] / sales["price"]) - truth).mean() < 0.015
    assert np.isnan(adjusted["adjusted"][0]) and adjusted["status"][0] == "date is missing"
    assert len(ph.plots.price_index(local).lines) == 3


@pytest.mark.parametrize("gap", [False, True])
def test_parts_multiply_out_to_the_value(gap):
    home = parcels().iloc[0].copy()
    home[["living area", "pool", "baths"]] = 220.0, True, np.nan if gap else 2
    parts = ph.valuation.explain(model(), home, AS_OF)
    value = ph.valuation.roll(model(), home.to_frame().T, AS_OF)["median"].item()
    assert parts["factor"].prod() == pytest.approx(value) == parts["value"].iloc[-1]
    # The last part is no hiding place, and the others mean what they say.
    assert abs(parts["factor"]["uncertainty"] - 1) < 0.01 and parts["has"]["living area"] == "220"
    assert np.log(parts["factor"]["living area"]) == pytest.approx(0.8 * (np.log(220) - 4.7), abs=0.03)
    assert np.log(parts["factor"]["pool"]) == pytest.approx(0.09, abs=0.02)
    assert len(ph.plots.explanation(parts, "$").patches) == len(parts) - 1


def test_comparables_are_near_alike_and_adjusted_to_the_home():
    home = parcels().iloc[[3]]
    found, value = (
        ph.valuation.comparables(model(), home, AS_OF, 8),
        ph.valuation.roll(model(), home, AS_OF)["median"].item(),
    )
    assert (
        found["distance"].max() < 1200
        and np.log(found["living area"] / home["living area"].item()).abs().median() < 0.15
    )
    np.testing.assert_allclose(found["price"] * found["time"] * found["differences"], found["adjusted"])
    np.testing.assert_allclose(found["time"], ph.valuation.adjust(model(), as_of=AS_OF)["factor"][found.index])
    assert found["adjusted"].median() == pytest.approx(value, rel=0.1) and found["parcel"].astype(object).equals(
        county()["parcel"][found.index].astype(object)
    )


def test_screening_finds_planted_prices():
    sales = county()[:900].copy()
    sales.loc[[10, 11, 12], "price"] *= np.array([3, 3, 1]) / [1, 1, 6]
    assert {10, 11, 12} <= set(ph.valuation.screen(valued(sales), 5).index)


def test_a_model_without_its_sales_values_homes_and_holds_none(tmp_path):
    model().save(file := tmp_path / "model.nc", sales=False)
    shared, sales, content = ph.load(file), model().regression.design.sales, file.read_bytes()
    for values in (sales["price"], np.log(sales["price"]), sales["lon"].sort_values()[1:-1]):
        assert not [value for value in values.to_numpy(dtype=float)[::7] if value.tobytes() in content]
    assert not re.search(rb"P-\d{5}", content) and "sales withheld" in repr(shared)
    homes = parcels().assign(baths=lambda rows: rows["baths"].mask(rows.index == rows.index[0], 9))
    pd.testing.assert_frame_equal(ph.valuation.roll(shared, homes, AS_OF), ph.valuation.roll(model(), homes, AS_OF))
    pd.testing.assert_frame_equal(*(ph.valuation.explain(fit, homes[:1], AS_OF) for fit in (shared, model())))
    pd.testing.assert_frame_equal(*(ph.valuation.index(fit, homes=homes) for fit in (shared, model())))
    assert (
        ph.valuation.roll(shared, homes.assign(built=homes["built"].mask(homes.index % 5 == 0)), AS_OF)["median"]
        .notna()
        .all()
    )
    for call in (
        shared.loo, shared.dic, shared.area_table, shared.marginal_effects, lambda: ph.valuation.screen(shared),
        lambda: ph.plots.smooths(shared), lambda: ph.valuation.comparables(shared, homes[:1]),
        lambda: ph.report(shared, tmp_path / "a.html"), lambda: ph.valuation.index(shared),
    ):  # fmt: skip
        with pytest.raises(ph.InputError, match="sales=False"):
            call()


@pytest.mark.parametrize("name", MODELS)
def test_any_stock_model_can_be_saved_without_its_sales(name, tmp_path):
    fitted(name).save(tmp_path / "a.nc", sales=False)
    ph.load(tmp_path / "a.nc").save(tmp_path / "b.nc")
    pd.testing.assert_frame_equal(
        ph.load(tmp_path / "b.nc").predict(case(name).sales), fitted(name).predict(case(name).sales)
    )


def test_effects_of_single_sales_are_not_handed_over(tmp_path):
    given = awkward("hedonic")
    sales = given.sales.assign(parcel=np.arange(280) % 250)
    by_term = given.but(formula="log(price) ~ re(parcel)", sales=sales).sketch()
    for fit in (by_term, ph.fit("multilevel", "log(price) ~ x1", sales, area="parcel", method="laplace", seed=1)):
        with pytest.raises(ph.InputError, match="would give it away"):
            fit.save(tmp_path / "a.nc", sales=False)


@given(st.integers(0, 1000), st.sampled_from([1.5, 3]))
def test_trimming_and_pass_ranges_match_assesspy(seed, trim):
    rng = np.random.default_rng(seed)
    price = pd.Series(rng.lognormal(12, 0.5, 200))
    value = price ** rng.uniform(0.9, 1.05) * np.exp(rng.uniform(0.03, 0.15) * rng.standard_t(3, 200))
    found = ph.accuracy.ratio_study(price, value, trim=trim).loc["all"]
    kept = ~assesspy.is_outlier(value / price, method="iqr", mult=trim)
    price, value = price[kept].reset_index(drop=True), value[kept].reset_index(drop=True)
    assert (found["n"], found["trimmed"]) == (kept.sum(), 200 - kept.sum())
    for name in ("cod", "prd", "prb"):
        assert found[name] == pytest.approx(theirs := getattr(assesspy, name)(value, price))
        assert found[f"{name}_met"] == getattr(assesspy, f"{name}_met")(theirs)
    assert (found["prb_lower"], found["prb_upper"]) == pytest.approx(assesspy.prb_ci(value, price))


@pytest.mark.parametrize("count", [300, 6000])
def test_confidence_intervals_match_assesspy(count):
    np.random.seed(0)  # noqa: NPY002  (its bootstrap draws from this)
    price = pd.Series(np.random.default_rng(1).lognormal(12, 0.5, count))
    value = price * np.random.default_rng(2).lognormal(0, 0.15, count)
    found = ph.accuracy.ratio_study(price, value).loc["all"]
    theirs = {"cod": assesspy.cod_ci(value, price, 400), "prd": assesspy.prd_ci(value, price, 400)}
    theirs["median_ratio"] = assesspy.boot_ci(lambda a, b: (a / b).median(), value, price, 400)
    for name, ends in theirs.items():
        assert (found[f"{name}_lower"], found[f"{name}_upper"]) == pytest.approx(ends, abs=0.15 * np.ptp(ends))


def test_a_ratio_study_takes_several_columns():
    sales = county()
    table = ph.accuracy.ratio_study(sales["price"], sales["truth"], sales[["side", "wall"]])
    own = sales.query("side == 'east' and wall == 'wood'")
    assert table.loc["east", "wood"].tolist() == ph.accuracy.ratio_study(own["price"], own["truth"]).loc["all"].tolist()
    assert len(table) == 7 and table.equals(
        ph.accuracy.ratio_study(sales["price"], sales["truth"], [sales["side"], sales["wall"]])
    )


@pytest.mark.parametrize("holdout", [None, county(1500, seed=2)])
def test_the_report_leads_with_accuracy_and_keeps_text_as_text(holdout, tmp_path):
    page = ph.valuation.report(
        model(), tmp_path / "a.html", holdout=holdout, parcels=parcels(), currency="<b>$"
    ).read_text()
    order = [page.index(f"<h2>{name}</h2>") for name in ("Accuracy", "Fairness", "The market", "The values")]
    assert order == sorted(order) and "<b>" not in page and "side east" in page
    if holdout is not None:
        error = ph.accuracy.scores(holdout["price"], model().predict(holdout))["median_ape"].item()
        assert f"within {error:.1f}% of the price" in page


def test_the_whole_job_on_the_command_line(tmp_path):
    def office(table, name):
        text = table.rename(columns=str.upper).to_csv(sep=";", decimal=",", index=False, date_format="%d/%m/%Y")
        (tmp_path / name).write_text("County of Example;;\n\n" + text, encoding="cp1252")

    def command(*arguments):
        return pd.read_csv(io.StringIO(succeed("valuation", *arguments, folder=tmp_path)))

    sales, homes = county()[:700], parcels(60).reset_index(drop=True)
    office(sales, "sales.csv")
    office(
        homes.assign(
            garage=(homes["garage"] + 0.5).astype(str).str.replace(".", ",").mask(homes.index == 1, "unknown")
        ),
        "parcels.csv",
    )
    succeed(
        "valuation",
        "fit",
        "sales.csv",
        "--columns",
        ",".join(COLUMNS),
        "--parcel",
        "parcel",
        "--seed",
        1,
        "--out",
        "fit.nc",
        folder=tmp_path,
    )
    fit, roll = ph.load(tmp_path / "fit.nc"), command("roll", "fit.nc", "parcels.csv", "--as-of", AS_OF)
    assert fit.formula == valued(sales).formula and roll["status"][1] == "garage is not a number"
    expected = ph.valuation.roll(fit, homes.assign(garage=(homes["garage"] + 0.5).mask(homes.index == 1)), AS_OF)
    np.testing.assert_allclose(roll[ENDS], expected[ENDS])
    home = "--home", f"parcel={homes['parcel'][4]}", "--as-of", AS_OF
    assert command("explain", "fit.nc", "parcels.csv", *home, "--plot", "a.png")["value"].iloc[-1] == pytest.approx(
        roll["median"][4]
    )
    assert (
        len(command("comparables", "fit.nc", "parcels.csv", *home)) == 5
        and len(command("screen", "fit.nc", "--count", 7)) == 7
    )
    assert len(command("index", "fit.nc", "--by", "side", "--homes", "parcels.csv", "--every", "year")) == 8
    succeed("valuation", "adjust", "fit.nc", "sales.csv", "--out", "adjusted.csv", folder=tmp_path)
    assert len(command("ratio-study", "adjusted.csv", "--value", "adjusted", "--by", "side,wall", "--trim", 3)) == 7
    pd.DataFrame({"price": [10, 20, 30, None], "median": 1, "predicted_median": [10, 20, 30, 5]}).to_csv(
        tmp_path / "roll.csv", index=False
    )
    assert command("ratio-study", "roll.csv").loc[0, ["n", "median_ratio"]].tolist() == [3, 1]
    succeed("valuation", "report", "fit.nc", "--parcels", "parcels.csv", "--out", "report.html", folder=tmp_path)
    succeed("valuation", "share", "fit.nc", "--out", "shared.nc", folder=tmp_path)
    assert "sales=False" in run("valuation", "screen", "shared.nc", folder=tmp_path).stderr
