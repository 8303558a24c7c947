"""Figures of bridge results."""

__all__: list[str] = []
