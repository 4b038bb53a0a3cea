"""Direct, indirect and total impacts of the area terms (LeSage and Pace 2009)."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from pyhedonic.algebra.fields import SAR
from pyhedonic.algebra.multipliers import multipliers
from pyhedonic.errors import InputError, require_choice
from pyhedonic.inputs import columns
from pyhedonic.limits import require_within
from pyhedonic.problems.area import AreaProblem
from pyhedonic.problems.base import Draws, Problem
from pyhedonic.results.labels import with_chains


def impacts(
    problem: Problem,
    draws: Draws,
    posterior: xr.Dataset,
    over: str,
    percent: bool,
    terms: Sequence[str] | None,
) -> xr.Dataset:
    """S = (I - rho W)^-1 (gamma I + theta W) = gamma I + (rho gamma + theta) (I - rho W)^-1 W."""
    design, response = problem.design, problem.design.formula.response
    require_choice("over", over, ("areas", "sales", "each"))
    if not isinstance(problem, AreaProblem) or not design.area_terms.names:
        raise InputError("Impacts are those of area terms, and this formula has none. Add some after a '|'.")
    if percent and not response.is_log:
        raise InputError("Impacts in percent need a log response, such as log(price).")
    names = columns.names(terms) or design.area_terms.names
    for name in names:
        require_choice("terms", name, design.area_terms.names)
    effects, size, count = problem.effects, len(design.areas), len(draws["sigma"])
    shares = {"areas": np.full(size, 1 / size), "sales": problem.moments.n / len(design.y)}.get(over)
    if shares is None:
        require_within("values in one result", 3 * len(names) * size * count)

    gamma = draws["gamma"][[design.area_terms.names.index(name) for name in names]]
    lagged = effects.lagged or []
    spread = np.array([draws["theta"][lagged.index(n)] if n in lagged else np.zeros(count) for n in names])
    if effects.filtered:
        assert isinstance(effects.spatial, SAR), "Only a SAR's multipliers are known."
        spread += draws["rho"] * gamma
        diagonal, sums = multipliers(effects.spatial, draws["rho"], shares)
    else:
        sums = (design.graph.sum(axis=1) if lagged else np.zeros(size))[:, None]
        sums = sums if shares is None else (shares @ sums)[None]
        diagonal = np.zeros_like(sums)

    direct, total = (gamma[:, None] + spread[:, None] * factor for factor in (diagonal, sums))
    parts = {"direct": direct, "indirect": total - direct, "total": total}
    axes = {"area_term": names} | ({"area": design.areas.ids} if shares is None else {})
    with np.errstate(over="ignore"):
        parts = {name: response.percent(values) if percent else values for name, values in parts.items()}
    return xr.Dataset(
        {name: with_chains(v if shares is None else v[:, 0], posterior, **axes) for name, v in parts.items()},
        attrs={"units": f"percent of {response.name}" if percent else response.expression.text},
    )
