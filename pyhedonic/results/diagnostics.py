"""Whether the draws can be trusted."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pyhedonic.errors import listing
from pyhedonic.results.labels import draws_last, element_names
from pyhedonic.results.mixing import mixing
from pyhedonic.stan.tuning import CAPPED

R_HAT_LIMIT = 1.01
ESS_PER_CHAIN = 100
E_BFMI_LIMIT = 0.3


@dataclass(frozen=True, repr=False)
class Diagnostics:
    """The checks made on every fit. `table` has R-hat, and bulk and tail ESS, for each reported parameter.

    Draws by the `method` "laplace" or "prior" come from no chain, and are checked only for being finite.
    """

    table: pd.DataFrame
    chains: int
    draws: int
    non_finite: list[str]
    divergences: int = 0
    at_max_depth: int = 0
    e_bfmi: float = math.nan
    method: str = "hmc"

    @classmethod
    def of(cls, tree: xr.DataTree, settings: Mapping[str, Any]) -> Diagnostics:
        posterior = tree["posterior"].to_dataset()
        chains, draws = posterior.sizes["chain"], posterior.sizes["draw"]
        names = [name for variable in posterior.values() for name in element_names(variable)]
        outputs = [*posterior.items(), *(tree["log_likelihood"].items() if "log_likelihood" in tree else ())]
        non_finite = [str(name) for name, variable in outputs if not np.isfinite(variable.to_numpy()).all()]
        table = pd.DataFrame(np.nan, names, ["r_hat", "ess", "ess_tail"])
        if "sample_stats" not in tree:
            return cls(table, chains, draws, non_finite, method=settings.get("method", "laplace"))
        table[:] = np.hstack([mixing(draws_last(v).reshape(-1, chains, draws)) for v in posterior.values()]).T
        stats = tree["sample_stats"].to_dataset()
        energy = stats["energy"].to_numpy()
        with np.errstate(divide="ignore", invalid="ignore"):
            e_bfmi = np.sum(np.diff(energy) ** 2, axis=1) / (draws * energy.var(axis=1))
        # Only an adapted tree with no cap of our own should stop short of its greatest depth.
        meant = settings.get(CAPPED) or not settings.get("adapt_engaged", True)
        deep = 0 if meant else int((stats["tree_depth"] >= (settings.get("max_treedepth") or 10)).sum())
        return cls(table, chains, draws, non_finite, int(stats["diverging"].sum()), deep, float(e_bfmi.min()))

    @property
    def approximate(self) -> bool:
        return self.method == "laplace"

    @property
    def r_hat(self) -> float:
        """The largest rank-normalised split R-hat."""
        return float(self.table["r_hat"].max())

    @property
    def ess(self) -> float:
        """The smallest bulk effective sample size."""
        return float(self.table["ess"].min())

    @property
    def ess_tail(self) -> float:
        """The smallest effective sample size of a 5% or 95% quantile."""
        return float(self.table["ess_tail"].min())

    @property
    def least_ess(self) -> float:
        return float(np.fmin(self.ess, self.ess_tail))

    @property
    def chains_agree(self) -> bool:
        return self.r_hat < R_HAT_LIMIT

    @property
    def problems(self) -> list[str]:
        """Each failed check, with its remedy."""
        if self.non_finite:
            return [
                f"Some draws of {listing(self.non_finite)} are not finite. Look for an overflow or an unset variable."
            ]
        if self.method != "hmc":
            return []
        if np.isnan(self.ess):
            return ["There are too few draws to check, or the chains never moved. Ask for more draws."]
        worst, needed = self.table["r_hat"].idxmax(), ESS_PER_CHAIN * self.chains
        slowest = self.table[["ess", "ess_tail"]].min(axis=1).idxmin()
        checks = {
            f"R-hat is {self.r_hat:.3f} for {worst}, not under {R_HAT_LIMIT}: the chains disagree. "
            "Ask for more draws.": not self.chains_agree,
            f"{'Tail' if self.ess_tail < self.ess else 'Bulk'} ESS is {self.least_ess:.0f} for {slowest}, under "
            f"{needed}: its interval is imprecise. Ask for more draws.": self.least_ess < needed,
            f"{self.divergences:,} draws diverged: estimates may be biased. Try adapt_delta=0.99 (without "
            "n_steps), or a simpler model.": self.divergences > 0,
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
    def figures(self) -> str:
        if self.approximate:
            return "a Laplace approximation, which no sampler check can vouch for"
        if self.method == "prior":
            return "independent ones from the priors, which have not seen the prices"
        return (
            f"largest R-hat {self.r_hat:.3f}, smallest ESS {self.ess:,.0f} (tail {self.ess_tail:,.0f}), "
            f"{self.divergences:,} divergences, {self.at_max_depth:,} at greatest depth, E-BFMI {self.e_bfmi:.2f}"
        )

    def __repr__(self) -> str:
        passed = {"laplace": "These draws are approximate", "prior": "These draws are exact"}
        verdict = passed.get(self.method, "All sampler checks passed") if self.ok else "Do not trust these draws yet"
        return "\n".join([f"{verdict}: {self.figures}.", *(f"  {problem}" for problem in self.problems)])
