"""Keep one far point from rounding away a U-statistic of distances."""

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core.centring import central_row


def draw_in_lone_outlier(points: Array) -> Array:
    """Move a point that lies far beyond all the others nearer, along its ray.

    Its distance cancels from the unbiased energy distance and distance covariance, but leaves its
    rounding behind. At 1/√eps times the next radius, that error and the move's are both √eps of the
    statistic's own noise.
    """
    centre = central_row(points)[None, :]
    radii = jnp.max(jnp.abs(jax.lax.stop_gradient(points) - centre), axis=1, keepdims=True)
    farthest = jnp.arange(len(points))[:, None] == jnp.argmax(radii)
    limit = jnp.max(jnp.where(farthest, 0, radii)) * jnp.finfo(points.dtype).eps ** -0.5
    beyond = (radii > limit) & (limit > 0)
    return jnp.where(
        beyond, centre + (points - centre) * jnp.where(beyond, limit / radii, 1), points
    )
