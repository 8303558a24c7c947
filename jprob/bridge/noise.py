"""Uniform numbers for the samplers' inner loops, expanded from seeds that `jax.random` draws.

On a CPU one Threefry number costs twice a whole swap and adds a loop to compile. Hashing a counter
under a fresh 64-bit seed per move fuses with the swap. The hash is a bijection, so each number is
exactly uniform, and independent of those of every other move.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

# Chris Wellons's "lowbias32" (public domain): every input bit flips each output bit half the time.
MULTIPLIERS = np.uint32(0x7FEB352D), np.uint32(0x846CA68B)


def uniform(seed: Array, stream: Array | int, counter: Array) -> Array:
    """A float32 in (0, 1) for each integer ``counter``, given two random uint32 and a stream."""
    offset = _hash(jnp.asarray(stream).astype(jnp.uint32) ^ seed[1])
    bits = _hash(_hash(counter.astype(jnp.uint32) ^ seed[0]) + offset)
    return ((bits >> 9).astype(jnp.int32).astype(jnp.float32) + 0.5) * 2.0**-23


def integer_below(n: int, fraction: Array) -> Array:
    """One of 0 to n - 1, from a uniform number."""
    return jnp.minimum((fraction * n).astype(jnp.int32), n - 1)


def counters(*shape: int) -> Array:
    """A different counter at each position."""
    return jnp.arange(np.prod(shape), dtype=jnp.int32).reshape(shape)


def _hash(bits: Array) -> Array:
    bits = (bits ^ (bits >> 16)) * MULTIPLIERS[0]
    bits = (bits ^ (bits >> 15)) * MULTIPLIERS[1]
    return bits ^ (bits >> 16)
