"""Read pairs of histograms, and split their divergences into non-negative terms, one per bin.

With s = p + q and u = (p - q) / s, log(p / q) is 2 atanh(u). Near p = q each term is written with
the series of atanh, so that nothing cancels.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jprob.core.intake import ArrayLike, as_array
from jprob.core.memory import how_many_fit
from jprob.core.reductions import anywhere
from jprob.core.units import probabilities

# Beyond this |u| the closed forms lose under two digits; within it the series is short.
SERIES_RADIUS = 0.25
# XLA stores a dozen arrays on the way to the terms. On a CPU, this many terms stay in the cache.
CPU_BLOCK = 2**14
# Numbers held per term, when differentiating.
FLOATS_PER_TERM = 32


def as_histograms(p: ArrayLike, q: ArrayLike) -> tuple[Array, Array]:
    """Two float vectors over the same bins, not yet normalised."""
    # Two calls of `value_counts` list the same categories in different orders.
    labels = [getattr(histogram, "index", None) for histogram in (p, q)]
    if all(hasattr(index, "equals") for index in labels) and not labels[0].equals(labels[1]):  # type: ignore[union-attr]
        raise ValueError("p and q label their bins differently. Use p.align(q, fill_value=0).")
    p, q = as_array("p", p, ndim=1), as_array("q", q, ndim=1)
    if p.shape != q.shape:
        raise ValueError(f"p and q must have the same bins, got {len(p)} and {len(q)} of them.")
    return p, q


def normalised(p: Array, q: Array) -> tuple[Array, Array]:
    """Both histograms as probabilities."""
    return probabilities(p, len(p)), probabilities(q, len(q))


def sum_terms(
    terms: Callable[[Array, Array], Array], p: Array, q: Array, per_bin: int = 1
) -> Array:
    """The sum of ``terms(p, q)`` over its last axis, the bins; an empty bin's terms must be 0."""
    most = max(1, CPU_BLOCK // per_bin) if jax.default_backend() == "cpu" else len(p)
    size = how_many_fit(FLOATS_PER_TERM * per_bin, most)

    def total(block: tuple[Array, Array]) -> Array:
        return jnp.sum(terms(*block), axis=-1)

    if len(p) <= size:
        return total((p, q))
    size = 1 << (size.bit_length() - 1)  # An odd length runs three times slower.
    blocks = tuple(jnp.pad(side, (0, -len(p) % size)).reshape(-1, size) for side in (p, q))
    return jnp.sum(jax.lax.map(jax.checkpoint(total, prevent_cse=False), blocks), axis=0)


def kl_terms(p: Array, q: Array, weight: Array | float = 0, rest: Array | float = 1) -> Array:
    """p log(p / r) - p + r, where r = weight * p + rest * q and the two weights sum to one.

    The terms stay finite where r is 0; `unless_unsupported` makes their sum infinite.
    """

    def term(p: Array, q: Array) -> Array:
        mixture, gap = weight * p + rest * q, rest * (p - q)
        total = p + mixture
        near = jnp.abs(gap) <= SERIES_RADIUS * total
        usable = near & (total > 0)
        unit = jax.lax.stop_gradient(jnp.where(usable, total, 1))  # It is tiny if rest is 0.
        u = jnp.where(usable, gap / unit, 0) / jnp.where(usable, total / unit, 1)
        series = total * u**2 * (1 + (1 + u) * u * _atanh_remainder(u))
        return jnp.where(near, series, p * (floored_log(p) - floored_log(mixture)) - gap)

    return _binwise(term, p, q)


def integral_terms(p: Array, q: Array) -> Array:
    """(p + q) / 2 - p q log(p / q) / (p - q)."""

    def term(p: Array, q: Array) -> Array:
        u = (p - q) / (p + q)
        near = jnp.abs(u) <= SERIES_RADIUS
        series = (p + q) / 2 * u**2 * (1 - (1 - u**2) * _atanh_remainder(u))
        log_slope = (floored_log(p) - floored_log(q)) / jnp.where(near, 1, p - q)
        return jnp.where(near, series, (p + q) / 2 - p * q * log_slope)

    return _binwise(term, p, q)


def unless_unsupported(divergence: Array, p: Array, q: Array) -> Array:
    """Infinity if ``p`` has mass where ``q`` has none."""
    return divergence + jnp.where(anywhere((p > 0) & (q == 0))[0], jnp.inf, 0)


def floored_log(share: Array) -> Array:
    """The logarithm, held at that of the smallest normal number when ``share`` is 0."""
    tiny = jnp.finfo(share.dtype).tiny
    return _log(jnp.where(share > tiny, share, tiny))


@jax.custom_jvp
def _log(value: Array) -> Array:
    return jnp.log(value)


@_log.defjvp
def _log_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # The usual rule makes a Hessian divide by value², which underflows for a tiny probability.
    # XLA would merge repeated divisions into that same product, hence the inverse.
    (value,), inverse = primals, jax.lax.stop_gradient(1 / primals[0])
    return _log(value), tangents[0] * inverse / (value * inverse)


def _binwise(term: Callable[[Array, Array], Array], p: Array, q: Array) -> Array:
    """A term that is homogeneous of degree one, evaluated where p + q = 1.

    That keeps the derivatives of quotients from overflowing in bins of tiny mass. A bin that is
    empty on both sides gets its two one-sided slopes.
    """
    mass = jax.lax.stop_gradient(p + q)
    empty = mass == 0
    mass = jnp.where(empty, 1, mass)
    values = mass * term(jnp.where(empty, 1, p / mass), jnp.where(empty, 1, q / mass))
    zero, one = jnp.zeros((), p.dtype), jnp.ones((), p.dtype)
    return jnp.where(empty, p * term(one, zero) + q * term(zero, one), values)


def _atanh_remainder(u: Array) -> Array:
    """(atanh(u) - u) / u³, to working precision within the series' radius."""
    n_terms = int(np.ceil(np.log(jnp.finfo(u.dtype).eps) / np.log(SERIES_RADIUS**2)))
    square, total = u**2, jnp.zeros_like(u)
    for power in reversed(range(n_terms)):
        total = total * square + 1 / (2 * power + 3)
    return total
