"""The result of a cross-fitted estimate: its errors, and the pooling of repeated splits."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jprob.core.columns import power_or_zero
from jprob.core.distances import safe_sqrt
from jprob.core.options import as_fraction
from jprob.core.pytrees import PyTree, unflatten
from jprob.core.quantiles import t_log_tail, t_upper_quantile
from jprob.core.results import Result
from jprob.estimation.orthogonal.crossfit import Labels


class OrthogonalResult(Result):
    """An estimate of d parameters from an orthogonal score.

    Attributes:
        estimate: The parameters; ``params`` is another name for them.
        stderr: Their standard errors, shaped alike.
        covariance: Of the flattened parameters, ``(d, d)``.
        scores: The orthogonal score of each example, ``(n, d)``, averaged over repeated splits.
        nuisance_scores: The weighted residuals of the nuisance regressions, ``(n, 1 + d)``: the
            outcome's, then each parameter's. They have mean zero given x if the fits are right.
        nuisance: The fitted nuisance: its out-of-fold value in each row, or its parameters.
        degrees_of_freedom: Of the t law behind intervals: clusters less one, or infinity.
    """

    estimate: PyTree
    stderr: PyTree
    covariance: Array
    scores: Array
    nuisance_scores: Array | None = dataclasses.field(repr=False)
    nuisance: PyTree
    degrees_of_freedom: Array = dataclasses.field(repr=False)

    @property
    def params(self) -> PyTree:
        return self.estimate

    @property
    def pvalue(self) -> PyTree:
        """The two-sided p-value of each parameter against zero."""
        return _pvalues(self.estimate, self.stderr, self.degrees_of_freedom)

    def confidence_interval(self, confidence_level: float = 0.95) -> tuple[PyTree, PyTree]:
        """The lower and the upper limits, each shaped like the estimate."""
        log_tail = np.log((1 - as_fraction("confidence_level", confidence_level)) / 2)
        return _interval(self.estimate, self.stderr, self.degrees_of_freedom, float(log_tail))


class SplitFit(NamedTuple):
    """What one split of the rows gives. ``influence`` is each row's share of the error."""

    estimate: Array
    influence: Array
    scores: Array
    nuisance_scores: Array | None
    nuisance: PyTree


def pooled(fits: SplitFit, clusters: Labels | None, like: PyTree) -> OrthogonalResult:
    """Pool fits stacked on a first axis by their medians (Chernozhukov et al. 2018)."""
    influence, freedom, correction = fits.influence, jnp.array(jnp.inf, float), 1.0
    if clusters is not None:
        totals = functools.partial(
            jax.ops.segment_sum, segment_ids=clusters.of_rows, num_segments=len(clusters.groups)
        )
        influence = jax.vmap(totals)(influence)
        freedom = jnp.sum(totals(jnp.ones(len(clusters.of_rows))) > 0) - jnp.ones(())
        correction = 1 + 1 / freedom  # type: ignore[assignment]
    estimate = _median(fits.estimate)
    # Dividing by the size of the errors keeps their squares in range.
    size = jax.lax.stop_gradient(jnp.max(jnp.abs(influence), axis=(0, 1)))
    influence, gaps = (a * power_or_zero(size, -1) for a in (influence, fits.estimate - estimate))
    covariances = correction * jnp.einsum("rnp,rnq->rpq", influence, influence)
    covariances += gaps[:, :, None] * gaps[:, None, :]
    stderr = size * safe_sqrt(_median(jnp.diagonal(covariances, axis1=1, axis2=2)))
    # A median of matrices need not be positive definite, so correlations come from their mean.
    mean = jnp.mean(covariances, axis=0)
    rescale = stderr * power_or_zero(jnp.diag(mean), -0.5)
    scores, nuisance_scores, nuisance = jax.tree.map(lambda leaf: leaf.mean(axis=0), fits[2:])
    return OrthogonalResult(
        estimate=unflatten(estimate, like),
        stderr=unflatten(stderr, like),
        covariance=mean * jnp.outer(rescale, rescale),
        scores=scores,
        nuisance_scores=nuisance_scores,
        nuisance=nuisance,
        degrees_of_freedom=freedom,
    )


def _median(values: Array) -> Array:
    return values[0] if len(values) == 1 else jnp.median(values, axis=0)


def _per_lane(lanes: Array, leaf: Array) -> Array:
    """A value per lane of a batched result, ready to broadcast against one of its leaves."""
    return lanes.reshape(lanes.shape + (1,) * (leaf.ndim - lanes.ndim))


@jax.jit
def _pvalues(estimate: PyTree, stderr: PyTree, freedom: Array) -> PyTree:
    def pvalue(value: Array, error: Array) -> Array:
        ratio = jnp.where(value == 0, 0, jnp.abs(value) / error)
        return 2 * jnp.exp(t_log_tail(ratio, _per_lane(freedom, value)))

    return jax.tree.map(pvalue, estimate, stderr)


@jax.jit
def _interval(
    estimate: PyTree, stderr: PyTree, freedom: Array, log_tail: float
) -> tuple[PyTree, PyTree]:
    quantile = t_upper_quantile(log_tail, jax.lax.stop_gradient(freedom))
    widths = jax.tree.map(lambda error: error * _per_lane(quantile, error), stderr)
    return jax.tree.map(jnp.subtract, estimate, widths), jax.tree.map(jnp.add, estimate, widths)
