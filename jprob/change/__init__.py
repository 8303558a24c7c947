"""The change functions."""

__all__: list[str] = []
