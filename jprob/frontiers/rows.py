"""Work through a matrix of features in blocks, without ever copying all of it.

The blocks of `jprob.core.blocks` are taken of the row numbers, and each fetches its own rows.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jprob.core.blocks import map_blocks, sum_blocks
from jprob.core.memory import how_many_fit

# Larger blocks make a matrix product no faster.
BLOCK_ENTRIES = 2**24
# Vectors held per row of a block.
VECTORS_PER_ROW = 8


def rows_per_block(n: int, width: int) -> int:
    """How many rows to take at once, when each needs a few vectors of this length."""
    return how_many_fit(VECTORS_PER_ROW * width, min(n, max(1, BLOCK_ENTRIES // width)))


def map_rows(function: Callable[[Array], Any], points: Array, width: int = 1) -> Any:
    """``function(points)``, for one that treats each row alone and needs ``width`` numbers."""
    n, d = points.shape
    block = rows_per_block(n, max(d, width))
    return map_blocks(lambda at: function(_rows(points, at)), jnp.arange(n), block)


def sum_rows(function: Callable[[Array, Array, Array], Array], points: Array) -> Array:
    """The sum over blocks of ``function(rows, their numbers, whether each is to be counted)``."""
    index, block = jnp.arange(len(points)), rows_per_block(*points.shape)
    return sum_blocks(lambda at, present: function(_rows(points, at), at, present), index, block)


def _rows(points: Array, at: Array) -> Array:
    return points if len(at) == len(points) else points[at]
