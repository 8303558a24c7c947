"""Rescale a bridge's weights by rows and columns, which changes no permutation's probability."""

import jax.numpy as jnp
from jax import Array

from jprob.bridge.reduction import reduce_cost
from jprob.core.control import only_if
from jprob.core.stopping import Stopping
from jprob.core.units import probabilities
from jprob.transport.problem import Costs, Problem
from jprob.transport.solver import solve

# Sinkhorn's iteration is given costs of at most this many epsilons on average.
MAX_MEAN_ENERGY = 1e4
# A loop cannot close if some set of rows lacks a whole column's mass; this much may be amiss.
MISSING_COLUMNS = 0.05
MAX_ITER = 2000
# An energy above this is as good as infinite, and a sum of two is still finite.
MAX_ENERGY = 1e30


def balance(cost: Array, epsilon: Array) -> tuple[Array, Array]:
    """An equivalent cost that is small on likely pairs, and an equivalent energy in float32.

    exp(-energy) has nearly equal row and column sums, so a sampler can propose from it. Any
    rescaling is valid; a poor one only slows the chains. The inputs must carry no derivative.
    """
    n = len(cost)
    reduced = cost - jnp.min(cost, axis=1, keepdims=True)
    cold = jnp.mean(reduced) > MAX_MEAN_ENERGY * epsilon
    reduced = only_if(cold, lambda _: reduce_cost(cost)[0], reduced)
    energy = jnp.minimum(reduced / epsilon, MAX_ENERGY)
    capped = jnp.minimum(energy, jnp.where(cold, MAX_MEAN_ENERGY, MAX_ENERGY))
    weights = probabilities(None, n)
    problem = Problem(Costs(capped), weights, weights, jnp.ones(()))
    stopping = Stopping(jnp.array(MISSING_COLUMNS / n), jnp.int32(MAX_ITER))
    solution = solve(problem, jnp.mean(capped) + 1, stopping)
    f, g = jnp.nan_to_num(solution.f), jnp.nan_to_num(solution.g)
    return reduced, (energy - (f[:, None] + g[None, :])).astype(jnp.float32)
