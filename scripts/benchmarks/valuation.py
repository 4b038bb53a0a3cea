"""The time and memory of a revaluation, and Laplace beside HMC.

A large market is made from a real one. Its homes are drawn with replacement and moved by about 300 m, and their prices
are drawn from a fit to the real sales.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import parser, peak_gb, show, timed
from trees import COLUMNS

import pyhedonic as ph


def fitted(sales: pd.DataFrame, **options: object) -> tuple[ph.Fit, float]:
    columns = [name for name in COLUMNS if name in sales]
    return timed(lambda: ph.valuation.fit(sales, price="price", date="date", columns=columns, seed=1, **options))


def homes(sales: pd.DataFrame, count: int) -> pd.DataFrame:
    rows = sales.sample(count, replace=True, random_state=count, ignore_index=True)
    rows[["lon", "lat"]] += np.random.default_rng(count).normal(0, 0.003, (count, 2))
    return rows


def at_size(sales: pd.DataFrame, truth: ph.Fit, count: int, parcels: int, folder: Path) -> None:
    market = homes(sales, count)
    market["price"] = truth.predict_draws(market, seed=1, thin=10**6)[0, 0].to_numpy()
    fit, seconds = fitted(market)
    row = {"effects": fit.posterior.sizes["basis"], "fit": seconds, "GB": peak_gb()}
    row |= {"index": timed(lambda: ph.valuation.index(fit))[1], "screen": timed(lambda: ph.valuation.screen(fit))[1]}
    roll = homes(sales, parcels)
    roll["year_built"] = roll["year_built"].mask(np.arange(parcels) % 20 == 0)
    row |= {f"roll of {parcels:,}, 5% with a gap": timed(lambda: ph.valuation.roll(fit, roll))[1], "then GB": peak_gb()}
    row |= {
        name: timed(lambda n=name: getattr(ph.valuation, n)(fit, roll.iloc[1]))[1]
        for name in ("explain", "comparables")
    }
    show(f"{count:,} sales", row)
    fit.save(folder / "fit.nc")
    ph.write(roll, folder / "parcels.csv")


def against_hmc(sales: pd.DataFrame, count: int) -> None:
    shuffled = sales.sample(frac=1, random_state=1)
    (quick, seconds), (exact, slow) = (fitted(shuffled[:count], method=method) for method in ("laplace", "hmc"))
    ours, theirs = (np.log(fit.predict(shuffled[-3000:])[["median", "lower", "upper"]]) for fit in (quick, exact))
    gap, widths = (
        100 * (ours - theirs)["median"].abs(),
        (ours["upper"] - ours["lower"]) / (theirs["upper"] - theirs["lower"]),
    )
    row = {"seconds": seconds, "HMC": slow, "passed": exact.diagnostics.ok, "ess": exact.diagnostics.least_ess}
    row |= {"gap in percent": gap.median(), "95th percentile": gap.quantile(0.95)}
    show(f"{count:,} sales", row | {"widths": widths.quantile([0.05, 0.5, 0.95]).round(3).tolist()})


def against_repeat_sales(sales: pd.DataFrame) -> None:
    """Bailey, Muth and Nourse's index by quarter, by median regression: many quick resales follow a renovation."""
    from statsmodels.api import QuantReg

    ordered = sales.sort_values("date").assign(quarter=sales["date"].dt.to_period("Q"), y=np.log(sales["price"]))
    values = pd.get_dummies(ordered["quarter"], dtype=float).assign(y=ordered["y"])
    pairs = values.groupby(ordered["property_id"]).diff().dropna()
    ours = ph.valuation.index(fitted(sales)[0], every="quarter")
    for name, extra in {"resales": {}, "with a premium for a resale": {"premium": 1.0}}.items():
        found = QuantReg(pairs["y"], pairs.iloc[:, 1:-1].assign(**extra)).fit()
        ends = 100 * np.exp(found.conf_int(0.1).assign(median=found.params))
        print(f"{len(pairs)} {name}", ends.round(1), sep="\n")
    print(ours.round(1))


if __name__ == "__main__":
    options = parser(__doc__, real_data=True)
    options.add_argument("--sales", type=int, nargs="*", default=[35_000, 250_000])
    options.add_argument("--parcels", type=int, default=1_000_000)
    options.add_argument("--hmc", type=int, help="compare with HMC on this many sales")
    options.add_argument(
        "--keep", type=Path, help="a folder for the last fit and its parcels, to time the command line"
    )
    options.add_argument("--resales", action="store_true", help="compare the index with a repeat-sales one")
    args = options.parse_args()
    for source in args.folders:
        real = ph.read(source / "sales.csv.gz", ids=["block_group", "tract"])
        if args.hmc or args.resales:
            against_hmc(real, args.hmc) if args.hmc else against_repeat_sales(real)
            continue
        model, taken = fitted(real)
        show(f"{source.name}, {len(real):,} sales", {"fit": taken})
        for size in args.sales:
            with tempfile.TemporaryDirectory() as scratch:
                at_size(
                    real, model, size, args.parcels if size == max(args.sales) else size, args.keep or Path(scratch)
                )
