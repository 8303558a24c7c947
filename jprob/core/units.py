"""Keep intermediate values in range, whatever the data's units."""

import jax
import jax.numpy as jnp
from jax import Array


def divide(value: Array, divisor: Array) -> Array:
    """``value / divisor`` for a scalar divisor, without the square of it in the derivative."""
    unit = jax.lax.stop_gradient(divisor)
    return (value * (1 / unit)) * (1 / (divisor / unit))


def in_squared_unit(value: Array, unit: Array) -> Array:
    """``value / unit**2``. As quotients, the compiler would merge it with others and overflow."""
    return value * (1 / unit) * (1 / unit)


def unit_of(values: Array) -> Array:
    """A power of two near the largest magnitude. It is a constant, and dividing by it is exact."""
    _, exponent = jnp.frexp(jax.lax.stop_gradient(jnp.max(jnp.abs(values))))
    return jnp.ldexp(jnp.ones((), values.dtype), exponent - 1)


def standardised(points: Array) -> tuple[Array, Array]:
    """The points in a unit in which no square overflows or vanishes, and that unit.

    Only differences between rows keep their meaning.
    """
    anchor = jax.lax.stop_gradient(points[:1])
    unit = unit_of(points - anchor)
    # A constant column far from zero would overflow in a small unit; other columns stay exact.
    constant = jnp.all(points == anchor, axis=0, keepdims=True)
    return (points - jnp.where(constant, anchor, 0)) / unit, unit


def ratio(numerator: Array, denominator: Array) -> Array:
    """The quotient, or 0 where the denominator is 0, with finite derivatives there."""
    vanishes = denominator == 0
    return jnp.where(vanishes, 0, numerator / jnp.where(vanishes, 1, denominator))


def power_or_zero(values: Array, exponent: float) -> Array:
    """``values ** exponent`` where they are positive and 0 elsewhere, as in a pseudo-inverse."""
    return jnp.where(values > 0, jnp.where(values > 0, values, 1) ** exponent, 0)


def probabilities(weights: Array | None, n: int) -> Array:
    """The weights scaled to sum to one, or ``n`` equal ones."""
    if weights is None:
        return jnp.full(n, 1 / n, float)
    # Scaled first, since the sum could overflow; by a number whose reciprocal does not underflow.
    largest_divisor = 0.5 / jnp.finfo(weights.dtype).tiny
    weights = weights / jnp.minimum(jax.lax.stop_gradient(jnp.max(weights)), largest_divisor)
    return weights / jnp.sum(weights)


def not_below_zero(value: Array) -> Array:
    """Remove a negative rounding error from a non-negative quantity, and keep its derivatives."""
    return value - jax.lax.stop_gradient(jnp.minimum(value, 0))
