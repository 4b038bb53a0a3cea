"""ph.valuation.fit beside a fair LightGBM, on a random fifth of the sales and on the last period.

LightGBM gets the same columns, the date, and the coordinates both straight and turned by 45 degrees. It fits the log
price less a straight market trend, with Huber loss and early stopping. Its intervals are conformalised quantile models.
`--choose` uses the splits on which the recipe was chosen: another fifth, and the period before the last.
"""

from collections.abc import Iterator
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from common import parser, show, timed

import pyhedonic as ph

# Whichever of these a market has. An assessed value would give the price away.
COLUMNS = [
    "living_area", "gross_sqft", "lot_size", "lot_sqft", "year_built", "age", "beds", "baths", "half_baths", "rooms",
    "stories", "floors", "wall", "garage", "garage_area", "frontage", "depth", "waterfront", "view", "condition",
    "grade", "basement_area", "year_renovated", "families", "coast_dist_m",
]  # fmt: skip
SETTINGS = {"num_leaves": 40, "feature_fraction": 0.5, "learning_rate": 0.03, "verbose": -1, "seed": 1}


def splits(folder: Path, choose: bool) -> Iterator[tuple[str, pd.DataFrame, pd.DataFrame]]:
    sales = ph.read(folder / "sales.csv.gz", ids=["block_group", "tract"])
    fifth = np.random.default_rng(1).permutation(len(sales)) % 5 == choose
    yield "a random fifth", sales[~fifth], sales[fifth]
    last = sales["date"].max()
    months = 12 if last - sales["date"].min() > pd.Timedelta(days=1000) else 3
    back = (last.year - sales["date"].dt.year) * 12 + (12 if months == 12 else last.month) - sales["date"].dt.month
    yield "ahead", sales[back // months > choose], sales[back // months == choose]


def boosted(train: pd.DataFrame, test: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    both = pd.concat([train, test])
    east, days = both["lon"] * np.cos(np.radians(both["lat"].mean())), (both["date"] - both["date"].min()).dt.days
    X = both[columns].assign(days=days, east=east, north=both["lat"], up=east + both["lat"], down=east - both["lat"])
    X = X.astype(dict.fromkeys(X.columns.difference(X.select_dtypes("number").columns), "category"))
    trend = np.polyval(np.polyfit(days[: len(train)], np.log(train["price"]), 1), days)
    y, new = np.log(train["price"]) - trend[: len(train)], X[len(train) :]
    X, spare = X[: len(train)], np.random.default_rng(1).random(len(train)) < 0.15

    def fitted(**loss: object) -> lightgbm.Booster:
        data, check = (lightgbm.Dataset(X[rows], y[rows]) for rows in (~spare, spare))
        return lightgbm.train(
            SETTINGS | loss, data, 6000, [check], callbacks=[lightgbm.early_stopping(100, verbose=False)]
        )

    huber = {"objective": "huber", "alpha": 0.1}
    median = lightgbm.train(SETTINGS | huber, lightgbm.Dataset(X, y), fitted(**huber).best_iteration).predict(new)
    low, high = (fitted(objective="quantile", alpha=share) for share in (0.05, 0.95))
    margin = np.quantile(np.maximum(low.predict(X[spare]) - y[spare], y[spare] - high.predict(X[spare])), 0.9)
    ends = {"median": median, "lower": low.predict(new) - margin, "upper": high.predict(new) + margin}
    return np.exp(pd.DataFrame(ends, test.index).add(trend[len(train) :], axis=0))


def scored(test: pd.DataFrame, predicted: pd.DataFrame) -> dict[str, float]:
    table = ph.accuracy.scores(test["price"], predicted, by=pd.qcut(predicted["median"], 5, labels=False))
    fifths = {"least coverage of a fifth": table["coverage"][1:].min(), "most": table["coverage"][1:].max()}
    return table.loc["all", ["median_ape", "rmse_log", "interval_score", "coverage"]].to_dict() | fifths


if __name__ == "__main__":
    options = parser(__doc__, real_data=True)
    options.add_argument("--choose", action="store_true")
    args, ratios = options.parse_args(), []
    for folder in args.folders:
        for name, train, test in splits(folder, args.choose):
            columns = [column for column in COLUMNS if column in train]
            fit, seconds = timed(
                lambda t=train, c=columns: ph.valuation.fit(t, price="price", date="date", columns=c, seed=1)
            )
            ours, theirs = scored(test, fit.predict(test)), scored(test, boosted(train, test, columns))
            show(f"{folder.name}, {name}", ours | {"seconds": seconds})
            show("  LightGBM", theirs)
            ratios.append(
                {measure: ours[measure] / theirs[measure] for measure in ("median_ape", "rmse_log", "interval_score")}
            )
    show("ours over LightGBM, on average", pd.DataFrame(ratios).mean().to_dict())
