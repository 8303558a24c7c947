"""Inference for any smooth loss."""

from jprob.estimation.ellipsoid import ConfidenceSet
from jprob.estimation.estimates import Estimate
from jprob.estimation.fitting import fit, infer
from jprob.estimation.orthogonal import OrthogonalResult, partially_linear
from jprob.estimation.results import FitResult, ParameterTest

__all__ = ["ConfidenceSet", "Estimate", "FitResult", "ParameterTest", "fit", "infer"]
__all__ += ["OrthogonalResult", "partially_linear"]
