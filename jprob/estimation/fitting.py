"""Fit any smooth loss, or take parameters trained elsewhere, and estimate their covariance."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from jprob import losses
from jprob.core import checks
from jprob.core.intake import ArrayLike, as_optional_scalar, as_scalar
from jprob.core.kernel import kernel
from jprob.core.memory import require_fit
from jprob.core.options import as_choice, as_count
from jprob.core.pytrees import Loss, PyTree, count_components, flatten, unflatten
from jprob.core.status import Check, Status
from jprob.estimation.estimates import standard_errors
from jprob.estimation.lbfgs import lbfgs
from jprob.estimation.meat import Meat
from jprob.estimation.minimiser import DEFAULT_MAX_ITER, minimise
from jprob.estimation.objective import Objective
from jprob.estimation.problem import Penalty, Problem, as_problem
from jprob.estimation.results import FitResult
from jprob.estimation.sandwich import sandwich

# Past this many parameters, L-BFGS is cheaper than the Hessians that it saves.
LBFGS_ABOVE = 500
# How many d × d matrices a fit holds at its peak.
DENSE_MATRICES = 16


def fit(
    loss: Loss,
    init: PyTree,
    data: PyTree,
    *,
    covariance: str = "hc3",
    penalty: Penalty = None,
    frequency_weights: ArrayLike | None = None,
    sampling_weights: ArrayLike | None = None,
    clusters: ArrayLike | None = None,
    lags: int | None = None,
    names: Sequence[str] | None = None,
    method: str = "auto",
    tol: ArrayLike | None = None,
    max_iter: int = DEFAULT_MAX_ITER,
    strict: bool = True,
) -> FitResult:
    r"""Minimise a summed loss, with standard errors that hold under a wrong model.

    With :math:`g_i` and :math:`H_i` the gradient and Hessian of example i at the estimate, the
    default covariance extends MacKinnon and White's (1985) HC3 to any loss:

    .. math::
        \sum_i \frac{v_i v_i^\top}{(1 - h_i)^2}, \qquad v_i = A^{-1} g_i, \quad
        A = \sum_i H_i, \quad h_i = \frac{v_i^\top H_i v_i}{v_i^\top g_i}

    The result is differentiable in the data, the weights, the penalty and whatever the loss closes
    over. Separation and collinearity give NO_SOLUTION.

    Args:
        loss: ``loss(params, example)``, a smooth scalar function, such as one of ``jprob.losses``.
        init: The starting parameters, any pytree.
        data: A pytree of arrays with one row per example.
        covariance: "hc3"; "hc0", without the leverages h; "model", the inverse Hessian of a
            negative log-likelihood; "cluster"; or "hac", Newey and West's for rows in time order.
        penalty: Added to the *sum* of the losses: a smooth function of the parameters, or a number
            λ for λ‖θ‖²/2. The errors are then about the penalised target.
        frequency_weights: How many identical observations each row stands for.
        sampling_weights: Inverse probabilities of selection, in any scale.
        clusters: One label per row, for ``covariance="cluster"``.
        lags: The last lag of ``covariance="hac"``; by default ⌊4 (n/100)^(2/9)⌋.
        names: The flattened components' names; by default from the pytree or the DataFrame.
        method: "newton", "lbfgs", or "auto", which is L-BFGS past 500 parameters.
        tol: The largest remaining Newton step, in standard errors.
        max_iter: The most steps.
        strict: If False, an unfinished or imprecise fit is returned with its status.

    Example:
        >>> x = np.column_stack([np.ones(12), [*range(11), 30]])
        >>> y = [1, 0, 2, 1, 3, 2, 2, 5, 3, 6, 4, 2]
        >>> result = jprob.fit(jprob.losses.squared_error, np.zeros(2), (x, y))
        >>> print(f"{result.params[1]:.4f} ± {result.stderr[1]:.4f}")
        0.0504 ± 0.3964
    """
    problem = as_problem(
        loss,
        init,
        data,
        covariance=covariance,
        penalty=penalty,
        names=names,
        frequency_weights=frequency_weights,
        sampling_weights=sampling_weights,
        clusters=clusters,
        lags=lags,
    )
    if as_choice("method", method, ("auto", "newton", "lbfgs")) == "auto":
        method = "lbfgs" if count_components(problem.params) > LBFGS_ABOVE else "newton"
    return fit_kernel.with_options(strict=strict)(
        problem,
        as_optional_scalar("tol", tol),
        method=method,
        max_iter=as_count("max_iter", max_iter),
    )


def infer(
    loss: Loss,
    params: PyTree,
    data: PyTree,
    *,
    covariance: str = "hc3",
    penalty: Penalty = None,
    frequency_weights: ArrayLike | None = None,
    sampling_weights: ArrayLike | None = None,
    clusters: ArrayLike | None = None,
    lags: int | None = None,
    names: Sequence[str] | None = None,
    tol: ArrayLike = 0.1,
    strict: bool = True,
) -> FitResult:
    """The inference of :func:`fit` at parameters that were trained elsewhere, which it keeps.

    The sandwich A⁻¹ (Σ g_i g_i') A⁻¹ (Huber 1967) describes a minimiser, so parameters that are
    far from one give NOT_CONVERGED. Pass the penalty and the weights that the training used.

    Args:
        loss: ``loss(params, example)``.
        params: The trained parameters.
        data: The examples that they were trained on.
        tol: How many standard errors they may be from the minimum.

    The other arguments are those of :func:`fit`.

    Example:
        >>> loss = lambda mean, y: (y - mean) ** 2
        >>> result = jprob.infer(loss, 2.5, [0, 1, 2, 7], covariance="hc0")
        >>> round(float(result.stderr), 4)
        1.3463
    """
    problem = as_problem(
        loss,
        params,
        data,
        covariance=covariance,
        penalty=penalty,
        names=names,
        params_name="params",
        frequency_weights=frequency_weights,
        sampling_weights=sampling_weights,
        clusters=clusters,
        lags=lags,
    )
    run = fit_kernel.with_options(strict=strict, name="infer")
    return run(problem, as_scalar("tol", tol), method="newton", max_iter=0)


@kernel("fit", static=("method", "max_iter"))
def fit_kernel(
    problem: Problem, tol: Array | None, *, method: str, max_iter: int
) -> tuple[FitResult, list[Check]]:
    """The fit of a validated problem; with ``max_iter=0``, the inference alone."""
    start, design = flatten(problem.params), problem.design
    require_dense(len(start))
    n_iter = jnp.zeros((), jnp.int32)
    objective = problem.objective()
    if method == "lbfgs":
        start, n_iter = lbfgs(objective.without_padding(), start, max_iter)
    minimum, problems = minimise(objective, start, tol=tol, max_iter=max_iter, names=problem.names)
    theta, root, _, report = minimum
    objective = objective.without_padding(theta)
    meat, effective_dimension, more = sandwich(objective, minimum, design)
    if design.kind == "model":
        meat = model_meat(problem, objective, theta, len(theta))
    covariance = root @ meat.omega @ root.T
    covariance = (covariance + covariance.T) / 2
    result = FitResult(
        params=unflatten(theta, problem.params),
        stderr=standard_errors(covariance, problem.params),
        covariance=covariance,
        effective_dimension=effective_dimension,
        loss=objective.value(theta),
        n_observations=jnp.sum(design.counts(problem.n)),
        n_iter=n_iter + report.n_iter,
        df=meat.df if problem.has_finite_df else None,
        root=root,
        meat=meat,
        covariance_type=design.kind,
        labels=problem.labels,
    )
    underflow = (jnp.diag(covariance) < jnp.finfo(theta.dtype).tiny) & (jnp.diag(meat.omega) > 0)
    out_of_range = Check(
        ~jnp.isfinite(covariance) | underflow,
        Status.LOW_PRECISION,
        f"the covariance is outside the range of {theta.dtype}. Change the data's units.",
    )
    return result, [*problem.checks(), *checks.positive(tol=tol), *problems, *more, out_of_range]


def require_dense(d: int) -> None:
    require_fit(f"a fit of {d} parameters", DENSE_MATRICES * d**2, "Use jprob.fit_matrix_free")


def model_meat(problem: Problem, objective: Objective, theta: Array, width: int) -> Meat:
    """Ω if the loss is a true negative log-likelihood, up to the dispersion of least squares."""
    n = jnp.sum(problem.design.counts(problem.n))
    dispersion, df = jnp.ones(()), jnp.array(jnp.inf)
    if problem.built_in is losses.squared_error:
        df = jnp.where(n > objective.d, n - objective.d, jnp.nan)
        dispersion = 2 * objective.row_weights @ objective.losses(theta) / df
    # Any number of terms serves: only the excess over its inverse counts as noise.
    return Meat(dispersion * jnp.eye(width), 2 / df, jnp.array(jnp.inf), df)
