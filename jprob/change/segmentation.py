"""Find any number of changes, one at a time, until a bootstrap test finds no more."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jprob.change.components import changed_components
from jprob.change.dependence import can_adapt
from jprob.change.model import Model, as_watched_model
from jprob.change.refitting import Refitter
from jprob.change.result import ChangesResult
from jprob.change.scores import as_block_size, as_score_matrix, compute_scores, finite_inputs
from jprob.change.search import Stream, search
from jprob.change.sketching import as_sketch
from jprob.change.whitening import unsaturated, whiten
from jprob.core.intake import ArrayLike
from jprob.core.kernel import kernel
from jprob.core.memory import require_fit
from jprob.core.options import as_count, as_fraction, as_key
from jprob.core.pytrees import Loss, PyTree
from jprob.core.status import Check, Status
from jprob.core.units import power_or_zero

DEFAULT_CELLS = 256
# Wider scores are sketched by default: each segment is whitened from its own rows.
WIDEST_UNSKETCHED = 128


class SearchPlan(NamedTuple):
    """The options of a search, as compile-time constants."""

    level: float
    n_resamples: int
    max_changes: int
    block_size: int
    adapts: bool
    cell_blocks: int
    sketch: int | None


def find_changes(
    key: Array,
    loss: Loss,
    params: PyTree,
    data: PyTree,
    *,
    level: float = 0.05,
    n_resamples: int = 999,
    max_changes: int = 32,
    resolution: int | None = None,
    watch: Any = None,
    sequential: bool = False,
    block_size: int | str | None = None,
    sketch: int | str | None = "auto",
) -> ChangesResult:
    r"""Find every change in a model's parameters, with no penalty to tune. There may be none.

    Neighbouring windows of every dyadic length are compared by the Mahalanobis distance
    :math:`\sqrt R` of their mean scores, with the multiscale correction of Dümbgen and Spokoiny
    (2001), for a pair of windows of m rows in a segment whose scores have rank r:

    .. math:: \max \sqrt R - \sqrt r - \sqrt{2 \log(n / m)}

    While a sign-flip bootstrap of that maximum over all segments rejects, the best split becomes
    a change, and the model is fitted anew on either side of it. So the chance of any change too
    many is about ``level``, however many are real.

    Args:
        key: Draws the bootstrap's signs and the sketch.
        loss: ``loss(params, example)``, a scalar.
        params: A pytree near the optimum on all the rows. Newton steps finish the fit.
        data: A pytree of n examples, in time order.
        level: The overall false-alarm rate.
        n_resamples: The number of sign flips.
        max_changes: The length of the padded output. Finding more gives NOT_CONVERGED.
        resolution: The shortest window, in rows; by default n / 256. Changes less than about three
            times this apart are not told apart. Locations are to the row in any case.
        watch: As in :func:`change_test`, like ``sequential`` and ``block_size``.
        sketch: As in :func:`change_test`, but "auto" sketches more than 128 scores.

    Example:
        >>> y = np.repeat([0.0, 9.0, 1.0], [40, 30, 30]) + np.random.default_rng(0).normal(size=100)
        >>> loss = lambda mean, y: (y - mean) ** 2
        >>> jprob.find_changes(jax.random.key(0), loss, y.mean(), y).locations.tolist()
        [40, 70]
    """
    model, data, n = as_watched_model(loss, params, data, watch, bool(sequential))
    shape = n, len(model.watched.indices)
    plan = search_plan(shape, level, n_resamples, max_changes, resolution, block_size, sketch)
    return _unpadded(search_kernel(as_key(key), model, data, plan=plan), model.watched)


def find_changes_from_scores(
    key: Array,
    scores: ArrayLike,
    *,
    level: float = 0.05,
    n_resamples: int = 999,
    max_changes: int = 32,
    resolution: int | None = None,
    block_size: int | str | None = None,
    sketch: int | str | None = "auto",
) -> ChangesResult:
    r"""Find every change in the mean of per-example scores, from any source.

    .. math:: \{\tau : \mathbb E\, g_\tau \ne \mathbb E\, g_{\tau + 1}\}

    The method (after Dümbgen and Spokoiny 2001) and the other options are :func:`find_changes`'s.

    Args:
        key: Draws the bootstrap's signs and the sketch.
        scores: Shape ``(n,)`` or ``(n, d)``, in time order. A DataFrame's columns name them.

    Example:
        >>> scores = np.repeat([0, 2, 1], [23, 40, 37])
        >>> jprob.find_changes_from_scores(jax.random.key(0), scores).locations.tolist()
        [23, 63]
    """
    scores, labels = as_score_matrix(scores)
    plan = search_plan(
        scores.shape, level, n_resamples, max_changes, resolution, block_size, sketch
    )
    run = search_kernel.with_options(name="find_changes_from_scores")
    return _unpadded(run(as_key(key), None, scores, plan=plan), labels)


def search_plan(
    shape: tuple[int, ...],
    level: float,
    n_resamples: int,
    max_changes: int,
    resolution: int | None,
    block_size: int | str | None,
    sketch: int | str | None,
) -> SearchPlan:
    """Read the options for scores of this shape, and refuse a search that would not fit."""
    adapts = block_size is None and can_adapt(shape[0])
    (n, width), block_size = shape, as_block_size(block_size, shape[0])
    level, n_resamples = as_fraction("level", level), as_count("n_resamples", n_resamples)
    if level * (n_resamples + 1) < 1 - 1e-9:
        raise ValueError(f"{n_resamples} resamples can never reject at {level}: raise n_resamples.")
    rows = -(-n // DEFAULT_CELLS) if resolution is None else as_count("resolution", resolution)
    cell_blocks = -(-rows // block_size)
    if cell_blocks >= n // block_size:
        raise ValueError(f"resolution is {resolution}, which leaves no split in {n} rows.")
    sketch = as_sketch(sketch, width, n // block_size, WIDEST_UNSKETCHED)
    n_cells, width = n // (cell_blocks * block_size) + 1, sketch or width
    require_fit(
        f"a search over {n_cells} windows",
        n_cells * (n_cells + 4 * width**2 + 2 * n_resamples * (width + n_cells.bit_length())),
        "Raise resolution",
    )
    max_changes = as_count("max_changes", max_changes)
    return SearchPlan(level, n_resamples, max_changes, block_size, adapts, cell_blocks, sketch)


def _unpadded(result: ChangesResult, labels: Any) -> ChangesResult:
    result = dataclasses.replace(result, labels=labels)
    if isinstance(result.n_changes, jax.core.Tracer):
        return result
    count = int(np.asarray(result.n_changes))
    # On the device, each new count would compile.
    locations, components = jax.device_put(
        [np.asarray(a)[:count] for a in (result.locations, result.components)]
    )
    return dataclasses.replace(result, locations=locations, components=components)


@kernel("find_changes", static=("plan",))
def search_kernel(
    key: Array, model: Model | None, data: PyTree, *, plan: SearchPlan
) -> tuple[ChangesResult, list[Check]]:
    """The padded changes of a model, or of given scores if ``model`` is ``None``."""
    sketch_key, sign_key = jax.random.split(key)
    model, data = jax.lax.stop_gradient((model, data))
    inputs = finite_inputs(model, data)
    refitter = None if model is None else Refitter(model, data)
    pooled = None if refitter is None else refitter.on_rows(jnp.array(0), jnp.array(refitter.n))
    scores = compute_scores(sketch_key, pooled, data, plan.sketch)
    # Differences hold the noise without the changes. In their basis the segments are well scaled.
    n, whitened = len(scores.columns), whiten(jnp.diff(scores.columns, axis=0), 1)
    basis = whitened.transform
    basis *= power_or_zero(jnp.sum((scores.columns @ basis) ** 2), -0.5)

    def own_scores(start: Array, stop: Array) -> Array:
        assert refitter is not None
        return scores.at(refitter.on_rows(start, stop))

    keys = jax.random.split(sign_key, plan.n_resamples)
    own = None if model is None else own_scores
    stream = Stream(scores.columns, basis, own, plan.cell_blocks, plan.block_size, plan.adapts)
    found = search(keys, stream, plan.level, plan.max_changes)
    bounds = jnp.pad(found.changes, 1, constant_values=(0, n))
    independent = scores._replace(columns=scores.columns + found.summary.corrections)

    def name_components(j: Array, masks: Array) -> Array:
        start, split, stop = bounds[j], bounds[j + 1], bounds[j + 2]
        return masks.at[j].set(
            changed_components(independent, start, split, stop, plan.block_size, plan.level)
        )

    width = data.shape[1] if model is None else len(model.watched.indices)
    step = plan.cell_blocks * plan.block_size
    result = ChangesResult(
        locations=jnp.where(found.changes < n, found.changes, -1),
        n_changes=found.n_changes,
        components=jax.lax.fori_loop(
            0, found.n_changes, name_components, jnp.zeros((plan.max_changes, width), bool)
        ),
        statistic=jnp.max(found.first.path),
        pvalue=found.first.pvalue,
        threshold=found.first.threshold,
        lags=found.summary.lags,
        statistic_path=found.first.path,
        candidates=range(step, step * (len(found.first.path) + 1), step),
        sketch=plan.sketch,
    )
    overflow = Check(
        found.overflowed,
        Status.NOT_CONVERGED,
        f"there are more than {plan.max_changes} changes. Raise max_changes; or, if the mean "
        "drifts or has a season, add that to the model.",
    )
    spanned = unsaturated(whitened.rank, -(-n // plan.block_size))
    return result, [*inputs, *scores.checks, spanned, overflow]
