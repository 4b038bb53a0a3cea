"""The benchmarks' models in PyMC, sampled by nutpie. Only sampling is timed.

`common.in_pymc` runs this file in an environment of its own, since numba needs an older NumPy than pyhedonic does.
"""

import pickle
import sys
import time
from pathlib import Path

import numpy as np
import nutpie
import pymc as pm
import pytensor.sparse
from scipy import sparse


def times(csr: tuple, columns: int, vector: pytensor.Variable) -> pytensor.Variable:
    """The matrix is given as Stan takes it, counting from 1."""
    values, indices, starts = csr
    matrix = sparse.csr_matrix((values, indices - 1, starts - 1), shape=(len(starts) - 1, columns))
    return pytensor.sparse.structured_dot(pytensor.sparse.as_sparse_variable(matrix), vector[:, None])[:, 0]


def hsar(d: dict) -> None:
    """As models/textbook/hsar.stan, from its inputs."""
    intercept = pm.Normal("intercept", *d["intercept_prior"])
    beta, gamma = pm.Normal("beta", d["beta_mean"], d["beta_precision"] ** -0.5), pm.Normal("gamma", *d["gamma_prior"])
    sigma, tau = (pm.HalfStudentT(name, *d[f"{name}_prior"]) for name in ("sigma", "tau"))
    rho, alpha = (
        pm.Uniform("rho", *d["rho_bounds"]),
        pm.Flat("alpha", initval=np.full(d["J"], d["y"].mean()), shape=d["J"]),
    )
    v, (real, imaginary) = alpha - intercept, d["eigenvalues"]
    log_det = 0.5 * pm.math.log((1 - rho * real) ** 2 + (rho * imaginary) ** 2).sum()
    pm.Potential(
        "sar", pm.logp(pm.Normal.dist(d["Z"] @ gamma, tau), v - rho * times(d["W"], d["J"], v)).sum() + log_det
    )
    pm.Normal("y", d["X"] @ beta + alpha[d["area"] - 1], sigma, observed=d["y"])


def terms(d: dict) -> None:
    """As models/multilevel.stan with Student-t errors and a noise formula, from its inputs; non-centred."""
    scales, tau = pm.HalfStudentT("smooth_sd", *d["smooth_sd_prior"]), pm.HalfStudentT("tau", *d["tau_prior"])
    beta_sd = (d["beta_precision"] + d["penalty"] @ scales**-2) ** -0.5
    beta, effects, u = (
        pm.Deterministic(name, sd * pm.Normal(f"{name}_raw", shape=size))
        for name, sd, size in (
            ("beta", beta_sd, d["K"]),
            ("effects", scales[np.repeat(np.arange(d["S"]), d["effect_counts"])], d["R"]),
            ("u", tau, d["J"]),
        )
    )
    mean = pm.Normal("intercept", *d["intercept_prior"]) + (d["X"] - d["X_centre"]) @ beta + u[d["area"] - 1]
    mean += times((d["A_values"], d["A_columns"], d["A_starts"]), d["R"], effects) - d["A_centre"] @ effects
    noise = pm.Normal("noise_beta", d["noise_mean"], d["noise_precision"] ** -0.5)
    spread = pm.HalfStudentT("sigma", *d["sigma_prior"]) * pm.math.exp(d["noise_X"] @ noise)
    pm.StudentT("y", nu=pm.Gamma("nu", *d["nu_prior"]), mu=mean, sigma=spread, observed=d["y"])


def in_bambi(d: dict) -> pm.Model:
    import bambi
    import pandas as pd

    model = bambi.Model(d["formula"], pd.DataFrame(d["rows"]), categorical="area")
    model.build()
    return model.backend.model


if __name__ == "__main__":
    file = Path(sys.argv[1])
    name, inputs, options = pickle.loads(file.read_bytes())
    with in_bambi(inputs) if name == "bambi" else pm.Model() as model:
        if name != "bambi":
            {"hsar": hsar, "terms": terms}[name](inputs)
    compiled, start = nutpie.compile_pymc_model(model), time.perf_counter()
    trace = nutpie.sample(compiled, progress_bar=False, **options)
    seconds, hidden = time.perf_counter() - start, ("_raw", "__", "_offset", "mu")
    file.write_bytes(
        pickle.dumps(([v.to_numpy() for n, v in trace.posterior.items() if not n.endswith(hidden)], seconds))
    )
