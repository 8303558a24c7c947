"""The quotient of two counts, such as a permutation p-value."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def exact_share(count: ArrayLike, total: ArrayLike) -> Array:
    """Correctly rounded, so that 50/1000 is not above 0.05 and 1000/1000 is 1.

    The compiler would multiply by the rounded reciprocal of a divisor that is constant, or shared
    by the lanes of a ``vmap``. So the divisor is made to depend on the count.
    """
    count = jnp.asarray(count, float)
    return count / (jnp.asarray(total, float) + 0 * count)
