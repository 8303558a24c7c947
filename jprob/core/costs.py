"""Costs between two points. ``None`` stands for the default, the squared Euclidean distance."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
from jax import Array

from jprob.core.distances import squared_distances
from jprob.core.functions import as_function

# A function of two points, each of shape (d,), or an ott-jax cost.
Cost: TypeAlias = Callable[[Array, Array], Any]


def as_cost(name: str, cost: Cost | None, x: Array, y: Array) -> Cost | None:
    """A cost between rows of ``x`` and of ``y``, in a form that a kernel takes as an argument."""
    if cost is None:
        return None
    points = (jax.ShapeDtypeStruct(z.shape[1:], z.dtype) for z in (x, y))
    return as_function(name, cost, *points)


def cost_matrix(cost: Cost | None, x: Array, y: Array | None = None) -> Array:
    """The ``(n, m)`` matrix of costs; ``y=None`` compares ``x`` with itself."""
    if cost is None:
        return squared_distances(x, y)
    y = x if y is None else y
    # Pair by pair, also for ott-jax: its `all_pairs` expands squares without centring them.
    matrix = jax.vmap(lambda point: jax.vmap(lambda other: cost(point, other))(y))(x)
    if matrix.size != len(x) * len(y):
        raise ValueError(
            f"a cost must return one number for two points, got shape {matrix.shape[2:]}. "
            "Sum over the coordinates."
        )
    return matrix.reshape(len(x), len(y)).astype(x.dtype)
