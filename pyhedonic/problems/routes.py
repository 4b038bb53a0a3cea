"""How the stock programs sample a problem, and what they leave to Python."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from pyhedonic.arrays import Array, blocks
from pyhedonic.stan.tuning import Settings
from pyhedonic.threads import in_threads

# A program's output by name, with chain and draw on the first axes.
Variables = dict[str, Array]


@dataclass(frozen=True)
class Route:
    settings: Settings
    program: str | None = None  # one that stands in for the model's own
    inputs: dict[str, Any] = field(default_factory=dict)  # these replace or add to the problem's
    # Given the seed, adds what the program left out. It takes over the arrays.
    complete: Callable[[Variables, int], Variables] = lambda variables, _: variables
    needs: tuple[str, ...] = ()  # the sampler's own variables that `complete` reads
    first_try: Settings = field(default_factory=dict)  # changes to `settings`, made only if a rerun may follow


def fill_alpha(alpha: Array, variables: Variables, work: Callable[[Variables, int, int], Array], cost: int) -> None:
    """`work` gets a few draws on the last axis, their chain, and the number of the first. `cost` is a draw's size."""

    def fill(where: tuple[int, slice]) -> None:
        alpha[where] = work({name: values[where].T for name, values in variables.items()}, where[0], where[1].start).T

    list(in_threads(fill, product(range(len(alpha)), blocks(alpha.shape[1], cost, 1 << 16))))
