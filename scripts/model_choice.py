"""How often each criterion picks the true model among hsar, hslx and hsdm, at the Dijon study's size.

The scales are that study's. Its lagged terms were weak, so stronger ones are tried too.

    python scripts/model_choice.py --replicates 30
"""

import argparse
import warnings
from functools import partial

import loky
import pandas as pd

import pyhedonic as ph

MODELS = ("hsar", "hslx", "hsdm")
# Effects of one sd of each area term, and of its lag.
GAMMA = [-0.077, -0.069, -0.066, 0.063, -0.026]
THETA = {"weak lags": [0.127, 0.014, 0.024, -0.017, 0.011], "strong lags": [0.2, -0.15, 0.15, -0.15, 0.1]}


def picks(true_model: str, lags: str, seed: int) -> dict[str, str]:
    truth = {"sigma": 0.39, "tau": 0.114, "gamma": GAMMA}
    truth |= ({} if true_model == "hslx" else {"rho": 0.5}) | ({} if true_model == "hsar" else {"theta": THETA[lags]})
    market = ph.simulate.market(true_model, sales=6566, areas=66, area_terms=5, seed=seed, **truth)
    fits = {m: ph.fit(m, market.formula, market.sales, market.areas, area="area", seed=seed, draws=500) for m in MODELS}
    by_sale = ph.compare(fits)
    chosen = {kind: by_sale[f"dic_{kind}"].idxmin() for kind in ("conditional", "complete", "marginal")}
    return chosen | {"loo by sale": by_sale.index[0], "loo by area": ph.compare(fits, by="area").index[0]}


def shares(replicates: int) -> pd.DataFrame:
    """The percent of replicates in which each criterion picked the truth."""
    cases = [("hsar", "no lags"), *((model, lags) for model in MODELS[1:] for lags in THETA)]
    # The comparisons cost as much as the fits, so whole replicates are shared out.
    one_core = {"PYHEDONIC_CORES": "1", "OMP_NUM_THREADS": "1"}
    with loky.ProcessPoolExecutor(initializer=warnings.simplefilter, initargs=["ignore"], env=one_core) as pool:
        found = {case: pd.DataFrame(pool.map(partial(picks, *case), range(replicates))) for case in cases}
    return pd.DataFrame({case: 100 * (table == case[0]).mean() for case, table in found.items()}).T


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--replicates", type=int, default=30)
    print(shares(parser.parse_args().replicates).round().to_string())
