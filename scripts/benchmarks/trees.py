"""Next-year accuracy beside tuned LightGBM, and interval coverage on a random hold-out.

Both get the same sale columns and the coordinates; the areas are the block groups around those.
`--choose` scores the candidate specifications a year earlier; the first had the best sum of ranks there.
"""

from itertools import product

import lightgbm
import numpy as np
import pandas as pd
from common import Case, parser, real, show

import pyhedonic as ph

COLUMNS = ["living_area", "lot_size", "age", "beds", "baths", "half_baths", "lon", "lat"]
HOUSE = "s(log(living_area)) + s(log(lot_size)) + s(age) + {counts}"
CANDIDATES = [
    f"log(price) ~ {HOUSE} + s(lon, lat, k=60)",
    f"log(price) ~ {HOUSE}",
    "log(price) ~ te(log(living_area), age) + s(log(lot_size)) + {counts}",
]


def boosted(train: pd.DataFrame, test: pd.DataFrame) -> np.ndarray:
    """Leaves, leaf size, column share and rounds by five-fold cross-validation of the squared log error."""
    names, results = [name for name in COLUMNS if name in train], []
    data = lightgbm.Dataset(train[names], np.log(train["price"]), params={"feature_pre_filter": False})
    for leaves, least, share in product((7, 15, 31, 63), (10, 30), (0.6, 1.0)):
        settings = {
            "num_leaves": leaves,
            "min_data_in_leaf": least,
            "feature_fraction": share,
            "learning_rate": 0.04,
        }
        settings |= {"objective": "regression", "verbose": -1, "seed": 1}
        stop = lightgbm.early_stopping(50, verbose=False)
        errors = lightgbm.cv(settings, data, 3000, stratified=False, callbacks=[stop])["valid l2-mean"]
        results.append((min(errors), len(errors), settings))
    _, rounds, settings = min(results, key=lambda result: result[0])
    return np.exp(lightgbm.train(settings, data, rounds).predict(test[names]))


def ours(formula: str, case: Case, train: pd.DataFrame, test: pd.DataFrame) -> dict[str, float]:
    formula = formula.format(counts=" + ".join(name for name in ("beds", "baths", "half_baths") if name in train))
    fit, seconds = Case(formula, train, case.areas, case.area).fit("hsar_robust")
    return scored(test, fit.predict(test)) | {"seconds": seconds, "passed": fit.diagnostics.ok}


def scored(test: pd.DataFrame, predicted: object) -> dict[str, float]:
    return ph.accuracy.scores(test["price"], predicted).loc["all"].filter(regex="median_ape|rmse|cover").to_dict()


if __name__ == "__main__":
    options = parser(__doc__, real_data=True)
    options.add_argument("--choose", action="store_true")
    args = options.parse_args()
    for folder in args.folders:
        case = real(folder)
        sales = case.sales.assign(age=case.sales["year"] - case.sales["year_built"])
        year = min(sales["year"].min() + 3, sales["year"].max() - 1) - args.choose
        train, test = sales[sales["year"] == year], sales[sales["year"] == year + 1]
        print(f"{folder.name}: fit {year}, predict {year + 1}")
        show("  LightGBM", scored(test, boosted(train, test)))
        for formula in CANDIDATES if args.choose else CANDIDATES[:1]:
            show(f"  {formula}", ours(formula, case, train, test))
        if not args.choose:
            both = pd.concat([train, test])
            held_out = np.random.default_rng(1).random(len(both)) < 0.4
            show(
                f"  {held_out.sum():,} random sales of both years",
                ours(CANDIDATES[0] + " + C(year)", case, both[~held_out], both[held_out]),
            )
