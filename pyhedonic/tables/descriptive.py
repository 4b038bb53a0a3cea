"""The sales and the areas, column by column."""

from collections.abc import Iterator, Sequence

import pandas as pd

from pyhedonic.errors import InputError
from pyhedonic.inputs import columns as column_input
from pyhedonic.inputs import kinds
from pyhedonic.results.fit import Fit

_MOST_LEVELS = 30


def _numbers(table: pd.DataFrame, every_level: bool) -> Iterator[tuple[str, pd.Series]]:
    for name in table.select_dtypes(exclude="geometry"):
        column = kinds.plain(table[name]).dropna()
        if column.dtype.kind in "biuf":
            yield str(name), column.astype(float)
        elif column.dtype.kind not in "mM" and (every_level or column.nunique() <= _MOST_LEVELS):
            levels = column.astype("category").cat.remove_unused_categories().cat.categories
            yield from ((f"{name}: {level}", (column == level).astype(float)) for level in levels)


def descriptives(
    sales: pd.DataFrame | Fit, areas: pd.DataFrame | None = None, columns: Sequence[str] | None = None
) -> pd.DataFrame:
    """The count, mean, sd, least and greatest value of each column of the sales and of the areas.

    Given a fit, these are the rows and the columns that it used. A category has a row for each level, whose mean is
    its share. Dates are left out, and so are categories of over 30 levels unless `columns` names them.
    """
    if isinstance(sales, Fit):
        if not sales.has_sales:
            raise InputError("This fit was saved without its sales. Pass the table of sales.")
        design = sales.regression.design
        sales = design.sales.drop(columns=[*design.areas.levels, *design.borrowed], errors="ignore")
        areas = design.areas.table
    tables = {"sales": column_input.require_table(sales, "sales")}
    tables |= {} if areas is None else {"areas": column_input.require_table(areas, "areas")}
    if wanted := column_input.names(columns):
        every = pd.DataFrame(columns=list({name: None for table in tables.values() for name in table}))
        column_input.require_columns(every, wanted, " or the ".join(tables))
        tables = {level: table[[name for name in wanted if name in table]] for level, table in tables.items()}
    rows = {
        (level, name): [len(values), values.mean(), values.std(), values.min(), values.max()]
        for level, table in tables.items()
        for name, values in _numbers(table, bool(wanted))
    }
    index = pd.MultiIndex.from_tuples(list(rows), names=["level", "variable"])
    return pd.DataFrame(list(rows.values()), index, ["n", "mean", "sd", "min", "max"])
