"""Which formula expressions are known to be harmless, and to read one row alone."""

import ast

_STATEFUL = {"bs", "cc", "cr", "cs", "center", "poly", "scale", "standardize", "s", "te", "re"}
_STATEFUL |= {"ti", "pairs", "rw1", "trend", "season", "field"}
_MATHS = {"log", "log10", "log2", "log1p", "exp", "exp2", "sqrt", "abs", "minimum", "maximum", "clip"}
_CONTRASTS = {"Treatment", "Poly", "Sum", "Helmert", "Diff"}
_CALLS = _STATEFUL | _MATHS | _CONTRASTS | {"I", "C", "Q", "exp10", "logged"}
_MEMBERS = {
    "np": _MATHS | {"expm1", "square", "where", "floor", "ceil", "round", "sin", "cos", "tanh", "pi"},
    "contr": {"treatment", "SAS", "sum", "helmert", "diff", "poly"},
}
_DATE_PARTS = {"year", "quarter", "month", "day", "dayofyear", "dayofweek", "days"}
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow, ast.BitAnd, ast.BitOr)


def _is_constant(node: ast.AST) -> bool:
    return not any(isinstance(part, ast.Name) for part in ast.walk(node))


def _is_number(node: ast.expr) -> bool:
    """Whether it can be an operand. Lists and text cannot, as multiplying them only fills memory."""
    text = isinstance(node, ast.Constant) and isinstance(node.value, str)
    return not (text or isinstance(node, ast.List | ast.Tuple))


def offender(node: ast.expr, in_stateful: bool = False) -> ast.AST | None:
    """The first part that is not a known transform, arithmetic, a comparison, a name or a constant."""
    parts: list[ast.expr]
    match node:
        case ast.Name(id=name) if not name.startswith("__"):
            return None
        case ast.Constant(value=str(text)):
            # For a fit of format 1, formulaic pastes a stateful call's text into a string literal and runs that.
            forbidden = "`\"'\\" if in_stateful else "`"
            return node if set(text) & set(forbidden) or not text.isprintable() else None
        case ast.Constant(value=int() | float() | None):
            return None
        case ast.Attribute(value=ast.Name(id=space), attr=member) if member in _MEMBERS.get(space, ()):
            return None
        case ast.Attribute(value=ast.Attribute(value=column, attr="dt"), attr=part) if part in _DATE_PARTS:
            parts = [column]
        case ast.Call(func=ast.Name(id=name), args=args, keywords=keywords) if name in _CALLS:
            in_stateful |= name in _STATEFUL
            parts = [*args, *(keyword.value for keyword in keywords)]
        case ast.Call(func=ast.Attribute(value=ast.Name()) as function, args=args, keywords=keywords):
            parts = [function, *args, *(keyword.value for keyword in keywords)]
        case ast.BinOp(left=left, op=op, right=right) if isinstance(op, _ARITHMETIC):
            tower = isinstance(op, ast.Pow) and _is_constant(node) and not isinstance(right, ast.Constant)
            if tower or not (_is_number(left) and _is_number(right)):
                return node
            parts = [left, right]
        case ast.UnaryOp(operand=operand):
            parts = [operand]
        case ast.Compare(left=left, comparators=others):
            parts = [left, *others]
        case ast.List(elts=parts) | ast.Tuple(elts=parts):
            pass
        case _:
            return node
    if isinstance(node, ast.Call) and any(k.arg is None or k.arg.startswith("_") for k in node.keywords):
        return node
    return next(filter(None, (offender(part, in_stateful) for part in parts)), None)
