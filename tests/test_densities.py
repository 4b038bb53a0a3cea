"""Each Stan program's density, its Jacobian included, against the dense version."""

from functools import partial

import cmdstanpy
import numpy as np
import pytest
from cases import AREA_MODELS, MODELS, SPATIAL, awkward, case, composed, logged, nested
from dense import Dense
from scipy import stats

import pyhedonic as ph
from pyhedonic.stan.program import Program
from pyhedonic.stan.sampler import write_data

STEP = 1e-6


def constrained(model, data, inits, chains=1, **options):
    """A program's variables at its initial values."""
    fixed = {"fixed_param": True, "adapt_engaged": False, "iter_sampling": 1, "iter_warmup": 0, "chains": chains}
    with cmdstanpy.disable_logging():
        return model.sample(data, inits=inits, sig_figs=18, show_progress=False, **fixed, **options).stan_variables()


def differences(regression_case, tmp_path, as_fitted=False):
    """Stan's log density less the dense one, at three random points; `as_fitted`, with the rows that ph.fit passes."""
    stock = regression_case.model.stan_file is None
    program = Program.read(regression_case.model.program, stock=stock)
    model, dense, data = (
        cmdstanpy.CmdStanModel(exe_file=program.executable()),
        Dense(regression_case),
        tmp_path / "data.json",
    )
    route = regression_case.regression().route(marginal=False).inputs if as_fitted else {}
    write_data(regression_case.call(ph.stan_data) | route | {"keep_log_lik": 0, "keep_y_rep": 0}, data)
    # Where alpha is integrated out, its draw is no function of the sampled parameters.
    samples_alpha = not (dense.is_flood and stock) and not route.get("integrate_u")
    free = [n for n in program.outputs if n.endswith("raw")] if stock else None
    reported = [
        n
        for n in program.outputs
        if not n.endswith(("raw", "_sums")) and n not in ("log_lik", "y_rep", "log_effects", "u")
    ]
    reported = [n for n in reported if samples_alpha or not n.startswith("alpha")]
    reported = [n for n in reported if n not in ("nu", "skew") or n in regression_case.regression().shape_names]

    run = partial(constrained, model, data)
    points = run(0.8, chains=3, seed=1)
    free = free or list(program.outputs[: program.outputs.index("smooth_sd") + 1])
    if not stock and dense.is_flood:
        free = program.outputs[: program.outputs.index("effect_raw") + 1]
    for k in range(3):
        at, p = ({n: points[n][k] for n in names if n in points} for names in (free, reported))
        p = {name: value for name, value in p.items() if value.size}
        volume = 0
        if stock:
            nudged = [at | {n: at[n] + STEP * e.reshape(at[n].shape)} for n in at for e in np.eye(at[n].size)]
            moved = run(nudged, chains=len(nudged))
            own = [n for n in p if n != "alpha" or dense.name != "hedonic"]
            slopes = np.hstack([(moved[n] - p[n]).reshape(len(nudged), -1) for n in own]) / STEP
            volume = np.linalg.slogdet(slopes)[1]
        elif dense.is_flood:  # its effects are standard normals times their level's tau
            volume = sum(np.log(tau) * (unit.max() + 1) for tau, unit in zip(p["tau"], dense.unit, strict=True))
        shift = dense.X.mean(axis=0) @ p["beta"] if program.takes_centred_X else 0
        if "term_effects" in p:
            p["smooth_coef"], p["noise_smooth_coef"] = np.split(p["term_effects"], [dense.X.shape[1] - len(p["beta"])])
        p |= {name: p[name] - shift for name in ("intercept", "alpha", "alpha_outer") if name in p}
        sales = dense.pointwise(p).sum() + dense.effects_density(p) if samples_alpha else dense.marginal(p)
        found = model.log_prob(at, data, jacobian=stock, sig_figs=18)["lp__"].item()
        yield found - (sales + dense.prior(p) + volume)


@pytest.mark.stan
@pytest.mark.parametrize("name", MODELS)
def test_stock_density(name, tmp_path):
    assert np.ptp(list(differences(case(name), tmp_path))) < 1e-3


@pytest.mark.stan
@pytest.mark.parametrize("name", ["flood"])
def test_stock_density_with_smooths(name, tmp_path):
    assert np.ptp(list(differences(case(name, smooth=True), tmp_path))) < 1e-3


@pytest.mark.stan
@pytest.mark.parametrize("name, errors", [("flood", "normal"), ("flood", "skew-t"), ("flood_free", "t")])
def test_density_of_discounts_on_a_log_price(name, errors, tmp_path):
    assert np.ptp(list(differences(logged(name, errors), tmp_path, as_fitted=True))) < 2e-3


@pytest.mark.stan
@pytest.mark.parametrize("name", AREA_MODELS)
def test_density_with_the_rows_that_a_fit_passes(name, tmp_path):
    assert np.ptp(list(differences(case(name, smooth=True), tmp_path, as_fitted=True))) < 1e-3


@pytest.mark.stan
@pytest.mark.parametrize("name", AREA_MODELS[:-1])
def test_density_with_nested_areas_and_student_t_errors(name, tmp_path):
    assert np.ptp(list(differences(nested(name, "t"), tmp_path, as_fitted=True))) < 1e-3


@pytest.mark.stan
@pytest.mark.parametrize(
    "name, errors",
    [*((name, "t") for name in AREA_MODELS[:-1]), ("hcar", "normal"), ("hsar", "skew-t"), ("multilevel", "skew-t")],
)
def test_density_with_sparse_terms_and_uneven_noise(name, errors, tmp_path):
    assert np.ptp(list(differences(composed(name, errors), tmp_path, as_fitted=True))) < 2e-3


@pytest.mark.stan
def test_density_with_sparse_columns_and_stretched_modes(tmp_path, stretching):
    modes, links = map(nested("hsar").call(ph.stan_data).get, ("n_modes", "n_links"))
    assert modes and links
    assert np.ptp(list(differences(nested("hsar"), tmp_path, as_fitted=True))) < 1e-3


def evidence(dense, p):
    """log p(y, variance parameters): the coefficients are integrated out by Bayes' rule at their conditional mean."""
    sizes = {"intercept": 1, "beta": dense.terms, "smooth_coef": dense.X.shape[1] - dense.terms, "gamma": 1}
    sizes |= {"theta": 1} if dense.name == "hsdm" else {}

    def joint(x):
        coef = dict(zip(sizes, np.split(x, np.cumsum(list(sizes.values()))[:-1]), strict=True))
        full = p | coef | {"intercept": coef["intercept"][0]}
        return dense.marginal(full) + dense.prior(full)

    # It is quadratic, so differences of any size are exact.
    steps, at_zero = np.eye(sum(sizes.values())), joint(np.zeros(sum(sizes.values())))
    up, down = (np.array([joint(sign * step) for step in steps]) for sign in (1, -1))
    precision = -np.array([[joint(a + b) for b in steps] for a in steps]) + np.add.outer(up, up) - at_zero
    mean = np.linalg.solve(precision, (up - down) / 2)
    return joint(mean) - stats.multivariate_normal(cov=stats.Covariance.from_precision(precision)).logpdf(0 * mean)


@pytest.mark.stan
@pytest.mark.parametrize("name, smooth", [*((name, False) for name in SPATIAL), ("hsar", True)])
def test_marginal_density(name, smooth, tmp_path):
    few, file = awkward(name, areas=9, smooth=smooth), tmp_path / "data.json"
    route = (regression := few.regression()).marginal_route()
    program = Program.read(few.model.program.with_stem(route.program), stock=True)
    model, dense = cmdstanpy.CmdStanModel(exe_file=program.executable()), Dense(few)
    write_data(
        {key: route.inputs[key] if key in route.inputs else regression.inputs()[key]() for key in program.inputs}, file
    )

    def reported(raw):
        inits = {"point_raw": raw[:2], "scale_raw": raw[2:]}
        found = constrained(model, file, inits)
        p = {key: found[key][0] for key in ("sigma", "tau", "rho", "smooth_sd") if key in found}
        return p, np.hstack(list(p.values())), model.log_prob(inits, file, sig_figs=18)["lp__"].item()

    gaps = []
    # The last point lies beyond the table, where tau is all but zero.
    points = np.random.default_rng(0).normal(0, 1.5, (5, 3 + smooth))
    points[-1, 0] = -12 / route.inputs["point_map"][1, 0]
    for raw in points:
        p, values, found = reported(raw)
        slopes = np.array([reported(raw + STEP * e)[1] - values for e in np.eye(len(raw))]) / STEP
        gaps.append(found - evidence(dense, p) - np.linalg.slogdet(slopes)[1])
    assert np.ptp(gaps) < 0.02


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_textbook_density(name, tmp_path):
    assert np.ptp(list(differences(case(name).textbook(), tmp_path))) < 1e-5
