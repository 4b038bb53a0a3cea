"""The tables that hedonic studies report."""

from pyhedonic.tables.checks import clusters, moran, normality, vif
from pyhedonic.tables.classical import Reml, likelihood_ratio, reml
from pyhedonic.tables.descriptive import descriptives
from pyhedonic.tables.for_journals import journal, variances
from pyhedonic.tables.side_by_side import coefficients, dic_by_weights

__all__ = [
    "Reml",
    "clusters",
    "coefficients",
    "descriptives",
    "dic_by_weights",
    "journal",
    "likelihood_ratio",
    "moran",
    "normality",
    "reml",
    "variances",
    "vif",
]
