"""Factor the Hessian A so that neither units nor ill-conditioning cost accuracy."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core.control import only_if
from jprob.core.factorisations import inverse_cholesky
from jprob.core.units import ratio
from jprob.estimation.objective import Objective

# A direct factorisation has relative error eps × condition; past this it is repeated in its own
# basis, which leaves eps × √condition.
REFINE_ABOVE = {"float32": 1e2, "float64": 1e4}
# A matrix counts as singular once even the refined error would pass this.
MAX_ERROR = {"float32": 5e-4, "float64": 1e-6}
# The diagonal shift of a matrix that cannot be factored starts at this many eps, then grows.
FIRST_SHIFT, SHIFT_GROWTH, MAX_SHIFT = 64, 30, 1e8


class Curvature(NamedTuple):
    """The local geometry of an objective.

    Attributes:
        root: Upper triangular, with ``A⁻¹ = root root'``; of a damped A if ``singular``.
        hessian: A.
        scale: The square root of A's diagonal, or a stand-in of the same units where that is 0.
        noise: Per component, the root of the summed squares of the examples' gradients.
        magnitude: The sum of the losses' sizes, which sets the rounding of the objective.
        error: The relative rounding error of ``root``.
        singular: Whether A is not positive definite to working precision.
        saturated: Whether some example might have lost nearly all of its curvature.
    """

    root: Array
    hessian: Array
    scale: Array
    noise: Array
    magnitude: Array
    error: Array
    singular: Array
    saturated: Array

    @property
    def rough_stderr(self) -> Array:
        """The sandwich standard errors to within a small factor, at no further cost."""
        return jnp.linalg.norm(self.root, axis=1) * self.noise / self.scale


def measure_curvature(objective: Objective, theta: Array, *, refine: bool = True) -> Curvature:
    """Compute and factor the Hessian at θ. Not differentiable."""
    eps, precision = jnp.finfo(theta.dtype).eps, theta.dtype.name
    hessian = objective.hessian(theta)
    noise = objective.gradient_noise(theta, hessian)
    magnitude = jnp.sum(objective.row_weights * jnp.abs(objective.losses(theta)))
    diagonal = jnp.abs(jnp.diag(hessian))
    diagonal = jnp.where(diagonal > 0, diagonal, ratio(noise**2, magnitude / objective.n))
    scale = jnp.sqrt(jnp.where(diagonal > 0, diagonal, 1))
    root, shifted = inverse_root(hessian, scale)

    def condition(root: Array) -> Array:
        """The largest variance inflation factor."""
        return jnp.max(jnp.sum((root * scale[:, None]) ** 2, axis=1))

    def refined(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        def refactor(_: int, basis: Array) -> Array:
            return basis @ inverse_cholesky(objective.hessian(theta, basis))

        # A shifted factor is too rough a basis for one pass.
        better = jax.lax.fori_loop(0, 1 + shifted, refactor, root)
        error = eps * jnp.sqrt(condition(better))
        sound = error < MAX_ERROR[precision]
        return jnp.where(sound, better, root), error, ~sound

    state = root, eps * condition(root), shifted
    if refine:
        state = only_if(shifted | (condition(root) > REFINE_ABOVE[precision]), refined, state)
    return Curvature(
        state[0], hessian, scale, noise, magnitude, *state[1:], objective.may_be_saturated(theta)
    )


def inverse_root(matrix: Array, scale: Array) -> tuple[Array, Array]:
    """T with ``T T' = (matrix + shift diag(scale²))⁻¹``, and whether a shift was needed."""
    scaled = matrix / scale[:, None] / scale
    first_shift = FIRST_SHIFT * jnp.finfo(matrix.dtype).eps

    def unusable(state: tuple[Array, Array]) -> Array:
        root, next_shift = state
        return ~(jnp.max(jnp.abs(root)) ** 2 * first_shift < 2) & (next_shift < MAX_SHIFT)

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        shift = state[1]
        root = inverse_cholesky(scaled + shift * jnp.eye(len(scale)))
        return root, jnp.maximum(shift * SHIFT_GROWTH, first_shift)

    start = jnp.full_like(matrix, jnp.nan), jnp.zeros((), matrix.dtype)
    root, next_shift = jax.lax.while_loop(unusable, attempt, start)
    return root / scale[:, None], next_shift > first_shift
