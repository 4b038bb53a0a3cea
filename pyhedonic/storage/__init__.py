"""A fit as one netCDF file: ArviZ's groups, and a group with all else that the fit needs."""

import hashlib
import io
import json
import os
import warnings
from contextlib import suppress
from dataclasses import asdict, astuple, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from pyhedonic import priors, zoo
from pyhedonic.algebra.evidence import Evidence
from pyhedonic.arrays import Array, blocks
from pyhedonic.errors import InputError, StanError
from pyhedonic.files import FilePath, atomic
from pyhedonic.inputs import terms
from pyhedonic.inputs.areas import Areas
from pyhedonic.inputs.design import Design, Withheld, outline
from pyhedonic.inputs.formula import Formula
from pyhedonic.inputs.places import Places
from pyhedonic.limits import require_plausible
from pyhedonic.results.diagnostics import Diagnostics
from pyhedonic.results.fit import Fit, Record
from pyhedonic.results.labels import BY_SALE
from pyhedonic.results.loo import Pointwise
from pyhedonic.results.own import OwnProgram
from pyhedonic.stan.program import Program
from pyhedonic.storage import migrations
from pyhedonic.storage.packing import pack, unpack
from pyhedonic.threads import serial_blas

FORMAT = 4
_GROUP = "pyhedonic"
# HDF5 ignores what follows its own content, so the file ends in this and the SHA-256 of all that is before it.
_SEAL = b"pyhedonic sha256 "
_DAMAGED = "is not a whole saved fit: it is another kind of file, or was cut off or damaged"


def _own_described(fit: Fit) -> dict[str, Any] | None:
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


def _with_own(fit: Fit, saved: dict[str, Any] | None, stan_file: FilePath | None) -> Fit:
    if saved is None:
        if stan_file is not None:
            raise InputError("This fit has no use for `stan_file`: it is of a stock model, or from pyhedonic 0.2.")
        return fit
    fit.own, criteria = OwnProgram(**saved["program"]), saved["criteria"]
    if "pointwise" in criteria:
        criteria["pointwise"] = Pointwise(**criteria["pointwise"])
    if stan_file is not None:
        fit.model, given = replace(fit.model, stan_file=stan_file), Program.read(stan_file)
        if Program.model_part(given.text) != fit.own.model_part:
            raise InputError(
                f"{stan_file} differs from the program that was fitted, and not only in its generated quantities. Pass "
                "that one. Its text is in fit.record.stan_source, for you to read first."
            )
        if [*given.source.values()] != [*fit.record.stan_source.values()]:  # its log_lik may be another
            fit.idata, criteria = fit.idata.drop_nodes(BY_SALE.values(), errors="ignore"), {}
        fit.own.file, fit.own.outputs = (given.path.name, given.text), given.outputs
    vars(fit).update({name: criteria[name] for name in ("pointwise", "deviances_at_means") if name in criteria})
    return fit


def _in_place_of_sales(fit: Fit) -> dict[str, Any]:
    problem, design = fit.problem, fit.problem.design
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
        "summaries": {name: getattr(problem, name) for name in problem.summaries},
    }


def _of_sales(fit: Fit) -> dict[str, Any]:
    design = fit.problem.design
    neighbours = design.places and design.places.neighbours(design.order)
    return {"sales": design.sales, "neighbours": neighbours, "notes": design.notes, "set_aside": fit.set_aside}


def _described(fit: Fit, sales: bool) -> dict[str, Any]:
    def plain(prior: Any) -> Any:
        if isinstance(prior, priors.Prior):
            return (type(prior).__name__, *astuple(prior))
        return {name: plain(item) for name, item in prior.items() if item}

    design = fit.problem.design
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
        "priors": plain(fit.problem.priors),
        "state": fit.problem.state,
        "record": asdict(fit.record),
        "own": _own_described(fit),
        "evidence": fit.evidence and asdict(fit.evidence),
    }


def _rebuilt(saved: dict[str, Any], tree: xr.DataTree, version: int) -> Fit:
    def prior(plain: Any) -> Any:
        return (
            priors.FAMILIES[plain[0]](*plain[1:])
            if isinstance(plain, tuple)
            else {k: prior(v) for k, v in plain.items()}
        )

    formula = Formula.parse(saved["formula"], fitted=True, noise=saved["options"].get("noise"))
    formula.require_harmless("pyhedonic did not write this file as it is, and has run none of it.")
    if version < 3:
        saved = migrations.from_format_2(saved)
    if version == 1:
        saved = migrations.from_format_1(saved, formula, tree)
    model, areas, record = (
        zoo.named(saved["model"])(**saved["options"]),
        Areas(*saved["areas"]),
        Record(**saved["record"]),
    )
    summaries, sales = saved.get("summaries"), saved["sales"]
    rows = sales.iloc[:0] if summaries else sales
    X, noise = (
        terms.restore(formula.sale, saved["sale_terms"], rows),
        terms.restore(formula.noise, saved["noise_terms"], rows),
    )
    area_terms = terms.restore(formula.area, saved["area_terms"], areas.table)
    y = np.zeros(0) if summaries else tree["observed_data"]["y"].to_numpy().copy()
    parts = formula, sales, y, X, noise, areas, area_terms, saved["weights"], saved["notes"], saved["carried"]
    design = Withheld(*parts, summaries=summaries) if summaries else Design(*parts)
    design.places = None if saved["neighbours"] is None else Places(None, nearest=saved["neighbours"])
    with serial_blas():
        problem = model.bind(design, prior(saved["priors"]), saved["state"])
    posterior = tree["posterior"]
    for name, (dim, labels) in problem.axes().items():
        if name in posterior and dim in posterior[name].dims and posterior[dim].to_numpy().tolist() != list(labels):
            raise ValueError(f"the draws of {name} do not match the stored design")
    fit = Fit(model, problem, tree, Diagnostics.of(tree, record.sampler), record, set_aside=saved.get("set_aside"))
    if saved.get("evidence"):
        fit.evidence = Evidence(**saved["evidence"])
    return fit


def save(fit: Fit, path: FilePath, sales: bool) -> None:
    fit.problem.design.formula.require_harmless("Make that a column of the sales, and fit again.")
    arrays: list[Array] = []
    manifest = np.frombuffer(json.dumps(pack(_described(fit, sales), arrays)).encode(), np.uint8)
    named = {"manifest": manifest} | {f"array_{k}": array for k, array in enumerate(arrays)}
    tree = fit.idata.copy() if sales else fit.idata.drop_nodes("observed_data", errors="ignore")
    tree[_GROUP] = xr.Dataset({name: (f"{name}_dim", array) for name, array in named.items()})
    tree.attrs |= {"pyhedonic_format": FORMAT, "model": fit.model.name, "formula": fit.formula}
    # Built in memory: HDF5 does not recover from a write that fails part-way, as on a full disk.
    tree.to_netcdf(content := io.BytesIO(), engine="h5netcdf")
    with atomic(path) as scratch, scratch.open("wb") as file:
        file.writelines([content.getbuffer(), _SEAL, hashlib.sha256(content.getbuffer()).hexdigest().encode()])


def _is_sealed(file: Path) -> bool:
    """Whether the file has a checksum, which must then be right. HDF5 is not safe from a damaged file."""
    size, digest = file.stat().st_size - len(_SEAL) - 64, hashlib.sha256()
    with file.open("rb") as stream:
        stream.seek(max(size, 0))
        if not (ending := stream.read()).startswith(_SEAL):
            return False
        stream.seek(0)
        for piece in blocks(size, 1):
            digest.update(stream.read(piece.stop - piece.start))
    if digest.hexdigest().encode() != ending[-64:]:
        raise ValueError("its checksum is wrong")
    return True


def load(path: FilePath, stan_file: FilePath | None = None) -> Fit:
    """Open a fit that `Fit.save` wrote. It needs no CmdStan, and runs no code from the file.

    So a fit of your own program predicts only if you name that program again, as `stan_file`.
    """
    file = Path(path).expanduser()
    if not file.is_file():
        raise InputError(f"The file {path} does not exist.")
    try:
        sealed = _is_sealed(file)
        with xr.open_datatree(file, engine="h5netcdf", decode_times=False, phony_dims="sort") as opened:
            version = opened.attrs.get("pyhedonic_format")
            if not isinstance(version, int | np.integer):
                raise InputError(f"{path} is a netCDF file, but not a saved fit. Open it with xarray.")
            if version > FORMAT:
                raise InputError(f"{path} has format {version}, and this pyhedonic reads up to {FORMAT}. Upgrade it.")
            if version > 1 and not sealed:
                raise ValueError("its checksum is missing, as when another program has rewritten it")
            require_plausible(opened.nbytes, file.stat().st_size)
            tree = opened.load()
        group = tree[_GROUP]
        arrays = [group[f"array_{k}"].to_numpy() for k in range(len(group.data_vars) - 1)]
        saved = unpack(json.loads(group["manifest"].to_numpy().tobytes()), arrays)
        tree = tree.drop_nodes(_GROUP)
        tree.attrs = {}
        return _with_own(_rebuilt(saved, tree, int(version)), saved.get("own"), stan_file)
    except (InputError, StanError):
        raise
    except (OSError, ValueError, KeyError, IndexError, TypeError, AttributeError, RuntimeError) as error:
        raise InputError(f"{path} {_DAMAGED} ({error}). Copy it again, or fit again.") from error
