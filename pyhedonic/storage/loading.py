"""A fit from its file."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from pyhedonic import priors, zoo
from pyhedonic.algebra.evidence import Evidence
from pyhedonic.errors import InputError, StanError
from pyhedonic.files import FilePath
from pyhedonic.inputs import terms
from pyhedonic.inputs.areas import Areas
from pyhedonic.inputs.design import Design, Withheld
from pyhedonic.inputs.formula import Formula
from pyhedonic.inputs.places import Places
from pyhedonic.results.diagnostics import Diagnostics
from pyhedonic.results.fit import Fit
from pyhedonic.results.fit_state import Record
from pyhedonic.results.labels import BY_SALE
from pyhedonic.results.loo import Pointwise
from pyhedonic.results.own import OwnProgram
from pyhedonic.stan.program import Program
from pyhedonic.storage import container, migrations
from pyhedonic.threads import serial_blas

_DAMAGED = "is not a whole saved fit: it is another kind of file, or was cut off or damaged"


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
        regression = model.bind(design, prior(saved["priors"]), saved["state"])
    posterior = tree["posterior"]
    for name, (dim, labels) in regression.axes().items():
        if name in posterior and dim in posterior[name].dims and posterior[dim].to_numpy().tolist() != list(labels):
            raise ValueError(f"the draws of {name} do not match the stored design")
    fit = Fit(model, regression, tree, Diagnostics.of(tree, record.sampler), record, set_aside=saved.get("set_aside"))
    if saved.get("evidence"):
        fit.evidence = Evidence(*saved["evidence"].values())
    return fit


def load(path: FilePath, stan_file: FilePath | None = None) -> Fit:
    """Open a fit that `Fit.save` wrote. It needs no CmdStan, and runs no code from the file.

    So a fit of your own program predicts only if you name that program again, as `stan_file`.
    """
    file = Path(path).expanduser()
    if not file.is_file():
        raise InputError(f"The file {path} does not exist.")
    try:
        tree, saved, version = container.read(file)
        return _with_own(_rebuilt(saved, tree, version), saved.get("own"), stan_file)
    except InputError, StanError:
        raise
    except (OSError, ValueError, KeyError, IndexError, TypeError, AttributeError, RuntimeError) as error:
        raise InputError(f"{path} {_DAMAGED} ({error}). Copy it again, or fit again.") from error
