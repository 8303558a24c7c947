"""The kernels of MMD and energy distance, several at a time from one matrix of distances."""

import math
from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from jprob.core.blocks import map_blocks
from jprob.core.distances import safe_sqrt, squared_distances
from jprob.core.memory import how_many_fit
from jprob.core.units import divide
from jprob.resampling.tiles import LIVE_TILES, unfused

BLOCK_ENTRIES = 2**21


class Kernels(NamedTuple):
    """Gaussian kernels less one, or minus the distance. All are zero between equal points.

    Attributes:
        widths: What divides the squared distance, shape ``(k,)``; ``None`` for the distance.
        squarings: If not empty, the one width gives a kernel per entry, narrower by two to that
            power. Squaring is far cheaper than another exponential, but loses the digits of a
            kernel much wider than the data, so it is for the default widths.
    """

    widths: Array | None = None
    squarings: tuple[int, ...] = ()

    @classmethod
    def at_multiples(cls, multiples: Array | tuple[float, ...], median: Array) -> Self:
        """Gaussian kernels. Constant multiples in ratios of 2, 4, ... share one exponential."""
        if isinstance(multiples, tuple):
            powers = [math.log2(max(multiples) / multiple) for multiple in multiples]
            if all(power.is_integer() for power in powers):
                return cls(max(multiples) * median[None], tuple(map(int, powers)))
        return cls(jnp.asarray(multiples) * median)

    @property
    def size(self) -> int:
        """The number of kernels."""
        return 1 if self.widths is None else len(self.squarings or self.widths)

    def between(self, rows: Array, columns: Array) -> list[Array]:
        """Each kernel's matrix."""
        others = None if columns is rows else columns
        if self.widths is not None and self.squarings:
            (width,) = self.widths
            widest = unfused(
                lambda: jnp.exp(divide(squared_distances(rows, others), -width)), width > 0
            )
            return [widest ** (2**count) - 1 for count in self.squarings]
        squares = squared_distances(rows, others)
        if self.widths is None:
            return [-safe_sqrt(squares)]
        return [jnp.expm1(divide(squares, -width)) for width in self.widths]

    def row_sums(self, rows: Array, columns: Array) -> Array:
        """The row sums of those matrices, shape ``(len(rows), k)``, in bounded memory."""

        separate = self
        # An exponential inside a sum is never stored, and is then faster than squaring.
        if self.widths is not None and self.squarings:
            shares = jnp.array([0.5**count for count in self.squarings])
            separate = Kernels(self.widths[0] * shares)

        def on_block(block: Array) -> Array:
            return jnp.stack([jnp.sum(m, axis=1) for m in separate.between(block, columns)], axis=1)

        size = how_many_fit(LIVE_TILES * len(columns), max(BLOCK_ENTRIES // len(columns), 8))
        return map_blocks(on_block, rows, size)
