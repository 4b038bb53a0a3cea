"""The effects of areas, levels, periods and places that no sale informed. Each has its prior."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

from pyhedonic.arrays import Array
from pyhedonic.inputs import ids
from pyhedonic.inputs.fitted_smooths import PooledSmooth
from pyhedonic.inputs.pooled import Weights
from pyhedonic.inputs.terms import TermMatrix
from pyhedonic.regressions.base import Draws, Regression


@dataclass(frozen=True)
class Effects:
    """Some rows' weights on effects that have one variance in each draw. `names` are the same in any batch of rows."""

    weights: sparse.csr_array
    variance: Array
    names: Callable[[], list[str]]


def of_areas(paths: pd.DataFrame, new: Array, variance: Array) -> Effects:
    which, distinct = pd.MultiIndex.from_frame(paths[new]).factorize() if new.any() else (np.arange(0), [])
    weights = sparse.csr_array((np.ones(len(which)), (np.flatnonzero(new), which)), shape=(len(new), len(distinct)))

    def names() -> list[str]:
        return [repr((list(paths.columns), [ids.loose(ids.as_text(part)) for part in path])) for path in distinct]

    return Effects(weights, variance, names)


def of_smooth(regression: Regression, draws: Draws, smooth: PooledSmooth, own: Weights, prefix: str) -> list[Effects]:
    found = []
    for scale, entries in smooth.uninformed(own).items():
        keys, which = np.unique(entries.key, return_inverse=True)
        weights = sparse.csr_array((entries.weight, (entries.row, which)), shape=(own[0].shape[0], len(keys)))
        names = partial(lambda scale, keys: [f"{prefix}{scale} {key}" for key in keys], scale, keys)
        found.append(Effects(weights, draws["smooth_sd"][list(regression.scales).index(prefix + scale)] ** 2, names))
    return found


def of_terms(
    regression: Regression, draws: Draws, terms: TermMatrix, weights: dict[str, Weights], prefix: str = ""
) -> list[Effects]:
    return [
        own for smooth, _ in terms.pooled for own in of_smooth(regression, draws, smooth, weights[smooth.name], prefix)
    ]


def variance(effects: list[Effects]) -> Array:
    """By row and draw."""
    if not effects:
        return np.zeros((1, 1))
    return np.column_stack([e.weights.power(2).sum(axis=1) for e in effects]) @ np.array([e.variance for e in effects])


def drawn(effects: list[Effects], seed: int) -> Array:
    """By row and draw. An effect's draws depend only on the seed and its name."""
    total = np.zeros((1, 1))
    for own in (own for own in effects if own.weights.nnz):
        digests = (int.from_bytes(hashlib.blake2b(name.encode(), digest_size=16).digest()) for name in own.names())
        noise = np.array(
            [np.random.default_rng([seed, digest]).standard_normal(len(own.variance)) for digest in digests]
        )
        total = total + np.sqrt(own.variance) * (own.weights @ noise)
    return total
