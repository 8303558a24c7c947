"""Ridge regression on any features, with each target's penalty chosen by leave-one-out."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from jprob.core.columns import column_scales, principal_axes
from jprob.core.status import Check, Status
from jprob.core.units import power_or_zero, probabilities
from jprob.estimation.orthogonal.learning.base import Learner, Predictor
from jprob.estimation.orthogonal.learning.penalty import leave_one_out_penalties

# What float32 rounding, or the least candidate penalty, leaves of an exactly linear target.
LINEAR_RESOLUTION = 1e-4


class Ridge(Learner):
    """See :func:`jprob.learners.ridge`."""

    penalty: Array | None

    def train(self, key: Array, x: Array, y: Array, weights: Array) -> Predictor:
        shares = probabilities(weights, len(x))
        (x_mean, x_inverse), (y_mean, y_inverse) = (column_scales(a, shares) for a in (x, y))
        z, targets = (x - x_mean) * x_inverse, (y - y_mean) * y_inverse
        spectrum = principal_axes(z * jnp.sqrt(shares)[:, None])
        if self.penalty is None:
            penalties = leave_one_out_penalties(Partial(_identity), (z, targets, shares), spectrum)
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
    n_refinements: int = 0,
) -> Array:
    """Solve ``(G + penalty) c = moments`` column by column, within the span of ``G``.

    Derivatives come from the equation: those of eigenvectors are infinite at equal eigenvalues.
    Each refinement solves again for the residual, and removes most of the spectrum's rounding.
    """
    eigenvalues, axes = spectrum
    shifted = jnp.where(eigenvalues[:, None] > 0, eigenvalues[:, None] + penalties, 0)
    gains = jax.lax.stop_gradient(power_or_zero(shifted, -1))

    def solve(times: Callable[[Array], Array], right: Array) -> Array:
        solution = axes @ (gains * (axes.T @ right))
        for _ in range(n_refinements):
            solution += axes @ (gains * (axes.T @ (right - times(solution))))
        return solution

    return jax.lax.custom_linear_solve(
        lambda c: gram_times(c) + c * penalties, moments, solve, symmetric=True
    )


def _identity(rows: Array) -> Array:
    return rows


def _linear(x_mean: Array, slopes: Array, y_mean: Array, x: Array) -> Array:
    return (x - x_mean) @ slopes + y_mean
