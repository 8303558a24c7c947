"""Optax's L-BFGS, for problems with too many parameters for repeated Hessians."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core.units import ratio
from jprob.estimation.objective import Objective

# In units of the gradient's sampling noise. Newton steps, which need no line search and so are not
# limited by the rounding of the loss, take over from here.
HANDOVER = 1e-2


def natural_scale(objective: Objective, theta: Array) -> Array:
    """A stand-in for the root of the Hessian's diagonal, in the same units, from one pass."""
    typical_loss = objective.row_weights @ jnp.abs(objective.losses(theta)) / objective.n
    diagonal = ratio(objective.squared_gradients(theta), typical_loss)
    # This is the penalty's diagonal if it is a sum over components, as most are.
    bend = jax.jvp(jax.grad(objective.penalty_value), (theta,), (jnp.ones_like(theta),))[1]
    diagonal += jnp.abs(bend)
    return jnp.sqrt(jnp.where(diagonal > 0, diagonal, 1))


def lbfgs(objective: Objective, start: Array, max_iter: int) -> tuple[Array, Array]:
    """A point near the minimum, and the number of steps. Not differentiable."""
    import optax

    objective, start = jax.lax.stop_gradient((objective, start))
    scale = natural_scale(objective, start)

    def value(scaled: Array) -> Array:
        return objective.value(start + scaled / scale)

    solver, value_and_grad = optax.lbfgs(), optax.value_and_grad_from_state(value)

    def step(carry: tuple[Array, Any, Array, Array]) -> tuple[Array, Any, Array, Array]:
        scaled, state, count, _ = carry
        before, gradient = value_and_grad(scaled, state=state)
        update, state = solver.update(
            gradient, state, scaled, value=before, grad=gradient, value_fn=value
        )
        fell = optax.tree.get(state, "value") < before
        steep = jnp.max(jnp.abs(optax.tree.get(state, "grad"))) > threshold
        return jnp.where(fell, scaled + update, scaled), state, count + 1, fell & steep

    threshold = HANDOVER * jnp.sqrt(
        objective.row_weights @ jnp.abs(objective.losses(start)) / objective.n
    )
    origin = jnp.zeros_like(start)
    scaled, _, count, _ = jax.lax.while_loop(
        lambda carry: carry[3] & (carry[2] < max_iter),
        step,
        (origin, solver.init(origin), jnp.zeros((), jnp.int32), jnp.array(True)),
    )
    return start + scaled / scale, count
