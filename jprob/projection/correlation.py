"""The maximal correlation of two discrete variables.

It is the largest singular value of M = (π - p q') / sqrt(p q'). Alternating conditional
expectations are the power method on M'M, which climbs log|Mv| - |v|²/2.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jprob.core import checks
from jprob.core.distances import safe_sqrt
from jprob.core.fixed_point import Step, solve_fixed_point
from jprob.core.implicit import envelope, implicit_solution
from jprob.core.intake import ArrayLike, as_array
from jprob.core.kernel import kernel
from jprob.core.long_sums import dot
from jprob.core.results import Result
from jprob.core.status import Check
from jprob.core.stopping import DEFAULT_MAX_ITER, Stopping, as_stopping
from jprob.core.units import unit_of
from jprob.projection.joint import DEFAULT_TOL, Joint, convergence_checks
from jprob.projection.layouts import ratio
from jprob.projection.scaling import DUAL_NOISE

# A correlation of fewer rounding errors than this has no direction of its own.
NOISE_ULPS = 4
# The first row whose score is clear of zero by this much decides the sign.
CLEAR_SCORE = 1e-2


class MaximalCorrelation(Result):
    """The largest correlation between a function of the row and a function of the column.

    Attributes:
        value: From 0, for independent variables, to 1.
        row_scores: The best function of the row, with mean 0 and variance 1. The first score
            that is clear of zero is positive, and a row without mass scores 0.
        column_scores: The best function of the column, likewise standardised.
        n_iter: The iterations used.
    """

    value: Array
    row_scores: Array
    column_scores: Array
    n_iter: Array


def maximal_correlation(
    joint: ArrayLike,
    *,
    tol: ArrayLike | None = None,
    max_iter: int = DEFAULT_MAX_ITER,
    strict: bool = True,
) -> MaximalCorrelation:
    r"""The Hirschfeld-Gebelein-Rényi maximal correlation of a table, and the scores that attain it.

    .. math:: \max_{a, b} \; \operatorname{corr}_\pi(a(I), b(J))

    It is the first canonical correlation of correspondence analysis. Reference: Rényi (1959),
    "On measures of dependence"; Breiman and Friedman (1985) for the iteration.

    Args:
        joint: Counts or probabilities :math:`\pi`, shape ``(n, m)``.
        tol: The size of the last step in the scores: by default 1e-6, or 1e-12 in float64.
        max_iter: The most iterations.
        strict: If false, an unfinished iterate is returned, with its status.

    Example:
        >>> round(float(jprob.maximal_correlation([[4, 1], [1, 4]]).value), 4)
        0.6
    """
    return _maximal_correlation.with_options(strict=strict)(
        as_array("joint", joint, ndim=2), as_stopping(tol, max_iter, DEFAULT_TOL)
    )


@kernel("maximal_correlation")
def _maximal_correlation(
    joint: Array, stopping: Stopping
) -> tuple[MaximalCorrelation, list[Check]]:
    law = Joint.of(joint)
    root_p, root_q = safe_sqrt(law.rows), safe_sqrt(law.columns)
    matrix = root_p[:, None] * ratio(law.given_row - law.columns[None, :], root_q[None, :])
    unit = unit_of(matrix)
    matrix = matrix / unit
    fixed, limits = jax.lax.stop_gradient((matrix, stopping))
    any_u, any_v = (_arbitrary_contrast(jax.lax.stop_gradient(r)) for r in (root_p, root_q))
    related = unit * jnp.linalg.norm(fixed) > NOISE_ULPS * jnp.finfo(joint.dtype).eps
    found = solve_fixed_point(
        lambda v: _step(v, related, fixed), any_v, tol=limits.tol, max_iter=limits.max_iter
    )
    best = found.point, related
    value = unit * envelope(_correlation, _stretch(fixed, found.point), best, matrix)
    # Two more half steps set the scores of the levels whose weight is too small to steer.
    u = _contrast(jnp.where(related, dot(matrix, _direction(best, matrix)), any_u), root_p)
    v = _contrast(jnp.where(related, dot(u, matrix), any_v), root_q)
    rows, columns = ratio(u, root_p), ratio(v, root_q)
    sign = jnp.where(rows[jnp.argmax(jnp.abs(rows) > CLEAR_SCORE)] < 0, -1, 1)
    result = MaximalCorrelation(
        value=jnp.where(related, value - jax.lax.stop_gradient(jnp.maximum(value - 1, 0)), 0),
        row_scores=sign * rows,
        column_scores=sign * columns,
        n_iter=found.n_iter,
    )
    return result, checks.mass(joint=joint) + convergence_checks(found, stopping)


def _step(v: Array, related: Array, matrix: Array) -> Step:
    image = dot(matrix, v)
    square = jnp.where(related, dot(image, image), 1)
    move = jnp.where(related, dot(image, matrix) / square - v, -v)
    dual = (jnp.log(square) - dot(v, v)) / (2 * DUAL_NOISE)
    # A whole step would swing the length of v about 1 for ever.
    return Step(move / 2, jnp.full_like(v, 2), dual, jnp.linalg.norm(move / 2))


def _residual(v: Array, related: Array, matrix: Array) -> tuple[Array, Array]:
    return -_step(v, related, matrix).move, jnp.ones_like(v)


def _direction(best: tuple[Array, Array], matrix: Array) -> Array:
    return implicit_solution(_residual, *best, matrix)


def _correlation(best: tuple[Array, Array], held: Array, moving: Array) -> Array:
    return _stretch(moving, _direction(best, held))


def _stretch(matrix: Array, v: Array) -> Array:
    return safe_sqrt(ratio(jnp.sum(dot(matrix, v) ** 2), dot(v, v)))


def _contrast(vector: Array, root: Array) -> Array:
    """The unit vector along the part that is orthogonal to the unit vector ``root``."""
    vector = vector - root * dot(root, vector)
    return ratio(vector, safe_sqrt(dot(vector, vector)))


def _arbitrary_contrast(root: Array) -> Array:
    """Without a pattern, so that no symmetry of a table hides the best scores from it."""
    draws = np.random.default_rng(0).normal(size=len(root)).astype(root.dtype)
    return _contrast(jnp.where((root > 0) & (jnp.sum(root > 0) > 1), draws, 0), root)
