"""The area models. Z is centred over all areas, and u ~ normal(0, tau)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pyhedonic.algebra import likelihood, moran
from pyhedonic.algebra.fields import SAR, Leroux
from pyhedonic.errors import InputError, require_choice, suggest
from pyhedonic.inputs.design import Design
from pyhedonic.inputs.weights import binary
from pyhedonic.limits import require_within
from pyhedonic.regressions.area import AreaRegression
from pyhedonic.regressions.area_equations import Effects
from pyhedonic.zoo.base import AreaModel

State = dict[str, Any] | None


@dataclass(frozen=True, kw_only=True)
class Hedonic(AreaModel):
    """Regression with no area effects: alpha = intercept + Z gamma."""

    name = "hedonic"
    needs_areas = False

    def effects(self, design: Design, state: State) -> Effects:
        return Effects(random=False)


@dataclass(frozen=True, kw_only=True)
class Multilevel(AreaModel):
    """Independent area effects: alpha = intercept + Z gamma + u."""

    name = "multilevel"

    def effects(self, design: Design, state: State) -> Effects:
        return Effects()


@dataclass(frozen=True, kw_only=True)
class HSAR(AreaModel):
    """Global spillovers: alpha = intercept + (I - rho W)^-1 (Z gamma + u)."""

    name = "hsar"
    needs_graph = True

    def effects(self, design: Design, state: State) -> Effects:
        return Effects(spatial=SAR(design.graph), filtered=True)


@dataclass(frozen=True, kw_only=True)
class HSARRobust(HSAR):
    """HSAR with Student-t errors of estimated degrees of freedom nu, for prices with heavy tails."""

    errors: str = "t"

    name = "hsar_robust"

    @property
    def stem(self) -> str:
        return "hsar"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.errors != "t":
            raise InputError(f"hsar_robust has Student-t errors, not {self.errors!r}. Use 'hsar' for normal ones.")


@dataclass(frozen=True, kw_only=True)
class _Lagged(AreaModel):
    lag: Sequence[str] | None = None

    needs_graph = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._freeze_names("lag")

    def lagged(self, design: Design) -> list[str]:
        """The columns that `lag` names, by their own label or by their term's, such as `C(zone)`."""
        terms = design.area_terms
        if not terms.names:
            raise InputError(f"{self.name} lags area terms, and the formula has none. Add some after a '|'.")
        known = {name: [name] for name in terms.names}
        owners = [":".join(term) for term in terms.terms]
        known |= {
            term: [name for name, owner in zip(terms.names, owners, strict=True) if owner == term] for term in owners
        }
        for name in self.lag or ():
            if name not in known:
                raise InputError(f"Cannot lag {name!r}: it is not an area term. {suggest(name, known)}")
        return terms.names if self.lag is None else list(dict.fromkeys(c for n in self.lag for c in known[n]))


@dataclass(frozen=True, kw_only=True)
class HSLX(_Lagged):
    """Local spillovers: alpha = intercept + Z gamma + W Z theta + u.

    `lag` lists the area terms in W Z; by default, all.
    """

    name = "hslx"

    def effects(self, design: Design, state: State) -> Effects:
        return Effects(lagged=self.lagged(design))


@dataclass(frozen=True, kw_only=True)
class HSDM(_Lagged):
    """Both kinds of spillover: alpha = intercept + (I - rho W)^-1 (Z gamma + W Z theta + u).

    `lag` lists the area terms in W Z; by default, all.
    """

    name = "hsdm"

    def effects(self, design: Design, state: State) -> Effects:
        return Effects(spatial=SAR(design.graph), filtered=True, lagged=self.lagged(design))


@dataclass(frozen=True, kw_only=True)
class HSEM(AreaModel):
    """Spatially correlated errors: alpha = intercept + Z gamma + (I - rho W)^-1 u."""

    name = "hsem"
    needs_graph = True

    def effects(self, design: Design, state: State) -> Effects:
        return Effects(spatial=SAR(design.graph))


@dataclass(frozen=True, kw_only=True)
class HCAR(AreaModel):
    """Leroux effects: alpha = intercept + Z gamma + v, of precision (rho (D - C) + (1 - rho) I) / tau^2."""

    name = "hcar"
    needs_graph = True

    def effects(self, design: Design, state: State) -> Effects:
        return Effects(spatial=Leroux(binary(design.graph)))


@dataclass(frozen=True, kw_only=True)
class _Filter(AreaModel):
    threshold: float = 0.25
    negative: bool = False
    most: int = 200

    needs_graph = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.threshold <= 1:
            raise InputError(f"threshold is {self.threshold!r}. Give a share of the largest eigenvalue, 0 to 1.")
        if self.most < 1:
            raise InputError(f"most is {self.most!r}. Allow at least one eigenvector.")

    def chosen(self, design: Design, candidates: moran.Eigenvectors) -> moran.Eigenvectors:
        return candidates

    def eigenvectors(self, design: Design, state: State) -> moran.Eigenvectors:
        if state:
            return moran.Eigenvectors(**state["eigenvectors"])
        require_within("areas times terms", len(design.areas) * min(self.most, len(design.areas)))
        candidates = moran.candidates(binary(design.graph), self.threshold, self.negative, self.most)
        if not candidates.names:
            raise InputError("This graph has no Moran eigenvector with a positive eigenvalue. Use 'multilevel'.")
        return self.chosen(design, candidates)


@dataclass(frozen=True, kw_only=True)
class MESF(_Filter):
    """Moran eigenvector filter: alpha = intercept + Z gamma + E delta + u.

    Candidates have eigenvalues of at least `threshold` times the largest; `negative` admits negative
    ones by size. A graph of more than 2,500 areas gets only its leading `most`. `select` is "aic" or
    "bic" (with the number of sales) for forward selection on the multilevel likelihood, or "all".
    """

    select: str = "aic"

    name = "mesf"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("select", self.select, ("aic", "bic", "all"))

    def unselected(self) -> AreaModel:
        return replace(self, select="all")

    def chosen(self, design: Design, candidates: moran.Eigenvectors) -> moran.Eigenvectors:
        if self.select == "all":
            return candidates
        moments = AreaRegression(design, None, Effects()).identified_moments()
        penalty = 2 if self.select == "aic" else math.log(len(design.y))
        return candidates.only(np.sort(likelihood.forward_selection(moments, design.Z, candidates.vectors, penalty)))

    def effects(self, design: Design, state: State) -> Effects:
        return Effects(eigenvectors=self.eigenvectors(design, state))


@dataclass(frozen=True, kw_only=True)
class MESFShrunk(_Filter):
    """Every candidate eigenvector, shrunk: delta_k ~ normal(0, omega (lambda_k / lambda_1)^kappa).

    The options are those of `MESF`, without `select`.
    """

    name = "mesf_shrunk"

    def effects(self, design: Design, state: State) -> Effects:
        return Effects(eigenvectors=self.eigenvectors(design, state), shrunk=True)
