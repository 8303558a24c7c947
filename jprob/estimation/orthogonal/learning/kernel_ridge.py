"""Kernel ridge regression on random features, refitted as they adapt to the data."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from jprob.core.blocks import map_blocks, sum_blocks
from jprob.core.columns import column_scales, eigen, power_or_zero
from jprob.core.intake import probabilities
from jprob.core.memory import require_fit
from jprob.core.results import static_field
from jprob.core.status import Check
from jprob.estimation.orthogonal.learning.base import Learner, Predictor
from jprob.estimation.orthogonal.learning.inputs import Inputs, fit_inputs
from jprob.estimation.orthogonal.learning.random_features import Features, adapted, draw_features
from jprob.estimation.orthogonal.learning.ridge import (
    BLOCK_ROWS,
    leave_one_out_penalties,
    penalty_checks,
    solve_ridge,
)


class _Fit(NamedTuple):
    features: Features
    mean: Array
    coefficients: Array


class KernelRidge(Learner):
    """See :func:`jprob.learners.kernel_ridge`."""

    penalty: Array | None
    n_features: int = static_field()
    n_rounds: int = static_field()

    def train(self, key: Array, x: Array, y: Array, weights: Array) -> Predictor:
        n, p = x.shape
        require_fit(
            f"kernel ridge on {p} columns",
            4 * (8 * p + self.n_features) * (8 * p + self.n_features + min(n, BLOCK_ROWS)),
            "Use learners.mlp, fewer columns or fewer features",
        )
        shares = probabilities(weights, n)
        inputs, (y_mean, y_inverse) = fit_inputs(x, shares), column_scales(y, shares)
        z, targets = inputs(x), (y - y_mean) * y_inverse
        penalty = None if self.penalty is None else self.penalty / jnp.sum(weights > 0)

        def one_round(features: Features, last: Array) -> tuple[Features, _Fit]:
            fit = _fit(features, z, targets, shares, penalty)
            return jax.lax.cond(
                last, lambda: features, lambda: adapted(*fit, z, targets, shares)
            ), fit

        start = draw_features(key, inputs.varies(), self.n_features)
        fits = jax.lax.scan(one_round, start, jnp.arange(self.n_rounds) == self.n_rounds - 1)[1]
        fit = jax.tree.map(lambda leaf: leaf[-1], fits)
        fit = fit._replace(coefficients=fit.coefficients * power_or_zero(y_inverse, -1))
        return Partial(_predict, fit, inputs, y_mean)

    def checks(self) -> list[Check]:
        return penalty_checks(self.penalty)


def _fit(
    features: Features, z: Array, targets: Array, shares: Array, penalty: Array | None
) -> _Fit:
    def total(block: tuple[Array, Array], present: Array) -> Array:
        return (block[1] * present) @ features(block[0])

    mean = sum_blocks(total, (z, shares), BLOCK_ROWS)

    def centred(rows: Array) -> Array:
        return features(rows) - mean

    def products(block: tuple[Array, Array, Array], present: Array) -> tuple[Array, Array]:
        values = centred(block[0])
        weighted = (values * (block[2] * present)[:, None]).T
        return weighted @ values, weighted @ block[1]

    gram, moments = sum_blocks(products, (z, targets, shares), BLOCK_ROWS)
    eigenvalues, axes = eigen(gram)
    spectrum = jnp.maximum(eigenvalues, jnp.finfo(z.dtype).eps * eigenvalues[-1]), axes
    if penalty is None:
        penalties = leave_one_out_penalties(centred, z, targets, shares, spectrum)
    else:
        penalties = jnp.full(targets.shape[1], penalty)
    return _Fit(features, mean, solve_ridge(lambda c: gram @ c, moments, penalties, spectrum))


def _predict(fit: _Fit, inputs: Inputs, y_mean: Array, x: Array) -> Array:
    def block(rows: Array) -> Array:
        return (fit.features(inputs(rows)) - fit.mean) @ fit.coefficients + y_mean

    return map_blocks(block, x, BLOCK_ROWS)
