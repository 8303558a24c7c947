"""The two sums of tensor Sinkhorn over the n × n grid of product atoms, safe from underflow.

Pair i reaches atom (j, k) through the kernel A_ij B_ik. For log-scalings w of the pairs,

    D_jk = mean_i exp(w_i) A_ij B_ik,        t_i = mean_jk A_ij B_ik / D_jk

which is two matrix products. An atom far from every pair has a D that underflows whatever the
scaling of A and B. Such remote atoms are listed, and summed in logarithms at O(n) each.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core.control import in_any_lane

# What underflows beside this is negligible, with log-scalings of up to `MAX_LOG_SCALING`.
LEAST_SUM = 1e-20
MAX_LOG_SCALING = 8.0


class Sums(NamedTuple):
    """``mean(log D)`` is ``log_mean + constant``; the second does not depend on w."""

    log_mean: Array
    constant: Array
    t: Array


def plain_sums(left: Array, left_transposed: Array, right: Array, log_u: Array) -> Sums:
    """The sums by matrix products alone. They are NaN if an atom is remote.

    A product is a fifth faster on a CPU if its left factor is stored transposed already.
    """
    sums = _atom_sums(left_transposed, right, log_u)
    near = sums > LEAST_SUM
    log_mean = _mean(jnp.log(jnp.where(near, sums, jnp.nan)))
    return Sums(log_mean, jnp.zeros(()), _pair_sums(left, right, jnp.where(near, 1 / sums, jnp.nan)))


def stable_sums(log_left: Array, log_right: Array) -> Callable[[Array], Sums]:
    """The sums as a differentiable function of w, for kernels whose columns peak at 1."""
    n = len(log_left)
    left, right = jnp.exp(log_left), jnp.exp(log_right)
    remote, order = _remote_atoms(*jax.lax.stop_gradient((log_left, log_right)))
    n_remote = jnp.sum(remote)

    def sums(log_u: Array) -> Sums:
        near = jnp.where(remote, 1, _atom_sums(left.T, right, log_u))
        # Dividing by a constant copy first keeps the powers of D out of the derivatives.
        unit = jax.lax.stop_gradient(near)
        ratio = near * (1 / unit)
        inverse = jnp.where(remote, 0, (1 / ratio) * (1 / unit))
        log_mean = _mean(jnp.log(ratio) + jnp.log(unit))

        def chunk(number: Array) -> Sums:
            atoms = order[number]
            present = (number * n + jnp.arange(n) < n_remote) / n**2
            exponents = log_left.T[atoms // n] + log_right.T[atoms % n]
            peaks = jax.lax.stop_gradient(jnp.max(exponents, axis=1))
            terms = jnp.exp(exponents - peaks[:, None])
            means = terms @ jnp.exp(log_u) / n
            return Sums(present @ jnp.log(means), present @ peaks, (present / means) @ terms)

        total = Sums(log_mean, jnp.zeros(()), _pair_sums(left, right, inverse))
        return _add_chunks(total, chunk, -(-n_remote // n), n)

    return sums


def _atom_sums(left_transposed: Array, right: Array, log_u: Array) -> Array:
    return left_transposed @ ((jnp.exp(log_u) / len(log_u))[:, None] * right)


def _pair_sums(left: Array, right: Array, inverse: Array) -> Array:
    product = left @ inverse
    # The selection changes no value. It stops XLA from fusing the product into a slower kernel.
    return jnp.sum(jnp.where(product < 0, 0, product * right), axis=1) / inverse.size


def _mean(matrix: Array) -> Array:
    """Row by row, since one running sum of n² terms would lose digits that ETIC needs."""
    return jnp.mean(jnp.mean(matrix, axis=1))


def _remote_atoms(log_left: Array, log_right: Array) -> tuple[Array, Array]:
    """A mask of the remote atoms, and their flat indices first, in n chunks of n."""
    n = len(log_left)

    def search() -> tuple[Array, Array]:
        remote = _atom_sums(jnp.exp(log_left).T, jnp.exp(log_right), jnp.zeros(n)) < LEAST_SUM
        return remote, jnp.flatnonzero(remote, size=n * n).reshape(n, n).astype(jnp.int32)

    # One pair that reaches every atom rules them out without a matrix product.
    best_reach = jnp.max(jnp.min(log_left, axis=1) + jnp.min(log_right, axis=1))
    return jax.lax.cond(
        in_any_lane(best_reach < math.log(n * LEAST_SUM)),
        search,
        lambda: (jnp.zeros((n, n), bool), jnp.zeros((n, n), jnp.int32)),
    )


def _add_chunks(total: Sums, chunk: Callable[[Array], Sums], count: Array, most: int) -> Sums:
    """Add ``chunk(0)`` to ``chunk(count - 1)``, and perhaps some empty ones.

    A loop of varying length has no reverse derivative, so this is a fixed loop that skips. It is
    nested, since under `grad` even a skipped turn costs a pass over the kernels.
    """
    side = math.isqrt(most - 1) + 1

    def if_needed(add: Callable[[Sums, Array], Sums]) -> Callable[[Sums, Array], tuple[Sums, None]]:
        def turn(total: Sums, first: Array) -> tuple[Sums, None]:
            needed = in_any_lane(first < count)
            return jax.lax.cond(needed, add, lambda total, _: total, total, first), None

        return jax.checkpoint(turn, prevent_cse=False)

    def add_one(total: Sums, number: Array) -> Sums:
        return jax.tree.map(jnp.add, total, chunk(number))

    def add_group(total: Sums, first: Array) -> Sums:
        return jax.lax.scan(if_needed(add_one), total, first + jnp.arange(side))[0]

    return jax.lax.scan(if_needed(add_group), total, side * jnp.arange(side))[0]
