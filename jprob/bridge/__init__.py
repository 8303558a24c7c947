"""The discrete Schrödinger bridge: exact, sampled, approximated, and its limit laws."""

from jprob.bridge.exact import ExactBridge, bridge_exact

__all__ = ["ExactBridge", "bridge_exact"]
