"""The sampler's options for the stock programs, whose parameters are already close to standard normal."""

import math
from collections.abc import Mapping
from typing import Any

Settings = dict[str, Any]

# Options that say nothing of how to sample, and so leave the tuning and the reruns to us.
HOUSEKEEPING = {"parallel_chains", "output_dir", "show_console", "refresh", "timeout", "sig_figs"}
STATIC_OPTIONS = {"n_steps", "step_size", "iter_warmup", "thin", "inits", *HOUSEKEEPING}
CAPPED = "depth_is_meant"  # our own mark, which CmdStanPy does not get
# The posterior of a loose tau and rho may be far from normal, but it has few dimensions: Stan can adapt to it.
MARGINAL: Settings = {"iter_warmup": 300, "metric": "diag_e", "inits": 1.0, "adapt_delta": 0.95, "sig_figs": 12}
FLOOD: Settings = {"iter_warmup": 75, "metric": "unit_e", "inits": 1.0, "step_size": 0.3, "adapt_delta": 0.9}
# Where gradients are dear: seven steps make a move of about pi / 2, which is all that the tails need.
LARGE_FLOOD: Settings = {"adapt_delta": 0.8, "max_treedepth": 3, CAPPED: True}
# For a user's copy of a stock program, whose own parameters are on scales that Stan must find. The rest is near
# normal, and long steps mix an added scale better than Stan's usual ones. After divergences, the rerun shortens them.
COPY: Settings = {"iter_warmup": 150, "metric": "diag_e", "inits": 1.0, "adapt_delta": 0.65}


def adapted(dimension: int) -> Settings:
    """NUTS doubles its path until that is longer than pi, and goes on for far longer if 2 pi comes first. So the
    acceptance target is the one that leads to a step a little over pi / 15, or over pi / 31 in many dimensions.
    """
    step = 0.33 if dimension < 300 else 0.25 if dimension < 4000 else 0.125
    acceptance = round(min(max(math.erfc(0.065 * step**2 * math.sqrt(dimension)), 0.75), 0.93), 2)
    # No path on such a density needs more than 255 steps. The cap makes a hopeless run end soon.
    settings = {"iter_warmup": 100, "metric": "unit_e", "inits": 1.0, "step_size": 0.3, "max_treedepth": 8}
    return settings | {"adapt_delta": acceptance}


def static(dimension: int, loose: bool) -> Settings:
    """Static HMC. On a standard normal, a path a little past pi / 2 gives nearly independent draws.

    A longer path makes them negatively correlated, which raises the bulk ESS and lowers that of the tails; that pays
    only where a `loose` scale mixes slowest. The step size has over nine proposals in ten accepted.
    """
    path = 2.15 if loose else 1.9
    n_steps = math.ceil(path / min(0.36, 0.92 * dimension**-0.25))
    # Initial values have a variance of 1, as at equilibrium: from further in, long steps in many dimensions stall.
    return {"n_steps": n_steps, "step_size": round(path / n_steps, 4), "iter_warmup": 30, "inits": 1.73}


def capped(dimension: int, scales: int) -> Settings:
    """An adapted step, and a tree that is meant to reach its depth: a path near pi is otherwise doubled in vain.

    With over 24 scales the adapted step size is about a third as large, so the tree is deeper.
    """
    depth = 6 if scales > 24 else 4 if dimension < 2500 else 5
    return adapted(dimension) | {"adapt_delta": 0.9, "max_treedepth": depth, CAPPED: True}


def is_static(settings: Mapping[str, Any]) -> bool:
    return "n_steps" in settings


def merged(settings: Settings, options: Settings) -> Settings:
    """Ours under the user's. If those ask for static HMC, ours for NUTS fall away."""
    return {name: v for name, v in settings.items() if name in STATIC_OPTIONS or not is_static(options)} | options


def harder(settings: Settings, smaller_steps: bool, longer: float) -> tuple[Settings, float]:
    """The settings of a rerun, and about how many times the last run's work it is."""
    settings, cost = dict(settings), 1.0
    if smaller_steps and is_static(settings):
        del settings["n_steps"]
        settings |= adapted(1) | {"adapt_delta": 0.97, "iter_warmup": 300}
        cost = 3.5
    elif smaller_steps:
        settings |= {"adapt_delta": 1 - (1 - settings["adapt_delta"]) / 5, "iter_warmup": 300}
        settings["max_treedepth"] = settings.get("max_treedepth", 10) + 1
        cost = 2.0
    if longer > 1:
        settings["thin"] = settings.get("thin", 1) * math.ceil(longer)
    return settings, cost * math.ceil(longer)


def described(settings: Settings) -> str:
    return ", ".join(f"{name}={settings[name]:g}" for name in ("n_steps", "adapt_delta", "thin") if name in settings)
