"""Does an eigenvector filter improve on a multilevel model? The analysis of the Fairfax County study.

That study's sales are not public. This runs its steps on the bundled Lucas County sales, or on yours,
and replicates none of its numbers.

    python scripts/fairfax.py
    python scripts/fairfax.py --sales sales.csv --areas areas.gpkg --area tract --year 2016 --formula "..."
"""

import argparse
from pathlib import Path

import pandas as pd

import pyhedonic as ph

FORMULA = (
    "log(price) ~ log(living_area) + log(lot_size) + age + beds + baths + half_baths + season + amenity_km"
    " | north_km + east_km"
)
# Stands in for the study's schools and malls: the University of Toledo's main campus.
CAMPUS = pd.DataFrame({"lon": [-83.614], "lat": [41.658]})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sales", help="with `price`, `date`, and the area's id or coordinates")
    parser.add_argument("--areas", help="polygons with the area terms")
    parser.add_argument("--area", default="cell", help="the column of area ids")
    parser.add_argument("--amenities", help="places from which to make `amenity_km`")
    parser.add_argument("--house", help="the column of house ids, to keep each one's latest sale of a year")
    parser.add_argument("--formula", default=FORMULA)
    parser.add_argument("--year", type=int, default=1996, help="the year to fit; the next is predicted")
    parser.add_argument("--out", type=Path, default=Path("fairfax-results"))
    args = parser.parse_args()
    if bool(args.sales) != bool(args.areas):
        parser.error("give both --sales and --areas, or neither")
    args.out.mkdir(parents=True, exist_ok=True)

    if args.sales:
        sales = ph.read(args.sales, ids=args.area, columns=["price", "date"])
        areas = ph.read(args.areas, ids=args.area)
    else:
        sales, areas = ph.datasets.lucas_county()
    sales["year"], sales["season"] = sales["date"].dt.year, ph.prepare.season(sales["date"])
    if args.amenities or not args.sales:
        amenities = ph.read(args.amenities) if args.amenities else CAMPUS
        sales["amenity_km"] = ph.prepare.distance_to_nearest(sales, amenities) / 1000
    if args.house:
        sales = sales.sort_values("date", kind="stable").drop_duplicates([args.house, "year"], keep="last")
    this_year, next_year = (sales[sales["year"] == year] for year in (args.year, args.year + 1))

    models = ("hedonic", "multilevel", "mesf")
    fits = {model: ph.fit(model, args.formula, this_year, areas, area=args.area, seed=1) for model in models}
    print(*fits["mesf"].describe(), sep="\n")
    print("\nThe data", ph.tables.descriptives(fits["mesf"]).round(2), sep="\n")
    print("\nREML estimates", ph.tables.journal(fits, "reml").to_string(), sep="\n")
    print("\nVariance inflation", ph.tables.vif(fits["hedonic"]).round(2), sep="\n")
    print("\nLikelihood-ratio tests", ph.tables.likelihood_ratio(fits), sep="\n")
    # The filter should take the map pattern out of u.
    print("\nMoran's I", pd.concat({model: ph.tables.moran(fit) for model, fit in fits.items()}), sep="\n")
    print(
        "\nAnderson-Darling",
        pd.concat({model: ph.tables.normality(fit) for model, fit in fits.items()}),
        sep="\n",
    )

    scores = {model: ph.accuracy.scores(next_year["price"], fit.predict(next_year)) for model, fit in fits.items()}
    print(f"\nFit {args.year}, predict {args.year + 1}", pd.concat(scores).round(3).to_string(), sep="\n")

    pictures = {
        "distribution": ph.plots.distribution(this_year, "price", log=True),
        "prices": ph.plots.area_map(fits["mesf"], "mean_price"),
        "u_multilevel": ph.plots.area_map(fits["multilevel"], "u"),
        "u_mesf": ph.plots.area_map(fits["mesf"], "u"),
        "filter": ph.plots.area_map(fits["mesf"], "filter"),
        "next_year": ph.plots.observed_against_predicted(fits["mesf"], next_year),
    }
    for name, picture in pictures.items():
        picture.figure.savefig(args.out / f"{name}.png")


if __name__ == "__main__":
    main()
