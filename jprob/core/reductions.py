"""Several reductions in one loop, for code that is never differentiated.

On a CPU, XLA compiles and runs each lone reduction as three kernels, which is most of a small
solver's time. One with several results is a single kernel.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

# The single loop is not vectorised, and adds in sequence: past this it is slow and loses digits.
MAX_JOINT_LENGTH = 512
# XLA reduces up to this many entries in one operation.
SHORT_MASK = 32


def sums(*vectors: Array) -> list[Array]:
    """The sum of each of several vectors."""
    return _jointly(vectors, jnp.sum, jax.lax.add)


def largest(*vectors: Array) -> list[Array]:
    """The largest magnitude in each of several vectors."""
    return _jointly(tuple(map(jnp.abs, vectors)), jnp.max, jax.lax.max)


def anywhere(*masks: ArrayLike) -> list[Array]:
    """``jnp.any`` of each mask, all of one size. Even one mask is quicker as a pair."""
    flags = [jnp.ravel(mask).astype(jnp.int32) for mask in masks]
    if flags[0].size <= SHORT_MASK:
        return [jnp.any(jnp.asarray(mask)) for mask in masks]
    if len(masks) == 1:
        return [jnp.logical_or(*anywhere(flags[0], 2 * flags[0]))]
    return [flag != 0 for flag in _reduce(flags, jax.lax.bitwise_or)]


def _reduce(vectors: list[Array], combine: Callable[[Array, Array], Array]) -> list[Array]:
    zeros = [np.zeros((), vector.dtype) for vector in vectors]
    return jax.lax.reduce(vectors, zeros, lambda a, b: list(map(combine, a, b)), [0])


def _jointly(
    vectors: tuple[Array, ...],
    alone: Callable[..., Array],
    combine: Callable[[Array, Array], Array],
) -> list[Array]:
    length = max(map(len, vectors))
    if length > MAX_JOINT_LENGTH:
        return list(map(alone, vectors))

    @jax.custom_batching.custom_vmap
    def in_one_loop(*vectors: Array) -> list[Array]:
        return _reduce([jnp.pad(vector, (0, length - len(vector))) for vector in vectors], combine)

    # Many lanes are work enough for each kernel, and the separate ones are vectorised.
    @in_one_loop.def_vmap
    def separately(size: int, batched: list[bool], *rows: Array) -> tuple[list[Array], list[bool]]:
        return [alone(each, axis=-1) for each in rows], batched

    return in_one_loop(*vectors)
