"""Take the steps or the drift out of each series, so that they are not mistaken for dependence.

A trend is kept if it pays for its terms in the likelihood of an AR(1) model, as with Schwarz's
criterion. The wandering of a dependent series does not: the autoregression explains that already.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core.columns import NOISE_ROUNDINGS

HIGHEST_DEGREE = 8
ROWS_PER_TERM = 6
# The search ends after this many steps that did not pay.
PATIENCE = 6
# Prices, in units of log n. The first step's is the highest: a false one makes a false alarm.
FIRST_STEP, LATER_STEP, FIRST_DEGREE, LATER_DEGREE = 2.4, 1.5, 2.0, 1.4


class Detrended(NamedTuple):
    """For each column: what is left, the trend's terms, and twice its log-likelihood less price."""

    residuals: Array
    n_terms: Array
    gain: Array


class _Choice(NamedTuple):
    """Each column's best trend so far. It has steps or a degree, never both."""

    cost: Array
    price: Array
    n_steps: Array
    degree: Array


class _Splitting(NamedTuple):
    """Binary segmentation. ``starts`` and ``stops`` bound the segment of each entry."""

    n_cuts: Array
    starts: Array
    stops: Array
    best_starts: Array
    best_stops: Array
    choice: _Choice
    goes_on: Array


def detrended(series: Array, rank: Array, least: Array, max_steps: int) -> Detrended:
    """Remove up to ``max_steps`` steps, or a polynomial, from centred columns of variance one.

    The search goes on only while some autocorrelation is above ``least``.
    """
    (n, width), fixed = series.shape, jax.lax.stop_gradient(series)
    log_n, multiplicity = math.log(n), 2 * jnp.log(jnp.maximum(rank, 1.0))
    curves, rows = _polynomials(n), jnp.arange(n, dtype=jnp.int32)[:, None]

    def without_curves(series: Array, degree: Array) -> Array:
        return series - curves @ (
            (jnp.arange(HIGHEST_DEGREE)[:, None] < degree) * (curves.T @ series)
        )

    def offer_curve(degree: Array, choice: _Choice) -> _Choice:
        price = multiplicity + log_n * (FIRST_DEGREE + LATER_DEGREE * (degree - 1))
        cost, price, _ = _judged(without_curves(fixed, degree), price)
        return _better(choice, _Choice(cost, price, 0 * degree, degree))

    def split(state: _Splitting) -> _Splitting:
        count, starts, stops = state.n_cuts + 1, state.starts, state.stops
        before, length = (rows + 1 - starts).astype(float), (stops - starts).astype(float)
        bridge = sums[1:] - _at(sums, starts) - before * _means(sums, starts, stops)
        gains = bridge**2 * length / (before * (length - before))
        cut = 1 + jnp.argmax(jnp.where(before < length, gains, 0), axis=0).astype(jnp.int32)
        starts = jnp.where(rows >= cut, jnp.maximum(starts, cut), starts)
        stops = jnp.where(rows < cut, jnp.minimum(stops, cut), stops)
        price = multiplicity + log_n * (FIRST_STEP + LATER_STEP * (count - 1))
        cost, price, correlation = _judged(fixed - _means(sums, starts, stops), price)
        choice = _better(state.choice, _Choice(cost, price, count, 0 * count))
        taken = choice.n_steps == count
        best = (
            jnp.where(taken, starts, state.best_starts),
            jnp.where(taken, stops, state.best_stops),
        )
        hopeful = (correlation > least) & (count < choice.n_steps + PATIENCE)
        goes_on = jnp.any(hopeful) & (count < min(max_steps, n // ROWS_PER_TERM))
        return _Splitting(count, starts, stops, *best, choice, goes_on)

    none = jnp.zeros(width, int)
    cost, price, correlation = _judged(fixed, jnp.zeros(width))
    needed = jnp.any(correlation > least)
    degrees = needed * min(HIGHEST_DEGREE, n // ROWS_PER_TERM)
    choice = jax.lax.fori_loop(1, degrees + 1, offer_curve, _Choice(cost, price, none, none))
    sums = _running(fixed)
    whole = jnp.zeros((n, width), jnp.int32), jnp.full((n, width), n, jnp.int32)
    start = _Splitting(none[0], *whole, *whole, choice, needed)
    found = jax.lax.while_loop(lambda state: state.goes_on, split, start)
    choice = found.choice
    levels = _means(_running(series), found.best_starts, found.best_stops)
    residuals = without_curves(series - levels, choice.degree)
    gain = n * jnp.log(_variance(fixed) / _variance(jax.lax.stop_gradient(residuals)))
    return Detrended(residuals, choice.n_steps + choice.degree / 2, gain - choice.price)


def rounding_variance() -> float:
    """What is left of a series of variance one, where a trend explains all of it."""
    return float(NOISE_ROUNDINGS * jnp.finfo(jnp.result_type(float)).eps) ** 2


def _variance(residuals: Array) -> Array:
    return jnp.mean(residuals**2, axis=0) + rounding_variance()


def _judged(residuals: Array, price: Array) -> tuple[Array, Array, Array]:
    """The price of a trend plus the deviance of what it leaves, that price, and the correlation."""
    n, variance = len(residuals), _variance(residuals)
    # From differences, one less the correlation keeps its accuracy near zero.
    steps = (
        jnp.sum(jnp.diff(residuals, axis=0) ** 2, axis=0) + residuals[0] ** 2 + residuals[-1] ** 2
    )
    gap = jnp.minimum((steps / (2 * n) + rounding_variance()) / variance, 1)
    # A dependent series fakes trends more easily, so they cost up to double.
    price *= 2 - gap
    return price + n * jnp.log(variance * gap * (2 - gap)), price, 1 - gap


def _better(old: _Choice, new: _Choice) -> _Choice:
    return jax.tree.map(lambda a, b: jnp.where(new.cost < old.cost, b, a), old, new)


def _running(series: Array) -> Array:
    return jnp.pad(jnp.cumsum(series, axis=0), ((1, 0), (0, 0)))


def _at(sums: Array, rows: Array) -> Array:
    return jnp.take_along_axis(sums, rows, axis=0, mode="promise_in_bounds")


def _means(sums: Array, starts: Array, stops: Array) -> Array:
    return (_at(sums, stops) - _at(sums, starts)) / (stops - starts).astype(float)


def _polynomials(n: int) -> Array:
    """Gram's orthonormal polynomials on n points, from degree one, as columns."""
    x = (jnp.arange(n, dtype=float) - (n - 1) / 2) / n
    curves, last = [0 * x, jnp.full(n, n**-0.5)], 0.0
    for k in range(1, HIGHEST_DEGREE + 1):
        norm = k / 2 * math.sqrt((1 - (k / n) ** 2) / (4 * k**2 - 1))
        curves.append((x * curves[-1] - last * curves[-2]) / norm)
        last = norm
    return jnp.stack(curves[2:], axis=1)
