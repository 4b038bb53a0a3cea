"""Seconds for each public operation on each model, through Python and the command line, on simulated sales."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import psutil
from common import LEVELS, Case, checks, parser, peak_gb, show, simulated, timed

import pyhedonic as ph
from pyhedonic.fitting import checked_design
from pyhedonic.inputs import areas, weights
from pyhedonic.stan import toolchain
from pyhedonic.stan.program import Program

BANDS = ["lot_wet", "road_wet", "block_wet"]


def seconds_of(asks: dict[str, Any]) -> dict[str, float]:
    return {name: round(timed(ask)[1], 2) for name, ask in asks.items()}


def shell(*words: str, folder: Path | None = None, peaks: dict[str, float] | None = None) -> Any:
    """`peaks` gets the most memory seen, by command. The kernel's own figure would include this process's."""

    def run() -> None:
        with psutil.Popen([sys.executable, *words], cwd=folder, stdout=subprocess.DEVNULL) as process:
            while peaks is not None and process.poll() is None:
                with suppress(psutil.Error):
                    peaks[f"{words[2]} GB"] = max(peaks.get(f"{words[2]} GB", 0), process.memory_info().rss / 1e9)
                time.sleep(0.02)
        assert not process.returncode, words

    return run


def first_builds() -> None:
    """The first also compiles CmdStan's main, which the others share."""
    home = str(toolchain.find().home)
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, PYHEDONIC_CACHE=cache, CMDSTAN=home):
        programs = {name: Program.read(ph.zoo.named(name)().program, stock=True) for name in ("hsar", "hslx")}
        show("first build", seconds_of({name: program.executable for name, program in programs.items()}))


def before_a_fit(market: Case, coast: ph.simulate.Coast | None) -> None:
    places = areas.from_table(market.areas, ["area"], [])
    asks = {
        "import": shell("-c", "import pyhedonic"),
        "first use": shell("-c", "import pyhedonic; pyhedonic.fit"),
        "--help": shell("-m", "pyhedonic", "--help"),
        "weights": lambda: weights.matrix("queen", places, True),
        "design": lambda: checked_design(ph.zoo.Hedonic(), market.formula, market.sales, market.areas, area="area"),
    }
    if coast:
        asks |= {
            "exposure": lambda: ph.flood.exposure(coast.parcels, coast.zones, by="year", roads=coast.roads),
            "rings": lambda: ph.flood.rings(coast.properties, share="lot_wet", area="lot_m2", levels=LEVELS, by="year"),
            "matching": lambda: ph.flood.match(coast.sales, flooded="lot_wet", exact="tract", nearest=["coast_km"]),
        }
    show("before a fit", seconds_of(asks))


def python(model: Any, case: Case, folder: Path) -> None:
    fit, seconds = case.fit(model)
    show(model.name, {"fit": round(seconds, 2), "peak GB": round(peak_gb(), 2)} | checks(fit))
    asks = {
        "dic": fit.dic,
        "loo": fit.loo,
        "loo by area": lambda: fit.loo("area"),
        **({"losses": lambda: ph.flood.losses(fit)} if case.areas is None else {"impacts": fit.impacts}),
        "predict": lambda: fit.predict(case.sales),
        "save": lambda: fit.save(folder / "fit.nc"),
        "load": lambda: ph.load(folder / "fit.nc"),
        "report": lambda: ph.report(fit, folder / "report.html"),
    }
    show("  then", seconds_of(asks) | {"peak GB": round(peak_gb(), 2)})


def command_line(model: Any, case: Case, folder: Path) -> None:
    ph.write(pd.DataFrame(case.sales).drop(columns="geometry", errors="ignore"), folder / "sales.csv")
    fit = ["fit", "sales.csv", "--model", model.name, "--formula", case.formula, "--seed", "1", "--out", "a.nc"]
    if case.areas is None:
        fit += ["--area", ",".join(LEVELS), "--exposure", ",".join(BANDS), "--floor-area", "floor_area"]
    else:
        ph.write(case.areas, folder / "areas.gpkg")
        fit += ["--area", "area", "--areas", "areas.gpkg"]
    commands = [
        fit,
        ["predict", "a.nc", "sales.csv", "--out", "predicted.csv"],
        ["compare", "a.nc"],
        ["report", "a.nc", "--out", "report.html"],
    ]
    peaks: dict[str, float] = {}
    asks = {words[0]: shell("-m", "pyhedonic", *words, folder=folder, peaks=peaks) for words in commands}
    asks["read"] = lambda: ph.read(folder / "sales.csv")
    show(f"{model.name}, command line", seconds_of(asks) | peaks)


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--models", nargs="+", default=list(ph.zoo.MODELS))
    options.add_argument("--sales", type=int, default=5000)
    options.add_argument("--areas", type=int, default=200)
    options.add_argument("--levels", type=int, default=0, help="add a fixed effect with this many")
    options.add_argument("--skip", nargs="+", default=[], choices=["builds", "python", "command-line"])
    args = options.parse_args()

    market = simulated(sales=args.sales, areas=args.areas, sale_terms=8, area_terms=3, seed=7)
    if args.levels:
        sales = market.sales.assign(month=np.arange(args.sales) % args.levels)
        market = replace(market, formula=market.formula.replace("~", "~ C(month) +"), sales=sales)
    kinds = [ph.zoo.named(name) for name in args.models]
    counts = [max(2, args.areas // share) for share in (100, 20, 5, 1)]
    flooded = any(issubclass(kind, ph.zoo.Flood) for kind in kinds)
    coast = ph.simulate.coast(sales=args.sales, counts=counts, seed=7) if flooded else None
    if "builds" not in args.skip:
        first_builds()
    before_a_fit(market, coast)
    for kind in kinds:
        if coast and issubclass(kind, ph.zoo.Flood):
            model = kind(exposure=BANDS, floor_area="floor_area")
            case = Case("price_per_sqft ~ s(coast_km) + log(floor_area) + re(year)", coast.sales, None, LEVELS)
        else:
            model, case = kind(), market
        with tempfile.TemporaryDirectory() as scratch:
            for name, interface in {"python": python, "command-line": command_line}.items():
                if name not in args.skip:
                    interface(model, case, Path(scratch))
