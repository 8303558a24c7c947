"""Fit an autoregression to each of several series, with only the terms that the data ask for."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jprob.change.trends import rounding_variance
from jprob.core.units import power_or_zero, ratio

MAX_LAGS, ROWS_PER_LAG = 8, 12
# What a lag must add to twice the log-likelihood. Once there is dependence, more of it is likely.
FIRST_LAG, LATER_LAG = 5.5, 2.5
# A series forgets within n over this many rows. Anything slower is a change.
FORGETTINGS = 5
# Rounding must not take a partial autocorrelation to one.
LARGEST_PARTIAL = 1 - 1e-6


class Autoregression(NamedTuple):
    """``(lags, d)`` partial autocorrelations, and twice their log-likelihood less their price."""

    partials: Array
    gain: Array


def n_lags(n: int) -> int:
    """The longest autoregression that is tried on n rows."""
    return min(MAX_LAGS, n // ROWS_PER_LAG)


def fit_autoregression(
    series: Array, n_terms: Array, own_price: Array, own_gap: Array
) -> Autoregression:
    """Each column gets no model, the one that the columns share, or its own.

    Args:
        series: ``(n, d)``, uncorrelated with each other, less their trends.
        n_terms: The terms of each trend.
        own_price: What a model of its own costs a column, on top of its lags.
        own_gap: How far its autocorrelation must then be from that of the model it leaves.
    """
    n = len(series)
    correlations, precisions = _autocorrelations(series, n_terms)
    own, own_gain = _truncated(correlations, precisions)

    def gain_apart(model: Array | float) -> Array:
        far = jnp.abs(correlations[1] - model) >= own_gap
        return jnp.where(far, own_gain - own_price, -jnp.inf)

    def pool(apart: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        # Unlike that of partial autocorrelations, this mean is the same in every basis.
        total = jnp.sum(precisions * ~apart)
        mean = ratio(correlations @ (precisions * ~apart), total).at[0].set(1)
        shared, net_gain = _truncated(mean[:, None], total)
        price = -total * jnp.sum(jnp.log1p(-(shared**2))) - net_gain[0]
        weights, lags = _polynomial(shared)[:, 0], np.arange(len(mean))
        left = jnp.einsum("a,b,abd->d", weights, weights, correlations[abs(lags - lags[:, None])])
        gains = -precisions * jnp.log(jnp.maximum(left, rounding_variance())), gain_apart(shared[0])
        apart = gains[1] > gains[0]
        return apart, (jnp.where(apart, own, shared), jnp.sum(jnp.maximum(*gains)) - price)

    # The second turn leaves out the columns that the first set apart.
    models, gains = jax.lax.scan(pool, jnp.zeros(len(own_gain), bool), length=2)[1]
    sparse = jnp.sum(jnp.maximum(gain_apart(0), 0))
    chosen = jnp.where(gains[-1] > sparse, models[-1], own * (gain_apart(0) > 0))
    # Whitening m dependent series together shrinks each coefficient by a share of (m + 2) / n.
    growth = n / jnp.maximum(n - 2 - jnp.sum(chosen[0] != 0), n / 2)
    limit = 1 - FORGETTINGS / n
    chosen = jnp.clip(chosen.at[0].multiply(growth), -limit, limit)
    return Autoregression(chosen, jnp.maximum(gains[-1], sparse))


def innovation_weights(partials: Array) -> Array:
    """``(lags + 1, d)``: of a row and of those before it in its innovation. They sum to one."""
    return _polynomial(partials) / jnp.prod(1 - partials, axis=0)


def _polynomial(partials: Array) -> Array:
    def extend(weights: Array, stage: tuple[Array, Array]) -> tuple[Array, None]:
        return _extended(weights, *stage), None

    lags = jnp.arange(1, len(partials) + 1)
    return jax.lax.scan(extend, _order_zero(len(lags), partials.shape[1]), (lags, partials))[0]


def _order_zero(lags: int, width: int) -> Array:
    return jnp.zeros((lags + 1, width)).at[0].set(1)


def _extended(weights: Array, lag: Array, partial: Array) -> Array:
    """Levinson's step. The weights from this lag on are zero, so the roll brings in only zeros."""
    return weights - partial * _mirrored(weights, lag)


def _mirrored(rows: Array, lag: Array) -> Array:
    return jnp.roll(rows[::-1], lag + 1, axis=0)


def _autocorrelations(series: Array, n_terms: Array) -> tuple[Array, Array]:
    """From lag 0; and for each column, one over their variance if they are truly zero."""
    n, energy = len(series), jnp.sum(series**2, axis=0)
    varies = energy > n * rounding_variance()
    unit = series * power_or_zero(energy * varies, -0.5)
    lagged = [jnp.sum(unit[k:] * unit[:-k], axis=0) for k in range(1, n_lags(n) + 1)]
    correlations = jnp.stack([jnp.ones(len(energy)), *lagged])
    # Where the spread changes along the rows, the products vary more than 1/n says.
    variance = jnp.sum((unit[1:] * unit[:-1]) ** 2, axis=0) / (1 + 2 * lagged[0] ** 2)
    # Fitting the mean and each term took the variance of a mean from every autocovariance.
    taken = (1 + n_terms) * (1 + lagged[0]) / jnp.maximum(n * (1 - lagged[0]), FORGETTINGS)
    return (correlations + taken) / (1 + taken), varies / jnp.maximum(variance, 1 / n)


def _truncated(correlations: Array, precisions: Array) -> tuple[Array, Array]:
    """Partial autocorrelations, to the lag where their gain most exceeds its price; the excess."""
    lags = np.arange(len(correlations))[:, None]

    def stage(weights: Array, lag: Array) -> tuple[Array, Array]:
        left = jnp.sum(weights * correlations, axis=0)
        partial = ratio(jnp.sum(_mirrored(weights, lag) * correlations, axis=0), left)
        partial = jnp.clip(partial, -LARGEST_PARTIAL, LARGEST_PARTIAL)
        return _extended(weights, lag, partial), partial

    start = _order_zero(len(lags) - 1, correlations.shape[1])
    partials = jax.lax.scan(stage, start, jnp.arange(1, len(lags)))[1]
    gains = jnp.asarray(np.tri(len(lags), len(partials), -1), float) @ -jnp.log1p(-(partials**2))
    prices = (lags > 0) * (FIRST_LAG + LATER_LAG * (lags - 1))
    excess = precisions * gains - jnp.asarray(prices, float)
    return partials * (lags[1:] <= jnp.argmax(excess, axis=0)), jnp.max(excess, axis=0)
