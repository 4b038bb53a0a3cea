"""What the benchmarks share."""

import argparse
import pickle
import resource
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import pyhedonic as ph
from pyhedonic.fitting import as_model
from pyhedonic.results.mixing import mixing
from pyhedonic.stan.program import Program

LEVELS = ["county", "tract", "block_group", "block"]
AREA_TERMS = "median_age + household_size + log1p(pop_density)"


@dataclass(frozen=True)
class Case:
    formula: str
    sales: pd.DataFrame
    areas: pd.DataFrame | None
    area: Any

    def fit(self, model: Any, **options: Any) -> tuple[ph.Fit, float]:
        """A fit, and the wall time of the whole call with the program already built."""
        model = as_model(model)
        for program in (model.program, ph.zoo.HSAR().program.with_stem("spatial_marginal")):
            Program.read(program, program != model.program or model.stan_file is None).executable()
        options = {"area": self.area, "seed": 1, "progress": False} | options
        return timed(lambda: ph.fit(model, self.formula, self.sales, self.areas, **options))


def timed(action: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return action(), time.perf_counter() - start


def peak_gb() -> float:
    """The most memory that this process has held, on Linux."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def simulated(model: Any = "hsar", **options: Any) -> Case:
    market = ph.simulate.market(model, **{"seed": 1} | options)
    return Case(market.formula, market.sales, market.areas, "area")


def real(folder: Path, year: int | None = None) -> Case:
    """A folder with sales.csv.gz and areas.gpkg, linked by `block_group`, under a plain formula."""
    sales = ph.read(folder / "sales.csv.gz", ids=["block_group", "tract"])
    terms = (
        ["log(living_area)", "log(lot_size)", "beds", "baths"] if "beds" in sales else ["log(gross_sqft)", "families"]
    )
    terms += ["year_built"] if year else ["year_built", "C(year)"]
    formula = f"log(price) ~ {' + '.join(terms)} | {AREA_TERMS}"
    areas = ph.read(folder / "areas.gpkg", ids="block_group")
    return Case(formula, sales if year is None else sales[sales["year"] == year], areas, "block_group")


def least_ess(arrays: list[np.ndarray]) -> float:
    """Of arrays whose first axes are chain and draw."""
    return min(np.nanmin(mixing(np.moveaxis(a.reshape(*a.shape[:2], -1), 2, 0))[1:]) for a in arrays)


def in_pymc(python: Path, name: str, inputs: dict[str, Any], **options: Any) -> tuple[float, float]:
    """The least ESS and the seconds of a model in pymc_peers.py. `options` go to nutpie."""
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "job")).write_bytes(pickle.dumps((name, inputs, {"chains": 4, "seed": 1} | options)))
        subprocess.run([python, Path(__file__).with_name("pymc_peers.py"), file], check=True)
        arrays, seconds = pickle.loads(file.read_bytes())
    return least_ess(arrays), seconds


def checks(fit: ph.Fit) -> dict[str, Any]:
    found = fit.diagnostics
    return {
        "ess": found.least_ess,
        "r_hat": round(found.r_hat, 4),
        "divergences": found.divergences,
        "reruns": sum(note.startswith("Sampled again") for note in fit.record.notes),
        "program": next(iter(fit.record.stan_source)),
    }


def parser(description: str | None, real_data: bool = False, pymc: bool = False) -> argparse.ArgumentParser:
    warnings.simplefilter("ignore")  # the tables show the checks
    options = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    if real_data:
        options.add_argument("folders", nargs="*", type=Path, help="each with sales.csv.gz and areas.gpkg")
    if pymc:
        options.add_argument("--pymc", type=Path, metavar="PYTHON", help="one that has pymc, nutpie and bambi")
    return options


def show(name: str, row: dict[str, Any]) -> None:
    values = (
        f"{key}={value:,.0f}"
        if isinstance(value, float) and abs(value) >= 100
        else f"{key}={value:.5g}"
        if isinstance(value, float)
        else f"{key}={value}"
        for key, value in row.items()
    )
    print(f"{name}: {'  '.join(values)}", flush=True)
