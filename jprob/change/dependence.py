"""Find serial dependence in the scores, and the uncorrelated rows that have the same long sums.

Each direction with dependence is replaced by the innovations of its autoregression, over one less
the sum of the coefficients (Beveridge and Nelson 1981). The outer product of those rows estimates
the long-run covariance, and their signs can be flipped one by one.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jprob.change.autoregression import fit_autoregression, innovation_weights, n_lags
from jprob.change.trends import Detrended, detrended
from jprob.change.whitening import Whitened, whiten
from jprob.core.columns import column_scales
from jprob.core.factorisations import eigh, svd
from jprob.core.memory import require_fit
from jprob.core.units import power_or_zero

MAX_STEPS = 32
# How many standard errors the leading autocorrelation of white noise may lie past its usual place.
EDGE_MARGIN = 1.5
# Below this many standard errors, a lone autocorrelation is not worth a search for its cause.
SUSPICIOUS = 2
# Copies of the scores that are held at once, measured on a compiled test.
WORKING_COPIES = 14


class Filter(NamedTuple):
    """A correction to add to each row of scores. It is zero where no dependence was found.

    Attributes:
        forward: From the scores to the directions that are filtered one by one.
        weights: ``(lags + 1, d)``, of a row and those before it in each direction's correction.
        back: From those directions to the scores.
    """

    forward: Array
    weights: Array
    back: Array

    @property
    def lags(self) -> Array:
        """The order of the longest autoregression."""
        return jnp.max((self.weights != 0) * jnp.arange(len(self.weights))[:, None])

    def corrections(self, series: Array) -> Array:
        """For all the rows of a series that is given in the filter's directions."""
        n, lags = len(series), len(self.weights) - 1
        padded = jnp.pad(series, ((lags, 0), (0, 0)))
        terms = (weight * padded[lags - k :][:n] for k, weight in enumerate(self.weights))
        return sum(terms, jnp.zeros(())) @ self.back

    def step(self, recent: Array, score: Array) -> tuple[Array, Array]:
        """One more row, after ``recent`` ones in the filter's directions, the latest first."""
        rows = jnp.concatenate([(score @ self.forward)[None], recent])
        return rows[:-1], score + jnp.sum(self.weights * rows, axis=0) @ self.back

    def where_negative(self) -> "Filter":
        """The filter of only those directions whose sums vary less than independent rows' would."""
        return self._replace(weights=self.weights * (self.weights[0] < 0))


class Dependence(NamedTuple):
    """A filter, and the scores in its directions less their steps or drift."""

    filter: Filter
    residuals: Array

    def corrections(self) -> Array:
        """What makes the scores uncorrelated, and leaves their changes as they are."""
        return self.filter.corrections(self.residuals)


def can_adapt(n: int) -> bool:
    """Whether n rows are enough to look for dependence."""
    return n_lags(n) > 0


def decorrelation(scores: Array, max_steps: int = MAX_STEPS) -> tuple[Array, Array]:
    """The corrections to scores in any units, and the order of their autoregression."""
    mean, inverse = column_scales(scores, jnp.full(len(scores), 1 / len(scores)))
    columns = (scores - mean) * inverse
    dependence = find_dependence(columns, whiten(columns, 1), max_steps)
    return dependence.corrections() * power_or_zero(inverse, -1), dependence.filter.lags


def find_dependence(columns: Array, whitened: Whitened, max_steps: int = MAX_STEPS) -> Dependence:
    """Model standardised scores in whichever of two bases explains them better.

    One stays next to the columns, for dependence in a few of them. The other is the axes of the
    autocorrelation, for dependence in a few combinations. ``max_steps=0`` allows no trend.
    """
    (n, width), rank = columns.shape, jnp.maximum(whitened.rank, 1.0)
    require_fit(
        f"the search for dependence in {n} rows of {width} scores",
        WORKING_COPIES * n * width,
        "Pass block_size=, watch= or sketch=",
    )
    padding = (0, 0), (0, width - whitened.white.shape[1])
    transform, white = (jnp.pad(a, padding) * n**0.5 for a in (whitened.transform, whitened.white))
    left, _, right = svd(jnp.nan_to_num(transform))
    axes = eigh(jnp.nan_to_num(white[1:].T @ white[:-1] + white[:-1].T @ white[1:]))[1]
    rotations = jnp.stack([(left @ right).T, axes])[:width]
    # The axes are chosen for their autocorrelations, which noise alone spreads over a semicircle.
    edge = jnp.sqrt(2 * (rank - 1))
    prices = jnp.stack([2 * jnp.log(rank), edge * (edge + 2 * EDGE_MARGIN)])[:width]

    # It is wider where large rows come together.
    sizes = jnp.sum(white**2, axis=1) / rank
    noise = jnp.sqrt(jnp.maximum(sizes[1:] @ sizes[:-1], n)) / n
    gaps = jnp.stack([0, (edge + EDGE_MARGIN) * noise])[:width]

    def model(basis: tuple[Array, ...]) -> tuple[Array, Array, Array]:
        rotation, price, gap = basis
        series = white @ rotation
        trend = Detrended(series, jnp.zeros(width), jnp.zeros(width))
        if max_steps:
            least = jnp.sqrt((SUSPICIOUS**2 + price / 2) / n)
            trend = detrended(series, rank, least, max_steps)
        fit = fit_autoregression(trend.residuals, trend.n_terms, price, gap)
        return fit.gain + jnp.sum(trend.gain), fit.partials, trend.residuals

    gains, partials, residuals = jax.lax.map(model, (rotations, prices, gaps))
    best = jnp.argmax(gains)
    weights = innovation_weights(partials[best]).at[0].add(-1)
    back = rotations[best].T @ (white.T @ columns) / n
    return Dependence(Filter(transform @ rotations[best], weights, back), residuals[best])
