"""Solve a linear system that weights on its rows make symmetric and positive definite.

Conjugate gradients measure the error with those weights, so they overlook a light coordinate, or
in the transposed system all the others. The solve is repeated on whatever it overlooked.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

Operator = Callable[[Array], Array]

# Added to the diagonal, in rounding errors, so that the matrix stays positive definite.
RIDGE_ULPS = 2
# Conjugate gradients gain a fixed factor every sqrt(condition number) <= eps**-0.5 steps.
MAX_LINEAR_ITER = 20_000
# Each round settles the weights within some ten decades of each other.
MAX_ROUNDS = 6


class _Refinement(NamedTuple):
    found: Array
    residual: Array
    # The residual where it is large next to the coordinate's own size, and zero elsewhere.
    overlooked: Array
    n_rounds: Array


def solve_weighted(matrix: Operator, target: Array, weights: Array) -> Array:
    """The solution, differentiable in ``matrix`` and ``target``; NaN if it is not found.

    A coordinate of weight zero must have the identity's column.
    """
    limits = jnp.finfo(weights.dtype)
    weighted = weights > limits.tiny / limits.eps * jnp.max(weights)
    root = jnp.sqrt(jnp.where(weighted, weights, 0))
    inverse_root = jnp.where(weighted, 1 / root, 0)

    def symmetrised(vector: Array) -> Array:
        return root * matrix(inverse_root * vector) + RIDGE_ULPS * limits.eps * vector

    def solve(matvec: Operator, target: Array) -> Array:
        found = inverse_root * _refined(symmetrised, root * target, root)
        return jnp.where(weighted, found, target - matvec(found))

    def solve_transposed(vecmat: Operator, target: Array) -> Array:
        direct = jnp.where(weighted, 0, target)
        return direct + root * _refined(symmetrised, inverse_root * (target - vecmat(direct)), root)

    return jax.lax.custom_linear_solve(matrix, target, solve, solve_transposed)


def _refined(matrix: Operator, target: Array, root: Array) -> Array:
    tol = jnp.finfo(target.dtype).eps ** 0.5

    def refine(last: _Refinement) -> _Refinement:
        correction, image = _conjugate_gradients(matrix, last.overlooked)
        found, residual = last.found + correction, last.residual - image
        typical = root * (root @ jnp.abs(found)) / (root @ root)
        unsettled = jnp.abs(residual) > tol * (jnp.abs(target) + jnp.abs(found) + typical)
        return _Refinement(found, residual, jnp.where(unsettled, residual, 0), last.n_rounds + 1)

    def unfinished(state: _Refinement) -> Array:
        return jnp.any(state.overlooked != 0) & (state.n_rounds < MAX_ROUNDS)

    start = _Refinement(jnp.zeros_like(target), target, target, jnp.int32(0))
    return jax.lax.while_loop(unfinished, refine, start).found


def _conjugate_gradients(matrix: Operator, target: Array) -> tuple[Array, Array]:
    """The solution, or NaN, and its product with the matrix."""
    limits, norm = jnp.finfo(target.dtype), jnp.linalg.norm
    size = jnp.maximum(jnp.max(jnp.abs(target)), limits.tiny)
    target = target / size
    found, _ = jax.scipy.sparse.linalg.cg(
        matrix, target, tol=limits.eps**0.7, maxiter=MAX_LINEAR_ITER
    )
    image = matrix(found)
    solved = norm(image - target) <= limits.eps**0.4 * norm(target) + 100 * limits.eps * norm(found)
    return jnp.where(solved, found * size, jnp.nan), image * size
