"""Subtract an origin from data in its own dtype, before rounding can erase its differences."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

# Enough rows for their median to lie in the bulk of the data.
CENTRE_SAMPLE = 64
# Traced integers are split at this number into two parts that a float32 holds exactly.
INTEGER_SPLIT = 2**16


def is_wide_integer(array: Array | NDArray[Any]) -> bool:
    """Whether the dtype has integers that a float32 cannot hold."""
    return array.dtype.kind in "iu" and array.dtype.itemsize >= 4


def typical_row(points: NDArray[Any], weights: Any = None) -> NDArray[Any]:
    """Column medians of some rows: unmoved by outliers, and exact in the data's own dtype."""
    if weights is not None:
        present = np.ravel(weights) != 0
        if present.shape == points.shape[:1] and present.any() and not present.all():
            points = points[present]
    sample = np.sort(points[:: max(1, len(points) // CENTRE_SAMPLE)], axis=0)
    median = sample[len(sample) // 2]
    return np.where(np.isfinite(median), median, 0).astype(points.dtype)


def central_row(points: Array) -> Array:
    """A row in the bulk of the points, to serve as the origin; not differentiated."""
    some = jax.lax.stop_gradient(points[:: max(1, len(points) // CENTRE_SAMPLE)])
    return some[jnp.argmin(jnp.sum(jnp.abs(some - jnp.mean(some, axis=0)), axis=1))]


def minus(points: Array | NDArray[Any], origin: Any, dtype: np.dtype) -> Array | NDArray[Any]:
    """The differences, as floats of at least this precision."""
    if not isinstance(points, np.ndarray):
        if is_wide_integer(points) and is_wide_integer(origin):
            parts = zip(
                jnp.divmod(points, INTEGER_SPLIT), jnp.divmod(origin, INTEGER_SPLIT), strict=True
            )
            high, low = (own.astype(float) - other.astype(float) for own, other in parts)
            return high * INTEGER_SPLIT + low
        return points.astype(dtype) - origin
    if points.dtype.kind in "iu" and origin.dtype.kind in "iu":
        # Unsigned arithmetic wraps, which keeps each difference exact beyond 2**53.
        gap = points.astype(np.uint64) - origin.astype(np.uint64)
        return np.where(points >= origin, gap.astype(np.float64), -(-gap).astype(np.float64))
    return np.subtract(points, origin, dtype=np.result_type(points, origin, dtype))
