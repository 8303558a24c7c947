"""The value, potentials, transport cost and coupling of a solved problem, with derivatives.

The unknown is a further log-scaling z of the plan's columns, which is zero at the solution. Rows
are normalised exactly, so z is the root of z + log t(z), in the notation of `solver`.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core.implicit import envelope, implicit_solution
from jprob.core.long_sums import dot
from jprob.core.status import Check, Status
from jprob.core.stopping import Stopping
from jprob.transport.problem import Problem
from jprob.transport.solver import (
    MAX_EXPONENT,
    Plan,
    Solution,
    exponent,
    row_and_column_sums,
)

# The plan's entries are refused when rounding the potentials changes them by this fraction.
MAX_PLAN_NOISE = 0.1


def value(problem: Problem, solution: Solution) -> Array:
    """The regularised cost."""
    a, b = jax.lax.stop_gradient((problem.a, problem.b))
    return envelope(_dual, dot(a, solution.f) + dot(b, solution.g), solution, problem)


def potentials(problem: Problem, solution: Solution) -> tuple[Array, Array]:
    """The potentials f and g, up to a constant that moves from one to the other."""
    return envelope(_moving_potentials, (solution.f, solution.g), solution, problem)


def transport_cost(problem: Problem, solution: Solution) -> Array:
    """<π, C>."""
    plan, scaled_b = solution.plan, problem.b * jnp.exp(_root(problem, solution.plan))

    def on_block(costs: Array, a: Array, base_f: Array, log_u: Array) -> tuple[None, Array]:
        density = _density(costs, plan._replace(base_f=base_f, log_u=log_u), problem.epsilon)
        row_sums, _ = row_and_column_sums(density, a, scaled_b)
        return None, dot(a / row_sums, dot(density * costs, scaled_b))

    return problem.costs.scan(on_block, problem.a, plan.base_f, plan.log_u)[1]


def coupling(problem: Problem, solution: Solution) -> Array:
    """The ``(n, m)`` matrix π. Its rows sum to ``a`` exactly."""
    return problem.a[:, None] * density(problem, solution) * problem.b[None, :]


def density(problem: Problem, solution: Solution) -> Array:
    """π / (a ⊗ b), which is also defined at points of weight zero."""
    costs, a, b, epsilon = problem
    scaling = jnp.exp(_root(problem, solution.plan))
    unscaled = _density(costs.block(costs.rows), solution.plan, epsilon)
    row_sums, _ = row_and_column_sums(unscaled, a, b * scaling)
    return (1 / row_sums)[:, None] * unscaled * scaling[None, :]


def solver_checks(
    problem: Problem, solution: Solution, mean_cost: Array, stopping: Stopping
) -> list[Check]:
    """Everything that can go wrong in a solve of valid points and weights."""
    size = problem.a @ jnp.abs(solution.f) + problem.b @ jnp.abs(solution.g)
    smallest_epsilon = size * jnp.finfo(size.dtype).eps / MAX_PLAN_NOISE
    return [
        Check(
            ~jnp.isfinite(mean_cost),
            Status.BAD_INPUT,
            "a cost is NaN or infinite. Check the cost function, or use smaller units.",
        ),
        Check(
            problem.epsilon < smallest_epsilon,
            Status.LOW_PRECISION,
            "epsilon={0:.3g} is lost in the rounding of costs of this size. Use at least {1:.1g}, "
            "set jax_enable_x64, or call optimal_transport for the unregularised cost.",
            (problem.epsilon, 2 * smallest_epsilon),
        ),
        *stopping.checks(solution.error, solution.n_iter),
    ]


def _density(costs: Array, plan: Plan, epsilon: Array) -> Array:
    log_kernel = exponent(costs, plan.base_f, plan.base_g, epsilon)
    log_density = log_kernel + plan.log_u[:, None] + plan.log_v[None, :]
    return jnp.exp(jnp.minimum(log_density, MAX_EXPONENT))


def _sums(z: Array, plan: Plan, problem: Problem) -> tuple[Array, Array]:
    def on_block(costs: Array, a: Array, base_f: Array, log_u: Array) -> tuple[Array, Array]:
        density = _density(costs, plan._replace(base_f=base_f, log_u=log_u), problem.epsilon)
        return row_and_column_sums(density, a, problem.b * jnp.exp(z))

    return problem.costs.scan(on_block, problem.a, plan.base_f, plan.log_u)


def _residual(z: Array, plan: Plan, problem: Problem) -> tuple[Array, Array]:
    column_sums = jnp.maximum(_sums(z, plan, problem)[1], jnp.finfo(z.dtype).tiny)
    marginal = jax.lax.stop_gradient(problem.b * column_sums)
    # The last term fixes the free constant.
    return z + jnp.log(column_sums) + marginal @ z, marginal


def _root(problem: Problem, plan: Plan) -> Array:
    return implicit_solution(_residual, jnp.zeros_like(plan.log_v), plan, problem)


def _moving_potentials(solution: Solution, held: Problem, moving: Problem) -> tuple[Array, Array]:
    plan, epsilon = solution.plan, moving.epsilon
    z = _root(moving, plan)
    log_u = plan.log_u - jnp.log(_sums(z, plan, moving)[0])
    return plan.base_f + epsilon * log_u, plan.base_g + epsilon * (plan.log_v + z)


def _dual(solution: Solution, held: Problem, moving: Problem) -> Array:
    """Has the value's slopes: π in the costs, KL in epsilon, f and g in the weights."""
    plan, epsilon = solution.plan, moving.epsilon
    z = _root(held, plan)

    # With the whole term inside the blocks, a gradient needs no forward pass over them.
    def on_block(costs: Array, a: Array, base_f: Array, log_u: Array) -> tuple[None, Array]:
        density = _density(costs, plan._replace(base_f=base_f, log_u=log_u), epsilon)
        row_sums, _ = row_and_column_sums(density, a, held.b * jnp.exp(z))
        return None, epsilon * dot(a, log_u - jnp.log(row_sums))

    _, rows = moving.costs.scan(on_block, held.a, plan.base_f, plan.log_u)
    held_f, held_g = potentials(held, solution)
    weighted = dot(moving.a, held_f) + dot(moving.b, held_g)
    return rows + epsilon * dot(held.b, plan.log_v + z) + weighted
