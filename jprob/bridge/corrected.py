"""A deterministic approximation of the discrete bridge: Sinkhorn's value plus a 1/n correction."""

import jax
import jax.numpy as jnp
from jax import Array

from jprob.bridge.chaos import N_MATRICES, Operator, decompose, plan_stopping, solve_operator
from jprob.bridge.problem import Eta, Matrices, Problem, as_problem, common_size, matrices_of
from jprob.core.costs import Cost
from jprob.core.intake import ArrayLike
from jprob.core.kernel import kernel
from jprob.core.memory import require_fit
from jprob.core.results import Result
from jprob.core.status import Check, Status
from jprob.core.stopping import Stopping
from jprob.core.units import probabilities
from jprob.transport import problem as transport

# The expansion assumes that each point has many likely partners. A point's isolation is the chance
# that a walk along the plan comes back to it. The value is refused past this mean isolation, or
# when the isolated points' terms pass this share of the variation of eta.
MAX_MEAN_ISOLATION = 0.55
MAX_DOUBTFUL_SHARE = 0.1
# A point that the walk returns to more often than this has nearly one partner in both bridges, as
# an outlier does. Its term would overcorrect, and is faded out. Set against exact values at n = 16.
MAX_RETURNS = 3.0
# An isolated pair returns once over the ridge. A smaller one lets that magnify float32's rounding,
# or swamp the other points' returns in float64.
LEAST_RIDGE = 1e-4


class CorrectedBridge(Result):
    """The corrected Sinkhorn value.

    Attributes:
        value: ``sinkhorn_value + correction``, which approximates the bridge's mean of ``eta``.
        sinkhorn_value: The mean of ``eta`` under the Sinkhorn coupling.
        correction: B / n.
    """

    value: Array
    sinkhorn_value: Array
    correction: Array


def bridge_corrected(
    x: ArrayLike,
    y: ArrayLike,
    *,
    epsilon: ArrayLike,
    cost: Cost | None = None,
    eta: Eta | None = None,
    tol: ArrayLike | None = None,
    max_iter: int | None = None,
    strict: bool = True,
) -> CorrectedBridge:
    r"""Approximate :func:`bridge_exact` from the Sinkhorn coupling, in O(n³) time with no sampling.

    .. math:: \theta + \frac{B}{n}, \qquad B = \sum_k \frac{\gamma_{kk} s_k}{1 - s_k^2}

    θ is the mean of ``eta`` under the coupling; s and γ are those of :func:`bridge_limit`. The
    error is of order 1/n² while each point has several likely partners. When ``epsilon`` is too
    small for that, the status is ``LOW_PRECISION``. Reference: Harchaoui, Liu and Pal,
    "Asymptotics of discrete Schrödinger bridges via chaos decomposition".

    Args:
        x: Points, shape ``(n,)`` or ``(n, d)``.
        y: As many points, in the same space.
        epsilon: The temperature, in the units of the cost.
        cost: A function of two points; the default is the squared Euclidean distance.
        eta: What to average: a function of two points or an ``(n, n)`` matrix. The default is
            the cost.
        tol: The coupling's L1 marginal error: by default 1e-5 in float32 and 1e-10 in float64.
        max_iter: The most iterations, as in :func:`sinkhorn`.
        strict: ``False`` returns the formula's value whatever its accuracy, with the status.

    Example:
        >>> x = np.arange(7) / 7  # The exact value is 1.133.
        >>> bridge = jprob.bridge_corrected(x, x + 1, epsilon=1.0)
        >>> round(float(bridge.sinkhorn_value), 3), round(float(bridge.value), 3)
        (1.137, 1.133)
    """
    problem = as_problem(x, y, epsilon, cost, eta)
    common_size("bridge_corrected", problem)
    return _bridge_corrected.with_options(strict=strict)(problem, plan_stopping(tol, max_iter))


@kernel("bridge_corrected")
def _bridge_corrected(problem: Problem, stopping: Stopping) -> tuple[CorrectedBridge, list[Check]]:
    matrices, input_checks = matrices_of(problem)
    bridge, failures = corrected_bridge(matrices, stopping)
    return bridge, input_checks + failures


def corrected_bridge(matrices: Matrices, stopping: Stopping) -> tuple[CorrectedBridge, list[Check]]:
    """Inside a kernel: the corrected value of a square cost matrix, and the checks on it."""
    cost, epsilon, eta, offset = matrices
    n = len(cost)
    require_fit(f"the corrected bridge at n = {n}", N_MATRICES * n * n, "Use jprob.sinkhorn")
    # Row and column constants change nothing, but an outlier's would swamp every other cost.
    row_least = jax.lax.stop_gradient(jnp.min(cost, axis=1, keepdims=True))
    column_least = jax.lax.stop_gradient(jnp.min(cost - row_least, axis=0, keepdims=True))
    reduced = cost - (row_least + column_least)
    weights = probabilities(None, n)
    problem = transport.Problem(transport.Costs(reduced), weights, weights, epsilon)
    operator, solution, failures = solve_operator(problem, jnp.mean(reduced), stopping, LEAST_RIDGE)
    base = jnp.zeros(())
    if eta is None:
        eta = reduced - (solution.f[:, None] + solution.g[None, :])
        base = (
            jnp.mean(solution.f + solution.g)
            + jnp.mean(row_least)
            + jnp.mean(column_least)
            + offset
        )
    chaos = decompose(operator, eta)
    theta = base + chaos.mean
    returns = _returns(operator)
    fade = (MAX_RETURNS / jnp.maximum(returns, MAX_RETURNS)) ** 2
    terms = fade * ((chaos.interaction * operator.resolved) @ operator.q) / n**2
    bridge = CorrectedBridge(
        value=theta + jnp.sum(terms), sinkhorn_value=theta, correction=jnp.sum(terms)
    )

    isolation = returns / (1 + returns)
    doubtful = jnp.sum(jnp.abs(terms) * isolation**4)
    variation = operator.mean(jnp.abs(chaos.interaction)) + jnp.finfo(
        cost.dtype
    ).eps ** 0.75 * jnp.abs(theta)
    too_small = Check(
        ~(
            (jnp.mean(isolation) <= MAX_MEAN_ISOLATION)
            & (doubtful <= MAX_DOUBTFUL_SHARE * variation)
        ),
        Status.LOW_PRECISION,
        "epsilon={0:.3g} is too small for the 1/n correction: too many points have only one or two "
        "likely partners. Raise epsilon, or use the exact or the Gibbs bridge.",
        (epsilon,),
    )
    return bridge, [too_small, *failures]


def _returns(operator: Operator) -> Array:
    """How often a walk along the plan comes back to each x before it is lost in the bulk.

    That is the diagonal of the Green function G = N M', centred on the well-connected points:
    centred on all, one outlier would add its own large number to every entry.
    """
    _, _, centred, resolved = operator
    n = len(centred)
    diagonal = jnp.sum(centred * resolved, axis=1) / n**2
    bulk = 1 / (1 + jnp.abs(diagonal))
    bulk = bulk / jnp.sum(bulk)
    to_bulk = resolved @ (bulk @ centred) / n**2
    return jnp.abs(diagonal - 2 * to_bulk + bulk @ to_bulk)
