"""A smooth term's contribution to the response."""

import numpy as np
import pandas as pd
import xarray as xr

from pyhedonic.inputs.design import checked_rows
from pyhedonic.inputs.formula import Part
from pyhedonic.limits import require_within
from pyhedonic.problems.base import Draws, Problem
from pyhedonic.results.labels import coordinate, row_labels, with_chains

# Grid points along each margin, by the number of margins.
_GRID = {1: 100, 2: 40, 3: 12}


def contribution(
    problem: Problem, draws: Draws, posterior: xr.Dataset, term: str, at: pd.DataFrame | None
) -> xr.DataArray:
    design, position = problem.design, problem.design.X.position_of(term)
    smooth, span = design.X.smooths[position], design.X.spans[position]
    if at is None:
        low, high = smooth.state["low"], smooth.state["high"]
        count = len(smooth.state["levels"]) if smooth.pooled else _GRID.get(len(low), 5)
        points = np.column_stack(
            [axis.ravel() for axis in np.meshgrid(*np.linspace(low, high, count).T, indexing="ij")]
        )
        points = points.round() if smooth.pooled else points
        shown = [smooth.state["levels"]] if smooth.pooled else points.T
        coords = {name: ("point", coordinate(values)) for name, values in zip(smooth.arguments, shown, strict=True)}
        labels = np.arange(len(points))
    else:
        own = next(e for e in design.formula.sale.expressions if e.text == smooth.name)
        part = Part([(own.text,)], [own], [])
        rows = checked_rows(design.named(at, "points"), part, design.sales, "points")
        points, coords, labels = design.X.on(rows, part).covariates[0], {}, row_labels(at.index)
    require_within("values in one result", len(points) * len(draws["sigma"]))
    values = with_chains(smooth.basis(points) @ draws["coef"][span], posterior, point=labels)
    return values.assign_coords(coords).rename(smooth.name)
