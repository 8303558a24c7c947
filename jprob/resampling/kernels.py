"""The kernels of MMD and energy distance, several at a time from one matrix of distances."""

import math
from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from jprob.core.blocks import map_blocks
from jprob.core.distances import safe_sqrt, squared_distances
from jprob.core.memory import how_many_fit
from jprob.core.units import divide
from jprob.resampling.tiles import LIVE_TILES

BLOCK_ENTRIES = 2**21


class Kernels(NamedTuple):
    """Gaussian kernels less one, then minus the distance. All are zero between equal points.

    Attributes:
        widths: What divides the squared distance, shape ``(k,)``.
        squarings: If not empty, each width gives a kernel per entry, narrower by two to that
            power. Squaring is far cheaper than another exponential, but loses the digits of a
            kernel much wider than the data, so it is for the default widths.
        energy: Whether minus the distance comes last.
    """

    widths: Array | None = None
    squarings: tuple[int, ...] = ()
    energy: bool = False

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
        n_widths = 0 if self.widths is None else len(self.widths)
        return n_widths * max(len(self.squarings), 1) + self.energy

    def between(self, rows: Array, columns: Array) -> list[Array]:
        """Each kernel's matrix."""
        squares = squared_distances(rows, None if columns is rows else columns)
        matrices = []
        for width in () if self.widths is None else self.widths:
            exponents = divide(squares, -width)
            if self.squarings:
                widest = jnp.exp(exponents)
                matrices += [widest ** (2**count) - 1 for count in self.squarings]
            else:
                matrices.append(jnp.expm1(exponents))
        return [*matrices, -safe_sqrt(squares)] if self.energy else matrices

    def row_sums(self, rows: Array, columns: Array) -> Array:
        """The row sums of those matrices, shape ``(len(rows), k)``, in bounded memory."""

        separate = self
        # An exponential inside a sum is never stored, and is then faster than squaring.
        if self.widths is not None and self.squarings:
            shares = jnp.array([0.5**count for count in self.squarings])
            separate = Kernels(jnp.outer(self.widths, shares).ravel(), (), self.energy)

        def on_block(block: Array) -> Array:
            return jnp.stack([jnp.sum(m, axis=1) for m in separate.between(block, columns)], axis=1)

        size = how_many_fit(LIVE_TILES * len(columns), max(BLOCK_ENTRIES // len(columns), 8))
        return map_blocks(on_block, rows, size)
