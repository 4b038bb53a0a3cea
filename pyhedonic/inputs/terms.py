"""Formula terms as fitted: the columns that they give, for the fitted rows or for new ones."""

import ast
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pyhedonic.algebra.sums import dependent_columns
from pyhedonic.arrays import Array, Rows, blocks
from pyhedonic.errors import InputError, listing, suggest
from pyhedonic.inputs import arithmetic, columns, kinds
from pyhedonic.inputs.expressions import Expression, State
from pyhedonic.inputs.fitted_smooths import PooledSmooth, Smooth
from pyhedonic.inputs.formula import Part
from pyhedonic.inputs.formulaic_compat import Coded, Coder, Term, is_categorical, unwrapped
from pyhedonic.inputs.pooled import Weights
from pyhedonic.limits import LIMITS, require_within

_DATE_TEXT = r"\d{1,2}[/.-]\d{1,2}[/.-]\d{2,4}(?:[ T].*)?|\d{1,2}[ -][A-Za-z]{3,9}[ -]\d{2,4}|\d{4}[-/]\d\d?[-/]\d\d?.*"
_FEW = 24  # effects, whose columns are quicker dense


@dataclass(frozen=True)
class TermMatrix:
    """A design matrix without its intercept, made dense only a block of rows at a time.

    The ordinary columns come first, each with its name and term, and then each smooth's basis. Smooths with many
    effects stand last, and their columns are kept sparse; `dense` is the matrix without them.
    """

    part: Part
    coder: Coder
    transforms: State
    names: list[str]
    terms: list[Term]
    linear: sparse.csr_array
    smooths: list[Smooth]
    covariates: list[Array]
    # For a saved fit whose formula would now give other columns: those that it was fitted with.
    outdated: Coded | None = None

    def __len__(self) -> int:
        return int(self.linear.shape[0])

    def __getitem__(self, rows: Rows) -> Array:
        bases = [smooth.basis(x[rows]) for smooth, x in zip(self.smooths, self.covariates, strict=True)]
        linear = self.linear[rows].toarray()
        return np.hstack([linear, *bases]) if bases else linear

    @cached_property
    def dense(self) -> TermMatrix:
        count = len(self.smooths) - len(self.sparse_smooths)
        return replace(self, smooths=self.smooths[:count], covariates=self.covariates[:count])

    @property
    def pooled(self) -> list[tuple[PooledSmooth, Array]]:
        """The sums of independent effects, and their covariates."""
        pairs = zip(self.smooths, self.covariates, strict=True)
        return [(smooth, x) for smooth, x in pairs if isinstance(smooth, PooledSmooth)]

    @property
    def sparse_smooths(self) -> list[tuple[PooledSmooth, Array]]:
        return [(smooth, x) for smooth, x in self.pooled if smooth.is_sparse]

    def weights(self, rows: Rows) -> dict[str, Weights]:
        """Of each sum of independent effects."""
        return {smooth.name: smooth.kind.columns(x[rows]) for smooth, x in self.pooled}

    def sparse_part(self, rows: Rows, weights: dict[str, Weights] | None = None) -> sparse.csr_array:
        """The sparse columns, before `sparse_mean` is taken from them. These rows' `weights` save making them again."""
        parts = [weights[s.name][0] if weights else s.sparse_basis(x[rows]) for s, x in self.sparse_smooths]
        return sparse.hstack(parts, format="csr") if parts else self.linear[rows][:, :0]

    @cached_property
    def sparse_mean(self) -> Array:
        return np.concatenate([[], *(smooth.state["mean"] for smooth, _ in self.sparse_smooths)])

    def uncentred(self, rows: Rows) -> Any:
        """All the columns, for taking differences. They are a sparse array if some are sparse."""
        if not self.sparse_smooths:
            return self[rows]
        return sparse.hstack([sparse.csr_array(self.dense[rows]), self.sparse_part(rows)], format="csr")

    def offset(self, coef: Array) -> Array:
        """What centring the sparse columns takes from every row."""
        return self.sparse_mean @ coef[self.dense.width :]

    def times(
        self, rows: Rows, coef: Array, offset: Array | None = None, weights: dict[str, Weights] | None = None
    ) -> Array:
        product = self.dense[rows] @ coef[: self.dense.width]
        if self.sparse_smooths:
            product += self.sparse_part(rows, weights) @ coef[self.dense.width :]
            product -= self.offset(coef) if offset is None else offset
        return product

    def __matmul__(self, coef: Array) -> Array:
        return np.concatenate([self.times(rows, coef) for rows in blocks(len(self), self.dense.width + 32)])

    @property
    def basis_names(self) -> list[str]:
        return [name for smooth in self.smooths for name in smooth.basis_names]

    @property
    def width(self) -> int:
        return len(self.names) + sum(len(smooth.keep) for smooth in self.smooths)

    @property
    def spans(self) -> list[slice]:
        """The columns of each smooth."""
        edges = np.cumsum([len(self.names), *(len(smooth.keep) for smooth in self.smooths)])
        return [slice(*edges[k : k + 2]) for k in range(len(self.smooths))]

    @property
    def scales(self) -> dict[str, float]:
        """Each smooth scale, with its `Pooled.units`."""
        return {name: smooth.units[name] for smooth in self.smooths for name in smooth.penalties}

    @property
    def penalties(self) -> pd.DataFrame:
        """P: a row for each dense column, and a column for each of the `scales`."""
        penalties, width = dict.fromkeys(self.scales, np.zeros(self.dense.width)), self.dense.width
        for smooth, span in zip(self.dense.smooths, self.dense.spans, strict=True):
            for name, penalty in smooth.penalties.items():
                penalties[name] = np.pad(penalty, (span.start, width - span.stop))
        return pd.DataFrame(penalties, index=range(width), dtype=float)

    @property
    def sparse_scales(self) -> dict[str, int]:
        """The count of sparse columns under each scale, in their order."""
        return {name: int(own.sum()) for smooth, _ in self.sparse_smooths for name, own in smooth.penalties.items()}

    @property
    def state(self) -> dict[str, Any]:
        """Everything learned from the fitted rows: knots, centres, levels and the bases kept."""
        state = {"transforms": self.transforms, "levels": self.coder.levels, "keep": self._keep}
        old = self.outdated
        return state | ({"outdated": (old.values.toarray(), old.names, old.terms)} if old else {})

    @property
    def _keep(self) -> dict[str, Array]:
        return {smooth.name: smooth.keep for smooth in self.smooths}

    def position_of(self, smooth: str) -> int:
        """Which smooth has this name, whatever its spacing."""
        names = [known.name for known in self.smooths]
        for position, name in enumerate(names):
            if name.replace(" ", "") == smooth.replace(" ", ""):
                return position
        raise InputError(f"The formula has no smooth {smooth!r}. {suggest(smooth, names)}")

    def columns_of(self, part: Part) -> Array:
        """Where the columns of some of the terms are."""
        owners = [*self.terms, *((smooth.name,) for smooth in self.smooths for _ in smooth.keep)]
        wanted = set(part.terms)
        return np.flatnonzero([owner in wanted for owner in owners])

    def on(self, table: pd.DataFrame, only: Part | None = None) -> TermMatrix:
        """The same terms, or `only` some of them, for other rows."""
        if self.outdated:
            raise InputError(
                "This fit was saved by pyhedonic 0.2 or earlier, which worked out one of its terms wrongly (see the "
                "changelog), so it cannot value other homes. Fit it again."
            )
        part = only or self.part
        values = _factors(part, table, self.transforms)
        _require_known_levels(part, self.coder.levels, values)
        coded = self.coder.code(values, len(table), only.terms if only else None)
        return _assemble(part, self.coder, self.transforms, coded, self._keep, table.index)

    def require_rowwise(self, fitted: pd.DataFrame) -> None:
        """Refuse terms such as I(x - x.mean()), whose value for a row depends on the rows beside it."""
        doubtful = [expression for expression in self.part.expressions if expression.unsafe_part()]
        if not doubtful:
            return
        numeric = fitted[self.part.columns].select_dtypes("number").to_numpy()
        sample = np.linspace(0, len(fitted) - 1, 9).astype(int)
        sample = np.unique(np.r_[sample, numeric.argmin(axis=0), numeric.argmax(axis=0)])
        try:
            alone = np.vstack([self.on(fitted.iloc[[row]])[:] for row in sample])
        except InputError:
            alone = np.array(np.nan)
        if not np.allclose(alone, self[sample]) or any(e.summarises_rows(fitted) for e in doubtful):
            raise InputError(
                f"One of {listing(e.text for e in doubtful)} depends on other rows, so it would mean something else "
                "for new ones. Use center() or scale(), which remember the fitted rows, or make the column before "
                "fitting."
            )


def _factors(part: Part, table: pd.DataFrame, transforms: State) -> dict[str, Any]:
    return {expression.text: expression.factor(table, transforms) for expression in part.expressions}


def _smooth_arguments(expression: Expression) -> list[str] | None:
    calls = expression.calls(*arithmetic.SMOOTHS)
    if any(call is not expression.tree for call in calls):
        raise InputError(f"{expression.text} has a smooth inside another term. A smooth must stand alone.")
    return [expression.source(node) for node in (*calls[0].args, expression.by) if node] if calls else None


def _require_known_levels(part: Part, levels: dict[str, list[Any]], values: dict[str, Any]) -> None:
    """formulaic would code a level that it does not know as the reference level."""
    for expression in (e for e in part.expressions if e.text in levels):
        known, found = levels[expression.text], pd.Series(unwrapped(values[expression.text]))
        if len(new := found[~found.isin(known)].unique()):
            name = expression.source(expression.uncoded)
            remedy = f"Recode those rows, or fit with re({name}), which gives a new level the average effect."
            if _is_later(new, known):
                remedy = (
                    f"To value at the last fitted level, set {name} to {max(known)}. To follow the market ahead of "
                    f"it, fit with trend(date)."
                )
            raise InputError(
                f"{name!r} has the level {listing(new)}, and {expression.text} knows only "
                f"{listing(known, most=12)}. {remedy}"
            )


def _is_later(new: Any, known: list[Any]) -> bool:
    """Whether new levels come after all the known ones, as periods do."""
    try:
        codes, _ = kinds.in_time_order(kinds.plain(pd.Series([*known, *new], dtype=object)))
    except InputError, TypeError:
        return False
    return bool(codes[len(known) :].min() > codes[: len(known)].max())


def _assemble(
    part: Part, coder: Coder, transforms: State, coded: Coded, keep: dict[str, Array], index: pd.Index
) -> TermMatrix:
    """Part the smooths' covariates from the ordinary columns."""
    values = coded.values
    if not np.isfinite(values.data).all():
        faults = {f"{n} is not finite": ~np.isfinite(values[:, [k]].toarray()[:, 0]) for k, n in enumerate(coded.names)}
        where = columns.describe({fault: rows for fault, rows in faults.items() if rows.any()}, index)
        raise InputError(f"{where}. Correct those rows, or change the term.")
    arguments = {e.text: found for e in part.expressions if (found := _smooth_arguments(e)) is not None}
    smooths, covariates = [], []
    own = [term for term in part.terms if arguments.keys() & set(term)]
    for term in sorted(own, key=lambda term: len(term) == 1 and bool(transforms[term[0]].get("sparse"))):
        if len(term) > 1:
            raise InputError(f"{':'.join(term)} crosses a smooth with another term. Use by=, ti() or te().")
        smooths.append(Smooth.of(term[0], arguments[term[0]], transforms[term[0]], keep.get(term[0])))
        covariates.append(values[:, [k for k, owner in enumerate(coded.terms) if owner == term]].toarray())
    ordinary = [k for k, term in enumerate(coded.terms) if term[0] not in arguments]
    names, terms = ([labels[k] for k in ordinary] for labels in (coded.names, coded.terms))
    return TermMatrix(part, coder, transforms, names, terms, values[:, ordinary].tocsr(), smooths, covariates)  # type: ignore[arg-type]


def _check_category(expression: Expression, value: pd.Series) -> None:
    """Refuse a column that would silently become many indicators, or none."""
    name, count = expression.source(expression.uncoded), value.nunique()
    if count == 1:
        raise InputError(f"{name!r} is constant: it is always {listing(value.unique())}. Remove it from the formula.")
    if isinstance(expression.tree, ast.Name) and kinds.is_text(value):
        levels = value.drop_duplicates()
        if levels.astype(str).str.fullmatch(_DATE_TEXT).mean() > 0.5:
            raise InputError(
                f"{name!r} holds dates as text, such as {listing(levels, most=3)}. Convert it with pandas.to_datetime."
            )
        if max(columns.looks_numeric(value).mean(), columns.looks_numeric(levels).mean()) > 0.5:
            raise InputError(
                f"{name!r} holds numbers as text, such as {columns.strays(value)}. Correct or convert it, as with "
                f"pandas.to_numeric, or write C({name}) if these are categories."
            )
    if isinstance(expression.tree, ast.Name) and isinstance(value.dtype, pd.CategoricalDtype):
        odd = value[~columns.looks_numeric(value)]
        if 0 < len(odd) < len(value) / 2 and not odd.astype(str).str.contains(r"\w").any():
            raise InputError(f"{name!r} holds numbers, and {columns.strays(value)}. Correct those, or write C({name}).")
    require_within("columns of terms", count)
    if count > max(50, len(value) / 2):
        raise InputError(
            f"{name!r} has {count:,} levels in {len(value):,} rows, as an id does. Remove it, or use re({name})."
        )


def _check_size(part: Part, values: dict[str, Any]) -> None:
    """Count the columns before they are made."""
    widths = {}
    for expression in part.expressions:
        value = unwrapped(values[expression.text])
        if is_categorical(values[expression.text]):
            _check_category(expression, value)
            widths[expression.text] = value.nunique() - 1
        else:
            widths[expression.text] = len(value) if isinstance(value, dict) else int(np.prod(np.shape(value)[1:]))
    require_within("columns of terms", sum(math.prod(widths[factor] for factor in term) for term in part.terms))
    for a, b in part.nestings:
        if a in values and b in values and not (is_categorical(values[a]) or is_categorical(values[b])):
            raise InputError(f"In a formula, {a}/{b} is {a} + {a}:{b}. Write that or, for the ratio, I({a} / {b}).")


def learn(part: Part, table: pd.DataFrame, most_dense: float = 0) -> TermMatrix:
    """Fit the terms' knots, centres and levels to these rows. Up to `most_dense` columns in all, none is sparse."""
    transforms: State = {}
    values, coder = _factors(part, table, transforms), Coder(part.terms, {})
    _check_size(part, values)
    coded = coder.code(values, len(table))
    _require_known_levels(part, coder.levels, values)
    matrix = _assemble(part, coder, transforms, coded, {}, table.index)
    if matrix.width > most_dense:
        for smooth, _ in matrix.pooled:
            smooth.state["sparse"] = len(smooth.keep) > _FEW and not smooth.kind.always_dense
        matrix = _assemble(part, coder, transforms, coded, {}, table.index)
    for wide in (smooth for smooth in matrix.dense.smooths if len(smooth.keep) > LIMITS["columns of terms"][0]):
        raise InputError(
            f"{wide.name} has {len(wide.keep):,} effects, too many for a model with dense columns. Use fewer, or a "
            "stock area model or a copy of its source()."
        )
    require_within("columns of terms", matrix.dense.width)
    require_within("effects of terms", matrix.width)
    if not matrix.dense.smooths:
        return matrix
    return replace(matrix, smooths=[*_without_repeats(matrix.dense), *(smooth for smooth, _ in matrix.sparse_smooths)])


def restore(part: Part, state: dict[str, Any], table: pd.DataFrame) -> TermMatrix:
    """The terms again, from their `state`."""
    coder, transforms = Coder(part.terms, state["levels"]), state["transforms"]
    if "outdated" in state:
        values, names, terms = state["outdated"]
        old = Coded(sparse.csc_array(values), names, terms)
        return replace(_assemble(part, coder, transforms, old, state["keep"], table.index), outdated=old)
    coded = coder.code(_factors(part, table, transforms), len(table))
    return _assemble(part, coder, transforms, coded, state["keep"], table.index)


def _without_repeats(matrix: TermMatrix) -> list[Smooth]:
    """Drop smooths' unpenalised columns that other terms already give; simpler terms keep theirs."""
    free = ~matrix.penalties.any(axis=1).to_numpy()
    by_size = sorted(zip(matrix.smooths, matrix.spans, strict=True), key=lambda pair: len(pair[0].arguments))
    order = np.r_[: len(matrix.names), *(span for _, span in by_size)].astype(int)
    order = order[free[order]]
    origin = matrix[:1][:, order]
    sums, products = np.zeros(len(order)), np.zeros((len(order), len(order)))
    for rows in blocks(len(matrix), matrix.width):
        shifted = matrix[rows][:, order] - origin
        sums += shifted.sum(axis=0)
        products += shifted.T @ shifted
    scatter = products - np.outer(sums, sums) / len(matrix)
    varies = np.diag(scatter) > 0  # constant terms are reported later, by name
    repeats = order[varies][list(dependent_columns(scatter[np.ix_(varies, varies)]))]
    return [
        replace(smooth, keep=smooth.keep[~np.isin(np.r_[span], repeats)])
        for smooth, span in zip(matrix.smooths, matrix.spans, strict=True)
    ]
