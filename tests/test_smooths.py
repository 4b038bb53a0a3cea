"""Smooth terms: their bases, penalties and fitted shapes."""

import numpy as np
import pandas as pd
import pytest
from cases import flat
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import CubicSpline, RBFInterpolator

import pyhedonic as ph
from pyhedonic.inputs import terms
from pyhedonic.inputs.formula import Formula


def points(seed=0, count=300):
    rng = np.random.default_rng(seed)
    table = {
        "x": rng.gamma(3, 2, count),
        "v": rng.uniform(0, 5, count),
        "year": rng.integers(2010, 2017, count),
    }
    return pd.DataFrame(table | {"lon": rng.uniform(10, 10.2, count), "lat": rng.uniform(60, 60.1, count)})


def learned(right, table):
    return terms.learn(Formula.parse(f"p ~ {right}").sale, table)


@given(st.integers(0, 999))
def test_the_penalty_is_the_curvature_of_a_natural_spline(seed):
    table = points(seed)
    X, knots = learned("s(x)", table), np.quantile(table["x"], np.linspace(0, 1, 10))
    grid = np.linspace(knots[0], knots[-1], 20001)
    spline = CubicSpline(knots, X.on(pd.DataFrame({"x": knots}))[:], bc_type="natural")
    np.testing.assert_allclose(spline(table["x"]), X[:], atol=1e-9)
    curvature, penalty = spline(grid, 2).T @ spline(grid, 2), X.penalties["s(x)"].to_numpy()
    np.testing.assert_allclose(curvature / curvature.max(), np.diag(penalty) / penalty.max(), atol=2e-3)
    assert np.sum(X[:].var(axis=0)[1:] / penalty[1:]) == pytest.approx(1)


def test_a_penalised_surface_is_a_thin_plate_spline():
    table = points(count=40)
    X, y = learned("s(x, v)", table), np.sin(table["x"]) + np.cos(table["v"])
    theirs = RBFInterpolator(table[["x", "v"]], y, kernel="thin_plate_spline", smoothing=2)(table[["x", "v"]])
    # Their fit lies in our span, and is a stationary point of our penalised sum of squares.
    coef = np.linalg.lstsq(X[:], theirs - theirs.mean())[0]
    weight = (X[:].T @ (y - theirs))[2:] / (X.penalties.iloc[:, 0] * coef)[2:]
    np.testing.assert_allclose(weight, weight.mean(), rtol=1e-4)


def test_degrees_become_metres():
    table = points()
    planar = table.assign(a=(table["lon"] - 10.1) * 55_715, b=(table["lat"] - 60.05) * 111_413)
    ours, flat_earth = (
        np.sort(learned(term, planar).penalties.iloc[:, 0])[2:6] for term in ("s(lon, lat, k=300)", "s(a, b, k=300)")
    )
    np.testing.assert_allclose(ours / ours[0], flat_earth / flat_earth[0], rtol=0.03)
    with pytest.raises(ph.InputError, match="must be degrees"):
        learned("s(lon, lat)", table.assign(lat=table["lat"] * 1e5))


@pytest.mark.parametrize(
    "right, widths, scales",
    [
        ("s(year)", [6], 1),
        ("year + s(year, k=4)", [2], 1),
        ("te(lon, lat, year) + s(year) + re(year)", [123, 6, 7], 5),
        ("C(year) + te(x, year, k=[4, 3])", [10], 2),
        ("te(x, I(year > 2013))", [9], 1),
    ],
)
def test_bases_are_centred_and_repeats_dropped(right, widths, scales):
    X = learned(right, points())
    assert [len(smooth.keep) for smooth in X.smooths] == widths and X.penalties.shape[1] == scales
    np.testing.assert_allclose(X[:][:, len(X.names) :].sum(axis=0), 0, atol=1e-8)
    np.testing.assert_allclose(X.on(points().iloc[[17]])[:], X[17:18], atol=1e-12)


def test_curves_continue_straight():
    X = learned("s(x)", points())
    beyond = X.on(pd.DataFrame({"x": points()["x"].max() + np.array([-1e-4, 0, 5, 10])}))[:]
    slopes = np.diff(beyond, axis=0) / np.array([[1e-4], [5], [5]])
    np.testing.assert_allclose(slopes, slopes[[0, 0, 0]], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["hedonic", "hsem"])
def test_known_shapes_are_recovered(model):
    market, rng = ph.simulate.market(model, sales=2500, areas=40, seed=1, beta=0), np.random.default_rng(1)
    levels = rng.normal(0, 0.2, 12)
    sales = market.sales.assign(month=rng.integers(0, 12, 2500))
    shapes = {
        "s(x1)": 0.4 * np.sin(1.5 * sales["x1"]),
        "te(x2, x3)": 0.2 * np.tanh(sales["x2"]) * sales["x3"],
        "re(month)": levels[sales["month"]],
    }
    sales["price"] *= np.exp(sum(shapes.values()))
    fit = ph.fit(model, f"log(price) ~ {' + '.join(shapes)} | z1 + z2", sales, market.areas, area="area", seed=1)
    assert fit.diagnostics.ok
    assert fit.posterior["smooth_coef"].dims[2] == "basis" and fit.posterior.sizes["penalty"] == 4
    for term, shape in shapes.items():
        draws = flat(fit.smooth(term, sales))
        error = draws.mean(axis=0) - (shape - shape.mean())
        # Noise alone gives an unpenalised te() an error of 0.3 * sqrt(24 / 2500) = 0.03.
        assert np.sqrt(np.mean(error**2)) < 0.045 and np.mean(np.abs(error) < 2.5 * draws.std(axis=0)) > 0.85
    assert fit.smooth("re(month)")["month"].values.tolist() == list(range(12))
