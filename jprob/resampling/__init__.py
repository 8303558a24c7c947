"""Permutation tests of independence and of two samples, on one engine; MMD and energy distance."""

from jprob.resampling.discrepancies import energy_distance, mmd_squared
from jprob.resampling.engine import PermutationTestResult
from jprob.resampling.independence import independence_test
from jprob.resampling.two_sample import two_sample_test

__all__ = [
    "PermutationTestResult",
    "energy_distance",
    "independence_test",
    "mmd_squared",
    "two_sample_test",
]
