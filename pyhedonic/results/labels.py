"""Between CmdStan's arrays, the labelled tree that users get, and the flat draws that the algebra takes."""

import numpy as np
import pandas as pd
import xarray as xr

from pyhedonic.arrays import Array
from pyhedonic.errors import InputError
from pyhedonic.inputs.design import Design
from pyhedonic.inputs.terms import TermMatrix
from pyhedonic.regressions.base import Draws, Regression

SAMPLE = ("chain", "draw")
INTERCEPTS = ("intercept", "alpha", "alpha_outer")
# A program's variables by sale, and their groups.
BY_SALE = {"log_lik": "log_likelihood", "y_rep": "posterior_predictive"}
# The posterior's order: what is read first comes first, and variables of a user's own program follow.
_ORDER = (
    "intercept",
    "beta",
    "gamma",
    "theta",
    "shape_a",
    "shape_b",
    "sigma",
    "noise_beta",
    "tau_outer",
    "tau",
    "rho",
    "nu",
    "skew",
)


def sale_labels(design: Design) -> Array:
    return row_labels(design.sales.index)


def row_labels(index: pd.Index) -> Array:
    """A table's index where that can label its rows, and otherwise their positions."""
    usable = index.is_unique and (index.dtype.kind in "iu" or index.inferred_type == "string")
    return coordinate(index) if usable else np.arange(len(index))


def coordinate(labels: object) -> Array:
    values = np.asarray(labels)
    return values.astype(object) if values.dtype.kind in "UT" else values


def _parted(plain: str, smooth: str, terms: TermMatrix, dense: Array, sparse: Array) -> dict[str, Array]:
    rest = dense[..., len(terms.names) :]
    if sparse.size:  # with each element's draws adjacent, as CmdStan's are read
        rest = np.moveaxis(np.concatenate([np.moveaxis(part, -1, 0) for part in (rest, sparse)]), 0, -1)
    return {plain: dense[..., : len(terms.names)], smooth: rest}


def in_user_units(regression: Regression, variables: dict[str, Array], centred: bool) -> dict[str, Array]:
    """Move the levels to raw X if they are for `centred` X, and part the smooths' coefficients from the rest."""
    beta, X = variables.get("beta"), regression.design.X
    if beta is None or beta.shape[2:] != (X.dense.width,):
        return dict(variables)
    shift, axes, moved = beta @ regression.moments.x_mean, regression.axes(), {}
    for name in INTERCEPTS if centred else ():
        shape = (len(axes[name][1]),) if name in axes else ()
        if name in variables and variables[name].shape[2:] == shape:
            moved[name] = variables[name] - (shift[..., None] if shape else shift)
    sparse_part = variables.get("term_effects", beta[..., :0])
    own = len(X.sparse_mean)
    moved |= _parted("beta", "smooth_coef", X, beta, sparse_part[..., :own])
    if (noise := regression.design.noise).width:
        moved |= _parted(
            "noise_beta", "noise_smooth_coef", noise, variables.get("noise_beta", beta[..., :0]), sparse_part[..., own:]
        )
    return {name: values for name, values in (variables | moved).items() if name != "term_effects"}


def build_tree(regression: Regression, variables: dict[str, Array], stats: dict[str, Array]) -> xr.DataTree:
    """A tree in ArviZ's schema. It takes over the arrays."""
    design, axes = regression.design, regression.axes()
    for name, unused in {"nu": np.inf, "skew": 0}.items():  # as the stock programs write errors that have none
        if name in variables and (variables[name] == unused).all():
            del variables[name]
    sample = dict(zip(SAMPLE, map(np.arange, next(iter((stats or variables).values())).shape[:2]), strict=True))
    sales = ("sale", sale_labels(design))
    lengths = [len(labels) for _, labels in [*axes.values(), sales]]
    # A variable of a user's program is labelled if only the areas, or only the sales, are as many.
    by_length = {len(axis[1]): axis for axis in (axes["alpha"], sales) if lengths.count(len(axis[1])) == 1}

    def labelled(name: str) -> xr.DataArray:
        values = variables[name]
        dims, coords = [], dict(sample)
        for k, length in enumerate(values.shape[2:]):
            options = [sales if name in BY_SALE else axes.get(name), by_length.get(length)]
            fitting = [a for a in options if a and len(a[1]) == length and values.ndim == 3]
            dim, labels = fitting[0] if fitting else (f"{name}_dim_{k}", np.arange(length))
            dims.append(dim)
            coords[dim] = coordinate(labels)
        return xr.DataArray(values, dims=[*SAMPLE, *dims], coords=coords)

    names = dict.fromkeys([*(name for name in _ORDER if name in variables), *variables])
    posterior = {name: labelled(name) for name in names if variables[name].size}
    groups = {"sample_stats": xr.Dataset({n: (SAMPLE, values) for n, values in stats.items()}, sample)} if stats else {}
    for name, group in BY_SALE.items():
        if name in posterior and "sale" in posterior[name].dims:
            groups[group] = xr.Dataset({"y": posterior.pop(name)})
    if "log_prior" in posterior:
        groups["log_prior"] = xr.Dataset({"log_prior": posterior.pop("log_prior")})
    if stats and "log_effects" in posterior and posterior["log_effects"].dims == SAMPLE:
        groups["sample_stats"]["log_effects"] = posterior.pop("log_effects")
    return xr.DataTree.from_dict(
        {
            "posterior": xr.Dataset(posterior),
            "observed_data": xr.Dataset({"y": ("sale", design.y.copy())}, {"sale": sales[1]}),
            **groups,
        }
    )


def draws_last(variable: xr.DataArray) -> Array:
    """An array whose last axis runs over every chain's draws."""
    values = np.ascontiguousarray(variable.transpose(..., *SAMPLE).to_numpy())
    return values.reshape(*values.shape[:-2], -1)


class _Draws(dict[str, Array]):
    def __missing__(self, name: str) -> Array:
        name = "beta" if name == "coef" else name
        raise InputError(f"The stock equations need {name!r}, which this Stan program does not give. Restore it.")


def flat_draws(regression: Regression, posterior: xr.Dataset) -> Draws:
    count = posterior.sizes["chain"] * posterior.sizes["draw"]
    draws = _Draws({name: np.zeros((0, count)) for name, (_, labels) in regression.axes().items() if not len(labels)})
    draws |= {str(name): draws_last(variable) for name, variable in posterior.items()}
    if "beta" in draws and "smooth_coef" in draws:
        draws["coef"] = np.concatenate([draws["beta"], draws["smooth_coef"]])
        draws["offset"] = regression.design.X.offset(draws["coef"])
    if regression.design.noise.width:
        draws["noise_coef"] = np.concatenate([draws["noise_beta"], draws["noise_smooth_coef"]])
    return draws


def with_chains(values: Array, posterior: xr.Dataset, **axes: object) -> xr.DataArray:
    """Label an array whose last axis runs over the draws. `axes` gives the other dimensions' labels."""
    shaped = values.reshape(*values.shape[:-1], posterior.sizes["chain"], posterior.sizes["draw"])
    coords = {dim: coordinate(labels) for dim, labels in axes.items()} | {d: posterior[d].to_numpy() for d in SAMPLE}
    return xr.DataArray(shaped, dims=list(coords), coords=coords).transpose(*SAMPLE, ...)


def element_names(variable: xr.DataArray) -> list[str]:
    """`beta[age]` and so on, as ArviZ writes them."""
    others = [variable[dim].to_numpy() for dim in variable.dims if dim not in SAMPLE]
    if not others:
        return [str(variable.name)]
    return [f"{variable.name}[{', '.join(map(str, key))}]" for key in pd.MultiIndex.from_product(others)]
