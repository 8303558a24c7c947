"""One of ETIC's two variables, with its cost and the number that divides it."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jprob.core.centring import central_row
from jprob.core.costs import Cost, cost_matrix
from jprob.core.factorisations import eigh
from jprob.core.medians import median_scale
from jprob.core.status import Check, Status
from jprob.core.units import divide, in_squared_unit, standardised

# The covariance's rounding, as a share of the scale, past which its lesser components are noise.
MAX_COVARIANCE_NOISE = 0.05


class Variable(NamedTuple):
    """Points whose Gibbs kernel is ``exp(-cost / width)``; the width is scale times epsilon."""

    points: Array
    cost: Cost | None
    width: Array

    def costs(self) -> Array:
        """The n × n costs, in units of epsilon."""
        return divide(cost_matrix(self.cost, self.points), self.width)

    def scaled_points(self) -> Array:
        """For the default cost: points whose squared distances are those costs."""
        # Traced data is not centred yet, and its offset would swamp the derivatives.
        return divide(self.points - central_row(self.points)[None, :], jnp.sqrt(self.width))

    def component_check(self, epsilon: Array) -> Check:
        """After a projection: the first principal component has not rounded away the others."""
        variances = jnp.var(self.scaled_points(), axis=0) * epsilon
        noise = jnp.finfo(variances.dtype).eps * jnp.sum(variances)
        message = (
            "one direction is so long, as beside a far outlier, that the other principal "
            "components are lost in its rounding. Drop the outlier, or set jax_enable_x64."
        )
        failed = (len(variances) > 1) & (noise > MAX_COVARIANCE_NOISE)
        return Check(failed, Status.LOW_PRECISION, message)


def as_variable(
    points: Array,
    cost: Cost | None,
    scale: Array | None,
    epsilon: Array,
    n_components: int | None = None,
) -> Variable:
    """Inside a kernel: apply the default scale, in units in which nothing overflows."""
    if cost is None:
        points, unit = standardised(points)
        scale = None if scale is None else in_squared_unit(scale, unit)
    if n_components is not None and n_components < points.shape[1]:
        points -= jnp.mean(points, axis=0, keepdims=True)
        points @= eigh(points.T @ points)[1][:, -n_components:]
    width = epsilon * (median_scale(points, cost) if scale is None else scale)
    return Variable(points, cost, width)
