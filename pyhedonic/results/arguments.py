"""Fits as the arguments of other functions."""

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, cast

from pyhedonic.errors import InputError
from pyhedonic.results.fit import Fit

Fits = Mapping[str, Fit] | Sequence[Fit]


def by_name(fits: Fits | Fit) -> dict[str, Fit]:
    """Fits under the names given or, for a list, under their models' names."""
    listed = list(fits.values()) if isinstance(fits, Mapping) else [fits] if isinstance(fits, Fit) else list(fits)
    if not listed or not all(isinstance(fit, Fit) for fit in listed):
        raise InputError("Pass one or more results of ph.fit, as a dict or a list.")
    named = dict(fits) if isinstance(fits, Mapping) else {fit.model.label: fit for fit in listed}
    if len(named) < len(listed):
        raise InputError("Several of these fits have the same model. Pass a dict that names each.")
    return named


def of_one_fit[F: Callable[..., Any]](function: F) -> F:
    """Check the first argument, which is easily confused with the dict of fits that other functions take."""

    @wraps(function)
    def checked(fit: Fit, *arguments: Any, **options: Any) -> Any:
        if not isinstance(fit, Fit):
            raise InputError(f"{function.__name__} takes one result of ph.fit, not a {type(fit).__name__}. Pick one.")
        return function(fit, *arguments, **options)

    return cast(F, checked)
