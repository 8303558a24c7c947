"""Figures of estimation results."""

__all__: list[str] = []
