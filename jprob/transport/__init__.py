"""The transport functions."""

__all__: list[str] = []
