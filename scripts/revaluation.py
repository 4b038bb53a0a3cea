"""A county's revaluation from end to end, on the bundled Lucas County sales. It writes its results to a folder."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import pyhedonic as ph

COLUMNS = ["living_area", "lot_size", "year_built", "beds", "baths", "half_baths", "garage_area", "stories", "wall"]
AS_OF = "1999-01-01"


def main(folder: Path, count: int | None = None) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    sales, _ = ph.datasets.lucas_county()
    sales = pd.DataFrame(sales[["price", "date", "lon", "lat", *COLUMNS]]).sample(count or len(sales), random_state=1)

    # 1. Hold some sales back, so that accuracy is measured on prices that the model never saw.
    held_back, used = sales[: len(sales) // 5], sales[len(sales) // 5 :]

    # 2. Fit. The coordinates are found, and the formula is written from the columns.
    fit = ph.valuation.fit(used, price="price", date="date", columns=COLUMNS, seed=1)
    print("\n".join(fit.describe()))

    # 3. Look at the sales that were set aside or that are hard to believe. Correct the records, and fit again.
    print(ph.valuation.screen(fit, 10)[["reason", "price", "expected", "date"]].to_string())

    # 4. Test it: accuracy, and the IAAO's ratio study.
    predicted = fit.predict(held_back)
    print(ph.accuracy.scores(held_back["price"], predicted).round(2))
    study = ph.accuracy.ratio_study(held_back["price"], predicted, by=held_back["stories"], trim=3)
    print(study[["n", "median_ratio", "median_ratio_lower", "median_ratio_upper", "cod", "cod_met"]].round(3))

    # 5. Value every parcel as of one date. Here the sold homes stand in for the parcels, and some lack their size.
    parcels = sales.drop(columns=["price", "date"])
    parcels["living_area"] = parcels["living_area"].mask(np.arange(len(parcels)) % 50 == 1)
    roll = ph.valuation.roll(fit, parcels, as_of=AS_OF)
    print(roll.head().round().to_string(), roll["status"].value_counts().head(), sep="\n")
    ph.write(parcels.join(roll), folder / "roll.csv")

    # 6. The market: its index, and each sale's price as of the valuation date.
    ph.plots.price_index(ph.valuation.index(fit)).figure.savefig(folder / "index.png")
    print(ph.valuation.adjust(fit, held_back.head(), as_of=AS_OF).round(2))

    # 7. An appeal: why has this home its value, and what did like homes fetch?
    home = parcels.iloc[0]
    parts = ph.valuation.explain(fit, home, as_of=AS_OF)
    print(parts.round(3).to_string())
    ph.plots.explanation(parts, "$").figure.savefig(folder / "explanation.png")
    print(ph.valuation.comparables(fit, home, as_of=AS_OF).to_string(float_format="{:.2f}".format))

    # 8. The report for the board, and a model to hand over that holds no sale.
    ph.valuation.report(fit, folder / "report.html", holdout=held_back, parcels=parcels, as_of=AS_OF, currency="$")
    fit.save(folder / "model.nc", sales=False)
    print(ph.valuation.roll(ph.load(folder / "model.nc"), parcels, as_of=AS_OF).head().round().to_string())


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "revaluation"))
