"""Add changes while the windows' test rejects; then move each to its best row, and prune."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jprob.change.signs import pvalue_and_threshold
from jprob.change.whitening import block_sums, inverse_root
from jprob.change.windows import Cells, quiet, scan_windows

# Pruning changes the neighbours, so the remaining changes are moved once more.
POLISHING_PASSES = 2


class FirstTest(NamedTuple):
    """The test that there is no change at all."""

    path: Array
    pvalue: Array
    threshold: Array


class Found(NamedTuple):
    """The search's state. ``changes`` is sorted and padded with n."""

    changes: Array
    n_changes: Array
    first: FirstTest
    lowest_threshold: Array
    searching: Array
    overflowed: Array


def search(cells: Cells, scores: Array, level: float, max_changes: int, block_size: int) -> Found:
    """The changes in the whitened ``scores``, which ``cells`` summarises."""
    n = len(scores)

    def add(state: Found) -> Found:
        scan = scan_windows(cells, state.changes, state.n_changes)
        best = jnp.argmax(scan.path)
        # Where nothing varies there is no window at all.
        path, null = (
            jnp.where(jnp.isfinite(scan.path[best]), a, 0) for a in (scan.path, scan.null)
        )
        pvalue, threshold = pvalue_and_threshold(path[best], null, level)
        rejects, room = path[best] > threshold, state.n_changes < max_changes
        row = _best_row(
            scores, scan.starts[best], cells.edges[best + 1], scan.stops[best], block_size
        )
        test = FirstTest(path, pvalue, threshold)
        return Found(
            changes=jnp.sort(
                state.changes.at[state.n_changes].set(jnp.where(rejects, row, n), mode="drop")
            ),
            n_changes=state.n_changes + (rejects & room),
            first=jax.tree.map(
                lambda a, b: jnp.where(state.n_changes == 0, a, b), test, state.first
            ),
            lowest_threshold=jnp.minimum(
                state.lowest_threshold, jnp.where(rejects, threshold, jnp.inf)
            ),
            searching=rejects & room,
            overflowed=rejects & ~room,
        )

    nothing = jnp.array(jnp.inf, float)
    start = Found(
        changes=jnp.full(max_changes, n, int),
        n_changes=jnp.zeros((), int),
        first=FirstTest(jnp.zeros(len(cells.counts) - 1), nothing, nothing),
        lowest_threshold=nothing,
        searching=jnp.array(True),
        overflowed=jnp.array(False),
    )
    found = jax.lax.while_loop(lambda state: state.searching, add, start)
    observed = cells._replace(signed=cells.signed[:1], signs=cells.signs[:1])

    def polish(state: tuple[Array, Array]) -> tuple[Array, Array]:
        changes, j = state
        bounds = jnp.pad(changes, 1, constant_values=(0, n))
        start, split, stop = bounds[j], bounds[j + 1], bounds[j + 2]
        others = jnp.sort(changes.at[j].set(n))
        path = scan_windows(observed, others, jnp.sum(others < n)).path
        between = (cells.edges[1:-1] > start) & (cells.edges[1:-1] < stop)
        needed = jnp.any(between & (path > found.lowest_threshold))
        moved = changes.at[j].set(_best_row(scores, start, split, stop, block_size))
        return jnp.where(needed, moved, others), j + needed

    def one_pass(_: Array, changes: Array) -> Array:
        return jax.lax.while_loop(
            lambda state: state[1] < jnp.sum(state[0] < n), polish, (changes, jnp.zeros((), int))
        )[0]

    changes = jax.lax.fori_loop(0, POLISHING_PASSES, one_pass, found.changes)
    return found._replace(changes=changes, n_changes=jnp.sum(changes < n))


def _best_row(scores: Array, start: Array, near: Array, stop: Array, block_size: int) -> Array:
    """The split of rows start to stop with the largest R, at most halfway from ``near`` to an end.

    Closer to an end, a single outlier would attract it.
    """
    n, index = len(scores), jnp.arange(len(scores))
    inside = (index >= start) & (index < stop)
    centred = inside[:, None] * (scores - (inside / (stop - start)) @ scores)
    sums = block_sums(centred, block_size)
    root = inverse_root(sums.T @ sums, quiet(stop - start, jnp.array(n)))[0]
    running = jnp.cumsum(centred @ root, axis=0)
    share = (index + 1 - start) / (stop - start)
    squares = jnp.square(running - share[:, None] * running[-1]) @ jnp.ones(len(root))
    allowed = (2 * (index + 1) >= start + near) & (2 * (index + 1) <= near + stop)
    return 1 + jnp.argmax(jnp.where(allowed, squares / (share * (1 - share)), -1))
