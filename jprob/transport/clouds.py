"""Turn two weighted point clouds into a transport problem, and choose where its solver starts."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core import checks
from jprob.core.costs import Cost, as_cost, is_default_cost
from jprob.core.intake import ArrayLike, as_clouds, as_points, as_weights, refuse_reordered_columns
from jprob.core.long_sums import dot
from jprob.core.status import Check
from jprob.core.stopping import Stopping
from jprob.core.units import probabilities
from jprob.transport.coarse import coarse_potential
from jprob.transport.problem import Costs, Problem
from jprob.transport.solver import Solution, solve

DEFAULT_RELATIVE_EPSILON = 0.05
# When every cost is zero, all epsilons give the same answer.
EPSILON_FOR_ZERO_COST = 2.0**-40
# Rounding may change a cost by this fraction of epsilon before a slower formula is used.
COST_SLACK = 0.01


class Clouds(NamedTuple):
    """A kernel's view of two samples. Weights are as the user gave them."""

    x: Array
    y: Array
    x_weights: Array | None = None
    y_weights: Array | None = None
    cost: Cost | None = None

    def checks(self) -> list[Check]:
        weights = checks.mass(x_weights=self.x_weights, y_weights=self.y_weights)
        return checks.finite(x=self.x, y=self.y) + weights


class Centred(NamedTuple):
    """Clouds with probability weights. Under the default cost each has been moved to mean zero."""

    x: Array
    y: Array
    a: Array
    b: Array
    cost: Cost | None
    # The mean of x less the mean of y, before they were moved.
    gap: Array


class Prepared(NamedTuple):
    """A problem whose costs differ from the user's by ``x_term[i] + y_term[j]``.

    That leaves the coupling unchanged. For the squared distance it lets each cloud sit at the
    origin, where no digits go on the gap between them, and the solver has less far to go.
    """

    problem: Problem
    # The mean magnitude of the problem's own costs.
    mean_cost: Array
    x_term: Array
    y_term: Array
    # The mean of the two terms under any coupling.
    offset: Array


def take_clouds(
    x: ArrayLike, y: ArrayLike, x_weights: ArrayLike, y_weights: ArrayLike, cost: Cost | None
) -> tuple[Clouds, Array | None]:
    """Intake for two clouds. Also returns the origin that was subtracted, if one was."""
    origin = None
    if is_default_cost(cost):
        weights = {"x": x_weights, "y": y_weights}
        (x, y), origin = as_clouds({"x": x, "y": y}, centre=True, weights=weights)
    else:
        refuse_reordered_columns({"x": x, "y": y})
        x, y = as_points("x", x), as_points("y", y)
    x_weights = as_weights("x_weights", x_weights, len(x))
    y_weights = as_weights("y_weights", y_weights, len(y))
    return Clouds(x, y, x_weights, y_weights, as_cost("cost", cost, x, y)), origin


def centred(clouds: Clouds) -> Centred:
    """Normalise the weights, and centre each cloud if the cost allows it."""
    x, y, x_weights, y_weights, cost = clouds
    a, b = probabilities(x_weights, len(x)), probabilities(y_weights, len(y))
    if cost is not None:
        return Centred(x, y, a, b, cost, jnp.zeros(0))
    # Subtracting a point of the cloud first is exact, where a rounded mean is not.
    x_anchor, y_anchor = jax.lax.stop_gradient((x[jnp.argmax(a)], y[jnp.argmax(b)]))
    x, y = x - x_anchor[None, :], y - y_anchor[None, :]
    x_mean, y_mean = dot(a, x), dot(b, y)
    gap = (x_anchor - y_anchor) + (x_mean - y_mean)
    return Centred(x - x_mean[None, :], y - y_mean[None, :], a, b, None, gap)


def prepare(clouds: Centred, epsilon: Array | None) -> Prepared:
    """The problem between two clouds."""
    x, y, a, b, cost, gap = clouds
    if cost is not None:
        return prepare_costs(Costs.between(cost, x, y), a, b, epsilon)
    spread = jnp.sum(a[:, None] * x**2) + jnp.sum(b[:, None] * y**2)
    offset = jnp.sum(gap**2)
    epsilon = _epsilon_or_default(epsilon, spread + offset)
    slack = COST_SLACK * jax.lax.stop_gradient(jnp.minimum(epsilon, spread))
    problem = Problem(Costs.between(None, x, y, slack), a, b, epsilon)
    mean_cost = jnp.where(jnp.isfinite(offset), spread, offset)
    return Prepared(problem, mean_cost, 2 * x @ gap + offset, -2 * y @ gap, offset)


def prepare_costs(costs: Costs, a: Array, b: Array, epsilon: Array | None) -> Prepared:
    """The problem with these costs, as they are."""
    mean_cost = jnp.sum(costs.column_means(a) * b)
    problem = Problem(costs, a, b, _epsilon_or_default(epsilon, mean_cost))
    return Prepared(problem, mean_cost, jnp.zeros_like(a), jnp.zeros_like(b), jnp.zeros(()))


def solve_from(
    prepared: Prepared, init: Array | None, stopping: Stopping, *, symmetric: bool = False
) -> Solution:
    """Solve from the user's warm start; or, for a large problem, from a coarse solution."""
    problem, mean_cost = prepared.problem, prepared.mean_cost
    if init is None:
        start = coarse_potential(problem, mean_cost, stopping, symmetric=symmetric)
    else:
        start = init - prepared.y_term
    return solve(problem, mean_cost, stopping, start=start, symmetric=symmetric)


def _epsilon_or_default(epsilon: Array | None, mean_cost: Array) -> Array:
    if epsilon is not None:
        return epsilon
    return jnp.where(mean_cost == 0, EPSILON_FOR_ZERO_COST, DEFAULT_RELATIVE_EPSILON * mean_cost)
