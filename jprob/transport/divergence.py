"""The Sinkhorn divergence: the entropic cost with its bias removed."""

from jax import Array

from jprob.core import checks
from jprob.core.costs import Cost
from jprob.core.intake import ArrayLike, as_optional_scalar
from jprob.core.kernel import kernel
from jprob.core.status import Check
from jprob.core.stopping import DEFAULT_MAX_ITER, Stopping, as_stopping
from jprob.core.units import not_below_zero
from jprob.transport import outputs
from jprob.transport.clouds import (
    Clouds,
    Prepared,
    centred,
    prepare,
    solve_from,
    take_clouds,
)
from jprob.transport.sinkhorn import SinkhornResult, as_init


def sinkhorn_divergence(
    x: ArrayLike,
    y: ArrayLike,
    *,
    epsilon: ArrayLike | None = None,
    x_weights: ArrayLike | None = None,
    y_weights: ArrayLike | None = None,
    cost: Cost | None = None,
    tol: ArrayLike | None = None,
    max_iter: int = DEFAULT_MAX_ITER,
    init: SinkhornResult | ArrayLike | None = None,
    strict: bool = True,
) -> Array:
    r"""Compare two samples with the Sinkhorn divergence (Feydy et al., 2019).

    With :math:`S` the ``value`` of :func:`sinkhorn`, it is

    .. math:: S(P, Q) - \tfrac12 S(P, P) - \tfrac12 S(Q, Q)

    For the default cost it is zero for equal samples and positive otherwise. The arguments are
    those of :func:`sinkhorn`. All three terms share one epsilon, by default 0.05 of the mean cost
    between ``x`` and ``y``; ``init`` starts the first term.

    Example:
        >>> x = np.arange(8) / 8
        >>> round(float(jprob.sinkhorn_divergence(x, x + 0.5, epsilon=0.1)), 4)
        0.25
    """
    clouds, _ = take_clouds(x, y, x_weights, y_weights, cost)
    if clouds.x.shape[1] != clouds.y.shape[1]:
        raise ValueError(
            "sinkhorn_divergence: x and y must have the same number of columns, got "
            f"{clouds.x.shape[1]} and {clouds.y.shape[1]}."
        )
    return divergence_kernel.with_options(strict=strict)(
        clouds,
        as_optional_scalar("epsilon", epsilon),
        as_stopping(tol, max_iter),
        as_init(init, len(clouds.y)),
    )


@kernel("sinkhorn_divergence")
def divergence_kernel(
    clouds: Clouds, epsilon: Array | None, stopping: Stopping, init: Array | None = None
) -> tuple[Array, list[Check]]:
    x, y, a, b, cost, _ = moved = centred(clouds)
    cross = prepare(moved, epsilon)
    total, failures = entropic_value(cross, stopping, init=init)
    for points, weights in ((x, a), (y, b)):
        alone = moved._replace(x=points, y=points, a=weights, b=weights)
        own = prepare(alone, cross.problem.epsilon)
        value, own_failures = entropic_value(own, stopping, symmetric=cost is None)
        total, failures = total - value / 2, failures + own_failures
    inputs = clouds.checks() + checks.positive(epsilon=epsilon) + checks.finite(init=init)
    return (not_below_zero(total) if cost is None else total) + cross.offset, inputs + failures


def entropic_value(
    prepared: Prepared, stopping: Stopping, *, init: Array | None = None, symmetric: bool = False
) -> tuple[Array, list[Check]]:
    """Inside a kernel: the value of a problem, without its offset, and the solver's checks."""
    problem, mean_cost = prepared.problem, prepared.mean_cost
    solution = solve_from(prepared, init, stopping, symmetric=symmetric)
    failures = outputs.solver_checks(problem, solution, mean_cost, stopping)
    return outputs.value(problem, solution), failures
