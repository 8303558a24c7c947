"""The entropy-regularised optimal transport independence criterion."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core import checks
from jprob.core.costs import Cost, as_cost, is_default_cost
from jprob.core.implicit import envelope, first_order_only
from jprob.core.intake import ArrayLike, as_optional_scalar, as_paired, as_scalar
from jprob.core.kernel import kernel
from jprob.core.options import as_count, as_key
from jprob.core.status import Check, Status
from jprob.core.stopping import Stopping, as_stopping
from jprob.core.units import not_below_zero
from jprob.dependence import dense
from jprob.dependence.estimate import Accuracy, Estimate
from jprob.dependence.methods import Method, choose_method
from jprob.dependence.variable import Variable, as_variable

# The value's error is of the order of the square of these.
DEFAULT_TOL = {"float32": 1e-3, "float64": 1e-7}
DEFAULT_MAX_ITER = 5000
DEFAULT_RTOL = 0.01
# Random features are right to 2-10%, and the estimate of their error is two or three times that.
FEATURES_RTOL = 0.3


class _Inputs(NamedTuple):
    points: tuple[Array, Array]
    costs: tuple[Cost | None, Cost | None]
    scales: tuple[Array | None, Array | None]
    epsilon: Array

    def variables(self, n_components: int | None) -> tuple[Variable, Variable]:
        x, y = (
            as_variable(*parts, self.epsilon, n_components)
            for parts in zip(self.points, self.costs, self.scales, strict=True)
        )
        return x, y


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
    max_rank: int | None = None,
    n_components: int | None = None,
    rtol: ArrayLike | None = None,
    atol: ArrayLike = 1e-4,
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
        tol: The L1 marginal error to reach: by default 1e-7 in float64; in float32 1e-3, or up
            to 1e-2 where the value is then right to a relative 1e-3.
        max_iter: The most iterations of each solve.
        method: "dense" is exact, in O(n³) time and O(n²) memory. "quadrature" is linear in n, for
            up to about three columns a variable. "nystrom" and the less accurate "features" take
            O(n²) time and O(n) memory. These three need the default costs, and have first
            derivatives only. "auto" is "dense" if that fits the memory budget, and otherwise
            "quadrature" or "nystrom", by the number of columns.
        key: Draws the random features. Without one, the draws are always the same.
        max_rank: The pivots or features per variable, by default 512; for quadrature 32, 128 or
            384 for one to three columns. An eager call takes more pivots if the data needs them.
        n_components: First project each variable on this many of its principal components.
        rtol: An approximation is refused, as NOT_CONVERGED, if its estimated error is above both
            this fraction of its value and ``atol``. The default is 0.01, or 0.3 for "features".
        atol: See ``rtol``.
        strict: If false, an unconverged solve or too coarse an approximation is returned.

    Example:
        >>> x = np.linspace(-1, 1, 30)
        >>> round(float(jprob.etic(x, x**2)), 3)
        0.189
    """
    default_costs = is_default_cost(x_cost), is_default_cost(y_cost)
    x, y = as_paired(x, y, centre=default_costs)
    columns = x.shape[1], y.shape[1]
    if n_components is not None:
        n_components = as_count("n_components", n_components)
        columns = min(columns[0], n_components), min(columns[1], n_components)
        if not all(default_costs):
            raise ValueError("etic: n_components needs the default costs.")
    inputs = _Inputs(
        (x, y),
        (as_cost("x_cost", x_cost, x, x), as_cost("y_cost", y_cost, y, y)),
        (as_optional_scalar("x_scale", x_scale), as_optional_scalar("y_scale", y_scale)),
        as_scalar("epsilon", epsilon),
    )
    chosen = choose_method(
        "etic",
        method,
        max_rank,
        n=len(x),
        columns=columns,
        default_costs=all(default_costs),
        scaled_points=lambda: _scaled_points(inputs, n_components),
    )
    if rtol is None:
        rtol = FEATURES_RTOL if method == "features" else DEFAULT_RTOL
    return _etic.with_options(strict=strict)(
        inputs,
        as_stopping(tol, max_iter, DEFAULT_TOL),
        Accuracy(as_scalar("rtol", rtol), as_scalar("atol", atol), bool(strict)),
        None if key is None else as_key(key),
        method=chosen,
        n_components=n_components,
        relaxed=tol is None and x.dtype == jnp.float32,
    )


@kernel("etic", static=["method", "n_components", "relaxed"])
def _etic(
    inputs: _Inputs,
    stopping: Stopping,
    accuracy: Accuracy,
    key: Array | None,
    *,
    method: Method,
    n_components: int | None,
    relaxed: bool,
) -> tuple[Array, list[Check]]:
    (x, y), costs, (x_scale, y_scale), epsilon = inputs
    variables, symmetric = inputs.variables(n_components), all(cost is None for cost in costs)
    failures = checks.finite(x=x, y=y)
    failures += checks.positive(epsilon=epsilon, x_scale=x_scale, y_scale=y_scale)
    projected = (v for v, z in zip(variables, (x, y), strict=True) if v.points.shape != z.shape)
    failures += [variable.component_check(epsilon) for variable in projected]
    if method.name == "dense":
        x_side, y_side = (dense.prepare_side(variable, stopping) for variable in variables)
        estimate = dense.estimate(x_side, y_side, stopping, symmetric=symmetric, relaxed=relaxed)
    else:
        accuracy = accuracy._replace(atol=accuracy.atol / epsilon)
        estimate, error = _approximate(variables, stopping, accuracy, key, method)
        message = (
            f"the {method.name} method's estimated error is {{0:.2g}} on a value of {{1:.3g}}, so "
            f"the rank must grow: raise max_rank from {max(method.ranks)}. Or raise epsilon or "
            "rtol, or raise the memory budget and use the dense method. An infinite error means "
            "that some points lie beyond the approximation's reach."
        )
        details = epsilon * error, epsilon * estimate.value
        too_coarse = ~(error <= accuracy.allowed(estimate.value))
        failures += [accuracy.rounding_check(estimate.value)]
        failures += [Check(too_coarse, Status.NOT_CONVERGED, message, details)]
    value = epsilon * estimate.value
    return not_below_zero(value) if symmetric else value, failures + estimate.checks(stopping)


def _approximate(
    variables: tuple[Variable, Variable],
    stopping: Stopping,
    accuracy: Accuracy,
    key: Array | None,
    method: Method,
) -> tuple[Estimate, Array]:
    points = tuple(variable.scaled_points() for variable in variables)
    fixed, stopping, accuracy = jax.lax.stop_gradient((points, stopping, accuracy))
    key, module = jax.random.key(0) if key is None else key, method.approximation
    basis = tuple(method.basis(position, z, key) for position, z in enumerate(fixed))
    solved, error = module.solve_with_error(fixed, basis, stopping, accuracy)

    def objective(known: Any, held: Any, moving: Any) -> Array:
        # A zero, which is there to refuse a second derivative.
        guard = sum(0 * z[0, 0] for z in first_order_only(f"etic's {method.name} method", held))
        return (1 + guard) * module.slope(known, moving)

    value = envelope(objective, solved.estimate.value, (solved, basis, stopping.tol), points)
    return solved.estimate._replace(value=value), error


@functools.partial(jax.jit, static_argnums=1)
def _scaled_points(inputs: _Inputs, n_components: int | None) -> tuple[Array, ...]:
    variables = jax.lax.stop_gradient(inputs).variables(n_components)
    return tuple(variable.scaled_points() for variable in variables)
