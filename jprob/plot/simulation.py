"""Figures of simulation results."""

__all__: list[str] = []
