"""Fitted smooths beside mgcv's, on one year of the bundled sales. Needs Rscript with mgcv on PATH."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import Case, parser, show

import pyhedonic as ph

# ours: mgcv's
MODELS = [
    {"s(size)": "s(size, bs='cr')", "s(age)": "s(age, bs='cr')", "re(rooms)": "s(rooms, bs='re')"},
    {"s(x, y)": "s(x, y, k=100)", "s(size)": "s(size, bs='cr')"},
    {"te(size, age)": "te(size, age)"},
]
SCRIPT = """
library(mgcv); rows <- read.csv("rows.csv"); rows$rooms <- factor(rows$rooms)
terms <- predict(gam(log(price) ~ {}, data = rows, method = "REML"), type = "terms", se.fit = TRUE)
write.csv(cbind(terms$fit, terms$se.fit), "terms.csv", row.names = FALSE)
"""

if __name__ == "__main__":
    parser(__doc__).parse_args()
    sales = ph.datasets.lucas_county()[0].query("year == 1996").eval("size = log(living_area)")
    for terms in MODELS:
        fit, _ = Case(f"log(price) ~ {' + '.join(terms)}", sales, None, "cell").fit("hedonic")
        with tempfile.TemporaryDirectory() as folder:
            sales.to_csv(Path(folder, "rows.csv"))
            subprocess.run(
                ["Rscript", "-e", SCRIPT.format(" + ".join(terms.values()))],
                cwd=folder,
                check=True,
                capture_output=True,
            )
            theirs = pd.read_csv(Path(folder, "terms.csv")).to_numpy().T
        for k, term in enumerate(terms):
            draws, curve, se = fit.smooth(term, sales), theirs[k] - theirs[k].mean(), theirs[len(terms) + k]
            mean, sd = draws.mean(("chain", "draw")).to_numpy(), draws.std(("chain", "draw")).to_numpy()
            gap = np.sqrt(np.mean((mean - curve) ** 2))
            show(
                term,
                {
                    "correlation": np.corrcoef(mean, curve)[0, 1],
                    "rms gap": gap,
                    "rms se": np.sqrt(np.mean(se**2)),
                    "sd / se": np.median(sd / se),
                },
            )
