"""ETIC for kernels given by ``(n, p)`` factors, in O(p n²) time and O(p n) memory.

The factors are random features or those of a pivoted Cholesky factorisation.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core.blocks import sum_blocks
from jprob.core.fixed_point import FixedPoint
from jprob.core.memory import block_rows
from jprob.core.sorting import sorted_values
from jprob.core.stopping import Stopping
from jprob.core.units import probabilities
from jprob.dependence import low_rank, tensor
from jprob.dependence.estimate import Estimate, tighter
from jprob.dependence.grid import Sums, atom_mean, atom_sums, pair_sums
from jprob.dependence.marginal import Outliers, beyond_a_gap
from jprob.transport.solver import MAX_LOG_SCALING

# n × p matrices per variable that are alive at once.
MATRICES = 7
# Fewer rows than this leave a matrix product waiting for its other factor.
PRODUCT_ROWS = 256
# An atom's sum is near one. Below this it is mostly the factors' error, and may be negative.
LEAST_SUM = 1e-4
# The share of the value that outliers may leave unresolved.
SOLVER_ERROR = 3e-3
# Factors that describe the kernels need far fewer iterations than this.
ROUND_ITER = 200


class Side(NamedTuple):
    """All that depends on one variable alone. Remoteness is the cost to the points' mean."""

    factor: Array
    own: low_rank.OwnTransport
    remoteness: Array
    detached: Array


class Solved(NamedTuple):
    """An estimate, with the O(n) vectors that its derivative needs."""

    estimate: Estimate
    log_u: Array
    potentials: tuple[Array, Array, Array]
    # What the atoms whose sums are too small to trust may cost.
    unresolved: Array


def side_of(points: Array, factor: Array, stopping: Stopping) -> Side:
    """Solve a variable's transport to itself."""
    remoteness = jnp.sum((points - jnp.mean(points, axis=0, keepdims=True)) ** 2, axis=1)
    detached = beyond_a_gap(remoteness, sorted_values(remoteness)[len(points) // 2])
    return Side(factor, low_rank.solve_own((factor,), tighter(stopping)), remoteness, detached)


def solve(x: Side, y: Side, stopping: Stopping, order: Array | None = None) -> Solved:
    """ETIC, perhaps with y in another order. It carries no derivative."""
    if order is not None:
        own = y.own._replace(f=y.own.f[order])
        y = Side(y.factor[order], own, y.remoteness[order], y.detached[order])
    x_f, y_f = x.own.f, y.own.f
    left, right = jnp.exp(x_f)[:, None] * x.factor, jnp.exp(y_f)[:, None] * y.factor
    joint = low_rank.solve_own((x.factor, y.factor), tighter(stopping), x_f + y_f)
    size = low_rank.own_terms(x_f, y_f, joint.f)
    stakes = jnp.where(x.detached | y.detached, x.remoteness + y.remoteness, 0)
    found = _iterate(
        lambda log_u: _sums(left, right, log_u, (x.remoteness, y.remoteness)),
        stopping,
        Outliers(stakes, SOLVER_ERROR * size),
    )
    # To first order, the part of a kernel's diagonal that its factor lacks adds this much to D.
    diagonals = sum(
        jnp.mean(jnp.exp(2 * f) - jnp.sum(scaled**2, axis=1)) / len(f)
        for f, scaled in ((x_f, left), (y_f, right))
    )
    value = tensor.dual_value(found) - diagonals + size
    cross = low_rank.OwnTransport(found.point + found.step.move, found.step.error, found.n_iter)
    estimate = Estimate.of(value, (cross, joint, x.own, y.own), jnp.zeros(()))
    return Solved(estimate, cross.f, (x_f, y_f, joint.f), found.step.extra.unresolved)


def slope(solved: Solved, x: Array, y: Array) -> Array:
    """A function with the first derivatives of that value in the two factors."""
    x_f, y_f, _ = solved.potentials
    left, right = jnp.exp(x_f)[:, None] * x, jnp.exp(y_f)[:, None] * y
    cross = -_sums(left, right, solved.log_u, (0 * x_f, 0 * y_f)).log_mean
    owns = sum(jnp.sum(jnp.mean(scaled, axis=0) ** 2) for scaled in (left, right))
    return cross + owns + low_rank.own_terms_slope(x, y, *solved.potentials)


def _iterate(sums: Callable[[Array], Sums], stopping: Stopping, outliers: Outliers) -> FixedPoint:
    """Atoms at the floor make the dual jump, so a solve that has them gets only one round."""

    def one_round(last: FixedPoint) -> FixedPoint:
        limits = stopping._replace(
            max_iter=jnp.minimum(stopping.max_iter - last.n_iter, ROUND_ITER)
        )
        found = tensor.iterate(sums, last.point, limits, outliers, MAX_LOG_SCALING)
        return found._replace(n_iter=last.n_iter + found.n_iter)

    def goes_on(last: FixedPoint) -> Array:
        cut_short = (last.n_iter % ROUND_ITER == 0) & (last.n_iter < stopping.max_iter)
        hopeful = (last.step.error > stopping.tol) & (last.step.extra.unresolved == 0)
        return (last.n_iter == 0) | (
            cut_short & hopeful & (abs(last.point).max() < MAX_LOG_SCALING)
        )

    shapes = jax.eval_shape(lambda: tensor.iterate(sums, outliers.stakes, stopping))
    return jax.lax.while_loop(goes_on, one_round, jax.tree.map(jnp.zeros_like, shapes))


def _sums(left: Array, right: Array, log_u: Array, remoteness: tuple[Array, Array]) -> Sums:
    """`grid`'s sums for the kernels A = left left' and B = right right', by blocks of atoms."""
    n = len(left)
    to_atoms, mass = atom_sums(left.T, right, log_u) @ right.T, probabilities(None, n)
    # An atom at the floor draws on all pairs alike, so that no mass is lost.
    mean_u = jnp.mean(jnp.exp(log_u))

    def on_block(block: tuple[Array, Array], present: Array) -> tuple[Array, ...]:
        rows, far, a = *block, present / n
        sums = rows @ to_atoms
        low = sums < LEAST_SUM * mean_u
        sums = jnp.maximum(sums, LEAST_SUM * mean_u)
        from_atoms = rows.T @ (jnp.where(low, 0, jnp.outer(a, mass) / sums) @ right)
        costs = jnp.where(low, far[:, None] + remoteness[1][None, :], 0)
        return from_atoms, *(atom_mean(each, a, mass) for each in (jnp.log(sums), low, costs))

    from_atoms, log_mean, low_mass, low_cost = sum_blocks(
        on_block, (left, remoteness[0]), block_rows(n, at_least=PRODUCT_ROWS)
    )
    t = pair_sums(left, right, from_atoms) + low_mass / mean_u
    return Sums(log_mean, jnp.zeros(()), t, unresolved=low_cost)
