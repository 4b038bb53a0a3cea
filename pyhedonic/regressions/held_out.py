"""log p(sale | the other sales), with whichever effect rests most on that sale integrated out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from pyhedonic.arrays import Array, blocks, run_starts
from pyhedonic.regressions.base import Draws, Regression

_MOST_SALES = 2000  # of an effect that is integrated out


@dataclass(frozen=True)
class Grouping:
    """Effects of which each sale has one: its `unit`, times a `weight`.

    `prior` gives some units' mean and variance, given the other effects, with the mean measured from the draw. An
    effect is left as drawn for a sale that has under the `least` share in it.
    """

    unit: Array
    weight: Array
    typical_variance: Array
    prior: Callable[[Array], tuple[Array, Array]]
    least: float

    def leverage(self, precision: Array) -> Array:
        information = self.typical_variance[self.unit] * self.weight**2 * precision
        small = np.bincount(self.unit)[self.unit] <= _MOST_SALES
        share = information / (1 + np.bincount(self.unit, information)[self.unit])
        return np.where(small & (share > self.least), share, 0)


def of_terms(regression: Regression, draws: Draws) -> Iterator[Grouping]:
    """Those of each `re`."""
    X = regression.design.X
    for smooth, x in X.pooled:
        if smooth.state["kind"] == "levels":
            columns, effects = smooth.sparse_basis(x), draws["coef"][X.spans[X.position_of(smooth.name)]]
            variance = draws["smooth_sd"][list(regression.scales).index(smooth.name)] ** 2
            unit, weight = np.zeros(len(x), dtype=int), np.zeros(len(x))
            rows = np.diff(columns.indptr) > 0
            unit[rows], weight[rows] = columns.indices, columns.data
            prior = partial(lambda effects, variance, units: (-effects[units], variance[None]), effects, variance)
            yield Grouping(unit, weight, np.full(len(effects), np.median(variance)), prior, 0.15)


def choices(regression: Regression, draws: Draws, groupings: list[Grouping]) -> Array:
    """For each sale, which grouping to integrate, or -1."""
    means = {name: values.mean(axis=-1, keepdims=True) for name, values in draws.items()}
    pieces = blocks(count := len(regression.design.y), regression.design.noise.dense.width + 32)
    sigma = [np.broadcast_to(regression.at(means, rows)["sigma"], (rows.stop - rows.start, 1)) for rows in pieces]
    precision = np.concatenate(sigma)[:, 0] ** -2
    return np.argmax([np.zeros(count), *(grouping.leverage(precision) for grouping in groupings)], axis=0) - 1


def jobs(
    regression: Regression, draws: Draws, groupings: list[Grouping], integrate: Callable[..., Array], cells: int
) -> Iterator[Callable[[], tuple[Array, Array]]]:
    """`integrate` takes residuals, weights, each row's unit, their priors and the rows' draws, for whole units."""
    chosen, order, count = choices(regression, draws, groupings), regression.design.order, len(draws["sigma"])

    def as_drawn(rows: Array) -> tuple[Array, Array]:
        return rows, regression.log_lik(draws, rows)

    def integrated(k: int, rows: Array) -> tuple[Array, Array]:
        grouping, wanted = groupings[k], chosen[rows] == k
        units, unit = np.unique(grouping.unit[rows], return_inverse=True)
        residual, weight = regression.residuals(draws, rows)[0], grouping.weight[rows, None]
        return rows[wanted], integrate(residual, weight, unit, grouping.prior(units), regression.at(draws, rows))[
            wanted
        ]

    plain = order[chosen[order] < 0]
    yield from (partial(as_drawn, plain[part]) for part in blocks(len(plain), count))
    for k, grouping in enumerate(groupings):
        rows = order[np.isin(grouping.unit, grouping.unit[chosen == k])[order]]
        if len(rows := rows[np.argsort(grouping.unit[rows], kind="stable")]):
            starts = run_starts(grouping.unit[rows])
            cuts = starts[run_starts(starts * count // cells)][1:]
            yield from (partial(integrated, k, part) for part in np.split(rows, cuts))
