"""Fits of the area models with normal errors, from the pre-fit's approximation and with no Stan."""

import numpy as np

from pyhedonic.results import labels
from pyhedonic.results.diagnostics import Diagnostics
from pyhedonic.results.fit import Fit, Record

CHAINS, DRAWS, SCALES = 2, 200, 20


def draws_at(problem, x, count, rng):
    mode, K = problem.prefit.mode, problem.design.X.width
    at = mode.variances(x)
    joint = mode.conditional(at)
    noise = rng.standard_normal((len(joint.mean), count))
    coef = joint.mean[:, None] + np.linalg.solve(np.linalg.cholesky(joint.precision).T, noise)
    scales = {name: np.full(count, getattr(at, name)) for name in ("sigma", "tau", "rho") if name in problem.priors}
    if problem.effects.spatial:
        alpha = problem.collapsed.draw_alpha(coef, *scales.values(), rng)
    else:
        sd = at.tau / np.sqrt(1 + problem.moments.n * at.ratio**2)
        alpha = mode.alpha(at, coef) + sd[:, None] * rng.standard_normal((len(sd), count))
    *blocks, level = np.split(coef, np.cumsum([K, *(block.shape[1] for block in problem.columns.values())]))
    named = dict(zip(("beta", *problem.columns), blocks, strict=True))
    return named | scales | {"intercept": level[0], "alpha": alpha, "smooth_sd": np.outer(at.smooth_sd, np.ones(count))}


def sketch(model, problem):
    rng, mode, total = np.random.default_rng(0), problem.prefit.mode, CHAINS * DRAWS
    points = rng.multivariate_normal(mode.x, mode.covariance, SCALES)
    parts, order = [draws_at(problem, x, total // SCALES, rng) for x in points], rng.permutation(total)
    joined = {name: np.concatenate([part[name] for part in parts], axis=-1).T[order] for name in parts[0]}
    variables = {name: values.reshape(CHAINS, DRAWS, *values.shape[1:]) for name, values in joined.items()}
    noise = rng.normal(size=(CHAINS, DRAWS))
    tree = labels.build_tree(
        problem, variables, {"lp": noise, "energy": noise, "tree_depth": 0 * noise, "diverging": noise > 9}
    )
    problem.release()
    return Fit(model, problem, tree, Diagnostics.of(tree, {}), Record(1, {}, {}, {"pyhedonic": "", "cmdstan": ""}))
