"""Effective draws per second of `ph.fit("hsar")` beside the textbook program; medians over seeds.

Ours is timed as the whole call. The textbook program is charged only for CmdStan and reading its output.
"""

import pandas as pd
from common import Case, parser, real, show, simulated, timed

import pyhedonic as ph

PROBLEMS = {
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


def race(case: Case, seed: int) -> dict[str, float]:
    ours, seconds = case.fit("hsar", seed=seed)
    theirs, _ = case.fit(ph.zoo.HSAR(stan_file=ph.zoo.textbook("hsar")), seed=seed, data={"keep_log_lik": 0})
    rate, their_rate = (
        ours.diagnostics.least_ess / seconds,
        theirs.diagnostics.least_ess / theirs.record.seconds["sample"],
    )
    row = {
        "seconds": seconds,
        "reruns": len(ours.record.notes),
        "ess/s": rate,
        "textbook seconds": theirs.record.seconds["sample"],
        "textbook ess/s": their_rate,
    }
    # The same iterations with next to no output: what is left of the sampling time is input and output.
    quiet = ours.record.sampler | {"draws": 2, "thin": 500 * ours.record.sampler.get("thin", 1)}
    stages = dict(ours.record.seconds, gradients=case.fit("hsar", seed=seed, **quiet)[0].record.seconds["sample"])
    stages["input and output"] = stages.pop("sample") - stages["gradients"]
    after = {"dic": ours.dic, "loo": ours.loo, "impacts": ours.impacts}
    return row | {"ratio": rate / their_rate} | stages | {name: timed(ask)[1] for name, ask in after.items()}


if __name__ == "__main__":
    options = parser(__doc__, real_data=True)
    options.add_argument("--seeds", type=int, default=5, help="for the simulated problems; real ones get one")
    args = options.parse_args()
    simulated().fit("hsar")[0].loo()  # imports
    for name, size in PROBLEMS.items():
        runs = pd.DataFrame([race(simulated(seed=seed, **size), seed) for seed in range(1, args.seeds + 1)])
        show(name, runs.median().to_dict() | {"ratios": runs["ratio"].round(1).tolist()})
    for folder in args.folders:
        show(folder.name, race(real(folder), 1))
