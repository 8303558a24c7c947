"""ETIC from the two n × n cost matrices: one tensor solve, and three transports to themselves."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core.stopping import Stopping
from jprob.core.units import probabilities
from jprob.dependence import tensor
from jprob.dependence.derivatives import zero_with_derivative
from jprob.dependence.estimate import Estimate, tighter
from jprob.dependence.marginal import Marginal, beyond_a_gap, outlier_stakes
from jprob.dependence.variable import Variable
from jprob.transport import outputs, solver
from jprob.transport.problem import Costs, Problem

# n × n matrices alive at once: in a solve, and under `grad`.
DENSE_MATRICES = 14
# Those of them that depend on one variable alone.
SIDE_MATRICES = 3
# A relaxed solve aims at this relative error, where typical costs are below this many epsilons.
RELAXED_ACCURACY = 7e-4
EASY_COST = 2.0
MAX_RELAXED_TOL = 1e-2


class Side(NamedTuple):
    """All that depends on one variable alone, in units of epsilon."""

    costs: Array
    own: solver.Solution
    marginal: Marginal


def prepare_side(variable: Variable, stopping: Stopping) -> Side:
    """Solve a variable's transport to itself, and locate its outliers."""
    costs = variable.costs()
    fixed = jax.lax.stop_gradient(costs)
    mean_cost = jnp.mean(jnp.abs(fixed))
    own = solver.solve(
        _own_problem(fixed), mean_cost, tighter(stopping), symmetric=variable.cost is None
    )
    centre = jnp.argmin(jnp.sum(jnp.sqrt(jnp.abs(fixed)), axis=1))
    remoteness = jnp.abs(fixed[:, centre] - fixed[centre, centre])
    density = jnp.exp(own.f[:, None] + own.g[None, :] - fixed)
    typical = jnp.median(remoteness)
    marginal = Marginal(
        fixed,
        probabilities(None, len(fixed)),
        own.f,
        own.g,
        density,
        remoteness,
        typical,
        beyond_a_gap(remoteness, typical),
        mean_cost,
    )
    return Side(costs, own, marginal)


def estimate(
    x: Side,
    y: Side,
    stopping: Stopping,
    *,
    symmetric: bool,
    order: Array | None = None,
    relaxed: bool = False,
) -> Estimate:
    """ETIC, differentiable in the costs; or, with no derivative, ETIC with y in another order.

    ``relaxed`` lets the costly solve stop as soon as the value, not the marginal, is accurate.
    """
    left, right = x.marginal, y.marginal if order is None else y.marginal.permuted(order)
    # The joint law's columns are pairs too, so they follow the order.
    columns = slice(None) if order is None else order
    joint = solver.solve(
        _own_problem(left.costs + right.costs[:, columns]),
        left.mean_cost + right.mean_cost,
        tighter(stopping) if order is None else stopping,
        start=left.g + right.g[columns] if symmetric else None,
        symmetric=symmetric,
    )
    # Under independence the sum is far smaller than its terms, so they cancel entry by entry.
    own_gap = (left.f + right.f - joint.f) + (left.g + right.g[columns] - joint.g)
    size = jnp.mean(own_gap) / 2
    limits = _relaxed(stopping, left, right, size) if relaxed else stopping
    # For the default costs the value is at least `size`.
    negligible = symmetric * stopping.tol * size
    cross = tensor.solve(left, right, limits, symmetric=symmetric, negligible=negligible)
    if relaxed:
        cross = cross._replace(error=jnp.where(cross.error <= limits.tol, 0, cross.error))
    value = cross.excess + size
    if order is None:
        owns = ((x.costs, x.own), (y.costs, y.own), (x.costs + y.costs, joint))
        total = sum(outputs.value(_own_problem(costs), own) for costs, own in owns)
        value += zero_with_derivative(
            cross, (x.costs, y.costs), (left.weights, right.weights), stopping.tol
        )
        value -= (total - jax.lax.stop_gradient(total)) / 2
    largest_cost = jnp.max(left.remoteness + right.remoteness) + left.mean_cost + right.mean_cost
    return Estimate.of(value, (cross, joint, x.own, y.own), largest_cost)


def _relaxed(stopping: Stopping, x: Marginal, y: Marginal, size: Array) -> Stopping:
    """In a well-conditioned problem the value's error is below the marginal error squared."""
    easy = (x.typical + y.typical < EASY_COST) & jnp.all(outlier_stakes(x, y, 1.0) == 0)
    tol = jnp.clip(jnp.sqrt(RELAXED_ACCURACY * jnp.abs(size)), stopping.tol, MAX_RELAXED_TOL)
    return stopping._replace(tol=jnp.where(easy, tol, stopping.tol))


def _own_problem(costs: Array) -> Problem:
    weights = probabilities(None, len(costs))
    return Problem(Costs(costs), weights, weights, jnp.ones(()))
