"""From parcels and flood maps to money lost, on a simulated coast. No sale here is real.

The steps are those of the Mid-Atlantic sea-level study. For a real coast, read your own layers with
`ph.read` in place of the simulated ones.

    python scripts/flood_study.py
"""

import argparse
from pathlib import Path

import pyhedonic as ph

LEVELS = ["county", "tract", "block_group", "block"]
FORMULA = (
    "price_per_sqft ~ te(lon, lat, year, k={k}) + s(coast_km) + s(log(floor_area)) + s(log(lot_m2))"
    " + s(year_built) + re(year)"
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sales", type=int, default=6000, help="how many to simulate")
    parser.add_argument("--knots", type=int, default=4, help="along each margin of the space-time smooth")
    parser.add_argument("--out", type=Path, default=Path("flood-results"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    blocks = max(100, args.sales // 6)
    coast = ph.simulate.coast(sales=args.sales, counts=(8, blocks // 10 + 8, blocks // 4 + 8, blocks), seed=1)

    # Exposure of every parcel in every year, sold or not: the rings need them all.
    wet = ph.flood.exposure(
        coast.parcels.set_index("parcel"), coast.zones, by="year", boundaries=coast.boundaries,
        roads=coast.roads, coast=coast.shoreline,
    ).reset_index()  # fmt: skip
    bands = ["lot_wet", "road_wet", *(f"{level}_wet" for level in reversed(LEVELS))]
    houses = coast.properties[["parcel", "lon", "lat", "floor_area", "year_built"]].drop_duplicates("parcel")
    properties = wet.merge(houses, on="parcel")
    sales = properties.merge(coast.sales[["parcel", "year", "price_per_sqft"]], on=["parcel", "year"])

    # The study kept only matched sales. That is a check worth seeing, but the model can take every sale.
    covariates = ["coast_km", "floor_area", "lot_m2", "year"]
    matches = ph.flood.match(sales, flooded="lot_wet", exact="tract", nearest=covariates)
    print(matches)

    formula, options = FORMULA.format(k=args.knots), {"exposure": bands, "floor_area": "floor_area"}
    fit = ph.fit(ph.zoo.Flood(**options), formula, sales, area=LEVELS, seed=1)
    print(f"\n{fit}")
    print("\nIs there a discount?", ph.flood.evidence(fit), sep="\n")
    # `flood` admits only discounts. `flood_free` could also find a premium.
    free = ph.fit(ph.zoo.FloodFree(**options), formula, matches.sales, area=LEVELS, seed=1)
    print("\nflood_free on the matched sales", free.summary("gamma").round(3), sep="\n")

    print(
        f"\nRealised loss (simulated truth: {coast.truth['loss']:,.0f})",
        ph.summarize(ph.flood.losses(fit)["loss"]),
        sep="\n",
    )
    latest = properties[properties["year"] == properties["year"].max()]
    parts = ph.flood.lot_and_surroundings(fit, latest)
    print("\nAll parcels in the last year", ph.summarize(parts["loss"]), sep="\n")
    by_county = ph.flood.losses(fit, latest, by="county")
    print("\nThe same, by county", ph.summarize(by_county["discount"]), sep="\n")
    yearly = ph.flood.yearly_losses(fit, properties, property_id="parcel")
    print("\nLoss from each year's rise", ph.summarize(yearly["loss"]), sep="\n")

    pictures = {
        "matches": ph.plots.match_map(matches),
        "balance": ph.plots.balance(matches),
        "exposure": ph.plots.exposure(sales, bands),
        "smooths": ph.plots.smooths(fit),
        "surface": ph.plots.smooth_map(fit),
        "curves": ph.plots.flood_curves(fit, "F"),
        "band_discounts": ph.plots.flood_curves(fit),
        "discounts": ph.plots.discounts(fit),
        "lot_and_surroundings": ph.plots.counterfactuals(parts),
        "yearly": ph.plots.yearly_losses(yearly),
    }
    for name, picture in pictures.items():
        picture.figure.savefig(args.out / f"{name}.png")
    fit.save(args.out / "flood.nc")


if __name__ == "__main__":
    main()
