"""Pool several statistics into one: standardise each, and take the largest."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core.units import unit_of


class Pooling(NamedTuple):
    """Statistic ``j`` counts as ``(value - mean[j]) * weight[j]``, if ``counts[j]``."""

    mean: Array
    weight: Array
    counts: Array

    @classmethod
    def of(cls, values: Array, errors: Array) -> Self:
        """From ``(resamples, k)`` values, symmetrically in the rows; a lone one is unchanged."""
        if values.shape[1] == 1:
            zero = jnp.zeros((1, 1), values.dtype)
            return cls(zero, zero + 1, zero == 0)
        mean = jnp.mean(values, axis=0, keepdims=True)
        unit = jax.vmap(unit_of, in_axes=1)(values)[None, :]
        variance = jnp.mean(((values - mean) / unit) ** 2, axis=0, keepdims=True)
        # A statistic that varies by no more than its error says nothing.
        varies = variance > jnp.mean(errors / unit, axis=0, keepdims=True) ** 2
        weight = jax.lax.rsqrt(jnp.where(varies, variance, 1)) / unit
        return cls(mean, weight, varies | ~jnp.any(varies))

    def apply(self, values: Array, errors: Array) -> tuple[Array, Array]:
        """Each row's statistic, and the most it could be but for its errors and the first row's."""

        def pooled(values: Array) -> Array:
            standardised = (values - self.mean) * self.weight
            # A row that is not yet computed, or could not be, stays NaN.
            largest = jnp.max(jnp.where(self.counts, standardised, -jnp.inf), axis=1)
            return jnp.where(jnp.any(jnp.isnan(standardised), axis=1), jnp.nan, largest)

        return pooled(values), pooled(values + errors + errors[:1])
