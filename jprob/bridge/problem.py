"""From two samples to the matrices that every bridge computation starts from."""

from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core import checks
from jprob.core.costs import Cost, as_cost, cost_matrix, is_default_cost
from jprob.core.functions import as_function
from jprob.core.intake import ArrayLike, as_array, as_clouds, as_points, as_scalar
from jprob.core.status import Check, Status

# A function of two points, or its matrix of values.
Eta: TypeAlias = Cost | ArrayLike


class Problem(NamedTuple):
    """Two samples, with what is minimised and what is averaged; ``None`` is the default."""

    x: Array
    y: Array
    epsilon: Array
    cost: Cost | None
    eta: Cost | Array | None


class Matrices(NamedTuple):
    """A bridge between rows and columns. The cost of a pair is ``cost + offset``.

    Attributes:
        eta: What is averaged; ``None`` stands for the cost.
        offset: A constant that would round away the differences between costs if it were added.
    """

    cost: Array
    epsilon: Array
    eta: Array | None = None
    offset: Array | float = 0.0


def as_problem(
    x: ArrayLike, y: ArrayLike, epsilon: ArrayLike, cost: Cost | None, eta: Eta | None
) -> Problem:
    """Read the arguments that the public functions share."""
    if not is_default_cost(cost):
        x, y = as_points("x", x), as_points("y", y)
    else:
        (x, y), _ = as_clouds({"x": x, "y": y}, centre=not callable(eta))
    epsilon = as_scalar("epsilon", epsilon)
    return Problem(x, y, epsilon, as_cost("cost", cost, x, y), as_eta(eta, x, y))


def as_eta(eta: Eta | None, x: Array, y: Array) -> Cost | Array | None:
    """Intake for ``eta``."""
    if eta is None:
        return None
    if callable(eta):
        return as_function(
            "eta", eta, *(jax.ShapeDtypeStruct(z.shape[1:], z.dtype) for z in (x, y))
        )
    matrix = as_array("eta", eta)
    if matrix.shape != (len(x), len(y)):
        raise ValueError(
            f"eta must be a function of two points or a matrix of shape {len(x), len(y)}, "
            f"got shape {matrix.shape}."
        )
    return matrix


def common_size(function: str, problem: Problem, alternative: str = "jprob.sinkhorn") -> int:
    """The size of both samples; a bridge is a law on permutations, so they must agree."""
    n, m = len(problem.x), len(problem.y)
    if n != m:
        raise ValueError(
            f"{function}: x and y must have the same number of rows, got {n} and {m}. "
            f"For unequal sizes use Sinkhorn: {alternative}."
        )
    return n


def matrices_of(problem: Problem) -> tuple[Matrices, list[Check]]:
    """Inside a kernel: the matrices of two equally weighted samples, and the checks on them."""
    x, y, epsilon, cost, eta = problem
    offset: Array | float = 0.0
    moved = y
    if cost is None:
        moved, offset = _overlaid(x, y)
    matrices = Matrices(cost_matrix(cost, x, moved), epsilon, eta_matrix(eta, x, y), offset)
    return matrices, [*checks.finite(x=x, y=y), *matrix_checks(matrices)]


def eta_matrix(eta: Cost | Array | None, x: Array, y: Array) -> Array | None:
    """The values of ``eta`` on all pairs."""
    return cost_matrix(eta, x, y) if callable(eta) else eta


def matrix_checks(matrices: Matrices) -> list[Check]:
    """The costs and ``eta`` are finite, and ``epsilon`` is positive."""
    overflowed = ~jnp.isfinite(matrices.cost + matrices.offset)
    message = "the cost is NaN or infinite for some pair. Check the cost and the data's units."
    return [
        *checks.positive(epsilon=matrices.epsilon),
        Check(overflowed, Status.BAD_INPUT, message),
        *checks.finite(eta=matrices.eta),
    ]


def _overlaid(x: Array, y: Array) -> tuple[Array, Array]:
    """Move a distant ``y`` onto ``x``, which changes every matching's mean cost by one constant.

    Samples that overlap stay where they are, since an outlier may have set their means.
    """
    gap = jnp.mean(y, axis=0) - jnp.mean(x, axis=0)
    apart = jnp.sum(gap**2) > jnp.sum(jnp.var(x, axis=0) + jnp.var(y, axis=0))
    shift = jax.lax.stop_gradient(jnp.where(apart, gap, 0))
    moved = y - shift[None]
    remaining = jnp.mean(moved, axis=0) - jnp.mean(x, axis=0)
    return moved, jnp.sum(shift * (shift + 2 * remaining))
