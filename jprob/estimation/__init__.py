"""Inference for any smooth loss."""

from jprob.estimation.ellipsoid import ConfidenceSet
from jprob.estimation.estimates import Estimate
from jprob.estimation.fitting import fit, infer
from jprob.estimation.hypotheses import likelihood_ratio_test, score_test
from jprob.estimation.matrix_free import MatrixFreeFit, fit_matrix_free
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
from jprob.estimation.self_concordance import (
    Certificate,
    existence_certificate,
    self_concordance_constant,
)

__all__ = [
    "Certificate",
    "ConfidenceSet",
    "Estimate",
    "FitResult",
    "MatrixFreeFit",
    "OrthogonalResult",
    "OrthogonalScore",
    "OrthogonalityDefect",
    "ParameterTest",
    "existence_certificate",
    "fit",
    "fit_matrix_free",
    "infer",
    "likelihood_ratio_test",
    "orthogonal_fit",
    "orthogonal_score",
    "orthogonality_defect",
    "partially_linear",
    "score_test",
    "self_concordance_constant",
]
