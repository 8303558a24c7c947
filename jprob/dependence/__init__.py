"""Measures of dependence between two variables: ETIC, HSIC and distance covariance."""

from jprob.dependence.covariances import distance_correlation, distance_covariance_squared, hsic
from jprob.dependence.etic import etic

__all__ = ["distance_correlation", "distance_covariance_squared", "etic", "hsic"]
