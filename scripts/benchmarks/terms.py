"""A model with most kinds of term on 12,000 real sales: by HMC, by Laplace and in PyMC; and two checks of scale."""

import resource
from pathlib import Path

from common import Case, checks, in_pymc, parser, peak_gb, show, simulated

import pyhedonic as ph

NUMBERS = ["log(living_area)", "log(lot_size)", "age", "baths"]
MODEL = ph.zoo.Multilevel(errors="t", noise=" + ".join(NUMBERS))


def rich(folder: Path) -> Case:
    sales = ph.read(folder / "sales.csv.gz", ids=["block_group", "tract"]).sample(12_000, random_state=0)
    smooths = [f"s({number})" for number in (*NUMBERS[:3], "beds")]
    slopes = [f"re(tract, by={number})" for number in NUMBERS]
    terms = [*smooths, *slopes, "trend(date)", "trend(date, by=tract)", "field(lon, lat)"]
    return Case(f"log(price) ~ {' + '.join(terms)}", sales.eval("age = year - year_built"), None, "tract")


def cpu_seconds() -> float:
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


if __name__ == "__main__":
    options = parser(__doc__, real_data=True, pymc=True)
    options.add_argument("--jobs", nargs="+", default=["laplace", "hmc", "pymc", "quarters", "scale"])
    options.add_argument("--pymc-draws", type=int, default=1000)
    args = options.parse_args()
    for folder, job in ((folder, job) for folder in args.folders for job in args.jobs):
        if job == "pymc" and args.pymc:
            case, draws = rich(folder), args.pymc_draws
            inputs = ph.stan_data(MODEL, case.formula, case.sales, area=case.area)
            ess, seconds = in_pymc(args.pymc, "terms", inputs, chains=2, tune=draws, draws=draws)
            show(f"{folder.name}, {job}", {"seconds": seconds, "ess": ess, "ess/s": ess / seconds})
        elif job in ("hmc", "laplace"):
            fit, seconds = rich(folder).fit(MODEL, method=job)
            row = {"seconds": seconds, "effects": fit.posterior.sizes["basis"], "passed": fit.diagnostics.ok}
            row |= checks(fit) | {"ess/s": fit.diagnostics.least_ess / seconds} if job == "hmc" else {}
            show(f"{folder.name}, {job}", row)
    if "quarters" in args.jobs:
        case = simulated(sales=6566, areas=66, terms="re(area, date.dt.year * 4 + date.dt.quarter)")
        case.fit("hsar", draws=2)
        start, (fit, seconds) = cpu_seconds(), case.fit("hsar")
        show(
            "area by quarter",
            {"seconds": seconds, "CPU": cpu_seconds() - start, "passed": fit.diagnostics.ok} | checks(fit),
        )
    for sales in (12_000, 120_000) if "scale" in args.jobs else ():
        terms = "re(area, by=x1) + re(area, by=x2) + trend(date) + trend(date, by=area) + field(x, y)"
        case = simulated(
            model := ph.zoo.Multilevel(errors="t", noise="x1"), sales=sales, areas=sales // 30, terms=terms
        )
        fit, seconds = case.fit(model, method="laplace", draws=250)
        show(f"{sales:,} sales", {"seconds": seconds, "effects": fit.posterior.sizes["basis"], "GB": peak_gb()})
