"""The products of pairs of inputs as features, each with its own prior variance.

A pair whose coefficient stands out from its noise gets that coefficient's square. What the other
pairs of columns show together beyond their noise is shared among them. So a few strong interactions
are selected, and many weak ones get the polynomial kernel of degree two.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core.distances import safe_sqrt
from jprob.core.units import ratio
from jprob.estimation.orthogonal.learning.inputs import INPUTS_PER_COLUMN

# Every pair of 20 columns, squares included, and some pairs with normal scores.
MAX_PRODUCTS = 240
# The prior variance of all products together in the first fit.
FIRST_VARIANCE = 0.3
# Factors are cut off at this many deviations, so that an outlier's products stay bounded.
FACTOR_LIMIT = 6.0
# A coefficient stands out from this many standard errors.
CUTOFF = 2.5
# Added to each product's variance, which is about 1 for most pairs and may be 0.
LEAST_SPREAD = 0.05
# The shared variance is measured on shrunken coefficients, and too little of it would bias.
SHARED_GAIN = 3.0
TINY = 1e-14


class Products(NamedTuple):
    """Features ``(z @ left) * (z @ right)``; each column of these has one entry that is not 0."""

    left: Array
    right: Array

    def __call__(self, z: Array) -> Array:
        return (factors(z) @ self.left) * (factors(z) @ self.right)


def factors(z: Array) -> Array:
    """The standardised inputs as they enter the products."""
    return jnp.clip(z, -FACTOR_LIMIT, FACTOR_LIMIT)


def product_spreads(z: Array, shares: Array) -> Array:
    """The products' variances under row weights that sum to one, in an upper triangle."""
    mean, square = ((a.T * shares) @ a for a in (factors(z), factors(z) ** 2))
    return jnp.triu(jnp.maximum(square - mean**2, 0))


def first_products(varies: Array) -> Products:
    """All pairs of the columns where ``varies`` holds, alike; none if they are too many."""
    pairs = _of_columns(len(varies)) * jnp.outer(varies, varies)
    return _choose(FIRST_VARIANCE * pairs / jnp.maximum(jnp.sum(pairs), 1), pairs)


def adapted_products(
    products: Products, coefficients: Array, spreads: Array, pull: Array, noise: Array
) -> tuple[Products, Array]:
    """The next products, in the targets' units, and the variance that they should explain.

    Args:
        products: The features of the last fit.
        coefficients: Their ``(m, k)`` coefficients.
        spreads: From :func:`product_spreads`.
        pull: The ``(k, p, p)`` covariances of all products with that fit's residuals.
        noise: The sampling variances of ``pull``.
    """
    fitted = jnp.einsum("pm,mk,qm->kpq", products.left, coefficients, products.right)
    padded, of_columns = spreads + LEAST_SPREAD, _of_columns(len(spreads))
    signal = spreads * jnp.sum((fitted + pull / padded) ** 2, axis=0)
    noise = spreads * jnp.sum(noise, axis=0) / padded**2
    bar = CUTOFF**2 * noise
    # Continuous at the bar, and far above it nearly the whole signal.
    alone = jnp.maximum(signal - bar, 0) * (1 + bar / (signal + bar + TINY))
    rest = SHARED_GAIN * jnp.maximum(jnp.sum(of_columns * (signal - alone - noise)), 0)
    variances = alone / padded + of_columns * rest / jnp.sum(of_columns * padded)
    chosen = _choose(variances, jnp.where(of_columns, signal, alone))
    return chosen, jnp.sum(chosen.right**2 * (spreads.T @ chosen.left))


def _of_columns(n_inputs: int) -> Array:
    """One for each pair of two columns, and zero for the pairs with normal scores."""
    p = n_inputs // INPUTS_PER_COLUMN
    return jnp.pad(jnp.triu(jnp.ones((p, p))), (0, n_inputs - p))


def _choose(variances: Array, merits: Array) -> Products:
    """The pairs of most merit, scaled to their prior variances."""
    n_inputs, p = len(merits), len(merits) // INPUTS_PER_COLUMN
    count = min(p * (p + 1) // 2 + n_inputs, MAX_PRODUCTS)
    best, places = jax.lax.top_k(merits.ravel(), count + 1)
    # A pair leaves with variance zero, so the fit does not jump when two change places.
    fade = ratio(best[:-1] - best[-1], best[:-1] + TINY)
    left, right = (jax.nn.one_hot(i, n_inputs, axis=0) for i in jnp.divmod(places[:-1], n_inputs))
    return Products(left, right * safe_sqrt(variances.ravel()[places[:-1]] * fade))
