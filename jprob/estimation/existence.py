"""Tell why a fit failed or only seemed to succeed: separation, collinearity, a saddle, rounding."""

import enum
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core.control import only_if
from jprob.core.factorisations import eigh
from jprob.core.status import Check, Status
from jprob.core.units import ratio
from jprob.estimation.curvature import Curvature, inverse_root
from jprob.estimation.objective import Objective, generic_vector

# Separated examples lose their curvature until it rounds to nothing, a factor of 1e6 or more.
SUSPECT_COLLAPSE = 1e3
# Directions that kept less than these shares of the best-kept curvature are tried as rays.
COLLAPSE_LEVELS = (2.0, 1e-2, 1e-4, 1e-6, 0.0)
# A ray is followed for this many times the distance that the fit has already gone along it.
RAY_LENGTH = 8.0
# Behind θ the loss must be this many times higher than it is allowed to be ahead.
ASYMMETRY = 30.0
# In units of eps: the rounding of a sum of losses, and of a column that others add up to.
ROUNDING = 8.0
INVERSE_ITERATIONS = 8


class Fault(enum.IntEnum):
    NONE = 0
    SEPARATED = 1
    COLLINEAR = 2
    SADDLE = 3


class Diagnosis(NamedTuple):
    """A :class:`Fault`, and the component that is most involved in it."""

    fault: Array
    culprit: Array

    def checks(self, names: tuple[str, ...]) -> list[Check]:
        messages = {
            Fault.SEPARATED: "no finite estimate exists: the loss keeps falling along {0}, as when "
            "a predictor separates the classes. Drop it or pass penalty=.",
            Fault.COLLINEAR: "the parameters are not identified: the loss is flat along a "
            "direction that involves {0}, as when columns are collinear. Drop one or pass "
            "penalty=.",
            Fault.SADDLE: "the point reached is not a minimum: the loss curves down along a "
            "direction that involves {0}. Start from other parameters.",
        }
        return [
            Check(
                self.fault == fault,
                Status.NOT_CONVERGED if fault == Fault.SADDLE else Status.NO_SOLUTION,
                message,
                (self.culprit,),
                names,
            )
            for fault, message in messages.items()
        ]


def diagnose(
    objective: Objective, start: Array, theta: Array, curvature: Curvature, trusted: Array
) -> Diagnosis:
    """Examine θ if it is not ``trusted`` or its curvature has collapsed. Not differentiable.

    The yardstick is the curvature at the origin, where no example of a classifier is saturated.
    """
    failed = (~trusted | curvature.singular) & jnp.isfinite(curvature.magnitude)

    def screen(healthy: Diagnosis) -> Diagnosis:
        origin, slope = reference_point(objective, start)
        pull = slope @ curvature.root
        direction = curvature.root @ (pull / jnp.linalg.norm(pull))
        collapsed = curvature_along(objective, origin, direction) > SUSPECT_COLLAPSE
        return only_if(failed | collapsed, lambda _: examine(origin), healthy)

    def examine(origin: Array) -> Diagnosis:
        reference = objective.hessian(origin)
        reference = jnp.where(jnp.isfinite(reference), reference, 0) + curvature.hessian
        scale = jnp.sqrt(jnp.abs(jnp.diag(reference)))
        scale = jnp.where(scale > 0, scale, curvature.scale)
        basis, unidentified = inverse_root(reference, scale)
        kept, axes = eigh(objective.hessian(theta, basis))
        axes = basis @ axes
        travelled = (reference @ (theta - origin)) @ axes
        levels = jnp.maximum(jnp.array(COLLAPSE_LEVELS) * kept[-1], kept[0])
        rays = jnp.where(kept <= levels[:, None], travelled, 0) @ axes.T
        receding = recedes(objective, origin, theta, rays, lenient=failed)
        weakest, bend = _weakest_direction(objective, theta, curvature)
        flat = curvature.singular & is_flat(bend, weakest * curvature.scale)
        separated = jnp.any(receding)
        fault = jnp.select(
            [flat & unidentified, separated, flat, curvature.singular & (kept[0] < -1e-2)],
            [Fault.COLLINEAR, Fault.SEPARATED, Fault.COLLINEAR, Fault.SADDLE],
        )
        blamed = jnp.where(fault == Fault.SEPARATED, rays[jnp.argmax(receding)], weakest)
        return Diagnosis(
            fault.astype(jnp.int32), jnp.argmax(jnp.abs(blamed) * scale).astype("int32")
        )

    return only_if(
        failed | curvature.saturated, screen, Diagnosis(jnp.int32(Fault.NONE), jnp.int32(0))
    )


def reference_point(objective: Objective, start: Array) -> tuple[Array, Array]:
    """Zero, or ``start`` if the loss is not defined at zero; and the gradient there."""

    def attempt(state: tuple[Array, Array, int]) -> tuple[Array, Array, int]:
        point = start * state[2]
        return point, objective.gradient(point), state[2] + 1

    return jax.lax.while_loop(
        lambda state: ~jnp.all(jnp.isfinite(state[1])) & (state[2] < 2),
        attempt,
        (start, jnp.full_like(start, jnp.nan), 0),
    )[:2]


def curvature_along(objective: Objective, theta: Array, direction: Array) -> Array:
    """The second derivative along a line. In forward mode its error is eps², not eps."""

    def slope(point: Array) -> Array:
        return jax.jvp(objective.value, (point,), (direction,))[1]

    return jax.jvp(slope, (theta,), (direction,))[1]


def is_flat(bend: Array, scaled_direction: Array) -> Array:
    """Whether a curvature is zero, up to the rounding of the data itself."""
    eps = jnp.finfo(bend.dtype).eps
    return jnp.abs(bend) <= (ROUNDING * eps * jnp.sum(jnp.abs(scaled_direction))) ** 2


def recedes(
    objective: Objective, origin: Array, theta: Array, rays: Array, *, lenient: Array | bool
) -> Array:
    """For each ray, whether the loss is high behind θ and levels off, no higher, ahead of it.

    If ``lenient``, for a ray that is only approximate, the loss may rise by one example's worth.
    """
    weights, here = objective.row_weights, objective.losses(theta)
    eps = jnp.finfo(theta.dtype).eps

    def along(ray: Array) -> Array:
        initial, slopes = jax.jvp(objective.losses, (origin,), (ray,))
        left = jax.jvp(objective.losses, (theta,), (ray,))[1]
        falls = left <= 100 * eps * jnp.abs(slopes)

        def rise(length: Array) -> Array:
            far = theta + length * ray
            changes = objective.losses(far) - here
            # A loss such as log(1 + exp(η)) - η overflows where it should vanish.
            vanishes = (length > 0) & (slopes < 0) & falls
            changes = jnp.where(jnp.isfinite(changes), changes, jnp.where(vanishes, 0, jnp.inf))
            total = jnp.sum(jnp.where(weights > 0, weights * changes, 0))
            return total + objective.penalty_value(far) - objective.penalty_value(theta)

        behind, ahead, further = jax.lax.map(rise, RAY_LENGTH * jnp.array([-1.0, 1.0, 2.0]))
        terms = weights @ (jnp.abs(here) + RAY_LENGTH * jnp.abs(slopes))
        slack = ROUNDING * eps * terms
        slack += lenient * (weights @ jnp.abs(initial)) / jnp.sum(weights)
        level = (ahead <= slack) & (jnp.abs(further - ahead) <= 3 * slack)
        return level & (behind > ASYMMETRY * slack)

    return jax.lax.map(along, rays)


def _weakest_direction(
    objective: Objective, theta: Array, curvature: Curvature
) -> tuple[Array, Array]:
    """The direction of least curvature, and that curvature.

    This is inverse iteration written as a correction, so that a null vector comes out to working
    precision although the factor is only approximate.
    """
    root = curvature.root

    def correct(_: int, vector: Array) -> Array:
        image = objective.hessian_times(theta, vector[:, None])[:, 0]
        vector -= root @ (image @ root)
        return ratio(vector, jnp.linalg.norm(vector * curvature.scale))

    vector = jax.lax.fori_loop(0, INVERSE_ITERATIONS, correct, root @ generic_vector(len(root)))
    return vector, curvature_along(objective, theta, vector)
