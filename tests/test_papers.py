"""The tables of a paper, their LaTeX, and the remaining choices of weights and of response."""

import shutil
import subprocess
from functools import cache

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
from cases import awkward, fitted, flat
from hypothesis import given
from hypothesis import strategies as st
from libpysal.weights import DistanceBand
from scipy import stats
from shapely import box
from statsmodels.stats.diagnostic import normal_ad

import pyhedonic as ph

WICKED = r"\input{x} 5% & $_#^~ <a>|b -- [c]* `é"


@cache
def sketch(formula, name="multilevel"):
    given, rng = awkward(name), np.random.default_rng(0)
    kinds, count = ["barn", "flat", WICKED], len(given.sales)
    sales = given.sales.assign(size=rng.lognormal(5, 0.3, count), kind=np.resize(kinds, count))
    return given.but(formula=formula, sales=sales.assign(month=rng.integers(1, 13, count))).sketch()


def test_descriptives_of_tables_and_of_a_fit():
    sales = pd.DataFrame({"price": [1, 2, None, 6], "pool": [True, False, False, False], "wall": list("abab")})
    found = ph.tables.descriptives(sales, awkward("hsar").areas, ["price", "pool", "wall", "z1"])
    assert found.loc["sales"].index.tolist() == ["price", "pool", "wall: a", "wall: b"]
    np.testing.assert_allclose(found.loc["sales", "price"], [3, 3, np.sqrt(7), 1, 6])
    assert found.loc["sales", "mean"].tolist()[1:] == [0.25, 0.5, 0.5]
    of_fit = ph.tables.descriptives(fitted("hsar"))
    assert set(of_fit.index) == {("sales", "price"), ("sales", "x1"), ("sales", "x2"), ("areas", "z1")}
    np.testing.assert_allclose(of_fit.loc["areas", "z1"], found.loc["areas", "z1"])
    with pytest.raises(ph.InputError, match="prize"):
        ph.tables.descriptives(sales, columns=["prize"])


def test_variances_are_of_the_squared_draws():
    fit = fitted("hsar")
    for name in ("sigma", "tau"):
        squares = flat(fit.posterior[name]) ** 2
        found = ph.tables.variances(fit).loc[f"{name}2", ["mean", "lower", "upper"]]
        np.testing.assert_allclose(found, [squares.mean(), *np.quantile(squares, [0.05, 0.95])])


def test_normality_of_raw_and_log_prices():
    found, price = ph.tables.normality(fitted("multilevel")), awkward("multilevel").sales["price"]
    for row, values in {"price": price, "log(price)": np.log(price)}.items():
        assert found.loc[row, "statistic"] == pytest.approx(normal_ad(values.to_numpy())[0])
        assert found.loc[row, "skewness"] == pytest.approx(stats.skew(values))


def test_the_journal_table():
    fits = {"small": sketch("log(price) ~ x1"), "large": sketch("log(price) ~ x1 + kind + C(month) + s(x2) | z1")}
    table, own = ph.tables.journal(fits, indicate="C(month)"), fits["large"].summary().loc["beta[x1]"]
    cells = [cell.replace("\N{MINUS SIGN}", "-") for cell in table.loc["x1", "large"]]
    assert cells == [f"{own['mean']:.3f}*", f"[{own['lower']:.3f}, {own['upper']:.3f}]"]
    means = table.xs("mean", axis=1, level=1)
    assert means.loc["C(month)"].tolist() == means.loc["s(x2)"].tolist() == ["", "Yes"]
    assert (means["large"] == "Reference").sum() == 1 and means.loc["Sales"].tolist() == ["280", "280"]
    assert means.loc["DIC, marginal", "small"].endswith(f"{abs(fits['small'].dic()['dic'].sel(kind='marginal')):.1f}")
    reml = ph.tables.journal({"a": fitted("multilevel"), "b": fitted("mesf")}, "reml")
    assert reml.loc["x1", ("a", "estimate")].endswith("***") and reml.loc["Eigenvectors", ("a", "estimate")] == ""
    assert (
        not ph.tables.journal(fitted("flood"))
        .loc["\N{GREEK SMALL LETTER GAMMA}, lot_wet"]
        .str.contains("*", regex=False)
        .any()
    )


def test_a_journal_table_of_other_responses_and_other_sales():
    logs, levels = sketch("log(price) ~ x1"), sketch("price ~ x1")
    table = ph.tables.journal({"a": logs, "b": levels}, "reml").xs("estimate", axis=1, level=1)
    assert table.loc["Response"].tolist() == ["log(price)", "price"] and "AIC" not in table.index
    part = awkward("multilevel").but(formula="log(price) ~ x1", sales=awkward("multilevel").sales[:200]).sketch()
    both, alone = ph.tables.journal({"all": logs, "part": part}), ph.tables.journal({"part": part})
    pd.testing.assert_frame_equal(both["part"], alone["part"])


def test_latex_keeps_text_as_text(tmp_path):
    fits = {WICKED: sketch("log(price) ~ x1 + kind | z1", "hsar")}
    tables = [ph.tables.journal(fits), ph.tables.descriptives(fits[WICKED]), ph.compare(fits).T.head(3)]
    tables += [pd.DataFrame({"a": ["[1]", "*b", "two\n\nlines", None], "b": [1e-9, -2, np.nan, 123456.7]})]
    tables += [pd.DataFrame({"≥ Δ λ": [36005000200]}, pd.Index([10458], name="zip"))]
    for k, table in enumerate(tables):
        ph.write(table, tmp_path / f"table{k}.tex")
    assert r"\input" not in (text := (tmp_path / "table0.tex").read_text("utf-8")) and text.count(r"\midrule") == 2
    assert "10458 & 36005000200" in (tmp_path / "table4.tex").read_text("utf-8")
    with pytest.raises(ph.InputError, match="takes a table"):
        ph.write(ph.tables.reml(fitted("multilevel")), tmp_path / "reml.tex")
    if not (shutil.which("pdflatex") and shutil.which("pdftotext")):
        pytest.skip("Compiling needs pdflatex and pdftotext.")
    body = "\n\n".join(rf"\noindent\input{{table{k}}}" for k in range(len(tables)))
    head = r"\documentclass{article}\usepackage{booktabs}\pdfpagewidth=20in"
    (tmp_path / "paper.tex").write_text(rf"{head}\begin{{document}}{body}\end{{document}}")
    subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, check=True, stdin=subprocess.DEVNULL)
    printed = subprocess.run(["pdftotext", "-layout", "paper.pdf", "-"], cwd=tmp_path, capture_output=True).stdout
    assert all(part.encode() in printed for part in (r"\input{x} 5% & $", "<a>|b -- [c]*", "[1]", "*b", "123,457"))


def test_a_price_per_area_is_compared_on_the_scale_of_the_price():
    # With log(size) among the terms these are one model, but for a wide prior's centre.
    fits = {left: sketch(f"{left} ~ x1 + log(size)") for left in ("log(price)", "log(price / size)", "I(price / size)")}
    table, sales = ph.compare(fits), fits["log(price)"].regression.design.sales
    assert table.loc["log(price)", "elpd_loo"] == pytest.approx(table.loc["log(price / size)", "elpd_loo"], abs=1)
    assert table.loc["log(price / size)", "dic_complete_diff"] < 3
    thousands = ph.compare(
        {left: sketch(f"log({left}) ~ x1 + log(size)") for left in ("price / 1000", "price / 1000 / size")}
    )
    np.testing.assert_allclose(thousands["elpd_loo"], table.loc["log(price)", "elpd_loo"], atol=1)
    for left, stretch in {"log(price / size)": sales["price"], "I(price / size)": sales["size"]}.items():
        assert table.loc[left, "elpd_loo"] == pytest.approx(fits[left].loo().elpd - np.log(stretch).sum())


def links(areas, weights):
    rng = np.random.default_rng(0)
    sales = pd.DataFrame({"area": np.resize(areas["area"], 200), "price": rng.lognormal(size=200)})
    case = awkward("hsem").but(formula="log(price) ~ 1", sales=sales, areas=areas)
    return case.regression(weights=weights, row_standardize=False).design.W.toarray()


@given(st.integers(0, 999))
def test_a_distance_band_matches_libpysal(seed):
    xy = np.random.default_rng(seed).uniform(0, 3000, (25, 2)) + np.array([500_000, 6_650_000])
    areas = gpd.GeoDataFrame({"area": range(25)}, geometry=gpd.points_from_xy(*xy.T), crs=32632)
    for rule, binary in {"distance:1200": True, "inverse-distance:1200": False}.items():
        expected = DistanceBand(xy, 1200, binary=binary, silence_warnings=True).full()[0]
        np.testing.assert_allclose(links(areas, rule), expected)


@pytest.mark.parametrize("crs", [32632, 4326])
def test_a_tolerance_closes_gaps_in_borders(crs):
    corners = [(500_000 + 100 * x, 6_650_000 + 100 * y) for x in range(4) for y in range(4)]
    whole = gpd.GeoDataFrame({"area": range(16)}, geometry=[box(x, y, x + 100, y + 100) for x, y in corners], crs=32632)
    apart = whole.assign(geometry=whole.buffer(-0.5)).to_crs(crs)
    for rule in ("queen", "rook"):
        np.testing.assert_array_equal(links(apart, f"{rule}:2"), links(whole, rule))
    for rule, message in {"queen": "queen:5", "distance:50": "With 10[01], all", "distance": "cannot be"}.items():
        with pytest.raises(ph.InputError, match=message):
            links(apart, rule)
