"""The classical divergences between histograms, and the mutual information of a table."""

import jax.numpy as jnp
from jax import Array

from jprob.core import checks
from jprob.core.intake import ArrayLike, as_array, as_scalar
from jprob.core.kernel import kernel
from jprob.core.status import Check, Status
from jprob.core.units import probabilities
from jprob.frontiers.histograms import (
    as_histograms,
    floored_log,
    kl_terms,
    normalised,
    sum_terms,
    unless_unsupported,
)


def kl_divergence(p: ArrayLike, q: ArrayLike) -> Array:
    r"""The Kullback-Leibler divergence in nats; infinite if ``p`` has mass where ``q`` has none.

    .. math:: \mathrm{KL}(p \| q) = \sum_a p_a \log\frac{p_a}{q_a}

    The slope at an empty bin of ``p`` is truly infinite. There, as in all the divergences between
    histograms, log 0 is read as the logarithm of the smallest float, so the gradient is finite.
    See Kullback and Leibler (1951).

    Args:
        p: Counts or probabilities, shape ``(k,)``.
        q: Counts or probabilities over the same bins.

    Example:
        >>> round(float(jprob.kl_divergence([8, 2], [3, 7])), 4)
        0.5341
    """
    return _kl_divergence(*as_histograms(p, q))


def total_variation(p: ArrayLike, q: ArrayLike) -> Array:
    r"""The largest gap between the probabilities that two histograms give to one event.

    .. math:: \tfrac12 \sum_a |p_a - q_a|

    A bin where the two are equal has slope 0. See Levin and Peres (2017), chapter 4.

    Args:
        p: Counts or probabilities, shape ``(k,)``.
        q: Counts or probabilities over the same bins.

    Example:
        >>> round(float(jprob.total_variation([8, 2], [3, 7])), 4)
        0.5
    """
    return _total_variation(*as_histograms(p, q))


def skew_js_divergence(p: ArrayLike, q: ArrayLike, weight: ArrayLike = 0.5) -> Array:
    r"""The skew Jensen-Shannon divergence of Lin (1991), in nats; always finite.

    .. math:: w \, \mathrm{KL}(p \| r) + (1 - w) \, \mathrm{KL}(q \| r), \quad r = w p + (1 - w) q

    Args:
        p: Counts or probabilities, shape ``(k,)``.
        q: Counts or probabilities over the same bins.
        weight: The share of ``p`` in the mixture, from 0 to 1.

    Example:
        >>> round(float(jprob.skew_js_divergence([1, 0], [0, 1], 0.5)), 4)  # log 2
        0.6931
    """
    return _skew_js_divergence(*as_histograms(p, q), as_scalar("weight", weight))


def mutual_information(table: ArrayLike) -> Array:
    r"""The plug-in mutual information between a table's rows and columns, in nats.

    .. math:: \sum_{ij} p_{ij} \log\frac{p_{ij}}{p_{i\cdot} \, p_{\cdot j}}

    See Cover and Thomas (2006), chapter 2.

    Args:
        table: Joint counts or probabilities, shape ``(k, l)``.

    Example:
        >>> round(float(jprob.mutual_information([[5, 0], [0, 5]])), 4)  # log 2
        0.6931
    """
    return _mutual_information(as_array("table", table, ndim=2))


def mixture_weight_check(name: str, weight: Array) -> Check:
    """Every weight lies in [0, 1]."""
    outside = ~((weight >= 0) & (weight <= 1))
    return Check(outside, Status.BAD_INPUT, f"{name} must lie between 0 and 1.")


@kernel("kl_divergence")
def _kl_divergence(p: Array, q: Array) -> tuple[Array, list[Check]]:
    valid = checks.mass(p=p, q=q)
    p, q = normalised(p, q)
    return unless_unsupported(sum_terms(kl_terms, p, q), p, q), valid


@kernel("total_variation")
def _total_variation(p: Array, q: Array) -> tuple[Array, list[Check]]:
    gap = jnp.subtract(*normalised(p, q))
    # The slope of `jnp.abs` at 0 is 1, which would push equal histograms apart.
    return jnp.sum(jnp.sign(gap) * gap) / 2, checks.mass(p=p, q=q)


@kernel("skew_js_divergence")
def _skew_js_divergence(p: Array, q: Array, weight: Array) -> tuple[Array, list[Check]]:
    valid = [*checks.mass(p=p, q=q), mixture_weight_check("weight", weight)]
    rest = 1 - weight

    def terms(p: Array, q: Array) -> Array:
        return weight * kl_terms(p, q, weight, rest) + rest * kl_terms(q, p, rest, weight)

    return sum_terms(terms, *normalised(p, q)), valid


@kernel("mutual_information")
def _mutual_information(table: Array) -> tuple[Array, list[Check]]:
    joint = probabilities(table, table.size)
    rows, columns = jnp.sum(joint, axis=1, keepdims=True), jnp.sum(joint, axis=0, keepdims=True)
    # Mass that enters an empty row meets only its column's margin, and the other way round.
    empty = (rows == 0) | (columns == 0)
    entering = -jnp.sum(jnp.where(empty, joint * floored_log(rows + columns), 0))
    p, q = (jnp.where(empty, 0, side).ravel() for side in (joint, rows * columns))
    return sum_terms(kl_terms, p, q) + entering, checks.mass(table=table)
