"""Figures of resampling results."""

__all__: list[str] = []
