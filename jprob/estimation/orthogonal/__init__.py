"""Estimation with a nuisance: Neyman-orthogonal scores and cross-fitting."""

from jprob.estimation.orthogonal.partially_linear import partially_linear
from jprob.estimation.orthogonal.result import OrthogonalResult

__all__ = ["OrthogonalResult", "partially_linear"]
