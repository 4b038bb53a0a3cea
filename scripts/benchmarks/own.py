"""The manual's three edits, made to the stock hsar and to its textbook program, on the bundled sales."""

import re
import tempfile
from pathlib import Path

from common import Case, checks, parser, show, timed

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
    args = options.parse_args()
    case = Case("log(price) ~ log(living_area) + age + C(year) | downtown_km", *ph.datasets.lucas_county(), "cell")
    texts = {"copy": ph.zoo.HSAR().source(), "textbook": ph.zoo.textbook("hsar").read_text()}
    for name in args.edits:
        for side in args.sides:
            text = texts[side]
            for old, new in edits()[name][side == "textbook"].items():
                text = text.replace(old, new)
            with tempfile.TemporaryDirectory() as folder:
                (file := Path(folder, "edited.stan")).write_text(text)
                fit, seconds = case.fit(ph.zoo.HSAR(stan_file=file, columns=["living_area"] * (name == "effect")))
            row = {"seconds": seconds, "ess/s": fit.diagnostics.least_ess / seconds, "passed": fit.diagnostics.ok}
            row["steps"] = fit.idata["sample_stats"]["n_steps"].mean().item()
            if (name, side) == ("effect", "copy"):
                row |= {"loo": timed(fit.loo)[1], "predict 1,000": timed(lambda f=fit: f.predict(case.sales[:1000]))[1]}
            show(f"{name}, {side}", row | checks(fit))
