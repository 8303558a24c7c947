"""Transports of a sample to itself, for a kernel with a low-rank factor and a diagonal of ones.

The joint law's kernel is the entrywise product of the two variables', and is applied in
O(n p₁ p₂) without being formed. Potentials are in units of epsilon.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core.fixed_point import Step, solve_fixed_point, symmetric_scaling_step
from jprob.core.long_sums import dot_in_runs
from jprob.core.stopping import Stopping
from jprob.core.units import probabilities
from jprob.dependence.grid import atom_sums, pair_sums


class OwnTransport(NamedTuple):
    """The potential, whose mean is half the value, and how the solve ended."""

    f: Array
    error: Array
    n_iter: Array


def solve_own(
    factors: tuple[Array, ...], stopping: Stopping, start: Array | None = None
) -> OwnTransport:
    """Solve for the kernel of one ``(n, p)`` factor, or for the product of two factors' kernels."""
    n = len(factors[0])

    def step(f: Array) -> Step:
        return symmetric_scaling_step(f, -jnp.log(_apply(factors, f)), probabilities(None, n))

    start = jnp.zeros(n) if start is None else start
    f, last, n_iter = solve_fixed_point(step, start, tol=stopping.tol, max_iter=stopping.max_iter)
    return OwnTransport(f + last.move, last.error, n_iter)


def own_terms(x_f: Array, y_f: Array, joint_f: Array) -> Array:
    """Half of S(X, X) + S(Y, Y) - S(joint, joint)."""
    return jnp.mean(x_f + y_f - joint_f)


def own_terms_slope(
    x_factor: Array, y_factor: Array, x_f: Array, y_f: Array, joint_f: Array
) -> Array:
    """A function with the first derivatives of `own_terms` in the factors."""

    def mass(factors: tuple[Array, ...], f: Array) -> Array:
        return jnp.mean(jnp.exp(f) * _apply(factors, f))

    return (
        mass((x_factor, y_factor), joint_f) - mass((x_factor,), x_f) - mass((y_factor,), y_f)
    ) / 2


def _apply(factors: tuple[Array, ...], f: Array) -> Array:
    """The mean over j of K_ij exp(f_j)."""
    own = jnp.exp(f) / len(f)
    diagonal = jnp.prod(jnp.stack([jnp.sum(factor**2, axis=1) for factor in factors]), axis=0)
    if len(factors) == 1:
        product = factors[0] @ dot_in_runs(own, factors[0])
    else:
        product = pair_sums(factors[0], factors[1], atom_sums(factors[0].T, factors[1], f))
    # The true kernel is positive, so the other rows add at least nothing. A tie is a lone point.
    others = product - diagonal * own
    return own + others - jax.lax.stop_gradient(jnp.minimum(others, 0))
