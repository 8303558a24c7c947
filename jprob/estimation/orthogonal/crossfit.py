"""Predict each fold from the others, and check that what is left identifies the parameters."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jprob import learners
from jprob.core.factorisations import constant_eigh
from jprob.core.intake import ArrayLike, as_points
from jprob.core.options import as_fraction
from jprob.core.status import Check, Status
from jprob.estimation.orthogonal.learning.base import Learner, as_learner
from jprob.estimation.orthogonal.splitting import Splitting, segments_of


def as_controls(key: Array, x: ArrayLike, learner: Any, n: int) -> tuple[Array, Learner]:
    """The ``(n, p)`` controls, centred if the learner allows, and the learner or the default."""
    learner = learners.kernel_ridge() if learner is None else learner
    x = as_points("x", x, centre=isinstance(learner, Learner) and learner.ignores_shifts)
    if len(x) != n:
        raise ValueError(f"x must have one row per example, got {len(x)} rows for {n} examples.")
    return x, as_learner(learner, key, x.shape)


def cross_predict(
    key: Array,
    learner: Learner,
    x: Array,
    targets: Array,
    weights: Array,
    folds: Array,
    splitting: Splitting,
) -> Array:
    """Predict the ``(n, k)`` targets of each fold from the other folds of its segment."""
    segments, n_segments = segments_of(splitting, len(x))
    k = splitting.folds.count

    def fill(predictions: Array, cell: Array) -> tuple[Array, None]:
        inside, in_fold = segments == cell // k, folds == cell % k
        needed = jnp.any(inside & in_fold)

        def fitted() -> Array:
            # Under vmap an empty segment is fitted too; other rows keep its gradient finite.
            others = weights * ~in_fold
            training = others * (inside | ~jnp.any(inside & (others > 0)))
            values = learner.fitted_values(jax.random.fold_in(key, cell), x, targets, training)
            return jnp.where((inside & in_fold)[:, None], values, predictions)

        return jax.lax.cond(needed, fitted, lambda: predictions), None

    cells = jnp.arange(n_segments * k)
    return jax.lax.scan(jax.checkpoint(fill), jnp.zeros_like(targets), cells)[0]


def learner_checks(learner: Learner, predictions: Array) -> list[Check]:
    """The learner's settings are valid and its predictions are finite."""
    message = "the learner predicted NaN or infinity. Check its settings or use another."
    return [*learner.checks(), Check(~jnp.isfinite(predictions), Status.NOT_CONVERGED, message)]


def as_min_unexplained(value: float | None, learner: Learner) -> float:
    """The given share, or the least that the learner can tell from its own error."""
    return learner.resolution() if value is None else as_fraction("min_unexplained", value)


def identified(unexplained: Array, least: float, subject: str) -> Check:
    """Every combination of the parameters keeps a share ``least`` of its deviation.

    Args:
        unexplained: Stacked covariances of the residuals, in units of the total deviations.
        least: The share.
        subject: What the message blames.
    """
    smallest = jnp.vectorize(constant_eigh, signature="(k,k)->(k),(k,k)")(unexplained)[0]
    share = jnp.sqrt(jnp.maximum(jnp.min(smallest), 0))
    # The eigenvalues of several columns carry a rounding error that one column's does not.
    noise = jnp.sqrt(10 * jnp.finfo(share.dtype).eps * jnp.max(smallest)) * (smallest.shape[-1] > 1)
    return Check(
        ~(share > jnp.maximum(least, noise)),
        Status.NO_SOLUTION,
        f"the effect is not identified: {subject} is constant or explained by the controls, which "
        "leave {0:.2g} of its deviation. Drop the controls that determine it, or lower "
        "min_unexplained if what is left is real.",
        (share,),
    )
