"""Permutation tests of independence and of two samples, on one engine."""

from jprob.resampling.engine import PermutationTestResult
from jprob.resampling.independence import independence_test

__all__ = ["PermutationTestResult", "independence_test"]
