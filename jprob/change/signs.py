"""Random signs, packed 32 to a word, and the p-value and threshold of a bootstrap."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core.shares import exact_share

WORD = 32
# The statistic and its resamples are summed in different orders, so ties differ by rounding.
TIE_ROUNDINGS = 200


def draw_words(keys: Array, n_words: int) -> Array:
    """``(n_words, resamples)``. Each resample has its own key, so batching changes no draw."""
    return jax.vmap(lambda key: jax.random.bits(key, (n_words,), jnp.uint32), out_axes=1)(keys)


def signs_at(words: Array, positions: Array) -> Array:
    """The signs at these bit positions, on a new axis before the resamples'."""
    bits = words[..., None, :] >> (positions % WORD).astype(jnp.uint32)[:, None]
    return jnp.where(bits & 1, 1, -1).astype(float)


def pvalue_and_threshold(statistic: Array, null: Array, level: float) -> tuple[Array, Array]:
    """The add-one p-value, and what the statistic exceeds just when that is at most ``level``."""
    null += TIE_ROUNDINGS * jnp.finfo(null.dtype).eps * (1 + jnp.abs(null))
    allowed = math.floor(level * (1 + len(null)) + 1e-9)
    threshold = jax.lax.top_k(null, allowed)[0][-1] if allowed else jnp.array(jnp.inf, float)
    return exact_share(1 + jnp.sum(null >= statistic), 1 + len(null)), threshold
