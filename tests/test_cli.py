"""The command line, run as users run it."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from cases import awkward, coast

import pyhedonic as ph


def run(*arguments, folder=None):
    command = [sys.executable, "-m", "pyhedonic", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=folder, check=False)


def succeed(*arguments, folder=None):
    result = run(*arguments, folder=folder)
    assert result.returncode == 0, result.stderr
    return result.stdout


FIT = [
    "fit",
    "sales.csv",
    "--areas",
    "areas.gpkg",
    "--area",
    "area",
    "--formula",
    "log(price) ~ x1 + x2 | z1",
    "--seed",
    1,
]


@pytest.fixture
def folder(tmp_path):
    given = awkward("hsar")
    table = given.sales.assign(note="=1+1").rename(columns={"price": " PRICE "})
    (tmp_path / "sales.csv").write_text("Sales;;\n\n" + table.to_csv(sep=";", decimal=",", index=False))
    given.areas.to_file(tmp_path / "areas.gpkg")
    return tmp_path


def test_help_imports_nothing_heavy():
    code = "import sys, pyhedonic.cli.commands; print({'numpy', 'pandas', 'cmdstanpy'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "set()\n"
    assert all(command in succeed("--help") for command in ("demo", "models", "fit", "predict", "compare", "report"))
    assert succeed("models", "hsar") == ph.zoo.HSAR().source()
    assert succeed("--version") == f"pyhedonic {ph.__version__}\n"
    assert [line.split()[0] for line in succeed("models").splitlines()] == list(ph.zoo.MODELS)


@pytest.mark.slow
def test_fit_predict_compare_and_report(folder):
    assert "All sampler checks passed" in succeed(*FIT, "--out", "a.nc", folder=folder)
    succeed(
        *FIT,
        "--out",
        "b.nc",
        "--model",
        "mesf",
        "--select",
        "bic",
        "--prior",
        "beta[x1]=Normal(0, 0.5)",
        folder=folder,
    )
    given = awkward("hsar")
    direct = given.fit(weights="queen")
    assert ph.load(folder / "a.nc").posterior["rho"].mean().item() == pytest.approx(
        direct.posterior["rho"].mean().item(), abs=0.02
    )
    assert ph.load(folder / "b.nc").priors["beta[x1]"] == ph.priors.Normal(0, 0.5)
    predicted = pd.read_csv(io.StringIO(succeed("predict", "a.nc", "sales.csv", folder=folder)))
    np.testing.assert_allclose(predicted["median"], ph.load(folder / "a.nc").predict(given.sales)["median"])
    assert (predicted["note"] == "'=1+1").all()
    assert "elpd_loo" in succeed("compare", "a.nc", "b.nc", folder=folder)
    succeed("report", "b.nc", "--out", "r.html", "--holdout", "sales.csv", "--areas-out", "r.gpkg", folder=folder)
    assert "held-out" in (folder / "r.html").read_text() and "filter" in ph.read(folder / "r.gpkg")


def test_hexagons_from_points_with_one_missing(tmp_path):
    sales = coast().sales[["price_per_sqft", "lon", "lat"]]
    sales.assign(lon=sales["lon"].where(sales.index != 3)).to_csv(tmp_path / "a.csv", index=False)
    options = [
        "--hexagons",
        300,
        "--area",
        "cell",
        "--formula",
        "price_per_sqft ~ 1",
        "--model",
        "multilevel",
        *("--drop-invalid", "--method", "laplace", "--errors", "t"),
    ]
    assert "Dropped 1 of 400 sales" in succeed("fit", "a.csv", *options, "--out", "a.nc", folder=tmp_path)


@pytest.mark.slow
def test_flood_models(tmp_path):
    coast().sales.to_parquet(tmp_path / "sales.parquet")
    options = [
        "--model",
        "flood_free",
        "--exposure",
        "lot_wet,road_wet",
        "--floor-area",
        "floor_area",
        "--seed",
        1,
    ]
    shown = succeed(
        "fit",
        "sales.parquet",
        "--area",
        "tract,block",
        "--formula",
        "price_per_sqft ~ coast_km",
        *options,
        "--out",
        "f.nc",
        folder=tmp_path,
    )
    assert "gamma[road_wet]" in shown and "tau[tract]" in shown
    succeed("predict", "f.nc", "sales.parquet", "--out", "p.csv", folder=tmp_path)
    assert ph.read(tmp_path / "p.csv")["median"].corr(coast().sales["price_per_sqft"].set_axis(range(2, 402))) > 0.6


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["--formula", "log(price) ~ x9"], "no column 'x9'"),
        (["--model", "hsar", "--select", "aic"], "does not take '--select'"),
        (["--prior", "tau=3"], "Cannot use the prior"),
        (["--areas", "none.gpkg"], "does not exist"),
        (["--out", "sales.csv"], "is also an input"),
        (["--formula", "log(x2) ~ x1"], "--drop-invalid"),
    ],
)
def test_a_mistake_gets_one_line_and_loses_nothing(arguments, message, folder):
    (folder / "a.nc").write_text("earlier")
    before = {file.name: file.read_bytes() for file in folder.iterdir()}
    result = run(*FIT, "--out", "a.nc", *arguments, folder=folder)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (
        1,
        "",
        1,
    ) and message in result.stderr
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == before


@pytest.mark.slow
def test_demo(tmp_path):
    shown = succeed("demo", folder=tmp_path)
    assert shown.count("All sampler checks passed") == 1 and shown.count("These draws are approximate") == 2
    assert shown.count("25,357 sales") == 3
    assert (
        "indirect" in shown
        and "dic_marginal" in shown
        and "Comparison" in (tmp_path / "pyhedonic-demo.html").read_text()
    )
