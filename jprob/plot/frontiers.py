"""Figures of frontiers results."""

__all__: list[str] = []
