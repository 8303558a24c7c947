"""Apply the inverse Hessian, or its square root, using only Hessian-vector products."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.sparse.linalg import cg

from jprob.core.units import ratio
from jprob.estimation.objective import Objective

CG_TOL = {"float32": 1e-5, "float64": 1e-10}
# The trapezoid rule in log t for A^(-1/2) = (2/π) ∫ (A + t²)⁻¹ dt is right to 0.3% for
# eigenvalues from 1e-7 to 1e4 times the mean one.
LOG_NODES, NODE_SPACING = np.arange(-14.0, 11.0, 1.25), 1.25
# Curvature below this many eps of the mean is rounding error.
SINGULAR = 100


class ScaledHessian(NamedTuple):
    """The Hessian of ``objective`` at θ, preconditioned by the parameters' ``scale``."""

    objective: Objective
    theta: Array
    scale: Array

    def times(self, vectors: Array) -> Array:
        column = self.scale[:, None]
        return self.objective.hessian_times(self.theta, vectors / column) / column

    def solve(self, vectors: Array, max_iter: int) -> Array:
        """A⁻¹ @ vectors by conjugate gradients, with implicit derivatives."""

        def iterate(times: Callable[[Array], Array], scaled: Array) -> Array:
            # The columns share one iteration, so each must weigh the same in its residual.
            lengths = jnp.linalg.norm(scaled, axis=0)
            tol = CG_TOL[scaled.dtype.name]
            return lengths * cg(times, ratio(scaled, lengths), tol=tol, maxiter=max_iter)[0]

        column = self.scale[:, None]
        return (
            jax.lax.custom_linear_solve(self.times, vectors / column, iterate, symmetric=True)
            / column
        )

    def residual(self, solution: Array, vectors: Array) -> Array:
        """The largest relative residual of a result of :meth:`solve`."""
        column = self.scale[:, None]
        miss = jnp.linalg.norm(self.times(solution * column) - vectors / column, axis=0)
        return jnp.max(ratio(miss, jnp.linalg.norm(vectors / column, axis=0)))


class _Shifted(NamedTuple):
    """Conjugate gradients on A and, from the same products, on A + t² for every node t."""

    total: Array
    residual: Array
    direction: Array
    directions: Array
    shrinkage: Array
    last_ratio: Array
    alpha: Array
    beta: Array
    singular: Array
    n_iter: Array


def whiten(hessian: ScaledHessian, probes: Array, max_iter: int) -> tuple[Array, Array, Array]:
    """Turn probes of unit covariance into probes of covariance A⁻¹. Not differentiable.

    Returns:
        The probes, whether the iteration converged, and whether it met a direction without
        positive curvature.
    """
    eps = jnp.finfo(probes.dtype).eps
    mean = jnp.vdot(probes, hessian.times(probes)) / jnp.vdot(probes, probes)
    nodes = jnp.sqrt(jnp.abs(mean)) * np.exp(LOG_NODES)
    weights = 2 / np.pi * NODE_SPACING * nodes
    # A single null direction holds 1/d of the probes' squared length; it must not pass.
    target = 1e-3 * probes.shape[1]

    def step(state: _Shifted) -> _Shifted:
        image, square = hessian.times(state.direction), jnp.vdot(state.residual, state.residual)
        bend = jnp.vdot(state.direction, image)
        singular = ~(
            bend > SINGULAR * eps * jnp.abs(mean) * jnp.vdot(state.direction, state.direction)
        )
        alpha = square / bend
        residual = state.residual - alpha * image
        beta = jnp.vdot(residual, residual) / square
        memory = alpha * state.beta / state.alpha * (1 - state.last_ratio)
        shrink = 1 / (memory + 1 + nodes**2 * alpha)
        shrinkage = state.shrinkage * shrink
        return _Shifted(
            state.total + jnp.tensordot(weights * alpha * shrink, state.directions, 1),
            residual,
            residual + beta * state.direction,
            shrinkage[:, None, None] * residual
            + (beta * shrink**2)[:, None, None] * state.directions,
            shrinkage,
            shrink,
            alpha,
            beta,
            singular,
            state.n_iter + 1,
        )

    def converged(state: _Shifted) -> Array:
        return jnp.vdot(state.residual, state.residual) <= target

    ones, directions = jnp.ones_like(nodes), jnp.broadcast_to(probes, (len(nodes), *probes.shape))
    start = _Shifted(
        0 * probes,
        probes,
        probes,
        directions,
        ones,
        ones,
        ones[0],
        0 * ones[0],
        mean <= 0,
        jnp.int32(0),
    )
    end = jax.lax.while_loop(
        lambda state: ~converged(state) & ~state.singular & (state.n_iter < max_iter), step, start
    )
    return end.total / hessian.scale[:, None], converged(end), end.singular
