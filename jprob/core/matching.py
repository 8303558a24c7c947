"""The linear assignment problem and its duals, by shortest augmenting paths.

optax's solver gives no duals, and is about three times slower, since it starts with no row matched.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array


class _Matching(NamedTuple):
    """Each column's row, or -1, and the columns' duals."""

    owner: Array
    g: Array


class _Search(NamedTuple):
    """Dijkstra's search from a new row to a free column."""

    distance: Array
    previous: Array
    visited: Array
    column: Array


def best_matching(cost: Array) -> tuple[Array, Array]:
    """The best column of each row of a finite square matrix, and the columns' duals."""
    n = len(cost)
    index = jnp.arange(n, dtype=jnp.int32)
    # Each column first goes to one of the rows that find it cheapest.
    cheapest = jnp.argmin(cost, axis=1)
    owner = jnp.full_like(index, -1).at[cheapest].max(index)
    waiting = owner[cheapest] != index
    queue = jnp.flatnonzero(waiting, size=n).astype(jnp.int32)
    owner, g = jax.lax.fori_loop(
        0,
        jnp.sum(waiting),
        lambda place, matching: _with_row(cost, matching, queue[place]),
        _Matching(owner, jnp.zeros(n, cost.dtype)),
    )
    return jnp.zeros_like(index).at[owner].set(index), g


def _with_row(cost: Array, matching: _Matching, row: Array) -> _Matching:
    owner, g = matching
    index, limits = jnp.arange(len(cost), dtype=jnp.int32), jnp.finfo(cost.dtype)

    def at(array: Array, position: Array) -> Array:
        return jax.lax.dynamic_index_in_dim(array, position, 0, False, allow_negative_indices=False)

    def nearest(distance: Array, visited: Array) -> Array:
        capped = jnp.fmin(distance, limits.max)
        # A free column wins a tie, or the search would visit every repeated point first.
        capped -= jnp.where(owner < 0, limits.tiny + limits.eps * jnp.abs(capped), 0)
        return jax.lax.argmin(jnp.where(visited, jnp.inf, capped), 0, jnp.int32)

    def extend(search: _Search) -> _Search:
        visited = search.visited | (index == search.column)
        slack = at(cost, at(owner, search.column)) - g
        through = at(search.distance, search.column) + (slack - at(slack, search.column))
        shorter = ~visited & (through < search.distance)
        distance = jnp.where(shorter, through, search.distance)
        previous = jnp.where(shorter, search.column, search.previous)
        return _Search(distance, previous, visited, nearest(distance, visited))

    direct, nowhere = at(cost, row) - g, jnp.zeros(len(cost), bool)
    search = _Search(direct, jnp.full_like(index, -1), nowhere, nearest(direct, nowhere))
    # Under vmap a lane that has finished runs on, with no free column to find.
    has_room = jnp.any(owner < 0)
    search = jax.lax.while_loop(lambda s: has_room & (at(owner, s.column) >= 0), extend, search)

    def pass_on(path: tuple[Array, Array]) -> tuple[Array, Array]:
        owner, column = path
        before = at(search.previous, column)
        heir = jnp.where(before < 0, row, at(owner, before))
        return jnp.where(index == column, heir, owner), before

    owner, _ = jax.lax.while_loop(lambda path: path[1] >= 0, pass_on, (owner, search.column))
    shortfall = search.distance - at(search.distance, search.column)
    return _Matching(owner, g + jnp.where(search.visited, shortfall, 0))
