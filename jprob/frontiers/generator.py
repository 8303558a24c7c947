"""The f-divergence of any generator f, with its limits at empty bins."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core import checks
from jprob.core.functions import as_function
from jprob.core.intake import ArrayLike, as_optional_scalar, float_type
from jprob.core.kernel import kernel
from jprob.core.reductions import anywhere
from jprob.core.status import Check, Status
from jprob.frontiers.histograms import as_histograms, normalised, sum_terms

# Ratios at which limits are probed. They are equally spaced in log, and square without overflow.
PROBES = (2.0**20, 2.0**40, 2.0**60)
# A sequence whose last step is below this share of its size has reached its limit.
SETTLED = 1e-4
# Steps that shrink more slowly than this, as a logarithm's do, add up to infinity.
DIVERGENT_RATIO = 0.99


def f_divergence(
    p: ArrayLike,
    q: ArrayLike,
    f: Callable[[Array], Array],
    *,
    at_zero: ArrayLike | None = None,
    slope_at_infinity: ArrayLike | None = None,
) -> Array:
    r"""The divergence that a convex function generates (Csiszár 1967; Ali and Silvey 1966).

    .. math:: D_f(p \| q) = \sum_a q_a \, f(p_a / q_a)

    A bin with p = 0 adds q times the limit of f at 0, and one with q = 0 adds p times the limit
    of f(t) / t at infinity. Either may be infinite. Slopes at such bins are taken a little inside.

    Args:
        p: Counts or probabilities, shape ``(k,)``.
        q: Counts or probabilities over the same bins.
        f: A JAX function of one positive number, convex, with f(1) = 0.
        at_zero: The limit of f at 0. By default it is extrapolated from t = 2⁻²⁰, 2⁻⁴⁰, 2⁻⁶⁰.
        slope_at_infinity: The limit of f(t) / t. By default it is extrapolated likewise.

    Example:
        >>> squared_hellinger = lambda t: (jnp.sqrt(t) - 1) ** 2 / 2
        >>> round(float(jprob.f_divergence([1, 1, 0], [0, 1, 1], squared_hellinger)), 4)
        0.5
    """
    return _f_divergence(
        *as_histograms(p, q),
        as_function("f", f, jax.ShapeDtypeStruct((), float_type())),
        as_optional_scalar("at_zero", at_zero),
        as_optional_scalar("slope_at_infinity", slope_at_infinity),
    )


@kernel("f_divergence")
def _f_divergence(
    p: Array,
    q: Array,
    f: Callable[[Array], Array],
    at_zero: Array | None,
    slope_at_infinity: Array | None,
) -> tuple[Array, list[Check]]:
    valid = checks.mass(p=p, q=q)
    p, q = normalised(p, q)
    one, eps = jnp.ones((), p.dtype), jnp.finfo(p.dtype).eps
    if jnp.shape(at_one := f(one)) != ():
        raise ValueError(f"f must map one number to one number, got shape {jnp.shape(at_one)}.")

    def value_and_slope(t: Array) -> tuple[Array, Array]:
        return jax.jvp(f, (t,), (one,))

    probes = jnp.array(PROBES, p.dtype)
    if at_zero is None:
        at_zero = _limit(jax.vmap(f)(1 / probes))
    if slope_at_infinity is None:
        slope_at_infinity = _limit(jax.vmap(f)(probes) / probes)

    # Taking the tangent at 1 off f changes no sum, and leaves terms that do not cancel near p = q.
    tilt = jax.lax.stop_gradient(jnp.nan_to_num(value_and_slope(one)[1], posinf=0, neginf=0))
    # The slope in q is f(t) - t f'(t), which would be lost to cancellation at a larger t.
    far = one / jnp.sqrt(eps)
    (far_value, far_slope), near_slope = value_and_slope(far), value_and_slope(one * eps**2)[1]

    def terms(p: Array, q: Array) -> Array:
        both = (p > 0) & (q > 0)
        unit = jax.lax.stop_gradient(jnp.where(both, q, 1))  # The slope of p / q would overflow.
        ratio = jnp.where(both, p / unit, 1) / jnp.where(both, q / unit, 1)
        inside = q * (jax.vmap(f)(ratio) - tilt * (ratio - 1))
        slope_in_p = jnp.where(q == 0, _finite_or(slope_at_infinity, far_slope), near_slope)
        slope_in_q = jnp.where(
            p == 0, _finite_or(at_zero, -near_slope), far_value - far * far_slope
        )
        edge = p * (_finite_or(slope_in_p, 0) - tilt) + q * (_finite_or(slope_in_q, 0) + tilt)
        return jnp.where(both, inside, edge)

    value = sum_terms(terms, p, q)
    for limit, used in [(at_zero, (p == 0) & (q > 0)), (slope_at_infinity, (q == 0) & (p > 0))]:
        value += jax.lax.stop_gradient(
            jnp.where(anywhere(used)[0] & ~jnp.isfinite(limit), limit, 0)
        )
    undefined = Check(
        ~(value > -jnp.inf),
        Status.BAD_INPUT,
        "f gives NaN or minus infinity. It must be convex on all positive numbers; if it overflows "
        "far from 1, pass at_zero= and slope_at_infinity=.",
    )
    return value, [*valid, undefined]


def _limit(values: Array) -> Array:
    """Aitken's limit of three values: exact for a power of t, and infinite if they diverge."""
    first, second = jnp.diff(jnp.where(jnp.all(jnp.isfinite(values)), values, 0))
    settled = jnp.abs(second) <= SETTLED * jnp.max(jnp.abs(values))
    shrinks = ~settled & (jnp.abs(second) < DIVERGENT_RATIO * jnp.abs(first))
    tail = second**2 / jnp.where(shrinks, first - second, 1)
    return values[2] + jnp.where(shrinks, tail, jnp.where(settled, 0, _signed_infinity(second)))


def _signed_infinity(value: Array) -> Array:
    return jnp.where(value > 0, jnp.inf, -jnp.inf)


def _finite_or(value: Array, fallback: Array | float) -> Array:
    return jnp.where(jnp.isfinite(value), value, fallback)
