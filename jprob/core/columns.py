"""Put the columns of a data matrix on one scale, and find the directions that they span."""

import jax
import jax.numpy as jnp
from jax import Array

# A spread below this many roundings of a column's own size is no spread.
CONSTANT_ROUNDINGS = 4
# Singular values below this many roundings of the largest are rounding noise.
NOISE_ROUNDINGS = 100


def column_scales(x: Array, shares: Array) -> tuple[Array, Array]:
    """The mean of each column and one over its deviation, which is 0 for a constant column.

    Args:
        x: Shape ``(n, p)``.
        shares: Row weights that sum to one.
    """
    present = shares[:, None] > 0
    size = jax.lax.stop_gradient(jnp.max(jnp.where(present, jnp.abs(x), 0), axis=0))
    size = jnp.where(size > 0, size, 1)  # Dividing by it keeps the squares in range.
    rough = jax.lax.stop_gradient(shares @ x)
    gaps = jnp.where(present, x - rough, 0) / size
    correction = shares @ gaps
    variance = shares @ jnp.square(gaps - correction)
    varies = variance > (CONSTANT_ROUNDINGS * jnp.finfo(x.dtype).eps) ** 2
    inverse = jnp.where(varies, jax.lax.rsqrt(jnp.where(varies, variance, 1)) / size, 0)
    return rough + correction * size, inverse


def standardised(x: Array, shares: Array | None = None) -> Array:
    """Columns with mean 0 and deviation 1, or all zero where they were constant."""
    shares = jnp.full(len(x), 1 / len(x), x.dtype) if shares is None else shares
    mean, inverse = column_scales(x, shares)
    return (x - mean) * inverse


def principal_axes(x: Array) -> tuple[Array, Array]:
    """The eigenvalues of ``x'x``, 0 where they are noise, and its eigenvectors as columns.

    Forming ``x'x`` would lose half the digits, and with them nearly collinear directions. The
    result is a constant to differentiation.
    """
    triangle = jnp.linalg.qr(jax.lax.stop_gradient(x), mode="r")
    _, singular, axes = jnp.linalg.svd(jnp.nan_to_num(triangle), full_matrices=False)
    real = singular > NOISE_ROUNDINGS * jnp.finfo(x.dtype).eps * singular[0]
    return jnp.where(real, singular**2, 0), axes.T


def power_or_zero(values: Array, exponent: float) -> Array:
    """``values ** exponent`` where they are positive and 0 elsewhere, as in a pseudo-inverse."""
    return jnp.where(values > 0, jnp.where(values > 0, values, 1) ** exponent, 0)
