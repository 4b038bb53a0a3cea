"""Maps and plots. One with a single panel takes `ax` and returns it; the others return their figure."""

from pyhedonic.plots.checks import distribution, observed_against_predicted, predictive_check, residuals
from pyhedonic.plots.estimates import coefficients, comparison, impacts
from pyhedonic.plots.floods import balance, counterfactuals, discounts, exposure, flood_curves, yearly_losses
from pyhedonic.plots.maps import (
    area_map,
    cluster_map,
    impact_map,
    match_map,
    prediction_map,
    value_map,
)
from pyhedonic.plots.terms import smooth_map, smooths
from pyhedonic.plots.valuation import explanation, price_index, ratios

__all__ = [
    "area_map", "balance", "cluster_map", "coefficients", "comparison", "counterfactuals", "discounts",
    "distribution", "explanation", "exposure", "flood_curves", "impact_map", "impacts", "match_map",
    "observed_against_predicted", "prediction_map", "predictive_check", "price_index", "ratios", "residuals",
    "smooth_map", "smooths", "value_map", "yearly_losses",
]  # fmt: skip
