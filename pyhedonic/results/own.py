"""What follows a fit of a user's own program, from its generated quantities: Python needs none of its equations."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from pyhedonic.arrays import Array
from pyhedonic.errors import InputError, StanError
from pyhedonic.limits import require_within
from pyhedonic.regressions.base import Regression, Sales
from pyhedonic.regressions.own_columns import column_inputs
from pyhedonic.results import dic, loo
from pyhedonic.stan import standalone
from pyhedonic.stan.program import Program
from pyhedonic.threads import cores

_MEANINGS = {
    "log_lik": "`vector[N] log_lik`, each sale's log likelihood",
    "y_rep": "`vector[N] y_rep`, a draw of y for each row",
    "log_prior": "`real log_prior`, the log density of its priors",
}
_CELLS = 1 << 24  # of one run's output


@dataclass(eq=False)
class OwnProgram:
    """`inputs` are those that do not go by row, and `parameters` are the draws of its `parameters` block.

    `file` is the program's name and text. A saved fit has none until its user names one. `fault` says why its per-row
    quantities are not to be used, and `has_levels` whether Xβ + alpha[area] is known to be its mean.
    """

    model_part: str
    outputs: list[str]
    columns: Sequence[str]
    inputs: dict[str, Any]
    parameters: dict[str, Array]
    has_levels: bool
    fault: str = ""
    file: tuple[str, str] | None = None

    def require(self, name: str, purpose: str, runs: bool = True) -> None:
        if name not in self.outputs:
            raise InputError(
                f"{purpose} needs the Stan program's {name}. Add {_MEANINGS[name]}, to its generated quantities."
            )
        if self.fault and name != "log_prior":
            raise InputError(f"{purpose} would be wrong. {self.fault}")
        if runs and self.file is None:
            raise InputError(
                f"{purpose} runs the Stan program, and the text in a saved file is never run. Open the fit with "
                "ph.load(path, stan_file=...)."
            )

    @cached_property
    def program(self) -> Program:
        assert self.file
        return Program.of(*self.file)

    def draws(self, chosen: Array | slice) -> OwnProgram:
        return replace(self, parameters={name: values[..., chosen] for name, values in self.parameters.items()})

    @property
    def count(self) -> int:
        return int(next(iter(self.parameters.values())).shape[-1])

    def data(self, regression: Regression, sales: Sales, rows: Array, wanted: str = "") -> dict[str, Any]:
        declared = self.program.inputs
        by_row = regression.row_inputs(sales, rows, self.program.takes_centred_X)
        data = {name: value() for name, value in by_row.items() if name in declared}
        data |= column_inputs(self.columns, declared, regression.design.sales, sales.table.iloc[rows])
        return data | self.inputs | {"keep_log_lik": int(wanted == "log_lik"), "keep_y_rep": int(wanted == "y_rep")}

    def by_row(
        self, name: str, regression: Regression, sales: Sales, rows: Array, seed: int = 0, digits: int = 17
    ) -> Array:
        """A generated quantity, a row for each of the `rows` and a column a draw."""
        padded = np.resize(rows, max(len(rows), 2))  # so that y has a spread
        data = self.data(regression, sales, padded, name)
        if name == "y_rep" and "y" in data and sales.y is None:
            data["y"] = np.resize([regression.design.y.min(), regression.design.y.max()], len(padded))
        values = standalone.generate(self.program, data, self.parameters, [name], seed, digits).get(name, np.zeros(0))
        if values.shape != (len(padded), self.count):
            raise StanError(f"The program's {name} does not have one value a row. Declare it as {_MEANINGS[name]}.")
        if np.isnan(values).any():
            raise StanError(
                f"The program's {name} is not a number for some rows. Look for an unset element or an overflow."
            )
        return values[: len(rows)]

    def is_rowwise(self, regression: Regression) -> bool:
        """Whether a row's log_lik is the same among any other rows, and its y_rep whatever those are and sold for."""
        one, fitted, rows = self.draws(slice(1)), regression.fitted_sales, np.arange(len(regression.design.y))
        try:
            if "log_lik" in self.outputs:
                few = np.argsort(regression.design.y)[[-1, len(rows) // 2, 0]]
                whole, alone = (one.by_row("log_lik", regression, fitted, chosen) for chosen in (rows, few))
                if not np.allclose(whole[few], alone, rtol=1e-7):
                    return False
            if "y_rep" in self.outputs:
                unsold = replace(fitted, y=None)
                one.by_row("y_rep", regression, unsold, rows[:2])
                among_all = one.by_row("y_rep", regression, fitted, rows)
                among_like = one.by_row("y_rep", regression, unsold, np.minimum(rows, 2))
                return bool(np.allclose(among_all[:3], among_like[:3], rtol=1e-9))
        except StanError:  # as when `data` holds a value for each sale
            return False
        return True

    def pieces(self, rows: Array) -> list[Array]:
        """Rows for one run each: few enough for memory, and enough to be worth reading the draws for."""
        least = cores() if len(rows) * self.count > _CELLS // 16 else 1
        return np.array_split(rows, min(len(rows), max(least, -(-len(rows) * self.count // _CELLS))))

    def for_fitted(
        self, name: str, regression: Regression, seed: int = 0
    ) -> Iterator[Callable[[], tuple[Array, Array]]]:
        """Jobs that each give some of the sales, in order of area, and their values of a generated quantity."""
        order = regression.design.order

        def job(rows: Array) -> tuple[Array, Array]:
            return rows, self.by_row(name, regression, regression.fitted_sales, rows, seed + int(rows[0]), 9)

        if len(pieces := self.pieces(order)) > 1 and self.is_rowwise(regression):
            return (partial(job, rows) for rows in pieces)
        require_within("values in one result", len(order) * self.count)
        return loo.in_order(regression.design, job(np.arange(len(order)))[1])

    def deviances_at_means(self, regression: Regression) -> dict[str, Array]:
        """At each of `dic.means` of the parameters."""
        means = replace(self, parameters={name: dic.means(values) for name, values in self.parameters.items()})
        rows, wanted = np.arange(len(regression.design.y)), ["log_lik", "log_effects"]
        data = self.data(regression, regression.fitted_sales, rows, "log_lik")
        try:
            first, second = (standalone.generate(self.program, data, means.parameters, wanted, s, 12) for s in (0, 1))
        except StanError as error:
            raise InputError(f"The posterior mean is no value of the parameters, so there is no DIC. {error}") from None
        if not np.array_equal(first["log_lik"], second["log_lik"]):
            raise InputError("log_lik rests on draws made in generated quantities, so DIC needs same_equations=True.")
        return dic.deviances(first["log_lik"].sum(axis=0), first.get("log_effects"))


def require_free(variable: str, names: Sequence[str], sales: pd.DataFrame) -> None:
    """Refuse to move a column if the program is given another that was made from it."""
    numbers = sales[list(dict.fromkeys([variable, *names]))].select_dtypes("number")
    ranks = numbers.corr("spearman")[variable].drop(variable) if variable in numbers else pd.Series()
    for name in ranks.index[ranks.abs() > 1 - 1e-9]:
        raise InputError(
            f"The column {name!r} follows from {variable!r}, and would not move with it. Pass {variable!r} in "
            "`columns`, and transform it in the Stan program."
        )
