"""Ridge regression on any features, with each target's penalty chosen by leave-one-out."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jprob.core.blocks import sum_blocks
from jprob.core.columns import column_scales, power_or_zero, principal_axes
from jprob.core.intake import probabilities
from jprob.core.status import Check, Status
from jprob.estimation.orthogonal.learning.base import Learner, Predictor

# Candidate penalties, for features of variance about one: three to a decade.
PENALTY_GRID = np.logspace(-6, 3, 28)
# What float32 rounding, or the least candidate penalty, leaves of an exactly linear target.
LINEAR_RESOLUTION = 1e-4
# Rows whose features are held at once.
BLOCK_ROWS = 4096


class Ridge(Learner):
    """See :func:`jprob.learners.ridge`."""

    penalty: Array | None

    def train(self, key: Array, x: Array, y: Array, weights: Array) -> Predictor:
        shares = probabilities(weights, len(x))
        (x_mean, x_inverse), (y_mean, y_inverse) = (column_scales(a, shares) for a in (x, y))
        z, targets = (x - x_mean) * x_inverse, (y - y_mean) * y_inverse
        spectrum = principal_axes(z * jnp.sqrt(shares)[:, None])
        if self.penalty is None:
            penalties = leave_one_out_penalties(lambda rows: rows, z, targets, shares, spectrum)
        else:
            penalties = jnp.full(y.shape[1], self.penalty / jnp.sum(weights > 0))
        weighted = shares[:, None] * z
        coefficients = solve_ridge(
            lambda c: weighted.T @ (z @ c), weighted.T @ targets, penalties, spectrum
        )
        slopes = x_inverse[:, None] * coefficients * power_or_zero(y_inverse, -1)
        return Partial(_linear, x_mean, slopes, y_mean)

    def checks(self) -> list[Check]:
        return penalty_checks(self.penalty)

    def resolution(self) -> float:
        return LINEAR_RESOLUTION


def penalty_checks(penalty: Array | None) -> list[Check]:
    """A given penalty is finite and not negative."""
    if penalty is None:
        return []
    failed = ~(jnp.isfinite(penalty) & (penalty >= 0))
    message = "penalty must be finite and not negative, got {0:g}."
    return [Check(failed, Status.BAD_INPUT, message, (penalty,))]


def solve_ridge(
    gram_times: Callable[[Array], Array],
    moments: Array,
    penalties: Array,
    spectrum: tuple[Array, Array],
) -> Array:
    """Solve ``(G + penalty) c = moments`` column by column, within the span of ``G``.

    Derivatives come from the equation: those of eigenvectors are infinite at equal eigenvalues.
    """
    eigenvalues, axes = spectrum
    shifted = jnp.where(eigenvalues[:, None] > 0, eigenvalues[:, None] + penalties, 0)
    gains = jax.lax.stop_gradient(power_or_zero(shifted, -1))
    return jax.lax.custom_linear_solve(
        lambda c: gram_times(c) + c * penalties,
        moments,
        lambda _, right: axes @ (gains * (axes.T @ right)),
        symmetric=True,
    )


def leave_one_out_penalties(
    features: Callable[[Array], Array],
    rows: Array,
    targets: Array,
    shares: Array,
    spectrum: tuple[Array, Array],
) -> Array:
    """For each centred target, the penalty with the least weighted error ``r / (1 - leverage)``.

    Args:
        features: Maps a block of ``rows`` to its centred features.
        rows: Shape ``(n, p)``.
        targets: Shape ``(n, k)``.
        shares: Row weights that sum to one.
        spectrum: The eigenvalues and eigenvectors of the features' weighted covariance.
    """
    eigenvalues, axes = spectrum
    grid = jnp.asarray(PENALTY_GRID, eigenvalues.dtype)
    gains = power_or_zero(jnp.where(eigenvalues[:, None] > 0, eigenvalues[:, None] + grid, 0), -1)
    data = jax.lax.stop_gradient((rows, targets, shares))

    def moments(block: tuple[Array, Array, Array], present: Array) -> Array:
        return features(block[0]).T @ (block[1] * (block[2] * present)[:, None])

    rotated_moments = axes.T @ sum_blocks(moments, data, BLOCK_ROWS)
    paths = (rotated_moments[:, :, None] * gains[:, None, :]).reshape(len(gains), -1)

    def errors(block: tuple[Array, Array, Array], present: Array) -> Array:
        rotated, share = features(block[0]) @ axes, block[2] * present
        leverage = share[:, None] * (1 + jnp.square(rotated) @ gains)
        residuals = block[1][:, :, None] - (rotated @ paths).reshape(len(share), -1, len(grid))
        left_out = residuals / jnp.maximum(1 - leverage, jnp.finfo(share.dtype).eps)[:, None, :]
        return (share @ jnp.square(left_out).reshape(len(share), -1)).reshape(-1, len(grid))

    return grid[jnp.argmin(sum_blocks(errors, data, BLOCK_ROWS), axis=1)]


def _linear(x_mean: Array, slopes: Array, y_mean: Array, x: Array) -> Array:
    return (x - x_mean) @ slopes + y_mean
