"""The kernels of MMD and energy distance, several at a time from one matrix of distances."""

import itertools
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
        n_narrower: Each width is followed by this many, each a quarter of the last. A fourth
            power is far cheaper than another exponential.
        energy: Whether minus the distance comes last.
    """

    widths: Array | None = None
    n_narrower: int = 0
    energy: bool = False

    @classmethod
    def at_multiples(cls, multiples: Array | tuple[float, ...], median: Array) -> Self:
        """Gaussian kernels. Constant multiples that rise by fours share one exponential."""
        if isinstance(multiples, tuple) and all(
            b == 4 * a for a, b in itertools.pairwise(multiples)
        ):
            return cls(multiples[-1] * median[None], len(multiples) - 1)
        return cls(jnp.asarray(multiples) * median)

    @property
    def size(self) -> int:
        """The number of kernels."""
        return (0 if self.widths is None else len(self.widths)) * (
            1 + self.n_narrower
        ) + self.energy

    def between(self, rows: Array, columns: Array) -> list[Array]:
        """Each kernel's matrix."""
        squares = squared_distances(rows, None if columns is rows else columns)
        matrices = []
        for width in () if self.widths is None else self.widths:
            matrices.append(jnp.expm1(divide(squares, -width)))
            for _ in range(self.n_narrower):
                square = matrices[-1] * (matrices[-1] + 2)
                matrices.append(square * (square + 2))
        return [*matrices, -safe_sqrt(squares)] if self.energy else matrices

    def row_sums(self, rows: Array, columns: Array) -> Array:
        """The row sums of those matrices, shape ``(len(rows), k)``, in bounded memory."""

        separate = self
        # An exponential inside a sum is never stored, and is then faster than a fourth power.
        if self.widths is not None:
            quarters = 0.25 ** jnp.arange(1 + self.n_narrower)
            separate = Kernels(jnp.outer(self.widths, quarters).ravel(), 0, self.energy)

        def on_block(block: Array) -> Array:
            return jnp.stack([jnp.sum(m, axis=1) for m in separate.between(block, columns)], axis=1)

        size = how_many_fit(LIVE_TILES * len(columns), max(BLOCK_ENTRIES // len(columns), 8))
        return map_blocks(on_block, rows, size)
