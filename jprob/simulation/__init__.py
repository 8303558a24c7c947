"""Simulation sweeps, their store, and studies of power and coverage."""

from jprob.simulation.rates import RateResult
from jprob.simulation.result import FailedReplicatesWarning, SweepInterrupted, SweepResult
from jprob.simulation.studies import coverage, power
from jprob.simulation.sweeps import sweep

__all__ = [
    "FailedReplicatesWarning",
    "RateResult",
    "SweepInterrupted",
    "SweepResult",
    "coverage",
    "power",
    "sweep",
]
