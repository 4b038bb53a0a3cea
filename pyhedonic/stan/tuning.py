"""CmdStanPy's options for a program whose parameters are already close to standard normal.

On such a density NUTS doubles its path until that is longer than pi, so the step decides how draws are correlated.
"""

import math
from typing import Any

Settings = dict[str, Any]


def _step(dimension: int, moves_effects: bool) -> float:
    """Fifteen steps of a third make successive draws negatively correlated.

    That is no gain if the area effects are drawn independently afterwards, and seven longer steps are then cheaper.
    Among thousands of effects the largest R-hat is that of a spread, which mixes best on a path just past pi.
    """
    if not moves_effects:
        return 0.57
    return next(
        step for most, step in ((800, 0.33), (4000, 0.225), (60_000, 0.11), (math.inf, 0.055)) if dimension < most
    )


def adapted(dimension: int, moves_effects: bool) -> Settings:
    """The acceptance target is the one that leads to about that step."""
    step = _step(dimension, moves_effects) * (1.15 if moves_effects and dimension >= 800 else 1)
    acceptance = round(min(max(math.erfc(0.065 * step**2 * math.sqrt(dimension)), 0.75), 0.93), 2)
    return {"iter_warmup": 100, "metric": "unit_e", "inits": 1.5, "step_size": 0.3, "adapt_delta": acceptance}


def fixed(dimension: int) -> Settings:
    """Changes to `adapted` for spatial effects whose whitening is all but exact: adaptation would only add noise."""
    step = _step(dimension, moves_effects=True)
    return {"adapt_engaged": False, "adapt_delta": None, "step_size": step, "iter_warmup": 30, "inits": math.sqrt(3)}
