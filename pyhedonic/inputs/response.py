"""The left side of a formula, and the way back from it to a price."""

import ast
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from pyhedonic.arrays import Array
from pyhedonic.errors import InputError
from pyhedonic.inputs import columns
from pyhedonic.inputs.expressions import Expression

# No sale is further than this from its expected log price: a hundredfold.
FARTHEST = math.log(100)

# function: (link, factor outside it, shift inside it)
_LINKS = {
    "log": ("log", 1.0, 0.0),
    "log1p": ("log", 1.0, 1.0),
    "log2": ("log", 1 / math.log(2), 0.0),
    "log10": ("log", 1 / math.log(10), 0.0),
    "sqrt": ("sqrt", 1.0, 0.0),
}


def _call(node: ast.expr) -> tuple[str, ast.expr] | None:
    match node:
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(value=ast.Name(id="np"), attr=name), args=[inner]):
            return name, inner
    return None


def _declared_log(node: ast.expr) -> tuple[float, ast.expr] | None:
    """For logged(x) or logged(x, base): the base, and the price that x is the log of."""
    match node:
        case ast.Call(func=ast.Name(id="logged"), args=[x], keywords=[]):
            return math.e, ast.Call(ast.Name("exp"), [x], [])
        case (
            ast.Call(func=ast.Name(id="logged"), args=[x, ast.Constant(value=int(base) | float(base))], keywords=[])
            | ast.Call(
                func=ast.Name(id="logged"), args=[x], keywords=[ast.keyword(value=ast.Constant(value=int(base)))]
            )
        ) if base > 1:
            return base, ast.BinOp(ast.Constant(base), ast.Pow(), x)
        case ast.Call(func=ast.Name(id="logged")):
            raise InputError("Write logged(x) for a natural log, or logged(x, 10) for another base.")
    return None


def _peel_affine(node: ast.expr) -> tuple[float, float, ast.expr]:
    """Write the node as factor * inner + shift, for constants factor and shift."""
    if (call := _call(node)) and call[0] == "I":
        return _peel_affine(call[1])
    match node:
        case ast.BinOp(left=inner, op=op, right=ast.Constant(value=int(c) | float(c))) if c:
            steps = {ast.Mult: (c, 0), ast.Div: (1 / c, 0), ast.Add: (1, c), ast.Sub: (1, -c)}
        case ast.BinOp(left=ast.Constant(value=int(c) | float(c)), op=op, right=inner) if c:
            steps = {ast.Mult: (c, 0), ast.Add: (1, c), ast.Sub: (-1, c)}
        case _:
            return 1.0, 0.0, node
    if type(op) not in steps:
        return 1.0, 0.0, node
    (a, b), (factor, shift, inner) = steps[type(op)], _peel_affine(inner)
    return a * factor, a * shift + b, inner


class Affine(NamedTuple):
    factor: float = 1.0
    shift: float = 0.0


@dataclass(frozen=True)
class Response:
    """y = outer.factor * link(inner.factor * quantity + inner.shift) + outer.shift.

    The quantity is what is left when no more can be undone: usually a column, or else an
    expression such as `price / floor_area`.
    """

    expression: Expression
    link: str
    outer: Affine
    inner: Affine
    core: ast.expr

    @classmethod
    def of(cls, expression: Expression) -> Response:
        factor, shift, node = _peel_affine(expression.tree)
        if declared := _declared_log(node):
            return cls(expression, "log", Affine(factor / math.log(declared[0]), shift), Affine(), declared[1])
        if (call := _call(node)) and call[0] in _LINKS:
            link, outside, inside = _LINKS[call[0]]
            a, b, core = _peel_affine(call[1])
            return cls(expression, link, Affine(factor * outside, shift), Affine(a, b + inside), core)
        return cls(expression, "identity", Affine(factor, shift), Affine(), node)

    @property
    def name(self) -> str:
        return self.expression.source(self.core)

    @property
    def is_log(self) -> bool:
        return self.link == "log"

    def values(self, table: pd.DataFrame) -> Array:
        """y for each row."""
        y = pd.Series(self.expression.evaluate(self.expression.tree, table), name=self.expression.text)
        columns.require_numeric(y)
        return y.to_numpy(dtype=float)

    def quantity(self, table: pd.DataFrame) -> Array:
        return np.asarray(self.expression.evaluate(self.core, table), dtype=float)

    def total(self, table: pd.DataFrame) -> tuple[Array, Array]:
        """For a quantity such as `price / floor_area`, its two sides. Any other is itself over 1."""
        match self.core:
            case ast.BinOp(left=left, op=ast.Div(), right=right):
                if set(self.expression.columns(left)).isdisjoint(self.expression.columns(right)):
                    factor, shift, bare = _peel_affine(left)
                    factor, left = (1.0, left) if shift else (factor, bare)
                    above, below = (np.asarray(self.expression.evaluate(side, table), float) for side in (left, right))
                    return above, np.broadcast_to(below / factor, len(table))
        return self.quantity(table), np.ones(len(table))

    @property
    def is_invertible(self) -> bool:
        tangled = any(isinstance(node, ast.Call | ast.Pow) for node in ast.walk(self.core))
        return not tangled or bool(self.expression.calls("logged")) or self.expression.column(self.core) is not None

    def require_invertible(self) -> None:
        if not self.is_invertible:
            raise InputError(
                f"Cannot undo {self.name} to give prices. Use {', '.join(_LINKS)} or arithmetic with "
                "constants on the left side of the formula."
            )

    def invert(self, y: Array) -> Array:
        """The quantity that gives y."""
        x = (y - self.outer.shift) / self.outer.factor
        x = np.exp(x) if self.is_log else np.maximum(x, 0) ** 2 if self.link == "sqrt" else x
        return (x - self.inner.shift) / self.inner.factor

    @property
    def unit(self) -> float:
        """How far y moves when the link of the bare quantity moves by 1."""
        return abs(self.outer.factor) * abs(self.inner.factor) ** {"log": 0, "sqrt": 0.5, "identity": 1}[self.link]

    @property
    def farthest(self) -> float:
        """The largest error in y that a sale can have."""
        return FARTHEST * abs(self.outer.factor) if self.is_log else math.inf

    @property
    def is_proportional(self) -> bool:
        """Whether a change in y multiplies the price, as far as a shift of 1 inside the log allows."""
        return self.is_log and abs(self.inner.shift) <= 1

    def expected(self, mean: Array, variance: Array) -> Array:
        """The mean of the quantity when y has these moments and, for a log, is normal."""
        m, v = (mean - self.outer.shift) / self.outer.factor, variance / self.outer.factor**2
        x = np.exp(m + v / 2) if self.is_log else m**2 + v if self.link == "sqrt" else m
        return (x - self.inner.shift) / self.inner.factor

    def log_jacobian(self, y: Array) -> Array:
        """log |dy / d quantity|, which puts a density of y on the scale of the quantity."""
        x = (y - self.outer.shift) / self.outer.factor
        slope = -x if self.is_log else -np.log(2 * x) if self.link == "sqrt" else np.zeros_like(x)
        return slope + math.log(abs(self.outer.factor * self.inner.factor))

    def percent(self, effect: Array) -> Array:
        """An effect on a log response, as a percent of the price."""
        return 100 * np.expm1(effect / self.outer.factor)
