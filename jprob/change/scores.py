"""From a model and its data to a matrix of scores, sketched if it would be too wide."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jprob.change.model import BLOCK_ENTRIES, WORKING_COPIES, Model, in_blocks
from jprob.change.sketching import Reduction, draw_reduction
from jprob.change.watching import as_watched
from jprob.core.blocks import map_blocks, sum_blocks
from jprob.core.checks import finite
from jprob.core.columns import column_scales
from jprob.core.intake import ArrayLike, as_points
from jprob.core.memory import require_fit
from jprob.core.options import as_count
from jprob.core.pytrees import PyTree, flatten, unflatten
from jprob.core.status import Check, Status

# A parameter within this share of a kink in the loss is taken to be at it.
KINK_WIDTH = 1e-4


class Scores(NamedTuple):
    """Scores inside a kernel.

    Attributes:
        columns: ``(n, k)``, standardised: the scores themselves or their sketch.
        contrast: If sketched, maps n weights to the weighted sum of each standardised score.
        checks: That the scores are finite, and taken near the optimum.
        at: Gives the columns of the model at other parameters, scaled and sketched like these.
        response: For a model with no sketch, maps n weights and directions, as rows, to how the
            weighted sum of the columns moves along each. Parameters have the inverse units.
    """

    columns: Array
    contrast: Callable[[Array], Array] | None
    checks: list[Check]
    at: Callable[[Model], Array]
    response: Callable[[Array, Array], Array] | None = None


def as_score_matrix(scores: ArrayLike, *, centre: bool = True) -> tuple[Array, Any]:
    """The ``(n, d)`` scores and their names, which are a DataFrame's columns if it is one."""
    matrix = as_points("scores", scores, centre=centre)
    if hasattr(scores, "columns"):
        return matrix, tuple(map(str, scores.columns))
    return matrix, as_watched(None, jax.ShapeDtypeStruct(matrix.shape[1:], float), root="scores")


def as_block_size(block_size: int | str | None, n: int) -> int:
    """The given length, the square root of n for "auto", or single rows for ``None``."""
    named = {None: 1, "auto": round(n**0.5)}
    size = named[block_size] if block_size in (None, "auto") else as_count("block_size", block_size)
    if n // size < 3:
        raise ValueError(f"at least 3 blocks are needed, got {n} rows and block_size={size}.")
    return size


def compute_scores(key: Array, model: Model | None, data: PyTree, sketch: int | None) -> Scores:
    """The scores of a model, or the given ones if ``model`` is ``None``."""
    source, rows = score_source(model, data)
    matrix, reduction = reduced(key, source, rows, sketch)
    mean, inverse = column_scales(matrix, jnp.full(len(matrix), 1 / len(matrix)))
    columns, checks = (matrix - mean) * inverse, [finite_scores(matrix)]
    if model is not None and reduction is None:
        checks.append(not_stranded(model, data, mean, inverse))

    def at(other: Model) -> Array:
        return (_matrix(*score_source(other, data), reduction, sketch) - mean) * inverse

    def response(weights: Array, directions: Array) -> Array:
        assert model is not None
        return model.bends(data, weights, directions * inverse)[1] * inverse

    if reduction is None:
        return Scores(columns, None, checks, at, None if model is None else response)
    of_rows, block_rows = in_blocks(source, rows)

    def contrast(weights: Array) -> Array:
        def total(block: tuple[PyTree, Array], present: Array) -> Array:
            return (block[1] * present) @ (of_rows(block[0]) - reduction.mean)

        return reduction.gains * sum_blocks(total, (rows, weights), block_rows)

    return Scores(columns, contrast, checks, at)


def score_source(model: Model | None, data: PyTree) -> tuple[Model | None, PyTree]:
    """A model and rows that can be scored one by one. A sequential model becomes its scores."""
    if model is not None and model.sequential:
        return None, _sequential_scores(model, data)
    return model, data


def reduced(
    key: Array, model: Model | None, data: PyTree, sketch: int | None
) -> tuple[Array, Reduction | None]:
    """The ``(n, k)`` scores or their sketch, and the map that made the sketch."""
    n = len(jax.tree.leaves(data)[0])
    width = sketch or (data.shape[1] if model is None else len(model.watched.indices))
    require_fit(
        f"a test on {n} rows of {width} scores",
        WORKING_COPIES * width * (n + width),
        "Pass watch= or a smaller sketch=",
    )
    of_rows, block_rows = in_blocks(model, data)
    reduction = None if sketch is None else draw_reduction(key, of_rows, data, block_rows)
    return _matrix(model, data, reduction, sketch), reduction


def finite_inputs(model: Model | None, data: PyTree) -> list[Check]:
    """What the user passed holds no NaN or infinity."""
    return finite(scores=data) if model is None else finite(data=data, params=model.params)


def finite_scores(scores: Array) -> Check:
    """The loss has a gradient at every example."""
    message = (
        "the gradient of the loss is NaN or infinite for some example. Check that the data is in "
        "the loss's domain and that params are the fitted ones."
    )
    return Check(~jnp.isfinite(scores), Status.BAD_INPUT, message)


def not_stranded(model: Model, data: PyTree, mean: Array, inverse_deviation: Array) -> Check:
    """A loss with no curvature is not refitted, and far from its optimum its scores say nothing."""
    model, data, mean = jax.lax.stop_gradient((model, data, mean))
    flat, n = flatten(model.params), len(jax.tree.leaves(data)[0])
    downhill, indices = -jnp.sign(mean), model.watched.indices
    # At a kink that many rows share, the mean score is large at the optimum too. Past it, it turns.
    nudge = KINK_WIDTH * jnp.abs(flat[indices]) + jnp.finfo(flat.dtype).tiny ** 0.5
    nudged = unflatten(flat.at[indices].add(downhill * nudge), model.params)
    slope, bend = dataclasses.replace(model, params=nudged).bends(data, jnp.ones(n), downhill[None])
    lopsided = (mean != 0) & ((jnp.abs(mean) * inverse_deviation > 1) | (inverse_deviation == 0))
    falls = (slope * downhill < 0) & (jnp.abs(slope) > n * jnp.abs(mean) / 2)
    message = (
        "params are far from the optimum, and the loss has no curvature there for Newton's method "
        "to follow. Pass fitted params."
    )
    return Check(jnp.any(lopsided & falls) & jnp.all(bend == 0), Status.BAD_INPUT, message)


def _matrix(
    model: Model | None, data: PyTree, reduction: Reduction | None, sketch: int | None
) -> Array:
    of_rows, block_rows = in_blocks(model, data)
    if reduction is None or sketch is None:
        return data if model is None else map_blocks(of_rows, data, block_rows)
    return map_blocks(lambda rows: reduction.apply(of_rows(rows), sketch), data, block_rows)


def _sequential_scores(model: Model, data: PyTree) -> Array:
    """Each step depends on all before it, so this costs one forward pass per parameter."""
    flat, indices = flatten(model.params), model.watched.indices
    n = len(jax.tree.leaves(data)[0])
    require_fit("a sequential model's score matrix", 2 * n * len(indices), "Pass watch=")

    def column(index: Array) -> Array:
        direction = jnp.zeros_like(flat).at[index].set(1)
        return jax.jvp(lambda point: model.losses(point, data), (flat,), (direction,))[1]

    at_once = max(1, 16 * BLOCK_ENTRIES // (n + len(flat)))
    return map_blocks(jax.vmap(column), jnp.asarray(indices), at_once).T
