"""The frontier integral over soft bins, which is a differentiable loss."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core import checks
from jprob.core.blocks import sum_blocks
from jprob.core.centring import central_row
from jprob.core.control import only_if
from jprob.core.distances import squared_distances
from jprob.core.intake import ArrayLike, as_optional_scalar, as_scalar
from jprob.core.kernel import kernel
from jprob.core.options import as_count, as_key
from jprob.core.status import Check, Status
from jprob.frontiers.frontier import integral
from jprob.frontiers.intake import as_n_bins, as_samples, default_n_bins
from jprob.frontiers.rows import rows_per_block
from jprob.frontiers.smoothing import added_count_check, as_added_count, smoothed

# The default scale is the median over this many random pairs, which is good to about 10%.
SCALE_PAIRS = 256
# Rounding may change a share by this fraction before a slower formula is used.
MAX_LOGIT_ERROR = 1e-3


class _Totals(NamedTuple):
    """For each bin, sums over the rows: of the rows times their shares, and of the shares."""

    rows: Array
    shares: Array
    squared_shares: Array


def soft_frontier_integral(
    key: Array,
    x: ArrayLike,
    y: ArrayLike,
    *,
    n_bins: int | None = None,
    epsilon: ArrayLike = 0.03,
    scale: ArrayLike | None = None,
    smoothing: str | ArrayLike = "krichevsky_trofimov",
    n_steps: int = 2,
    unbiased: bool = False,
) -> Array:
    r"""A frontier integral that is differentiable in both samples, for training.

    Each row z is shared among the bins in proportion to

    .. math:: \exp\big(-|z - c_a|^2 / (ε \cdot \mathrm{scale})\big)

    The centres c start at random rows of both samples and take a few steps of soft k-means (Rose
    1998). Derivatives pass through all of it. Use a new key at each step of training. Samples that
    share no bin give almost no gradient, so start with a large ``epsilon`` and lower it.

    Args:
        key: A random key.
        x: The reference sample, shape ``(n, d)`` or ``(n,)``.
        y: The model's sample, shape ``(m, d)``.
        n_bins: The number of centres; by default 5 n^⅓, for the size n of the smaller sample.
        epsilon: The bins' softness. Blurring hides differences, so the value falls as it grows.
        scale: By default the median non-zero squared distance between random pairs of rows of
            ``x``. It ignores ``y``, so that a model cannot lower its loss by widening the bins.
        smoothing: ``"empirical"``, ``"laplace"``, ``"krichevsky_trofimov"`` or a count to add.
        n_steps: Steps of soft k-means.
        unbiased: Subtract what sampling noise adds to the value, to second order; the result may
            be negative. Set it for training, or a model gains on small batches by varying less.

    Example:
        >>> x, y = np.random.default_rng(0).normal(size=(2, 300, 2))
        >>> loss = lambda shift: jprob.soft_frontier_integral(jax.random.key(0), x, y + shift)
        >>> bool(jax.grad(loss)(1.0) > 0)
        True
    """
    x, y = as_samples({"x": x, "y": y}, normalize=False)
    return _soft_frontier_integral(
        as_key(key),
        x,
        y,
        as_scalar("epsilon", epsilon),
        as_optional_scalar("scale", scale),
        as_added_count("smoothing", smoothing),
        n_bins=as_n_bins(n_bins, (len(x), len(y)), default_n_bins),
        n_steps=as_count("n_steps", n_steps, minimum=0),
        unbiased=bool(unbiased),
    )


@kernel("soft_frontier_integral", static=("n_bins", "n_steps", "unbiased"))
def _soft_frontier_integral(
    key: Array,
    x: Array,
    y: Array,
    epsilon: Array,
    scale: Array | None,
    added: Array,
    *,
    n_bins: int,
    n_steps: int,
    unbiased: bool,
) -> tuple[Array, list[Check]]:
    valid = [*checks.finite(x=x, y=y), *checks.positive(epsilon=epsilon, scale=scale)]
    n_rows = len(x) + len(y)
    draws = jax.random.uniform(key, (n_rows + 2 * SCALE_PAIRS,), jnp.float32)
    pairs = jnp.minimum((draws[n_rows:] * len(x)).astype(jnp.int32), len(x) - 1).reshape(2, -1)

    points = jnp.concatenate([x, y]) - central_row(x)
    length = _median_length(x[pairs[0]] - x[pairs[1]], points) if scale is None else jnp.sqrt(scale)
    # The width's derivative enters through the logits. Through the points it would be a small
    # difference of their large coordinates, and overflow at a tiny or huge length.
    unit, softness = jax.lax.stop_gradient((length, epsilon))
    points = points / unit / jnp.sqrt(softness)
    sharpness = 1 / ((length / unit) ** 2 * (epsilon / softness))

    centres = points[jax.lax.top_k(draws[:n_rows], n_bins)[1]]
    for _ in range(n_steps):
        totals = _soft_totals(points, centres, sharpness)
        # The old centre counts as one row, so that a bin that nobody chooses stays in place.
        centres = (totals.rows + centres) / (totals.shares[:, None] + 1)
    of_x, of_y = (_soft_totals(z, centres, sharpness) for z in jnp.split(points, [len(x)]))
    p, q = (smoothed(totals.shares, "add", added) for totals in (of_x, of_y))
    value = integral(p, q)
    if unbiased:
        value -= _bias(p, q, _variances(of_x, len(x), added), _variances(of_y, len(y), added))
    message = "the distances overflow at this epsilon and scale. Raise one, or drop far outliers."
    overflow = Check(~jnp.isfinite(value), Status.LOW_PRECISION, message)
    return value, [*valid, added_count_check(added), overflow]


def _soft_totals(points: Array, centres: Array, sharpness: Array) -> _Totals:
    def totals(rows: Array, present: Array) -> _Totals:
        shares = jax.nn.softmax(sharpness * _logits(rows, centres), axis=1)
        shares = jnp.where(present[:, None], shares, 0)
        return _Totals(shares.T @ rows, jnp.sum(shares, axis=0), jnp.sum(shares**2, axis=0))

    return sum_blocks(totals, points, rows_per_block(len(points), max(centres.shape)))


def _logits(rows: Array, centres: Array) -> Array:
    """Minus the squared distances to the centres, up to a constant in each row."""
    norms = jnp.sum(centres**2, axis=1)
    logits = 2 * rows @ centres.T - norms
    rough, rows, centres = jax.lax.stop_gradient((logits, rows, centres))

    # Groups far from the origin are blurred by that product, so each row moves to a near centre.
    def from_near_centres(rough: Array) -> Array:
        near = jnp.argmax(rough, axis=1)
        products = (rows - centres[near]) @ centres.T
        products -= jnp.take_along_axis(products, near[:, None], axis=1)
        return 2 * products - squared_distances(centres)[near]

    blurred = jnp.finfo(rows.dtype).eps * jnp.max(jax.lax.stop_gradient(norms)) > MAX_LOGIT_ERROR
    return only_if(blurred, from_near_centres, rough) + (logits - rough)


def _variances(totals: _Totals, n: int, added: Array) -> Array:
    """The sampling variance of each bin's smoothed probability."""
    of_counts = (totals.squared_shares - totals.shares**2 / n) * (n / (n - 1))
    return of_counts / (n + added * len(totals.shares)) ** 2


def _bias(p: Array, q: Array, p_variances: Array, q_variances: Array) -> Array:
    """Half the curvature of Σ (p - q)² / 3(p + q), the integral's leading term, times the noise."""
    total = jnp.maximum(p + q, jnp.finfo(p.dtype).eps)
    return (
        4 / 3 * jnp.sum(((q / total) ** 2 * p_variances + (p / total) ** 2 * q_variances) / total)
    )


def _median_length(gaps: Array, points: Array) -> Array:
    """The median length of the non-zero gaps; if there is none, the extent of the points."""
    unit = jax.lax.stop_gradient(jnp.max(jnp.abs(gaps), axis=1))
    distinct = unit > 0
    scaled = jnp.where(distinct[:, None], gaps, 1) / jnp.where(distinct, unit, 1)[:, None]
    lengths = unit * jnp.linalg.norm(scaled, axis=1)
    median = jnp.sort(lengths)[-1 - jnp.sum(distinct) // 2]
    extent = jnp.max(jnp.abs(points))
    return jnp.where(jnp.any(distinct), median, jnp.where(extent > 0, extent, 1))
