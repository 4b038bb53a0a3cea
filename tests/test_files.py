"""Reading files as people have them, and writing results."""

import gzip
import shutil
import tracemalloc
import zipfile

import geopandas as gpd
import openpyxl
import pandas as pd
import pyarrow.parquet
import pytest
import shapely

import pyhedonic as ph

CLEAN = pd.DataFrame(
    {
        "tract": ["0101", "0102", "1003"],
        "sale_price": [178000, 1199000, 950],
        "lot": [1306.5, 0.25, 2000.0],
        "date": pd.to_datetime(["2017-01-19", "2016-08-06", "2016-12-22"]),
        "town": ["Sète", "Évry, Nord", "Agde"],
    }
)
HEADER = "tract,sale_price,lot,date,town"
BODY = '0101,178000,1306.5,2017-01-19,Sète\n0102,1199000,0.25,2016-08-06,"Évry, Nord"\n1003,950,2000,2016-12-22,Agde\n'
FRENCH = (
    "tract;sale_price;lot;date;town\n0101;178 000;1306,5;19/01/2017;Sète\n"
    "0102;1 199 000 €;0,25;06/08/2016;Évry, Nord\n1003;950;2000;22/12/2016;Agde\n"
)
AMERICAN = (
    'Rolling sales. All sales,,,,\nAs of 2/13/2017,,,,\n,,,,\nTRACT , SALE PRICE ,Lot,DATE,Town\n'
    '0101," $178,000 ","1,306.5",1/19/2017,Sète   \n,,,,\n'
    '0102," $1,199,000 ",.25,8/6/2016,"Évry, Nord"\n\n1003, $950 ,"2,000",12/22/2016,Agde\n\n'
)  # fmt: skip
TEXTS = {
    "plain": f"{HEADER}\n{BODY}".encode(),
    "marked": f"{HEADER}\n{BODY}".replace("\n", "\r\n").encode("utf-8-sig"),
    "windows": FRENCH.encode("cp1252"),
    "hint": ("sep=;\n" + FRENCH).encode(),
    "tabs": FRENCH.replace(";", "\t").encode("utf-16"),
    "pipes": FRENCH.replace(";", "|").replace("/2016", "/16").replace("/2017", "/17").replace("\n", "\r").encode(),
    "german": FRENCH.replace("178 000", "178.000").replace("1 199 000 €", "1.199.000").replace("/", ".").encode(),
    "american": AMERICAN.encode(),
    "months": f"{HEADER}\n{BODY}".replace("2017-01-19", "19-Jan-17").replace("2016-08-06", '"August 6, 2016"').encode(),
    "long title": f"Report:,Sales,Printed:,today,\n{HEADER}\n{BODY}".encode(),
    "trailing": f"{HEADER}\n{BODY}".replace("\n", ",,\n").encode(),
}


def read(path, **options):
    return ph.read(path, columns=list(CLEAN), **options)


def assert_clean(table):
    assert {name: table[name].tolist() for name in CLEAN} == CLEAN.to_dict("list")


@pytest.mark.parametrize("form", TEXTS)
def test_text_gives_the_clean_table(form, tmp_path):
    (tmp_path / "sales.csv").write_bytes(TEXTS[form])
    assert_clean(table := read(tmp_path / "sales.csv"))
    assert list(table) == list(CLEAN)


def test_sheets_archives_and_parquet(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.XLSX", engine="openpyxl") as book:
        pd.DataFrame(["Rolling sales"]).to_excel(book, header=False, index=False)
        CLEAN.rename(columns={"sale_price": "SALE\nPRICE"}).to_excel(book, startrow=3, startcol=1, index=False)
    CLEAN.rename(columns=str.upper).to_parquet(tmp_path / "a.parquet")
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(TEXTS["windows"]))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("export/sales.csv", TEXTS["american"])
        archive.writestr("__MACOSX/export/._sales.csv", "x")
    for file in tmp_path.iterdir():
        assert_clean(read(file))


@pytest.mark.parametrize("ending", ["gpkg", "geojson", "shp", "zip", "parquet"])
def test_maps(ending, tmp_path):
    areas = gpd.GeoDataFrame(
        {"TRACT": ["0101", "0102"]}, geometry=[shapely.box(0, 0, 1, 1), shapely.box(1, 0, 2, 1)], crs=4326
    )
    (folder := tmp_path / "shapes").mkdir()
    file = folder / f"areas.{ending.replace('zip', 'shp')}"
    areas.to_parquet(file) if ending == "parquet" else areas.to_file(file)
    found = ph.read(
        shutil.make_archive(tmp_path / "a", "zip", tmp_path, "shapes") if ending == "zip" else file,
        ids="tract",
    )
    assert found["tract"].tolist() == ["0101", "0102"] and found.crs == 4326 and found.geom_equals(areas).all()


def test_layers_and_shapes_in_cells(tmp_path):
    for name in ("tract", "block"):
        gpd.GeoDataFrame({name: [name]}, geometry=[shapely.Point(0, 0)], crs=4326).to_file(
            tmp_path / "a.gpkg", layer=name
        )
    assert "block" in ph.read(tmp_path / "a.gpkg", ids="block") and "tract" in ph.read(
        tmp_path / "a.gpkg", layer="Tract"
    )
    assert ph.read(f"{tmp_path}/a.gpkg::tract").equals(ph.read(tmp_path / "a.gpkg", layer="tract"))
    with pytest.raises(ph.InputError, match="none is named like 'blok'"):
        ph.read(tmp_path / "a.gpkg", ids="blok")
    with pytest.raises(ph.InputError, match="layers 'tract', 'block'"):
        ph.read(tmp_path / "a.gpkg")
    (tmp_path / "a.csv").write_text('id;Geometry\n1;"{""coordinates"": [2.3, 48.8], ""type"": ""Point""}"\n')
    assert ph.read(tmp_path / "a.csv").geometry.x.tolist() == [2.3]


def test_dashes_gaps_and_ids(tmp_path):
    (tmp_path / "a.csv").write_text('id,price,rooms,garage\n12," $1,500 ",NA,None\n13,  -  ,-,one\n14,(20),3,\n')
    table = ph.read(tmp_path / "a.csv", ids="id")
    assert table["id"].tolist() == ["12", "13", "14"] and table["price"].tolist() == [1500, 0, -20]
    assert table["rooms"].isna().tolist() == [True, True, False] and table["garage"].fillna("?").tolist() == [
        "None",
        "one",
        "?",
    ]
    assert table.index.tolist() == [2, 3, 4]


@pytest.mark.parametrize(
    "text, message, option, expected",
    [
        (
            "id;a\nx;1.306\ny;2.500\n",
            "'a', '1.306', '2.500' could have decimals or thousands",
            {"decimal": ","},
            [1306, 2500],
        ),
        ('id,a\nx,"1,306"\ny,"2,500"\n', "could have decimals or thousands", {"decimal": "."}, [1306, 2500]),
        ("lat;a\n48.1234;178.000 €\n", "decimals or thousands", {"decimal": ","}, [178000]),
        ('b,a\n"1,2",1.250\n', "decimals or thousands", {"decimal": "."}, [1.25]),
        ("id,a\nx,01/02/2020\n", "day or the month first", {"day_first": True}, [pd.Timestamp("2020-02-01")]),
        (
            '"x","153000","2022-01-05"\n"y","119000","2022-01-14"\n',
            "no header row",
            {"names": ["id", "a", "b"]},
            [153000, 119000],
        ),
    ],
)
def test_ambiguity_is_named_and_can_be_settled(text, message, option, expected, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(ph.InputError, match=message):
        ph.read(tmp_path / "a.csv")
    assert ph.read(tmp_path / "a.csv", **option)["a"].tolist() == expected


@pytest.mark.parametrize(
    "name, text, message",
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "a,b\n", "no rows"),
        ("a.csv", "a,b,c\nx,1,2\ny,178,000,2\n", "rows 3 have more cells"),
        ("a.csv", 'a,b\nx,"1\ny,2\n', "broken row"),
        ("a.tsv", 'a\tb\tlot\nx\t"as is\t1\ny\t\t2\nz\t6" pipe\t3\n', "quote opened in row 2"),
        ("a.csv", "a,date\nx,03/14/65\n", "century of '03/14/65'"),
        ("a.csv", "a,lot\nx,1\ny,2\nTotal,3\n", "row 4 is a total"),
        ("a.csv", "Lot,LOT\n1,2\n", "several columns that could be 'lot'"),
        ("a.xlsx", "a,b\n1,2\n", "Cannot read"),
        ("a.gpkg", "a,b\n1,2\n", "Cannot read"),
    ],
)
def test_broken_files_are_named(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(ph.InputError, match=message):
        read(tmp_path / name)


def test_text_written_to_csv_stays_text(tmp_path):
    table = pd.DataFrame(
        {"=name": ["=1+1", " @x", "-2+3", "a\r=b"], "kind": pd.Categorical(["+a"] * 4), "n": -1.5},
        index=["=i"] * 4,
    )
    ph.write(table, tmp_path / "a.csv")
    written = pd.read_csv(tmp_path / "a.csv")
    assert written["'=name"].tolist() == ["'=1+1", "' @x", "'-2+3", "a\r=b"]
    assert written.iloc[0].tolist() == ["'=i", "'=1+1", "'+a", -1.5] and table.iloc[0, 0] == "=1+1"


def test_true_numbers_and_unused_columns_are_left_alone(tmp_path):
    pd.DataFrame({"acres": [1.306], "rooms": ["85,5"]}).to_excel(tmp_path / "a.xlsx", index=False)
    assert ph.read(tmp_path / "a.xlsx").iloc[0].tolist() == [1.306, 85.5]
    (tmp_path / "a.csv").write_text("parcel,tract,Lon,lot\n12.10,0101.10,-5.50,3\n")
    assert ph.read(tmp_path / "a.csv", columns=["lot"], only=True).iloc[0].tolist() == ["12.10", "0101.10", -5.5, 3]
    assert ph.read(tmp_path / "a.csv")["tract"].item() == "0101.10"


@pytest.mark.parametrize(
    "content, options, expected",
    [
        ("a,b\nx,€779000\n".encode(), {}, ["x", 779000]),
        ("a|b\nCRÉTEIL|$123456\n".encode(), {}, ["CRÉTEIL", 123456]),
        ("a,b\nTöölö,1\n".encode("cp1252"), {}, ["Töölö", 1]),
        ("a,b\né,1\n".encode("utf-8-sig"), {"encoding": "utf-8-sig"}, ["é", 1]),
        ("a,b\nŁódź,1\n".encode("cp1250"), {"encoding": "cp1250"}, ["Łódź", 1]),
        (b"a,b\n2016/03/04 00:00:00+00,2016-03-04 23:00:00 UTC\n", {}, ["2016-03-04", "2016-03-04 23:00"]),
        (b"a,b\n03/24/2016 12:00:00 AM +0000,03/24/2016 1:00 PM\n", {}, ["2016-03-24", "2016-03-24 13:00"]),
        (b"a,b\n01/01/2016,02/02/2016\n", {}, ["2016-01-01", "2016-02-02"]),
    ],
)
def test_encodings_and_dates(content, options, expected, tmp_path):
    (tmp_path / "a.csv").write_bytes(content)
    found = ph.read(tmp_path / "a.csv", **options)
    dates = found["a"].dtype.kind == "M"
    assert found[["a", "b"]].iloc[0].tolist() == (list(map(pd.Timestamp, expected)) if dates else expected)


@pytest.mark.parametrize("separator", [", ", " , ", "   |"])
def test_a_dash_beside_a_separators_spaces_is_a_gap(separator, tmp_path):
    (tmp_path / "a.csv").write_text("id,beds,lot\nA1,3,-\n2,-,5\n3,2,7\n".replace(",", separator))
    assert ph.read(tmp_path / "a.csv")[["beds", "lot"]].isna().to_numpy().tolist() == [[0, 1], [1, 0], [0, 0]]


def test_a_row_of_units_is_named(tmp_path):
    (tmp_path / "a.csv").write_text('id,price,lot\n,USD,m2\nx,"$178,000",5\ny,"$99,000",7\n')
    with pytest.raises(ph.InputError, match="row 2 has 'USD', 'm2'"):
        ph.read(tmp_path / "a.csv")


def test_long_shapes_and_odd_ids_come_back_unchanged(tmp_path):
    ring = shapely.Point(5e5, 5e6).buffer(999, quad_segs=2000)
    ids = ["-A1", "'=x", "+1 b", "'a"]
    table = gpd.GeoDataFrame({"-id": ids, "fid": [7, 7, 3, 1], "geom": list("abcd")}, geometry=[ring] * 4, crs=32617)
    for name in ("a.csv", "a.gpkg"):
        ph.write(table, tmp_path / name)
        found = ph.read(tmp_path / name)
        assert found[["-id", "fid", "geom"]].to_dict("list") == table.drop(columns="geometry").to_dict("list")
        assert found.area.tolist() == pytest.approx([ring.area] * 4) and len(ring.wkt) > 131_072
    pd.DataFrame({"tract": [101.001, 101.01], "acres": [1.306, 2]}).to_excel(tmp_path / "a.xlsx", index=False)
    assert ph.read(tmp_path / "a.xlsx", ids="tract").to_dict("list") == {
        "tract": ["101.001", "101.01"],
        "acres": [1.306, 2],
    }


def test_a_geopackage_keeps_its_other_layers(tmp_path):
    points, file = gpd.GeoDataFrame({"a": [1, 2]}, geometry=[shapely.Point(0, 0)] * 2, crs=4326), tmp_path / "a.gpkg"
    points.to_file(file, layer="roads")
    for table in (points, points[:1]):
        ph.write(table, file)
    assert (len(ph.read(file, layer="roads")), len(ph.read(file, layer="a")), len(gpd.list_layers(file))) == (2, 1, 2)


def test_no_small_file_takes_great_memory(tmp_path):
    with gzip.open(tmp_path / "rows.csv.gz", "wb") as file:
        file.writelines([b"a,b\n", *[b"1,2\n" * 1_000_000] * 43])
    (tmp_path / "wide.csv").write_text(",".join(f"c{k}" for k in range(9000)) + "\n1,2" * 9000)
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "a", 1
    book.save(tmp_path / "far.xlsx")
    pyarrow.parquet.write_table(pyarrow.table({"a": pyarrow.nulls(43_000_000)}), tmp_path / "rows.parquet")
    for file in tmp_path.iterdir():
        tracemalloc.start()
        with pytest.raises(ph.InputError, match="the limit is"):
            ph.read(file)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 100e6
