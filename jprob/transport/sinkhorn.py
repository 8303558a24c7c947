"""Entropic optimal transport between point clouds, or for a given cost matrix."""

from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
from jax import Array

from jprob.core import checks
from jprob.core.costs import Cost
from jprob.core.intake import ArrayLike, as_array, as_optional_scalar, as_weights
from jprob.core.kernel import kernel
from jprob.core.memory import require_fit
from jprob.core.results import Result
from jprob.core.status import Check
from jprob.core.stopping import DEFAULT_MAX_ITER, Stopping, as_stopping
from jprob.core.units import probabilities
from jprob.transport import ott_interop, outputs
from jprob.transport.clouds import (
    Clouds,
    Prepared,
    centred,
    prepare,
    prepare_costs,
    solve_from,
    take_clouds,
)
from jprob.transport.problem import Costs

if TYPE_CHECKING:
    from ott.problems.linear.potentials import DualPotentials


class SinkhornResult(Result):
    r"""The solution of an entropic transport problem.

    Attributes:
        value: :math:`\langle\pi, C\rangle + \varepsilon\,\mathrm{KL}(\pi \mid a \otimes b)`.
        transport_cost: :math:`\langle\pi, C\rangle`.
        f: The rows' potential: :math:`\pi_{ij} = a_i b_j e^{(f_i + g_j - C_{ij})/\varepsilon}`.
        g: The columns' potential. Each potential's weighted mean is half the value.
        coupling: The matrix :math:`\pi`, of total mass one, if it was asked for.
        epsilon: The epsilon that was used.
        n_iter: The number of iterations.
        error: A bound on the L1 error of the coupling's marginals.
    """

    value: Array
    transport_cost: Array
    f: Array
    g: Array
    coupling: Array | None
    epsilon: Array
    n_iter: Array
    error: Array

    def to_dual_potentials(
        self,
        x: ArrayLike,
        y: ArrayLike,
        *,
        x_weights: ArrayLike | None = None,
        y_weights: ArrayLike | None = None,
        cost: Cost | None = None,
    ) -> "DualPotentials":
        """Extend the potentials to new points, as ott-jax's ``DualPotentials``.

        A result does not hold the data, so pass the points, weights and cost that were solved;
        others are refused. The object's ``transport`` method needs the default cost or an ott-jax
        cost with a twist operator.

        Example:
            >>> x = np.linspace(0, 1, 20)
            >>> dual = jprob.sinkhorn(x, x + 3, epsilon=0.01).to_dual_potentials(x, x + 3)
            >>> round(float(dual.transport(jnp.array([[0.5]]))[0, 0]), 3)
            3.5
        """
        clouds, origin = take_clouds(x, y, x_weights, y_weights, cost)
        solved = ott_interop.Solved(self.f, self.g, self.epsilon, self.error)
        return ott_interop.dual_potentials(solved, clouds, origin, cost)


def sinkhorn(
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
    return_coupling: bool = False,
    strict: bool = True,
) -> SinkhornResult:
    r"""Solve entropic optimal transport between two weighted samples (Cuturi, 2013).

    .. math:: \min_{\pi \in \Pi(a, b)} \langle\pi, C\rangle
              + \varepsilon\,\mathrm{KL}(\pi \mid a \otimes b), \qquad C_{ij} = c(x_i, y_j)

    Every float in the result is differentiable, to any order, in the points, the weights, epsilon
    and the cost's parameters. Past the memory budget the same call works in blocks.

    Args:
        x: Points, shape ``(n,)`` or ``(n, d)``.
        y: Points, shape ``(m,)`` or ``(m, d)``.
        epsilon: The regularisation, in the cost's units. The default is 0.05 of the mean
            absolute cost, and is differentiated through.
        x_weights: Non-negative weights, which are normalised. Equal by default.
        y_weights: The same for ``y``.
        cost: A function of two points, or an ott-jax cost. The default is ``|x - y|²``.
        tol: The L1 marginal error to reach: by default 1e-4 in float32; in float64 1e-9, or 1e-6
            where that takes over 2000 iterations.
        max_iter: The most iterations.
        init: A warm start: an earlier result, or its ``g``.
        return_coupling: Whether to form the ``(n, m)`` coupling.
        strict: If false, an unconverged solve returns its last iterate and its status.

    Example:
        >>> result = jprob.sinkhorn([0, 1], [0, 1], epsilon=1.0)
        >>> round(float(result.value), 4), round(float(result.transport_cost), 4)
        (0.3799, 0.2689)
    """
    clouds, _ = take_clouds(x, y, x_weights, y_weights, cost)
    if return_coupling:
        size = len(clouds.x) * len(clouds.y)
        require_fit("sinkhorn: the coupling", size, "Work from the potentials f and g")
    return _sinkhorn.with_options(strict=strict)(
        clouds,
        as_optional_scalar("epsilon", epsilon),
        as_stopping(tol, max_iter),
        as_init(init, len(clouds.y)),
        return_coupling=bool(return_coupling),
    )


def sinkhorn_from_cost(
    cost_matrix: ArrayLike,
    *,
    epsilon: ArrayLike | None = None,
    x_weights: ArrayLike | None = None,
    y_weights: ArrayLike | None = None,
    tol: ArrayLike | None = None,
    max_iter: int = DEFAULT_MAX_ITER,
    init: SinkhornResult | ArrayLike | None = None,
    return_coupling: bool = False,
    strict: bool = True,
) -> SinkhornResult:
    """Solve the problem of :func:`sinkhorn` for given costs; the options are the same.

    Args:
        cost_matrix: Finite costs of shape ``(n, m)``, or an ott-jax ``Geometry``, whose own
            epsilon is then the default.

    Example:
        >>> result = jprob.sinkhorn_from_cost([[0, 1], [1, 0]], epsilon=1.0, return_coupling=True)
        >>> np.round(np.asarray(result.coupling, float), 3).tolist()
        [[0.366, 0.134], [0.134, 0.366]]
    """
    if ott_interop.is_geometry(cost_matrix):
        cost_matrix, epsilon = ott_interop.unpack_geometry(cost_matrix, epsilon)
    matrix = as_array("cost_matrix", cost_matrix, ndim=2)
    return _sinkhorn_from_cost.with_options(strict=strict)(
        matrix,
        as_weights("x_weights", x_weights, matrix.shape[0]),
        as_weights("y_weights", y_weights, matrix.shape[1]),
        as_optional_scalar("epsilon", epsilon),
        as_stopping(tol, max_iter),
        as_init(init, matrix.shape[1]),
        return_coupling=bool(return_coupling),
    )


def as_init(init: Any, m: int) -> Array | None:
    """Intake for a warm start."""
    return as_weights("init", init.g if isinstance(init, SinkhornResult) else init, m)


@kernel("sinkhorn", static=["return_coupling"])
def _sinkhorn(
    clouds: Clouds,
    epsilon: Array | None,
    stopping: Stopping,
    init: Array | None,
    *,
    return_coupling: bool,
) -> tuple[SinkhornResult, list[Check]]:
    prepared = prepare(centred(clouds), epsilon)
    result, failures = solve_prepared(prepared, stopping, init, return_coupling=return_coupling)
    return result, clouds.checks() + checks.positive(epsilon=epsilon) + failures


@kernel("sinkhorn_from_cost", static=["return_coupling"])
def _sinkhorn_from_cost(
    matrix: Array,
    x_weights: Array | None,
    y_weights: Array | None,
    epsilon: Array | None,
    stopping: Stopping,
    init: Array | None,
    *,
    return_coupling: bool,
) -> tuple[SinkhornResult, list[Check]]:
    a, b = probabilities(x_weights, matrix.shape[0]), probabilities(y_weights, matrix.shape[1])
    prepared = prepare_costs(Costs(matrix), a, b, epsilon)
    result, failures = solve_prepared(prepared, stopping, init, return_coupling=return_coupling)
    inputs = checks.mass(x_weights=x_weights, y_weights=y_weights)
    return result, inputs + checks.positive(epsilon=epsilon) + failures


def solve_prepared(
    prepared: Prepared, stopping: Stopping, init: Array | None, *, return_coupling: bool
) -> tuple[SinkhornResult, list[Check]]:
    """Inside a kernel: the whole result for a problem, and the solver's checks."""
    problem = prepared.problem
    solution = solve_from(prepared, init, stopping)
    f, g = outputs.potentials(problem, solution)
    f, g = f + prepared.x_term, g + prepared.y_term
    imbalance = (jnp.sum(problem.a * f) - jnp.sum(problem.b * g)) / 2
    result = SinkhornResult(
        value=outputs.value(problem, solution) + prepared.offset,
        transport_cost=outputs.transport_cost(problem, solution) + prepared.offset,
        f=f - imbalance,
        g=g + imbalance,
        coupling=outputs.coupling(problem, solution) if return_coupling else None,
        epsilon=problem.epsilon,
        n_iter=solution.n_iter,
        error=solution.error,
    )
    failures = outputs.solver_checks(problem, solution, prepared.mean_cost, stopping)
    return result, checks.finite(init=init) + failures
