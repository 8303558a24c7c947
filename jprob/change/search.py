"""Add changes while the windows' test rejects; then move each to its best row, and prune."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jprob.change.dependence import MAX_STEPS, decorrelation
from jprob.change.signs import pvalue_and_threshold
from jprob.change.whitening import block_sums, pseudo_inverse_root
from jprob.change.windows import Cells, quiet, scan_windows, summarise
from jprob.core.control import only_if

# Pruning changes the neighbours, so the remaining changes are moved once more.
POLISHING_PASSES = 2
# A refit that moves a segment's scores by a constant, up to this share of their variance, does not
# need the bootstrap's sums again.
SAME_SCORES = 1e-8


class Stream(NamedTuple):
    """What is searched.

    Attributes:
        scores: ``(n, d)``, at the fit on all the rows.
        basis: Whitens their noise, and makes their squares sum to one.
        own_scores: With a model, maps two rows to the scores at the fit on those between them.
        cell_blocks: The blocks in a cell.
        block_size: The rows in a block.
        adapts: Whether to look for serial dependence and allow for it.
    """

    scores: Array
    basis: Array
    own_scores: Callable[[Array, Array], Array] | None
    cell_blocks: int
    block_size: int
    adapts: bool

    def refitted(self, scores: Array, start: Array, stop: Array) -> tuple[Array, Array]:
        """The scores with one segment at its own fit, and whether that matters to a test."""
        assert self.own_scores is not None
        new = self.own_scores(start, stop)
        moved, spread = (
            jnp.sum(_centred(a @ self.basis, start, stop) ** 2) for a in (new - scores, new)
        )
        matters = moved > SAME_SCORES * spread
        index = jnp.arange(len(scores))[:, None]
        return jnp.where(matters & (index >= start) & (index < stop), new, scores), matters


class FirstTest(NamedTuple):
    """The test that there is no change at all."""

    path: Array
    pvalue: Array
    threshold: Array


class Summary(NamedTuple):
    """What makes the scores uncorrelated, its order, and the cells of the corrected scores."""

    corrections: Array
    lags: Array
    cells: Cells


class Found(NamedTuple):
    """The search's state. ``changes`` is sorted and padded with n."""

    changes: Array
    n_changes: Array
    first: FirstTest
    lowest_threshold: Array
    searching: Array
    overflowed: Array
    scores: Array
    summary: Summary
    stale: Array


def search(keys: Array, stream: Stream, level: float, max_changes: int) -> Found:
    """The changes in a stream, with one resample for each key."""
    n, block_size = len(stream.scores), stream.block_size

    def cells_of(scores: Array, keys: Array) -> Cells:
        return summarise(keys, scores @ stream.basis, stream.cell_blocks, block_size)

    def summary_of(scores: Array) -> Summary:
        corrections, lags = jnp.zeros_like(scores), jnp.zeros((), int)
        if stream.adapts:
            corrections, lags = decorrelation(scores, MAX_STEPS + max_changes)
        return Summary(corrections, lags, cells_of(scores + corrections, keys))

    def refit_around(row: Array, state: Found) -> Found:
        bounds = jnp.pad(state.changes, 1, constant_values=(0, n))
        first = jnp.sum(state.changes < row)

        def refit(j: Array, done: tuple[Array, Array]) -> tuple[Array, Array]:
            scores, matters = stream.refitted(done[0], bounds[j], bounds[j + 1])
            return scores, done[1] | matters

        last = first + 2 * state.searching
        scores, stale = jax.lax.fori_loop(first, last, refit, (state.scores, jnp.array(False)))
        return state._replace(scores=scores, stale=stale)

    def add(state: Found) -> Found:
        if stream.own_scores is not None:
            # A model that ignores a change can leave dependent scores, so this is judged anew too.
            summary = only_if(state.stale, lambda _: summary_of(state.scores), state.summary)
            state = state._replace(summary=summary)
        scores, cells = state.scores @ stream.basis, state.summary.cells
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
        state = state._replace(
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
        return state if stream.own_scores is None else refit_around(row, state)

    if stream.own_scores is None:
        summary = summary_of(stream.scores)
    else:
        summary = jax.tree.map(jnp.zeros_like, jax.eval_shape(summary_of, stream.scores))
    nothing = jnp.array(jnp.inf, float)
    start = Found(
        changes=jnp.full(max_changes, n, int),
        n_changes=jnp.zeros((), int),
        first=FirstTest(jnp.zeros(len(summary.cells.counts) - 1), nothing, nothing),
        lowest_threshold=nothing,
        searching=jnp.array(True),
        overflowed=jnp.array(False),
        scores=stream.scores,
        summary=summary,
        stale=jnp.array(True),
    )
    found = jax.lax.while_loop(lambda state: state.searching, add, start)
    corrections, _, cells = found.summary

    def polish(state: tuple[Array, Array]) -> tuple[Array, Array]:
        changes, j = state
        bounds = jnp.pad(changes, 1, constant_values=(0, n))
        start, split, stop = bounds[j], bounds[j + 1], bounds[j + 2]
        others = jnp.sort(changes.at[j].set(n))
        scores, merged = stream.scores, cells
        if stream.own_scores is not None:
            scores = stream.refitted(scores, start, stop)[0]
            merged = cells_of(scores + corrections, keys[:1])
        observed = merged._replace(signed=merged.signed[:1], signs=merged.signs[:1])
        path = scan_windows(observed, others, jnp.sum(others < n)).path
        between = (cells.edges[1:-1] > start) & (cells.edges[1:-1] < stop)
        needed = jnp.any(between & (path > found.lowest_threshold))
        moved = changes.at[j].set(_best_row(scores @ stream.basis, start, split, stop, block_size))
        return jnp.where(needed, moved, others), j + needed

    def one_pass(_: Array, changes: Array) -> Array:
        return jax.lax.while_loop(
            lambda state: state[1] < jnp.sum(state[0] < n), polish, (changes, jnp.zeros((), int))
        )[0]

    changes = jax.lax.fori_loop(0, POLISHING_PASSES, one_pass, found.changes)
    return found._replace(changes=changes, n_changes=jnp.sum(changes < n))


def _centred(scores: Array, start: Array, stop: Array) -> Array:
    """Rows start to stop less their mean, and zero elsewhere."""
    inside = (jnp.arange(len(scores)) >= start) & (jnp.arange(len(scores)) < stop)
    return inside[:, None] * (scores - (inside / (stop - start)) @ scores)


def _best_row(scores: Array, start: Array, near: Array, stop: Array, block_size: int) -> Array:
    """The split of rows start to stop with the largest R, at most halfway from ``near`` to an end.

    Closer to an end, a single outlier would attract it.
    """
    n, index = len(scores), jnp.arange(len(scores))
    centred = _centred(scores, start, stop)
    sums = block_sums(centred, block_size)
    root = pseudo_inverse_root(sums.T @ sums, quiet(stop - start, jnp.array(n)))[0]
    running = jnp.cumsum(centred @ root, axis=0)
    share = (index + 1 - start) / (stop - start)
    squares = jnp.square(running - share[:, None] * running[-1]) @ jnp.ones(len(root))
    allowed = (2 * (index + 1) >= start + near) & (2 * (index + 1) <= near + stop)
    return 1 + jnp.argmax(jnp.where(allowed, squares / (share * (1 - share)), -1))
