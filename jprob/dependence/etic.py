"""The entropy-regularised optimal transport independence criterion."""

import jax.numpy as jnp
from jax import Array

from jprob.core import checks
from jprob.core.costs import Cost, as_cost, is_default_cost
from jprob.core.intake import ArrayLike, as_optional_scalar, as_paired, as_scalar
from jprob.core.kernel import kernel
from jprob.core.memory import require_fit
from jprob.core.options import as_choice
from jprob.core.status import Check, Status
from jprob.core.stopping import DEFAULT_MAX_ITER, Stopping, as_stopping
from jprob.dependence import dense
from jprob.dependence.variable import as_variable
from jprob.transport.divergence import not_below_zero

# The value's error is of the order of the square of these.
DEFAULT_TOL = {"float32": 1e-3, "float64": 1e-7}


def etic(
    x: ArrayLike,
    y: ArrayLike,
    *,
    epsilon: ArrayLike = 1.0,
    x_scale: ArrayLike | None = None,
    y_scale: ArrayLike | None = None,
    x_cost: Cost | None = None,
    y_cost: Cost | None = None,
    tol: ArrayLike | None = None,
    max_iter: int = DEFAULT_MAX_ITER,
    method: str = "auto",
    key: Array | None = None,
    strict: bool = True,
) -> Array:
    r"""Measure the dependence of two variables by ETIC (Liu, Pal and Harchaoui, 2022).

    It is the Sinkhorn divergence between the empirical law of the pairs and the product of its
    marginals, for the cost

    .. math:: c_x(x, x')/\text{x\_scale} + c_y(y, y')/\text{y\_scale}

    It tends to 0 as epsilon grows, and to the unregularised transport cost as epsilon falls.

    Args:
        x: One variable, shape ``(n,)`` or ``(n, d)``.
        y: The other, with one row per row of ``x``.
        epsilon: The regularisation, in units of the scaled cost.
        x_scale: Divides the cost of ``x``; by default the median non-zero one.
        y_scale: The same for ``y``.
        x_cost: A function of two rows of ``x``, or an ott-jax cost. The default is ``|x - x'|²``.
        y_cost: The same for ``y``.
        tol: The L1 marginal error to reach: by default 1e-3 in float32 and 1e-7 in float64.
        max_iter: The most iterations of each solve.
        method: "auto" or "dense".
        key: Unused by the dense method.
        strict: If false, an unconverged solve returns its last iterate.

    Example:
        >>> x = np.linspace(-1, 1, 30)
        >>> round(float(jprob.etic(x, x**2)), 3)
        0.189
    """
    x, y = as_paired(x, y, centre=(is_default_cost(x_cost), is_default_cost(y_cost)))
    as_choice("method", method, ("auto", "dense"))
    require_fit("etic", dense.DENSE_MATRICES * len(x) ** 2, "Use fewer pairs")
    return _etic.with_options(strict=strict)(
        x,
        y,
        as_scalar("epsilon", epsilon),
        (as_optional_scalar("x_scale", x_scale), as_optional_scalar("y_scale", y_scale)),
        (as_cost("x_cost", x_cost, x, x), as_cost("y_cost", y_cost, y, y)),
        as_stopping(tol, max_iter, DEFAULT_TOL),
    )


@kernel("etic")
def _etic(
    x: Array,
    y: Array,
    epsilon: Array,
    scales: tuple[Array | None, Array | None],
    costs: tuple[Cost | None, Cost | None],
    stopping: Stopping,
) -> tuple[Array, list[Check]]:
    variables = [as_variable(*parts, epsilon) for parts in zip((x, y), costs, scales, strict=True)]
    symmetric = all(cost is None for cost in costs)
    x_side, y_side = (dense.prepare_side(variable, stopping) for variable in variables)
    estimate = dense.estimate(x_side, y_side, stopping, symmetric=symmetric)
    failures = checks.finite(x=x, y=y)
    failures += checks.positive(epsilon=epsilon, x_scale=scales[0], y_scale=scales[1])
    bad_cost = Check(
        ~jnp.isfinite(x_side.marginal.mean_cost + y_side.marginal.mean_cost),
        Status.BAD_INPUT,
        "a scaled cost is NaN or infinite. Check the cost functions and the scales.",
    )
    value = epsilon * estimate.value
    return not_below_zero(value) if symmetric else value, [
        *failures,
        bad_cost,
        *estimate.checks(stopping),
    ]
