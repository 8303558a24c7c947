"""Sinkhorn's iteration on scalings of a stabilised kernel, as epsilon falls in stages.

With base potentials F and G, the kernel is K = exp((F_i + G_j - C_ij)/ε), and the unknown is the
columns' log-scaling w. One step is two matrix-vector products:

    r = K (b exp w),    t = K'(a / r),    w <- -log t

Each stage takes new bases from the current potentials, so that no row underflows. A column that
does is recomputed in logarithms.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core.annealing import anneal, hottest_epsilon
from jprob.core.control import only_if
from jprob.core.fixed_point import Step, scaling_step, solve_fixed_point, symmetric_scaling_step
from jprob.core.long_sums import dot
from jprob.core.reductions import sums
from jprob.core.stopping import Stopping
from jprob.core.units import divide, probabilities
from jprob.transport.problem import Costs, Problem

# A log-scaling past this is absorbed into the bases, well before float32 overflows.
MAX_LOG_SCALING = 30.0
# K_ij <= 1/b_j, so only columns of negligible weight reach this.
MAX_EXPONENT = 45.0
# Above this multiple of the mean cost, ε log r is mostly rounding, and is redone with expm1.
LARGE_EPSILON = 4.0
# A column this many times farther out than the mean cost sets where the stages begin.
OUTLIER_REACH = 8.0


class Plan(NamedTuple):
    """The coupling's density on a ⊗ b, exp((base_f + base_g - C)/ε + log_u + log_v).

    The bases and the scalings stay apart because f/ε in float32 has too few digits at small ε.
    """

    base_f: Array
    base_g: Array
    log_u: Array
    log_v: Array


class Solution(NamedTuple):
    """What the solver found. Nothing in it carries a derivative."""

    plan: Plan
    f: Array
    g: Array
    error: Array
    n_iter: Array


def solve(
    problem: Problem,
    mean_cost: Array,
    stopping: Stopping,
    *,
    start: Array | None = None,
    symmetric: bool = False,
) -> Solution:
    """Solve a problem, from the column potential ``start`` if there is one.

    ``symmetric`` promises equal weights and a symmetric cost whose kernel is positive definite.
    Then f = g, and averaging the two converges in a few steps at any epsilon.
    """
    problem, mean_cost, stopping, start = jax.lax.stop_gradient(
        (problem, mean_cost, stopping, start)
    )
    target = problem.epsilon
    cold, stakes = target, problem.b
    if not symmetric:
        # A mass too small to show in the marginal error may still have far to go.
        reach = jnp.where(problem.b > 0, problem.costs.column_means(problem.a), 0)
        stakes = probabilities(problem.b * (reach + target), len(reach))
        cold = hottest_epsilon(jnp.maximum(mean_cost, jnp.max(reach) / OUTLIER_REACH), target)
    f, g = jnp.zeros_like(problem.a), jnp.zeros_like(problem.b)
    blank = Solution(Plan(f, g, f, g), f, g if start is None else start, f[0], jnp.int32(0))
    large = target > LARGE_EPSILON * mean_cost

    def stage(last: Solution, epsilon: Array, limits: Stopping) -> tuple[Solution, Array]:
        cooled = problem._replace(epsilon=epsilon)
        solution = _iterate(cooled, last.g, stakes, limits, symmetric)
        lost = jnp.abs(solution.plan.log_v) > MAX_LOG_SCALING
        solution = only_if(large | jnp.any(lost), lambda s: _recomputed(cooled, s, lost), solution)
        return solution, ~jnp.any(lost & (problem.b > 0))

    return anneal(stage, blank, target, cold, stopping, warm=start is not None)


def exponent(costs: Array, base_f: Array, base_g: Array, epsilon: Array) -> Array:
    """The logarithm of the kernel."""
    return divide(base_f[:, None] - (costs - base_g[None, :]), epsilon)


def row_and_column_sums(kernel: Array, a: Array, scaled_b: Array) -> tuple[Array, Array]:
    """r = K v, and this block's part of t = K'(a / r)."""
    row_sums = jnp.maximum(dot(kernel, scaled_b), jnp.finfo(a.dtype).tiny)
    return row_sums, dot(a / row_sums, kernel)


def soft_minimum(costs: Costs, b: Array, g: Array, epsilon: Array) -> Array:
    """f_i = -ε log Σ_j b_j exp((g_j - C_ij)/ε), to full relative accuracy at any epsilon."""

    def on_block(costs: Array, _: Array) -> tuple[Array, None]:
        gaps = costs - g[None, :]
        least = jax.lax.stop_gradient(jnp.min(jnp.where(b > 0, gaps, jnp.inf), axis=1))
        exponents = jnp.where(b > 0, divide(least[:, None] - gaps, epsilon), 0)
        shortfall = dot(jnp.expm1(exponents), b)
        near_one = jnp.log1p(jnp.maximum(shortfall, -0.5))
        log_mean = jnp.where(shortfall > -0.5, near_one, jnp.log(dot(jnp.exp(exponents), b)))
        return least - epsilon * log_mean, None

    return costs.scan(on_block, jnp.ones(costs.shape[0]))[0]


def _iterate(
    problem: Problem, base_g: Array, stakes: Array, limits: Stopping, symmetric: bool
) -> Solution:
    """Iterate on the kernel that the potential ``base_g`` gives."""
    _, a, b, epsilon = problem
    base_f, kernel_sums = _kernel_sums(problem, base_g)

    def step(log_v: Array) -> Step:
        row_sums, column_sums = kernel_sums(b * jnp.exp(log_v))
        log_u = -jnp.log(row_sums)
        if symmetric:
            balanced = (base_f - base_g) / epsilon + log_u
            return symmetric_scaling_step(log_v, balanced, b, (log_u, balanced))
        balanced = -jnp.log(jnp.maximum(column_sums, jnp.finfo(b.dtype).tiny))
        dual = jnp.add(*sums(b * log_v, a * log_u))
        return scaling_step(log_v - balanced, b, dual, (log_u, balanced), stakes)

    zero = jnp.zeros_like(b)
    log_v, last, n_iter = solve_fixed_point(
        step, zero, tol=limits.tol, max_iter=limits.max_iter, bound=MAX_LOG_SCALING
    )
    log_u, balanced = last.extra
    if symmetric:
        # Both potentials go half way, where the errors of the two marginals cancel.
        g = jnp.where(b > 0, base_g + epsilon * (log_v + balanced) / 2, base_f + epsilon * log_u)
        return Solution(Plan(g, g, zero, zero), g, g, last.error, n_iter)
    # A last half step costs nothing, and sets the columns whose weight is too small to steer.
    f, g = base_f + epsilon * log_u, base_g + epsilon * balanced
    return Solution(Plan(base_f, base_g, log_u, balanced), f, g, last.error, n_iter)


def _recomputed(problem: Problem, solution: Solution, lost: Array) -> Solution:
    """One step in logarithms: for columns out of the kernel's range, or digits at large epsilon."""
    costs, a, b, epsilon = problem
    level = b @ solution.g
    f = soft_minimum(costs, b, solution.g - level, epsilon)
    g = soft_minimum(costs.transposed(), a, f, epsilon)
    plan = solution.plan._replace(
        base_g=jnp.where(lost, g + level, solution.plan.base_g),
        log_v=jnp.where(lost, 0, solution.plan.log_v),
    )
    # Each potential takes half of the value, so that a symmetric problem's two stay equal.
    imbalance = (a @ f - b @ g) / 2
    return solution._replace(plan=plan, f=f - imbalance, g=g + imbalance)


def _kernel_sums(
    problem: Problem, base_g: Array
) -> tuple[Array, Callable[[Array], tuple[Array, Array]]]:
    """The rows' base, which makes each row's largest b_j K_ij one; and a function for r and t."""
    costs, a, b, epsilon = problem
    offset = base_g + epsilon * jnp.log(b)

    def row_base(block: Array) -> Array:
        return jnp.min(block - offset[None, :], axis=1)

    def kernel(block: Array, base_f: Array) -> Array:
        return jnp.exp(jnp.minimum(exponent(block, base_f, base_g, epsilon), MAX_EXPONENT))

    if costs.dense:

        def base_and_kernel(block: Array, _: Array) -> tuple[tuple[Array, Array], None]:
            base_f = row_base(block)
            return (base_f, kernel(block, base_f)), None

        (base_f, stored), _ = costs.scan(base_and_kernel, a)
        return base_f, lambda scaled_b: row_and_column_sums(stored, a, scaled_b)
    base_f, _ = costs.scan(lambda block, _: (row_base(block), None), a)
    return base_f, lambda scaled_b: costs.scan(
        lambda block, a, base_f: row_and_column_sums(kernel(block, base_f), a, scaled_b), a, base_f
    )
