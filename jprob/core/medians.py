"""The default scale of a variable: the median of its non-zero pairwise costs."""

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core.costs import Cost, cost_matrix

# Above this many rows, the median is that of a stratified subset of this size.
MAX_MEDIAN_ROWS = 2048


def median_scale(points: Array, cost: Cost | None = None, *, matrix: Array | None = None) -> Array:
    """The median magnitude of the non-zero costs between different rows, or 1 if there is none.

    It is differentiable. Pass the cost ``matrix`` if it is already at hand.
    """
    if len(points) > MAX_MEDIAN_ROWS:
        matrix = cost_matrix(cost, _stratified(points))
    elif matrix is None:
        matrix = cost_matrix(cost, points)
    if cost is not None:
        matrix = jnp.where(jnp.eye(len(matrix), dtype=bool), 0, jnp.abs(matrix))
    return _median_of_positive(matrix)


def _stratified(points: Array) -> Array:
    """Rows at evenly spaced ranks of distance from the mean, whatever the order and the units."""
    fixed = jax.lax.stop_gradient(points)
    order = jnp.argsort(jnp.sum((fixed - jnp.mean(fixed, axis=0, keepdims=True)) ** 2, axis=1))
    ranks = ((jnp.arange(MAX_MEDIAN_ROWS) + 0.5) * (len(points) / MAX_MEDIAN_ROWS)).astype(int)
    # The farthest row makes sure that a variable that varies has a non-zero distance.
    return points[order[ranks.at[-1].set(len(points) - 1)]]


def _median_of_positive(values: Array) -> Array:
    """Select by counting, one bit at a time: sorting n² numbers is far slower on a CPU."""
    width = 8 * values.dtype.itemsize
    integer = jnp.dtype(f"int{width}")
    # Non-negative floats are ordered as their bits are. The barrier keeps the compiler from
    # recomputing them, with other rounding, for each use.
    fixed = jax.lax.optimization_barrier(jax.lax.stop_gradient(values))
    bits = jax.lax.bitcast_convert_type(fixed, integer)

    def count(where: Array) -> Array:
        # Float sums are the fastest, and exact up to 2**24 entries.
        return jnp.sum(jnp.sum(where.astype(jnp.float32), axis=1))

    n_positive = count(bits > 0)

    def refine(step: Array, lower: Array) -> Array:
        trial = lower | (jnp.ones((), integer) << (width - 2 - step).astype(integer))
        return jnp.where(2 * count(bits >= trial) > n_positive, trial, lower)

    lower = jax.lax.fori_loop(0, width - 1, refine, jnp.zeros((), integer))
    following = jnp.min(jnp.where(bits > lower, bits, jnp.iinfo(integer).max))
    upper = jnp.where(2 * count(bits > lower) == n_positive, following, lower)

    def entry(wanted: Array) -> Array:
        # The mean over ties gives the derivative, and the bits give the exact value.
        mean = jnp.sum(jnp.where(bits == wanted, values - fixed, 0)) / jnp.maximum(
            count(bits == wanted), 1
        )
        return jax.lax.bitcast_convert_type(wanted, values.dtype) + (
            mean - jax.lax.stop_gradient(mean)
        )

    return jnp.where(n_positive > 0, entry(lower) / 2 + entry(upper) / 2, 1)
