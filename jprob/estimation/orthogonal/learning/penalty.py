"""Choose each target's ridge penalty by leave-one-out, as a smooth function of the data."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jprob.core.blocks import sum_blocks
from jprob.core.control import in_any_lane
from jprob.core.factorisations import inverse_cholesky
from jprob.core.units import power_or_zero
from jprob.estimation.orthogonal.learning.base import BLOCK_ROWS

# Candidate penalties, for features of variance about one: three to a decade.
PENALTY_GRID = np.logspace(-6, 3, 28)
# Errors within this share of each other count as tied at any n; their rounding is far smaller.
MIN_TIE = 1e-4

Spectrum = tuple[Array, Array]
# Rows, centred targets and row weights.
Data = tuple[Array, Array, Array]


def leave_one_out_penalties(
    features: Callable[[Array], Array], data: Data, spectrum: Spectrum
) -> Array:
    """The geometric mean of the candidates, weighted by their leave-one-out error to the power -n.

    Picking the best alone would let rounding, and so the data's units, decide between near ties.

    Args:
        features: A callable pytree that maps a block of rows to its centred features.
        data: The ``(n, p)`` rows, the ``(n, k)`` centred targets, and weights that sum to one.
        spectrum: The eigenvalues and eigenvectors of the features' weighted covariance.
    """
    votes = _votes(_errors(features, data, spectrum), data[2])
    return jnp.exp(votes @ jnp.asarray(np.log(PENALTY_GRID), votes.dtype))


def _votes(errors: Array, shares: Array) -> Array:
    tie = jnp.maximum(jnp.sum(shares**2), MIN_TIE)
    return jax.nn.softmax(-jnp.log(errors + jnp.finfo(errors.dtype).eps ** 2) / tie, axis=1)


@jax.custom_jvp
def _errors(features: Callable[[Array], Array], data: Data, spectrum: Spectrum) -> Array:
    """The ``(k, candidates)`` errors. In the eigenbasis all candidates cost as little as one."""
    eigenvalues, axes = spectrum
    grid = jnp.asarray(PENALTY_GRID, eigenvalues.dtype)
    gains = power_or_zero(jnp.where(eigenvalues[:, None] > 0, eigenvalues[:, None] + grid, 0), -1)

    def moments(block: Data, present: Array) -> Array:
        return features(block[0]).T @ (block[1] * (block[2] * present)[:, None])

    rotated_moments = axes.T @ sum_blocks(moments, data, BLOCK_ROWS)
    paths = (rotated_moments[:, :, None] * gains[:, None, :]).reshape(len(gains), -1)

    def errors(block: Data, present: Array) -> Array:
        rotated, share = features(block[0]) @ axes, block[2] * present
        residuals = block[1][:, :, None] - (rotated @ paths).reshape(len(share), -1, len(grid))
        return _left_out(residuals, (jnp.square(rotated) @ gains)[:, None, :], share)

    return sum_blocks(errors, data, BLOCK_ROWS)


@_errors.defjvp
def _errors_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    # Eigenvectors have no usable derivative where eigenvalues nearly meet.
    with jax.default_matmul_precision("highest"):
        return jax.jvp(_errors_one_by_one, primals, tangents)


def _errors_one_by_one(features: Callable[[Array], Array], data: Data, spectrum: Spectrum) -> Array:
    """The same errors from one factorisation for each candidate, in a basis that stays fixed."""
    eigenvalues, axes = jax.lax.stop_gradient(spectrum)
    axes *= eigenvalues > 0

    def products(block: Data, present: Array) -> tuple[Array, Array]:
        rotated = features(block[0]) @ axes
        weighted = (rotated * (block[2] * present)[:, None]).T
        return weighted @ rotated, weighted @ block[1]

    gram, moments = sum_blocks(products, data, BLOCK_ROWS)
    gram = jnp.diag(eigenvalues) + (gram - jax.lax.stop_gradient(gram))

    def of_candidate(penalty: Array) -> Array:
        root = inverse_cholesky(gram + penalty * jnp.eye(len(gram)))

        def errors(block: Data, present: Array) -> Array:
            white = features(block[0]) @ (axes @ root)
            residuals = block[1] - white @ (root.T @ moments)
            return _left_out(residuals, jnp.sum(white**2, 1, keepdims=True), block[2] * present)

        return sum_blocks(errors, data, BLOCK_ROWS)

    # Most candidates are so far behind that they move no derivative of the choice.
    known = _errors(*jax.lax.stop_gradient((features, data, spectrum)))
    votes = _votes(known, jax.lax.stop_gradient(data[2]))
    contends = jnp.any(votes > MIN_TIE * jnp.finfo(votes.dtype).eps, axis=0)

    def if_contending(candidate: tuple[Array, Array, Array]) -> Array:
        penalty, needed, errors = candidate
        return jax.lax.cond(in_any_lane(needed), of_candidate, lambda _: errors, penalty)

    candidates = jnp.asarray(PENALTY_GRID, gram.dtype), contends, known.T
    return jax.lax.map(jax.checkpoint(if_contending), candidates).T


def _left_out(residuals: Array, distances: Array, shares: Array) -> Array:
    """The weighted sum over rows of ``(residual / (1 - leverage))²``, with an intercept."""
    leverage = jnp.expand_dims(shares, range(1, residuals.ndim)) * (1 + distances)
    room = jnp.maximum(1 - leverage, jnp.finfo(shares.dtype).eps)
    return jnp.tensordot(shares, jnp.square(residuals / room), 1)
