"""Are neighbourhood spillovers global, local or both? The analysis of the Dijon Metropole study.

That study's notarial sales are not public. This runs its steps on the bundled Lucas County sales, or on
yours, and replicates none of its numbers.

    python scripts/dijon.py
    python scripts/dijon.py --sales sales.csv --areas areas.gpkg --area iris --formula "..."
"""

import argparse
from pathlib import Path

import pyhedonic as ph

FORMULA = "log(price) ~ log(living_area) + age + C(stories) + C(year) + C(month) | downtown_km + north_km"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sales", help="with the formula's columns, and the area's id or coordinates")
    parser.add_argument("--areas", help="polygons with the area terms")
    parser.add_argument("--area", default="cell", help="the column of area ids")
    parser.add_argument("--formula", default=FORMULA)
    parser.add_argument("--dissolve", help="a column of the areas and sales by which to merge small areas first")
    parser.add_argument("--out", type=Path, default=Path("dijon-results"))
    args = parser.parse_args()
    if bool(args.sales) != bool(args.areas):
        parser.error("give both --sales and --areas, or neither")
    args.out.mkdir(parents=True, exist_ok=True)

    area = args.area
    if args.sales:
        sales, areas = ph.read(args.sales, ids=area), ph.read(args.areas, ids=area)
    else:
        sales, areas = ph.datasets.lucas_county()
    if "date" in sales and "month" not in sales:
        sales["month"] = sales["date"].dt.month
    if args.dissolve:  # the study merged 121 census areas into 66 neighbourhoods
        area = args.dissolve
        areas = areas.dissolve(area, aggfunc="mean", numeric_only=True)

    # Spillovers through the neighbours' quality (hsar), through their traits (hslx), or through both (hsdm).
    fits = {model: ph.fit(model, args.formula, sales, areas, area=area, seed=1) for model in ("hsar", "hsdm", "hslx")}
    print("Are mean prices clustered?", ph.tables.moran(fits["hsar"]).loc[["mean_price"]], sep="\n")
    described, estimates = ph.tables.descriptives(fits["hsar"]), ph.tables.journal(fits)
    print("\nThe data", described.round(3), "\nEstimates", estimates.to_string(), sep="\n")
    for model, fit in fits.items():
        print(f"\n{model}: {fit.diagnostics}\nImpacts", ph.summarize(fit.impacts()).round(4), sep="\n")
    comparison = ph.compare(fits)
    print("\nComparison", comparison.T.round(1), sep="\n")

    # Does the ranking survive other ideas of who is a neighbour?
    by_weights = ph.tables.dic_by_weights(args.formula, sales, areas, area=area, seed=1)
    print("\nDIC by weights", by_weights.round(1).to_string(), sep="\n")

    ph.plots.area_map(fits["hsar"], "mean_price").figure.savefig(args.out / "prices.png")
    ph.plots.cluster_map(fits["hsar"]).figure.savefig(args.out / "clusters.png")
    ph.plots.impacts(fits).savefig(args.out / "impacts.png")
    ph.plots.comparison(comparison).savefig(args.out / "comparison.png")
    ph.write(described, args.out / "descriptives.tex")
    ph.write(estimates, args.out / "estimates.tex")
    ph.write(by_weights, args.out / "dic_by_weights.csv")


if __name__ == "__main__":
    main()
