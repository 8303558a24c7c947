"""Work through rows in blocks, so that memory stays bounded under ``grad`` too."""

import functools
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

    The last block may repeat some rows, for which the boolean ``present`` is false;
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
    # Equal blocks compile once. The last overlaps its neighbour, so that outputs need no padding,
    # and cutting that off no second copy.
    n_blocks = -(-n // block_size)
    size = -(-n // n_blocks)
    firsts = size * jnp.arange(n_blocks)
    starts = jnp.minimum(firsts, n - size)
    index = starts[:, None] + jnp.arange(size)[None, :]
    blocks = jax.tree.map(lambda leaf: jnp.asarray(leaf)[index], rows), index >= firsts[:, None]
    shapes = jax.eval_shape(function, *jax.tree.map(lambda leaf: leaf[0], blocks))

    def advance(found: tuple[Any, Any], turn: tuple[Any, Array]) -> tuple[tuple[Any, Any], None]:
        block, start = turn
        outputs, part = jax.checkpoint(function, prevent_cse=False)(*block)
        place = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
        return (jax.tree.map(place, found[0], outputs), jax.tree.map(jnp.add, found[1], part)), None

    outputs = jax.tree.map(lambda leaf: jnp.zeros((n, *leaf.shape[1:]), leaf.dtype), shapes[0])
    start = outputs, jax.tree.map(jnp.zeros_like, shapes[1])
    return jax.lax.scan(advance, start, (blocks, starts))[0]
