"""Seconds for each public operation, through Python and the command line, on one simulated market."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import Case, checks, parser, peak_gb, show, simulated, timed

import pyhedonic as ph


def python(case: Case, fit: ph.Fit, folder: Path) -> None:
    asks = {
        "design and weights": lambda: ph.stan_data("hslx", case.formula, case.sales, case.areas, area="area"),
        "dic": fit.dic,
        "loo by sale": fit.loo,
        "loo by area": lambda: fit.loo("area"),
        "impacts": fit.impacts,
        "predict": lambda: fit.predict(case.sales),
        "save": lambda: fit.save(folder / "fit.nc"),
        "load": lambda: ph.load(folder / "fit.nc"),
        "report": lambda: ph.report(fit, folder / "report.html"),
    }
    for name, ask in asks.items():
        show(name, {"seconds": timed(ask)[1], "peak GB": peak_gb()})


def command_line(case: Case, folder: Path) -> None:
    ph.write(case.sales, folder / "sales.csv")
    ph.write(case.areas, folder / "areas.gpkg")
    fit = [
        "fit",
        "sales.csv",
        "--areas",
        "areas.gpkg",
        "--area",
        "area",
        "--formula",
        case.formula,
        "--seed",
        "1",
    ]
    commands = [
        ["--help"],
        ["models"],
        [*fit, "--out", "a.nc"],
        ["predict", "a.nc", "sales.csv", "--out", "predicted.csv"],
        ["compare", "a.nc", "fit.nc"],
        ["report", "a.nc", "--out", "report.html"],
    ]
    for words in commands:
        command = [sys.executable, "-m", "pyhedonic", *words]
        seconds = timed(lambda command=command: subprocess.run(command, cwd=folder, check=True, capture_output=True))[1]
        show(f"pyhedonic {words[0]}", {"seconds": seconds})


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--sales", type=int, default=20_000)
    options.add_argument("--areas", type=int, default=400)
    options.add_argument("--levels", type=int, default=0, help="add a fixed effect with this many")
    options.add_argument("--skip", nargs="+", default=[], choices=["python", "command-line"])
    args = options.parse_args()
    show("import", {"seconds": timed(lambda: ph.fit)[1]})
    case = simulated(sales=args.sales, areas=args.areas, sale_terms=8, area_terms=3, seed=7)
    if args.levels:
        sales = case.sales.assign(month=np.arange(args.sales) % args.levels)
        case = Case(case.formula.replace("~", "~ C(month) +"), sales, case.areas, case.area)
    fit, seconds = case.fit("hsar")
    show("fit", {"seconds": seconds, "peak GB": peak_gb()} | checks(fit) | fit.record.seconds)
    with tempfile.TemporaryDirectory() as scratch:
        if "python" not in args.skip:
            python(case, fit, Path(scratch))
        if "command-line" not in args.skip:
            fit.save(Path(scratch, "fit.nc"))
            command_line(case, Path(scratch))
