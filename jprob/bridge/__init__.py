"""The bridge functions."""

__all__: list[str] = []
