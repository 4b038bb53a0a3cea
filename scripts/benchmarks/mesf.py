"""`multilevel` and `mesf` at the Fairfax study's size and scales, beside brms's program and Bambi.

brms needs Rscript on PATH with the package (conda-forge's r-brms), and Bambi the `benchmark` extra.
Peers are charged only for sampling: not for R, compiling or diagnostics.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import Case, parser, show, simulated, timed

import pyhedonic as ph
from pyhedonic.results.mixing import mixing
from pyhedonic.stan import sampler
from pyhedonic.stan.program import Program

SIZE = {"sales": 8515, "areas": 649, "sale_terms": 13, "area_terms": 6}
BRMS = """
library(brms); rows <- read.csv("rows.csv"); formula <- as.formula(readLines("formula.txt"))
writeLines(make_stancode(formula, rows), "brms.stan")
data <- make_standata(formula, rows)
for (name in names(data)) write.table(data[[name]], name, row.names = FALSE, col.names = FALSE)
"""


def smallest_ess(arrays: list[np.ndarray]) -> float:
    return min(mixing(np.moveaxis(a.reshape(*a.shape[:2], -1), 2, 0))[1:].min() for a in arrays)


def as_rows(case: Case, fit: ph.Fit) -> tuple[pd.DataFrame, str]:
    """The same model as one table and an lme4 formula."""
    by_area = pd.concat(fit.problem.columns.values(), axis=1).set_axis(fit.posterior["area"].to_numpy())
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
    return smallest_ess([run.variables[name] for name in ("b", "b_Intercept", "sigma", "sd_1", "r_1_1")]), seconds


def bambi(rows: pd.DataFrame, formula: str) -> tuple[float, float]:
    import bambi
    import nutpie

    model = bambi.Model(formula, rows, categorical="area")
    model.build()
    compiled = nutpie.compile_pymc_model(model.backend.model)
    trace, seconds = timed(lambda: nutpie.sample(compiled, chains=4, draws=1000, seed=1, progress_bar=False))
    reported = [name for name in trace.posterior.data_vars if name != "mu" and not name.endswith(("__", "_offset"))]
    return smallest_ess([trace.posterior[name].to_numpy() for name in reported]), seconds


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("peers", nargs="*", default=["brms", "bambi"])
    peers = {name: {"brms": brms, "bambi": bambi}[name] for name in options.parse_args().peers}
    every = simulated("multilevel", **SIZE).fit(ph.zoo.MESF(select="all", threshold=0), draws=10)[0]
    mesf = ph.zoo.MESF(select="all", threshold=every.problem.effects.eigenvectors.ratios[81])
    case = simulated(mesf, sigma=0.2, tau=0.055, delta=np.random.default_rng(1).normal(0, 0.4, 82), **SIZE)

    stepwise, _ = case.fit(ph.zoo.MESF(threshold=0.1, negative=True))
    show(f"stepwise, {stepwise.problem.facts[0]}", stepwise.record.seconds)
    for model in (mesf, ph.zoo.Multilevel()):
        fit, seconds = case.fit(model)
        rate = fit.diagnostics.least_ess / seconds
        show(
            ", ".join([model.name, *fit.problem.facts]),
            {"seconds": seconds, "ess/s": rate} | fit.record.seconds,
        )
        for name, peer in peers.items():
            ess, seconds = peer(*as_rows(case, fit))
            show(f"  {name}", {"seconds": seconds, "ess/s": ess / seconds, "ratio": rate * seconds / ess})
