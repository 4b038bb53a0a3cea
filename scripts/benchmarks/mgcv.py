"""Fitted smooths beside mgcv's, and slopes beside lme4's, on one year of the bundled sales. Needs Rscript on PATH."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from common import Case, parser, show

import pyhedonic as ph

# ours: mgcv's
MODELS = [
    {"s(size)": "s(size, bs='cr')", "s(age)": "s(age, bs='cr')", "re(rooms)": "s(rooms, bs='re')"},
    {"s(x, y)": "s(x, y, k=100)", "s(size)": "s(size, bs='cr')"},
    {"te(size, age)": "te(size, age)"},
    {"s(size)": "s(size, bs='cr')", "s(age)": "s(age, bs='cr')", "ti(size, age)": "ti(size, age)"},
    {"s(age, by=side)": "side + s(age, by=side, bs='cr')"},
]
SMOOTHS = """
library(mgcv); rows$rooms <- factor(rows$rooms)
terms <- predict(gam(log(price) ~ {}, data = rows, method = "REML"), type = "terms", se.fit = TRUE)
term <- sub(":.*", "", colnames(terms$fit)); kept <- unique(term[term != "side"])
found <- do.call(cbind, lapply(terms[1:2], function(part) t(rowsum(t(part), term))[, kept]))
"""
SLOPES = """
fit <- lme4::lmer(log(price) ~ size + age + (1 | cell) + (0 + I(size - mean(size)) | cell), data = rows)
slopes <- as.data.frame(lme4::ranef(fit)); slopes <- slopes[slopes$term != "(Intercept)", ]
common <- coef(summary(fit))[2, ]
found <- cbind(slopes$condval, slopes$condsd, as.data.frame(lme4::VarCorr(fit))$sdcor[2], common[1], common[2])
"""


def in_r(script: str, sales: pd.DataFrame) -> np.ndarray:
    whole = (
        f"rows <- read.csv('rows.csv', stringsAsFactors = TRUE){script}write.csv(found, 'found.csv', row.names = FALSE)"
    )
    with tempfile.TemporaryDirectory() as folder:
        sales.drop(columns="geometry").to_csv(Path(folder, "rows.csv"))
        subprocess.run(["Rscript", "-e", whole], cwd=folder, check=True, capture_output=True)
        return pd.read_csv(Path(folder, "found.csv")).to_numpy().T


def beside(name: str, draws: xr.DataArray, theirs: np.ndarray, se: np.ndarray) -> None:
    mean, sd = draws.mean(("chain", "draw")).to_numpy(), draws.std(("chain", "draw")).to_numpy()
    row = {"correlation": np.corrcoef(mean, theirs)[0, 1], "rms gap": np.std(mean - theirs)}
    show(name, row | {"rms se": np.sqrt(np.mean(se**2)), "sd / se": np.median(sd / se)})


if __name__ == "__main__":
    parser(__doc__).parse_args()
    sales = ph.datasets.lucas_county()[0].query("year == 1996").eval("size = log(living_area)")
    sales["side"] = np.where(sales["x"] > sales["x"].median(), "east", "west")
    for terms in MODELS:
        right = " + ".join(terms).replace("s(age, by", "side + s(age, by")
        fit, _ = Case(f"log(price) ~ {right}", sales, None, "cell").fit("hedonic")
        theirs = in_r(SMOOTHS.format(" + ".join(terms.values())), sales)
        for k, term in enumerate(terms):
            beside(term, fit.smooth(term, sales), theirs[k], theirs[len(terms) + k])
    fit, _ = Case("log(price) ~ size + age + re(cell, by=size)", sales, None, "cell").fit("multilevel")
    slopes, se, spread, common, common_se = in_r(SLOPES, sales)
    beside("re(cell, by=size)", fit.smooth("re(cell, by=size)"), slopes, se)
    print(fit.summary().iloc[[1, -1], :2], f"\nlme4: {common[0]:.4f} ({common_se[0]:.4f}), and {spread[0]:.4f}")
