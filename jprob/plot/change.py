"""Figures of change results."""

__all__: list[str] = []
