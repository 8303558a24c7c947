"""Subtract row and column constants from a cost, so that exp(-cost / epsilon) cannot underflow."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

# The second pass removes the first one's rounding, which a tiny epsilon would magnify.
PASSES = 2


def reduce_cost(cost: Array) -> tuple[Array, Array]:
    """An equivalent cost, never negative and zero on a best matching; and that matching.

    The subtracted constants are the dual solution of the assignment problem. They change no
    permutation's probability, so derivatives treat them as fixed.
    """
    fixed = jax.lax.stop_gradient(cost)
    rows = jnp.arange(len(cost))

    def subtract_duals(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        matrix = state[0]
        matching, g = _assign(matrix)
        # Recomputed as minima, the duals of repeated points are equal and their ties stay exact.
        f = jnp.min(matrix - g[None, :], axis=1, keepdims=True)
        return matrix - (f + jnp.min(matrix - f, axis=0, keepdims=True)), matching

    # NaN is reported by the caller's checks; here it must only not stall the search.
    start = jnp.where(jnp.isfinite(fixed), fixed, 0)
    reduced, matching = jax.lax.fori_loop(0, PASSES, subtract_duals, (start, rows))
    reduced = jnp.where(rows[None, :] == matching[:, None], 0, jnp.maximum(reduced, 0))
    return reduced + (cost - fixed), matching


class _Search(NamedTuple):
    """Dijkstra's search from a new row to a free column."""

    distance: Array
    previous: Array
    visited: Array
    column: Array


def _assign(cost: Array) -> tuple[Array, Array]:
    """The best column of each row and the columns' duals, by shortest augmenting paths."""
    n = len(cost)
    index = jnp.arange(n)

    def add_row(row: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        owner, g = state

        def nearest(distance: Array, visited: Array) -> Array:
            capped = jnp.fmin(distance, jnp.finfo(cost.dtype).max)
            return jnp.argmin(jnp.where(visited, jnp.inf, capped))

        def extend(search: _Search) -> _Search:
            visited = search.visited | (index == search.column)
            slack = cost[owner[search.column]] - g
            through = search.distance[search.column] + (slack - slack[search.column])
            shorter = ~visited & (through < search.distance)
            distance = jnp.where(shorter, through, search.distance)
            previous = jnp.where(shorter, search.column, search.previous)
            return _Search(distance, previous, visited, nearest(distance, visited))

        direct, nowhere = cost[row] - g, jnp.zeros(n, bool)
        search = _Search(direct, jnp.full_like(index, -1), nowhere, nearest(direct, nowhere))
        search = jax.lax.while_loop(lambda search: owner[search.column] >= 0, extend, search)

        def pass_on(path: tuple[Array, Array]) -> tuple[Array, Array]:
            owner, column = path
            before = search.previous[column]
            return jnp.where(
                index == column, jnp.where(before < 0, row, owner[before]), owner
            ), before

        owner, _ = jax.lax.while_loop(lambda path: path[1] >= 0, pass_on, (owner, search.column))
        saving = search.distance - search.distance[search.column]
        return owner, g + jnp.where(search.visited, saving, 0)

    owner, g = jax.lax.fori_loop(0, n, add_row, (jnp.full_like(index, -1), jnp.zeros_like(cost[0])))
    return jnp.zeros_like(index).at[owner].set(index), g
