"""The partially linear model, by double machine learning."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jprob.core.checks import finite
from jprob.core.columns import column_scales
from jprob.core.factorisations import inverse_and_log_det
from jprob.core.intake import ArrayLike, as_numbers, as_points
from jprob.core.kernel import kernel
from jprob.core.labels import refuse_reordered_rows
from jprob.core.options import as_count, as_key
from jprob.core.status import Check, Status
from jprob.core.units import probabilities
from jprob.estimation.orthogonal.crossfit import (
    as_controls,
    as_min_unexplained,
    cross_predict,
    identified,
    learner_checks,
)
from jprob.estimation.orthogonal.learning.base import Learner
from jprob.estimation.orthogonal.result import OrthogonalResult, SplitFit, pooled
from jprob.estimation.orthogonal.splitting import Splitting, as_splitting, assign_folds
from jprob.estimation.orthogonal.support import support_of_controls, support_of_fit

# Order 2 is refused unless its denominator is this many standard errors from zero.
MIN_NON_GAUSSIAN_DEVIATIONS = 3


def partially_linear(
    key: Array,
    y: ArrayLike,
    d: ArrayLike,
    x: ArrayLike,
    *,
    learner: Any = None,
    folds: int | ArrayLike = 5,
    order: int = 1,
    moment: int = 2,
    n_repeats: int = 1,
    clusters: ArrayLike | None = None,
    segments: ArrayLike | None = None,
    min_unexplained: float | None = None,
    n_folds: int | None = None,
    n_segments: int | None = None,
) -> OrthogonalResult:
    r"""Estimate the effect :math:`\theta` in :math:`Y = \theta D + \alpha(X) + U`.

    With out-of-fold residuals w of Y and v of D on X (Chernozhukov et al. 2018):

    .. math:: \hat\theta = \frac{\sum w \varphi(v)}{\sum v \varphi(v)}, \qquad
        \text{stderr} = \frac{\sqrt{\sum (w - \hat\theta v)^2 \varphi(v)^2}}{|\sum v \varphi(v)|}

    Order 1 has :math:`\varphi(v) = v`. Order 2 (Mackey, Syrgkanis and Zadik 2018) tolerates worse
    nuisance fits, but needs noise in D that is not Gaussian and whose moments do not depend on X.
    With the flexible learners, the sums fade out the few rows that lie far from all the others.

    Args:
        key: Draws the folds and the learner's randomness.
        y: The outcome, shape ``(n,)``.
        d: The treatment, shape ``(n,)``, or several, shape ``(n, k)``.
        x: The controls, shape ``(n, p)``.
        learner: From :mod:`jprob.learners`; the default is ``kernel_ridge()``.
        folds: Their number, or a label for each row: shape ``(n,)`` or ``(n_repeats, n)``.
        order: The order of orthogonality, 1 or 2.
        moment: For order 2: 2 for skewed noise, where :math:`\varphi = v^2 - \mu_2`; 3 for
            symmetric noise, where :math:`\varphi = v^3 - 3\mu_2 v - \mu_3`.
        n_repeats: Random splits to pool by their median; their spread enters the error.
        clusters: A label for each row. Folds keep clusters whole, and errors allow for any
            dependence within them.
        segments: A label for each row. Each segment gets its own nuisance fits.
        min_unexplained: The effect counts as not identified if less than this share of the
            treatment's deviation is left: by default 1e-4 for ``ridge`` and 0.1 for others.
        n_folds: For traced fold labels, which run from 0: the most there can be (default 10).
        n_segments: The same for traced segment labels.

    Returns:
        A result whose ``estimate`` is a scalar if ``d`` is a vector, and has shape ``(k,)`` if not.

    Example:
        >>> x, v, u = np.random.default_rng(0).normal(size=(3, 200))
        >>> d = x + v
        >>> result = jprob.partially_linear(
        ...     jax.random.key(0), 0.5 * d + x + u, d, x, learner=jprob.learners.ridge()
        ... )
        >>> low, high = result.confidence_interval()
        >>> bool(low < 0.5 < high)
        True
    """
    refuse_reordered_rows(
        {"y": y, "d": d, "x": x, "folds": folds, "clusters": clusters, "segments": segments}
    )
    names = tuple(map(str, d.columns)) if hasattr(d, "columns") else None
    key, y, d = as_key(key), as_numbers("y", y), as_numbers("d", d)
    if y.shape not in (d.shape[:1], (*d.shape[:1], 1)) or d.ndim == 0:
        raise ValueError(
            f"y must have shape (n,) and d shape (n,) or (n, k), got {y.shape} and {d.shape}."
        )
    if as_count("order", order) > 2 or as_count("moment", moment, minimum=2) > 3:
        raise ValueError(f"order must be 1 or 2 and moment 2 or 3, got {order} and {moment}.")
    x, learner = as_controls(key, x, learner, len(y))
    splitting = as_splitting(
        len(y),
        folds,
        n_folds=n_folds,
        n_repeats=n_repeats,
        clusters=clusters,
        segments=segments,
        n_segments=n_segments,
    )
    outcome = as_points("y", y, centre=learner.ignores_shifts)
    treatments = as_points("d", d, centre=learner.ignores_shifts)
    result = _partially_linear(
        key,
        outcome,
        treatments,
        x,
        np.concatenate([_origin(y, outcome), _origin(d, treatments)]),
        learner,
        splitting,
        as_min_unexplained(min_unexplained, learner),
        power=1 if order == 1 else int(moment),
        scalar=d.ndim == 1,
    )
    return result if names is None else dataclasses.replace(result, labels=names)


@kernel("partially_linear", static=("power", "scalar"))
def _partially_linear(
    key: Array,
    y: Array,
    d: Array,
    x: Array,
    origins: ArrayLike,
    learner: Learner,
    splitting: Splitting,
    min_unexplained: float,
    *,
    power: int,
    scalar: bool,
) -> tuple[OrthogonalResult, list[Check]]:
    n, k = d.shape
    fold_key, learner_key = jax.random.split(key)
    folds, checks = assign_folds(fold_key, splitting, n)
    targets = jnp.concatenate([y, d], axis=1)
    supported = support_of_controls(learner, x)
    unit = jax.lax.stop_gradient(column_scales(d, probabilities(supported**2, n))[1])

    def one_split(split: tuple[Array, Array]) -> tuple[SplitFit, Array, Array, Array]:
        key = jax.random.fold_in(learner_key, split[0])
        fitted = cross_predict(key, learner, x, targets, supported**2, split[1], splitting)
        root = supported * support_of_fit(learner, fitted, targets - fitted, supported**2)
        residuals = (targets - fitted) * root[:, None]
        w, v = residuals[:, 0], residuals[:, 1:] * unit
        phi, strength = _instruments(v, root, power)
        inverse, _ = inverse_and_log_det(phi.T @ v)
        scaled = inverse @ (phi.T @ w)
        theta, u = scaled * unit, w - v @ scaled
        pull = phi @ inverse.T
        fit = SplitFit(
            estimate=theta,
            influence=u[:, None] * pull * unit,
            leverage=jnp.sum(v * pull, axis=1),
            scores=u[:, None] * phi / unit**power,
            nuisance_scores=jnp.column_stack([u, residuals[:, 1:]]),
            nuisance=fitted[:, 0] + origins[0] - (fitted[:, 1:] + origins[1:]) @ theta,
            weights=root**2,
        )
        return fit, fitted, v.T @ v / (root @ root), strength

    fits, fitted, unexplained, strength = jax.lax.map(one_split, (jnp.arange(len(folds)), folds))
    checks += finite(y=y, d=d, x=x) + learner_checks(learner, fitted)
    subject = "the treatment" if k == 1 else "a combination of the treatments"
    checks.append(identified(unexplained, min_unexplained, subject))
    if power > 1:
        checks.append(_non_gaussian(jnp.min(strength), power))
    return pooled(fits, splitting.clusters, d[0, 0] if scalar else d[0]), checks


def _origin(given: Any, centred: Array) -> np.ndarray:
    """What centring on the host took from each column; it belongs to the nuisance."""
    if not isinstance(given, np.ndarray):
        return np.zeros(centred.shape[1], centred.dtype)
    with np.errstate(invalid="ignore"):  # The kernel refuses an infinity.
        return (given[0] - centred[0]).astype(centred.dtype)


def _instruments(v: Array, root: Array, power: int) -> tuple[Array, Array]:
    """φ(v), and how many standard errors the mean of vφ(v) is from zero.

    Both v and φ carry the factor ``root``, the square root of each row's weight.
    """
    if power == 1:
        return v, jnp.array(jnp.inf)
    # Moments are scaled by each row's root, so that φ is a weight times that of the plain residual.
    root = root[:, None]
    second = root**2 * jnp.sum(v**2, axis=0) / jnp.sum(root**2)
    cubic = v**3 - 3 * second * v
    third = root**3 * jnp.sum(cubic, axis=0) / jnp.sum(root**3)
    if power == 2:
        phi, influence = v**2 - second, cubic
    else:
        phi, influence = cubic - third, v**4 - 6 * second * v**2 - 4 * third * v
    size, spread = jax.lax.stop_gradient((jnp.mean(v * phi, axis=0), influence))
    return phi, len(v) ** 0.5 * jnp.abs(size) / jnp.std(spread, axis=0)


def _non_gaussian(strength: Array, power: int) -> Check:
    shape, other = ("skewness", "moment=3") if power == 2 else ("excess kurtosis", "moment=2")
    return Check(
        ~(strength >= MIN_NON_GAUSSIAN_DEVIATIONS),
        Status.NO_SOLUTION,
        f"order 2 needs treatment noise that is not Gaussian, but its {shape} is only {{0:.2g}} "
        f"standard errors from zero. Use order=1, or try {other}.",
        (strength,),
    )
