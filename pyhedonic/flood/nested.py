"""Nested Gaussian effects, each normal around its parent's. Levels are listed outermost first."""

from dataclasses import dataclass

import numpy as np

from pyhedonic.algebra.messages import Message
from pyhedonic.arrays import Array, run_starts


@dataclass(frozen=True)
class Tree:
    """`parents[l]` is the position in level l - 1 of each unit of level l; siblings are adjacent."""

    parents: list[Array]

    @property
    def starts(self) -> Array:
        """Where each level begins when all units are numbered in a row, and then the count."""
        return np.cumsum([0, *map(len, self.parents)])

    def gather(self, values: Array, depth: int) -> Array:
        """Sum a level's rows into their parents."""
        return np.add.reduceat(values, run_starts(self.parents[depth]))

    def increments(self, effects: list[Array], root: Array) -> list[Array]:
        """Each effect less its parent's."""
        above = [root[None], *effects[:-1]]
        return [own - outer[parent] for own, outer, parent in zip(effects, above, self.parents, strict=True)]

    def reduce(self, sums: Array, weights: Array, ratios: Array) -> tuple[float, Array, list[Array]]:
        """Integrate the effects out of a regression, given each innermost unit's column sums and weight.

        Gives the log-determinant, what to subtract from the Gram matrix, and every level's weights.
        """
        log_det, correction = 0.0, np.zeros((sums.shape[1],) * 2)
        by_level: list[Array] = []
        for depth in reversed(range(len(ratios))):
            by_level.insert(0, weights)
            kept = 1 / (1 + ratios[depth] ** 2 * weights)
            scaled = ratios[depth] * np.sqrt(kept)[:, None] * sums
            log_det, correction = log_det - np.log(kept).sum(), correction + scaled.T @ scaled
            sums, weights = self.gather(kept[:, None] * sums, depth), self.gather(kept * weights, depth)
        return log_det, correction, by_level


class Beliefs:
    """Exact conditionals of every effect, as shifts from its drawn value, by one pass up and one down.

    Arrays have a row a unit and a column a draw. `messages[l]` is what the sales inside a unit say of
    it, and `gains[l]` what integrating out the effects inside it added to their log likelihood.
    """

    def __init__(self, tree: Tree, innermost: Message, increments: list[Array], tau: Array) -> None:
        self._tree, self._increments, self._variances = tree, increments, tau**2
        self.messages, self.gains = [innermost], [np.zeros_like(innermost.h)]
        for depth in reversed(range(len(tau))):
            gain = self.gains[0] + self.messages[0].gain(-increments[depth], self._variances[depth])
            passed = self._passed_up(self.messages[0], depth)
            self.messages.insert(0, Message(tree.gather(passed.h, depth), tree.gather(passed.P, depth)))
            self.gains.insert(0, tree.gather(gain, depth))
        self.total_gain = self.gains.pop(0)[0]
        del self.messages[0]

    def _passed_up(self, message: Message, depth: int) -> Message:
        kept = 1 / (1 + message.P * self._variances[depth])
        return Message(kept * (message.h + message.P * self._increments[depth]), kept * message.P)

    def from_outside(self, depth: int) -> tuple[Array, Array]:
        """The mean and variance of each unit's shift, given only the sales outside it."""
        mean, variance = (
            -self._increments[depth],
            np.broadcast_to(self._variances[depth], self.messages[depth].h.shape),
        )
        if depth == 0:
            return mean, variance
        parent, own, family = (
            self._tree.parents[depth],
            self._passed_up(self.messages[depth], depth),
            self.messages[depth - 1],
        )
        siblings = Message(family.h[parent] - own.h, family.P[parent] - own.P)
        above = siblings.posterior(*(moment[parent] for moment in self.from_outside(depth - 1)))
        return mean + above[0], variance + above[1]
