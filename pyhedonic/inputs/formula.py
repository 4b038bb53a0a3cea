"""Parsing `response ~ sale terms | area terms`. Nothing here runs the formula's code."""

import math
from dataclasses import dataclass
from itertools import takewhile

import formulaic
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Factor

from pyhedonic.errors import InputError
from pyhedonic.inputs.columns import Faults
from pyhedonic.inputs.expressions import Expression
from pyhedonic.inputs.response import Response

_SHAPE = "Write it as 'log(price) ~ sale terms | area terms'; the area terms are optional."


@dataclass(frozen=True)
class Part:
    """One side of a formula, or one side of its bar."""

    terms: formulaic.SimpleFormula
    expressions: list[Expression]

    @classmethod
    def of(cls, terms: formulaic.SimpleFormula) -> "Part":
        factors = dict.fromkeys(factor for term in terms for factor in term.factors)
        return cls(terms, [Expression(f) for f in factors if f.eval_method != Factor.EvalMethod.LITERAL])

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for expression in self.expressions for name in expression.columns()))

    def faults(self, table: pd.DataFrame) -> Faults:
        """Rows with nothing missing where a term still has no finite value."""
        return {fault: rows for e in self.expressions for fault, rows in e.faults(table).items()}


@dataclass(frozen=True)
class Formula:
    text: str
    left: Part
    sale: Part
    area: Part

    @property
    def response(self) -> Response:
        return Response.of(self.left.expressions[0])

    def require_harmless(self, remedy: str) -> None:
        for expression in (*self.left.expressions, *self.sale.expressions, *self.area.expressions):
            if part := expression.unsafe_part():
                raise InputError(f"A saved formula may hold only known transforms and arithmetic, not {part}. {remedy}")

    def step(self, term: str) -> float:
        """The change in a term that people quote: 1% more inside a logarithm, and otherwise one unit."""
        for expression in (*self.sale.expressions, *self.area.expressions):
            if expression.text == term and (shape := Response.of(expression)).is_log and not shape.inner[1]:
                return shape.outer[0] * math.log(1.01)
        return 1.0

    @classmethod
    def parse(cls, text: str) -> "Formula":
        if not isinstance(text, str):
            raise InputError(f"The formula must be text, not {type(text).__name__}. {_SHAPE}")
        try:
            parsed = formulaic.Formula(text)
        except (FormulaicError, SyntaxError) as error:
            reason = str(error).splitlines()[0].rstrip(".")
            hint = "Name the grouping in `area`, or use re(g), in place of (1 | g)." if "|" in reason else _SHAPE
            raise InputError(f"Cannot read the formula {text!r}: {reason}. {hint}") from None
        left, right = getattr(parsed, "lhs", ()), getattr(parsed, "rhs", ())
        parts = right if isinstance(right, tuple) else (right, formulaic.Formula("1"))
        if isinstance(left, tuple) or len(parts) != 2 or len(left) != 1 or len(left[0].factors) != 1:
            raise InputError(f"The formula {text!r} needs one response and at most one '|'. {_SHAPE}")
        before = takewhile(lambda token: token.token != "~", tokenize(text))
        if sum(token.token not in ("(", ")") for token in before) > 1:
            raise InputError(f"Operators on the left of {text!r} are not arithmetic there. Wrap that side in I(...).")
        if not all("1" in list(part) for part in parts):
            raise InputError("These models always have an intercept. Remove '0' or '- 1' from the formula.")
        formula = cls(text, Part.of(left), Part.of(parts[0]), Part.of(parts[1]))
        if not formula.left.columns:
            raise InputError(f"The left side of {text!r} names no column. {_SHAPE}")
        return formula
