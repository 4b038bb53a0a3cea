"""The Python expressions inside a formula: which columns they read, and where they are not finite."""

import ast
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from formulaic.parser.types import Factor
from formulaic.transforms import TRANSFORMS

from pyhedonic.errors import InputError
from pyhedonic.inputs import guard, smooths
from pyhedonic.inputs.columns import Faults, require_numeric

# What a formula can call, beyond formulaic's own transforms.
CONTEXT: dict[str, Any] = {
    "log1p": np.log1p, "sqrt": np.sqrt, "abs": np.abs, "minimum": np.minimum, "maximum": np.maximum,
    "s": smooths.s, "te": smooths.te, "re": smooths.re,
}  # fmt: skip
_FUNCTIONS = {**TRANSFORMS, **CONTEXT}
_ENCODERS = {name for name, f in _FUNCTIONS.items() if hasattr(f, "__is_stateful_transform__")} | {"C"}
_NAMESPACES = {"np", "contr", "Treatment", "Sum", "Helmert", "Diff", "Poly", "int", "float", "str"}


class Expression:
    """One factor of a formula, such as `log(price)`. Nothing is run until `evaluate`."""

    def __init__(self, factor: Factor) -> None:
        self.text = factor.expr
        self._lookup = factor.eval_method == Factor.EvalMethod.LOOKUP
        self._quoted: dict[str, str] = {}
        source = f"`{self.text}`" if self._lookup else self.text
        try:
            self.tree = ast.parse(re.sub(r"`([^`]*)`", self._alias, source).strip(), mode="eval").body
        except SyntaxError as error:
            raise InputError(f"The term {self.text!r} is not a valid expression: {error.msg}.") from None

    def _alias(self, quoted: re.Match[str]) -> str:
        alias = f"_column_{len(self._quoted)}_"
        self._quoted[alias] = quoted[1]
        return alias

    def column(self, node: ast.AST) -> str | None:
        """The column that this node is, if it is one."""
        match node:
            case ast.Name(id=name) if name not in _NAMESPACES:
                return self._quoted.get(name, name)
            case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(name))]):
                return name
        return None

    def columns(self, node: ast.AST | None = None) -> list[str]:
        node = node or self.tree
        if name := self.column(node):
            return [name]
        called = node.func if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else None
        return [c for child in ast.iter_child_nodes(node) if child is not called for c in self.columns(child)]

    def source(self, node: ast.AST) -> str:
        return re.sub(r"_column_\d+_", lambda alias: self._quoted.get(alias[0], alias[0]), ast.unparse(node))

    def unsafe_part(self) -> str | None:
        """Any part that is not known to be harmless. Nothing is run to find it."""
        names = {node.id for node in ast.walk(self.tree) if isinstance(node, ast.Name)}
        for alias, name in self._quoted.items():
            # Backticks in a string or comment, or quotes in backticks, could hide code from this check.
            if alias not in names or (not self._lookup and set(name) & set("\"'\\\n\r")):
                return f"`{name}`"
        found = guard.offender(self.tree)
        return None if found is None else self.source(found)

    def is_rowwise(self) -> bool:
        """Whether a row's value is known not to depend on the other rows."""
        return self.unsafe_part() is None

    def first_argument(self, table: pd.DataFrame) -> pd.DataFrame:
        """The values of g in a call such as re(g), as a table of one column."""
        assert isinstance(self.tree, ast.Call)
        return pd.Series(self.evaluate(self.tree.args[0], table)).to_frame(self.text)

    def evaluate(self, node: ast.expr, table: pd.DataFrame) -> Any:
        scope = {name: table[name] for name in self.columns(node)}
        scope |= {alias: scope[name] for alias, name in self._quoted.items() if name in scope}
        code = compile(ast.Expression(node), "<formula>", "eval")
        try:
            with np.errstate(all="ignore"):
                return eval(code, {**_FUNCTIONS, "Q": table.__getitem__}, scope)
        except Exception as error:
            for name in self.columns(node):
                require_numeric(table[name])
            raise InputError(f"Cannot work out {self.source(node)}: {error}.") from error

    def _arithmetic(self, node: ast.AST) -> Iterator[ast.expr]:
        """The largest parts that read a column and hold no transform with a memory."""
        calls = (n.func for n in ast.walk(node) if isinstance(n, ast.Call))
        if isinstance(node, ast.expr) and not any(getattr(f, "id", None) in _ENCODERS for f in calls):
            if self.columns(node) and not self.column(node):
                yield node
            return
        for child in ast.iter_child_nodes(node):
            if child is not getattr(node, "func", None):
                yield from self._arithmetic(child)

    def faults(self, table: pd.DataFrame) -> Faults:
        """Rows such as log(0). They are looked for here, as one would spoil every row of `scale(...)`."""
        found = {}
        for node in self._arithmetic(self.tree):
            values = np.asarray(self.evaluate(node, table))
            if values.shape == (len(table),) and values.dtype.kind == "f" and (bad := ~np.isfinite(values)).any():
                inputs = ", ".join(f"{c} = {table[c].iloc[bad.argmax()]}" for c in dict.fromkeys(self.columns(node)))
                found[f"{self.source(node)} is not finite (as at {inputs})"] = bad
        return found
