"""A function of the parameters, a nuisance and one example, and its derivatives row by row."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core.functions import as_function
from jprob.core.pytrees import (
    PyTree,
    as_parameters,
    flatten,
    one_example,
    refuse_rounded_columns,
    traced_on_examples,
    unflatten,
)
from jprob.core.status import Check, Status

NuisanceLoss = Callable[[PyTree, PyTree, PyTree], Array]

# Rows with less than this share of the mean curvature are weighted as if they had that much.
CURVATURE_FLOOR = 1e-3


class RowDerivatives(NamedTuple):
    """Of each row's loss, in its scalar nuisance u and the flattened parameters θ."""

    theta: Array
    u: Array
    theta_u: Array
    uu: Array

    @property
    def weights(self) -> Array:
        """The weights of the nuisance regressions."""
        return jnp.maximum(jnp.abs(self.uu), CURVATURE_FLOOR * jnp.mean(jnp.abs(self.uu)))

    def unexplained(self, projection: Array) -> Array:
        """``ℓ_θu - A ℓ_uu``, which has mean zero given x at the right projection A."""
        return self.theta_u - projection * self.uu[:, None]

    def residuals(self, projection: Array) -> Array:
        """Those of the regressions for the nuisance and for A, times the curvature."""
        return jnp.column_stack([self.u, self.unexplained(projection)])


def as_nuisance_function(
    name: str, function: Any, params: PyTree, nuisance: PyTree, data: PyTree, *, scalar: bool
) -> tuple[NuisanceLoss, PyTree, PyTree, int]:
    """The function as a kernel argument, with a scalar or a flat output; params, data and n.

    ``nuisance`` holds float arrays, or their shapes, as one example receives them.
    """
    if not callable(function):
        raise ValueError(f"{name} must be a function, got a {type(function).__name__}.")

    def flat(params: PyTree, nuisance: PyTree, example: PyTree) -> Array:
        value = flatten(jax.tree.map(jnp.asarray, function(params, nuisance, example)))
        if scalar and value.size != 1:
            raise ValueError(f"{name} must return one number for one example, got {value.size}.")
        return value[0] if scalar else value

    def trace(examples: PyTree) -> NuisanceLoss:
        return as_function(name, flat, params, nuisance, one_example(examples), source=function)

    params = as_parameters("params", params)
    traced, examples, n = traced_on_examples(trace, data)
    refuse_rounded_columns(data)
    return traced, params, examples, n


def as_nuisance(nuisance: PyTree, *, per_row: bool) -> tuple[PyTree, PyTree]:
    """The nuisance as float arrays, and the shapes that one example receives."""
    if callable(nuisance) and jax.tree.leaves(nuisance) == [nuisance]:
        raise ValueError("nuisance must be arrays: for a function g, pass its values g(x) and x=.")
    nuisance = as_parameters("nuisance", nuisance)
    return nuisance, one_example(nuisance) if per_row else nuisance


def row_derivatives(loss: NuisanceLoss, params: PyTree, u: Array, data: PyTree) -> RowDerivatives:
    """The first derivatives, and the second ones that involve u."""

    def of_row(u: Array, example: PyTree) -> RowDerivatives:
        (theta, slope), (theta_u, uu) = jax.jvp(
            lambda u: jax.grad(loss, (0, 1))(params, u, example), (u,), (jnp.ones_like(u),)
        )
        return RowDerivatives(flatten(theta), slope, flatten(theta_u), uu)

    return jax.vmap(of_row)(u, data)


def profile_loss(
    loss: NuisanceLoss, like: PyTree, params: PyTree, row: tuple[PyTree, Array, Array, Array]
) -> Array:
    """The loss while the nuisance follows the parameters; its gradient is the orthogonal score.

    ``row`` holds an example, the flat nuisance g fitted with the flat parameters θ₀, the projection
    A, and θ₀. The nuisance is then ``g - A'(θ - θ₀)``, shaped like ``like``.
    """
    example, nuisance, projection, anchor = row
    moved = nuisance - (flatten(params) - anchor) @ projection
    return loss(params, unflatten(moved, like), example)


def defined(*derivatives: Array) -> Check:
    """The loss can be differentiated where it was asked to."""
    return Check(
        ~jnp.all(jnp.isfinite(flatten(derivatives))),
        Status.BAD_INPUT,
        "a derivative is NaN or infinite at the given parameters and nuisance. Check them, and "
        "that the data is in the function's domain.",
    )


def curved(curvature: Array) -> Check:
    """The loss determines the nuisance."""
    message = "the loss does not curve up in the nuisance, so it cannot determine it."
    return Check(~(jnp.mean(curvature) > 0), Status.NO_SOLUTION, message)


def on_pair(loss: NuisanceLoss, pair: tuple[PyTree, PyTree], example: PyTree) -> Array:
    """The loss with the parameters and the nuisance as one argument."""
    return loss(*pair, example)
