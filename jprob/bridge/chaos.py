"""Split a function of a pair along a Sinkhorn plan: its mean, its additive part and the rest.

Matrices here are kernels, functions of a pair (x, y), and a product of two integrates over the
shared point. So no weight is ever divided by. With ξ the plan's density, the kernel M = ξ - 1 has
the singular values s_k and functions α_k, β_k of the limit laws, and N = (I - MM')⁻¹ M has the
values s_k / (1 - s_k²). That one linear solve stands in for the singular value decomposition.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jprob.core import factorisations
from jprob.core.intake import ArrayLike
from jprob.core.status import Check
from jprob.core.stopping import Stopping, as_stopping
from jprob.transport import outputs
from jprob.transport.problem import Problem
from jprob.transport.solver import Solution, solve

# Tighter than Sinkhorn's default, since 1 / (1 - s²) magnifies the marginals' error.
DEFAULT_TOL = {"float32": 1e-5, "float64": 1e-10}
# Added to I - MM', in rounding errors: an isolated pair of points has s = 1 to working precision.
RIDGE_ULPS = 16
# Matrices of the plan's size that are held at once.
N_MATRICES = 10


class Operator(NamedTuple):
    """The marginals p and q, and the kernels M and N."""

    p: Array
    q: Array
    centred: Array
    resolved: Array

    def mean(self, kernel: Array) -> Array:
        """The mean of a kernel over independent x and y."""
        return self.p @ kernel @ self.q


class Chaos(NamedTuple):
    """η = mean + f(x) + g(y) + rest, where ``interaction`` is ξ times the rest."""

    mean: Array
    f: Array
    g: Array
    interaction: Array


def plan_stopping(tol: ArrayLike | None = None, max_iter: int | None = None) -> Stopping:
    """Intake for the accuracy of the plan."""
    options = {} if max_iter is None else {"max_iter": max_iter}
    return as_stopping(tol, default_tol=DEFAULT_TOL, **options)


def solve_operator(
    problem: Problem, mean_cost: Array, stopping: Stopping, least_ridge: float = 0.0
) -> tuple[Operator, Solution, list[Check]]:
    """The plan of a transport problem as an operator, with the solver's output and checks."""
    solution = solve(problem, mean_cost, stopping)
    p, density = problem.a, outputs.density(problem, solution)
    density = jnp.where((p[:, None] == 0) & (problem.b[None, :] == 0), 1, density)
    # With the column marginal that the plan really has, no singular value exceeds one.
    column_sums = p @ density
    q, centred = problem.b * column_sums, density / column_sums[None, :] - 1
    identity = (1 + max(RIDGE_ULPS * float(jnp.finfo(p.dtype).eps), least_ridge)) * jnp.eye(len(p))
    round_trip = (centred * q[None, :]) @ centred.T * p[None, :]
    resolved = factorisations.solve(identity - round_trip, centred)
    failures = outputs.solver_checks(problem, solution, mean_cost, stopping)
    return Operator(p, q, centred, resolved), solution, failures


def decompose(operator: Operator, eta: Array) -> Chaos:
    """Project ``eta`` on the additive functions, in L² of the plan."""
    p, q, centred, resolved = operator
    density = centred + 1
    mean = operator.mean(density * eta)
    weighted = density * (eta - mean)
    given_x, given_y = weighted @ q, p @ weighted
    unexplained = given_x - centred @ (q * given_y)
    f = unexplained + resolved @ (q * ((p * unexplained) @ centred))
    g = given_y - (p * f) @ centred
    return Chaos(mean, f, g, weighted - density * (f[:, None] + g[None, :]))
