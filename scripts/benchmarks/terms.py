"""A model with most kinds of term on 12,000 real sales: by HMC, by Laplace and in PyMC; and two checks of scale."""

import resource
from pathlib import Path

import numpy as np
from common import Case, checks, parser, peak_gb, show, simulated, timed

import pyhedonic as ph
from pyhedonic import fitting
from pyhedonic.results.mixing import mixing

NUMBERS = ["log(living_area)", "log(lot_size)", "age", "baths"]
MODEL = ph.zoo.Multilevel(errors="t", noise=" + ".join(NUMBERS))


def rich(folder: Path) -> Case:
    sales = ph.read(folder / "sales.csv.gz", ids=["block_group", "tract"]).sample(12_000, random_state=0)
    smooths = [f"s({number})" for number in (*NUMBERS[:3], "beds")]
    slopes = [f"re(tract, by={number})" for number in NUMBERS]
    terms = [*smooths, *slopes, "trend(date)", "trend(date, by=tract)", "field(lon, lat)"]
    return Case(f"log(price) ~ {' + '.join(terms)}", sales.eval("age = year - year_built"), None, "tract")


def in_pymc(case: Case, draws: int) -> dict[str, float]:
    """The same columns and priors, non-centred, in two chains. Only sampling is timed."""
    import nutpie
    import pymc as pm
    import pytensor.sparse
    from scipy import sparse

    problem = fitting.bind(MODEL, case.formula, case.sales, None, area=case.area)
    design, s, (_, base) = problem.design, problem.y_sd, problem.sale_prior
    X, G = design.X.dense[:] - problem.moments.x_mean, design.noise[:] - problem.noise_moments.x_mean
    A = pytensor.sparse.as_sparse_variable(sparse.csr_matrix(design.X.sparse_part(slice(None))))
    with pm.Model() as model:
        scales = pm.HalfStudentT("smooth_sd", nu=3, sigma=np.array([*problem.scales.values()]))
        sds = (base + problem.penalty.to_numpy() @ scales**-2) ** -0.5, scales[problem.effect_scales]
        sds += (pm.HalfStudentT("tau", nu=3, sigma=s) * np.ones(len(design.areas)),)
        sizes = len(base), len(problem.effect_scales), len(design.areas)
        beta, effects, u = (
            pm.Deterministic(name, sd * pm.Normal(f"{name}_raw", shape=size))
            for name, sd, size in zip(("beta", "effects", "u"), sds, sizes, strict=True)
        )
        terms = pytensor.sparse.structured_dot(A, effects[:, None])[:, 0] - design.X.sparse_mean @ effects
        mean = pm.Normal("level", design.y.mean(), 2.5 * s) + X @ beta + terms + u[design.area]
        spread = pm.HalfStudentT("sigma", nu=3, sigma=s) * pm.math.exp(G @ pm.Normal("noise", 0, 1 / G.std(axis=0)))
        pm.StudentT("y", nu=pm.Gamma("nu", 2, 0.1), mu=mean, sigma=spread, observed=design.y)
    compiled = nutpie.compile_pymc_model(model)
    trace, seconds = timed(
        lambda: nutpie.sample(compiled, chains=2, tune=draws, draws=draws, seed=1, progress_bar=False)
    )
    reported = (v.to_numpy() for name, v in trace.posterior.items() if not name.endswith(("_raw", "__")))
    ess = min(np.nanmin(mixing(np.moveaxis(v.reshape(2, draws, -1), 2, 0))[1:]) for v in reported)
    return {"seconds": seconds, "ess": ess, "ess/s": ess / seconds}


def cpu_seconds() -> float:
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


if __name__ == "__main__":
    options = parser(__doc__, real_data=True)
    options.add_argument("--jobs", nargs="+", default=["laplace", "hmc", "pymc", "quarters", "scale"])
    options.add_argument("--pymc-draws", type=int, default=1000)
    args = options.parse_args()
    for folder, job in ((folder, job) for folder in args.folders for job in args.jobs):
        if job == "pymc":
            show(f"{folder.name}, {job}", in_pymc(rich(folder), args.pymc_draws))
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
