"""Write a small saved fit of each kind, and what it predicts, for the current file format.

Run this for each new format or model, from the repository: PYTHONPATH=tests python tests/saved/make.py
Files that exist stay as they are, to prove that they still open. A kind needs a file in only one format.
"""

import json
import warnings
from pathlib import Path

import cases
import numpy as np

from pyhedonic.storage.container import FORMAT

RICH = (
    "log(price) ~ bs(x1, df=4) + scale(x2) + C(kind, contr.sum) + poly(age, 2) + s(a, b, k=6) + re(kind2)"
    " | cr(z1, df=2, constraints='center')"
)


def rich():
    given = cases.awkward("multilevel", areas=12)
    rng, count = np.random.default_rng(0), len(given.sales)
    extra = {column: rng.normal(size=count) for column in ("age", "a", "b")}
    extra |= {"kind": np.resize(["é/1", "007", "x"], count), "kind2": np.arange(count) % 5}
    return given.but(formula=RICH, sales=given.sales.assign(**extra))


def converged(case):
    """So few draws miss the R-hat limit by chance now and then."""
    fits = (case.fit(draws=250, thin=9, adapt_delta=0.95, seed=seed) for seed in range(1, 20))
    return next(fit for fit in fits if fit.diagnostics.ok)


if __name__ == "__main__":
    folder = Path(__file__).parent / f"format-{FORMAT}"
    folder.mkdir(exist_ok=True)
    warnings.simplefilter("ignore")
    answers = json.loads(file.read_text()) if (file := folder / "answers.json").exists() else {}
    wanted = {name: cases.case(name) for name in cases.MODELS} | {"rich": rich()}
    wanted |= {f"{name}-smooth": cases.case(name, smooth=True) for name in ("hsar", "flood")}
    wanted["terms"] = cases.composed("hsar", "t").but(formula=f"log(price) ~ {' + '.join(cases.TERMS)} | z1")
    wanted["skewed"] = cases.composed("hsar", "skew-t").but(
        formula="log(price) ~ x1 + pairs(x1, clip(x2, -1, 1), date)"
    )
    for name in [name for name in wanted if not list(folder.parent.glob(f"*/{name}.nc"))]:
        quick = name in ("terms", "skewed")
        fit = wanted[name].fit(method="laplace", chains=1, draws=100) if quick else converged(wanted[name])
        fit.save(folder / f"{name}.nc")
        answers[name] = {
            "median": fit.predict(fit.regression.design.sales[:3])["median"].tolist(),
            "dic": fit.dic()["dic"].values[:2].tolist(),
            "elpd": fit.loo().elpd,
        }
    file.write_text(json.dumps(answers, indent=1) + "\n")
