"""The worst-case error of a frontier that is estimated from counts."""

import jax.numpy as jnp
from jax import Array

from jprob.core.intake import ArrayLike, as_array, as_optional_scalar
from jprob.core.kernel import kernel
from jprob.core.status import Check, Status
from jprob.frontiers.smoothing import added_count_check, as_added_count


def frontier_error_bound(
    n: ArrayLike,
    n_bins: ArrayLike,
    *,
    smoothing: str | ArrayLike = "empirical",
    min_lambda: ArrayLike | None = None,
) -> Array:
    r"""Bound the mean absolute error of the frontier integral, over all pairs of laws on k bins.

    For the plug-in estimate from n draws of each law (Liu et al., NeurIPS 2021) it is

    .. math:: (2 \log n + 1) \big(\sqrt{k / n} + k / n\big)

    With add-b smoothing the published rate is (√(nk) + bk) / (n + bk), here with constants:

    .. math:: \big(2 \log(n / b + k) + 1\big) \frac{\sqrt{n k} + 2 b (k - 1)}{n + b k}

    These show how the error scales, and are far above the usual error. The error bar of one
    comparison is the ``stderr`` of :func:`compare_samples`.

    Args:
        n: The size of the smaller sample. It broadcasts with ``n_bins``.
        n_bins: The number of bins k.
        smoothing: ``"empirical"``, ``"laplace"``, ``"krichevsky_trofimov"`` or a number b.
        min_lambda: Bound instead the error of the frontier itself, for mixture weights between
            this and 1 minus this. It divides the bound.

    Example:
        >>> round(float(jprob.frontier_error_bound(1_000_000, 100)), 4)
        0.2892
    """
    n, n_bins = as_array("n", n), as_array("n_bins", n_bins)
    jnp.broadcast_shapes(n.shape, n_bins.shape)
    added = as_added_count("smoothing", smoothing)
    return _error_bound(n, n_bins, added, as_optional_scalar("min_lambda", min_lambda))


@kernel("frontier_error_bound")
def _error_bound(n: Array, k: Array, b: Array, margin: Array | None) -> tuple[Array, list[Check]]:
    valid = [
        Check(~(jnp.isfinite(v) & (v >= 1)), Status.BAD_INPUT, f"{name} must be finite and >= 1.")
        for name, v in [("n", n), ("n_bins", k)]
    ]
    plug_in = (2 * jnp.log(n) + 1) * (jnp.sqrt(k / n) + k / n)
    slope = 2 * jnp.log(n / jnp.where(b > 0, b, 1) + k) + 1
    smoothed = slope * (jnp.sqrt(n * k) + 2 * b * (k - 1)) / (n + b * k)
    bound = jnp.where(b > 0, smoothed, plug_in)
    if margin is not None:
        bound /= margin
        outside = ~((margin > 0) & (margin <= 0.5))
        valid.append(Check(outside, Status.BAD_INPUT, "min_lambda must lie in (0, 0.5]."))
    return bound, [*valid, added_count_check(b)]
