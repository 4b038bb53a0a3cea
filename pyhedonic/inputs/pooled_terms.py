"""The sums of independent effects, as formulas call them. Each learns its state, and returns its covariates."""

import hashlib
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from pyhedonic.arrays import Array, at_most
from pyhedonic.errors import InputError, listing, require_choice
from pyhedonic.inputs import columns, ids, kinds, smooths
from pyhedonic.inputs.pooled import KINDS, PER_YEAR, periods
from pyhedonic.inputs.smooths import State
from pyhedonic.limits import require_within

_FINEST = 200.0  # metres
_MOST_STEPS = 1000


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
            f"by={values.name} takes levels, but it holds numbers such as {listing(values[values % 1 != 0], most=2)}. "
            "For a slope by level, write re(g, by=x); for two numbers, ti(x, y)."
        )
    return _codes(by, 1, state)


def _slope(by: Any, state: State) -> list[Array]:
    """The number that a term multiplies, if any. A scale is then in the units of its slope."""
    if by is None:
        state["centre"] = None
        return []
    column = kinds.years(column) if (column := pd.Series(by)).dtype.kind == "M" else column
    columns.require_numeric(column)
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
        require_choice("every", every, list(PER_YEAR))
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


def rw1(x: Any, *, _state: State) -> Array:
    """`rw1(x)`, an effect of each whole number that is a random step from the one before, as for a grade."""
    column = pd.Series(x)
    if column.dtype.kind == "M":
        raise InputError(f"{column.name!r} holds dates, and rw1() takes whole numbers. Use trend().")
    values = smooths.covariates((column,), _state, fitting := not _state)
    if fitting:
        name, low, high = column.name, values.min(), values.max()
        if (fractions := np.unique(values[values % 1 != 0])).size:
            raise InputError(f"{name!r} holds {listing(fractions, most=3)}. rw1() takes whole numbers; use s().")
        if high - low > _MOST_STEPS:
            raise InputError(
                f"{name!r} runs from {low:g} to {high:g}, and rw1() takes up to {_MOST_STEPS:,} steps. Correct any "
                "stray value, or use s()."
            )
        _state |= {"first": low, "last": int(high - low)}
    # A value further out is flagged as extrapolated, and its interval stops widening.
    values = values.clip(_state["first"] - _MOST_STEPS, _state["first"] + _state["last"] + _MOST_STEPS)
    return _learned("steps", values, _state)


def _spacings(points: Array, finest: float | None, coarser: int, in_metres: bool) -> list[float]:
    """From a third or so of the extent, down to a cell that holds about ten sales' places, or some steps `coarser`."""
    places = np.unique(points, axis=0)
    if finest is None:
        sample = at_most(places, 5000)
        finest = 1.8 * float(np.median(KDTree(places).query(sample, min(11, len(places)))[0][:, -1]))
        finest = max(finest, _FINEST if in_metres else 0) * 3**coarser
    elif not (isinstance(finest, int | float) and finest > 0):
        raise InputError(f"spacing is {finest!r}. Give the distance between the finest nodes, in metres.")
    require_within("nodes across a field", int(np.ptp(places, axis=0).max() / finest))
    extent = np.ptp(np.quantile(places, [0.003, 0.997], axis=0), axis=0).max()  # a stray place adds no lattice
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
