"""Effective draws per second of `ph.fit("hsar")` beside the textbook program and PyMC; medians over seeds.

Ours is timed as the whole call. The others are charged only for sampling, and for reading CmdStan's output.
"""

from pathlib import Path

import pandas as pd
from common import Case, in_pymc, parser, real, show, simulated, timed

import pyhedonic as ph

MARKETS = {
    "6,566 sales, 66 areas, 25 terms": {"sales": 6566, "areas": 66, "sale_terms": 20, "area_terms": 5},
    "8,515 sales, 649 areas, 13 terms": {"sales": 8515, "areas": 649, "sale_terms": 10, "area_terms": 3},
    "1,500 sales, 649 areas, a fifth empty": {
        "sales": 1500,
        "areas": 649,
        "sale_terms": 10,
        "area_terms": 3,
        "empty": 0.2,
    },
}


def race(case: Case, seed: int, pymc: Path | None) -> dict[str, float]:
    (ours, seconds), textbook = case.fit("hsar", seed=seed), ph.zoo.HSAR(stan_file=ph.zoo.textbook("hsar"))
    row = {"seconds": seconds, "passed": ours.diagnostics.ok, "ess/s": ours.diagnostics.least_ess / seconds}
    row |= {name: timed(ask)[1] for name, ask in {"dic": ours.dic, "loo": ours.loo, "impacts": ours.impacts}.items()}
    theirs, _ = case.fit(textbook, seed=seed, data={"keep_log_lik": 0})
    peers = {"textbook": (theirs.diagnostics.least_ess, theirs.record.seconds["sample"])}
    if pymc:
        inputs = ph.stan_data(textbook, case.formula, case.sales, case.areas, area=case.area)
        peers["pymc"] = in_pymc(pymc, "hsar", inputs, seed=seed)
    for name, (ess, seconds) in peers.items():
        row |= {f"{name} ess/s": ess / seconds, f"{name} ratio": row["ess/s"] * seconds / ess}
    return row


if __name__ == "__main__":
    options = parser(__doc__, real_data=True, pymc=True)
    options.add_argument("--seeds", type=int, default=5, help="for the simulated markets; real ones get one")
    args = options.parse_args()
    simulated().fit("hsar")[0].loo()  # imports
    for name, size in MARKETS.items():
        runs = pd.DataFrame([race(simulated(seed=seed, **size), seed, args.pymc) for seed in range(1, args.seeds + 1)])
        each = {f"{ratio}s": sorted(runs[ratio].round(1)) for ratio in runs.filter(like="ratio")}
        show(name, runs.median().to_dict() | each)
    for folder in args.folders:
        show(folder.name, race(real(folder), 1, args.pymc))
