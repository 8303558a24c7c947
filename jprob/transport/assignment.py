"""Unregularised optimal transport between samples of equal size."""

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core.costs import Cost, cost_matrix
from jprob.core.intake import ArrayLike
from jprob.core.kernel import kernel
from jprob.core.matching import best_matching
from jprob.core.memory import require_fit
from jprob.core.results import Result
from jprob.core.status import Check, Status
from jprob.core.stopping import Stopping
from jprob.core.units import probabilities
from jprob.transport.clouds import Clouds, centred, prepare_costs, take_clouds
from jprob.transport.problem import DENSE_MATRICES, Costs
from jprob.transport.solver import solve

# From this size a rough Sinkhorn solve, at this fraction of its default epsilon, saves time.
LEAST_PRICED_POINTS = 100
PRICE_COOLING = 0.01
PRICE_TOL = 0.02
PRICE_ITER = 200
# Prices further above the cheapest matches would round away the differences between those.
MAX_PRICE_RATIO = 1000


class AssignmentResult(Result):
    """An optimal matching.

    Attributes:
        value: The mean cost of the matched pairs.
        assignment: ``x[i]`` is matched with ``y[assignment[i]]``.
    """

    value: Array
    assignment: Array


def optimal_transport(x: ArrayLike, y: ArrayLike, *, cost: Cost | None = None) -> AssignmentResult:
    r"""Match two samples of equal size at the least mean cost.

    .. math:: \min_\sigma \frac1n \sum_i c(x_i, y_{\sigma(i)})

    For the default cost this is the squared Wasserstein distance. It takes up to O(n³) time by the
    Hungarian algorithm (Kuhn, 1955), or a sort for the default cost in one dimension. The value is
    differentiable wherever the matching is unique.

    Args:
        x: Points, shape ``(n,)`` or ``(n, d)``.
        y: As many points.
        cost: A function of two points, or an ott-jax cost. The default is ``|x - y|²``.

    Example:
        >>> result = jprob.optimal_transport([0, 1, 2], [3, 1, 2])
        >>> float(result.value), result.assignment.tolist()
        (1.0, [1, 2, 0])
    """
    clouds, _ = take_clouds(x, y, None, None, cost)
    n, m = len(clouds.x), len(clouds.y)
    if n != m:
        raise ValueError(
            f"optimal_transport: x and y must have equal sizes, got {n} and {m}. "
            "sinkhorn with a small epsilon takes unequal sizes."
        )
    if not _is_sorting(clouds):
        require_fit("optimal_transport", DENSE_MATRICES * n * n, "Use sinkhorn")
    return _optimal_transport(clouds)


@kernel("optimal_transport")
def _optimal_transport(clouds: Clouds) -> tuple[AssignmentResult, list[Check]]:
    x, y, cost = clouds.x, clouds.y, clouds.cost
    fixed = jax.lax.stop_gradient(clouds)
    if _is_sorting(clouds):
        rows, columns = jnp.argsort(fixed.x[:, 0]), jnp.argsort(fixed.y[:, 0])
        assignment = jnp.zeros(len(x), jnp.int32).at[rows].set(columns.astype(jnp.int32))
        finite = jnp.array(True)
    else:
        moved = centred(fixed)
        matrix = cost_matrix(moved.cost, moved.x, moved.y)
        finite = jnp.all(jnp.isfinite(matrix))
        # The search would never end on a NaN.
        matrix = jnp.where(finite, matrix, 1 - jnp.eye(len(x)))
        assignment, _ = best_matching(_priced(matrix))
    pairs = jax.vmap(lambda p, q: cost_matrix(cost, p[None, :], q[None, :]))(x, y[assignment])
    result = AssignmentResult(value=jnp.mean(pairs), assignment=assignment)
    bad_cost = Check(
        ~(finite & jnp.isfinite(result.value)),
        Status.BAD_INPUT,
        "a cost is NaN or infinite. Check the cost function, or use smaller units.",
    )
    return result, [*clouds.checks(), bad_cost]


def _priced(matrix: Array) -> Array:
    """The costs less a price per column: the same matching is best, and the search is short."""
    if len(matrix) < LEAST_PRICED_POINTS:
        return matrix - jnp.min(matrix, axis=0, keepdims=True)
    least = jnp.min(matrix, axis=1, keepdims=True)
    matrix -= least
    weights = probabilities(None, len(matrix))
    problem, mean_cost, *_ = prepare_costs(Costs(matrix), weights, weights, None)
    problem = problem._replace(epsilon=PRICE_COOLING * problem.epsilon)
    prices = solve(problem, mean_cost, Stopping(jnp.array(PRICE_TOL), jnp.array(PRICE_ITER))).g
    prices -= jnp.mean(prices)
    harmless = jnp.mean(jnp.abs(prices)) <= MAX_PRICE_RATIO * jnp.mean(jnp.abs(least))
    return matrix - jnp.where(harmless, prices, 0)[None, :]


def _is_sorting(clouds: Clouds) -> bool:
    return clouds.cost is None and clouds.x.shape[1] == 1
