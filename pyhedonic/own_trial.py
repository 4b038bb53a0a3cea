"""A short trial run of a user's program, which finds out what may be assumed of it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from pyhedonic import zoo
from pyhedonic.arrays import Array
from pyhedonic.errors import InputError, StanError
from pyhedonic.regressions.base import Regression
from pyhedonic.results import labels
from pyhedonic.stan import sampler, standalone
from pyhedonic.stan.program import Program

_STALE = (
    "The program's log_lik is still the stock one, and its model block has another likelihood. Change log_lik and "
    "y_rep in its generated quantities to match."
)


@dataclass(frozen=True)
class Trial:
    """`sizes` counts each output's numbers. `has_levels` says that X beta + alpha[area] is the program's mean."""

    sizes: dict[str, int]
    has_levels: bool
    fault: str
    notes: list[str]


def _agree(ours: Array | float, theirs: Array | float) -> bool:
    return bool(np.allclose(ours, theirs, rtol=1e-7, atol=1e-5))


class _Draw:
    def __init__(
        self, program: Program, regression: Regression, inputs: Mapping[str, Any], options: Mapping[str, Any]
    ) -> None:
        self.program, self.regression, self.inputs = program, regression, {**inputs, "keep_log_lik": 1, "keep_y_rep": 0}
        brief: dict[str, Any] = {"chains": 1, "iter_warmup": 20, "max_treedepth": 3, "sig_figs": 17, "seed": 1}
        inits = options.get("inits")
        brief["inits"] = inits[0] if isinstance(inits, list) else inits
        self.run = sampler.sample(program, self.inputs, draws=1, progress=False, **brief).variables
        self.values = {name: values[0, 0][..., None] for name, values in self.run.items()}
        self.parameters = {name: self.values[name] for name in program.parameters if name in self.values}

    def stock_mismatch(self) -> str:
        """The first of log_lik and log_effects that the stock equations do not give, if any."""
        variables = labels.in_user_units(self.regression, self.run, self.program.takes_centred_X)
        with suppress(InputError, ValueError, IndexError):  # variables of other names or sizes
            draws = labels.flat_draws(
                self.regression, labels.build_tree(self.regression, variables, {})["posterior"].dataset
            )
            if _agree(self.regression.log_lik(draws, slice(None)), self.values["log_lik"]):
                theirs = self.values.get("log_effects")
                return "" if theirs is None or _agree(self.regression.log_effects(draws), theirs) else "log_effects"
        return "log_lik"

    def _log_lik(self, inputs: Mapping[str, Any], parameters: Mapping[str, Array]) -> Array:
        return standalone.generate(self.program, {**self.inputs, **inputs}, parameters, ["log_lik"])["log_lik"]

    def is_stale(self) -> bool:
        """Whether shuffling y changes the program's density otherwise than it does log_lik."""
        if "y" not in self.inputs:
            return False
        tables = self.inputs, self.inputs | {"y": np.random.default_rng(0).permutation(self.inputs["y"])}
        try:
            change = np.diff([standalone.log_density(self.program, data, self.parameters).item() for data in tables])
        except StanError:  # y has bounds by row
            return False
        expected = np.diff([self._log_lik(data, self.parameters).sum() for data in tables])
        return bool(change != 0) and not _agree(change, expected)

    def levels_follow_X(self) -> bool:
        """Whether raw X gives the same log_lik, once `intercept` and `alpha` are both lowered to make up for it."""
        x_mean = self.regression.moments.x_mean
        if (
            not self.program.takes_centred_X
            or "X" not in self.inputs
            or len(self.values.get("beta", ())) != len(x_mean)
        ):
            return False
        shift = x_mean @ self.values["beta"]
        lowered = {name: v - shift if name in labels.INTERCEPTS else v for name, v in self.parameters.items()}
        with suppress(StanError):
            return _agree(self._log_lik({"X": self.inputs["X"] + x_mean}, lowered), self.values["log_lik"])
        return False


def trial(
    model: zoo.Model, program: Program, regression: Regression, inputs: Mapping[str, Any], options: Mapping[str, Any]
) -> Trial:
    draw, claimed, name = _Draw(program, regression, inputs, options), model.same_equations, program.path.name
    has_levels, fault, notes = claimed, "", []
    if draw.values.get("log_lik", np.zeros(0)).shape == (len(regression.design.y), 1):
        mismatch = draw.stock_mismatch()
        fault = _STALE if mismatch != "log_lik" and draw.is_stale() else ""
        if claimed and (mismatch or fault):
            cause = f"Its {mismatch} is not what they give." if mismatch else fault
            raise InputError(
                f"{name} does not keep the equations of {model.label}. {cause} Remove same_equations=True."
            )
        has_levels = (mismatch != "log_lik" and not fault) or draw.levels_follow_X()
        notes = [fault] if fault else []
    elif claimed:
        notes = [f"same_equations=True is unchecked: add `vector[N] log_lik` to {name}, and it will be."]
    return Trial({name: values.size for name, values in draw.values.items()}, has_levels, fault, notes)
