"""What happens to a fit's terms when one of its columns moves. Every effect that is reported starts here."""

import ast
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pyhedonic.arrays import Array, Rows
from pyhedonic.errors import InputError
from pyhedonic.inputs import arithmetic, columns
from pyhedonic.inputs.design import Design
from pyhedonic.inputs.expressions import Expression
from pyhedonic.inputs.formulaic_compat import is_categorical, unwrapped
from pyhedonic.inputs.response import Response
from pyhedonic.inputs.terms import TermMatrix
from pyhedonic.limits import require_within

# A number in the column's units (days for a date), or a share such as "1%"; or these by column.
Step = float | str | Mapping[str, float | str] | None
_MOST_LEVELS = 100


@dataclass(frozen=True)
class Move:
    """A column goes from its own value by a `step`, or from the first of some `levels` to each of the others.

    Each of those changes has a label, its size in words (`per`), and the name of the coefficient (`rows`) beside
    which it is quoted, if there is one.
    """

    variable: str
    labels: list[str]
    per: list[str]
    rows: list[str | None]
    step: float = 0.0
    relative: bool = False
    levels: tuple[Any, ...] = ()

    def settings(self, column: pd.Series) -> pd.Series:
        """The column at the start, and then after each change, end to end."""
        if self.levels:
            return pd.Series(self.levels, dtype=column.dtype).repeat(len(column))
        step = pd.Timedelta(days=self.step) if column.dtype.kind in "Mm" else self.step
        return pd.concat([column, column * (1 + step) if self.relative else column + step])


class Change:
    """A move's effect on the columns of the terms that read its variable, for the rows of a table."""

    def __init__(self, terms: TermMatrix, table: pd.DataFrame, move: Move) -> None:
        part = terms.part.reading(move.variable)
        self.columns, rows = terms.columns_of(part), table[part.columns]
        # Rows that agree in all else that these terms read change alike.
        self.group = np.arange(len(rows))
        if move.levels:
            others = [name for name in part.columns if name != move.variable]
            self.group = rows.groupby(others or np.zeros(len(rows)), observed=True).ngroup().to_numpy()
            rows = rows.iloc[np.unique(self.group, return_index=True)[1]]
        self.groups = len(rows)
        require_within("sales", len(rows) * len(move.labels))
        moved = move.settings(rows[move.variable])
        rows = rows.iloc[np.arange(len(moved)) % len(rows)].assign(**{move.variable: moved.array})
        try:
            self.terms = terms.on(rows.astype({move.variable: moved.dtype}).reset_index(drop=True), part)
        except InputError as error:
            if terms.outdated:
                raise
            raise InputError(f"Cannot move {move.variable!r} by {move.per[0]}: give another `step`. {error}") from None

    def at(self, setting: int, groups: Rows = slice(None)) -> Any:
        """The columns at the start (0) or after a change (1, 2, ...), a row a group, as `TermMatrix.uncentred`."""
        return self.terms.uncentred(self.rows(setting, groups))

    def rows(self, setting: int, groups: Rows) -> Array:
        """Where those are in `terms`."""
        return setting * self.groups + (
            np.arange(*groups.indices(self.groups)) if isinstance(groups, slice) else groups
        )

    def difference(self, change: int, groups: Rows = slice(None)) -> Any:
        return self.at(change + 1, groups) - self.at(0, groups)


def _is_logged(expression: Expression, variable: str) -> bool:
    """Whether the expression takes the log of the variable, alone or in a product."""

    def is_product(node: ast.expr) -> bool:
        if isinstance(node, ast.BinOp):
            return isinstance(node.op, ast.Mult | ast.Div) and is_product(node.left) and is_product(node.right)
        return isinstance(node, ast.Constant) or expression.column(node) is not None

    calls = (node for node in ast.walk(expression.tree) if isinstance(node, ast.Call) and len(node.args) == 1)
    logs = (call for call in calls if re.fullmatch(r"(np\.)?log(2|10)?", ast.unparse(call.func)))
    return any(is_product(call.args[0]) and variable in expression.columns(call.args[0]) for call in logs)


def _level_move(
    variable: str, name: str, values: pd.Series, levels: pd.Series, terms: TermMatrix, factors: list[Expression]
) -> Move:
    """From the reference level to each other one. `values` holds a value of the column for each of the `levels`."""
    shown = levels.astype(object).tolist()
    own = [factor.text for factor in factors if (factor.text,) in terms.terms]

    def row(level: object) -> str | None:
        return next((text for factor in own if (text := f"{factor}[T.{level}]") in terms.names), None)

    rows = [row(level) for level in shown]
    order = np.argsort([found is not None for found in rows], kind="stable")
    base, *others = order.tolist()
    chosen = tuple(values.iloc[order])
    if set(shown) == {0, 1} and base == 0:
        plain = next((text for text in own if terms.terms.count((text,)) == 1 and text in terms.names), None)
        return Move(variable, [name], ["0 to 1"], [rows[1] or plain], levels=chosen)
    labels, per = [f"{name}[{shown[k]}]" for k in others], [f"{shown[base]} to {shown[k]}" for k in others]
    return Move(variable, labels, per, [rows[k] for k in others], levels=chosen)


def move_of(design: Design, variable: str, step: Step = None, quoted: bool = False, of_areas: bool = False) -> Move:
    """A number moves by 1, a flag from 0 to 1, and a category level by level.

    As it is `quoted` in tables, a logged number moves by 1%, and one that enters only by its classes, as in
    I(age > 50), moves from class to class.
    """
    in_sales = not of_areas and (variable in design.formula.sale.columns or variable not in design.areas.table)
    terms, table = (design.X, design.sales) if in_sales else (design.area_terms, design.areas.table)
    column, factors = table[variable], [e for e in terms.part.expressions if variable in e.columns()]
    step = step.get(variable) if isinstance(step, Mapping) else step
    coded = any(variable in e.groups for e in factors)
    is_flag = column.dtype.kind == "b" or (column.dtype.kind in "if" and column.isin([0, 1]).all())
    if coded or column.dtype.kind not in "bifMm" or is_flag:
        values = column.drop_duplicates().sort_values()
        return _level_move(variable, variable, values, arithmetic.as_levels(values), terms, factors)
    alone = [e for e in factors if e.columns() == [variable]]
    if quoted and step is None and len(factors) == len(alone) == 1:
        classes = alone[0].evaluate(alone[0].tree, table, terms.transforms)
        if is_categorical(classes) or getattr(unwrapped(classes), "dtype", None) == np.dtype(bool):
            levels = pd.Series(unwrapped(classes)).reset_index(drop=True).drop_duplicates().sort_values()
            name = alone[0].source(alone[0].uncoded)
            return _level_move(variable, name, column.iloc[levels.index], levels, terms, factors)
    if step is None:
        step = "1%" if quoted and any(_is_logged(e, variable) for e in factors) else 1
        if column.dtype.kind == "M" and any(e.calls("trend", "season") for e in factors):
            step = 365  # a day would move only the sales at the end of a month
    relative = isinstance(step, str) and step.endswith("%") and column.dtype.kind not in "Mm"
    try:
        size = float(str(step).removesuffix("%") if relative else step)
    except TypeError, ValueError:
        size = np.nan
    if not np.isfinite(size) or not size:
        raise InputError(f"The step of {variable!r} is {step!r}. Give a number other than 0, or a share such as '1%'.")
    # The first term of this column alone that is one number and no condition.
    single = (e for e in alone if e.text in terms.names and not any(map(_is_condition, ast.walk(e.tree))))
    row = next((e.text for e in single), None)
    per = f"{size:+g}" + ("%" if relative else " day" if column.dtype.kind in "Mm" else "")
    return Move(variable, [variable], [per], [row], size / 100 if relative else size, relative)


def usual_variables(design: Design) -> list[str]:
    """The formula's columns, but for those that only say where or which a home is."""
    expressions, places = design.formula.sale.expressions, set(design.areas.levels)
    for expression in (e for e in expressions if e.calls("re", "trend", "s", "field")):
        places |= {name for name in expression.groups if design.sales[name].nunique() > _MOST_LEVELS}
        places |= {
            name for call in expression.calls("field") for axis in call.args[:2] for name in expression.columns(axis)
        }
    every = dict.fromkeys([*design.formula.sale.columns, *design.formula.area.columns])
    return [name for name in every if name not in places]


def _is_condition(node: ast.AST) -> bool:
    return isinstance(node, ast.Compare)


def require_steps(step: Step, variables: list[str]) -> None:
    if isinstance(step, Mapping):
        columns.require_columns(pd.DataFrame(columns=variables), step, "variables that move")


def is_own_term(design: Design, move: Move) -> bool:
    """Whether the move is one of its coefficient's own term, so that the term's name can label it."""
    factors = [e for e in design.formula.area.expressions if move.variable in e.columns()]
    if move.levels or len(factors) > 1:
        return bool(move.levels)
    return Response.of(factors[0]).is_log if move.relative else factors[0].text == move.variable
