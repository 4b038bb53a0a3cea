"""The flood model on a simulated coast: at the Mid-Atlantic study's size, beside the textbook program, and fooled."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from common import LEVELS, Case, checks, parser, peak_gb, show, timed

import pyhedonic as ph

FORMULA = (
    "price_per_sqft ~ te(lon, lat, year) + s(coast_km) + s(log(floor_area)) + s(log(lot_m2)) + s(year_built) + re(year)"
)


def setting(formula: str, **size: Any) -> tuple[ph.simulate.Coast, Case, dict[str, Any]]:
    coast, seconds = timed(lambda: ph.simulate.coast(seed=1, **size))
    show("simulation, with exposure from maps", {"parcel-years": len(coast.properties), "seconds": seconds})
    return (
        coast,
        Case(formula, coast.sales, None, LEVELS),
        {"exposure": coast.bands, "floor_area": "floor_area"},
    )


def full_size() -> None:
    coast, case, options = setting(FORMULA, sales=45_000, counts=(22, 339, 787, 7426), years=range(2005, 2018))
    fit, seconds = case.fit(ph.zoo.Flood(**options))
    show("45,000 sales", {"seconds": seconds, "peak GB": peak_gb()} | checks(fit) | fit.record.seconds)
    print(fit.summary("gamma").assign(truth=list(coast.truth["gamma"].values())).round(3))
    asks = {
        "dic": fit.dic,
        "loo": fit.loo,
        "losses": lambda: ph.flood.losses(fit),
        "matching": lambda: ph.flood.match(
            coast.sales, flooded="lot_wet", exact="tract", nearest=["coast_km", "lot_m2", "year"]
        ),
    }
    show("seconds", {name: timed(ask)[1] for name, ask in asks.items()})
    # Copies of the last year's parcels, in blocks of their own that the fit never saw.
    latest = coast.properties[coast.properties["year"] == 2017]
    many = pd.concat([latest.assign(block=latest["block"] + 10_000 * k) for k in range(34)], ignore_index=True)
    rings = timed(lambda: ph.flood.rings(many, share="lot_wet", area="lot_m2", levels=LEVELS))[1]
    losses = timed(lambda: ph.flood.losses(fit, many, by="county"))[1]
    show(f"{len(many):,} properties", {"rings": rings, "losses": losses, "peak GB": peak_gb()})


def seeds() -> None:
    _, case, options = setting(FORMULA, sales=45_000, counts=(22, 339, 787, 7426), years=range(2005, 2018))
    for seed in (77, 1, 2, 3, 4):
        fit, seconds = timed(partial(ph.fit, ph.zoo.Flood(**options), FORMULA, case.sales, area=LEVELS, seed=seed))
        show(f"seed {seed}", {"seconds": seconds} | checks(fit))


def fooled(replicates: int = 40) -> None:
    """The share of fits that give an estimate, with the exposures shuffled over the sales and as they are."""
    bands, found = ["lot_wet", "road_wet"], []
    for seed in range(replicates):
        sales = ph.simulate.coast(sales=1000, counts=(3, 8, 20, 100), gamma=0.2, seed=seed).sales
        mixed = sales.assign(**dict(sales[bands].sample(frac=1, random_state=seed).set_axis(sales.index)))
        response = "log(price_per_sqft)" if seed % 2 else "price_per_sqft"
        formula = f"{response} ~ s(coast_km, k=5) + log(floor_area) + C(year)"
        for name, table in {"shuffled": mixed, "true": sales}.items():
            short = {"chains": 1, "draws": 500, "thin": 1}  # with no rerun; the factors use no more draws than these
            fit = ph.fit(ph.zoo.Flood(exposure=bands), formula, table, area=LEVELS[1:], seed=seed, **short)
            total = bool(ph.flood.losses(fit)["supported"])
            found.append({"exposure": name, **ph.flood.evidence(fit)["supported"], "total": total})
    print(pd.DataFrame(found).groupby("exposure").sum(), f"of {replicates}")


def against_textbook() -> None:
    formula = "price_per_sqft ~ s(coast_km) + s(log(floor_area)) + re(year)"
    _, case, options = setting(formula, sales=3000, counts=(8, 30, 80, 500))
    ours, seconds = case.fit(ph.zoo.Flood(**options))
    textbook = ph.zoo.Flood(stan_file=ph.zoo.textbook("flood"), **options)
    theirs, _ = case.fit(textbook, data={"keep_log_lik": 0}, chains=2, iter_warmup=300, draws=500)
    rates = np.array([ours.diagnostics.ess / seconds, theirs.diagnostics.ess / theirs.record.seconds["sample"]])
    show("3,000 sales", {"seconds": seconds, "ess/s": rates[0]} | checks(ours))
    show(
        "  textbook",
        {"seconds": theirs.record.seconds["sample"], "ess/s": rates[1], "ratio": rates[0] / rates[1]} | checks(theirs),
    )


if __name__ == "__main__":
    options = parser(__doc__)
    parts = {"full-size": full_size, "seeds": seeds, "fooled": fooled, "textbook": against_textbook}
    options.add_argument("part", choices=parts)
    parts[options.parse_args().part]()
