"""The numerics that need no Stan, as properties over random graphs."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from pyhedonic.algebra import moran
from pyhedonic.algebra.fields import SAR, Leroux
from pyhedonic.algebra.multipliers import feedback, spillover
from pyhedonic.algebra.pencil import Pencil
from pyhedonic.inputs.weights import binary
from pyhedonic.results.mixing import mixing

seeds = st.integers(0, 2**31)


def random_graph(seed, size, standardise=True):
    """One-way, unequal links, and an island."""
    rng = np.random.default_rng(seed)
    W = rng.uniform(0.2, 3, (size, size)) * (rng.random((size, size)) < 3 / size)
    W[0, 1] = W[1, 0] = 1
    np.fill_diagonal(W, 0)
    W[-1] = W[:, -1] = 0
    return W / W.sum(axis=1, keepdims=True).clip(1e-300) if standardise else W


def test_directed_cycle():
    field = SAR(sparse.csr_array(np.roll(np.eye(3), 1, axis=1)))
    assert np.exp(field.log_det(np.array(0.5))) == pytest.approx(0.875, abs=1e-6)


@given(seeds, st.integers(4, 120), st.booleans())
def test_log_determinants(seed, size, standardise):
    W = random_graph(seed, size, standardise)
    field, leroux = SAR(sparse.csr_array(W)), Leroux(binary(sparse.csr_array(W)))
    assert field.bounds[1] == pytest.approx(1 if standardise else 1 / np.abs(np.linalg.eigvals(W)).max())
    shares = np.r_[np.random.default_rng(seed).uniform(-1, 1, 5), -0.999999, 0.9999999]
    exact = [np.linalg.slogdet(np.eye(size) - rho * W)[1] for rho in shares * field.bounds[1]]
    np.testing.assert_allclose(field.log_det(shares * field.bounds[1]), exact, atol=1e-6)
    C = leroux.graph.toarray()
    exact = [
        np.linalg.slogdet(r * (np.diag(C.sum(1).clip(1)) - C) + (1 - r) * np.eye(size))[1] / 2 for r in abs(shares)
    ]
    np.testing.assert_allclose(leroux.log_det(abs(shares)), exact, atol=1e-6)


@given(seeds, st.integers(4, 40))
def test_multipliers(seed, size):
    W, rng = random_graph(seed, size), np.random.default_rng(seed)
    rho, shares = np.r_[rng.uniform(-0.99, 0.99, 4), 0.9999], rng.dirichlet(np.ones(size))
    exact = np.array([np.linalg.solve(np.eye(size) - r * W, W) for r in rho])
    field, v = SAR(sparse.csr_array(W)), rng.normal(size=size)
    for multiplier, expected in {feedback: (exact.diagonal(axis1=1, axis2=2) * v).T, spillover: (exact @ v).T}.items():
        np.testing.assert_allclose(multiplier(field, rho, v, None), expected, rtol=1e-6, atol=1e-5)
        np.testing.assert_allclose(multiplier(field, rho, v, shares)[0], shares @ expected, rtol=1e-6, atol=1e-5)


@given(seeds, st.integers(2, 4), st.integers(100, 301), st.floats(-0.6, 0.95))
def test_mixing_matches_arviz(seed, chains, length, memory):
    rng = np.random.default_rng(seed)
    draws = rng.standard_t(4, (3, chains, length)) * rng.uniform(0.8, 1.2, (3, chains, 1))
    for t in range(1, length):
        draws[..., t] = np.where(
            rng.random((3, chains)) < 0.1, draws[..., t - 1], draws[..., t] + memory * draws[..., t - 1]
        )
    r_hat, ess, tail = mixing(draws)
    np.testing.assert_allclose(r_hat, array_stats.rhat(draws), rtol=1e-3)
    np.testing.assert_allclose(ess, array_stats.ess(draws), rtol=0.03)
    np.testing.assert_allclose(tail, array_stats.ess(draws, method="tail", prob=(0.05, 0.95)), rtol=0.05)


@pytest.mark.parametrize("kind", [SAR, Leroux])
def test_simulated_effects_have_the_fields_covariance(kind):
    W = sparse.csr_array(random_graph(1, 6))
    field, rng = kind(W if kind is SAR else binary(W)), np.random.default_rng(0)
    draws = np.array([field.draw(np.zeros(6), 2.0, 0.7, rng) for _ in range(3000)])
    root = np.linalg.cholesky(sum(0.7**k * piece.toarray() for k, piece in enumerate(field.pieces)))
    np.testing.assert_allclose(np.cov((draws @ root / 2).T), np.eye(6), atol=0.09)


@pytest.mark.parametrize("negative", [False, True])
def test_eigenvectors_dense_and_sparse(negative, monkeypatch):
    C = binary(sparse.csr_array(random_graph(5, 90)))
    M = np.eye(90) - 1 / 90
    values = np.linalg.eigvalsh(M @ C @ M)[::-1]
    found = moran.candidates(C, 0.6, negative, 200)
    np.testing.assert_allclose(
        found.ratios * values[0], values[(abs(values) if negative else values) >= 0.6 * values[0]]
    )
    np.testing.assert_allclose(M @ C @ M @ found.vectors, found.vectors * found.ratios * values[0], atol=1e-10)
    assert moran.candidates(C, 0, False, 200).candidates == np.sum(values > 1e-8)
    monkeypatch.setattr(moran, "DENSE_UP_TO", 10)
    np.testing.assert_allclose(moran.candidates(C, 0.6, negative, 44).vectors, found.vectors, atol=1e-6)
    assert moran.candidates(C, 0, negative, 5).candidates == 5


@pytest.mark.parametrize("columns", [2, 300])
def test_panels_solve_as_the_dense_matrix_does(columns, monkeypatch):
    monkeypatch.setattr("pyhedonic.algebra.pencil._LARGE", 0)
    monkeypatch.setattr("pyhedonic.algebra.pencil._WORTH_THREADS", 0)
    rng = np.random.default_rng(columns)
    A = sparse.random_array((900, 500), density=0.005, rng=rng, format="csr")
    factor = Pencil([A.T @ A], symmetric=True).factor(2.0, diagonal=np.full(500, 0.1))
    whole, right = 2 * (A.T @ A).toarray() + 0.1 * np.eye(500), rng.standard_normal((500, columns))
    assert factor.by_panels and factor.log_det() == pytest.approx(np.linalg.slogdet(whole)[1])
    np.testing.assert_allclose(factor.solve(right), np.linalg.solve(whole, right), atol=1e-9)
