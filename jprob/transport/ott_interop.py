"""Exchange objects with ott-jax, which is imported only when a conversion asks for it."""

import sys
from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jprob.core.costs import Cost, cost_matrix, is_default_cost
from jprob.core.intake import ArrayLike
from jprob.core.kernel import kernel
from jprob.core.options import import_extra
from jprob.core.status import Check, Status
from jprob.core.units import probabilities
from jprob.transport.clouds import Clouds
from jprob.transport.problem import Costs
from jprob.transport.solver import soft_minimum

if TYPE_CHECKING:
    from ott.problems.linear.potentials import DualPotentials

# How far, in rounding errors, a potential may lie from the one that the given data implies.
MATCH_ULPS = 100


class Solved(NamedTuple):
    """The parts of a result that define its potentials."""

    f: Array
    g: Array
    epsilon: Array
    error: Array


def is_geometry(value: Any) -> bool:
    """Whether this is an ott-jax ``Geometry``. Nobody holds one before ott-jax is imported."""
    module = sys.modules.get("ott.geometry.geometry")
    return module is not None and isinstance(value, module.Geometry)


def unpack_geometry(geometry: Any, epsilon: ArrayLike | None) -> tuple[Array, ArrayLike]:
    """A geometry's cost matrix, and its epsilon unless another is given."""
    epsilon = geometry.epsilon if epsilon is None else epsilon
    cost = getattr(geometry, "cost_fn", None)
    if cost is not None and is_default_cost(cost):
        # ott-jax expands the square without centring, which fails far from the origin.
        x, y = (jnp.asarray(points, float) for points in (geometry.x, geometry.y))
        return cost_matrix(None, x, y) * geometry.inv_scale_cost, epsilon
    return geometry.cost_matrix, epsilon


def dual_potentials(
    solved: Solved, clouds: Clouds, origin: Array | None, cost: Cost | None
) -> "DualPotentials":
    """ott-jax's ``DualPotentials`` for a solution and the clouds that it belongs to."""
    ott_costs = import_extra("ott.geometry.costs", "ott")
    ott_potentials = import_extra("ott.problems.linear.potentials", "ott")
    x, y = clouds.x, clouds.y
    if (solved.f.shape, solved.g.shape) != ((len(x),), (len(y),)):
        raise ValueError(
            f"to_dual_potentials: the result has potentials of shapes {solved.f.shape} and "
            f"{solved.g.shape}, but x and y have {len(x)} and {len(y)} rows."
        )
    a, b = _matching_weights(solved, clouds)

    def placed(point: Array) -> Array:
        return (point if origin is None else point - origin)[None, :]

    def f(point: Array) -> Array:
        return soft_minimum(Costs(placed(point), y, clouds.cost), b, solved.g, solved.epsilon)[0]

    def g(point: Array) -> Array:
        costs = Costs(x, placed(point), clouds.cost).transposed()
        return soft_minimum(costs, a, solved.f, solved.epsilon)[0]

    class FunctionCost(ott_costs.CostFn):  # type: ignore[name-defined]
        __call__ = staticmethod(cost)  # type: ignore[arg-type]

    if cost is None:
        return ott_potentials.DualPotentials(f, g, ott_costs.SqEuclidean())
    is_ott_cost = isinstance(cost, ott_costs.CostFn)
    return ott_potentials.DualPotentials(f, g, cost if is_ott_cost else FunctionCost())


@kernel("to_dual_potentials")
def _matching_weights(solved: Solved, clouds: Clouds) -> tuple[tuple[Array, Array], list[Check]]:
    x, y, x_weights, y_weights, cost = clouds
    a, b = probabilities(x_weights, len(x)), probabilities(y_weights, len(y))
    f, g, epsilon, error = solved
    costs = Costs.between(cost, x, y)
    miss = a @ jnp.abs(soft_minimum(costs, b, g, epsilon) - f)
    miss += b @ jnp.abs(soft_minimum(costs.transposed(), a, f, epsilon) - g)
    rounding = MATCH_ULPS * jnp.finfo(f.dtype).eps * (a @ jnp.abs(f) + b @ jnp.abs(g) + epsilon)
    mismatch = Check(
        ~(miss <= 10 * epsilon * error + rounding),
        Status.BAD_INPUT,
        "these are not the points, weights and cost that the result was solved for. Pass the same.",
    )
    return (a, b), [*clouds.checks(), mismatch]
