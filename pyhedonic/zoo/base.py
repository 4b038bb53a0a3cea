"""What a member of the zoo is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar

from pyhedonic.errors import InputError
from pyhedonic.files import FilePath, shipped
from pyhedonic.inputs import columns
from pyhedonic.inputs.design import Design
from pyhedonic.priors import Priors
from pyhedonic.problems.area import AreaProblem, Effects
from pyhedonic.problems.base import Problem


@dataclass(frozen=True, kw_only=True)
class Model(ABC):
    """A model's options.

    `stan_file` swaps in a program of your own. DIC, impacts and prediction rest on the stock
    equations, so they are refused for it until `same_equations=True` declares that those still hold.
    """

    stan_file: FilePath | None = None
    same_equations: bool = False

    name: ClassVar[str]
    needs_graph: ClassVar[bool] = False

    @property
    def program(self) -> Path:
        return shipped("models") / f"{self.name}.stan" if self.stan_file is None else Path(self.stan_file)

    @property
    def options(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def sale_columns(self) -> Sequence[str]:
        """Columns that the model reads beyond the formula's."""
        return ()

    @abstractmethod
    def bind(self, design: Design, priors: Priors | None, state: dict[str, Any] | None = None) -> Problem:
        """The model on this design. `state` is the `Problem.state` of a saved fit."""

    def _freeze_names(self, option: str) -> None:
        """Keep an option that lists columns as a tuple."""
        value = getattr(self, option)
        if value is not None:
            names = tuple(columns.names(value))
            if len(set(names)) < len(names):
                raise InputError(f"{option} repeats a name: {list(names)}. List each once.")
            object.__setattr__(self, option, names)


@dataclass(frozen=True, kw_only=True)
class AreaModel(Model):
    """y = X beta + alpha[area] + error; a subclass gives the form of alpha."""

    problem: ClassVar[type[AreaProblem]] = AreaProblem

    @abstractmethod
    def effects(self, design: Design, state: dict[str, Any] | None) -> Effects: ...

    def unselected(self) -> "AreaModel":
        """The model with nothing chosen by looking at the prices, as a simulation needs it."""
        return self

    def bind(self, design: Design, priors: Priors | None, state: dict[str, Any] | None = None) -> Problem:
        if len(levels := design.areas.levels) > 1:
            raise InputError(f"{self.name} has one level of areas, and `area` lists {levels}. Name one column.")
        effects = self.effects(design, state)
        if effects.random and len(design.areas) < 2:
            raise InputError(f"There is only one {levels[0]!r}, so it has no spread to estimate. Use 'hedonic'.")
        return self.problem(design, priors, effects)
