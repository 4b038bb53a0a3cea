"""What is written of a fit, beside its draws."""

import os
import warnings
from contextlib import suppress
from dataclasses import asdict, astuple, fields
from pathlib import Path
from typing import Any

import numpy as np

from pyhedonic import priors
from pyhedonic.errors import InputError, StanError
from pyhedonic.files import FilePath
from pyhedonic.inputs.design import outline
from pyhedonic.results.fit_state import FitState
from pyhedonic.storage import container


def _own_described(fit: FitState) -> dict[str, Any] | None:
    """For a user's program: what it needs to run again, and its criteria, so that comparing needs no run."""
    if fit.own is None:
        return None
    program = {field.name: getattr(fit.own, field.name) for field in fields(fit.own) if field.name != "file"}
    program["inputs"] = {name: v if isinstance(v, tuple) else np.asarray(v) for name, v in fit.own.inputs.items()}
    criteria: dict[str, Any] = {}
    if not (fit.has_stock_equations or fit.record.prior_only):
        with suppress(InputError, StanError), warnings.catch_warnings(action="ignore"):
            criteria["pointwise"] = asdict(fit.pointwise)
            criteria["deviances_at_means"] = fit.deviances_at_means
    return {"program": program, "criteria": criteria}


def _in_place_of_sales(fit: FitState) -> dict[str, Any]:
    regression, design = fit.regression, fit.regression.design
    if fit.model.stan_file or design.X.outdated:
        raise InputError("This fit needs its sales to predict, as a program of your own does. Save it with them.")
    for smooth, x in (*design.X.pooled, *design.noise.pooled):
        if smooth.state["kind"] == "levels" and len(smooth.keep) > max(len(x) / 2, 1) and len(x):
            raise InputError(f"Most effects of {smooth.name} rest on one sale, and would give it away. Fit without it.")
    if fit.has_sales and "tau" in fit.posterior and len(np.unique(design.area)) > len(design.y) / 2:
        raise InputError("Most area effects rest on one sale, and would give it away. Fit with larger areas.")
    needed = [*design.formula.sale_columns, *design.areas.levels, *fit.model.sale_columns]
    known = outline(design.known[list(dict.fromkeys(needed))])
    return {
        "sales": known.assign(**{name: 1.0 for name in design.formula.left.columns if name not in needed}),
        "neighbours": None,
        "notes": (),
        "set_aside": None,
        "summaries": {name: getattr(regression, name) for name in regression.summaries},
    }


def _of_sales(fit: FitState) -> dict[str, Any]:
    design = fit.regression.design
    neighbours = design.places and design.places.neighbours(design.order)
    return {"sales": design.sales, "neighbours": neighbours, "notes": design.notes, "set_aside": fit.set_aside}


def _described(fit: FitState, sales: bool) -> dict[str, Any]:
    def plain(prior: Any) -> Any:
        if isinstance(prior, priors.Prior):
            return (type(prior).__name__, *astuple(prior))
        return {name: plain(item) for name, item in prior.items() if item}

    design = fit.regression.design
    options = {name: os.fspath(v) if isinstance(v, os.PathLike) else v for name, v in fit.model.options.items()}
    return (_of_sales if sales else _in_place_of_sales)(fit) | {
        "model": fit.model.name,
        "options": options | {"stan_file": options["stan_file"] and Path(options["stan_file"]).name},
        "formula": design.formula.text,
        "sale_terms": design.X.state,
        "noise_terms": design.noise.state,
        "areas": (design.areas.paths, design.areas.table, design.areas.geometry),
        "area_terms": design.area_terms.state,
        "weights": design.W,
        "carried": design.carried,
        "priors": plain(fit.regression.priors),
        "state": fit.regression.state,
        "record": asdict(fit.record),
        "own": _own_described(fit),
        "evidence": fit.evidence and asdict(fit.evidence),
    }


def save(fit: FitState, path: FilePath, sales: bool) -> None:
    fit.regression.design.formula.require_harmless("Make that a column of the sales, and fit again.")
    tree = fit.idata.copy() if sales else fit.idata.drop_nodes("observed_data", errors="ignore")
    tree.attrs |= {"model": fit.model.name, "formula": fit.formula}
    container.write(path, tree, _described(fit, sales))
