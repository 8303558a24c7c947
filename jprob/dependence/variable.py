"""One of ETIC's two variables, with its cost and the number that divides it."""

from typing import NamedTuple

from jax import Array

from jprob.core.costs import Cost, cost_matrix
from jprob.core.medians import median_scale
from jprob.core.units import divide, standardised


class Variable(NamedTuple):
    """Points whose Gibbs kernel is ``exp(-cost / width)``; the width is scale times epsilon."""

    points: Array
    cost: Cost | None
    width: Array

    def costs(self) -> Array:
        """The n × n costs, in units of epsilon."""
        return divide(cost_matrix(self.cost, self.points), self.width)


def as_variable(points: Array, cost: Cost | None, scale: Array | None, epsilon: Array) -> Variable:
    """Inside a kernel: apply the default scale, in units in which nothing overflows."""
    if cost is None:
        points, unit = standardised(points)
        scale = None if scale is None else scale / unit / unit
    return Variable(
        points, cost, epsilon * (median_scale(points, cost) if scale is None else scale)
    )
