"""Divergences between histograms, their frontier, and the comparison of generative models."""

from jprob.frontiers.bounds import frontier_error_bound
from jprob.frontiers.comparison import SampleComparison
from jprob.frontiers.divergences import (
    kl_divergence,
    mutual_information,
    skew_js_divergence,
    total_variation,
)
from jprob.frontiers.frontier import divergence_frontier, frontier_integral, mauve
from jprob.frontiers.generator import f_divergence
from jprob.frontiers.samples import compare_samples, mauve_from_features
from jprob.frontiers.smoothing import smooth
from jprob.frontiers.soft import soft_frontier_integral

__all__ = [
    "SampleComparison",
    "compare_samples",
    "divergence_frontier",
    "f_divergence",
    "frontier_error_bound",
    "frontier_integral",
    "kl_divergence",
    "mauve",
    "mauve_from_features",
    "mutual_information",
    "skew_js_divergence",
    "smooth",
    "soft_frontier_integral",
    "total_variation",
]
