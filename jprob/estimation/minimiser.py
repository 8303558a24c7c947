"""The minimiser of an objective and its inverse Hessian, checked and differentiable."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jprob.core.factorisations import upper_half
from jprob.core.pytrees import component_names
from jprob.core.status import Check, Status
from jprob.core.units import ratio
from jprob.estimation.curvature import Curvature
from jprob.estimation.existence import Diagnosis, diagnose
from jprob.estimation.linear import LinearObjective
from jprob.estimation.newton import Iterate, newton
from jprob.estimation.objective import Objective

DEFAULT_MAX_ITER = 500
# In standard errors. One more Newton step follows, so the estimate is far closer than this.
DEFAULT_TOL = {"float32": 2e-3, "float64": 1e-8}
# In standard errors: what is accepted when rounding error stops the iteration early.
ROUNDING_TOL = 0.03
FLOAT64_REMEDY = "Centre and decorrelate the columns, or use float64 by setting jax_enable_x64."


class Report(NamedTuple):
    """What the solver found out; none of it has a derivative."""

    n_iter: Array
    undefined: Array
    distance: Array
    accepted: Array
    stalled: Array
    singular: Array
    overstated: Array
    error: Array
    diagnosis: Diagnosis


class Minimum(NamedTuple):
    """The minimiser θ, and an upper triangular ``root`` with ``root root' = A⁻¹``.

    A was computed at ``anchor``, which is one negligible Newton step before θ.
    """

    theta: Array
    root: Array
    anchor: Array
    report: Report


def minimise(
    objective: Objective,
    start: Array,
    *,
    tol: Array | None = None,
    max_iter: int = DEFAULT_MAX_ITER,
    names: tuple[str, ...] | None = None,
) -> tuple[Minimum, list[Check]]:
    """Minimise by damped Newton steps, inside a kernel.

    Args:
        objective: What to minimise. Derivatives with respect to its arrays are implicit.
        start: The flat starting point.
        tol: The largest remaining Newton step, in standard errors.
        max_iter: The most steps. With 0, ``start`` is only checked, and keeps its own derivative.
        names: The components' names, for messages.
    """
    tol = jnp.asarray(DEFAULT_TOL[start.dtype.name] if tol is None else tol, start.dtype)
    minimum = _solve(max_iter, objective, start, tol)
    report = minimum.report
    advice = "Raise max_iter or start closer; the loss and the penalty must be smooth."
    if max_iter == 0:
        advice = "Train for longer, pass them to jprob.fit as init, or raise tol."
    return minimum, [
        undefined_loss(report.undefined),
        *report.diagnosis.checks(names or component_names(objective.like)),
        Check(
            report.overstated,
            Status.LOW_PRECISION,
            "the second derivatives of the loss do not match its gradient, as when exp overflows "
            "in log(1 + exp(x)). Use a stable form such as jnp.logaddexp, or set jax_enable_x64.",
        ),
        Check(
            ~report.accepted & ~report.stalled & ~(report.singular & (max_iter == 0)),
            Status.NOT_CONVERGED,
            "the parameters are still about {0:.2g} standard errors from a minimum. " + advice,
            (report.distance,),
        ),
        Check(
            report.singular,
            Status.LOW_PRECISION,
            f"the Hessian is too ill-conditioned to invert in {start.dtype}. {FLOAT64_REMEDY}",
        ),
        Check(
            ~report.accepted,
            Status.LOW_PRECISION,
            f"progress in {start.dtype} stopped about {{0:.2g}} standard errors from a minimum, "
            f"from rounding or from a kink in the loss or the penalty. {FLOAT64_REMEDY}",
            (report.distance,),
        ),
    ]


def undefined_loss(failed: Array) -> Check:
    return Check(
        failed,
        Status.BAD_INPUT,
        "the loss or its gradient is NaN or infinite at the given parameters. Check them, and that "
        "y is in the loss's domain: from 0 to 1 for logistic, not negative for poisson, a class "
        "from 0 to k - 1 for softmax; huber needs a positive delta.",
    )


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _solve(max_iter: int, objective: Objective, start: Array, tol: Array) -> Minimum:
    objective = objective.without_padding()
    with jax.default_matmul_precision("highest"):
        point, curvature, step, converged, stalled = newton(objective, start, tol, max_iter)
        # What rounding the parameters and the predictions does to an otherwise exact fit.
        size = jnp.sum(jnp.abs(point.theta) * curvature.scale) / jnp.sqrt(objective.n)
        blur = jnp.abs(point.theta) + size * jnp.linalg.norm(curvature.root, axis=1)
        excess = jnp.maximum(jnp.abs(step) - 2 * jnp.finfo(step.dtype).eps * blur, 0)
        distance = jnp.max(ratio(excess, curvature.rough_stderr))
        near = jnp.all(excess <= jnp.maximum(tol, ROUNDING_TOL) * curvature.rough_stderr)
        accepted = converged | (near & (stalled | (max_iter == 0)))
        overstated = _overstated(objective, point, curvature)
        report = Report(
            n_iter=point.n_iter,
            undefined=~(jnp.isfinite(point.value) & jnp.all(jnp.isfinite(point.gradient))),
            distance=distance,
            accepted=accepted,
            stalled=stalled,
            singular=curvature.singular,
            overstated=overstated,
            error=curvature.error,
            diagnosis=diagnose(objective, start, point.theta, curvature, converged & ~overstated),
        )
    theta = start if max_iter == 0 else point.theta + jnp.where(accepted, step, 0)
    return Minimum(theta, curvature.root, point.theta, report)


def _overstated(objective: Objective, point: Iterate, curvature: Curvature) -> Array:
    """Whether autodiff's curvature along θ is over twice that of a difference of gradients."""
    if isinstance(objective, LinearObjective):  # The built-in losses are stable.
        return jnp.array(False)
    theta, eps = point.theta, jnp.finfo(point.theta.dtype).eps
    dispersion = jnp.mean((curvature.noise / curvature.scale) ** 2)
    length = jnp.sqrt(ratio(dispersion, theta @ curvature.hessian @ theta))
    step = (theta - theta * jnp.minimum(0.1 * length, 1e-2)) - theta
    change = step @ (objective.gradient(theta + step) - point.gradient)
    sizes = jnp.abs(curvature.hessian) @ jnp.abs(theta) + curvature.noise * objective.n**0.5
    return step @ curvature.hessian @ step > 2 * change + 16 * eps * jnp.abs(step) @ sizes


@_solve.defjvp
def _solve_jvp(max_iter: int, primals: Any, tangents: Any) -> tuple[Minimum, Minimum]:
    minimum = _solve(max_iter, *primals)
    theta, root, _, report = minimum
    objective, (d_objective, d_theta, _) = primals[0], tangents
    with jax.default_matmul_precision("highest"):
        objective, d_objective = jax.jvp(
            lambda o: o.without_padding(theta), (objective,), (d_objective,)
        )
        if max_iter > 0:
            d_gradient = jax.jvp(lambda o: o.gradient(theta), (objective,), (d_objective,))[1]
            d_theta = -root @ (d_gradient @ root)
        change = jax.jvp(
            lambda o, t: o.hessian(t, root), (objective, theta), (d_objective, d_theta)
        )
        # This keeps root' A root equal to the identity, and root triangular.
        d_root = -root @ upper_half(change[1])
    return minimum, Minimum(d_theta, d_root, d_theta, zero_tangents(report))


def zero_tangents(tree: Any) -> Any:
    """The tangents of outputs that have no derivative."""
    return jax.tree.map(
        lambda leaf: (
            jnp.zeros_like(leaf)
            if jnp.issubdtype(leaf.dtype, jnp.floating)
            else np.zeros(leaf.shape, jax.dtypes.float0)
        ),
        tree,
    )
