"""The discrete Schrödinger bridge: exact, sampled, approximated, and its limit laws."""

from jprob.bridge.corrected import CorrectedBridge, bridge_corrected
from jprob.bridge.divergence import bridge_divergence
from jprob.bridge.exact import ExactBridge, bridge_exact
from jprob.bridge.gibbs import GibbsBridge, bridge_gibbs
from jprob.bridge.laws import BridgeLimit
from jprob.bridge.limit import bridge_limit

__all__ = [
    "BridgeLimit",
    "CorrectedBridge",
    "ExactBridge",
    "GibbsBridge",
    "bridge_corrected",
    "bridge_divergence",
    "bridge_exact",
    "bridge_gibbs",
    "bridge_limit",
]
