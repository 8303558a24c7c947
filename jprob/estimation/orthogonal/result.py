"""The result of a cross-fitted estimate: its errors, and the pooling of repeated splits."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jprob.core.distances import safe_sqrt
from jprob.core.pytrees import PyTree, component_names, unflatten
from jprob.core.quantiles import t_log_tail
from jprob.core.results import Result, static_field
from jprob.core.units import power_or_zero
from jprob.estimation.estimates import interval
from jprob.estimation.orthogonal.splitting import Labels
from jprob.estimation.summary import Summary, table

# A row with more of the information than this hides its own residual, which is restored as in HC3.
DOMINANT_LEVERAGE = 0.25


class OrthogonalResult(Result):
    """An estimate of d parameters from an orthogonal score.

    Attributes:
        estimate: The parameters; ``params`` is another name for them.
        stderr: Their standard errors, shaped alike.
        covariance: Of the flattened parameters, ``(d, d)``.
        scores: The orthogonal score of each example, ``(n, d)``, averaged over repeated splits.
        nuisance_scores: The weighted residuals of the nuisance regressions, ``(n, 1 + d)``: the
            outcome's, then each parameter's. They have mean zero given x if the fits are right.
            For nuisance parameters, the loss's gradient in them.
        nuisance: The fitted nuisance: its out-of-fold value in each row, or its parameters.
        weights: Each row's weight in the scores: 1, or less for a row too far from the others for
            ``kernel_ridge`` or ``mlp`` to predict.
        df: The degrees of freedom of t intervals, clusters less one; ``None`` for normal ones.
    """

    estimate: PyTree
    stderr: PyTree
    covariance: Array
    scores: Array
    nuisance_scores: Array = dataclasses.field(repr=False)
    nuisance: PyTree
    weights: Array = dataclasses.field(repr=False)
    df: Array | None
    labels: tuple[str, ...] | None = static_field(default=None)

    @property
    def params(self) -> PyTree:
        return self.estimate

    @property
    def names(self) -> tuple[str, ...]:
        """A name for each row of ``covariance``."""
        return self.labels or component_names(self.estimate)

    @property
    def pvalue(self) -> PyTree:
        """The two-sided p-value of each parameter against zero."""
        return _pvalues(self.estimate, self.stderr, self.df)

    def confidence_interval(self, confidence_level: float = 0.95) -> tuple[PyTree, PyTree]:
        """The lower and the upper limits, each shaped like the estimate."""
        return interval(self.estimate, self.stderr, self.df, confidence_level)

    def summary(self, confidence_level: float = 0.95) -> Summary:
        """A table of the estimates, their errors, p-values and intervals."""
        if self.covariance.ndim != 2:
            raise ValueError("this result is a batch. Pick one lane with jax.tree.map first.")
        headings = "estimate", "stderr", "p", "low", "high"
        trees = self.estimate, self.stderr, self.pvalue, *self.confidence_interval(confidence_level)
        columns = (np.concatenate([np.ravel(a) for a in jax.tree.leaves(tree)]) for tree in trees)
        title = (
            f"Orthogonal estimate, n = {len(self.scores)}, {100 * confidence_level:g}% intervals"
        )
        return table(title, self.names, dict(zip(headings, columns, strict=True)))


class SplitFit(NamedTuple):
    """What one split of the rows gives. ``influence`` is each row's share of the error."""

    estimate: Array
    influence: Array
    leverage: Array
    scores: Array
    nuisance_scores: Array
    nuisance: PyTree
    weights: Array


def pooled(fits: SplitFit, clusters: Labels | None, like: PyTree) -> OrthogonalResult:
    """Pool fits stacked on a first axis by their medians (Chernozhukov et al. 2018)."""
    room = jnp.abs(1 - fits.leverage) / (1 - DOMINANT_LEVERAGE)
    influence = fits.influence / jnp.clip(room, 10 * jnp.finfo(room.dtype).eps, 1)[:, :, None]
    freedom, correction = None, 1.0
    if clusters is not None:
        totals = functools.partial(
            jax.ops.segment_sum, segment_ids=clusters.of_rows, num_segments=clusters.count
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
    means = jax.tree.map(lambda leaf: leaf.mean(axis=0), fits)
    return OrthogonalResult(
        estimate=unflatten(estimate, like),
        stderr=unflatten(stderr, like),
        covariance=mean * jnp.outer(rescale, rescale),
        scores=means.scores,
        nuisance_scores=means.nuisance_scores,
        nuisance=means.nuisance,
        weights=means.weights,
        df=freedom,
    )


def _median(values: Array) -> Array:
    return values[0] if len(values) == 1 else jnp.median(values, axis=0)


@jax.jit
def _pvalues(estimate: PyTree, stderr: PyTree, df: Array | None) -> PyTree:
    def pvalue(value: Array, error: Array) -> Array:
        ratio = jnp.where(value == 0, 0, jnp.abs(value) / error)
        if df is None:
            return jax.scipy.special.erfc(ratio / np.sqrt(2))
        return 2 * jnp.exp(t_log_tail(ratio.T, df.T)).T  # Batch axes lead, so align from the left.

    return jax.tree.map(pvalue, estimate, stderr)
