"""CmdStanPy's options for the stock programs, whose parameters are already close to standard normal.

On such a density NUTS doubles its path until that is longer than pi, so the step decides how draws are correlated.
"""

import math
from typing import Any

Settings = dict[str, Any]

# Options that say nothing of how to sample, and so leave the reruns to us.
HOUSEKEEPING = {"parallel_chains", "output_dir", "show_console", "refresh", "timeout", "sig_figs"}
# The posterior of a loose tau and rho may be far from normal, but it has few dimensions: Stan can adapt to it.
MARGINAL: Settings = {"iter_warmup": 300, "metric": "diag_e", "inits": 1.0, "adapt_delta": 0.95, "sig_figs": 12}
FLOOD: Settings = {"iter_warmup": 75, "metric": "unit_e", "inits": 1.0, "step_size": 0.3, "adapt_delta": 0.9}

# Fifteen steps of a third make successive draws negatively correlated. That is no gain if the area effects are drawn
# independently afterwards, and seven long steps are then cheaper. Among thousands of effects the largest R-hat is
# that of a spread, which mixes best on a path just past pi: fifteen short steps, or twice as many of half the size.
_LONG, _ANTITHETIC, _SHORT = 0.57, 0.33, 0.225
_FEW, _MANY, _VERY_MANY = 800, 4000, 16_000  # dimensions


def adapted(dimension: int, moves_effects: bool) -> Settings:
    """The acceptance target is the one that leads to about the right step."""
    halvings = (dimension >= _MANY) + (dimension >= 4 * _VERY_MANY)
    step = _LONG if not moves_effects else _ANTITHETIC if dimension < _FEW else 1.13 * _SHORT / 2**halvings
    acceptance = round(min(max(math.erfc(0.065 * step**2 * math.sqrt(dimension)), 0.75), 0.93), 2)
    return {"iter_warmup": 100, "metric": "unit_e", "inits": 1.5, "step_size": 0.3, "adapt_delta": acceptance}


def _fixed(step: float) -> Settings:
    return {"adapt_engaged": False, "step_size": step, "iter_warmup": 30, "inits": math.sqrt(3)}


def unadapted(dimension: int) -> Settings:
    """Changes to `adapted` for spatial effects whose whitening is all but exact: adaptation would only add noise."""
    step = _ANTITHETIC if dimension < _FEW else _SHORT if dimension < _VERY_MANY else _SHORT / 2
    return _fixed(step) | ({"thin": 2} if dimension >= _MANY else {})


def shorter_paths() -> Settings:
    """Changes for negatively correlated chains that failed only on the R-hat of a spread."""
    return _fixed(_SHORT)


def harder(settings: Settings, diverged: bool, too_deep: bool, thinning: int) -> Settings:
    """For a rerun: a longer warm-up and, as the last run calls for, smaller steps or longer, thinned chains."""
    settings = settings | {"iter_warmup": 3 * settings["iter_warmup"]}
    if diverged:
        settings["adapt_delta"] = 0.995 if settings["adapt_delta"] > 0.95 else 0.97
    if too_deep:
        settings["max_treedepth"] = 12
    if thinning > 1:
        settings["thin"] = min(settings.get("thin", 1) * thinning, 30)
    return settings


def described(settings: Settings) -> str:
    names = ("adapt_delta" if settings.get("adapt_engaged", True) else "step_size", "thin")
    return ", ".join(f"{name}={settings[name]}" for name in names if name in settings)
