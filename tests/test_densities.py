"""Each Stan program's density, its Jacobian included, against the dense version."""

import cmdstanpy
import numpy as np
import pytest
from cases import MODELS, awkward, case
from dense import Dense

import pyhedonic as ph
from pyhedonic.stan.program import Program
from pyhedonic.stan.sampler import write_data

STEP = 1e-6


def differences(problem_case, tmp_path):
    """Stan's log density less the dense one, at three random points."""
    stock = problem_case.model.stan_file is None
    program = Program.read(problem_case.model.program, optimise=stock)
    model, dense, data = (
        cmdstanpy.CmdStanModel(exe_file=program.executable()),
        Dense(problem_case),
        tmp_path / "data.json",
    )
    write_data(problem_case.call(ph.stan_data), data)
    # Where alpha is integrated out, its draw is no function of the sampled parameters.
    samples_alpha = "rho" in program.outputs or not (stock or dense.name == "hedonic")
    free = [n for n in program.outputs if n.endswith("_raw")] if stock else None
    reported = [n for n in program.outputs if not n.endswith("_raw") and n != "log_lik"]
    reported = [n for n in reported if samples_alpha or not n.startswith("alpha")]

    def run(inits, **options):
        fixed = {"fixed_param": True, "adapt_engaged": False, "iter_sampling": 1, "iter_warmup": 0}
        with cmdstanpy.disable_logging():
            return model.sample(
                data, inits=inits, sig_figs=18, show_progress=False, **fixed, **options
            ).stan_variables()

    points = run(0.8, chains=3, seed=1)
    free = free or list(program.outputs[: program.outputs.index("smooth_sd") + 1])
    if not stock and dense.is_flood:
        free = program.outputs[: program.outputs.index("effect_raw") + 1]
    for k in range(3):
        at, p = ({n: points[n][k] for n in names if n in points} for names in (free, reported))
        volume = 0
        if stock:
            nudged = [at | {n: at[n] + STEP * e.reshape(at[n].shape)} for n in at for e in np.eye(at[n].size)]
            moved = run(nudged, chains=len(nudged))
            slopes = np.hstack([(moved[n] - p[n]).reshape(len(nudged), -1) for n in p]) / STEP
            volume = np.linalg.slogdet(slopes)[1]
        elif dense.is_flood:  # its effects are standard normals times their level's tau
            volume = sum(np.log(tau) * (unit.max() + 1) for tau, unit in zip(p["tau"], dense.unit, strict=True))
        shift = dense.X.mean(axis=0) @ p["beta"]
        p |= {name: p[name] - shift for name in ("intercept", "alpha", "alpha_outer") if name in p}
        sales = dense.pointwise(p).sum() + dense.effects_density(p) if samples_alpha else dense.marginal(p)
        found = model.log_prob(at, data, jacobian=stock, sig_figs=18)["lp__"].item()
        yield found - (sales + dense.prior(p) + volume)


@pytest.mark.parametrize("name", MODELS)
def test_stock_density(name, tmp_path):
    assert np.ptp(list(differences(case(name), tmp_path))) < 1e-3


@pytest.mark.parametrize("name", ["multilevel", "hsar", "flood"])
def test_stock_density_with_smooths(name, tmp_path):
    assert np.ptp(list(differences(case(name, smooth=True), tmp_path))) < 1e-3


@pytest.mark.parametrize("name", ["hsdm", "hsem", "hcar"])
def test_stock_density_with_few_areas(name, tmp_path):
    few = awkward(name, areas=9)
    assert few.call(ph.stan_data)["exact"] == 1
    assert np.ptp(list(differences(few, tmp_path))) < 1e-3


def test_the_usual_case_takes_the_sparse_path():
    data = awkward("hsar").call(ph.stan_data)
    assert data["exact"] == 0 and data["blend_links"] > data["J"]


@pytest.mark.parametrize("name", MODELS)
def test_textbook_density(name, tmp_path):
    assert np.ptp(list(differences(case(name).textbook(), tmp_path))) < 1e-5
