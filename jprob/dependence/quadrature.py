"""ETIC in time linear in n: on the product's side, each marginal is replaced by weighted nodes.

Only `tensor`'s excess is integrated that way. It vanishes under exact independence, so the
quadrature's error is relative to ETIC and not to the far larger terms that ETIC is made of.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import logsumexp

from jprob.core.distances import squared_distances
from jprob.core.stopping import Stopping
from jprob.dependence import low_rank, tensor
from jprob.dependence.derivatives import zero_with_derivative
from jprob.dependence.estimate import Accuracy, Estimate, tighter
from jprob.dependence.marginal import Marginal, beyond_a_gap, unresolved_cost
from jprob.dependence.nodes import Pivots, node_weights
from jprob.dependence.two_ranks import solve_at_two_ranks

# n × m matrices per variable that are alive at once.
MATRICES = 7
# The error is estimated from the change when only this share of the nodes is used.
COARSE_SHARE = 0.75
# With a larger residual some point has no node near it, which both ranks would miss alike.
MAX_RESIDUAL = 0.05
# The share of the allowed error that the solver may use.
SOLVER_SHARE = 0.4
# A permutation test is exact with any statistic, but one this accurate loses no power.
TEST_ACCURACY = Accuracy(rtol=0.01, atol=0.0)


class Side(NamedTuple):
    """All that depends on one variable alone."""

    factor: Array
    own: low_rank.OwnTransport
    marginal: Marginal


class Solved(NamedTuple):
    """An estimate, with the O(n) vectors that its derivative needs."""

    estimate: Estimate
    cross: tensor.Solution
    potentials: tuple[Array, Array, Array]
    weights: tuple[Array, Array]
    # What the outliers' tolerance may leave out of the value.
    unresolved: Array


def prepare_side(points: Array, pivots: Pivots, stopping: Stopping) -> Side:
    """Solve a variable's transport to itself, and extend its potential to the nodes."""
    own = low_rank.solve_own((pivots.factor,), tighter(stopping))
    costs = squared_distances(points, pivots.nodes)
    weights, g = node_weights(pivots, costs), _node_potential(own.f, costs)
    # The nodes stand in for the points here too, which spares a sort of n numbers.
    between = squared_distances(pivots.nodes)
    centre = jnp.argmin(jnp.sqrt(between) @ weights)
    outward = jnp.argsort(between[centre])
    typical = between[centre, outward[jnp.searchsorted(jnp.cumsum(weights[outward]), 0.5)]]
    remoteness = jnp.sum((points - pivots.nodes[centre][None, :]) ** 2, axis=1)
    density = jnp.exp(own.f[:, None] + g[None, :] - costs)
    mean_cost = weights @ between @ weights
    detached = beyond_a_gap(remoteness, typical)
    marginal = Marginal(costs, weights, own.f, g, density, remoteness, typical, detached, mean_cost)
    return Side(pivots.factor, own, marginal)


def solve(
    x: Side,
    y: Side,
    stopping: Stopping,
    order: Array | None = None,
    accuracy: Accuracy = TEST_ACCURACY,
    gain: Array | None = None,
) -> Solved:
    """ETIC, perhaps with y in another order or from a warm start. It carries no derivative."""
    left, right = x.marginal, y.marginal if order is None else y.marginal.permuted(order)
    factors = x.factor, y.factor if order is None else y.factor[order]
    joint = low_rank.solve_own(factors, tighter(stopping), left.f + right.f)
    # The excess is not negative, so the value is at least this.
    size = low_rank.own_terms(left.f, right.f, joint.f)
    negligible = SOLVER_SHARE * accuracy.allowed(size)
    cross = tensor.solve(left, right, stopping, symmetric=False, negligible=negligible, gain=gain)
    remoteness = left.remoteness + right.remoteness
    estimate = Estimate.of(cross.excess + size, (cross, joint, x.own, y.own), jnp.max(remoteness))
    potentials, weights = (left.f, right.f, joint.f), (left.weights, right.weights)
    unresolved = unresolved_cost(left, right, negligible)
    return Solved(estimate, cross, potentials, weights, unresolved)


def solve_with_error(
    points: tuple[Array, Array],
    pivots: tuple[Pivots, Pivots],
    stopping: Stopping,
    accuracy: Accuracy,
) -> tuple[Solved, Array]:
    """The solution with all the nodes, and an estimate of its error."""
    covered = jnp.maximum(pivots[0].residual, pivots[1].residual) <= MAX_RESIDUAL
    stopping = accuracy.limits(stopping, covered)

    def with_nodes(gain: Array, x_nodes: Pivots, y_nodes: Pivots) -> tuple[Array, Solved]:
        x, y = (
            prepare_side(points[0], x_nodes, stopping),
            prepare_side(points[1], y_nodes, stopping),
        )
        solved = solve(x, y, stopping, None, accuracy, gain)
        return (solved.cross.x_part - x.marginal.f) + (solved.cross.y_part - y.marginal.f), solved

    # Only a node for every distinct point leaves no error.
    exact = [
        jnp.max(jnp.min(squared_distances(z, own.nodes), axis=1)) == 0
        for z, own in zip(points, pivots, strict=True)
    ]
    cold = jnp.zeros(len(points[0]))
    solved, change, _ = solve_at_two_ranks(with_nodes, pivots, exact, COARSE_SHARE, cold)
    return solved, jnp.where(covered, change + solved.unresolved, jnp.inf)


def slope(known: tuple[Solved, tuple[Pivots, Pivots], Array], points: tuple[Array, Array]) -> Array:
    """A function with ETIC's first derivatives in the points."""
    solved, pivots, tol = known

    def node_costs(points: Array, pivots: Pivots, weights: Array) -> Array:
        # Each node moves with the points that it stands for.
        pull = pivots.spread_onto_nodes(points - jax.lax.stop_gradient(points))
        inverse = jnp.where(weights > 0, 1 / weights, 0)
        return squared_distances(points, pivots.nodes + inverse[:, None] * pull)

    x_costs, y_costs = map(node_costs, points, pivots, solved.weights)
    x_f, y_f, _ = solved.potentials
    excess = zero_with_derivative(solved.cross, (x_costs, y_costs), solved.weights, tol)
    excess -= solved.weights[0] @ _node_potential(x_f, x_costs)
    excess -= solved.weights[1] @ _node_potential(y_f, y_costs)
    factors = pivots[0].factor_at(points[0]), pivots[1].factor_at(points[1])
    return excess + low_rank.own_terms_slope(*factors, *solved.potentials)


def _node_potential(f: Array, costs: Array) -> Array:
    return jnp.log(len(f)) - logsumexp(f[:, None] - costs, axis=0)
