"""A Gaussian likelihood for one effect, and its product with a normal prior."""

from dataclasses import dataclass

import numpy as np

from pyhedonic.arrays import Array


@dataclass(frozen=True)
class Message:
    """What an area's sales say of a shift in its effect: log likelihood gains h * shift - P * shift^2 / 2."""

    h: Array
    P: Array

    def posterior(self, mean: Array | float, variance: Array | float) -> tuple[Array, Array]:
        """The shift's mean and variance, from a normal prior for it."""
        k = 1 / (1 + self.P * variance)
        return k * (mean + variance * self.h), k * variance

    def gain(self, mean: Array | float, variance: Array | float) -> Array:
        """The log likelihood gained on average over that prior."""
        inflation = 1 + self.P * variance
        return 0.5 * ((self.h**2 * variance + (2 * self.h - self.P * mean) * mean) / inflation - np.log(inflation))
