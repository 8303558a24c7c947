"""Factorisations of small matrices that are safe under ``vmap``.

On a CPU, jaxlib 0.10 spreads a batch of LAPACK calls over the thread pool and waits for it there,
so two batches at once deadlock a pool of two. These take one matrix at a time, and their
derivatives use only matrix products.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_batching import sequential_vmap
from jax.scipy.linalg import solve_triangular

from jprob.core.units import ratio

# At these sizes a triangular solve wakes OpenBLAS's threads, which then spin for the rest of a fit
# and double its time.
INVERT_BY_PRODUCTS = range(32, 129)


def _factorisation(tangent: Callable[[Any, Array], Any]) -> Callable[..., Callable[[Array], Any]]:
    """Decorate a function of one matrix, given ``tangent(output, change of the matrix)``."""

    def decorate(function: Callable[[Array], Any]) -> Callable[[Array], Any]:
        @jax.custom_jvp
        @functools.wraps(function)
        def wrapped(matrix: Array) -> Any:
            return (sequential_vmap(function) if jax.default_backend() == "cpu" else function)(
                matrix
            )

        @wrapped.defjvp
        def rule(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Any, Any]:
            output = wrapped(*primals)
            with jax.default_matmul_precision("highest"):
                return output, tangent(output, *tangents)

        return wrapped

    return decorate


def upper_half(matrix: Array) -> Array:
    """The upper triangular U for which U + U' is the symmetric part of ``matrix``."""
    return (matrix + matrix.T) * (np.triu(np.ones(matrix.shape)) / 2 - np.eye(len(matrix)) / 4)


def _invert(upper: Array) -> Array:
    d = len(upper)
    if d not in INVERT_BY_PRODUCTS:
        return solve_triangular(upper, jnp.eye(d))

    def merge(level: Array, inverse: Array) -> Array:
        """From the inverses of diagonal blocks, those of blocks twice as large."""
        block = jnp.arange(d) >> level
        between = jnp.where((block[:, None] ^ block) == 1, upper, 0)
        return inverse - jnp.linalg.multi_dot([inverse, between, inverse], precision="highest")

    return jax.lax.fori_loop(0, (d - 1).bit_length(), merge, jnp.diag(1 / jnp.diag(upper)))


@_factorisation(lambda inverse, change: -inverse @ change @ inverse)
def invert_upper(upper: Array) -> Array:
    """The inverse of an upper triangular matrix."""
    return _invert(upper)


@_factorisation(lambda root, change: -root @ upper_half(root.T @ change @ root))
def inverse_cholesky(matrix: Array) -> Array:
    """The upper triangular T with ``T T' = matrix⁻¹``; NaN unless it is positive definite."""
    return _invert(jnp.linalg.cholesky(matrix).T)


def _qr_tangent(factors: tuple[Array, Array], change: Array) -> tuple[Array, Array]:
    basis, triangle = factors
    moved = change @ invert_upper(triangle)
    growth = 2 * upper_half(basis.T @ moved)
    return moved - basis @ growth, growth @ triangle


@_factorisation(_qr_tangent)
def qr(matrix: Array) -> tuple[Array, Array]:
    """The reduced QR factors of a tall matrix."""
    basis, triangle = jnp.linalg.qr(matrix)
    return basis, triangle


def _eigh_tangent(pairs: tuple[Array, Array], change: Array) -> tuple[Array, Array]:
    values, vectors = pairs
    turned = vectors.T @ (change + change.T) @ vectors / 2
    return jnp.diag(turned), vectors @ (turned * ratio(jnp.ones(()), values - values[:, None]))


@_factorisation(_eigh_tangent)
def eigh(matrix: Array) -> tuple[Array, Array]:
    """The ascending eigenvalues and the eigenvectors of a symmetric matrix."""
    values, vectors = jnp.linalg.eigh(matrix)
    return values, vectors
