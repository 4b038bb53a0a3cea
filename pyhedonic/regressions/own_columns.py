"""The columns that a user's program is given by name."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pyhedonic.errors import InputError, listing
from pyhedonic.inputs import columns, kinds


def column_inputs(
    names: Sequence[str], declared: Mapping[str, str], fitted: pd.DataFrame, table: pd.DataFrame
) -> dict[str, Any]:
    """Numbers as they are, dates as days since 1970, and levels from 1, with their count in `<name>_levels`."""
    rows, inputs = columns.complete(table, names, "rows", like=fitted), dict[str, Any]()
    for name, column in rows.items():
        if name not in declared:
            raise InputError(
                f"The Stan program does not declare {name!r}. Add it to `data {{}}`, or drop it from `columns`."
            )
        if kinds.is_text(fitted[name]) or isinstance(fitted[name].dtype, pd.CategoricalDtype):
            levels = pd.Index(fitted[name].drop_duplicates().sort_values(), dtype=object)
            values, inputs[f"{name}_levels"] = levels.get_indexer(column.astype(object)) + 1, len(levels)
            if not values.all():
                new = column[values == 0].unique()
                raise InputError(
                    f"{name!r} has the level {listing(new)}, and the fit knows only {listing(levels)}. Recode it."
                )
        else:
            values = (kinds.days(column) if column.dtype.kind == "M" else column).to_numpy(dtype=float)
        if declared[name] == "int" and (broken := values % 1 != 0).any():
            raise InputError(
                f"{name!r} holds {listing(values[broken], most=3)}, and is declared int. Declare it as a vector."
            )
        inputs[str(name)] = values.astype(np.int64) if declared[name] == "int" else values
    return inputs
