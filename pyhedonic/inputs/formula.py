"""Parsing `response ~ sale terms | area terms`. Nothing here runs the formula's code."""

import ast
import re
from dataclasses import dataclass

import pandas as pd

from pyhedonic.errors import InputError
from pyhedonic.inputs import formulaic_compat
from pyhedonic.inputs.columns import Faults
from pyhedonic.inputs.expressions import Expression
from pyhedonic.inputs.formulaic_compat import Side, Term
from pyhedonic.inputs.response import Response

_SHAPE = "Write it as 'log(price) ~ sale terms | area terms'; the area terms are optional."
# How R and Stata spell things, and how we do.
_SPELLINGS = {
    r"(?:as\.)?(?:factor|ordered|character)\(|relevel\(|i\.[a-zA-Z]": "C(x), or C(x, Treatment('base'))",
    r"as\.(?:numeric|integer|double)\(": "the column itself",
    r"ifelse\(": "np.where(condition, a, b)",
    r"pm(?:in|ax)\(": "minimum(a, b) or maximum(a, b)",
    r"ln\(": "log(x)",
    r"ns\(": "cr(x, df=4, constraints='center'), or s(x)",
    r"offset\(": "it on the left, as in log(price / area)",
    r"%in%": "I((x == 'a') | (x == 'b'))",
    r"= *(?:TRUE|FALSE|T|F) *[,)]": "True or False",
    r"log\([^()]*, *(?:base *= *)?[\d.]+\)": "log10(x) or log2(x)",
}


def _has_slope(expression: Expression, of: Expression, terms: list[Term]) -> bool:
    """Whether it is a term of its own that holds a straight line in another expression."""
    nodes = [expression.tree] if expression.by is None else []
    for call in expression.calls("s", "te", "I", "center", "scale", "standardize", "poly", "bs", "cr") if nodes else ():
        nodes += call.args if call is expression.tree else []
    same = of.source(of.tree).replace("np.", "") in (expression.source(node).replace("np.", "") for node in nodes)
    spans_it = bool(expression.calls("C")) and expression.groups == of.columns()
    return (expression.text,) in terms and (same or spans_it)


@dataclass(frozen=True)
class Part:
    """One side of a formula, or one side of its bar. `nestings` holds the two sides of each `a / b`."""

    terms: list[Term]
    expressions: list[Expression]
    nestings: list[tuple[str, str]]

    @classmethod
    def of(cls, side: Side, nestings: list[tuple[str, str]]) -> Part:
        factors = dict.fromkeys(factor for term in side.terms for factor in term)
        expressions, terms = [Expression(text, text in side.bare) for text in factors], list(side.terms)
        # Slopes vary around a common one, which a spline of the same number would already have.
        for varying in [e for e in expressions if e.by and e.calls("re", "field")]:
            assert varying.by
            name = varying.column(varying.by)
            common = Expression(name or varying.source(varying.by, "`"), bool(name))
            if not any(_has_slope(e, common, terms) for e in expressions):
                common = common if name or isinstance(common.tree, ast.Call) else Expression(f"I({common.text})", False)
                if common.text not in [e.text for e in expressions]:
                    expressions.append(common)
                terms = list(dict.fromkeys([*terms, (common.text,)]))
        return cls(terms, expressions, nestings)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for expression in self.expressions for name in expression.columns()))

    def reading(self, *columns: str) -> Part:
        """Only the terms that read one of these columns."""
        own = {e.text for e in self.expressions if not set(columns).isdisjoint(e.columns())}
        terms = [term for term in self.terms if own.intersection(term)]
        return Part(terms, [e for e in self.expressions if any(e.text in term for term in terms)], [])

    def without(self, columns: list[str]) -> Part:
        """Only the expressions that read none of these columns, to check rows by."""
        return Part([], [e for e in self.expressions if set(columns).isdisjoint(e.columns())], [])

    def faults(self, table: pd.DataFrame) -> Faults:
        """Rows with nothing missing where a term still has no finite value."""
        return {fault: rows for e in self.expressions for fault, rows in e.faults(table).items()}


@dataclass(frozen=True)
class Formula:
    text: str
    left: Part
    sale: Part
    area: Part
    noise: Part

    @property
    def sale_columns(self) -> list[str]:
        """Those that a row to value needs."""
        return list(dict.fromkeys([*self.sale.columns, *self.noise.columns]))

    @property
    def response(self) -> Response:
        return Response.of(self.left.expressions[0])

    def require_harmless(self, remedy: str) -> None:
        for expression in (
            *self.left.expressions,
            *self.sale.expressions,
            *self.area.expressions,
            *self.noise.expressions,
        ):
            if part := expression.unsafe_part():
                raise InputError(f"A saved formula may hold only known transforms and arithmetic, not {part}. {remedy}")

    @classmethod
    def parse(cls, text: str, fitted: bool = False, noise: str | None = None) -> Formula:
        """A formula that is already `fitted` is past correcting, and so its slips are let through."""
        if not isinstance(text, str):
            raise InputError(f"The formula must be text, not {type(text).__name__}. {_SHAPE}")
        for pattern, ours in {} if fitted else _SPELLINGS.items():
            if found := re.search(rf"(?<![\w.])(?:{pattern})" if pattern[0] not in "%=" else pattern, _bare(text)):
                raise InputError(f"Formulas here have no {found[0].strip('=,( ')!r}. Write {ours}.")
        try:
            parsed = formulaic_compat.parse(text)
        except InputError:
            raise
        except ValueError as error:
            hint = "Name the grouping in `area`, or use re(g), in place of (1 | g)." if "|" in str(error) else _SHAPE
            hint = "Put backticks around a name that has odd characters." if "invalid" in str(error) else hint
            raise InputError(f"Cannot read the formula {text!r}: {error}. {hint}") from None
        if [[len(term) for term in side.terms] for side in parsed.left] != [[1]] or len(parsed.right) > 2:
            raise InputError(f"The formula {text!r} needs one response and at most one '|'. {_SHAPE}")
        if not all(side.has_intercept for side in parsed.right):
            raise InputError("These models always have an intercept. Remove '0' or '- 1' from the formula.")
        if parsed.slips and not fitted:
            raise InputError(parsed.slips[0])
        sides = [*parsed.left, *parsed.right, Side([], set(), True)][:3]
        left, sale, area = (Part.of(side, parsed.nestings) for side in sides)
        formula = cls(text, left, sale, area, Part([], [], []) if noise is None else cls._noise(noise, fitted))
        if not formula.left.columns:
            raise InputError(f"The left side of {text!r} names no column. {_SHAPE}")
        return formula

    @classmethod
    def _noise(cls, terms: str, fitted: bool) -> Part:
        if not isinstance(terms, str) or "~" in _bare(terms := terms.strip().removeprefix("~")):
            raise InputError(f"noise is {terms!r}. Give only its terms, as in noise='log(living_area) + s(age)'.")
        formula = cls.parse(f"noise ~ {terms}", fitted)
        if formula.area.terms:
            raise InputError("`noise` has no '|'. List all its terms together.")
        return formula.sale


def _bare(text: str) -> str:
    """The formula without what is in quotes or backticks."""
    return re.sub(r"""`[^`]*`|'[^']*'|"[^"]*\"""", "x", text)
