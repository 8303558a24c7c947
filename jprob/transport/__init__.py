"""Optimal transport: Sinkhorn, its divergence, the assignment problem and Gaussian closed forms."""

from jprob.transport.assignment import AssignmentResult, optimal_transport
from jprob.transport.divergence import sinkhorn_divergence
from jprob.transport.gaussian import GaussianBridgeResult, gaussian_bridge
from jprob.transport.sinkhorn import SinkhornResult, sinkhorn, sinkhorn_from_cost

__all__ = [
    "AssignmentResult",
    "GaussianBridgeResult",
    "SinkhornResult",
    "gaussian_bridge",
    "optimal_transport",
    "sinkhorn",
    "sinkhorn_divergence",
    "sinkhorn_from_cost",
]
