"""Estimation with a nuisance: Neyman-orthogonal scores and cross-fitting."""

from jprob.estimation.orthogonal.defect import OrthogonalityDefect, orthogonality_defect
from jprob.estimation.orthogonal.fitting import orthogonal_fit
from jprob.estimation.orthogonal.partially_linear import partially_linear
from jprob.estimation.orthogonal.result import OrthogonalResult
from jprob.estimation.orthogonal.score import OrthogonalScore, orthogonal_score

__all__ = [
    "OrthogonalResult",
    "OrthogonalScore",
    "OrthogonalityDefect",
    "orthogonal_fit",
    "orthogonal_score",
    "orthogonality_defect",
    "partially_linear",
]
