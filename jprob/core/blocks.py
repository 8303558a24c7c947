"""Work through rows in blocks, so that memory stays bounded under ``grad`` too."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


def map_blocks(function: Callable[[Any], Any], rows: Any, block_size: int) -> Any:
    """``function(rows)`` for a function that treats each row on its own.

    Args:
        function: Maps a block of ``rows`` to a pytree with the same leading length.
        rows: A pytree of arrays that share their leading length.
        block_size: The most rows that one call receives.
    """
    return scan_blocks(lambda block, _: (function(block), None), rows, block_size)[0]


def sum_blocks(function: Callable[[Any, Array], Any], rows: Any, block_size: int) -> Any:
    """The sum over blocks of ``function(block, present)``.

    The last block is filled with copies of the last row, where the boolean ``present`` is false;
    the function must leave those out of its sum.
    """
    return scan_blocks(lambda *block: (None, function(*block)), rows, block_size)[1]


def scan_blocks(
    function: Callable[[Any, Array], tuple[Any, Any]],
    rows: Any,
    block_size: int,
) -> tuple[Any, Any]:
    """Both in one pass: ``function(block, present)`` returns per-row outputs and a summand."""
    n = len(jax.tree.leaves(rows)[0])
    if n <= block_size:
        return function(rows, jnp.ones(n, bool))
    blocks = _stacked(rows, n, block_size)
    _, shapes = jax.eval_shape(function, *jax.tree.map(lambda leaf: leaf[0], blocks))

    def advance(total: Any, block: tuple[Any, Array]) -> tuple[Any, Any]:
        outputs, part = jax.checkpoint(function, prevent_cse=False)(*block)
        return jax.tree.map(jnp.add, total, part), outputs

    total, outputs = jax.lax.scan(advance, jax.tree.map(jnp.zeros_like, shapes), blocks)
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:n], outputs), total


def _stacked(rows: Any, n: int, block_size: int) -> tuple[Any, Array]:
    """Equal blocks along a new first axis, so that the function compiles once."""
    n_blocks = -(-n // block_size)
    index = jnp.arange(n_blocks * -(-n // n_blocks)).reshape(n_blocks, -1)
    return jax.tree.map(lambda leaf: jnp.asarray(leaf)[jnp.minimum(index, n - 1)], rows), index < n
