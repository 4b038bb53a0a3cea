"""Bayesian hierarchical-spatial house-price models.

Names load on first use, so that importing the package is instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pyhedonic import lazy

if TYPE_CHECKING:
    from pyhedonic import accuracy as accuracy
    from pyhedonic import datasets as datasets
    from pyhedonic import flood as flood
    from pyhedonic import plots as plots
    from pyhedonic import prepare as prepare
    from pyhedonic import priors as priors
    from pyhedonic import simulate as simulate
    from pyhedonic import tables as tables
    from pyhedonic import valuation as valuation
    from pyhedonic import zoo as zoo
    from pyhedonic.batch import fit_many as fit_many
    from pyhedonic.errors import ConvergenceWarning as ConvergenceWarning
    from pyhedonic.errors import DataWarning as DataWarning
    from pyhedonic.errors import InputError as InputError
    from pyhedonic.errors import StanError as StanError
    from pyhedonic.fitting import fit as fit
    from pyhedonic.fitting import stan_data as stan_data
    from pyhedonic.reading.formats import read as read
    from pyhedonic.reporting.fits import report as report
    from pyhedonic.results.compare import compare as compare
    from pyhedonic.results.fit import Fit as Fit
    from pyhedonic.results.summary import summarize as summarize
    from pyhedonic.storage.loading import load as load
    from pyhedonic.writing import write as write

_MODULES = ("accuracy", "datasets", "flood", "plots", "prepare", "priors", "simulate", "tables", "valuation", "zoo")
_HOMES = {
    "fit": "fitting",
    "stan_data": "fitting",
    "fit_many": "batch",
    "load": "storage.loading",
    "read": "reading.formats",
    "report": "reporting.fits",
    "write": "writing",
    "Fit": "results.fit",
    "compare": "results.compare",
    "summarize": "results.summary",
    **dict.fromkeys(("ConvergenceWarning", "DataWarning", "InputError", "StanError"), "errors"),
}
__all__ = [*_MODULES, *_HOMES]


_load = lazy.loader(__name__, _HOMES | {name: name for name in _MODULES})


def __getattr__(name: str) -> Any:
    return import_module("importlib.metadata").version(__name__) if name == "__version__" else _load(name)


def __dir__() -> list[str]:
    return sorted(__all__)
