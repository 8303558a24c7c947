"""Test for a change in an effect while its nuisance functions are free to change."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jprob.change.offline import change_test_from_scores
from jprob.change.result import ChangesResult, ChangeTestResult
from jprob.change.segmentation import search_kernel, search_plan
from jprob.core.checks import finite
from jprob.core.intake import ArrayLike, as_points
from jprob.core.kernel import kernel
from jprob.core.options import as_count, as_key
from jprob.core.status import Check, Status, voided
from jprob.estimation.orthogonal.defect import probes
from jprob.estimation.orthogonal.result import OrthogonalResult

# Each needless segment adds to the false alarms, while changes too small for this level do little.
NUISANCE_LEVEL = 0.01
NUISANCE_RESAMPLES = 199
# The shortest window in the search for nuisance changes, as a share of the rows.
NUISANCE_WINDOWS = 64
# Shorter segments join their neighbour: no nuisance can be learnt on them.
MIN_SEGMENT_ROWS = 20
# The test splits the key in two, which is folding in 0 and 1.
SEARCH_STREAM = 2


def change_test_with_nuisance(
    key: Array,
    fit: Callable[..., OrthogonalResult],
    x: ArrayLike | None,
    *,
    max_changes: int = 6,
    **options: Any,
) -> ChangeTestResult:
    r"""Test an effect for a change, through orthogonal scores, allowing the nuisance to change.

    If the two nuisance functions of a partially linear model are off by :math:`\Delta\alpha` and
    :math:`\Delta\beta`, the orthogonal score (Chernozhukov et al. 2018) has the mean

    .. math:: (\theta_t - \theta)\, \mathbb E V^2 + \mathbb E\, \Delta\alpha_t \Delta\beta_t

    So a change in one of them is harmless, but a change in both looks like one in the effect. This
    function first looks for changes in the nuisance, fits it anew between them, and then applies
    :func:`change_test_from_scores`.

    Args:
        key: Draws the bootstraps' signs.
        fit: :func:`partially_linear` or :func:`orthogonal_fit` with all its arguments bound, as by
            ``functools.partial``. It is called bare, then with ``segments`` and ``n_segments``.
        x: The controls, shape ``(n, p)``, in time order; ``None`` for a nuisance of parameters.
        max_changes: The most changes in the nuisance; more give NOT_CONVERGED.
        options: For :func:`change_test_from_scores`.

    Example:
        >>> import functools
        >>> x, v, u = np.random.default_rng(0).normal(size=(3, 400))
        >>> late = np.arange(400) >= 100
        >>> d = (1 + 2 * late) * x + v
        >>> y = 0.5 * d + (1 + 2 * late) * x + u
        >>> key, learner = jax.random.key(0), jprob.learners.ridge()
        >>> fit = functools.partial(jprob.partially_linear, key, y, d, x, learner=learner)
        >>> bool(jprob.change_test_with_nuisance(key, fit, x).pvalue > 0.05)
        True
    """
    key, cap = as_key(key), as_count("max_changes", max_changes)
    if not callable(fit) or not isinstance(result := fit(), OrthogonalResult):
        raise ValueError(
            "fit must be a function that returns an OrthogonalResult, such as "
            "functools.partial(jprob.partially_linear, key, y, d, x)."
        )
    x, n = None if x is None else as_points("x", x, centre=True), len(result.scores)
    if x is not None and len(x) != n:
        raise ValueError(f"x must have one row per example, got {len(x)} rows for {n} examples.")
    changes = _nuisance_changes(
        key, result.nuisance_scores, x, max_changes=cap, block_size=options.get("block_size")
    )
    statuses = [result.status, changes.status]
    traced = isinstance(changes.status, jax.core.Tracer)
    if traced or np.asarray(changes.n_changes):
        result = fit(segments=_segments(changes.locations, n), n_segments=cap + 1)
    if not traced:
        return change_test_from_scores(key, result.scores, **options)
    scores = voided(result.scores, changes.status != Status.OK)
    test = change_test_from_scores(key, scores, **options)
    codes = jnp.stack([*statuses, result.status, test.status])
    return dataclasses.replace(test, status=codes[jnp.argmax(codes != Status.OK)])


@kernel("change_test_with_nuisance", static=("max_changes", "block_size"))
def _nuisance_changes(
    key: Array, residuals: Array, x: Array | None, *, max_changes: int, block_size: int | str | None
) -> tuple[ChangesResult, list[Check]]:
    """Search products whose means stay put for as long as the nuisance does."""
    n, moments = len(residuals), residuals
    if x is not None:
        moments = (residuals[:, :, None] * probes(x)[:, None, :]).reshape(n, -1)
    resolution = -(-n // NUISANCE_WINDOWS)
    plan = search_plan(
        moments.shape,
        NUISANCE_LEVEL,
        NUISANCE_RESAMPLES,
        max_changes,
        resolution,
        block_size,
        "auto",
    )
    changes, checks = search_kernel.body(
        jax.random.fold_in(key, SEARCH_STREAM), None, moments, plan=plan
    )
    return changes, [*finite(x=x), *checks]


@functools.partial(jax.jit, static_argnums=1)
def _segments(locations: Array, n: int) -> Array:
    room = jnp.minimum(jnp.diff(locations, prepend=0), n - locations)
    return jnp.sum((room >= MIN_SEGMENT_ROWS) & (locations <= jnp.arange(n)[:, None]), axis=1)
