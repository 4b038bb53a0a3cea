"""Effective draws per second of this checkout beside another, such as the last release's; medians over seeds.

Each seed is run by both in turn, in processes of their own. ESS is ArviZ's, the lesser of bulk and tail.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from common import Case, parser, peak_gb, real, show, simulated

import pyhedonic as ph

SMALL, FULL = {"sales": 6566, "areas": 66, "sale_terms": 20, "area_terms": 5}, {"sales": 8515, "areas": 649}
FULL |= {"sale_terms": 10, "area_terms": 3}
THIN = FULL | {"sales": 1500, "empty": 0.2}
MARKETS = {"66 areas": SMALL, "649 areas": FULL, "649 thin": THIN, "million": {"sales": 10**6, "areas": 10**4}}
SMOOTHS = "s(lon, lat, k=160) + te(log(living_area), age, k=8) + s(log(lot_size)) + s(year_built) + s(garage_area)"


def case_of(market: str, seed: int) -> Case:
    if market == "250 smooth columns":
        sales, areas = ph.datasets.lucas_county()
        return Case(f"log(price) ~ {SMOOTHS} + baths + C(year)", sales[:25_200:2], areas, "cell")
    return simulated(seed=seed, **MARKETS[market]) if market in MARKETS else real(Path(market))


def work() -> None:
    """Answer requests on standard input, so that imports are paid for once."""
    simulated().fit("hsar")
    for line in sys.stdin:
        model, market, seed = json.loads(line)
        (fit, seconds), peak = case_of(market, seed).fit(model, seed=seed), peak_gb()
        draws = [np.moveaxis(v.to_numpy().reshape(*v.shape[:2], -1), 2, 0) for v in fit.posterior.values()]
        tail = min(array_stats.ess(values, method="tail", prob=(0.05, 0.95)).min() for values in draws)
        print(json.dumps([seconds, min(tail, fit.diagnostics.ess) / seconds, peak, fit.diagnostics.ok]), flush=True)


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("other", type=Path, help="a checkout")
    options.add_argument("--models", nargs="+", default=["hsar"])
    options.add_argument(
        "--markets", nargs="+", default=list(MARKETS)[:3], help="also '250 smooth columns', or folders"
    )
    options.add_argument("--seeds", type=int, default=5)
    args, here = options.parse_args(), Path(__file__).resolve().parent
    workers = {
        side: subprocess.Popen(
            [sys.executable, "-Wignore", "-c", "import releases; releases.work()"],
            env=os.environ | {"PYTHONPATH": f"{checkout.resolve()}{os.pathsep}{here}"},
            cwd=here, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True,
        )
        for side, checkout in {"this": here.parents[1], "other": args.other}.items()
    }  # fmt: skip
    for model, market in ((model, market) for model in args.models for market in args.markets):
        runs = {side: [] for side in workers}
        for seed, side in ((seed, side) for seed in range(1, args.seeds + 1) for side in workers):
            print(json.dumps([model, market, seed]), file=workers[side].stdin, flush=True)
            runs[side].append(json.loads(workers[side].stdout.readline()))
        this, other = (pd.DataFrame(rows, columns=["s", "ess/s", "GB", "passed"]) for rows in runs.values())
        row = this.median().to_dict() | other.median().add_prefix("other ").to_dict()
        show(f"{model}, {Path(market).name}", row | {"ratio": (this["ess/s"] / other["ess/s"]).median()})
