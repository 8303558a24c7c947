"""Estimate the covariance of the scores, within the directions in which they vary."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jprob.core.columns import NOISE_ROUNDINGS, principal_axes
from jprob.core.factorisations import constant_eigh, inverse_cholesky
from jprob.core.status import Check, Status
from jprob.core.units import power_or_zero


class Whitened(NamedTuple):
    """Centred scores in two bases.

    Attributes:
        unit: Each column's block sums have a sum of squares of one, or it is zero.
        white: ``columns @ transform``, whose block sums are orthonormal or zero.
        scales: What the columns are multiplied by in ``unit``.
        transform: See ``white``.
        correlation: The Gram matrix of ``unit``'s block sums.
        rank: The number of non-zero columns of ``white``.
    """

    unit: Array
    white: Array
    scales: Array
    transform: Array
    correlation: Array
    rank: Array

    def of(self, columns: Array) -> "Whitened":
        """Other rows, in the same two bases."""
        return self._replace(unit=columns * self.scales, white=columns @ self.transform)


def whiten(columns: Array, block_size: int) -> Whitened:
    """Whiten standardised scores by the outer product of their sums over blocks."""
    sums = block_sums(columns, block_size)
    eigenvalues, axes = principal_axes(sums)
    rough = axes * power_or_zero(eigenvalues, -0.5)
    # The Cholesky step refines the constant first one, and carries the derivatives.
    rotated = sums @ rough
    transform = rough @ inverse_cholesky(rotated.T @ rotated + jnp.diag(1.0 * (eigenvalues <= 0)))
    gram = sums.T @ sums
    scales = power_or_zero(jnp.diag(gram), -0.5)
    correlation = gram * jnp.outer(scales, scales)
    rank = jnp.sum(eigenvalues > 0)
    return Whitened(columns * scales, columns @ transform, scales, transform, correlation, rank)


def unsaturated(rank: Array, n_independent: int) -> Check:
    """With as many directions as rows, every order of the rows gives the same statistic."""
    message = (
        f"the scores span {{0:.0f}} directions, as many as {n_independent} independent rows allow, "
        "so no change could show. Pass watch= or sketch=."
    )
    return Check(rank >= n_independent - 1, Status.NO_SOLUTION, message, (rank,))


def block_sums(rows: Array, block_size: int) -> Array:
    """Sums over consecutive blocks of rows; the last may be short."""
    return rows if block_size == 1 else in_chunks(rows, block_size).sum(axis=1)


def in_chunks(rows: Array, size: int) -> Array:
    """The rows, padded with zeros and shaped ``(chunks, size, ...)``."""
    padding = [(0, -len(rows) % size)] + [(0, 0)] * (rows.ndim - 1)
    return jnp.pad(rows, padding).reshape(-1, size, *rows.shape[1:])


def pseudo_inverse_root(gram: Array, floor: Array | float = 0.0) -> tuple[Array, Array]:
    """W with ``W W'`` the pseudo-inverse of a well-scaled matrix, and its rank; both constants."""
    eigenvalues, axes = constant_eigh(gram)
    noise = NOISE_ROUNDINGS * jnp.finfo(gram.dtype).eps * jnp.max(jnp.abs(eigenvalues))
    real = eigenvalues > jnp.maximum(noise, floor)
    return axes * power_or_zero(eigenvalues * real, -0.5), jnp.sum(real)
