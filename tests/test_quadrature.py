"""Fits under the default settings against the exact posterior, by quadrature over sigma, tau and rho."""

import arviz_stats as azs
import numpy as np
import pytest
import xarray as xr
from cases import GAUSSIAN, SPATIAL, awkward, flat, sampled
from dense import Dense
from scipy import linalg, special

LIMIT = 4.5  # Monte Carlo errors


def exact(given):
    """The mean and sd of every parameter. Given the three, all the others are jointly normal."""
    dense, spatial = Dense(given), given.regression().effects.spatial
    name, s, (N, K), J = dense.name, dense.y.std(ddof=1), dense.X.shape, len(dense.Z)
    terms = {"gamma": dense.Z} | ({"theta": dense.W @ dense.Z} if name in ("hslx", "hsdm") else {})
    terms |= {"delta": dense.vectors.vectors} if name == "mesf" else {}
    sizes = {"intercept": 1, "beta": K} | {key: columns.shape[1] for key, columns in terms.items()}
    P, edges = sum(sizes.values()), np.cumsum(list(sizes.values()))
    root = np.diag(2.5 * s / np.r_[1, dense.X.std(axis=0, ddof=1), np.hstack([*terms.values()]).std(axis=0, ddof=1)])
    root[0] -= dense.X.mean(axis=0) @ root[1 : 1 + K]  # the intercept's prior is at the mean of X
    centre = dense.y.mean() * np.r_[1, np.zeros(P - 1), np.ones(J)]
    Q, H = np.linalg.qr(np.c_[np.zeros(N), dense.X, np.zeros((N, P - 1 - K)), np.eye(J)[dense.area]])
    inside = Q.T @ (dense.y - dense.y.mean())
    outside = np.sum((dense.y - dense.y.mean() - Q @ inside) ** 2)

    sigma, taus = np.geomspace(1e-3, 2, 200), np.geomspace(1e-3, 4, 70) if name != "hedonic" else [0.0]
    nodes, shares = special.roots_legendre(48 if spatial else 1)
    rhos = np.interp(nodes, [-1, 1], spatial.bounds) if spatial else nodes
    log_weights, firsts, seconds = [], [], []
    for rho, share in zip(rhos, shares, strict=True):
        fixed = {"tau": 1} | ({"rho": rho} if spatial else {})
        effects = [dense.effects(dict(zip(sizes, np.split(v, edges), strict=False)) | fixed) for v in root.T]
        spread = np.r_[root, np.array([mean for mean, _ in effects]).T]
        for tau in taus:
            prior = spread @ spread.T + linalg.block_diag(np.zeros((P, P)), tau**2 * effects[0][1])
            values, vectors = np.linalg.eigh(H @ prior @ H.T)
            total, along, gain = values.clip(0)[:, None] + sigma**2, vectors.T @ inside, prior @ H.T @ vectors
            deviance = np.sum(np.log(total) + along[:, None] ** 2 / total, axis=0)
            deviance += (N - len(Q.T)) * np.log(sigma**2) + outside / sigma**2
            log_weight = -deviance / 2 + np.log(share * sigma * (tau or 1))
            log_weight -= 2 * (np.log1p((sigma / s) ** 2 / 3) + np.log1p((tau / s) ** 2 / 3))  # half-t, 3 degrees
            mean = np.vstack(
                [centre[:, None] + gain @ (along[:, None] / total), sigma, tau + 0 * sigma, rho + 0 * sigma]
            )
            variance = np.pad(np.diag(prior)[:, None] - gain**2 @ (1 / total), ((0, 3), (0, 0)))
            log_weights.append(special.logsumexp(log_weight))
            firsts.append(mean @ special.softmax(log_weight))
            seconds.append((variance + mean**2) @ special.softmax(log_weight))
    mean, second = (special.softmax(log_weights) @ np.array(moments) for moments in (firsts, seconds))
    table = np.split(np.c_[mean, np.sqrt((second - mean**2).clip(0))], np.r_[edges, P + J + np.arange(3)])
    return dict(zip([*sizes, "alpha", "sigma", "tau", "rho"], table, strict=True))


def errors(posterior, truth):
    """The worst of any mean or variance, in Monte Carlo errors; and the largest such error of a mean, in sds."""
    standard = np.concatenate(
        [
            (flat(v).reshape(v.size // len(truth[name]), -1) - truth[name][:, 0]) / truth[name][:, 1]
            for name, v in posterior.items()
        ],
        axis=1,
    )
    draws = xr.DataArray(standard.reshape(posterior.sizes["chain"], -1, standard.shape[1]), dims=("chain", "draw", "k"))
    scores = [values.mean(("chain", "draw")) / azs.mcse(values) for values in (draws, draws**2 - 1)]
    return np.abs(scores).max(), float(azs.mcse(draws).max())


@pytest.mark.stan
@pytest.mark.parametrize("name", GAUSSIAN)
def test_a_fit_is_the_exact_posterior(name):
    posterior, truth = sampled(name).posterior, exact(awkward(name))
    worst, noise = errors(posterior, truth)
    assert worst < LIMIT and noise < 0.04
    # The check has power: a bias of a quarter of an sd in one parameter fails it.
    assert errors(posterior.assign(sigma=posterior["sigma"] + truth["sigma"][0, 1] / 4), truth)[0] > LIMIT


@pytest.mark.slow
@pytest.mark.parametrize("name", ["multilevel", *SPATIAL])
def test_so_is_a_fit_to_about_one_sale_an_area(name):
    given = awkward(name).but(sales=awkward(name).sales.sample(45, random_state=1))
    fit = given.fit()
    worst, noise = errors(fit.posterior, exact(given))
    assert fit.diagnostics.ok and worst < LIMIT and noise < 0.06
