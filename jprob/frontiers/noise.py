"""How much a summary of two binned samples varies, and what it would be if they shared a law."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core.blocks import map_blocks
from jprob.core.memory import how_many_fit

# Random numbers drawn at once; more would leave the cache.
DRAW_BLOCK = 2**21
# Numbers held per row in one resample.
FLOATS_PER_ROW = 16


class _Search(NamedTuple):
    """Bisection for three cuts at once, from the highest bit down."""

    cuts: Array
    bit: Array
    found: Array


def resampled_counts(
    key: Array, x_labels: Array, y_labels: Array, *, n_bins: int, n_resamples: int
) -> Array:
    """Counts of two labelled samples under resampling. Labels equal to ``n_bins`` are padding.

    Returns:
        Shape ``(3, n_resamples, 2, n_bins)``. The three kinds are the rows permuted between the
        samples, a random half of each sample doubled, and the other halves doubled.
    """
    n, labels = len(x_labels), jnp.concatenate([x_labels, y_labels])
    whole = jnp.stack([count(x_labels, n_bins), count(y_labels, n_bins)])
    spans = slice(None), slice(n), slice(n, None)
    sizes = jnp.array([n, n // 2, jnp.sum(whole[1]) // 2])

    def resample(key: Array) -> Array:
        draws = jax.random.bits(key, labels.shape, jnp.uint32)
        draws = jnp.where(labels < n_bins, draws, jnp.uint32(2**32 - 1))

        # A random subset is the rows with the smallest draws. Bisection is faster than a sort.
        def refine(search: _Search) -> _Search:
            raised = search.cuts | search.bit
            below = jnp.array(
                [jnp.sum(draws[span] < cut) for span, cut in zip(spans, raised, strict=True)]
            )
            cuts = jnp.where(below <= sizes, raised, search.cuts)
            return _Search(cuts, search.bit >> 1, search.found | (below == sizes))

        cuts = jax.lax.while_loop(
            lambda search: (search.bit > 0) & ~jnp.all(search.found),
            refine,
            _Search(jnp.zeros(3, jnp.uint32), jnp.uint32(2**31), jnp.zeros(3, bool)),
        ).cuts
        permuted, *halves = (
            count(jnp.where(draws[span] < cut, labels[span], n_bins), n_bins)
            for span, cut in zip(spans, cuts, strict=True)
        )
        half = jnp.stack(halves)
        relabelled = jnp.stack([permuted, jnp.sum(whole, axis=0) - permuted])
        return jnp.stack([relabelled, 2 * half, 2 * (whole - half)])

    block = how_many_fit(FLOATS_PER_ROW * len(labels), max(1, DRAW_BLOCK // len(labels)))
    counts = map_blocks(jax.vmap(resample), jax.random.split(key, n_resamples), block)
    return jnp.moveaxis(counts, 1, 0)


def sampling_variance(plus: Array, minus: Array) -> Array:
    """The variance of a summary T, from its values on halves and on their complements.

    T is nearly quadratic in the counts N, so its variance is a linear part plus a quadratic part
    V. A bootstrap counts V three times, and when the laws are close V is all there is. Doubled
    halves have counts N + e and N - e. The part of T that is even in e has variance V, and the odd
    part has the linear variance plus 2 V, so their difference has the mean that is wanted. It is
    not allowed to fall below V.
    """
    odd = jnp.mean(jnp.square((plus - minus) / 2), axis=0)
    even = jnp.var((plus + minus) / 2, axis=0)
    return jnp.maximum(odd - even, even)


def count(labels: Array, n_bins: int) -> Array:
    """Integer counts of the labels below ``n_bins``."""
    return jnp.zeros(n_bins, jnp.int32).at[labels].add(1, mode="drop")
