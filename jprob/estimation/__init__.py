"""Inference for any smooth loss."""

from jprob.estimation.ellipsoid import ConfidenceSet
from jprob.estimation.estimates import Estimate
from jprob.estimation.fitting import fit, infer
from jprob.estimation.orthogonal import (
    OrthogonalityDefect,
    OrthogonalResult,
    OrthogonalScore,
    orthogonal_fit,
    orthogonal_score,
    orthogonality_defect,
    partially_linear,
)
from jprob.estimation.results import FitResult, ParameterTest

__all__ = ["ConfidenceSet", "Estimate", "FitResult", "ParameterTest", "fit", "infer"]
__all__ += ["OrthogonalResult", "OrthogonalScore", "OrthogonalityDefect"]
__all__ += ["orthogonal_fit", "orthogonal_score", "orthogonality_defect", "partially_linear"]
