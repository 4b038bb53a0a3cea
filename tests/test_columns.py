"""Columns and ids mean the same from any source, and prices that no market gave are found."""

from decimal import Decimal

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import shapely
from cases import Case, awkward, coast, fitted, flooded
from hypothesis import given
from hypothesis import strategies as st

import pyhedonic as ph
from pyhedonic import accuracy
from pyhedonic.inputs import kinds

N = 280
SALES = awkward("hedonic").sales.assign(
    rooms=np.arange(N) % 7,
    pool=np.arange(N) % 3 == 0,
    kind=np.resize(["flat", "ranch", "ranch", "villa", "flat"], N),
    date=pd.to_datetime("2015-01-01") + pd.to_timedelta(np.arange(N) * 37 % 900, "D"),
)
FORMULA = "log(price) ~ x1 + rooms + pool + kind + C(date.dt.year)"


def case(sales, formula=FORMULA, model="multilevel"):
    return Case(model, formula, sales, None, {"area": "area"})


def arrow(column, kind=None):
    values = pa.array(column)
    return pd.Series(pd.arrays.ArrowExtensionArray(values if kind is None else values.cast(kind)))


SOURCES = {
    "arrow": lambda t: t.convert_dtypes(dtype_backend="pyarrow"),
    "nullable": lambda t: t.convert_dtypes(),
    "objects": lambda t: t.astype(object),
    "python dates": lambda t: t.assign(date=t["date"].dt.date),
    "date32": lambda t: t.assign(date=arrow(t["date"], pa.date32())),
    "ISO text": lambda t: t.assign(date=t["date"].dt.strftime("%Y-%m-%d")),
    "zoned text": lambda t: t.assign(date=t["date"].dt.strftime("%Y-%m-%dT00:00:00+09:00").astype("category")),
    "zoned": lambda t: t.assign(date=t["date"].dt.tz_localize("Asia/Tokyo")),
    "decimals": lambda t: t.assign(rooms=t["rooms"].map(Decimal), price=t["price"].map(Decimal)),
    "decimal128": lambda t: t.assign(rooms=arrow(t["rooms"], pa.decimal128(22, 2))),
    "dictionary": lambda t: t.assign(kind=arrow(pa.array(t["kind"].tolist()).dictionary_encode())),
    "bytes": lambda t: t.assign(kind=t["kind"].map(str.encode)),
    "sparse": lambda t: t.assign(rooms=pd.arrays.SparseArray(t["rooms"], fill_value=0)),
    "spelled": lambda t: t.assign(kind=t["kind"].where(t.index % 4 > 0, t["kind"].str.upper() + "\u00a0")),
    "padded ids": lambda t: t.assign(
        area=t["area"].astype(object).where(t.index % 4 > 0, t["area"].map("{:04}".format))
    ),
}


@pytest.mark.parametrize("source", SOURCES)
def test_a_table_from_any_source_fits_and_predicts_alike(source):
    fit, other = case(SALES).sketch(), SOURCES[source](SALES)
    ours, theirs = case(other).regression().design, fit.regression.design
    assert ours.X.names == theirs.X.names and len(ours.areas) == len(theirs.areas)
    np.testing.assert_allclose(np.c_[ours.y, ours.X[:]], np.c_[theirs.y, theirs.X[:]])
    pd.testing.assert_frame_equal(fit.predict(other[:9]), fit.predict(SALES[:9]))


@pytest.mark.parametrize("source", ["python dates", "date32", "ISO text"])
def test_a_date_is_never_a_dummy_a_day(source):
    assert case(SOURCES[source](SALES), "log(price) ~ date").regression().design.X.names == ["date"]


@pytest.mark.parametrize(
    "sales, formula, message",
    [
        (
            SALES.assign(pool=[".", "#VALUE!", *"01" * 139]),
            "pool",
            r"'pool' has '\.', '#VALUE!' for a value in 2 rows \(0, 1\)",
        ),
        (SALES.assign(pool=["?", "tbc", "-", *"01" * 138, "1"]), "pool", r"'\?', 'tbc', '-' \(in rows 0, 1, 2\)"),
        (SALES.assign(pool=["?", *[True, False] * 139, True]), "pool", r"numbers as text, such as '\?'"),
        (SALES.assign(date=SALES["date"].dt.strftime("%d/%m/%Y")), "date", "dates as text"),
        (SALES.assign(price=["USD", *SALES["price"][1:].map("${:,.0f}".format)]), "x1", r"holds 'USD' \(in row 0\)"),
        (SALES.assign(price=SALES.groupby("area")["price"].transform("first")), "x1", "sigma is not identified"),
        (SALES.drop_duplicates("area").iloc[np.arange(64) % 32], "x1", "sigma is not identified"),
        (SALES[:4], "x1*x2*rooms", "7 columns for 4 sales"),
    ],
)
def test_columns_that_would_mislead_are_named(sales, formula, message):
    with pytest.raises(ph.InputError, match=message):
        case(sales, f"log(price) ~ {formula}").regression()


@pytest.mark.parametrize(
    "periods",
    [
        ["9", "10", "11"],
        ["Nov 2015", "Dec 2015", "Feb 2016"],
        ["Q4 2015", "Q1 2016", "Q2 2016"],
        ["2015-Q4", "2016Q1", "2016 Q2"],
        ["2015-9", "2015-10", "2016-1"],
        ["9/2015", "10/2015", "1/2016"],
        ["2015/16", "2016/17", "2017/18"],
        ["FY2015", "FY2016", "FY2017"],
        ["2015-12-31", "2016-01-01", "2016-02-01"],
    ],
)
@pytest.mark.parametrize("kind", [object, "category"])
def test_time_is_ordered_as_time(periods, kind):
    sales = pd.DataFrame({"when": pd.Series([periods[k] for k in (2, 0, 1, 0)], dtype=kind)})
    splits = accuracy._splits(sales, "next-period", "when", 1, 0, [], 0)
    assert [(fitted.nonzero()[0].tolist(), held.argmax()) for fitted, held in splits.values()] == [
        ([1, 3], 2),
        ([2], 0),
    ]


@pytest.mark.parametrize("periods", [["03/04/2016", "04/03/2016"], ["spring", "autumn"]])
def test_periods_with_no_clear_order_are_refused(periods):
    with pytest.raises(ph.InputError, match="order in time is unclear"):
        kinds.in_time_order(pd.Series(periods, name="when"))


def test_yearly_losses_follow_time():
    panel, names = coast().properties, {2015: "Q4 2015", 2016: "Q1 2016", 2017: "Q2 2016"}
    found, expected = (
        ph.flood.yearly_losses(fitted("flood"), panel.assign(when=when), property_id="parcel", year="when")["loss"]
        for when in (panel["year"].map(names), panel["year"])
    )
    np.testing.assert_allclose(found, expected)
    assert found["when"].values.tolist() == ["Q1 2016", "Q2 2016"]


@given(st.randoms())
def test_the_usual_spelling_does_not_depend_on_the_order(random):
    values = random.sample(["Ranch", "Ranch ", "RANCH", "0101", "101", "a  b", "A B", "101.1", "101.10"], 9)
    assert set(kinds.plain(pd.Series(values))) == {"Ranch", "0101", "A B", "101.1", "101.10"}


@pytest.mark.parametrize("east", ["long", "lng", "LONGITUDE"])
def test_every_name_for_longitude_is_degrees(east):
    here, there = (pd.DataFrame({east: [x], "lat": [60.0]}) for x in (10.0, 10.01))
    assert ph.prepare.distance_to_nearest(here, there).item() == pytest.approx(558, rel=0.005)
    table = SALES.assign(**{f"home_{east}": 10 + SALES["x1"] / 99, "home_lat": 60 + SALES["x2"] / 99})
    (smooth,) = case(table, f"log(price) ~ s(home_{east}, home_lat, k=9)").regression().design.X.smooths
    assert smooth.state["projection"]


def test_degrees_with_no_crs_are_refused(tmp_path):
    (tmp_path / "a.csv").write_text("id,wkt\n1,POINT (-83.5 41.6)\n2,POINT (-83.9 41.7)\n")
    points = ph.read(tmp_path / "a.csv")
    for table in (points, pd.DataFrame({"x": points.geometry.x, "y": points.geometry.y})):
        with pytest.raises(ph.InputError, match="look like degrees"):
            ph.prepare.distance_to_nearest(table[:1], table[1:])
    planar = gpd.GeoDataFrame(geometry=shapely.points([(0.5, 0.5), (3.5, 4.5)]))
    assert ph.prepare.distance_to_nearest(planar[:1], planar[1:]).item() == 5


def test_new_rows_may_have_headers_in_any_case():
    given, fit = awkward("hsar"), fitted("hsar")
    shouted = given.sales.rename(columns=str.upper), given.areas.rename(columns={"z1": "Z1", "area": " Area"})
    pd.testing.assert_frame_equal(fit.predict(*shouted), fit.predict(given.sales))
    assert ph.plots.observed_against_predicted(fit, shouted[0]).collections


@pytest.mark.parametrize("left", ["log(price)", "price", "log10(price / rooms)"])
@pytest.mark.parametrize("wrong", [10, 3e9])
def test_a_price_a_hundredfold_from_its_expectation_is_bad_input(left, wrong):
    sales = SALES.assign(rooms=1 + SALES["rooms"], price=SALES["price"].mask(SALES.index % 100 == 3, wrong))
    given = case(sales, f"{left} ~ x1 + x2")
    with pytest.raises(ph.InputError, match=r"hundredfold.* 3 rows \(3, 103, 203\).*drop_invalid"):
        given.regression()
    with pytest.warns(ph.DataWarning, match="Dropped 3 of 280"):
        dropped = given.regression(drop_invalid=True).design
    np.testing.assert_array_equal(dropped.y, given.but(sales=sales.drop([3, 103, 203])).regression().design.y)


def test_a_wide_market_that_its_terms_explain_has_no_gross_price():
    sales = SALES.assign(price=SALES["price"] * np.exp(2 * SALES["x2"]))
    assert sales["price"].max() > 1e4 * sales["price"].min()
    assert len(case(sales, "log(price) ~ x1 + x2").regression().design.y) == N
    assert len(case(ph.datasets.lucas_county()[0], "log(price) ~ age").regression(area="cell").design.y) == 25_357
    weak = "log(price) ~ s(frontage) + re(rooms) + re(wall) + s(depth)"
    assert not case(ph.datasets.lucas_county()[0].query("year == 1996"), weak).regression(area="cell").design.notes


def test_flood_inputs_that_cannot_be_right_are_refused():
    given, sales = flooded("flood"), coast().sales
    total = sales.assign(price=sales["price_per_sqft"] * sales["floor_area"])
    with pytest.raises(ph.InputError, match="as a total price does"):
        given.but(formula="price ~ coast_km", sales=total).regression()
    assert given.but(formula="I(price / floor_area) ~ coast_km", sales=total).regression().design.y == pytest.approx(
        sales["price_per_sqft"]
    )
    with pytest.raises(ph.InputError, match=r"'road_wet' follows from 'lot_wet'.*not identified"):
        given.but(sales=sales.assign(road_wet=sales["lot_wet"])).regression()


@pytest.mark.parametrize("kind", [Decimal, "Int64", "int64[pyarrow]", "month"])
def test_ids_of_any_kind_stay_apart_and_are_found_again(kind):
    long = SALES["area"] + 617700169958293500
    months = SALES["area"].map("20{:02}-01-01".format)
    ids = months if kind == "month" else long.map(kind) if kind is Decimal else long.astype(kind)
    sales = SALES.assign(area=ids.where(SALES.index != 5))
    with pytest.warns(ph.DataWarning, match="Dropped 1 of"):
        fit = case(sales).sketch(drop_invalid=True)
    assert len(fit.regression.design.areas) == 32 and not fit.predict(sales.drop(5))["new_area"].any()


def test_small_floats_are_what_was_written_and_placeholders_can_be_dropped():
    sales = SALES.assign(b=(SALES["rooms"] / 10).astype("float32"), shed=[".", *"01" * 139, "1"])
    with pytest.warns(ph.DataWarning, match="Dropped 1 of"):
        X = case(sales, "log(price) ~ I(b <= 0.3) + shed").regression(drop_invalid=True).design.X
    assert X.names == ["I(b <= 0.3)", "shed"] and (X[:][:, 0] == (SALES["rooms"] <= 3)[1:]).all()


@pytest.mark.parametrize("share", [0.3, 0.5, 0.7])
@pytest.mark.parametrize("left", ["log(price)", "price", "I(log(price) - x2)"])
def test_deeds_are_found_however_many(left, share):
    sales = SALES.assign(price=SALES["price"].mask(SALES.index < share * N, 10 + SALES["rooms"]))
    with pytest.warns(ph.DataWarning, match="hundredfold"):
        kept = case(sales, f"{left} ~ x1").regression(drop_invalid=True).design.sales
    assert kept.index.equals(sales.index[sales["price"] > 20])
