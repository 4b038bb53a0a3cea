"""Terms that are sums of independent effects: `re`, `s(x, by=)`, `trend` and `field`.

A row has weights on a few effects, each known by a key. Only the effects that some sale has a weight on are stored. Any
other key is of a level, period or place that no sale informed, and contributes its prior variance.
"""

import hashlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial import KDTree

from pyhedonic.arrays import Array, blocks
from pyhedonic.errors import InputError, require_choice, some
from pyhedonic.inputs import columns, ids, smooths
from pyhedonic.inputs.smooths import State
from pyhedonic.limits import require_within

# A key holds two whole numbers, the first times this.
_SHIFT = 1 << 32
_PER_YEAR = {"week": 365.25 / 7, "month": 12, "quarter": 4, "year": 1}
_HALF_LIFE = 1.0  # of a change in the market's slope, in years
_FINEST = 200.0  # metres


@dataclass(frozen=True)
class Entries:
    """Weights of some rows on the effects that share a scale."""

    row: Array
    key: Array
    weight: Array

    @classmethod
    def of(cls, keys: Any, weights: Any) -> "Entries":
        """From arrays whose last axis runs over the rows."""
        keys, weights = np.broadcast_arrays(keys, weights)
        kept = np.nonzero(weights)
        return cls(kept[-1], keys[kept].astype(np.int64), weights[kept].astype(float))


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

    def columns(self, x: Array) -> tuple[sparse.csr_array, list[Entries]]:
        """The weights on the stored effects, and for each scale those on other keys."""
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
        return ["slope", "curve"][: len(self.state["spline"]["penalty"])]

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
    return np.floor(days).astype("datetime64[D]").astype("datetime64[M]").astype(float) // (12 // _PER_YEAR[every])


class _InTime(Pooled):
    def time(self, days: Array) -> Array:
        return periods(days, self.state["every"]) - self.state["first"]

    def walk(self, days: Array) -> tuple[Array, Array]:
        """Its scale is the sd of a year's change."""
        nodes, weights = _walk(self.time(days), self.state["last"])
        return nodes, weights / np.sqrt(_PER_YEAR[self.state["every"]])


class Market(_InTime):
    """A straight drift, a level that walks, and a slope that moves each quarter and fades.

    The last one's scale is the sd of the yearly rate of growth around the drift.
    """

    always_dense = True

    @property
    def scales(self) -> list[str | None]:
        return [None, "level", "slope"]

    def entries(self, x: Array) -> list[Entries]:
        t, per_year = self.time(x[:, 0]), _PER_YEAR[self.state["every"]]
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
    "levels": Levels, "curves": Curves, "market": Market, "walks": Walks, "lattices": Lattices
}  # fmt: skip


def _codes(group: Any, position: int, state: State) -> Array:
    """Each row's level among the fitted ones. A new one has a negative code of its own, the same in any batch."""
    values, groups = pd.Series(group), state.setdefault("groups", {})
    if position not in groups:
        groups[position] = values.astype(object).value_counts().sort_index().index.tolist()
        if len(groups[position]) < 2:
            raise InputError(f"{values.name!r} has one level, so there is nothing to pool. Remove that term.")
    codes = ids.locate(values := values.astype(object), ids.labels(groups[position]))
    which, new = pd.factorize(values[codes < 0])
    digests = (hashlib.blake2b(ids.loose(ids.as_text(level)).encode(), digest_size=4).digest() for level in new)
    codes[codes < 0] = np.array([-1 - int.from_bytes(digest) // 2 for digest in digests], dtype=np.int64)[which]
    return codes.astype(float)


def _by_levels(by: Any, state: State) -> Array:
    if (values := pd.Series(by)).dtype.kind == "f" and "groups" not in state:
        raise InputError(
            f"by={values.name} takes levels, but it holds numbers such as {some(values[values % 1 != 0], most=2)}. "
            "For a slope by level, write re(g, by=x); for two numbers, ti(x, y)."
        )
    return _codes(by, 1, state)


def _slope(by: Any, state: State) -> list[Array]:
    """The number that a term multiplies, if any. A scale is then in the units of its slope."""
    if by is None:
        state["centre"] = None
        return []
    columns.require_numeric(column := pd.Series(by))
    x = column.to_numpy(dtype=float)
    if "centre" not in state:
        if np.ptp(x) == 0:
            raise InputError(f"{column.name!r} is constant, so it has no slope. Remove that term.")
        state |= {"centre": float(np.sort(x).mean()), "spread": float(np.sort(x).std(ddof=1))}
    return [x]


def _learned(kind: str, x: Array, state: State) -> Array:
    if "keys" not in state:
        state["kind"] = kind
        KINDS[kind](state).learn(x)
    return x


def re(group: Any, other: Any = None, *, by: Any = None, _state: State) -> Array:
    """`re(g)` or `re(g, h)`, a partially pooled effect for each level or pair; with `by`, a slope."""
    fitting, groups = not _state, [group] if other is None else [group, other]
    x = np.column_stack([*(_codes(g, k, _state) for k, g in enumerate(groups)), *_slope(by, _state)])
    if fitting and not pd.DataFrame(x[:, : len(groups)]).duplicated().any():
        name = " and ".join(repr(pd.Series(g).name) for g in groups)
        raise InputError(f"{name} differs for every sale, so its effects are only noise. Remove re().")
    return _learned("levels", x, _state)


def s(x: Any, y: Any = None, *more: Any, k: int | None = None, by: Any = None, _state: State) -> Array:
    """`s(x)` or `s(x, y)`, a spline; with `by`, one for each level."""
    if by is None:
        return smooths.s(x, y, *more, k=k, _state=_state)
    if y is not None:
        raise InputError("s(x, by=g) takes one column before `by`. For a surface of slopes, use field(x, y, by=z).")
    values = smooths.s(x, k=k, _state=_state.setdefault("spline", {}))
    _state["dates"] = _state["spline"]["dates"]
    return _learned("curves", np.c_[values, _by_levels(by, _state)], _state)


def _days(date: Any, position: int, state: State) -> Array:
    """From dates, or from whole years."""
    column, state["dates"] = pd.Series(date), [position]
    if column.dtype.kind in "if" and column.between(1800, 2200).all() and (column % 1 == 0).all():
        column = pd.to_datetime(pd.DataFrame({"year": column.astype(int), "month": 7, "day": 1}))
        state.setdefault("years", True)
    return smooths.require_dates(column)


def trend(date: Any, *, by: Any = None, every: str | None = None, _state: State) -> Array:
    """`trend(date)`, the market; with `by`, each level's own walk away from it."""
    days = _days(date, 0, _state)
    if "keys" not in _state:
        every = every or ("year" if _state.get("years") else "month" if by is None else "quarter")
        require_choice("every", every, list(_PER_YEAR))
        fitted = np.sort(periods(days, every))
        if not np.ptp(fitted):
            raise InputError(
                f"{pd.Series(date).name!r} is all in one {every}. Give a shorter `every`, or remove trend()."
            )
        require_within("periods of a trend", int(np.ptp(fitted)))
        _state |= {"every": every, "first": fitted[0], "last": int(np.ptp(fitted)), "spread": fitted.std()}
    if by is None:
        return _learned("market", days[:, None], _state)
    return _learned("walks", np.c_[days, _by_levels(by, _state)], _state)


def _spacings(points: Array, finest: float | None, coarser: int, in_metres: bool) -> list[float]:
    """From a third or so of the extent, down to a cell that holds about ten sales' places, or some steps `coarser`."""
    places = np.unique(points, axis=0)
    if finest is None:
        sample = places[:: -(-len(places) // 5000)]
        finest = 1.8 * float(np.median(KDTree(places).query(sample, min(11, len(places)))[0][:, -1]))
        finest = max(finest, _FINEST * in_metres) * 3**coarser
    elif not (isinstance(finest, int | float) and finest > 0):
        raise InputError(f"spacing is {finest!r}. Give the distance between the finest nodes, in metres.")
    extent = np.ptp(places, axis=0).max()
    require_within("nodes across a field", int(extent / finest))
    count = max(1, int(np.log(extent / finest / 2) / np.log(3)) + 1)
    return [min(finest, extent) * 3.0**k for k in reversed(range(count))]


def field(x: Any, y: Any, date: Any = None, *, by: Any = None, spacing: float | None = None, _state: State) -> Array:
    """`field(lon, lat)`, a surface; with `by`, one of slopes; with a `date`, one of local trends."""
    if date is not None and by is not None:
        raise InputError("field() takes a date or `by`, and not both. Write two terms.")
    fitting = not _state
    place = smooths.covariates((x, y), _state, fitting)
    third = _slope(by, _state) + ([] if date is None else [_days(date, 2, _state)])
    if fitting:
        smooths.learn_plane(place, [pd.Series(axis).name for axis in (x, y)], _state)
        _state["unit"] = 1.0
        coarser = 0 if not third else 1 if date is None else 2
        _state["spacings"] = _spacings(smooths.planar(place, _state), spacing, coarser, bool(_state["projection"]))
    if fitting and date is not None:
        if not (span := np.ptp(third[0])):
            raise InputError(f"{pd.Series(date).name!r} is constant. Leave it out of field().")
        last = max(2, round(span / 365.25))
        _state |= {"first": third[0].min(), "last": last, "step": span / last}
    return _learned("lattices", np.column_stack([place, *third]), _state)
