"""The resampling functions."""

__all__: list[str] = []
