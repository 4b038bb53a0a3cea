"""How far method="laplace" is from HMC: the largest gap in a median, and the extreme ratios of 90% interval widths."""

import numpy as np
from common import Case, parser, real, show, simulated

import pyhedonic as ph

SIMULATED = {
    "649 areas": {"sales": 8515, "areas": 649},
    "649 thin": {"sales": 1500, "areas": 649, "empty": 0.2},
    "9 areas": {"sales": 200, "areas": 9},
    "one sale an area": {"sales": 300, "areas": 300},
}


def compare(name: str, case: Case, model: ph.zoo.Model) -> None:
    (exact, slow), (approximate, fast) = (case.fit(model, method=method) for method in ("hmc", "laplace"))
    theirs, ours = (ph.summarize(fit.posterior) for fit in (exact, approximate))
    width = theirs["upper"] - theirs["lower"]
    gap, ratio = (ours["median"] - theirs["median"]).abs() / (width / 3.29), (ours["upper"] - ours["lower"]) / width
    scales = gap.index.get_level_values(0).isin(["sigma", "tau", "rho", "nu", "smooth_sd"])
    row = {"hmc s": slow, "laplace s": fast, "hmc passed": exact.diagnostics.ok}
    for kind, rows in {"effects": ~scales, "scales": scales}.items():
        row |= {
            f"{kind} gap in sds": round(gap[rows].max(), 2),
            f"{kind} widths": np.round([ratio[rows].min(), ratio[rows].max()], 2),
        }
    show(f"{name}, {model.errors}", row)


if __name__ == "__main__":
    folders = parser(__doc__, real_data=True).parse_args().folders
    for errors, maker in {"normal": "hsar", "t": "hsar_robust"}.items():
        cases = {name: simulated(maker, **size) for name, size in SIMULATED.items()}
        for name, case in (cases | {folder.name: real(folder) for folder in folders}).items():
            compare(name, case, ph.zoo.HSAR(errors=errors))
