"""The observed path and its sign-flip bootstrap, normalised by the scores' outer product.

With signs e, the sum before a split, less its share of the total, is a bridge
``b_τ = Σ_{i≤τ} (e_i g_i - μ)``, where μ is the mean of ``e_i g_i``. The bootstrap walks along it 32
rows at a time for a batch of resamples, so that all the work is small matrix products.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jprob.change.signs import WORD, draw_words, signs_at
from jprob.change.statistics import Scales, combined, screened_forms
from jprob.change.whitening import Whitened, in_chunks
from jprob.core.blocks import map_blocks
from jprob.core.memory import how_many_fit

# Partial sums held at once in the bootstrap, which is fastest when they stay in the cache.
CHUNK_ENTRIES = 2**17
MIN_BATCH, MAX_BATCH = 64, 512
OBSERVED_ROWS = 2**14


def observed_forms(scores: Whitened, splits: range, n_sizes: int) -> list[Array]:
    """R(τ, all) and each R(τ, J_p) at every split."""
    n = len(scores.unit)
    tau = jnp.arange(splits.start, splits.stop, dtype=float)[:, None]

    def standardised_bridge(rows: Array) -> Array:
        sums = jnp.cumsum(rows, axis=0)
        bridge = sums[splits.start - 1 : splits.stop - 1] - tau / n * sums[-1]
        return bridge * n * jax.lax.rsqrt(tau * (n - tau))

    subsets = map_blocks(
        lambda z: screened_forms(z.T, scores.correlation, n_sizes),
        standardised_bridge(scores.unit),
        OBSERVED_ROWS,
    )
    return [jnp.sum(standardised_bridge(scores.white) ** 2, axis=1), *subsets]


def null_distribution(
    keys: Array, scores: Whitened, scales: Scales, splits: range, block_size: int
) -> Array:
    """The statistic under one draw of signs per key, constant within blocks, screening redone."""
    scores, scales = jax.lax.stop_gradient((scores, scales))
    (n, width), n_sizes = scores.unit.shape, len(scales.used) - 1
    rank_cap = scores.white.shape[1]
    rows = jnp.concatenate([scores.white, scores.unit], axis=1) if n_sizes else scores.white
    chunks = in_chunks(rows, WORD)
    first, stop = (splits.start - 1) // WORD, (splits.stop - 2) // WORD + 1
    n_words = -(-len(chunks) // block_size)

    def batch(keys: Array) -> Array:
        words = draw_words(keys, n_words)

        def signs(c: Array) -> Array:
            return signs_at(words[c // block_size], (c * WORD + jnp.arange(WORD)) // block_size)

        def add(c: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
            total = sums[0] + chunks[c].T @ signs(c)
            return total, jnp.where(c < first, total, sums[1])

        zeros = jnp.zeros((rows.shape[1], len(keys)))
        total, skipped = jax.lax.fori_loop(0, len(chunks), add, (zeros, zeros))
        drift = total / n

        def advance(c: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            (bridge, best), g, e = state, chunks[c], signs(c)
            forms = [_squared_norms(g[:, :rank_cap], e, bridge[:rank_cap], drift[:rank_cap])]
            if n_sizes:
                z = _partial_sums(g[:, rank_cap:], e, bridge[rank_cap:], drift[rank_cap:])
                forms += screened_forms(z, scores.correlation, n_sizes)
            tau = (c * WORD + 1 + jnp.arange(WORD))[:, None]
            inside = (tau >= splits.start) & (tau < splits.stop)
            weight = jnp.where(inside, 1 / (tau / n * ((n - tau) / n)), 0)
            best = jnp.maximum(best, combined([form * weight for form in forms], scales))
            return bridge + g.T @ e - WORD * drift, best

        start = skipped - first * WORD * drift, jnp.full((WORD, len(keys)), -jnp.inf, float)
        return jnp.max(jax.lax.fori_loop(first, stop, advance, start)[1], axis=0)

    cached = np.clip(CHUNK_ENTRIES // (WORD * (width if n_sizes else 8)), MIN_BATCH, MAX_BATCH)
    return map_blocks(batch, keys, how_many_fit(4 * (n_words + WORD * width), int(cached)))


def _partial_sums(g: Array, e: Array, start: Array, drift: Array) -> Array:
    """The bridge at each row of a chunk, shaped ``(components, rows, resamples)``."""
    lower = np.tri(WORD, dtype=g.dtype)
    sums = ((g.T[:, None, :] * lower).reshape(-1, WORD) @ e).reshape(-1, *e.shape)
    return sums + start[:, None, :] - lower.sum(axis=1)[:, None] * drift[:, None, :]


def _squared_norms(g: Array, e: Array, start: Array, drift: Array) -> Array:
    """The squared norms of :func:`_partial_sums`, expanded so that it is never formed."""
    lower = np.tri(WORD, dtype=g.dtype)
    t = lower.sum(axis=1)[:, None]
    pairs = (g @ g.T) * (lower + np.tri(WORD, k=-1, dtype=g.dtype))
    own = lower @ (e * (pairs @ e + 2 * g @ start))
    along_drift = lower @ (e * (g @ drift))
    ones = jnp.ones(len(start))
    fixed = ones @ start**2 + t * (t * (ones @ drift**2) - 2 * (ones @ (start * drift)))
    return jnp.maximum(fixed + own - 2 * t * along_drift, 0)
