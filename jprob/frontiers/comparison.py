"""The result of comparing samples, and the kernel that bins them and fills it in."""

import dataclasses
import itertools
import statistics
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jprob.core import checks
from jprob.core.blocks import map_blocks
from jprob.core.kernel import kernel
from jprob.core.memory import how_many_fit
from jprob.core.options import as_fraction
from jprob.core.results import Result, static_field
from jprob.core.shares import exact_share
from jprob.core.status import Check, Status
from jprob.frontiers.features import Features
from jprob.frontiers.frontier import area_under, integral, mixture_grid
from jprob.frontiers.histograms import floored_log
from jprob.frontiers.kmeans import kmeans
from jprob.frontiers.noise import count, resampled_counts, sampling_variance
from jprob.frontiers.smoothing import added_count_check, smoothed

# A permutation within this many roundings of the observed value ties with it.
TIE_ROUNDINGS = 100
# Terms of resampled frontiers that are held at once.
TERM_BLOCK = 2**20


class SampleComparison(Result):
    """How far samples are from a reference. With several models, the fields down to ``q`` have
    one row per model.

    Attributes:
        frontier_integral: From 0, for equal histograms, to 1, for disjoint ones.
        stderr: Its standard deviation over new samples and new keys.
        null_frontier_integral: Its mean for two samples of one law, at these sizes.
        pvalue: The permutation p-value of "the two samples share one law".
        mauve: The MAUVE score, from 1 for equal histograms down to about 0.
        mauve_stderr: Its standard deviation over new samples and new keys.
        null_mauve: Its mean for two samples of one law, at these sizes.
        null_distribution: The frontier integral under each permutation.
        frontier: Rows (KL(p|r), KL(q|r)) at MAUVE's mixture weights, from 1e-6 to 1 - 1e-6.
        q: The model's smoothed histogram.
        p: The reference's smoothed histogram.
        inertia: The sum of squared distances to the bins' centres, after PCA if there is any.
        rank: The number of columns or principal components that were clustered.
        n_iter: Lloyd iterations of the best start.
        labels: The bin of each row of ``x``, then of each model, if ``return_labels`` was set.
        names: The models' names, if ``y`` was a collection.
    """

    frontier_integral: Array
    stderr: Array
    null_frontier_integral: Array
    pvalue: Array
    mauve: Array
    mauve_stderr: Array
    null_mauve: Array
    null_distribution: Array = dataclasses.field(repr=False)
    frontier: Array
    q: Array
    p: Array
    inertia: Array = dataclasses.field(repr=False)
    rank: Array = dataclasses.field(repr=False)
    n_iter: Array = dataclasses.field(repr=False)
    labels: Array | None
    names: tuple[str, ...] | None = static_field()

    def confidence_interval(self, confidence_level: float = 0.95) -> tuple[Array, Array]:
        """A normal interval for the mean of ``frontier_integral`` at these sizes and bins."""
        level = as_fraction("confidence_level", confidence_level)
        margin = statistics.NormalDist().inv_cdf((1 + level) / 2) * self.stderr
        value = self.frontier_integral
        return jnp.maximum(value - margin, 0), jnp.minimum(value + margin, 1)


class Plan(NamedTuple):
    """The options of a comparison that are fixed at compile time."""

    sizes: tuple[int, ...]
    names: tuple[str, ...] | None
    n_columns: int | None
    n_bins: int
    rule: str
    n_points: int
    n_init: int
    max_iter: int
    n_resamples: int
    return_labels: bool


@kernel("compare_samples", static=("plan",))
def binned_comparison(
    key: Array, features: Features, added: Array, scaling: Array, tol: Array, *, plan: Plan
) -> tuple[SampleComparison, list[Check]]:
    """The second stage of a comparison: cluster, count, summarise and resample."""
    cluster_key, noise_key = jax.random.split(key)
    points, k = features.points, plan.n_bins
    if features.axes is not None:
        points = points @ features.axes[:, : plan.n_columns]
    best, trials = kmeans(
        cluster_key,
        jax.lax.stop_gradient(points),
        k,
        n_init=plan.n_init,
        tol=tol,
        max_iter=plan.max_iter,
    )
    # Row 0 is the final partition. The spread of the others is the clustering noise.
    partitions = jnp.concatenate([best.labels[None], trials])
    # Smoothing must not give mass to bins that exist only because k exceeds the distinct rows.
    occupied = jax.vmap(lambda labels: count(labels, k) > 0)(partitions)
    x_labels, y_labels = _by_sample(partitions, plan.sizes, k)

    def compare(labels: Array) -> dict[str, Array]:
        return _summaries(noise_key, x_labels, labels, occupied, added, scaling, plan)

    if plan.names is None:
        fields = compare(y_labels[0])
    else:
        fields = jax.lax.map(compare, y_labels)
        fields["p"] = fields["p"][0]
    result = SampleComparison(
        **fields,
        inertia=jnp.square(jnp.sqrt(best.inertia) * features.unit),
        rank=features.rank,
        n_iter=best.n_iter,
        labels=best.labels if plan.return_labels else None,
        names=plan.names,
    )
    unfinished = f"k-means had not settled after max_iter={plan.max_iter} steps. Raise it, or tol."
    return result, [
        Check(features.rank < 0, Status.BAD_INPUT, "the features were refused."),
        added_count_check(added),
        *checks.positive(scaling=scaling, tol=tol),
        Check(~(best.gain <= tol), Status.NOT_CONVERGED, unfinished),
    ]


def _summaries(
    key: Array,
    x_labels: Array,
    y_labels: Array,
    occupied: Array,
    added: Array,
    scaling: Array,
    plan: Plan,
) -> dict[str, Array]:
    """One model's fields of the result. The arrays have one row per partition."""
    k, n_partitions = plan.n_bins, len(occupied)
    observed = jnp.stack([jax.vmap(count, (0, None))(side, k) for side in (x_labels, y_labels)], 1)
    resampled = resampled_counts(
        key, x_labels[0], y_labels[0], n_bins=k, n_resamples=plan.n_resamples
    )
    # All the tables go through one call, which then compiles once.
    tables = jnp.concatenate([observed, resampled.reshape(-1, 2, k)]).astype(scaling.dtype)
    partition = np.pad(np.arange(n_partitions), (0, len(tables) - n_partitions))

    def describe(table: tuple[Array, Array]) -> tuple[Array, Array, Array]:
        counts, present = table
        histograms = jax.vmap(smoothed, (0, None, None, None))(counts, plan.rule, added, present)
        frontier = _plain_frontier(histograms, plan.n_points)
        return (
            jnp.stack([integral(*histograms), area_under(frontier, scaling)]),
            frontier,
            histograms,
        )

    block = how_many_fit(8 * plan.n_points * k, max(1, TERM_BLOCK // (plan.n_points * k)))
    values, frontiers, histograms = map_blocks(
        jax.vmap(describe), (tables, occupied[partition]), block
    )
    null, plus, minus = values[n_partitions:].reshape(3, -1, 2)
    clustering_variance = jnp.var(values[1:n_partitions], axis=0, ddof=1)
    stderr, null_mean = jnp.sqrt(sampling_variance(plus, minus) + clustering_variance), null.mean(0)
    reached = null[:, 0] >= values[0, 0] * (1 - TIE_ROUNDINGS * jnp.finfo(null.dtype).eps)
    return {
        "frontier_integral": values[0, 0],
        "stderr": stderr[0],
        "null_frontier_integral": null_mean[0],
        "pvalue": exact_share(1 + jnp.sum(reached), 1 + len(null)),
        "mauve": values[0, 1],
        "mauve_stderr": stderr[1],
        "null_mauve": null_mean[1],
        "null_distribution": null[:, 0],
        "frontier": frontiers[0],
        "q": histograms[0, 1],
        "p": histograms[0, 0],
    }


def _plain_frontier(histograms: Array, n_points: int) -> Array:
    """The frontier by one logarithm per term, which matters over hundreds of resamples.

    Its error, about 1e-6 in float32, is far below that of counting.
    """
    (p, q), (weights, rests) = histograms, mixture_grid(n_points)
    log_mixtures = floored_log(weights[:, None] * p + rests[:, None] * q)
    own = jnp.sum(histograms * floored_log(histograms), axis=1)
    return jnp.maximum(own - log_mixtures @ histograms.T, 0)


def _by_sample(partitions: Array, sizes: tuple[int, ...], padding: int) -> tuple[Array, Array]:
    """The reference's labels, and the models' padded to one length so that they compile once."""
    first, *models = jnp.split(partitions, list(itertools.accumulate(sizes[:-1])), axis=1)
    padded = [
        jnp.pad(labels, ((0, 0), (0, max(sizes[1:]) - labels.shape[1])), constant_values=padding)
        for labels in models
    ]
    return first, jnp.stack(padded)
