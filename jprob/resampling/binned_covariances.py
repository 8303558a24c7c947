"""HSIC and distance covariance under permutations of whole bins, from one pass over the pairs.

The pairs are dealt at random into equal bins, and the bins into groups. A resample moves y's bins
within each group, keeping each row's place in its bin. With a, b those places, and K centred,

    table[p, p', q, q'] = Σ_ab K[(p, a), (q, b)] L[(p', a), (q', b)]
    statistic(σ) = Σ_pq table[p, σ(p), q, σ(q)] / n²

Groups of g bins cost g² products per pair of rows, and leave 1/g of the pairs matched in a typical
resample, which wastes that share of the sample. After Domingo-Enrich, Dwivedi and Mackey, "Cheap
permutation testing".
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core.control import unfused
from jprob.core.memory import require_fit
from jprob.core.pairwise import Kernels
from jprob.resampling.draws import shuffles_in_groups
from jprob.resampling.engine import Statistics
from jprob.resampling.tiles import as_tiles, half_pair_sum, tile_rows

# The products then cost about as much as the kernels' entries.
GROUP_SIZE = 8
DEFAULT_BINS = 32
# K's exact centring removes any row and column terms from L. Taking most of them out first, as
# this many rows estimate them, keeps K's rounding from meeting L's large mean.
ROUGH_CENTRING_ROWS = 256
ROUNDING_ULPS = 16
LIVE_TABLES = 4


class _Rows(NamedTuple):
    """Points, and the terms that each takes out of its row and its column of each matrix."""

    points: Array
    effects: Array


def binned_covariance_statistics(
    key: Array, x_kernels: Kernels, y_kernels: Kernels, x: Array, y: Array, n_bins: int
) -> Statistics:
    """HSIC or squared distance covariance, once for each pair of kernels."""
    n, n_groups, n_kernels = len(x), n_bins // GROUP_SIZE, x_kernels.size
    n_bins, side = n_groups * GROUP_SIZE, n_groups * GROUP_SIZE**2
    require_fit("independence_test", LIVE_TABLES * n_kernels * side**2, "Use fewer n_bins")
    # Bins of sorted or grouped rows would not be exchangeable.
    order = jax.random.permutation(key, n)
    tables = _tables(x_kernels, y_kernels, x[order], y[order], n_groups) / n / n

    def evaluate(orders: Array) -> tuple[Array, Array]:
        moves = GROUP_SIZE * jnp.arange(n_bins)[None, :] + orders.reshape(-1, n_bins)
        chosen = jnp.any(moves[:, :, None] == jnp.arange(side)[None, None, :], axis=1)
        chosen = chosen.astype(tables.dtype)
        values, sizes = (
            jnp.sum(jnp.einsum("bi,kij->bkj", chosen, terms) * chosen[:, None, :], axis=2)
            for terms in (tables, jnp.abs(tables))
        )
        return values, ROUNDING_ULPS * jnp.finfo(values.dtype).eps * sizes

    draw = functools.partial(shuffles_in_groups, GROUP_SIZE)
    return Statistics(evaluate, 3 * n_kernels * side, n_bins, draw)


def _tables(x_kernels: Kernels, y_kernels: Kernels, x: Array, y: Array, n_groups: int) -> Array:
    """Matrices over the moves (group, bin, new bin), whose quadratic forms are the statistics."""
    n, size = len(x), GROUP_SIZE
    rows = _with_effects(x_kernels, x, x), _with_effects(y_kernels, y, y[:ROUGH_CENTRING_ROWS])
    n_moving = n - n % (n_groups * size)

    def matrices(first: tuple[_Rows, ...], second: tuple[_Rows, ...]) -> list[list[Array]]:
        return [
            [
                matrix - a.effects[:, k, None] - b.effects[None, :, k]
                for k, matrix in enumerate(kernels.between(a.points, b.points))
            ]
            for kernels, a, b in zip((x_kernels, y_kernels), first, second, strict=True)
        ]

    def between(first: tuple, second: tuple) -> Array:
        (left, present, group), (right, other_present, other_group) = first, second
        # With the rows by place and the columns by bin, the products need no transposed copy.
        by_place = jnp.arange(len(present)).reshape(size, -1).T.ravel()
        left, present = jax.tree.map(lambda leaf: leaf[by_place], (left, present))

        def in_bins(matrix: Array) -> Array:
            kept = jnp.where(present[:, None] & other_present[None, :], matrix, 0)
            return kept.reshape(-1, size**2, len(present) // size)

        pairs = unfused(lambda: jax.tree.map(in_bins, matrices(left, right)), jnp.any(present))
        sums = (jnp.einsum("aib,ajb->aij", *pair).sum(axis=0) for pair in zip(*pairs, strict=True))
        blocks = [part.reshape((size,) * 4).transpose(0, 2, 1, 3) for part in sums]
        place = jnp.outer(group, other_group)
        return jnp.stack([jnp.kron(place, block.reshape(size**2, -1)) for block in blocks])

    moving = jax.tree.map(lambda leaf: leaf[:n_moving], rows)
    tables = 2 * half_pair_sum(between, _tiles(moving, n_groups))
    if n_moving == n:
        return tables

    # The rows left over stay paired. Their terms depend on one move each, or on none.
    def with_all(row: tuple[_Rows, ...]) -> Array:
        pair = [jnp.concatenate(m) for m in matrices(jax.tree.map(lambda a: a[None], row), rows)]
        binned = (part[:, :n_moving].reshape(len(part), -1, n_groups, size) for part in pair)
        fixed = jnp.sum((pair[0] * pair[1])[:, n_moving:], axis=1, keepdims=True)
        moves = jnp.einsum("kagp,kagr->kgpr", *binned).reshape(len(fixed), -1)
        return 2 * moves + fixed / (n_groups * size)

    staying = jax.tree.map(lambda leaf: leaf[n_moving:], rows)
    terms = jax.lax.map(jax.checkpoint(with_all, prevent_cse=False), staying)
    return tables + jax.vmap(jnp.diag)(jnp.sum(terms, axis=0))


def _with_effects(kernels: Kernels, points: Array, others: Array) -> _Rows:
    means = kernels.row_sums(points, others) / len(others)
    return _Rows(points, means - jnp.mean(means, axis=0, keepdims=True) / 2)


def _tiles(rows: tuple[_Rows, ...], n_groups: int) -> tuple[tuple[_Rows, ...], Array, Array]:
    """Tiles that each hold the same places of one group's bins; which rows are real; the group."""
    n = len(rows[0].points)
    side = tile_rows(max(part.points.shape[1] for part in rows))
    places = jnp.arange(n).reshape(-1, n_groups, GROUP_SIZE)
    numbers, present = as_tiles(places, max(side // GROUP_SIZE, 1))
    present = jnp.broadcast_to(present[:, :, None, None], numbers.shape)
    numbers, present = (
        array.transpose(0, 2, 3, 1).reshape(len(array) * n_groups, -1)
        for array in (numbers, present)
    )
    groups = jnp.tile(jnp.eye(n_groups), (len(numbers) // n_groups, 1))
    return jax.tree.map(lambda leaf: leaf[numbers], rows), present, groups
