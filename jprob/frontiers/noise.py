"""How much a summary of two binned samples varies, and what it would be if they shared a law."""

from collections.abc import Callable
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


class Noise(NamedTuple):
    """For each summary, its sampling variance and its values over permutations of the rows."""

    variance: Array
    null_distribution: Array


def sampling_noise(
    key: Array,
    x_labels: Array,
    y_labels: Array,
    summarise: Callable[[Array, Array], Array],
    *,
    n_bins: int,
    n_resamples: int,
) -> Noise:
    """Resample two labelled samples. Labels equal to ``n_bins`` are padding.

    A summary T is nearly quadratic in the counts N, so its variance is a linear part plus a
    quadratic part V. A bootstrap counts V three times, and when the laws are close V is all there
    is. Doubling a random half of each sample gives counts N + e, and the other halves N - e. The
    even part of T in e has variance V, and the odd part has the linear variance plus 2 V, so
    their difference has the mean that is wanted. It is not allowed to fall below V.

    Args:
        key: A random key.
        x_labels: The bin of each row of one sample.
        y_labels: The same for the other.
        summarise: Maps two vectors of counts to a vector of summaries.
        n_bins: The number of bins.
        n_resamples: How many permutations and halvings to draw.
    """
    n, labels = len(x_labels), jnp.concatenate([x_labels, y_labels])
    x_counts, y_counts = count(x_labels, n_bins), count(y_labels, n_bins)

    def resample(key: Array) -> Array:
        draws = jax.random.bits(key, labels.shape, jnp.uint32)
        relabelled = _subset_counts(draws, labels, n, n_bins)
        x_half = _subset_counts(draws[:n], x_labels, n // 2, n_bins)
        y_half = _subset_counts(draws[n:], y_labels, jnp.sum(y_labels < n_bins) // 2, n_bins)
        firsts = [relabelled, 2 * x_half, 2 * (x_counts - x_half)]
        seconds = [x_counts + y_counts - relabelled, 2 * y_half, 2 * (y_counts - y_half)]
        return jax.vmap(summarise)(jnp.stack(firsts), jnp.stack(seconds))

    block = how_many_fit(FLOATS_PER_ROW * len(labels), max(1, DRAW_BLOCK // len(labels)))
    values = map_blocks(jax.vmap(resample), jax.random.split(key, n_resamples), block)
    null, plus, minus = jnp.moveaxis(values, 1, 0)
    odd, even = jnp.mean(jnp.square((plus - minus) / 2), axis=0), jnp.var((plus + minus) / 2, axis=0)
    return Noise(jnp.maximum(odd - even, even), null.T)


def count(labels: Array, n_bins: int) -> Array:
    """Integer counts of the labels below ``n_bins``."""
    return jnp.zeros(n_bins, jnp.int32).at[labels].add(1, mode="drop")


def _subset_counts(draws: Array, labels: Array, size: Array | int, n_bins: int) -> Array:
    """Counts of the ``size`` rows with the smallest draws. Bisection is faster than a sort."""
    draws = jnp.where(labels < n_bins, draws, jnp.uint32(2**32 - 1))

    def refine(step: Array, threshold: Array) -> Array:
        raised = threshold | (jnp.uint32(2**31) >> step.astype(jnp.uint32))
        return jnp.where(jnp.sum(draws < raised, dtype=jnp.int32) <= size, raised, threshold)

    threshold = jax.lax.fori_loop(0, 32, refine, jnp.uint32(0))
    return count(jnp.where(draws < threshold, labels, n_bins), n_bins)
