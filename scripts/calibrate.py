"""Simulation-based calibration (Talts et al. 2018) of every model, and of one with a planted fault.

Parameters are drawn from fixed priors and sales from those. If the program samples its posterior, each
true value's rank among the draws is uniform.

    python scripts/calibrate.py --replicates 300
"""

import argparse
import tempfile
import warnings
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

import pyhedonic as ph
from pyhedonic.priors import Beta, Gamma, HalfT, Normal

DRAWS, FAULTY = 99, "hsar without its log-determinant"
# With few sales the spatial models mostly go by spatial_marginal.stan, and with many by their own programs.
Size = tuple[int, int, str]  # sales, areas and further terms
FEW, MANY = (120, 24, ""), (800, 50, "")
# Further terms, and options.
BLOCKS = {
    "hcar with slopes": ("re(area, by=x1) + s(x, by=area, k=3)", {}),
    "hsem with trends": ("trend(date, every='quarter') + trend(date, by=area) + season(date)", {}),
    "multilevel with fields": (
        "field(x, y, spacing=700) + field(x, y, by=x1, spacing=2000) + field(x, y, date, spacing=3000)", {"errors": "t"}
    ),
    "hedonic with skew": ("pairs(x, y)", {"errors": "skew-t"}),
    "hedonic with noise": ("ti(x, y, k=3)", {"noise": "x1 + s(x, k=4) + re(area)"}),
}  # fmt: skip
CASES = [*ph.zoo.MODELS, *(f"{name} with few sales" for name in ("hsar", "hsdm", "hsem", "hcar")), *BLOCKS, FAULTY]
AREA_PRIORS = {
    "intercept": Normal(12, 0.5), "beta": Normal(0, 0.2), "gamma": Normal(0, 0.2), "theta": Normal(0, 0.2),
    "delta": Normal(0, 0.5), "sigma": HalfT(10, 0.3), "tau": HalfT(10, 0.3), "rho": Beta(5, 1.5),
    "nu": Gamma(4, 0.5), "omega": HalfT(10, 1), "kappa": Gamma(2, 2), "smooth_sd": HalfT(10, 0.15),
    "noise_beta": Normal(0, 0.2), "skew": Normal(0, 0.3),
}  # fmt: skip
FLOOD_PRIORS = {
    "intercept": Normal(200, 20), "beta": Normal(0, 10), "sigma": HalfT(10, 25), "tau": HalfT(10, 15),
    "lambda": Gamma(7, 30), "rate_a": Normal(7, 1), "rate_b": Normal(7, 1),
}  # fmt: skip
# Few, one-way links make the log-determinant large and its eigenvalues complex.
WEIGHTS = "knn:2"
BANDS, LEVELS = ["lot_wet", "road_wet"], ["tract", "block"]
Replicate = tuple[dict[str, Any], dict[str, Any]]  # the arguments of ph.fit, and the truth


def drawn(prior: Any, rng: np.random.Generator, size: int | None = None) -> Any:
    if isinstance(prior, Normal):
        return rng.normal(prior.mean, prior.sd, size)
    if isinstance(prior, HalfT):
        return prior.scale * np.abs(rng.standard_t(prior.df, size))
    return rng.beta(prior.a, prior.b, size) if isinstance(prior, Beta) else rng.gamma(prior.shape, 1 / prior.rate, size)


def area_market(model: Any, size: Size, seed: int, **truth: Any) -> ph.simulate.Market:
    return ph.simulate.market(
        model,
        sales=size[0],
        areas=map_of_areas(size[1]),
        sale_terms=1,
        area_terms=1,
        terms=size[2],
        empty=0.15,
        weights=WEIGHTS,
        seed=seed,
        **truth,
    )


@cache
def map_of_areas(count: int) -> Any:
    return ph.simulate.market(sales=count, areas=count).areas[["geometry"]]


@cache
def parameter_sizes(model: Any, size: Size) -> dict[str, int | None]:
    truth = area_market(model, size, 0).truth
    return {name: np.size(value) if np.ndim(value) else None for name, value in truth.items() if name in AREA_PRIORS}


@cache
def rho_bounds(model: Any, size: Size) -> Any:
    market = area_market(model, size, 0)
    return ph.stan_data(model, market.formula, market.sales, market.areas, area="area", weights=WEIGHTS)["rho_bounds"]


def area_replicate(model: Any, size: Size, seed: int) -> Replicate:
    rng, sizes = np.random.default_rng([seed, 1]), parameter_sizes(model, size)
    # Shrunk coefficients have no prior of their own: the simulator draws them from omega and kappa.
    priors = {name: AREA_PRIORS[name] for name in sizes if not (name == "delta" and "omega" in sizes)}
    if model.name == "hcar" and size == MANY:  # its data say so little of rho that only a prior can keep it tight
        priors["rho"] = Beta(20, 6)
    truth = {name: drawn(prior, rng, sizes[name]) for name, prior in priors.items()}
    if "rho" in truth:
        low, high = rho_bounds(model, size)
        truth["rho"] = low + (high - low) * truth["rho"]
    while truth.get("nu", 2) < 1:
        truth["nu"] = drawn(priors["nu"], rng)
    market = area_market(model, size, seed, **truth)
    # The intercept's prior is for the level at the mean of the sale terms, so put that mean at zero.
    centre = market.sales["x1"].mean()
    sales = market.sales.assign(
        x1=market.sales["x1"] - centre, price=market.sales["price"] / np.exp(centre * truth["beta"][0])
    )
    return {
        "formula": market.formula,
        "sales": sales,
        "areas": market.areas,
        "area": "area",
        "weights": WEIGHTS,
        "priors": priors,
    }, market.truth


@cache
def shore() -> pd.DataFrame:
    sales = ph.simulate.coast(sales=150, counts=(1, 5, 5, 24), years=range(2015, 2018), seed=4).sales
    return sales.assign(x=stats.zscore(sales["floor_area"]))


def flood_replicate(model: Any, seed: int) -> Replicate:
    rng, sales = np.random.default_rng([seed, 2]), shore()
    p = {name: drawn(prior, rng, {"beta": 1, "tau": 2}.get(name)) for name, prior in FLOOD_PRIORS.items()}
    p |= {f"shape_{k}": rng.gamma(7, 1 / p[f"rate_{k}"], 2) for k in "ab"}
    p["gamma"] = rng.exponential(p["lambda"], 2) if model.only_discounts else rng.normal(0, p["lambda"], 2)
    discount = np.exp(-(1 - (1 - sales[BANDS].to_numpy() ** p["shape_a"]) ** p["shape_b"]) @ p["gamma"])
    p |= {name: p[name] / stats.gmean(discount) for name in ("intercept", "beta", "tau")}  # see docs/models.md
    units = [pd.factorize(sales[level])[0] for level in LEVELS]
    effect = p["intercept"] + sum(rng.normal(0, tau, u.max() + 1)[u] for tau, u in zip(p["tau"], units, strict=True))
    p["alpha"] = pd.Series(effect).groupby(sales["block"]).first().to_numpy()
    y = rng.normal(discount * (effect + p["beta"][0] * sales["x"]), p["sigma"])
    return {"formula": "y ~ x", "sales": sales.assign(y=y), "area": LEVELS, "priors": FLOOD_PRIORS}, p


def ranks(name: str, replicates: int) -> pd.DataFrame:
    """A row a replicate, named by its program, with the ranks of the first and last element of every parameter."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        kind = ph.zoo.named(name.split()[0])
        flood = issubclass(kind, ph.zoo.Flood)
        options: dict[str, Any] = {"exposure": BANDS} if flood else {"select": "all"} if name == "mesf" else {}
        model, size = kind(**options), MANY if name == FAULTY or f"{name} with few sales" in CASES else FEW
        if name in BLOCKS:
            size, options = (400, 30, BLOCKS[name][0]), BLOCKS[name][1]
            model = kind(**options)
        cases = [flood_replicate(model, k) if flood else area_replicate(model, size, k) for k in range(replicates)]
        sampler: dict[str, Any] = {"chains": 1, "draws": DRAWS, "thin": 5, "adapt_delta": 0.95}
        if name == FAULTY:
            options["stan_file"] = faulty = Path(folder, "faulty.stan")
            faulty.write_text(kind().program.read_text().replace("target += log_det(", "target += 0 * log_det("))
            sampler |= {"iter_warmup": 200}
        fits = ph.fit_many(dict(enumerate(job for job, _ in cases)), model=kind(**options), **sampler)
    if fits.errors:
        raise RuntimeError(f"{len(fits.errors)} replicates of {name} failed: {next(iter(fits.errors.values()))}")

    def of(fit: ph.Fit, truth: dict[str, Any]) -> dict[str, int]:
        below = {key: (fit.posterior[key].to_numpy()[0] < value).sum(axis=0).ravel() for key, value in truth.items()}
        return {f"{key}[{k}]": counts[k] for key, counts in below.items() for k in (0, -1)[: len(counts)]}

    programs = [next(iter(fits[k].record.stan_source)) for k in range(replicates)]
    return pd.DataFrame([of(fits[k], truth) for k, (_, truth) in enumerate(cases)], index=programs)


def verdict(table: pd.DataFrame) -> dict[str, Any]:
    """Kolmogorov-Smirnov tests of each rank's location and of its spread, with Bonferroni's correction."""
    uniform = (table + np.random.default_rng(0).random(table.shape)) / (DRAWS + 1)
    p = uniform.apply(lambda u: min(stats.kstest(v, "uniform").pvalue for v in (u, np.abs(2 * u - 1))))
    inside = 100 * ((table >= 5) & (table <= 94)).to_numpy().mean()
    assert p.notna().all(), "Every replicate must have the same quantities."
    return {
        "programs": table.index.value_counts().to_dict(),
        "quantities": len(p),
        "worst": p.idxmin(),
        "adjusted p": min(1, float(2 * len(p) * p.min())),
        "90% coverage": round(float(inside), 1),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", default=CASES)
    parser.add_argument("--replicates", type=int, default=300)
    args = parser.parse_args()
    for name in args.models:
        print(name, verdict(ranks(name, args.replicates)), flush=True)
