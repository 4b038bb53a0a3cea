"""What a member of the zoo is."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar

from pyhedonic.errors import InputError, require_choice
from pyhedonic.files import FilePath, shipped
from pyhedonic.inputs.columns import names as listed
from pyhedonic.inputs.design import Design
from pyhedonic.priors import Priors
from pyhedonic.regressions.area import AreaRegression
from pyhedonic.regressions.area_equations import Effects
from pyhedonic.regressions.base import Regression
from pyhedonic.regressions.student_t import SkewTRegression, StudentTRegression
from pyhedonic.stan.program import flattened

_ERRORS: dict[str, type[AreaRegression]] = {
    "normal": AreaRegression,
    "t": StudentTRegression,
    "skew-t": SkewTRegression,
}


@dataclass(frozen=True, kw_only=True)
class Model(ABC):
    """A model's options.

    `stan_file` swaps in a program of your own, which is also given the sales' `columns` by name. Criteria and
    predictions then come from its generated quantities. Impacts and the marginal DIC rest on the stock equations,
    and need `same_equations=True`, which is checked against its `log_lik`.
    """

    stan_file: FilePath | None = None
    same_equations: bool = False
    columns: Sequence[str] = ()

    name: ClassVar[str]
    needs_areas: ClassVar[bool] = True
    needs_graph: ClassVar[bool] = False

    def __post_init__(self) -> None:
        self._freeze_names("columns")
        if self.columns and self.stan_file is None:
            raise InputError("`columns` is for a program of your own. Pass one as `stan_file`, or use the formula.")

    @property
    def label(self) -> str:
        """What tables and messages call it."""
        return self.name

    @property
    def stem(self) -> str:
        """Of its stock program's file."""
        return self.name

    @property
    def program(self) -> Path:
        return shipped("models") / f"{self.stem}.stan" if self.stan_file is None else Path(self.stan_file)

    def source(self) -> str:
        """The Stan program as one text with no includes, to save, edit and pass as `stan_file`."""
        return flattened(self.program)[0]

    @property
    def options(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def sale_columns(self) -> Sequence[str]:
        """Columns that the model reads beyond the formula's."""
        return self.columns

    def for_formula(self, formula: str) -> Model:
        """With any option that the formula settles."""
        return self

    def design_options(self, sales: int) -> dict[str, Any]:
        """For `design.build`."""
        return {"most_dense": math.inf}

    @abstractmethod
    def bind(self, design: Design, priors: Priors | None, state: dict[str, Any] | None = None) -> Regression:
        """The model on this design. `state` is the `Regression.state` of a saved fit."""

    def _freeze_names(self, option: str) -> None:
        """Keep an option that lists columns as a tuple."""
        value = getattr(self, option)
        if value is not None:
            names = tuple(listed(value))
            if len(set(names)) < len(names):
                raise InputError(f"{option} repeats a name: {list(names)}. List each once.")
            object.__setattr__(self, option, names)


@dataclass(frozen=True, kw_only=True)
class AreaModel(Model):
    """y = X beta + alpha[area] + error; a subclass gives the form of alpha.

    `errors` is "normal", "t" or "skew-t". `noise` gives terms for the log of their scale, as in
    "log(living_area) + s(age)".
    """

    errors: str = "normal"
    noise: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("errors", self.errors, _ERRORS)

    @property
    def label(self) -> str:
        options = [f"{self.errors} errors"] if self.errors != type(self).errors else []
        options += ["uneven noise"] if self.noise else []
        return f"{self.name} with {' and '.join(options)}" if options else self.name

    def design_options(self, sales: int) -> dict[str, Any]:
        if self.stan_file is not None and "A_values" not in self.source():
            return super().design_options(sales) | {"noise": self.noise}
        # Dense columns cost next to nothing where the sales enter only by their moments.
        has_moments = self.errors == "normal" and not self.noise
        return {"noise": self.noise, "most_dense": min(3 * sales**0.5, 1000) if has_moments else 0}

    @abstractmethod
    def effects(self, design: Design, state: dict[str, Any] | None) -> Effects: ...

    @property
    def regression_class(self) -> Callable[[Design, Priors | None, Effects], Regression]:
        return _ERRORS[self.errors]

    def unselected(self) -> AreaModel:
        """The model with nothing chosen by looking at the prices, as a simulation needs it."""
        return self

    def bind(self, design: Design, priors: Priors | None, state: dict[str, Any] | None = None) -> Regression:
        effects, levels = self.effects(design, state), design.areas.levels
        if effects.random and len(design.areas) < 2:
            raise InputError(f"There is only one {levels[-1]!r}, so it has no spread to estimate. Use 'hedonic'.")
        counts = [1, *(len(design.areas.units(depth)[1]) for depth in range(len(levels)))]
        for depth, level in enumerate(levels[:-1]):
            if counts[depth + 1] in (counts[depth], counts[-1]):
                raise InputError(
                    f"{level!r} parts the areas no differently from the level beside it. Remove it from `area`."
                )
        return self.regression_class(design, priors, effects)
