"""k-means by Lloyd's iteration, in blocks of rows, with starts that race and no lost clusters."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core.control import only_if
from jprob.core.distances import MAX_DIRECT_COLUMNS, squared_distances
from jprob.frontiers.rows import map_rows, sum_rows

# Starts are compared once moving the centres would lower the inertia by less than this share.
TRIAL_TOL = 0.05
# A squared distance from a matrix product is good to about this many roundings of |x|².
PRODUCT_ROUNDINGS = 32
# A block is redone by subtracting if more than this share of its rows is below that resolution.
MAX_BLURRED_SHARE = 1 / 32


class Partition(NamedTuple):
    """The state of Lloyd's iteration, after rows were assigned and the centres moved."""

    centres: Array
    labels: Array
    inertia: Array
    # The share of the inertia that the last move removed; infinite after a cluster was refilled.
    gain: Array
    n_iter: Array


def kmeans(
    key: Array, points: Array, n_clusters: int, *, n_init: int, tol: Array, max_iter: int
) -> tuple[Partition, Array]:
    """Cluster rows that lie around the origin, by Lloyd's iteration from random rows.

    Every start runs until it slows down, and the best goes on until its gain is below ``tol``.
    A cluster ends empty only if there are fewer distinct rows than clusters.

    Returns:
        The best partition, and the ``(n_init, n)`` labels at which the starts were compared.
    """
    unset = jnp.array(jnp.inf, points.dtype)
    # One draw serves all purposes, since each call to the generator is slow to compile. It is
    # float32 so that both precisions start alike.
    draws = jax.random.uniform(key, (n_init + 1, len(points)), jnp.float32)
    seeds, refill_draws = jax.lax.top_k(draws, n_clusters)[1], draws[-1, :n_clusters]

    def fresh(seed: Array) -> Partition:
        return Partition(
            points[seed], jnp.zeros(len(points), jnp.int32), unset, unset, jnp.int32(0)
        )

    # The last turn resumes the best start, so that one compiled loop serves both purposes.
    def run(best: Partition, turn: tuple[Array, Array]) -> tuple[Partition, Array]:
        seed, is_last = turn
        target = jnp.where(is_last, tol, jnp.maximum(tol, TRIAL_TOL))
        state = jax.lax.while_loop(
            lambda state: (state.gain > target) & (state.n_iter < max_iter),
            lambda state: _step(points, state, refill_draws),
            _select(is_last, best, fresh(seed)),
        )
        return _select(is_last | (state.inertia < best.inertia), state, best), state.labels

    nothing = fresh(jnp.zeros(n_clusters, jnp.int32))
    best, labels = jax.lax.scan(run, nothing, (seeds, jnp.arange(n_init + 1) == n_init))
    return best, labels[:-1]


def _step(points: Array, state: Partition, refill_draws: Array) -> Partition:
    k = len(state.centres)
    labels, squares = map_rows(lambda rows: _nearest(rows, state.centres), points, k)

    # Summing offsets rather than rows leaves a cluster of equal rows exactly on them.
    def total_offsets(rows: Array, at: Array, present: Array) -> Array:
        offsets = rows - state.centres[labels[at]]
        return jax.ops.segment_sum(offsets, jnp.where(present, labels[at], k), k)

    sizes = jnp.bincount(labels, length=k).astype(points.dtype)[:, None]
    moves = sum_rows(total_offsets, points) / jnp.maximum(sizes, 1)
    before, removed = jnp.sum(squares), jnp.sum(sizes * moves**2)

    # Empty clusters restart on rows drawn by their squared distance, as in k-means++.
    refill = (sizes == 0) & (before > 0)

    def refilled(centres: Array) -> Array:
        cumulative = jnp.cumsum(squares)
        chosen = jnp.searchsorted(cumulative, cumulative[-1] * (1 - refill_draws))
        return jnp.where(refill, points[chosen], centres)

    centres = only_if(jnp.any(refill), refilled, state.centres + moves)
    gain = jnp.where(jnp.any(refill), jnp.inf, removed / jnp.where(before > 0, before, 1))
    return Partition(centres, labels, jnp.maximum(before - removed, 0), gain, state.n_iter + 1)


def _nearest(rows: Array, centres: Array) -> tuple[Array, Array]:
    """Each row's nearest centre, and its squared distance from it."""

    def choose(scores: Array) -> tuple[Array, Array]:
        labels = jnp.argmin(scores, axis=1).astype(jnp.int32)
        return labels, jnp.sum(jnp.square(rows - centres[labels]), axis=1)

    if rows.shape[1] <= MAX_DIRECT_COLUMNS:
        return choose(squared_distances(rows, centres))
    labels, squares = choose(jnp.sum(centres**2, axis=1) / 2 - rows @ centres.T)

    # Tight groups far from the origin cannot be told apart by the product.
    resolution = PRODUCT_ROUNDINGS * jnp.finfo(rows.dtype).eps * jnp.sum(rows**2, axis=1)
    blurred = jnp.mean((squares > 0) & (squares < resolution)) > MAX_BLURRED_SHARE

    def by_subtracting(_: tuple[Array, Array]) -> tuple[Array, Array]:
        return choose(jax.lax.map(lambda c: jnp.sum(jnp.square(rows - c), axis=1), centres).T)

    return only_if(blurred, by_subtracting, (labels, squares))


def _select(condition: Array, first: Partition, second: Partition) -> Partition:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), first, second)
