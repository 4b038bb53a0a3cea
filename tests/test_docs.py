"""The manual's examples and the scripts run, and the manual agrees with the code."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from cases import MODELS, case

import pyhedonic as ph
from pyhedonic.limits import LIMITS
from pyhedonic.stan.program import Program

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def run(folder, *command):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "MPLBACKEND": "Agg"}
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0 and "Do not trust" not in result.stderr, result.stderr
    return result.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "python") and page.name != "own-stan.md"],
    ids=lambda page: page.name,
)
def test_examples_run(page, tmp_path):
    """test_own_stan.py runs the other page."""
    (tmp_path / "example.py").write_text("\n".join(blocks(page, "python")))
    run(tmp_path, sys.executable, "example.py")


@pytest.fixture
def files(tmp_path):
    sales, areas = ph.datasets.lucas_county()
    ph.write(sales[sales["year"] >= 1997][::3].drop(columns="geometry"), tmp_path / "sales.csv")
    ph.write(areas, tmp_path / "areas.gpkg")
    return tmp_path


@pytest.mark.slow
def test_command_line_examples_run(files):
    (commands,) = blocks(ROOT / "docs" / "command-line.md", "sh")
    run(files, "bash", "-ec", commands.replace("pyhedonic demo\n", ""))  # the demo has its own test
    assert {"values.csv", "report.html", "results.gpkg"} <= {file.name for file in files.iterdir()}


@pytest.mark.slow
def test_a_revaluation_runs_from_files_and_from_its_script(files):
    run(files, "bash", "-ec", *blocks(ROOT / "docs" / "valuation.md", "sh"))
    assert len(ph.read(files / "roll.csv")) == len(ph.read(files / "sales.csv"))
    run(files, sys.executable, ROOT / "scripts" / "revaluation.py", "out")
    assert {"roll.csv", "index.png", "report.html", "model.nc"} <= {file.name for file in files.glob("out/*")}


OWN = ["--sales", "sales.csv", "--areas", "areas.gpkg", "--formula", "log(price) ~ age | downtown_km"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "script, arguments, words",
    [
        ("fairfax", [], "Fit 1996, predict 1997"),
        ("fairfax", [*OWN, "--year", "1997"], "candidate eigenvectors"),
        ("dijon", OWN, "inverse-distance"),
        ("flood_study", ["--sales", "1200", "--knots", "3"], "Loss from each year's rise"),
    ],
)
def test_studies_run(script, arguments, words, files):
    assert words in run(files, sys.executable, ROOT / "scripts" / f"{script}.py", *arguments, "--out", "out")
    assert len(list(files.glob("out/*.png"))) >= 4


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
            assert (file := page.parent / target).exists(), target
            if anchor:
                assert anchor in [
                    re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in re.findall(r"# (.*)", file.read_text())
                ]


def test_limits_are_documented():
    limits = (ROOT / "docs" / "data.md").read_text()
    for what, (limit, _) in LIMITS.items():
        assert re.search(rf"\| {re.escape(what)}[^|]*\| {limit:,} \|", limits), what


@pytest.mark.stan
def test_inputs_are_documented():
    contract = (ROOT / "docs" / "own-stan.md").read_text()
    for name in MODELS:
        for declared in Program.read(case(name).textbook().model.program).inputs:
            assert declared.endswith("_prior") or f"`{declared}`" in contract, declared


def test_public_names_have_docstrings():
    public = [getattr(ph, name) for name in ph.__all__]
    public += [getattr(module, name) for module in public for name in getattr(module, "__all__", ())]
    assert not [item for item in public if not item.__doc__]
