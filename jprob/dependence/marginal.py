"""One variable as tensor Sinkhorn sees it, and the pairs that lie far out in either."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jprob.dependence.estimate import LEAST_TOL_ULPS

# A pair is an outlier if its cost to the centre is this many times epsilon and the median one.
OUTLIER_RATIO = 25.0
# So is a nearer one past a gap this wide, in kernel widths: the bulk relieves it only slowly.
LEAST_GAP = 1.25
# Gaps are sought at this many radii.
N_RADII = 16
# The outliers' marginals must be right to this fraction of one atom, or as far as rounding allows.
OUTLIER_ATOMS = 0.3


class Marginal(NamedTuple):
    """One variable, with its rows in the order of the pairs. Nothing in it carries a derivative.

    Attributes:
        costs: From the pairs to the variable's values, or to nodes that stand in for them.
        weights: The values' masses.
        f: The pairs' potential in the variable's transport to itself.
        g: The values' potential.
        density: That transport's density, exp(f + g - costs).
        remoteness: Each pair's cost to a central value.
        typical: The median remoteness.
        detached: The pairs that `beyond_a_gap` finds.
        mean_cost: The mean magnitude of the costs.
    """

    costs: Array
    weights: Array
    f: Array
    g: Array
    density: Array
    remoteness: Array
    typical: Array
    detached: Array
    mean_cost: Array

    def permuted(self, order: Array) -> "Marginal":
        """The same variable, paired differently. The values keep their order."""
        return self._replace(
            costs=self.costs[order],
            f=self.f[order],
            density=self.density[order],
            remoteness=self.remoteness[order],
            detached=self.detached[order],
        )


class Outliers(NamedTuple):
    """The pairs that lie far out, whose marginals must be met more closely than `tol` asks.

    Attributes:
        stakes: The cost of bringing each pair in; zero for ordinary pairs.
        negligible: The cost of the mass that may stay misplaced.
    """

    stakes: Array
    negligible: Array | float = 0.0

    def misplaced(self, excess: Array) -> Array:
        """How many times too large the marginal's relative errors are: in mass and in cost."""
        far, errors = self.stakes > 0, jnp.abs(excess)
        rounding = LEAST_TOL_ULPS * jnp.finfo(excess.dtype).eps * jnp.sum(far)
        mass = jnp.sum(jnp.where(far, errors, 0)) / jnp.maximum(OUTLIER_ATOMS / len(far), rounding)
        cost = jnp.mean(jnp.where(far, errors * self.stakes, 0))
        return jnp.where(self.negligible > 0, jnp.minimum(mass, cost / self.negligible), mass)


def beyond_a_gap(remoteness: Array, typical: Array) -> Array:
    """Whether an empty shell around the centre parts each pair from the bulk."""
    unit = jnp.maximum(2 * typical, 1)
    radii = jnp.sqrt(remoteness / unit)
    inner = jnp.linspace(jnp.sqrt(typical / unit), OUTLIER_RATIO**0.5, N_RADII)
    inside = (inner[:, None] < radii[None, :]) & (radii[None, :] <= inner[:, None] + LEAST_GAP)
    return radii > jnp.min(jnp.where(jnp.any(inside, axis=1), jnp.inf, inner))


def outlier_stakes(x: Marginal, y: Marginal, temperature: Array | float) -> Array:
    """The remoteness of the pairs that lie far out in either variable, and zero for the others."""
    remoteness = x.remoteness + y.remoteness
    threshold = OUTLIER_RATIO * jnp.maximum(temperature, x.typical + y.typical)
    threshold = jnp.where(x.detached | y.detached, temperature, threshold)
    return jnp.where(remoteness > threshold, remoteness, 0)


def unresolved_cost(x: Marginal, y: Marginal, negligible: Array) -> Array:
    """The most that the outliers' tolerance, or rounding, may leave out of the value."""
    stakes, rounding = outlier_stakes(x, y, 1.0), LEAST_TOL_ULPS * jnp.finfo(x.f.dtype).eps
    hidden = rounding * jnp.sum(stakes > 0) > OUTLIER_ATOMS / len(stakes)
    by_rounding = jnp.where(hidden, rounding * jnp.mean(stakes), 0)
    return jnp.where(jnp.any(stakes > 0), jnp.maximum(by_rounding, negligible), 0)
