"""Terms that are sums of independent effects: their weights, and which of them are stored.

A row has weights on a few effects, each known by a key. Only the effects that some sale has a weight on are stored. Any
other key is of a level, period or place that no sale informed, and contributes its prior variance.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pyhedonic.arrays import Array, blocks
from pyhedonic.inputs import smooths
from pyhedonic.inputs.smooths import State
from pyhedonic.limits import require_within

# A key holds two whole numbers, the first times this.
_SHIFT = 1 << 32
PER_YEAR = {"week": 365.25 / 7, "month": 12, "quarter": 4, "year": 1}
_HALF_LIFE = 1.0  # of a change in the market's slope, in years


@dataclass(frozen=True)
class Entries:
    """Weights of some rows on the effects that share a scale."""

    row: Array
    key: Array
    weight: Array

    @classmethod
    def of(cls, keys: Any, weights: Any) -> Entries:
        """From arrays whose last axis runs over the rows."""
        keys, weights = np.broadcast_arrays(keys, weights)
        kept = np.nonzero(weights)
        return cls(kept[-1], keys[kept].astype(np.int64), weights[kept].astype(float))


# Some rows' weights on a term's stored effects, and for each of its scales those on other keys.
type Weights = tuple[sparse.csr_array, list[Entries]]


def _key(first: Array, second: Any) -> Array:
    return first.astype(np.int64) * _SHIFT + (np.asarray(second).astype(np.int64) + _SHIFT // 2)


def _parts(key: int) -> tuple[int, int]:
    return key // _SHIFT, key % _SHIFT - _SHIFT // 2


class Pooled(ABC):
    """A kind of term, as learned from the fitted rows. `scales` names each group of effects; None is a fixed one."""

    always_dense = False

    def __init__(self, state: State) -> None:
        self.state = state

    @property
    def scales(self) -> list[str | None]:
        return [""]

    @property
    def units(self) -> list[float]:
        """For each of `scales`: its default prior is that of a scale on y, over this."""
        return [1.0 if self.state.get("centre") is None else self.state["spread"]] * len(self.scales)

    @abstractmethod
    def entries(self, x: Array) -> list[Entries]:
        """For each of `scales`, from the covariates."""

    @abstractmethod
    def label(self, scale: int, first: int, second: int) -> str: ...

    def level(self, covariate: int, code: int) -> Any:
        return self.state["groups"][covariate][code]

    def learn(self, x: Array) -> None:
        x = x[np.lexsort(x.T)]  # so that rounding does not depend on the order of the rows
        totals = [
            [pd.Series(e.weight).groupby(e.key).sum() for e in self.entries(x[rows])] for rows in blocks(len(x), 16)
        ]
        means = [pd.concat(parts).groupby(level=0).sum() / len(x) for parts in zip(*totals, strict=True)]
        require_within("effects of terms", sum(map(len, means)))
        self.state |= {"keys": [mean.index.to_numpy() for mean in means], "mean": np.concatenate(means)}
        self.state |= {"low": x.min(axis=0), "high": x.max(axis=0)}

    @cached_property
    def _indexes(self) -> list[pd.Index]:
        return [pd.Index(keys) for keys in self.state["keys"]]

    @property
    def sizes(self) -> list[int]:
        return [len(keys) for keys in self.state["keys"]]

    def columns(self, x: Array) -> Weights:
        stored, unseen = [], []
        for entries, index in zip(self.entries(x), self._indexes, strict=True):
            known = (column := index.get_indexer(entries.key)) >= 0
            place = entries.row[known].astype(np.int32), column[known].astype(np.int32)
            stored.append(sparse.csr_array((entries.weight[known], place), shape=(len(x), len(index))))
            unseen.append(Entries(entries.row[~known], entries.key[~known], entries.weight[~known]))
        return sparse.hstack(stored, format="csr"), unseen

    @property
    def labels(self) -> list[str]:
        return [self.label(k, *_parts(key)) for k, keys in enumerate(self.state["keys"]) for key in keys.tolist()]


class Levels(Pooled):
    """An effect for each level or pair of levels, times a centred number if there is one."""

    def entries(self, x: Array) -> list[Entries]:
        pair, centre = len(self.state["groups"]) == 2, self.state["centre"]
        return [Entries.of(_key(x[:, 0], x[:, 1] if pair else 0), 1.0 if centre is None else x[:, -1] - centre)]

    def label(self, scale: int, first: int, second: int) -> str:
        return ", ".join(str(self.level(k, (first, second)[k])) for k in self.state["groups"])


class Curves(Pooled):
    """A spline for each level: its straight part, and its bends."""

    @property
    def scales(self) -> list[str | None]:
        return ["slope", "curve"] if len(self.state["spline"]["penalty"]) > 1 else ["slope"]

    def entries(self, x: Array) -> list[Entries]:
        spline = self.state["spline"]
        penalty = spline["penalty"][:, 0]
        weights = smooths.standard_basis(x[:, :1], spline).T / np.sqrt(np.where(penalty > 0, penalty, 1))[:, None]
        keys = _key(x[:, 1], np.arange(len(penalty))[:, None])
        return [Entries.of(keys[part], weights[part]) for part in (slice(1), slice(1, None))][: len(self.scales)]

    def label(self, scale: int, first: int, second: int) -> str:
        return f"{self.level(1, first)}, {second + 1}"


def _walk(t: Array, last: int) -> tuple[Array, Array]:
    """Nodes and weights, a column a row, for a random walk that is 0 at time 0 and has a variance of 1 a step.

    Up to `last` this is Lévy's construction: the end, and then each midpoint given its two sides. The effects are then
    independent, and a row has only a few. Outside that span, each step is an effect.
    """
    inside, low, high = t.clip(0, last), np.zeros(len(t)), np.full(len(t), float(last))
    nodes, weights = [high], [inside / np.sqrt(last)]
    for _ in range(int(last - 1).bit_length()):
        middle = (low + high) // 2
        left, right = middle - low, high - middle
        height = np.minimum((inside - low) / left.clip(1), (high - inside) / right.clip(1))
        nodes.append(middle)
        weights.append(height * np.sqrt(left * right / (left + right).clip(1)))
        low, high = np.where(inside < middle, low, middle), np.where(inside < middle, middle, high)
    beyond = np.abs(t - inside)
    require_within("periods beyond the fitted sales", reach := int(np.ceil(beyond.max(initial=0))))
    steps = np.arange(reach)[:, None]
    outside = inside + np.sign(t - inside) * (steps + 1), np.sqrt((beyond - steps).clip(0, 1))
    return np.vstack([*nodes, outside[0]]), np.vstack([*weights, outside[1]])


def periods(days: Array, every: str) -> Array:
    if every == "week":
        return (days + 3) // 7
    return np.floor(days).astype("datetime64[D]").astype("datetime64[M]").astype(float) // (12 // PER_YEAR[every])


class _InTime(Pooled):
    def time(self, days: Array) -> Array:
        return periods(days, self.state["every"]) - self.state["first"]

    def walk(self, days: Array) -> tuple[Array, Array]:
        """Its scale is the sd of a year's change."""
        nodes, weights = _walk(self.time(days), self.state["last"])
        return nodes, weights / np.sqrt(PER_YEAR[self.state["every"]])


class Market(_InTime):
    """A straight drift, a level that walks, and a slope that moves each quarter and fades.

    The last one's scale is the sd of the yearly rate of growth around the drift.
    """

    always_dense = True

    @property
    def scales(self) -> list[str | None]:
        return [None, "level", "slope"]

    @property
    def units(self) -> list[float]:
        # Under a wider prior, a year of sales lets the slope stand in for the level, and forecasts fan out wildly.
        return [1.0, 1.0, 8.0]

    def entries(self, x: Array) -> list[Entries]:
        t, per_year = self.time(x[:, 0]), PER_YEAR[self.state["every"]]
        walk, gap, fading = Entries.of(*self.walk(x[:, 0])), max(1, round(per_year / 4)), np.log(2) / _HALF_LIFE
        knots = np.arange(0, max(t.max(), 1), gap)[:, None]
        # The slope at the first sale has the whole variance, and each later change only what has faded since.
        size = np.sqrt(np.where(knots > 0, -np.expm1(-2 * fading * gap / per_year), 1))
        slope = (
            size * -np.expm1(-fading * np.where(knots > 0, (t - knots).clip(0), t).clip(-per_year) / per_year) / fading
        )
        zero = np.zeros(len(t))
        return [
            Entries.of(_key(zero, 0), t / self.state["spread"]),
            Entries(walk.row, _key(zero[walk.row], walk.key), walk.weight),
            Entries.of(_key(zero, knots), slope),
        ]

    def label(self, scale: int, first: int, second: int) -> str:
        return f"{self.scales[scale]} {second}" if scale else "drift"


class Walks(_InTime):
    """Each level's own walk, from the first period."""

    def entries(self, x: Array) -> list[Entries]:
        nodes, weights = self.walk(x[:, 0])
        return [Entries.of(_key(x[:, 1], nodes), weights)]

    def label(self, scale: int, first: int, second: int) -> str:
        return f"{self.level(1, first)}, {second}"


class Steps(Pooled):
    """A walk over the whole numbers, from the least one fitted. Its scale is the sd of one step."""

    @property
    def units(self) -> list[float]:
        return [np.sqrt(self.state["last"])]

    def entries(self, x: Array) -> list[Entries]:
        nodes, weights = _walk(x[:, 0] - self.state["first"], self.state["last"])
        return [Entries.of(_key(np.zeros(len(x)), nodes), weights)]

    def label(self, scale: int, first: int, second: int) -> str:
        return f"node {self.state['first'] + second:g}"


class Lattices(Pooled):
    """Square lattices of independent nodes, interpolated bilinearly. A node holds a level, a slope or a walk."""

    _SIDE = 1 << 15  # nodes; any place further off shares those of the edge

    @property
    def scales(self) -> list[str | None]:
        unit = " m" if self.state["projection"] else ""
        return [f"{spacing:,.{max(0, 2 - int(np.log10(spacing)))}f}{unit}" for spacing in self.state["spacings"]]

    def entries(self, x: Array) -> list[Entries]:
        state, points = self.state, smooths.planar(x[:, :2], self.state)
        inner, factors = np.zeros((1, len(x))), np.ones((1, len(x)))
        if state["centre"] is not None:
            factors = x[None, :, 2] - state["centre"]
        elif x.shape[1] == 3:
            inner, factors = _walk((x[:, 2] - state["first"]) / state["step"], state["last"])
            factors = factors * np.sqrt(state["step"] / 365.25)
        found = []
        for spacing in state["spacings"]:
            cell, share = np.divmod((points / spacing + 0.5).clip(1 - self._SIDE / 2, self._SIDE / 2 - 2), 1)
            corners = np.array([(0, 0), (0, 1), (1, 0), (1, 1)])[:, None]
            nodes, weights = (
                (cell + corners + self._SIDE // 2) @ [self._SIDE, 1],
                np.abs(1 - corners - share).prod(axis=2),
            )
            # The mean of the squared weights' sum is then 1, so that a scale is the lattice's sd.
            found.append(Entries.of(_key(nodes[:, None], inner), 1.5 * weights[:, None] * factors))
        return found

    def label(self, scale: int, first: int, second: int) -> str:
        east, north = (place - self._SIDE // 2 for place in divmod(first, self._SIDE))
        return f"{self.scales[scale]}: {east}, {north}" + (f", {second}" if "step" in self.state else "")


KINDS: dict[str, type[Pooled]] = {
    "levels": Levels, "curves": Curves, "market": Market, "walks": Walks, "steps": Steps, "lattices": Lattices
}  # fmt: skip
