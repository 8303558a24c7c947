"""Upper tails and quantiles of the chi-square, F and t laws, for use inside kernels.

Probabilities are logarithms, so a tail of ``exp(-1e4)`` is as accurate as one of 0.05. Arguments
broadcast, may be traced and can be differentiated. Degrees of freedom need not be integers, and a
denominator's may be infinite.

All three are F laws, and z = log F has the log-concave density
``C exp(a z) (a exp(z) + b)^-(a + b)``, where a and b are half the degrees of freedom. Its tail is
integrated directly: JAX's incomplete gamma and beta functions underflow, and in float32 they lose
every digit to cancellation once the degrees of freedom are large.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jprob.core.intake import float_type

# Newton's method from the mode usually takes about five steps.
MAX_NEWTON_STEPS = 60
# From here on, five terms of Stirling's series are exact in float64.
STIRLING_FROM = 12.0


def chi2_log_tail(x: ArrayLike, df: ArrayLike) -> Array:
    """``log P(X > x)`` for a chi-square variable with ``df`` degrees of freedom."""
    return f_log_tail(jnp.divide(x, df), df, jnp.inf)


def chi2_upper_quantile(log_tail: ArrayLike, df: ArrayLike) -> Array:
    """The x at which :func:`chi2_log_tail` equals ``log_tail``."""
    return f_upper_quantile(log_tail, df, jnp.inf) * df


def t_log_tail(x: ArrayLike, df: ArrayLike) -> Array:
    """``log P(T > x)`` for Student's t."""
    beyond = f_log_tail(jnp.square(x), 1, df) - jnp.log(2)
    return jnp.where(jnp.less(x, 0), jnp.log1p(-jnp.exp(beyond)), beyond)


def t_upper_quantile(log_tail: ArrayLike, df: ArrayLike) -> Array:
    """The x at which :func:`t_log_tail` equals ``log_tail``."""
    negative = jnp.greater(log_tail, -jnp.log(2))
    beyond = jnp.where(negative, jnp.log(-jnp.expm1(log_tail)), log_tail)
    size = jnp.exp(_log_f_quantile(jnp.minimum(beyond + jnp.log(2), 0), 1, df) / 2)
    return jnp.where(negative, -size, size)


@jax.jit
def f_log_tail(x: ArrayLike, df1: ArrayLike, df2: ArrayLike) -> Array:
    """``log P(F > x)`` with ``df1`` and ``df2`` degrees of freedom."""
    x, a, b = _broadcast(x, df1, df2)
    log_tail, _ = _log_tail_and_hazard(jnp.log(jnp.where((x <= 0) | (x == jnp.inf), 1, x)), a, b)
    return jnp.where(x <= 0, 0, jnp.where(x == jnp.inf, -jnp.inf, log_tail))


def f_upper_quantile(log_tail: ArrayLike, df1: ArrayLike, df2: ArrayLike) -> Array:
    """The x at which :func:`f_log_tail` equals ``log_tail``."""
    return jnp.exp(_log_f_quantile(log_tail, df1, df2))


@jax.jit
def _log_f_quantile(log_tail: ArrayLike, df1: ArrayLike, df2: ArrayLike) -> Array:
    log_tail, a, b = _broadcast(log_tail, df1, df2)
    at_an_end = (log_tail == 0) | (log_tail == -jnp.inf)
    target = jnp.where(at_an_end, -1, log_tail)
    tolerance = jnp.finfo(a.dtype).eps ** 0.6 * jnp.sqrt(1 / a + 1 / b)

    def newton_step(state: tuple[Array, Array, int]) -> tuple[Array, Array, int]:
        # log(-log tail) is close to linear in z at both ends, unlike the tail or its logarithm.
        z, _, count = state
        reached, hazard = _log_tail_and_hazard(z, a, b)
        step = jnp.log(reached / target) * reached / hazard
        # A step to the left can overshoot to where the lower tail underflows.
        step = jnp.where((z < 0) & (reached > -(jnp.finfo(z.dtype).tiny ** 0.9)), -z / 4, step)
        return z + step, jnp.abs(step) / (1 + jnp.abs(z)), count + 1

    def solve(_: object, start: Array) -> Array:
        return jax.lax.while_loop(
            lambda state: jnp.any(state[1] > tolerance) & (state[2] < MAX_NEWTON_STEPS),
            newton_step,
            (start, jnp.full_like(start, jnp.inf), 0),
        )[0]

    z = jax.lax.custom_root(
        lambda z: _log_tail_and_hazard(z, a, b)[0] - target,
        jnp.zeros_like(target),
        solve,
        lambda linear, y: y / linear(jnp.ones_like(y)),
    )
    return jnp.where(at_an_end, jnp.where(log_tail == 0, -jnp.inf, jnp.inf), z)


def _broadcast(value: ArrayLike, df1: ArrayLike, df2: ArrayLike) -> list[Array]:
    """The value, a and b. Beyond 1/eps² degrees of freedom, the law equals its limit."""
    dtype = float_type()
    halves = (
        jnp.minimum(jnp.asarray(df, dtype), np.finfo(dtype).eps ** -2) / 2 for df in (df1, df2)
    )
    return jnp.broadcast_arrays(jnp.asarray(value, dtype), *halves)


def _log_tail_and_hazard(z: Array, a: Array, b: Array) -> tuple[Array, Array]:
    """For log F: the log of its upper tail at z, and its density divided by that tail."""
    # Integrate away from the mode, which is 0. The lower tail of F is the upper tail of 1/F.
    lower = z < 0
    z, a, b = jnp.where(lower, -z, z), jnp.where(lower, b, a), jnp.where(lower, a, b)
    log_density = _log_density_at_mode(a, b) + _log_density_change(z, a, b, a / b)
    odds = a / b * jnp.exp(jnp.minimum(z, -3 * np.log(np.finfo(z.dtype).eps)))
    share, rest = odds / (1 + odds), 1 / (1 + odds)
    slope, curvature = jnp.abs(b * share - a * rest), (a + b) * share * rest
    width = jax.lax.stop_gradient(1 / (slope + jnp.minimum(jnp.sqrt(curvature), b)))
    nodes, weights = _half_line_rule(z.dtype)
    change = _log_density_change(width[..., None] * nodes, *(v[..., None] for v in (a, b, odds)))
    ratio = width * jnp.sum(weights * jnp.exp(change), axis=-1)
    outer = log_density + jnp.log(ratio)
    inner = jnp.log1p(-jnp.exp(outer))
    return jnp.where(lower, inner, outer), jnp.where(lower, jnp.exp(log_density - inner), 1 / ratio)


def _log_density_change(step: Array, a: Array, b: Array, odds: Array) -> Array:
    """The log density at z + step minus that at z, where ``odds = a exp(z) / b``."""
    # Of two equal forms, take the one whose terms do not cancel.
    mirrored = odds > 1
    step, share = jnp.where(mirrored, -step, step), jnp.where(mirrored, 1, odds) / (1 + odds)
    cap = 0.9 * np.log(np.finfo(step.dtype).max)
    # Not step minus its capped value: in reverse mode two huge cotangents would cancel.
    growth = jnp.log1p(share * jnp.expm1(jnp.minimum(step, cap))) + jnp.maximum(step - cap, 0)
    return jnp.where(mirrored, b, a) * step - (a + b) * growth


def _log_density_at_mode(a: Array, b: Array) -> Array:
    remainders = _stirling_remainder(jnp.stack([a + b, a, b]))
    return remainders[0] - remainders[1] - remainders[2] - jnp.log(2 * np.pi * (1 / a + 1 / b)) / 2


def _stirling_remainder(x: Array) -> Array:
    """log Γ(x) minus Stirling's approximation to it."""
    small, inverse = jnp.minimum(x, STIRLING_FROM), 1 / jnp.maximum(x, STIRLING_FROM)
    direct = jax.lax.lgamma(small) - (small - 0.5) * jnp.log(small) + small - np.log(2 * np.pi) / 2
    series = 0.0 * inverse
    for coefficient in (1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12):
        series = series * inverse**2 + coefficient
    return jnp.where(x < STIRLING_FROM, direct, series * inverse)


def _half_line_rule(dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Double-exponential nodes and weights on (0, ∞) for an integrand that decays like exp(-t)."""
    u, spacing = np.linspace(-3.5, 4.5, 96 if dtype == np.float64 else 48, retstep=True)
    nodes = np.exp(u - np.exp(-u))
    return nodes.astype(dtype), (spacing * nodes * (1 + np.exp(-u))).astype(dtype)
