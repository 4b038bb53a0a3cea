"""Checks of collinearity, spatial autocorrelation and normality."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special, stats

from pyhedonic.algebra import skew_t
from pyhedonic.arrays import Array, blocks
from pyhedonic.errors import InputError, require_probability
from pyhedonic.inputs import weights as weights_input
from pyhedonic.inputs.weights import Weights
from pyhedonic.results.arguments import of_one_fit
from pyhedonic.results.fit import Fit
from pyhedonic.tables.classical import has_reml, reml

_QUADRANTS = np.array(["", "high-high", "low-high", "low-low", "high-low"], dtype=object)


@of_one_fit
def vif(fit: Fit) -> pd.DataFrame:
    """Variance inflation factors of the ordinary sale terms and the area terms, over the sales.

    `term_vif` is Fox and Monette's generalised factor for all the columns of a term, such as a season's.
    """
    design = fit.regression.design
    kept = np.r_[: len(design.X.names), design.X.dense.width + np.arange(design.Z.shape[1])].astype(int)
    scatter = fit.regression.moments.total_scatter(design.Z)[np.ix_(kept, kept)]
    correlation = scatter / np.sqrt(np.outer(np.diag(scatter), np.diag(scatter)))
    inverse, names = np.linalg.inv(correlation), design.X.names + design.area_terms.names
    table = pd.DataFrame({"vif": np.diag(inverse), "term_vif": np.nan}, index=pd.Index(names, name="term"))
    owners = [*(("sale", term) for term in design.X.terms), *(("area", term) for term in design.area_terms.terms)]
    for term in dict.fromkeys(owners):
        own = [k for k, owner in enumerate(owners) if owner == term]
        table.iloc[own, 1] = np.linalg.det(correlation[np.ix_(own, own)] @ inverse[np.ix_(own, own)])
    return table


def _sold_graph(fit: Fit, weights: Weights | None) -> tuple[Array, sparse.csr_array]:
    """The areas that have a sale, and the weights among them. Those that only say who is a neighbour are 1."""
    design = fit.regression.design
    W = design.W
    if W is None or weights is not None:
        W = weights_input.matrix(weights_input.read("queen" if weights is None else weights), design.areas, False)
    elif np.allclose(W.data, np.repeat(W.sum(axis=1) / np.diff(W.indptr).clip(1), np.diff(W.indptr)), atol=0):
        W = sparse.csr_array(W > 0, dtype=float)
    sold = np.flatnonzero(fit.regression.moments.n)
    C = W[sold][:, sold]
    if np.count_nonzero(C.sum(axis=1)) < 4:
        raise InputError("Moran's I needs at least four areas that have a sale and a neighbour with one.")
    if C.nnz == len(sold) * (len(sold) - 1) and np.allclose(C.data, C.data[0], atol=0):
        raise InputError(
            "Every area is every other's neighbour, with one weight, so Moran's I says nothing. Use fewer."
        )
    return sold, C


def _as_pysal(C: sparse.csr_array) -> Any:
    from libpysal.weights import WSP  # slow to import

    return WSP(sparse.csr_matrix(C)).to_W(silence_warnings=True)


def _point_estimates(fit: Fit) -> tuple[dict[str, Array], Array]:
    """The parts of alpha and the residuals: by REML where there is one, and otherwise posterior means."""
    regression, design = fit.regression, fit.regression.design
    draws = fit.draws_for("Effects and residuals")
    means = {name: values.mean(axis=-1, keepdims=True) for name, values in draws.items()}
    parts = {name: values[:, 0] for name, values in regression.effect_parts(means).items()}
    if not has_reml(fit):
        pieces = blocks(len(design.y), design.X.dense.width + 32)
        return parts, np.concatenate([regression.residuals(means, rows)[0][:, 0] for rows in pieces])
    result = reml(fit)
    vectors = regression.eigenvector_names
    delta = result.coefficients["estimate"].to_numpy()[len(result.coefficients) - len(vectors) :, None]
    exact = regression.effect_parts(means | {"delta": delta}) | {"u": result.effects.to_numpy()[:, None]}
    return {name: exact[name][:, 0] for name in parts}, result.residuals.to_numpy()


def _moran(values: Array, C: sparse.csr_array) -> dict[str, float]:
    """The mean statistic of the columns, and Cliff and Ord's variance of one under randomisation.

    As in R's spdep, the count leaves out the rows with no neighbour.
    """
    n, centred, s0 = float(np.count_nonzero(C.sum(axis=1))), values - values.mean(axis=0), C.sum()
    statistic = np.mean(n / s0 * np.sum(centred * (C @ centred), axis=0) / np.sum(centred**2, axis=0))
    s1, s2 = (C + C.T).power(2).sum() / 2, np.sum((C.sum(axis=0) + C.sum(axis=1)) ** 2)
    kurtosis = np.mean(centred**4) / np.mean(centred**2) ** 2
    normal = n * ((n**2 - 3 * n + 3) * s1 - n * s2 + 3 * s0**2)
    tails = kurtosis * ((n**2 - n) * s1 - 2 * n * s2 + 6 * s0**2)
    z = (statistic + 1 / (n - 1)) / np.sqrt((normal - tails) / ((n - 1) * (n - 2) * (n - 3) * s0**2) - (n - 1) ** -2)
    return {"I": statistic, "expected": -1 / (n - 1), "z": z, "p": 2 * special.ndtr(-abs(z))}


def sale_moran(fit: Fit) -> dict[str, float] | None:
    """Residuals at the posterior mean would seem to repel each other under a field, so this takes those of draws."""
    regression, design = fit.regression, fit.regression.design
    if design.places is None or fit.record.prior_only:
        return None
    draws = fit.thinned(max(1, fit.diagnostics.draws // 5), "Residuals")[1]
    pieces = blocks(len(design.y), design.X.dense.width + 32)
    residuals = np.concatenate(
        [regression.residuals(draws, rows)[0] / regression.at(draws, rows)["sigma"] for rows in pieces]
    )
    if not regression.normal_errors:  # a few outliers side by side hardly sway such a fit, and must not sway this
        residuals = special.ndtri(skew_t.cdf(residuals, draws).clip(1e-9, 1 - 1e-9))
    nearest = design.places.neighbours(design.order)
    placed = np.flatnonzero(nearest[:, 0] >= 0)
    links = np.searchsorted(placed, nearest[placed].ravel())
    layout = np.ones(len(links)), links, np.arange(0, len(links) + 1, nearest.shape[1])
    return _moran(residuals[placed], sparse.csr_array(layout, shape=(len(placed),) * 2))


@of_one_fit
def moran(fit: Fit, weights: Weights | None = None) -> pd.DataFrame:
    """Moran's I of the areas' mean price, mean residual, u and eigenvector filter; and of the sales' own residuals.

    It is taken over the areas that have a sale, with the weights among them as given: `weights`, or else the
    fit's, or else queen. Plain neighbours weigh 1 each. `z` and the two-sided `p` are under randomisation.
    The row `sale_residual` is there if the sales had coordinates, and links each to its eight nearest. If it is
    well above zero, the intervals of the coefficients are too narrow: add `field(lon, lat)`.
    """
    design, among_sales = fit.regression.design, sale_moran(fit)
    rows, has_graph = {}, weights is not None or design.W is not None or design.areas.geometry is not None
    if has_graph or not among_sales:
        (sold, C), (parts, residuals) = _sold_graph(fit, weights), _point_estimates(fit)
        means = {"mean_price": design.formula.response.quantity(design.sales), "mean_residual": residuals}
        series = {name: np.bincount(design.area, v)[sold] / fit.regression.moments.n[sold] for name, v in means.items()}
        series |= {name: values[sold] for name, values in parts.items()}
        rows = {name: _moran(values[:, None], C) for name, values in series.items() if np.ptp(values) > 0}
    return pd.DataFrame.from_dict(rows | ({"sale_residual": among_sales} if among_sales else {}), orient="index")


@of_one_fit
def clusters(
    fit: Fit, weights: Weights | None = None, *, level: float = 0.05, permutations: int = 999, seed: int = 0
) -> pd.DataFrame:
    """Local Moran statistics (LISA) of the areas' mean prices, by esda, with row-standardised weights.

    `cluster` is the quadrant where the two-sided permutation `p` is at most `level`, with no correction
    for the many tests. The result is a GeoDataFrame if the areas had a geometry.
    """
    from esda import Moran_Local

    require_probability("level", level)
    table, (sold, C) = fit.area_table(), _sold_graph(fit, weights)
    while not (linked := C.sum(axis=1) > 0).all():
        sold, C = sold[linked], C[linked][:, linked]
    with warnings.catch_warnings(action="ignore"):  # of a default that a later esda will change
        local = Moran_Local(
            table["mean_price"].to_numpy()[sold],
            _as_pysal(C),
            permutations=permutations,
            seed=seed,
        )
    # esda's own p is one-sided in some of its versions, and two-sided in others.
    tails = [(side * local.rlisas >= side * local.Is[:, None]).sum(axis=1) for side in (1, -1)]
    p = np.minimum(2 * (np.minimum(*tails) + 1) / (permutations + 1), 1)
    found = {
        "local_i": local.Is,
        "p": p,
        "cluster": np.where(p <= level, _QUADRANTS[local.q], "not significant"),
    }
    table = table[[name for name in ("sales", "mean_price", "geometry") if name in table]].join(
        pd.DataFrame(found, table.index[sold])
    )
    return table.assign(
        cluster=table["cluster"].fillna(table["sales"].gt(0).map({True: "no neighbour", False: "no sale"}))
    )


def _anderson_darling(values: Array) -> dict[str, float]:
    """With the mean and sd estimated; the p-value is D'Agostino and Stephens' (1986) approximation."""
    n, z = len(values), np.sort(values - values.mean()) / values.std(ddof=1)
    statistic = -n - np.mean((2 * np.arange(n) + 1) * (special.log_ndtr(z) + special.log_ndtr(-z[::-1])))
    a = statistic * (1 + 0.75 / n + 2.25 / n**2)
    if a > 13:  # where the approximation ends, at 5e-31
        p = 0.0
    elif a < 0.34:
        p = 1 - np.exp(-13.436 + 101.14 * a - 223.73 * a**2 if a < 0.2 else -8.318 + 42.796 * a - 59.938 * a**2)
    else:
        p = np.exp(0.9177 - 4.279 * a - 1.38 * a**2 if a < 0.6 else 1.2937 - 5.709 * a + 0.0186 * a**2)
    return {"n": n, "statistic": float(statistic), "p": float(p)}


@of_one_fit
def normality(fit: Fit) -> pd.DataFrame:
    """Anderson-Darling tests of the residuals, of u over the areas that have a sale, and of the price and its log."""
    (parts, residuals), design = _point_estimates(fit), fit.regression.design
    series = {"residuals": residuals} | ({"u": parts["u"][fit.regression.moments.n > 0]} if "u" in parts else {})
    name, price = design.formula.response.name, design.formula.response.quantity(design.sales)
    series |= {name: price} | ({f"log({name})": np.log(price)} if price.min() > 0 else {})
    rows = {n: _anderson_darling(v) | {"skewness": stats.skew(v)} for n, v in series.items() if np.ptp(v) > 0}
    return pd.DataFrame.from_dict(rows, orient="index")
