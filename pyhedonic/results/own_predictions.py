"""Prices and marginal effects from a user's own program, by its y_rep for other rows."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from pyhedonic.arrays import Array
from pyhedonic.errors import InputError, listing
from pyhedonic.limits import require_within
from pyhedonic.regressions.base import Draws, Regression, Sales
from pyhedonic.results.moves import Move
from pyhedonic.results.own import OwnProgram, require_free
from pyhedonic.results.summary import tails
from pyhedonic.results.targets import Targets
from pyhedonic.threads import in_threads


class Replicator:
    """Draws of y for any rows. `seed` is for their noise, and `shared_seed` for levels that no sale informed."""

    def __init__(self, own: OwnProgram, regression: Regression, draws: Draws, seed: int, shared_seed: int) -> None:
        self.own, self.regression, self.draws, self.seeds = own, regression, draws, (seed, shared_seed)
        self.response = regression.design.formula.response
        self.response.require_invertible()
        if not own.is_rowwise(regression):
            raise InputError(
                "The program's y_rep or log_lik for a row depends on the other rows, so it cannot value new ones. Pass "
                "per-sale inputs by `columns`, and constants such as a column's mean by `data`, not from transformed "
                "data; and give it no parameter for each sale."
            )

    def of(self, targets: Targets) -> Callable[[Array], Array]:
        if targets.new.any():
            new = targets.rows[targets.new].iloc[:, -1].unique()
            raise InputError(f"The Stan program has no effect for the areas {listing(new)}. Fit with them in `areas`.")
        if targets.changes_areas:
            raise InputError("Other values of the area terms rest on the stock area equation: see same_equations=True.")
        sales = Sales(targets.table, targets.X, targets.noise, targets.units[:, -1], None, targets.exposure)

        def replicate(rows: Array) -> Array:
            seed = int(np.random.SeedSequence([self.seeds[0], rows[0]]).generate_state(1)[0] >> 1)
            y = self.own.by_row("y_rep", self.regression, sales, rows, seed, 12)
            y += targets.fresh(self.draws, rows, self.seeds[1])
            centre, farthest = np.median(y, axis=1, keepdims=True), self.response.farthest
            return y.clip(centre - farthest, centre + farthest, out=y)

        return replicate

    def _map(self, work: Callable[[Array], Array], count: int) -> Iterator[Array]:
        return in_threads(work, self.own.pieces(np.arange(count)))

    def quantiles(self, targets: Targets, prob: float) -> pd.DataFrame:
        replicate, shares = self.of(targets), [0.5, *tails(prob)]
        y = np.hstack(list(self._map(lambda rows: np.quantile(replicate(rows), shares, axis=1), len(targets.table))))
        median, *ends = self.response.invert(y)
        return targets.labelled(np.array([median, *np.sort(ends, axis=0)]))

    def prices(self, targets: Targets) -> Array:
        require_within("values in one result", len(targets.table) * self.own.count)
        return self.response.invert(np.vstack(list(self._map(self.of(targets), len(targets.table)))))

    def effects(self, targets: Targets, move: Move) -> Array:
        """Percent and value, by change and draw. Each setting has the same random numbers, so the noise cancels."""
        design, count = self.regression.design, len(targets.table)
        if move.variable in design.formula.area.columns:
            raise InputError(
                f"The effect of {move.variable!r} rests on the stock area equation: see same_equations=True."
            )
        require_free(move.variable, self.own.columns, design.sales)
        column = targets.checked(move.variable)
        moved = move.settings(column)
        tables = (
            targets.table.assign(**{move.variable: moved.array[k : k + count]}) for k in range(0, len(moved), count)
        )
        start, *others = (self.of(Targets(self.regression, table, None)) for table in tables)

        def totals(rows: Array) -> Array:
            before = start(rows)
            centre = np.median(before, axis=1, keepdims=True)
            price = self.response.invert(centre)
            gains = (self.response.invert(centre + after(rows) - before) - price for after in others)
            return np.array([[100 * np.sum(g / np.where(price > 0, price, np.nan), 0), g.sum(0)] for g in gains])

        return np.swapaxes(sum(self._map(totals, count)), 0, 1) / count
