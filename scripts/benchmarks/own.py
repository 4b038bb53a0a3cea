"""The manual's three edits, made to the stock hsar and to its textbook program, on the bundled sales."""

import re
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from common import Case, checks, parser, peak_gb, show, timed

import pyhedonic as ph

MEAN, SLOPE = "X * beta + alpha[area]", "slope[area] .* extra_size"
LIKELIHOOD = "y ~ normal_id_glm(X, alpha[area], beta, sigma);"


def edits() -> dict[str, tuple[dict[str, str], dict[str, str]]]:
    """For each, the changes to the stock program and to the textbook one."""
    page, found = (Path(__file__).parents[2] / "docs" / "own-stan.md").read_text(), {}
    exec("\n".join(re.findall(r"(?ms)^(?:prior|likelihood|effect) = \{.*?\}\n(?=\w+ = fit)", page)), found)
    row = "X[i] * beta + alpha[area[i]], sigma"
    logistic = {LIKELIHOOD: f"y ~ logistic({MEAN}, sigma);", "normal_lpdf(y[i]": "logistic_lpdf(y[i]"}
    slopes = found["effect"] | {
        "\nmodel {": "\n" + found["effect"]["transformed parameters {"] + "\n}" + found["effect"]["\nmodel {"],
        "\nparameters {": "\nparameters {" + found["effect"]["\nparameters {"].partition("parameters {")[2],
        "transformed data {": "transformed data {\n  vector[N] extra_size = log(living_area / 1400);",
        LIKELIHOOD: f"y ~ normal_id_glm(X, alpha[area] + {SLOPE}, beta, sigma);",
        row: row.replace(",", " + slope[area[i]] * extra_size[i],"),
    }
    return {
        "prior": (found["prior"], found["prior"]),
        "likelihood": (found["likelihood"], logistic | {"normal_rng": "logistic_rng"}),
        "effect": (found["effect"], slopes),
    }


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--edits", nargs="+", default=list(edits()))
    options.add_argument("--sides", nargs="+", default=["copy", "textbook"])
    options.add_argument("--sales", type=int, help="draw this many, with a little noise, and time what follows a fit")
    args, (sales, areas) = options.parse_args(), ph.datasets.lucas_county()
    if args.sales:
        sales = sales.sample(args.sales, replace=True, random_state=1, ignore_index=True)
        sales["price"] *= np.random.default_rng(1).lognormal(0, 0.1, len(sales))
    case = Case("log(price) ~ log(living_area) + age + C(year) | downtown_km", sales, areas, "cell")
    texts = {"copy": ph.zoo.HSAR().source(), "textbook": ph.zoo.textbook("hsar").read_text()}
    for name in args.edits:
        for side in args.sides:
            text = texts[side]
            for old, new in edits()[name][side == "textbook"].items():
                text = text.replace(old, new)
            with tempfile.TemporaryDirectory() as folder:
                (file := Path(folder, "edited.stan")).write_text(text)
                fit, seconds = case.fit(
                    ph.zoo.HSAR(stan_file=file, columns=["living_area"] if name == "effect" else [])
                )
            row = {"seconds": seconds, "ess/s": fit.diagnostics.least_ess / seconds, "passed": fit.diagnostics.ok}
            row["steps"] = fit.idata["sample_stats"]["n_steps"].mean().item()
            if args.sales:
                asks = {"loo": fit.loo, "dic": fit.dic, "predict 1,000": partial(fit.predict, sales[:1000])}
                row |= {ask: timed(action)[1] for ask, action in asks.items()} | {"peak GB": peak_gb()}
            show(f"{name}, {side}", row | checks(fit))
