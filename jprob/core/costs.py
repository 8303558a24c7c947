"""Costs between two points. ``None`` stands for the default, the squared Euclidean distance."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core.blocks import map_blocks
from jprob.core.distances import squared_distances
from jprob.core.functions import as_function
from jprob.core.implicit import envelope

# A function of two points, each of shape (d,), or an ott-jax cost.
Cost: TypeAlias = Callable[[Array, Array], Any]

# Entries of the (n, m, d) arrays that a user's cost may hold at once.
PAIR_BLOCK = 2**22
# Its cube, which a second derivative of a norm divides by, is still a float32.
LEAST_NUDGE = 1e-10


def is_default_cost(cost: Cost | None) -> bool:
    """Whether this is the squared Euclidean distance, by omission or as ott-jax spells it."""
    kind = type(cost)
    return cost is None or (kind.__module__, kind.__name__) == ("ott.geometry.costs", "SqEuclidean")


def as_cost(name: str, cost: Cost | None, x: Array, y: Array) -> Cost | None:
    """A cost between rows of ``x`` and of ``y``, in a form that a kernel takes as an argument."""
    if is_default_cost(cost):
        return None
    points = (jax.ShapeDtypeStruct(z.shape[1:], z.dtype) for z in (x, y))
    return as_function(name, cost, *points)


def cost_matrix(cost: Cost | None, x: Array, y: Array | None = None) -> Array:
    """The ``(n, m)`` matrix of costs; ``y=None`` compares ``x`` with itself.

    Where a cost has no derivative between equal points, as ``|x - y|`` has none, zero is used.
    """
    if cost is None:
        return squared_distances(x, y)
    y = x if y is None else y
    params = (cost, x, y)
    matrix = _all_pairs(pair_cost, *jax.lax.stop_gradient(params))
    return envelope(_matrix_without_kinks, matrix, None, params)


def pair_cost(cost: Cost | None, point: Array, other: Array) -> Array:
    """The cost between two points, as a scalar."""
    value = jnp.asarray(jnp.sum((point - other) ** 2) if cost is None else cost(point, other))
    if value.size != 1:
        raise ValueError(
            f"a cost must return one number for two points, got shape {value.shape}. "
            "Sum over the coordinates."
        )
    return value.reshape(()).astype(point.dtype)


def _all_pairs(pair: Callable[..., Array], cost: Cost, x: Array, y: Array) -> Array:
    # Pair by pair, also for ott-jax: its `all_pairs` expands squares without centring them.
    def row(point: Array) -> Array:
        return jax.vmap(lambda other: pair(cost, point, other))(y)

    return map_blocks(jax.vmap(row), x, max(1, PAIR_BLOCK // y.size))


def _matrix_without_kinks(known: None, held: Any, moving: tuple[Cost, Array, Array]) -> Array:
    return _all_pairs(_pair_without_kink, *moving)


def _pair_without_kink(cost: Cost, point: Array, other: Array) -> Array:
    if point.shape != other.shape:
        return pair_cost(cost, point, other)
    fixed_cost, fixed = jax.lax.stop_gradient((cost, point))
    nudge = jnp.maximum(4 * jnp.finfo(fixed.dtype).eps * jnp.abs(fixed), LEAST_NUDGE)

    def slope(at: Array) -> Array:
        return jax.jvp(lambda p: pair_cost(fixed_cost, p, fixed), (at,), (jnp.ones_like(at),))[1]

    at_tie = slope(fixed)
    kink = jnp.all(point == other) & (~jnp.isfinite(at_tie) | (at_tie * slope(fixed - nudge) < 0))
    # Two fixed points a hair apart still give the derivative in the cost's own parameters.
    nearby = fixed + nudge
    return pair_cost(cost, jnp.where(kink, fixed, point), jnp.where(kink, nearby, other))
