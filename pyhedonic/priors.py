"""Priors, in the user's units. Each parameter keeps its family; users set its numbers.

priors={"tau": HalfT(3, 0.2), "beta": {"age": Normal(-0.01, 0.005)}}
"""

import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import astuple, dataclass, fields
from typing import Any

import numpy as np
from scipy import stats

from pyhedonic.arrays import Array
from pyhedonic.errors import InputError, suggest

__all__ = ["Beta", "Gamma", "HalfT", "Normal"]


@dataclass(frozen=True, repr=False)
class Prior:
    def __post_init__(self) -> None:
        for field in fields(self):
            value, signed = getattr(self, field.name), field.name == "mean"
            if not (isinstance(value, numbers.Real) and math.isfinite(value) and (signed or float(value) > 0)):
                kind = "finite" if signed else "positive"
                raise InputError(f"{type(self).__name__}'s {field.name} is {value!r}. Give a {kind} number.")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{value:.4g}' for value in astuple(self))})"

    def log_density(self, x: float) -> float:
        """Up to a constant, for the families whose parameters the pre-fit searches over."""
        raise NotImplementedError

    @property
    def distribution(self) -> Any:
        """SciPy's. That of a `HalfT` is the whole Student-t."""
        raise NotImplementedError


@dataclass(frozen=True, repr=False)
class Normal(Prior):
    """For coefficients, the intercept and skew."""

    mean: float
    sd: float

    def log_density(self, x: float) -> float:
        return -(((x - self.mean) / self.sd) ** 2) / 2

    @property
    def distribution(self) -> Any:
        return stats.norm(self.mean, self.sd)


@dataclass(frozen=True, repr=False)
class HalfT(Prior):
    """For scales: a Student-t centred on zero, kept positive."""

    df: float
    scale: float

    @property
    def distribution(self) -> Any:
        return stats.t(self.df, 0, self.scale)

    def log_density(self, x: float) -> float:
        return -(self.df + 1) / 2 * math.log1p((x / self.scale) ** 2 / self.df)


@dataclass(frozen=True, repr=False)
class Beta(Prior):
    """For rho, stretched over its range."""

    a: float
    b: float

    @property
    def distribution(self) -> Any:
        return stats.beta(self.a, self.b)

    def log_density(self, x: float) -> float:
        return (self.a - 1) * math.log(x) + (self.b - 1) * math.log1p(-x)


@dataclass(frozen=True, repr=False)
class Gamma(Prior):
    """For nu, kappa and the flood model's mean discount."""

    shape: float
    rate: float

    @property
    def distribution(self) -> Any:
        return stats.gamma(self.shape, 0, 1 / self.rate)

    def log_density(self, x: float) -> float:
        return (self.shape - 1) * math.log(x) - self.rate * x


FAMILIES: dict[str, Callable[[float, float], Prior]] = {
    family.__name__: family for family in (Beta, Gamma, HalfT, Normal)
}
# By parameter: one prior, or one for each of its terms.
Priors = Mapping[str, Prior | Mapping[str, Prior]]


def _replaced(name: str, default: Prior, given: object) -> Prior:
    if not isinstance(given, type(default)):
        raise InputError(f"The prior for {name} must be a ph.priors.{type(default).__name__}, not {given!r}.")
    return given


def resolve(defaults: Priors, given: Priors | None) -> Priors:
    """The defaults, with the user's choices in their place."""
    if not isinstance(given, Mapping | None):
        raise InputError("priors must be a dict, such as {'tau': ph.priors.HalfT(3, 0.2)}.")
    resolved = dict(defaults)
    for name, choice in (given or {}).items():
        if not (default := defaults.get(name)):
            raise InputError(
                f"This model has no prior {name!r}. {suggest(name, (k for k, v in defaults.items() if v))}"
            )
        if isinstance(default, Prior):
            resolved[name] = _replaced(name, default, choice)
            continue
        by_term = dict(default)
        for term, prior in (choice if isinstance(choice, Mapping) else dict.fromkeys(default, choice)).items():
            if term not in default:
                raise InputError(f"{name} has no term {term!r} to set a prior for. {suggest(term, default)}")
            by_term[term] = _replaced(f"{name}[{term}]", default[term], prior)
        resolved[name] = by_term
    return resolved


def as_array(prior: Prior | Mapping[str, Prior]) -> Array:
    """A prior's two numbers, or two rows of them with a column a term."""
    if isinstance(prior, Prior):
        return np.array(astuple(prior), dtype=float)
    return np.array([list(vars(p).values()) for p in prior.values()], dtype=float).reshape(-1, 2).T


def listed(priors: Priors, name: str) -> list[Prior]:
    """A parameter's priors, one for each of its elements."""
    prior = priors[name]
    return [prior] if isinstance(prior, Prior) else list(prior.values())


def scale_log_prior(priors: Priors, scales: Mapping[str, Any]) -> float:
    """The log prior density of the logs of positive parameters; those without a prior are passed over."""
    return sum(
        prior.log_density(value) + np.log(value)
        for name, values in scales.items()
        if name in priors
        for prior, value in zip(listed(priors, name), values, strict=True)
    )


def _least(name: str, prior: Prior) -> float:
    """Where a parameter's prior is cut off."""
    return {"nu": 1, "rate_a": 0, "rate_b": 0}.get(name, 0 if isinstance(prior, HalfT) else -math.inf)


def draw(priors: Priors, name: str, count: int, rng: np.random.Generator) -> Array:
    """Draws of a parameter, on the last axis."""
    shares = ((prior.distribution, _least(name, prior), 1 - rng.random(count)) for prior in listed(priors, name))
    values = np.array([family.isf(share * family.sf(least)) for family, least, share in shares]).reshape(-1, count)
    return values[0] if isinstance(priors[name], Prior) else values


def log_pdf(priors: Priors, name: str, values: Array) -> Array:
    """The log prior density of each element of such draws."""
    pairs = zip(listed(priors, name), np.atleast_2d(values), strict=True)
    densities = [p.distribution.logpdf(row) - p.distribution.logsf(_least(name, p)) for p, row in pairs]
    return np.reshape(densities, values.shape)
