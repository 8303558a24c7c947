"""The simulation functions."""

__all__: list[str] = []
