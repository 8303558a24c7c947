"""The one permutation engine: draw in batches, pool several statistics, count with a tolerance."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core.memory import how_many_fit
from jprob.core.results import Result
from jprob.core.status import Check, Status

DEFAULT_RESAMPLES = 999
# Indices drawn at once. Larger batches leave the cache and gain nothing.
MAX_BATCH_ENTRIES = 2**20


class PermutationTestResult(Result):
    """The outcome of a permutation test.

    Attributes:
        statistic: The observed statistic. If several are pooled, it is the largest after each is
            standardised by its mean and deviation over the observed and permuted data.
        pvalue: One plus the number of resamples at least as large, over one plus their number.
        null_distribution: The statistic of each resample.
    """

    statistic: Array
    pvalue: Array
    null_distribution: Array


class Statistics(NamedTuple):
    """Statistics of permuted data, with all that a permutation leaves unchanged done already.

    Attributes:
        evaluate: Maps ``(batch, n)`` permutations to ``(batch, k)`` statistics, large under the
            alternative, and to their rounding and solver errors, which broadcast to that shape.
            A statistic that could not be computed is NaN.
        floats_each: The working memory that ``evaluate`` needs per permutation.
    """

    evaluate: Callable[[Array], tuple[Array, Array]]
    floats_each: float


def permutation_test(
    key: Array, statistics: Statistics, n: int, n_resamples: int, *, undefined: Check | None = None
) -> tuple[PermutationTestResult, list[Check]]:
    """Inside a kernel: test with random permutations of ``n`` items.

    The observed data is permutation zero, and goes through the same code as the rest. Each
    permutation depends on the key and its own number alone, so not on the memory budget.
    ``undefined`` gives the status and the message for a NaN statistic.
    """
    total = n_resamples + 1
    most = how_many_fit(statistics.floats_each + 3 * n, min(total, max(MAX_BATCH_ENTRIES // n, 1)))
    n_batches = -(-total // most)
    numbers = jnp.arange(n_batches * -(-total // n_batches)).reshape(n_batches, -1)

    def on_batch(numbers: Array) -> tuple[Array, Array]:
        values, errors = statistics.evaluate(_permutations(key, numbers, n))
        return values, jnp.broadcast_to(errors, values.shape)

    batches = jax.lax.map(on_batch, numbers) if n_batches > 1 else on_batch(numbers[0])
    values, errors = (part.reshape(numbers.size, -1)[:total] for part in batches)
    pooled, raised = _pool(values, jax.lax.stop_gradient(errors))
    pvalue = (1 + jnp.sum(raised[1:] >= pooled[0])) / total
    result = PermutationTestResult(
        statistic=pooled[0], pvalue=pvalue.astype(values.dtype), null_distribution=pooled[1:]
    )
    # NaN compares false with everything, and would pass for the smallest p-value.
    undefined = undefined or Check(
        True, Status.BAD_INPUT, "the statistic is NaN or infinite on the data or on a resample."
    )
    return result, [Check(~jnp.isfinite(values), undefined.status, undefined.message)]


def _pool(values: Array, errors: Array) -> tuple[Array, Array]:
    """Each resample's statistic, and the largest that it could be but for the errors."""
    raised = values + errors + errors[:1]
    if values.shape[1] == 1:
        return values[:, 0], raised[:, 0]
    mean = jnp.mean(values, axis=0, keepdims=True)
    variance = jnp.mean((values - mean) ** 2, axis=0, keepdims=True)
    # A statistic that varies by no more than its error says nothing.
    varies = variance > jnp.mean(errors, axis=0, keepdims=True) ** 2
    weight = jnp.where(varies, jax.lax.rsqrt(jnp.where(varies, variance, 1)), 0)
    floor = jnp.where(varies | ~jnp.any(varies), 0, -jnp.inf)
    pooled, highest = (jnp.max((v - mean) * weight + floor, axis=1) for v in (values, raised))
    return pooled, highest


def _permutations(key: Array, numbers: Array, n: int) -> Array:
    """Fisher-Yates shuffles, one step of all at a time: on a CPU, sorting is far slower."""
    bits = jax.vmap(
        lambda number: jax.random.bits(jax.random.fold_in(key, number), (n,), jnp.uint32),
        out_axes=1,
    )(numbers)
    positions = jnp.arange(n, dtype=jnp.int32)
    partners = (bits % (positions[:, None] + 1).astype(jnp.uint32)).astype(jnp.int32)
    partners = jnp.where(numbers[None, :] == 0, positions[:, None], partners)
    lanes = jnp.arange(len(numbers))

    def insert(table: Array, step: tuple[Array, Array]) -> tuple[Array, None]:
        position, partner = step
        table = table.at[position].set(table.at[partner, lanes].get(mode="promise_in_bounds"))
        return table.at[partner, lanes].set(
            position, mode="promise_in_bounds", unique_indices=True
        ), None

    return jax.lax.scan(insert, jnp.zeros_like(partners), (positions, partners))[0].T
