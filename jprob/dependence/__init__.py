"""The dependence functions."""

__all__: list[str] = []
