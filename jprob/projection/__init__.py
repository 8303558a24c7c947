"""Projections on margins: raking, additive fits and the maximal correlation."""

from jprob.projection.additive import AdditiveProjection, additive_projection
from jprob.projection.correlation import MaximalCorrelation, maximal_correlation
from jprob.projection.survey import RakedWeights, rake_weights
from jprob.projection.tables import RakedTable, rake

__all__ = [
    "AdditiveProjection",
    "MaximalCorrelation",
    "RakedTable",
    "RakedWeights",
    "additive_projection",
    "maximal_correlation",
    "rake",
    "rake_weights",
]
