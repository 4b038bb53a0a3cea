"""Whether the draws can be trusted."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pyhedonic.results.labels import draws_last, element_names
from pyhedonic.results.mixing import mixing

R_HAT_LIMIT = 1.01
ESS_PER_CHAIN = 100
E_BFMI_LIMIT = 0.3


@dataclass(frozen=True, repr=False)
class Diagnostics:
    """The checks made on every fit. `table` has R-hat and bulk ESS for each reported parameter."""

    table: pd.DataFrame
    chains: int
    draws: int
    divergences: int
    at_max_depth: int
    e_bfmi: float

    @classmethod
    def of(cls, tree: xr.DataTree, settings: Mapping[str, Any]) -> "Diagnostics":
        posterior, stats = tree["posterior"].to_dataset(), tree["sample_stats"].to_dataset()
        chains, draws = posterior.sizes["chain"], posterior.sizes["draw"]
        results = [mixing(draws_last(variable).reshape(-1, chains, draws)) for variable in posterior.values()]
        names = [name for variable in posterior.values() for name in element_names(variable)]
        table = pd.DataFrame(np.hstack(results).T, index=names, columns=["r_hat", "ess"])
        energy = stats["energy"].to_numpy()
        with np.errstate(divide="ignore", invalid="ignore"):
            e_bfmi = np.sum(np.diff(energy) ** 2, axis=1) / (draws * energy.var(axis=1))
        deep = int((stats["tree_depth"] >= (settings.get("max_treedepth") or 10)).sum())
        return cls(table, chains, draws, int(stats["diverging"].sum()), deep, float(e_bfmi.min()))

    @property
    def r_hat(self) -> float:
        """The largest rank-normalised split R-hat."""
        return float(self.table["r_hat"].max())

    @property
    def ess(self) -> float:
        """The smallest bulk effective sample size."""
        return float(self.table["ess"].min())

    @property
    def problems(self) -> list[str]:
        """Each failed check, with its remedy."""
        if np.isnan(self.ess):
            return ["There are too few draws to check, or the chains never moved. Ask for more draws."]
        worst, slowest, needed = (
            self.table["r_hat"].idxmax(),
            self.table["ess"].idxmin(),
            ESS_PER_CHAIN * self.chains,
        )
        checks = {
            f"R-hat is {self.r_hat:.3f} for {worst}, not under {R_HAT_LIMIT}: the chains disagree. "
            "Ask for more draws.": self.r_hat >= R_HAT_LIMIT,
            f"ESS is {self.ess:.0f} for {slowest}, under {needed}: its interval is imprecise. "
            "Ask for more draws.": self.ess < needed,
            f"{self.divergences:,} draws diverged: estimates may be biased. Try adapt_delta=0.99, or a "
            "simpler model.": self.divergences > 0,
            f"{self.at_max_depth:,} draws reached the greatest tree depth: sampling is inefficient. "
            "Raise max_treedepth.": self.at_max_depth > 0,
            f"E-BFMI is {self.e_bfmi:.2f}, under {E_BFMI_LIMIT}: the tails may be unexplored. Try tighter "
            "priors on the scales.": self.e_bfmi < E_BFMI_LIMIT,
        }
        return [message for message, failed in checks.items() if failed]

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def thinning(self) -> int:
        """How many times longer the chains should be: 1 if they mixed well, and otherwise enough for a margin."""
        if self.r_hat < R_HAT_LIMIT and self.ess >= ESS_PER_CHAIN * self.chains:
            return 1
        return max(2, math.ceil(2.5 * ESS_PER_CHAIN * self.chains / np.nan_to_num(self.ess, nan=1)))

    @property
    def figures(self) -> str:
        return (
            f"largest R-hat {self.r_hat:.3f}, smallest ESS {self.ess:,.0f}, {self.divergences:,} divergences, "
            f"{self.at_max_depth:,} at greatest depth, E-BFMI {self.e_bfmi:.2f}"
        )

    def __repr__(self) -> str:
        verdict = "All sampler checks passed" if self.ok else "Do not trust these draws yet"
        return "\n".join([f"{verdict}: {self.figures}.", *(f"  {problem}" for problem in self.problems)])
