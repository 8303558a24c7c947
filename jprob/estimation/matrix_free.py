"""Inference on chosen quantities of a model with too many parameters for a covariance matrix."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core.intake import ArrayLike
from jprob.core.kernel import kernel
from jprob.core.memory import require_fit
from jprob.core.options import as_count, as_key
from jprob.core.pytrees import Loss, PyTree, flatten, unflatten
from jprob.core.results import Result
from jprob.core.status import Check, Status
from jprob.estimation.design import Design
from jprob.estimation.estimates import Estimate, as_target, interval, linearised, standard_errors
from jprob.estimation.fitting import model_meat
from jprob.estimation.krylov import LOG_NODES, ScaledHessian
from jprob.estimation.large_minimiser import minimise_large
from jprob.estimation.meat import Terms, meat_of
from jprob.estimation.minimiser import FLOAT64_REMEDY, ROUNDING_TOL, undefined_loss
from jprob.estimation.objective import Objective
from jprob.estimation.problem import Penalty, Problem, as_problem
from jprob.estimation.sandwich import mean_gradient

# The relative residual allowed in the solves behind the intervals.
MAX_RESIDUAL = 1e-3
# The share of sketched leverages that may be too near 1 to tell from it.
MAX_CLIPPED = 0.01


class MatrixFreeFit(Result):
    """An estimate, with the uncertainty of a function of it.

    Attributes:
        params: The estimate, a pytree like the initial parameters.
        effective_dimension: A Monte Carlo estimate of ``tr(A⁻¹ Σ g_i g_i')``.
        effective_dimension_stderr: Its Monte Carlo error.
        value: ``function(params)``, or ``None`` if no function was given.
        stderr: The standard errors of ``value``.
        covariance: The covariance matrix of the flattened ``value``.
        df: The degrees of freedom of t intervals, or ``None`` for normal ones.
        loss: The minimised weighted sum of the losses, plus the penalty.
        n_iter: The number of L-BFGS steps.
    """

    params: PyTree
    effective_dimension: Array
    effective_dimension_stderr: Array
    value: PyTree = None
    stderr: PyTree = None
    covariance: Array | None = None
    df: Array | None = None
    loss: Array
    n_iter: Array

    names = Estimate.names

    def confidence_interval(self, confidence_level: float = 0.95) -> tuple[PyTree, PyTree]:
        """The lower and the upper ends, each shaped like ``value``."""
        if self.value is None:
            raise ValueError("pass function= to fit_matrix_free to choose what gets an interval.")
        return interval(self.value, self.stderr, self.df, confidence_level)


def fit_matrix_free(
    key: Array,
    loss: Loss,
    init: PyTree,
    data: PyTree,
    *,
    function: Callable[[PyTree], PyTree] | None = None,
    covariance: str = "hc3",
    penalty: Penalty = None,
    frequency_weights: ArrayLike | None = None,
    sampling_weights: ArrayLike | None = None,
    clusters: ArrayLike | None = None,
    lags: int | None = None,
    n_probes: int = 64,
    max_iter: int = 1000,
    strict: bool = True,
) -> MatrixFreeFit:
    r"""Like :func:`fit`, in memory that is linear in the number of parameters.

    With J the Jacobian of ``function``, conjugate gradients give :math:`P = A^{-1} J^\top`, and

    .. math:: \sum_i \frac{P^\top g_i g_i^\top P}{(1 - h_i)^2}

    is its covariance. The leverages h and the effective dimension are estimated, as by Hutchinson
    (1989), from random vectors of covariance A⁻¹; the other covariances have no Monte Carlo error.
    To use parameters trained elsewhere, pass them as ``init``.

    Args:
        key: The random key of the probes.
        loss: ``loss(params, example)``.
        init: The starting parameters, any pytree.
        data: A pytree of arrays with one row per example.
        function: Maps the parameters to the few quantities that get intervals.
        n_probes: The number of random vectors.
        max_iter: The most steps of L-BFGS, and of each linear solve.

    The other arguments are those of :func:`fit`.

    Example:
        >>> group, y = np.arange(3000) % 300, np.sin(np.arange(3000))
        >>> loss = lambda means, example: (example[1] - means[example[0]]) ** 2 / 2
        >>> result = jprob.fit_matrix_free(
        ...     jax.random.key(0), loss, np.zeros(300), (group, y), function=lambda means: means[7]
        ... )
        >>> print(f"{result.value:.3f} ± {result.stderr:.3f}")
        -0.023 ± 0.251
    """
    problem = as_problem(
        loss,
        init,
        data,
        covariance=covariance,
        penalty=penalty,
        frequency_weights=frequency_weights,
        sampling_weights=sampling_weights,
        clusters=clusters,
        lags=lags,
    )
    return _fit_matrix_free.with_options(strict=strict)(
        as_key(key),
        problem,
        None if function is None else as_target(function, problem.params),
        n_probes=as_count("n_probes", n_probes, minimum=8),
        max_iter=as_count("max_iter", max_iter),
    )


@kernel("fit_matrix_free", static=("n_probes", "max_iter"))
def _fit_matrix_free(
    key: Array, problem: Problem, function: Callable | None, *, n_probes: int, max_iter: int
) -> tuple[MatrixFreeFit, list[Check]]:
    start, design = flatten(problem.params), problem.design
    d, objective = len(start), problem.objective()
    require_fit("the probes", 3 * len(LOG_NODES) * d * n_probes, "Lower n_probes")
    # Integer draws are the same in either precision.
    signs = 2 * jax.random.randint(key, (d, n_probes), 0, 2, jnp.int32) - 1
    minimum = minimise_large(max_iter, objective, start, signs.astype(start.dtype))
    theta, params = minimum.theta, unflatten(minimum.theta, problem.params)
    objective = objective.without_padding(theta)
    with_leverages = design.kind == "hc3" and function is not None
    leverage, traces = _sketched(objective, design, theta, minimum.sketch, with_leverages)
    distance = jnp.sqrt(jnp.maximum(minimum.decrement, 0) * d / jnp.mean(traces))
    problems = [
        *problem.checks(),
        undefined_loss(minimum.undefined),
        *minimum.diagnosis.checks(problem.names),
        Check(
            minimum.singular,
            Status.LOW_PRECISION,
            f"the Hessian is not positive definite in {theta.dtype}. Pass penalty=. "
            + FLOAT64_REMEDY,
        ),
        Check(
            ~minimum.sketched | (distance > ROUNDING_TOL),
            Status.NOT_CONVERGED,
            "the iterations did not converge. Raise max_iter, or centre and decorrelate the "
            "columns; the loss and the penalty must be smooth.",
        ),
    ]
    chosen: dict[str, Any] = {}
    if function is not None:
        hessian = ScaledHessian(objective, theta, minimum.scale)
        chosen, more = _chosen(problem, hessian, function, leverage, n_probes, max_iter)
        problems += more
    return MatrixFreeFit(
        params=params,
        effective_dimension=jnp.mean(traces),
        effective_dimension_stderr=standard_errors(
            jnp.var(traces, ddof=1)[None, None] / n_probes, traces[0]
        ),
        loss=objective.value(theta),
        n_iter=minimum.n_iter,
        **chosen,
    ), problems


def _sketched(
    objective: Objective, design: Design, theta: Array, sketch: Array, with_leverages: bool
) -> tuple[Array, Array]:
    """Each example's leverage, and each probe's estimate of the effective dimension."""
    importance = design.importance(objective.n)
    centre = mean_gradient(objective, theta, design) @ sketch

    def of_block(block: Objective, rows: Any) -> tuple[Array, Array]:
        size, direction, leverage = (
            block.scores(theta, sketch, theta)
            if with_leverages
            else block.projected_gradients(theta, sketch)
        )
        squares = (size[:, None] * direction - centre) ** 2
        return importance[rows] * leverage, (block.row_weights * importance[rows]) @ squares

    leverage, sums = objective.scan(of_block, objective.matrix_block_size())
    return jnp.maximum(leverage, 0), sketch.shape[1] * sums


def _chosen(
    problem: Problem,
    hessian: ScaledHessian,
    function: Callable,
    leverage: Array,
    n_probes: int,
    max_iter: int,
) -> tuple[dict[str, Any], list[Check]]:
    """The result's fields that describe ``function(params)``."""
    (objective, theta, _), design = hessian, problem.design
    params = unflatten(theta, problem.params)
    q = len(jax.eval_shape(lambda: flatten(function(params))))
    require_fit(f"a function with {q} outputs", 8 * q * (len(theta) + q), "Choose fewer")
    value, jacobian, defined = linearised(function, params)
    basis = hessian.solve(jacobian.T, max_iter)
    centre = mean_gradient(objective, theta, design) @ basis
    # A sketched leverage has relative error √(2/k); closer than that to 1, it cannot be inverted.
    ceiling, counts = 1 / (1 + (2 / n_probes) ** 0.5), design.counts(objective.n)

    def scores(block: Objective, rows: Any) -> Terms:
        size, direction, _ = block.projected_gradients(theta, basis)
        return Terms(
            1 / (1 - jnp.minimum(leverage[rows], ceiling)), size[:, None] * direction - centre
        )

    problems: list[Check] = []
    if design.kind == "model":
        meat = model_meat(problem, objective, theta, 1)
        covariance = meat.omega[0, 0] * jacobian @ basis
    else:
        meat, problems = meat_of(objective, design, scores)
        covariance = meat.omega
    fields = {
        "value": value,
        "stderr": standard_errors(covariance, value),
        "covariance": covariance,
        "df": meat.df if problem.has_finite_df else None,
    }
    return fields, [
        defined,
        *problems,
        Check(
            ~(hessian.residual(basis, jacobian.T) <= MAX_RESIDUAL),
            Status.NOT_CONVERGED,
            f"the solve behind the intervals did not converge. Raise max_iter. {FLOAT64_REMEDY}",
        ),
        Check(
            counts @ (leverage > ceiling) > MAX_CLIPPED * jnp.sum(counts),
            Status.NOT_CONVERGED,
            "many leverages are too close to 1 to estimate. Raise n_probes, or the penalty.",
        ),
    ]
