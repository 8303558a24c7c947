"""MMD and energy distance: signed sums of a kernel over all pairs of the pooled sample."""

import jax.numpy as jnp
from jax import Array

from jprob.core import checks
from jprob.core.intake import ArrayLike, as_clouds, as_optional_scalar
from jprob.core.kernel import kernel
from jprob.core.outliers import draw_in_lone_outlier
from jprob.core.pairwise import Kernels, gaussian
from jprob.core.status import Check
from jprob.core.units import not_below_zero, standardised
from jprob.resampling.line import energy_on_a_line
from jprob.resampling.tiles import as_tiles, half_pair_sum, tile_rows


def mmd_squared(
    x: ArrayLike, y: ArrayLike, *, scale: ArrayLike | None = None, unbiased: bool = False
) -> Array:
    r"""Compare two samples by the squared maximum mean discrepancy (Gretton et al., 2012).

    .. math:: \overline{k(x, x')} + \overline{k(y, y')} - 2\,\overline{k(x, y)}, \qquad
              k(a, b) = e^{-|a - b|^2/\text{scale}}

    It takes O((n + m)²) time and O(n + m) memory, under ``grad`` too.

    Args:
        x: Points, shape ``(n,)`` or ``(n, d)``.
        y: Points in the same space, ``(m,)`` or ``(m, d)``.
        scale: By default the median non-zero squared distance in the pooled sample.
        unbiased: Leave each point's pair with itself out of the means. The value may then be
            negative, and each sample needs two points.

    Example:
        >>> round(float(jprob.mmd_squared([0], [1], scale=1)), 4)  # 2 - 2/e
        1.2642
    """
    x, y = _take(x, y, unbiased)
    return _mmd_squared(x, y, as_optional_scalar("scale", scale), unbiased=bool(unbiased))


def energy_distance(x: ArrayLike, y: ArrayLike, *, unbiased: bool = False) -> Array:
    r"""Compare two samples by the energy distance (Székely and Rizzo, 2004).

    .. math:: 2\,\overline{|x - y|} - \overline{|x - x'|} - \overline{|y - y'|}

    No square root is taken. The distance between equal rows is given the derivative zero. The
    arguments and the cost are those of :func:`mmd_squared`, except that one column is sorted, in
    O((n + m) log(n + m)) time.

    Example:
        >>> float(jprob.energy_distance([0, 2], [1]))
        1.0
    """
    return _energy_distance(*_take(x, y, unbiased), unbiased=bool(unbiased))


@kernel("mmd_squared", static=["unbiased"])
def _mmd_squared(
    x: Array, y: Array, scale: Array | None, *, unbiased: bool
) -> tuple[Array, list[Check]]:
    value = _discrepancy(*gaussian(jnp.concatenate([x, y]), scale), len(x), unbiased)
    return value, [*checks.finite(x=x, y=y), *checks.positive(scale=scale), checks.in_range(value)]


@kernel("energy_distance", static=["unbiased"])
def _energy_distance(x: Array, y: Array, *, unbiased: bool) -> tuple[Array, list[Check]]:
    if x.shape[1] == 1:
        value = energy_on_a_line(x[:, 0], y[:, 0], unbiased)
    else:
        points = jnp.concatenate([x, y])
        points, unit = standardised(draw_in_lone_outlier(points) if unbiased else points)
        value = unit * _discrepancy(Kernels(), points, len(x), unbiased)
    return value, [*checks.finite(x=x, y=y), checks.in_range(value)]


def _discrepancy(kernels: Kernels, points: Array, n: int, unbiased: bool) -> Array:
    weights = jnp.where(jnp.arange(len(points)) < n, 1 / n, -1 / (len(points) - n))

    def signed_sum(first: tuple[Array, Array], second: tuple[Array, Array]) -> Array:
        (rows, left), (columns, right) = first, second
        (matrix,) = kernels.between(rows, columns)
        if not unbiased:
            return left @ jnp.sum(matrix * right[None, :], axis=1)
        # The kernels vanish on the diagonal, so only the divisor within each sample changes.
        same = left[:, None] * right[None, :] > 0
        factors = jnp.where(same, (right / (1 - jnp.abs(right)))[None, :], right[None, :])
        return left @ jnp.sum(matrix * factors, axis=1)

    # Each tile gets its share of both samples, so that large terms cancel before they are added.
    tiles, present = as_tiles((points, weights), tile_rows(points.shape[1]))
    value = 2 * half_pair_sum(signed_sum, (tiles[0], jnp.where(present, tiles[1], 0)))
    return value if unbiased else not_below_zero(value)


def _take(x: ArrayLike, y: ArrayLike, unbiased: bool) -> list[Array]:
    samples, _ = as_clouds({"x": x, "y": y}, centre=True)
    if unbiased and min(map(len, samples)) < 2:
        raise ValueError("unbiased=True needs at least 2 rows in each sample.")
    return samples
