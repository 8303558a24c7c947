"""Kernel ridge regression on random features, refitted as they adapt to the data."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from jprob.core.blocks import map_blocks, sum_blocks
from jprob.core.columns import column_scales
from jprob.core.factorisations import constant_eigh, inverse_cholesky
from jprob.core.memory import require_fit
from jprob.core.results import static_field
from jprob.core.status import Check
from jprob.core.units import power_or_zero, probabilities
from jprob.estimation.orthogonal.learning.base import BLOCK_ROWS, Learner, Predictor
from jprob.estimation.orthogonal.learning.inputs import Inputs, fit_inputs
from jprob.estimation.orthogonal.learning.penalty import Data, leave_one_out_penalties
from jprob.estimation.orthogonal.learning.products import MAX_PRODUCTS, product_spreads
from jprob.estimation.orthogonal.learning.random_features import Features, adapted, draw_features
from jprob.estimation.orthogonal.learning.ridge import penalty_checks, solve_ridge

# Small penalties magnify the Gram matrix's rounding.
REFINEMENTS = 2
# Part of every chosen penalty. Nearer to float32's rounding, the data's units would move the fit.
LEAST_PENALTY = 2e-6
# Shrinkage errs alike in all nuisances, and so biases an orthogonal estimate, while noise averages
# out. So cross-fitting takes this share of the penalty that predicts best.
UNDERSMOOTHING = 1 / 3
# The earlier fits take this share of the penalty that their prior implies, which needs no spectrum.
TRIAL_SHARE = 0.5
# Times the features' total variance, this keeps their rounded covariance positive definite.
TRIAL_FLOOR = 1e-5
# A fit is taken to leave at least this share of the noise in its residuals.
LEAST_RESIDUAL_SHARE = 0.1


class _Fit(NamedTuple):
    features: Features
    mean: Array
    coefficients: Array


class KernelRidge(Learner):
    """See :func:`jprob.learners.kernel_ridge`."""

    penalty: Array | None
    n_features: int = static_field()
    n_rounds: int = static_field()
    needs_support: ClassVar[bool] = True

    def train(self, key: Array, x: Array, y: Array, weights: Array) -> Predictor:
        return self._train(key, x, y, weights, 1.0)

    def fitted_values(self, key: Array, x: Array, y: Array, weights: Array) -> Array:
        return self._train(key, x, y, weights, UNDERSMOOTHING)(x)

    def _train(self, key: Array, x: Array, y: Array, weights: Array, smoothing: float) -> Predictor:
        n, p = x.shape
        width = 8 * p + self.n_features + MAX_PRODUCTS
        require_fit(
            f"kernel ridge on {p} columns",
            4 * width * (width + min(n, BLOCK_ROWS)),
            "Use learners.mlp, fewer columns or fewer features",
        )
        shares = probabilities(weights, n)
        inputs, (y_mean, y_inverse) = fit_inputs(x, shares), column_scales(y, shares)
        z, targets = inputs(x), (y - y_mean) * y_inverse
        penalty = None if self.penalty is None else self.penalty / jnp.sum(weights > 0)

        features = draw_features(key, inputs.varies(), self.n_features)
        if self.n_rounds > 1:
            features = _adapt(features, (z, targets, shares), self.n_rounds - 1)
        fit = _fit(features, z, targets, shares, penalty, smoothing)
        fit = fit._replace(coefficients=fit.coefficients * power_or_zero(y_inverse, -1))
        return Partial(_predict, fit, inputs, y_mean)

    def checks(self) -> list[Check]:
        return penalty_checks(self.penalty)


def _adapt(features: Features, data: Data, n_rounds: int) -> Features:
    """The features after some trial fits, each of which sets the next one's prior."""
    z, _, shares = data
    spreads, per_row = product_spreads(z, shares), shares @ shares

    def one_round(state: tuple[Features, Array], turn: Array) -> tuple[Any, None]:
        features, noise = state
        mean, gram, moments = _moments(features, *data)
        penalty = TRIAL_SHARE * noise * per_row + TRIAL_FLOOR * (1 + jnp.trace(gram))
        root = inverse_cholesky(gram + penalty * jnp.eye(len(gram)))
        freedom = len(gram) - penalty * jnp.sum(root**2)
        inflation = 1 / jnp.maximum(1 - freedom * per_row, LEAST_RESIDUAL_SHARE)
        coefficients = root @ (root.T @ moments)
        return adapted(features, mean, coefficients, data, spreads, inflation, turn == 0), None

    return jax.lax.scan(one_round, (features, jnp.ones(())), jnp.arange(n_rounds))[0][0]


def _moments(
    features: Features, z: Array, targets: Array, shares: Array
) -> tuple[Array, Array, Array]:
    """The features' means, their covariance, and their covariances with the targets."""

    def total(block: tuple[Array, Array], present: Array) -> Array:
        return (block[1] * present) @ features(block[0])

    mean = sum_blocks(total, (z, shares), BLOCK_ROWS)
    centred = Partial(_centred, features, mean)

    def products(block: tuple[Array, Array, Array], present: Array) -> tuple[Array, Array]:
        values = centred(block[0])
        weighted = (values * (block[2] * present)[:, None]).T
        return weighted @ values, weighted @ block[1]

    return mean, *sum_blocks(products, (z, targets, shares), BLOCK_ROWS)


def _fit(
    features: Features,
    z: Array,
    targets: Array,
    shares: Array,
    penalty: Array | None,
    smoothing: float,
) -> _Fit:
    mean, gram, moments = _moments(features, z, targets, shares)
    centred = Partial(_centred, features, mean)
    eigenvalues, axes = constant_eigh(gram)
    spectrum = jnp.maximum(eigenvalues, jnp.finfo(z.dtype).eps * eigenvalues[-1]), axes
    if penalty is None:
        raised = spectrum[0] + LEAST_PENALTY, axes
        best = leave_one_out_penalties(centred, (z, targets, shares), raised)
        penalties = LEAST_PENALTY + smoothing * best
    else:
        penalties = jnp.full(targets.shape[1], penalty)

    def gram_times(vectors: Array) -> Array:
        def of_block(block: tuple[Array, Array], present: Array) -> Array:
            values = centred(block[0])
            return (((values @ vectors) * (block[1] * present)[:, None]).T @ values).T

        return sum_blocks(of_block, (z, shares), BLOCK_ROWS)

    return _Fit(features, mean, solve_ridge(gram_times, moments, penalties, spectrum, REFINEMENTS))


def _centred(features: Features, mean: Array, rows: Array) -> Array:
    return features(rows) - mean


def _predict(fit: _Fit, inputs: Inputs, y_mean: Array, x: Array) -> Array:
    def block(rows: Array) -> Array:
        return _centred(fit.features, fit.mean, inputs(rows)) @ fit.coefficients + y_mean

    return map_blocks(block, x, BLOCK_ROWS)
