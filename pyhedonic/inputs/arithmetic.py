"""A formula's operators and functions, as those of real numbers however a column is stored."""

import ast
import builtins
import operator
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from pyhedonic.errors import InputError, listing, suggest
from pyhedonic.inputs import formulaic_compat, pooled_terms, smooths
from pyhedonic.limits import require_within

SMOOTHS: dict[str, Callable[..., Any]] = {
    function.__name__: function
    for function in (
        smooths.te,
        smooths.ti,
        smooths.pairs,
        smooths.season,
        pooled_terms.s,
        pooled_terms.re,
        pooled_terms.rw1,
        pooled_terms.trend,
        pooled_terms.field,
    )
}
MATHS = {
    "log1p": np.log1p,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "clip": np.clip,
}
STATEFUL = formulaic_compat.STATEFUL | set(SMOOTHS)
_FUNCTIONS = formulaic_compat.TRANSFORMS | SMOOTHS | MATHS | {"exp10": lambda x: np.power(10.0, x)}
_FUNCTIONS["logged"] = lambda x, base=None: x

_ARITHMETIC: dict[type, Any] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow,
    ast.UAdd: operator.pos, ast.USub: operator.neg,
}  # fmt: skip
_LOGIC: dict[type, Any] = {ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.Invert: operator.invert}
_COMPARISONS: dict[type, Any] = {
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}  # fmt: skip


def _kind(value: Any) -> str:
    return str(getattr(getattr(value, "dtype", None), "kind", ""))


def real(value: Any) -> Any:
    """Whole numbers wrap round at 2 ** 63, and flags add as `or`. Floats do neither."""
    return value.astype(float) if _kind(value) in ("b", "i", "u") else value


def as_levels(value: Any) -> Any:
    """Values for a category: 1994.0 and 1994 are one level, and a level that no row has is none."""
    column = pd.Series(formulaic_compat.unwrapped(value))
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.remove_unused_categories()
    if column.dtype.kind == "f" and ((column % 1 == 0) & (column.abs() < 2**53)).all():
        return column.astype(np.int64)
    return column.astype(object) if isinstance(column.dtype, pd.StringDtype) else column


def _flag(value: Any) -> Any:
    if not np.ndim(value) or not np.isin(value, [0, 1]).all():
        raise ValueError("&, | and ~ join conditions, each in its own parentheses, as in (a > 1) & (b < 2)")
    return value.astype(bool)


def apply(op: ast.AST, *operands: Any) -> Any:
    if type(op) in _LOGIC:
        return _LOGIC[type(op)](*map(_flag, operands))
    if type(op) in _COMPARISONS:
        if not isinstance(op, ast.Eq | ast.NotEq):
            _require_order(*operands)
        return _COMPARISONS[type(op)](*operands)
    if type(op) not in _ARITHMETIC:
        raise ValueError("it has an operator that formulas lack. Join conditions with &, | and ~")
    if isinstance(op, ast.Pow) and all(_kind(operand) == "b" for operand in operands):
        raise ValueError("^ is a power. For one condition or the other, write a != b")
    function = _ARITHMETIC[type(op)]
    if all(isinstance(operand, int | float) for operand in operands):  # constants, which may be a count such as k
        result = float(function(*map(np.float64, operands)))
        return int(result) if result.is_integer() and abs(result) < 2**53 else result
    return function(*(float(x) if isinstance(x, int) else real(x) for x in operands))


def _require_order(*operands: Any) -> None:
    """Text would be compared alphabetically, and 03/04/2016 read with its month first."""
    for operand in operands:
        if formulaic_compat.is_categorical(operand) and not getattr(operand.dtype, "ordered", False):
            raise InputError(
                f"{operand.name!r} has no order over its levels {listing(operand.unique())}, so < and > mean nothing "
                "for it. Make it an ordered pandas.Categorical that lists them all."
            )
        if isinstance(operand, str) and "M" in map(_kind, operands) and not re.match(r"\d{4}", operand):
            raise InputError(f"Write the date {operand!r} year first, as in '2016-03-04'.")


def named(name: str) -> Any:
    """A function or a namespace."""
    if name not in _FUNCTIONS and not hasattr(builtins, name):
        raise InputError(f"Formulas have no function {name!r}. {suggest(name, _FUNCTIONS)}")
    return _FUNCTIONS[name] if name in _FUNCTIONS else getattr(builtins, name)


def call(function: Any, arguments: list[Any], options: dict[str, Any]) -> Any:
    """A function of the formula language, or of NumPy."""
    if function in (pooled_terms.s, pooled_terms.trend) and "by" in options:
        options = options | {"by": as_levels(options["by"])}
    if function is pooled_terms.re:
        arguments = [*map(as_levels, arguments)]
    elif function is _FUNCTIONS["C"]:
        arguments = [*map(as_levels, arguments[:1]), *arguments[1:]]
    elif function is not _FUNCTIONS["I"]:
        arguments = [real(argument) for argument in arguments]
    if isinstance(function, np.ufunc) and (len(arguments) > function.nin or options):
        other_base = ". For another base, use log10(x) or log2(x)" if function is np.log else ""
        raise ValueError(f"{function.__name__} takes {function.nin} and no more arguments{other_base}")
    if function in [_FUNCTIONS[name] for name in ("bs", "cr", "cc", "poly")]:
        for size in (*arguments[1:2], options.get("df"), options.get("degree")):
            if isinstance(size, int | float):
                require_within("columns of terms", int(size))
                require_within("values in one result", int(size) * len(arguments[0]))
    if function is _FUNCTIONS["bs"]:
        options = {"extrapolation": "extend"} | options
    return function(*arguments, **options)
