"""Groups of sales whose prices step away from any curve, as those of lots sold before their house was built."""

from dataclasses import dataclass

import numpy as np
from scipy import stats
from sklearn.tree import DecisionTreeRegressor

from pyhedonic.arrays import Array

STEP_NOTE = "times the price of like ones"  # how the fit's note on a step ends
_MOST, _FEWEST_SALES, _EVIDENT = 6, 12, 6.0
# Far fewer, so that no ordinary sale is drawn into a step to make up its number.
_LEAF = 5


@dataclass(frozen=True)
class Step:
    """The sales that meet some `conditions`, and how far their log prices are from the others'."""

    conditions: list[tuple[str, str, float]]
    rows: Array
    size: float


def _nodes(tree: DecisionTreeRegressor, names: list[str], node: int = 0) -> list[list[tuple[str, str, float]]]:
    """The conditions that lead to each node below this one."""
    parts = tree.tree_
    if parts.children_left[node] < 0:
        return []
    sides = {"<": parts.children_left[node], ">": parts.children_right[node]}
    return [
        [(names[parts.feature[node]], sign, float(parts.threshold[node])), *further]
        for sign, child in sides.items()
        for further in [[], *_nodes(tree, names, child)]
    ]


def find(columns: dict[str, Array], residual: Array) -> tuple[list[Step], Array]:
    """The steps, one at a time from small regression trees, and the residuals that they leave.

    A step must move the middle sale of its group by more than the usual error, so a few outliers make none.
    """
    steps: list[Step] = []
    spread, x = stats.median_abs_deviation(residual, scale="normal"), np.array([*columns.values()]).T
    while columns and len(steps) < _MOST:
        tree = DecisionTreeRegressor(max_depth=3, min_samples_leaf=_LEAF, random_state=0)
        # Whole numbers add exactly, so rounding errors cannot choose between two splits of the same sales.
        tree.fit(x, np.round(200 * residual.clip(-2, 2)))
        gains = []
        for conditions in _nodes(tree, list(columns)):
            rows = np.all(
                [columns[n] < cut if sign == "<" else columns[n] > cut for n, sign, cut in conditions], axis=0
            )
            if _FEWEST_SALES <= (own := residual[rows]).size < len(residual) / 4:
                size = float(np.median(own))
                error = 1.25 * max(spread, stats.median_abs_deviation(own, scale="normal")) / np.sqrt(len(own))
                if abs(size) > max(1.5 * spread, _EVIDENT * error):
                    # Each further condition must earn a tenth more.
                    gains.append(
                        (
                            np.sum(np.abs(own) - np.abs(own - size)) / 1.1 ** len(conditions),
                            Step(conditions, rows, size),
                        )
                    )
        if not gains:
            break
        step = max(gains, key=lambda gain: gain[0])[1]
        if np.linalg.matrix_rank(np.array([step.rows, *(s.rows for s in steps)], dtype=float)) <= len(steps):
            break
        steps.append(step)
        residual = residual - step.size * step.rows
    return steps, residual
