"""The discrete Schrödinger bridge, summed over all permutations."""

import jax
import jax.numpy as jnp
from jax import Array

from jprob.bridge.permanent import permanent_and_minors, permanent_floats
from jprob.bridge.problem import (
    Eta,
    Matrices,
    Problem,
    as_problem,
    common_size,
    matrices_of,
)
from jprob.bridge.reduction import reduce_cost
from jprob.core.costs import Cost
from jprob.core.intake import ArrayLike
from jprob.core.kernel import kernel
from jprob.core.memory import require_fit
from jprob.core.results import Result
from jprob.core.status import Check
from jprob.core.units import divide

# Time and memory double with each further point; this one takes seconds and about 1 GiB.
MAX_EXACT_SIZE = 24
# exp(-x) is zero beyond this in every precision.
UNDERFLOW = 800.0


class ExactBridge(Result):
    """The exact bridge.

    Attributes:
        value: The mean of ``eta`` under the coupling.
        coupling: The ``(n, n)`` probabilities that ``x[i]`` is matched to ``y[j]``, over ``n``.
        log_permanent: The log of Σ_σ exp(-Σ_i cost(x[i], y[σ(i)]) / epsilon).
    """

    value: Array
    coupling: Array
    log_permanent: Array


def bridge_exact(
    x: ArrayLike,
    y: ArrayLike,
    *,
    epsilon: ArrayLike,
    cost: Cost | None = None,
    eta: Eta | None = None,
) -> ExactBridge:
    r"""The discrete Schrödinger bridge between two samples of the same size, up to 24 points each.

    .. math::
        q(\sigma) \propto \exp\Big(-\sum_i c(x_i, y_{\sigma(i)}) / \varepsilon\Big), \quad
        \pi_{ij} = q(\sigma(i) = j) / n, \quad \text{value} = \sum_{ij} \pi_{ij} \eta(x_i, y_j)

    The sum over permutations takes O(n 2ⁿ) operations on positive numbers, so it is accurate at
    any ``epsilon``. Reference: Harchaoui, Liu and Pal, "Asymptotics of discrete Schrödinger
    bridges via chaos decomposition".

    Args:
        x: Points, shape ``(n,)`` or ``(n, d)``.
        y: As many points, in the same space.
        epsilon: The temperature, in the units of the cost.
        cost: A function of two points; the default is the squared Euclidean distance.
        eta: What to average: a function of two points or an ``(n, n)`` matrix. The default is
            the cost.

    Example:
        >>> x = np.arange(7) / 7
        >>> round(float(jprob.bridge_exact(x, x + 1, epsilon=0.1).value), 4)
        1.0295
    """
    problem = as_problem(x, y, epsilon, cost, eta)
    common_size("bridge_exact", problem)
    return _bridge_exact(problem)


@kernel("bridge_exact")
def _bridge_exact(problem: Problem) -> tuple[ExactBridge, list[Check]]:
    require_exact_size(len(problem.x))
    matrices, input_checks = matrices_of(problem)
    return exact_bridge(matrices), input_checks


def require_exact_size(n: int) -> None:
    """Refuse a size at which the sum over subsets is out of reach."""
    alternatives = "Use jprob.bridge_gibbs or jprob.bridge_corrected"
    if n > MAX_EXACT_SIZE:
        raise ValueError(
            f"the exact bridge takes n 2^n operations and is limited to n = {MAX_EXACT_SIZE}, "
            f"got n = {n}. {alternatives}."
        )
    require_fit(f"the exact bridge at n = {n}", permanent_floats(n), alternatives)


def exact_bridge(matrices: Matrices) -> ExactBridge:
    """Inside a kernel: the exact bridge of a square cost matrix. It cannot fail on valid input."""
    cost, epsilon, eta, offset = matrices
    n = len(cost)
    reduced, matching = reduce_cost(cost)
    energy = divide(jnp.minimum(reduced, UNDERFLOW * epsilon), epsilon)
    # The weights are at most 1 and equal 1 on the best matching, so the permanent is in [1, n!].
    weights = jnp.exp(-energy)
    permanent, minors = permanent_and_minors(weights)
    marginals = weights * divide(minors, permanent)

    # Measured from the best matching, values and derivatives keep their accuracy as epsilon → 0.
    def on_matching(matrix: Array) -> Array:
        return jax.lax.stop_gradient(jnp.take_along_axis(matrix, matching[:, None], axis=1))

    least_cost = jnp.mean(on_matching(cost)) + offset
    if eta is None:
        base, excess = least_cost, reduced
    else:
        base, excess = jnp.mean(on_matching(eta)), eta - on_matching(eta)
    return ExactBridge(
        value=base + jnp.sum(marginals * excess) / n,
        coupling=marginals / n,
        log_permanent=jnp.log(permanent) - n * divide(least_cost, epsilon),
    )
