"""Prices that cannot be those of a market sale, such as a $10 deed."""

import numpy as np
import pandas as pd
from scipy import stats

from pyhedonic.arrays import Array, at_most
from pyhedonic.errors import listing
from pyhedonic.inputs.columns import Faults
from pyhedonic.inputs.response import FARTHEST, Response
from pyhedonic.inputs.terms import TermMatrix

_SAMPLE, _ROUNDS = 4000, 3


def _middle(log_price: Array) -> float:
    """The median, or that of the upper group if a gulf parts the prices: deeds may well be the many."""
    ordered = np.sort(log_price)
    steps = np.diff(ordered[: int(0.9 * len(ordered)) + 1])
    low, high = np.split(ordered, [steps.argmax() + 1])
    parted = steps.max() > FARTHEST / 2 and np.median(high) - np.median(low) > FARTHEST
    return float(np.median(high if parted else ordered))


def _expected(log_price: Array, X: TermMatrix, order: Array) -> Array:
    """A ridge regression with Tukey's biweights, on a sample. It starts from a level that deeds cannot move."""
    rows = at_most(order, _SAMPLE)
    x, middle = X[rows], _middle(log_price)
    origin, unit = np.median(x, axis=0), x.std(axis=0).clip(1e-300)
    x, y = np.c_[(x - origin) / unit, np.ones(len(rows))], log_price[rows] - middle
    residual = y
    for _ in range(_ROUNDS):
        weight = (1 - (residual / FARTHEST) ** 2).clip(0) ** 2
        coef = np.linalg.solve(x.T @ (weight[:, None] * x) + np.eye(x.shape[1]), x.T @ (weight * y))
        residual = y - x @ coef
    slopes, credible = np.where(unit > 1e-300, coef[:-1], 0) / unit, y[weight > 0]
    # A wild value of a term is no reason to doubt the price.
    return middle + np.clip(X @ slopes - origin @ slopes + coef[-1], credible.min(initial=0), credible.max(initial=0))


def gross_prices(response: Response, sales: pd.DataFrame, X: TermMatrix, area: Array, order: Array) -> Faults:
    """Sales a hundredfold from what their terms and their area's other sales lead one to expect."""
    name = response.name if response.is_invertible else response.expression.columns()[0]
    price = response.quantity(sales) if response.is_invertible else sales[name].to_numpy()
    if price.dtype.kind not in "if" or np.median(price) < 0 or price.min() < -0.01 * np.median(price):
        return {}  # no price, since it can be well below zero
    log_price = np.log(price.clip(min(1, price[price > 0].min())))
    if np.ptp(log_price) < FARTHEST:
        return {}
    residual = log_price - _expected(log_price, X, order)
    if np.abs(residual).max() < FARTHEST / 2:
        return {}
    near = np.abs(residual) < FARTHEST
    spread = stats.median_abs_deviation(residual[near], scale="normal")
    # Two made-up sales at the expected price keep one or two real ones from speaking for their area.
    areas, counted = np.arange(area.max() + 1), np.abs(residual) < max(1.5 * FARTHEST, 10 * spread)
    offsets = pd.Series(np.r_[residual[counted], np.zeros(2 * len(areas))]).groupby(np.r_[area[counted], areas, areas])
    reach = max(FARTHEST / 2, 6 * spread)
    # Where prices are so spread out that a hundredfold is ordinary, the bound widens with them.
    gross = np.abs(residual - offsets.median().to_numpy().clip(-reach, reach)[area]) > max(FARTHEST, 6 * spread)
    gross &= np.abs(log_price - _middle(log_price)) > FARTHEST / 2  # an ordinary price puts the doubt on the terms
    fault = f"{name!r} is over a hundredfold from that of like sales (as at {listing(np.unique(price[gross]), most=3)})"
    return {fault: gross} if gross.any() else {}
