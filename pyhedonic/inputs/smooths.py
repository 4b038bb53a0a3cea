"""Splines: `s`, `te`, `ti`, `pairs` and `season`.

Each learns its basis from the fitted rows, keeps it in `_state` and returns only
its covariates. `Smooth` expands those a block of rows at a time, so no N x basis matrix is kept.
Bases are rotated until their penalties are diagonal, and centred over the fitted rows.
"""

from functools import lru_cache, reduce
from typing import Any

import numpy as np
import pandas as pd
import pyproj
from scipy import linalg, special
from scipy.interpolate import CubicSpline
from scipy.spatial.distance import cdist

from pyhedonic.arrays import Array, blocks
from pyhedonic.errors import InputError, listing
from pyhedonic.inputs import columns, geometry, kinds
from pyhedonic.limits import require_within

State = dict[str, Any]
_BEND_PENALTY = 3.0


def _cubic_margin(x: Array, k: int) -> tuple[Array, Array, Array]:
    """Knots at quantiles; the basis functions' values there; and their curvature penalties.

    The first function is constant and the second is straight.
    """
    distinct = np.unique(x)
    knots = np.quantile(distinct, np.linspace(0, 1, min(k, len(distinct))))
    unit = (knots - knots[0]) / np.ptp(knots)
    bend = CubicSpline(unit, np.eye(len(unit)), bc_type="natural")(unit, 2)
    gap = np.diff(unit)
    overlap = np.diag(np.r_[gap, 0] + np.r_[0, gap]) / 3 + (np.diag(gap, 1) + np.diag(gap, -1)) / 6
    frame = linalg.qr(np.c_[np.ones(len(unit)), unit])[0]
    curved = frame[:, 2:]
    penalty, rotation = _eigen(curved.T @ bend.T @ overlap @ bend @ curved)
    return knots, np.c_[frame[:, :2], curved @ rotation], np.r_[0, 0, penalty * np.sum(1 / penalty)]


def _eigen(matrix: Array) -> tuple[Array, Array]:
    """Eigenvalues and vectors, with signs that do not depend on the LAPACK in use."""
    values, vectors = np.linalg.eigh(matrix)
    return values, vectors * np.where(np.sqrt(np.arange(1, len(values) + 1)) @ vectors < 0, -1, 1)


def _cubic(x: Array, knots: Array, values: Array) -> Array:
    """Natural cubic splines, continued as straight lines beyond the knots."""
    spline = CubicSpline(knots, values, bc_type="natural")
    inside = np.clip(x, knots[0], knots[-1])
    basis, beyond = spline(inside), x != inside
    basis[beyond] += (x - inside)[beyond, None] * spline(inside[beyond], 1)
    return basis


def _spread_out(points: Array, k: int) -> Array:
    """k of the points, each as far as can be from those before it."""
    points = np.unique(points[:, 0] + 1j * points[:, 1])
    chosen = [np.abs(points - points.mean()).argmin()]
    distance = np.full(len(points), np.inf)
    while len(chosen) < min(k, len(points)):
        distance = np.minimum(distance, np.abs(points - points[chosen[-1]]))
        chosen.append(distance.round(9).argmax())
    return np.c_[points[chosen].real, points[chosen].imag]


def _bending(points: Array, knots: Array) -> Array:
    squared = cdist(points, knots, "sqeuclidean")
    return special.xlogy(squared, squared)


_projection = lru_cache(pyproj.Proj)


@lru_cache(maxsize=4)  # a model's fields all ask for the same rows in turn
def _projected(projection: str, degrees: bytes) -> Array:
    return np.column_stack(_projection(projection)(*np.frombuffer(degrees).reshape(-1, 2).T))


def planar(x: Array, state: State) -> Array:
    if state["projection"]:
        x = _projected(state["projection"], x[:, state["degrees"]].astype(float).tobytes())
    return (x - state["origin"]) / state["unit"]


def months(days: Array) -> Array:
    """From 0 for January."""
    return np.floor(days).astype("datetime64[D]").astype("datetime64[M]").astype(int) % 12


def _lines_and_bends(x: Array, state: State) -> Array:
    lines = (x.clip(*state["ends"]) - state["centres"]) / state["spreads"]
    return np.c_[lines, (np.abs(lines) - state["bends"][0] - state["bends"][1] * lines) / state["bends"][2]]


def _raw_basis(x: Array, state: State) -> Array:
    if state["kind"] == "cycle":
        return state["values"][months(x[:, 0])]
    if state["kind"] == "pairs":
        shapes = _lines_and_bends(x, state)
        return shapes[:, state["first"]] * shapes[:, state["second"]]
    if state["kind"] == "plate":
        points = planar(x, state)
        return np.c_[points, _bending(points, state["knots"]) @ state["rotation"]]
    margins = [_cubic(column, *margin) for column, margin in zip(x.T, state["margins"], strict=True)]
    product = reduce(lambda a, b: (a[:, :, None] * b[:, None, :]).reshape(len(a), a.shape[1] * b.shape[1]), margins)
    return product if state["kind"] == "interaction" else product[:, 1:]  # the constant belongs to the intercept


def standard_basis(x: Array, state: State) -> Array:
    return (_raw_basis(x, state) - state["mean"]) / state["sd"]


def _standardise(x: Array, penalty: Array, state: State) -> None:
    """Give each column mean 0 and sd 1, and make a scale of 1 contribute a variance of 1 to y."""
    x = x[np.lexsort(x.T)]  # so that rounding does not depend on the order of the rows
    sums = np.zeros((2, len(penalty)))
    for rows in blocks(len(x), len(penalty)):
        basis = _raw_basis(x[rows], state)
        sums += basis.sum(axis=0), np.square(basis).sum(axis=0)
    mean = sums[0] / len(x)
    variance = np.maximum(sums[1] / len(x) - mean**2, 1e-12 * sums[1] / len(x))
    penalty = penalty / variance[:, None]
    total = penalty.sum(axis=1)
    state |= {"mean": mean, "sd": np.sqrt(variance), "penalty": penalty * np.sum(1 / total[total > 0])}
    state |= {"low": x.min(axis=0), "high": x.max(axis=0)}


def covariates(data: tuple[Any, ...], state: State, fitting: bool) -> Array:
    series = [pd.Series(column) for column in data]
    if fitting:
        state["dates"] = [k for k, column in enumerate(series) if column.dtype.kind == "M"]
    series = [kinds.days(column) if column.dtype.kind == "M" else column for column in series]
    for column in series:
        columns.require_numeric(column)
        if fitting and column.nunique() < 2:
            raise InputError(f"{column.name!r} is constant, so it cannot be smoothed. Remove it.")
    return np.column_stack([column.to_numpy(dtype=float) for column in series])


def _require_size(k: Any, least: int) -> int:
    if not isinstance(k, int | np.integer) or k < least:
        raise InputError(f"k is {k!r}, and this smooth needs a whole number of at least {least}.")
    require_within("columns of terms", int(k))
    return int(k)


def _learn_tensor(x: Array, sizes: list[int], state: State, pure: bool) -> None:
    require_within("columns of terms", int(np.prod([_require_size(k, 3) for k in sizes], dtype=float)))
    margins = [_cubic_margin(column, k) for column, k in zip(x.T, sizes, strict=True)]
    if pure:  # each margin is centred, and loses its constant
        means = (_cubic(np.sort(column), *margin[:2]).mean(axis=0) for column, margin in zip(x.T, margins, strict=True))
        margins = [(k, (v - mean)[:, 1:], p[1:]) for (k, v, p), mean in zip(margins, means, strict=True)]
    grids = np.meshgrid(*(penalty for _, _, penalty in margins), indexing="ij")
    state |= {"kind": "interaction" if pure else "tensor", "margins": [[knots, values] for knots, values, _ in margins]}
    _standardise(x, np.column_stack([grid.ravel()[0 if pure else 1 :] for grid in grids]), state)


def learn_plane(x: Array, names: list[Any], state: State) -> None:
    """What `planar` needs. Degrees are projected to metres."""
    degrees = geometry.degree_order(names, affixed=True)
    if sorted(str(name).casefold() for name in names) == ["x", "y"]:
        geometry.require_planar(x)
    projection = geometry.local_crs(*x[:, degrees].T).srs if degrees else None
    state |= {"degrees": degrees, "projection": projection, "origin": 0.0, "unit": 1.0}
    points = planar(x, state)
    state |= {"origin": (points.min(axis=0) + points.max(axis=0)) / 2, "unit": np.ptp(points, axis=0).max()}


def _learn_plate(x: Array, k: int, state: State) -> None:
    state["kind"] = "plate"
    knots = _spread_out(planar(x, state), k)
    curved = linalg.null_space(np.c_[np.ones(len(knots)), knots].T)
    penalty, rotation = _eigen(curved.T @ _bending(knots, knots) @ curved)
    state |= {"knots": knots, "rotation": curved @ rotation}
    _standardise(x, np.r_[0, 0, penalty][:, None], state)


def s(x: Any, y: Any = None, *more: Any, k: int | None = None, _state: State) -> Array:
    """`s(x, k=10)`, a cubic spline, or `s(x, y, k=100)`, an isotropic thin-plate spline."""
    if more or isinstance(y, int):
        raise InputError("s() takes one or two columns, and then k=. For more columns use te().")
    if y is None:
        return _tensor((x,), 10 if k is None else k, False, _state)
    place = covariates((x, y), _state, fitting := not _state)
    if fitting:
        learn_plane(place, [getattr(column, "name", "") for column in (x, y)], _state)
        _learn_plate(place, _require_size(100 if k is None else k, 4), _state)
    return place


def _tensor(data: tuple[Any, ...], k: int | list[int], pure: bool, state: State) -> Array:
    x = covariates(data, state, fitting := not state)
    if fitting:
        sizes = list(k) if isinstance(k, list | tuple) else [k] * len(data)
        if len(sizes) != len(data):
            raise InputError(f"This term has {len(data)} columns and k is {k!r}. Give one k, or one each.")
        _learn_tensor(x, sizes, state, pure)
    return x


def te(first: Any, *others: Any, k: int | list[int] = 5, _state: State) -> Array:
    """`te(x, y, ..., k=5)`, a tensor product of cubic splines with one scale a margin."""
    return _tensor((first, *others), k, False, _state)


def ti(first: Any, second: Any, *others: Any, k: int | list[int] = 5, _state: State) -> Array:
    """`ti(x, y, ..., k=5)`, the same without its main effects."""
    return _tensor((first, second, *others), k, True, _state)


def pairs(*data: Any, _state: State) -> Array:
    """`pairs(x, y, z, ...)`, all two-way interactions under one scale: each line times each other line and bend."""
    if len(data) < 2:
        raise InputError("pairs() takes two or more columns, and gives the interaction of each two.")
    x = covariates(data, _state, fitting := not _state)
    if fitting:
        require_within("columns of terms", 3 * (count := len(data)) * (count - 1) // 2)
        ordered = np.sort(x, axis=0)
        ends = np.quantile(ordered, [0.005, 0.995], axis=0)  # a product would square a wild value's leverage
        ends = np.where(ends[0] < ends[1], ends, ordered[[0, -1]])
        inside = ordered.clip(*ends)
        lines = (inside - inside.mean(axis=0)) / inside.std(axis=0)
        level, slope = np.abs(lines).mean(axis=0), np.mean(np.abs(lines) * lines, axis=0)
        left = np.std(np.abs(lines) - slope * lines, axis=0)
        line, other = np.indices((count, 2 * count))
        first, second = np.nonzero((other > line) & (other != line + count) & (np.r_[np.ones(count), left] > 1e-6))
        _state |= {"kind": "pairs", "ends": ends, "centres": inside.mean(axis=0), "spreads": inside.std(axis=0)}
        _state |= {"bends": np.array([level, slope, left.clip(1e-6)]), "first": first, "second": second}
        _standardise(x, np.where(second < count, 1.0, _BEND_PENALTY)[:, None], _state)
        _state |= {"low": np.array([-np.inf]), "high": np.array([np.inf])}  # it is flat beyond its ends
    return x


def require_dates(column: pd.Series) -> Array:
    if column.dtype.kind != "M":
        raise InputError(
            f"{column.name!r} must hold dates, but holds {listing(column.unique(), most=3)}. {kinds.AS_DATES}"
        )
    return kinds.days(column).to_numpy()


def season(date: Any, *, _state: State) -> Array:
    """`season(date)`, an effect of the month, which is like those of the months on either side."""
    days = require_dates(pd.Series(date))[:, None]
    if not _state:
        if len(np.unique(months(days[:, 0]))) < 2:
            raise InputError(f"{pd.Series(date).name!r} is always in one month. Remove season().")
        ring = np.roll(np.eye(12), 1, axis=0) - np.eye(12)
        waves = np.arange(2, 13) // 2 * np.arange(12)[:, None] * np.pi / 6 + np.arange(2, 13) % 2 * np.pi / 2
        values = np.cos(waves) / np.linalg.norm(np.cos(waves), axis=0)
        penalty = np.sum((ring @ values) ** 2, axis=0)
        _state |= {
            "kind": "cycle",
            "dates": [0],
            "values": values,
            "penalty": penalty[:, None] * np.sum(1 / penalty) / 12,
        }
        _state |= {"mean": np.bincount(months(days[:, 0]), minlength=12) @ values / len(days), "sd": 1.0}
        _state |= {"low": np.array([-np.inf]), "high": np.array([np.inf])}
    return days
