"""The energy distance on a line, in O(n log n) time: 2 ∫ (F - G)² for the two samples' laws."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core.implicit import envelope
from jprob.core.sorting import sorted_values


def energy_on_a_line(x: Array, y: Array, unbiased: bool) -> Array:
    """Between two vectors. The biased value is a sum of positive terms, so nothing cancels."""
    x, y = sorted((x, y), key=len)
    n, m = len(x), len(y)
    pooled = sorted_values(jnp.concatenate([x, y]))
    # Within a tie only the last count is right, and the others meet a gap of zero.
    counts = jnp.searchsorted(sorted_values(x), pooled[:-1], side="right")
    # The heights are the same for 1 - F and 1 - G, which keep the upper tail's digits.
    below = jnp.arange(1, n + m)
    upper = below > (n + m) // 2
    total, counts = jnp.where(upper, n + m - below, below), jnp.where(upper, n - counts, counts)
    f, g = counts.astype(x.dtype) / n, (total - counts).astype(x.dtype) / m
    heights = (f - g) ** 2
    if unbiased:
        heights -= f * (1 - f) / (n - 1) + g * (1 - g) / (m - 1)
        # Beside a lone point the terms cancel exactly, however far out it lies.
        heights = jnp.where(total == 1, 0, heights)
    value = 2 * jnp.sum(heights * jnp.diff(pooled))
    fixed = jax.lax.stop_gradient((x, y))
    return envelope(functools.partial(_linear_piece, unbiased), value, fixed, (x, y))


def _linear_piece(unbiased: bool, fixed: Any, held: Any, moving: Any) -> Array:
    """The value is piecewise linear. Its slopes are means of signs, in which a tie counts zero."""
    ordered = [sorted_values(sample) for sample in fixed]

    def sign_sums(points: Array, others: Array) -> Array:
        below, up_to = (jnp.searchsorted(others, points, side=side) for side in ("left", "right"))
        return (below - (len(others) - up_to)).astype(points.dtype)

    total = jnp.zeros(())
    for points, own, other, moved in zip(fixed, ordered, ordered[::-1], moving, strict=True):
        slopes = sign_sums(points, other) / len(other)
        slopes -= sign_sums(points, own) / (len(own) - unbiased)
        total += jnp.sum(slopes * moved) * (2 / len(own))
    return total
