"""Ids, weights, geometry and bad input. Nothing here runs Stan."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from cases import awkward, graph
from hypothesis import given
from hypothesis import strategies as st
from libpysal.graph import Graph

import pyhedonic as ph
from pyhedonic import fitting


def squares(side=3, size=1000, **options):
    cells = [shapely.box(x * size, y * size, (x + 1) * size, (y + 1) * size) for y in range(side) for x in range(side)]
    return gpd.GeoDataFrame(
        {"area": range(1, side**2 + 1), "z": np.sqrt(np.arange(side**2))}, geometry=cells, **options
    )


def sales_in(ids, count=36):
    rng = np.random.default_rng(0)
    table = {
        "price": rng.lognormal(12, 0.3, count),
        "x": rng.normal(size=count),
        "kind": np.resize(["a", "b"], count),
    }
    return pd.DataFrame(table | {"area": (list(ids) * count)[:count]})


def bound(sales=None, areas=None, formula="log(price) ~ x | z", model="hsar", **options):
    areas = squares() if areas is None else areas
    sales = sales_in(areas["area"]) if sales is None else sales
    return fitting.bind(fitting.as_model(model), formula, sales, areas, **{"area": "area"} | options)


def W_of(areas, weights, **options):
    return bound(areas=areas, weights=weights, **options).design.W.toarray()


@pytest.mark.parametrize("rule", ["queen", "rook", "knn:3"])
def test_built_weights_match_libpysal(rule):
    for areas in (awkward("hsar").areas.rename(columns={"z1": "z"}), *[squares(4)] * (rule != "knn:3")):
        theirs = (
            Graph.build_knn(areas.centroid, 3)
            if rule == "knn:3"
            else Graph.build_contiguity(areas, rook=rule == "rook", strict=True)
        )
        np.testing.assert_allclose(W_of(areas, rule), theirs.transform("r").sparse.toarray())


def test_inverse_distance_is_in_metres_at_sixty_north():
    areas = squares(size=0.01, crs=4326)
    areas = areas.set_geometry(areas.translate(10, 60))
    centre = W_of(areas, "inverse-distance", row_standardize=False)[4]
    assert 1 / centre[[5, 7]] == pytest.approx([558, 1114], rel=0.005)
    assert np.flatnonzero(W_of(areas, "knn:2")[4]).tolist() == [3, 5]
    mercator = W_of(areas.to_crs(3857), "inverse-distance", row_standardize=False)[4]
    np.testing.assert_allclose(mercator, centre, rtol=1e-3)
    points = pd.DataFrame(
        {"area": areas["area"], "z": areas["z"], "Lon": areas.bounds["minx"], "Lat": areas.bounds["miny"]}
    )
    assert np.flatnonzero(W_of(points, "knn:2")[4]).tolist() == [3, 5]


def test_borders_need_no_shared_vertex_and_repeated_points_are_fine():
    bricks = [shapely.box(0, 0, 3, 1), shapely.box(1, 1, 2, 2), shapely.box(1.2, 1.999, 1.8, 3)]
    areas = gpd.GeoDataFrame({"area": [1, 2, 3], "z": [1, 0, 5]}, geometry=bricks)
    assert (W_of(areas, "rook") > 0).tolist() == [
        [False, True, False],
        [True, False, True],
        [False, True, False],
    ]
    stacked = pd.DataFrame({"area": [1, 2, 3, 4], "z": [1, 0, 5, 2], "x": [0, 0, 0, 9], "y": 0})
    assert (W_of(stacked, "knn:2") > 0).sum(axis=1).tolist() == [2] * 4


def test_files_and_graphs_are_matched_by_id(tmp_path):
    areas = pd.DataFrame({"area": [10, 3, 2, 7], "z": [1, 0, 5, 2]})
    expected = np.array([[0, 1, 0, 0], [0.5, 0, 0, 0.5], [0, 0, 0, 0], [0, 1, 0, 0]])
    (tmp_path / "a.gal").write_text("0 4 name id\n10 1\n03\n07 0\n\n03 2\n02 10\n02 1\n03\n")
    (tmp_path / "a.GWT").write_text("0 4 name id\n10 3 2.0\n3 2 1.5\n3 10 1.5\n2 3 4.0\n")
    links = {"10": ["3"], "7": [], "3": ["2", "10"], "2": ["3"]}
    for weights in (tmp_path / "a.gal", str(tmp_path / "a.GWT"), graph(links), Graph.from_W(graph(links))):
        np.testing.assert_allclose(W_of(areas, weights), expected)


@given(
    st.randoms(),
    st.sampled_from([int, float, str, "{:04d}".format, " {} ".format]),
    st.sampled_from([int, "{:04d}".format]),
)
def test_order_and_spelling_of_ids_change_nothing(random, in_sales, in_areas):
    case, seeds = awkward("hsdm"), [random.getrandbits(30) for _ in range(2)]
    old = case.options["weights"]
    links = {a: dict(zip(old.neighbors[a], old.weights[a], strict=True)) for a in random.sample(old.id_order, 40)}
    changed = case.but(
        sales=case.sales.assign(area=case.sales["area"].map(in_sales)).sample(frac=1, random_state=seeds[0]),
        areas=case.areas.assign(area=case.areas["area"].map(in_areas))
        .sample(frac=1, random_state=seeds[1])
        .set_index("area"),
    )
    ours, theirs = changed.regression(weights=Graph.from_W(graph(links))).inputs(), case.regression().inputs()
    for name in ("n", "y_mean", "X_mean", "within", "Z", "WZ", "log_det_series"):
        np.testing.assert_allclose(ours[name](), theirs[name](), atol=1e-12)


@given(st.floats(1e-3, 1e5), st.floats(-1e5, 1e5), st.floats(1e-3, 1e3))
def test_units_change_only_the_matching_coefficient(factor, shift, currency):
    case = awkward("hsar")
    sales = case.sales.assign(x1=(case.sales["x1"] + shift) * factor, price=case.sales["price"] * currency)
    ours, theirs = (
        c.regression().collapsed.at([1.2], 0.5).condition(0.3, np.zeros(4), np.full(4, 1e-20))
        for c in (case.but(sales=sales), case)
    )
    np.testing.assert_allclose(ours.mean * [factor, 1, 1, 1] - [0, 0, 0, np.log(currency)], theirs.mean, atol=1e-7)


def test_long_ids_keep_their_digits():
    ids = [f"0111703060{k}2" for k in range(9)]
    design = bound(sales_in([int(i) for i in ids]), squares().assign(area=ids)).design
    assert design.areas.ids[design.area[:9]].tolist() == ids


def test_points_join_exactly_one_polygon():
    xy = np.resize([(500, 500), (1000, 500), (1000, 1000), (2500, 2999), (1500, 1500)], (36, 2))
    areas, rows = squares(crs=32617), sales_in([0]).drop(columns="area")
    points = gpd.GeoDataFrame(rows, geometry=gpd.points_from_xy(*xy.T), crs=32617)
    for table in (areas, areas[::-1]):
        assert bound(points, table).design.sales["area"][:5].tolist() == [1, 1, 1, 9, 5]
    inside = points[points.index % 5 % 4 != 1].iloc[::2].to_crs(4326)
    plain = pd.DataFrame(inside.drop(columns="geometry")).assign(lon=inside.geometry.x, lat=inside.geometry.y)
    assert bound(plain, areas).design.sales["area"].tolist() == bound(inside, areas).design.sales["area"].tolist()
    points.loc[3, "geometry"] = shapely.Point(-5, 0)
    with pytest.raises(ph.InputError, match=r"outside every area in 1 row \(3\)"):
        bound(points, areas)


@given(st.integers(0, 1000), st.floats(50, 3000))
def test_hexagons_hold_every_point_and_meet_exactly(seed, width):
    xy = np.random.default_rng(seed).normal(0, 3 * width, (200, 2)) + 5e5
    cells = ph.prepare.hexagons(pd.DataFrame(xy, columns=["x", "y"]), width)
    assert len(cells.sindex.query(shapely.points(xy), predicate="within")[0]) == 200
    np.testing.assert_allclose(cells.area, np.sqrt(3) / 2 * width**2)
    assert shapely.coverage_is_valid(cells.geometry.array)


def test_dropping_and_filling_are_counted():
    sales = sales_in(range(1, 10))
    sales.loc[2, "price"], sales.loc[5, "x"], sales.loc[[7, 9], "kind"] = 0, np.nan, ["c", " "]
    sales.loc[7, "price"] = -1
    with pytest.warns(ph.DataWarning, match="Dropped 4 of 36 sales"):
        design = bound(sales, formula="log(price) ~ scale(x) + kind", drop_invalid=True).design
    assert len(design.y) == 32 and design.X.names == ["scale(x)", "kind[T.b]"]
    areas = squares().assign(z=[np.nan, 1, 9, 2, 6, 9, 9, 9, 9])
    with pytest.warns(ph.DataWarning, match=r"Filled from neighbours: 'z' is missing in 1 area \(1\)"):
        assert bound(areas=areas, fill_areas=True).design.areas.table["z"][1] == 3


def test_area_terms_may_come_with_the_sales():
    sales = sales_in(range(1, 10)).merge(squares()[["area", "z"]])
    regression = fitting.bind(ph.zoo.Multilevel(), "log(price) ~ x | z", sales, None, area="area")
    np.testing.assert_allclose(regression.design.Z, bound().design.Z)
    with pytest.raises(ph.InputError, match="'x' is an area term, but varies"):
        fitting.bind(ph.zoo.Multilevel(), "log(price) ~ 1 | x", sales, None, area="area")


def test_unused_levels_and_odd_names():
    sales = sales_in(range(1, 10)).rename(columns={"x": "floor area"})
    sales["kind"] = pd.Categorical(sales["kind"], ["z", "b", "a"])
    sales["rooms"] = pd.array(np.arange(36) % 7, dtype="Int8")
    design = bound(sales, formula="log(price) ~ kind + `floor area` + I(rooms * 100) + s(`floor area`, k=4)").design
    assert design.X.names == ["kind[T.a]", "floor area", "I(rooms * 100)"]
    assert design.X[:][:, 2].max() == 600 and design.X.width == 5


BASE = sales_in(range(1, 10))


def edited(column, row, value):
    table = BASE.astype({column: object if isinstance(value, str) else float})
    table.loc[row, column] = value
    return table


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"sales": edited("x", 4, np.nan)}, r"'x' is missing in 1 row \(4\).*drop_invalid=True"),
        ({"sales": edited("area", 4, np.nan)}, r"'area' is missing in 1 row \(4\)"),
        (
            {"sales": edited("price", 3, 0)},
            r"log\(price\) is not finite \(as at price = 0.0\) in 1 row \(3\)",
        ),
        (
            {"sales": edited("price", 3, 0), "formula": "x ~ scale(log(price))"},
            r"log\(price\) is not.* 1 row \(3\)",
        ),
        ({"sales": edited("price", 3, "$178,000")}, r"'price' must hold numbers, but holds '\$178,000'"),
        ({"sales": edited("x", 3, "unknown")}, "'x' holds numbers as text, such as 'unknown'"),
        ({"sales": edited("area", 0, 77)}, "not among the areas: '77'.*Known ids look like 1, 2, 3"),
        ({"sales": edited("area", 0, "3.9095E+11")}, "scientific notation"),
        (
            {"sales": BASE.assign(area=3), "areas": squares().assign(area=["3", "03", *"abcdefg"])},
            "could be any of '03', '3'",
        ),
        ({"areas": squares().assign(area=[1, 1, *range(3, 10)])}, "repeat the 'area' ids 1.*dissolve"),
        (
            {"areas": squares().assign(z=[np.nan, *range(8)])},
            r"'z' is missing in 1 area \(1\).*fill_areas=True",
        ),
        ({"formula": "log(Price) ~ x"}, "no column 'Price'. Did you mean 'price'"),
        ({"formula": "log(price) ~ x + I(2 * x + 1)"}, r"collinear.*'I\(2 \* x \+ 1\)' follows from 'x'"),
        ({"sales": BASE.assign(z=np.sqrt(BASE["area"] - 1)), "formula": "log(price) ~ z | z"}, "collinear"),
        ({"sales": BASE.assign(c=0.1), "formula": "log(price) ~ x + c"}, "constant over the sales: 'c'"),
        ({"areas": squares().assign(z=0.1)}, "constant over the sales: 'z'"),
        ({"sales": BASE.assign(kind="a"), "formula": "log(price) ~ kind"}, "'kind' is constant"),
        (
            {"sales": BASE.assign(d=pd.timedelta_range(0, periods=36)), "formula": "log(price) ~ d"},
            "'d' holds spans of time",
        ),
        ({"formula": "log(price) ~ C(kind, levels=['a', 'c'])"}, "'kind' has the level 'b'"),
        ({"formula": "log(price) ~ log(price * 2)"}, "exactly"),
        ({"formula": "log(price) ~ x + (1 | area)"}, "in place of"),
        ({"formula": "log(price) - x ~ kind"}, "Wrap that side"),
        ({"areas": squares().rename(columns={"area": "AREA"})[::-1], "sales": BASE}, "Did you mean 'AREA'"),
        ({"formula": "x + z"}, "needs one response"),
        ({"formula": "log(price) ~ 0 + x"}, "always have an intercept"),
        ({"formula": "log(price) ~ s(x):kind"}, "crosses a smooth"),
        ({"formula": "log(price) ~ x | s(z, k=3)"}, "Move it before"),
        ({"formula": "log(price) ~ x", "model": "hsdm"}, "lags area terms"),
        ({"model": ph.zoo.HSDM(lag=["zz"])}, "Cannot lag 'zz'"),
        ({"model": "sar"}, "Did you mean 'hsar'"),
        ({"weights": "bishop"}, "weights cannot be 'bishop'"),
        ({"weights": "knn:9"}, "between 1 and 8"),
        ({"weights": "nowhere.gal"}, "does not exist"),
        ({"weights": graph({k: [k % 8 + 1] for k in range(1, 9)})}, "lack the areas 9"),
        ({"weights": graph({k: [(k + 1) % 9] for k in range(9)})}, "ids that the areas lack: '0'"),
        ({"areas": squares().set_geometry(squares().buffer(-1))}, "9 of 9 areas have no neighbour"),
        ({"areas": pd.DataFrame(squares().drop(columns="geometry"))}, "needs `areas` with polygons"),
        (
            {"areas": squares().assign(town=1), "sales": BASE.assign(town=1), "area": ["town", "area"]},
            "'town' parts the",
        ),
        ({"priors": {"tua": ph.priors.HalfT(3, 1)}}, "no prior 'tua'"),
        ({"priors": {"beta": {"y": ph.priors.Normal(0, 1)}}}, "no term 'y'"),
        ({"priors": {"tau": ph.priors.Normal(0, 1)}}, "must be a ph.priors.HalfT"),
        (
            {"sales": sales_in([1], 3100).assign(kind=np.arange(3100)), "formula": "log(price) ~ C(kind)"},
            "limit is 3,000",
        ),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ph.InputError, match=message):
        bound(**arguments)


@pytest.mark.parametrize(
    "option, message",
    [
        ({"chains": 0}, "chains is 0"),
        ({"seed": -1}, "seed is -1"),
        ({"adapt_delt": 0.9}, "adapt_delta"),
        ({"draws": 10**7}, "limit"),
    ],
)
def test_bad_options_are_named(option, message):
    with pytest.raises(ph.InputError, match=message):
        awkward("hsar").fit(**option)


def test_season_and_distance():
    dates = pd.Series(["2016-12-01", "2016-02-29", "2016-03-01", "2016-08-31", "2016-09-01", None])
    assert ph.prepare.season(dates).tolist()[:5] == ["winter", "winter", "spring", "summer", "autumn"]
    assert ph.prepare.season(pd.to_datetime(dates), "south").tolist()[:3] == ["summer", "summer", "autumn"]
    with pytest.raises(ph.InputError, match="not year first"):
        ph.prepare.season(pd.Series(["03/04/2016"]))
    homes = pd.DataFrame({"lon": [10.01, 10.0], "lat": [60, 60.51]}, index=[7, 3])
    shore = gpd.GeoDataFrame(geometry=[shapely.LineString([(10, 59.5), (10, 60.5)]), shapely.Point(11, 61)], crs=4326)
    assert ph.prepare.distance_to_nearest(homes, shore).to_dict() == pytest.approx({7: 558, 3: 1114}, rel=0.005)


def test_bundled_sales():
    sales, areas = ph.datasets.lucas_county()
    assert len(sales) == 25_357 and sales["price"].median() == 65_500 and 200 < len(areas) < 700
    assert areas.set_index("cell").geometry[sales["cell"]].covers(sales.geometry, align=False).all()
    assert areas["downtown_km"].min() < 1 and sales["year"].between(1993, 1998).all()
