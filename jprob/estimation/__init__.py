"""The estimation functions."""

__all__: list[str] = []
