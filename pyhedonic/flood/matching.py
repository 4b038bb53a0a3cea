"""Pairing flooded sales with dry ones that are like them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from pyhedonic.arrays import Array
from pyhedonic.errors import InputError
from pyhedonic.inputs import columns

# Past this many possible pairs in a stratum, each sale is offered only its nearest few.
_ALL_PAIRS, _NEAREST = 25_000_000, 100


@dataclass(frozen=True, repr=False)
class Matches:
    """`sales` are the matched rows, each once, and `flooded` marks the wet ones.

    `pairs` has their index labels and their distance.
    `unmatched` holds the flooded sales left without a partner. `balance` has each covariate's mean among
    flooded and dry sales, and their difference in sds of the flooded sales, before and after.
    """

    sales: pd.DataFrame
    flooded: Array
    pairs: pd.DataFrame
    unmatched: pd.DataFrame
    balance: pd.DataFrame

    def __repr__(self) -> str:
        counts = f"{len(self.pairs):,} flooded sales matched, {len(self.unmatched):,} unmatched"
        return f"{counts}; {len(self.sales):,} sales kept\n{self.balance.round(3).to_string()}"


def _strata(sales: pd.DataFrame, names: str | Sequence[str]) -> Array:
    keys = columns.complete(sales, columns.names(names), "sales")
    return (
        keys.groupby(columns.names(names), observed=True).ngroup().to_numpy()
        if len(keys.columns)
        else np.zeros(len(sales), int)
    )


def _is_flooded(sales: pd.DataFrame, flooded: str) -> Array:
    return columns.shares(sales, [flooded], "sales")[:, 0] > 0


def _pair(wet: Array, dry: Array, replace: bool) -> tuple[Array, Array]:
    if replace:
        return np.arange(len(wet)), KDTree(dry).query(wet)[1]
    if len(wet) * len(dry) <= _ALL_PAIRS:
        return linear_sum_assignment(cdist(wet, dry))
    count = min(_NEAREST, len(dry))
    distance, nearest = KDTree(dry).query(wet, k=list(range(1, count + 1)))
    # Each flooded sale also has a costly partner of its own, which stands for no match.
    cost = np.c_[distance + 1, np.full(len(wet), 10 * (distance.max() + 1))]
    partner = np.c_[nearest, len(dry) + np.arange(len(wet))]
    graph = sparse.csr_array((cost.ravel(), partner.ravel(), np.arange(len(wet) + 1) * (count + 1)))
    a, b = min_weight_full_bipartite_matching(graph)
    return a[b < len(dry)], b[b < len(dry)]


def match(
    sales: pd.DataFrame,
    *,
    flooded: str,
    exact: str | Sequence[str],
    nearest: Sequence[str],
    replace: bool = False,
) -> Matches:
    """Pair each sale whose `flooded` share is above 0 with a dry one.

    Partners agree on the `exact` columns, such as the tract, and are near on the `nearest` ones, each in
    units of its sd. The pairing minimises the total distance, and uses a dry sale once unless `replace`.
    """
    wet, names = _is_flooded(sales, flooded), columns.names(nearest)
    if wet.all() or not wet.any() or not names:
        raise InputError(f"Matching needs columns to be `nearest` on, and both flooded and dry sales in {flooded!r}.")
    values = columns.numbers(sales, names, "sales")
    scaled = values / np.where(values.std(axis=0) > 0, values.std(axis=0), 1)
    stratum = _strata(sales, exact)
    order = np.lexsort((*values.T, stratum))  # so that ties do not depend on the order of the rows
    found = [np.empty((2, 0), dtype=int)]
    for members in np.split(order, np.flatnonzero(np.diff(stratum[order])) + 1):
        ours, theirs = members[wet[members]], members[~wet[members]]
        if len(ours) and len(theirs):
            a, b = _pair(scaled[ours], scaled[theirs], replace)
            found.append(np.array([ours[a], theirs[b]]))
    a, b = np.hstack(found)
    if not len(a):
        raise InputError(f"No flooded sale shares its {columns.names(exact)} with a dry one. Match on larger areas.")

    spread = values[wet].std(axis=0, ddof=min(1, wet.sum() - 1))
    balance: dict[str, Array] = {}
    for when, (first, second) in {"before": (wet, ~wet), "after": (a, b)}.items():
        means = values[first].mean(axis=0), values[second].mean(axis=0)
        gap = (means[0] - means[1]) / np.where(spread > 0, spread, np.nan)
        balance |= {f"flooded_{when}": means[0], f"dry_{when}": means[1], f"difference_{when}": gap}
    distance = np.linalg.norm(scaled[a] - scaled[b], axis=1)
    pairs = pd.DataFrame({"flooded": sales.index[a], "dry": sales.index[b], "distance": distance})
    left_out = np.setdiff1d(np.flatnonzero(wet), a)
    kept = np.union1d(a, b)
    return Matches(sales.iloc[kept], wet[kept], pairs, sales.iloc[left_out], pd.DataFrame(balance, index=names))


def subsample(
    sales: pd.DataFrame, *, flooded: str, strata: str | Sequence[str], most: int = 25, seed: int = 0
) -> pd.DataFrame:
    """At most `most` random sales for each stratum and flood status. The models here need no such cut."""
    group = 2 * _strata(sales, strata) + _is_flooded(sales, flooded)
    rank = pd.Series(np.random.default_rng(seed).random(len(sales))).groupby(group).rank()
    return sales[(rank <= most).to_numpy()]
