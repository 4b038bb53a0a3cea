"""Smooth terms: `s`, `te` and `re`.

Each learns its basis from the fitted rows, keeps it in `_state` and returns only
its covariates. `Smooth` expands those a block of rows at a time, so no N x basis matrix is kept.
Bases are rotated until their penalties are diagonal, and centred over the fitted rows.
"""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import pyproj
from scipy import linalg, special
from scipy.interpolate import CubicSpline
from scipy.spatial.distance import cdist

from pyhedonic.arrays import Array, blocks
from pyhedonic.errors import InputError
from pyhedonic.inputs import columns, geometry, ids
from pyhedonic.limits import require_within

State = dict[str, Any]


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


def _planar(x: Array, state: State) -> Array:
    if state["projection"]:
        x = np.column_stack(pyproj.Proj(state["projection"])(*x[:, state["degrees"]].T))
    return (x - state["origin"]) / state["unit"]


def _raw_basis(x: Array, state: State) -> Array:
    if state["kind"] == "levels":
        return (x == np.arange(len(state["levels"]))).astype(float)
    if state["kind"] == "plate":
        points = _planar(x, state)
        return np.c_[points, _bending(points, state["knots"]) @ state["rotation"]]
    margins = [_cubic(column, *margin) for column, margin in zip(x.T, state["margins"], strict=True)]
    product = reduce(lambda a, b: (a[:, :, None] * b[:, None, :]).reshape(len(a), -1), margins)
    return product[:, 1:]  # the constant belongs to the intercept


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


def _covariates(data: tuple[Any, ...], fitting: bool) -> Array:
    series = [pd.Series(column) for column in data]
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


def _learn_tensor(x: Array, sizes: list[int], state: State) -> None:
    require_within("columns of terms", int(np.prod([_require_size(k, 3) for k in sizes], dtype=float)))
    margins = [_cubic_margin(column, k) for column, k in zip(x.T, sizes, strict=True)]
    grids = np.meshgrid(*(penalty for _, _, penalty in margins), indexing="ij")
    state |= {"kind": "tensor", "margins": [[knots, values] for knots, values, _ in margins]}
    _standardise(x, np.column_stack([grid.ravel()[1:] for grid in grids]), state)


def _learn_plate(x: Array, names: list[str], k: int, state: State) -> None:
    degrees = geometry.degree_order(names, affixed=True)
    if sorted(str(name).casefold() for name in names) == ["x", "y"]:
        geometry.require_planar(x)
    projection = geometry.local_crs(*x[:, degrees].T).srs if degrees else None
    state |= {"kind": "plate", "degrees": degrees, "projection": projection, "origin": 0.0, "unit": 1.0}
    points = _planar(x, state)
    state |= {"origin": (points.min(axis=0) + points.max(axis=0)) / 2, "unit": np.ptp(points, axis=0).max()}
    knots = _spread_out(_planar(x, state), k)
    curved = linalg.null_space(np.c_[np.ones(len(knots)), knots].T)
    penalty, rotation = _eigen(curved.T @ _bending(knots, knots) @ curved)
    state |= {"knots": knots, "rotation": curved @ rotation}
    _standardise(x, np.r_[0, 0, penalty][:, None], state)


def s(x: Any, y: Any = None, *more: Any, k: int | None = None, _state: State) -> Array:
    """`s(x, k=10)`, a cubic spline, or `s(x, y, k=100)`, an isotropic thin-plate spline."""
    if more or isinstance(y, int):
        raise InputError("s() takes one or two columns, and then k=. For more columns use te().")
    covariates = _covariates((x,) if y is None else (x, y), not _state)
    if not _state and y is None:
        _learn_tensor(covariates, [10 if k is None else k], _state)
    elif not _state:
        names = [getattr(column, "name", "") for column in (x, y)]
        _learn_plate(covariates, names, _require_size(100 if k is None else k, 4), _state)
    return covariates


def te(first: Any, *others: Any, k: int | list[int] = 5, _state: State) -> Array:
    """`te(x, y, ..., k=5)`, a tensor product of cubic splines with one scale a margin."""
    covariates = _covariates((first, *others), not _state)
    if not _state:
        sizes = list(k) if isinstance(k, list | tuple) else [k] * covariates.shape[1]
        if len(sizes) != covariates.shape[1]:
            raise InputError(f"te() has {covariates.shape[1]} columns and k is {k!r}. Give one k, or one each.")
        _learn_tensor(covariates, sizes, _state)
    return covariates


def re(group: Any, *, _state: State) -> Array:
    """`re(g)`, a partially pooled effect for each level of g. A new level has code -1."""
    values = pd.Series(group).astype(object)
    if not _state:
        counts = values.value_counts().sort_index()
        require_within("columns of terms", len(counts))
        if len(counts) == len(values):
            raise InputError(f"{values.name!r} differs for every sale, so its effects are only noise. Remove re().")
        if len(counts) < 2:
            raise InputError(f"{values.name!r} has one level, so there is nothing to pool. Remove re().")
        _state |= {"kind": "levels", "levels": counts.index.tolist(), "mean": counts.to_numpy() / len(values)}
        _state |= {"sd": 1.0, "penalty": np.ones((len(counts), 1))}
        _state |= {"low": np.zeros(1), "high": np.array([len(counts) - 1.0])}
    return ids.locate(values, ids.labels(_state["levels"])).astype(float)[:, None]


@dataclass(frozen=True)
class Smooth:
    """A fitted smooth term. `keep` picks the basis columns that repeat no other term."""

    name: str
    arguments: list[str]
    state: State
    keep: Array

    def basis(self, covariates: Array) -> Array:
        centred = (_raw_basis(covariates, self.state) - self.state["mean"]) / self.state["sd"]
        return centred[:, self.keep]

    def outside(self, covariates: Array) -> Array:
        """Rows beyond the fitted range or, for `re`, of a new level."""
        return ((covariates < self.state["low"]) | (covariates > self.state["high"])).any(axis=1)

    @property
    def pooled(self) -> bool:
        return bool(self.state["kind"] == "levels")

    @property
    def basis_names(self) -> list[str]:
        return [f"{self.name}[{self.state['levels'][k] if self.pooled else k + 1}]" for k in self.keep]

    @property
    def penalties(self) -> dict[str, Array]:
        """Each scale's penalty on the basis columns. A margin with two values has none."""
        penalty = self.state["penalty"][self.keep].T
        names = [self.name] if len(penalty) == 1 else [f"{self.name}[{margin}]" for margin in self.arguments]
        return {name: column for name, column in zip(names, penalty, strict=True) if column.any()}
