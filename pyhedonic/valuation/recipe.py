"""The recommended formula, written from the columns' own values and from what a pilot fit leaves unexplained."""

import keyword
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import stats

from pyhedonic.algebra.sums import dependent_columns
from pyhedonic.arrays import Array
from pyhedonic.inputs import kinds, pooled, smooths
from pyhedonic.inputs.formulaic_compat import NAMESPACES
from pyhedonic.valuation.cleaning import Sales

# How many columns at most are in pairs(), have slopes that vary over space, and are in the noise formula.
_PAIRED, _SLOPES, _NOISY = 10, 4, 6
# For each of three lattices: the most cells that hold a sale, which bounds the time, and the least sales to a cell.
_CELLS, _FINEST = [(7000, 4), (450, 40), (120, 150)], 250.0
_EVIDENT = 3.0  # z


def quoted(name: str) -> str:
    return name if name.isidentifier() and not keyword.iskeyword(name) and name not in NAMESPACES else f"`{name}`"


def _written(value: float, digits: int = 6) -> str:
    return np.format_float_positional(float(f"{value:.{digits}g}"), trim="-")


@dataclass(frozen=True)
class Number:
    """A column of numbers as the formula takes it: `text` is how, and `values` is the result."""

    name: str
    text: str
    values: Array
    is_year: bool = False
    zero: str = ""  # a term for the homes that have none of it

    @classmethod
    def of(cls, column: pd.Series) -> Number:
        """Wild values are clipped, so that none bends a curve or is followed beyond it. Sizes are taken in logs."""
        name, text = str(column.name), quoted(str(column.name))
        x = (kinds.years(column) if column.dtype.kind == "M" else column).to_numpy(dtype=float)
        if column.dtype.kind == "M" or len(np.unique(x)) == 2:
            return cls(name, text, x)
        positive = x[x > 0]
        is_year = (
            len(positive) > 0 and 1500 <= np.quantile(positive, 0.01) <= positive.max() <= 2200 and not (x % 1).any()
        )
        is_year = is_year and np.median(positive) > 1850 and np.quantile(positive, 0.99) > 1930
        many = len(np.unique(x)) > 30
        has_zero = x.min() == 0 and (is_year or many) and min(len(positive), int(np.sum(x == 0))) >= 5
        own = positive if has_zero or is_year else x
        is_size = many and not is_year and own.min() > 0 and stats.skew(own) > 0.7 and np.median(own) > 0
        low, high = (
            np.quantile(own, [3 / len(own), 1 - 3 / len(own)], method="nearest")
            if len(own) > 50
            else (own.min(), own.max())
        )
        low, high = (low, high) if low < high else (own.min(), own.max())
        if is_size:
            low, high = float(f"{low / 1.1:.2g}"), float(f"{high * 1.2:.2g}")
        text, values = f"clip({text}, {_written(low)}, {_written(high)})", x.clip(low, high)
        zero = f"I({quoted(name)} == 0)" if has_zero else ""
        return cls(name, f"log({text})" if is_size else text, np.log(values) if is_size else values, is_year, zero)

    def term(self, k: int) -> str:
        if (distinct := len(np.unique(self.values))) > 2:
            return f"s({self.text})" if min(k, distinct) == min(10, distinct) else f"s({self.text}, k={k})"
        return self.text if distinct == 2 else ""


def _in_groups(residual: Array, x: Array, groups: Array) -> float:
    """A z score for slopes on x that differ among groups."""
    x = x - pd.Series(x).groupby(groups).transform("mean").to_numpy()
    totals, squares = np.bincount(groups, x * residual), np.bincount(groups, (x * residual) ** 2)
    own = (np.bincount(groups) >= 8) & (squares > 1e-9 * squares.max(initial=0))
    return float((np.sum(totals[own] ** 2 / squares[own]) - own.sum()) / np.sqrt(2 * max(own.sum(), 1)))


def _evident(z: dict[str, float], most: int) -> list[str]:
    return [text for text in sorted(z, key=lambda text: -z[text]) if z[text] > _EVIDENT][:most]


class Recipe:
    def __init__(self, sales: Sales) -> None:
        self.sales, self.rows, self.date = sales, sales.used, quoted(sales.date)
        self.place = ", ".join(map(quoted, sales.place))
        self.years = float(np.ptp(kinds.years(self.rows[sales.date])))
        for name in [name for name in sales.columns if self.rows[name].nunique() < 2]:
            sales.leave_out(name, "is the same for every sale")
        numbers = [Number.of(self.rows[name]) for name in sales.columns if self.rows[name].dtype.kind in "bifM"]
        self.numbers = self._independent(sorted(numbers, key=lambda number: not number.is_year))
        self.categories = [name for name in sales.columns if self.rows[name].dtype.kind not in "bifM"]

    def _independent(self, numbers: list[Number]) -> list[Number]:
        """Without those that the others give, as an age is given by the years of sale and of building."""
        if not numbers:
            return []
        dates = self.rows[self.sales.date]
        times = [t for t in (kinds.years(dates), dates.dt.year) if t.nunique() > 1]
        raw = [self.rows[n.name] if self.rows[n.name].dtype.kind != "M" else n.values for n in numbers]
        dependent = dependent_columns(np.atleast_2d(np.cov(np.array([*times, *raw], dtype=float))))
        repeats = [numbers[k - len(times)] for k, others in dependent.items() if k >= len(times) and (
            min(others) < len(times) or len(others) == 1 or len(np.unique(raw[k - len(times)])) < 30
        )]  # fmt: skip
        for number in repeats:
            self.sales.leave_out(number.name, "follows from the date or the other columns")
        return [number for number in numbers if number.name in self.sales.columns]

    @cached_property
    def importance(self) -> dict[str, float]:
        """How far each number moves the log price, by ridge regression."""
        varying = [number for number in self.numbers if np.ptp(number.values)]
        x = stats.zscore(np.array([number.values for number in varying]).reshape(-1, len(self.rows)), axis=1)
        slopes = np.linalg.solve(x @ x.T + 0.05 * x.shape[1] * np.eye(len(x)), x @ np.log(self.rows[self.sales.price]))
        return dict(zip((number.name for number in varying), np.abs(slopes).tolist(), strict=True))

    @cached_property
    def ranked(self) -> list[Number]:
        """The weightiest first. A home's year always counts."""
        varying = [number for number in self.numbers if number.name in self.importance]
        return sorted(varying, key=lambda n: -max(self.importance[n.name], 0.05 if n.is_year and not n.zero else 0))

    @cached_property
    def ages(self) -> dict[str, Array]:
        """Ages at the sale, for years of building; and the reverse, for a column named as an age."""
        year = self.rows[self.sales.date].dt.year
        names = [
            n.name for n in self.numbers if (n.is_year and not n.zero) or "age" in re.split(r"\W|_", n.name.casefold())
        ]
        return {
            f"{self.date}.dt.year - {quoted(name)}": (year - self.rows[name]).to_numpy(dtype=float) for name in names
        }

    @cached_property
    def _plane(self) -> tuple[Array, bool]:
        state: smooths.State = {}
        smooths.learn_plane(points := self.rows[self.sales.place].to_numpy(dtype=float), self.sales.place, state)
        return smooths.planar(points, state | {"unit": 1.0}), bool(state["projection"])

    def _cells(self, spacing: float) -> Array:
        return pd.factorize((self._plane[0] // spacing) @ [1, 1j])[0]

    @cached_property
    def _spacings(self) -> list[float]:
        """Of the field of levels, the other fields, and local trends: each as fine as its count of cells allows."""
        points, in_metres = self._plane
        spacing, found = max(_FINEST if in_metres else 0, np.ptp(points) / 3000), []
        for most, sales in _CELLS:
            while self._cells(spacing).max() > min(most, max(len(points) / sales, 8)):
                spacing *= 1.15
            found.append(float(f"{spacing:.2g}"))
            spacing *= 2
        return found

    def _field(self, coarser: int, more: str = "") -> str:
        return f"field({self.place}{more}, spacing={_written(self._spacings[coarser])})"

    @property
    def has_places(self) -> bool:
        return bool(self.sales.place) and len(self.rows[self.sales.place].drop_duplicates()) > 3

    def _plain_terms(self, knots: int) -> Iterator[str]:
        count = len(self.rows)
        for rank, number in enumerate(self.ranked):
            k = knots if (rank < 4 or number.is_year) and count > 2000 else min(knots, 6 if count > 2000 else 5)
            yield number.term(k) if rank < count / 50 else number.text
        zeros = {(self.rows[n.name] == 0).to_numpy().tobytes(): n.zero for n in self.numbers if n.zero}
        flags = [n for n in self.ranked if len(np.unique(n.values)) == 2]
        for values in (n.values == end for n in flags for end in (n.values.min(), n.values.max())):
            zeros.pop(values.tobytes(), None)
        yield from zeros.values()
        yield from (f"re({quoted(name)})" for name in self.categories)
        dates = self.rows[self.sales.date]
        for every in ("month", "week") if self.years < 1 else ("month", "quarter", "year"):
            periods = np.ptp(pooled.periods(kinds.days(dates).to_numpy(), every))
            if 0 < periods <= max(count / 10, 12 if every == "month" else 0) or every == "year":
                yield f"trend({self.date})" if every == "month" else f"trend({self.date}, every='{every}')"
                break

    def pilot(self) -> list[str]:
        """A quick model, whose residuals show what else the formula needs."""
        area = [
            f"re({quoted(level)})"
            for level in self.sales.levels[-1:]
            if 1 < self.rows[level].nunique() < len(self.rows) / 3
        ]
        return [*filter(None, self._plain_terms(6)), *([self._field(1)] if self.has_places else area)]

    def _varying(self, residual: Array) -> Iterator[str]:
        """Slopes and trends that vary from place to place, where the residuals show that they do."""
        sales, dates = self.sales, kinds.years(self.rows[self.sales.date]).to_numpy()
        level = quoted(sales.levels[-1]) if sales.levels else ""
        area = pd.factorize(self.rows[sales.levels[-1]])[0] if level else np.zeros(1, dtype=int)
        if self.has_places or level:
            cells = [self._cells(size * self._spacings[1]) for size in (1, 3)] if self.has_places else [area]
            z = {n.text: max(_in_groups(residual, n.values, c) for c in cells) for n in self.ranked}
            for text in _evident(z, _SLOPES):
                yield self._field(1, f", by={text}") if self.has_places else f"re({level}, by={text})"
            if (
                self.has_places
                and self.years > 0.4
                and max(_in_groups(residual, dates, c) for c in cells) > _EVIDENT - 1
            ):
                yield self._field(2, f", {self.date}")
        for every, count in (("quarter", 4), ("year", 1)):
            if 0 < area.max() * count * self.years < 3000 and count * self.years > 2:
                if not self.has_places or _in_groups(residual, dates, area) > _EVIDENT:
                    yield f"trend({self.date}, by={level}, every='{every}')"
                break
        z = {
            f"re({quoted(name)}, by={number.text})": _in_groups(residual, number.values, groups)
            for name in self.categories
            if (groups := pd.factorize(self.rows[name])[0]).max() < 300
            for number in self.ranked[:3]
        }
        yield from _evident(z, 3)

    def terms(self, residual: Array, steps: list[str]) -> list[str]:
        """`residual` is the pilot's, less the `steps`."""
        residual = residual.clip(*np.quantile(residual, [0.03, 0.97]))
        residual, terms = residual - residual.mean(), [*filter(None, self._plain_terms(10)), *steps]
        for text, age in self.ages.items():  # a new home's premium wears off
            if np.median(age) < 500 and 30 <= np.count_nonzero(age < 4) < 0.9 * len(age) and self.years > 2:
                terms.append(f"s(clip({text}, 0, 6), k=4)")
        for number in self.ranked:  # codes, and whole numbers whose values each have an effect of their own
            codes = pd.factorize(self.rows[number.name])[0]
            if (
                10 < codes.max() < min(300, len(codes) / 30)
                and not number.is_year
                and not (self.rows[number.name] % 1).any()
            ):
                n = np.bincount(codes)
                if np.sum(np.bincount(codes, residual) ** 2 / n) / residual.var() > 2 * len(n) + 4 * np.sqrt(
                    2 * len(n)
                ):
                    terms.append(f"re({quoted(number.name)})")
        if len(paired := [n.text for n in self.ranked[: min(_PAIRED, int(np.sqrt(len(residual)) / 8))]]) > 1:
            if self.years > 0.8:
                paired.append(self.date)
            terms.append(f"pairs({', '.join(paired)})")
        if self.years > 0.5 and len(self.rows) > 200 and self.rows[self.sales.date].dt.month.nunique() > 1:
            terms.append(f"season({self.date})")
        return [*terms, *([self._field(0)] if self.has_places else []), *self._varying(residual)]

    def noise(self, residual: Array, steps: list[str]) -> list[str]:
        """The columns that tell most of the size of the residuals, each given those before it."""
        count, size, left = min(_NOISY, len(self.rows) // 300), stats.rankdata(np.abs(residual)), self.ranked[:]
        terms: list[str] = []
        groups = {n.name: (stats.rankdata(n.values) * 6 // (len(size) + 1)).astype(int) for n in left}
        while left and len(terms) < count:
            means = [pd.Series(size).groupby(groups[n.name]).transform("mean").to_numpy() for n in left]
            number = left.pop(best := int(np.argmax(np.var(means, axis=1))))
            terms.append(number.term(5) if len(size) > 2000 else number.text)
            size = size - means[best]
        terms += [f"re({quoted(name)})" for name in self.categories[:count] if self.rows[name].nunique() < 100] + steps
        # Time keeps its last level: a drift would narrow or widen intervals without end.
        if self.years > 0.4 and count > 2:
            dates = self.rows[self.sales.date].dt
            first, last = (np.quantile(dates.year + dates.month / 12, [0, 1]) + np.array([0.006, -0.006])).round(2)
            years = f"{self.date}.dt.year + {self.date}.dt.month / 12"
            terms.append(f"s(clip({years}, {first}, {last}), k={6 if self.years > 4 else 4})")
        if self.has_places and count > 2:
            return [*terms, self._field(1)]
        return terms + [
            f"re({quoted(level)})"
            for level in self.sales.levels[-1:]
            if 1 < self.rows[level].nunique() < len(self.rows) / 10
        ]
