"""The expressions inside a formula: which columns they read, and their values for any rows."""

import ast
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from pyhedonic.errors import InputError
from pyhedonic.inputs import arithmetic, guard, ids, kinds
from pyhedonic.inputs.columns import Faults, require_numeric
from pyhedonic.inputs.formulaic_compat import NAMESPACES, Aliases, is_categorical, unwrapped

# What each transform learned from the fitted rows, under its text.
State = dict[str, Any]


class Expression:
    """One factor of a formula, such as `log(price)`. Nothing is run until `evaluate`."""

    def __init__(self, text: str, is_column: bool) -> None:
        self.text, self._aliases = text, Aliases(f"`{text}`" if is_column else text)
        try:
            self.tree = ast.parse(self._aliases.code, mode="eval").body
        except SyntaxError as error:
            raise InputError(f"The term {text!r} is not a valid expression: {error.msg}.") from None

    def column(self, node: ast.AST) -> str | None:
        """The column that this node is, if it is one."""
        match node:
            case ast.Name(id=name) if name not in NAMESPACES:
                return self._aliases.columns.get(name, name)
            case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(name))]):
                return name
        return None

    def columns(self, node: ast.AST | None = None) -> list[str]:
        node = node or self.tree
        if name := self.column(node):
            return [name]
        called = node.func if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else None
        inner = (child for child in ast.iter_child_nodes(node) if child is not called)
        return list(dict.fromkeys(name for child in inner for name in self.columns(child)))

    def source(self, node: ast.AST, quote: str = "") -> str:
        return self._aliases.restore(ast.unparse(node), quote)

    def calls(self, *functions: str) -> list[ast.Call]:
        """Where these functions are called, at any depth."""
        calls = (node for node in ast.walk(self.tree) if isinstance(node, ast.Call))
        return [call for call in calls if getattr(call.func, "id", None) in functions]

    @property
    def uncoded(self) -> ast.expr:
        """The x in C(x, ...) or re(x, ...); any other expression whole."""
        match self.tree:
            case ast.Call(func=ast.Name(id="C" | "re"), args=[inner, *_]):
                return inner
        return self.tree

    @property
    def by(self) -> ast.expr | None:
        keywords = self.tree.keywords if isinstance(self.tree, ast.Call) else []
        return next((keyword.value for keyword in keywords if keyword.arg == "by"), None)

    @property
    def groups(self) -> list[str]:
        """The columns whose values this term takes as levels."""
        nodes = [node for call in self.calls("C", "re") for node in call.args[: 2 if self.calls("re") else 1]]
        nodes += [self.by] if self.by and self.calls("s", "trend") else []
        return [name for node in nodes if (name := self.column(node))]

    def unsafe_part(self) -> str | None:
        """Any part that is not known to be harmless, and to read one row alone. Nothing is run to find it."""
        names = {node.id for node in ast.walk(self.tree) if isinstance(node, ast.Name)}
        for alias, name in self._aliases.columns.items():
            # A fit of format 1 passes through formulaic's own reader, to which quotes in backticks are code.
            if alias not in names or (name != self.text and set(name) & set("\"'\\\n\r")):
                return f"`{name}`"
        found = guard.offender(self.tree)
        return None if found is None else self.source(found)

    def evaluate(self, node: ast.expr, table: pd.DataFrame, state: State | None = None) -> Any:
        """Transforms learn from these rows whatever `state` lacks, and add it there."""
        try:
            with np.errstate(all="ignore"):
                return self._value(node, table, {} if state is None else state)
        except InputError:
            raise
        except Exception as error:
            for name in self.columns(node):
                if kinds.is_text(table[name]) and not (self.groups or self.calls("C", "re") or "'" in self.text):
                    require_numeric(table[name])
            raise InputError(f"Cannot work out {self.source(node)}: {str(error).rstrip('.')}.") from error

    def factor(self, table: pd.DataFrame, state: State) -> Any:
        """The whole expression, as numbers or as levels, for each row."""
        value = self.evaluate(self.tree, table, state)
        if unwrapped(value) is not value:
            return value
        if np.shape(value)[:1] != (len(table),):
            raise InputError(f"{self.text} does not give one value a row. Make it a column, or remove it.")
        if np.ndim(value) > 1:
            return value
        column = pd.Series(value, name=self.text)
        if column.dtype.kind == "M":
            return kinds.years(column)
        if column.dtype.kind == "m":
            raise InputError(f"{self.text!r} holds spans of time. Give them a unit, as in I(({self.text}).dt.days).")
        if column.dtype.kind in "biuf":
            return column.astype(float)
        levels = arithmetic.as_levels(column)
        return levels if is_categorical(levels) else levels.astype("category")

    def _value(self, node: ast.AST, table: pd.DataFrame, state: State) -> Any:
        def value(part: ast.AST | None) -> Any:
            return None if part is None else self._value(part, table, state)

        if name := self.column(node):
            return table[name]
        match node:
            case ast.Constant(value=str(text)):
                return state.setdefault(f"{self.text}: {text}", self._spelled(text, table))
            case ast.Constant(value=constant):
                return constant
            case ast.Name(id=name):
                return arithmetic.named(name)
            case ast.BinOp(left=left, op=op, right=right) | ast.Compare(left=left, ops=[op], comparators=[right]):
                return arithmetic.apply(op, unwrapped(value(left)), unwrapped(value(right)))
            case ast.UnaryOp(op=op, operand=operand):
                return arithmetic.apply(op, unwrapped(value(operand)))
            case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
                return [value(item) for item in items]
            case ast.Dict(keys=keys, values=items):
                return {value(key): value(item) for key, item in zip(keys, items, strict=True)}
            case ast.Subscript(value=whole, slice=part):
                return value(whole)[value(part)]
            case ast.Slice(lower=lower, upper=upper, step=step):
                return slice(value(lower), value(upper), value(step))
            case ast.Attribute(value=owner, attr=attribute):
                return getattr(value(owner), attribute)
            case ast.Call(func=function, args=arguments, keywords=keywords):
                given, options = [value(a) for a in arguments], {str(k.arg): value(k.value) for k in keywords}
                if isinstance(function, ast.Attribute) and self.columns(function):  # a column's own method
                    owner = value(function.value)
                    owner = arithmetic.real(owner) if function.attr in ("pow", "mul", "add", "sub") else owner
                    return getattr(owner, function.attr)(*given, **options)
                if getattr(function, "id", None) in arithmetic.STATEFUL:
                    options["_state"] = state.setdefault(self.source(node, "`"), {})
                found = arithmetic.named(function.id) if isinstance(function, ast.Name) else value(function)
                return arithmetic.call(found, given, options)
        raise ValueError("formulas lack that form. Join conditions as in (a > 1) & (a < 5), and choose with np.where")

    def _spelled(self, text: str, table: pd.DataFrame) -> str:
        """Text in the formula, as its column spells that level."""
        for name in self.columns():
            if is_categorical(table[name]):
                levels = [level for level in table[name].unique() if isinstance(level, str)]
                alike = [level for level in levels if ids.loose(level) == ids.loose(text)]
                if len(alike) == 1:
                    return alike[0]
        return text

    def summarises_rows(self, table: pd.DataFrame) -> bool:
        """Whether some part, such as x.mean(), reads a column and gives one value for all the rows."""
        calls = (node for node in ast.walk(self.tree) if isinstance(node, ast.Call) and self.columns(node))
        return any(np.isscalar(self.evaluate(call, table)) for call in calls)

    def arithmetic(self, node: ast.AST | None = None) -> Iterator[ast.expr]:
        """The largest parts that read a column and hold no transform with a memory."""
        node = node or self.tree
        if isinstance(node, ast.expr) and set(self.calls("C", *arithmetic.STATEFUL)).isdisjoint(ast.walk(node)):
            if self.columns(node) and not self.column(node):
                yield node
            return
        for child in ast.iter_child_nodes(node):
            if child is not getattr(node, "func", None):
                yield from self.arithmetic(child)

    def faults(self, table: pd.DataFrame) -> Faults:
        """Rows such as log(0). They are looked for here, as one would spoil every row of `scale(...)`."""
        found = {}
        for node in self.arithmetic():
            values = np.asarray(self.evaluate(node, table))
            if values.shape == (len(table),) and values.dtype.kind == "f" and (bad := ~np.isfinite(values)).any():
                inputs = ", ".join(f"{c} = {table[c].iloc[bad.argmax()]}" for c in self.columns(node))
                found[f"{self.source(node)} is not finite (as at {inputs})"] = bad
        return found
