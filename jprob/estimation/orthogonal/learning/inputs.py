"""What a flexible learner sees: each standardised column, and beside it its normal scores.

A skewed column packs most rows into a fraction of its deviation. A curve that follows them there
needs large coefficients, which swing wildly in the tail. Normal scores spread the rows evenly,
while the column itself keeps a linear function linear.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr, ndtri

from jprob.core.columns import column_scales

INPUTS_PER_COLUMN = 2
# The scores are linear between the quantiles at these normal deviates, and constant outside them.
KNOT_DEVIATES = np.linspace(-3.5, 3.5, 33)
# Scores that a line in the column explains this well only repeat it with noise, and are left out.
MAX_CORRELATION = 0.99


class Inputs(NamedTuple):
    """Per column, its scale and the knots of its standardised scores, which are 0 if left out."""

    mean: Array
    inverse: Array
    knots: Array
    scores: Array

    def __call__(self, x: Array) -> Array:
        """The ``(n, 2 p)`` inputs for ``(n, p)`` rows."""
        z = (x - self.mean) * self.inverse
        return jnp.concatenate([z, _interpolate(z, self.knots, self.scores)], axis=1)

    def varies(self) -> Array:
        """Which of the inputs are not constant."""
        return jnp.concatenate([self.inverse > 0, self.scores[-1] > self.scores[0]])


def fit_inputs(x: Array, shares: Array) -> Inputs:
    """The inputs that have mean 0 and deviation 1 under row weights that sum to one."""
    mean, inverse = column_scales(x, shares)
    z = (x - mean) * inverse
    knots, scores = jax.vmap(_knots_and_scores, (1, None), 1)(z, shares)
    of_rows = _interpolate(z, knots, scores)
    centre, gain = column_scales(of_rows, shares)
    correlation = shares @ (z * (of_rows - centre) * gain)
    gain = jnp.where((inverse > 0) & (correlation < MAX_CORRELATION), gain, 0)
    return Inputs(mean, inverse, knots, (scores - centre) * gain)


def _knots_and_scores(column: Array, shares: Array) -> tuple[Array, Array]:
    order = jnp.argsort(column)
    ascending, below = column[order], jnp.cumulative_sum(shares[order], include_initial=True)
    levels = ndtr(jnp.asarray(KNOT_DEVIATES, column.dtype))
    knots = ascending[jnp.searchsorted(below[1:], levels * below[-1])]
    # Mid-ranks give tied knots one score.
    first, last = (below[jnp.searchsorted(ascending, knots, side)] for side in ("left", "right"))
    return knots, ndtri((first + last) / (2 * below[-1]))


def _interpolate(z: Array, knots: Array, scores: Array) -> Array:
    return jax.vmap(jnp.interp, 1, 1)(z, knots, scores)
