"""HSIC and dCov of permuted pairs; what a permutation leaves unchanged is done once."""

import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array

from jprob.dependence.gram import Gram, centred_rows
from jprob.resampling.engine import Statistics
from jprob.resampling.one_by_one import in_turns

# Sums of n² rounded products differ by up to this many ulps when only their order changes.
ROUNDING_ULPS = 16
# A symmetric matrix is read in this many strips of its lower triangle.
N_STRIPS = 4
# Matrix entries gathered per turn, over several permutations: about what a cache holds.
GATHER_ENTRIES = 2**22


def covariance_statistics(grams: Sequence[tuple[Gram, Gram]]) -> Statistics:
    """HSIC or squared distance covariance, once for each pair of matrices."""
    n = len(grams[0][0].points)
    left, right = (
        jnp.stack([centred_rows(gram)(jnp.arange(n)) for gram in side])
        for side in zip(*grams, strict=True)
    )
    sizes = [jnp.sqrt(jax.lax.stop_gradient(jnp.mean(m**2, axis=(1, 2)))) for m in (left, right)]
    errors = ROUNDING_ULPS * jnp.finfo(left.dtype).eps * sizes[0] * sizes[1]
    weights = left * ((2 * jnp.tri(n, k=-1) + jnp.eye(n)) / n**2)[None]
    edges = sorted({n * strip // N_STRIPS for strip in range(N_STRIPS + 1)})

    def one(weights: Array, matrix: Array, order: Array) -> Array:
        total = jnp.zeros(())
        for start, stop in itertools.pairwise(edges):
            strip = _take(_take(matrix, order[start:stop], axis=0), order[:stop], axis=1)
            total += jnp.sum(jnp.sum(weights[start:stop, :stop] * strip, axis=1))
        return total

    def evaluate(orders: Array) -> tuple[Array, Array]:
        def of_matrices(pair: tuple[Array, Array]) -> Array:
            return in_turns(lambda order: one(*pair, order), orders, GATHER_ENTRIES, 1)

        return jax.lax.map(of_matrices, (weights, right)).T, errors[None, :]

    return Statistics(evaluate, len(grams), n)


def _take(matrix: Array, numbers: Array, *, axis: int) -> Array:
    index = (slice(None),) * axis + (numbers,)
    return matrix.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
