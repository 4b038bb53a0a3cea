"""`multilevel` and `mesf` at the Fairfax study's size and scales, beside brms's program and Bambi.

brms needs Rscript on PATH with the package (conda-forge's r-brms).
Peers are charged only for sampling: not for R, compiling or diagnostics.
"""

import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import Case, in_pymc, least_ess, parser, show, simulated, timed

import pyhedonic as ph
from pyhedonic.stan import sampler
from pyhedonic.stan.program import Program

SIZE = {"sales": 8515, "areas": 649, "sale_terms": 13, "area_terms": 6}
BRMS = """
library(brms); rows <- read.csv("rows.csv"); formula <- as.formula(readLines("formula.txt"))
writeLines(make_stancode(formula, rows), "brms.stan")
data <- make_standata(formula, rows)
for (name in names(data)) write.table(data[[name]], name, row.names = FALSE, col.names = FALSE)
"""


def as_rows(case: Case, fit: ph.Fit) -> tuple[pd.DataFrame, str]:
    """The same model as one table and an lme4 formula."""
    by_area = pd.concat(fit.regression.columns.values(), axis=1).set_axis(fit.posterior["area"].to_numpy())
    rows = case.sales.join(by_area, on="area")
    terms = " + ".join(rows.columns.drop(["area", "price"]))
    return rows.assign(y=np.log(rows["price"])), f"y ~ {terms} + (1 | area)"


def brms(rows: pd.DataFrame, formula: str) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        rows.to_csv(Path(folder, "rows.csv"), index=False)
        Path(folder, "formula.txt").write_text(formula + "\n")
        subprocess.run(["Rscript", "-e", BRMS], cwd=folder, check=True, capture_output=True)
        program = Program.read(Path(folder, "brms.stan"))
        tables = {name: pd.read_csv(Path(folder, name), sep=" ", header=None) for name in program.inputs}
        data = {name: table.to_numpy().squeeze() for name, table in tables.items()}
        program.executable()
        run, seconds = timed(lambda: sampler.sample(program, data, draws=1000, chains=4, seed=1, progress=False))
    return least_ess([run.variables[name] for name in ("b", "b_Intercept", "sigma", "sd_1", "r_1_1")]), seconds


def bambi(python: Path, rows: pd.DataFrame, formula: str) -> tuple[float, float]:
    return in_pymc(python, "bambi", {"rows": rows.to_dict("list"), "formula": formula})


if __name__ == "__main__":
    args = parser(__doc__, pymc=True).parse_args()
    peers = {"brms": brms} | ({"bambi": partial(bambi, args.pymc)} if args.pymc else {})
    every = simulated("multilevel", **SIZE).fit(ph.zoo.MESF(select="all", threshold=0), draws=10)[0]
    mesf = ph.zoo.MESF(select="all", threshold=every.regression.effects.eigenvectors.ratios[81])
    case = simulated(mesf, sigma=0.2, tau=0.055, delta=np.random.default_rng(1).normal(0, 0.4, 82), **SIZE)

    stepwise, _ = case.fit(ph.zoo.MESF(threshold=0.1, negative=True))
    show(f"stepwise, {stepwise.regression.facts[0]}", stepwise.record.seconds)
    for model in (mesf, ph.zoo.Multilevel()):
        fit, seconds = case.fit(model)
        rate = fit.diagnostics.least_ess / seconds
        show(
            ", ".join([model.name, *fit.regression.facts]),
            {"seconds": seconds, "ess/s": rate} | fit.record.seconds,
        )
        for name, peer in peers.items():
            ess, seconds = peer(*as_rows(case, fit))
            show(f"  {name}", {"seconds": seconds, "ess/s": ess / seconds, "ratio": rate * seconds / ess})
