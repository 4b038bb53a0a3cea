"""The flood models' response curve."""

import numpy as np

from pyhedonic.arrays import Array


def kumaraswamy(x: Array, a: Array, b: Array) -> Array:
    """F(x) = 1 - (1 - x^a)^b."""
    with np.errstate(divide="ignore"):
        return 1 - np.exp(b * np.log(1 - np.exp(a * np.log(x))))
