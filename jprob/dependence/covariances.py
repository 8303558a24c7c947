"""HSIC and distance covariance: the mean product of two centred matrices."""

import jax.numpy as jnp
from jax import Array

from jprob.core import checks
from jprob.core.distances import safe_sqrt
from jprob.core.intake import ArrayLike, as_optional_scalar, as_paired
from jprob.core.kernel import kernel
from jprob.core.outliers import draw_in_lone_outlier
from jprob.core.pairwise import gaussian
from jprob.core.status import Check
from jprob.core.units import standardised
from jprob.dependence.gram import mean_products
from jprob.dependence.univariate import distance_products

MIN_UNBIASED_PAIRS = 4


def hsic(
    x: ArrayLike,
    y: ArrayLike,
    *,
    x_scale: ArrayLike | None = None,
    y_scale: ArrayLike | None = None,
    unbiased: bool = False,
) -> Array:
    r"""Measure dependence by the Hilbert-Schmidt independence criterion (Gretton et al., 2005).

    .. math:: \frac{1}{n^2} \operatorname{tr}(KHLH), \qquad
              K_{ij} = e^{-|x_i - x_j|^2/\text{x\_scale}}, \quad H = I - \mathbf{11}'/n

    and :math:`L` is the same kernel of ``y``. It takes O(n²) time and O(n) memory.

    Args:
        x: One variable, shape ``(n,)`` or ``(n, d)``.
        y: The other, with one row per row of ``x``.
        x_scale: Divides the squared distances of ``x``; by default the median non-zero one.
        y_scale: The same for ``y``.
        unbiased: Use the U-statistic (Song et al., 2012), which may be negative and needs n ≥ 4.

    Example:
        >>> x = np.linspace(-1, 1, 30)
        >>> round(float(jprob.hsic(x, x**2)), 4)
        0.0509
    """
    x, y = _take(x, y, unbiased)
    scales = as_optional_scalar("x_scale", x_scale), as_optional_scalar("y_scale", y_scale)
    return _hsic(x, y, *scales, unbiased=bool(unbiased))


def distance_covariance_squared(x: ArrayLike, y: ArrayLike, *, unbiased: bool = False) -> Array:
    r"""Measure dependence by the squared distance covariance (Székely, Rizzo and Bakirov, 2007).

    .. math:: \frac{1}{n^2} \sum_{ij} A_{ij} B_{ij}

    where :math:`A` and :math:`B` are the double-centred Euclidean distance matrices. The distance
    between equal rows is given the derivative zero. It takes O(n²) time, or O(n √n) for the value
    of two single columns, and O(n) memory.

    Args:
        x: One variable, shape ``(n,)`` or ``(n, d)``.
        y: The other, with one row per row of ``x``.
        unbiased: Use the U-statistic, which may be negative and needs n ≥ 4.

    Example:
        >>> round(float(jprob.distance_covariance_squared([0, 1], [0, 2])), 4)
        0.5
    """
    return _distance_covariance(*_take(x, y, unbiased), unbiased=bool(unbiased))


def distance_correlation(x: ArrayLike, y: ArrayLike) -> Array:
    r"""Measure dependence on a scale from 0 to 1, in any units.

    .. math:: \mathrm{dCov}(x, y) / \sqrt{\mathrm{dCov}(x, x)\,\mathrm{dCov}(y, y)}

    It is 0 if either variable is constant. See :func:`distance_covariance_squared`.

    Example:
        >>> x = np.arange(50)
        >>> round(float(jprob.distance_correlation(x, (x - 20) ** 2)), 4)
        0.6925
    """
    return _distance_correlation(*_take(x, y, False))


@kernel("hsic", static=["unbiased"])
def _hsic(
    x: Array, y: Array, x_scale: Array | None, y_scale: Array | None, *, unbiased: bool
) -> tuple[Array, list[Check]]:
    value = mean_products(gaussian(x, x_scale), gaussian(y, y_scale), unbiased=unbiased)[0]
    failures = checks.finite(x=x, y=y) + checks.positive(x_scale=x_scale, y_scale=y_scale)
    return value, [*failures, checks.in_range(value)]


@kernel("distance_covariance_squared", static=["unbiased"])
def _distance_covariance(x: Array, y: Array, *, unbiased: bool) -> tuple[Array, list[Check]]:
    variables = map(draw_in_lone_outlier, (x, y)) if unbiased else (x, y)
    (x_points, x_unit), (y_points, y_unit) = map(standardised, variables)
    value = distance_products(x_points, y_points, unbiased=unbiased)[0] * x_unit * y_unit
    return value, [*checks.finite(x=x, y=y), checks.in_range(value)]


@kernel("distance_correlation")
def _distance_correlation(x: Array, y: Array) -> tuple[Array, list[Check]]:
    cross, x_own, y_own = distance_products(standardised(x)[0], standardised(y)[0])
    spread = safe_sqrt(x_own) * safe_sqrt(y_own)
    value = safe_sqrt(cross / jnp.where(spread > 0, spread, 1))
    return jnp.where(value > 1, 1, value), checks.finite(x=x, y=y)


def _take(x: ArrayLike, y: ArrayLike, unbiased: bool) -> tuple[Array, Array]:
    x, y = as_paired(x, y, centre=(True, True))
    if unbiased and len(x) < MIN_UNBIASED_PAIRS:
        raise ValueError(f"unbiased=True needs at least {MIN_UNBIASED_PAIRS} pairs, got {len(x)}.")
    return x, y
