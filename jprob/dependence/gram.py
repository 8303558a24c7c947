"""Centred kernel and distance matrices of one variable, whole or a block of rows at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core.blocks import map_blocks
from jprob.core.distances import safe_sqrt, squared_distances
from jprob.core.medians import median_scale
from jprob.core.memory import how_many_fit
from jprob.core.units import divide, standardised

# Up to this many entries a matrix stays in cache, and is formed only once.
WHOLE_ENTRIES = 2**22
BLOCK_ENTRIES = 2**20
# Blocks of this size that are alive at once under `grad`.
LIVE_BLOCKS = 8


class Gram(NamedTuple):
    """The matrix exp(-|x - x'|²/scale) - 1, or |x - x'| if there is no scale.

    Centring removes the 1; leaving it out keeps the digits at a wide scale.
    """

    points: Array
    scale: Array | None = None

    def rows(self, numbers: Array | None = None) -> Array:
        """Some rows of the matrix, or all."""
        if numbers is None or len(numbers) == len(self.points):
            squares = squared_distances(self.points)
        else:
            squares = squared_distances(self.points[numbers], self.points)
        return safe_sqrt(squares) if self.scale is None else jnp.expm1(-divide(squares, self.scale))


def gaussian_gram(points: Array, scale: Array | None) -> Gram:
    """The Gaussian kernel at ``scale``, by default the median non-zero squared distance."""
    points, unit = standardised(points)
    return Gram(points, median_scale(points) if scale is None else scale / unit / unit)


def centred_rows(gram: Gram, *, unbiased: bool = False) -> Callable[[Array], Array]:
    """A function from row numbers to those rows of the double-centred, or U-centred, matrix."""
    n = len(gram.points)
    row_sums = over_rows(lambda numbers: jnp.sum(gram.rows(numbers), axis=1), n)
    row_effect = row_sums / (n - 2 if unbiased else n)
    row_effect -= jnp.sum(row_effect) / (n - 1 if unbiased else n) / 2

    def rows(numbers: Array) -> Array:
        centred = gram.rows(numbers) - row_effect[numbers, None] - row_effect[None, :]
        if unbiased:
            return jnp.where(numbers[:, None] == jnp.arange(n)[None, :], 0, centred)
        return centred

    return rows


def over_rows(function: Callable[[Array], Any], n: int) -> Any:
    """Apply a function of row numbers to the rows of an ``(n, n)`` matrix, in bounded memory."""
    most = n if n * n <= WHOLE_ENTRIES else max(BLOCK_ENTRIES // n, 8)
    return map_blocks(function, jnp.arange(n), how_many_fit(LIVE_BLOCKS * n, most))


def mean_products(x: Gram, y: Gram, *, unbiased: bool = False) -> tuple[Array, Array, Array]:
    """The mean products of the centred matrices: x with y, x with itself and y with itself."""
    n = len(x.points)
    x_rows, y_rows = centred_rows(x, unbiased=unbiased), centred_rows(y, unbiased=unbiased)

    def row_products(numbers: Array) -> tuple[Array, ...]:
        left, right = x_rows(numbers), y_rows(numbers)
        pairs = ((left, right), (left, left), (right, right))
        return tuple(jnp.sum(first * second, axis=1) for first, second in pairs)

    divisor = n - 3 if unbiased else n
    return jax.tree.map(lambda sums: jnp.mean(sums) / divisor, over_rows(row_products, n))
