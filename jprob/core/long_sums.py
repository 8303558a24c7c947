"""Products and sums over a long axis that keep their digits.

XLA adds along an axis one term after another. Over a million equal terms, float32 is then off by
0.2%, so a long axis is cut into runs.
"""

import jax.numpy as jnp
from jax import Array

# Up to this many terms, the worst error is below Sinkhorn's default tolerance.
MAX_PLAIN_LENGTH = 2**15
RUN = 256


def dot(left: Array, right: Array) -> Array:
    """``left @ right``, where at least one of them is a vector."""
    if len(right) <= MAX_PLAIN_LENGTH:
        return left @ right
    if left.ndim == 1:
        return dot_in_runs(left, right)
    return jnp.sum(jnp.einsum("icr,cr->ic", _in_runs(left, 1), _in_runs(right, 0)), axis=1)


def dot_in_runs(vector: Array, array: Array) -> Array:
    """``vector @ array``, in runs at any length: for a value that is a small difference of sums."""
    if len(vector) <= RUN:
        return vector @ array
    return jnp.sum(jnp.einsum("cr,cr...->c...", _in_runs(vector, 0), _in_runs(array, 0)), axis=0)


def column_sums(array: Array) -> Array:
    """The sum over the first axis."""
    if len(array) <= MAX_PLAIN_LENGTH:
        return jnp.sum(array, axis=0)
    return dot_in_runs(jnp.ones(len(array), array.dtype), array)


def _in_runs(array: Array, axis: int) -> Array:
    padding = [(0, -length % RUN if k == axis else 0) for k, length in enumerate(array.shape)]
    return jnp.pad(array, padding).reshape(*array.shape[:axis], -1, RUN, *array.shape[axis + 1 :])
