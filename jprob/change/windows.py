"""Compare neighbouring windows of every dyadic length, given the changes found so far.

The rows are summarised once, in cells. Each later test then costs nothing that grows with n.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jprob.change.signs import WORD, draw_words, signs_at
from jprob.change.whitening import block_sums, in_chunks, pseudo_inverse_root
from jprob.core.blocks import map_blocks
from jprob.core.memory import how_many_fit
from jprob.core.units import power_or_zero

# Signs held at once while the cells are summed.
SIGN_ENTRIES = 2**21
# Window contrasts held at once.
CONTRAST_ENTRIES = 2**19
# Up to this many directions, a written-out sum of squares fuses with what makes them.
MAX_UNROLLED = 32
# A segment's variance this far below the whole stream's is rounding noise, in units of eps².
QUIET_ROUNDINGS = 1e3


class Cells(NamedTuple):
    """Runs of blocks of scores. Resample 0 has every sign positive: it is the data.

    Attributes:
        edges: ``(cells + 1,)``, the row at which each starts, then where the last ends.
        counts: The blocks in each.
        means: ``(cells, d)``, of the block sums.
        grams: ``(cells, d, d)``, of the block sums less their mean.
        signed: ``(resamples, cells, d)``, the signed totals of the block sums less their mean.
        signs: ``(resamples, cells)``, the totals of the signs.
    """

    edges: Array
    counts: Array
    means: Array
    grams: Array
    signed: Array
    signs: Array


class Scan(NamedTuple):
    """The best window at each inner edge, its ends as rows, and each resample's best anywhere."""

    path: Array
    starts: Array
    stops: Array
    null: Array


def summarise(keys: Array, scores: Array, cell_blocks: int, block_size: int) -> Cells:
    """Sum the scores over cells under each key's signs. A last, short block is left out."""
    n_blocks = len(scores) // block_size
    sums = in_chunks(block_sums(scores[: n_blocks * block_size], block_size), cell_blocks)
    present = in_chunks(jnp.ones(n_blocks), cell_blocks)
    counts = present.sum(axis=1)
    means = sums.sum(axis=1) / counts[:, None]
    gaps = (sums - means[:, None]) * present[:, :, None]
    rows = jnp.concatenate([gaps, present[:, :, None]], axis=2)
    words_each = -(-cell_blocks // WORD)

    def signed_totals(keys: Array) -> Array:
        words = draw_words(keys, len(rows) * words_each).reshape(len(rows), words_each, -1)

        def of_cell(words: Array, rows: Array) -> Array:
            signs = signs_at(words, jnp.arange(min(WORD, cell_blocks))).reshape(-1, len(keys))
            return signs[:cell_blocks].T @ rows

        at_once = max(1, SIGN_ENTRIES // (cell_blocks * len(keys)))
        totals = map_blocks(lambda block: jax.vmap(of_cell)(*block), (words, rows), at_once)
        return totals.swapaxes(0, 1)

    batch = how_many_fit(4 * (len(rows) * words_each + cell_blocks), 256)
    totals = jnp.concatenate([rows.sum(axis=1)[None], map_blocks(signed_totals, keys, batch)])
    edges = jnp.minimum(jnp.arange(len(rows) + 1) * cell_blocks, n_blocks) * block_size
    return Cells(edges, counts, means, gaps.mT @ gaps, totals[..., :-1], totals[..., -1])


def quiet(n_blocks: Array, total_blocks: Array) -> Array:
    """The eigenvalue below which a stretch is constant, if all squared scores sum to one."""
    return QUIET_ROUNDINGS * jnp.finfo(jnp.result_type(float)).eps ** 2 * n_blocks / total_blocks


def scan_windows(cells: Cells, changes: Array, n_changes: Array) -> Scan:
    """Test every segment between the sorted ``changes`` at once; their padding is past the end.

    Each segment is centred and whitened on its own, so that a large change hides no small one.
    """
    segment = jnp.sum(changes <= cells.edges[:-1, None], axis=1)
    whole = segment == jnp.sum(changes < cells.edges[1:, None], axis=1)
    segment = jnp.where(whole, segment, -1)
    shifts, roots, ranks = _per_segment(cells, segment, n_changes)
    inner = jnp.einsum("cpq,cqk,cpk->c", cells.grams, roots, roots)
    energy = inner + cells.counts * jnp.sum(jnp.einsum("cp,cpk->ck", shifts, roots) ** 2, axis=1)

    # Windows on either side of each inner edge, cut off at the ends of its segment.
    index, same = jnp.arange(len(segment)), segment[:, None] == segment
    first, last = jnp.argmax(same, axis=1)[1:], jnp.max(same * index, axis=1)[1:] + 1
    usable = (segment[:-1] == segment[1:]) & whole[1:] & (ranks[1:] > 0)
    middle, lengths = index[1:], 2 ** jnp.arange((len(index) - 2).bit_length() + 1)[:, None]
    low = jnp.minimum(jnp.maximum(middle - lengths, first), middle - 1)
    high = jnp.maximum(jnp.minimum(middle + lengths, last), middle + 1)

    def sides(values: Array, low: Array, high: Array) -> tuple[Array, Array]:
        running = jnp.pad(jnp.cumsum(values), (1, 0))
        return running[middle] - running[low], running[high] - running[middle]

    (left, right), (left_energy, right_energy) = (
        sides(v, low, high) for v in (cells.counts, energy)
    )
    # The larger of Welch's and the pooled variance: skewed or sparse scores fool each one alone.
    variance = jnp.maximum(
        left_energy / left**2 + right_energy / right**2,
        (left_energy + right_energy) / (left * right),
    )
    gains = ranks[1:] * power_or_zero(variance, -1)
    # Short windows are many, so each has more to beat (Dümbgen and Spokoiny 2001).
    offsets = jnp.sqrt(ranks[1:]) + jnp.sqrt(2 * jnp.log(jnp.sum(cells.counts) / (left + right)))
    offsets = jnp.where(usable, offsets, jnp.inf)

    windows = low, high, left, right, gains, offsets

    def running_totals(signed: Array, signs: Array) -> Array:
        """``(edges, d, resamples)``. The loop adds whole rows, which suits a CPU."""

        def add(total: Array, cell: Array) -> tuple[Array, Array]:
            return (total + cell,) * 2

        totals = roots.mT @ jnp.moveaxis(signed + signs[..., None] * shifts, 0, 2)
        running = jax.lax.scan(add, jnp.zeros_like(totals[0]), totals)[1]
        return jnp.pad(running, ((1, 0), (0, 0), (0, 0)))

    def at_length(running: Array, window: tuple[Array, ...]) -> Array:
        low, high, left, right, gains, offsets = window
        start, stop = (running.at[edge].get(mode="promise_in_bounds") for edge in (low, high))
        before = (running[1:-1] - start) * (1 / left)[:, None, None]
        after = (stop - running[1:-1]) * (1 / right)[:, None, None]
        gaps = after - before
        if gaps.shape[1] <= MAX_UNROLLED:
            squares = sum((gaps[:, k] ** 2 for k in range(gaps.shape[1])), jnp.zeros(()))
        else:
            squares = jnp.einsum("k,ckb->cb", jnp.ones(gaps.shape[1]), gaps**2)
        return jnp.sqrt(squares * gains[:, None]) - offsets[:, None]

    def largest(batch: tuple[Array, Array]) -> Array:
        running = running_totals(*batch)

        def keep(best: Array, window: tuple[Array, ...]) -> tuple[Array, None]:
            return jnp.maximum(best, at_length(running, window)), None

        nothing = jnp.full((len(middle), len(batch[1])), -jnp.inf, float)
        return jnp.max(jax.lax.scan(keep, nothing, windows)[0], axis=0)

    observed = running_totals(cells.signed[:1], cells.signs[:1])
    values = jax.lax.map(lambda window: at_length(observed, window)[:, 0], windows)
    best, null = (jnp.argmax(values, axis=0), middle - 1), jnp.zeros(0)
    if len(cells.signs) > 1:
        batch = max(16, CONTRAST_ENTRIES // cells.means.size)
        null = map_blocks(largest, (cells.signed[1:], cells.signs[1:]), batch)
    return Scan(values[best], cells.edges[low[best]], cells.edges[high[best]], null)


def _per_segment(cells: Cells, segment: Array, n_changes: Array) -> tuple[Array, ...]:
    """For each cell: its mean less its segment's, and that segment's whitening and rank."""

    def fill(label: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        inside = segment == label
        counts = cells.counts * inside
        shifts = cells.means - counts @ cells.means / jnp.maximum(jnp.sum(counts), 1)
        gram = jnp.tensordot(1.0 * inside, cells.grams, 1) + (shifts.T * counts) @ shifts
        root, rank = pseudo_inverse_root(gram, quiet(jnp.sum(counts), jnp.sum(cells.counts)))
        return (
            jnp.where(inside[:, None], shifts, state[0]),
            jnp.where(inside[:, None, None], root, state[1]),
            jnp.where(inside, rank, state[2]),
        )

    start = tuple(map(jnp.zeros_like, (cells.means, cells.grams, cells.counts)))
    return jax.lax.fori_loop(0, n_changes + 1, fill, start)
