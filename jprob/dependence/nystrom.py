"""ETIC with each kernel projected on the span of its pivots, for variables with many columns."""

import jax.numpy as jnp
from jax import Array

from jprob.core.stopping import Stopping
from jprob.core.units import ratio
from jprob.dependence import factored
from jprob.dependence.estimate import Accuracy
from jprob.dependence.factored import Side, Solved, solve
from jprob.dependence.nodes import LEAST_RESIDUAL, Pivots
from jprob.dependence.two_ranks import solve_at_two_ranks

# The error is extrapolated from the change when only this share of the pivots is used.
COARSE_SHARE = 0.5
EXTRAPOLATION_MARGIN = 1.5
# If the factor lacks more of the kernel's trace than this, both ranks may miss a dependence alike.
MAX_LOST_TRACE = 0.35


def prepare_side(points: Array, pivots: Pivots, stopping: Stopping) -> Side:
    """Solve a variable's transport to itself."""
    return factored.side_of(points, pivots.factor, stopping)


def solve_with_error(
    points: tuple[Array, Array],
    pivots: tuple[Pivots, Pivots],
    stopping: Stopping,
    accuracy: Accuracy,
) -> tuple[Solved, Array]:
    """The solution with all the pivots, and its error if that is proportional to the lost trace."""
    covered = jnp.maximum(pivots[0].lost_trace, pivots[1].lost_trace) <= MAX_LOST_TRACE
    stopping = accuracy.limits(stopping, covered)

    def with_pivots(_: None, x: Pivots, y: Pivots) -> tuple[None, Solved]:
        sides = prepare_side(points[0], x, stopping), prepare_side(points[1], y, stopping)
        return None, solve(*sides, stopping)

    exact = [own.residual <= LEAST_RESIDUAL for own in pivots]
    solved, change, counts = solve_at_two_ranks(with_pivots, pivots, exact, COARSE_SHARE)
    lost = pivots[0].lost_trace + pivots[1].lost_trace
    coarse_lost = pivots[0].first(counts[0]).lost_trace + pivots[1].first(counts[1]).lost_trace
    error = EXTRAPOLATION_MARGIN * change * jnp.abs(ratio(lost, coarse_lost - lost))
    return solved, jnp.where(covered, error + solved.unresolved, jnp.inf)


def slope(known: tuple[Solved, tuple[Pivots, Pivots], Array], points: tuple[Array, Array]) -> Array:
    """A function with the first derivatives of this ETIC in the points, for fixed pivots."""
    solved, pivots, _ = known
    return factored.slope(solved, pivots[0].factor_at(points[0]), pivots[1].factor_at(points[1]))
