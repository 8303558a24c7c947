"""The projection functions."""

__all__: list[str] = []
