"""Subtract row and column constants from a cost, so that exp(-cost / epsilon) cannot underflow."""

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core.matching import best_matching

# The second pass removes the first one's rounding, which a tiny epsilon would magnify.
PASSES = 2


def reduce_cost(cost: Array) -> tuple[Array, Array]:
    """An equivalent cost, never negative and zero on a best matching; and that matching.

    The subtracted constants are the dual solution of the assignment problem. They change no
    permutation's probability, so derivatives treat them as fixed.
    """
    fixed = jax.lax.stop_gradient(cost)
    rows = jnp.arange(len(cost), dtype=jnp.int32)

    def subtract_duals(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        matrix = state[0]
        matching, g = best_matching(matrix)
        # Recomputed as minima, the duals of repeated points are equal and their ties stay exact.
        f = jnp.min(matrix - g[None, :], axis=1, keepdims=True)
        return matrix - (f + jnp.min(matrix - f, axis=0, keepdims=True)), matching

    # NaN is reported by the caller's checks; here it must only not stall the search.
    start = jnp.where(jnp.isfinite(fixed), fixed, 0)
    reduced, matching = jax.lax.fori_loop(0, PASSES, subtract_duals, (start, rows))
    reduced = jnp.where(rows[None, :] == matching[:, None], 0, jnp.maximum(reduced, 0))
    return reduced + (cost - fixed), matching
