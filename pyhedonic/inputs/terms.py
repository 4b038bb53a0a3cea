"""Formula terms as fitted: the columns that they give, for the fitted rows or for new ones."""

import ast
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor
from scipy import sparse

from pyhedonic.algebra.sums import dependent_columns
from pyhedonic.arrays import Array, Rows, blocks
from pyhedonic.errors import InputError, some, suggest
from pyhedonic.inputs import columns
from pyhedonic.inputs.expressions import CONTEXT, Expression
from pyhedonic.inputs.formula import Part
from pyhedonic.inputs.smooths import Smooth
from pyhedonic.limits import require_within


@dataclass(frozen=True)
class TermMatrix:
    """A design matrix without its intercept, made dense only a block of rows at a time.

    The ordinary columns come first, and then each smooth's basis.
    """

    spec: ModelSpec
    part: Part
    names: list[str]
    linear: sparse.csr_array
    smooths: list[Smooth]
    covariates: list[Array]

    def __len__(self) -> int:
        return int(self.linear.shape[0])

    def __getitem__(self, rows: Rows) -> Array:
        bases = [smooth.basis(x[rows]) for smooth, x in zip(self.smooths, self.covariates, strict=True)]
        linear = self.linear[rows].toarray()
        return np.hstack([linear, *bases]) if bases else linear

    def __matmul__(self, coef: Array) -> Array:
        return np.concatenate([self[rows] @ coef for rows in blocks(len(self), self.width)])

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
    def penalties(self) -> pd.DataFrame:
        """P: a row for each column of the matrix, and a column for each smooth scale."""
        penalties = {}
        for smooth, span in zip(self.smooths, self.spans, strict=True):
            for name, penalty in smooth.penalties.items():
                penalties[name] = np.pad(penalty, (span.start, self.width - span.stop))
        return pd.DataFrame(penalties, index=range(self.width), dtype=float)

    @property
    def state(self) -> dict[str, Any]:
        """Everything learned from the fitted rows: knots, centres, levels and the bases kept."""
        encoders = self.spec.encoder_state.items()
        return {
            "transforms": self.spec.transform_state,
            "levels": {name: list(state["categories"]) for name, (_, state) in encoders if "categories" in state},
            "keep": {smooth.name: smooth.keep for smooth in self.smooths},
        }

    def position_of(self, smooth: str) -> int:
        """Which smooth has this name, whatever its spacing."""
        names = [known.name for known in self.smooths]
        for position, name in enumerate(names):
            if name.replace(" ", "") == smooth.replace(" ", ""):
                return position
        raise InputError(f"The formula has no smooth {smooth!r}. {suggest(smooth, names)}")

    def on(self, table: pd.DataFrame) -> "TermMatrix":
        """The same terms for other rows."""
        return _evaluate(self.part, self.spec, table, self.state["keep"])


def _smooth_arguments(expression: Expression) -> list[str] | None:
    def is_smooth(node: ast.AST) -> bool:
        return isinstance(node, ast.Call) and getattr(node.func, "id", None) in ("s", "te", "re")

    root = expression.tree
    if any(is_smooth(node) for node in ast.walk(root) if node is not root):
        raise InputError(f"{expression.text} has a smooth inside another term. A smooth must stand alone.")
    return [expression.source(a) for a in root.args] if isinstance(root, ast.Call) and is_smooth(root) else None


def _require_known_levels(part: Part, spec: ModelSpec, table: pd.DataFrame) -> None:
    """formulaic would code a level that it does not know as the reference level."""
    for expression in part.expressions:
        known = spec.encoder_state.get(expression.text, (None, {}))[1].get("categories")
        if known is None:
            continue
        node = _uncoded(expression)
        values = pd.Series(expression.evaluate(node, table))
        if len(new := values[~values.isin(known)].unique()):
            name = expression.source(node)
            raise InputError(
                f"{name!r} has the level {some(new)}, and {expression.text} knows only {some(known, most=12)}. "
                f"Recode those rows, or fit with re({name}), which allows new levels."
            )


def _uncoded(expression: Expression) -> ast.expr:
    """The x in C(x, ...); any other expression whole."""
    match expression.tree:
        case ast.Call(func=ast.Name(id="C"), args=[inner, *_]):
            return inner
    return expression.tree


def _evaluate(part: Part, spec: ModelSpec, table: pd.DataFrame, keep: dict[str, Array]) -> TermMatrix:
    arguments = {e.text: found for e in part.expressions if (found := _smooth_arguments(e)) is not None}
    for expression in part.expressions:
        kind = spec.encoder_state.get(expression.text, (None,))[0]
        if (name := expression.column(expression.tree)) and kind == Factor.Kind.NUMERICAL:
            columns.require_numeric(table[name])
    _require_known_levels(part, spec, table)
    try:
        matrix = spec.get_model_matrix(table.reset_index(drop=True), context=CONTEXT)
    except (FormulaicError, ValueError, TypeError) as error:
        if isinstance(error.__cause__, InputError):
            raise error.__cause__ from None
        raise InputError(f"Cannot work out the formula's terms. {error}") from error
    spec, values = matrix.model_spec, sparse.csc_array(matrix.__wrapped__, dtype=float)
    ordinary: list[int] = []
    smooths, covariates = [], []
    for term, indices in spec.term_indices.items():
        name = term.factors[0].expr
        if not any(factor.expr in arguments for factor in term.factors):
            ordinary += indices if term != "1" else []
        elif len(term.factors) > 1:
            raise InputError(f"{term} crosses a smooth with another term. Use te() for a joint smooth.")
        else:
            state = spec.transform_state[name] if name in spec.transform_state else _state_of(spec, name)
            smooths.append(Smooth(name, arguments[name], state, keep.get(name, np.arange(len(state["penalty"])))))
            covariates.append(values[:, indices].toarray())
    names = [spec.column_names[index] for index in ordinary]
    if not np.isfinite(values.data).all():
        faults = {f"{n} is not finite": ~np.isfinite(values[:, k].toarray()) for k, n in enumerate(spec.column_names)}
        where = columns.describe({f: rows for f, rows in faults.items() if rows.any()}, table.index)
        raise InputError(f"{where}. Correct those rows, or change the term.")
    return TermMatrix(spec, part, names, values[:, ordinary].tocsr(), smooths, covariates)


def _state_of(spec: ModelSpec, name: str) -> dict[str, Any]:
    """A transform's state when formulaic has keyed it by a cleaned form of its backticked names."""

    def letters(text: str) -> str:
        return "".join(filter(str.isalnum, text))

    return next(state for key, state in spec.transform_state.items() if letters(key) == letters(name))


def _check_levels(part: Part, table: pd.DataFrame) -> None:
    """Refuse a column that would silently become many indicators, or none."""
    for expression in part.expressions:
        inner = _uncoded(expression)
        name, coded = expression.column(inner), inner is not expression.tree
        if name is None or (not coded and table[name].dtype.kind in "biuf"):
            continue
        levels = pd.Series(table[name].unique())
        if not coded and levels.dtype.kind in "Mm":
            raise InputError(f"{name!r} holds dates. Make a column of years or of days since a start from it.")
        numeric = levels.astype(str).str.fullmatch(r"\W*\d[\d\s.,']*\W*")
        if not coded and columns.is_text(table[name]) and numeric.mean() > 0.5:
            raise InputError(
                f"{name!r} holds numbers as text, such as {some(levels[numeric.argsort()], most=3)}. "
                f"Convert it with pandas.to_numeric, or write C({name}) if these are categories."
            )
        if len(levels) == 1:
            raise InputError(f"{name!r} is constant: it is always {some(levels)}. Remove it from the formula.")
        require_within("columns of terms", len(levels))


def learn(part: Part, table: pd.DataFrame) -> TermMatrix:
    """Fit the terms' knots, centres and levels to these rows."""
    _check_levels(part, table)
    matrix = _evaluate(part, ModelSpec(part.terms, output="sparse", na_action="ignore"), table, {})
    if any("levels" in expression.text for expression in part.expressions):
        _require_known_levels(part, matrix.spec, table)
    require_within("columns of terms", matrix.width)
    return _without_repeats(matrix) if matrix.smooths else matrix


def restore(part: Part, state: dict[str, Any], table: pd.DataFrame) -> TermMatrix:
    """The terms again, from their `state`."""
    encoders = {name: (Factor.Kind.CATEGORICAL, {"categories": levels}) for name, levels in state["levels"].items()}
    spec = ModelSpec(
        part.terms,
        output="sparse",
        na_action="ignore",
        transform_state=state["transforms"],
        encoder_state=encoders,
    )
    return _evaluate(part, spec, table, state["keep"])


def _without_repeats(matrix: TermMatrix) -> TermMatrix:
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
    smooths = [
        replace(smooth, keep=smooth.keep[~np.isin(np.r_[span], repeats)])
        for smooth, span in zip(matrix.smooths, matrix.spans, strict=True)
    ]
    return replace(matrix, smooths=smooths)
