"""An objective's minimiser and a random sketch of its inverse Hessian, with no d × d matrix."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core.control import only_if
from jprob.core.units import ratio
from jprob.estimation import existence
from jprob.estimation.existence import Diagnosis, Fault
from jprob.estimation.krylov import ScaledHessian, whiten
from jprob.estimation.lbfgs import lbfgs, natural_scale
from jprob.estimation.minimiser import DEFAULT_TOL, zero_tangents
from jprob.estimation.objective import Objective

MAX_NEWTON_STEPS = 20
INVERSE_ITERATIONS = 3


class LargeMinimum(NamedTuple):
    """The minimiser θ, and a ``(d, k)`` sketch for which ``sketch sketch'`` has mean A⁻¹.

    Attributes:
        scale: The preconditioner.
        decrement: The squared Newton decrement at θ, less what rounding θ explains.
        sketched: Whether the sketch's iteration converged.
        singular: Whether the Hessian is not positive definite to working precision.
    """

    theta: Array
    sketch: Array
    scale: Array
    decrement: Array
    n_iter: Array
    undefined: Array
    sketched: Array
    singular: Array
    diagnosis: Diagnosis


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def minimise_large(
    max_iter: int, objective: Objective, start: Array, probes: Array
) -> LargeMinimum:
    """L-BFGS, then Newton steps by conjugate gradients; ``probes`` have unit covariance."""
    objective = objective.without_padding()
    with jax.default_matmul_precision("highest"):
        scale = natural_scale(objective, start)
        theta, n_iter = lbfgs(objective, start, max_iter)
        theta, decrement = _polish(ScaledHessian(objective, theta, scale), max_iter)
        hessian = ScaledHessian(objective, theta, scale)
        sketch, sketched, singular = whiten(hessian, probes, max_iter)
        sketch /= probes.shape[1] ** 0.5
        rounding = jnp.finfo(theta.dtype).eps * theta * probes[:, 0]
        value, gradient = jax.value_and_grad(objective.value)(theta)
        return LargeMinimum(
            theta=theta,
            sketch=sketch,
            scale=scale,
            decrement=decrement - 16 * existence.curvature_along(objective, theta, rounding),
            n_iter=n_iter,
            undefined=~(jnp.isfinite(value) & jnp.all(jnp.isfinite(gradient))),
            sketched=sketched,
            singular=singular,
            diagnosis=_diagnose(hessian, start, probes[:, 0], singular, max_iter),
        )


@minimise_large.defjvp
def _minimise_large_jvp(max_iter: int, primals: Any, tangents: Any) -> tuple[Any, Any]:
    minimum = minimise_large(max_iter, *primals)
    objective, d_objective, theta = primals[0], tangents[0], minimum.theta
    with jax.default_matmul_precision("highest"):
        objective, d_objective = jax.jvp(
            lambda o: o.without_padding(theta), (objective,), (d_objective,)
        )
        hessian = ScaledHessian(objective, theta, minimum.scale)
        d_gradient = jax.jvp(lambda o: o.gradient(theta), (objective,), (d_objective,))[1]
        d_theta = -hessian.solve(d_gradient[:, None], max_iter)[:, 0]
        _, change = jax.jvp(
            lambda o, t: o.hessian_times(t, minimum.sketch),
            (objective, theta),
            (d_objective, d_theta),
        )
        # Moved like this, the sketch's covariance follows A⁻¹, so derivatives are unbiased.
        d_sketch = -hessian.solve(change, max_iter) / 2
    return minimum, zero_tangents(minimum)._replace(theta=d_theta, sketch=d_sketch)


def _polish(hessian: ScaledHessian, max_iter: int) -> tuple[Array, Array]:
    """Full Newton steps for as long as they reduce the decrement; the best point and its own."""
    objective = hessian.objective
    typical = objective.row_weights @ jnp.abs(objective.losses(hessian.theta)) / objective.n
    # The typical loss only stands in for the scores' dispersion, hence the margin.
    enough = (DEFAULT_TOL[typical.dtype.name] / 10) ** 2 * typical

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        trial, best, smallest, count, _ = state
        gradient = objective.gradient(trial)
        move = hessian._replace(theta=trial).solve(gradient[:, None], max_iter)[:, 0]
        decrement = jnp.abs(gradient @ move)
        better = decrement < smallest
        more = (decrement < smallest / 2) & (decrement > enough) & (count < MAX_NEWTON_STEPS)
        best, smallest = jnp.where(better, trial, best), jnp.where(better, decrement, smallest)
        return trial - move, best, smallest, count + 1, more

    start: tuple[Array, ...] = (
        hessian.theta,
        hessian.theta,
        jnp.full_like(typical, jnp.inf),
        jnp.int32(0),
        jnp.array(True),
    )
    _, best, smallest, *_ = jax.lax.while_loop(lambda state: state[-1], step, start)
    return best, smallest


def _diagnose(
    hessian: ScaledHessian, start: Array, probe: Array, singular: Array, max_iter: int
) -> Diagnosis:
    """Look for a ray along which the loss has flattened out, and for a null direction."""
    objective, theta, scale = hessian
    origin, slope = existence.reference_point(objective, start)

    def iterate(_: int, vector: Array) -> Array:
        vector = hessian.solve((vector * scale**2)[:, None], max_iter)[:, 0]
        return ratio(vector, jnp.linalg.norm(vector * scale))

    weakest = jax.lax.fori_loop(0, INVERSE_ITERATIONS, iterate, slope / scale**2)
    travelled = theta - origin
    rays = jnp.stack([travelled, weakest * ((weakest * scale**2) @ travelled)])
    receding = existence.recedes(objective, origin, theta, rays, lenient=True)

    def blame(fault: Array, direction: Array) -> Diagnosis:
        culprit = jnp.argmax(jnp.abs(direction) * scale)
        return Diagnosis(fault.astype(jnp.int32), culprit.astype(jnp.int32))

    def examine(_: Diagnosis) -> Diagnosis:
        def correct(_: int, vector: Array) -> Array:
            image = objective.hessian_times(theta, vector[:, None])
            vector -= hessian.solve(image, max_iter)[:, 0]
            return ratio(vector, jnp.linalg.norm(vector * scale))

        null = jax.lax.fori_loop(0, INVERSE_ITERATIONS, correct, probe / scale)
        bend = existence.curvature_along(objective, theta, null)
        mean = existence.curvature_along(objective, theta, probe / scale) / len(probe)
        flat = existence.is_flat(bend, null * scale * jnp.sqrt(jnp.abs(mean)))
        return blame(jnp.where(flat, Fault.COLLINEAR, Fault.NONE), null)

    separated = jnp.any(receding)
    found = blame(jnp.where(separated, Fault.SEPARATED, Fault.NONE), rays[jnp.argmax(receding)])
    return only_if(singular & ~separated, examine, found)
