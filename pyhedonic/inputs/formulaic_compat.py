"""The one boundary with formulaic, which expands a formula's operators and codes its categories.

It never sees a column's name or evaluates a term: it gets aliases, and values that `expressions.py` worked out.
tests/test_formulaic_compat.py holds it to what is assumed here.
"""

import keyword
import math
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import dataclass
from itertools import product, takewhile
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic import ModelSpec
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Factor, OrderedSet
from formulaic.parser.types import Term as FormulaicTerm
from formulaic.transforms import TRANSFORMS as _TRANSFORMS
from formulaic.utils.stateful_transforms import stateful_transform
from scipy import sparse

from pyhedonic.errors import InputError
from pyhedonic.limits import require_within

# The text of each factor in a product.
Term = tuple[str, ...]

# formulaic's exp10 is x ** 10, its lag reads other rows, and hashed leaves levels empty.
TRANSFORMS: dict[str, Any] = {name: f for name, f in _TRANSFORMS.items() if name not in ("exp10", "lag", "hashed", "Q")}
STATEFUL = {name for name, function in TRANSFORMS.items() if hasattr(function, "__is_stateful_transform__")}
# Names that mean something other than a column, unless they are in backticks.
NAMESPACES = {"np", "contr", "Treatment", "Sum", "Helmert", "Diff", "Poly", "int", "float", "str", "bool"}

_QUOTED = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`([^`]*)`|\^""")
_ALIAS = re.compile(r"_column_\d+_")


class Aliases:
    """Python's names for the columns in backticks. A caret becomes `**` here, before Python gives it a precedence."""

    def __init__(self, text: str) -> None:
        self.columns: dict[str, str] = {}
        self.code = _QUOTED.sub(self._replace, text).strip()

    def _replace(self, found: re.Match[str]) -> str:
        if (name := found[1]) is None:
            return "**" if found[0] == "^" else found[0]
        ordinary = name.isidentifier() and unicodedata.normalize("NFKC", name) == name
        if ordinary and not (keyword.iskeyword(name) or name in NAMESPACES or _ALIAS.search(name)):
            return f" {name} "
        alias = next((a for a, known in self.columns.items() if known == name), f"_column_{len(self.columns)}_")
        self.columns[alias] = name
        return f" {alias} "

    def restore(self, code: str, quote: str = "`") -> str:
        return _ALIAS.sub(lambda a: quote + self.columns[a[0]] + quote if a[0] in self.columns else a[0], code)


@dataclass(frozen=True)
class Side:
    """The terms on one side of `~` or `|`, without the intercept. `bare` holds the factors that are just a column."""

    terms: list[Term]
    bare: set[str]
    has_intercept: bool


@dataclass(frozen=True)
class Parsed:
    """`slips` says what the operators would drop in silence. `nestings` holds the two sides of each `a / b`."""

    left: list[Side]
    right: list[Side]
    slips: list[str]
    nestings: list[tuple[str, str]]


class _Operators(DefaultOperatorResolver):
    """formulaic's operators, bounded in size, and with a note wherever arithmetic was probably meant."""

    def __init__(self) -> None:
        super().__init__()
        self.slips: list[str] = []
        self.nestings: list[tuple[str, str]] = []

    @property
    def operators(self) -> list[Any]:
        operators = [copy(operator) for operator in super().operators]
        for operator in operators:
            if operator.symbol == "**":
                operator._to_terms = self._power
            elif operator.symbol in ("*", ":", "/", "-"):
                operator._to_terms = self._checked(operator.symbol, operator._to_terms)
        return operators

    def _checked(self, symbol: str, expand: Callable[..., Any]) -> Callable[..., Any]:
        def checked(*operands: Any) -> Any:
            left, right = operands if len(operands) == 2 else ((), *operands)
            if symbol == "-":
                for term in (term for term in right if term not in left and term != "1"):
                    self.slips.append(f"'-' removes a term, and {term} is not there. For a difference, write I(a - b).")
                return expand(*operands)
            require_within("columns of terms", len(left) * len(right))
            if len(left) == len(right) == 1:
                a, b = str(*left), str(*right)
                if a == b:
                    self.slips.append(f"{a}{symbol}{b} is only {a} in a formula. For the square, write I({a}**2).")
                elif symbol == "/":
                    self.nestings.append((a, b))
            return expand(*operands)

        return checked

    def _power(self, terms: Any, power: Any) -> Any:
        """All interactions up to an order. formulaic's own takes exponential time."""
        base, order = " + ".join(map(str, terms)), " + ".join(map(str, power))
        if not order.isdecimal() or not 1 <= int(order) <= len(terms):
            base = f"({base})" if len(terms) > 1 else base
            self.slips.append(f"In a formula, ** and ^ make interactions. For a power, write I({base}**{order}).")
        expanded = terms
        for _ in range(min(int(order), len(terms)) - 1 if order.isdecimal() else 0):
            require_within("columns of terms", max(len(expanded), math.comb(len(terms), 2)))
            expanded = OrderedSet(a * b for a, b in product(expanded, terms))
        return expanded


def parse(text: str) -> Parsed:
    """Nothing is run. Raises ValueError with the reason if the text is no formula."""
    aliases, operators = Aliases(text), _Operators()
    try:
        parsed = formulaic.Formula(aliases.code, _parser=DefaultFormulaParser(operator_resolver=operators))
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(aliases.restore(str(error).splitlines()[0].rstrip("."))) from None
    before = takewhile(lambda token: token.token != "~", tokenize(aliases.code))
    if hasattr(parsed, "lhs") and sum(token.token not in ("(", ")") for token in before) > 1:
        raise InputError(f"Operators on the left of {text!r} are not arithmetic there. Wrap that side in I(...).")

    def label(factor: Any) -> str:
        return aliases.restore(factor.expr, "" if factor.eval_method == Factor.EvalMethod.LOOKUP else "`")

    def side(terms: Any) -> Side:
        kinds: dict[str, Any] = {}
        for factor in (factor for term in terms if term != "1" for factor in term.factors):
            if factor.eval_method == Factor.EvalMethod.LITERAL:
                operators.slips.append(f"The number {factor.expr} is not a term. Put arithmetic inside I(...).")
            elif kinds.setdefault(label(factor), factor.eval_method) != factor.eval_method:
                raise InputError(f"{label(factor)!r} is both a column and an expression here. Rename the column.")
        kept = [tuple(label(f) for f in term.factors if f.eval_method != Factor.EvalMethod.LITERAL) for term in terms]
        bare = {name for name, kind in kinds.items() if kind == Factor.EvalMethod.LOOKUP}
        return Side([term for term in kept if term], bare, "1" in list(terms))

    left, right = (
        [side(terms) for terms in (parts if isinstance(parts, tuple) else [parts])]
        for parts in (getattr(parsed, "lhs", ()), getattr(parsed, "rhs", ()))
    )
    nestings = [(aliases.restore(a, ""), aliases.restore(b, "")) for a, b in operators.nestings]
    return Parsed(left, right, [aliases.restore(slip) for slip in operators.slips], nestings)


def unwrapped(value: Any) -> Any:
    """The values without what formulaic's transforms attach to them."""
    return getattr(value, "__wrapped__", value)


def is_categorical(value: Any) -> bool:
    if metadata := getattr(value, "__formulaic_metadata__", None):
        return bool(metadata.kind == Factor.Kind.CATEGORICAL)
    return isinstance(value, pd.Series) and (value.dtype == object or isinstance(value.dtype, pd.CategoricalDtype))


@dataclass(frozen=True)
class Coded:
    """The columns of some terms, without the intercept, with each one's name and term."""

    values: sparse.csc_array
    names: list[str]
    terms: list[Term]


class Coder:
    """Turns factors' values into columns. Its first use fixes the levels, and which of them the intercept spans."""

    def __init__(self, terms: Sequence[Term], levels: Mapping[str, list[Any]]) -> None:
        factors = dict.fromkeys(factor for term in terms for factor in term)
        self._aliases = {factor: f"\0{k}\0" for k, factor in enumerate(factors)}
        self._terms = {t: FormulaicTerm([Factor(self._aliases[f], eval_method="lookup") for f in t]) for t in terms}
        intercept = FormulaicTerm([Factor("1", eval_method="literal")])
        formula = formulaic.SimpleFormula([intercept, *self._terms.values()], _ordering="none")
        self._spec = _spec(formula, {self._aliases[name]: known for name, known in levels.items() if name in factors})

    @property
    def levels(self) -> dict[str, list[Any]]:
        states = {name: self._spec.encoder_state.get(alias, (None, {}))[1] for name, alias in self._aliases.items()}
        return {name: list(state["categories"]) for name, state in states.items() if "categories" in state}

    def code(self, values: Mapping[str, Any], rows: int, only: Sequence[Term] | None = None) -> Coded:
        spec = self._spec
        if only is not None:
            spec = spec.subset(formulaic.SimpleFormula([self._terms[term] for term in only], _ordering="none"))
        context = {self._aliases[name]: value for name, value in values.items()}
        try:
            matrix = spec.get_model_matrix(pd.DataFrame(index=pd.RangeIndex(rows)), context=context)
        except (FormulaicError, ValueError, TypeError) as error:
            raise InputError(f"Cannot work out the formula's terms. {self._named(str(error))}") from error
        if self._spec.structure is None:
            self._spec = matrix.model_spec
        return _coded(matrix, self._named)

    def _named(self, text: str) -> str:
        names = list(self._aliases)
        return re.sub("\0(\\d+)\0", lambda alias: names[int(alias[1])], text)


def _spec(formula: Any, levels: Mapping[str, list[Any]], **state: Any) -> ModelSpec:
    encoders = {name: (Factor.Kind.CATEGORICAL, {"categories": known}) for name, known in levels.items()}
    return ModelSpec(formula, output="sparse", na_action="ignore", encoder_state=encoders, **state)


def _coded(matrix: Any, named: Callable[[str], str]) -> Coded:
    spec = matrix.model_spec
    columns = [(k, term) for term, indices in spec.term_indices.items() if term != "1" for k in indices]
    return Coded(
        sparse.csc_array(matrix.__wrapped__, dtype=float)[:, [k for k, _ in columns]],
        [named(spec.column_names[k]) for k, _ in columns],
        [
            tuple(named(f.expr) for f in term.factors if f.eval_method != Factor.EvalMethod.LITERAL)
            for _, term in columns
        ],
    )


def as_in_format_1(
    text: str, side: int, state: Mapping[str, Any], table: pd.DataFrame, functions: Mapping[str, Callable[..., Any]]
) -> Coded:
    """The columns that a fit saved in format 1 was made with, when formulaic itself evaluated the terms."""
    right = formulaic.Formula(text).rhs
    terms = (right if isinstance(right, tuple) else (right, formulaic.Formula("1")))[side]
    context = {name: f if isinstance(f, np.ufunc) else stateful_transform(f) for name, f in functions.items()}
    spec = _spec(terms, state["levels"], transform_state=deepcopy(state["transforms"]))
    return _coded(spec.get_model_matrix(table.reset_index(drop=True), context=context), str)
