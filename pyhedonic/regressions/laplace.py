"""Draws from the pre-fit's approximation, with no Stan; and the priors that those draws contradict."""

import numpy as np
from scipy import special, stats
from scipy.stats import qmc

from pyhedonic.algebra import skew_t
from pyhedonic.arrays import Array
from pyhedonic.priors import HalfT, Normal, Prior, listed
from pyhedonic.regressions.prefit import NOISE, Mode, Prefit
from pyhedonic.regressions.routes import Variables
from pyhedonic.threads import in_threads

# Values of the variance parameters, each with its exact conditional. They are spread a little wider than the curvature.
_POINTS, _WIDER = 256, 1.2
# Beside sparse terms each costs a large factorisation, so they are fewer: as many as have this many entries in all.
_WORK, _FEWEST = 32_000_000, 12
_CONFLICT = 4.0  # in sds


def _weights(log_ratio: Array) -> Array:
    """Importance weights, tempered until a quarter of the points count."""
    for power in np.linspace(1, 0, 21):
        weights = special.softmax(power * log_ratio)
        if weights @ weights < 4 / len(weights):
            break
    return weights


def _reweighted(mode: Mode, size: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
    """Points that are normal around the mode, normal scores for the errors' shape, and weights."""
    shapes = max(1, len(mode.regression.shape_names))
    z = special.ndtri(qmc.Sobol(mode.used.sum() + shapes, seed=rng).random(size).clip(1e-4, 1 - 1e-4))
    scores, z = z[:, :shapes], z[:, shapes:]
    points, wider = np.tile(mode.x, (size, 1)), _WIDER ** min(1, 3 / mode.used.sum())
    points[:, mode.used] += wider * z @ np.linalg.cholesky(mode.covariance[np.ix_(mode.used, mode.used)]).T
    points = points.clip(mode.x - 7, mode.x + 7)
    return points, scores, _weights(np.sum(z**2, axis=1) / 2 - [mode.neg_log_density(x) for x in points])


def _stratified(mode: Mode, size: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
    """The same for few points: each coordinate takes its evenly spaced quantiles, and a scale those of its profile."""
    ranks = rng.multivariate_normal(np.zeros_like(mode.x), mode.covariance, size).argsort(axis=0).argsort(axis=0)
    z = special.ndtri((np.arange(size) + 0.5) / size)
    points, used = mode.x + mode.sd * z[ranks] / z.std(), np.ix_(mode.used, mode.used)
    widening = (mode.sd[mode.used] * np.sqrt(np.diag(np.linalg.inv(mode.covariance[used]))))[::-1]
    for k, (values, shares), wider in zip(range(-1, -len(mode.x), -1), mode.profiles[::-1], widening, strict=False):
        quantiles = np.interp((ranks[:, k] + 0.5) / size, np.cumsum(shares) - shares / 2, np.log(values))
        points[:, k] = mode.x[k] + min(wider, 2) * (quantiles - mode.x[k])
    scores = rng.permuted(np.outer(z / z.std(), np.ones(len(mode.regression.shape_names))), axis=0)
    return points, scores, np.full(size, 1 / size)


def draws(prefit: Prefit, count: int, seed: int, size: int = _POINTS) -> Variables:
    """A row a draw, for centred X."""
    mode, rng = prefit.mode, np.random.default_rng(seed)
    if mode.regression.sparse_scales:
        size = int(np.clip(_WORK // mode.collapsed.factor_size, _FEWEST, size))
        points, scores, weights = _stratified(mode, size, rng)
    else:
        points, scores, weights = _reweighted(mode, size, rng)
    counts = np.bincount(np.searchsorted(np.cumsum(weights), (np.arange(count) + 0.5) / count), minlength=size)
    variables: Variables = {}
    places = np.split(rng.permutation(count), np.cumsum(counts))
    used = [k for k in range(size) if len(places[k])]

    def conditional(k: int) -> Variables:
        own, at, count = np.random.default_rng([seed, k]), mode.variances(points[k]), len(places[k])
        if not mode.regression.sparse_scales or count == 1:
            return mode.regression.named(*mode.draws(at, count, own))
        # Each draw also serves mirrored, which halves the solves and leaves a mean no noise from them.
        both = mode.means_and_draws(at, (count + 1) // 2, own)
        return mode.regression.named(*(np.c_[v[:, 1:], 2 * v[:, :1] - v[:, 1:]][:, :count] for v in both))

    for k, named in zip(used, (in_threads if mode.regression.sparse_scales else map)(conditional, used), strict=True):
        x, tail, place, at = points[k], scores[k], places[k], mode.variances(points[k])
        scales = {"sigma": at.noise, "tau": at.tau, "rho": at.rho} | at.scales
        if prefit.tails:
            # The noise follows the shape, and keeps from `x` only what the shape leaves of its variance.
            centre, joint = prefit.tails
            root = np.linalg.cholesky(np.roll(joint, -1, axis=(0, 1)))
            own = (x[NOISE] - mode.x[NOISE]) * np.sqrt(2 * mode.collapsed.count)
            scales |= skew_t.unpacked(np.r_[mode.x[NOISE], centre[1:]] + np.roll(root @ np.r_[tail, own], 1))
        for name, value in scales.items():
            if name in mode.priors:
                value = np.squeeze(value) if isinstance(mode.priors[name], Prior) else np.asarray(value)
                named[name] = np.multiply.outer(value, np.ones(len(place)))
        for name, values in named.items():
            variables.setdefault(name, np.empty((*values.shape[:-1], count)))[..., place] = values
    return {name: np.moveaxis(values, -1, 0) for name, values in variables.items()}


def _distance(prior: Prior, values: Array) -> float:
    """How many sds the data's estimate lies from the prior."""
    if isinstance(prior, Normal):
        spread = stats.median_abs_deviation(values, scale="normal")
        return float(abs(np.median(values) - prior.mean) / np.hypot(prior.sd, spread))
    if isinstance(prior, HalfT):  # a wide one is only vague
        return float(-special.ndtri(np.mean(prior.distribution.sf(values))))
    family = prior.distribution
    return float(-special.ndtri(min(np.mean(family.cdf(values)), np.mean(family.sf(values)))))


def conflicts(prefit: Prefit) -> list[str]:
    """A note on each of the user's priors that the data contradict, given a pre-fit under the default ones."""
    regression, notes = prefit.mode.regression, []
    estimates = draws(prefit, 400, 0, size=16)
    for name, given in regression.priors.items():
        labels = [name] if isinstance(given, Prior) else [f"{name}[{term}]" for term in given]
        pairs = zip(labels, listed(regression.priors, name), listed(prefit.mode.priors, name), strict=True)
        for k, (label, prior, default) in enumerate(pairs):
            values = scaled = estimates[name].reshape(400, -1)[:, k]
            if name == "rho" and (spatial := regression.effects.spatial):
                scaled = special.expit(spatial.logit(values))
            if prior != default and _distance(prior, scaled) > _CONFLICT:
                at = " at the mean of the sale terms" if name == "intercept" else ""
                notes.append(
                    f"The data contradict the prior {prior} for {label}: by themselves they put it near "
                    f"{np.median(values):.4g}{at}. Other parameters will take up the gap. Check the prior's units."
                )
    return notes
