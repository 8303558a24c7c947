"""The frontiers functions."""

__all__: list[str] = []
