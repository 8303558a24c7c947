"""The covariance Ω of a sum of scores: independent, clustered or in time order."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core.blocks import scan_blocks
from jprob.core.memory import require_fit
from jprob.core.status import Check, Status
from jprob.core.units import ratio
from jprob.estimation.design import Design
from jprob.estimation.linear import gram
from jprob.estimation.objective import Objective


class Terms(NamedTuple):
    """The unweighted scores ``size[i] * direction[i]`` of a block, and anything else per row."""

    size: Array
    direction: Array
    extras: Any = None


# Takes a block of examples and the index of its rows.
BlockScores = Callable[[Objective, Any], Terms]


class Meat(NamedTuple):
    """An estimate of the covariance of the summed scores.

    Attributes:
        omega: The estimate Ω, a sum of independent terms u u'.
        concentration: Σ|u|⁴ / (Σ|u|²)², which tells how noisy Ω is.
        n_terms: The number of those terms.
        df: The degrees of freedom of t intervals; infinite for normal ones.
    """

    omega: Array
    concentration: Array
    n_terms: Array
    df: Array


def meat_of(objective: Objective, design: Design, scores: BlockScores) -> tuple[Meat, list[Check]]:
    """Accumulate Ω over blocks of examples, as the design says."""
    if design.kind == "cluster":
        return _clustered(objective, design, scores)
    if design.kind == "hac":
        return _newey_west(objective, design, scores), []
    omega, norms, _ = independent_sum(objective, design, scores)
    return independent_meat(omega, norms, design.counts(objective.n)), []


def independent_sum(
    objective: Objective, design: Design, scores: BlockScores
) -> tuple[Array, Array, Any]:
    """Ω for independent rows, the squared length of each row's term, and the scores' extras."""
    importance = design.importance(objective.n)

    def of_block(block: Objective, rows: Any) -> tuple[tuple[Array, Any], Array]:
        size, direction, extras = scores(block, rows)
        norms = (importance[rows] * size) ** 2 * jnp.sum(direction**2, axis=1)
        return (norms, extras), gram(direction, block.row_weights * importance[rows] * size**2)

    (norms, extras), omega = objective.scan(of_block, objective.matrix_block_size())
    return omega, norms, extras


def independent_meat(omega: Array, norms: Array, counts: Array) -> Meat:
    concentration = counts @ ratio(norms, jnp.trace(omega)) ** 2
    return Meat(omega, concentration, jnp.sum(counts), jnp.array(jnp.inf))


def _clustered(
    objective: Objective, design: Design, scores: BlockScores
) -> tuple[Meat, list[Check]]:
    """Liang and Zeger's estimate, with the usual factor G/(G - 1) · (n - 1)/(n - d)."""
    labels = jnp.asarray(design.clusters)

    def of_block(block: Objective, rows: Any) -> Array:
        size, direction, _ = scores(block, rows)
        require_fit("the cluster sums", 2 * design.n_clusters * direction.shape[1], "Use fewer")
        weighted = (block.row_weights * size)[:, None] * direction
        return jax.ops.segment_sum(weighted, labels[rows], design.n_clusters)

    # Each block touches every cluster's sum, so the blocks are as large as memory allows.
    sums = objective.sum_over_blocks(of_block, objective.block_size(extra=objective.d))
    counts = design.counts(objective.n)
    groups = jnp.sum(jax.ops.segment_sum(counts, labels, design.n_clusters) > 0, dtype=sums.dtype)
    n, omega = jnp.sum(counts), sums.T @ sums
    factor = groups / (groups - 1) * jnp.where(n > objective.d, ratio(n - 1, n - objective.d), 1)
    concentration = jnp.sum(ratio(jnp.sum(sums**2, axis=1), jnp.trace(omega)) ** 2)
    return Meat(factor * omega, concentration, groups, groups - 1), [
        Check(labels < 0, Status.BAD_INPUT, "clusters contains NaN."),
        Check(groups < 2, Status.BAD_INPUT, "clusters must have at least two different labels."),
    ]


def _newey_west(objective: Objective, design: Design, scores: BlockScores) -> Meat:
    """Bartlett's kernel, written as the sum of u u' over moving sums u of lags + 1 scores."""
    n, lags = objective.n, design.lags

    def of_windows(ends: Array, present: Array) -> tuple[Array, Array]:
        times = ends[0] + jnp.arange(-lags, len(ends))
        rows = jnp.clip(times, 0, n - 1)
        block = objective.take(rows)
        size, direction, _ = scores(block, rows)
        weighted = (block.row_weights * size * (times == rows))[:, None] * direction
        sums = jax.lax.reduce_window(weighted, 0.0, jax.lax.add, (lags + 1, 1), (1, 1), "VALID")
        sums *= present[:, None] * (lags + 1) ** -0.5
        return jnp.sum(sums**2, axis=1), sums.T @ sums

    size = objective.block_size(extra=objective.d) + lags
    norms, omega = scan_blocks(of_windows, jnp.arange(n + lags), size)
    # Neighbouring windows overlap, so there are fewer independent terms than rows.
    overlap = 1 + lags * (2 * lags + 1) / (3 * (lags + 1))
    concentration = overlap * jnp.sum(ratio(norms, jnp.trace(omega)) ** 2)
    return Meat(omega, concentration, jnp.sum(design.counts(n)) / overlap, jnp.array(jnp.inf))
