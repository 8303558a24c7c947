"""The one permutation engine: draw in batches, pool several statistics, count with a tolerance."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core import checks
from jprob.core.memory import how_many_fit
from jprob.core.options import as_count
from jprob.core.results import Result
from jprob.core.shares import exact_share
from jprob.core.status import Check, Status
from jprob.resampling.draws import shuffles
from jprob.resampling.pooling import Pooling

DEFAULT_RESAMPLES = 999
# Above this many rows, the kernel and distance statistics permute bins of rows by default.
MAX_UNBINNED_ROWS = 2000
# Indices drawn at once. Larger batches leave the cache and gain nothing.
MAX_BATCH_ENTRIES = 2**20
# A test that may stop early looks at its count after this many resamples.
SEQUENTIAL_BATCH = 16
# Such a test learns how to standardise its statistics from this many resamples of their own.
N_PILOT = 32


class PermutationTestResult(Result):
    """The outcome of a permutation test.

    Attributes:
        statistic: The observed statistic. If several are pooled, it is the largest after each is
            standardised by its mean and deviation under permutation.
        pvalue: One plus the number of resamples at least as large, over one plus their number.
            After an early stop, it is ``stop_after`` over ``n_resamples``.
        null_distribution: The statistic of each resample; NaN for those after an early stop.
        n_resamples: The number of resamples used.
    """

    statistic: Array
    pvalue: Array
    null_distribution: Array
    n_resamples: Array


class Statistics(NamedTuple):
    """Statistics of permuted data, with all that a permutation leaves unchanged done already.

    Attributes:
        evaluate: Maps a batch of rearrangements to ``(batch, k)`` statistics, large under the
            alternative, and to their rounding and solver errors, which broadcast to that shape.
            A statistic that could not be computed is NaN.
        floats_each: The working memory that ``evaluate`` needs per rearrangement.
        n_items: How many things are rearranged.
        draw: Makes the rearrangements; see `jprob.resampling.draws`.
        units: Factors that take a single statistic to the data's units. Pooled ones have none.
        undefined: The status and the message for a statistic that is not finite.
    """

    evaluate: Callable[[Array], tuple[Array, Array]]
    floats_each: float
    n_items: int
    draw: Callable[[Array, Array], Array] = shuffles
    units: tuple[Array, ...] = ()
    undefined: tuple[Status, str] = (
        Status.BAD_INPUT,
        "the statistic is NaN or infinite on the data or on a resample.",
    )


class Effort(NamedTuple):
    """The static options that both tests share."""

    n_resamples: int
    stop_after: int | None
    n_bins: int | None


def as_effort(n_resamples: Any, stop_after: Any, n_bins: Any) -> Effort:
    """Intake for those options."""
    return Effort(
        as_count("n_resamples", n_resamples),
        None if stop_after is None else as_count("stop_after", stop_after),
        None if n_bins is None else as_count("n_bins", n_bins, minimum=8),
    )


def permutation_test(
    key: Array, statistics: Statistics, effort: Effort
) -> tuple[PermutationTestResult, list[Check]]:
    """Inside a kernel: compare the observed statistic with those of random rearrangements.

    The observed data is rearrangement zero, and goes through the same code as the rest. Each one
    depends on the key and its own number alone, so not on the memory budget or on early stopping.
    """
    n, total = statistics.n_items, effort.n_resamples + 1
    most = how_many_fit(statistics.floats_each + 3 * n, max(MAX_BATCH_ENTRIES // n, 1))
    evaluate = functools.partial(_evaluate, key, statistics)
    if effort.stop_after is None:
        values, errors = _evaluate_all(evaluate, total, most)
        pooling = Pooling.of(values, errors)
    else:
        size = min(most, SEQUENTIAL_BATCH)
        values, errors, pooling = _evaluate_until(evaluate, total, size, effort.stop_after)
    result = _count(*pooling.apply(values, errors), effort.stop_after)
    used = jnp.arange(total) <= result.n_resamples
    # NaN compares false with everything, and would pass for the smallest p-value.
    broken = jnp.any(~jnp.isfinite(values) & used[:, None]) | ~jnp.isfinite(result.statistic)
    if values.shape[1] == 1:
        result = functools.reduce(_in_unit, statistics.units, result)
    return result, [Check(broken, *statistics.undefined), checks.in_range(result.statistic)]


_Evaluate = Callable[[Array], tuple[Array, Array]]


def _evaluate(key: Array, statistics: Statistics, numbers: Array) -> tuple[Array, Array]:
    def bits(number: Array) -> Array:
        return jax.random.bits(jax.random.fold_in(key, number), (statistics.n_items,), jnp.uint32)

    arrangements = statistics.draw(jax.vmap(bits, out_axes=1)(numbers), numbers == 0)
    values, errors = statistics.evaluate(arrangements)
    return values, jnp.broadcast_to(jax.lax.stop_gradient(errors), values.shape)


def _evaluate_all(evaluate: _Evaluate, total: int, most: int) -> tuple[Array, Array]:
    n_batches = -(-total // most)
    if n_batches == 1:
        return evaluate(jnp.arange(total))
    numbers = jnp.arange(n_batches * -(-total // n_batches)).reshape(n_batches, -1)
    values, errors = jax.lax.map(jax.checkpoint(evaluate, prevent_cse=False), numbers)
    return values.reshape(numbers.size, -1)[:total], errors.reshape(numbers.size, -1)[:total]


def _evaluate_until(
    evaluate: _Evaluate, total: int, size: int, stop_after: int
) -> tuple[Array, Array, Pooling]:
    """Stop once enough resamples are as large as the data (Besag and Clifford, 1991).

    Resamples that set the pooling would no longer be exchangeable with the data, so the pilot has
    its own, under negative numbers.
    """
    shape = jax.eval_shape(evaluate, jnp.arange(size))[0]
    n_pilot = N_PILOT if shape.shape[1] > 1 else 0
    blank = jnp.full((-(-(n_pilot + total) // size) * size, shape.shape[1]), jnp.nan, shape.dtype)

    def split(values: Array, errors: Array) -> tuple[Array, Array, Pooling]:
        own = slice(n_pilot, n_pilot + total)
        return values[own], errors[own], Pooling.of(values[:n_pilot], errors[:n_pilot])

    def unfinished(state: tuple[Array, tuple[Array, Array]]) -> Array:
        done, found = state
        values, errors, pooling = split(*found)
        pooled, raised = pooling.apply(values, errors)
        broken = ~jnp.isfinite(found[0]) & (jnp.arange(len(blank)) < done)[:, None]
        wanting = jnp.sum(raised[1:] >= pooled[0]) < stop_after
        return (done < n_pilot + total) & wanting & ~jnp.any(broken)

    def advance(state: tuple[Array, Any]) -> tuple[Array, Any]:
        done, found = state
        batch = evaluate(done - n_pilot + jnp.arange(size))
        write = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=done, axis=0)
        return done + size, jax.tree.map(write, found, batch)

    return split(*jax.lax.while_loop(unfinished, advance, (jnp.array(0), (blank, blank)))[1])


def _count(pooled: Array, raised: Array, stop_after: int | None) -> PermutationTestResult:
    null, as_large = pooled[1:], raised[1:] >= pooled[0]
    used = jnp.array(len(null))
    numerator, denominator = 1 + jnp.sum(as_large), 1 + used
    if stop_after is not None:
        stopped = numerator > stop_after
        used = jnp.where(stopped, 1 + jnp.argmax(jnp.cumsum(as_large) >= stop_after), used)
        numerator = jnp.where(stopped, stop_after, numerator)
        denominator = jnp.where(stopped, used, denominator)
        null = jnp.where(jnp.arange(len(null)) < used, null, jnp.nan)
    return PermutationTestResult(
        statistic=pooled[0],
        pvalue=exact_share(numerator, denominator),
        null_distribution=null,
        n_resamples=jnp.asarray(used, jnp.int32),
    )


def _in_unit(result: PermutationTestResult, unit: Array) -> PermutationTestResult:
    return dataclasses.replace(
        result,
        statistic=result.statistic * unit,
        null_distribution=result.null_distribution * unit,
    )
